"""cuBLASLt and cuDNN as candidates. Each test of their kernels leaves the tuner no others to choose."""

import logging

import numpy as np
import pytest
from test_cuda_targets import build_for
from test_cuda_tensor_cores import PRECISIONS, conv, matmul

import ingotrt
from graphs import Graph, assert_close, expected, random

on_gpu = pytest.mark.devices("gpu")
OPTIONS = {**PRECISIONS, "f64": (np.float64, {}, 1e-12), "narrowed": (np.float32, {"fp16": True}, 3e-3)}


@pytest.fixture
def build_with(device, monkeypatch, caplog):
    def build(source, pattern, g, **options):
        monkeypatch.setenv("INGOT_CUDA_KERNEL", pattern)
        options = {"tf32": False, "disk_cache": False, "optimization_level": 1, **options}
        with caplog.at_level(logging.DEBUG, "ingotrt"):
            engine = ingotrt.build(g.model(), device=0, tactic_sources=[source], **options)
        if "no usable copy" in caplog.text:
            pytest.skip(f"{source} is not installed")
        assert any(step.kernel.startswith(source.lower()) for step in engine.steps), caplog.text
        return engine

    return build


def check_runs(engine, g, tolerance):
    """The first run issues the calls, and the later ones replay a graph."""
    runs = [engine.run(g.feeds) for _ in range(3)]
    assert_close(runs[0], expected(g.model(), g.feeds), tolerance)
    for later in runs[1:]:
        assert_close(later, runs[0], 0)


def two_layers(dtype):
    g = Graph()
    x = g.Relu(g.input(random(2, 32, 12, 12, dtype=dtype)))
    for size in 3, 3, 1, 3:
        x = g.Relu(g.Conv(x, random(32, 32, size, size, dtype=dtype, scale=0.1), pads=[size // 2] * 4))
    return g.output(x)


@on_gpu
@pytest.mark.parametrize("precision", ["f16", "tf32", "f32", "f64"])
@pytest.mark.parametrize(("shape", "more"), [((200, 136, 77), {}), ((64, 72, 40), {"constant": False, "batch": (3,)})])
def test_products_are_finished_by_ingot(build_with, precision, shape, more):
    dtype, options, tolerance = OPTIONS[precision]
    g = matmul(dtype, *shape, **more)
    check_runs(build_with("cublasLt", "cublaslt*finish", g, **options), g, tolerance)


@on_gpu
@pytest.mark.parametrize("precision", ["f16", "f32"])
def test_the_library_adds_a_bias_and_a_residual_itself(build_with, precision):
    dtype, options, tolerance = OPTIONS[precision]
    g = Graph()
    y = g.MatMul(g.input(random(96, 128, dtype=dtype)), random(128, 64, dtype=dtype, scale=0.1))
    g.output(g.Add(g.Add(y, random(64, dtype=dtype)), g.input(random(96, 64, dtype=dtype))))
    check_runs(build_with("cublasLt", "cublaslt*choice?", g, **options), g, tolerance)


@on_gpu
@pytest.mark.parametrize("precision", ["tf32", "f32"])
@pytest.mark.parametrize(
    "layer",
    [
        {"image": (3, 16, 13, 17), "filters": 24},
        {"image": (2, 32, 15, 15), "filters": 32, "strides": [2, 2], "group": 2},
        {"image": (1, 8, 6, 7, 8), "filters": 8, "kernel": (3, 3, 3)},
    ],
)
def test_convolutions(build_with, precision, layer):
    dtype, options, tolerance = OPTIONS[precision]
    g = conv(dtype, **layer)
    check_runs(build_with("cudnn", "cudnn*", g, **options), g, tolerance)


@on_gpu
@pytest.mark.parametrize(("source", "pattern"), [("cublasLt", "cublaslt*"), ("cudnn", "cudnn*")])
def test_a_library_runs_between_other_kernels_and_its_engine_is_saved(build_with, monkeypatch, source, pattern):
    g = two_layers(np.float32)
    engine = build_with(source, pattern, g, fp16=True)
    check_runs(engine, g, 5e-3)
    monkeypatch.setenv("INGOT_CACHE_DIR", "")
    loaded = ingotrt.load(engine.serialize(), device=0)
    assert not loaded.was_rebuilt
    assert [step.kernel for step in loaded.steps] == [step.kernel for step in engine.steps]
    check_runs(loaded, g, 5e-3)


@on_gpu
def test_an_overflow_within_cudnn_is_a_fault(build_with):
    g = two_layers(np.float32)
    engine = build_with("cudnn", "cudnn*", g, fp16=True)
    with pytest.raises(ingotrt.Error, match="float16"):
        engine.run({name: np.full_like(value, 6e4) for name, value in g.feeds.items()})
    check_runs(engine, g, 5e-3)


@on_gpu
def test_no_library_is_used_unless_asked_for(device, monkeypatch):
    monkeypatch.setenv("INGOT_CUDA_KERNEL", "cu*")
    engine = ingotrt.build(two_layers(np.float32).model(), device=0, optimization_level=1)
    assert not any(step.kernel.startswith("cu") for step in engine.steps)


def test_a_target_uses_no_library():
    engine = build_for("sm_80", matmul(np.float32, 8, 8, 8).model(), tactic_sources=["cublasLt", "CUDNN"])
    assert not any(step.kernel.startswith("cu") for step in engine.steps)


def test_an_unknown_source_is_refused():
    with pytest.raises(ingotrt.Error, match=r"(?s)cutlass.*cublasLt"):
        ingotrt.build(matmul(np.float32, 8, 8, 8).model(), tactic_sources=["cutlass"])
