"""TensorRT's Python API from the parser to a run, in the forms of versions 10 and 8."""

import gc
import importlib.util
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import ingotrt as trt
import ingotrt.v8 as trt8
from graphs import Graph, assert_close, expected, random
from trt_helpers import Memory, compile_network, infer, parse, start

pytestmark = pytest.mark.devices("cpu", "gpu")


def classifier(seed=1):
    g = Graph()
    x = g.input(random(2, 3, 8, 8, seed=0), "image", ["n", 3, 8, 8])
    kernel, bias = g.constant(random(4, 3, 3, 3, seed=seed), "kernel"), g.constant(random(4, seed=seed), "bias")
    features = g.Relu(g.Conv(x, kernel, bias, name="conv"))
    return g.output(g.ReduceMean(features, [2, 3], keepdims=0), name="scores")


def add_profile(builder, config, low, typical, high):
    profile = builder.create_optimization_profile()
    profile.set_shape("image", (low, 3, 8, 8), (typical, 3, 8, 8), (high, 3, 8, 8))
    return config.add_optimization_profile(profile)


def classifier_engine(logger, api=trt):
    builder, network, config = parse(classifier(), logger, api)
    assert [add_profile(builder, config, 1, 2, 4), add_profile(builder, config, 5, 8, 8)] == [0, 1]
    return compile_network(builder, network, config, api)


def test_parse_build_save_load_and_run(logger, device, tmp_path):
    g = classifier()
    onnx.save(g.model(), tmp_path / "m.onnx")
    builder, network, config = start(logger)
    assert not network
    assert trt.OnnxParser(network, logger).parse_from_file(str(tmp_path / "m.onnx"))
    assert [(t.name, t.shape, t.dtype) for t in (network.get_input(0), network.get_output(0))] == [
        ("image", (-1, 3, 8, 8), trt.float32),
        ("scores", (-1, 4), trt.float32),
    ]
    assert (network[0].name, network[0].type) == ("conv", trt.LayerType.CONVOLUTION)
    mean = network.get_layer(2)
    mean.__class__ = trt.IReduceLayer
    assert (mean.op, hasattr(mean, "axes")) == (trt.ReduceOperation.AVG, False)
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 30)
    add_profile(builder, config, 1, 2, 4)
    with pytest.warns(DeprecationWarning), builder.build_serialized_network(network, config) as plan:
        (tmp_path / "m.engine").write_bytes(plan)
    with pytest.warns(DeprecationWarning), trt.Runtime(logger) as runtime:
        engine = runtime.deserialize_cuda_engine((tmp_path / "m.engine").read_bytes())
    assert engine.get_tensor_profile_shape("image", 0) == [(1, 3, 8, 8), (2, 3, 8, 8), (4, 3, 8, 8)]
    context = engine.create_execution_context()
    del builder, network, config, runtime, engine
    gc.collect()
    assert (context.infer_shapes(), context.all_binding_shapes_specified) == (["image"], False)
    assert context.get_tensor_shape("scores") == (-1, 4)
    for batch in (1, 4, 2):
        feeds = {"image": random(batch, 3, 8, 8)}
        assert_close(infer(context, feeds, device), expected(g, feeds))
    assert context.get_tensor_strides("image") == (192, 64, 8, 1)
    assert context.get_max_output_size("scores") == 32
    assert not logger.take()


def test_profiles(logger, device):
    context = classifier_engine(logger).create_execution_context()
    feeds = {"image": random(6, 3, 8, 8)}
    assert not context.set_input_shape("image", (6, 3, 8, 8))
    assert "'image'" in logger.take()
    assert context.set_optimization_profile_async(1, 0)
    assert_close(infer(context, feeds, device), expected(classifier(), feeds))
    with pytest.raises(RuntimeError, match="profile 2"):
        context.set_optimization_profile_async(2, 0)
    with pytest.raises(RuntimeError, match="min <= opt <= max"):
        trt.Builder(logger).create_optimization_profile().set_shape("image", (2,), (1,), (3,))


def test_mistakes_give_false_and_say_what_was_expected(logger, device):
    engine = classifier_engine(logger)
    context = engine.create_execution_context()
    assert engine.get_tensor_mode("imag") == trt.TensorIOMode.NONE
    assert "use one of 'image', 'scores'" in logger.take()
    assert not context.execute_async_v3(0)
    assert "set_input_shape" in logger.take()
    assert context.set_input_shape("image", trt.Dims4(1, 3, 8, 8))
    image = Memory(random(1, 3, 8, 8), device)
    assert context.set_tensor_address("image", image.address)
    assert not context.execute_async_v3(0)
    assert "output 'scores' has no address" in logger.take()
    assert not context.execute_v2([image.address])
    assert "has 2 inputs and outputs, but 1 addresses" in logger.take()
    assert not context.execute_v2([image.address, 4096])
    assert "'scores'" in logger.take()
    for wrong in (image.host, 1.5, "0"):
        with pytest.raises(TypeError, match="address"):
            context.set_tensor_address("image", wrong)
    plan = engine.serialize()
    for damaged, cause in ((plan[:-9], "engine"), (b"ftrt" + bytes(99), "TensorRT"), (b"", "empty")):
        assert trt.Runtime(logger).deserialize_cuda_engine(damaged) is None
        assert cause in logger.take()


def test_parser_errors(logger):
    g = Graph()
    g.output(g.Frobnicate(g.input(random(2)), name="odd"))
    parser = trt.OnnxParser(start(logger)[1], logger)
    assert not parser.parse(b"version https://git-lfs.github.com/spec/v1\n")
    assert not parser.parse(g.model().SerializeToString())
    codes = [parser.get_error(i).code() for i in range(parser.num_errors)]
    assert codes == [trt.ErrorCode.MODEL_DESERIALIZE_FAILED, trt.ErrorCode.UNSUPPORTED_NODE]
    assert "LFS" in str(parser.get_error(0))
    assert "Frobnicate" in parser.get_error(1).desc()
    assert [parser.supports_operator(op) for op in ("Conv", "Loop", "Frobnicate")] == [True, True, False]


def test_types_at_the_boundary(logger, device):
    g = Graph()
    g.output(g.Add(g.input(np.float64([1, 2]), "wide"), g.Cast(g.input(random(2), "narrow"), to=11)), name="sum")
    builder, network, config = parse(g, logger)
    network.get_input(1).dtype = trt.float16
    engine = compile_network(builder, network, config)
    assert [engine.get_tensor_dtype(name) for name in engine] == [trt.float32, trt.float16, trt.float32]
    feeds = {"wide": np.float32([1, 2]), "narrow": np.float16([0.5, 0.25])}
    assert_close(infer(engine.create_execution_context(), feeds, device), {"sum": np.float32([1.5, 2.25])})


class Allocator(trt.IOutputAllocator):
    def __init__(self, device):
        trt.IOutputAllocator.__init__(self)
        self.device = device

    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.memory = Memory(np.zeros(-(-size // 8), np.int64), self.device)
        return self.memory.address

    def notify_shape(self, tensor_name, shape):
        self.shape = tuple(shape)


def test_output_allocator(logger, device, capsys):
    g = Graph()
    g.output(g.NonZero(g.input(random(5), "x")), name="where")
    context = compile_network(*parse(g, logger)).create_execution_context()
    assert (context.get_tensor_shape("where"), context.get_max_output_size("where")) == ((1, -1), 40)
    allocator = Allocator(device)
    assert context.set_output_allocator("where", allocator)
    for values in ([0, 3, 0, 1, 1], [0, 0, 0, 0, 0], [1, 0, 0, 0, 0]):
        x = Memory(np.float32(values), device)
        assert context.execute_v2([x.address, 0])
        assert allocator.shape == (1, np.count_nonzero(values))
        assert list(allocator.memory.read()[: allocator.shape[1]]) == list(np.flatnonzero(values))
    assert context.set_output_allocator("where", trt.IOutputAllocator())
    assert not context.execute_async_v3(0)
    assert "[ERROR] Exception caught in reallocate_output_async()" in capsys.readouterr().err


def test_shape_tensors_lie_on_the_host(logger, device):
    g = Graph()
    g.output(g.Reshape(g.input(random(12), "x"), g.input([3, 4], "shape")), name="y")
    for api in (trt, trt8):
        builder, network, config = parse(g, logger, api)
        profile = builder.create_optimization_profile()
        profile.set_shape_input("shape", [1, 1], [3, 4], [12, 12])
        config.add_optimization_profile(profile)
        engine = compile_network(builder, network, config, api)
        assert engine.get_tensor_location("shape") == trt.TensorLocation.HOST
        assert engine.get_tensor_profile_values(0, "shape") == [[1, 1], [3, 4], [12, 12]]
        context, values = engine.create_execution_context(), np.int64([2, 6])
        assert not context.all_shape_inputs_specified
        assert (
            context.set_tensor_address("shape", values.ctypes.data)
            if api is trt
            else context.set_shape_input(1, values)
        )
        assert context.get_tensor_shape("y") == (2, 6)
        x, y = Memory(g.feeds["x"], device), Memory(np.zeros((2, 6), np.float32), device)
        assert context.execute_v2([x.address, values.ctypes.data, y.address])
        assert_close(y.read(), g.feeds["x"].reshape(2, 6))


def test_profiler_and_inspector(logger, device, capsys):
    engine = classifier_engine(logger)
    context = engine.create_execution_context()
    context.profiler = trt.Profiler()
    assert_close(infer(context, classifier().feeds, device), expected(classifier(), classifier().feeds))
    assert any("conv" in line and line.endswith("ms") for line in capsys.readouterr().out.splitlines())
    inspector = engine.create_engine_inspector()
    described = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
    assert (described["Bindings"], len(described["Layers"])) == (["image", "scores"], engine.num_layers)
    first_input = described["Layers"][0]["Inputs"][0]
    assert (first_input["Name"], first_input["Format/Datatype"], first_input["Dimensions"][0]) == ("image", "Float", -1)
    assert described["Layers"][0]["Name"] in inspector.get_layer_information(0, trt.LayerInformationFormat.ONELINE)
    assert inspector.get_layer_information(99, trt.LayerInformationFormat.JSON) is None


def test_refit_changes_the_engine_and_its_contexts(logger, device):
    engine, feeds = classifier_engine(logger), classifier().feeds
    context = engine.create_execution_context()
    infer(context, feeds, device)
    refitter = trt.Refitter(engine, logger)
    assert {"kernel", "bias"} <= set(refitter.get_all_weights())
    assert ("conv", trt.WeightsRole.BIAS) in zip(*refitter.get_all(), strict=True)
    assert not refitter.set_named_weights("kernel", random(5))
    assert "108 numbers, not 5" in logger.take()
    assert refitter.set_named_weights("kernel", random(4, 3, 3, 3, seed=2))
    assert refitter.set_weights("conv", trt.WeightsRole.BIAS, trt.Weights(random(4, seed=2)))
    assert refitter.refit_cuda_engine()
    assert_close(infer(context, feeds, device), expected(classifier(2), feeds))
    assert trt.OnnxParserRefitter(refitter, logger).refit_from_bytes(classifier(3).model().SerializeToString())
    assert refitter.refit_cuda_engine_async(0)
    assert_close(trt.load(engine.serialize(), device=device).run(feeds), expected(classifier(3), feeds))


def test_refitters_keep_each_others_weights(logger, device):
    g = Graph()
    x = g.input(np.float32([[1]]), "x")
    g.output(
        g.Gemm(x, g.constant(np.float32([[1]]), "gain"), g.constant(np.float32([0]), "offset"), name="line"), name="y"
    )
    engine = compile_network(*parse(g, logger))
    first, second = trt.Refitter(engine, logger), trt.Refitter(engine, logger)
    steps = [(first, "gain", 2, 2), (second, "offset", 5, 7), (second, "gain", 3, 8), (first, "offset", 1, 4)]
    for refitter, name, value, want in steps:
        assert refitter.set_named_weights(name, np.float32([value]))
        assert refitter.refit_cuda_engine()
        assert infer(engine.create_execution_context(), g.feeds, device)["y"] == want
    assert not first.set_weights("line", trt.WeightsRole.CONSTANT, np.float32([9]))
    assert "has both 'gain' and 'offset'" in logger.take()


@pytest.mark.devices("cpu")
def test_refits_take_no_more_memory_as_they_go_on(logger):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    g, weights = Graph(), random(512, 512)
    g.output(g.MatMul(g.input(random(1, 512)), g.Transpose(g.constant(weights, "w"))))
    refitter = trt.Refitter(compile_network(*parse(g, logger)), logger)
    sizes = []
    for _ in range(60):
        assert refitter.set_named_weights("w", weights) and refitter.refit_cuda_engine()
        sizes.append(resident_bytes())
    assert sizes[-1] - sizes[19] < 10 * weights.nbytes


@pytest.mark.devices("gpu")
def test_a_graph_captured_before_a_refit_keeps_the_old_weights(logger, device):
    torch = pytest.importorskip("torch")
    engine, feeds = classifier_engine(logger), classifier().feeds
    context = engine.create_execution_context()
    image, scores = torch.from_numpy(feeds["image"]).cuda(), torch.zeros(2, 4, device="cuda")
    assert context.set_input_shape("image", image.shape) and context.execute_v2([image.data_ptr(), scores.data_ptr()])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
    refitter = trt.Refitter(engine, logger)
    assert trt.OnnxParserRefitter(refitter, logger).refit_from_bytes(classifier(2).model().SerializeToString())
    assert refitter.refit_cuda_engine()
    assert_close(infer(context, feeds, device), expected(classifier(2), feeds))
    graph.replay()
    assert_close(scores.cpu().numpy(), expected(classifier(), feeds)["scores"])


def test_four_bit_tensors_have_no_address(logger, device):
    g = Graph(opset=21)
    g.output(g.Transpose(g.input(np.zeros((2, 2), ml_dtypes.int4), "x")))
    assert trt.Runtime(logger).deserialize_cuda_engine(trt.build(g.model(), device=device).serialize()) is None
    assert "'x' has 4-bit elements" in logger.take()


class Monitor(trt.IProgressMonitor):
    def __init__(self, cancels):
        trt.IProgressMonitor.__init__(self)
        self.cancels, self.open, self.started = cancels, {}, 0

    def phase_start(self, phase_name, parent_phase, num_steps):
        assert parent_phase == next(reversed(self.open), None)
        self.open[phase_name] = range(num_steps)
        self.started += 1

    def step_complete(self, phase_name, step):
        assert step in self.open[phase_name]
        self.open[phase_name] = range(step + 1, self.open[phase_name].stop)
        return not self.cancels

    def phase_finish(self, phase_name):
        assert self.open.popitem()[0] == phase_name


@pytest.mark.parametrize("cancels", [False, True])
def test_progress_monitor(logger, cancels, capsys):
    builder, network, config = parse(classifier(), logger)
    config.progress_monitor = monitor = Monitor(cancels)
    assert (builder.build_serialized_network(network, config) is None) == cancels
    assert (monitor.open, capsys.readouterr().err) == ({}, "")
    assert monitor.started > 1


def test_timing_cache(logger):
    builder, network, config = parse(classifier(), logger)
    cache = config.create_timing_cache(b"a cache from TensorRT")
    assert "new timing cache" in logger.take(trt.Logger.WARNING)
    assert config.set_timing_cache(cache, ignore_mismatch=False)
    assert builder.build_serialized_network(network, config)
    again = config.create_timing_cache(config.get_timing_cache().serialize())
    assert again.combine(cache, False)
    assert again.serialize().nbytes == cache.serialize().nbytes
    assert not logger.take(trt.Logger.WARNING)


def test_dla_and_safety_builds_are_refused(logger):
    builder, network, config = parse(classifier(), logger)
    config.default_device_type = trt.DeviceType.DLA
    assert builder.build_serialized_network(network, config) is None
    assert "GPU_FALLBACK" in logger.take()
    config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    assert builder.is_network_supported(network, config)
    config.engine_capability = trt.EngineCapability.SAFETY
    assert not builder.is_network_supported(network, config)


def test_stream_reader(logger):
    class Reader(trt.IStreamReader):
        source = io.BytesIO(classifier_engine(logger).serialize())

        def read(self, size):
            return self.source.read(min(size, 100))

    assert list(trt.Runtime(logger).deserialize_cuda_engine(Reader())) == ["image", "scores"]


def test_v8_bindings_repeat_for_each_profile(logger, device):
    engine = classifier_engine(logger, trt8)
    assert list(engine) == ["image", "scores", "image [profile 1]", "scores [profile 1]"]
    assert (engine.num_bindings, engine["scores"], engine.get_binding_index("none")) == (4, 1, -1)
    assert [engine.binding_is_input(i) for i in range(4)] == [True, False, True, False]
    assert engine.get_profile_shape(1, 2)[2] == (8, 3, 8, 8)
    context = engine.create_execution_context()
    context.active_optimization_profile = 1
    feeds = {"image": random(5, 3, 8, 8)}
    assert context.set_binding_shape(2, (5, 3, 8, 8))
    x, y = Memory(feeds["image"], device), Memory(np.zeros(context.get_binding_shape(3), np.float32), device)
    assert context.execute_async_v2(bindings=[0, 0, x.address, y.address], stream_handle=0)
    assert_close({"scores": y.read()}, expected(classifier(), feeds))


def test_v8_has_int32_where_the_model_has_int64(logger, device):
    g = Graph()
    g.output(g.Mul(g.input([1, 2], "ids"), [1 << 20, 1]), name="y")
    builder, network, config = parse(g, logger, trt8)
    config.max_workspace_size = 1 << 28
    config.set_flag(trt8.BuilderFlag.STRICT_TYPES)
    assert network.get_input(0).dtype == trt8.int32
    engine = builder.build_engine(network, config)
    assert [engine.get_binding_dtype(name) for name in engine] == [trt8.int32, trt8.int32]
    context, y = engine.create_execution_context(), Memory(np.int32([0, 0]), device)
    small, large = Memory(np.int32([3, 4]), device), Memory(np.int32([1 << 20, 0]), device)
    assert not context.execute(1, [large.address, y.address])
    assert "int32" in logger.take()
    assert context.execute(batch_size=1, bindings=[small.address, y.address])
    assert list(y.read()) == [3 << 20, 4]


def test_v8_names_are_absent_from_v10_and_say_where_they_went(logger):
    assert not hasattr(classifier_engine(logger), "num_bindings")
    with pytest.raises(AttributeError, match=r"ingotrt\.v8"):
        start(logger)[2].max_workspace_size = 1 << 20


def test_plain_values(capsys):
    dims = trt.Dims([1, 3, -1])
    dims[-1] = 5
    assert (str(dims), dims[1:], trt.volume(dims), list(dims)) == ("(1, 3, 5)", (3, 5), 15, [1, 3, 5])
    assert (trt.DimsHW(2, 3).w, trt.Dims3(1, 2, 3)) == (3, [1, 2, 3])
    assert (str(trt.float32), int(trt.int64), trt.int4.itemsize, bool(trt.float32)) == ("DataType.FLOAT", 8, 0.5, True)
    array = np.float16([1, 2, 3])
    assert list(trt.Weights(trt.float16, array.ctypes.data, 2).numpy()) == [1, 2]
    assert (trt.Weights(array).nbytes, trt.Weights().size, trt.nptype(trt.bool)) == (6, 0, np.bool_)
    for wrong in (lambda: trt.Dims(range(9)), lambda: trt.Weights(array[::2]), lambda: trt.Weights(np.zeros(2))):
        with pytest.raises(ValueError):
            wrong()
    logger = trt.Logger(trt.Logger.WARNING)
    logger.log(trt.Logger.INFO, "quiet")
    logger.log(trt.ILogger.Severity.ERROR, "loud")
    assert capsys.readouterr().out.split("] ", 1)[1] == "[TRT] [E] loud\n"


def test_the_alias_is_opt_in_and_hides_nothing_by_accident(tmp_path):
    script = "import importlib.metadata as m, tensorrt; print(tensorrt.__name__, m.version('tensorrt'))"
    path = os.pathsep.join([os.path.dirname(os.path.dirname(trt.__file__)), str(tmp_path)])

    def run(*flags):
        command = [sys.executable, "-m", "ingotrt.alias", *flags, sys.executable, "-c", script]
        done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
        return done.stdout + done.stderr

    if importlib.util.find_spec("tensorrt") is None:
        assert run() == f"ingotrt {trt.__version__}\n"
    (tmp_path / "tensorrt.py").touch()
    assert "TensorRT is installed" in run()
    assert run("--force", "--v8") == f"ingotrt.v8 {trt8.__version__}\n"


class Calibrator(trt.IInt8MinMaxCalibrator):
    def __init__(self, device, batches, cache=None):
        trt.IInt8MinMaxCalibrator.__init__(self)
        self.device, self.batches, self.cache = device, iter(batches), cache

    def get_batch(self, names):
        assert names == ["image"]
        batch = next(self.batches, None)
        if batch is None:
            return None
        self.memory = Memory(batch, self.device)
        return [self.memory.address]

    def read_calibration_cache(self):
        return self.cache

    def write_calibration_cache(self, cache):
        self.cache = bytes(cache)


def test_calibrators_and_dynamic_ranges(logger, device):
    def run_int8(calibrator, image_range=None):
        builder, network, config = parse(classifier(), logger)
        add_profile(builder, config, 1, 2, 4)
        config.set_flag(trt.BuilderFlag.INT8)
        config.int8_calibrator = calibrator
        assert image_range is None or network.get_input(0).set_dynamic_range(-image_range, image_range)
        plan = builder.build_serialized_network(network, config)
        return plan and trt.load(plan, device=device).run(feeds)

    batches = [random(2, 3, 8, 8) for _ in range(3)]
    feeds, largest = {"image": batches[0]}, np.abs(batches).max()
    calibrator = Calibrator(device, batches)
    calibrated = run_int8(calibrator)
    assert_close(calibrated, expected(classifier(), feeds), 2e-2)
    assert calibrator.cache == trt.calibrate(classifier().model(), ([batch] for batch in batches), "min_max")
    scale = bytes.fromhex(dict(line.split(": ") for line in calibrator.cache.decode().splitlines()[1:])["image"])
    assert np.frombuffer(scale, ">f4")[0] == pytest.approx(largest / 127, rel=1e-2)
    assert_close(run_int8(Calibrator(device, [], calibrator.cache)), calibrated, 0)
    assert_close(run_int8(None, largest), calibrated, 2e-2)
    assert run_int8(Calibrator(device, [])) is None
    assert "sample" in logger.take()


@pytest.mark.devices("gpu")
def test_a_program_with_a_cuda_context_of_its_own(logger, tmp_path):
    pytest.importorskip("cuda.bindings")
    g = classifier()
    (tmp_path / "engine").write_bytes(classifier_engine(logger).serialize())
    np.save(tmp_path / "x.npy", g.feeds["image"])
    script = os.path.join(os.path.dirname(__file__), "..", "own_cuda_context.py")
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(os.path.dirname(trt.__file__))}
    command = [sys.executable, "-X", "faulthandler", script, "engine", "x.npy", "y.npy"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "has been destroyed" in done.stdout
    assert_close(np.load(tmp_path / "y.npy"), expected(g, g.feeds)["scores"])


@pytest.mark.devices("gpu")
@pytest.mark.compile_gpu
def test_a_quantized_network_needs_no_flag(logger):
    g = Graph()
    x = g.QuantizeLinear(g.input(random(64, 128), "x"), 0.05, np.int8(0))
    weights = g.DequantizeLinear(random(128, 64, dtype=np.int8, scale=30), 0.01, np.int8(0))
    g.output(g.MatMul(g.DequantizeLinear(x, 0.05, np.int8(0)), weights), name="y")
    builder, network, config = parse(g, logger)
    inspector = builder.build_engine_with_config(network, config).create_engine_inspector()
    layers = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))["Layers"]
    assert [layer["Inputs"][0]["Format/Datatype"] for layer in layers if layer["LayerType"] == "matmul"] == ["int8"]
