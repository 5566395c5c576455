"""Measures the host's time for one call from Python, on a model that does almost nothing.

    PYTHONPATH=build/python python bench/call_overhead.py [MODEL]

On the CPU, Engine.run is timed beside ONNX Runtime's run. On a GPU, which needs PyTorch, it is the time to queue a
run; there MODEL, if it is given, is an ONNX file with fixed shapes.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import onnx
import onnxruntime

import ingotrt

TINY = '<ir_version: 10, opset_import: ["": 20]> tiny (float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }'
ROUNDS = 200
CALLS = 20  # few enough that a GPU's queue never fills


def report(calls: dict[str, Callable[[], object]], settle: Callable[[], object] = lambda: None) -> None:
    """The calls take turns, so that they share the machine's moods."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            settle()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            times[name].append((time.perf_counter() - start) / CALLS)
    for name, seconds in times.items():
        print(f"{name:40} {1e6 * statistics.median(seconds):6.2f} us")


def on_cpu(model: bytes) -> None:
    engine = ingotrt.build(model, device="cpu")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    feeds = {"x": np.ones((1, 8), np.float32)}
    report({"CPU: Engine.run": lambda: engine.run(feeds), "CPU: ONNX Runtime's run": lambda: session.run(None, feeds)})


def on_gpu(model: bytes | str) -> None:
    import torch

    engine = ingotrt.build(model, fp16=True, optimization_level=0)
    loaded = ingotrt.Runtime(ingotrt.Logger()).deserialize_cuda_engine(engine.serialize())
    context = loaded.create_execution_context() if loaded else None
    assert context
    tensors = {
        tensor.name: torch.zeros(tensor.shape or (), dtype=getattr(torch, tensor.dtype.name), device="cuda")
        for tensor in engine.inputs + engine.outputs
    }
    for name, tensor in tensors.items():
        context.set_tensor_address(name, tensor.data_ptr())
    feeds = {tensor.name: tensors[tensor.name] for tensor in engine.inputs}
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        handle = stream.cuda_stream
        calls: dict[str, Callable[[], object]] = {
            "GPU: execute_async_v3": lambda: context.execute_async_v3(handle),
            "GPU: Engine.run on PyTorch tensors": lambda: engine.run(feeds),
        }
        report(calls, stream.synchronize)


if __name__ == "__main__":
    tiny = onnx.parser.parse_model(TINY).SerializeToString()
    on_cpu(tiny)
    if not ingotrt.describe_device().is_host:
        on_gpu(sys.argv[1] if sys.argv[1:] else tiny)
