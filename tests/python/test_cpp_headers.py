"""C++ programs written for TensorRT 10 and 8.6 compile against include/tensorrt, and give the right answers."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphs import Graph, assert_close, expected, random

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests" / "cpp"
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))

pytestmark = pytest.mark.devices("cpu", "gpu")


@pytest.fixture
def run(device, build_dir, tmp_path):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    if device == "gpu" and not (CUDA / "include" / "cuda_runtime_api.h").exists():
        pytest.skip("the programs call the CUDA runtime, whose headers are not in CUDA_HOME")
    folders = [build_dir, build_dir / "lib", CUDA / "lib64"]
    cuda = [f"-isystem{CUDA / 'include'}", "-lcudart"] if device == "gpu" else [f"-I{PROGRAMS / 'host_cuda'}"]
    libraries = ["-lingot", *cuda, *(f"{flag}{folder}" for folder in folders for flag in ("-L", "-Wl,-rpath,"))]

    def compile_and_run(name, flags, *arguments):
        warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
        source = [f"-I{ROOT / 'include' / 'tensorrt'}", PROGRAMS / f"{name}.cpp"]
        subprocess.run(["c++", *flags, *warnings, *source, "-o", tmp_path / name, *libraries], check=True)
        subprocess.run(
            [tmp_path / name, *arguments], cwd=tmp_path, env={**os.environ, "INGOT_DEVICE": device}, check=True
        )

    return compile_and_run


@pytest.mark.parametrize(
    ("name", "flags"), [("version_10", ["-std=c++17"]), ("version_8", ["-std=c++11", "-DINGOT_TENSORRT_8"])]
)
def test_build_save_load_and_run(run, tmp_path, name, flags):
    g = Graph()
    features = g.Relu(g.Conv(g.input(random(3, 3, 8, 8), "image", ["n", 3, 8, 8]), random(4, 3, 3, 3)))
    g.output(g.Softmax(g.MatMul(g.Flatten(features), random(144, 5, scale=0.05))), name="scores")
    onnx.save(g.model(), tmp_path / "m.onnx")
    g.feeds["image"].tofile(tmp_path / "input")
    run(name, flags, "m.onnx", "m.engine", "input", "output")
    assert_close(np.fromfile(tmp_path / "output", np.float32).reshape(3, 5), expected(g, g.feeds)["scores"])


def test_layers_allocators_calibrator_and_refit(run):
    run("callbacks", ["-std=c++20"])
