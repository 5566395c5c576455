"""Dynamic extents that are broadcast together are assumed to be equal, and the engine still runs when they are not."""

import numpy as np
import pytest

import ingotrt
from graphs import Graph, check, random


def two_vectors():
    g = Graph()
    return g.output(g.Add(g.input(random(4), "a", ["n"]), g.input(random(4), "b", ["m"])))


def test_either_extent_may_be_one(device):
    sizes = [(4, 4), (1, 5), (7, 7), (3, 1), (1, 9), (0, 1), (1, 0), (2, 2)]
    check(two_vectors(), device, *({"a": random(n), "b": random(m)} for n, m in sizes))


@pytest.mark.devices("cpu")
def test_extents_that_do_not_broadcast_are_refused(device):
    engine = check(two_vectors(), device)
    with pytest.raises(ingotrt.Error, match="broadcast"):
        engine.run({"a": random(2), "b": random(3)})
    assert engine.run({"a": random(3), "b": random(3)}).popitem()[1].shape == (3,)


@pytest.mark.devices("cpu")
def test_a_long_decoder_with_a_symbol_for_each_cache_keeps_its_attention(device):
    g = Graph()
    x = g.input(random(2, 3, 8), dims=[2, "new", 8])
    mask = g.input(random(3, 8), dims=["rows", "total"])
    for layer in range(12):
        cache = g.Concat(g.input(random(2, 5, 8), dims=[2, f"old{layer}", 8]), x, axis=1)
        scores = g.Add(g.MatMul(x, g.Transpose(cache, perm=[0, 2, 1])), mask)
        x = g.Tanh(g.Add(x, g.MatMul(g.Softmax(scores), cache)))
    engine = check(g.output(x), device, g.feeds, {**g.feeds, mask: np.zeros((1, 1), np.float32)})
    assert [step.kind for step in engine.steps].count("attention") == 12
