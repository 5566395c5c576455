"""What the FP16 probe run finds is kept in the caches, for one model's bytes and shapes."""

import logging

import numpy as np
import pytest

import ingotrt
from graphs import Graph


def scaled_by(factor):
    g = Graph()
    return g.output(g.Mul(g.input(np.ones((1, 4), np.float32), "x", ["n", 4]), np.full(4, factor, np.float32))).model()


@pytest.mark.parametrize("kind", ["disk", "file"])
def test_a_probe_is_run_once_for_a_model(kind, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path / "cache"))
    caches = {"disk_cache": False, "timing_cache": tmp_path / "timings"} if kind == "file" else {}

    def build(factor, **options):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "ingotrt"):
            saved = ingotrt.build(scaled_by(factor), device="cpu", fp16=True, **caches, **options).serialize()
        return "probed for float16" in caplog.text, "stay wider" in caplog.text, saved

    probed, found, engine = build(1e6)
    assert probed
    assert found
    assert build(1e6) == (False, True, engine)
    assert build(2)[:2] == (True, False)
    assert build(2)[:2] == (False, False)
    assert build(2, shapes={"x": (3, 4)})[0]
