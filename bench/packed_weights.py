"""Times square layers on a GPU with weights of 16, 8 and 4 bits. There are enough layers to overflow the L2 cache."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from . import gpu, results
from .workloads import Case

ROOT = Path(__file__).resolve().parents[1]
SIDE, BLOCK, LAYERS = 4096, 128, 12
ROWS = (1, 16, 1024)


def save_layers(bits: int, path: Path) -> Any:
    """Each layer has a copy of its own of the weights that are returned, which are float32."""
    generator = np.random.default_rng(0)
    levels = 2 ** min(bits, 8)
    codes = generator.integers(levels, size=(SIDE, SIDE // BLOCK, BLOCK), dtype=np.uint8)
    scales = (generator.uniform(-6, 6, (SIDE, SIDE // BLOCK, 1)) / levels / SIDE**0.5).astype(np.float16)
    weights = ((codes.astype(np.float32) - levels // 2) * scales).reshape(SIDE, SIDE).T
    packed = codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes
    parts = [weights.astype(np.float16, order="C")] if bits == 16 else [packed, scales.ravel()]
    nodes = []
    constants: list[onnx.TensorProto] = []
    for layer in range(LAYERS):
        names = [f"weights{layer}.{index}" for index in range(len(parts))]
        constants += map(numpy_helper.from_array, parts, names)
        inputs, outputs = [f"x{layer}", *names], [f"x{layer + 1}"]
        sizes: dict[str, Any] = {"K": SIDE, "N": SIDE, "bits": bits, "block_size": BLOCK}
        product = helper.make_node("MatMulNBits", inputs, outputs, domain="com.microsoft", **sizes)
        nodes.append(helper.make_node("MatMul", inputs, outputs) if bits == 16 else product)
    x, y = ([helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT16, ["rows", SIDE])] for i in (0, LAYERS))
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(helper.make_graph(nodes, "layers", x, y, constants), opset_imports=opsets), path)
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.packed_weights", description=__doc__)
    parser.add_argument("--ingot", type=Path, default=ROOT / "build/ingot", help="the command")
    parser.add_argument("--seconds", type=float, default=1, help="measuring time for each engine")
    given = parser.parse_args()
    lines = [["Bits", *(f"Rows: {rows}, us" for rows in ROWS), "Largest error"]]
    row = np.random.default_rng(1).standard_normal((1, SIDE)).astype(np.float16)
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        for bits in 4, 8, 16:
            weights, want = save_layers(bits, model), row.astype(np.float32)
            for _ in range(LAYERS):
                want = want @ weights
            cases = [Case("layers", model, {"x0": row.repeat(rows, 0)}, {"y": want.repeat(rows, 0)}) for rows in ROWS]
            timings = [gpu.time_ingot(case, given.ingot, given.seconds, Path(scratch))[0] for case in cases]
            error = max(timing.error for timing in timings)
            lines.append([str(bits), *(f"{1000 * timing.ms / LAYERS:.1f}" for timing in timings), f"{error:.1e}"])
            print(*lines[-1], sep="  ", flush=True)
    print(f"\n{results.markdown_table(lines)}")


if __name__ == "__main__":
    main()
