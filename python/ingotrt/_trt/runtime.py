"""The runtime, its engines, and their inspector."""

from __future__ import annotations

from typing import Any

from .. import _native
from .._errors import InvalidArgumentError
from .._info import TensorInfo
from . import enums
from .base import ILogger, Object, OnlyInV8, Root, expect, logged
from .callbacks import BuildCallbacks, IStreamReader
from .context import IExecutionContext
from .enums import DataType, LayerInformationFormat, TensorFormat, TensorIOMode, TensorLocation
from .values import Dims, IHostMemory, dims_of, from_code

_READ_SIZE = 1 << 24


class ICudaEngine(Object):
    """A compiled network. Its tensors are the inputs, then the outputs, each in the model's order."""

    # Any engine can be refitted and described in full, and runs on any GPU.
    refittable = True
    profiling_verbosity = enums.ProfilingVerbosity.DETAILED
    engine_capability = enums.EngineCapability.STANDARD
    hardware_compatibility_level = enums.HardwareCompatibilityLevel.NONE
    has_implicit_batch_dimension = False
    num_aux_streams = streamable_weights_size = 0

    binding_is_input: Any = OnlyInV8("get_tensor_mode")
    get_binding_dtype: Any = OnlyInV8("get_tensor_dtype")
    get_binding_index: Any = OnlyInV8("the tensor's name")
    get_binding_name: Any = OnlyInV8("get_tensor_name")
    get_binding_shape: Any = OnlyInV8("get_tensor_shape")
    get_profile_shape: Any = OnlyInV8("get_tensor_profile_shape")
    max_batch_size: Any = OnlyInV8("get_tensor_profile_shape")
    num_bindings: Any = OnlyInV8("num_io_tensors")

    _CONTEXT = IExecutionContext

    def __init__(self, handle: _native.Handle, logger: ILogger) -> None:
        self._handle = handle
        self._logger = logger
        bindings, self._name, *counts = _native.trt_describe(handle)
        self._tensor_count, self._input_count, self._profile_count, self._step_count, self._scratch_bytes = counts
        self._bindings = [TensorInfo(*fields) for fields, _, _ in bindings]
        self._vectors = [(axis, components) for _, axis, components in bindings]
        self._names = [binding.name for binding in self._bindings]

    def _find(self, name: str) -> int:
        return _native.trt_find(self._handle, name)

    def _tensor(self, name: str) -> TensorInfo:
        return self._bindings[self._find(name)]

    @property
    def name(self) -> str:
        return self._name

    @property
    def num_io_tensors(self) -> int:
        return self._tensor_count

    @property
    def num_layers(self) -> int:
        """After fusion."""
        return self._step_count

    @property
    def num_optimization_profiles(self) -> int:
        return self._profile_count

    @property
    def device_memory_size(self) -> int:
        """The scratch memory of a context, at the largest shapes."""
        return self._scratch_bytes

    device_memory_size_v2 = device_memory_size

    def get_device_memory_size_for_profile(self, profile_index: int) -> int:
        return self._scratch_bytes

    get_device_memory_size_for_profile_v2 = get_device_memory_size_for_profile

    def __getitem__(self, index: int) -> Any:
        return self._names[range(self._tensor_count)[index]]

    @logged(None)
    def get_tensor_name(self, index: int) -> str:
        if not 0 <= index < self._tensor_count:
            raise InvalidArgumentError(f"there is no tensor {index}: the engine has {self._tensor_count}")
        return self._names[index]

    @logged(TensorIOMode.NONE)
    def get_tensor_mode(self, name: str) -> TensorIOMode:
        return TensorIOMode.INPUT if self._find(name) % self._tensor_count < self._input_count else TensorIOMode.OUTPUT

    @logged(dims_of(None))
    def get_tensor_shape(self, name: str) -> Dims:
        return dims_of(self._tensor(name).shape)

    @logged(DataType.FLOAT)
    def get_tensor_dtype(self, name: str) -> DataType:
        tensor = self._tensor(name)
        if _native.trt_from_dtype(tensor.dtype_code) < 0:
            raise TypeError(f"TensorRT has no type for {tensor!r}; use ingotrt.load, or build it with ingotrt.Builder")
        return from_code(tensor.dtype_code)

    @logged(False)
    def is_shape_inference_io(self, name: str) -> bool:
        return self._tensor(name).is_shape_tensor

    def get_tensor_location(self, name: str) -> TensorLocation:
        return TensorLocation.HOST if self.is_shape_inference_io(name) else TensorLocation.DEVICE

    @logged(TensorFormat.LINEAR)
    def get_tensor_format(self, name: str, profile_index: int = 0) -> TensorFormat:
        return TensorFormat(self._tensor(name).layout)

    def get_tensor_format_desc(self, name: str, profile_index: int = 0) -> str:
        return f"{self.get_tensor_format(name).name} {self.get_tensor_dtype(name).name}"

    @logged(-1)
    def get_tensor_vectorized_dim(self, name: str, profile_index: int = 0) -> int:
        return self._vectors[self._find(name)][0]

    @logged(-1)
    def get_tensor_components_per_element(self, name: str, profile_index: int = 0) -> int:
        return self._vectors[self._find(name)][1]

    def get_tensor_bytes_per_component(self, name: str, profile_index: int = 0) -> int:
        return int(self.get_tensor_dtype(name).itemsize)

    @logged(None)
    def _range(self, name: str, profile: int, of_values: bool) -> tuple[tuple[int, ...], ...]:
        return _native.trt_profile_range(self._handle, profile, self._find(name), of_values)

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        """An input's min, opt and max shapes. A dimension that was given no range has a max of -1."""
        return [dims_of(shape) for shape in self._range(name, profile_index, False) or (None,) * 3]

    def get_tensor_profile_values(self, profile_index: int, name: str) -> list[list[int]]:
        return [list(values) for values in self._range(name, profile_index, True) or ()]

    @logged(None)
    def create_execution_context(
        self, strategy: enums.ExecutionContextAllocationStrategy = enums.ExecutionContextAllocationStrategy.STATIC
    ) -> IExecutionContext:
        """Whatever the strategy, scratch memory is allocated by the first run that needs it, unless it is given."""
        return self._CONTEXT(self)

    def create_execution_context_without_device_memory(self) -> IExecutionContext | None:
        return self.create_execution_context()

    def create_engine_inspector(self) -> EngineInspector:
        return EngineInspector(self)

    @logged(None)
    def serialize(self) -> IHostMemory:
        return _native.trt_serialize(self._handle, IHostMemory())


class EngineInspector(Object):
    """Describes the fused layers and their kernels."""

    execution_context: IExecutionContext | None = None

    def __init__(self, engine: ICudaEngine) -> None:
        self._handle = engine._handle
        self._logger = engine._logger

    @logged(None)
    def get_layer_information(self, layer_index: int, format: LayerInformationFormat) -> str:
        as_json = expect(format, LayerInformationFormat) is LayerInformationFormat.JSON
        return _native.trt_inspect(self._handle, layer_index, as_json)

    def get_engine_information(self, format: LayerInformationFormat) -> str | None:
        """As JSON, it has the keys "Layers" and "Bindings"."""
        return self.get_layer_information(-1, format)


class Runtime(Root):
    """Loads engines on the GPU, or on the CPU where there is none or ``INGOT_DEVICE=cpu`` is set."""

    max_threads = 0
    """The threads of each context on the CPU; 0 is every core."""

    # These are kept, and have no effect.
    DLA_core = -1
    num_DLA_cores = 0
    engine_host_code_allowed = False

    _ENGINE = ICudaEngine

    @logged(None)
    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine:
        """Takes any buffer or an IStreamReader. An engine built for another device is compiled again."""
        if isinstance(reader := serialized_engine, IStreamReader):
            serialized_engine = bytearray()
            while chunk := reader.read(_READ_SIZE):
                serialized_engine += chunk
        handle = _native.trt_deserialize(serialized_engine, BuildCallbacks(self._logger), self.max_threads)
        return self._ENGINE(handle, self._logger)


class IPluginRegistry:
    """Ingot's plugin operators are built in and found by their ONNX names, so no creator is ever registered."""

    @property
    def plugin_creator_list(self) -> list[Any]:
        return []

    all_creators = plugin_creator_list

    def get_plugin_creator(self, type: str, version: str, plugin_namespace: str = "") -> None:
        return None


def get_plugin_registry() -> IPluginRegistry:
    return IPluginRegistry()


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> bool:
    """There is nothing to load: Ingot's plugin operators are built in."""
    return True
