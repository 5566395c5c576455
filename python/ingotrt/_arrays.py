"""Turns what a caller gives Engine.run into dense arrays of the right type, copying only where it must."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._dtypes import NAMES, STRING, numpy_dtype
from ._errors import InvalidArgumentError
from ._info import TensorInfo

# DLPack's device types.
CPU, CUDA, PINNED = 1, 2, 3


def empty(shape: tuple[int, ...], code: int) -> NDArray[Any]:
    return np.empty(shape, numpy_dtype(code))


def wrong_type(tensor: TensorInfo, given: object) -> InvalidArgumentError:
    wanted = "strings" if tensor.dtype_code == STRING else NAMES[tensor.dtype_code]
    return InvalidArgumentError(f"input '{tensor.name}' must hold {wanted}, not {given}", f"convert it to {wanted}")


class _HostTensor:
    """A DLPack tensor in host memory, in a form that NumPy can view whatever its element type."""

    def __init__(self, capsule: object, tensor: TensorInfo) -> None:
        self.capsule = capsule
        address, code, shape, strides = _native.dlpack_describe(capsule)
        if code != tensor.dtype_code:
            raise wrong_type(tensor, NAMES.get(code, "a type that ONNX lacks"))
        size = tensor.dtype.itemsize
        self.__array_interface__ = {
            "version": 3,
            "data": (address or id(self), True),  # an empty tensor has no address, but NumPy wants one
            "typestr": f"|V{size}",
            "shape": shape,
            "strides": strides and tuple(size * stride for stride in strides),
        }


def _from_dlpack(value: Any, tensor: TensorInfo) -> NDArray[Any]:
    if hasattr(value, "detach"):  # PyTorch exports neither a tensor that needs a gradient nor a lazy negation
        value = value.detach().cpu().resolve_neg()
    if value.__dlpack_device__()[0] in (CPU, PINNED):
        capsule = value.__dlpack__()
    else:
        capsule = value.__dlpack__(dl_device=(CPU, 0), copy=True)
    return np.asarray(_HostTensor(capsule, tensor)).view(tensor.dtype)


def _from_literal(value: object, tensor: TensorInfo) -> NDArray[Any]:
    """Python's numbers have no width of their own, so they take the input's if it can hold them."""
    array = np.asarray(value)
    if array.size and tensor.dtype.kind in "biu" and not np.array_equal(array, array.astype(tensor.dtype)):
        raise wrong_type(tensor, "these values")
    return array.astype(tensor.dtype)


def host_array(value: object, tensor: TensorInfo) -> NDArray[Any]:
    if tensor.dtype_code == STRING:
        return np.asarray(value, dtype=object)
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        array = _from_literal(value, tensor)
    elif hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        array = _from_dlpack(value, tensor)
    else:
        array = np.asarray(value)
    if array.dtype.name != tensor.dtype.name:
        raise wrong_type(tensor, array.dtype.name if array.dtype != object else type(value).__name__)
    return np.asarray(array, dtype=tensor.dtype, order="C")


def host_value(value: object, tensor: TensorInfo) -> NDArray[Any] | list[NDArray[Any]] | None:
    if value is None:
        if tensor.is_optional:
            return None
        raise InvalidArgumentError(f"input '{tensor.name}' is missing", f"give {tensor!r}")
    if not tensor.is_sequence:
        return host_array(value, tensor)
    if not isinstance(value, list | tuple):
        raise InvalidArgumentError(f"input '{tensor.name}' is a sequence", "give a list of arrays")
    return [host_array(item, tensor) for item in value]


def in_order(inputs: Mapping[str, Any] | Sequence[Any], names: Collection[str]) -> list[Any]:
    """A value for each name, which is None if a mapping has none."""
    if isinstance(inputs, (dict, Mapping)):
        for name in inputs:
            if name not in names:
                raise InvalidArgumentError(f"there is no input {name!r}", f"the inputs are {list(names)}")
        return list(map(inputs.get, names))
    if not isinstance(inputs, (list, tuple)):
        raise TypeError(f"inputs must be a dict or a list of arrays, not {type(inputs).__name__}")
    if len(inputs) != len(names):
        raise InvalidArgumentError(f"expected {len(names)} inputs, not {len(inputs)}", f"the inputs are {list(names)}")
    return list(inputs)
