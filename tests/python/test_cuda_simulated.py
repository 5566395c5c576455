"""Where there is no GPU, the CUDA back end is still run: on the simulated one of tests/cuda_simulator.

That covers the tuner, graphs, faults and the plain kernels. The matrix and attention kernels need the real thing.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import is_present


def test_the_kernel_tests_pass_on_a_simulated_gpu(build_dir, tmp_path):
    simulator = build_dir / "tests" / "cuda_simulator"
    if is_present("gpu") or not simulator.is_dir() or not shutil.which("c++"):
        pytest.skip("there is a GPU, or no simulator")
    switches = {
        "LD_LIBRARY_PATH": os.pathsep.join([str(simulator), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]),
        "INGOT_NVRTC": str(simulator / "libnvrtc.so"),
        "INGOT_CACHE_DIR": str(tmp_path),
        "INGOT_CUDA_SKIP": "gemm,attention",
        "INGOT_VARIANTS": os.environ.get("INGOT_VARIANTS", "1"),
    }
    tests = [
        Path(__file__).with_name(name) for name in ("test_cuda_kernels.py", "test_cuda_tuner.py", "test_triton_host.py")
    ]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "--device=gpu", *tests]
    result = subprocess.run(command, env=os.environ | switches, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout, result.stdout
