"""Prints tables of Ingot beside its peers on the device at hand, and checks every program's outputs."""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ingotrt

from . import cpu, footprint, gpu, overheads, results
from .workloads import UNSEEN_SETS, WORKLOADS, export_if_missing, load_case

ROOT = Path(__file__).resolve().parents[1]
MAIN_WORKLOADS = [name for name, workload in WORKLOADS.items() if workload.is_main]
UNSEEN = [name for names in UNSEEN_SETS.values() for name in names]
CPU_TABLES = ("int8", "footprint", *UNSEEN_SETS)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "cases",
        nargs="*",
        metavar="WORKLOAD[:BATCH]",
        help=f"any of {', '.join(WORKLOADS)} (default: the first {len(MAIN_WORKLOADS)}); "
        f"on the CPU also {', '.join(UNSEEN)}",
    )
    add("--device", choices=("cpu", "gpu"), help="default: the GPU, if there is one")
    add("--peers", nargs="*", choices=(*cpu.PEERS, *gpu.PEERS), help="default: all of the device's")
    add("--also", nargs="*", choices=CPU_TABLES, help="further tables on the CPU (default: all, if no case is named)")
    add("--models", type=Path, default=ROOT / "build/bench", help="the workloads' folders; missing ones are made")
    add("--ingot", type=Path, default=ROOT / "build/ingot", help="the command")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="on the CPU, for each program")
    add("--seconds", type=float, default=3, help="measuring time for each program and workload")
    add(
        "--patience", type=float, default=900, help="seconds after which a GPU peer that is still compiling is left out"
    )
    add("--page", type=Path, help="the page to update (default: docs/performance.md, if nothing is left out)")
    arguments = parser.parse_intermixed_args()

    arguments.device = arguments.device or ("gpu" if ingotrt.describe_device().gpu_index >= 0 else "cpu")
    known = list(cpu.PEERS if arguments.device == "cpu" else gpu.PEERS)
    if not arguments.cases and arguments.peers is None:
        arguments.page = arguments.page or ROOT / "docs/performance.md"
    arguments.peers = known if arguments.peers is None else arguments.peers
    on_cpu = arguments.device == "cpu"
    if arguments.also is None:
        arguments.also = CPU_TABLES if on_cpu and not arguments.cases else ()
    if arguments.also and not on_cpu:
        parser.error("--also is for the CPU")
    if not set(arguments.peers) <= set(known):
        parser.error(f"the peers on the {arguments.device.upper()} are {', '.join(known)}")
    if not arguments.seconds > 0:
        parser.error("--seconds must be positive")
    for case in arguments.cases:
        if on_cpu and case in UNSEEN:
            continue
        name, _, batch = case.partition(":")
        if name not in WORKLOADS or (batch and not (batch.isdecimal() and int(batch) > 0)):
            parser.error(f"'{case}' is not a workload, or a workload and a batch size")
    return arguments


def chosen_cases(arguments: argparse.Namespace) -> list[tuple[str, int]]:
    cases: list[tuple[str, int]] = []
    for name, _, given in (case.partition(":") for case in arguments.cases or MAIN_WORKLOADS):
        if name in UNSEEN:
            cases.append((name, 0))
            continue
        usual = WORKLOADS[name].gpu_batches if arguments.device == "gpu" else (WORKLOADS[name].batch,)
        cases += [(name, batch) for batch in ((int(given),) if given else usual)]
    return list(dict.fromkeys(cases))


def measure_all(arguments: argparse.Namespace, costs: list[overheads.Overheads]) -> Iterator[results.Row]:
    cases, on_gpu = chosen_cases(arguments), arguments.device == "gpu"
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")) as exporter:
        exports = [exporter.submit(export_if_missing, name, arguments.models) for name in dict(cases)]
        if on_gpu:
            peers = gpu.time_peers(cases, arguments.peers, arguments.seconds, arguments.patience, exporter.shutdown)
    for export in exports:
        export.result()
    for name, batch in cases:
        case = load_case(name, arguments.models, batch or None)
        if on_gpu:
            yield gpu.measure(case, peers[name, batch], arguments.ingot, arguments.seconds, costs)
        else:
            yield cpu.measure(case, arguments.peers, arguments.threads, arguments.seconds)


def show(arguments: argparse.Namespace, section: str, title: str, table: str) -> None:
    print(f"\n{title}\n\n{table}", flush=True)
    if arguments.page:
        results.replace_section(arguments.page, section, table)


def measure_further(arguments: argparse.Namespace, table: str) -> list[results.Row]:
    """Shows one of CPU_TABLES, and returns the rows whose outputs were checked."""
    peers, threads = arguments.peers, arguments.threads
    chosen = [(name, 0) for name in UNSEEN_SETS[table]] if table in UNSEEN_SETS else chosen_cases(arguments)
    cases = (load_case(name, arguments.models, batch or None) for name, batch in chosen)
    if table == "footprint":
        costs = [footprint.measure(case, peers, threads) for case in cases]
        show(arguments, "cpu-start", "From process start to first result", footprint.start_table(costs, peers))
        show(arguments, "cpu-start-python", "The same, from Python", footprint.python_start_table(costs, peers))
        show(arguments, "cpu-memory", "Peak memory", footprint.memory_table(costs, peers))
        return []
    measure = cpu.measure_int8 if table == "int8" else cpu.measure
    rows = [measure(case, peers, threads, arguments.seconds) for case in cases]
    title = "INT8, from one Q/DQ file" if table == "int8" else f"Networks of the set {table}"
    show(arguments, f"cpu-{table}", title, results.table(rows, [results.INGOT, *peers]))
    return rows


def main() -> int:
    arguments = parse_arguments()
    peers = arguments.peers
    setting = gpu.describe(peers) if arguments.device == "gpu" else cpu.describe(peers, arguments.threads)
    programs = [results.INGOT, *peers]
    rows = []
    costs: list[overheads.Overheads] = []
    for row in measure_all(arguments, costs):
        rows.append(row)
        print(f"{row.name}:{row.batch}", *(f"{each} {row.cell(each)}" for each in programs), sep="  ", flush=True)
        # After each row, so that a run which is cut short keeps what it has measured.
        if arguments.page:
            results.update_page(arguments.page, arguments.device, setting, rows, programs)
        if arguments.page and costs:
            results.replace_section(arguments.page, "overheads", overheads.table(costs))
    print(f"\n{setting}\n\n{results.table(rows, programs)}")
    if costs:
        print(f"\n{overheads.table(costs)}")
    for table in arguments.also:
        rows += measure_further(arguments, table)
    return 0 if all(row.is_right(results.INGOT) for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
