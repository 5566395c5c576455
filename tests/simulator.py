"""The environment in which a process finds the simulated GPU of tests/cuda_simulator."""

import os


def simulated_gpu(build_dir, *, hollow=False):
    """A hollow GPU takes every kernel, but compiles and computes nothing."""
    folder = build_dir / "tests" / "cuda_simulator"
    return {
        "LD_LIBRARY_PATH": os.pathsep.join([str(folder), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]),
        "INGOT_NVRTC": str(folder / "libnvrtc.so"),
    } | ({"SIMULATOR_HOLLOW": "1"} if hollow else {"INGOT_CUDA_SKIP": "gemm,attention"})
