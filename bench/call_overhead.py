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
Calls = dict[str, Callable[[], object]]
ROUNDS = 200
CALLS = 20  # few enough that a GPU's queue never fills


def microseconds(calls: Calls, settle: Callable[[], object] = lambda: None, rounds: int = ROUNDS) -> dict[str, float]:
    """The calls take turns, so that they share the machine's moods."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            settle()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            times[name].append((time.perf_counter() - start) / CALLS)
    settle()
    return {name: 1e6 * statistics.median(seconds) for name, seconds in times.items()}


def on_cpu(model: bytes) -> dict[str, float]:
    engine = ingotrt.build(model, device="cpu")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    feeds = {"x": np.ones((1, 8), np.float32)}
    return microseconds(
        {"CPU: Engine.run": lambda: engine.run(feeds), "CPU: ONNX Runtime's run": lambda: session.run(None, feeds)}
    )


def on_gpu(
    engine: ingotrt.Engine, saved: bytes, shapes: dict[str, tuple[int, ...]], rounds: int = ROUNDS
) -> dict[str, float]:
    """`saved` is the same engine, for TensorRT's classes to load. `shapes` has those of its dynamic inputs."""
    import torch

    loaded = ingotrt.Runtime(ingotrt.Logger()).deserialize_cuda_engine(saved)
    context = loaded.create_execution_context() if loaded else None
    assert context
    for name, shape in shapes.items():
        context.set_input_shape(name, shape)
    tensors = {
        tensor.name: torch.zeros(
            tuple(context.get_tensor_shape(tensor.name)), dtype=getattr(torch, tensor.dtype.name), device="cuda"
        )
        for tensor in engine.inputs + engine.outputs
    }
    for name, tensor in tensors.items():
        context.set_tensor_address(name, tensor.data_ptr())
    feeds = {tensor.name: tensors[tensor.name] for tensor in engine.inputs}
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        handle = stream.cuda_stream
        calls: Calls = {
            "GPU: execute_async_v3": lambda: context.execute_async_v3(handle),
            "GPU: Engine.run on PyTorch tensors": lambda: engine.run(feeds),
        }
        return microseconds(calls, stream.synchronize, rounds)


def main() -> None:
    tiny = onnx.parser.parse_model(TINY).SerializeToString()
    times = on_cpu(tiny)
    if not ingotrt.describe_device().is_host:
        engine = ingotrt.build(sys.argv[1] if sys.argv[1:] else tiny, fp16=True, optimization_level=0)
        times |= on_gpu(engine, engine.serialize(), {})
    for name, figure in times.items():
        print(f"{name:40} {figure:6.2f} us")


if __name__ == "__main__":
    main()
