"""Shows that build time grows linearly, by building graphs of 5,000 and 50,000 nodes in several awkward forms.

    python bench/build_scaling.py [FORM ...]

The exit status is 1 if ten times the nodes take over twelve times as long.
"""

import multiprocessing
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ingotrt

WIDTH = 16
MAX_RATIO = 12


class Chain:
    """A graph in the making, over one input of shape [n, WIDTH]."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.kept: list[str] = []
        self.random = np.random.default_rng(0)

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [f"t{len(self.nodes)}"], **attributes))
        return f"t{len(self.nodes) - 1}"

    def constant(self, value: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return f"w{len(self.weights) - 1}"

    def normal(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, dtype=np.float32))


def maps(c: Chain, x: str) -> str:
    return c.add("Tanh", c.add("Add", x, c.normal(WIDTH)))


def layers(c: Chain, x: str) -> str:
    y = c.add("MatMul", c.add("LayerNormalization", x, c.normal(WIDTH)), c.normal(WIDTH, WIDTH))
    return c.add("Add", x, c.add("Relu", c.add("Add", y, c.normal(WIDTH))))


def views(c: Chain, x: str) -> str:
    turned = c.add("Transpose", c.add("Reshape", x, c.constant([0, 2, WIDTH // 2])), perm=[0, 2, 1])
    return c.add("Reshape", turned, c.constant([0, WIDTH]))


def shapes(c: Chain, x: str) -> str:
    rows = c.add("Gather", c.add("Shape", x), c.constant([0]))
    return c.add("Softmax", c.add("Reshape", x, c.add("Concat", rows, c.constant([-1]), axis=0)))


def branches(c: Chain, x: str) -> str:
    """Every branch starts at the input, and lives until one concat at the end."""
    c.kept.append(c.add("Softmax", c.add("Mul", "x", c.normal(WIDTH))))
    return x


FORMS: dict[str, Callable[[Chain, str], str]] = {
    each.__name__: each for each in (maps, layers, views, shapes, branches)
}


def make_model(form: str, node_count: int) -> bytes:
    c, x = Chain(), "x"
    while len(c.nodes) < node_count:
        x = FORMS[form](c, x)
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", WIDTH])
    result = helper.make_empty_tensor_value_info(c.add("Concat", x, *c.kept, axis=1))
    graph = helper.make_graph(c.nodes, form, [given], [result], c.weights)
    return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString())


def seconds_to_first_result(model: bytes) -> float:
    start = time.process_time()
    ingotrt.build(model, device="cpu", threads=1, optimization_level=0).run({"x": np.ones((3, WIDTH), np.float32)})
    return time.process_time() - start


def in_new_process(model: bytes) -> float:
    """Otherwise a small build would reuse the memory that an earlier one freed, and a large one could not."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(seconds_to_first_result, (model,))


def main() -> int:
    print(f"{'form':10}{'5,000, s':>10}{'50,000, s':>11}{'ratio':>7}")
    worst = 0.0
    for form in sys.argv[1:] or FORMS:
        models = [make_model(form, node_count) for node_count in (5_000, 50_000)]
        small, large = (min(in_new_process(model) for _ in range(3)) for model in models)
        print(f"{form:10}{small:10.3f}{large:11.3f}{large / small:7.1f}", flush=True)
        worst = max(worst, large / small)
    return 0 if worst <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
