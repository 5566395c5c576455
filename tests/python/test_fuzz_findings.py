"""What the fuzzers have found, one case for each kind."""

import numpy as np
import onnx

from graphs import Graph, random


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
