"""Random graphs give ONNX Runtime's results on every device, the unfused evaluator among them.

INGOT_SEEDS=1000:5000 runs other seeds than the usual ones.
"""

import functools
import os

import numpy as np
import pytest
from graphs import build, expected
from random_graphs import RandomGraph

SEEDS = range(*map(int, os.environ.get("INGOT_SEEDS", "0:150").split(":")))


@functools.lru_cache(maxsize=256)
def case(seed):
    made = RandomGraph(seed)
    model = made.graph.model()
    return model, [(feeds, expected(model, feeds)) for feeds in made.runs]


def check_seed(seed, device, tolerance, **options):
    model, runs = case(seed)
    engine = build(model, device, **options)
    for feeds, wanted in runs:
        got = engine.run(feeds)
        for name, want in wanted.items():
            assert got[name].shape == want.shape, name
            # Terms near 1 may cancel, so a small result does not mean a small rounding error.
            scale = max(1.0, np.abs(want).max(initial=0))
            np.testing.assert_allclose(got[name], want, rtol=0, atol=tolerance * scale, err_msg=name)


@pytest.mark.parametrize("seed", SEEDS)
def test_float32(seed, device):
    check_seed(seed, device, 2e-5)


@pytest.mark.devices("gpu")
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_float16(seed, device):
    check_seed(seed, device, 1e-2, fp16=True)
