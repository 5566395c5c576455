"""Random nests of If, Loop and sequences over matrices whose number of rows keeps changing, against ONNX Runtime.

INGOT_SEEDS=N tries more of them.
"""

import os
from random import Random

import numpy as np
import pytest
from onnx import TensorProto, helper

from graphs import Graph, check, random

WIDTH = 3


class Maker:
    """Every value that it makes is a float32 matrix of WIDTH columns and at least one row."""

    def __init__(self, seed):
        self.rng = Random(seed)

    def rows_of(self, g, x):
        return g.Gather(g.Shape(x), 0)

    def condition(self, g, values):
        x = self.rng.choice(values)
        if self.rng.random() < 0.5:
            return g.Greater(self.rows_of(g, x), self.rng.randint(1, 4))
        return g.Greater(g.ReduceSum(g.Gather(x, 0), keepdims=0), 0.123)

    def block(self, g, values, depth):
        values = list(values)
        for _ in range(self.rng.randint(1, 3)):
            simple = [self.product, self.joined, self.shifted, self.first_rows, self.chosen_rows]
            make = self.rng.choice(simple + [self.branches, self.loop, self.loop, self.collection] * (depth < 2))
            values.append(make(g, values, depth))
        return values[-1]

    def product(self, g, values, _):
        return g.Tanh(g.MatMul(self.rng.choice(values), g.Transpose(random(WIDTH, WIDTH))))

    def joined(self, g, values, _):
        return g.Concat(self.rng.choice(values), g.Slice(self.rng.choice(values), [0], [2]), axis=0)

    def shifted(self, g, values, _):
        count = g.Cast(self.rows_of(g, self.rng.choice(values)), to=TensorProto.FLOAT)
        return g.Add(self.rng.choice(values), g.Div(g.ReduceMax(self.rng.choice(values), [0]), count))

    def first_rows(self, g, values, _):
        return g.Slice(self.rng.choice(values), [0], g.Shape(self.rng.choice(values), end=1))

    def chosen_rows(self, g, values, _):
        x = self.rng.choice(values)
        return g.Concat(random(1, WIDTH), g.Compress(x, g.Greater(g.Gather(x, 0, axis=1), 0.123), axis=0), axis=0)

    def branches(self, g, values, depth):
        then, otherwise = (body.output(self.block(body, values, depth + 1)) for body in (g.subgraph(), g.subgraph()))
        return g.If(self.condition(g, values), then_branch=then, else_branch=otherwise)

    def begin_loop(self, g, values):
        body = g.subgraph()
        turns = self.rng.choice([2, g.Min(self.rows_of(g, self.rng.choice(values)), 3)])
        body.input(np.int64(0))
        return body, turns, body.input(True)

    def loop(self, g, values, depth):
        body, turns, going = self.begin_loop(g, values)
        inner = [*values, body.input(random(1, WIDTH), dims=[None, None])]
        state = body.Identity(self.block(body, inner[::-1][:2], depth + 1))
        going = self.rng.choice([body.Identity(going), self.condition(body, inner)])
        body.output(going, state, body.ReduceMin(state, [0], keepdims=0))
        return self.rng.choice(g.Loop(turns, True, self.rng.choice(values), body=body, outputs=2))

    def collection(self, g, values, depth):
        body, turns, going = self.begin_loop(g, values)
        items = f"items{next(g.counter)}"
        body.inputs.append(helper.make_tensor_sequence_value_info(items, TensorProto.FLOAT, None))
        item = self.block(body, [body.SequenceAt(items, -1), self.rng.choice(values)], depth + 1)
        body.output(body.Identity(going), body.SequenceInsert(items, item))
        collected = g.Loop(turns, True, g.SequenceConstruct(self.rng.choice(values)), body=body)
        return g.ConcatFromSequence(collected, axis=0) if self.rng.random() < 0.5 else g.SequenceAt(collected, 1)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("seed", range(int(os.environ.get("INGOT_SEEDS", "60"))))
def test_random_nests(device, seed):
    maker, g = Maker(seed), Graph()
    rows = maker.rng.choice(["n", 2])
    values = [g.input(random(2, WIDTH), name="a", dims=[rows, WIDTH]), g.input(random(2, WIDTH), "b", ["m", WIDTH])]
    first = maker.block(g, values, 0)
    g.output(first, maker.block(g, [*values, first], 0))
    sizes = [(2, 2), (1, 5), (4, 1), (2, 2), (3, 3)]
    runs = [{"a": random(n if rows == "n" else 2, WIDTH), "b": random(m, WIDTH)} for n, m in sizes]
    check(g, device, *runs, tolerance=1e-3)
