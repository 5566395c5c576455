"""Making engines: from an ONNX model, or from a saved engine."""

from __future__ import annotations

import os
import pathlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from . import _arrays, _native
from ._dtypes import dtype_code
from ._engine import Engine
from ._errors import Error, InvalidArgumentError
from ._info import DeviceInfo, TensorInfo

Path = str | os.PathLike[str]
Bytes = bytes | bytearray | memoryview
Progress = Callable[[str, int, int], bool | None]
# By input name: one shape, or the smallest, the typical and the largest.
Ranges = Mapping[str, Sequence[int] | Sequence[Sequence[int]]]
Samples = Iterable[Mapping[str, Any] | Sequence[Any]]

_METHODS = ("least_squares", "entropy", "min_max", "percentile")  # in the order of ingot_calibration
_WARNING, _INFO = 0, 1  # as in ing_log


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


def _log(severity: int, text: str) -> None:
    # A program that has not imported logging has not asked for more than warnings, and starts sooner without it.
    if severity == _WARNING or "logging" in sys.modules:
        import logging

        logging.getLogger("ingotrt").log((logging.WARNING, logging.INFO, logging.DEBUG)[severity], "%s", text)


class _Observer:
    def __init__(self, on_progress: Progress | None, dump: Callable[[str, str], object] | None = None) -> None:
        self.on_progress, self.dump = on_progress, dump

    def message(self, severity: int, text: str) -> None:
        _log(severity, text)

    def progress(self, phase: str, done: int, total: int) -> bool:
        return self.on_progress is None or self.on_progress(phase, done, total) is not False


def _open_device(device: str | int | None, threads: int) -> _native.Handle:
    """Also takes PyTorch's names: "cuda" and "cuda:1"."""
    name = None if device is None else str(device).removeprefix("cuda:")
    return _native.device_open("gpu" if name == "cuda" else name, threads)


def describe_device(device: str | int | None = None) -> DeviceInfo:
    """Describes a device, named as for :func:`build`. Raises an :class:`Error` if this machine lacks it."""
    return DeviceInfo(*_native.device_describe(_open_device(device, 0)))


def _set_ranges(options: _native.Handle, profile: int, ranges: Ranges, *, of_values: bool) -> None:
    for name, given in ranges.items():
        shapes: Sequence[Any] = given if len(given) and hasattr(given[0], "__len__") else (given,) * 3
        if len(shapes) != 3:
            raise InvalidArgumentError(f"input '{name}' has {len(shapes)} shapes", "give one, or (min, opt, max)")
        _native.options_set_range(options, profile, name, of_values, *shapes)


def _create_options(plugins: Path | Iterable[Path]) -> _native.Handle:
    options = _native.options_create()
    for path in [plugins] if isinstance(plugins, str | os.PathLike) else plugins:
        _native.options_load_plugin(options, os.fsencode(path))
    return options


def _read_model(model: Path | Bytes | ModelProto) -> _native.Handle:
    if isinstance(model, str | os.PathLike):
        return _native.model_open(os.fsencode(model))
    return _native.model_parse(model.SerializeToString() if hasattr(model, "SerializeToString") else model)


def _host_samples(model: _native.Handle, samples: Samples) -> Iterator[list[Any]]:
    inputs = [TensorInfo(*fields) for fields in _native.model_inputs(model)]
    for sample in samples:
        yield list(map(_arrays.host_value, _arrays.in_order(sample, [tensor.name for tensor in inputs]), inputs))


def calibrate(
    model: Path | Bytes | ModelProto, samples: Samples, method: str = "least_squares", percentile: float = 99.99
) -> bytes:
    """Finds int8 scales by running a model on samples, and gives them as a calibration cache in TensorRT's format.

    Args:
        model: As for :func:`build`.
        samples: Sets of inputs, each as for ``Engine.run``. They are read one at a time, and may differ in shape.
        method: How a tensor's range is chosen: "least_squares", "entropy", "min_max" or "percentile".
        percentile: The share of the elements that the last method's range holds.
    """
    if method not in _METHODS:
        raise InvalidArgumentError(f"there is no calibration method {method!r}", f"use one of {', '.join(_METHODS)}")
    source = _read_model(model)
    calibrator = _native.calibrator_create(source)
    for values in _host_samples(source, samples):
        _native.calibrator_add(calibrator, source, values)
    return _native.calibrator_write(calibrator, _METHODS.index(method), percentile)


def _tactic_bits(names: Iterable[str]) -> int:
    bits = {"cublaslt": 2, "cudnn": 4}
    try:
        return sum({bits[name.lower()] for name in ([names] if isinstance(names, str) else names)})
    except KeyError as error:
        raise InvalidArgumentError(f"there is no tactic source {error}", 'name "cublasLt" or "cudnn"') from None


def _save_cache(cache: _native.Handle, path: bytes) -> None:
    """The engine is worth more than the cache, so a failure is only logged."""
    try:
        _native.cache_load(cache, path)  # what other processes have added meanwhile
        _native.cache_save(cache, path)
    except Error as error:
        _log(_WARNING, f"the timing cache is not saved: {error}")


def build(
    model: Path | Bytes | ModelProto,
    *,
    device: str | int | None = None,
    threads: int = 0,
    target: str | None = None,
    fp16: bool = False,
    bf16: bool = False,
    tf32: bool = True,
    int8: bool = False,
    fp8: bool = False,
    calibration: Path | Bytes | None = None,
    max_error: float | None = None,
    samples: Samples = (),
    shapes: Ranges | None = None,
    profiles: Sequence[Ranges] = (),
    values: Ranges | None = None,
    input_types: Mapping[str, Any] | None = None,
    output_types: Mapping[str, Any] | None = None,
    node_precisions: Mapping[str, Any] | None = None,
    plugins: Path | Iterable[Path] = (),
    optimization_level: int = 3,
    workspace: int = 0,
    tactic_sources: Iterable[str] = (),
    timing_cache: Path | None = None,
    disk_cache: bool = True,
    progress: Progress | None = None,
    dump: Callable[[str, str], object] | None = None,
) -> Engine:
    """Compiles an ONNX model. Messages go to the ``logging`` logger named "ingotrt".

    Args:
        model: The path of an ONNX file, its bytes, or an ``onnx.ModelProto``.
        device: "cpu" or a GPU's index. The default is GPU 0, or the CPU where there is no NVIDIA GPU. "avx512",
            "avx2" and the like choose the CPU's instruction set, and "reference" is a slow, plain evaluator.
        threads: CPU threads for each run; 0 is every core that the process may use.
        target: A GPU that need not be present, such as "sm_90". The engine can be saved, but not run.
        fp16: Lets matrix operands and stored tensors be float16 on a GPU.
        bf16: Likewise for bfloat16.
        tf32: Lets a GPU round float32 matrix operands to TF32.
        int8: Lets tensors that have a scale be int8.
        fp8: Without ``int8``, lets layers whose input has a scale multiply in float8 (E4M3).
        calibration: The scales: a calibration cache from :func:`calibrate` or TensorRT, as bytes or a path.
        max_error: Widens the fewest layers needed to keep each output this close to float32's (relative L2).
        samples: The sets of inputs on which ``max_error`` is measured.
        shapes: For dynamic inputs, by name: a shape, or ``(min, opt, max)``. Without one, any size runs.
        profiles: Further sets of ``shapes``, which ``Engine.run`` chooses by number.
        values: For small integer inputs that decide shapes: their values, or ``(min, opt, max)``.
        input_types: The element types in which the engine takes inputs, by name. A name may hold one ``*``.
        output_types: Likewise for outputs.
        node_precisions: The floating-point types that nodes must work in, by name. A name may hold one ``*``.
        plugins: Libraries that add operators through Ingot's C plugin API.
        optimization_level: From 0, where no kernel is timed, to 5.
        workspace: The most scratch memory that one kernel may take, in bytes; 0 is no limit.
        tactic_sources: Libraries whose kernels are timed too, where they are installed: "cublasLt" and "cudnn".
        timing_cache: A file of kernel timings, which is read if it exists and then written.
        disk_cache: Whether to keep kernel timings and code in the user's cache folder.
        progress: Called as ``progress(phase, done, total)``. Returning False cancels the build.
        dump: Called as ``dump(name, text)`` with the IR after each pass, and with each kernel's source.
    """
    if target is not None and device is not None:
        raise InvalidArgumentError("both a device and a target were given", "leave out one of them")
    opened = _open_device(target or device, threads)
    options = _create_options(plugins)
    numbers = {"fp16": fp16, "bf16": bf16, "tf32": tf32, "int8": int8, "fp8": fp8, "disk_cache": disk_cache}
    for name, number in {**numbers, "optimization_level": optimization_level, "workspace": workspace}.items():
        _native.options_set(options, name, number)
    _native.options_set(options, "tactic_sources", _tactic_bits(tactic_sources))
    for index, ranges in enumerate([shapes, *profiles] if shapes else profiles or [{}]):
        _set_ranges(options, index, ranges, of_values=False)
        _set_ranges(options, index, values or {}, of_values=True)
    for role, types in (("input", input_types), ("output", output_types), ("node", node_precisions)):
        for name, dtype in (types or {}).items():
            _native.options_set_type(options, role, name, dtype_code(dtype))
    cache = _native.cache_create()
    if timing_cache is not None:
        _native.cache_load(cache, os.fsencode(timing_cache))
        _native.options_set_cache(options, cache)
    source = _read_model(model)
    if calibration is not None:
        scales = pathlib.Path(calibration).read_bytes() if isinstance(calibration, str | os.PathLike) else calibration
        _native.options_read_calibration(options, source, scales)
    if max_error is not None:
        flat = [value for sample in _host_samples(source, samples) for value in sample]
        widened = _native.options_limit_error(options, opened, source, _Observer(progress), flat, max_error)
        _log(_INFO, f"widened to stay within max_error: {widened or 'nothing'}")
    engine = Engine(_native.engine_build(opened, options, _Observer(progress, dump), source), opened)
    if timing_cache is not None:
        _save_cache(cache, os.fsencode(timing_cache))
    return engine


def load(
    engine: Path | Bytes,
    *,
    device: str | int | None = None,
    threads: int = 0,
    plugins: Path | Iterable[Path] = (),
    progress: Progress | None = None,
) -> Engine:
    """Loads a saved engine from its path or its bytes. The other arguments are those of :func:`build`.

    An engine that was built for another device, or by another release, is compiled again from the model inside it.
    """
    opened, options, observer = _open_device(device, threads), _create_options(plugins), _Observer(progress)
    if isinstance(engine, str | os.PathLike):
        return Engine(_native.engine_load(opened, options, observer, os.fsencode(engine)), opened)
    return Engine(_native.engine_deserialize(opened, options, observer, engine), opened)
