"""What the fuzzers have found, one case for each kind."""

import numpy as np
import onnx
import pytest

import ingotrt
from graphs import Graph, build, random


def test_an_input_or_a_weight_without_a_name(ingot):
    g = Graph()
    model = g.output(g.Neg(g.input(random(2)))).model()
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2)))
    onnx.save(model, ingot.folder / "model.onnx")
    ingot("sanitize", "model.onnx", "-o", "out.onnx", "--fold-constants")
    assert not onnx.load(ingot.folder / "out.onnx").graph.initializer
    model.graph.input.append(onnx.helper.make_tensor_value_info("", 1, [2]))
    onnx.save(model, ingot.folder / "model.onnx")
    assert "input 1 of the model has no name" in ingot.fails("sanitize", "model.onnx", "-o", "out.onnx")


def test_the_maximum_of_padding_alone_is_the_lowest_int8(device):
    g = Graph()
    x = g.input(np.array([[[-5, 7]]], np.int8))
    g.output(g.MaxPool(x, kernel_shape=[1], pads=[2, 1]), g.MaxPool(x, kernel_shape=[2], dilations=[3], pads=[1, 1]))
    wide, dilated = build(g, device).run(g.feeds).values()
    assert wide.ravel().tolist() == [-128, -128, -5, 7, -128]
    assert dilated.ravel().tolist() == [-128]


def test_shapes_that_contradict_each_other_are_not_blamed_on_ingot():
    g = Graph()
    x, other = (g.input(random(2, 2), dims=["s", "s"]) for _ in range(2))
    inner = g.Slice(x, [-1], [1], [1], [-1])
    g.output(g.MatMul(g.Sub(inner, 0.5), g.Transpose(other)), g.MatMul(g.Add(inner, x), random(2, 7)))
    with pytest.raises((ingotrt.InvalidModelError, ingotrt.InvalidArgumentError)):
        build(g, "cpu").run(g.feeds)
