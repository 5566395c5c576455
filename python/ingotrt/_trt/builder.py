"""The builder, and what it is told: configs, optimization profiles and timing caches."""

from __future__ import annotations

import operator
from typing import Any

from .. import _native
from . import enums
from .base import Flags, ILogger, Object, OnlyInV8, Root, call_user, expect, logged
from .callbacks import BuildCallbacks, IInt8Calibrator, IProgressMonitor
from .enums import BuilderFlag, DeviceType, EngineCapability, MemoryPoolType
from .network import INetworkDefinition
from .runtime import ICudaEngine
from .values import Dims, IHostMemory, dims_of

_Range = tuple[str, bool, tuple[int, ...], tuple[int, ...], tuple[int, ...]]
_NO_LIMIT = 2**63 - 1


class IOptimizationProfile(Object):
    """The smallest, typical and largest shape of each dynamic input."""

    extra_memory_target = 1.0

    def __init__(self) -> None:
        self._ranges: dict[tuple[str, bool], _Range] = {}

    def _set(self, name: str, of_values: bool, *given: Any) -> None:
        low, typical, high = (tuple(map(operator.index, shape)) for shape in given)
        _native.trt_check_range((name, of_values, low, typical, high))
        self._ranges[name, of_values] = (name, of_values, low, typical, high)

    def _get(self, name: str, of_values: bool) -> tuple[tuple[int, ...], ...]:
        found = self._ranges.get((name, of_values))
        return found[2:] if found else ()

    def set_shape(self, input: str, min: Any, opt: Any, max: Any) -> None:
        """Raises RuntimeError unless min <= opt <= max."""
        self._set(input, False, min, opt, max)

    def get_shape(self, input: str) -> list[Dims]:
        return [dims_of(shape) for shape in self._get(input, False)]

    def set_shape_input(self, input: str, min: Any, opt: Any, max: Any) -> None:
        """Gives the range of an integer input's values, and so makes it a shape tensor, which lies on the host."""
        self._set(input, True, min, opt, max)

    def get_shape_input(self, input: str) -> list[list[int]]:
        return [list(values) for values in self._get(input, True)]


class ITimingCache(Object):
    """Kernel timings and code, which builds look in and add to. One cache can serve several devices."""

    def __init__(self, handle: _native.Handle, logger: ILogger) -> None:
        self._handle = handle
        self._logger = logger

    @logged(None)
    def serialize(self) -> IHostMemory:
        return IHostMemory(_native.cache_serialize(self._handle))

    @logged(False)
    def combine(self, input_cache: ITimingCache, ignore_mismatch: bool) -> bool:
        _native.cache_merge(self._handle, _native.cache_serialize(expect(input_cache, ITimingCache)._handle))
        return True

    @logged(False)
    def reset(self) -> bool:
        self._handle = _native.cache_create()
        return True


class IBuilderConfig(Object, Flags):
    """How to build. FP16, BF16 and INT8 permit a type, and do not force it."""

    flags = 1 << int(BuilderFlag.TF32)
    builder_optimization_level = 3
    avg_timing_iterations = 1  # 1 leaves it to Ingot
    int8_calibrator: IInt8Calibrator | None = None
    progress_monitor: IProgressMonitor | None = None
    default_device_type = DeviceType.GPU
    engine_capability = EngineCapability.STANDARD
    max_workspace_size: Any = OnlyInV8("set_memory_pool_limit")

    # These are kept, and have no effect.
    DLA_core = -1
    hardware_compatibility_level = enums.HardwareCompatibilityLevel.NONE
    max_aux_streams = -1
    profile_stream = 0
    profiling_verbosity = enums.ProfilingVerbosity.LAYER_NAMES_ONLY
    quantization_flags = 0

    def __init__(self, logger: ILogger) -> None:
        self._logger = logger
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._timing_cache: ITimingCache | None = None
        self._limits: dict[MemoryPoolType, int] = {}
        self._tactic_sources = 0
        self._features: dict[object, bool] = {}

    def reset(self) -> None:
        logger = self._logger
        vars(self).clear()
        IBuilderConfig.__init__(self, logger)

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        """Only WORKSPACE has an effect: it bounds the scratch memory of one kernel, in bytes."""
        if operator.index(pool_size) < 0:
            raise TypeError(f"a pool's size cannot be {pool_size}")
        self._limits[expect(pool, MemoryPoolType)] = pool_size

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int:
        return self._limits.get(pool, _NO_LIMIT)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(expect(profile, IOptimizationProfile))
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        """Its opt shapes are those of the calibrator's batches. The default is the first optimization profile."""
        self._calibration_profile = expect(profile, IOptimizationProfile)
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    @logged(None)
    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        """No bytes give an empty cache, and so do TensorRT's, with a warning."""
        handle = _native.trt_create_timing_cache(serialized_timing_cache, BuildCallbacks(self._logger))
        return ITimingCache(handle, self._logger)

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        self._timing_cache = expect(cache, ITimingCache)
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._timing_cache

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        """A bit for each TacticSource. CUBLAS_LT and CUDNN have an effect."""
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def set_preview_feature(self, feature: Any, enable: bool) -> None:
        self._features[feature] = enable

    def get_preview_feature(self, feature: Any) -> bool:
        return self._features.get(feature, False)

    def set_quantization_flag(self, flag: enums.QuantizationFlag) -> None:
        self.quantization_flags |= 1 << int(flag)

    def get_quantization_flag(self, flag: enums.QuantizationFlag) -> bool:
        return bool(self.quantization_flags >> int(flag) & 1)


class Builder(Root):
    """Compiles networks for the GPU, or for the CPU where there is none or ``INGOT_DEVICE=cpu`` is set."""

    platform_has_fast_fp16 = platform_has_fast_int8 = platform_has_tf32 = True
    num_DLA_cores = 0
    max_threads = 0
    """The threads of each context on the CPU; 0 is every core."""

    build_engine: Any = OnlyInV8("build_serialized_network")
    max_batch_size: Any = OnlyInV8("an optimization profile")

    _INT32_IO = False
    _STRONGLY_TYPED = 1 << int(enums.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    _CONFIG = IBuilderConfig
    _ENGINE = ICudaEngine

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, operator.index(flags))

    def create_builder_config(self) -> IBuilderConfig:
        return self._CONFIG(self._logger)

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def _build(self, network: INetworkDefinition, config: IBuilderConfig) -> _native.Handle:
        calibrator, cache = expect(config, IBuilderConfig).int8_calibrator, config._timing_cache
        settings = (
            config.flags,
            bool(expect(network, INetworkDefinition).flags & self._STRONGLY_TYPED),
            self._INT32_IO,
            config.default_device_type is DeviceType.DLA or config.engine_capability is EngineCapability.DLA_STANDALONE,
            config.engine_capability is EngineCapability.SAFETY,
            config.builder_optimization_level,
            self.max_threads,
            config._limits.get(MemoryPoolType.WORKSPACE, 0),
            config._tactic_sources,
            min(max(config.avg_timing_iterations, 1), 0xFFFF),
        )
        profiles = (*config._profiles, config._calibration_profile or IOptimizationProfile())
        ranges = tuple(tuple(profile._ranges.values()) for profile in profiles)
        algorithm = -1 if calibrator is None else int(call_user(calibrator, "get_algorithm") or 0)
        callbacks = BuildCallbacks(self._logger, config.progress_monitor, calibrator)
        return _native.trt_build(network._handle, callbacks, settings, ranges, cache and cache._handle, algorithm)

    @logged(None)
    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory:
        """The engine's bytes, or None after logging why there is none."""
        return _native.trt_serialize(self._build(network, config), IHostMemory())

    @logged(None)
    def build_engine_with_config(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine:
        return self._ENGINE(self._build(network, config), self._logger)

    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        """Finds out by building it."""
        return self.build_engine_with_config(network, config) is not None
