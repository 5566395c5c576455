"""Each rewrite happens where it should and not where it would be wrong, and the results stay ONNX Runtime's."""

import math

import numpy as np
import pytest

from graphs import Graph, build, random
from ir_dumps import Dump, checked_ir, gpu_ir

pytestmark = pytest.mark.devices("cpu", "gpu")

GELU_FORMS = {
    "half_last": lambda g, x, gate: g.Mul(g.Mul(x, gate), 0.5),
    "half_on_x": lambda g, x, gate: g.Mul(g.Mul(0.5, x), gate),
    "half_on_gate": lambda g, x, gate: g.Mul(x, g.Mul(gate, 0.5)),
}


@pytest.mark.parametrize("form", GELU_FORMS)
@pytest.mark.parametrize("divides", [True, False])
def test_gelu_is_found_in_any_order(device, form, divides):
    g = Graph()
    x = g.input(random(4, 40))
    erf = g.Erf(g.Div(x, math.sqrt(2)) if divides else g.Mul(x, math.sqrt(0.5)))
    g.output(GELU_FORMS[form](g, x, g.Add(1.0, erf)))
    (fused,) = checked_ir(g, device).of("map")
    assert "{ gelu($0) }" in fused


def test_diamonds_fuse_and_keep_their_casts(device):
    g = Graph()
    x = g.input(random(4, 40, scale=100))
    wrapped = g.Add(g.Cast(g.Clip(x, -128.0, 127.0), to=3), np.int8(100))
    g.output(g.Add(g.Mul(x, g.Sigmoid(x)), g.Cast(wrapped, to=1)))
    (fused,) = checked_ir(g, device).of("map")
    assert "silu" in fused


def test_a_division_before_a_floor_stays_exact(device):
    g = Graph()
    x = g.input(np.arange(41 * 200, dtype=np.float32).reshape(41, 200))
    g.output(g.Floor(g.Transpose(g.Div(x, 41.0))), g.Div(x, 7.0))
    ir = checked_ir(g, device)
    assert "div($0, 41)" in ir
    assert "div($0, 7)" not in ir


def test_batch_norm_and_padding_fold_into_the_convolution(device):
    g = Graph()
    x = g.Pad(g.input(random(2, 8, 9, 9), dims=["n", 8, "h", "w"]), [0, 0, 0, 1, 0, 0, 2, 1])
    y = g.Conv(x, random(16, 8, 3, 3), random(16), strides=[2, 2], pads=[1, 0, 0, 1])
    g.output(g.Relu(g.BatchNormalization(y, random(16), random(16), random(16), 1 + random(16) ** 2)))
    ir = checked_ir(g, device)
    assert not ir.of("pad")
    assert "{ max(add($0, $1), 0) }" in ir


@pytest.mark.parametrize(("relu", "amount", "folds"), [(True, 1, True), (False, 1, False), (True, 3, False)])
def test_zero_padding_folds_into_a_max_pool_only_where_it_cannot_win(device, relu, amount, folds):
    g = Graph()
    x = g.input(random(1, 4, 8, 8) - 2)
    padded = g.Pad(g.Relu(x) if relu else x, [0, 0, amount, amount] * 2)
    g.output(g.MaxPool(padded, kernel_shape=[3, 3], strides=[2, 2]))
    assert (not checked_ir(g, device).of("pad")) == folds


def test_patches_become_a_matmul_and_flatten_needs_no_copy(device):
    g = Graph()
    patches = g.Conv(g.input(random(2, 3, 17, 22), dims=["n", 3, 17, 22]), random(16, 3, 4, 4), strides=[4, 4])
    features = g.Relu(g.Conv(patches, random(8, 16, 2, 2)))
    g.output(g.Gemm(g.Flatten(features), random(10, 8 * 3 * 4), transB=1))
    ir = checked_ir(g, device)
    assert (len(ir.of("conv")), len(ir.of("matmul"))) == (1, 2)
    assert "f32[n, 3, 4, 8] = view" in ir


@pytest.mark.parametrize("stride", [1, 2])
def test_summed_pointwise_convolutions_merge(device, stride):
    g = Graph()
    x = g.Relu(g.input(random(2, 16, 7, 6)))
    branch = g.Relu(g.Conv(x, random(32, 16, 3, 3), pads=[1] * 4, strides=[stride] * 2))
    shortcut = g.Conv(x, random(48, 16, 1, 1), random(48), strides=[stride] * 2)
    g.output(g.Relu(g.Add(g.Conv(branch, random(48, 32, 1, 1), random(48)), shortcut)))
    assert len(checked_ir(g, device).of("conv")) == 2


def heads(g, x, bias=True):
    projected = g.MatMul(x, random(32, 32, scale=0.2))
    split = g.Reshape(g.Add(projected, random(32)) if bias else projected, [0, 0, 4, 8])
    return g.Transpose(split, perm=[0, 2, 1, 3])


def attention_block(g, x, style):
    q, k, v = heads(g, x), g.Transpose(heads(g, x, bias=False), perm=[0, 1, 3, 2]), heads(g, x)
    keep = np.ones((3, 1, 1, 7), bool)
    keep[1, ..., 4:] = False
    keep[2] = style != "guarded"
    mask = g.Where(g.input(keep, dims=["n", 1, 1, "s"]), 0.0, -np.inf)
    if style == "batched":
        q, k, v = g.Reshape(q, [12, 7, 8]), g.Reshape(k, [12, 8, 7]), g.Reshape(v, [12, 7, 8])
        scores = g.Reshape(g.Add(g.Reshape(g.MatMul(q, k), [3, 4, 7, 7]), mask), [12, 7, 7])
        mixed = g.Reshape(g.MatMul(g.Softmax(scores, axis=2), v), [3, 4, 7, 8])
    elif style == "guarded":
        weights = g.Softmax(g.Add(g.MatMul(g.Mul(q, 0.6), g.Mul(k, 0.6)), mask))
        mixed = g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights), v)
    else:
        mixed = g.MatMul(g.Softmax(g.Add(g.Tanh(g.Div(g.MatMul(q, k), 3.0)), mask), axis=3), v)
    return g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 32])


@pytest.mark.parametrize(("style", "opset"), [("plain", 20), ("plain", 11), ("guarded", 20), ("batched", 13)])
def test_attention_is_found_and_its_projections_merge(device, style, opset):
    g = Graph(opset)
    x = g.input(random(3, 7, 32), dims=None if style == "batched" else ["n", "s", 32])
    g.output(attention_block(g, x, style))
    ir = checked_ir(g, device)
    (attention,) = ir.of("attention")
    assert ("zero_if_masked" in attention) == (style == "guarded")
    assert len(ir.of("matmul")) == 1
    assert not ir.of("reduce")


def test_a_softmax_over_another_axis_is_not_attention(device):
    g = Graph()
    q, k, v = (g.input(random(2, 9, 9)) for _ in range(3))
    g.output(g.MatMul(g.Softmax(g.MatMul(q, k), axis=1), v))
    assert not checked_ir(g, device).of("attention")


@pytest.mark.parametrize("token", [0, 5])
def test_only_the_token_that_is_read_is_computed(device, token):
    g = Graph()
    x = g.input(random(3, 7, 32), dims=["n", 7, 32])
    y = g.Add(x, g.MatMul(attention_block(g, x, "plain"), random(32, 32)))
    g.output(g.Gather(g.LayerNormalization(y, random(32), random(32)), token, axis=1))
    assert "f32[n, 4, 1, 8] = attention" in checked_ir(g, device)


def test_a_tensor_that_is_read_in_two_places_stays_whole(device):
    g = Graph()
    y = g.Softmax(g.MatMul(g.input(random(9, 16)), random(16, 24)))
    g.output(g.Slice(y, [1], [3], [0]), g.Slice(y, [2], [4], [0]), g.Slice(g.Exp(y), [20], [24], [1]))
    assert "f32[9, 24] = matmul" in checked_ir(g, device)


def test_a_product_with_a_vector_joins_the_softmax_before_it(device):
    g = Graph()
    weights = g.Transpose(g.Softmax(g.input(random(2, 30, 12)), axis=1), perm=[0, 2, 1])
    g.output(g.MatMul(weights, g.input(random(2, 30, 1))))
    assert not checked_ir(g, device).of("matmul")


def test_a_gather_by_a_range_is_a_view(device):
    g = Graph()
    x = g.input(random(5, 20), dims=["s", 20])
    g.output(g.Relu(g.Gather(x, g.Range(0, g.Gather(g.Shape(x), 0), 1))))
    assert "check" not in checked_ir(g, device)


def test_a_small_constant_does_not_fold_into_a_large_one(device):
    g = Graph()
    table = g.Add(random(2100, 1), random(1, 2100))
    g.output(g.Gather(table, g.input(np.array([3, 2099]))), g.Add(g.input(random(9, 9)), g.Exp(random(9, 9))))
    dump = Dump()
    build(g, device, dump=dump)
    assert "f32[2100, 2100] = map" in dump
    assert "exp(" not in dump


@pytest.mark.compile_gpu
@pytest.mark.devices("gpu")
@pytest.mark.parametrize(("rows", "length", "k"), [(300, 1001, 5), (4, 70001, 200)])
def test_a_pruned_top_k_keeps_ties_in_order(device, rows, length, k):
    x = random(rows, length)
    x[0], x[1], x[2, ::501], x[3, -1] = np.round(x[0]), -np.inf, np.nan, 9
    g = Graph()
    g.output(g.TopK(g.input(x), [k], outputs=2)[1], name="y")
    assert len(gpu_ir(g).of("sort")) == 3
    engine = build(g, device)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    np.testing.assert_array_equal(engine.run(g.feeds)["y"], np.argsort(-ranks, kind="stable")[:, :k])
