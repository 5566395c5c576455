"""ONNX's element types, which the C API knows by number, as NumPy's."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from ._errors import InvalidArgumentError, UnsupportedError

STRING = 8

# NumPy or ml_dtypes, PyTorch and CuPy all spell a type this way, if they have it.
NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    STRING: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
    27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}
_CODES = {name: code for code, name in NAMES.items()}
_FIRST_OUTSIDE_NUMPY = 16


@functools.cache
def numpy_dtype(code: int) -> np.dtype[Any]:
    if code < _FIRST_OUTSIDE_NUMPY:
        return np.dtype(NAMES[code])
    try:
        scalar: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), NAMES[code])
    except (ImportError, AttributeError):
        raise UnsupportedError(f"NumPy has no type {NAMES[code]}", "pip install --upgrade ml_dtypes") from None
    return np.dtype(scalar)


def dtype_code(dtype: Any) -> int:
    """The number of a type, given as NumPy's type or by its name."""
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in _CODES:
        raise InvalidArgumentError(f"there is no element type '{name}'", f"use one of {', '.join(_CODES)}")
    return _CODES[name]
