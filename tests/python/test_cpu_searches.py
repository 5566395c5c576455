"""The CPU's vector searches, index arithmetic and powers, at their edges: ties, NaN, zeros and huge numbers."""

import itertools

import numpy as np
import pytest

from graphs import Graph, build, check, random

pytestmark = pytest.mark.devices("each_cpu")
SPECIAL = np.array([0, -0.0, 1, -1, 2, -3, 0.5, 1e-42, 3e38, np.inf, -np.inf, np.nan], np.float32)


def run(g, device):
    return list(build(g, device).run(g.feeds).values())


def awkward_rows(length):
    rows = random(7, length)
    rows[1] = np.round(rows[1])
    rows[2].sort()
    rows[3] = -np.inf
    rows[4, length // 3 :: 97] = np.nan
    rows[5] = rows[2, ::-1]
    rows[6] = np.resize(SPECIAL, length)
    return rows


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("length", "k"), [(31, 1), (100, 7), (2500, 5), (5000, 1200), (300, 300)])
def test_top_k_is_stable_and_takes_nan_as_largest(device, length, k, largest):
    x = awkward_rows(length)
    g = Graph()
    g.output(g.TopK(g.input(x), [k], largest=largest, outputs=2)[1])
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    np.testing.assert_array_equal(run(g, device)[0], np.argsort(-ranks if largest else ranks, kind="stable")[:, :k])


@pytest.mark.parametrize("length", [9, 100, 20000])
def test_positions_of_extremes_along_either_axis(device, length):
    x = np.tile(awkward_rows(length), (3, 1))
    g = Graph()
    rows, columns = g.input(x), g.input(x.T.copy())
    g.output(*(op(y, axis=axis, keepdims=0) for op in (g.ArgMax, g.ArgMin) for y, axis in ((rows, 1), (columns, 0))))
    np.testing.assert_array_equal(run(g, device), [x.argmax(1)] * 2 + [x.argmin(1)] * 2)


def test_powers(device):
    pairs = np.array([*itertools.product(SPECIAL, SPECIAL)], np.float32).T
    bases = np.concatenate([pairs[0], np.geomspace(1e-38, 3e38, 9001), np.linspace(0.9, 1.1, 9001)]).astype(np.float32)
    exponents = np.concatenate([pairs[1], random(9001), random(9001, scale=600)])
    g = Graph()
    g.output(g.Pow(g.input(bases), g.input(exponents)))
    with np.errstate(all="ignore"):
        want = (bases.astype(np.float64) ** exponents).astype(np.float32)
    np.testing.assert_allclose(run(g, device)[0], want, rtol=3e-7, atol=2e-45)


@pytest.mark.parametrize("divisor", [7, 2**31 - 1, 2**31, -5])
def test_quotients_of_small_and_large_indices(device, divisor):
    small = np.resize([0, 6, 7, 2**31 - 2, 2**31 - 1], 4096)
    x = np.concatenate([small, small + 1, -small, small << 30])
    g = Graph()
    numbers = g.input(x)
    g.output(g.Div(numbers, divisor), g.Mod(numbers, divisor))
    np.testing.assert_array_equal(run(g, device), [(x - np.fmod(x, divisor)) // divisor, x % divisor])


def test_suppression_among_many_kept_boxes(device):
    corners = 9 * random(2, 500, 2)
    g = Graph()
    boxes = g.input(np.concatenate([corners, corners + np.abs(5 * random(2, 500, 2))], 2))
    g.output(g.NonMaxSuppression(boxes, g.input(random(2, 3, 500)), [150], [0.2], [-1.0]))
    check(g, device)
