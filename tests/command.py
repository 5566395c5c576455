"""Runs the ingot command in a test's own folder."""

import subprocess

import numpy as np
import onnx
import pytest

ONE_RUN = ("--warmUp=0", "--duration=0", "--iterations=1")


class Command:
    def __init__(self, program, folder, emulator=()):
        self.program, self.folder, self.emulator = program, folder, emulator

    def __call__(self, *arguments, status=0):
        """Returns all that it printed."""
        done = subprocess.run(
            [*self.emulator, self.program, *map(str, arguments)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=120,
            check=False,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def fails(self, *arguments):
        return self(*arguments, status=1)

    def once(self, *arguments):
        return self(*ONE_RUN, *arguments)

    def save(self, graph, name="model.onnx"):
        """Writes a Graph, with the output types that ONNX infers, and its feeds into the folder `inputs`."""
        onnx.save(onnx.shape_inference.infer_shapes(graph.model()), self.folder / name)
        (self.folder / "inputs").mkdir(exist_ok=True)
        for index, value in enumerate(graph.feeds.values()):
            np.save(self.folder / "inputs" / f"input_{index}.npy", value)

    def outputs(self, *arguments):
        """Runs once, and returns the outputs in order."""
        self.once(*arguments, "--saveOutputs=outputs")
        paths = sorted((self.folder / "outputs").iterdir())
        results = [np.load(path) for path in paths]
        for path in paths:
            path.unlink()
        return results


def install(build_dir, folder, *components):
    """Gives the prefix, which has been moved since."""
    if not (build_dir / "cmake_install.cmake").exists():
        pytest.skip("INGOT_BUILD is not a CMake build folder")
    for choice in ([], *(["--component", name] for name in components)):
        subprocess.run(["cmake", "--install", build_dir, "--prefix", folder / "first", *choice], check=True)
    return (folder / "first").rename(folder / "moved")
