"""ONNX Runtime on the CPU, as the sweeps use it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any


def open_session(model: str | bytes | Path, threads: int = 1) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Samples:
    """What its quantiser calibrates on."""

    def __init__(self, samples: Iterable[dict[str, Any]]) -> None:
        self._rest = iter(samples)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._rest, None)
