"""What a CPU program costs besides its runs: the time from process start to a first result, and its peak memory.

Each program is started both as a native process (start/) and from Python (first_result.py).
"""

import compileall
import functools
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

import ingotrt

from .cpu import BOUND, DETECTOR_BOUND
from .results import INGOT, markdown_table
from .workloads import Case

HERE = Path(__file__).resolve().parent
ROUNDS = 11
BARE = "nothing"  # Python, NumPy and the inputs, which every program's figures from Python include
MB = 1e6
ENVIRONMENT = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: float


Costs = dict[str, Cost]  # by program
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Footprint:
    name: str
    model_bytes: int
    build: Cost  # Ingot's
    native: Costs
    python: Costs


def _package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if not spec or not spec.origin:
        raise SystemExit(f"{name} is not installed")
    return Path(spec.origin).parent


def _loaded_ingot_library() -> Path:
    paths = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return next(Path(path) for path in paths if Path(path).name.startswith("libingot.so"))


@functools.cache
def _programs_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@functools.cache
def _compile_native(program: str) -> Path:
    """Links the library that the program's Python package holds."""
    folder, sources = Path(_programs_folder().name), HERE / "start"
    flags: list[str | Path]
    if program == INGOT:
        library, flags = _loaded_ingot_library(), [sources / "ingot.c", "-I", HERE.parent / "include"]
    elif program == "onnxruntime":
        library = next(_package_folder(program).glob("capi/libonnxruntime.so.*"))
        (folder / "libonnxruntime.so.1").symlink_to(library)  # the wheel lacks the name that the loader asks for
        flags = [sources / "onnxruntime.c", f"-Wl,-rpath,{folder}"]
    else:
        library = next(_package_folder(program).glob("libs/libopenvino.so.*"))
        flags = [sources / "openvino.cpp", "-I", _package_folder(program) / "include", "-lstdc++"]
    command = ["cc", "-O1", sources / "main.c", *flags, library, f"-Wl,-rpath,{library.parent}", "-o", folder / program]
    subprocess.run(list(map(str, command)), check=True)
    return folder / program


def _native_command(program: str, threads: int, case: Case, folder: Path) -> Command:
    command: list[str | Path] = [
        _compile_native(program),
        folder / f"{program}.saved",
        str(threads),
        folder / f"{program}.result",
    ]
    for index, (name, x) in enumerate(case.inputs.items()):
        x.tofile(folder / f"input_{index}")
        command += [
            name,
            str(np_dtype_to_tensor_dtype(x.dtype)),
            "x".join(map(str, x.shape)),
            folder / f"input_{index}",
        ]
    return command


def _python_command(program: str, action: str, threads: int, case: Case, folder: Path) -> Command:
    files = case.model, folder / f"{program}.saved", folder / "inputs.npz"
    return [sys.executable, HERE / "first_result.py", program, action, str(threads), *files]


def _spawn(command: Command) -> Cost:
    words = list(map(str, command))
    start = time.monotonic()
    end, peak = subprocess.run(words, check=True, stdout=subprocess.PIPE, env=ENVIRONMENT).stdout.split()[-2:]
    return Cost(float(end) - start, float(peak))


def _take_turns(commands: dict[str, Command]) -> Costs:
    """A process inherits the memory that the one before it freed, so the order is reversed in every other round."""
    costs: dict[str, list[Cost]] = {program: [] for program in commands}
    first, *rest = commands
    for index in range(ROUNDS):
        for program in (first, *(rest[::-1] if index % 2 else rest)):
            costs[program].append(_spawn(commands[program]))
    return {
        program: Cost(statistics.median(cost.seconds for cost in found), max(cost.peak_bytes for cost in found))
        for program, found in costs.items()
    }


def _check_result(program: str, case: Case, folder: Path) -> None:
    name, expected = next(iter(case.expected.items()))
    result = np.fromfile(folder / f"{program}.result", np.float32).reshape(-1, *expected.shape[1:])
    error = Case(case.name, case.model, case.inputs, {name: expected}).error_of([result])
    if not error <= (DETECTOR_BOUND if name == "boxes" else BOUND):
        raise SystemExit(f"{program}'s first result for {case.name} is wrong: its error is {error:.1e}")


def measure(case: Case, peers: list[str], threads: int) -> Footprint:
    compileall.compile_dir(Path(ingotrt.__file__).parent, quiet=2)  # as pip has done for the peers
    programs = (INGOT, *peers)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "inputs.npz", **case.inputs)
        builds = {each: _spawn(_python_command(each, "save", threads, case, folder)) for each in programs}
        os.sync()  # so that no start competes with the writing of those files
        native = _take_turns({each: _native_command(each, threads, case, folder) for each in programs})
        for program in programs:
            _check_result(program, case, folder)
        python = _take_turns({each: _python_command(each, "run", threads, case, folder) for each in (*programs, BARE)})
    return Footprint(case.name, case.model.stat().st_size, builds[INGOT], native, python)


def _times(costs: Costs, peers: list[str], less: float = 0) -> list[str]:
    own, *others = times = [1e3 * (costs[program].seconds - less) for program in (INGOT, *peers)]
    return [*(f"{ms:.1f}" if ms < 100 else f"{ms:.0f}" for ms in times), f"{own / min(others):.2f}" if others else "-"]


def start_table(rows: list[Footprint], peers: list[str]) -> str:
    heading = ["Workload", *(f"{each}, ms" for each in (INGOT, *peers)), "Share"]
    return markdown_table([heading, *([row.name, *_times(row.native, peers)] for row in rows)])


def python_start_table(rows: list[Footprint], peers: list[str]) -> str:
    lines = [["Workload", "Python alone, ms", *(f"{each}, ms" for each in (INGOT, *peers)), "Share", "Without Python"]]
    for row in rows:
        bare = row.python[BARE].seconds
        lines.append([row.name, f"{1e3 * bare:.1f}", *_times(row.python, peers), _times(row.python, peers, bare)[-1]])
    return markdown_table(lines)


def memory_table(rows: list[Footprint], peers: list[str]) -> str:
    programs = (INGOT, *peers)
    lines = [["Workload", *(f"{each}, MB" for each in programs), "Ingot's build, MB", "2.5x weights + 200, MB"]]
    for row in rows:
        running = [
            f"{row.native[each].peak_bytes / MB:.0f} ({row.python[each].peak_bytes / MB:.0f})" for each in programs
        ]
        building = row.build.peak_bytes, 2.5 * row.model_bytes + 200 * MB
        lines.append([row.name, *running, *(f"{size / MB:.0f}" for size in building)])
    return markdown_table(lines)
