"""Tensors of over 2^31 elements. Rows are independent, so only some are checked: the ends, and where indices wrap."""

import math
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

import ingotrt
from conftest import needs_the_machine
from graphs import Graph, assert_close, build, expected, random

PERIOD = 1_000_003  # a prime, so that an index which wraps finds another value


def floats(g, x):
    return g.Cast(x, to=TensorProto.FLOAT)


def as_bytes(g, x):
    return g.Cast(g.Clip(x, 0.0, 255.0), to=TensorProto.UINT8)


def signs(*shape):
    """Sums of their products with small integers are exact in any precision."""
    return np.round(random(*shape, scale=0.4)).clip(-1, 1)


# The shape of a row, and what is done to it. The light cases need no tensor that is wider than a byte.
LIGHT = {
    "map": ([4096], lambda g, x: g.BitwiseXor(x, np.arange(4096).astype(np.uint8))),
    "reduce": ([4096], lambda g, x: g.ArgMax(x, axis=1)),
    "slice": ([4096], lambda g, x: g.Slice(x, [4000], [4090], [1])),
}
HEAVY = {
    "transpose": ([64, 64], lambda g, x: g.Transpose(x, perm=[0, 2, 1])),
    "concat": ([4096], lambda g, x: g.Concat(x, g.Slice(x, [3], [19], [1]), axis=1)),
    "pad": ([64, 64], lambda g, x: g.Pad(x, [0, 1, 1, 0, 1, 1])),
    "gather": ([4096], lambda g, x: g.Gather(x, [4095, 7, 0], axis=1)),
    "sum": ([64, 64], lambda g, x: g.ReduceSum(floats(g, x), [1])),
    "softmax": ([1024], lambda g, x: g.ReduceMax(g.Softmax(floats(g, x)), [1])),
    "scan": ([256], lambda g, x: as_bytes(g, g.CumSum(floats(g, x), 1))),
    "sort": ([64], lambda g, x: g.TopK(floats(g, x), [2], outputs=2)[0]),
    "matmul": ([64], lambda g, x: as_bytes(g, g.MatMul(floats(g, x), signs(64, 64)))),
    "batched_matmul": ([64, 64], lambda g, x: g.ReduceMax(g.MatMul(floats(g, x), floats(g, x)), [2])),
    "integer_matmul": ([64], lambda g, x: g.MatMulInteger(x, np.ones((64, 16), np.uint8))),
    "conv": ([16, 32, 32], lambda g, x: as_bytes(g, g.Conv(floats(g, x), signs(16, 16, 3, 3), pads=[1] * 4))),
    "depthwise": ([32, 32, 32], lambda g, x: as_bytes(g, g.Conv(floats(g, x), signs(32, 1, 3, 3), group=32))),
    "pool": ([16, 32, 32], lambda g, x: g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2])),
}


def require_memory(gib):
    free = int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) << 10
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        free = min(free, int(limit.read_text()))
    if free < gib << 30:
        pytest.skip(f"needs {gib} GiB of memory")


def check_rows(case, device, is_dynamic, **options):
    row, body = case
    middle = 2**31 // math.prod(row)
    x = np.empty((middle + 9, *row), np.uint8)
    pattern = np.random.default_rng(0).integers(0, 4, PERIOD, np.uint8)
    for start in range(0, x.size, PERIOD):
        x.reshape(-1)[start : start + PERIOD] = pattern[: x.size - start]
    g = Graph()
    g.output(body(g, g.input(x[:1], "x", ["n", *row])), name="y")
    engine = build(g, device, shapes=None if is_dynamic else {"x": x.shape}, **options)
    rows = [0, middle // 4 + 1, middle // 2 + 1, middle - 1, middle, middle + 1, middle + 8]
    want = expected(g, {"x": x[rows]})["y"]
    got = engine.run({"x": x})["y"][rows]
    # Winograd's rounding may fall just short of an integer.
    assert_close(got.astype(np.float32), want.astype(np.float32), 1.01 / want.max() if case is HEAVY["conv"] else 2e-3)


@pytest.mark.devices("cpu", "gpu")
@pytest.mark.parametrize("name", LIGHT)
def test_bytes(name, device):
    require_memory(10)
    check_rows(LIGHT[name], device, is_dynamic=name != "slice")


@needs_the_machine
@pytest.mark.devices("cpu", "gpu")
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("name", HEAVY)
def test_wider_types(name, is_dynamic, device):
    require_memory(48)
    check_rows(HEAVY[name], device, is_dynamic, fp16=is_dynamic, tf32=True)


@pytest.mark.devices("cpu", "gpu")
@pytest.mark.parametrize("is_scratch", [False, True], ids=["output", "scratch"])
def test_a_run_too_large_for_memory_fails_and_the_next_works(device, is_scratch):
    g = Graph()
    x = g.input(random(4, 1), "x", ["n", 1])
    square = g.MatMul(x, g.Transpose(x))
    engine = build(g.output(g.MatMul(g.Transpose(square), g.MatMul(square, x)) if is_scratch else square), device)
    small = {"x": np.ones((4, 1), np.float32)}
    for _ in range(2):
        with pytest.raises((ingotrt.Error, MemoryError), match=r"memory|allocate"):
            engine.run({"x": np.zeros((1 << 20, 1), np.float32)})
        assert np.all(next(iter(engine.run(small).values())) == (16 if is_scratch else 1))
