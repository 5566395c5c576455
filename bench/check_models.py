"""Compares Ingot's results and speed with ONNX Runtime's on the models that export_models.py wrote.

Every run of a model goes through one engine, in order. The error is the worst relative L2 error of any output, and the
times are for the first run. The spread is that error between ONNX Runtime's own results with and without its
optimiser: where a model quantises its activations, rounding alone makes it large. The exit status is 1 if a model
fails, or an error is over both the bound and three times the spread.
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


def worst_error(got: list[list[Any]], wanted: list[list[Any]]) -> float:
    return max(relative_error(*pair) for run in zip(got, wanted, strict=True) for pair in zip(*run, strict=True))


def open_session(folder: Path, threads: int, optimize: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])


def check(folder: Path, arguments: argparse.Namespace) -> bool:
    session, plain = (open_session(folder, arguments.threads, optimize) for optimize in (True, False))
    start = time.perf_counter()
    engine = ingotrt.build(folder / "model.onnx", device=arguments.device, threads=arguments.threads, tf32=False)
    build_seconds = time.perf_counter() - start

    names = [each.name for each in session.get_inputs()]
    files = [np.load(path) for path in sorted(folder.glob("inputs*.npz"), key=lambda path: (len(path.name), path.name))]
    runs = [{name: file[name] for name in names} for file in files]
    wanted = [session.run(None, feeds) for feeds in runs]
    error = worst_error([list(engine.run(feeds).values()) for feeds in runs], wanted)
    spread = worst_error([plain.run(None, feeds) for feeds in runs], wanted)
    is_right = bool(error <= max(arguments.bound, 3 * spread))
    times = [
        (seconds_for(lambda: engine.run(runs[0])), seconds_for(lambda: session.run(None, runs[0])))
        for _ in range(arguments.repeats)
    ]
    ours, theirs = (1e3 * min(column) for column in zip(*times, strict=True))
    print(
        f"{folder.name:26}{error:9.1e}{spread:9.1e}{len(engine.steps):7}{build_seconds:9.2f}{ours:10.2f}{theirs:10.2f}"
        f"{theirs / ours:8.2f}{'' if is_right else '  WRONG'}",
        flush=True,
    )
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="a model's folder, or a folder of them")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=0, help="for both programs; 0 is every core")
    parser.add_argument("--repeats", type=int, default=5, help="timed runs, of which the fastest counts")
    parser.add_argument("--bound", type=float, default=1e-4)
    arguments = parser.parse_args()
    print(
        f"{'model':26}{'error':>9}{'spread':>9}{'steps':>7}{'build, s':>9}{'Ingot, ms':>10}{'ORT, ms':>10}{'ratio':>8}"
    )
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
