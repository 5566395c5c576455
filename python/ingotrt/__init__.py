"""Ingot compiles ONNX models and runs them on an NVIDIA GPU or the CPU.

>>> engine = ingotrt.build("model.onnx", fp16=True)
>>> outputs = engine.run({"input": array})
>>> engine.save("model.engine")
"""

from ._build import build, describe_device, load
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
    "describe_device",
    "ingot_version",
    "load",
]
