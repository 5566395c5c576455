"""The main command: building, running, timing and exporting."""

import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphs import Graph, assert_close, expected, random

ROOT = Path(__file__).parents[2]
MODEL = "--onnx=model.onnx"
AWKWARD = 'a"b\\ </script><img src=x>\u00e9'


@pytest.fixture
def network(ingot):
    g = Graph()
    x = g.input(random(2, 3, 5, 7), "image:0", dims=["batch", 3, 5, 7])
    g.output(g.Relu(g.Conv(x, random(4, 3, 3, 3), name=AWKWARD)), name="features")
    ingot.save(g)
    return g


def only_output(g):
    (value,) = expected(g, g.feeds).values()
    return value


@pytest.mark.devices("cpu", "gpu")
def test_saved_engine_gives_the_right_outputs(ingot, network, device):
    shapes = ["--minShapes='image:0':1x3x5x7", "--optShapes=image:0:2x3x5x7", "--maxShapes=*:4x3x5x7,"]
    log = ingot(MODEL, *shapes, "--fp32", "--saveEngine=m.engine", "--buildOnly", f"--device={device}").splitlines()
    assert log[0].startswith("&&&& RUNNING ingot [Ingot v")
    assert log[-1].startswith("&&&& PASSED ingot [Ingot v")
    run = ["--loadEngine=m.engine", f"--device={device}"]
    for extra in ([], ["--noDataTransfers"], ["--streams=2", "--exposeDMA"], ["--streams=3", "--threads"]):
        assert_close(ingot.outputs(*run, "--loadInputs=inputs", *extra), [only_output(network)])
    log = ingot.once(*run, "--dumpOptimizationProfile")
    assert "Model input image:0 (profile 0): min=1x3x5x7, opt=2x3x5x7, max=4x3x5x7" in log
    assert "Input binding for image:0 with dimensions 2x3x5x7" in log
    assert "image:0" in ingot.fails(*run, "--shapes=image:0:5x3x5x7")


@pytest.mark.devices("cpu", "gpu")
def test_summary_agrees_with_the_exported_times(ingot, network, device):
    log = ingot(MODEL, f"--device={device}", "--warmUp=5", "--duration=0", "--iterations=40", "--exportTimes=t.json")
    queries = json.loads((ingot.folder / "t.json").read_text())
    stages = [f"{edge}{stage}Ms" for stage in ("Enq", "H2d", "Compute", "D2h") for edge in ("start", "end")]
    assert list(queries[0]) == [*stages, "h2dMs", "computeMs", "d2hMs", "latencyMs"]
    assert len(queries) in (40, 41)
    assert f"Timing trace has {len(queries)} queries" in log
    assert queries[0]["startComputeMs"] >= 5
    times = np.sort([query["computeMs"] for query in queries])
    printed = [float(x) for x in re.findall(r"= (\S+) ms", re.search(r"\] GPU Compute Time: .*", log)[0])]
    wanted = [times[0], times[-1], times.mean(), np.median(times), times[-5], times[-3], times[-1]]
    np.testing.assert_allclose(printed, wanted, rtol=1e-5)
    span = queries[-1]["endD2hMs"] - queries[0]["startH2dMs"]
    assert float(re.search(r"Throughput: (\S+) qps", log)[1]) == pytest.approx(1e3 * len(queries) / span, rel=1e-3)


def test_a_tilde_after_an_input_name_is_the_home_folder(ingot, monkeypatch):
    monkeypatch.setenv("HOME", str(ingot.folder))
    g = Graph()
    ingot.save(g.output(g.Neg(g.input(random(3), "x"))))
    outputs = ingot.outputs("--onnx=model.onnx", "--loadInputs=x:~/inputs/input_0.npy")
    np.testing.assert_array_equal(outputs, [-g.feeds["x"]])


def test_one_input_file_needs_no_name(ingot):
    g = Graph()
    ingot.save(g.output(g.Neg(g.input(x := random(3)))))
    np.save(ingot.folder / "10:30, again.npy", x)
    x.tofile(ingot.folder / "x.raw")
    for name in "10:30, again.npy", "x.raw":
        assert_close(ingot.outputs(MODEL, f"--loadInputs={name}"), [-x], 0)


def test_a_file_that_overflows_the_input_is_refused(ingot):
    g = Graph()
    ingot.save(g.output(g.Neg(g.input(np.float32([1, 7e4]), "x"))))
    assert "do not fit input 'x', which is float16" in ingot.fails(
        MODEL, "--loadInputs=inputs", "--inputIOFormats=fp16:chw"
    )


def test_a_foreign_timing_cache_is_left_alone(ingot, network):
    (ingot.folder / "timings").write_bytes(foreign := b"TensorRT's" * 20)
    assert "neither used nor written" in ingot.once(MODEL, "--timingCacheFile=timings")
    assert (ingot.folder / "timings").read_bytes() == foreign


def test_output_that_cannot_be_written_fails_the_command(ingot):
    with open("/dev/full", "w") as full:
        assert subprocess.call([ingot.program, "--help"], stdout=full, stderr=subprocess.DEVNULL) == 1


def test_layer_information_keeps_names_and_dimensions_whole(ingot):
    g = Graph()
    ingot.save(g.output(g.Softmax(g.input(random(2, 3), "x: a[0], y", dims=["Min(n, 8)", 3]))))
    ingot.once(MODEL, "--profilingVerbosity=detailed", "--exportLayerInfo=layers", "--exportProfile=profile")
    layers, profile = (json.loads((ingot.folder / name).read_text()) for name in ("layers", "profile"))
    for layer in layers["Layers"][0], profile[1]:
        first = layer["Inputs"][0]
        assert (first["Name"], first["Dimensions"], first["Shape"]) == ("x: a[0], y", [-1, 3], "Min(n, 8), 3")


def test_exports_keep_awkward_names_as_text(ingot, network):
    kinds = ["Output", "Profile", "LayerInfo", "Trace", "Report"]
    flags = [f"--export{kind}={kind}" for kind in kinds]
    ingot.once(MODEL, "--noTF32", "--loadInputs=inputs", "--profilingVerbosity=detailed", *flags)
    (output,), profile, info, trace = (json.loads((ingot.folder / kind).read_text()) for kind in kinds[:4])
    assert (output["name"], output["dimensions"]) == ("features", "2x4x3x5")
    assert_close(np.float32(output["values"]), only_output(network).ravel())
    assert profile[0] == {"count": 1}
    names = [layer["name"] for layer in profile[1:]]
    assert any(AWKWARD in name for name in names)
    assert sum(layer["percentage"] for layer in profile[1:]) == pytest.approx(100, rel=1e-4)
    assert info["Bindings"] == ["image:0", "features"]
    assert any(AWKWARD in layer["Name"] for layer in info["Layers"])
    assert info["Layers"][-1]["Outputs"][0]["Format/Datatype"] == "float32"
    assert {*names, "Compute"} <= {event["name"] for event in trace["traceEvents"] if event["ph"] == "X"}
    page = (ingot.folder / "Report").read_text()
    assert "<img" not in page
    assert json.loads(re.search(r'application/json">(.*?)</script>', page, re.DOTALL)[1])["profile"] == profile


def test_input_files_of_every_kind(ingot):
    g = Graph()
    x = np.arange(24).reshape(2, 3, 4)
    g.output(g.Neg(g.input(x, "x")))
    ingot.save(g)
    np.save(ingot.folder / "fortran.npy", np.asfortranarray(x))
    np.save(ingot.folder / "swapped.npy", x.astype(">i2"))
    onnx.save_tensor(onnx.numpy_helper.from_array(x), ingot.folder / "x.pb")
    x.astype(np.int32).tofile(ingot.folder / "narrow.raw")
    for name in ("fortran.npy", "swapped.npy", "x.pb", "narrow.raw"):
        assert_close(ingot.outputs(MODEL, f"--loadInputs=x:{name}"), [-x])


@pytest.mark.devices("cpu", "gpu")
def test_outputs_whose_size_depends_on_the_data(ingot, device):
    g = Graph()
    x = g.input(np.float32([0, 1, 0, 2, 3]))
    g.output(g.NonZero(x), g.NonZero(g.Greater(x, 5.0)), g.ReduceSum(x, keepdims=0))
    ingot.save(g)
    for extra in ([], ["--noDataTransfers"]):
        got = ingot.outputs(MODEL, "--loadInputs=inputs", f"--device={device}", *extra)
        assert_close(got, [np.int64([[1, 3, 4]]), np.zeros((1, 0), np.int64), np.array(6, np.float32)])


def test_strings_and_sequences(ingot):
    g = Graph()
    x = g.input(np.int64([1, 22]))
    g.output(g.Cast(x, to=onnx.TensorProto.STRING), g.SequenceConstruct(x, g.Neg(x)))
    ingot.save(g)
    got = ingot.outputs(MODEL, "--loadInputs=inputs")
    assert [each.tolist() for each in got] == [[b"1", b"22"], [1, 22], [-1, -22]]


def test_shape_flags_give_the_values_of_a_shape_tensor(ingot):
    g = Graph()
    g.output(g.ConstantOfShape(g.input(np.int64([2, 2]), "size")))
    ingot.save(g)
    ranges = ["--minShapes=size:1x1", "--optShapes=size:3x4", "--maxShapes=size:8x8"]
    assert ingot.outputs(MODEL, *ranges)[0].shape == (3, 4)
    assert ingot.outputs(MODEL, *ranges, "--shapes=size:5x6")[0].shape == (5, 6)


def test_marked_tensors(ingot):
    g = Graph()
    x = random(2, 3)
    g.output(g.Relu(g.Neg(g.Abs(g.input(x), name="abs"), name="neg")))
    ingot.save(g)
    ingot.once(MODEL, "--loadInputs=inputs", "--markDebug=neg_out0", "--saveDebugTensors=neg_out0:neg.raw")
    assert (ingot.folder / "neg.raw").read_bytes() == (-abs(x)).tobytes()
    ingot.once(
        MODEL, "--loadInputs=inputs", "--markUnfusedTensorsAsDebugTensors", "--saveAllDebugTensors=numpy,summary"
    )
    assert_close(np.load(ingot.folder / "0001_abs_out0.npy"), abs(x))
    summary = json.loads((ingot.folder / "tensor_summary.json").read_text())
    assert summary[1]["max"] == pytest.approx(abs(x).max())


def test_stripped_engine_takes_other_weights(ingot):
    def layer(name):
        g = Graph()
        ingot.save(g.output(g.MatMul(g.input(random(2, 256, seed=1)), g.constant(random(256, 256), "weights"))), name)
        return g

    layer("model.onnx")
    retrained = layer("retrained.onnx")
    log = ingot(
        MODEL, "--noTF32", "--stripWeights", "--saveEngine=m.engine", "--dumpRefit", "--timeRefit", "--timeDeserialize"
    )
    assert "weights: float32[256, 256]" in log
    assert (ingot.folder / "m.engine").stat().st_size < 256 * 256 * 2
    assert "--refitFromOnnx" in ingot.fails("--loadEngine=m.engine")
    for source in (["--loadEngine=m.engine"], [MODEL, "--noTF32"]):
        got = ingot.outputs(*source, "--refitFromOnnx=retrained.onnx", "--loadInputs=inputs")
        assert_close(got, [only_output(retrained)])


def test_refit_from_another_network_is_refused(ingot, network):
    ingot(MODEL, "--saveEngine=m.engine", "--skipInference")
    for source in ("--loadEngine=m.engine", MODEL):
        log = ingot.fails(source, f"--refitFromOnnx={ROOT / 'examples/digits.onnx'}")
        assert "a refit changes only weights" in log


def test_second_profile(ingot, network):
    profiles = ["--profile=0", "--optShapes=*:1x3x5x7", "--profile=1", "--optShapes=*:6x3x5x7"]
    assert len(ingot.outputs(MODEL, *profiles, "--useProfile=1")[0]) == 6


def test_old_and_idle_flags_are_accepted(ingot, network):
    flags = ["--explicitBatch", "--workspace=2048", "--tacticSources=-cublasLt,+cublas", "--verbose=True"]
    log = ingot.once(MODEL, *flags, "--fp16=False", "--memPoolSize=workspace:1.5GiB,dlaSRAM:1", "--useCudaGraph")
    assert "--explicitBatch has no effect" in log
    assert "Precision: FP32\n" in log
    assert "[V]" in log


def test_dla_build_prints_a_command_that_works(ingot, network):
    flags = ["--inputIOFormats=fp16:dla_linear", "--outputIOFormats=fp16:dla_linear", "--layerPrecisions=*:fp16,"]
    log = ingot.fails(MODEL, "--useDLACore=0", "--buildDLAStandalone", "--fp16", "--duration=0", *flags)
    command = re.search("build for the GPU instead: (.*)", log)[1]
    assert "&&&& PASSED" in subprocess.check_output(command, shell=True, cwd=ingot.folder, text=True)


def test_dumps(ingot, network):
    assert "conv" in ingot(MODEL, "--skipInference", "--dumpIR")
    assert "// ----" not in ingot(MODEL, "--skipInference", "--dumpIR=no-such-pass")
    log = ingot.once(MODEL, "--dumpProfile")
    assert "Performance summary" in log
    assert re.search(r"Layer\n.* 100\.0   Total\n.*Roofline", log, re.DOTALL)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fp61"], "did you mean --fp16?"),
        (["--saveengine=x"], "did you mean --saveEngine?"),
        (["--saveEngine", "x"], "--saveEngine needs a value"),
        (["stray"], "Unknown option: stray"),
        (["--iterations=10x"], "--iterations cannot be '10x'"),
        (["--duration=nan"], "--duration cannot be 'nan'"),
        (["--fp16=maybe"], "is a switch"),
        (["--percentile=50,101"], "from 0 to 100"),
        (["--onnx=other.onnx"], "given twice"),
        (["--shapes=imag:0:1x3x5x7"], "the inputs are: image:0"),
        (["--shapes=image:0:1x3xx7"], "a dimension of '1x3xx7'"),
        (["--shapes=image:0:1x4x5x7"], "image:0"),
        (["--shapes=*:" + "x".join("1" * 13)], "more than 12 dimensions"),
        (["--profile=1", "--optShapes=*:1x3x5x7"], "profile 0 has no shapes"),
        (["--inputIOFormats=fp17:chw"], "'fp17' is not a type"),
        (["--inputIOFormats=fp16:chw,fp16:chw"], "2 formats for 1 tensors"),
        (["--memPoolSize=workspace:lots"], "'lots' is not a size"),
        (["--layerPrecisions=absent:fp32", "--precisionConstraints=obey"], 'node with name "absent"'),
        (["--loadInputs=image:0:model.onnx"], "Unexpected file size"),
        (["--loadInputs=image:0:absent.npy"], "No such file"),
        (["--loadInputs=."], "has no input_0.npy"),
        (["--saveEngine=absent/m.engine"], "cannot write 'absent/m.engine'"),
        (["--saveEngine=./model.onnx"], "would be overwritten"),
        (["--loadInputs=inputs", "--exportOutput=inputs/input_0.npy"], "would be overwritten"),
        (["--loadInputs=image:0:inputs/input_0.npy", "--saveEngine=inputs/input_0.npy"], "would be overwritten"),
        (["--saveEngine=result", "--exportTimes=inputs/../result"], "two flags would write"),
        (["--saveEngine=result", "--timingCacheFile=result"], "two flags would write"),
        (["--saveDebugTensors=features:model.onnx"], "would be overwritten"),
        (["\u2013fp16"], "two plain hyphens"),
        (["--shapes=image:0:[1,3,5,7]"], "like image:1x3x224x224"),
        (["--optShapes=*:1x3x5x7", "--shapes=*:-1x3x5x7"], "cannot run with the shape -1x3x5x7"),
        (["--inputIOFormats=fp16"], "like fp16:chw"),
        (["--layerPrecisions=*:int8", "--precisionConstraints=obey"], "int8 needs --int8"),
        (["--useDLACore=0"], "--allowGPUFallback"),
        (["--safe"], "not certified"),
    ],
)
def test_bad_arguments(ingot, network, flags, message):
    before = (ingot.folder / "model.onnx").read_bytes()
    log = ingot.fails(MODEL, *flags)
    assert message in log
    assert log.splitlines()[-1].startswith("&&&& FAILED")
    assert (ingot.folder / "model.onnx").read_bytes() == before


@pytest.mark.parametrize(
    "arguments",
    [
        ["--onnx=split/m.onnx", "--saveEngine=split/weights"],
        [MODEL, "--refitFromOnnx=split/m.onnx", "--exportTimes=split/weights"],
        ["sanitize", "split/m.onnx", "-o", "split/weights"],
        ["extract", "split/m.onnx", "-o", "split/weights"],
        ["reduce", "split/m.onnx", "-o", "split/weights", "--check", "false"],
    ],
)
def test_external_data_is_not_overwritten(ingot, network, arguments):
    folder = ingot.folder / "split"
    folder.mkdir()
    model = onnx.load(ingot.folder / "model.onnx")
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    before = (folder / "weights").read_bytes()
    assert "would be overwritten" in ingot.fails(*arguments)
    assert (folder / "weights").read_bytes() == before


def test_bad_npy_files(ingot, network):
    path = ingot.folder / "inputs/input_0.npy"
    whole = path.read_bytes()
    for content, message in [
        (b"", "is not a .npy file"),
        (whole[:40], "ends inside its header"),
        (whole[:-1], "do not match its shape"),
        (whole.replace(b"<f4", b"<c8"), "not plain numbers"),
        (whole.replace(b"<f4", b"<i4"), "holds int32, but input 'image:0' is float32"),
        (whole.replace(b"shape", b"shope"), "has no 'shape'"),
    ]:
        path.write_bytes(content)
        assert message in ingot.fails(MODEL, "--loadInputs=inputs")


def test_a_failed_build_leaves_the_old_engine(ingot, network):
    (ingot.folder / "m.engine").write_text("old")
    (ingot.folder / "model.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    assert "Git LFS" in ingot.fails(MODEL, "--saveEngine=m.engine")
    assert (ingot.folder / "m.engine").read_text() == "old"
    assert sorted(path.name for path in ingot.folder.iterdir()) == ["inputs", "m.engine", "model.onnx"]


def test_a_terminal_shows_progress_and_ctrl_c_ends_an_endless_run(ingot, network):
    terminal, its_end = pty.openpty()
    command = [ingot.program, MODEL, "--duration=-1", "--warmUp=0"]
    with subprocess.Popen(command, cwd=ingot.folder, stdout=subprocess.PIPE, stderr=its_end, text=True) as process:
        next(line for line in process.stdout if "Starting inference" in line)
        process.send_signal(signal.SIGINT)
        assert "&&&& PASSED" in process.stdout.read()
    os.close(its_end)
    assert re.search(rb"\[[#.]{30}\]", os.read(terminal, 65536))
    os.close(terminal)


def test_flag_reference_is_current(ingot):
    assert ingot("--help=markdown") == (ROOT / "docs/flags.md").read_text(), "run: ingot --help=markdown >docs/flags.md"
    assert "--saveEngine=FILE" in ingot()


def test_example_reads_its_digit(build_dir):
    output = subprocess.check_output([build_dir / "examples/classify", ROOT / "examples/digits.onnx"], text=True)
    assert "This is a 7" in output


@pytest.mark.parametrize(("value", "complaint"), [("cudnn", "has no sign"), ("+cutlass", "there is no 'cutlass'")])
def test_a_bad_tactic_source_is_named(ingot, value, complaint):
    assert complaint in ingot.fails(f"--onnx={ROOT / 'examples/digits.onnx'}", f"--tacticSources={value}")
