"""Ingot compiles ONNX models and runs them on an NVIDIA GPU or the CPU.

>>> engine = ingotrt.build("model.onnx", fp16=True)
>>> outputs = engine.run({"input": array})
>>> engine.save("model.engine")

It also has TensorRT 10's classes, so that ``import ingotrt as trt`` ports a program. ``__version__`` is that API's
version, by which programs choose their calls; Ingot's own is ``ingot_version``.
"""

import importlib as _importlib
import typing as _typing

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

if _typing.TYPE_CHECKING:
    from . import _trt
    from ._trt import *  # noqa: F403

    __all__ += _trt.__all__
else:
    # TensorRT's classes take longer to import than a small engine takes to load, so they wait until one is named.
    _OWN_NAMES = globals().pop("__all__")

    def _import_tensorrt_api() -> dict[str, object]:
        names = globals()
        if "__all__" not in names:
            api = _importlib.import_module("._trt", __name__)
            names.update({name: getattr(api, name) for name in api.__all__})
            names["__all__"] = _OWN_NAMES + api.__all__
        return names

    def __getattr__(name: str) -> object:
        # The import system asks for a submodule by its name before it imports it.
        if (name == "__all__" or not name.startswith("_")) and name in (names := _import_tensorrt_api()):
            return names[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(_import_tensorrt_api())
