"""Times one BERT engine for batches of 1 to 32 and lengths of 16 to 384 beside engines built for one shape each."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch

import ingotrt

from .workloads import create_network

LEAST, TYPICAL, MOST = (1, 16), (8, 128), (32, 384)
SHAPES = (TYPICAL, LEAST, (1, 128), (3, 200), (32, 48), MOST)


def export(path: Path) -> None:
    example = (torch.zeros(TYPICAL, dtype=torch.int64), torch.ones(TYPICAL, dtype=torch.int64))
    axes = {name: {0: "batch", 1: "length"} for name in ("ids", "mask")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            create_network("bert_base"), example, path, input_names=list(axes), dynamic_axes=axes, dynamo=False
        )


def flag(name: str, shape: tuple[int, int]) -> str:
    return f"--{name}=*:{shape[0]}x{shape[1]}"


def median_ms(command: Path, folder: Path, *flags: str) -> float:
    timing = ["--fp16", "--noDataTransfers", "--warmUp=50", "--duration=0.15", f"--exportTimes={folder}/times.json"]
    subprocess.run([command, *timing, *flags], check=True, stdout=subprocess.DEVNULL)
    return float(statistics.median(query["computeMs"] for query in json.loads((folder / "times.json").read_text())))


def new_shape_ms(path: Path) -> float:
    """How much longer the first run of a shape takes than a later one, as the median over some shapes."""
    engine = ingotrt.load(path)
    engine.run({name: np.ones(MOST, np.int64) for name in ("ids", "mask")})
    extra = []
    for length in range(17, 200, 9):
        feeds = {name: np.ones((2, length), np.int64) for name in ("ids", "mask")}
        seconds = []
        for _ in range(4):
            start = time.perf_counter()
            engine.run(feeds)
            seconds.append(time.perf_counter() - start)
        extra.append(1e3 * (seconds[0] - seconds[-1]))
    return statistics.median(extra)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.dynamic_shapes", description=__doc__)
    parser.add_argument("--ingot", type=Path, default=Path("build/ingot"), help="the command")
    parser.add_argument("--model", type=Path, default=Path("build/bert_dynamic.onnx"), help="exported if it is missing")
    arguments = parser.parse_args()
    if not arguments.model.exists():
        export(arguments.model)
    with tempfile.TemporaryDirectory() as scratch:
        folder, source = Path(scratch), f"--onnx={arguments.model}"
        ranges = flag("minShapes", LEAST), flag("optShapes", TYPICAL), flag("maxShapes", MOST)
        median_ms(arguments.ingot, folder, source, *ranges, f"--saveEngine={folder}/engine")
        print(
            f"A new shape costs {new_shape_ms(folder / 'engine'):.2f} ms more\n\nShape   Dynamic, ms  Fixed, ms  Ratio"
        )
        for shape in SHAPES:
            dynamic = median_ms(arguments.ingot, folder, f"--loadEngine={folder}/engine", flag("shapes", shape))
            fixed = median_ms(arguments.ingot, folder, source, flag("shapes", shape))
            print(f"{shape[0]:>2}x{shape[1]:<4} {dynamic:11.3f} {fixed:10.3f} {dynamic / fixed:6.2f}", flush=True)


if __name__ == "__main__":
    main()
