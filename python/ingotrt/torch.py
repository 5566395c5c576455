"""An engine as a ``torch.nn.Module``."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ._engine import Engine


class EngineModule(torch.nn.Module):
    """Takes the engine's inputs by position or by name, and gives its one output, or a tuple of them.

    Outputs are on the engine's GPU if an input is, and else on the CPU. They have no gradients.
    """

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.engine = engine

    def forward(self, *args: torch.Tensor, **kwargs: torch.Tensor) -> Any:
        names = [tensor.name for tensor in self.engine.inputs]
        if len(args) > len(names) or any(name in kwargs for name in names[: len(args)]):
            raise TypeError(f"the engine takes each of {names} once")
        outputs = self.engine.run(dict(zip(names, args, strict=False), **kwargs))
        results = tuple(_as_torch(output) for output in outputs.values())
        return results[0] if len(results) == 1 else results

    def extra_repr(self) -> str:
        return repr(self.engine)


def _as_torch(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_torch(item) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    # PyTorch cannot take the types of ml_dtypes from NumPy, so the bits go as integers.
    return torch.from_numpy(value.view(f"i{value.itemsize}")).view(getattr(torch, value.dtype.name))
