"""The classes that programs subclass to be called back, and the adapters through which the library calls them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .base import ILogger, call_user
from .enums import CalibrationAlgoType, Severity
from .values import Dims, dims_of


class IProgressMonitor:
    """Follows a build. Phases nest, and the top one has no parent."""

    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        """Returning False cancels the build."""
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class IInt8Calibrator:
    """Supplies sample data from which a build finds int8 scales, or a cache of them."""

    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_algorithm(self) -> CalibrationAlgoType:
        return self._algorithm

    def get_batch_size(self) -> int:
        """Never called: the batch is part of the input's shape."""
        return 1

    def get_batch(self, names: list[str]) -> Sequence[int] | None:
        """A device address for each input that is named, or None when the data has ended."""
        raise NotImplementedError("a calibrator with no cache must define get_batch(names)")

    def read_calibration_cache(self) -> Any:
        """The bytes of a cache, which then replaces calibration, or None."""
        return None

    def write_calibration_cache(self, cache: memoryview) -> None:
        pass


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8MinMaxCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.LEGACY_CALIBRATION


class IOutputAllocator:
    """Supplies the memory of an output once its size is known."""

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int | None:
        raise NotImplementedError("an output allocator must define reallocate_output or reallocate_output_async")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int | None:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IProfiler:
    """Is told each fused layer's time after a run."""

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise NotImplementedError("a profiler must define report_layer_time(layer_name, ms)")


class Profiler(IProfiler):
    """Prints each layer's time."""

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IStreamReader:
    """A source of a serialized engine."""

    def read(self, size: int) -> bytes:
        """Up to `size` bytes, and none at the end."""
        raise NotImplementedError("a stream reader must define read(size)")


@dataclass
class BuildCallbacks:
    logger: ILogger
    monitor: IProgressMonitor | None = None
    calibrator: IInt8Calibrator | None = None
    cache: bytes | None = None  # the library reads it in place

    def log(self, severity: int, text: str) -> None:
        call_user(self.logger, "log", Severity(severity), text)

    def phase_start(self, phase: str, parent: str | None, step_count: int) -> None:
        if self.monitor is not None:
            call_user(self.monitor, "phase_start", phase, parent, step_count)

    def step_complete(self, phase: str, step: int) -> object:
        return self.monitor is None or call_user(self.monitor, "step_complete", phase, step)

    def phase_finish(self, phase: str) -> None:
        if self.monitor is not None:
            call_user(self.monitor, "phase_finish", phase)

    def read_cache(self) -> bytes | None:
        cache = call_user(self.calibrator, "read_calibration_cache")
        self.cache = None if cache is None else bytes(memoryview(cache))
        return self.cache

    def get_batch(self, names: list[str]) -> list[int]:
        batch = call_user(self.calibrator, "get_batch", names.copy())
        addresses = [] if batch is None else list(batch)
        if addresses and len(addresses) != len(names):
            raise ValueError(f"get_batch must give an address for each of {names}, but gave {len(addresses)}")
        return addresses

    def write_cache(self, cache: bytes) -> None:
        call_user(self.calibrator, "write_calibration_cache", memoryview(cache))


@dataclass
class AllocatorCallbacks:
    allocator: IOutputAllocator

    def reallocate(self, name: str, memory: int, size: int, alignment: int, stream: int) -> object:
        return call_user(self.allocator, "reallocate_output_async", name, memory, size, alignment, stream)

    def notify_shape(self, name: str, shape: tuple[int, ...]) -> None:
        call_user(self.allocator, "notify_shape", name, dims_of(shape))


@dataclass
class ProfilerCallbacks:
    profiler: IProfiler

    def report_time(self, name: str, ms: float) -> None:
        call_user(self.profiler, "report_layer_time", name, ms)
