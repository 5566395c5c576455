"""Compares Ingot's results and speed with ONNX Runtime's on the models that export_models.py wrote.

Every run of a model goes through one engine, in order. The error is the worst relative L2 error of any output, and the
times are for the first run. The exit status is 1 if a model fails or an error is over the bound.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import ingotrt


def seconds_for(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def relative_error(got: Any, want: Any) -> float:
    if got.shape != want.shape:
        return float("inf")
    difference = np.linalg.norm(got.astype(np.float64) - want.astype(np.float64))
    return float(np.nan_to_num(difference / max(float(np.linalg.norm(want.astype(np.float64))), 1e-30), nan=np.inf))


def check(folder: Path, arguments: argparse.Namespace) -> bool:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    start = time.perf_counter()
    engine = ingotrt.build(folder / "model.onnx", device=arguments.device, threads=arguments.threads, tf32=False)
    build_seconds = time.perf_counter() - start

    names = [each.name for each in session.get_inputs()]
    files = [np.load(path) for path in sorted(folder.glob("inputs*.npz"), key=lambda path: (len(path.name), path.name))]
    runs = [{name: file[name] for name in names} for file in files]
    error = max(
        relative_error(got, want)
        for feeds in runs
        for got, want in zip(engine.run(feeds).values(), session.run(None, feeds), strict=True)
    )
    times = [
        (seconds_for(lambda: engine.run(runs[0])), seconds_for(lambda: session.run(None, runs[0])))
        for _ in range(arguments.repeats)
    ]
    ours, theirs = (1e3 * min(column) for column in zip(*times, strict=True))
    print(
        f"{folder.name:26}{error:9.1e}{len(engine.steps):7}{build_seconds:9.2f}{ours:10.2f}{theirs:10.2f}"
        f"{theirs / ours:8.2f}{'' if error <= arguments.bound else '  WRONG'}",
        flush=True,
    )
    return bool(error <= arguments.bound)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="a model's folder, or a folder of them")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=0, help="for both programs; 0 is every core")
    parser.add_argument("--repeats", type=int, default=5, help="timed runs, of which the fastest counts")
    parser.add_argument("--bound", type=float, default=1e-4)
    arguments = parser.parse_args()
    print(f"{'model':26}{'error':>9}{'steps':>7}{'build, s':>9}{'Ingot, ms':>10}{'ORT, ms':>10}{'ratio':>8}")
    passed = True
    for model in sorted(path for folder in arguments.folders for path in folder.rglob("model.onnx")):
        try:
            passed &= check(model.parent, arguments)
        except ingotrt.Error as error:
            print(f"{model.parent.name:26}FAILED: {error}", flush=True)
            passed = False
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
