"""Each loader, multiply loop and finisher of the GEMM and attention kernels, at the edges of their tiles."""

import os
from fnmatch import fnmatch

import numpy as np
import onnx
import pytest

import ingotrt
from graphs import Graph, assert_close, build, expected, random

pytestmark = pytest.mark.devices("gpu")

# The type of the tensors, the build options and the tolerance.
PRECISIONS = {
    "f16": (np.float16, {}, 3e-3),
    "tf32": (np.float32, {"tf32": True}, 1e-3),
    "f32": (np.float32, {}, 1e-5),
    "bf16": (np.float32, {"bf16": True}, 2e-2),
}


def matmul(dtype, m, k, n, constant=True, batch=()):
    g = Graph()
    b = random(*batch, k, n, dtype=dtype, scale=k**-0.5)
    y = g.Add(
        g.MatMul(g.input(random(*batch, m, k, dtype=dtype)), b if constant else g.input(b)), random(n, dtype=dtype)
    )
    return g.output(g.Relu(g.Add(y, g.input(random(*batch, m, n, dtype=dtype)))))


def conv(dtype, image, filters, kernel=(3, 3), pool=None, planar=False, constant=True, **attributes):
    """`image` is (n, c, spatial...). Unless it is `planar`, it is given channels-last, as a layer inside a model is."""
    g = Graph()
    rank = len(image)
    x = random(*image, dtype=dtype)
    x = (
        g.input(x)
        if planar
        else g.Transpose(g.input(np.moveaxis(x, 1, -1).copy()), perm=[0, rank - 1, *range(1, rank - 1)])
    )
    channels = image[1] // attributes.get("group", 1)
    w = random(filters, channels, *kernel, dtype=dtype, scale=(channels * np.prod(kernel)) ** -0.5)
    attributes.setdefault("pads", [k // 2 for k in kernel] * 2)
    y = g.Conv(x, w if constant else g.input(w), random(filters, dtype=dtype), **attributes)
    if pool:
        y = g.MaxPool(y, kernel_shape=[pool] * 2, strides=[2, 2], pads=[(pool - 1) // 2] * 4)
    return g.output(g.Transpose(y, perm=[0, *range(2, rank), 1]))


def gated(dtype, images, pixels, channels, filters):
    g = Graph()
    x, gate = (g.input(random(images, rows, channels, dtype=dtype)) for rows in (pixels, 1))
    return g.output(g.MatMul(g.Mul(x, gate), random(channels, filters, dtype=dtype, scale=channels**-0.5)))


def normalised(dtype, rows, channels, columns, shared=False, depth=264):
    """Rows lie well off centre, and one is constant. If they are `shared`, the normalised rows are an output too."""
    g = Graph()
    a, x = random(rows, depth, dtype=dtype), random(rows, channels, dtype=dtype, scale=3)
    x += random(rows, 1, dtype=dtype, scale=6)
    a[1], x[1] = 0, 2
    x = g.Add(g.MatMul(g.input(a), random(depth, channels, dtype=dtype, scale=depth**-0.5)), g.input(x))
    y = g.LayerNormalization(x, 1 + random(channels, dtype=dtype, scale=0.3), random(channels, dtype=dtype))
    g.output(g.MatMul(y, random(channels, columns, dtype=dtype, scale=channels**-0.5)))
    return g.output(y) if shared else g


def normalising(dtype, rows, depth, columns, kind="layer", shared=False):
    """A product with a residual, and then a normalisation. If it is `shared`, the product is an output too."""
    g = Graph()
    x = g.MatMul(g.input(random(rows, depth, dtype=dtype)), random(depth, columns, dtype=dtype, scale=depth**-0.5))
    x = g.Add(x, g.input(random(rows, columns, dtype=dtype) + random(rows, 1, dtype=dtype, scale=2)))
    gain = 1 + random(columns, dtype=dtype, scale=0.3)
    if kind == "layer":
        g.output(g.LayerNormalization(x, gain, random(columns, dtype=dtype)))
    elif kind == "softmax":
        g.output(g.Softmax(x, axis=-1))
    else:
        scale = g.Sqrt(g.ReduceSumSquare(x, np.array([-1])))
        g.output(g.Add(g.Mul(g.Div(x, scale), gain), g.input(random(rows, columns, dtype=dtype, scale=0.1))))
    return g.output(x) if shared else g


def chained(dtype, rows, depth, hidden, columns, norm=False, shared=False):
    """An MLP with a residual. If it is `shared`, its hidden values take one too, and all values are outputs."""
    g = Graph()
    x = g.input(random(rows, depth, dtype=dtype) + random(rows, 1, dtype=dtype))
    if norm:
        x = g.LayerNormalization(x, 1 + random(depth, dtype=dtype, scale=0.3), random(depth, dtype=dtype))
    h = g.Add(g.MatMul(x, random(depth, hidden, dtype=dtype, scale=depth**-0.5)), random(hidden, dtype=dtype))
    h = g.Relu(g.Add(h, g.input(random(rows, hidden, dtype=dtype)))) if shared else g.Mul(h, g.Sigmoid(h))
    y = g.MatMul(h, random(hidden, columns, dtype=dtype, scale=hidden**-0.5))
    g.output(g.Add(y, g.input(random(rows, columns, dtype=dtype))))
    return g.output(*([x, h] if norm else [h])) if shared else g


def attention(dtype, queries, keys, depth, value_depth=None, mask=None):
    g = Graph()
    q, k = (g.input(random(2, 3, length, depth, dtype=dtype)) for length in (queries, keys))
    v = g.input(random(2, 3, keys, value_depth or depth, dtype=dtype))
    return attend(g, dtype, q, k, v, (2, queries, keys, depth), mask)


def grouped(dtype, queries, keys):
    """Three heads share each set of keys and values, but not their masks."""
    g = Graph(opset=23)
    q, k, v = (g.input(random(2, *shape, 32, dtype=dtype)) for shape in ((6, queries), (2, keys), (2, keys)))
    return g.output(g.Attention(q, k, v, g.input(random(2, 6, queries, keys, dtype=dtype))))


def attend(g, dtype, q, k, v, sizes, mask):
    items, queries, keys, depth = sizes
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), dtype(depth**-0.5))
    if mask == "padding":
        hidden = np.arange(keys) < np.resize([keys // 2, 0], (items, 1, 1, 1))
        scores = g.Add(scores, g.input(np.where(hidden, -np.inf, 0).astype(dtype)))
    elif mask == "causal":
        scores = g.Where(np.tri(queries, keys, dtype=bool), scores, np.finfo(dtype).min)
    return g.output(g.MatMul(g.Softmax(scores, axis=-1), v))


def projected(dtype, items, length, heads, depth, mask=None, by_head=False):
    """Attention with the product that makes its operands, whose columns are (3, heads) or, `by_head`, (heads, 3)."""
    g = Graph()
    y = g.MatMul(
        g.input(random(items, length, 136, dtype=dtype)), random(136, 3 * heads * depth, dtype=dtype, scale=0.09)
    )
    y = g.Add(y, random(3 * heads * depth, dtype=dtype, scale=0.3))
    y = g.Reshape(y, np.array([items, length, *((heads, 3) if by_head else (3, heads)), depth]))
    y = g.Transpose(y, perm=[3, 0, 2, 1, 4] if by_head else [2, 0, 3, 1, 4])
    return attend(g, dtype, *(g.Gather(y, np.array(i)) for i in range(3)), (items, length, length, depth), mask)


def case(kernel, make, /, *args, precisions=("f16",), **options):
    name = "-".join([kernel.replace("*", ""), make.__name__, *("x".join(map(str, np.ravel(a))) for a in args)])
    return [pytest.param(kernel, p, lambda dtype: make(dtype, *args, **options), id=f"{p}-{name}") for p in precisions]


BOTH = ("f16", "tf32")
EVERY = ("f16", "tf32", "f32", "bf16")
UNEVEN = {"kernel": (3, 2), "pads": [2, 0, 1, 1], "dilations": [1, 2]}

HOPPER = [
    *case("*_64x32x*matrix_team1x1_fit2__wgmma", matmul, 70, 200, 40, precisions=BOTH),
    *case("*x16_matrix*wgmma", matmul, 300, 16, 24),
    *case("*x32_matrix*wgmma", matmul, 300, 96, 100),
    *case("*matrix*split2*wgmma", matmul, 130, 520, 72, precisions=BOTH),
    *case("*_128x64x*matrix*split8*wgmma", matmul, 100, 1104, 128),
    *case("*_128x256x*matrix_team1x2_fit1__wgmma", matmul, 5000, 328, 1016),
    *case("*_128x128x*matrix_team2x1*pair*wgmma", matmul, 9050, 328, 504, precisions=BOTH),
    *case("*_192x192x*matrix_team1x3*wgmma", matmul, 6304, 328, 760),
    *case("*halo24_team1x3*wgmma", conv, (5, 64, 30, 41), 72),
    *case("*matrix_team3x1*resident*wgmma", matmul, 40001, 64, 200),
    *case("*matrix*wgmma", matmul, 70, 72, 44, constant=False, precisions=BOTH),
    *case("*fit2_map__*", gated, 3, 50, 200, 40, precisions=BOTH),
    *case("*split2_map__*", gated, 2, 49, 520, 72),
    *case("*x32_*team2x1*map__*", gated, 9, 5000, 96, 24),
    *case("*_norm__wgmma", normalised, 70, 200, 72),
    *case("*_norm__wgmma", normalised, 130, 96, 200, shared=True),
    *case("*team2x1*_norm__wgmma", normalised, 9000, 192, 576),
    *case("*split4_moments*", normalised, 100, 1000, 72, shared=True, depth=2048),
    *case("*+*_128x*_norm__wgmma", normalised, 4096, 768, 2304, shared=True),
    *case("*_rows1__wgmma", normalising, 70, 200, 72, precisions=BOTH),
    *case("*team2x1*_rows1__wgmma", normalising, 30000, 96, 128, shared=True),
    *case("*_128x192x*_rows4__wgmma", normalising, 4500, 520, 768, precisions=BOTH),
    *case("*_rows3__wgmma", normalising, 130, 96, 280, kind="softmax"),
    *case("*_rows7__wgmma", normalising, 200, 64, 424, kind="length", shared=True),
    *case("*_64x*x64_chain__*", chained, 70, 40, 64, 24),
    *case("*_192x*x64_chain_norm__*", chained, 30001, 128, 512, 128, norm=True),
    *case("*_128x*x64_chain_norm__*", chained, 20000, 256, 1024, 256, norm=True),
    *case("*_128x*x128_chain_norm__*", chained, 300, 72, 384, 100, norm=True, shared=True),
    *case("*_192x*_chain__*", chained, 60000, 64, 256, 64, shared=True),
    *case("attention*_64x208_fit2*wgmma", attention, 9000, 197, 64, mask="padding"),
    *case("attention*_128x208_*wgmma", attention, 197, 197, 64),
    *case("attention*_64x80_*wgmma", attention, 70, 230, 24, mask="padding"),
    *case("attention*wgmma", attention, 3000, 128, 64, 40, mask="causal"),
    *case("attention*wgmma", attention, 100, 300, 96, 128),
    *case("*_128x192x*_attention__*", projected, 3, 128, 2, 64, mask="padding"),
    *case("*_128x192x*pair_attention__*", projected, 50, 77, 4, 64, mask="causal", by_head=True),
    *case("*_64x96x*team2x1*_attention__*", projected, 301, 49, 3, 32),
    *case("*_128x192x*team2x1*_attention__*", projected, 75, 100, 6, 64, mask="padding"),
    *case("*_128x192x*team2x1*pair_attention__*", projected, 70, 128, 2, 64),
    *case("*_attention__*", projected, 1, 5, 2, 32),
    *case("*im2col*wgmma", conv, (3, 72, 9, 11), 40, precisions=BOTH),
    *case("*im2col*wgmma", conv, (2, 24, 13, 18), 32, strides=[2, 3], **UNEVEN),
    *case("*im2col*split4*wgmma", conv, (2, 128, 7, 7), 64),
    *case("*im2col*pair*wgmma", conv, (9, 64, 45, 44), 128),
    *case("*x64_halo*wgmma", conv, (2, 64, 19, 13), 32),
    *case("*x32_halo16*wgmma", conv, (2, 72, 19, 21), 40),
    *case("*_halo*wgmma", conv, (2, 16, 21, 20), 16, precisions=BOTH, **UNEVEN),
    *case("*halo*wgmma", conv, (2, 32, 23, 26), 48, strides=[2, 2]),
    *case("*halo*split2*wgmma", conv, (1, 128, 14, 14), 64),
    *case("*halo*team2x1*resident*wgmma", conv, (16, 32, 70, 60), 32),
    *case("*halo*pair*wgmma", conv, (15, 64, 40, 40), 128),
    *case("*halo*pool*wgmma", conv, (2, 32, 22, 19), 40, pool=2, precisions=BOTH),
    *case("*cells*resident__wgmma", conv, (2, 3, 45, 38), 64, kernel=(7, 7), strides=[2, 2], planar=True),
    *case("*cells*resident__wgmma", conv, (2, 1, 20, 27), 20, planar=True, precisions=BOTH),
    *case("*cells16*pool*wgmma", conv, (9, 3, 150, 141), 64, kernel=(7, 7), strides=[2, 2], planar=True, pool=3),
]

EVERYWHERE = [
    *case("*copy__mma", matmul, 70, 200, 40, precisions=("f16", "tf32", "f32")),
    *case("*_128x128x*warp64x64*_mma", matmul, 300, 328, 200, precisions=BOTH),
    *case("*split4_copy__mma", matmul, 37, 520, 72, precisions=("f16", "tf32", "f32")),
    *case("*gather__mma", matmul, 70, 45, 33, precisions=("f16", "tf32", "f32")),
    *case("gemm*_mma", matmul, 19, 40, 21, constant=False, batch=(2, 3), precisions=EVERY),
    *case("*copy__mma", conv, (2, 24, 13, 18), 36, strides=[2, 3], precisions=BOTH, **UNEVEN),
    *case("*gather__mma", conv, (2, 3, 21, 18), 20, kernel=(5, 5), planar=True, precisions=EVERY),
    *case("*x32_*cells__mma", conv, (2, 3, 45, 38), 64, kernel=(7, 7), strides=[2, 2], planar=True),
    *case("*cells__mma", conv, (2, 3, 29, 37), 40, kernel=(7, 7), strides=[2, 2], planar=True, precisions=("tf32",)),
    *case("*cells__mma", conv, (2, 3, 29, 37), 40, kernel=(4, 5), strides=[4, 4], planar=True, precisions=BOTH),
    *case("*cells__mma", conv, (2, 1, 29, 37), 40, kernel=(2, 7), strides=[1, 3], planar=True),
    *case("*cells__mma", conv, (3, 2, 20, 27), 20, planar=True, precisions=EVERY, pads=[2, 0, 1, 1], dilations=[2, 1]),
    *case("gemm*_mma", conv, (2, 48, 9, 8), 72, group=3, precisions=BOTH),
    *case("gemm*_mma", conv, (2, 16, 5, 6, 7), 24, kernel=(2, 3, 3), constant=False, precisions=BOTH),
    *case("attention*_64x64_warp16x64*", attention, 197, 197, 64, precisions=("f16", "tf32", "bf16")),
    *case("attention*warp32x32*", attention, 150, 128, 24, 40, mask="causal", precisions=BOTH),
    *case("attention*_16x128_warp16x32*", attention, 33, 100, 64, mask="padding", precisions=BOTH),
    *case("attention*_16x64_warp16x16_split4__mma", attention, 3, 1030, 64, mask="padding", precisions=BOTH),
    *case("attention*_64x64_warp16x64_split8__mma", attention, 70, 520, 24, 40, mask="causal"),
    *case("attention*_16x*split*__mma", grouped, 1, 600),
    *case("attention*__mma", grouped, 21, 50, precisions=BOTH),
    *case("attention_plain*", grouped, 21, 50, precisions=("f32",)),
    *case("attention*mma", attention, 5, 9, 7, 3, precisions=BOTH),
    *case("attention_plain*", attention, 21, 70, 20, 150, mask="padding", precisions=("f32",)),
]


def need_wgmma(device, monkeypatch):
    monkeypatch.setenv("INGOT_CUDA_CANDIDATE", "*wgmma")
    if device == "gpu" and "wgmma" not in build(matmul(np.float16, 64, 64, 64), device).steps[0].kernel:
        pytest.skip("this GPU has no wgmma")


def run_on(kernel, precision, make, device, monkeypatch):
    dtype, options, tolerance = PRECISIONS[precision]
    monkeypatch.setenv("INGOT_CUDA_CANDIDATE", kernel)
    model = make(dtype)
    engine = ingotrt.build(model.model(), device=device, optimization_level=0, **{"tf32": False, **options})
    assert any(fnmatch(step.kernel, kernel) for step in engine.steps), [step.kernel for step in engine.steps]
    if not engine.device.can_run:
        pytest.skip("compiled, but there is no GPU to run on")
    first = engine.run(model.feeds)
    assert_close(first, expected(model, model.feeds), tolerance)
    for _ in range(3):
        assert_close(engine.run(model.feeds), first, 0)


@pytest.mark.compile_gpu
@pytest.mark.parametrize(("kernel", "precision", "make"), EVERYWHERE)
def test_mma(device, monkeypatch, kernel, precision, make):
    run_on(kernel, precision, make, device, monkeypatch)


@pytest.mark.compile_gpu
@pytest.mark.parametrize(("kernel", "precision", "make"), HOPPER)
def test_wgmma(device, monkeypatch, kernel, precision, make):
    need_wgmma(device, monkeypatch)
    run_on(kernel, precision, make, device, monkeypatch)


@pytest.mark.compile_gpu
def test_a_fused_step_counts_only_the_bytes_that_cross_it(device, monkeypatch):
    need_wgmma(device, monkeypatch)
    monkeypatch.setenv("INGOT_CUDA_CANDIDATE", "chain")
    (step,) = ingotrt.build(chained(np.float16, 1000, 64, 256, 32).model(), device=device).steps
    assert step.bytes == 2 * (1000 * (64 + 32 + 32) + 256 * (64 + 1 + 32))


def random_problem(rng, dtype, kind):
    def size(most, multiple=1):
        return multiple * int(np.exp(rng.uniform(0, np.log(most // multiple + 1))))

    grain = int(rng.choice([1, 8, 8, 8, 32]))
    many = int(rng.choice([1, 1, 3000]))  # enough tiles for persistent blocks, teams and pairs
    match kind:
        case 0:
            return matmul(dtype, size(300) + 4 * many, size(900, grain), size(700, grain))
        case 1:
            return gated(dtype, size(5), 1 + size(300) + many, size(600, 8), size(300, grain))
        case 2:
            channels = 24 + size(400, 8)
            return normalised(dtype, 2 + size(300) + 2 * many, channels, size(600, 8), shared=rng.random() < 0.5)
        case 3:
            mask = [None, "padding", "causal"][rng.integers(3)]
            return attention(dtype, 1 + size(400), 1 + size(400), size(128, grain), size(128, grain), mask)
        case 4:
            norm = ["layer", "softmax", "length"][rng.integers(3)]
            return normalising(dtype, size(300) + many, size(600, 8), 24 + size(900, 8), norm, rng.random() < 0.5)
        case 5:
            sizes = size(300) + 10 * many, 24 + size(230, 8), size(700, 64), size(256, grain)
            return chained(dtype, *sizes, norm=rng.random() < 0.5, shared=rng.random() < 0.5)
        case 6:
            mask = [None, "padding", "causal"][rng.integers(3)]
            sizes = size(4) + many // 30, 1 + size(126), 1 + size(4), int(rng.choice([32, 64]))
            return projected(dtype, *sizes, mask, by_head=rng.random() < 0.5)
    planar = rng.random() < 0.3
    kernel = [(3, 3), (3, 3), (1, 1), (5, 3), (2, 4), (7, 7)][rng.integers(6)]
    image = (size(3) + many // 200, size(4) if planar else size(130, grain), 16 + size(40), 16 + size(40))
    strides = [[1, 1], [1, 1], [2, 2], [1, 2], [3, 1]][rng.integers(5)]
    pads = [int(rng.integers(k)) for k in kernel * 2]
    dilations = [int(rng.choice([1, 1, 1, 2])) for _ in kernel]
    pool = [None, None, 2, 3][rng.integers(4)]
    return conv(dtype, image, size(200, grain), kernel, pool, planar, strides=strides, pads=pads, dilations=dilations)


@pytest.mark.parametrize("seed", range(int(os.environ.get("INGOT_TRIALS", "60"))))
def test_any_candidate_is_right(device, monkeypatch, seed):
    """The tuner goes by time alone, so each candidate that is offered has to be right."""
    rng = np.random.default_rng(seed)
    dtype, options, tolerance = PRECISIONS[rng.choice(["f16", "f16", "f16", "tf32"])]
    monkeypatch.setenv("INGOT_CUDA_CANDIDATE", str(rng.integers(10000)))
    model = random_problem(rng, dtype, rng.integers(10))
    engine = build(model, device, **options)
    print([step.kernel for step in engine.steps])
    assert_close(engine.run(model.feeds), expected(model, model.feeds), tolerance)


FUSIONS = {2: "*_norm__*", 4: "*_rows*__*", 5: "*_chain*", 6: "*_attention__*"}  # by kind of random problem


@pytest.mark.parametrize("seed", range(int(os.environ.get("INGOT_TRIALS", "60"))))
def test_any_fusion_is_right(device, monkeypatch, seed):
    """Fusions are too few among the candidates for the test above to meet many."""
    rng = np.random.default_rng(seed)
    kind = list(FUSIONS)[seed % len(FUSIONS)]
    monkeypatch.setenv("INGOT_CUDA_KERNEL", FUSIONS[kind])
    monkeypatch.setenv("INGOT_CUDA_CANDIDATE", str(rng.integers(10000)))
    model = random_problem(rng, np.float16, kind)
    engine = build(model, device)
    print([step.kernel for step in engine.steps])
    assert_close(engine.run(model.feeds), expected(model, model.feeds), PRECISIONS["f16"][2])


@pytest.mark.compile_gpu
@pytest.mark.parametrize("kernel", FUSIONS.values())
def test_fusions_take_any_batch_and_length(device, monkeypatch, kernel):
    need_wgmma(device, monkeypatch)
    monkeypatch.setenv("INGOT_CUDA_CANDIDATE", kernel)
    dtype, g = np.float16, Graph()

    def linear(x, channels, columns):
        return g.MatMul(x, random(channels, columns, dtype=dtype, scale=channels**-0.5))

    x = g.input(random(1, 1, 128, dtype=dtype), "x", ["n", "length", 128])
    parts = g.Transpose(g.Reshape(linear(x, 128, 384), np.array([0, 0, 3, 2, 64])), perm=[2, 0, 3, 1, 4])
    q, k, v = (g.Gather(parts, np.array(i)) for i in range(3))
    y = g.MatMul(g.Softmax(g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), dtype(0.125)), axis=-1), v)
    x = g.Add(x, linear(g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), np.array([0, 0, 128])), 128, 128))
    y = g.LayerNormalization(x, 1 + random(128, dtype=dtype, scale=0.3))
    g.output(g.Add(x, linear(g.Relu(linear(y, 128, 256)), 256, 128)))
    ranges = {"x": ((1, 1, 128), (100, 90, 128), (300, 120, 128))}
    engine = ingotrt.build(g.model(), device=device, shapes=ranges, optimization_level=0)
    assert any(fnmatch(step.kernel, kernel) for step in engine.steps), [step.kernel for step in engine.steps]
    if not engine.device.can_run:
        pytest.skip("compiled, but there is no GPU to run on")
    for shape in (1, 1), (3, 7), (100, 90), (299, 120), (2, 65):
        feeds = {"x": random(*shape, 128, dtype=dtype)}
        assert_close(engine.run(feeds), expected(g, feeds), 2 * PRECISIONS["f16"][2])


def test_an_infinite_item_leaves_the_attention_of_others_alone(device, monkeypatch):
    monkeypatch.setenv("INGOT_CUDA_CANDIDATE", "_attention__")
    model = projected(np.float16, 3, 70, 2, 64)
    engine = build(model, device)
    (clean,) = engine.run(model.feeds).values()
    next(iter(model.feeds.values()))[1] = np.inf
    (got,) = engine.run(model.feeds).values()
    assert_close(got[::2], clean[::2], 0)


@pytest.mark.compile_gpu
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("kernel", ["*im2col*", "*halo*", "*split2*wgmma", "*copy__mma", "*split4*_mma"])
def test_integer_products_are_exact(device, monkeypatch, kernel, dtype):
    monkeypatch.setenv("INGOT_CUDA_CANDIDATE", kernel)
    rng = np.random.default_rng(0)
    x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 13, 11, 80), dtype=dtype, endpoint=True)
    w = rng.integers(-127, 127, (40, 80, 3, 3), dtype=np.int8, endpoint=True)
    g = Graph()
    sums = g.ConvInteger(g.Transpose(g.input(x), perm=[0, 3, 1, 2]), w, pads=[1] * 4)
    g.output(sums, g.QuantizeLinear(g.Cast(sums, to=1), 2048.0, dtype(3)))
    engine = build(g, device)
    assert any("8_" in step.kernel and step.kernel.startswith("gemm") for step in engine.steps)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    want = np.einsum("nyxcij,mcij->nmyx", windows.astype(np.int32), w.astype(np.int32))
    quantised = np.clip(np.rint(want / 2048) + 3, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    assert_close(list(engine.run(g.feeds).values()), [want, quantised])


@pytest.mark.compile_gpu
@pytest.mark.parametrize("kernel", ["*fit?__wgmma", "*split2__wgmma", "*_mma"])
def test_long_fp8_sums_lose_nothing(device, monkeypatch, kernel):
    monkeypatch.setenv("INGOT_CUDA_CANDIDATE", kernel)
    e4m3 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)
    x, w = (np.abs(random(*shape)).astype(e4m3) for shape in ((130, 16400), (16400, 72)))
    one, zero = np.float32(1), np.zeros((), e4m3)
    g = Graph()
    quantised = g.QuantizeLinear(g.input(x.astype(np.float32)), one, zero)
    g.output(g.MatMul(g.DequantizeLinear(quantised, one, zero), g.DequantizeLinear(w, one, zero)))
    (got,) = build(g, device, fp8=True).run(g.feeds).values()
    assert np.abs(got / (x.astype(np.float64) @ w.astype(np.float64)) - 1).max() < 4e-3  # sums of 1,024 lose 1.6e-2


@pytest.mark.compile_gpu
@pytest.mark.parametrize(
    ("precision", "channels", "kernel", "stride"), [("f16", 3, 7, 2), ("f16", 3, 3, 1), ("tf32", 1, 3, 2)]
)
def test_an_infinite_pixel_reaches_only_its_windows(device, monkeypatch, precision, channels, kernel, stride):
    monkeypatch.setenv("INGOT_CUDA_CANDIDATE", "*cells*")
    dtype, options, tolerance = PRECISIONS[precision]
    g = conv(dtype, (2, channels, 45, 38), 72, kernel=(kernel, kernel), strides=[stride] * 2, planar=True)
    (image,) = g.feeds.values()
    image[0, 0, 20, 17], image[1, -1, 3, 37], image[1, 0, 44, 8] = np.inf, -np.inf, np.nan
    assert_close(build(g, device, **options).run(g.feeds), expected(g, g.feeds), tolerance)


@pytest.mark.parametrize("kernel", ["*wgmma", "*_mma"])
def test_tf32_operands_are_rounded_not_truncated(device, monkeypatch, kernel):
    monkeypatch.setenv("INGOT_CUDA_CANDIDATE", kernel)
    g = Graph()
    g.output(g.MatMul(g.input(np.abs(random(128, 512))), np.abs(random(512, 64))))
    (got,), (want,) = build(g, device, tf32=True).run(g.feeds).values(), expected(g, g.feeds).values()
    assert abs(np.mean(got / want - 1)) < 3e-5  # truncation loses 3e-4


@pytest.mark.compile_gpu
def test_a_range_of_shapes_gets_kernels_for_each_size(device):
    g = Graph()
    y = g.input(random(1, 256, dtype=np.float16), "x", ["n", 256])
    y = g.MatMul(g.LayerNormalization(y, np.ones(256, np.float16)), random(256, 512, dtype=np.float16, scale=1 / 16))
    engine = build(g.output(y), device, shapes={"x": ((1, 256), (300, 256), (20000, 256))}, optimization_level=1)
    for rows in 1, 7, 40, 300, 1500, 20000:
        feeds = {"x": random(rows, 256, dtype=np.float16)}
        assert_close(engine.run(feeds), expected(g, feeds), 3e-3)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_one_engine_takes_any_image_size(device, precision):
    dtype, options, tolerance = PRECISIONS[precision]
    g = Graph()
    y = g.input(random(1, 3, 8, 8, dtype=dtype), "x", ["n", 3, "h", "w"])
    for channels, filters, kernel, stride in (3, 32, 3, 2), (32, 64, 3, 1), (64, 40, 1, 1), (40, 64, 3, 2):
        w = random(filters, channels, kernel, kernel, dtype=dtype, scale=channels**-0.5 / kernel)
        y = g.Relu(g.Conv(y, w, strides=[stride] * 2, pads=[kernel // 2] * 4))
    engine = build(g.output(y), device, **options)
    for shape in (1, 3, 1, 1), (2, 3, 37, 50), (5, 3, 130, 97):
        feeds = {"x": random(*shape, dtype=dtype)}
        assert_close(engine.run(feeds), expected(g, feeds), 2 * tolerance)
