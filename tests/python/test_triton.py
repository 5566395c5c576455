"""Ingot's backend in a real Triton on loopback, driven by tritonclient over HTTP and gRPC."""

import contextlib
import itertools
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from bench.triton_server import EXECUTABLE, SERVE, Server

from conftest import BUILD
from graphs import Graph, assert_close, build, random

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # other tests fork, and their children have no use for gRPC
grpc = pytest.importorskip("tritonclient.grpc")
http = pytest.importorskip("tritonclient.http")
utils = pytest.importorskip("tritonclient.utils")
if not os.environ.get("TRITON") and not (BUILD / EXECUTABLE).exists():
    pytest.skip("Triton is missing: run scripts/setup.sh test", allow_module_level=True)

PATIENCE = 120  # seconds; nothing here is timed
DIRECT = {"channel_args": [("grpc.enable_http_proxy", 0)]}  # whatever proxy the environment names
TABLE = random(1000, 4, seed=1)
ON_CPU = "instance_group { kind: KIND_CPU count: 2 }"
# Triton holds requests back until they fill a batch, so what shares a run does not depend on timing.
FULL_BATCHES = f"max_batch_size: 8 dynamic_batching {{ max_queue_delay_microseconds: {PATIENCE * 10**6} }}"


def lookup():
    g = Graph()
    ids = g.input(np.zeros((1, 1), np.int64), "ids", ["n", "s"])
    g.output(g.Gather(TABLE, ids), name="vectors")
    return g.output(g.ReduceSum(ids, [1], keepdims=0), name="total")


def simple(body, dims=("n", 4), dtype=np.float32):
    g = Graph()
    return g.output(body(g, g.input(np.zeros((), dtype), "x", dims)), name="y")


def centred():
    return simple(lambda g, x: g.Sub(x, g.ReduceMean(x, [0])))


def lookup_engine():
    profiles = [{"ids": ((1, 1), (2, 4), (4, 8))}, {"ids": ((1, 9), (6, 12), (6, 16))}]
    return build(lookup(), "cpu", profiles=profiles).serialize()


class Client:
    def __init__(self, server, api):
        self.api = api
        options = {"network_timeout": PATIENCE, "connection_timeout": PATIENCE} if api is http else DIRECT
        self.triton = api.InferenceServerClient(f"127.0.0.1:{server.port + (api is grpc)}", **options)

    def infer(self, model, outputs=None, **feeds):
        inputs = [self.api.InferInput(k, v.shape, utils.np_to_triton_dtype(v.dtype)) for k, v in feeds.items()]
        for tensor, value in zip(inputs, feeds.values(), strict=True):
            tensor.set_data_from_numpy(value)
        wanted = outputs and [self.api.InferRequestedOutput(name) for name in outputs]
        return self.triton.infer(model, inputs, outputs=wanted)

    def check_lookup(self, model, ids):
        result = self.infer(model, ids=ids)
        assert np.array_equal(result.as_numpy("vectors"), TABLE[ids])
        assert np.array_equal(result.as_numpy("total"), ids.sum(axis=1, keepdims=True))  # Triton has no empty dims


@contextlib.contextmanager
def connect(server, api=grpc):
    client = Client(server, api)
    with client.triton:
        yield client


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    with Server(BUILD, repository, "--model-control-mode=explicit") as server:
        server.repository = repository
        yield server


@pytest.fixture
def load(server, request):
    """Writes a model into the repository, loads it, and gives its name."""
    name = request.node.name.translate(str.maketrans("[] ", "___"))
    folder = server.repository / name
    stamps = itertools.count(int(time.time()) + 1000, 1000)  # Triton reloads only what is newer

    def load_model(model, config=ON_CPU):
        (folder / "1").mkdir(parents=True, exist_ok=True)
        (folder / "config.pbtxt").write_text(f'backend: "ingot"\n{config}\n')
        if isinstance(model, Graph):
            onnx.save(model.model(), folder / "1/model.onnx")
            os.utime(folder / "1/model.onnx", (next(stamps),) * 2)
        elif model:
            (folder / "1/model.plan").write_bytes(model)
        with connect(server) as client:
            client.triton.load_model(name)
        return name

    return load_model


@pytest.fixture(params=["http", "grpc"])
def api(request):
    return {"http": http, "grpc": grpc}[request.param]


def ids(rows, length, seed=0):
    return np.random.default_rng(seed).integers(0, len(TABLE), (rows, length))


def together(server, api, work, count):
    """Calls work(client, number) on `count` threads, each with its own connection."""

    def call(number):
        with connect(server, api) as client:
            return work(client, number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))


def test_the_configuration_completes_itself(server, load):
    config = server.get(f"/v2/models/{load(lookup(), '')}/config")
    assert config["max_batch_size"] == 32
    assert "dynamic_batching" in config
    assert [(each["name"], each["data_type"], each["dims"]) for each in config["input"] + config["output"]] == [
        ("ids", "TYPE_INT64", [-1]),
        ("vectors", "TYPE_FP32", [-1, 4]),
        ("total", "TYPE_INT64", [1]),
    ]


def test_whole_shapes_in_the_configuration_turn_batching_off(server, load):
    name = load(lookup(), 'input { name: "ids" data_type: TYPE_INT64 dims: [-1, -1] }')
    assert server.get(f"/v2/models/{name}/config")["max_batch_size"] == 0
    with connect(server) as client:
        assert np.array_equal(client.infer(name, ids=ids(40, 2)).as_numpy("total"), ids(40, 2).sum(axis=1))


def test_mixed_batch_sizes_and_shapes(server, load, api):
    name = load(lookup())

    def work(client, number):
        for turn in range(12):
            client.check_lookup(name, ids(1 + (number + turn) % 5, 1 + turn % 3 * 7, seed=(number, turn)))
        assert client.infer(name, ["total"], ids=ids(32, 2)).as_numpy("vectors") is None

    together(server, api, work, 6)


def test_requests_share_a_run_and_are_counted(server, load, api):
    name = load(lookup(), FULL_BATCHES)
    together(server, api, lambda client, number: client.check_lookup(name, ids((1, 3, 4)[number], 5, number)), 3)
    statistics = server.statistics(name)
    assert (statistics["inference_count"], statistics["execution_count"]) == (8, 1)
    assert statistics["inference_stats"]["success"]["count"] == 3


def test_a_bad_request_among_good_ones(server, load, api):
    name = load(lookup(), FULL_BATCHES)
    bad = {"out of range": ids(2, 5) + len(TABLE), "INT32": ids(2, 5).astype(np.int32), "shape": ids(2, 5)[..., None]}

    def work(client, number):
        if number < len(bad):
            message, value = list(bad.items())[number]
            with pytest.raises(utils.InferenceServerException, match=message):
                client.infer(name, ids=value)
        else:
            client.check_lookup(name, ids(2, 5, number))

    together(server, api, work, len(bad) + 3)


@pytest.mark.parametrize("config", ["", "max_batch_size: 8"], ids=["bare", "with a batch axis"])
def test_rows_that_affect_each_other_are_not_joined(server, load, config):
    name = load(centred(), config)
    assert "dynamic_batching" not in server.get(f"/v2/models/{name}/config")

    def work(client, number):
        for turn in range(10):
            x = random(2, 4, seed=(number, turn))
            assert_close(client.infer(name, x=x).as_numpy("y"), x - x.mean(axis=0))

    together(server, grpc, work, 4)


def test_outputs_without_a_row_for_each_row_are_not_split(server, load):
    name = load(simple(lambda g, x: g.Concat(x, x, axis=0)), FULL_BATCHES)

    def work(client, number):
        x = random(4, 4, seed=number)
        assert np.array_equal(client.infer(name, x=x).as_numpy("y"), np.concatenate([x, x]))

    together(server, grpc, work, 2)


def test_scalars_travel_as_one_element(server, load, api):
    name = load(simple(lambda g, x: g.Neg(x), dims=()))
    with connect(server, api) as client:
        assert client.infer(name, x=np.float32([3])).as_numpy("y").tolist() == [-3]


def test_sizes_that_depend_on_data(server, load, api):
    name = load(simple(lambda g, x: g.NonZero(x), dims=["n"]))
    with connect(server, api) as client:
        for x in map(np.float32, ([0, 2, 0, 5], [0, 0], [1] * 100)):
            assert np.array_equal(client.infer(name, x=x).as_numpy("y"), np.nonzero(x))


def test_a_saved_engine_uses_each_of_its_profiles(server, load):
    name = load(lookup_engine(), f'platform: "tensorrt_plan" {ON_CPU}')
    assert server.get(f"/v2/models/{name}/config")["max_batch_size"] == 6
    with connect(server) as client:
        for shape in ((4, 8), (6, 16), (1, 1)):
            client.check_lookup(name, ids(*shape))
        with pytest.raises(utils.InferenceServerException, match="'ids'"):
            client.infer(name, ids=ids(1, 17))


def test_a_tensorrt_configuration_is_honoured(server, load):
    config = """platform: "tensorrt_plan" max_batch_size: 4 instance_group { kind: KIND_CPU profile: "1" }
        input { name: "ids" data_type: TYPE_INT64 dims: [-1] }
        output { name: "vectors" data_type: TYPE_FP32 dims: [-1, 4] }"""
    name = load(lookup_engine(), config)
    with connect(server) as client:
        result = client.infer(name, ids=ids(4, 9))
        assert np.array_equal(result.as_numpy("vectors"), TABLE[ids(4, 9)])
        assert result.as_numpy("total") is None
        with pytest.raises(utils.InferenceServerException, match="'ids'"):
            client.infer(name, ids=ids(1, 8))


UNAVAILABLE = {
    "unknown operator": (lambda: simple(lambda g, x: g.Nonsense(x)), "", "Nonsense"),
    "not an engine": (lambda: b"ftrt" + bytes(500), "", "engine"),
    "no file": (lambda: None, "", "has no model.plan"),
    "text": (lambda: simple(lambda g, x: g.Identity(x), dtype=str), "", "cannot be served"),
    "too many rows": (lookup_engine, "max_batch_size: 7", "at most 6 rows"),
    "wrong type": (lookup, 'input { name: "ids" data_type: TYPE_FP32 dims: [-1, -1] }', "must be TYPE_INT64"),
    "wrong extent": (centred, 'input { name: "x" data_type: TYPE_FP32 dims: [-1, 5] }', "configuration says 5"),
    "wrong name": (lookup, 'output { name: "z" data_type: TYPE_FP32 dims: [1] }', "no output called 'z'"),
    "ragged": (lookup, 'input { name: "ids" allow_ragged_batch: true }', "allow_ragged_batch"),
    "parameter": (lookup, 'parameters { key: "fp16" value { string_value: "maybe" } }', "'fp16' is 'maybe'"),
    "profile": (lookup, 'platform: "tensorrt_plan" instance_group { profile: "3" }', "no profile '3'"),
}


@pytest.mark.parametrize("case", UNAVAILABLE)
def test_a_model_that_cannot_load_says_why(server, load, case):
    model, config, reason = UNAVAILABLE[case]
    with pytest.raises(utils.InferenceServerException, match=reason):
        load(model(), config)
    with connect(server) as client:
        assert client.triton.is_server_live()
        models = client.triton.get_model_repository_index().models
    assert any(model.state == "UNAVAILABLE" and reason in model.reason for model in models)


def test_a_reload_under_load_loses_nothing(server, load, api):
    def scaled(factor):
        return simple(lambda g, x: g.Mul(x, float(factor)))

    name, last = load(scaled(1)), 4
    answered, stop = threading.Semaphore(0), threading.Event()

    def work(client, number):
        if number == 0:
            try:
                for factor in range(2, last + 1):
                    assert all(answered.acquire(timeout=PATIENCE) for _ in range(30))
                    load(scaled(factor))
            finally:
                stop.set()
            return
        x, deadline = np.full((number, 4), number, np.float32), time.monotonic() + PATIENCE
        while True:
            y = client.infer(name, x=x).as_numpy("y")
            assert any(np.array_equal(y, factor * x) for factor in range(1, last + 1))
            answered.release()
            if stop.is_set() and np.array_equal(y, last * x):
                return
            assert time.monotonic() < deadline, "the last version never took over"

    together(server, api, work, 5)


def test_many_clients_get_their_own_answers_in_flat_memory(server, load):
    name, clients = load(lookup()), 32

    def resident_after(turns):
        def work(client, number):
            for turn in turns:
                client.check_lookup(name, (np.arange(1 + turn % 3)[:, None] * 7 + [number, turn, 900]))

        together(server, grpc, work, clients)
        return int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    warm = resident_after(range(125))
    growth = resident_after(range(125, 625)) - warm
    statistics = server.statistics(name)
    print(f"{warm >> 10} KiB grew by {growth >> 10} KiB; {statistics['execution_count']} runs")
    assert statistics["inference_stats"]["success"]["count"] == 20_000
    assert growth < 8 << 20  # a response that was never freed would cost several times that


def test_a_file_is_served_under_its_stem(tmp_path):
    path = tmp_path / "my-model.v2.onnx"
    onnx.save(lookup().model(), path, save_as_external_data=True)
    with Server(BUILD, path) as server, connect(server, http) as client:
        client.check_lookup("my-model.v2", ids(2, 3))


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "name a model"), (["absent.onnx"], "absent.onnx"), ([".", "80a"], "PORT")]
)
def test_serving_refuses_bad_arguments(arguments, message):
    result = subprocess.run([SERVE, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert message in result.stderr
