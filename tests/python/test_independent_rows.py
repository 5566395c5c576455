"""ingot_engine_check_rows says yes only where a row's results do not depend on the rest of its batch."""

import ctypes

import numpy as np
import onnx
import pytest

from graphs import Graph, assert_close, expected, random

SHAPE = (3, 4, 6)


def rows(g, x):
    return g.Shape(x, end=1)


def row_numbers(g, x):
    return g.Range(0, g.Squeeze(rows(g, x)), 1)


def attention(g, x):
    heads = g.Transpose(g.Reshape(x, [0, 4, 2, 3]), perm=[0, 2, 1, 3])
    scores = g.Softmax(g.MatMul(heads, g.Transpose(heads, perm=[0, 1, 3, 2])))
    return g.Reshape(g.Transpose(g.MatMul(scores, heads), perm=[0, 2, 1, 3]), [0, 4, 6])


def time_major(g, x, split, perm):
    flat = g.MatMul(g.Reshape(g.Transpose(x, perm=[1, 0, 2]), [-1, 6]), random(6, 6))
    return g.Transpose(g.Reshape(flat, split), perm=perm)


def with_token(g, x):
    return g.Concat(g.Expand(random(1, 1, 6), g.Concat(rows(g, x), [1, 6], axis=0)), x, axis=1)


def flat_lookup(g, x, stride, count, first=0, perm=(0, 1, 2)):
    """How transformers' masks index a batch."""
    offsets = g.Add(g.Range(0, g.Mul(g.Squeeze(g.Shape(x, start=2)), count), 1), first)
    index = g.Add(g.Mul(g.Unsqueeze(row_numbers(g, x), [1]), stride), offsets)
    return g.Gather(g.Reshape(g.Transpose(x, perm=perm), [-1]), index)


INDEPENDENT = {
    "flat index": lambda g, x: flat_lookup(g, x, 24, 4),
    "identity": lambda g, x: g.Identity(x),
    "bias": lambda g, x: g.Relu(g.Add(x, random(6))),
    "convolution": lambda g, x: g.MaxPool(g.Conv(x, random(5, 4, 3), pads=[1, 1]), kernel_shape=[2]),
    "normalization": lambda g, x: g.LayerNormalization(x, random(6)),
    "attention": attention,
    "flattened": lambda g, x: g.Reshape(g.Gemm(g.Reshape(x, [-1, 6]), random(6, 2)), [-1, 8]),
    "time major": lambda g, x: time_major(g, x, [4, -1, 6], [1, 0, 2]),
    "class token": with_token,
    "lookup": lambda g, x: g.Gather(random(6, 2), g.ArgMax(x, axis=2)),
    "pick within a row": lambda g, x: g.GatherElements(x, g.ArgMax(x, axis=2), axis=2),
    "top k": lambda g, x: g.TopK(x, [2], outputs=2)[0],
    "running sum": lambda g, x: g.CumSum(x, 1),
    "padding": lambda g, x: g.Pad(x, [0, 1, 0, 0, 0, 2]),
}

DEPENDENT = {
    "flat index past the row": lambda g, x: flat_lookup(g, x, 24, 4, first=1),
    "flat index before the row": lambda g, x: flat_lookup(g, x, 24, 1, first=-1),
    "flat index with a short stride": lambda g, x: flat_lookup(g, x, 12, 1),
    "flat index of another order": lambda g, x: flat_lookup(g, x, 24, 1, perm=(1, 0, 2)),
    "row number as an index": lambda g, x: g.Gather(random(100, 2), row_numbers(g, x)),
    "sum of row numbers": lambda g, x: g.CumSum(g.Expand(g.Unsqueeze(row_numbers(g, x), [1]), [1, 3]), 1),
    "centred": lambda g, x: g.Sub(x, g.ReduceMean(x, [0])),
    "softmax": lambda g, x: g.Softmax(x, axis=0),
    "running sum": lambda g, x: g.CumSum(x, 0),
    "reversed": lambda g, x: g.Slice(x, [-1], [-(2**62)], [0], [-1]),
    "shifted": lambda g, x: g.Pad(x, [1, 0, 0, -1, 0, 0]),
    "first row": lambda g, x: g.Add(x, g.Gather(x, 0)),
    "chosen row": lambda g, x: g.Gather(x, g.Mod(g.ArgMax(g.Flatten(x), axis=1, keepdims=0), 1)),
    "batch size": lambda g, x: g.Mul(x, g.Cast(rows(g, x), to=1)),
    "row number": lambda g, x: g.Add(x, g.Reshape(g.Cast(row_numbers(g, x), to=1), [-1, 1, 1])),
    "only row numbers": row_numbers,
    "pairs": lambda g, x: g.Gemm(g.Flatten(x), g.Flatten(x), transB=1),
    "shuffled": lambda g, x: time_major(g, x, [-1, 4, 6], [0, 1, 2]),
    "shuffled by reshaping": lambda g, x: g.Transpose(g.Reshape(x, [4, -1, 6]), perm=[1, 0, 2]),
    "sorted": lambda g, x: g.TopK(x, rows(g, x), axis=0, outputs=2)[0],
    "convolved": lambda g, x: g.Transpose(
        g.Conv(g.Transpose(x, perm=[2, 1, 0]), random(4, 4, 3), pads=[1, 1]), perm=[2, 1, 0]
    ),
    "shared scale": lambda g, x: g.DynamicQuantizeLinear(x, outputs=3)[0],
    "more rows": lambda g, x: g.Concat(x, x, axis=0),
    "rows elsewhere": lambda g, x: g.Transpose(x, perm=[1, 0, 2]),
    "rows by data": lambda g, x: g.Transpose(g.NonZero(x)),
    "no rows": lambda g, x: g.Shape(x),
    "shared noise": lambda g, x: g.Add(x, g.RandomNormal(shape=[6])),
    "random": lambda g, x: g.RandomNormalLike(x),
}


@pytest.fixture
def doubt(build_dir, tmp_path):
    """Gives the reason for which a graph's runs cannot be joined, or None."""
    library = ctypes.CDLL(build_dir / "libingot.so")
    library.ingot_engine_check_rows.restype = ctypes.c_void_p
    library.ingot_error_message.restype = ctypes.c_char_p

    def check_rows(g):
        onnx.save(g.model(), path := tmp_path / "model.onnx")
        device, engine = ctypes.c_void_p(), ctypes.c_void_p()
        assert not library.ingot_device_open(b"cpu", 1, ctypes.byref(device))
        assert not library.ingot_build_file(device, bytes(path), None, ctypes.byref(engine))
        error = ctypes.c_void_p(library.ingot_engine_check_rows(engine))
        message = library.ingot_error_message(error).decode() if error else None
        library.ingot_error_free(error)
        library.ingot_engine_destroy(engine)
        library.ingot_device_close(device)
        return message

    return check_rows


def graph(body, dims=("n", *SHAPE[1:])):
    g = Graph()
    return g.output(body(g, g.input(random(*SHAPE), "x", dims)), name="y")


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proved(doubt, name):
    g = graph(INDEPENDENT[name])
    assert doubt(g) is None
    singly = [expected(g, {"x": row[None]})["y"] for row in g.feeds["x"]]
    assert_close(expected(g, g.feeds)["y"], np.concatenate(singly))


@pytest.mark.parametrize("name", DEPENDENT)
def test_anything_else_is_refused(doubt, name):
    assert doubt(graph(DEPENDENT[name])).startswith(("node '", "output 'y'"))


@pytest.mark.parametrize("dims", [SHAPE, ("n", "n", 6)])
def test_the_first_axis_must_be_free(doubt, dims):
    assert "input 'x'" in doubt(graph(INDEPENDENT["bias"], dims))


def test_every_input_must_have_rows(doubt):
    assert doubt(graph(lambda g, x: g.Add(x, g.input(random(*SHAPE), "b", ["m", "s", 6])))) is None
    assert "input 'b'" in doubt(graph(lambda g, x: g.Add(x, g.input(random(6), "b"))))
    assert doubt(graph(lambda g, x: g.Add(x, g.input(random(6), "b", ["m"])))).startswith("node 'Add")
