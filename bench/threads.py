"""How the CPU's threads behave: their scaling, several contexts at once, and what they use between runs.

PYTHONPATH=build/python python -m bench.threads [WORKLOAD ...] [--threads 1 2 16]
"""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import cpu
from .results import INGOT, markdown_table
from .workloads import Case, load_case

PEER = "onnxruntime"
CONTEXTS = 4


def runs_a_second(runners: list[cpu.Runner], seconds: float) -> float:
    def count(run: cpu.Runner) -> int:
        runs = 0
        while time.perf_counter() < start + seconds:
            run()
            runs += 1
        return runs

    for run in runners:
        run()
    with ThreadPoolExecutor(len(runners)) as pool:
        start = time.perf_counter()
        return sum(pool.map(count, runners)) / (time.perf_counter() - start)


def idle_ms(run: cpu.Runner) -> float:
    """The processor time that the process uses in the 100 ms after a run."""
    run()
    start = time.process_time()
    time.sleep(0.1)
    return 1e3 * (time.process_time() - start)


def measure(case: Case, threads: int, seconds: float) -> list[str]:
    cells = [case.name, str(threads)]
    for prepare in (cpu.prepare_ingot, cpu.PEERS[PEER]):
        runners = [prepare(case, threads) for _ in range(CONTEXTS)]
        together = runs_a_second(runners, seconds)
        del runners[1:]
        cells += [f"{runs_a_second(runners, seconds):.0f}", f"{together:.0f}", f"{idle_ms(runners[0]):.1f}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["mobilenet_v3", "resnet50"])
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, 2, len(os.sched_getaffinity(0))}))
    parser.add_argument("--models", type=Path, default=Path("build/bench"))
    parser.add_argument("--seconds", type=float, default=1)
    arguments = parser.parse_args()
    headings = ("{}, runs/s", f"{CONTEXTS} contexts, runs/s", "Idle, ms")
    lines = [["Workload", "Threads", *(each.format(program) for program in (INGOT, PEER) for each in headings)]]
    for name in arguments.workloads:
        case = load_case(name, arguments.models)
        lines += [measure(case, threads, arguments.seconds) for threads in arguments.threads]
    print(markdown_table(lines))


if __name__ == "__main__":
    main()
