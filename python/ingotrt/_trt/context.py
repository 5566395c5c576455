"""Execution contexts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .. import _native
from .base import Object, OnlyInV8, expect, logged
from .callbacks import AllocatorCallbacks, IOutputAllocator, IProfiler, ProfilerCallbacks
from .values import Dims, dims_of

if TYPE_CHECKING:
    from .runtime import ICudaEngine

_INVALID = dims_of(None)


class IExecutionContext(Object):
    """The shapes, addresses and scratch memory of one run at a time.

    Addresses and streams are ints. They are the GPU's, or host addresses where the engine runs on the CPU.
    """

    name = ""
    profiler: IProfiler | None = None
    """If it is set, each run waits, and reports the time of each fused layer."""

    # These are kept, and have no effect.
    debug_sync = False
    enqueue_emits_profile = True
    temporary_allocator: Any = None

    execute: Any = OnlyInV8("execute_v2")
    execute_async: Any = OnlyInV8("execute_async_v3")
    execute_async_v2: Any = OnlyInV8("set_tensor_address and execute_async_v3")
    get_binding_shape: Any = OnlyInV8("get_tensor_shape")
    set_binding_shape: Any = OnlyInV8("set_input_shape")
    set_shape_input: Any = OnlyInV8("set_tensor_address with a host address")

    def __init__(self, engine: ICudaEngine) -> None:
        self._engine = engine
        self._logger = engine._logger
        self._handle = _native.context_create(engine._handle)
        self._allocators: dict[int, AllocatorCallbacks | None] = {}
        self._profile = 0
        self._input_consumed = 0

    @property
    def engine(self) -> ICudaEngine:
        return self._engine

    @property
    def active_optimization_profile(self) -> int:
        return self._profile

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        """Raises RuntimeError if there is no such profile. Contexts may share one."""
        _native.context_set_profile(self._handle, profile_index)
        self._profile = profile_index
        return True

    @logged(False)
    def set_input_shape(self, name: str, shape: Any) -> bool:
        _native.context_set_shape(self._handle, self._engine._find(name), shape, False)
        return True

    @logged(_INVALID)
    def get_tensor_shape(self, name: str) -> Dims:
        """A dimension is -1 while input shapes are unset, or if it depends on data that has not been run."""
        return dims_of(_native.context_shape(self._handle, self._engine._find(name), False))

    @logged(_INVALID)
    def get_tensor_strides(self, name: str) -> Dims:
        return dims_of(_native.context_shape(self._handle, self._engine._find(name), True))

    @logged(-1)
    def get_max_output_size(self, name: str) -> int:
        """An upper bound in bytes, for the input shapes that are set."""
        return _native.context_max_bytes(self._handle, self._engine._find(name))

    def _unspecified(self) -> list[str]:
        inputs = range(self._engine._input_count)
        return [self._engine._names[i] for i in inputs if not _native.context_state(self._handle, i)[0]]

    @property
    def all_binding_shapes_specified(self) -> bool:
        return all(self._engine.is_shape_inference_io(name) for name in self._unspecified())

    @property
    def all_shape_inputs_specified(self) -> bool:
        return not any(self._engine.is_shape_inference_io(name) for name in self._unspecified())

    def infer_shapes(self) -> list[str]:
        """The inputs that are still unspecified. Raises RuntimeError if the shapes that are set do not fit."""
        for index in range(self._engine.num_io_tensors):
            _native.context_shape(self._handle, index, False)
        return self._unspecified()

    @logged(False)
    def set_tensor_address(self, name: str, memory: int) -> bool:
        """The address stays set for later runs."""
        _native.context_set_address(self._handle, self._engine._find(name), memory)
        return True

    @logged(0)
    def get_tensor_address(self, name: str) -> int:
        return _native.context_state(self._handle, self._engine._find(name))[1]

    @logged(False)
    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        index = self._engine._find(name) % self._engine.num_io_tensors
        callbacks = None if output_allocator is None else AllocatorCallbacks(expect(output_allocator, IOutputAllocator))
        _native.context_set_allocator(self._handle, index, callbacks)
        self._allocators[index] = callbacks
        return True

    @logged(None)
    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        callbacks = self._allocators.get(self._engine._find(name))
        return callbacks.allocator if callbacks else None

    def set_input_consumed_event(self, event: int) -> bool:
        self._input_consumed = event
        return True

    def get_input_consumed_event(self) -> int:
        return self._input_consumed

    @logged(None)
    def set_device_memory(self, memory: int, size: int) -> None:
        """Gives the context scratch memory. It allocates its own if a run needs more."""
        _native.context_set_scratch(self._handle, memory, size)

    device_memory = property(fset=lambda self, memory: self.set_device_memory(memory, self.engine.device_memory_size))

    def update_device_memory_size_for_shapes(self) -> int:
        return self._engine.device_memory_size

    def _execute(self, stream: int, bindings: Sequence[int] | None, waits: bool, event: int | None = None) -> bool:
        profiler = None if self.profiler is None else ProfilerCallbacks(self.profiler)
        _native.context_execute(self._handle, stream, bindings, waits, event or self._input_consumed, profiler)
        return True

    @logged(False)
    def execute_async_v3(self, stream_handle: int) -> bool:
        """Queues a run on the stream. A fault in it, such as an index out of range, fails the next call."""
        return self._execute(stream_handle, None, False)

    @logged(False)
    def execute_v2(self, bindings: Sequence[int]) -> bool:
        """Runs and waits. It takes an address for each input and output, in the engine's order."""
        return self._execute(0, bindings, True)
