"""The model tools: inspect, sanitize, extract, compare and reduce."""

import struct

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from graphs import Graph, assert_close, expected, random


def operators(model):
    return [node.op_type for node in model.graph.node]


def load_checked(path):
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def sanitized(ingot, g, *flags, runs=None):
    """The result must be valid, and agree with the original in ONNX Runtime."""
    ingot.save(g)
    ingot("sanitize", "model.onnx", "-o", "out.onnx", "--fold-constants", *flags)
    model = load_checked(ingot.folder / "out.onnx")
    for feeds in runs or [g.feeds]:
        assert_close(expected(model, feeds), expected(g, feeds))
    return model


def chain(length=6):
    g = Graph()
    x = g.input(random(2, 8), "x", dims=["batch", 8])
    for index in range(length):
        x = g.Tanh(g.MatMul(x, random(8, 8, scale=0.4), name=f"product{index}"), name=f"tanh{index}")
    return g.output(x)


def test_inspect_model_and_engine(ingot):
    ingot.save(chain())
    text = ingot("inspect", "model", "model.onnx", "--show", "layers", "weights", "--shape-inference")
    for part in ("ai.onnx 20", "x  float32[batch, 8]", "6  MatMul", "tanh2_out0: float32[batch, 8]", "Ingot can build"):
        assert part in text
    ingot("--onnx=model.onnx", "--optShapes=x:2x8", "--saveEngine=m.plan", "--skipInference")
    text = ingot("inspect", "m.plan", "--show", "layers")
    assert "opt=2x8" in text
    assert "product3" in text


def test_inspect_names_what_cannot_be_built(ingot):
    g = Graph()
    ingot.save(g.output(g.Frobnicate(g.input(random(2)), domain="custom")))
    assert "Frobnicate" in ingot("inspect", "model.onnx").partition("Ingot cannot build")[2]


def test_shape_arithmetic_folds_and_the_batch_stays_dynamic(ingot):
    g = Graph()
    x = g.input(random(2, 4, 6), "x", dims=["batch", 4, 6])
    batch = g.Slice(g.Shape(x), [0], [1])
    half = g.Div(g.Slice(g.Shape(x), [2], [3]), [2])
    g.output(g.Relu(g.Reshape(x, g.Concat(batch, [8], half, axis=0))))
    g.output(g.Relu(g.Reshape(x, g.Concat(g.Mul(batch, [4]), [6], axis=0))))
    model = sanitized(ingot, g, runs=[{"x": random(n, 4, 6)} for n in (0, 1, 3)])
    assert operators(model) == ["Reshape", "Relu"] * 2
    assert "Shape" in operators(sanitized(ingot, g, "--no-fold-shapes"))
    model = sanitized(ingot, g, "--override-input-shapes", "x:[2,4,6]")
    assert [dim.dim_value for dim in model.graph.output[1].type.tensor_type.shape.dim] == [8, 6]


def test_idle_repeated_and_unused_nodes_go(ingot):
    g = Graph()
    x = g.input(random(2, 3))
    same = g.Cast(g.Identity(g.Dropout(x)), to=TensorProto.FLOAT)
    g.Sin(x)
    total = g.Add(g.Exp(x), g.Exp(same))
    g.output(total, g.Identity(total), g.Identity(x), g.Neg([1.0, 2.0]))
    assert operators(sanitized(ingot, g)) == ["Exp", "Add", "Identity", "Identity"]


def test_pairs_of_nodes_merge(ingot):
    g = Graph()
    x = g.Conv(g.Pad(g.input(random(1, 2, 5, 5)), [0, 0, 1, 0, 0, 0, 2, 1]), random(3, 2, 3, 3), pads=[1, 0, 0, 1])
    x = g.BatchNormalization(x, random(3), random(3), random(3), np.abs(random(3)), epsilon=0.1)
    x = g.Add(random(3, 1, 1), g.Mul(x, random(1, 3, 1, 1)))
    x = g.Transpose(g.Transpose(x, perm=[0, 2, 3, 1]), perm=[2, 1, 0, 3])
    g.output(g.Add(g.MatMul(g.Reshape(g.Squeeze(x, [2]), [-1, 3]), random(3, 4)), random(4)))
    assert operators(sanitized(ingot, g)) == ["Conv", "Transpose", "Reshape", "Gemm"]
    assert "BatchNormalization" in operators(sanitized(ingot, g, "--skip-fuse-bn"))


def test_pairs_that_must_not_merge(ingot):
    g = Graph()
    x = g.input(random(1, 3, 3, 3))
    shared = g.Conv(g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], 2.0), random(3, 3, 3, 3))
    g.output(g.Add(shared, random(3, 1, 1)), g.Relu(shared), g.Add(g.Conv(x, random(3, 3, 1, 1)), random(3)))
    assert operators(sanitized(ingot, g)) == operators(g.model())


def test_quantization_randomness_and_large_constants_stay(ingot):
    g = Graph()
    weights = g.Transpose(g.DequantizeLinear(np.int8([[1, 2], [3, 4]]), np.float32(0.5)))
    noise = g.Mul(g.Add(g.RandomUniform(shape=[2]), g.RandomNormal(shape=[2], seed=1.0)), 0.0)
    g.output(g.MatMul(g.input(random(2, 2)), weights), noise, g.Expand(1.0, [40, 40]))
    assert operators(sanitized(ingot, g, "--fold-size-threshold", "1K")) == operators(g.model())


def test_subgraphs_are_folded_and_taken_branches_inlined(ingot):
    g = Graph()
    x = g.input(random(2, 3), "x")
    alias = g.Identity(x)
    taken = g.If(
        g.Equal(g.Size(x), 6),
        then_branch=g.branch(lambda b: b.Exp(alias, name="clash")),
        else_branch=g.branch(lambda b: b.Sin(alias, name="clash")),
    )
    chosen = g.If(
        g.input(np.array(True), "flag"),
        then_branch=g.branch(lambda b: b.Add(b.Cos(taken, name="clash"), b.Neg(1.0))),
        else_branch=g.branch(lambda b: b.Identity(alias)),
    )
    g.output(chosen)
    model = sanitized(ingot, g, runs=[{**g.feeds, "flag": np.array(flag)} for flag in (True, False)])
    assert operators(model) == ["Exp", "If"]
    assert sorted(len(attribute.g.node) for attribute in model.graph.node[1].attribute) == [1, 2]


def test_metadata_and_unknown_nodes_survive_an_edit_in_place(ingot):
    g = Graph()
    g.output(g.Frobnicate(g.input(random(2)), g.Neg([1.0]), domain="custom", gain=[1.5, 2.5], mode="a"))
    model = g.model()
    model.graph.node.reverse()
    model.producer_name, model.doc_string, model.model_version = "maker", "about", 7
    onnx.helper.set_model_props(model, {"labels": "cat\ndog"})
    onnx.save(model, ingot.folder / "model.onnx")
    ingot("surgeon", "sanitize", "model.onnx", "-o", "model.onnx", "--fold-constants")
    result = onnx.load(ingot.folder / "model.onnx")
    assert list(result.graph.node) == [model.graph.node[0]]
    for field in ("producer_name", "doc_string", "model_version", "metadata_props", "opset_import"):
        assert getattr(result, field) == getattr(model, field)


def test_doc_strings_and_metadata_stay_with_their_owners(ingot):
    def parts(graph):
        return [graph, graph.node[-1], graph.input[0], graph.output[0], graph.initializer[0], graph.value_info[0]]

    g = Graph()
    g.output(g.Add(g.Identity(g.Relu(g.input(random(3)))), random(3)))
    model = onnx.shape_inference.infer_shapes(g.model())
    for number, part in enumerate(parts(model.graph)):
        part.doc_string = f"part {number}"
        onnx.helper.set_metadata_props(part, {"first": str(number), "second": "é"})
    onnx.save(model, ingot.folder / "model.onnx")
    ingot("sanitize", "model.onnx", "out.onnx")
    result = onnx.load(ingot.folder / "out.onnx")
    assert operators(result) == ["Relu", "Add"]
    for got, want in zip(parts(result.graph), parts(model.graph), strict=True):
        assert (got.doc_string, got.metadata_props) == (want.doc_string, want.metadata_props)


def test_external_data_never_replaces_a_file(ingot):
    g = Graph()
    g.output(g.MatMul(g.input(random(1, 200)), g.Neg(random(200, 200))))
    sanitized(ingot, g)
    ingot("sanitize", "model.onnx", "-o", "model.onnx", "--save-external-data")
    first = (ingot.folder / "model.onnx.data").read_bytes()
    ingot("sanitize", "model.onnx", "-o", "model.onnx", "--save-external-data", "--fold-constants")
    assert (ingot.folder / "model.onnx.data").read_bytes() == first
    assert (ingot.folder / "model.onnx").stat().st_size < 1000
    assert_close(expected(load_checked(ingot.folder / "model.onnx"), g.feeds), expected(g, g.feeds))


def test_onnxsim_command_line(ingot):
    ingot.save(chain())
    text = ingot("sanitize", "model.onnx", "out.onnx", 2, "--overwrite-input-shape", "3,8", "--skip-optimization")
    assert "The results agree in 2 runs" in text
    assert load_checked(ingot.folder / "out.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 3


def test_extracted_parts_add_up_to_the_model(ingot):
    g = chain()
    ingot.save(g)
    ingot("extract", "model.onnx", "-o", "head.onnx", "--outputs", "tanh1_out0:auto")
    ingot("extract", "model.onnx", "-o", "tail.onnx", "--inputs", "tanh1_out0:[2,8]:float32")
    head, tail = (load_checked(ingot.folder / name) for name in ("head.onnx", "tail.onnx"))
    assert (len(head.graph.node), len(tail.graph.node), len(tail.graph.initializer)) == (4, 8, 4)
    assert_close(expected(tail, expected(head, g.feeds)), expected(g, g.feeds))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sanitise", "model.onnx"], "did you mean 'ingot sanitize'?"),
        (["sanitize", "model.onnx"], "add -o FILE"),
        (["sanitize", "absent.onnx", "-o", "model.onnx"], "No such file"),
        (["sanitize", "model.onnx", "-o", "model.onnx", "--override-input-shapes", "y:[1]"], "the inputs are: x"),
        (["sanitize", "model.onnx", "-o", "model.onnx", "--override-input-shapes", "x:[1,9]"], "product0"),
        (["extract", "model.onnx", "-o", "out.onnx", "--outputs", "tanh1_out"], 'name "tanh1_out"'),
        (["extract", "model.onnx", "-o", "out.onnx", "--inputs", "w1"], "depend on the model's input 'x'"),
        (["extract", "model.onnx", "-o", "model.onnx", "--outputs", "tanh1_out0"], "would be overwritten"),
        (["inspect", "model.onnx", "--show", "all"], "choose one of layers"),
        (["compare", "model.onnx", "--load-outputs", "inputs"], "has no output_0.npy"),
        (["compare", "model.onnx", "--load-outputs", "inputs", "--saveOutputs=./inputs"], "would be overwritten"),
        (["compare", "model.onnx", "--exportOutput=model.onnx"], "would be overwritten"),
        (["compare", "model.onnx", "--exportTimes=times"], "compare writes only"),
        (["compare", "model.onnx", "--int8", "--calibData=random", "--inputIOFormats=int8:chw"], "cannot be compared"),
        (["reduce", "model.onnx", "-o", "absent/out.onnx", "--check", "./absent"], "cannot write 'absent/out.onnx'"),
        (["reduce", "model.onnx", "-o", "out.onnx", "--min-good", "out.onnx"], "two flags would write"),
        (["reduce", "model.onnx", "-o", "model.onnx", "--check", "false"], "would be overwritten"),
        (["reduce", "model.onnx", "-o", "out.onnx", "--check", "true"], "the whole model does not fail"),
        (["reduce", "model.onnx", "-o", "out.onnx", "--check", "./absent"], "cannot run './absent'"),
    ],
)
def test_bad_arguments_lose_nothing(ingot, arguments, message):
    ingot.save(chain())
    before = (ingot.folder / "model.onnx").read_bytes()
    assert message in ingot.fails(*arguments)
    assert (ingot.folder / "model.onnx").read_bytes() == before
    assert sorted(path.name for path in ingot.folder.iterdir()) == ["inputs", "model.onnx"]


def test_a_polygraphy_run_command(ingot):
    ingot.save(chain())
    command = """run model.onnx --trt --onnxrt --tf32 --fail-fast --trt-outputs mark all --onnx-outputs mark all
        --trt-min-shapes x:[1,8] --trt-opt-shapes x:[2,8] --trt-max-shapes x:[4,8] --input-shapes x:[3,8]
        --pool-limit workspace:1G --builder-optimization-level 0 --precision-constraints obey
        --layer-precisions product0:float32 product1:float32 --atol 1e-2 --save-engine m.engine --exportOutput=y"""
    assert "0 of 24 past the tolerances" in ingot(*command.split())
    assert "min=1x8, opt=2x8, max=4x8" in ingot("inspect", "m.engine")
    assert '"dimensions" : "3x8"' in (ingot.folder / "y").read_text()


def test_compare_names_the_first_layer_with_a_nan(ingot):
    g = Graph()
    x = g.Log(g.Neg(g.Exp(g.input(random(2, 8), dims=["batch", 8]))), name="culprit")
    ingot.save(g.output(g.Tanh(x)))
    assert "equal batch items give equal results" in ingot("compare", "model.onnx", "--device=cpu")
    assert "The first layer that departs is 'culprit' (Log)" in ingot.fails("compare", "model.onnx", "--validate")


@pytest.mark.devices("gpu")
@pytest.mark.parametrize(
    ("flag", "layer"), [("--layerOutputTypes=first:bf16", "first"), ("--layerPrecisions=second:bf16", "second")]
)
def test_compare_names_the_layer_that_a_precision_ruins(ingot, device, flag, layer):
    g = Graph()
    x = g.Tanh(g.input(random(16, 64), "x"))
    x = g.MatMul(g.MatMul(x, random(64, 64), name="first"), random(64, 64), name="second")
    ingot.save(g.output(g.MatMul(g.Relu(x), random(64, 64))))
    compare = ["compare", "model.onnx", f"--device={device}", "--noTF32", "--builderOptimizationLevel=0"]
    assert ingot(*compare).endswith("PASSED\n")
    assert f"The first layer that departs is '{layer}' (MatMul)" in ingot.fails(*compare, flag)


def test_compare_names_the_layer_that_a_wrong_scale_ruins(ingot):
    g = Graph()
    x = g.input(random(1, 16, 8, 8), "x")
    for index in range(3):
        x = g.Relu(g.Conv(x, random(16, 16, 3, 3, scale=0.1), name=f"conv{index}"), name=f"relu{index}")
    ingot.save(g.output(x))

    def flags(middle_range):
        ranges = {"x": 5, "relu0_out0": middle_range, "relu1_out0": 5}
        lines = [f"{name}: {struct.pack('>f', largest / 127).hex()}" for name, largest in ranges.items()]
        (ingot.folder / "cache").write_text("\n".join(["TRT-8602-EntropyCalibration2", *lines]))
        return ["compare", "model.onnx", "--device=cpu", "--int8", "--calib=cache", "--loadInputs=inputs"]

    assert ingot(*flags(5)).endswith("PASSED\n")
    assert "The first layer that departs is 'conv1' (Conv)" in ingot.fails(*flags(0.1))
    log = ingot.fails("compare", "model.onnx", "--device=cpu", "--int8", "--calibData=inputs", "--tolerance=1e-4")
    assert "The first layer that departs" in log
    assert log.count("Calibrated on") == 1


def test_reduce_checks_with_compare_by_default(ingot):
    ingot.save(chain(1))
    text = ingot.fails("reduce", "model.onnx", "-o", "out.onnx", "--show-output")
    assert "PASSED" in text
    assert "the whole model does not fail" in text


def test_compare_with_saved_outputs(ingot):
    g = chain()
    ingot.save(g)
    (want,) = expected(g, g.feeds).values()
    ingot("--onnx=model.onnx", "--noTF32", "--saveEngine=m.engine", "--skipInference")
    compare = ["compare", "m.engine", "--loadInputs=inputs", "--load-outputs", "."]
    np.save(ingot.folder / "output_0.npy", want)
    assert ingot(*compare).endswith("PASSED\n")
    want[0, 0] += 0.5
    np.save(ingot.folder / "output_0.npy", want)
    assert "1 of 16 past the tolerances" in ingot.fails(*compare, "--atol", "0.1")
    np.save(ingot.folder / "output_0.npy", want[:1])
    assert "shape [2, 8] instead of [1, 8]" in ingot.fails(*compare)


@pytest.mark.parametrize("mode", ["bisect", "linear"])
def test_reduce_finds_the_node(ingot, mode):
    g = Graph()
    x = g.input(random(2, 8))
    y = g.Erf(g.Add(g.Sin(g.Exp(x)), g.Cos(x)))
    ingot.save(g.output(g.Mul(g.Tanh(y), g.Neg(x)), g.Abs(x)))
    check = [ingot.program, "inspect", "polygraphy_debug.onnx"]
    ingot("reduce", "model.onnx", "-o", "out.onnx", "--mode", mode, "--fail-regex", " Erf$", "--check", *check)
    assert operators(load_checked(ingot.folder / "out.onnx")) == ["Erf"]
    assert not (ingot.folder / "polygraphy_debug.onnx").exists()
