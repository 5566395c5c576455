"""The CUDA kernels that need no tensor cores, in each of their variants, at the edges of their vectors and tiles.

Where there is no GPU, test_cuda_simulated.py runs these on a simulated one. INGOT_VARIANTS=N tries N candidates of
each kernel, spread over all that are offered.
"""

import ctypes
import math
import os
from fnmatch import fnmatchcase

import numpy as np
import pytest

import ingotrt
from graphs import Graph, assert_close, build, expected, random

pytestmark = pytest.mark.devices("gpu")
VARIANTS = int(os.environ.get("INGOT_VARIANTS", "4"))


@pytest.fixture
def check_variants(device, monkeypatch):
    """Checks the cost model's choice among the kernels that match `pattern`, and then some of the others."""

    def check(g, pattern, *runs, fp16=False, **options):
        monkeypatch.setenv("INGOT_CUDA_KERNEL", pattern)
        cases = [(feeds, expected(g, feeds)) for feeds in runs or [g.feeds]]
        tried = set()
        for variant in range(VARIANTS):
            monkeypatch.setenv("INGOT_CUDA_CANDIDATE", str(variant * 101))
            engine = build(g, device, fp16=fp16, **options)
            kernels = tuple(step.kernel for step in engine.steps)
            assert any(fnmatchcase(kernel, pattern) for kernel in kernels), kernels
            for feeds, wanted in cases if kernels not in tried else []:
                assert_close(engine.run(feeds), wanted, 4e-3 if fp16 else 2e-5, name=str(kernels))
            tried.add(kernels)

    return check


def integers(*shape, low=-100, high=100, dtype=np.int64):
    return np.random.default_rng(sum(shape)).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int8, np.int64])
def test_map_with_ragged_rows(check_variants, dtype):
    g = Graph()
    x = g.input(integers(3, 5, 37, low=-9, high=9, dtype=dtype))
    g.output(g.Max(g.Add(x, integers(37, low=-9, high=9, dtype=dtype)), g.input(integers(3, 1, 1, dtype=dtype))))
    check_variants(g, "map*")


@pytest.mark.parametrize("shape", [(2, 40, 24), (1, 3, 1000), (70, 33, 5), (3, 128, 256)])
def test_transpose(check_variants, shape):
    g = Graph()
    g.output(g.Relu(g.Transpose(g.input(random(*shape)), perm=[0, 2, 1])))
    check_variants(g, "map*")


def test_gather_of_rows_and_of_elements(check_variants):
    g = Graph()
    table, rows = g.input(random(50, 24)), g.input(integers(7, 3, low=-24, high=24))
    g.output(g.Gather(table, rows), g.Gather(table, rows, axis=1))
    check_variants(g, "map*")


def test_sizes_that_change_between_runs(check_variants):
    g = Graph()
    x = g.input(random(3, 9, 10), "x", dims=["a", "b", "c"])
    g.output(g.Softmax(g.Transpose(x, perm=[1, 0, 2])), g.ReduceSum(x, [1]), g.CumSum(x, 2))
    check_variants(g, "rows*", g.feeds, {"x": random(1, 1, 1)}, {"x": random(2, 3, 1500)}, {"x": random(2, 0, 4)})


@pytest.mark.parametrize(("shape", "fp16"), [((5, 768), True), ((3, 7), False), ((2, 5000), False), ((130, 24), True)])
def test_layer_normalization(check_variants, shape, fp16):
    g = Graph()
    g.output(g.LayerNormalization(g.input(random(*shape) + 3), random(shape[1]), random(shape[1])))
    check_variants(g, "rows_along*", fp16=fp16)


@pytest.mark.parametrize("shape", [(2, 196, 24), (1, 2100, 6), (3, 5, 130)])
def test_softmax_down_columns(check_variants, shape):
    g = Graph()
    g.output(g.Softmax(g.input(random(*shape)), axis=1))
    check_variants(g, "rows_across*")


@pytest.mark.parametrize("channels", [16, 80])
def test_group_normalization(check_variants, channels):
    g = Graph(opset=21)
    x = g.Conv(g.input(random(2, 3, 19, 20)), random(channels, 3, 1, 1))
    x = g.GroupNormalization(x, random(channels), random(channels), num_groups=8)
    g.output(g.Conv(g.Relu(x), random(8, channels, 1, 1, scale=0.2)))
    check_variants(g, "rows_abreast*")


@pytest.mark.parametrize("split", ["cluster", "staged"])
@pytest.mark.parametrize("axis", [0, 1])
def test_long_rows_are_split(check_variants, device, split, axis):
    if split == "cluster" and not has_clusters(device):
        pytest.skip("this GPU has no clusters")
    g = Graph()
    x = g.input(random(*[(2503, 6), (3, 9001)][axis]))
    g.output(g.Softmax(x, axis=axis), g.ArgMin(x, axis=axis))
    check_variants(g, f"rows*{split}*")


def has_clusters(device):
    return "sm_90" in ingotrt.describe_device(device).name or any(
        card in ingotrt.describe_device(device).name for card in ("H100", "H200", "Simulated")
    )


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ReduceSum"])
def test_integer_reductions_over_two_axes(check_variants, op):
    g = Graph()
    g.output(getattr(g, op)(g.input(integers(6, 5, 7, 9)), [1, 3]))
    check_variants(g, "rows*")


def test_the_first_of_equal_maxima_wins(check_variants):
    g = Graph()
    x = g.input(integers(40, 300, low=0, high=3).astype(np.float32))
    g.output(g.ArgMax(x, axis=1), g.ArgMax(x, axis=0))
    check_variants(g, "rows*")


@pytest.mark.parametrize("channels", [3, 16])
def test_pooling(check_variants, channels):
    g = Graph()
    x = g.Relu(g.input(random(2, channels, 11, 13)))
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    g.output(g.MaxPool(g.Neg(x), **window), g.AveragePool(x, **window))
    check_variants(g, "window*", fp16=channels > 3)


def test_a_window_of_padding_alone_gives_the_lowest_byte(device):
    g = Graph()
    g.output(g.MaxPool(g.input(integers(1, 20, 3, 3, dtype=np.int8)), kernel_shape=[2, 2], pads=[2] * 4), name="y")
    got = build(g, device).run(g.feeds)["y"]
    assert (got[:, :, 0] == -128).all()
    np.testing.assert_array_equal(got, build(g, "reference").run(g.feeds)["y"])


@pytest.mark.parametrize(
    ("channels", "group", "kernel", "stride", "dilation", "fp16"),
    [
        (24, 1, 3, 1, 1, True),
        (72, 1, 5, 2, 1, True),
        (10, 1, 7, 1, 1, False),
        (7, 1, 3, 2, 2, True),
        (16, 4, 3, 1, 1, True),
    ],
)
def test_depthwise(check_variants, channels, group, kernel, stride, dilation, fp16):
    g = Graph()
    x = g.Relu(g.input(random(2, channels, 13, 10), "x", dims=["n", channels, 13, 10]))
    weights = random(channels, group, kernel, kernel, scale=1 / kernel)
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [kernel // 2, 1, 0, kernel // 2]}
    y = g.Conv(x, weights, random(channels), group=channels // group, **window)
    g.output(g.Mul(y, g.Sigmoid(y)))
    check_variants(g, "depthwise*", fp16=fp16)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 2), (1, 3), (3, 8), (2, 1)])
def test_narrow_groups(check_variants, inputs, outputs):
    g = Graph()
    x = g.Conv(g.input(random(2, 2, 6, 7)), random(5 * inputs, 2, 1, 1))
    g.output(g.Conv(g.Relu(x), random(5 * outputs, inputs, 3, 3), group=5, pads=[1] * 4))
    check_variants(g, "depthwise*")


@pytest.mark.parametrize("kernel", [(3, 3, 3), (17, 17)])
def test_depthwise_with_windows_too_large_for_registers(check_variants, kernel):
    g = Graph()
    x = g.Relu(g.input(random(2, 6, *[7] * len(kernel))))
    g.output(g.Conv(x, random(6, 1, *kernel), group=6, pads=[k // 2 for k in kernel] * 2))
    check_variants(g, "direct*")


@pytest.mark.parametrize(
    ("depth", "channels", "kernel", "stride", "dilation"),
    [(0, 40, 7, 1, 1), (0, 32, 3, 2, 1), (0, 8, 2, 1, 2), (24, 72, 5, 2, 1), (16, 48, 3, 1, 1)],
)
def test_depthwise_on_tensor_cores(check_variants, depth, channels, kernel, stride, dilation):
    g = Graph()
    x = g.Conv(g.input(random(2, 3, 11, 18)), random(depth or channels, 3, 3, 3, scale=0.2), pads=[1] * 4)
    if depth:
        x = g.HardSwish(g.Conv(g.Relu(x), random(channels, depth, 1, 1, scale=depth**-0.5), random(channels)))
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [kernel // 2, 1, 0, kernel // 2]}
    y = g.Conv(x, random(channels, 1, kernel, kernel, scale=1 / kernel), random(channels), group=channels, **window)
    g.output(g.Neg(y), g.GlobalAveragePool(y))
    check_variants(g, "diagonal_expand*" if depth else "diagonal*", fp16=True)


@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(3, 1, 2), (5, 2, 1)])
def test_infinities_stay_in_their_channels_on_tensor_cores(check_variants, kernel, stride, dilation):
    g = Graph()
    x, marks = random(2, 13, 18, 40), np.zeros((2, 13, 18, 40), np.float32)
    marks[0, 0, 0, 0], marks[0, 6, 9, 13], marks[1, 12, 17, 38], marks[1, 3, 4, 21] = np.inf, -np.inf, np.inf, np.nan
    x = g.Transpose(g.Add(g.input(x), g.input(marks)), perm=[0, 3, 1, 2])
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [kernel // 2] * 4}
    y = g.Conv(x, random(40, 1, kernel, kernel, scale=1 / kernel), random(40), group=40, **window)
    g.output(g.Neg(y), g.GlobalAveragePool(y))
    check_variants(g, "diagonal*", fp16=True)


def squeeze_and_excite(images, channels, hidden, depthwise):
    g = Graph()
    x = g.Relu(g.Conv(g.input(random(images, 2, 9, 11)), random(8, 2, 1, 1, scale=0.7)))
    x = g.Conv(x, random(channels, 8, 1, 1, scale=0.5))
    if depthwise:
        x = g.Relu(g.Conv(x, random(channels, 1, 3, 3, scale=0.3), group=channels, pads=[1] * 4))
    gate = g.GlobalAveragePool(x)
    if hidden:
        gate = g.Relu(g.Conv(gate, random(hidden, channels, 1, 1, scale=channels**-0.5), random(hidden)))
        gate = g.Sigmoid(g.Conv(gate, random(channels, hidden, 1, 1, scale=hidden**-0.5), random(channels)))
    return g.output(g.Mul(x, gate) if hidden else gate)


@pytest.mark.parametrize(("images", "channels", "hidden", "fp16"), [(1, 72, 18, True), (9, 46, 6, False)])
@pytest.mark.parametrize("depthwise", [False, True])
def test_squeeze_and_excite(check_variants, monkeypatch, images, channels, hidden, fp16, depthwise):
    g = squeeze_and_excite(images, channels, hidden, depthwise)
    monkeypatch.setenv("INGOT_CUDA_SKIP", os.environ.get("INGOT_CUDA_SKIP", "") + ",diagonal")
    check_variants(g, "depthwise*+excite*" if depthwise else "excite*", fp16=fp16)


def test_expansion_depthwise_and_gate_together(check_variants):
    check_variants(squeeze_and_excite(2, 72, 18, True), "diagonal_expand*+excite*", fp16=True)


def test_depthwise_with_its_pool(check_variants):
    check_variants(squeeze_and_excite(2, 40, 0, True), "depthwise*+pool")


@pytest.mark.parametrize(("m", "k", "n", "fp16"), [(1, 4608, 10, True), (3, 101, 70, False), (7, 20, 3, True)])
def test_a_few_rows_by_a_constant(check_variants, m, k, n, fp16):
    g = Graph()
    g.output(g.Relu(g.Gemm(g.Relu(g.input(random(m, k))), random(k, n, scale=k**-0.5), random(n))))
    check_variants(g, "matvec*", fp16=fp16)


@pytest.mark.parametrize(
    ("op", "gates", "batch", "hidden", "fp16"), [("LSTM", 4, 1, 70, True), ("GRU", 3, 6, 21, False)]
)
def test_a_recurrent_step_is_one_kernel(check_variants, op, gates, batch, hidden, fp16):
    g = Graph()
    weights = [random(1, gates * hidden, depth, scale=depth**-0.5) for depth in (8, hidden)]
    options = {"linear_before_reset": 1} if op == "GRU" else {}
    g.output(
        getattr(g, op)(
            g.input(random(3, batch, 8)), *weights, random(1, 2 * gates * hidden), hidden_size=hidden, **options
        )
    )
    check_variants(g, "matvec*gates", fp16=fp16)


def test_gates_of_a_product_that_is_also_an_output(check_variants):
    g = Graph()
    product = g.MatMul(g.input(random(2, 33)), random(33, 50, scale=0.2))
    left, right = g.Split(product, [25, 25], axis=1, outputs=2)
    g.output(product, g.Mul(g.Sigmoid(left), right))
    check_variants(g, "matvec*gates")


@pytest.mark.parametrize(("m", "n"), [(24, 1), (2, 40)])
def test_thin_products_of_two_inputs(check_variants, m, n):
    g = Graph()
    a = g.Transpose(g.input(random(3, 50, m)), perm=[0, 2, 1])
    g.output(g.Add(g.MatMul(a, g.input(random(3, 50, n))), random(n)))
    check_variants(g, "rows*")


def test_products_of_doubles_and_integers(check_variants):
    g = Graph()
    g.output(g.MatMul(g.input(random(2, 9, 11, dtype=np.float64)), g.input(random(11, 6, dtype=np.float64))))
    g.output(g.MatMul(g.input(integers(9, 11)), integers(11, 7)))
    g.output(g.Conv(g.input(random(1, 6, 7, 7)), random(10, 3, 3, 2), group=2, pads=[1, 0, 1, 1]))
    check_variants(g, "direct*")


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_tiled_products(check_variants, dtype):
    g = Graph()
    a, b = g.input(integers(2, 70, 35, dtype=dtype)), g.input(integers(2, 35, 67, dtype=dtype))
    turned = [g.Transpose(x, perm=[0, 2, 1]) for x in (b, a)]
    g.output(g.Add(g.MatMul(a, b), integers(67, dtype=dtype)), g.MatMul(*turned))
    check_variants(g, "tiled*")


@pytest.mark.parametrize("tile", [32, 64])
def test_attention_without_tensor_cores(device, monkeypatch, tile):
    monkeypatch.setenv("INGOT_CUDA_SKIP", "gemm")
    monkeypatch.setenv("INGOT_CUDA_KERNEL", f"attention_plain_{tile}")
    g = Graph(opset=23)
    q, k, v = (g.input(random(1, 2, *shape)) for shape in ((67, 19), (131, 19), (131, 70)))
    hidden = np.where(np.arange(131) < np.arange(67)[:, None] * 2, -np.inf, 0).astype(np.float32)
    g.output(g.Attention(q, k, v, g.input(hidden)))
    engine = build(g, device)
    assert f"attention_plain_{tile}" in [step.kernel for step in engine.steps]
    assert_close(engine.run(g.feeds), build(g, "reference").run(g.feeds), 2e-5)


@pytest.mark.parametrize(("shape", "kernel"), [((300, 5), "*"), ((3, 2051), "block"), ((2, 2500), "split")])
def test_running_sums(check_variants, shape, kernel):
    g = Graph()
    g.output(g.CumSum(g.input(integers(*shape)), 1), g.CumSum(g.input(random(*shape)), 1, reverse=1))
    check_variants(g, f"scan_{kernel}")


def test_a_running_sum_with_several_tiles_a_piece(check_variants):
    g = Graph()
    g.output(g.CumSum(g.input(integers(2**20 + 1030, dtype=np.int32)), 0))
    check_variants(g, "scan_split")


@pytest.mark.parametrize(("shape", "k", "largest"), [((40, 7), 7, 0), ((2, 1000), 5, 1), ((1, 4500), 300, 1)])
def test_top_k_is_stable(check_variants, shape, k, largest):
    g = Graph()
    g.output(*g.TopK(g.input(integers(*shape).astype(np.float32)), [k], largest=largest, outputs=2))
    check_variants(g, "sort_by_ranks")


@pytest.mark.parametrize(("dtype", "k", "largest"), [(np.float32, 4500, 0), (np.int64, 3000, 1)])
def test_sorting_by_digits_is_stable(device, monkeypatch, dtype, k, largest):
    g = Graph()
    values = np.random.default_rng(2).choice(random(900) * 1e12, (2, 4500)).astype(dtype)
    if dtype == np.float32:
        values[0, :8] = np.nan, 0.0, -0.0, np.inf, -np.inf, 0.0, -np.nan, 1e-42
    g.output(g.TopK(g.input(values), [k], largest=largest, outputs=2)[1])
    monkeypatch.setenv("INGOT_CUDA_KERNEL", "sort_by_digits")
    engine = build(g, device, optimization_level=0)
    assert "sort_by_digits" in [step.kernel for step in engine.steps]
    (order,) = engine.run(g.feeds).values()
    np.testing.assert_array_equal(order, np.argsort(-values if largest else values, kind="stable")[:, :k])


@pytest.mark.parametrize(("count", "reduction"), [(9, "add"), (300, "add"), (300, "none")])
def test_scatter(check_variants, count, reduction):
    g = Graph()
    rows = np.random.default_rng(1).permutation(400)[:count] % (400 if reduction == "none" else 7)
    data, updates = g.input(integers(400, 6)), g.input(integers(count, 6))
    g.output(g.ScatterND(data, g.input(rows[:, None]), updates, reduction=reduction))
    check_variants(g, "scatter*")


@pytest.mark.parametrize("kernel", ["ranks", "digits"])
def test_scatter_with_long_runs(check_variants, kernel):
    g = Graph()
    runs = {0: 64, 3: 4095, 4: 63, 255: 4096, 256: 1, 257: 2 * 4096 + 3 * 64 + 5, 299: 130}
    rows = np.random.default_rng(1).permutation(np.repeat(list(runs), list(runs.values())))
    data, updates = g.input(integers(300, 3)), g.input(integers(len(rows), 3))
    g.output(g.ScatterND(data, g.input(rows[:, None]), updates, reduction="add"))
    check_variants(g, f"scatter_by_{kernel}")


def test_equal_items_scatter_to_equal_bits(device):
    g = Graph()
    columns, updates = (np.tile(x, (3, 1)) for x in (integers(1, 333, low=0, high=2), random(1, 333)))
    g.output(
        g.ScatterElements(np.zeros((3, 2), np.float32), g.input(columns), g.input(updates), axis=1, reduction="add")
    )
    (sums,) = build(g, device).run(g.feeds).values()
    assert (sums == sums[0]).all()
    assert_close([sums], list(expected(g, g.feeds).values()), 2e-5)


@pytest.mark.parametrize("limit", [5, 2000])
@pytest.mark.parametrize(("kernel", "workspace"), [("nms_pairs", 0), ("nms_greedy", 1 << 20)])
def test_suppression(check_variants, limit, kernel, workspace):
    g = Graph()
    corners = np.abs(random(1, 1100, 2, scale=10))
    boxes = np.concatenate([corners, corners + 1 + np.abs(random(1, 1100, 2))], axis=2)
    g.output(g.NonMaxSuppression(g.input(boxes), g.input(random(1, 2, 1100)), [limit], [0.2], [-1.0]))
    check_variants(g, kernel, workspace=workspace)


def test_sampling_of_regions(check_variants):
    g = Graph()
    features = g.Conv(g.input(random(1, 3, 9, 10)), random(16, 3, 1, 1))
    regions = g.input(np.float32([[0, 1, 7, 8], [2.5, 3, 11, 4]]))
    g.output(g.RoiAlign(features, regions, [0, 0], output_height=3, output_width=3, sampling_ratio=2))
    check_variants(g, "rows_across*")


def test_an_index_out_of_range_faults_and_the_next_run_works(device):
    g = Graph()
    g.output(g.Gather(g.input(random(5, 8)), g.input(np.array([1, 4]), "rows"), name="lookup"))
    engine = build(g, device)
    for _ in range(2):
        with pytest.raises(ingotrt.Error, match="lookup"):
            engine.run({**g.feeds, "rows": np.array([1, 5])})
        assert_close(engine.run(g.feeds), expected(g, g.feeds))


@pytest.mark.parametrize("kernel", ["depthwise*", "diagonal_[0-9]*"])
def test_overflow_faults_but_an_infinite_input_does_not(device, monkeypatch, kernel):
    monkeypatch.setenv("INGOT_CUDA_KERNEL", kernel)
    g = Graph()
    x = g.MaxPool(g.input(random(1, 8, 6, 6), "x"), kernel_shape=[2, 2])
    y = g.Conv(x, np.ones((8, 1, 3, 3), np.float32), group=8, name="sums")
    g.output(g.Conv(y, random(8, 8, 3, 3)))
    engine = build(g, device, fp16=True)
    assert any(fnmatchcase(step.kernel, kernel) for step in engine.steps)
    with pytest.raises(ingotrt.Error, match="sums"):
        engine.run({"x": np.full((1, 8, 6, 6), -7290, np.float32)})
    for value in 7270, np.inf:
        output = next(iter(engine.run({"x": np.full((1, 8, 6, 6), value, np.float32)}).values()))
        assert np.isfinite(output).all() == np.isfinite(value)


@pytest.mark.parametrize("level", [0, 2])
def test_replays_give_the_same_bits(device, level):
    g = squeeze_and_excite(2, 24, 8, True)
    g.output(g.Softmax(next(iter(g.feeds))))
    engine = build(g, device, optimization_level=level, disk_cache=False)
    first = engine.run(g.feeds)
    assert_close(first, expected(g, g.feeds))
    for _ in range(3):
        assert_close(engine.run(g.feeds), first, 0)


def test_buffers_may_change_between_runs(device, tmp_path):
    """Seven sets of addresses are more than a context keeps graphs for, so graphs are both reused and patched."""
    g = Graph()
    x = g.input(random(16, 32), "x")
    g.output(g.Add(g.Softmax(g.MatMul(x, random(32, 32, scale=0.2))), x), name="y")
    build(g, device, tf32=True).save(tmp_path / "engine")
    engine = ingotrt.Runtime(ingotrt.Logger()).deserialize_cuda_engine((tmp_path / "engine").read_bytes())
    context, cuda = engine.create_execution_context(), ctypes.CDLL("libcuda.so.1")
    pointer, size = ctypes.c_void_p, ctypes.c_size_t(g.feeds["x"].nbytes)
    primary, sets = pointer(), [(pointer(), pointer()) for _ in range(7)]
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(primary), 0) == cuda.cuCtxPushCurrent_v2(primary) == 0
    assert not any(cuda.cuMemAlloc_v2(ctypes.byref(memory), size) for pair in sets for memory in pair)
    for turn in [0, 1, 0, 1, 0, *range(7), 3, 0, 6]:
        given, got = random(2, 16, 32)
        cuda.cuMemcpyHtoDAsync_v2(sets[turn][0], pointer(given.ctypes.data), size, None)
        assert cuda.cuStreamSynchronize(None) == 0
        assert context.execute_v2([memory.value for memory in sets[turn]])
        cuda.cuMemcpyDtoHAsync_v2(pointer(got.ctypes.data), sets[turn][1], size, None)
        assert cuda.cuStreamSynchronize(None) == 0
        assert_close(got, expected(g, {"x": given})["y"], 2e-3)
    assert not any(cuda.cuMemFree_v2(memory) for pair in sets for memory in pair)
    assert cuda.cuCtxPopCurrent_v2(ctypes.byref(primary)) == 0


def test_other_scales_get_kernels_of_their_own(device):
    g = Graph()
    g.output(g.Softmax(g.MatMul(g.input(random(1, 32), "x", dims=["n", 32]), random(32, 24))))
    kernels = set()
    shapes = {"x": ((1, 32), (1, 32), (40, 32))}
    engine = build(g, device, optimization_level=2, shapes=shapes, dump=lambda name, _: kernels.add(name))
    assert {name for name in kernels if name.endswith(".cu")} > {f"{step.kernel}.cu" for step in engine.steps}
    for rows in 1, 5, 40:
        feeds = {"x": random(rows, 32)}
        assert_close(engine.run(feeds), expected(g, feeds))


def test_fast_functions_stay_within_half_precision(device):
    g = Graph()
    values = np.linspace(-12, 12, 4096).astype(np.float16)
    x, other = (g.input(values.repeat(2)[None, None]) for _ in range(2))
    for y in g.Gelu(x), g.Mul(x, g.Sigmoid(x)), g.Sigmoid(other), g.Tanh(x):
        g.output(g.MaxPool(y, kernel_shape=[2], strides=[2]))  # so that y is stored, and is not itself an output
    sources = []
    engine = build(g, device, dump=lambda _, text: sources.append(text))
    assert all(f"ing_fast_{name}(" in "".join(sources) for name in ("gelu", "silu", "sigmoid", "tanh"))
    exact = values.astype(np.float64)
    sigmoid = 1 / (1 + np.exp(-exact))
    wanted = [exact * (1 + np.vectorize(math.erf)(exact / 2**0.5)) / 2, exact * sigmoid, sigmoid, np.tanh(exact)]
    for got, want in zip(engine.run(g.feeds).values(), wanted, strict=True):
        assert np.all(np.abs(got - want) <= 2**-10 * np.maximum(np.abs(want), np.abs(exact)))


def test_a_large_table_between_packed_weights(device):
    """The table is uploaded from where it lies, while the weights on either side go through batches."""
    g = Graph()
    before = g.MatMul(g.input(random(2, 64)), random(64, 64))
    rows = g.Gather(random(70000, 64), g.Add(g.ArgMax(before, axis=1, keepdims=0), np.array([0, 69900])))
    g.output(g.MatMul(g.Add(rows, before), random(64, 24)))
    assert_close(build(g, device).run(g.feeds), expected(g, g.feeds), 2e-5)
