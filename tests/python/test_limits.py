"""Models from a stranger: one past a limit is refused in little time and memory, and its text stays out of kernels."""

import resource
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from command import ONE_RUN
from graphs import Graph, field, random
from simulator import simulated_gpu

HUGE = 1 << 40


def with_graph(graph):
    return onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 20)]).SerializeToString() + field(
        7, graph
    )


def one_node(make, dims=(1,)):
    g = Graph()
    return g.output(make(g, g.input(random(1), "x", dims))).model().SerializeToString()


def many_nodes():
    return with_graph(field(1, helper.make_node("Neg", ["x"], ["y"]).SerializeToString()) * 1_000_001)


def functions(depth, calls, width=1):
    """Each function calls the next one `calls` times, and passes it `width` inputs."""
    names = [f"x{i}" for i in range(width)]
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
    g = Graph()
    model = g.output(g.F0(*[g.input(random(1))] * width, domain="local")).model()
    for level in range(depth):
        op, domain = (f"F{level + 1}", "local") if level + 1 < depth else ("Sum", "")
        body = [helper.make_node(op, names, [f"y{i}"], domain=domain) for i in range(calls)]
        model.functions.append(helper.make_function("local", f"F{level}", names, ["y0"], body, opsets))
    return model.SerializeToString()


def nested_graphs():
    graph = b""
    for _ in range(1000):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return with_graph(graph)


def nested_types():
    kind = b""
    for _ in range(1000):
        kind = field(4, field(1, kind))
    return with_graph(field(11, field(1, b"x") + field(2, kind)))


def sparse(g, _):
    indices = helper.make_tensor("i", TensorProto.INT64, [1], [0])
    return g.Constant(sparse_value=helper.make_sparse_tensor(helper.make_tensor("w", 1, [1], [1]), indices, [HUGE]))


TOO_LARGE = "overflows|does not fit|limit"
PAST_A_LIMIT = {
    "rank of an input": (lambda: one_node(lambda g, x: g.Neg(x), [1] * 13), "12"),
    "rank of a weight": (lambda: one_node(lambda g, x: g.Add(x, np.ones([1] * 13, np.float32))), "12"),
    "rank of a result": (lambda: one_node(lambda g, x: g.Unsqueeze(x, list(range(12)))), "12"),
    "rank of a million": (lambda: one_node(lambda g, x: g.Reshape(x, np.ones(10**6, np.int64))), "12"),
    "nodes": (many_nodes, "1000000 nodes"),
    "nodes in functions": (lambda: functions(60, 2), "1000000 nodes"),
    "wide nodes in functions": (lambda: functions(60, 2, width=2000), "1000000 nodes"),
    "levels of functions": (lambda: functions(66, 1), "64 deep"),
    "levels of subgraphs": (nested_graphs, "64 deep"),
    "levels of types": (nested_types, "64 deep"),
    "an input that overflows": (lambda: one_node(lambda g, x: g.Neg(x), [HUGE, HUGE]), TOO_LARGE),
    "an input too large": (lambda: one_node(lambda g, x: g.Neg(x), [HUGE]), TOO_LARGE),
    "a result that overflows": (lambda: one_node(lambda g, x: g.Expand(x, [HUGE, HUGE])), TOO_LARGE),
    "Expand": (lambda: one_node(lambda g, x: g.Expand(x, [HUGE])), TOO_LARGE),
    "ConstantOfShape": (lambda: one_node(lambda g, x: g.ConstantOfShape([HUGE])), TOO_LARGE),
    "Range": (lambda: one_node(lambda g, x: g.Range(0, HUGE, 1)), TOO_LARGE),
    "Tile": (lambda: one_node(lambda g, x: g.Tile(x, [HUGE])), TOO_LARGE),
    "Pad": (lambda: one_node(lambda g, x: g.Pad(x, [0, HUGE])), TOO_LARGE),
    "Resize": (lambda: one_node(lambda g, x: g.Resize(x, None, None, [HUGE], mode="linear")), TOO_LARGE),
    "OneHot": (lambda: one_node(lambda g, x: g.OneHot(x, HUGE, [0.0, 1.0])), TOO_LARGE),
    "a sparse tensor": (lambda: one_node(sparse), TOO_LARGE),
}


def run_confined(ingot, model, *flags):
    """With 2 GB of address space, and enough processor time for a refusal on a slow machine."""

    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    (ingot.folder / "model.onnx").write_bytes(model)
    command = [ingot.program, "--onnx=model.onnx", "--device=cpu", "--cpuThreads=2", *ONE_RUN, *flags]
    return subprocess.run(command, cwd=ingot.folder, preexec_fn=confine, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_model_past_a_limit_is_refused(ingot, name):
    make, words = PAST_A_LIMIT[name]
    done = run_confined(ingot, make())
    assert done.returncode == 1
    assert any(word in done.stderr for word in words.split("|")), done.stderr


def test_folding_makes_no_large_constant(ingot):
    model = one_node(lambda g, x: g.Mul(x, g.Sin(g.Range(0.0, 2.0**30, 1.0))))
    assert run_confined(ingot, model, "--skipInference", "--saveEngine=engine").returncode == 0
    assert (ingot.folder / "engine").stat().st_size < 1 << 20


def test_no_text_of_a_model_reaches_kernel_source(ingot, build_dir, monkeypatch):
    def text(number):
        return f'*/ "\\\n#error INTRUDER{number} %s %n'

    g = Graph()
    x = g.input(random(1, 16, 8, 8), text(0), [text(1), 16, 8, 8])
    weight = g.constant(random(16, 16, 3, 3), text(2))
    rows = g.Reshape(g.Relu(g.Conv(x, weight, pads=[1] * 4, name=text(3)), name=text(4)), [0, 16, 64], name=text(5))
    scores = g.Softmax(g.MatMul(rows, g.Transpose(rows, perm=[0, 2, 1]), name=text(6)), name=text(7))
    found = g.Gather(g.MatMul(scores, rows), g.input([1], text(8)), axis=1, name=text(9))
    g.output(g.CumSum(g.TopK(found, [3], outputs=2, name=text(10))[0], 2), name=text(11))
    g.output(g.Equal(g.input(["a"], text(12)), [text(13)]))
    model = g.model()
    model.graph.name = model.doc_string = model.producer_name = text(14)
    onnx.save(model, ingot.folder / "model.onnx")
    for name, value in (simulated_gpu(build_dir, hollow=True) | {"INGOT_CACHE_DIR": ""}).items():
        monkeypatch.setenv(name, value)
    ingot("--onnx=model.onnx", "--fp16", "--skipInference", "--dumpKernels=kernels")
    kernels = list((ingot.folder / "kernels").iterdir())
    assert len(kernels) >= 4
    assert [path.name for path in kernels if "INTRUDER" in path.name + path.read_text()] == []
