"""Times each family of operators at two sizes: on the CPU beside ONNX Runtime, and on a GPU beside eager PyTorch.

Every output is checked against ONNX Runtime's.
"""

import argparse
import functools
import re
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import ingotrt

from .operator_cases import FAMILIES, Array, Case
from .reference import open_session
from .results import least_seconds, markdown_table

Call = Callable[[], Any]
SCALES = {"cpu": (1, 10), "gpu": (10, 100)}
ROUNDS = 3
BOUND = {"cpu": 1e-3, "gpu": 5e-3}
QUEUED_CALLS = 8
HEAD_START_CYCLES = 1_000_000


@dataclass
class Trial:
    own: Call
    peer: Call | None
    is_right: bool


def gpu_seconds(call: Call) -> float:
    """The calls queue up behind a kernel that only waits, so the host's time counts only where a call waits too."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(HEAD_START_CYCLES)
    start.record()
    for _ in range(QUEUED_CALLS):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / QUEUED_CALLS


def agrees(got: Array, want: Array, bound: float) -> bool:
    if got.shape != want.shape or want.dtype.kind == "O":
        return np.array_equal(got, want)
    return bool(np.linalg.norm(got.astype(float) - want) <= bound * np.linalg.norm(want.astype(float)))


def prepare(case: Case, scale: int, arguments: argparse.Namespace) -> Trial:
    arrays = case.arrays(scale)
    model, feeds = case.model(arrays), {name: array for name, array in arrays.items() if not name.isupper()}
    session = open_session(model, arguments.threads)
    engine = ingotrt.build(model, device="cpu" if arguments.device == "cpu" else 0, threads=arguments.threads)
    is_right = agrees(engine.run(feeds)["y"], session.run(None, feeds)[0], BOUND[arguments.device])
    if arguments.device == "cpu":
        return Trial(lambda: engine.run(feeds), lambda: session.run(None, feeds), is_right)

    eager, tensors = case.eager, {name: torch.from_numpy(array).cuda() for name, array in arrays.items()}
    wanted = list(tensors.values())[: eager.__code__.co_argcount if eager and eager.__name__ == "<lambda>" else None]
    on_gpu = {name: tensors[name] for name in feeds}
    return Trial(lambda: engine.run(on_gpu), (lambda: eager(*wanted)) if eager else None, is_right)


def measure(trial: Trial, timer: Callable[[Call], float]) -> list[float]:
    """Ingot's seconds, and the peer's if there is one. They take turns."""
    calls = [call for call in (trial.own, trial.peer) if call]
    return [min(times) for times in zip(*([timer(call) for call in calls] for _ in range(ROUNDS)), strict=True)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for families or cases")
    parser.add_argument("--device", choices=SCALES, default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="on the CPU, for each program")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    on_gpu, scales = arguments.device == "gpu", SCALES[arguments.device]
    torch.backends.cuda.matmul.allow_tf32 = True  # as Ingot does
    pattern = re.compile(arguments.pattern, re.IGNORECASE)
    summary, is_right = [["Family", "Cases", "Geometric mean", "Lowest", "Which"]], True
    print(
        f"{'':26}",
        *(f"{f'at scale {scale}: Ingot':>22} {'peer, us':>10} {'speed-up':>8}" for scale in scales),
        flush=True,
    )
    for family, cases in FAMILIES.items():
        chosen = [case for case in cases if pattern.search(f"{family}: {case.name}")]
        chosen = [case for case in chosen if not (on_gpu and case.name.startswith("String"))]
        with ThreadPoolExecutor(16 if on_gpu else 1) as pool:
            trials = {case.name: [pool.submit(prepare, case, scale, arguments) for scale in scales] for case in chosen}
        speedups = []
        for name, futures in trials.items():
            cells = []
            for future in futures:
                trial = future.result()
                own, *peer = measure(trial, gpu_seconds if on_gpu else functools.partial(least_seconds, budget=0.004))
                speedups += [(seconds / own, name) for seconds in peer]
                beside = f"{1e6 * peer[0]:10.1f} {peer[0] / own:7.2f}x" if peer else f"{'-':>10} {'-':>8}"
                cells.append(f"{'' if trial.is_right else '(wrong)':>11}{1e6 * own:11.1f} {beside}")
                is_right &= trial.is_right
            print(f"{name:26}", *cells, flush=True)
        if speedups:
            mean, (lowest, which) = statistics.geometric_mean(ratio for ratio, _ in speedups), min(speedups)
            summary.append([family, str(len(speedups)), f"{mean:.2f}x", f"{lowest:.2f}x", which])
    print(f"\n{markdown_table(summary)}")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
