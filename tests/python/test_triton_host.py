"""The Triton backend under tests/triton_host, which decides what shares a batch and where each buffer lies."""

import ctypes
import itertools
import json
from ctypes import POINTER, Structure, byref, c_char, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p

import numpy as np
import onnx
import pytest

from graphs import Graph, random

pytestmark = pytest.mark.devices("cpu", "gpu")

HOST, GPU = 0, 2  # Triton's memory types
INT32, INT64 = 8, 9
TO_DEVICE, TO_HOST = 0, 1
TABLE = random(50, 8, seed=1)


class Piece(Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t), ("memory", c_int))


class Model(Structure):
    _fields_ = (("folder", c_char_p), ("config", c_char_p), ("state", c_void_p))


class Instance(Structure):
    _fields_ = (("model", POINTER(Model)), ("kind", c_int), ("runs", c_int), ("state", c_void_p))


class Request(Structure):
    _fields_ = (
        *(("dtype", c_int), ("rank", c_uint32), ("dims", c_int64 * 4), ("input", Piece * 2), ("output", Piece)),
        *(("output_name", c_char_p), ("output_rows", c_int64), ("responses", c_int), ("releases", c_int)),
        ("error", c_char * 512),
    )


class Host:
    """Serves y = -TABLE[ids] on two instances."""

    def __init__(self, build_dir, folder, on_gpu):
        g = Graph()
        g.output(g.Neg(g.Gather(TABLE, g.input(np.zeros((1, 1), np.int64), "ids", ["n", "s"]))), name="y")
        (folder / "1").mkdir()
        onnx.save(g.model(), folder / "1/model.onnx")
        ctypes.CDLL(build_dir / "tests/libtriton_host.so", ctypes.RTLD_GLOBAL)
        self.library = ctypes.CDLL(build_dir / "libtriton_ingot.so")
        config = dict(input=[], output=[], instance_group=[{"kind": "KIND_GPU" if on_gpu else "KIND_CPU"}])
        self.model = Model(bytes(folder), json.dumps(config).encode())
        self.instances = [Instance(ctypes.pointer(self.model), 1 + on_gpu) for _ in range(2)]
        self.memories = (HOST, GPU) if on_gpu else (HOST,)
        self.device, self.arrays, self.allocations = c_void_p(), [], []
        self.call("ingot_device_open", b"gpu" if on_gpu else b"cpu", 1, byref(self.device))
        self.call("TRITONBACKEND_ModelInitialize", byref(self.model))
        for instance in self.instances:
            self.call("TRITONBACKEND_ModelInstanceInitialize", byref(instance))

    def close(self):
        for instance in self.instances:
            self.call("TRITONBACKEND_ModelInstanceFinalize", byref(instance))
        self.call("TRITONBACKEND_ModelFinalize", byref(self.model))
        for address in self.allocations:
            self.library.ingot_release(self.device, 0, address)
        self.library.ingot_device_close(self.device)

    def call(self, name, *arguments):
        function = self.library[name]
        function.restype = c_char_p
        assert function(*arguments) is None, name

    def copy(self, direction, to, source, size):
        self.call("ingot_copy", self.device, direction, c_void_p(to), c_void_p(source), c_size_t(size), None)
        self.call("ingot_stream_wait", self.device, None)

    def place(self, array, memory):
        self.arrays.append(array)
        if memory == HOST:
            return Piece(array.ctypes.data, array.nbytes, HOST)
        self.allocations.append(address := c_void_p())
        self.call("ingot_allocate", self.device, 0, c_size_t(array.nbytes), byref(address))
        self.copy(TO_DEVICE, address.value, array.ctypes.data, array.nbytes)
        return Piece(address, array.nbytes, GPU)

    def request(self, ids, inputs=(HOST,), output=HOST):
        """The input comes in one piece for each of `inputs`."""
        pieces = tuple(map(self.place, np.array_split(ids.ravel(), len(inputs)), inputs))
        result = self.place(np.zeros((*ids.shape, 8), np.float32), output)
        request = Request(INT64, ids.ndim, ids.shape, pieces, result, b"y")
        request.ids, request.result = ids, self.arrays[-1]
        return request

    def execute(self, requests, instance=0):
        """Gives the number of runs that succeeded."""
        instance = self.instances[instance]
        instance.runs = 0
        pointers = (POINTER(Request) * len(requests))(*map(ctypes.pointer, requests))
        self.call("TRITONBACKEND_ModelInstanceExecute", byref(instance), pointers, len(requests))
        for request in requests:
            assert (request.responses, request.releases) == (1, 1)
            if request.output.memory == GPU:
                self.copy(TO_HOST, request.result.ctypes.data, request.output.data, request.output.bytes)
        return instance.runs


@pytest.fixture
def host(device, build_dir, tmp_path):
    if not (build_dir / "tests/libtriton_host.so").exists():
        pytest.skip("this build has no stand-in for Triton")
    host = Host(build_dir, tmp_path, device == "gpu")
    yield host
    host.close()


def ids(rows, length=3):
    return (np.abs(random(rows, length, scale=1000)) % len(TABLE)).astype(np.int64)


def assert_answered(requests):
    for request in requests:
        assert (request.error, request.output_rows) == (b"", len(request.ids))
        np.testing.assert_array_equal(request.result, -TABLE[request.ids])


def test_buffers_may_be_split_and_lie_in_any_memory(host):
    splits = [*itertools.product(host.memories), *itertools.product(host.memories, repeat=2)]
    cases = list(itertools.product(splits, host.memories))
    for turn in range(4):
        batch = [host.request(ids(1 + (i + turn) % 3), *case) for i, case in enumerate(cases)]
        assert host.execute(batch, instance=turn % 2) == 1
        assert_answered(batch)
    for case in cases:
        alone = [host.request(ids(2), *case)]
        assert host.execute(alone) == 1
        assert_answered(alone)


def test_requests_of_other_lengths_are_not_joined(host):
    batch = [host.request(ids(2, length)) for length in (3, 3, 5, 5, 3)]
    assert host.execute(batch) == 3
    assert_answered(batch)


@pytest.mark.parametrize("position", [0, 1, 3])
def test_bad_requests_fail_alone(host, position):
    memory = host.memories[-1]
    bad = {
        b"out of range": host.request(ids(2) + len(TABLE), (memory,)),
        b"must be int64 with 2 axes": host.request(ids(2).ravel()),
        b"must be int64": host.request(ids(2)),
        b"has 40 bytes": host.request(ids(2)),
        b"no output called 'z'": host.request(ids(2)),
    }
    bad[b"must be int64"].dtype = INT32
    bad[b"has 40 bytes"].input[0].bytes = 40
    bad[b"no output called 'z'"].output_name = b"z"
    for message, request in bad.items():
        good = [host.request(ids(rows), (memory,), memory) for rows in (1, 3, 2)]
        host.execute([*good[:position], request, *good[position:]])
        assert message in request.error
        assert_answered(good)
