"""INT8 and FP8 on a GPU: calibrates, builds and times each engine, and checks it on inputs kept from calibration."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import ingotrt

from . import gpu, results
from .workloads import WORKLOADS, Arrays, Case, export_if_missing, random_inputs

ROOT = Path(__file__).resolve().parents[1]
CASES = ("resnet50:256:int8", "vit_b16:32:int8", "vit_b16:32:fp8", "bert_base:32:int8", "bert_base:32:fp8")
CALIBRATION_ITEMS, TEST_ITEMS = 8, 8
LEAST_COSINE = 0.99


def cosines(got: Any, want: Any) -> Any:
    """One for each item along the first axis."""
    a, b = (x.reshape(len(x), -1).astype(float) for x in (got, want))
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


class CosineCase(Case):
    def error_of(self, outputs: list[Any]) -> float:
        """One less the least cosine of any item's first output."""
        return float(1 - cosines(outputs[0], next(iter(self.expected.values()))).min())


def prepare(name: str, model: Path, cache: Path) -> tuple[Arrays, Arrays]:
    """Writes the calibration cache, and gives the test inputs with ONNX Runtime's float32 outputs."""
    session = onnxruntime.InferenceSession(model)
    made = random_inputs(WORKLOADS[name], CALIBRATION_ITEMS + TEST_ITEMS).values()
    items = dict(zip((tensor.name for tensor in session.get_inputs()), made, strict=True))
    samples = ({key: x[i : i + 1] for key, x in items.items()} for i in range(CALIBRATION_ITEMS))
    cache.write_bytes(ingotrt.calibrate(model, samples))
    inputs = {key: x[CALIBRATION_ITEMS:] for key, x in items.items()}
    return inputs, {"output": session.run(None, inputs)[0]}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.low_precision", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=CASES, metavar="WORKLOAD:BATCH:TYPE", help=f"default: {' '.join(CASES)}")
    add("--models", type=Path, default=ROOT / "build/bench", help="the workloads' folders; missing ones are made")
    add("--ingot", type=Path, default=ROOT / "build/ingot", help="the command")
    add("--seconds", type=float, default=1, help="measuring time for each engine")
    add("--page", type=Path, help="a page to update, such as docs/performance.md")
    given = parser.parse_args()
    cases = [case.split(":") for case in given.cases]
    for case in cases:
        if len(case) != 3 or case[0] not in WORKLOADS or not case[1].isdecimal() or case[2] not in ("int8", "fp8"):
            parser.error(f"'{':'.join(case)}' is not a workload, a batch size and int8 or fp8")

    models = {name: given.models / name / "model.onnx" for name, *_ in cases}
    for name in models:
        export_if_missing(name, given.models)
    lines = [["Workload", "Batch", "Type", "Time, ms", "Items a second", "Least cosine"]]
    all_right = True
    with tempfile.TemporaryDirectory() as scratch:
        with ThreadPoolExecutor() as pool:
            jobs = {name: pool.submit(prepare, name, model, Path(scratch, name)) for name, model in models.items()}
        for name, batch, kind in cases:
            items = np.arange(int(batch)) % TEST_ITEMS
            inputs, expected = ({key: x[items] for key, x in side.items()} for side in jobs[name].result())
            flags = [f"--{kind}", f"--calib={scratch}/{name}"]
            checked = CosineCase(name, models[name], inputs, expected)
            timing, _ = gpu.time_ingot(checked, given.ingot, given.seconds, Path(scratch, "kernels"), flags)
            rate, cosine = 1000 * int(batch) / timing.ms, 1 - timing.error
            all_right &= cosine >= LEAST_COSINE
            lines.append([name, batch, kind.upper(), f"{timing.ms:.4g}", f"{rate:,.0f}", f"{cosine:.4f}"])
            print(*lines[-1], sep="  ", flush=True)
    section = f"{ingotrt.describe_device('gpu').name}.\n\n{results.markdown_table(lines)}"
    print(f"\n{section}")
    if given.page:
        results.replace_section(given.page, "low-precision", section)
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
