"""Tensors that are already on the GPU: their addresses, their library's stream, and outputs from its allocator."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import sys
from collections.abc import Sequence
from typing import Any

from . import _arrays, _native
from ._dtypes import NAMES
from ._errors import UnsupportedError
from ._info import TensorInfo

_LEGACY_STREAM = 1  # DLPack's name for the default stream


class Library:
    """Any producer of DLPack tensors. Outputs come back as NumPy arrays. Threads and engines share an instance."""

    allocates = False

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu

    def stream(self) -> int:
        return 0

    def empty(self, shape: tuple[int, ...], code: int) -> object:
        return _arrays.empty(shape, code)

    def bind(self, value: Any, tensor: TensorInfo, stream: int) -> object:
        """The address, shape and owner of a dense tensor on this GPU, or else a host copy of it."""
        if tensor.is_shape_tensor or not is_on_gpu(value, self.gpu):
            return _arrays.host_value(value, tensor)
        capsule = value.__dlpack__(stream=stream or _LEGACY_STREAM)
        address, code, shape, strides = _native.dlpack_describe(capsule)
        _arrays.require_type(tensor, code)
        return _arrays.host_value(value, tensor) if strides else (address, shape, capsule)

    def use_stream(self, stream: int) -> Any:
        """A context manager under which this library works on the stream."""
        return contextlib.nullcontext()


@functools.lru_cache(maxsize=256)
def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    steps = itertools.accumulate((max(size, 1) for size in reversed(shape)), operator.mul, initial=1)
    return tuple(steps)[: len(shape)][::-1]


class Torch(Library):
    """Where PyTorch has the raw calls that its own compiled code makes, those are used: they take a third as long."""

    allocates = True

    def __init__(self, gpu: int) -> None:
        super().__init__(gpu)
        self.torch = torch = sys.modules["torch"]
        self.dtypes = {code: getattr(torch, name, None) for code, name in NAMES.items()}
        self.raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        self.raw_empty = None
        with contextlib.suppress(AttributeError):
            self.raw_device = torch._C._cuda_getDevice
            self.raw_empty = torch._C._dynamo.guards._empty_strided_cuda

    def stream(self) -> int:
        raw = self.raw_stream
        return int(raw(self.gpu) if raw else self.torch.cuda.current_stream(self.gpu).cuda_stream)

    def empty(self, shape: tuple[int, ...], code: int) -> object:
        dtype = self.dtypes[code]
        if dtype is None:
            raise UnsupportedError(
                f"PyTorch has no type {NAMES[code]} for an output", "give the inputs as NumPy arrays"
            )
        if self.raw_empty and self.raw_device() == self.gpu:
            output = self.raw_empty(shape, _dense_strides(shape), dtype)
        else:
            output = self.torch.empty(shape, dtype=dtype, device=self.gpu)
        return output, output.data_ptr()

    def bind(self, value: Any, tensor: TensorInfo, stream: int) -> object:
        if tensor.is_shape_tensor or not isinstance(value, self.torch.Tensor):
            return super().bind(value, tensor, stream)
        if value.dtype is not self.dtypes[tensor.dtype_code]:
            raise _arrays.wrong_type(tensor, value.dtype)
        if value.get_device() != self.gpu or not value.is_contiguous() or value.is_neg():
            value = value.detach().cuda(self.gpu).resolve_neg().contiguous()
        return value.data_ptr(), value.shape, value

    def use_stream(self, stream: int) -> Any:
        cuda = self.torch.cuda
        return cuda.stream(cuda.ExternalStream(stream, self.gpu) if stream else cuda.default_stream(self.gpu))


class CuPy(Library):
    allocates = True

    def __init__(self, gpu: int) -> None:
        super().__init__(gpu)
        self.cupy = sys.modules["cupy"]

    def stream(self) -> int:
        return int(self.cupy.cuda.get_current_stream(self.gpu).ptr)

    def empty(self, shape: tuple[int, ...], code: int) -> object:
        with self.cupy.cuda.Device(self.gpu):
            output = self.cupy.empty(shape, NAMES[code])
        return output, output.data.ptr

    def bind(self, value: Any, tensor: TensorInfo, stream: int) -> object:
        if isinstance(value, self.cupy.ndarray):
            value = value.get() if tensor.is_shape_tensor else self.cupy.asarray(value, order="C")
        return super().bind(value, tensor, stream)

    def use_stream(self, stream: int) -> Any:
        return self.cupy.cuda.ExternalStream(stream, self.gpu)


_torch_on, _cupy_on = functools.cache(Torch), functools.cache(CuPy)


def is_on_gpu(value: Any, gpu: int) -> bool:
    locate = getattr(value, "__dlpack_device__", None)
    return locate is not None and locate() == (_arrays.CUDA, gpu)


def library_of(values: Sequence[Any], gpu: int) -> Library | None:
    """The library of the first value that is on this GPU."""
    torch = sys.modules.get("torch")
    for value in values:
        if torch and isinstance(value, torch.Tensor):
            if value.is_cuda and value.get_device() == gpu:  # several times quicker than asking through DLPack
                return _torch_on(gpu)
        elif is_on_gpu(value, gpu):
            is_cupy = isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))
            return _cupy_on(gpu) if is_cupy else Library(gpu)
    return None


def stream_handle(stream: Any) -> int:
    """The CUDA handle of a stream of PyTorch, CuPy, pycuda or cuda-python, or of a plain int."""
    for name in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, name):
            return int(getattr(stream, name))
    return int(stream)
