"""Long chains of arithmetic on dynamic shapes build, and give what integer arithmetic gives."""

import itertools
import operator

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ingotrt
from graphs import Graph, check, random

OPERATIONS = {"Add": operator.add, "Mul": operator.mul, "Div": operator.floordiv, "Mod": operator.mod, "Max": max}
CONSTANTS = {"zero": 0, "one": 1, "two": 2, "factor": 31, "prime": 1009}
CYCLES = {
    "halves": [("Add", "b"), ("Div", "two"), ("Max", "a")],
    "remainders of products": [("Mul", "b"), ("Add", "a"), ("Mod", "prime")],
    "remainders of multiples": [("Mul", "factor"), ("Add", "a"), ("Mod", "prime")],
    "dynamic remainders": [("Mul", "a"), ("Add", "one"), ("Mod", "b")],
}


def chain_model(steps):
    """Applies each step to the first extent of its input, and makes a vector of that length."""
    nodes = [
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("Gather", ["shape", "zero"], ["a"]),
        helper.make_node("Gather", ["shape", "one"], ["b"]),
    ]
    for index, (name, operand) in enumerate(steps):
        nodes.append(helper.make_node(name, [f"t{index - 1}" if index else "a", operand], [f"t{index}"]))
    nodes.append(helper.make_node("ConstantOfShape", nodes[-1].output, ["y"]))
    graph = helper.make_graph(
        nodes,
        "chain",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, ["rows", "columns"])],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.array([value], np.int64), name) for name, value in CONSTANTS.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("length", [12, 24, 36, 3999])
@pytest.mark.parametrize("cycle", CYCLES)
def test_chain_of_shape_arithmetic(device, cycle, length):
    steps = list(itertools.islice(itertools.cycle(CYCLES[cycle]), length))
    engine = ingotrt.build(chain_model(steps), device=device)
    for a, b in [(1, 1), (3, 5), (100, 300), (2, 100_003), (100_003, 7)]:
        values = {**CONSTANTS, "a": a, "b": b}
        wanted = a
        for name, operand in steps:
            wanted = OPERATIONS[name](wanted, values[operand])
        assert engine.run([np.zeros((a, b), np.uint8)])["y"].shape == (wanted,)


def many_inputs(g):
    return [g.Concat(*[g.input(random(1 + i % 3, 2), dims=[f"n{i}", 2]) for i in range(600)], axis=0)]


def many_sizes(g):
    return g.Split(g.input(random(1200, 2)), g.input(np.full(600, 2)), outputs=600)


def slices_of_slices(g):
    x = g.input(random(200, 2), dims=["n", 2])
    for i in range(30):
        x = g.Concat(g.Slice(x, [1], [3000 - i], [0], [2]), g.Slice(x, [0], [-1], [0], [3]), axis=0)
    return [x]


def a_code_by_choice(g):
    x = g.input(random(5, 6), dims=["n", 6])
    n = g.Shape(x, end=1)
    return [g.Reshape(x, g.Concat(g.Where(g.Greater(n, [2]), [-1], n), [6], axis=0))]


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("make", [many_inputs, many_sizes, slices_of_slices, a_code_by_choice])
def test_extents_with_long_formulas(device, make):
    g = Graph()
    check(g.output(*make(g)), device)
