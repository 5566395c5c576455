"""What a CPU program costs besides its runs: the time from process start to a first result, and its peak memory."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ingotrt

from .results import INGOT, markdown_table
from .workloads import Case

ROUNDS = 3
BARE = "nothing"  # Python, NumPy and the inputs, which every program's figures include
MB = 1e6


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: float


@dataclass(frozen=True)
class Footprint:
    name: str
    model_bytes: int
    build: Cost  # Ingot's
    starts: dict[str, Cost]  # by program


def _spawn(program: str, action: str, threads: int, model: Path, folder: Path) -> Cost:
    script, saved = Path(__file__).with_name("first_result.py"), folder / f"{program}.saved"
    command = [sys.executable, script, program, action, str(threads), model, saved, folder / "inputs.npz"]
    start = time.monotonic()
    end, peak = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout.split()[-2:]
    return Cost(float(end) - start, float(peak))


def measure(case: Case, peers: list[str], threads: int) -> Footprint:
    compileall.compile_dir(Path(ingotrt.__file__).parent, quiet=2)  # as pip has done for the peers
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "inputs.npz", **case.inputs)
        builds = {program: _spawn(program, "save", threads, case.model, folder) for program in (INGOT, *peers)}
        costs: dict[str, list[Cost]] = {program: [] for program in (BARE, *builds)}
        for _ in range(ROUNDS):
            for program, found in costs.items():
                found.append(_spawn(program, "run", threads, case.model, folder))
    starts = {
        program: Cost(statistics.median(cost.seconds for cost in found), max(cost.peak_bytes for cost in found))
        for program, found in costs.items()
    }
    return Footprint(case.name, case.model.stat().st_size, builds[INGOT], starts)


def start_table(rows: list[Footprint], peers: list[str]) -> str:
    programs = (BARE, INGOT, *peers)
    lines = [["Workload", "Python alone, ms", *(f"{each}, ms" for each in programs[1:]), "Share", "Without Python"]]
    for row in rows:
        bare, own, *others = times = [1e3 * row.starts[program].seconds for program in programs]
        shares = [f"{(own - less) / (min(others) - less):.2f}" if others else "-" for less in (0, bare)]
        lines.append([row.name, *(f"{ms:.0f}" for ms in times), *shares])
    return markdown_table(lines)


def memory_table(rows: list[Footprint], peers: list[str]) -> str:
    programs = (INGOT, *peers)
    lines = [["Workload", *(f"{each}, MB" for each in programs), "Ingot's build, MB", "2.5x weights + 200, MB"]]
    for row in rows:
        sizes = [*(row.starts[each].peak_bytes for each in programs), row.build.peak_bytes]
        lines.append([row.name, *(f"{size / MB:.0f}" for size in (*sizes, 2.5 * row.model_bytes + 200 * MB))])
    return markdown_table(lines)
