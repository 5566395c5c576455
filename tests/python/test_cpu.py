"""The CPU's kernels at the edges of their tiles, on each instruction set, and its promises about threads and bits."""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from graphs import Graph, assert_close, build, check, expected, random, random_bytes

pytestmark = pytest.mark.devices("each_cpu")


def kernels(engine):
    return [step.kernel.split("__")[0] for step in engine.steps]


def conv(g, x, channels, filters, kernel, groups=1, **attributes):
    weights = random(filters, channels // groups, *kernel, scale=(channels // groups * math.prod(kernel)) ** -0.5)
    return g.Conv(x, weights, random(filters), group=groups, **attributes)


def channels_last_input(g, n, channels, height, width):
    return g.Transpose(g.input(random(n, height, width, channels), dims=["n", "h", "w", channels]), perm=[0, 3, 1, 2])


def image_sizes(g, channels, *sizes):
    return [{g.inputs[0].name: random(n, height, width, channels)} for n, height, width in sizes]


ENDINGS = {
    "nothing": lambda g, y: y,
    "relu": lambda g, y: g.Relu(y),
    "clip": lambda g, y: g.Clip(y, -0.5, 0.75),
    "silu": lambda g, y: g.Mul(y, g.Sigmoid(y)),
    "gelu": lambda g, y: g.Gelu(y),
    "hard_swish": lambda g, y: g.HardSwish(y),
    "leaky": lambda g, y: g.LeakyRelu(y),
    "program": lambda g, y: g.Abs(y),
}


@pytest.mark.parametrize("cols", [1, 7, 16, 17, 33, 48, 64, 65, 150])
@pytest.mark.parametrize("is_constant", [True, False])
def test_matmul_at_every_tile_height(device, cols, is_constant):
    g = Graph()
    x = g.input(random(1, 19), dims=["m", 19])
    b = random(19, cols)
    g.output(g.Add(g.MatMul(x, b if is_constant else g.input(b)), random(cols)))
    check(g, device, *({**g.feeds, x: random(rows, 19)} for rows in [*range(1, 26), 241, 600]))


@pytest.mark.parametrize("cols", [1, 2, 4, 1100])
@pytest.mark.parametrize("is_constant", [True, False])
def test_thin_matmul(device, cols, is_constant):
    g = Graph()
    x = g.input(random(1, 333), dims=["m", 333])
    b = random(333, cols, scale=0.02)
    g.output(g.Gelu(g.Add(g.MatMul(x, b if is_constant else g.input(b)), 2 + random(cols, scale=0.1))))
    check(g, device, *({**g.feeds, x: random(rows, 333)} for rows in [1, 1, 3, 6]))


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.on_arm
def test_matmul_deeper_than_a_block(device, ending):
    g = Graph()
    y = g.Add(g.MatMul(g.input(random(13, 3301)), random(3301, 70, scale=0.02)), random(70))
    g.output(ENDINGS[ending](g, g.Add(y, g.input(random(13, 70)))))
    check(g, device)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
def test_matmul_of_other_types_is_exact(device, dtype):
    largest = 2**12 if dtype == np.int32 else 2**23
    a, b = (random(*shape, scale=largest).round().astype(dtype) for shape in [(2, 19, 11), (11, 70)])
    g = Graph()
    g.output(g.MatMul(g.input(a), b), name="y")
    np.testing.assert_array_equal(build(g, device).run(g.feeds)["y"], a @ b)


@pytest.mark.parametrize(
    ("channels", "filters", "kernel", "attributes"),
    [
        (3, 20, (7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
        (1, 33, (3, 3), {"pads": [1, 0, 2, 1]}),
        (20, 18, (3, 2), {"dilations": [2, 3], "pads": [2, 2, 2, 2]}),
        (24, 70, (1, 1), {"strides": [2, 2]}),
        (12, 18, (3, 3), {"groups": 3, "pads": [1, 1, 1, 1]}),
        (6, 12, (3, 3), {"groups": 6}),
        (84, 84, (3, 3), {"groups": 21, "pads": [1, 1, 1, 1], "strides": [2, 2]}),
        (69, 46, (2, 3), {"groups": 23, "dilations": [2, 1]}),
        (200, 64, (3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        (18, 100, (3, 3), {"strides": [2, 2], "pads": [0, 0, 1, 1]}),
        (19, 3, (3, 3), {"pads": [1, 1, 1, 1]}),
        (8, 20, (3, 3), {"dilations": [7, 7], "pads": [7, 7, 7, 7]}),
    ],
)
@pytest.mark.on_arm
def test_direct_convolution(device, channels, filters, kernel, attributes):
    g = Graph()
    g.output(g.Relu(conv(g, channels_last_input(g, 1, channels, 9, 9), channels, filters, kernel, **attributes)))
    check(g, device, *image_sizes(g, channels, (1, 5, 4), (3, 9, 10), (2, 23, 19), (1, 4, 530)))


@pytest.mark.parametrize(("size", "side"), [(2, 2), (8, 4), (36, 6)])
@pytest.mark.parametrize("ending", ["relu", "silu", "program"])
@pytest.mark.on_arm
def test_winograd(device, size, side, ending):
    g = Graph()
    x = channels_last_input(g, 1, 35, 9, 9)
    y = g.Add(conv(g, x, 35, 70, (3, 3), pads=[1, 1, 1, 1]), conv(g, x, 35, 70, (1, 1)))
    g.output(g.Transpose(ENDINGS[ending](g, y), perm=[0, 2, 3, 1]))
    shapes = {g.inputs[0].name: ((1, 1, 1, 35), (16, size, size, 35), (16, 64, 64, 35))}
    runs = image_sizes(g, 35, (1, 1, 1), (2, 7, 13), (1, 12, 24), (3, 26, 29))
    engine = check(g, device, *runs, shapes=shapes)
    assert any(kernel.startswith(f"winograd_f32_{side}x{side}") for kernel in kernels(engine))


@pytest.mark.parametrize(
    ("taps", "stride", "dilation"), [(3, 1, 1), (3, 2, 1), (5, 1, 1), (5, 2, 1), (7, 1, 1), (4, 3, 2)]
)
@pytest.mark.parametrize("ending", ["clip", "program"])
def test_depthwise(device, taps, stride, dilation, ending):
    g = Graph()
    x = channels_last_input(g, 1, 83, 9, 9)
    y = conv(g, x, 83, 83, (taps, taps), 83, pads=[2, 3, 2, 1], strides=[stride] * 2, dilations=[dilation] * 2)
    g.output(g.Transpose(ENDINGS[ending](g, y), perm=[0, 2, 3, 1]))
    engine = check(g, device, *image_sizes(g, 83, (1, 3, 3), (2, 9, 17), (1, 6, 300)))
    assert kernels(engine) == ["depthwise_f32" + "_program" * (ending == "program")]


def test_winograd_panels_narrow_for_many_threads(device):
    g = Graph()
    g.output(conv(g, conv(g, g.input(random(1, 4, 14, 14)), 4, 96, (1, 1)), 96, 136, (3, 3), pads=[1] * 4))
    one, many = (check(g, device, threads=threads) for threads in (1, 8))
    assert_close(many.run(g.feeds), one.run(g.feeds), 0)


@pytest.mark.parametrize("kernel", [(1, 3, 3), (3, 1, 1)])
def test_convolution_of_frames(device, kernel):
    g = Graph()
    x = conv(g, g.input(random(2, 3, 3, 9, 10)), 3, 16, (1, 1, 1))
    g.output(conv(g, x, 16, 24, kernel, pads=[taps // 2 for taps in kernel] * 2))
    check(g, device)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("spatial", [(11, 21), (5, 6, 7)])
@pytest.mark.on_arm
def test_pool(device, op, spatial):
    g = Graph()
    rank = len(spatial)
    x = g.input(random(2, 19, *spatial) - 2)
    g.output(getattr(g, op)(x, kernel_shape=[3] * rank, strides=[2] * rank, pads=[1] * 2 * rank))
    check(g, device)


@pytest.mark.parametrize("shape", [(3, 1), (700, 5), (5, 33), (3, 2049), (2, 20000)])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.on_arm
def test_rows(device, shape, axis):
    g = Graph()
    x = g.input(random(*shape))
    g.output(g.Softmax(x, axis=axis), g.ReduceMean(g.Abs(x), [axis]), g.ArgMax(x, axis=axis), g.ReduceMin(x, [axis]))
    check(g, device)


@pytest.mark.parametrize(("queries", "keys", "width"), [(1, 37, 64), (3, 131, 21), (50, 1, 8), (67, 130, 24)])
@pytest.mark.on_arm
def test_attention(device, queries, keys, width):
    g = Graph()
    q, k, v = (g.input(random(2, 3, count, width)) for count in (queries, keys, keys))
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.2)
    g.output(g.MatMul(g.Softmax(g.Add(scores, g.input(random(2, 1, 1, keys))), axis=-1), v))
    check(g, device)


@pytest.mark.parametrize("cols", [96, 113, 150])
@pytest.mark.parametrize("depth", [130, 2310])
def test_pairs_are_accurate_whatever_the_scales(device, depth, cols):
    """Rows, columns and depths differ in size by many orders, and each result is judged against its own terms."""
    depths = np.exp(random(depth, scale=5))
    a = np.maximum(random(23, depth), 0) * depths * np.geomspace(1e-20, 1e20, 23, dtype=np.float32)[:, None]
    b = random(depth, cols) / depths[:, None] * np.exp(random(cols, scale=3))
    a[5], b[:, 7], b[11] = 0, 0, 0
    g = Graph()
    x = g.input(a, dims=["m", depth])
    g.output(g.MatMul(x, b), name="y")
    engine = build(g, device, shapes={x: ((1, depth), (23, depth), (23, depth))})
    wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
    want, size = wide_a @ wide_b, np.sqrt(wide_a**2 @ wide_b**2)
    for rows in (*range(1, 10), 23):
        assert (np.abs(engine.run({x: a[:rows]})["y"] - want[:rows]) <= 2e-5 * size[:rows]).all()


def test_weights_that_select_are_exact(device):
    a = random(32, 256) * np.exp(random(256, scale=10))
    g = Graph()
    g.output(g.MatMul(g.input(a), np.eye(256, dtype=np.float32)[::-1].copy()), name="y")
    np.testing.assert_array_equal(build(g, device).run(g.feeds)["y"], a[:, ::-1])


@pytest.mark.parametrize("pads", [(0, 1, 2, 0, 0, 3, 0, 0), (1, 0, 0, 2, 0, 0, 1, 1), (0, -1, 2, 0, 0, 1, -2, 0)])
@pytest.mark.parametrize("shape", [(1, 4, 5, 3), (3, 90, 70, 33)])
def test_border_of_bytes(device, shape, pads):
    x = random_bytes(np.int8, *shape)
    g = Graph()
    g.output(g.Pad(g.input(x), np.array(pads), np.int8(-7)), name="y")
    sides = list(zip(pads[:4], pads[4:], strict=True))
    kept = x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in sides)]
    want = np.pad(kept, np.maximum(sides, 0), constant_values=-7)
    np.testing.assert_array_equal(build(g, device).run(g.feeds)["y"], want)


@pytest.mark.parametrize("shape", [(1, 5), (3, 70), (21, 19), (17, 300)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.on_arm
def test_chains_round_as_single_operations_do(device, shape, dtype):
    x, bytes_, by_row, by_col = (
        random(*shape, scale=90),
        random_bytes(dtype, *shape),
        random(shape[0], 1),
        random(shape[1]),
    )
    g = Graph()
    y = g.Sub(g.input(by_row), g.Mul(g.input(x), g.input(by_col)))
    y = g.Add(g.Clip(g.Round(y), -100.0, 90.0), g.DequantizeLinear(g.input(bytes_), 0.5, dtype(3)))
    g.output(g.QuantizeLinear(y, 2.0, dtype(7)), name="y")
    y = np.clip(np.round(by_row - x * by_col), -100, 90) + (bytes_.astype(np.float32) - 3) * 0.5
    want = np.clip(np.round(y / 2) + 7, np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_array_equal(build(g, device).run(g.feeds)["y"], want.astype(dtype))


@pytest.mark.parametrize("ending", ["silu", "program"])
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (5, 2)])
@pytest.mark.on_arm
def test_inverted_residual_block(device, ending, taps, stride):
    g = Graph()
    y = ENDINGS[ending](g, conv(g, channels_last_input(g, 1, 12, 9, 9), 12, 72, (1, 1)))
    y = ENDINGS[ending](g, conv(g, y, 72, 72, (taps, taps), 72, pads=[taps // 2] * 4, strides=[stride] * 2))
    gate = g.Sigmoid(conv(g, g.GlobalAveragePool(y), 72, 72, (1, 1)))
    g.output(conv(g, g.Mul(y, gate), 72, 20, (1, 1)))
    shapes = {g.inputs[0].name: ((1, 1, 1, 12), (1, 40, 40, 12), (2, 40, 700, 12))}
    engine = check(g, device, *image_sizes(g, 12, (1, 1, 1), (2, 9, 17), (1, 7, 700)), shapes=shapes)
    assert {kernel.split("_f32")[0] for kernel in kernels(engine)} >= {"gemm_depthwise", "map_gemm"}


@pytest.mark.parametrize(("channels", "groups"), [(24, 8), (160, 2), (130, 65)])
def test_group_normalization_after_convolution(device, channels, groups):
    g = Graph(opset=21)
    y = conv(g, g.input(random(2, 5, 19, 21)), 5, channels, (1, 1))
    y = g.GroupNormalization(y, random(channels), random(channels), num_groups=groups)
    g.output(conv(g, y, channels, 8, (1, 1)))
    check(g, device)


@pytest.mark.parametrize("scale", [0.3, 1.5, 9.0])
def test_resize_gathers(device, scale):
    g = Graph()
    x = g.input(random(1, 3, 11, 37))
    g.output(g.Resize(x, None, [1.0, 1.0, scale, scale], mode="linear"), g.GridSample(x, g.input(random(1, 5, 19, 2))))
    check(g, device)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_scan(device, axis):
    g = Graph()
    g.output(g.CumSum(g.input(random(3, 5, 1030)), axis))
    check(g, device)


def test_tensors_larger_than_the_cache(device):
    g = Graph()
    x = g.Relu(conv(g, g.input(random(2, 3, 420, 410)), 3, 16, (3, 3), strides=[2, 2], pads=[1] * 4))
    y = g.Add(conv(g, x, 16, 16, (3, 3), pads=[1] * 4), x)
    g.output(conv(g, conv(g, y, 16, 40, (1, 1)), 40, 40, (3, 3), 40))
    check(g, device)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


ERF, ERFC = np.vectorize(math.erf), np.vectorize(math.erfc)


# The bounds that docs/cpu.md states: the relative error, and an absolute one that may stand in for it.
@pytest.mark.parametrize(
    ("op", "exact", "relative", "absolute"),
    [
        ("Exp", np.exp, 2e-7, 2e-45),
        ("Log", np.log, 2e-7, 0),
        ("Tanh", np.tanh, 3e-7, 2e-45),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x), 3e-7, 2e-45),
        ("Softplus", lambda x: np.logaddexp(0, x), 4e-7, 2e-45),
        ("Sin", np.sin, 2e-7, 2e-45),
        ("Cos", np.cos, 2e-7, 0),
        ("Tan", np.tan, 3e-7, 2e-45),
        ("Asin", np.arcsin, 3e-7, 2e-45),
        ("Acos", np.arccos, 3e-7, 0),
        ("Atan", np.arctan, 3e-7, 2e-45),
        ("Sinh", np.sinh, 3e-7, 2e-45),
        ("Cosh", np.cosh, 3e-7, 0),
        ("Erf", ERF, 3e-7, 2e-45),
        ("Sigmoid", sigmoid, 5e-7, 1e-8),
        ("Gelu", lambda x: np.where(x == -np.inf, 0, x * ERFC(-x / math.sqrt(2)) / 2), 5e-7, 1.5e-7),
    ],
)
@pytest.mark.on_arm
def test_function_error_bounds(device, op, exact, relative, absolute):
    spread = np.geomspace(1e-44, 3e38, 4001)
    x = np.concatenate([np.linspace(-12, 12, 20001), spread, -spread, [np.inf, -np.inf, np.nan]]).astype(np.float32)
    g = Graph()
    g.output(getattr(g, op)(g.input(x)), name="y")
    with np.errstate(all="ignore"):
        want = exact(x.astype(np.float64))
    want[np.abs(want) > np.finfo(np.float32).max] *= np.inf
    np.testing.assert_allclose(build(g, device).run(g.feeds)["y"], want, rtol=relative, atol=absolute)


@pytest.mark.on_arm
def test_nan_survives_maxima(device):
    x = random(1, 20, 6, 6)
    x[0, 17, 2, 3] = np.nan
    g = Graph()
    y = g.Relu(conv(g, g.input(x), 20, 20, (1, 1), 20))
    g.output(g.ReduceMax(g.MaxPool(y, kernel_shape=[2, 2]), [2, 3], keepdims=0), name="y")
    assert np.isnan(build(g, device).run(g.feeds)["y"][0]).tolist() == [channel == 17 for channel in range(20)]


def small_network():
    g = Graph()
    x = g.input(random(1, 3, 40, 44), name="x", dims=["n", 3, 40, 44])
    y = g.Relu(conv(g, x, 3, 32, (3, 3)))
    y = g.Relu(conv(g, y, 32, 32, (3, 3), pads=[1, 1, 1, 1]))
    y = g.HardSwish(conv(g, y, 32, 136, (1, 1)))
    y = g.HardSwish(conv(g, y, 136, 136, (5, 5), 136, pads=[2, 2, 2, 2], strides=[2, 2]))
    gate = g.Sigmoid(conv(g, g.Relu(conv(g, g.GlobalAveragePool(y), 136, 8, (1, 1))), 8, 136, (1, 1)))
    y = g.Transpose(g.Reshape(conv(g, g.Mul(y, gate), 136, 288, (1, 1)), [0, 288, -1]), perm=[0, 2, 1])
    y = g.LayerNormalization(g.MatMul(y, random(288, 288, scale=0.1)), random(288), random(288))
    weights = g.Softmax(g.Mul(g.MatMul(y, g.Transpose(y, perm=[0, 2, 1])), 0.01), axis=-1)
    return g.output(g.MatMul(weights, y), name="y")


def test_bits_depend_on_neither_threads_nor_batch(device):
    g = small_network()
    alone = check(g, device, threads=1).run(g.feeds)["y"]
    for threads in (1, 2, 5):
        batch = build(g, device, threads=threads).run({"x": np.repeat(g.feeds["x"], 3, axis=0)})["y"]
        np.testing.assert_array_equal(batch, np.repeat(alone, 3, axis=0))


@pytest.mark.devices("cpu")
def test_engines_run_side_by_side(device):
    g = small_network()
    engines = [build(g, device, threads=3) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda engine: [engine.run(g.feeds) for _ in range(4)][-1], engines))
    for result in results[1:]:
        assert_close(result, results[0], 0)


@pytest.mark.devices("cpu")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_engine_works_after_fork(device):
    g = small_network()
    engine = build(g, device, threads=2)
    before = engine.run(g.feeds)["y"]
    child = os.fork()
    if child == 0:
        is_same = False
        try:
            is_same = np.array_equal(engine.run(g.feeds)["y"], before)
            del engine
        finally:
            os._exit(0 if is_same else 1)
    assert os.waitpid(child, 0)[1] == 0


def thread_states():
    """By thread: the system's letter for its state."""
    tasks = Path("/proc/self/task").iterdir()
    return {task.name: (task / "stat").read_text().rpartition(")")[2].split()[0] for task in tasks}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.devices("cpu")
def test_helpers_start_late_sleep_between_runs_and_end(device):
    g = small_network()
    engine = build(g, device, threads=4)
    before = set(thread_states())
    first = engine.run(g.feeds)
    helpers = set(thread_states()) - before
    assert len(helpers) == 3
    for _ in range(3):
        wait_until(lambda: all(thread_states()[helper] == "S" for helper in helpers))
        assert all(os.sched_getaffinity(int(helper)) == os.sched_getaffinity(0) for helper in helpers)
        assert_close(engine.run(g.feeds), first, 0)
    del engine
    wait_until(lambda: not helpers & set(os.listdir("/proc/self/task")))


@pytest.mark.devices("cpu")
def test_many_short_runs_with_more_threads_than_cores(device):
    """Helpers come late and are set aside, so most of them meet phases that have ended."""
    g = Graph()
    y = g.input(random(4, 256))
    for _ in range(6):
        y = g.Tanh(g.MatMul(y, random(256, 256, scale=0.1)))
    g.output(y)
    alone, crowd = (build(g, device, threads=threads) for threads in (1, 9))
    for _ in range(300):
        feeds = {g.inputs[0].name: random(4, 256)}
        assert_close(crowd.run(feeds), alone.run(feeds), 0)


@pytest.mark.parametrize("threads", [1, 2, 16])
@pytest.mark.parametrize(("depth", "taps", "stride"), [(70, 3, 1), (130, 5, 1), (130, 3, 2)])
def test_deep_product_feeds_a_depthwise_convolution(device, depth, taps, stride, threads):
    g = Graph()
    y = g.HardSwish(conv(g, channels_last_input(g, 1, depth, 9, 9), depth, 275, (1, 1)))
    y = ENDINGS["silu"](g, conv(g, y, 275, 275, (taps, taps), 275, pads=[taps // 2] * 4, strides=[stride] * 2))
    g.output(g.Mul(y, g.GlobalAveragePool(y)))
    shapes = {g.inputs[0].name: ((1, 1, 1, depth), (1, 14, 14, depth), (2, 40, 200, depth))}
    engine = check(
        g,
        device,
        *image_sizes(g, depth, (1, 1, 1), (2, 7, 7), (1, 31, 20), (1, 5, 200)),
        shapes=shapes,
        threads=threads,
    )
    assert any(kernel.startswith("gemm_depthwise") for kernel in kernels(engine))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("channels", "filters"), [(37, 9), (40, 70), (130, 100)])
def test_each_image_keeps_its_own_gate(device, channels, filters, threads):
    g = Graph()
    x = g.Relu(conv(g, channels_last_input(g, 1, 8, 9, 9), 8, channels, (3, 3), pads=[1] * 4))
    gate = g.Sigmoid(conv(g, g.GlobalMaxPool(x), channels, channels, (1, 1)))
    g.output(conv(g, g.Mul(gate, x), channels, filters, (1, 1)))
    shapes = {g.inputs[0].name: ((1, 1, 1, 8), (1, 14, 14, 8), (5, 40, 40, 8))}
    runs = image_sizes(g, 8, (3, 1, 1), (5, 3, 3), (4, 9, 9), (1, 14, 14), (3, 31, 19))
    assert any(
        kernel.startswith("map_gemm") for kernel in kernels(check(g, device, *runs, shapes=shapes, threads=threads))
    )


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("later_reader", [None, "data", "updates"])
def test_a_chain_of_scatters_works_in_place_unless_the_data_is_read_again(reduction, later_reader):
    g = Graph()
    first = y = g.Neg(g.input(random(512, 300)))
    for turn in range(3):
        rows = g.input(np.arange(turn, 400, 50).reshape(-1, 1)[::-1].copy())
        updates = g.input(random(8, 300))
        if later_reader == "updates":
            updates = g.Slice(y, np.array([48]), np.array([56]))
        y = g.ScatterND(y, rows, updates, reduction=reduction)
    g.output(g.Sub(y, first) if later_reader == "data" else g.Abs(y))
    engine = build(g, "cpu")
    for _ in range(2):
        assert_close(engine.run(g.feeds), expected(g, g.feeds))
    assert (engine.scratch_bytes < 1.5 * 512 * 300 * 4) == (later_reader is None)


@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "Sigmoid"])
@pytest.mark.parametrize(("taps", "groups", "filters"), [(1, 1, 3), (1, 1, 100), (3, 1, 40), (3, 70, 70)])
def test_a_layer_is_stored_before_and_after_its_activation(device, activation, taps, groups, filters):
    g = Graph()
    x = g.Transpose(g.input(random(2, 13, 17, 70)), perm=[0, 3, 1, 2])
    y = g.Conv(x, random(filters, 70 // groups, taps, taps, scale=0.1), random(filters), group=groups)
    g.output(*(g.Transpose(each, perm=[0, 2, 3, 1]) for each in (y, getattr(g, activation)(y))))
    check(g, device)


@pytest.mark.parametrize("count", [5, 1000, 5003])
def test_float16_conversions_are_exact(device, count):
    """Every other value lies halfway between two of float16."""
    halves = np.random.default_rng(count).integers(0, 0xFFFF, count).astype(np.uint16).view(np.float16)
    halves = np.where(np.isnan(halves), np.float16(np.inf), halves)
    with np.errstate(all="ignore"):
        x = halves.astype(np.float32) + np.nan_to_num(np.spacing(halves), posinf=32) / np.resize(
            np.float32([2, 3]), count
        )
        want = x.astype(np.float16)
    g = Graph()
    narrow = g.Cast(g.input(x), to=10)
    g.output(narrow, g.Neg(g.Cast(narrow, to=1)), g.Cast(g.input(halves), to=1))
    for got, each in zip(build(g, device).run(g.feeds).values(), (want, -want, halves), strict=True):
        np.testing.assert_array_equal(got, each)


@pytest.mark.parametrize("diagonal", [-(2**62), -70, -3, 0, 5, 2**62])
def test_masks_from_positions(device, diagonal):
    g = Graph()
    x = g.input(random(2, 37, 2100))
    g.output(*(g.Trilu(x, np.int64(diagonal), upper=upper) for upper in (0, 1)))
    check(g, device)
