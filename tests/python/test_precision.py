"""What FP16 and BF16 narrow, and what they leave wide."""

import re

import numpy as np
import pytest

import ingotrt
from graphs import Graph, assert_close, build, check, expected, random
from ir_dumps import gpu_ir
from trt_helpers import compile_network, infer, parse


def two_layers(first=None):
    g = Graph()
    first = random(32, 32) if first is None else first
    hidden = g.Relu(g.MatMul(g.input(random(8, 32)), first, name="block/first"), name="block/relu")
    g.output(g.MatMul(hidden, random(32, 32), name="second"))
    return g


def growing_residual():
    """As in T5, the layers read a normalised copy of a residual stream that goes far past 65,504."""
    g = Graph()
    x = g.Gather(random(100, 32), g.input(np.arange(24).reshape(2, 12), dims=["n", "s"]))

    def normalised(x):
        return g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), [-1]), 1e-6)))

    for layer in range(3):
        hidden = g.Relu(g.MatMul(normalised(x), random(32, 64)), name=f"hidden{layer}")
        x = g.Add(x, g.MatMul(hidden, random(64, 32, scale=1500)), name=f"residual{layer}")
    g.output(normalised(x))
    return g


def test_float32_narrows_nothing():
    ir = gpu_ir(two_layers())
    assert "stored=" not in ir
    assert "multiply=" not in ir


@pytest.mark.parametrize(("option", "suffix"), [("fp16", "f16"), ("bf16", "bf16")])
def test_activations_and_operands_are_narrowed(option, suffix):
    ir = gpu_ir(two_layers(), **{option: True})
    assert f"stored={suffix}" in ir.named("block/relu_out0")
    assert all(f"multiply={suffix}" in line for line in ir.of("matmul"))


@pytest.mark.parametrize("scale", [1e5, 1e-6])
def test_weights_that_float16_cannot_hold_stay_wide(scale):
    g = two_layers(random(32, 32, scale=scale))
    assert "multiply=" not in gpu_ir(g, fp16=True).of("matmul")[0]
    assert "multiply=bf16" in gpu_ir(g, fp16=True, bf16=True).of("matmul")[0]


def test_masks_and_coordinates_stay_wide():
    g = Graph()
    mask = g.Mul(g.Sub(1.0, g.input(np.ones((8, 1, 32), np.float32))), -3e38, name="mask")
    product = g.MatMul(g.input(random(8, 4, 32)), random(32, 32))
    positions = g.Mul(g.Cast(g.input(np.arange(32)), to=1), 0.5, name="positions")
    places = g.Sigmoid(product, name="places")
    g.output(g.Softmax(g.Add(product, mask)), g.Add(product, positions), g.TopK(places, [2], outputs=2)[1])
    ir = gpu_ir(g, fp16=True)
    assert not any("stored=" in ir.named(f"{name}_out0") for name in ("mask", "positions", "places"))
    assert "multiply=f16" in ir.of("matmul")[0]


def test_the_probe_widens_a_large_residual_and_nothing_else():
    ir = gpu_ir(growing_residual(), fp16=True)
    assert not any("stored=" in ir.named(f"residual{layer}_out0") for layer in range(3))
    assert all("stored=f16" in ir.named(f"hidden{layer}_out0") for layer in range(3))
    assert all("multiply=f16" in line for line in ir.of("matmul"))


@pytest.mark.devices("cpu", "gpu")
def test_a_large_residual_gives_right_results(device, tmp_path):
    g = growing_residual()
    engine = check(g, device, fp16=True, tolerance=1e-2)
    engine.save(tmp_path / "engine")
    (before,), (after,) = (
        engine.run(g.feeds).values(),
        ingotrt.load(tmp_path / "engine", device=device).run(g.feeds).values(),
    )
    np.testing.assert_array_equal(before, after)


@pytest.mark.devices("gpu")
def test_an_overflow_that_no_probe_could_see_is_a_fault(device):
    g = two_layers()
    engine = build(g, device, fp16=True)
    with pytest.raises(ingotrt.FaultError, match="block/"):
        engine.run({name: value * 1e4 for name, value in g.feeds.items()})
    assert all(np.isfinite(value).all() for value in engine.run(g.feeds).values())


@pytest.mark.devices("gpu")
def test_an_overflow_in_a_queued_run_gives_nan_and_fails_the_next_call(device, logger):
    g = two_layers()
    builder, network, config = parse(g, logger)
    config.set_flag(ingotrt.BuilderFlag.FP16)
    context = compile_network(builder, network, config).create_execution_context()
    (spoilt,) = infer(context, {name: value * 1e4 for name, value in g.feeds.items()}, device).values()
    assert np.isnan(spoilt).all()
    assert not context.execute_async_v3(0)
    assert "block/" in logger.take()
    assert_close(infer(context, g.feeds, device), expected(g, g.feeds), 1e-2)


@pytest.mark.parametrize(
    ("flags", "products"),
    [
        (["--best"], {"i8", "u8"}),
        (["--fp8", "--fp16"], {"f8e4m3"}),
        (["--fp16", "--int8", "--fp8", "--bf16", "--stronglyTyped"], {"f32"}),
    ],
)
def test_switches_of_the_command(ingot, flags, products):
    ingot.save(two_layers())
    common = ("--onnx=model.onnx", "--target=sm_90", "--calibData=inputs", "--skipInference", "--dumpIR=schedule")
    assert set(re.findall(r"multiply=(\w+)", ingot.once(*common, *flags))) == products


def test_precisions_go_by_name_and_wildcard():
    first, second = gpu_ir(two_layers(), fp16=True, node_precisions={"bl*/*": np.float32}).of("matmul")
    assert "multiply=" not in first
    assert "multiply=f16" in second
    first, second = gpu_ir(two_layers(), node_precisions={"second": np.float32, "*": np.float16}).of("matmul")
    assert "multiply=f16" in first
    assert "multiply=" not in second
