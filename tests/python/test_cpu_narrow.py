"""The CPU's kernels for bytes and bfloat16, at the edges of their tiles, with each kind of instruction."""

import subprocess
import sys

import numpy as np
import pytest

from graphs import Graph, assert_close, build, check, random, random_bytes

pytestmark = pytest.mark.devices("each_cpu", "each_variant")
WITHOUT_WINOGRAD = ("amx", "neon", "neondot")


def kernels(engine):
    return [step.kernel.split("__")[0].replace("_tiles", "").replace("_paired", "") for step in engine.steps]


def assert_exact(g, device, **options):
    engine = build(g, device, **options)
    got, want = engine.run(g.feeds), build(g, "reference").run(g.feeds)
    for name in want:
        np.testing.assert_array_equal(got[name], want[name])
    return engine


def image(g, dtype, n, channels, height, width):
    return g.Transpose(g.input(random_bytes(dtype, n, height, width, channels)), perm=[0, 3, 1, 2])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("rows", "depth", "cols"), [(1, 3, 5), (13, 64, 33), (29, 3111, 70), (300, 130, 48)])
def test_byte_matmul_is_exact(device, dtype, rows, depth, cols):
    a, b = random_bytes(dtype, rows, depth), random_bytes(np.int8, depth, cols)
    g = Graph()
    g.output(g.MatMulInteger(g.input(a), b), g.MatMulInteger(g.input(a), g.input(b)))
    for got in build(g, device).run(g.feeds).values():
        np.testing.assert_array_equal(got, a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("channels", "groups", "dilation"), [(3, 1, 1), (20, 1, 6), (20, 2, 1), (20, 20, 1)])
def test_byte_convolution_is_exact(device, dtype, channels, groups, dilation):
    x, w = random_bytes(dtype, 2, channels, 5, 11), random_bytes(np.int8, 20, channels // groups, 3, 3)
    g = Graph()
    g.output(g.ConvInteger(g.input(x), w, group=groups, pads=[dilation] * 4, dilations=[dilation] * 2))
    assert_close(build(g, device).run(g.feeds), build(g, "reference").run(g.feeds))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("middle", ["nothing", "residual", "hard_swish"])
@pytest.mark.parametrize(("channels", "filters", "groups"), [(3, 64, 1), (20, 150, 1), (70, 70, 70), (5600, 64, 1)])
def test_quantized_layer_is_exact(device, dtype, middle, channels, filters, groups):
    """The scales are powers of two, so many values are ties; the largest ones saturate."""
    g = Graph()
    zero = dtype(np.iinfo(dtype).min + 101)

    def snap(y, scale):
        return g.DequantizeLinear(g.QuantizeLinear(y, scale, zero), scale, zero)

    x = g.DequantizeLinear(g.input(random_bytes(dtype, 2, channels, 3, 7)), 0.125, zero)
    scales = (2.0 ** -(np.arange(filters) % 9)).astype(np.float32)
    w = np.sign(random_bytes(np.int8, filters, channels // groups, 3, 3))
    y = g.Conv(x, g.DequantizeLinear(w, scales, np.zeros(filters, np.int8), axis=0), group=groups, pads=[1, 1, 1, 1])
    if middle == "residual":
        residual = g.Transpose(g.input(random_bytes(dtype, 2, 3, 7, filters)), perm=[0, 3, 1, 2])
        y = g.Add(snap(y, 0.25), g.DequantizeLinear(residual, 0.125, zero))
    elif middle == "hard_swish":
        y = snap(y, 0.25)
        y = g.Mul(y, snap(g.HardSigmoid(y, alpha=0.125), 2.0**-7))
    g.output(g.Transpose(g.QuantizeLinear(y, 0.25, zero), perm=[0, 2, 3, 1]), name="y")
    want = build(g, "reference").run(g.feeds)["y"]
    np.testing.assert_array_equal(build(g, device).run(g.feeds)["y"], want)


@pytest.mark.parametrize("ending", ["nothing", "bias", "residual", "bias_residual", "bias_gelu"])
@pytest.mark.parametrize(("rows", "depth", "cols"), [(1, 9, 5), (131, 300, 150)])
def test_dynamically_quantized_layer(device, ending, rows, depth, cols):
    g = Graph()
    x, scale, zero = g.DynamicQuantizeLinear(g.input(random(rows, depth)), outputs=3)
    sums = g.Cast(g.MatMulInteger(x, random_bytes(np.int8, depth, cols), zero), to=1)
    y = g.Mul(sums, g.Mul(scale, random(cols, scale=0.001)))
    y = g.Add(random(cols), y) if "bias" in ending else y
    y = g.Add(y, g.input(random(rows, cols))) if "residual" in ending else y
    g.output(g.Gelu(y) if "gelu" in ending else y)
    check(g, device)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_extreme_bytes_do_not_saturate(device, dtype):
    a = np.resize(np.array([np.iinfo(dtype).max, np.iinfo(dtype).min], dtype), (64, 6)).T.copy()
    b = np.resize(np.array([-128, 127], np.int8), (64, 20))
    g = Graph()
    g.output(g.MatMulInteger(g.input(a), b), name="y")
    np.testing.assert_array_equal(build(g, device).run(g.feeds)["y"], a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(77), np.int8(-3)], ids=repr)
@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "dilation"),
    [(19, (3, 3), 1, 1), (72, (5, 5), 2, 1), (40, (7, 7), 1, 1), (32, (2, 9), 3, 2), (130, (1, 4), 1, 3)],
)
def test_depthwise_bytes(device, zero, channels, kernel, stride, dilation):
    g = Graph()
    x, w = image(g, zero.dtype, 2, channels, 19, 45), random_bytes(np.int8, channels, 1, *kernel)
    g.output(
        g.ConvInteger(x, w, zero, group=channels, pads=[2, 3, 1, 4], strides=[stride] * 2, dilations=[dilation] * 2)
    )
    assert "depthwise_i8_program" in kernels(assert_exact(g, device, threads=2))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("groups", [1, 90])
def test_activation_and_second_scale_are_looked_up(device, dtype, groups):
    g = Graph()
    zero = dtype(np.iinfo(dtype).min + 120)

    def snap(y, scale):
        return g.DequantizeLinear(g.QuantizeLinear(y, scale, zero), scale, zero)

    w = g.DequantizeLinear(random_bytes(np.int8, 90, 90 // groups, 3, 3), 2.0**-9 if groups == 1 else 2.0**-6)
    y = snap(g.Conv(g.DequantizeLinear(image(g, dtype, 1, 90, 6, 9), 2.0**-4, zero), w, group=groups), 0.5)
    y = g.QuantizeLinear(g.Mul(y, snap(g.Sigmoid(y), 2.0**-7)), 0.25, zero)
    for each in y, g.QuantizeLinear(g.DequantizeLinear(y, 0.25, zero), 0.5, dtype(3)):
        g.output(g.Transpose(each, perm=[0, 2, 3, 1]))
    assert kernels(assert_exact(g, device)) in (["conv_i8"], ["winograd_i8_4x4"], ["depthwise_i8"])


@pytest.mark.parametrize("ending", ["gelu", "residual", "stretched", "snapped"])
def test_bias_after_a_quantized_product(device, ending):
    g = Graph()
    zero = np.uint8(99)
    x = g.DequantizeLinear(g.input(random_bytes(np.uint8, 37, 70)), 2.0**-4, zero)
    y = g.MatMul(x, g.DequantizeLinear(random_bytes(np.int8, 70, 100), 2.0**-9))
    y = g.Add(random(100), g.DequantizeLinear(g.QuantizeLinear(y, 0.25, zero), 0.25, zero))
    y = g.Gelu(y) if ending == "gelu" else g.Mul(y, random(100)) if ending == "stretched" else y
    if ending == "snapped":
        y = g.DequantizeLinear(g.QuantizeLinear(g.Mul(y, 0.75), 0.375, zero), 0.375, zero)
    elif ending != "gelu":
        y = g.Add(y, g.DequantizeLinear(g.input(random_bytes(np.int8, 37, 100)), 0.3, np.int8(5)))
    g.output(y)
    check(g, device)
    assert kernels(build(g, device)) == ["gemm_i8"]


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(200), np.int8(-3)], ids=repr)
@pytest.mark.parametrize(("channels", "filters"), [(64, 60), (67, 90), (100, 40)])
def test_winograd_of_bytes_is_exact(device, zero, channels, filters):
    """Half of the inputs and weights are at the ends of their ranges."""
    g = Graph()
    x, w = image(g, zero.dtype, 2, channels, 18, 23), random_bytes(np.int8, filters, channels, 3, 3)
    g.output(g.ConvInteger(x, w, zero, pads=[1, 2, 0, 1]))
    assert ("winograd_i8_4x4_program" in kernels(assert_exact(g, device, threads=2))) == (
        device not in WITHOUT_WINOGRAD
    )


@pytest.mark.parametrize("channels", [114, 115])
def test_winograd_of_bytes_is_not_used_where_sums_may_pass_its_range(device, channels):
    g = Graph()
    x = g.Transpose(g.input(np.full((1, 34, 34, channels), 255, np.uint8)), perm=[0, 3, 1, 2])
    g.output(g.ConvInteger(x, np.full((64, channels, 3, 3), -127, np.int8)), name="y")
    engine = build(g, device)
    assert (engine.run(g.feeds)["y"] == -127 * 255 * 9 * channels).all()
    assert ("winograd_i8_4x4_program" in kernels(engine)) == (channels == 114 and device not in WITHOUT_WINOGRAD)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("weight", [-128, -108, 107, 108, 127])
def test_winograd_of_bytes_is_exact_at_the_largest_points(device, dtype, weight):
    """Products in pairs add a transformed weight to a transformed input in 16 bits. These make both their largest."""
    lines = np.resize([-1, 1, 1, -1], 34)
    signs = np.stack([np.outer(lines, lines), -np.outer(lines, lines)])
    x = np.where(signs > 0, np.iinfo(dtype).max, np.iinfo(dtype).min).astype(dtype)
    g = Graph()
    x = g.Transpose(g.input(np.repeat(x[..., None], 64, 3)), perm=[0, 3, 1, 2])
    g.output(g.ConvInteger(x, np.full((64, 64, 3, 3), weight, np.int8)))
    assert_exact(g, device)


def test_winograd_of_bytes_shares_weights_between_image_sizes(device):
    g = Graph()
    w = g.Identity(random_bytes(np.int8, 64, 64, 3, 3))
    g.output(*(g.ConvInteger(image(g, np.uint8, 1, 64, side, side), w) for side in (18, 42)))
    assert_exact(g, device, threads=2)


@pytest.mark.parametrize("is_read_again", [False, True])
@pytest.mark.parametrize("taps", [1, 3])
def test_quantized_layers_write_over_a_residual_unless_it_is_read_again(device, taps, is_read_again):
    g = Graph()

    zero = np.uint8(101)

    def snap(y):
        return g.DequantizeLinear(g.QuantizeLinear(y, 0.25, zero), 0.25, zero)

    def layer(x, taps):
        w = g.DequantizeLinear(random_bytes(np.int8, 80, 80, taps, taps), 2.0**-10)
        return snap(g.Conv(x, w, pads=[taps // 2] * 4))

    first = y = layer(g.DequantizeLinear(image(g, np.uint8, 2, 80, 17, 19), 0.25, np.uint8(128)), 1)
    for _ in range(2):
        y = snap(g.Add(layer(layer(y, 1), taps), y))
    y = snap(g.Add(layer(y, taps), y))
    g.output(layer(y, 1), *([layer(g.Sub(first, y), 1)] if is_read_again else []))
    assert_exact(g, device, threads=2)


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(130), np.int8(-3)], ids=repr)
@pytest.mark.parametrize("scale", [0.25, 0.125, 1.0])
@pytest.mark.parametrize(("pads", "dilation"), [([1, 1, 1, 1], 1), ([2, 3, 4, 2], 1), ([1, 1, 1, 1], 6)])
def test_quantized_maximum_pool_over_padding(device, zero, scale, pads, dilation):
    """Padding is -infinity, and not the zero point. A window that holds nothing else gives the lowest code."""
    x = random_bytes(zero.dtype, 2, 5, 5, 70)
    g = Graph()
    y = g.DequantizeLinear(g.Transpose(g.input(x), perm=[0, 3, 1, 2]), 0.25, zero)
    y = g.MaxPool(y, kernel_shape=[2, 2], pads=pads, dilations=[dilation] * 2)
    g.output(g.Transpose(g.QuantizeLinear(y, scale, zero), perm=[0, 2, 3, 1]), name="y")
    real = (x.astype(np.float32) - zero) / 4
    real = np.pad(real, [(0, 0), pads[::2], pads[1::2], (0, 0)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(real, (dilation + 1,) * 2, (1, 2))[..., ::dilation, ::dilation]
    want = np.clip(np.rint(windows.max((-2, -1)) / scale) + zero, np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max)
    for each in device, "reference":
        np.testing.assert_array_equal(build(g, each).run(g.feeds)["y"], want)


@pytest.mark.parametrize("shape", [(2, 37, 3), (1, 130, 4), (3, 70, 2), (2, 19, 45), (1, 6, 128)])
def test_transpose_of_bytes(device, shape):
    g = Graph()
    x = g.input(random_bytes(np.uint8, *shape))
    g.output(g.Transpose(x, perm=[0, 2, 1]), g.Transpose(x, perm=[2, 1, 0]))
    assert_exact(g, device)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("channels", "kernel", "stride"), [(19, (3, 3), 2), (130, (2, 5), 1), (64, (4, 30), 3)])
@pytest.mark.parametrize("order", [[0, 2, 3, 1], [0, 1, 2, 3]], ids=str)
def test_maximum_pool_of_bytes(device, dtype, channels, kernel, stride, order):
    g = Graph()
    y = g.MaxPool(
        image(g, dtype, 2, channels, 9, 29), kernel_shape=kernel, strides=[stride] * 2, pads=[1, 2, 0, 1], ceil_mode=1
    )
    for each in y, g.QuantizeLinear(g.DequantizeLinear(y, 0.25, dtype(9)), 0.3, np.uint8(3)):
        g.output(g.Transpose(each, perm=order))
    assert kernels(assert_exact(g, device)) == ["pool_i8"]


@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize(("rows", "depth", "cols"), [(5, 7, 3), (37, 66, 81)])
def test_product_of_two_quantized_activations_is_exact(device, transposes, rows, depth, cols):
    g = Graph()
    a = g.DequantizeLinear(g.input(random_bytes(np.uint8, 2, rows, depth)), 0.5, np.uint8(3))
    b = g.input(random_bytes(np.int8, 2, *((cols, depth) if transposes else (depth, cols))))
    b = g.DequantizeLinear(b, 0.25, np.int8(100))
    g.output(g.MatMul(a, g.Transpose(b, perm=[0, 2, 1]) if transposes else b))
    assert ("gemm_i16" in kernels(assert_exact(g, device))) == ("neon" not in device)


@pytest.mark.parametrize("kind", ["floats", "cleared", "bytes", "computed"])
@pytest.mark.parametrize("keys", [7, 197])
def test_quantized_softmax_feeds_a_product(device, kind, keys):
    """Multiplying by the identity shows each probability. A last bit of one may move it by a step."""
    scores = random(40, keys, scale=3)
    scores[3, :-1] = -np.inf
    if kind == "cleared" or "neon" not in device:  # a product in floating point passes a NaN on
        scores[1], scores[2, 3], scores[4, 0] = -np.inf, np.nan, np.inf
    g = Graph()
    x = (
        g.DequantizeLinear(g.input(random_bytes(np.uint8, 40, keys)), 0.03, np.uint8(9))
        if kind == "bytes"
        else g.input(scores)
    )
    p = g.Softmax(g.Mul(x, 0.7) if kind == "computed" else x)
    p = g.Where(g.IsNaN(p), 0.0, p) if kind == "cleared" else p
    p = g.DequantizeLinear(g.QuantizeLinear(p, 2.0**-9, np.uint8(5)), 2.0**-9, np.uint8(5))
    g.output(g.MatMul(p, g.DequantizeLinear(g.input(np.eye(keys, dtype=np.uint8)), 512.0)), name="y")
    engine = build(g, device)
    got, want = engine.run(g.feeds)["y"], build(g, "reference").run(g.feeds)["y"]
    assert np.abs(got - want).max() <= 1 and np.count_nonzero(got != want) <= 2
    assert ("softmax_i16" in kernels(engine)) == ("neon" not in device)


def test_patches_are_embedded_in_bytes(device):
    g = Graph()
    x = g.DequantizeLinear(g.input(random_bytes(np.uint8, 2, 3, 16, 24)), 0.5, np.uint8(7))
    scales = (2.0 ** -np.arange(20)).astype(np.float32)
    g.output(g.Conv(x, g.DequantizeLinear(random_bytes(np.int8, 20, 3, 8, 8), scales, axis=0), strides=[8, 8]))
    assert any(kernel.startswith("gemm_i8") for kernel in kernels(assert_exact(g, device)))


def to_bf16(x):
    bits = x.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def build_bf16(g, device):
    engine = build(g, device, bf16=True)
    if not any("bf16" in kernel for kernel in kernels(engine)):
        assert_close(engine.run(g.feeds), build(g, device).run(g.feeds))
        assert device != "amx"
        pytest.skip("this instruction set has no bfloat16, and computes in float32")
    return engine


@pytest.mark.parametrize(("rows", "depth", "cols"), [(1, 17, 5), (13, 64, 33), (50, 3111, 70), (300, 131, 48)])
def test_bf16_product_rounds_only_its_operands(device, rows, depth, cols):
    a, b, bias, residual = random(rows, depth), random(depth, cols), random(cols), random(rows, cols)
    g = Graph()
    g.output(g.Relu(g.Add(g.Add(g.MatMul(g.input(a), b), bias), g.input(residual))), name="y")
    want = np.maximum(to_bf16(a).astype(float) @ to_bf16(b) + bias + residual, 0)
    np.testing.assert_allclose(build_bf16(g, device).run(g.feeds)["y"], want, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize("channels_last", [False, True])
def test_bf16_convolution(device, channels_last):
    g = Graph()
    x = to_bf16(random(2, 9, 11, 19) if channels_last else random(2, 19, 9, 11))
    x = g.Transpose(g.input(x), perm=[0, 3, 1, 2]) if channels_last else g.input(x)
    g.output(g.Conv(x, to_bf16(random(21, 19, 3, 2)), random(21), pads=[1, 1, 1, 1], strides=[2, 1]))
    assert_close(build_bf16(g, device).run(g.feeds), build(g, "reference").run(g.feeds))


def test_bf16_keeps_finite_values_finite_and_others_in_their_rows(device):
    a = np.zeros((20, 33), np.float32)
    a[:4, 0] = np.finfo(np.float32).max, -np.inf, np.nan, np.finfo(np.float32).min
    g = Graph()
    g.output(g.MatMul(g.input(a), np.full((33, 7), 0.5, np.float32)), name="y")
    got = build_bf16(g, device).run(g.feeds)["y"]
    np.testing.assert_allclose(got, np.repeat(a[:, :1] / 2, 7, axis=1), rtol=2.0**-7)


SMALL_SIGNAL_STACK = """
import ctypes, struct
memory = ctypes.create_string_buffer(8192)
assert ctypes.CDLL(None).sigaltstack(struct.pack("PiN", ctypes.addressof(memory), 0, len(memory)), None) == 0
"""
PRINT_KERNEL = """
import numpy as np
from graphs import Graph, build
g = Graph()
g.output(g.MatMulInteger(g.input(np.ones((64, 64), np.uint8)), np.ones((64, 64), np.int8)), name="y")
engine = build(g, "amx", threads=2)
assert (engine.run(g.feeds)["y"] == 64).all()
print(engine.steps[0].kernel)
"""


@pytest.mark.parametrize("has_small_stack", [False, True])
def test_tiles_are_used_unless_a_signal_stack_has_no_room_for_them(device, has_small_stack):
    if device != "amx":
        pytest.skip("only AMX needs the room")
    program = f"import sys; sys.path = {sys.path!r}" + SMALL_SIGNAL_STACK * has_small_stack + PRINT_KERNEL
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert ("_tiles" in done.stdout) != has_small_stack
