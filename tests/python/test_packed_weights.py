"""Products whose weights alone are quantised. They stay as 4 or 8 bits, for few rows and for many."""

import os

import ml_dtypes
import numpy as np
import pytest

from graphs import Graph, assert_close, build, expected, random
from ir_dumps import gpu_ir

pytestmark = [pytest.mark.devices("each_cpu", "each_variant", "gpu"), pytest.mark.compile_gpu]
VARIANTS = int(os.environ.get("INGOT_VARIANTS", "3"))


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def dequantized(g, dtype, depth, columns, block, has_zeros=True):
    shape = (-(-depth // block), columns) if block else (columns,)
    zeros = codes(dtype, *shape) if has_zeros else None
    where = {"axis": 0, "block_size": block} if block else {"axis": 1}
    return g.DequantizeLinear(codes(dtype, depth, columns), random(*shape, scale=0.01), zeros, **where)


@pytest.fixture
def check_packed(device, monkeypatch):
    def check(g, *runs, fp16=False, products=1):
        assert sum("block=" in line for line in gpu_ir(g, fp16=fp16).of("matmul")) == products
        for variant in range(VARIANTS if device == "gpu" else 1):
            monkeypatch.setenv("INGOT_CUDA_CANDIDATE", str(variant * 101))
            engine = build(g, device, fp16=fp16)
            for feeds in runs or [g.feeds]:
                want = expected(g, feeds)
                is_half = fp16 or next(iter(feeds.values())).dtype == np.float16
                assert_close(engine.run(feeds), want, 3e-3 if is_half else 2e-5)

    return check


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize(
    ("dtype", "rows", "depth", "columns", "block", "has_zeros"),
    [
        (ml_dtypes.int4, 1, 1280, 48, 128, False),
        (ml_dtypes.uint4, 11, 203, 37, 48, True),
        (np.int8, 3, 70, 20, 0, False),
        (np.uint8, 150, 96, 72, 16, True),
        (ml_dtypes.uint4, 300, 202, 50, 32, True),
    ],
)
def test_dequantized_weights(check_packed, fp16, dtype, rows, depth, columns, block, has_zeros):
    g = Graph(21)
    product = g.MatMul(g.Relu(g.input(random(rows, depth))), dequantized(g, dtype, depth, columns, block, has_zeros))
    g.output(g.Relu(g.Add(product, random(columns))))
    check_packed(g, fp16=fp16)


@pytest.mark.parametrize(
    ("bits", "zeros", "dtype"),
    [(4, None, np.float16), (4, "packed", np.float32), (4, "float", np.float32), (8, "packed", np.float16)],
)
def test_matmul_nbits_with_any_number_of_rows(check_packed, bits, zeros, dtype):
    g = Graph()
    depth, columns, blocks = 160, 40, 5
    x = g.input(random(1, 1, depth, dtype=dtype), "x", dims=[1, "n", depth])
    table = {"packed": codes(np.uint8, columns * -(-blocks * bits // 8)), "float": 8 + random(columns * blocks)}
    weights = codes(np.uint8, columns, blocks, 4 * bits), random(columns * blocks, dtype=dtype, scale=0.01)
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": 32}
    g.output(g.MatMulNBits(x, *weights, table.get(zeros), domain="com.microsoft", **sizes))
    check_packed(g, g.feeds, {"x": random(1, 70, depth, dtype=dtype)}, fp16=zeros == "float")


def test_layers_that_share_an_input_are_one_product(check_packed):
    g = Graph(21)
    x = g.Transpose(g.input(random(40, 2, 64)), perm=[1, 0, 2])
    parts = [g.MatMul(x, dequantized(g, ml_dtypes.int4, 64, columns, 32)) for columns in (16, 24, 8)]
    g.output(*parts)
    check_packed(g)


def test_transposed_weights_with_one_scale(check_packed):
    g = Graph(21)
    g.output(g.Gemm(g.input(random(2, 50)), g.DequantizeLinear(codes(np.uint8, 9, 50), 0.02, np.uint8(99)), transB=1))
    check_packed(g)


def test_scales_that_vary_within_a_step_are_expanded(check_packed):
    g = Graph(21)
    g.output(g.MatMul(g.input(random(2, 64)), dequantized(g, np.int8, 64, 16, 8)))
    check_packed(g, products=0)


@pytest.mark.devices("each_cpu", "each_variant")
@pytest.mark.parametrize("block", [0, 32, 64])
@pytest.mark.parametrize("kind", ["positive", "outliers", "tiny", "marker", "infinite"])
def test_one_row_is_as_accurate_as_float32(device, block, kind):
    """A marker meets only weights of 0, so it must leave no trace."""
    depth, columns = 1000, 21
    x = random(2, depth)
    x = {"positive": np.abs(x) + 1, "outliers": x**5, "tiny": x * np.float32(1e-34)}.get(kind, x)
    weights = codes(ml_dtypes.int4, depth, columns)
    if kind in ("marker", "infinite"):
        x[0, 40], weights[40] = (-3e38, 0) if kind == "marker" else (np.inf, 3)
    scales = np.full((-(-depth // block), columns) if block else columns, 0.5, np.float32)
    g = Graph(21)
    where = {"axis": 0, "block_size": block} if block else {"axis": 1}
    g.output(g.MatMul(g.input(x), g.DequantizeLinear(weights, scales, **where)), name="y")
    with np.errstate(invalid="ignore"):
        want = x.astype(float) @ weights.astype(float) / 2
    assert_close(build(g, device).run(g.feeds)["y"], want.astype(np.float32), 2e-6)
