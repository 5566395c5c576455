"""Builds small ONNX graphs, runs them on Ingot, and compares the results with ONNX Runtime's.

def test_conv(device):
    g = Graph()
    x = g.input(random(2, 3, 8, 8), dims=["n", 3, 8, 8])
    g.output(g.Relu(g.Conv(x, random(4, 3, 3, 3), pads=[1, 1, 1, 1])))
    check(g, device)
"""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import emulated
import ingotrt

IR_VERSION = 10


def random(*shape, dtype=np.float32, scale=1.0, seed=None):
    """Normal numbers. Each call draws new ones, but a test always sees the same, whatever ran before it."""
    generator = _generator if seed is None else np.random.default_rng(seed)
    return np.asarray(scale * generator.standard_normal(shape)).astype(dtype)


def reseed():
    _generator.bit_generator.state = np.random.default_rng(0).bit_generator.state


_generator = np.random.default_rng(0)


def random_bytes(dtype, *shape):
    return random(*shape, scale=200).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


class Graph:
    """`g.Op(*inputs, **attributes)` adds a node and returns its output's name, or a list of them for `outputs=n`.

    An input is a name, None if it is left out, or data, which becomes an initializer: Python's floats as float32 and
    its ints as int64. `name=` and `domain=` are the node's own. An attribute may be an array, or a `g.subgraph()`.
    """

    def __init__(self, opset=20, counter=None):
        self.opset = opset
        self.counter = counter or itertools.count()
        self.nodes, self.initializers, self.inputs, self.outputs = [], [], [], []
        self.feeds = {}

    def input(self, value, name=None, dims=None):
        """Declares an input that is fed `value`. `dims` may name dynamic dimensions."""
        value = _as_array(value)
        name = name or f"x{next(self.counter)}"
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, value.shape if dims is None else dims))
        self.feeds[name] = value
        return name

    def constant(self, value, name=None):
        name = name or f"w{next(self.counter)}"
        self.initializers.append(numpy_helper.from_array(_as_array(value), name))
        return name

    def output(self, *names, name=None):
        """Marks outputs, whose types and shapes are left to be inferred. `name=` renames a single one."""
        if name:
            self.nodes.append(helper.make_node("Identity", names, [name]))
        self.outputs += [helper.make_empty_tensor_value_info(each) for each in ([name] if name else names)]
        return self

    def subgraph(self):
        return Graph(self.opset, self.counter)

    def branch(self, make):
        """A subgraph whose one output is `make(subgraph)`."""
        body = self.subgraph()
        return body.output(make(body))

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)

        def add_node(*inputs, outputs=None, name=None, **attributes):
            sources = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs]
            name = name or f"{op_type}_{next(self.counter)}"
            results = [f"{name}_out{i}" for i in range(outputs or 1)]
            converted = {key: _as_attribute(value) for key, value in attributes.items()}
            self.nodes.append(helper.make_node(op_type, sources, results, name, **converted))
            return results if outputs else results[0]

        return add_node

    def graph(self):
        return helper.make_graph(self.nodes, "graph", self.inputs, self.outputs, self.initializers)

    def model(self):
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in sorted(domains))]
        return helper.make_model(self.graph(), opset_imports=opsets, ir_version=IR_VERSION)


def field(number, payload):
    """In protobuf's wire format. Its own classes refuse to nest deeply, and are slow to make a million nodes."""
    head, size = [number << 3 | 2], len(payload)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + payload


def _as_array(value):
    array = np.asarray(value)
    is_literal = not isinstance(value, np.ndarray | np.generic)
    if array.dtype.kind == "U":
        return array.astype(object)
    return array.astype(np.float32) if is_literal and array.dtype == np.float64 else array


def _as_attribute(value):
    if isinstance(value, Graph):
        return value.graph()
    return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value


def _as_model(model):
    return model.model() if isinstance(model, Graph) else model


def build(model, device, **options):
    """Builds a Graph, a ModelProto or a path, in true float32 unless told otherwise, and without timing kernels.

    Where the GPU is absent and `device` is only a target, this compiles the device code and then skips the test.
    """
    if device in emulated.PROCESSORS and emulated.PROGRAM.exists():
        return emulated.EmulatedEngine(_as_model(model), device, **options)
    engine = ingotrt.build(_as_model(model), device=device, **{"tf32": False, "optimization_level": 0, **options})
    if not engine.device.can_run:
        pytest.skip(f"compiled for {device}, but there is no GPU to run on")
    return engine


def expected(model, feeds):
    """ONNX Runtime's outputs, by name."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    model = _as_model(model)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def assert_close(got, want, tolerance=1e-5, name="output"):
    """Types and shapes must be equal, and so must integers. Floats may differ by `tolerance` of the largest one."""
    if isinstance(want, dict):
        assert list(got) == list(want)
        for key in want:
            assert_close(got[key], want[key], tolerance, key)
    elif isinstance(want, list):
        for index, (got_item, want_item) in enumerate(zip(got, want, strict=True)):
            assert_close(got_item, want_item, tolerance, f"{name}[{index}]")
    elif want is None:
        assert got is None, name
    else:
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        if "float" not in want.dtype.name:
            np.testing.assert_array_equal(got, want, err_msg=name)
            return
        got, want = got.astype(np.float64), want.astype(np.float64)
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest, err_msg=name)


def check(model, device, *runs, tolerance=1e-5, **options):
    """Builds once, compares each of `runs` (by default a Graph's own feeds) with ONNX Runtime, and gives the engine."""
    engine = build(model, device, **options)
    for feeds in runs or [model.feeds]:
        assert_close(engine.run(feeds), expected(model, feeds), tolerance)
    return engine
