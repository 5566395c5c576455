"""What an engine costs on a GPU besides its runs: a second build, a load, an enqueue, and its activations."""

import logging
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TypeVar
from unittest import mock

import numpy as np

import ingotrt

from . import call_overhead
from .results import markdown_table
from .workloads import Case

LOADS = 5
ENQUEUE_ROUNDS = 7
Result = TypeVar("Result")


@dataclass(frozen=True)
class Overheads:
    name: str
    batch: int
    warm_build_seconds: float
    load_ms: float
    enqueue_us: list[float]  # from C, then by execute_async_v3 and Engine.run; none if a run has to wait for its shapes
    activation_bytes: int
    live_bytes: int


def _timed(action: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return action(), time.perf_counter() - start


@contextmanager
def _verbose_messages() -> Iterator[list[logging.LogRecord]]:
    logger, handler = logging.getLogger("ingotrt"), BufferingHandler(1 << 20)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield handler.buffer
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)


def measure(case: Case, cache: Path, enqueue_from_c_us: float) -> Overheads:
    """`cache` is the cache folder that the ingot command filled when it built this case."""
    import torch

    torch.zeros(1, device="cuda")  # starts CUDA
    half, shapes = {"*": np.float16}, {name: x.shape for name, x in case.inputs.items()}
    with mock.patch.dict(os.environ, INGOT_CACHE_DIR=str(cache)), _verbose_messages() as records:
        engine, warm = _timed(
            lambda: ingotrt.build(case.model, fp16=True, shapes=shapes, input_types=half, output_types=half)
        )
    messages = "\n".join(record.getMessage() for record in records)
    activations, live = map(int, re.findall(r"activations take (\d+) bytes, .* take (\d+)", messages)[0])
    file = cache / "model.engine"
    engine.save(file)
    with mock.patch.dict(os.environ, INGOT_CACHE_DIR=""):
        loads = [_timed(lambda: ingotrt.load(file)) for _ in range(LOADS)]
    enqueue = []
    if "boxes" not in case.expected:
        enqueue = [enqueue_from_c_us, *call_overhead.on_gpu(engine, file.read_bytes(), shapes, ENQUEUE_ROUNDS).values()]
    load_ms = 1e3 * statistics.median(seconds for _, seconds in loads)
    return Overheads(case.name, case.batch, warm, load_ms, enqueue, activations, live)


def table(rows: list[Overheads]) -> str:
    enqueues = ["Enqueue from C, us", "execute_async_v3, us", "Engine.run, us"]
    lines = [["Workload", "Batch", "Warm build, s", "Load, ms", *enqueues, "Activations, MB", "Over the live set"]]
    for row in rows:
        times = [f"{row.warm_build_seconds:.2f}", f"{row.load_ms:.1f}"]
        times += [f"{us:.1f}" for us in row.enqueue_us] or ["-"] * len(enqueues)
        memory = [f"{row.activation_bytes / 1e6:.2f}", f"{row.activation_bytes / max(row.live_bytes, 1):.2f}x"]
        lines.append([row.name, str(row.batch), *times, *memory])
    return markdown_table(lines)
