"""Graphs at the scheduler's limits."""

import numpy as np
import pytest

from graphs import Graph, check, random

pytestmark = pytest.mark.devices("cpu", "gpu")


def test_twelve_axes_that_never_merge(device):
    g = Graph()
    x = g.Transpose(g.input(random(*[2] * 12)), perm=list(range(11, -1, -1)))
    y = g.Add(x, g.input(random(*[2, 1] * 6)))
    g.output(y, g.ReduceMax(x, [0, 5]), g.MatMul(x, g.Transpose(y, perm=[1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10])))
    check(g, device)


def test_a_long_chain_of_views_that_no_strides_can_follow(device):
    g = Graph()
    x = g.Relu(g.input(random(6, 35)))
    for step in range(60):
        x = g.Transpose(g.Reshape(x, [(2, 3, 5, 7, 10, 14)[step % 6], -1]))
    check(g.output(x), device)


def test_a_map_of_many_tensors(device):
    g = Graph()
    check(g.output(g.Sum(*(g.input(random(3, 5)) for _ in range(150)))), device)


def test_a_tensor_in_many_outputs_and_concats(device):
    g = Graph()
    x = g.MatMul(g.input(random(4, 6, 8)), random(8, 8))
    for step in range(12):
        g.output(g.Concat(x, random(4, step + 1, 8), axis=1), g.Add(g.Transpose(x), float(step)))
    check(g, device)


def test_concats_nested_deeply(device):
    g = Graph()
    x = row = g.input(random(1, 5))
    for step in range(100):
        row = g.Softmax(row)
        x = g.Concat(x, row, axis=0)
        if step % 10 == 9:
            g.output(x)
    check(g, device)


def test_a_concat_that_decides_the_size_of_a_larger_one(device):
    g = Graph()
    x = g.input(random(9))
    inner = g.Concat(g.Softmax(x), g.Tanh(g.Slice(x, [0], [4])), axis=0)
    g.output(g.Concat(inner, g.Compress(inner, g.Greater(inner, 0.1)), axis=0))
    check(g, device, g.feeds, {x: np.zeros(9, np.float32)}, {x: -np.ones(9, np.float32)})


def test_a_roll_over_two_axes_is_one_step(device):
    g = Graph()
    x = g.input(random(2, 7, 9, 16))
    for axis in (1, 2):
        x = g.Concat(g.Slice(x, [3], [99], [axis]), g.Slice(x, [0], [3], [axis]), axis=axis)
    assert len(check(g.output(x), device).steps) == 1
