"""Files that release 0.1.0 saved serve on any device, though its kernels may have changed since."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ingotrt
from graphs import Graph, build

DATA = Path(__file__).parents[1] / "data"
X = np.array([[1, -2, 3, 4], [0.5, 0, -1, 2]], np.float32)


@pytest.mark.devices("cpu", "gpu")
@pytest.mark.parametrize("name", ["format_1.engine", "format_1_h100.engine"])
def test_an_engine_runs(name, device):
    (y,) = ingotrt.load(DATA / name, device=device).run([X]).values()
    assert np.array_equal(y, 3 * X.clip(0))


@pytest.mark.devices("cpu", "gpu")
def test_an_engine_with_packed_weights_runs(device):
    (y,) = ingotrt.load(DATA / "format_1_packed.engine", device=device).run([X]).values()
    assert np.array_equal(y, np.tile(3 * X.clip(0), 300))


@pytest.mark.devices("cpu", "gpu")
def test_a_timing_cache_builds_the_model_that_it_came_from(device, tmp_path):
    g = Graph()
    g.output(g.Relu(g.MatMul(g.input(X, "x", ["n", 4]), 3 * np.eye(4, dtype=np.float32))), name="y")
    cache = shutil.copyfile(DATA / "format_1_h100.timings", tmp_path / "timings")
    options = {"fp16": True, "tf32": True, "optimization_level": 1, "shapes": {"x": ((1, 4), (2, 4), (8, 4))}}
    engine = build(g, device, timing_cache=cache, disk_cache=False, **options)
    assert np.array_equal(engine.run([X])["y"], 3 * X.clip(0))


def test_saving_on_the_cpu_drops_gpu_code():
    stored = (DATA / "format_1_h100.engine").read_bytes()
    assert b"\x7fELF" in stored
    assert b"\x7fELF" not in ingotrt.load(stored, device="cpu").serialize()
