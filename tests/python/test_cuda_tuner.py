"""The builder's flags do what they say, as far as the verbose log and the engine show it."""

import re

import numpy as np
import pytest

from graphs import Graph, assert_close, expected, random

pytestmark = pytest.mark.devices("gpu")


@pytest.fixture
def tune(device, ingot):
    g = Graph()
    g.output(g.Softmax(g.input(random(2, 40), "x", ["n", 40])))
    ingot.save(g)

    def build(*flags, rows=2, status=0):
        flags = ("--onnx=model.onnx", f"--shapes=x:{rows}x40", "--noBuilderCache", "--verbose", *flags)
        return ingot("--skipInference", "--dumpLayerInfo", "--profilingVerbosity=detailed", *flags, status=status)

    build.graph = g
    return build


def timed(log):
    return re.findall(r"us \(estimate .*\) (\S+)", log)


def chosen(log):
    return re.findall(r"TacticName: (\S+)", log)


def test_the_level_sets_how_many_candidates_are_timed(tune):
    counts = [len(timed(tune(f"--builderOptimizationLevel={level}"))) for level in (0, 1, 5)]
    assert counts[0] == 0
    assert 1 <= counts[1] <= 2 < counts[2]


def test_close_candidates_are_timed_as_often_as_asked_and_then_raced(tune, ingot):
    log = tune("--builderOptimizationLevel=5", "--avgTiming=11", "--saveEngine=raced.engine")
    assert re.findall(r"timed \d+ candidates (\d+) times each", log)[-1] == "11"
    close = re.findall(r"([\d.]+) us \(at first", log)
    assert "runs, turn 1" in log or len(set(close)) == 1  # an exact tie is not raced
    got = ingot.outputs("--loadEngine=raced.engine", "--loadInputs=inputs")
    assert_close(got, list(expected(tune.graph, tune.graph.feeds).values()))


def test_a_timing_cache_spares_all_timing_and_compiling(tune, tmp_path, monkeypatch):
    flags = ["--timingCacheFile=timings", "--builderOptimizationLevel=1"]
    miss = tune(*flags, "--errorOnTimingCacheMiss", status=1)
    assert re.search(r"(?s)Softmax.*timing cache has no times.*build once without", miss)
    first = tune(*flags)
    assert timed(first)
    saved = (tmp_path / "timings").read_bytes()

    monkeypatch.setenv("INGOT_NVRTC", "/absent/libnvrtc.so")
    second = tune(*flags, "--errorOnTimingCacheMiss")
    assert not timed(second)
    assert chosen(second) == chosen(first) != []
    assert "timing cache has no times" in tune(*flags, "--errorOnTimingCacheMiss", rows=3, status=1)
    assert (tmp_path / "timings").read_bytes() == saved


def test_layers_are_not_timed_at_sizes_that_the_model_refuses(device, ingot):
    """With no profile both axes are tuned at 128, which is too little for the product and for the pool."""
    g = Graph()
    x = g.input(random(1, 200, 150), "x", [1, "height", "width"])
    g.output(g.MatMul(g.Flatten(x), random(200 * 150, 3, scale=0.01)), g.MaxPool(x, kernel_shape=[140]), g.Softmax(x))
    ingot.save(g)
    log = ingot(
        "--onnx=model.onnx",
        "--skipInference",
        "--noBuilderCache",
        "--verbose",
        "--saveEngine=model.engine",
        "--builderOptimizationLevel=1",
    )
    assert {name.split("_")[0] for name in timed(log)} - {"map"} == {"rows"}
    got = ingot.outputs("--loadEngine=model.engine", "--loadInputs=inputs")
    assert_close(got, list(expected(g, g.feeds).values()), 2e-3)


def test_an_unbounded_length_is_tuned_at_larger_sizes_too(device, ingot, monkeypatch):
    monkeypatch.setenv("SIMULATOR_HOLLOW", "1")  # simulated kernels would take long at these sizes
    g = Graph()
    ingot.save(g.output(g.Softmax(g.input(random(2, 40), "x", [2, "length"]))))
    log = ingot("--onnx=model.onnx", "--skipInference", "--noBuilderCache", "--verbose", "--builderOptimizationLevel=1")
    assert {int(length) for length in re.findall(r"like it\): 2x(\d+)", log)} == {128, 1024, 8192, 65536}


def test_the_workspace_limit_rules_out_kernels_that_need_more(device, ingot):
    g = Graph()
    g.output(g.ReduceSum(g.input(np.ones((1, 1 << 21), np.float32)), [1]))
    ingot.save(g)

    def activation_bytes(*flags):
        flags = ("--onnx=model.onnx", "--builderOptimizationLevel=0", "--verbose", "--skipInference", *flags)
        return int(re.findall(r"activations take (\d+) bytes", ingot(*flags))[0])

    assert activation_bytes() > 0
    assert activation_bytes("--memPoolSize=workspace:1B") == 0
