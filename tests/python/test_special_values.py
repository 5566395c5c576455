"""Infinities, NaNs, huge markers and signed zeros: the fast forms of an operator give what its definition gives."""

import numpy as np
import pytest

import ingotrt
from graphs import Graph, build, expected, random

SPECIALS = np.array([-np.inf, -3e38, -2, -1e-30, -0.0, 0.0, 1e-30, 0.5, 3, 3e38, np.inf, np.nan], np.float32)
WILD = [np.nan, np.inf, -np.inf, -1e30]


def assert_same_kinds(got, want):
    """Each result is judged by itself, so that a huge neighbour hides nothing."""
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def is_chosen(engine, part):
    return any(part in step.kernel for step in engine.steps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("exponent", [-1, -0.5, 0, 0.5, 1, 2, 3])
def test_power_of_special_values(device, exponent, dtype):
    x = SPECIALS.astype(dtype)
    g = Graph()
    g.output(g.Pow(g.input(x), np.array(exponent, dtype)), name="y")
    got = build(g, device).run(g.feeds)["y"]
    with np.errstate(all="ignore"):
        want = np.power(x, np.full_like(x, exponent))
    np.testing.assert_allclose(got, want, rtol=1e-6)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


FORMULAS = {
    "silu": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "silu_by_exp": lambda g, x: g.Div(x, g.Add(g.Exp(g.Neg(x)), 1.0)),
    "sigmoid_by_exp": lambda g, x: g.Div(1.0, g.Add(g.Exp(g.Neg(x)), 1.0)),
    "hard_swish": lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6)),
    "quotient": lambda g, x: g.Div(x, 3.0),
    "times_zero": lambda g, x: g.Mul(x, 0.0),
    "difference": lambda g, x: g.Sub(x, x),
    "ratio": lambda g, x: g.Div(x, x),
    "by_root": lambda g, x: g.Div(g.Unsqueeze(x, [1]), g.Sqrt(x)),
    "outer_product": lambda g, x: g.MatMul(g.Unsqueeze(x, [1]), g.Unsqueeze(x, [0])),
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_rewritten_formulas_keep_special_values(device, formula):
    g = Graph()
    g.output(FORMULAS[formula](g, g.input(SPECIALS)), name="y")
    assert_same_kinds(build(g, device).run(g.feeds)["y"], expected(g, g.feeds)["y"])


def convolve(x, w, pad):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0,), (pad,), (pad,), (0,)]), w.shape[2:], (1, 2))
    with np.errstate(all="ignore"):
        return np.einsum("nyxcij,fcij->nyxf", windows.astype(np.float64), w.astype(np.float64), optimize=True)


def convolution(x, w, pad, ending):
    g = Graph()
    y = g.Transpose(g.Conv(g.Transpose(g.input(x), perm=[0, 3, 1, 2]), w, pads=[pad] * 4), perm=[0, 2, 3, 1])
    return g.output(ending(g, y), name="y")


@pytest.mark.devices("each_cpu")
@pytest.mark.parametrize("has_program", [False, True])
@pytest.mark.parametrize(
    ("shape", "filters", "kernel"),
    [
        ((24, 2, 2, 35), 70, "2x2"),
        ((6, 8, 7, 35), 70, "4x4"),
        ((2, 36, 35, 35), 70, "6x6"),
        ((1, 14, 13, 270), 250, "late"),
    ],
)
def test_winograd_keeps_wild_values_to_their_windows(device, shape, filters, kernel, has_program):
    x, w = random(*shape), random(filters, shape[3], 3, 3, scale=0.02)
    w[::3, :, 0, 1] = 0
    residual = random(*shape[:3], filters)
    g = convolution(x, w, 1, lambda g, y: g.Neg(g.Add(y, residual)) if has_program else g.Add(y, residual))
    engine = build(g, device)
    assert is_chosen(engine, kernel) or not is_chosen(engine, "avx512")
    generator = np.random.default_rng(0)
    for value in WILD * 4:
        spoilt = x.copy()
        spoilt[tuple(generator.integers(shape))] = value
        want = convolve(spoilt, w, 1) + residual
        assert_same_kinds(engine.run({g.inputs[0].name: spoilt})["y"], -want if has_program else want)


@pytest.mark.devices("each_cpu")
@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize("value", WILD)
def test_wild_weights_stay_in_their_filter(device, taps, value):
    x, w = random(1, 14, 14, 128), random(100, 128, taps, taps, scale=0.05)
    w[37, 5, 0, 0] = value
    x[0, ::2, :, 5] = 0
    g = convolution(x, w, 0, lambda g, y: y)
    assert_same_kinds(build(g, device).run(g.feeds)["y"], convolve(x, w, 0))


@pytest.mark.devices("each_cpu")
@pytest.mark.parametrize("depth", [130, 2310])
def test_product_keeps_wild_values_to_their_rows(device, depth):
    a, b = random(40, depth), random(depth, 150, scale=depth**-0.5)
    b[9, ::4] = 0
    g = Graph()
    x = g.input(a)
    g.output(g.MatMul(x, b), name="y")
    engine = build(g, device)
    tame = engine.run({x: a})["y"]
    rows = [0, 8, 9, 39]
    a[rows, 9] = WILD
    got = engine.run({x: a})["y"]
    with np.errstate(all="ignore"):
        assert_same_kinds(got, np.einsum("mk,kn->mn", a.astype(np.float64), b.astype(np.float64)))
    np.testing.assert_array_equal(np.delete(got, rows, 0), np.delete(tame, rows, 0))


@pytest.mark.devices("each_cpu")
@pytest.mark.parametrize(
    ("op", "weights", "attributes"),
    [
        ("ConvTranspose", (24, 24, 3, 3), {"strides": [2, 2]}),
        ("ConvTranspose", (24, 3, 4, 4), {"strides": [2, 2], "pads": [1] * 4}),
        ("ConvTranspose", (24, 1, 5, 2), {"strides": [3, 3], "group": 24}),
        ("ConvTranspose", (24, 5, 3, 7), {"strides": [2, 4], "dilations": [2, 3], "pads": [2, 5, 1, 0]}),
        ("ConvTranspose", (24, 5, 2, 5), {"strides": [5, 6], "dilations": [3, 4], "output_padding": [2, 1]}),
        ("Conv", (24, 4, 3, 3), {"group": 6}),
        ("Conv", (48, 8, 3, 3), {"group": 3}),
        ("Conv", (24, 24, 3, 3), {"dilations": [2, 2]}),
    ],
)
def test_other_convolutions_keep_a_nan_to_its_windows(device, op, weights, attributes):
    x = random(1, 24, 12, 13)
    x[0, 5, 6, 7] = np.nan
    g = Graph()
    g.output(getattr(g, op)(g.input(x), random(*weights, scale=0.1), **attributes), name="y")
    assert_same_kinds(build(g, device).run(g.feeds)["y"], expected(g, g.feeds)["y"])


def test_transposed_convolution_of_too_many_phases_is_refused(device):
    g = Graph()
    g.output(g.ConvTranspose(g.input(random(1, 1, 1, 1)), random(1, 1, 40, 40), strides=[41, 41], dilations=[2, 2]))
    with pytest.raises(ingotrt.LimitError, match="1600 convolutions"):
        build(g, device)
