"""What TensorRT 8.6 has and TensorRT 10 lacks: above all, tensors known by a binding index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _native
from .._errors import InvalidArgumentError
from . import builder, context, enums, runtime
from .base import logged
from .enums import DataType, Enumeration, MemoryPoolType, TensorFormat, TensorIOMode, TensorLocation
from .values import Dims

_FLAGS = {flag.name: flag.value for flag in enums.BuilderFlag}
BuilderFlag: Any = Enumeration(  # type: ignore[call-arg]
    "BuilderFlag", {**_FLAGS, "STRICT_TYPES": _FLAGS["PREFER_PRECISION_CONSTRAINTS"]}
)


class NetworkDefinitionCreationFlag(Enumeration):
    EXPLICIT_BATCH, EXPLICIT_PRECISION = range(2)


class IExecutionContext(context.IExecutionContext):
    @property
    def active_optimization_profile(self) -> int:
        return self._profile

    @active_optimization_profile.setter
    def active_optimization_profile(self, profile_index: int) -> None:
        self.set_optimization_profile_async(profile_index, 0)

    @logged(False)
    def set_binding_shape(self, binding: int, shape: Any) -> bool:
        _native.context_set_shape(self._handle, binding, shape, False)
        return True

    def get_binding_shape(self, binding: int) -> Dims:
        return self.get_tensor_shape(_name_of(self._engine, binding))

    def get_strides(self, binding: int) -> Dims:
        return self.get_tensor_strides(_name_of(self._engine, binding))

    @logged(False)
    def set_shape_input(self, binding: int, shape: Any) -> bool:
        _native.context_set_shape(self._handle, binding, shape, True)
        return True

    @logged(False)
    def execute_async_v2(self, bindings: Sequence[int], stream_handle: int, input_consumed: int | None = None) -> bool:
        return self._execute(stream_handle, bindings, False, input_consumed)

    def execute(self, batch_size: int = 1, bindings: Sequence[int] = ()) -> bool:
        """The batch is part of the input's shape, so `batch_size` has no effect."""
        return self.execute_v2(bindings)

    def execute_async(
        self, batch_size: int = 1, bindings: Sequence[int] = (), stream_handle: int = 0, input_consumed: Any = None
    ) -> bool:
        """The batch is part of the input's shape, so `batch_size` has no effect."""
        return self.execute_async_v2(bindings, stream_handle, input_consumed)


def _name_of(engine: runtime.ICudaEngine, binding: int | str) -> str:
    """A binding that does not exist gets a name that no tensor has, so that the error says what there is."""
    if isinstance(binding, str):
        return binding
    return engine._names[binding] if 0 <= binding < len(engine._names) else f"(binding {binding})"


class ICudaEngine(runtime.ICudaEngine):
    max_batch_size = 1
    _CONTEXT = IExecutionContext

    @property
    def num_bindings(self) -> int:
        return len(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, binding: int | str) -> Any:
        return self.get_binding_index(binding) if isinstance(binding, str) else self._names[binding]

    @logged(-1)
    def get_binding_index(self, name: str) -> int:
        return self._find(name)

    @logged(None)
    def get_binding_name(self, index: int) -> str:
        if not 0 <= index < len(self._names):
            raise InvalidArgumentError(f"there is no binding {index}: the engine has {len(self._names)}")
        return self._names[index]

    def binding_is_input(self, index: int | str) -> bool:
        return self.get_tensor_mode(_name_of(self, index)) is TensorIOMode.INPUT

    def get_binding_shape(self, index: int | str) -> Dims:
        return self.get_tensor_shape(_name_of(self, index))

    def get_binding_dtype(self, index: int | str) -> DataType:
        return self.get_tensor_dtype(_name_of(self, index))

    def get_binding_format(self, index: int) -> TensorFormat:
        return self.get_tensor_format(_name_of(self, index))

    def get_location(self, index: int | str) -> TensorLocation:
        return self.get_tensor_location(_name_of(self, index))

    def get_profile_shape(self, profile_index: int, binding: int | str) -> list[Dims]:
        return self.get_tensor_profile_shape(_name_of(self, binding), profile_index)

    def get_profile_shape_input(self, profile_index: int, binding: int | str) -> list[list[int]]:
        return self.get_tensor_profile_values(profile_index, _name_of(self, binding))

    def is_shape_binding(self, binding: int) -> bool:
        return self.is_shape_inference_io(_name_of(self, binding))

    def is_execution_binding(self, binding: int) -> bool:
        return not self.is_shape_binding(binding)


class IBuilderConfig(builder.IBuilderConfig):
    min_timing_iterations = 1

    @property
    def max_workspace_size(self) -> int:
        return self.get_memory_pool_limit(MemoryPoolType.WORKSPACE)

    @max_workspace_size.setter
    def max_workspace_size(self, size: int) -> None:
        self.set_memory_pool_limit(MemoryPoolType.WORKSPACE, size)


class Builder(builder.Builder):
    max_batch_size = 1
    build_engine = builder.Builder.build_engine_with_config

    _INT32_IO = True
    _STRONGLY_TYPED = 0
    _CONFIG = IBuilderConfig
    _ENGINE = ICudaEngine


class Runtime(runtime.Runtime):
    _ENGINE = ICudaEngine
