"""Prints one table of Ingot beside its peers on the device at hand, and checks every program's outputs."""

import argparse
import os
import sys
from pathlib import Path

import ingotrt

from . import cpu, gpu, results
from .workloads import WORKLOADS, load_case

ROOT = Path(__file__).resolve().parents[1]
MAIN_WORKLOADS = [name for name, workload in WORKLOADS.items() if workload.is_main]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "cases",
        nargs="*",
        metavar="WORKLOAD[:BATCH]",
        help=f"any of {', '.join(WORKLOADS)} (default: the first {len(MAIN_WORKLOADS)})",
    )
    add("--device", choices=("cpu", "gpu"), help="default: the GPU, if there is one")
    add("--peers", nargs="*", choices=(*cpu.PEERS, *gpu.PEERS), help="default: all of the device's")
    add("--models", type=Path, default=ROOT / "build/bench", help="the workloads' folders; missing ones are made")
    add("--ingot", type=Path, default=ROOT / "build/ingot", help="the command")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="on the CPU, for each program")
    add("--seconds", type=float, default=3, help="measuring time for each program and workload")
    add("--page", type=Path, help="the page to update (default: docs/performance.md, if nothing is left out)")
    arguments = parser.parse_args()

    arguments.device = arguments.device or ("gpu" if ingotrt.describe_device().gpu_index >= 0 else "cpu")
    known = list(cpu.PEERS if arguments.device == "cpu" else gpu.PEERS)
    if not arguments.cases and arguments.peers is None:
        arguments.page = arguments.page or ROOT / "docs/performance.md"
    arguments.peers = known if arguments.peers is None else arguments.peers
    if not set(arguments.peers) <= set(known):
        parser.error(f"the peers on the {arguments.device.upper()} are {', '.join(known)}")
    if not arguments.seconds > 0:
        parser.error("--seconds must be positive")
    for case in arguments.cases:
        name, _, batch = case.partition(":")
        if name not in WORKLOADS or (batch and not (batch.isdecimal() and int(batch) > 0)):
            parser.error(f"'{case}' is not a workload, or a workload and a batch size")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    on_gpu, peers = arguments.device == "gpu", arguments.peers
    setting = gpu.describe(peers) if on_gpu else cpu.describe(peers, arguments.threads)
    programs = [results.INGOT, *peers]
    rows = []
    for name, _, given in (case.partition(":") for case in arguments.cases or MAIN_WORKLOADS):
        for batch in [int(given)] if given else WORKLOADS[name].gpu_batches if on_gpu else [WORKLOADS[name].batch]:
            case = load_case(name, arguments.models, batch)
            if on_gpu:
                rows.append(gpu.measure(case, peers, arguments.ingot, arguments.seconds))
            else:
                rows.append(cpu.measure(case, peers, arguments.threads, arguments.seconds))
            print(f"{name}:{batch}", *(f"{each} {rows[-1].cell(each)}" for each in programs), sep="  ", flush=True)
    print(f"\n{setting}\n\n{results.table(rows, programs)}")
    if arguments.page:
        results.update_page(arguments.page, arguments.device, setting, rows, programs)
    return 0 if all(row.is_right(results.INGOT) for row in rows) else 1


sys.exit(main())
