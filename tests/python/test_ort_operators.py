"""The com.microsoft operators, against ONNX Runtime."""

from functools import partial

import numpy as np
import pytest

from graphs import random
from single_node import check_case, fixed, integers, name_of, node

ort = partial(node, domain="com.microsoft")
i32 = partial(np.array, dtype=np.int32)


def weights(*shape):
    return fixed(random(*shape, seed=1, scale=0.5))


def u8(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def steps(scale, zero_point):
    return scale, fixed(zero_point, np.uint8)


def flags(*shape):
    return np.maximum(integers(0, 2, *shape), np.arange(shape[-1]) == 0).astype(np.int32)


def group_norm(x, scale, bias):
    groups = x.reshape(len(x), -1, 2, 3)
    normal = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    y = normal.reshape(x.shape) * scale + bias
    return [y / (1 + np.exp(-y))]


def grouped(n, new, past, **attributes):
    tables = [weights(32, 8), fixed(random(32, 8, seed=2))] if attributes.get("do_rotary") else []
    cache = [random(1, 2, past, 16), random(1, 2, past, 16)]
    projections = (
        [random(1, new, 64), random(1, new, 32), random(1, new, 32)] if n else [random(1, new, 128), None, None]
    )
    lengths = [i32([past + new - 1]), i32(past + new)]
    return ort(
        "GroupQueryAttention",
        *projections,
        *cache,
        *lengths,
        *tables,
        num_heads=4,
        kv_num_heads=2,
        outputs=3,
        **attributes,
    )


def n_bits(n, bits, *rest):
    codes = fixed(u8(6, 3, 2 * bits))
    return ort("MatMulNBits", random(2, n, 40), codes, weights(18), *rest, K=40, N=6, bits=bits, block_size=16)


SIGNED = fixed(integers(-64, 64, 8, 24), np.int8)

CASES = [
    lambda n: ort("Gelu", random(n, 4)),
    lambda n: ort("BiasGelu", random(n, 4), weights(4)),
    lambda n: ort("FastGelu", random(n, 4), weights(4)),
    lambda n: ort("QuickGelu", random(n, 4), alpha=1.5),
    lambda n: ort("BiasAdd", random(2, n, 4), weights(4), random(2, n, 4), rule=lambda x, b, s: [x + b + s]),
    lambda n: ort("GroupNorm", random(2, n, 3, 6), weights(6), weights(6), groups=2, activation=1, rule=group_norm),
    lambda n: ort("FusedMatMul", random(2, 3, n), random(2, 4, 3), transA=1, transB=1, alpha=0.5),
    lambda n: ort("FusedMatMul", random(n, 2, 3), random(2, 3, 4), transBatchA=1),
    lambda n: ort("FusedGemm", random(n, 3), weights(3, 4), weights(4), activation="LeakyRelu", activation_alpha=0.2),
    lambda n: ort(
        "FusedConv",
        *(random(1, 2, n, 3), weights(3, 2, 1, 1), weights(3), random(1, 3, n, 3)),
        activation="Clip",
        activation_params=[-0.5, 1.0],
    ),
    lambda n: ort("SkipLayerNormalization", random(2, n, 8), random(n, 8), weights(8), weights(8), weights(8)),
    lambda n: ort("SkipSimplifiedLayerNormalization", random(2, n, 8), random(2, n, 8), weights(8), epsilon=1e-3),
    lambda n: node("SimplifiedLayerNormalization", random(2, n, 8), weights(8), opset=14),
    lambda n: ort(
        "EmbedLayerNormalization",
        *(integers(0, 9, 2, n, dtype=np.int32), flags(2, n), weights(9, 4), weights(10, 4), weights(2, 4)),
        *(weights(4), weights(4), i32(np.arange(n) < [[n], [1]])),
        outputs=3,
    ),
    lambda n: ort(
        "QEmbedLayerNormalization",
        *(integers(0, 9, 2, n, dtype=np.int32), flags(2, n)),
        *(fixed(u8(*shape)) for shape in ([9, 4], [10, 4], [2, 4], [4], [4])),
        *(i32(np.arange(n) < [[n], [1]]), 0.01, 0.02, 0.03, 0.04, 0.05),
        *(fixed(zero_point, np.uint8) for zero_point in (1, 20, 128, 99, 7)),
        outputs=2,
    ),
    lambda n: ort("Attention", random(2, n, 8), weights(8, 24), weights(24), i32([n, 1]), num_heads=2),
    lambda n: ort("Attention", random(2, n, 8), weights(8, 24), weights(24), i32([n, 2, 1, 0]), num_heads=2),
    lambda n: ort(
        "Attention",
        *(random(2, n, 8), weights(8, 20), weights(20), flags(2, n, n), None, random(1, 2, n, n)),
        num_heads=2,
        qkv_hidden_sizes=[4, 4, 12],
    ),
    lambda n: ort(
        "Attention",
        *(random(2, 3, 8), weights(8, 24), weights(24), flags(2, n + 3), random(2, 2, 2, n, 4)),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    lambda n: ort("MultiHeadAttention", random(2, 3, 8), random(2, n, 8), random(2, n, 4), weights(20), num_heads=2),
    lambda n: ort("MultiHeadAttention", random(2, 3, 8), random(2, 2, n, 4), random(2, 2, n, 4), num_heads=2),
    lambda n: ort(
        "MultiHeadAttention",
        *(random(2, 3, 8), random(2, 3, 8), random(2, 3, 8), None, flags(2, n + 3), random(2, 2, 3, n + 3)),
        *(random(2, 2, n, 4), random(2, 2, n, 4)),
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    lambda n: grouped(n, n, 0),
    lambda n: grouped(n, 1, n, do_rotary=1),
    lambda n: grouped(0, 3, n, do_rotary=1, rotary_interleaved=1, local_window_size=3, softcap=2.0),
    lambda n: ort("RotaryEmbedding", random(2, n, 16), np.array([3]), weights(16, 4), weights(16, 4)),
    lambda n: ort(
        "RotaryEmbedding",
        *(random(2, 2, n, 8), integers(0, 16, 2, n), weights(16, 2), weights(16, 2)),
        interleaved=1,
        rotary_embedding_dim=4,
        num_heads=2,
    ),
    lambda n: ort(
        "QAttention", u8(2, n, 8), SIGNED, weights(24), 0.01, 0.01, flags(2, n), fixed(99, np.uint8), num_heads=2
    ),
    lambda n: ort("QLinearAdd", u8(n, 4), *steps(0.113, 9), u8(4), *steps(0.0731, 100), *steps(0.197, 50)),
    lambda n: ort("QLinearMul", u8(n, 4), *steps(0.013, 9), u8(4), *steps(0.031, 100), *steps(0.097, 50)),
    lambda n: ort("QLinearSigmoid", u8(n, 4), *steps(0.03, 128), *steps(1 / 256, 0)),
    lambda n: ort("QLinearLeakyRelu", u8(n, 4), *steps(0.03, 128), *steps(0.0213, 30), alpha=0.1),
    lambda n: ort("QLinearSoftmax", u8(n, 4), *steps(0.03, 128), *steps(1 / 256, 0), opset_=13),
    lambda n: ort("QLinearGlobalAveragePool", u8(1, n, 3, 4), *steps(0.03, 128), *steps(0.0173, 99), channels_last=1),
    lambda n: ort("QLinearAveragePool", u8(1, 2, n, 4), *steps(0.03, 128), *steps(0.0173, 99), kernel_shape=[2, 2]),
    lambda n: ort("QLinearConcat", *steps(0.0173, 99), u8(n, 2), *steps(0.03, 9), u8(n, 3), *steps(0.01, 0), axis=1),
    lambda n: ort(
        "QLinearWhere", flags(n, 2) > 0, u8(n, 2), *steps(0.03, 9), u8(2), *steps(0.01, 0), *steps(0.0373, 9)
    ),
    lambda n: ort(
        "QGemm",
        *(u8(n, 8), *steps(0.01, 99), SIGNED, 0.02, fixed(0, np.int8), fixed(integers(-99, 99, 24), np.int32)),
        *steps(0.0731, 120),
    ),
    lambda n: ort(
        "MatMulIntegerToFloat", u8(n, 8), SIGNED, [0.1], weights(24), fixed([9], np.uint8), None, weights(24)
    ),
    lambda n: ort("DynamicQuantizeMatMul", random(2, n, 8), SIGNED, weights(24), None, weights(24)),
    lambda n: n_bits(n, 4),
    lambda n: n_bits(n, 4, fixed(u8(12)), None, weights(6)),
    lambda n: n_bits(n, 8, fixed(u8(18))),
    lambda n: ort(
        "GatherBlockQuantized", fixed(u8(9, 16)), integers(-9, 9, 2, n), weights(9, 2), fixed(u8(9, 1)), block_size=16
    ),
]


@pytest.mark.devices("reference", "cpu", "gpu")
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_operator(case, device):
    check_case(case, device)
