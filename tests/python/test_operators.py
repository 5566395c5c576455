"""What ONNX's node tests leave out: dynamic shapes, constant inputs, older opsets, and rare attributes."""

import io
import itertools
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import ingotrt
from graphs import Graph, assert_close, build, check, expected, random
from single_node import IMAGE_LIBRARIES, can_decode, check_case, feeds_of, fixed, graph_of, integers, name_of, node

pytestmark = pytest.mark.devices("reference", "cpu", "gpu")
I64_MAX = 2**63 - 1
ints = partial(np.array, dtype=np.int64)
floats = partial(np.array, dtype=np.float32)


def weights(*shape):
    return fixed(random(*shape, seed=1))


def boxes(*shape, size=10):
    return np.sort(np.abs(random(*shape, 2, 2, scale=size / 2)), axis=-2).reshape(*shape, 4)


WINDOWS = [
    lambda n: node("Conv", random(n, 4, n + 3, 7), weights(6, 2, 3, 2), weights(6), group=2, strides=[2, 1]),
    lambda n: node("Conv", random(1, 2, n, n + 1), weights(3, 2, 4, 3), auto_pad="SAME_LOWER", strides=[2, 3]),
    lambda n: node("Conv", random(2, 3, n + 6), weights(2, 3, 3), dilations=[3], pads=[1, 4], opset=7),
    lambda n: node("Conv", random(1, 2, 3, n, 4), random(n, 2, 2, 1, 3), auto_pad="SAME_UPPER"),
    lambda n: node("ConvTranspose", random(n, 4, n, 3), weights(4, 3, 4, 4), weights(3), strides=[2, 2], pads=[1] * 4),
    lambda n: node("ConvTranspose", random(1, 4, n), weights(4, 3, 16), weights(6), strides=[8], pads=[4, 4], group=2),
    lambda n: node("ConvTranspose", random(1, 2, n), weights(2, 1, 3), strides=[2], dilations=[3], output_padding=[1]),
    lambda n: node("ConvTranspose", random(1, 2, n + 4), weights(2, 3, 2), strides=[3], pads=[7, 2]),
    lambda n: node("ConvTranspose", random(1, 2, n + 4, 3), weights(2, 3, 3, 2), dilations=[2, 1], pads=[5, 0, 0, 1]),
    lambda n: node("ConvTranspose", random(1, 1, n, 2), weights(1, 2, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
    lambda n: node("ConvTranspose", random(1, 2, 2, n, 2), weights(2, 2, 2, 3, 1), strides=[2, 1, 3]),
    lambda n: node("MaxPool", random(2, 3, n + 2, 6), kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1, outputs=2),
    lambda n: node("MaxPool", random(n, 2, 4, n), kernel_shape=[2, 2], pads=[1] * 4, storage_order=1, outputs=2),
    lambda n: node("MaxPool", integers(-128, 0, 1, 2, n, dtype=np.int8), kernel_shape=[3], pads=[1, 1]),
    lambda n: node("AveragePool", random(1, 2, n, n), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
    lambda n: node("AveragePool", random(1, 2, n), kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER", opset=7),
    lambda n: node(
        "AveragePool", random(1, 2, n), kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=1
    ),
    lambda n: node("LpPool", random(1, 2, n + 1, 4), kernel_shape=[2, 3], p=3, opset=11),
    lambda n: node("GlobalAveragePool", random(n, 3, n, 2)),
    lambda n: node("LRN", random(2, n, 3, n), size=3, alpha=0.3),
    lambda n: node("Col2Im", random(1, 72, n * 2), ints([n + 3, 9]), [6, 6], strides=[1, 3], pads=[1, 0, 1, 0]),
    lambda n: node("Col2Im", random(1, 8, n * 3), ints([n + 1, 6]), [2, 2], strides=[1, 2]),
    lambda n: node(
        "DeformConv",
        *(random(n, 4, n + 1, 4), weights(6, 2, 2, 3), random(n, 24, n, 4), weights(6), random(n, 12, n, 4)),
        group=2,
        offset_group=2,
        pads=[0, 1, 0, 1],
    ),
]

SHAPES = [
    lambda n: node("Reshape", random(n, 6, 2), [0, -1, 3]),
    lambda n: node("Reshape", random(n, 6), ints([0, 2, -1] if n == 5 else [-1, n, 3])),
    lambda n: node("Flatten", random(n, 2, n), axis=3),
    lambda n: node("Squeeze", random(1, n // 2, 1)),
    lambda n: node("Squeeze", random(1, n, 1), axes=[-1], opset=11),
    lambda n: node("Unsqueeze", random(n, 2), axes=[3, 0], opset=7),
    lambda n: node("Expand", random(n // 5 * 3 or 1, 1), ints([2, 3, n])),
    lambda n: node("Tile", random(n, *[2] * 6), [2] * 7),
    lambda n: node("Tile", random(n, 1, 2), ints([2, n, n - 2])),
    lambda n: node("Slice", random(n, 7), starts=[1, -4], ends=[1000, -1], opset=9),
    lambda n: node("Slice", random(n, 7), [-100, 100], [-I64_MAX, 2], [0, -1], [-1, -2]),
    lambda n: node("Slice", random(9, n), ints([n, -n]), ints([I64_MAX, n - 3]), [0, 1], [2, 1]),
    lambda n: node("Slice", random(9), ints([-n]), ints([-I64_MAX - 1]), [0], ints([1 - n])),
    lambda n: node("Split", random(2 * n + 1, 3), num_outputs=2, outputs=2),
    lambda n: node("Split", random(n, 7), split=[3, 0, 4], axis=-1, outputs=3, opset=11),
    lambda n: node("Split", random(9), ints([n, 9 - n]), outputs=2),
    lambda n: node("Concat", random(n, 2), random(n, n - 2), random(n, 1), axis=-1),
    lambda n: node("Pad", random(n, 3), pads=[1, -1, 0, 2], value=1.5, opset=7),
    lambda n: node("Pad", random(4, 3), ints([n, -1, 3 - n, 2]), floats(n)),
    *(lambda n, m=m: node("Pad", random(n + 2, 5), [2, -1, 1, 3], mode=m) for m in ("reflect", "edge", "wrap")),
    *(lambda n, m=m: node("Pad", random(n, 5), [1, 0, 1, 4], mode=m) for m in ("reflect", "edge", "wrap")),
    lambda n: node("Pad", random(n), [9, 11], mode="reflect", rule=lambda x, pads: [np.pad(x, pads, mode="reflect")]),
    lambda n: node("CenterCropPad", random(n, n + 1), [4, 5]),
    lambda n: node("Trilu", random(2, n, 4), ints(n - 4), upper=0),
    lambda n: node("DepthToSpace", random(1, 8, n, 2), blocksize=2, mode="CRD"),
    lambda n: node("SpaceToDepth", random(1, 2, 2 * n, 4), blocksize=2),
    lambda n: node("Range", ints(n), ints(-7), ints(-n)),
    lambda n: node("Range", floats(0.5), floats(n), 0.7),
    lambda n: node("ConstantOfShape", ints([n - 2, 3]), value=ints([2**40 + 1])),
    lambda n: node("OneHot", integers(-3, 6, n, 2), ints(n), floats([-1, 2]), axis=1),
    lambda n: node("EyeLike", random(n, 4), k=-1),
]

INDICES = [
    *(
        lambda n, i=i: node("Gather", random(2, n + 3, 2), i, axis=1)
        for i in (-1, [4, 2, 0], [-1, -3], [[0, 1], [2, 3]], [1, 1], [-1, 0, 1], [0, 3, 1])
    ),
    lambda n: node("Gather", random(n, 3), integers(-n, n, 2, n, dtype=np.int32)),
    lambda n: node("GatherElements", random(n, 4), integers(-4, 4, n - 1, n), axis=1),
    lambda n: node("GatherND", random(n, 3, 4, 2), integers(-3, 3, n, n, 2), batch_dims=1),
    lambda n: node("ScatterElements", random(3, n), integers(-3, 3, n, n), random(n, n), reduction="add"),
    lambda n: node("ScatterND", random(4, 3, n), integers(-3, 3, n, 2, 2), random(n, 2, n), reduction="max"),
    lambda n: node("ReverseSequence", random(n, 3, 2), integers(1, n + 1, 3)),
    lambda n: node("NonZero", integers(0, 2, n, 3, n - 2)),
    lambda n: node("Compress", random(3, n), integers(0, 2, n - 1, dtype=bool), axis=1),
    lambda n: node("TopK", integers(0, 4, n, 3), ints([n - 1]), axis=0, largest=0, outputs=2),
    lambda n: node("TopK", random(n, 6), k=2, outputs=2, opset=9),
    lambda n: node("Unique", integers(0, 5, n, 3), sorted=0, outputs=4),
    lambda n: node("Unique", integers(0, 2, 5, 9 * n, dtype=np.float32), axis=1, outputs=4),
    lambda n: node("NonMaxSuppression", boxes(2, 9 * n), random(2, 3, 9 * n), ints([n]), [0.3], [-0.5]),
    lambda n: node("NonMaxSuppression", boxes(1, n), random(1, 2, n), [3], [0.3], floats([99 if n == 8 else 0])),
    lambda n: node("RoiAlign", random(2, 3, 9, n + 4), boxes(n), integers(0, 2, n), output_height=2, output_width=3),
    lambda n: node("RoiAlign", random(2, 3, 9, 7), boxes(n), integers(0, 2, n), sampling_ratio=2, opset=10),
    lambda n: node(
        "MaxRoiPool",
        *(random(2, 3, 9, n + 4), np.hstack([integers(0, 2, n, 1, dtype=np.float32), boxes(n, size=20)])),
        pooled_shape=[2, 3],
        spatial_scale=0.5,
    ),
]

NUMBERS = [
    lambda n: node("Sum", random(n, 1), random(3), random(1, n, 3), opset=8),
    lambda n: node("Clip", random(n), min=-0.5, max=0.2, opset=7),
    lambda n: node("Clip", integers(-9, 9, n), None, 3),
    *(lambda n, p=p: node("Pow", np.abs(random(n)), p) for p in (2.0, 3, 0.5, -1.0, [[1.0]], 1.7)),
    lambda n: node("Mod", integers(-99, 99, n, 4), [7, -7, 1, -1]),
    lambda n: node("PRelu", random(2, n, 3), random(n, 1)),
    lambda n: node("Softmax", random(2, n, 3), opset=11),
    lambda n: node("LogSoftmax", random(n, 2, n, scale=30), axis=0),
    lambda n: node("Hardmax", random(2, n, 3), opset=11),
    *(
        lambda n, kind=kind: node(f"Reduce{kind}", np.abs(random(n, 3, n)), axes=[0, -1], keepdims=0, opset=11)
        for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
    ),
    lambda n: node("ReduceMean", random(n, 4000).astype(np.float16) + 90, [1], tolerance=1e-3),
    lambda n: node("ReduceMax", integers(-9, 9, 2, n - 2, dtype=np.int8), [1], rule=lambda x, _: [most(x)]),
    lambda n: node("ArgMin", integers(0, 3, n, 4, dtype=np.int32), select_last_index=1),
    lambda n: node("CumSum", random(n, 3), 0, exclusive=1, reverse=1),
    lambda n: node("LogCumSumExp", random(n, scale=90), opset=29, rule=lambda x: [np.logaddexp.accumulate(x)]),
    lambda n: node("Gemm", random(n, 3), weights(4, 3), weights(1, 4), transB=1, alpha=0.5, beta=2.0, opset=7),
    lambda n: node("MatMul", random(n), random(2, n, 3)),
    lambda n: node("Det", random(n, 6, 6), tolerance=1e-4),
    lambda n: node("BatchNormalization", random(n, 3, n), *[weights(3)] * 3, [1.0, 2.0, 0.5], opset=9),
    lambda n: node("BatchNormalization", random(n, 1, 2), *[fixed(floats([[1, 2]]))] * 4, spatial=0, opset=7),
    lambda n: node("InstanceNormalization", random(n, 3, n, 2), weights(3), weights(3)),
    lambda n: node("GroupNormalization", random(n, 6, n), weights(6), weights(6), num_groups=2),
    lambda n: node("LayerNormalization", random(n, 3, 4), weights(3, 4), weights(3, 4), axis=1, outputs=3),
    lambda n: node("LpNormalization", random(n, 3), axis=0, p=1),
    lambda n: node("SoftmaxCrossEntropyLoss", random(n, 4, n), integers(0, 4, n, n), weights(4), ignore_index=2),
    lambda n: node("DynamicQuantizeLinear", random(n, 9), outputs=3),
    lambda n: node("QuantizeLinear", random(n, 3), [0.1, 0.02, 0.001], fixed([3, -4, 0], np.int8)),
    lambda n: node(
        "MatMulInteger",
        *(integers(0, 256, 2, n, 40, dtype=np.uint8), fixed(integers(-64, 64, 40, 3), np.int8)),
        *(np.array(n, np.uint8), fixed([1, 0, -7], np.int8)),
    ),
    lambda n: node(
        "ConvInteger",
        *(integers(0, 256, 1, 4, n, 5, dtype=np.uint8), fixed(integers(0, 256, 6, 2, 3, 3), np.uint8)),
        *(np.array(n, np.uint8), fixed(131, np.uint8)),
        pads=[1] * 4,
        group=2,
    ),
    lambda n: node("STFT", random(2, 20 * n, 1), 4, weights(12), 12),
    lambda n: node(
        "Attention", random(2, 4, n, 8), random(2, 2, n, 8), random(2, 2, n, 4), random(n, n), is_causal=1, opset=23
    ),
]


def most(x):
    return x.max(axis=1, keepdims=True, initial=-128)


def einsum(equation, *shapes):
    return lambda n: node(
        "Einsum",
        *(random(*(extent or n for extent in shape)) for shape in shapes),
        equation=equation,
        rule=lambda *operands: [np.asarray(np.einsum(equation, *operands))],
    )


EINSUMS = [
    einsum("bhid,bhjd->bhij", (0, 2, 0, 4), (0, 2, 3, 4)),
    einsum("...ij, ...jk", (2, 1, 0, 3), (0, 3, 2)),
    einsum("iij,jk,kl->li", (0, 0, 3), (3, 4), (4, 2)),
    einsum("Ba,c", (0, 2), (3,)),
    einsum("abc,cd->", (2, 0, 3), (3, 2)),
    einsum("i...->...i", (0, 2, 3)),
]

TRANSFORMS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric")
SAMPLES = [
    *(
        lambda n, mode=mode, how=how: node(
            "Resize", random(1, 2, n, 6), None, None, [1, 2, 7, 5], mode=mode, coordinate_transformation_mode=how
        )
        for mode, how in itertools.product(("nearest", "linear", "cubic"), TRANSFORMS)
    ),
    lambda n: node("Resize", random(n, 2, n, 3), None, [1.0, 1.0, 2.0, 3.0]),
    lambda n: node("Resize", random(1, 2, n, 9), None, [1.0, 1.0, 1.7, 0.6], mode="linear"),
    lambda n: node("Resize", random(1, 2, n, 9), None, floats([1, 1, n / 2, 0.6]), mode="linear"),
    lambda n: node("Resize", random(1, 2, 3, 4), None, None, ints([1, 2, n, 2 * n]), mode="cubic"),
    lambda n: node("Resize", random(1, 2, 3 * n, 20), None, None, [1, 2, 4, 7], mode="cubic", antialias=1),
    lambda n: node("Resize", random(1, 2, n, 9), [1.0, 1.0, 1.5, 0.6], opset=10),
    lambda n: node("Upsample", random(1, 2, n, 3), scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    *(
        lambda n, mode=mode, edge=edge, corners=corners: node(
            "GridSample", random(2, 3, n, 4), random(2, n, 3, 2), mode=mode, padding_mode=edge, align_corners=corners
        )
        for mode, edge, corners in itertools.product(
            ("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1)
        )
    ),
    lambda n: node("AffineGrid", random(n, 2, 3), ints([n, 1, n, 3])),
]


@pytest.mark.parametrize("case", WINDOWS + SHAPES + INDICES + NUMBERS + EINSUMS + SAMPLES, ids=name_of)
def test_operator(case, device):
    check_case(case, device)


@pytest.mark.parametrize("length", [1, 12, 64, 77, 67, 400])
def test_fourier_transform_of_any_length(length, device):
    def rule(x):
        y = np.fft.fft(x[..., 0] + 1j * x[..., 1].astype(np.float64))
        return [np.stack([y.real, y.imag], -1).astype(np.float32)]

    check_case(lambda n: node("DFT", random(n, length, 2), rule=rule), device)


@pytest.mark.parametrize("values", [np.array([True, False]), np.array(["a", "bc"], object)], ids=["bool", "string"])
def test_nearest_samples_of_any_type(values, device):
    picks, grid = integers(0, 2, 1, 2, 3, 4), random(1, 5, 2, 2)
    options = {"mode": "nearest", "padding_mode": "border"}
    numbers, g = (graph_of(node("GridSample", x, grid, **options)) for x in (picks.astype(np.float32), values[picks]))
    want = values[expected(numbers, numbers.feeds)["it_out0"].astype(int)]
    assert_close(build(g, device).run(g.feeds)["it_out0"], want)


def test_overlapping_boolean_columns_are_joined_by_or(device):
    columns = integers(0, 4, 1, 4, 9) == 0
    numbers, g = (graph_of(node("Col2Im", x, [4, 4], [2, 2])) for x in (columns.astype(np.float32), columns))
    assert_close(build(g, device).run(g.feeds)["it_out0"], expected(numbers, numbers.feeds)["it_out0"] > 0)


def test_quantized_product_of_float8_and_int8(device):
    float8 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)
    a, b, zero = integers(-4, 5, 3, 4), integers(-4, 5, 4, 2, dtype=np.int8), np.int8(0)
    g = Graph(21)
    g.output(g.QLinearMatMul(g.input(a.astype(float8)), 2.0, np.zeros((), float8), b, 0.5, np.int8(1), 1.0, zero))
    assert_close(list(build(g, device).run(g.feeds).values()), [(a @ (b - 1)).astype(np.int8)])


def test_flex_attention_reads_outer_values(device):
    g, (q, k, v), bias = Graph(26), random(3, 1, 2, 5, 8), random(5, 5)
    body = g.subgraph()
    body.output(body.Add(body.input(random(1, 2, 5, 5)), g.Neg(g.input(bias))))
    g.output(g.FlexAttention(*map(g.input, (q, k, v)), score_mod=body, scale=1.0, domain="ai.onnx.preview"))
    powers = np.exp(q @ k.swapaxes(2, 3) - bias)
    assert_close(list(build(g, device).run(g.feeds).values()), [powers / powers.sum(3, keepdims=True) @ v])


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("kind", IMAGE_LIBRARIES)
def test_image_formats_that_need_a_library(kind, mode, device, capfd):
    images = pytest.importorskip("PIL.Image")
    if not can_decode(kind):
        pytest.skip(f"needs {IMAGE_LIBRARIES[kind]}")
    pixels = integers(0, 256, 9, 14, 4, dtype=np.uint8)
    image, file = images.fromarray(pixels).convert(mode), io.BytesIO()
    image.save(file, kind.replace("2k", "2000"), lossless=True, exact=True)
    data = np.frombuffer(file.getvalue(), np.uint8)
    g = Graph()
    engine = build(g.output(g.ImageDecoder(g.input(data, "x", ["n"]))), device)
    assert_close(list(engine.run(g.feeds).values()), [np.asarray(image.convert("RGB"))])
    with pytest.raises(ingotrt.UnsupportedError, match="not a readable"):
        engine.run({"x": data[:30]})
    assert capfd.readouterr() == ("", "")


GGUF_BLOCKS = (
    "q1_0:128:18 q2_0:64:18 q4_0:32:18 q4_1:32:20 q5_0:32:22 q5_1:32:24 q8_0:32:34 q8_1:32:36 q2_k:256:84 q3_k:256:110 "
    "q4_k:256:144 q5_k:256:176 q6_k:256:210 q8_k:256:292 iq4_nl:32:18 iq4_xs:256:136 tq1_0:256:54 tq2_0:256:66 "
    "mxfp4:32:17 nvfp4:64:36"
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.skipif(not onnx.defs.has("DequantizePacked"), reason="this onnx package has no reference for it")
@pytest.mark.parametrize("block", GGUF_BLOCKS.split())
def test_gguf_format(block, device):
    name, elements, size = block.split(":")
    data = integers(0, 256, 8 * int(size), dtype=np.uint8)
    g = graph_of(node("DequantizePacked", data, format=f"gguf:{name}", shape=[8, int(elements)], opset=29))
    (want,) = ReferenceEvaluator(g.model()).run(None, g.feeds)
    np.testing.assert_allclose(build(g, device).run(g.feeds)["it_out0"], want, rtol=1e-4)


def test_scatter_with_broadcast_indices(device):
    g = Graph()
    updates = g.input(random(3, 2, 4), dims=["n", 2, 4])
    indices = g.Expand(g.input(ints([4, 0, -3]).reshape(3, 1, 1), dims=["n", 1, 1]), g.Shape(updates))
    check(g.output(g.ScatterElements(g.input(random(5, 2, 4)), indices, updates)), device)


def test_random_operators_follow_their_distributions(device):
    g = Graph()
    like = g.input(np.full((200, 100), 0.3, np.float32))
    g.output(g.RandomNormalLike(like, mean=2.0, scale=3.0), g.RandomUniform(shape=[20000], low=-1.0, high=3.0))
    g.output(g.Bernoulli(like), g.Dropout(like, 0.25, True), g.RandomNormalLike(like, seed=7.0))
    g.output(g.Multinomial(np.log(floats([[0.1, 0.6, 0.3]])), sample_size=20000))
    engine = build(g, device)
    normal, uniform, coins, dropped, seeded, classes = engine.run(g.feeds).values()
    # Each bound is over six standard errors wide.
    assert (normal.mean(), normal.std()) == pytest.approx((2, 3), abs=0.15)
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((-1, 1, 3), abs=0.06)
    assert (coins.mean(), (dropped == 0).mean(), dropped.max()) == pytest.approx((0.3, 0.25, 0.4), abs=0.025)
    assert np.bincount(classes[0]) / 20000 == pytest.approx([0.1, 0.6, 0.3], abs=0.025)
    again = list(engine.run(g.feeds).values())
    assert not np.array_equal(again[0], normal)
    assert_close(again[4], seeded, 0)


@pytest.mark.parametrize(
    "bad",
    [
        node("Gather", random(3, 2), ints([0, 3])),
        node("GatherElements", random(3), ints([-4])),
        node("GatherND", random(3, 2), ints([[1, 2]])),
        node("ScatterND", random(3), ints([[2**32]]), random(1)),
    ],
    ids=lambda bad: bad.op_type,
)
def test_index_out_of_range_fails_the_run(bad, device):
    with pytest.raises(ingotrt.FaultError, match=r"'it'.*out of range"):
        build(graph_of(bad), device).run(feeds_of(bad))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (node("Conv", random(1, 8, 8, 3), weights(4, 3, 3, 3)), "has 8 channels, but weight '.*' expects 3"),
        (node("Conv", random(1, 3, 2, 2), weights(4, 3, 3, 3)), "window must fit"),
        (node("Conv", random(1, 3, 8), weights(4, 3, 3), strides=[0]), "'strides' has the value 0"),
        (node("MaxPool", random(1, 3, 8, 8), kernel_shape=[2]), "'kernel_shape' has 1 values, but needs 2"),
        (node("Add", random(3), ints([1])), "'x1' is int64, but must be float32"),
        (node("Add", random(3)), "input 1 is missing"),
        (node("Relu", random(3), random(3)), "2 inputs, but takes at most 1"),
        (node("Relu", random(3), outputs=2), "cannot give output 1"),
        (node("Reshape", random(2, 3), [4, -1]), r"\[2, 3\] cannot be reshaped to \[4, -1\]"),
        (node("Softmax", random(2, 3), axis=2), "axis 2 is out of range"),
        (node("Softmax", random(2, 3), axis=1.0), "'axis' must be an integer"),
        (node("Transpose", random(2, 3), perm=[0, 0]), "named twice"),
        (node("Gather", random(2, 3), 2), "index 2 is out of range"),
        (node("Pad", random(2), [1, 1], mode="mirror"), "'mirror', but must be one of: constant, reflect"),
        (node("Einsum", random(2), equation="i->j"), "equation 'i->j'"),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_invalid_node_is_named(bad, message):
    with pytest.raises(ingotrt.InvalidModelError, match=f"node 'it' \\({bad.op_type}\\).*{message}"):
        ingotrt.build(graph_of(bad).model(), device="cpu")


def test_all_unsupported_operators_are_listed_at_once():
    g = Graph()
    x = g.input(random(2))
    g.output(g.Twist(g.Twist(x, domain="acme"), domain="acme"), g.Binarizer(x, domain="ai.onnx.ml"), g.Swish(x))
    with pytest.raises(ingotrt.UnsupportedError) as caught:
        ingotrt.build(g.model(), device="cpu")
    for part in ("3 unsupported", "acme.Twist", "and 1 more", "ai.onnx.ml.Binarizer", "Swish at opset 20"):
        assert part in str(caught.value)


def test_the_page_of_operators_is_current_and_complete():
    root = Path(__file__).resolve().parents[2]
    page = subprocess.check_output([sys.executable, root / "scripts/list_operators.py"], text=True)
    assert page == (root / "docs/operators.md").read_text(), "run scripts/list_operators.py > docs/operators.md"
    known = [s.name for s in onnx.defs.get_all_schemas() if s.domain == "" and s.since_version <= 29]
    assert [name for name in known if f"`{name}`" not in page] == []
