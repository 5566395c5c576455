"""Replacing an engine's weights."""

from __future__ import annotations

import os
from typing import Any

from numpy.typing import NDArray

from .. import _arrays, _native
from .._dtypes import dtype_code
from .._errors import InvalidArgumentError
from .base import ILogger, Object, expect, logged
from .enums import WeightsRole
from .network import ModelReader
from .runtime import ICudaEngine
from .values import weights_array


class Refitter(Object):
    """Replaces weights by name, or by layer and role. Those that are not given stay, so none is ever missing."""

    max_threads = 0

    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        self._engine = expect(engine, ICudaEngine)
        self._logger = expect(logger, ILogger)
        self._handle = _native.trt_refit_begin(engine._handle)
        listed = _native.network_list_weights(self._handle)
        self._indices = {name: index for index, (name, _, _) in enumerate(listed)}
        self._roles = [(layer, WeightsRole(role)) for _, layer, role in listed if layer]

    @property
    def logger(self) -> ILogger:
        return self._logger

    def get_all_weights(self) -> list[str]:
        return list(self._indices)

    def get_missing_weights(self) -> list[str]:
        return []

    def get_all(self) -> tuple[list[str], list[WeightsRole]]:
        return [layer for layer, _ in self._roles], [role for _, role in self._roles]

    def get_missing(self) -> tuple[list[str], list[WeightsRole]]:
        return [], []

    @logged(None)
    def get_named_weights(self, weights_name: str) -> NDArray[Any]:
        if weights_name not in self._indices:
            raise InvalidArgumentError(f"there are no weights called '{weights_name}'")
        return _native.network_weights(self._handle, self._indices[weights_name], _arrays.empty)

    @logged(False)
    def set_named_weights(self, name: str, weights: Any) -> bool:
        """The weights are in host memory, and are copied."""
        array = weights_array(weights)
        _native.network_set_value(self._handle, -1, name, array, dtype_code(array.dtype))
        return True

    @logged(False)
    def set_weights(self, layer_name: str, role: WeightsRole, weights: Any) -> bool:
        name = _native.trt_find_weights(self._handle, layer_name, int(expect(role, WeightsRole)))
        return self.set_named_weights(name, weights)

    @logged(False)
    def refit_cuda_engine(self) -> bool:
        """Compiles the engine again. Its contexts use the new weights from their next run on."""
        _native.trt_refit(self._handle, self._engine._handle)
        return True

    def refit_cuda_engine_async(self, stream_handle: int) -> bool:
        return self.refit_cuda_engine()


class OnnxParserRefitter(ModelReader):
    """Gives a refitter the weights of an ONNX model, which has the names and sizes of the engine's own."""

    def __init__(self, refitter: Refitter, logger: ILogger) -> None:
        super().__init__(expect(refitter, Refitter)._handle, logger, only_weights=True)

    def refit_from_bytes(self, model: Any, path: str | os.PathLike[str] | None = None) -> bool:
        return self._read(memoryview(model), path)

    def refit_from_file(self, model: str | os.PathLike[str]) -> bool:
        return self._read(None, model)
