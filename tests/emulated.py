"""Engines that run on an emulated Arm processor, through the command of the Arm bundle."""

import os
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from command import ONE_RUN, Command

BUILD = Path(os.environ.get("INGOT_BUILD", Path(__file__).resolve().parents[1] / "build"))
PROGRAM = BUILD / "aarch64" / "bundle" / "bin" / "ingot"
# By device. The first lacks the dot product, so a stray one would stop the program.
PROCESSORS = {"neon": "cortex-a53", "neondot": "cortex-a76"}


def arm_command(folder, processor="max"):
    """The emulator lends it nothing but the C library."""
    return Command(PROGRAM, folder, emulator=("qemu-aarch64", "-cpu", processor, "-L", "/usr/aarch64-linux-gnu"))


class EmulatedEngine:
    """As much of ingotrt.Engine as tests of kernels use. Each run builds it again."""

    def __init__(self, model, device, threads=1, bf16=False, fp16=False, shapes=None):
        self._model, self._device = model, device
        self._flags = ["--device=cpu", f"--cpuThreads={threads}", *["--bf16"] * bf16, *["--fp16"] * fp16]
        for name, given in (shapes or {}).items():
            profile = given if isinstance(given[0], tuple) else [given] * 3
            for kind, shape in zip(("min", "opt", "max"), profile, strict=True):
                self._flags.append(f"--{kind}Shapes={name}:{'x'.join(map(str, shape))}")
        self._log = None

    def _call(self, folder, *flags):
        onnx.save(self._model, folder / "model.onnx")
        command = arm_command(folder, PROCESSORS[self._device])
        self._log = command(
            "--onnx=model.onnx", "--dumpLayerInfo", "--profilingVerbosity=detailed", *self._flags, *flags
        )
        assert f"CPU ({self._device})" in self._log

    def run(self, feeds):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for index, each in enumerate(self._model.graph.input):
                np.save(folder / f"input_{index}.npy", feeds[each.name])
            self._call(folder, *ONE_RUN, "--loadInputs=.", "--saveOutputs=.")
            return {each.name: np.load(folder / f"output_{i}.npy") for i, each in enumerate(self._model.graph.output)}

    @property
    def steps(self):
        if self._log is None:
            with tempfile.TemporaryDirectory() as name:
                self._call(Path(name), "--skipInference")
        return [SimpleNamespace(kernel=kernel) for kernel in re.findall(rf"\w+__{self._device}", self._log)]
