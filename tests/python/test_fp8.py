"""FP8: from Q/DQ nodes and from calibration."""

import ml_dtypes
import numpy as np
import pytest

import ingotrt
from graphs import Graph, assert_close, build, expected, random, relative_error
from ir_dumps import gpu_ir

pytestmark = [pytest.mark.devices("cpu", "gpu"), pytest.mark.compile_gpu]
FLOAT8 = ml_dtypes.float8_e4m3fn
ZERO = np.zeros((), FLOAT8)


def round_trip(g, x, scale):
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, ZERO), scale, ZERO)


def coarse(*shape):
    """Quarters up to 2, whose sums of products are exact even in the short accumulators of tensor cores."""
    return np.rint(4 * random(*shape)).clip(-8, 8) / 4


def weights(g, shape, axis):
    scales = np.float32(2) ** np.rint(random(shape[axis])).clip(-1, 1)
    return g.DequantizeLinear(coarse(*shape).astype(FLOAT8), scales / 16, axis=axis)


def check_exactly(g, device, **options):
    assert_close(build(g, device, **options).run(g.feeds), build(g, "reference").run(g.feeds), 0)


def float8_products(ir):
    operands = [line.split(" = ")[1].split()[1:3] for line in ir.of("matmul") + ir.of("conv")]
    return sum(all(f"{name}: f8e4m3[" in ir for name in pair) for pair in operands)


@pytest.mark.parametrize("count", [1, 7, 4096])
def test_quantising_rounds_to_even_and_saturates(device, count):
    codes = np.arange(127, dtype=np.uint8).view(FLOAT8).astype(np.float32)
    ties = (codes[1:] + codes[:-1]) / 2
    x = np.concatenate([np.float32([1e9, 465, np.inf, np.nan]), codes, ties, np.nextafter(ties, 0), ties + ties / 999])
    x = np.resize(np.concatenate([x, -x]), count)
    g = Graph(21)
    g.output(g.QuantizeLinear(g.input(2 * x), 2.0, ZERO), name="y")
    got = np.asarray(build(g, device).run(g.feeds)["y"]).view(FLOAT8)
    np.testing.assert_array_equal(got.astype(np.float32), x.clip(-448, 448).astype(FLOAT8).astype(np.float32))


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 64, 32), (130, 256, 96), (37, 50, 19)])
def test_quantized_matmuls_multiply_float8(device, rows, depth, columns):
    g = Graph(21)
    x = round_trip(g, g.input(coarse(2, rows, depth), dims=["n", rows, depth]), 0.5)
    y = g.Add(g.MatMul(x, weights(g, (depth, columns), 1)), coarse(columns))
    g.output(y, round_trip(g, g.Relu(y), 0.125))
    assert float8_products(gpu_ir(g)) == 1
    check_exactly(g, device)


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (32, 1), (32, 32)])
def test_quantized_convolutions_multiply_float8(device, channels, groups):
    g = Graph(21)
    x = round_trip(g, g.input(coarse(2, channels, 9, 8)), 0.25)
    y = round_trip(g, g.Relu(g.Conv(x, weights(g, (32, channels // groups, 3, 3), 0), pads=[1] * 4, group=groups)), 0.5)
    g.output(round_trip(g, g.MaxPool(y, kernel_shape=[2, 2]), 0.5))
    ir = gpu_ir(g)
    assert float8_products(ir) == 1
    assert ": f8e4m3[" in ir.of("window")[0]
    check_exactly(g, device)


@pytest.fixture
def perceptron():
    g = Graph()
    x = g.input(random(96, 128), "x")
    hidden = g.Gelu(g.MatMul(g.LayerNormalization(x, 1 + random(128, scale=0.1)), random(128, 256) / 11, name="up"))
    g.output(g.LayerNormalization(g.Add(g.MatMul(hidden, random(256, 128) / 8, name="down"), x), np.ones(128, "f")))
    return g, ingotrt.calibrate(g.model(), [{"x": random(96, 128)}])


@pytest.mark.parametrize("fp16", [False, True])
def test_calibrated_results_are_close(device, perceptron, fp16):
    g, cache = perceptron
    assert float8_products(gpu_ir(g, fp8=True, fp16=fp16, calibration=cache)) == 2
    (got,) = build(g, device, fp8=True, fp16=fp16, calibration=cache).run(g.feeds).values()
    (want,) = expected(g, g.feeds).values()
    assert 0.01 < relative_error(got, want) < 0.05


def test_int8_wins_but_for_the_layers_that_ask(perceptron):
    g, cache = perceptron
    both = {"int8": True, "fp8": True, "calibration": cache}
    assert float8_products(gpu_ir(g, **both)) == 0
    assert float8_products(gpu_ir(g, **both, node_precisions={"down": FLOAT8})) == 1


def test_the_patches_of_an_image_stay_wide():
    g = Graph()
    patches = g.Conv(g.input(random(1, 3, 32, 32)), random(64, 3, 8, 8), strides=[8, 8])
    g.output(g.Softmax(g.Conv(g.Relu(patches), random(16, 64, 1, 1))))
    cache = ingotrt.calibrate(g.model(), [g.feeds])
    assert float8_products(gpu_ir(g, fp8=True, calibration=cache)) == 1
