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


def check_runs(engine, runs, tolerance):
    for feeds, wanted in runs:
        got = engine.run(feeds)
        for name, want in wanted.items():
            assert got[name].shape == want.shape, name
            # Terms near 1 may cancel, so a small result does not mean a small rounding error.
            scale = np.abs(want[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(got[name], want, rtol=0, atol=tolerance * scale, err_msg=name)


@pytest.mark.parametrize("seed", SEEDS)
def test_float32(seed, device):
    model, runs = case(seed)
    check_runs(build(model, device), runs, 2e-5)


@pytest.mark.devices("gpu")
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_float16(seed, device):
    model, runs = case(seed)
    check_runs(build(model, device, fp16=True), runs, 1e-2)


@pytest.mark.devices("cpu", "gpu")
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_empty_tensors(seed, device):
    """ONNX Runtime refuses many of these, so the evaluator is the oracle."""
    made = RandomGraph(seed, with_empty=True)
    evaluator = build(made.graph, "reference")
    check_runs(build(made.graph, device), [(feeds, evaluator.run(feeds)) for feeds in made.runs], 2e-5)
