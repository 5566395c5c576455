"""Descriptions of devices, of an engine's inputs and outputs, and of its steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._dtypes import NAMES, STRING, numpy_dtype


@dataclass(frozen=True)
class DeviceInfo:
    """Where an engine runs. ``gpu_index`` is -1 unless it is a GPU that is present."""

    name: str
    is_host: bool
    can_run: bool
    gpu_index: int
    memory_bytes: int


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A dynamic dimension is -1, and ``shape`` is None if even the rank is not known."""

    name: str
    dtype_code: int
    shape: tuple[int, ...] | None
    dim_names: Sequence[str | None]
    is_sequence: bool
    is_optional: bool
    is_shape_tensor: bool
    layout: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.dtype_code)

    def __repr__(self) -> str:
        named = zip(self.dim_names, self.shape or (), strict=True)
        dims = ", ".join(str(size) if size >= 0 else name or "?" for name, size in named)
        element = "string" if self.dtype_code == STRING else NAMES.get(self.dtype_code, "?")
        tensor = f"{element}[{'...' if self.shape is None else dims}]"
        return f"{self.name}: {'optional ' * self.is_optional}{'sequence of ' * self.is_sequence}{tensor}"


@dataclass(frozen=True)
class Step:
    """What runs as a unit: one or more of the model's nodes, fused into ``kernel``."""

    name: str
    kind: str
    kernel: str
    inputs: str
    outputs: str
    flops: float
    bytes: float
    ms: float
