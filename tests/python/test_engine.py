"""ingotrt.build, load and Engine.run: what they take, what they give, and what they refuse."""

import array
import copy
import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import ingotrt
import ingotrt.backend
from graphs import Graph, assert_close, build, check, expected, random, relative_error

pytestmark = pytest.mark.devices("cpu", "gpu")


def small_network():
    g = Graph()
    x = g.input(random(2, 3, 12, 12), "image", ["n", 3, "h", "w"])
    features = g.Relu(g.Conv(x, random(8, 3, 3, 3), random(8), pads=[1] * 4, name="stem"))
    pooled = g.Flatten(g.GlobalAveragePool(features))
    return g.output(features, name="features").output(g.Softmax(g.MatMul(pooled, random(8, 5))), name="scores")


def doubler(dtype=np.float32):
    g = Graph()
    x = g.input(np.zeros((2, 3), dtype), "x", ["a", "b"])
    return g.output(g.Add(x, x), name="y")


def endless_loop():
    g, body = Graph(), Graph()
    body.input(0, "i")
    body.output(body.Identity(body.input(True, "go"), name="same"), body.Sin(body.input(1.0, "v"), name="sin"))
    return g.output(g.Loop(g.input(1 << 62, "turns"), True, 1.0, body=body.graph()))


class Exported:
    """A tensor of some other library, which offers DLPack and nothing else."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.compile_gpu
@pytest.mark.devices("reference", "each_cpu", "gpu")
def test_one_engine_runs_many_shapes_and_survives_saving(device, tmp_path):
    g = small_network()
    runs = [{"image": random(*shape)} for shape in ((1, 3, 8, 8), (5, 3, 7, 19), (0, 3, 4, 4))]
    engine = check(g, device, *runs)
    engine.save(tmp_path / "m.engine")
    for source in (tmp_path / "m.engine", engine.serialize()):
        loaded = ingotrt.load(source, device=device)
        assert not loaded.was_rebuilt
        assert_close(loaded.run(runs[1]), engine.run(runs[1]), 0)


def test_engines_cross_between_devices(device, caplog):
    g = small_network()
    other = "cpu" if device == "gpu" else "sm_90"
    there = ingotrt.build(g.model(), device=other, tf32=False, optimization_level=0)
    here = ingotrt.load(there.serialize(), device=device)
    assert here.was_rebuilt
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    for engine in (here, ingotrt.load(here.serialize(), device="cpu")):
        assert_close(engine.run(g.feeds), expected(g, g.feeds))


def test_an_engine_describes_itself(device):
    phases, dumps = [], {}
    ranges = ((1, 3, 8, 8), (2, 3, 12, 12), (4, 3, 16, 16))
    watch = {"progress": lambda *step: phases.append(step), "dump": dumps.__setitem__}
    engine = build(small_network(), device, shapes={"image": ranges}, **watch)
    assert repr(engine.inputs) == "(image: float32[n, 3, h, w],)"
    assert [(t.name, t.dtype, t.shape) for t in engine.outputs][1] == ("scores", np.float32, (-1, 5))
    assert engine.shape_range("image") == ranges
    assert any("stem" in step.name and step.kernel and step.flops for step in engine.steps)
    assert phases and any("conv" in text for text in dumps.values())


def test_profiles_and_boundary_types(device):
    profiles = [{"x": (2, 3)}, {"x": ((1, 1), (4, 4), (8, 8))}]
    model = onnx.shape_inference.infer_shapes(doubler().model())
    engine = build(model, device, profiles=profiles, input_types={"*": np.float16}, output_types={"y": "float64"})
    x = np.ones((5, 5), np.float16)
    assert_close(engine.run([x], profile=1)["y"], np.full((5, 5), 2.0))
    with pytest.raises(ingotrt.InvalidArgumentError, match="'x'"):
        engine.run([x])


def test_any_form_of_tensor_gives_the_same_result(device):
    engine, x = build(doubler(), device), random(4, 6)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(4, 6)
    flat = memoryview(array.array("f", x.ravel())).cast("B").cast("f", (4, 6))
    strided = np.repeat(x, 2, axis=1)[:, ::2]
    for form in (
        unaligned,
        flat,
        strided,
        np.asfortranarray(x),
        x.astype(">f4"),
        x.tolist(),
        Exported(x),
        Exported(strided),
    ):
        assert_close(engine.run({"x": form})["y"], 2 * x, 0)


@pytest.mark.parametrize(
    "dtype", [np.bool_, np.uint16, np.float64, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4]
)
def test_element_types(device, dtype):
    g = Graph(opset=21)
    x = np.int8([[0, 1, 2], [3, 4, 7]]).astype(dtype)
    g.output(g.Transpose(g.input(x)), name="y")
    assert_close(build(g, device).run([x])["y"], x.T, 0)


def test_strings_sequences_and_optionals(device):
    text = """<ir_version: 10, opset_import: ["": 20]>
        g (string[2] s, seq(float[N]) items, optional(float[2]) maybe) => (string[2] t, seq(float[N]) more, bool has) {
            t = StringConcat(s, s)
            zero = Constant<value = int64 {0}>()
            first = SequenceAt(items, zero)
            more = SequenceInsert(items, first)
            has = OptionalHasElement(maybe)
        }"""
    engine, items = build(onnx.parser.parse_model(text), device), [random(2), random(3)]
    want = {"t": np.array(["éé", "a\0a\0"], object), "more": [*items, items[0]], "has": np.array(False)}
    assert_close(engine.run({"s": ["é", b"a\0"], "items": items}), want, 0)
    assert engine.run({"s": np.array(["", "x"]), "items": items, "maybe": random(2)})["has"]


def test_a_later_run_never_changes_earlier_outputs(device):
    g = Graph()
    x = g.input(random(4), "x")
    engine = build(g.output(x, g.Neg(x), g.NonZero(x)), device)
    given = np.float32([1, 0, 2, 0])
    first = engine.run([given])
    given[:] = [0, 5, 5, 5]
    engine.run([given])
    del engine
    gc.collect()
    assert [value.tolist() for value in first.values()] == [[1, 0, 2, 0], [-1, 0, -2, 0], [[0, 2]]]


def test_mistakes_say_what_was_expected(device, tmp_path):
    engine = build(doubler(np.int32), device)
    good = np.zeros((2, 3), np.int32)
    for inputs, message in [
        ({"z": good}, r"no input 'z'\n.*\['x'\]"),
        ({}, "'x' is missing"),
        ([good, good], "expected 1 inputs, not 2"),
        ([good.astype(np.int64)], "must hold int32, not int64"),
        ([Exported(good.astype(np.uint32))], "must hold int32, not uint32"),
        ([[[0.5]]], "must hold int32"),
        ([object()], "not object"),
        ([good[0]], "'x'"),
    ]:
        with pytest.raises(ingotrt.InvalidArgumentError, match=message):
            engine.run(inputs)
    with pytest.raises(ingotrt.FileError, match=r"none\.onnx"):
        ingotrt.build(tmp_path / "none.onnx", device=device)
    with pytest.raises(ingotrt.DamagedError):
        ingotrt.load(engine.serialize()[:-1], device=device)
    with pytest.raises(ingotrt.CancelledError):
        build(small_network(), device, progress=lambda *_: False)
    with pytest.raises(ZeroDivisionError):
        build(small_network(), device, progress=lambda *_: 1 / 0)
    assert_close(engine.run([good + 1])["y"], good + 2)


@pytest.mark.parametrize(
    ("dtype", "literal"),
    [
        (np.float16, [[7e4]]),
        (np.float32, [[1e39]]),
        (np.float32, [[None]]),
        (np.float32, [["1"]]),
        (np.float32, [[1j]]),
        (np.float32, [[1], [1, 2]]),
        (np.uint8, [[-1]]),
        (np.int64, [[1 << 64]]),
        (np.int32, [[np.nan]]),
        (ml_dtypes.int4, [[8]]),
    ],
)
def test_python_numbers_that_an_input_cannot_hold_are_refused(dtype, literal):
    g = Graph(opset=21)
    engine = build(g.output(g.Transpose(g.input(np.zeros((1, 1), dtype), "x", ["a", "b"])), name="y"), "cpu")
    with pytest.raises(ingotrt.InvalidArgumentError, match="input 'x'"):
        engine.run([literal])
    assert engine.run([[[1, 7]]])["y"].tolist() == [[1], [7]]


def test_a_timing_cache_that_cannot_be_saved_does_not_cost_the_engine(tmp_path, caplog):
    engine = ingotrt.build(doubler().model(), device="cpu", timing_cache=tmp_path / "absent" / "cache")
    assert engine.run([[[np.inf, 2]]])["y"].tolist() == [[np.inf, 4]]
    assert "the timing cache is not saved" in caplog.text


def test_a_fault_fails_one_run(device):
    g = Graph()
    engine = build(g.output(g.Gather([10, 20], g.input([0], "i"), name="pick"), name="y"), device)
    with pytest.raises(ingotrt.FaultError, match="pick"):
        engine.run([[2]])
    assert engine.run([[1]])["y"] == 20


def test_calibration_and_an_error_bound(device, tmp_path):
    g = small_network()
    (tmp_path / "scales").write_bytes(ingotrt.calibrate(g.model(), iter([g.feeds])))
    want = expected(g, g.feeds)["features"]

    def error(**options):
        got = build(g, device, int8=True, calibration=tmp_path / "scales", **options).run(g.feeds)["features"]
        return relative_error(got, want)

    assert error() < 2e-2
    assert error(max_error=1e-4, samples=[g.feeds]) < 1e-4


def test_threads_share_an_engine(device):
    g = small_network()
    engine = build(g, device, threads=2)
    runs = [{"image": random(1 + i % 3, 3, 8 + i % 5, 8)} for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for feeds, got in zip(runs, pool.map(engine.run, runs), strict=True):
            assert_close(got, engine.run(feeds), 0)


def test_a_run_releases_the_gil_and_answers_ctrl_c(device):
    engine = build(endless_loop(), device)
    engine.run([1])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        engine.run([1 << 62])
    signal.signal(signal.SIGINT, previous)
    assert_close(list(engine.run([1]).values()), [np.array(np.sin(np.float32(1)))])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_fork_the_cpu_works_and_a_gpu_says_why_not(device):
    g = small_network()
    engine, feeds = build(g, device, threads=2), {"image": random(4, 3, 64, 64)}
    want = engine.run(feeds)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        status = 1
        try:
            status = 0 if np.array_equal(engine.run(feeds)["scores"], want["scores"]) else 1
        except RuntimeError as error:
            status = 2 if "spawn" in str(error) else 1
        finally:
            del engine
            os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (2 if device == "gpu" else 0)


def test_importing_starts_no_cuda():
    script = "import ingotrt, ingotrt.v8; assert 'libcuda' not in open('/proc/self/maps').read()"
    path = os.path.dirname(os.path.dirname(ingotrt.__file__))
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "PYTHONPATH": path}, check=True)


def test_onnx_backend():
    x = random(2, 3)
    assert ingotrt.backend.supports_device("CPU")
    assert_close(ingotrt.backend.prepare(doubler().model()).run(x)["y"], 2 * x)
    assert_close(ingotrt.backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [x])[0], np.maximum(x, 0))


def test_pytorch_tensors_and_module(device):
    torch = pytest.importorskip("torch")
    from ingotrt.torch import EngineModule

    place = "cuda" if device == "gpu" else "cpu"
    module = EngineModule(build(doubler(ml_dtypes.bfloat16), device))
    x = torch.randn(4, 6, dtype=torch.bfloat16, device=place, requires_grad=True)
    for form in (x, x.t(), x.flatten()[1:7].view(2, 3), x[:0]):
        assert torch.equal(module(form), 2 * form)
    assert torch.equal(copy.deepcopy(module)(x=x), 2 * x)
    with pytest.raises(TypeError, match="serialize"):
        pickle.dumps(module)
    with pytest.raises(ingotrt.InvalidArgumentError, match="must hold bfloat16"):
        module(x.float())
    module, x = EngineModule(build(doubler(), device)), x.float()
    for form in (x, x.detach(), x.t(), x[:, :0], x[:1], torch.complex(x, x).conj().imag):
        assert torch.equal(module(form), 2 * form)
        assert module(form).stride() == torch.empty(form.shape).stride() or not form.numel()


@pytest.mark.devices("gpu")
def test_gpu_tensors_stay_on_the_gpu_and_on_the_callers_stream(device):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    g = Graph()
    total = g.Add(g.input(random(256, 256), "a"), g.input(random(256, 256), "b"))
    engine = build(g.output(total, name="sum").output(g.NonZero(g.Greater(total, 3.0)), name="where"), device)
    want = expected(g, g.feeds)
    a, b = (torch.from_numpy(value).cuda() for value in g.feeds.values())

    def on_host(outputs):
        return {name: value.cpu().numpy() for name, value in outputs.items()}

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        late = torch.zeros_like(a)
        torch.cuda._sleep(50_000_000)
        late.copy_(a)
        assert_close(on_host(engine.run([late, b])), want)
    outputs = engine.run([a, g.feeds["b"]], stream=stream)
    stream.synchronize()
    assert_close(on_host(outputs), want)
    assert_close({name: value.get() for name, value in engine.run([cupy.asarray(a), cupy.asarray(b)]).items()}, want)
    assert_close(engine.run([Exported(a), Exported(b.t().contiguous().t())]), want)
    assert_close(build(g, "cpu").run([a, Exported(b)]), want)


@pytest.mark.devices("gpu")
def test_a_run_can_be_captured_in_the_callers_graph(device):
    torch = pytest.importorskip("torch")
    g = small_network()
    engine, image = build(g, device), torch.zeros(2, 3, 12, 12, device="cuda")
    engine.run([image])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scores = engine.run([image])["scores"]
    engine.run([torch.ones(9, 3, 40, 40, device="cuda")])
    image.copy_(torch.from_numpy(g.feeds["image"]))
    graph.replay()
    assert_close(scores.cpu().numpy(), expected(g, g.feeds)["scores"])


def test_a_save_never_replaces_a_model(tmp_path):
    g = Graph()
    model = g.output(g.Relu(g.input(random(3)))).model().SerializeToString()
    path = tmp_path / "model.onnx"
    path.write_bytes(model)
    with pytest.raises(ingotrt.Error, match="would overwrite the model"):
        ingotrt.build(path, device="cpu").save(path)
    assert path.read_bytes() == model


@pytest.mark.parametrize("place", [1e-5, 0.5, 0.999])
def test_damage_to_a_model_that_is_checked_while_it_loads_is_found(tmp_path, place):
    g = Graph()
    g.output(g.MatMul(g.input(random(1, 1200)), random(1200, 1200)))
    path = tmp_path / "model.engine"
    ingotrt.build(g.model(), device="cpu").save(path)
    assert_close(ingotrt.load(path, device="cpu").run(g.feeds), expected(g, g.feeds))
    saved = bytearray(path.read_bytes())
    model = g.model().SerializeToString()
    saved[saved.index(model) + int(place * len(model))] ^= 0x55
    path.write_bytes(saved)
    for device in "cpu", "reference":
        with pytest.raises(ingotrt.Error, match="fails its checksum"):
            ingotrt.load(path, device=device)


def test_an_engine_with_control_flow_is_whole_after_its_file_is_rewritten(tmp_path):
    g = Graph()
    x = g.input(random(1, 3000), name="x")
    then, otherwise = g.subgraph(), g.subgraph()
    then.output(then.MatMul(x, random(3000, 3000)))
    otherwise.output(otherwise.Identity(random(1, 3000)))
    g.output(g.Relu(g.If(g.Greater(g.ReduceSum(x, keepdims=0), 0.0), then_branch=then, else_branch=otherwise)))
    path = tmp_path / "model.engine"
    ingotrt.build(g.model(), device="cpu").save(path)
    engine = ingotrt.load(path, device="cpu")
    path.write_bytes(b"")
    for shift in 1, -1:
        feeds = {"x": random(1, 3000) + shift}
        assert_close(engine.run(feeds), expected(g, feeds))
    path.write_bytes(engine.serialize())
    assert_close(ingotrt.load(path, device="cpu").run(feeds), engine.run(feeds), 0)


def test_tensorrts_classes_are_imported_when_one_is_named():
    script = """
import sys, ingotrt
assert "ingotrt._trt" not in sys.modules
assert not hasattr(ingotrt, "absent")
from ingotrt import *
assert Builder is ingotrt.Builder and load is ingotrt.load and float32 is ingotrt.DataType.FLOAT
"""
    path = os.pathsep.join(sys.path)
    for program in script, "from ingotrt import *; Builder, load", "import ingotrt; assert 'Runtime' in dir(ingotrt)":
        subprocess.run([sys.executable, "-c", program], env={**os.environ, "PYTHONPATH": path}, check=True)
