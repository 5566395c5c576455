"""Where there is no GPU, the CUDA back end is still run: on the simulated one of tests/cuda_simulator.

That covers the tuner, graphs, faults and the plain kernels. The matrix and attention kernels need the real thing.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from conftest import is_present
from graphs import Graph, assert_close, expected, random
from simulator import simulated_gpu


@pytest.fixture(autouse=True)
def _simulated_gpu(build_dir, tmp_path, monkeypatch):
    """For the processes that the test starts."""
    simulator = build_dir / "tests" / "cuda_simulator"
    if is_present("gpu") or not simulator.is_dir() or not shutil.which("c++"):
        pytest.skip("there is a GPU, or no simulator")
    for name, value in simulated_gpu(build_dir).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("INGOT_VARIANTS", os.environ.get("INGOT_VARIANTS", "1"))


def test_the_kernel_tests_pass_on_a_simulated_gpu():
    tests = [
        Path(__file__).with_name(name)
        for name in (
            "test_cuda_kernels.py",
            "test_cuda_tuner.py",
            "test_fp8.py",
            "test_packed_weights.py",
            "test_triton_host.py",
        )
    ]
    command = [sys.executable, "-m", "pytest", "-qrs", "--tb=short", "-p", "no:cacheprovider", "--device=gpu", *tests]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    # Only the tests that are for other devices may be skipped.
    skips = [line for line in result.stdout.splitlines() if line.startswith("SKIPPED")]
    assert all("empty parameter set" in line for line in skips), result.stdout


@pytest.mark.parametrize("activation", ["Identity", "Relu"])
def test_a_library_is_used_where_it_is_sound_and_done_without_where_it_is_missing(ingot, monkeypatch, activation):
    g = Graph()
    y = g.Add(g.MatMul(g.Sin(g.input(random(12, 20))), random(20, 9)), random(9))
    g.output(getattr(g, activation)(y))
    ingot.save(g)
    want = list(expected(g, g.feeds).values())
    monkeypatch.setenv("INGOT_CUDA_KERNEL", "cublaslt*")
    flags = ["--verbose", "--dumpLayerInfo", "--profilingVerbosity=detailed", "--skipInference", "--noBuilderCache"]
    build = ["--onnx=model.onnx", "--builderOptimizationLevel=1", *flags]
    assert "cublaslt" not in ingot(*build, "--tacticSources=+cublasLt,-CUBLAS_LT")

    log = ingot(*build, "--tacticSources=+cublasLt", "--saveEngine=model.engine")
    assert re.search(r"choice0\S* cannot be used: its results differ from one equal input to the next", log)
    assert re.search(r"TacticName: cublaslt130000_tf32_choice1" + (r"\+finish" if activation == "Relu" else ""), log)

    def check_replays():
        runs = ["--warmUp=0", "--duration=0", "--iterations=3", "--loadInputs=inputs", "--saveOutputs=outputs"]
        ingot("--loadEngine=model.engine", "--noBuilderCache", *runs)
        assert_close([np.load(ingot.folder / "outputs/output_0.npy")], want)

    assert "rebuilt" not in ingot("--loadEngine=model.engine", *flags)
    check_replays()

    monkeypatch.setenv("SIMULATOR_LT_BROKEN", "1")
    log = ingot("--loadEngine=model.engine", *flags)
    assert re.search(r"(?s)no usable copy of libcublasLt.*kernels were rebuilt", log)
    assert "TacticName: cublaslt" not in log
    check_replays()
