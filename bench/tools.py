"""Times each tool and interface on the CPU, on a model and on one ten times as large, beside what it replaces.

Commands are timed whole, so those in Python include its start. A peer that is not installed is left out.
"""

import argparse
import importlib.util
import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

import ingotrt

from .build_scaling import Chain
from .reference import Samples, open_session
from .results import least_seconds, markdown_table

Call = Callable[[], object]
Pair = tuple[Call, str, Call | None]  # Ingot, the peer's name, and the peer
LAYERS = (100, 1000)  # of four nodes and 64 KiB of weights each
WIDTH = 128
ONCE = "--device=cpu --cpuThreads=1 --warmUp=0 --duration=0 --iterations=1"
POLYGRAPHY = "polygraphy.tools._main"
ROW = np.ones((1, WIDTH), np.float32)


def write_model(layers: int) -> str:
    """Returns the name of a tensor half way along."""
    c, x = Chain(), "x"
    for _ in range(layers):
        weight = c.constant(c.random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH)
        x = c.add("Add", "x", c.add("Relu", c.add("Add", c.add("MatMul", x, weight), c.normal(WIDTH))))
    given, result = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", WIDTH]) for name in ("x", x)
    )
    graph = onnx.helper.make_graph(c.nodes, "chain", [given], [result], c.weights)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=10), "m.onnx")
    return f"t{2 * layers - 1}"


def command(*words: str | Path, status: int = 0) -> Call:
    def run() -> None:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode != status:
            raise RuntimeError(done.stdout + done.stderr)

    return run


def python_command(module: str, arguments: str) -> Call | None:
    if not importlib.util.find_spec(module.partition(".")[0]):
        return None
    return command(sys.executable, "-c", f"import sys, {module} as m; sys.exit(m.main())", *arguments.split())


def commands(program: Path, layers: int, middle: str) -> dict[str, Pair]:
    def ingot(arguments: str) -> Call:
        return command(program, *arguments.split())

    def beside_polygraphy(own: str, theirs: str) -> Pair:
        return ingot(own), "Polygraphy", python_command(POLYGRAPHY, theirs)

    cut = f"extract m.onnx -o out.onnx --inputs x:auto:auto --outputs {middle}:auto"
    fold = "sanitize m.onnx -o out.onnx --fold-constants"
    shrink = f"reduce m.onnx -o out.onnx --fail-code 0 --check grep -q {middle} polygraphy_debug.onnx"
    batch = f"x:{10 * layers}x{WIDTH}"
    ingot("extract m.onnx -o layer.onnx --outputs t3")()
    return {
        "inspect": beside_polygraphy("inspect m.onnx --show layers", "inspect model m.onnx --show layers"),
        "sanitize": beside_polygraphy(fold, f"surgeon {fold}"),
        "sanitize, as onnxsim": (
            ingot("sanitize m.onnx out.onnx"),
            "onnxsim",
            python_command("onnxsim", "m.onnx out.onnx"),
        ),
        "extract": beside_polygraphy(cut, f"surgeon {cut}"),
        "compare": beside_polygraphy("compare m.onnx --device=cpu", "run m.onnx --onnxrt"),
        "reduce": beside_polygraphy(shrink, f"debug {shrink}"),
        "--exportReport": (ingot(f"--onnx=m.onnx --exportReport=out.html {ONCE}"), "", None),
        "--exportOutput": (ingot(f"--onnx=layer.onnx --shapes={batch} --exportOutput=out.json {ONCE}"), "", None),
    }


def calibrate(samples: list[dict[str, Any]]) -> None:
    calibrator = quantization.create_calibrator("m.onnx", ["MatMul"])
    calibrator.collect_data(Samples(samples))
    calibrator.compute_data()


def build_by_layers(layers: int) -> None:
    builder = ingotrt.Builder(ingotrt.Logger())
    network: Any = builder.create_network()
    x = network.add_input("x", ingotrt.float32, ROW.shape)
    for _ in range(layers):
        bias = network.add_constant(x.shape, ROW).get_output(0)
        x = network.add_elementwise(x, bias, ingotrt.ElementWiseOperation.SUM).get_output(0)
        x = network.add_softmax(x).get_output(0)
    network.mark_output(x)
    assert builder.build_serialized_network(network, builder.create_builder_config())


def build_by_parser() -> None:
    builder = ingotrt.Builder(logger := ingotrt.Logger())
    network: Any = builder.create_network()
    assert ingotrt.OnnxParser(network, logger).parse_from_file("m.onnx")
    assert all(network.get_layer(index).get_output(0).shape for index in range(network.num_layers))
    assert builder.build_serialized_network(network, builder.create_builder_config())


def many_tensors(count: int) -> Pair:
    names = [f"x{index}" for index in range(count)]
    inputs, outputs = (", ".join(f"float[1, {WIDTH}] {name}{end}" for name in names) for end in ("", "y"))
    nodes = " ".join(f"{name}y = Relu({name})" for name in names)
    text = f'<ir_version: 10, opset_import: ["": 20]> g ({inputs}) => ({outputs}) {{{nodes}}}'
    model, feeds = onnx.parser.parse_model(text).SerializeToString(), dict.fromkeys(names, ROW)
    engine, peer = ingotrt.build(model, threads=1), open_session(model)
    return lambda: engine.run(feeds), "ONNX Runtime", lambda: peer.run(None, feeds)


def new_shapes(engine: ingotrt.Engine) -> Pair:
    """More shapes in turn than a context remembers."""
    peer = open_session("m.onnx")
    runs = [{"x": np.ones((rows, WIDTH), np.float32)} for rows in range(1, 71)]
    return lambda: [*map(engine.run, runs)], "ONNX Runtime", lambda: [peer.run(None, feeds) for feeds in runs]


def interfaces(layers: int) -> dict[str, Pair]:
    def first_result(start: Callable[..., ingotrt.Engine], path: str) -> Pair:
        feeds = {"x": ROW}
        return (
            lambda: start(path, threads=1).run(feeds),
            "ONNX Runtime",
            lambda: open_session("m.onnx").run(None, feeds),
        )

    engine = ingotrt.build("m.onnx", threads=1)
    engine.save("m.engine")
    samples = [{"x": np.random.default_rng(seed).random((16, WIDTH), np.float32)} for seed in range(8)]
    return {
        "build and run": first_result(ingotrt.build, "m.onnx"),
        "load and run": first_result(ingotrt.load, "m.engine"),
        "serialize": (engine.serialize, "", None),
        "calibrate": (
            lambda: ingotrt.calibrate("m.onnx", samples, "min_max"),
            "ONNX Runtime",
            lambda: calibrate(samples),
        ),
        "run, 70 shapes": new_shapes(engine),
        "run, many tensors": many_tensors(layers // 10),
        "TensorRT's parser": (build_by_parser, "", None),
        "TensorRT's layers": (lambda: build_by_layers(layers), "", None),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.tools", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the jobs")
    parser.add_argument("--ingot", type=Path, default=Path("build/ingot"), help="the command")
    arguments = parser.parse_args()
    program = arguments.ingot.resolve()
    logging.disable(logging.WARNING)
    os.environ["INGOT_DEVICE"] = "cpu"
    rows: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for layers in LAYERS:
            jobs = commands(program, layers, write_model(layers)) | interfaces(layers)
            for name, (own, peer_name, peer) in jobs.items():
                if re.search(arguments.pattern, name):
                    cells = [f"{1e3 * least_seconds(call, budget=0.3):.4g}" if call else "-" for call in (own, peer)]
                    rows.setdefault(name, [name, peer_name or "-"]).extend(cells)
    heading = ["Job", "Peer", "Ingot, ms", "Peer, ms", "10x: Ingot, ms", "10x: peer, ms"]
    print(markdown_table([heading, *rows.values()]))


if __name__ == "__main__":
    main()
