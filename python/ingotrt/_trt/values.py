"""TensorRT's plain values: shapes, weights and blocks of memory."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._dtypes import dtype_code, numpy_dtype
from .base import Scoped, expect
from .enums import DataType


def to_code(dtype: DataType) -> int:
    return _native.trt_to_dtype(expect(dtype, DataType).value)


def from_code(code: int) -> DataType:
    """FLOAT stands for a type that is not known, as in TensorRT."""
    return DataType(max(_native.trt_from_dtype(code), 0))


def nptype(trt_type: DataType) -> type[np.generic]:
    """The NumPy scalar type of a DataType."""
    if trt_type in (DataType.BF16, DataType.FP8, DataType.INT4, DataType.FP4, DataType.E8M0):
        raise TypeError(f"NumPy has no type for {trt_type}")
    scalar: type[np.generic] = numpy_dtype(to_code(trt_type)).type
    return scalar


def volume(iterable: Iterable[int]) -> int:
    """The product of the dimensions."""
    return math.prod(iterable)


class Dims:
    """A shape, in which -1 is a dynamic dimension. It behaves as a list of fixed length, and prints as a tuple."""

    MAX_DIMS = 8

    def __init__(self, shape: Iterable[int] = ()) -> None:
        dims = [operator.index(extent) for extent in shape]
        if len(dims) > self.MAX_DIMS:
            raise ValueError(f"a shape has at most {self.MAX_DIMS} dimensions, not {len(dims)}")
        self._dims: list[int] | None = dims

    @property
    def _valid(self) -> list[int]:
        if self._dims is None:
            raise ValueError("this shape is invalid or its rank is unknown; the logger has been told of any error")
        return self._dims

    def __len__(self) -> int:
        return len(self._valid)

    def __iter__(self) -> Iterator[int]:
        return iter(self._valid)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self._valid[index]) if isinstance(index, slice) else self._valid[index]

    def __setitem__(self, index: int | slice, value: Any) -> None:
        dims = self._valid.copy()
        dims[index] = value
        if len(dims) != len(self):
            raise ValueError("assigning to a slice cannot change a shape's rank")
        self._dims = [operator.index(extent) for extent in dims]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dims):
            return self._dims == other._dims
        return self._dims == list(other) if isinstance(other, list | tuple) else NotImplemented

    def __repr__(self) -> str:
        return "(invalid)" if self._dims is None else repr(tuple(self._dims))


def dims_of(shape: Iterable[int] | None) -> Dims:
    """A shape from the library, whose ranks go higher than TensorRT's. None gives an invalid one."""
    dims = Dims()
    dims._dims = None if shape is None else list(shape)
    return dims


class _FixedDims(Dims):
    _RANK = 0

    def __init__(self, *dims: Any) -> None:
        super().__init__(dims[0] if len(dims) == 1 else dims or (0,) * self._RANK)
        if len(self) != self._RANK:
            raise ValueError(f"{type(self).__name__} has {self._RANK} dimensions, not {len(self)}")


class Dims2(_FixedDims):
    _RANK = 2


class Dims3(_FixedDims):
    _RANK = 3


class Dims4(_FixedDims):
    _RANK = 4


class DimsHW(Dims2):
    """A height and a width."""

    def __init__(self, h: Any = 0, w: int = 0) -> None:
        super().__init__(h if isinstance(h, Iterable) else (h, w))

    h = property(operator.itemgetter(0), lambda self, value: operator.setitem(self, 0, value))
    w = property(operator.itemgetter(1), lambda self, value: operator.setitem(self, 1, value))


class Permutation(Dims):
    """The order of a transposed tensor's axes."""


class Weights:
    """``Weights(array)``, ``Weights(type)`` for none, or ``Weights(type, ptr, count)``. A layer copies its weights."""

    def __init__(self, a: Any = DataType.FLOAT, ptr: int = 0, count: int = 0, *, type: DataType | None = None) -> None:
        given = type or a
        if isinstance(given, DataType):
            if given.itemsize < 1:
                raise ValueError("4-bit weights can only come from an ONNX model")
            if count and not ptr:
                raise ValueError("weights cannot lie at address 0")
            memory: Any = (ctypes.c_char * int(count * given.itemsize)).from_address(ptr) if count else b""
            given = np.frombuffer(memory, numpy_dtype(to_code(given)))
        self._array: NDArray[Any] = expect(given, np.ndarray)
        if not self._array.flags.c_contiguous:
            raise ValueError("weights must be contiguous; use numpy.ascontiguousarray")
        if not self._array.dtype.isnative or _native.trt_from_dtype(dtype_code(self._array.dtype)) < 0:
            raise ValueError(f"weights cannot be {self._array.dtype}; convert them, for example to float32")

    @property
    def dtype(self) -> DataType:
        return from_code(dtype_code(self._array.dtype))

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    def numpy(self) -> NDArray[Any]:
        return self._array.reshape(-1)

    def __len__(self) -> int:
        return self.size


def weights_array(weights: Weights | NDArray[Any] | None) -> NDArray[Any]:
    """Takes what TensorRT converts to Weights, and also arrays that are strided or float64."""
    if isinstance(weights, np.ndarray):
        weights = Weights(np.asarray(weights, np.float32 if weights.dtype == np.float64 else None, order="C"))
    return expect(Weights() if weights is None else weights, Weights).numpy()


class IHostMemory(bytearray, Scoped):
    """The bytes of a serialized engine or cache. The library can fill a bytearray in place, which saves a copy."""

    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<ingotrt.IHostMemory of {len(self)} bytes>"

    __str__ = __repr__

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(bytes(self))
