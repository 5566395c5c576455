"""Products whose weights stay in 4 or 8 bits, in FP16 on a GPU, or on the CPU beside ONNX Runtime's MatMulNBits.

The layers are square and follow one another, and there are enough of them not to fit in the cache.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from . import cpu, gpu, results
from .workloads import Case

WIDTH = 4096
CODE_BYTES = 96 << 20
KINDS = ((4, 32), (4, 128), (8, 128))  # bits, and the weights that share a scale
ROWS = (1, 4, 64)
PEER = "onnxruntime"


def save_layers(bits: int, block: int, path: Path) -> None:
    generator = np.random.default_rng(0)
    layers = CODE_BYTES * 8 // bits // WIDTH**2
    nodes, weights = [], []
    for i in range(layers):
        codes = generator.integers(256, size=(WIDTH, WIDTH // block, block * bits // 8), dtype=np.uint8)
        scales = generator.uniform(-6, 6, WIDTH**2 // block) / 2**bits / WIDTH**0.5  # keeps the values' size
        weights += [numpy_helper.from_array(codes, f"w{i}"), numpy_helper.from_array(scales.astype("f"), f"s{i}")]
        node = helper.make_node("MatMulNBits", [f"x{i}", f"w{i}", f"s{i}"], [f"x{i + 1}"], domain="com.microsoft")
        sizes = {"K": WIDTH, "N": WIDTH, "bits": bits, "block_size": block}
        node.attribute.extend(helper.make_attribute(name, size) for name, size in sizes.items())
        nodes.append(node)
    x, y = (helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["batch", WIDTH]) for i in (0, layers))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.packed_weights", description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1, help="measuring time for each program and case")
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS)
    parser.add_argument("--gpu", type=Path, metavar="INGOT", help="time on the GPU, with this command")
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for bits, block in KINDS:
            save_layers(bits, block, path)
            for count in arguments.rows:
                inputs = {"x0": np.random.default_rng(1).standard_normal((count, WIDTH), np.float32)}
                case = Case(f"{bits} bits, blocks of {block}", path, inputs, {})
                case = replace(case, expected={"y": cpu.PEERS[PEER](case, arguments.threads)()[0]})
                if arguments.gpu:
                    timing, _ = gpu.time_ingot(case, arguments.gpu, arguments.seconds, Path(folder))
                    rows.append(results.Row(case.name, count, {results.INGOT: timing}, gpu.BOUND))
                else:
                    rows.append(cpu.measure(case, [PEER], arguments.threads, arguments.seconds))
                ms = rows[-1].timings[results.INGOT].ms
                print(f"{case.name}, {count} rows: {ms:.4g} ms, {path.stat().st_size / ms / 1e6:.0f} GB/s", flush=True)
    setting = gpu.describe([]) if arguments.gpu else cpu.describe([PEER], arguments.threads)
    print(f"\n{setting}\n\n{results.table(rows, [results.INGOT] if arguments.gpu else [results.INGOT, PEER])}")


if __name__ == "__main__":
    main()
