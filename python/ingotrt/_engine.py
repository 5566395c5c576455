"""A compiled model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from . import _arrays, _gpu, _native
from ._dtypes import STRING
from ._errors import InvalidArgumentError
from ._info import DeviceInfo, Step, TensorInfo

Shape = tuple[int, ...]


class Engine:
    """A compiled model, made by :func:`build` or :func:`load`. It never changes, and threads may share it.

    Attributes:
        name: The name of the model's graph.
        inputs: The inputs, in the model's order.
        outputs: The outputs, in the model's order.
        device: Where it runs.
        built_by: The release of Ingot that built it.
        was_rebuilt: Whether loading had to compile it again, for another device or release.
        profile_count: How many sets of shape ranges it has.
        scratch_bytes: The memory that a run takes besides the weights, inputs and outputs.
    """

    def __init__(self, handle: _native.Handle, device: _native.Handle) -> None:
        self._handle = handle
        self.device = DeviceInfo(*_native.device_describe(device))
        described = _native.engine_describe(handle)
        self.name, self.built_by, self.was_rebuilt, fields, input_count, self.profile_count = described[:6]
        self.scratch_bytes = described[7]
        tensors = tuple(TensorInfo(*tensor) for tensor in fields)
        self.inputs, self.outputs = tensors[:input_count], tensors[input_count:]
        self._input_indices = {tensor.name: index for index, tensor in enumerate(self.inputs)}
        self._runner = _native.runner_create(handle, tuple(tensor.name for tensor in self.outputs))
        self._takes_addresses = self.device.gpu_index >= 0 and not any(
            t.is_sequence or t.is_optional or t.layout or t.dtype_code == STRING for t in tensors
        )
        # The type with which an array can go straight through. Types outside NumPy take the general way.
        self._direct = [(t.dtype if 0 < t.dtype_code < 14 and not t.is_sequence else None, t) for t in self.inputs]

    def run(
        self, inputs: Mapping[str, Any] | Sequence[Any] = (), *, stream: Any = None, profile: int = 0
    ) -> dict[str, Any]:
        """Runs the model and returns new outputs by name, in the model's order.

        Args:
            inputs: Tensors by name, or a list of them in the model's order. Each is a NumPy array or any DLPack
                tensor, of the input's element type. An ONNX sequence is a list, and an empty optional is None.
            stream: The CUDA stream for inputs that are on the GPU. The default is their library's current one.
            profile: Which of the engine's shape profiles to use.

        Returns:
            NumPy arrays. If an input is a PyTorch or CuPy tensor on the engine's GPU, the outputs are too, and the
            call only queues the work, as that library's own operations do.
        """
        values = _arrays.in_order(inputs, self._input_indices)
        library = _gpu.library_of(values, self.device.gpu_index) if self._takes_addresses else None
        if library is None:
            for index, (dtype, tensor) in enumerate(self._direct):
                value = values[index]
                if type(value) is not np.ndarray or value.dtype is not dtype or not value.flags.c_contiguous:
                    values[index] = _arrays.host_value(value, tensor)
            return _native.runner_run(self._runner, values, _arrays.empty, profile, None, False, False)
        current = library.stream()
        if stream is None or (handle := _gpu.stream_handle(stream)) == current:
            return self._run_on_gpu(library, values, current, profile)
        with library.use_stream(handle):
            return self._run_on_gpu(library, values, handle, profile)

    def _run_on_gpu(self, library: _gpu.Library, values: list[Any], stream: int, profile: int) -> dict[str, Any]:
        for index, tensor in enumerate(self.inputs):
            values[index] = library.bind(values[index], tensor, stream)
        return _native.runner_run(self._runner, values, library.empty, profile, stream, True, library.allocates)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the engine to a file. If that fails, a file that was there is left as it was."""
        _native.engine_save(self._handle, os.fsencode(path))

    def serialize(self) -> bytes:
        """The bytes that :meth:`save` writes, which :func:`load` also takes."""
        return _native.engine_serialize(self._handle)

    @property
    def steps(self) -> list[Step]:
        """The fused layers and the kernel that runs each, in order."""
        return [Step(*fields) for fields in _native.engine_steps(self._handle)]

    def shape_range(self, name: str, profile: int = 0) -> tuple[Shape, Shape, Shape]:
        """An input's smallest, typical and largest shape. A dimension with no upper bound has -1 there."""
        if name not in self._input_indices:
            raise InvalidArgumentError(f"the engine has no input {name!r}", f"its inputs are {self.inputs}")
        return _native.engine_range(self._handle, profile, self._input_indices[name])

    def __deepcopy__(self, memo: object) -> Engine:
        """It never changes, so a copy of a module that holds it can share it."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Engine cannot be pickled: pass the bytes of serialize() to ingotrt.load, or save it")

    def __copy__(self) -> Engine:
        return self

    def __repr__(self) -> str:
        return f"<ingotrt.Engine {list(self.inputs)} -> {list(self.outputs)} on {self.device.name}>"
