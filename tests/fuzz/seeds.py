"""Makes the fuzz targets' first inputs: `seeds.py FOLDER` fills FOLDER/TARGET/, and writes FOLDER/model.onnx.

Models come from onnx's node tests and from this suite, whose tests are stopped at their first build.
"""

import contextlib
import hashlib
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

TESTS = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TESTS), str(TESTS / "python")]
LARGEST = 16384
SUITES = (
    "control_flow cpu dynamic_broadcasts fuzz_findings int8 onnx_reader operators ort_operators passes "
    "plugin_operators random_control_flow random_graphs recurrent schedule shape_chains"
)


def keep(target, content):
    content = content.encode() if isinstance(content, str) else content
    if len(content) <= LARGEST:
        Path(target).mkdir(exist_ok=True)
        (Path(target) / hashlib.sha1(content).hexdigest()).write_bytes(content)


def keep_suite_models():
    def keep_and_stop(model, **_):
        if isinstance(model, onnx.ModelProto):
            keep("onnx", model.SerializeToString())
        pytest.skip()

    files = [str(TESTS / "python" / f"test_{name}.py") for name in SUITES.split()]
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()):
        patch.setattr("ingotrt.build", keep_and_stop)
        pytest.main(["-q", "--tb=no", "-p", "no:cacheprovider", "--device=cpu", *files])


def keep_node_tests():
    """Shapes, axes and other small inputs become constants, since made-up values would not be valid."""
    from test_onnx_nodes import CASES, as_value

    for case in CASES:
        graph = case.model.graph
        for index, (value, given) in enumerate(list(zip(graph.input, case.data_sets[0][0], strict=False))):
            data = as_value(given)
            if index and isinstance(data, np.ndarray) and (data.size <= 4 or data.dtype.kind in "iu"):
                graph.initializer.append(onnx.numpy_helper.from_array(data, value.name))
        constants = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in constants]
        del graph.input[:]
        graph.input.extend(inputs)
        if len(graph.node) <= 12:
            keep("onnx", case.model.SerializeToString())


def write_fixed_model():
    from graphs import Graph, random

    g = Graph()
    x = g.input(random(1, 3, 4, 4), "x", ["n", 3, 4, 4])
    features = g.Relu(g.Conv(x, random(8, 3, 3, 3), pads=[1, 1, 1, 1], name="conv"), name="relu")
    scores = g.MatMul(g.Flatten(g.MaxPool(features, kernel_shape=[2, 2], strides=[2, 2])), random(32, 8), name="fc")
    g.output(g.Softmax(g.Add(scores, g.input(random(1, 8), "bias", ["n", 8]))), name="y")
    onnx.save(g.model(), "model.onnx")
    onnx.save(g.model(), "split.onnx", save_as_external_data=True, location="split.data", size_threshold=512)


def keep_built_files(build):
    """Returns the command lines that made them."""
    simulator = build / "tests" / "cuda_simulator"
    hollow = {"LD_LIBRARY_PATH": simulator, "INGOT_NVRTC": simulator / "libnvrtc.so", "SIMULATOR_HOLLOW": "1"}
    ranges = "--minShapes=x:1x3x4x4 --optShapes=x:2x3x4x4,bias:2x8 --maxShapes=x:4x3x4x4"
    lines = [
        "--builderOptimizationLevel=1 --timingCacheFile=timing_cache.out",
        f"--fp16 {ranges} --layerPrecisions=conv:fp32 --layerOutputTypes=f*:fp16 --precisionConstraints=obey",
        "--shapes=x:1x3x4x4,bias:1x8 --inputIOFormats=fp16:chw4,fp32:chw --outputIOFormats=fp16:chw",
        "--int8 --calibData=samples --saveCalib=calibration.out --markDebug=relu_out0",
        f"--profile=0 {ranges} --profile=1 --optShapes=x:8x3x4x4 --bf16 --memPoolSize=workspace:1M",
        "--stripWeights --noTF32",
    ]
    Path("samples/0").mkdir(parents=True, exist_ok=True)
    for index, shape in enumerate([(1, 3, 4, 4), (1, 8)]):
        np.save(f"samples/0/input_{index}.npy", np.linspace(-1, 1, np.prod(shape), dtype=np.float32).reshape(shape))
    for index, line in enumerate(lines):
        model = "split.onnx" if index == 1 else "model.onnx"
        command = [build / "ingot", f"--onnx={model}", "--skipInference", "--saveEngine=engine.out", *line.split()]
        subprocess.run(command, env=os.environ | hollow | {"INGOT_CACHE_DIR": ""}, check=True, capture_output=True)
        for path in Path().glob("*.out"):
            keep(path.stem, path.read_bytes())
            path.unlink()
    return lines


def keep_cpu_engines():
    """These hold packed weights, and a tensor large enough for the model to have an index."""
    import ingotrt
    from graphs import Graph, random

    g = Graph()
    product = g.MatMul(g.input(random(2, 64), dims=["n", 64]), g.Mul(random(64, 16), 2.0))
    is_positive = g.Greater(g.ReduceSum(product, keepdims=0), 0.0)
    then, otherwise = g.branch(lambda b: b.MatMul(product, random(16, 2))), g.branch(lambda b: b.Neg(product))
    g.output(g.If(is_positive, then_branch=then, else_branch=otherwise))
    models = [g.model(), "model.onnx", "split.onnx", *sorted(Path("onnx").iterdir())[::16]]
    for model in models:
        with contextlib.suppress(ingotrt.Error):
            keep("engine", ingotrt.build(model, device="cpu", threads=1).serialize())


def keep_flags(build, lines):
    for line in lines:
        keep("flags", line.replace(" ", "\n"))
    for tool in ("", "inspect", "sanitize", "extract", "compare", "reduce"):
        text = subprocess.check_output([build / "ingot", *tool.split(), "--help"], text=True)
        for name in set(re.findall(r"--[\w-]+", text)):
            for value in ("", "=1", "=x:1x3x4x4"):
                keep("flags", f"{tool}\n{name}{value}")


def keep_tensors():
    for dtype in ("<f4", ">f8", "<f2", "|b1", "<i8", ">u2", "|i1"):
        for array in (np.arange(6).reshape(2, 3), np.arange(24).reshape(2, 3, 4).T, np.zeros(()), np.zeros((0, 2))):
            file = io.BytesIO()
            np.lib.format.write_array(file, array.astype(dtype), (1 + array.ndim % 3, 0))
            keep("npy", file.getvalue())
    for code in range(1, 14):
        values = [b"a", b""] if code == onnx.TensorProto.STRING else [1, 0]
        keep("npy", onnx.helper.make_tensor("t", code, [2, 1], values).SerializeToString())


def keep_configs():
    source = (TESTS.parent / "integrations/video/config/settings.c").read_text()
    basics = {"onnx-file": "model.onnx", "labelfile-path": "config.txt", "num-detected-classes": "3"}
    for key in set(re.findall(r'"([a-z]+(?:-[a-z]+)+|eps|topk|offsets|interval|minBoxes)"', source)):
        for value in ("1", "3;4;5"):
            groups = {"property": basics | {key: value}, "class-attrs-1": {key: value}}
            keep("video_config", json.dumps(groups, indent=1).translate(str.maketrans("", "", '{},"')))
            text = (f"[{name}]\n" + "".join(f"{k}={v}\n" for k, v in keys.items()) for name, keys in groups.items())
            keep("video_config", "".join(text))
    x = {"name": "x", "data_type": "TYPE_FP32", "dims": [3, "4", -1]}
    y = {"name": "y", "dims": [1, 8], "reshape": {"shape": [8]}, "optional": False}
    keep("triton_config", json.dumps({"input": [], "output": []}))
    keep("triton_config", json.dumps({"max_batch_size": 4, "input": [x], "output": [y], "dynamic_batching": {}}))
    keep(
        "triton_config", json.dumps({"max_batch_size": "0", "input": [x | {"dims": [-1, 3, 4, 4]}], "batch_input": []})
    )


if __name__ == "__main__":
    from conftest import BUILD

    build_folder = BUILD.resolve()
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    os.chdir(sys.argv[1])
    keep_suite_models()
    keep_node_tests()
    write_fixed_model()
    keep_cpu_engines()
    keep_flags(build_folder, keep_built_files(build_folder))
    keep_tensors()
    keep_configs()
