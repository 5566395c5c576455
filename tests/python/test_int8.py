"""INT8: from Q/DQ nodes, from calibration caches and from samples; and the search for an error bound."""

import itertools
import re
import struct

import numpy as np
import pytest

import ingotrt
from graphs import Graph, build, expected, random, relative_error
from ir_dumps import checked_ir, gpu_ir

pytestmark = pytest.mark.devices("cpu", "gpu")
MODEL = "--onnx=model.onnx"


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


def round_trip(g, x, scale, zero):
    """Scales that are powers of two keep every step exact, ties included."""
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)


@pytest.mark.parametrize("zero", [np.int8(0), np.int8(-128), np.int8(9), np.uint8(0), np.uint8(140)], ids=repr)
@pytest.mark.parametrize("groups", [1, 16])
def test_quantized_convolutions_are_exact_in_bytes(device, zero, groups):
    g = Graph()
    x = round_trip(g, g.input(random(2, 16, 9, 8), dims=["n", 16, 9, 8]), 2.0**-5, zero)
    scales = np.float32(2.0) ** integers(np.int8, 16, low=-10, high=-8)
    weights = g.DequantizeLinear(integers(np.int8, 16, 16 // groups, 3, 3), scales, np.zeros(16, np.int8), axis=0)
    y = round_trip(g, g.Relu(g.Conv(x, weights, pads=[1, 0, 1, 2], strides=[2, 1], group=groups)), 2.0**-3, zero)
    pooled = round_trip(g, g.MaxPool(y, kernel_shape=[2, 2]), 2.0**-3, zero)
    g.output(g.QuantizeLinear(g.Concat(pooled, g.Neg(pooled), axis=1), 2.0**-2, zero))
    ir = checked_ir(g, device, int8=True)
    assert ": i32[" in ir.of("conv")[0]
    assert ": f32[" not in ir.of("concat")[0]


@pytest.mark.parametrize("weight_zero", [np.uint8(128), np.uint8(77), np.int8(-5)], ids=repr)
def test_zero_points_of_both_operands_are_corrected(device, weight_zero):
    g = Graph()
    x, scale, zero = g.DynamicQuantizeLinear(g.input(random(2, 5, 48)), outputs=3)
    g.output(g.MatMulInteger(x, integers(weight_zero.dtype, 48, 16), zero, weight_zero), scale)
    ir = checked_ir(g, device, int8=True)
    (weights,) = re.findall(r"matmul %\d+ (%\d+)", ir.of("matmul")[0])
    assert f"{weights}: i8[" in ir


def test_block_scales_stay_in_floating_point(device):
    g = Graph(21)
    weights = g.DequantizeLinear(integers(np.int8, 64, 16), random(2, 16), axis=0, block_size=32)
    g.output(g.MatMul(round_trip(g, g.input(random(4, 64)), 2.0**-5, np.int8(0)), weights))
    assert ": f32[" in checked_ir(g, device, int8=True).of("matmul")[0]


@pytest.fixture
def network(ingot):
    """Its Concat joins branches whose scales differ tenfold, and one of its names holds colons."""
    g = Graph()

    def layer(x, name, channels, gain=1.0):
        weights = random(16, channels, 3, 3, scale=gain / np.sqrt(5 * channels))
        return g.Relu(g.Conv(x, weights, random(16, scale=0.1), pads=[1] * 4, name=name), name=f"{name}:relu")

    stem = layer(g.input(np.repeat(random(1, 3, 12, 12), 4, 0), "image:0", dims=["n", 3, 12, 12]), "stem", 3)
    left = g.Add(layer(stem, "left", 16), stem, name="sum")
    joined = g.Concat(left, layer(left, "right", 16, gain=0.1), axis=1, name="join")
    g.output(layer(layer(joined, "mix", 32), "last", 16), name="features")
    ingot.save(g)
    (ingot.folder / "samples").mkdir()
    for i in range(3):
        np.save(ingot.folder / "samples" / f"{i}.npy", random(i + 1, 3, 12, 12))
    return g


def run(ingot, device, *flags):
    common = (
        MODEL,
        f"--device={0 if device == 'gpu' else 'cpu'}",
        "--loadInputs=inputs",
        "--builderOptimizationLevel=0",
    )
    log = ingot.once(*common, "--dumpIR=precision", "--saveOutputs=outputs", *flags)
    return np.load(ingot.folder / "outputs" / "output_0.npy"), log


def integer_layers(log):
    return len(re.findall(r": i32\[.*\] = conv", log))


def error(got, g):
    want = expected(g, g.feeds)["features"]
    return relative_error(got, want)


def make_cache(ingot, *flags):
    ingot(MODEL, "--device=cpu", "--calibData=samples", "--saveCalib=cache", "--skipInference", *flags)
    return (ingot.folder / "cache").read_text()


def scales_in(cache):
    entries = (line.rpartition(": ") for line in cache.splitlines()[1:])
    return {name: struct.unpack(">f", bytes.fromhex(digits))[0] for name, _, digits in entries}


@pytest.mark.parametrize("method", ["mse", "minmax", "percentile:99.99"])
def test_calibrated_results_are_close_and_equal_for_equal_images(ingot, network, device, method):
    got, log = run(ingot, device, "--int8", "--calibData=samples", f"--calibMethod={method}")
    assert integer_layers(log) == 4
    assert 1e-3 < error(got, network) < 0.04
    assert all(np.array_equal(got[0], item) for item in got)


def test_methods_differ_in_what_they_make_of_an_outlier(ingot):
    g = Graph()
    g.output(g.MatMul(g.input(random(4096, 64), "x"), random(64, 8)))
    ingot.save(g)
    g.feeds["x"][0, 0] = 20
    (ingot.folder / "samples").mkdir()
    np.save(ingot.folder / "samples" / "0.npy", g.feeds["x"])
    ranges = {
        m: 127 * scales_in(make_cache(ingot, f"--calibMethod={m}"))["x"]
        for m in ("minmax", "mse", "entropy", "percentile:99")
    }
    assert ranges["minmax"] == pytest.approx(20)
    assert ranges["percentile:99"] == pytest.approx(2.576, abs=0.03)
    assert 3 < ranges["entropy"] < ranges["mse"] < 19


def test_a_cache_reads_the_same_however_it_was_saved(ingot, network, device):
    cache = make_cache(ingot)
    assert cache.startswith("TRT-8602-EntropyCalibration2\n")
    want, _ = run(ingot, device, "--int8", "--calibData=samples")
    messy = "\ufeff" + cache.replace("\n", " \r\n\r\n") + "(Unnamed Layer* 4) [Convolution]_output:\t3DAA12EE"
    (ingot.folder / "cache").write_bytes(messy.encode())
    np.testing.assert_array_equal(run(ingot, device, "--int8", "--calib=cache", "--saveEngine=engine")[0], want)
    (loaded,) = ingot.outputs(
        "--loadEngine=engine", f"--device={0 if device == 'gpu' else 'cpu'}", "--loadInputs=inputs"
    )
    np.testing.assert_array_equal(loaded, want)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("image:0: bc010a14", "line 3 .* gives 'image:0' the scale -0.00787"),
        ("image:0: 7fc00000", "line 3 .* the scale nan"),
        ("image:0: 0.0078", "line 3 .* up to 8 hex digits"),
        ("other: 3c010a14", "line 3 .* names 'other'"),
        ("", "no scales"),
    ],
)
def test_a_bad_cache_is_refused_by_line(ingot, network, lines, message):
    (ingot.folder / "cache").write_text(f"TRT-8602-EntropyCalibration2\n\n{lines}\n")
    assert re.search(message, ingot.fails(MODEL, "--device=cpu", "--int8", "--calib=cache"))


def test_a_cache_that_ends_inside_a_scale_is_refused(ingot, network):
    (ingot.folder / "cache").write_text("TRT-8602-EntropyCalibration2\nimage:0: 3c01")
    assert re.search("line 2 .* cut short", ingot.fails(MODEL, "--device=cpu", "--int8", "--calib=cache"))


def test_layers_without_a_scale_or_with_a_precision_stay_in_floating_point(ingot, network, device):
    _, log = run(ingot, device, "--int8")
    assert integer_layers(log) == 0
    assert "--calibData" in log.split("no INT8 scale")[1]
    cache = re.sub(r"(?m)^(sum_out0): \w+", r"\1: 0", make_cache(ingot))
    (ingot.folder / "cache").write_text(cache)
    assert integer_layers(run(ingot, device, "--int8", "--calib=cache")[1]) == 3
    assert integer_layers(run(ingot, device, "--int8", "--calib=cache", "--layerPrecisions=l*t:fp16")[1]) == 1
    obeyed = ("--int8", "--calib=cache", "--precisionConstraints=obey", "--layerPrecisions=right:int8")
    assert re.search("'right'.*has no scale", ingot.fails(MODEL, "--device=cpu", *obeyed))


def test_a_product_of_two_activations_cannot_obey(ingot):
    g = Graph()
    x = g.MatMul(g.input(random(16, 16)), random(16, 16), name="layer")
    ingot.save(g.output(g.MatMul(x, g.Relu(x), name="square")))
    flags = (MODEL, "--device=cpu", "--int8", "--calibData=inputs", "--skipInference")
    ingot(*flags, "--precisionConstraints=prefer", "--layerPrecisions=*:int8")
    ingot(*flags, "--precisionConstraints=obey", "--layerPrecisions=*:int8,square:fp32")
    message = ingot.fails(*flags, "--precisionConstraints=obey", "--layerPrecisions=*:int8")
    assert re.search("'square'.*must be int8", message)


@pytest.mark.parametrize("layout", ["chw", "dla_linear"])
def test_a_cache_without_the_input_and_the_output_leaves_both_ends_wide(ingot, network, device, layout):
    (ingot.folder / "cache").write_text(re.sub(r"(?m)^(image:0|features): \w+\n", "", make_cache(ingot)))
    formats = (f"--inputIOFormats=fp16:{layout}", f"--outputIOFormats=fp16:{layout}")
    got, log = run(ingot, device, "--int8", "--fp16", "--calib=cache", *formats)
    assert integer_layers(log) == 3
    assert error(got, network) < 0.04
    assert all(np.array_equal(got[0], item) for item in got)


def test_int8_inputs_and_outputs_use_their_scales(ingot, network, device):
    scales = scales_in(make_cache(ingot, "--calibMethod=minmax"))
    image = np.rint(network.feeds["image:0"] / scales["image:0"]).clip(-128, 127)
    np.save(ingot.folder / "inputs" / "input_0.npy", image.astype(np.int8))
    formats = ("--inputIOFormats=int8:chw", "--outputIOFormats=int8:chw")
    got, _ = run(ingot, device, "--int8", "--calib=cache", *formats)
    assert got.dtype == np.int8
    assert error(got * scales["features"], network) < 0.05
    assert "no scale" in ingot.fails(MODEL, "--device=cpu", "--int8", *formats)


def test_random_calibration_cannot_be_saved(ingot, network):
    assert "only for timing" in ingot.fails(MODEL, "--int8", "--calibData=random", "--saveEngine=engine")


def test_max_error_widens_the_one_layer_that_needs_it(ingot, device):
    g = Graph()
    x = g.input(random(64, 32), "x")
    spread = np.ones(32, np.float32)
    spread[:8] = 1000  # too many channels to count as outliers take up the whole range
    for i in range(5):
        weights = np.linalg.qr(random(32, 32))[0]
        if i == 3:
            x, weights = g.Mul(x, spread), weights / spread[:, None]
        x = g.MatMul(x, weights, name=f"layer{i}")
    g.output(x, name="features")
    ingot.save(g)
    flags = ("--int8", "--calibData=inputs")
    assert error(run(ingot, device, *flags)[0], g) > 0.5
    got, log = run(ingot, device, *flags, "--maxError=0.05")
    assert "--layerPrecisions=layer3:fp32\n" in log
    assert 0.005 < error(got, g) <= 0.05
    np.testing.assert_array_equal(run(ingot, device, *flags, "--layerPrecisions=layer3:fp32")[0], got)


def test_a_shortcut_waits_in_bytes(device):
    g = Graph()
    x = round_trip(g, g.input(random(1, 16, 6, 6)), 2.0**-5, np.int8(0))
    weights = [g.DequantizeLinear(integers(np.int8, 16, 16, size, size), 2.0**-9) for size in (1, 3)]
    branches = [round_trip(g, g.Conv(x, w, auto_pad="SAME_UPPER"), 2.0**-3, np.int8(3)) for w in weights]
    g.output(g.QuantizeLinear(g.Relu(g.Add(*branches)), 2.0**-3, np.uint8(0)))
    assert not any(": f32[" in line for line in checked_ir(g, device).of("map"))


@pytest.mark.parametrize("activation", ["Gelu", "Identity"])
def test_outlier_channels_get_scales_of_their_own(device, activation):
    g = Graph()
    gain, weights = np.ones(64, np.float32), random(64, 48)
    gain[[5, 41]] = 200
    weights[[5, 41]] /= 200
    rows = getattr(g, activation)(g.LayerNormalization(g.input(random(2, 80, 64), "x"), gain), name="rows")
    g.output(g.MatMul(g.Reshape(rows, [-1, 64]), weights), name="features")
    cache = ingotrt.calibrate(g.model(), [{"x": random(2, 80, 64)} for _ in range(4)])
    assert re.findall(rb"rows_out0\[(\S*)\]:", cache) == [b"*", b"5", b"41"]
    plain = b"\n".join(line for line in cache.splitlines() if b"[" not in line)
    with_channels, without = (
        error(build(g, device, int8=True, calibration=scales).run(g.feeds)["features"], g) for scales in (cache, plain)
    )
    assert with_channels < 0.1 < 0.5 < without


def test_outlier_channels_between_convolutions_move_into_the_weights(device):
    g = Graph()
    gain = np.ones((32, 1, 1, 1), np.float32)
    gain[[3, 20]] = 200
    x = g.Relu(g.Conv(g.input(random(4, 3, 12, 12), "x"), random(32, 3, 3, 3) * gain, random(32)))
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    branches = [g.Conv(x, random(16, 32, size, size) / gain[:, 0], auto_pad="SAME_UPPER") for size in (1, 3)]
    g.output(g.Concat(*branches, axis=1), name="features")
    cache = ingotrt.calibrate(g.model(), [{"x": random(4, 3, 12, 12)} for _ in range(4)])
    plain = b"\n".join(line for line in cache.splitlines() if b"[" not in line)
    with_channels, without = (
        error(build(g, device, int8=True, calibration=scales).run(g.feeds)["features"], g) for scales in (cache, plain)
    )
    assert with_channels < 0.04 < 0.1 < without
    assert "div(" not in gpu_ir(g, int8=True, calibration=cache).of("map")[0]


def test_a_window_of_padding_alone_quantizes_to_the_lowest_code(device):
    g = Graph()
    pooled = g.MaxPool(g.Relu(g.input(random(1, 2, 1, 1))), kernel_shape=[2, 2], dilations=[2, 2], pads=[1] * 4)
    checked_ir(g.output(g.QuantizeLinear(pooled, 0.125, np.int8(0))), device)


@pytest.mark.parametrize("options", [{"pads": [1] * 4}, {"ceil_mode": 1}, {"auto_pad": "SAME_UPPER"}], ids=str)
def test_a_max_pool_of_any_size_runs_in_bytes(device, options):
    g = Graph()
    x = g.Relu(g.input(random(1, 16, 7, 8), dims=["n", 16, "h", "w"]))
    g.output(g.QuantizeLinear(g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], **options), 0.125, np.int8(0)))
    assert ": i8[" in checked_ir(g, device).of("window")[0]


@pytest.mark.parametrize(("depth", "weight"), [(60_000, np.uint8(255)), (90_000, np.int8(-128))])
def test_a_product_too_deep_for_int32_does_not_wrap(device, depth, weight):
    g = Graph()
    x = g.DequantizeLinear(g.input(np.full((2, depth), 255, np.uint8)), 0.5)
    checked_ir(g.output(g.MatMul(x, g.DequantizeLinear(np.full((depth, 2), weight), 0.5))), device, tolerance=1e-3)


def test_a_zero_point_beyond_the_codes_is_plain_arithmetic(device):
    g = Graph()
    x = g.Sub(g.Cast(g.input(integers(np.uint8, 1, 8, 6, 6)), to=6), np.int32(300))
    weights = g.DequantizeLinear(integers(np.int8, 4, 8, 3, 3), 0.125)
    checked_ir(g.output(g.Conv(g.Mul(g.Cast(x, to=1), 0.125), weights, pads=[1] * 4)), device)


def test_max_error_obeys_a_layer_that_must_be_int8(ingot, device, network):
    flags = ("--int8", "--calibData=samples", "--precisionConstraints=obey", "--layerPrecisions=mix:int8")
    assert error(run(ingot, device, *flags, "--maxError=0.2")[0], network) <= 0.2


def through_rows(g, x, offsets):
    hidden = g.Reshape(g.Add(g.Transpose(x, perm=[0, 2, 3, 1]), offsets.ravel()), [-1, 32])
    return g.Add(g.Reshape(g.MatMul(hidden, random(32, 24)), [4, -1, 24]), random(24))


def through_groups(g, x, offsets):
    return g.Conv(g.Add(x, offsets), random(24, 8, 3, 3), random(24), group=4)


def through_two_branches(g, x, offsets):
    return g.Add(*(g.Conv(g.Add(x, shift), random(24, 32, 1, 1), random(24)) for shift in (offsets, -offsets)))


def through_outlier_channels(g, x, offsets):
    gain = np.ones((32, 1, 1, 1), np.float32)
    gain[[3, 20]] = 30
    weights = np.eye(32, dtype=np.float32)[..., None, None] * gain
    hidden = g.Relu(g.Conv(x, weights, (abs(offsets) * gain[:, 0]).ravel()))
    return g.Conv(hidden, random(24, 32, 1, 1), random(24))


@pytest.mark.parametrize(
    ("layers", "kind"),
    [
        (through_groups, "int8"),
        *itertools.product([through_rows, through_two_branches, through_outlier_channels], ["int8", "fp8"]),
    ],
)
def test_the_bias_makes_up_for_rounded_weights(device, layers, kind):
    g = Graph()
    g.output(layers(g, g.input(random(4, 32, 20, 20), "x"), random(32, 1, 1, scale=2)), name="features")
    cache = ingotrt.calibrate(g.model(), [g.feeds], method="min_max")
    plain = b"\n".join(line for line in cache.splitlines() if b"[means" not in line)
    want = expected(g, g.feeds)["features"]

    def drift(scales):
        errors = build(g, device, calibration=scales, **{kind: True}).run(g.feeds)["features"] - want
        return np.linalg.norm(errors.mean((0, 1) if want.ndim == 3 else (0, 2, 3)))

    assert drift(cache) < drift(plain) / 2
    corrected, uncorrected = (gpu_ir(g, calibration=scales, **{kind: True}) for scales in (cache, plain))
    assert re.findall("{.*}", "\n".join(corrected.lines)) == re.findall("{.*}", "\n".join(uncorrected.lines))


@pytest.mark.parametrize("digits", ["", "7ff", "7fff" * 31, "7fff" * 33, "7ffg" * 32])
def test_means_that_do_not_fit_are_skipped(device, digits):
    g = Graph()
    g.output(g.Gemm(g.input(random(4, 32), "x"), random(32, 8), random(8)), name="features")
    plain = b"x: 3d000000\nfeatures: 3e000000\n"
    caches = plain, plain + f"x[means {digits}]: 3f800000\n".encode()
    np.testing.assert_array_equal(
        *(build(g, device, int8=True, calibration=c).run(g.feeds)["features"] for c in caches)
    )
