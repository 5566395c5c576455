"""Turns what a caller gives Engine.run into dense arrays of the right type, copying only where it must."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._dtypes import NAMES, STRING, numpy_dtype
from ._errors import InvalidArgumentError
from ._info import TensorInfo

if TYPE_CHECKING:
    from numpy.typing import NDArray

# DLPack's device types.
CPU, CUDA, PINNED = 1, 2, 3


def empty(shape: tuple[int, ...], code: int) -> NDArray[Any]:
    return np.empty(shape, numpy_dtype(code))


def wrong_type(tensor: TensorInfo, given: object) -> InvalidArgumentError:
    wanted = "strings" if tensor.dtype_code == STRING else NAMES[tensor.dtype_code]
    return InvalidArgumentError(f"input '{tensor.name}' must hold {wanted}, not {given}", f"convert it to {wanted}")


def require_type(tensor: TensorInfo, code: int) -> None:
    if code != tensor.dtype_code:
        raise wrong_type(tensor, NAMES.get(code, "a type that ONNX lacks"))


class _HostTensor:
    """A DLPack tensor in host memory, in a form that NumPy can view whatever its element type."""

    def __init__(self, capsule: object, tensor: TensorInfo) -> None:
        self.capsule = capsule
        address, code, shape, strides = _native.dlpack_describe(capsule)
        require_type(tensor, code)
        size = tensor.dtype.itemsize
        self.__array_interface__ = {
            "version": 3,
            "data": (address or id(self), True),  # an empty tensor has no address, but NumPy wants one
            "typestr": f"|V{size}",
            "shape": shape,
            "strides": strides and tuple(size * stride for stride in strides),
        }


def _from_dlpack(value: Any, tensor: TensorInfo) -> NDArray[Any]:
    if value.__dlpack_device__()[0] in (CPU, PINNED):
        capsule = value.__dlpack__()
    else:
        capsule = value.__dlpack__(dl_device=(CPU, 0), copy=True)
    return np.asarray(_HostTensor(capsule, tensor)).view(tensor.dtype)


def _from_torch(value: Any, tensor: TensorInfo) -> NDArray[Any]:
    """PyTorch exports neither a tensor that needs a gradient nor a lazy negation."""
    if value.requires_grad or not value.is_cpu or value.is_neg():
        value = value.detach().cpu().resolve_neg()
    try:
        array: NDArray[Any] = value.numpy()  # several times quicker than DLPack
    except TypeError:  # NumPy lacks the type
        return _from_dlpack(value, tensor)
    return array


def _from_literal(value: object, tensor: TensorInfo) -> NDArray[Any]:
    """Python's numbers have no width of their own, so they take the input's if it can hold them."""
    try:
        given = np.asarray(value)
    except ValueError:
        raise InvalidArgumentError(f"input '{tensor.name}' has rows of different lengths", "pad them") from None
    if given.dtype.kind not in "biufV":
        raise wrong_type(tensor, "these values")
    with np.errstate(all="ignore"):
        array = given.astype(tensor.dtype)
    if "float" in NAMES[tensor.dtype_code]:
        fits = np.array_equal(np.isfinite(given), np.isfinite(array))
    else:
        fits = np.array_equal(given, array)
    if not fits:
        raise wrong_type(tensor, "these values")
    return array


def host_array(value: Any, tensor: TensorInfo) -> NDArray[Any]:
    if tensor.dtype_code == STRING:
        return np.asarray(value, dtype=object)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        array = _from_torch(value, tensor)
    elif isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        array = _from_literal(value, tensor)
    elif hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        array = _from_dlpack(value, tensor)
    else:
        array = np.asarray(value)
    dtype = tensor.dtype
    if array.dtype != dtype and array.dtype.name != dtype.name:  # only the byte order may differ
        raise wrong_type(tensor, array.dtype.name if array.dtype != object else type(value).__name__)
    return np.asarray(array, dtype=dtype, order="C")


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
