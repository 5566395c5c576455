"""Ingot compiles ONNX models and runs them on an NVIDIA GPU or the CPU.

>>> engine = ingotrt.build("model.onnx", fp16=True)
>>> outputs = engine.run({"input": array})
>>> engine.save("model.engine")

It also has TensorRT 10's classes, so that ``import ingotrt as trt`` ports a program. ``__version__`` is that API's
version, by which programs choose their calls; Ingot's own is ``ingot_version``.
"""

from . import _trt
from ._build import build, calibrate, describe_device, load
from ._engine import Engine
from ._errors import (
    CancelledError,
    DamagedError,
    DeviceError,
    Error,
    FaultError,
    FileError,
    InternalError,
    InvalidArgumentError,
    InvalidModelError,
    LimitError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._info import DeviceInfo, Step, TensorInfo
from ._native import VERSION as ingot_version
from ._trt import *  # noqa: F403

__version__ = "10.16.0"
__all__ = [
    "CancelledError",
    "DamagedError",
    "DeviceError",
    "DeviceInfo",
    "Engine",
    "Error",
    "FaultError",
    "FileError",
    "InternalError",
    "InvalidArgumentError",
    "InvalidModelError",
    "LimitError",
    "OutOfMemoryError",
    "Step",
    "TensorInfo",
    "UnsupportedError",
    "build",
    "calibrate",
    "describe_device",
    "ingot_version",
    "load",
]
__all__ += _trt.__all__
