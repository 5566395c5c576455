"""Small models that stand for each family of operators, at any scale."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torchvision import ops

Array = NDArray[Any]


@dataclass(frozen=True)
class Case:
    name: str
    nodes: str  # in ONNX's text syntax; the result is `y`
    tensors: Callable[[int], dict[str, Any]]  # by scale; those with capital names are constants
    eager: Callable[..., Any] | None = None  # the same in PyTorch, of the tensors in order; it ignores further ones
    opset: int = 21

    def arrays(self, scale: int) -> dict[str, Array]:
        return {name: _as_array(value) for name, value in self.tensors(scale).items()}

    def model(self, arrays: dict[str, Array]) -> bytes:
        header = f'<ir_version: 10, opset_import: ["": {self.opset}, "com.microsoft": 1]>'
        model = onnx.parser.parse_model(f"{header} g () => () {{{self.nodes}}}")
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info("y"))
        for name, array in arrays.items():
            if name.isupper():
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            else:
                element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
                model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
        return bytes(model.SerializeToString())


def _as_array(value: Any) -> Array:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 and not isinstance(value, np.ndarray) else array


def unit(*shape: int) -> Array:
    return np.random.default_rng(shape).random(shape, np.float32)


def real(*shape: int) -> Array:
    return np.asarray(2 * unit(*shape) - 1)


def index(bound: int, *shape: int, dtype: Any = np.int64) -> Array:
    return np.random.default_rng(shape).integers(0, bound, shape, dtype)


def boxes(count: int, side: float) -> Array:
    """Two corners each, within a square of that side."""
    corners = unit(count, 4) * [0.7, 0.7, 0.28, 0.28]
    corners[:, 2:] += corners[:, :2] + 0.02
    return np.asarray(corners * side, np.float32)


def rows(n: int) -> dict[str, Any]:
    return dict(x=real(100 * n, 1000))


def positive_rows(n: int) -> dict[str, Any]:
    return dict(x=unit(100 * n, 1000) + 1)


def images(n: int) -> dict[str, Any]:
    return dict(x=real(n, 32, 56, 56))


def plus(tensors: Callable[[int], dict[str, Any]], **more: Any) -> Callable[[int], dict[str, Any]]:
    return lambda n: tensors(n) | more


def regions(n: int) -> dict[str, Any]:
    return dict(x=real(1, 64, 50, 50), r=boxes(30 * n, 50), b=index(1, 30 * n))


def recurrent(gates: int) -> Callable[[int], dict[str, Any]]:
    return lambda n: dict(x=real(20 * n, 4, 64), W=real(1, gates * 128, 64) / 8, R=real(1, gates * 128, 128) / 11)


@functools.cache
def on_gpu(layer: type[torch.nn.Module]) -> torch.nn.Module:
    return layer(64, 128).cuda().requires_grad_(False)


def numbered(r: torch.Tensor) -> torch.Tensor:
    return F.pad(r, (1, 0))


# fmt: off
FAMILIES: dict[str, list[Case]] = {
    "arithmetic": [
        Case("Add, broadcast", "y = Add(x, b)", plus(rows, b=real(1000)), torch.add),
        Case("Add, 3 columns", "y = Add(x, b)", lambda n: dict(x=real(30000 * n, 3), b=real(3)), torch.add),
        Case("Div", "y = Div(x, z)", lambda n: rows(n) | dict(z=unit(100 * n, 1000) + 1), torch.div),
        Case("Pow", "y = Pow(x, E)", plus(positive_rows, E=1.7), lambda x: x**1.7),
        Case("Mod, int64", "y = Mod(x, M)", lambda n: dict(x=index(10**6, 100000 * n), M=77), lambda x: x % 77),
        Case("Where", "c = Less(x, Z) y = Where(c, Z, x)", plus(rows, Z=0.1), lambda x: torch.where(x < 0.1, 0.1, x)),
        Case("Add, float64", "y = Add(x, x)", lambda n: dict(x=real(100000 * n).astype(float)), lambda x: x + x),
        Case("BitwiseXor, uint8", "y = BitwiseXor(x, z)",
             lambda n: dict(x=index(255, 400000 * n, dtype="u1"), z=index(99, 400000 * n, dtype="u1")),
             torch.bitwise_xor),
    ],
    "functions": [
        *(Case(name, f"y = {name}(x)", rows, eager) for name, eager in dict(
            Exp=torch.exp, Sin=torch.sin, Tan=torch.tan, Atan=torch.atan, Asin=torch.asin, Sinh=torch.sinh,
            Tanh=torch.tanh, Erf=torch.erf, Gelu=F.gelu, Mish=F.mish, Softplus=F.softplus, Elu=F.elu, Round=torch.round,
        ).items()),
        Case("Log", "y = Log(x)", positive_rows, torch.log),
        Case("Cast to float16", "y = Cast<to=10>(x)", rows, torch.Tensor.half),
        Case("Cast to int32", "y = Cast<to=6>(x)", rows, torch.Tensor.int),
    ],
    "products": [
        Case("MatMul", "y = MatMul(x, W)", lambda n: dict(x=real(32 * n, 512), W=real(512, 512)), torch.matmul),
        Case("MatMul, vector", "y = MatMul(x, W)", lambda n: dict(x=real(1, 512), W=real(512, 400 * n)), torch.matmul),
        Case("MatMul, 4x4", "y = MatMul(x, x)", lambda n: dict(x=real(2000 * n, 4, 4)), lambda x: x @ x),
        Case("MatMul, float64", "y = MatMul(x, W)",
             lambda n: dict(x=real(32 * n, 256).astype(float), W=real(256, 256).astype(float)), torch.matmul),
        Case("Einsum", 'y = Einsum<equation="bqhd,bkhd->bhqk">(x, x)', lambda n: dict(x=real(n, 100, 8, 32)),
             lambda x: torch.einsum("bqhd,bkhd->bhqk", x, x)),
        Case("Det", "y = Det(x)", lambda n: dict(x=real(300 * n, 6, 6)), torch.linalg.det),
        Case("Attention", "y = Attention<is_causal=1>(x, x, x)", lambda n: dict(x=real(n, 4, 128, 64)),
             lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), opset=23),
    ],
    "convolutions": [
        Case("Conv 3x3", "y = Conv<pads=[1,1,1,1]>(x, W)", plus(images, W=real(32, 32, 3, 3)),
             lambda x, w: F.conv2d(x, w, padding=1)),
        Case("Conv, depthwise", "y = Conv<group=32>(x, W)", plus(images, W=real(32, 1, 5, 5)),
             lambda x, w: F.conv2d(x, w, groups=32)),
        Case("Conv 1-D", "y = Conv<dilations=[3]>(x, W)", lambda n: dict(x=real(1, 64, 500 * n), W=real(64, 64, 7)),
             lambda x, w: F.conv1d(x, w, dilation=3)),
        Case("Conv 3-D", "y = Conv(x, W)", lambda n: dict(x=real(n, 16, 8, 24, 24), W=real(16, 16, 3, 3, 3)), F.conv3d),
        Case("ConvTranspose", "y = ConvTranspose<strides=[2,2]>(x, W)", plus(images, W=real(32, 16, 4, 4)),
             lambda x, w: F.conv_transpose2d(x, w, stride=2)),
        Case("DeformConv", "y = DeformConv(x, W, o)",
             lambda n: dict(x=real(n, 64, 30, 30), o=2 * real(n, 18, 28, 28), W=real(64, 64, 3, 3)), ops.deform_conv2d),
        Case("Col2Im", "y = Col2Im(x, I, B)", lambda n: dict(x=real(n, 16 * 9, 30 * 30), I=[32, 32], B=[3, 3]),
             lambda x: F.fold(x, 32, 3)),
    ],
    "pools": [
        Case("MaxPool", "y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(x)", images, lambda x: F.max_pool2d(x, 3, 2)),
        Case("MaxPool, indices", "m, y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", images,
             lambda x: F.max_pool2d(x, 2, return_indices=True)),
        Case("AveragePool", "y = AveragePool<kernel_shape=[3,3]>(x)", images, lambda x: F.avg_pool2d(x, 3, 1)),
        Case("GlobalAveragePool", "y = GlobalAveragePool(x)", images, lambda x: x.mean((2, 3))),
        Case("LRN", "y = LRN<size=5>(x)", images, lambda x: F.local_response_norm(x, 5)),
    ],
    "normalisations": [
        Case("Softmax", "y = Softmax(x)", rows, lambda x: x.softmax(-1)),
        Case("Softmax, 4 columns", "y = Softmax(x)", lambda n: dict(x=real(25000 * n, 4)), lambda x: x.softmax(-1)),
        Case("Softmax, channels", "y = Softmax<axis=1>(x)", images, lambda x: x.softmax(1)),
        Case("LogSoftmax", "y = LogSoftmax(x)", rows, lambda x: x.log_softmax(-1)),
        Case("LayerNormalization", "y = LayerNormalization(x, S, S)", plus(rows, S=real(1000)),
             lambda x, s: F.layer_norm(x, (1000,), s, s)),
        Case("InstanceNormalization", "y = InstanceNormalization(x, S, S)", plus(images, S=real(32)),
             lambda x, s: F.instance_norm(x, weight=s, bias=s)),
        Case("GroupNormalization", "y = GroupNormalization<num_groups=4>(x, S, S)", plus(images, S=real(32)),
             lambda x, s: F.group_norm(x, 4, s, s)),
        Case("BatchNormalization", "y = BatchNormalization(x, S, S, S, S)", plus(images, S=unit(32) + 1),
             lambda x, s: F.batch_norm(x, s, s, s, s)),
    ],
    "reductions": [
        Case("ReduceSum, all", "y = ReduceSum(x)", positive_rows, torch.sum),
        Case("ReduceSum, columns", "y = ReduceSum(x, A)", plus(rows, A=[0]), lambda x: x.sum(0)),
        Case("ReduceMax, rows", "y = ReduceMax(x, A)", plus(rows, A=[1]), lambda x: x.amax(1)),
        Case("ReduceL2, 3 columns", "y = ReduceL2(x, A)", lambda n: dict(x=real(30000 * n, 3), A=[1]),
             lambda x: x.norm(dim=1)),
        Case("ArgMax, rows", "y = ArgMax<axis=1>(x)", rows, lambda x: x.argmax(1)),
        Case("ArgMax, channels", "y = ArgMax<axis=1>(x)", images, lambda x: x.argmax(1)),
        Case("CumSum, rows", "y = CumSum(x, A)", plus(rows, A=1), lambda x: x.cumsum(1)),
        Case("CumSum, columns", "y = CumSum(x, A)", plus(rows, A=0), lambda x: x.cumsum(0)),
        Case("CumSum, one row", "y = CumSum(x, A)", lambda n: dict(x=index(2, 100000 * n), A=0), lambda x: x.cumsum(0)),
    ],
    "movement": [
        Case("Transpose", "y = Transpose(x)", rows, lambda x: x.T.contiguous()),
        Case("Transpose, uint8 image", "y = Transpose<perm=[0,3,1,2]>(x)",
             lambda n: dict(x=index(255, n, 224, 224, 3, dtype="u1")), lambda x: x.permute(0, 3, 1, 2).contiguous()),
        Case("Concat", "y = Concat<axis=1>(x, x, x)", images, lambda x: torch.cat([x, x, x], 1)),
        Case("Slice, by 2", "y = Slice(x, B, E, A, S)", plus(images, B=[0, 1], E=[56, 56], A=[2, 3], S=[2, 2]),
             lambda x: x[..., ::2, 1::2].contiguous()),
        Case("Pad", "y = Pad(x, P)", plus(images, P=[0, 0, 2, 2] * 2), lambda x: F.pad(x, [2] * 4)),
        Case("Pad, reflect", 'y = Pad<mode="reflect">(x, P)', plus(images, P=[0, 0, 2, 2] * 2),
             lambda x: F.pad(x, [2] * 4, "reflect")),
        Case("Tile", "y = Tile(x, R)", plus(images, R=[1, 1, 2, 2]), lambda x: x.repeat(1, 1, 2, 2)),
        Case("DepthToSpace", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', images, lambda x: F.pixel_shuffle(x, 2)),
        Case("Trilu", "y = Trilu(x)", images, torch.triu),
        Case("ReverseSequence", "y = ReverseSequence(x, l)",
             lambda n: dict(x=real(50, 8 * n, 256), l=index(50, 8 * n))),
    ],
    "indexing": [
        Case("Gather, rows", "y = Gather(T, i)", lambda n: dict(T=real(5000, 256), i=index(5000, 400 * n)),
             lambda t, i: t[i]),
        Case("Gather, columns", "y = Gather<axis=1>(x, i)", plus(rows, i=index(1000, 500)), lambda x, i: x[:, i]),
        Case("GatherElements", "y = GatherElements<axis=1>(x, i)",
             lambda n: rows(n) | dict(i=index(1000, 100 * n, 500)), lambda x, i: x.gather(1, i)),
        Case("GatherND", "y = GatherND(x, i)", lambda n: dict(x=real(99, 99, 16), i=index(99, 5000 * n, 2)),
             lambda x, i: x[i[:, 0], i[:, 1]]),
        Case("ScatterElements, add", 'y = ScatterElements<axis=1, reduction="add">(x, i, x)',
             lambda n: rows(n) | dict(i=index(1000, 100 * n, 1000)), lambda x, i: x.scatter_add(1, i, x)),
        Case("ScatterND", "y = ScatterND(x, i, u)",
             lambda n: rows(n) | dict(i=np.arange(0, 100 * n, 4)[:, None], u=real(25 * n, 1000)),
             lambda x, i, u: x.index_put((i[:, 0],), u)),
        Case("OneHot", "y = OneHot(i, D, V)", lambda n: dict(i=index(100, 1000 * n), D=100, V=[0.0, 1.0]),
             lambda i: F.one_hot(i, 100)),
    ],
    "selection": [
        Case("TopK, 5", "y, i = TopK(x, K)", plus(rows, K=[5]), lambda x: x.topk(5)),
        Case("TopK, 1000 of one row", "y, i = TopK(x, K)", lambda n: dict(x=real(100000 * n), K=[1000]),
             lambda x: x.topk(1000)),
        Case("TopK, all", "y, i = TopK(x, K)", lambda n: dict(x=real(10000 * n), K=[10000 * n]),
             lambda x: x.sort()),
        Case("NonZero", "y = NonZero(x)", lambda n: dict(x=unit(100 * n, 1000) < 0.1), torch.nonzero),
        Case("Compress", "y = Compress<axis=0>(x, c)", lambda n: dict(x=real(5000 * n, 20), c=unit(5000 * n) < 0.5),
             lambda x, c: x[c]),
        Case("Unique", "y = Unique(x)", lambda n: dict(x=index(1000, 10000 * n)), torch.unique),
    ],
    "sampling": [
        Case("Resize, nearest", "y = Resize(x, , S)", plus(images, S=[1.0, 1, 2, 2]),
             lambda x: F.interpolate(x, scale_factor=2)),
        Case("Resize, linear", 'y = Resize<mode="linear">(x, , S)', plus(images, S=[1.0, 1, 2, 2]),
             lambda x: F.interpolate(x, scale_factor=2, mode="bilinear")),
        Case("Resize, cubic", 'y = Resize<mode="cubic">(x, , S)', plus(images, S=[1.0, 1, 1.5, 1.5]),
             lambda x: F.interpolate(x, scale_factor=1.5, mode="bicubic")),
        Case("Resize, antialias", 'y = Resize<mode="linear", antialias=1>(x, , S)',
             plus(images, S=[1.0, 1, 0.25, 0.25]),
             lambda x: F.interpolate(x, scale_factor=0.25, mode="bilinear", antialias=True)),
        Case("GridSample", "y = GridSample(x, g)", lambda n: images(n) | dict(g=real(n, 56, 56, 2)),
             lambda x, g: F.grid_sample(x, g, align_corners=False)),
    ],
    "detection": [
        Case("RoiAlign", "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, r, b)", regions,
             lambda x, r: ops.roi_align(x, numbered(r), 7, 1, 2, True)),
        Case("RoiAlign, adaptive", "y = RoiAlign<output_height=7, output_width=7>(x, r, b)", regions,
             lambda x, r: ops.roi_align(x, numbered(r), 7, 1, 0, True)),
        Case("NMS, one class", "y = NonMaxSuppression(b, s, M, O)",
             lambda n: dict(b=boxes(500 * n, 1)[None], s=unit(1, 1, 500 * n), M=500 * n, O=0.5),
             lambda b, s: ops.nms(b[0], s[0, 0], 0.5)),
        Case("NMS, 80 classes", "y = NonMaxSuppression(b, s, M, O, T)",
             lambda n: dict(b=boxes(800 * n, 1)[None], s=unit(1, 80, 800 * n), M=100, O=0.5, T=0.99)),
    ],
    "quantisation": [
        Case("QuantizeLinear", "y = QuantizeLinear(x, S)", plus(rows, S=0.01)),
        Case("DequantizeLinear", "y = DequantizeLinear(x, S)",
             lambda n: dict(x=index(255, 100000 * n, dtype="u1"), S=0.01), lambda x: x * 0.01),
        Case("DynamicQuantizeLinear", "y, s, z = DynamicQuantizeLinear(x)", rows),
        Case("MatMulInteger", "y = MatMulInteger(x, W)",
             lambda n: dict(x=index(127, 32 * n, 512, dtype="u1"), W=index(127, 512, 512, dtype="i1"))),
        Case("MatMulNBits", "y = com.microsoft.MatMulNBits<K=1024, N=1024, bits=4, block_size=32>(x, W, S)",
             lambda n: dict(x=real(n, 1024), W=index(255, 1024, 32, 16, dtype="u1"), S=unit(1024 * 32))),
    ],
    "sequences": [
        Case("LSTM", "y = LSTM<hidden_size=128>(x, W, R)", recurrent(4), lambda x: on_gpu(torch.nn.LSTM)(x)),
        Case("GRU", "y = GRU<hidden_size=128, linear_before_reset=1>(x, W, R)", recurrent(3),
             lambda x: on_gpu(torch.nn.GRU)(x)),
        Case("DFT", "y = DFT(x)", lambda n: dict(x=real(20 * n, 1024, 1)), lambda x: torch.fft.fft(x[..., 0])),
        Case("STFT", "y = STFT(x, S, W)", lambda n: dict(x=real(1, 16000 * n, 1), S=160, W=unit(400)),
             lambda x, _, w: torch.stft(x[..., 0], 400, 160, window=w, center=False, return_complex=True)),
        Case("ConcatFromSequence", "e = SequenceEmpty() s = Loop<body=b (int64 i, bool c, seq(float) l) => "
             "(bool d, seq(float) m) {d = Identity(c) m = SequenceInsert(l, x)}>(N, , e) "
             "y = ConcatFromSequence<axis=1>(s)",
             lambda n: dict(x=real(30 * n, 16), N=50), lambda x: torch.cat([x] * 50, 1)),
        Case("Loop", "y = Loop<body=b (int64 i, bool c, float[64] s) => (bool d, float[64] t) "
                     "{d = Identity(c) t = Tanh(s)}>(n, , x)", lambda n: dict(x=real(64), n=100 * n)),
    ],
    "other": [
        Case("RandomNormalLike", "r = RandomNormalLike(x) y = Less(r, L)", plus(rows, L=99.0),
             lambda x: torch.randn_like(x) < 99),
        Case("SoftmaxCrossEntropyLoss", "y = SoftmaxCrossEntropyLoss(x, t)",
             lambda n: rows(n) | dict(t=index(1000, 100 * n)), F.cross_entropy),
        Case("StringConcat", "y = StringConcat(x, x)", lambda n: dict(x=index(9999, 1000 * n).astype(str).astype("O"))),
    ],
}
# fmt: on
