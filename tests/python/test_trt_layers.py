"""The add_* layers, each against NumPy or ONNX Runtime, and edits to a parsed network."""

import math

import numpy as np
import pytest

import ingotrt as trt
from graphs import Graph, assert_close, expected, random
from trt_helpers import compile_network, infer, parse, start

pytestmark = pytest.mark.devices("cpu", "gpu")
TYPES = {"float32": trt.float32, "int32": trt.int32, "int64": trt.int64, "bool": trt.bool}


class Net:
    """Gathers many small cases in one network, so that one build checks them all."""

    def __init__(self, logger, device):
        self.logger, self.device = logger, device
        self.builder, self.network, self.config = start(logger)
        self.feeds, self.wanted = {}, {}

    def __getattr__(self, name):
        return getattr(self.network, name)

    def input(self, value, shape=None):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = value
        return self.network.add_input(name, TYPES[value.dtype.name], shape or value.shape)

    def constant(self, value, dtype=None):
        value = np.asarray(value, dtype)
        return self.network.add_constant(value.shape, value).get_output(0)

    def expect(self, layer, want, index=0, is_dynamic=False):
        tensor = layer.get_output(index)
        assert is_dynamic or tensor.shape == want.shape, self.logger.take()
        assert trt.nptype(tensor.dtype) == want.dtype
        self.network.mark_output(tensor)
        self.wanted[tensor.name] = np.asarray(want)

    def check(self):
        context = compile_network(self.builder, self.network, self.config).create_execution_context()
        assert_close(infer(context, self.feeds, self.device), self.wanted)
        assert not self.logger.take()


@pytest.fixture
def net(logger, device):
    return Net(logger, device)


def onnx_result(op_type, x, *inputs, **attributes):
    g = Graph()
    g.output(getattr(g, op_type)(g.input(x), *inputs, **attributes))
    return next(iter(expected(g, g.feeds).values()))


def test_elementwise(net):
    a, b = np.abs(random(2, 3)) + 0.5, random(1, 3)
    functions = dict(SUM=np.add, PROD=np.multiply, MAX=np.maximum, MIN=np.minimum, SUB=np.subtract, DIV=np.divide)
    functions |= dict(POW=np.power, FLOOR_DIV=np.floor_divide, EQUAL=np.equal, GREATER=np.greater, LESS=np.less)
    x, y = net.input(a), net.input(b)
    for name, function in functions.items():
        net.expect(net.add_elementwise(x, y, trt.ElementWiseOperation[name]), function(a, b))
    p, q = net.input(a > 1), net.input(b > 0)
    for name, function in dict(AND=np.logical_and, OR=np.logical_or, XOR=np.logical_xor).items():
        net.expect(net.add_elementwise(p, q, trt.ElementWiseOperation[name]), function(a > 1, b > 0))
    net.expect(net.add_select(p, x, y), np.where(a > 1, a, b))
    net.expect(
        net.add_parametric_relu(y, net.constant([[0.1, 0.2, 0.3]], np.float32)),
        np.where(b > 0, b, b * np.float32([0.1, 0.2, 0.3])),
    )
    m, n = np.int32([7, -7, 7, -7]), np.int64([2, 2, -2, -2])
    net.expect(net.add_elementwise(net.input(m), net.input(n), trt.ElementWiseOperation.FLOOR_DIV), m // n)
    net.check()


def test_unary(net):
    a = np.float32([0.1, 0.5, 0.9])
    renamed = dict(RECIP="reciprocal", NEG="negative", ROUND="rint")
    x = net.input(a)
    for op in trt.UnaryOperation:
        if op.name not in ("ERF", "NOT", "ACOSH"):
            name = renamed.get(op.name, op.name.lower())
            net.expect(
                net.add_unary(x, op), getattr(np, name if op.name == "ABS" or name[0] != "a" else f"arc{name[1:]}")(a)
            )
    net.expect(net.add_unary(x, trt.UnaryOperation.ERF), np.float32([math.erf(v) for v in a]))
    net.expect(net.add_unary(net.input(a + 1), trt.UnaryOperation.ACOSH), np.arccosh(a + 1))
    net.expect(net.add_unary(net.input(a > 0.3), trt.UnaryOperation.NOT), a <= 0.3)
    net.check()


def test_activations(net):
    a, alpha, beta = 2 * random(40), 0.3, 0.7
    wanted = dict(
        RELU=np.maximum(a, 0),
        SIGMOID=1 / (1 + np.exp(-a)),
        TANH=np.tanh(a),
        LEAKY_RELU=np.where(a > 0, a, alpha * a),
        ELU=np.where(a > 0, a, alpha * np.expm1(a)),
        SELU=beta * np.where(a > 0, a, alpha * np.expm1(a)),
        SOFTSIGN=a / (1 + np.abs(a)),
        SOFTPLUS=alpha * np.log1p(np.exp(beta * a)),
        CLIP=np.clip(a, alpha, beta),
        HARD_SIGMOID=np.clip(alpha * a + beta, 0, 1),
        SCALED_TANH=alpha * np.tanh(beta * a),
        THRESHOLDED_RELU=np.where(a > alpha, a, 0),
        GELU_ERF=onnx_result("Gelu", a),
        GELU_TANH=onnx_result("Gelu", a, approximate="tanh"),
    )
    x = net.input(a)
    for kind in trt.ActivationType:
        layer = net.add_activation(x, kind)
        layer.alpha, layer.beta = alpha, beta
        assert layer.type == kind
        assert net.get_layer(net.num_layers - 1).type == trt.LayerType.ACTIVATION
        net.expect(layer, wanted[kind.name])
    net.check()


def test_convolutions_and_pooling(net):
    a, kernel, bias = random(2, 4, 9, 8), random(6, 2, 3, 3), random(6)
    x = net.input(a)
    layer = net.add_convolution_nd(x, 6, trt.DimsHW(3, 3), trt.Weights(kernel), bias)
    assert (layer.stride_nd, layer.padding_nd, layer.num_groups) == ((1, 1), (0, 0), 1)
    layer.num_groups, layer.stride_nd, layer.padding_nd, layer.dilation_nd = 2, (2, 1), (1, 2), (1, 2)
    net.expect(
        layer, onnx_result("Conv", a, kernel, bias, group=2, strides=[2, 1], pads=[1, 2, 1, 2], dilations=[1, 2])
    )
    layer = net.add_convolution_nd(x, 6, (3, 3), kernel)
    layer.num_groups, layer.stride_nd, layer.padding_mode = 2, (2, 2), trt.PaddingMode.SAME_UPPER
    net.expect(layer, onnx_result("Conv", a, kernel, group=2, strides=[2, 2], auto_pad="SAME_UPPER"))
    kernel = random(4, 6, 2, 2)
    layer = net.add_deconvolution_nd(x, 6, (2, 2), kernel, bias)
    layer.stride_nd, layer.pre_padding = (2, 2), (1, 0)
    net.expect(layer, onnx_result("ConvTranspose", a, kernel, bias, strides=[2, 2], pads=[1, 0, 0, 0]))

    window = dict(kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1)
    largest, mean = onnx_result("MaxPool", a, **window), onnx_result("AveragePool", a, **window)
    for kind, want in zip(trt.PoolingType, (largest, mean, 0.75 * largest + 0.25 * mean), strict=True):
        layer = net.add_pooling_nd(x, kind, (3, 3))
        layer.stride_nd, layer.padding_nd, layer.blend_factor = (2, 2), (1, 1), 0.25
        layer.padding_mode = trt.PaddingMode.EXPLICIT_ROUND_UP
        net.expect(layer, want)
    net.check()


def test_scale_reduce_softmax_topk_and_normalization(net):
    a = np.abs(random(2, 4, 3, 5)) + 1
    x = net.input(a)
    scale, shift = np.abs(random(4)), np.abs(random(4))
    column = (slice(None), None, None)
    net.expect(
        net.add_scale(x, trt.ScaleMode.CHANNEL, shift, scale, scale),
        (a * scale[column] + shift[column]) ** scale[column],
    )
    net.expect(net.add_scale(x, trt.ScaleMode.UNIFORM, scale=scale[:1]), a * scale[0])
    net.expect(net.add_scale_nd(x, trt.ScaleMode.ELEMENTWISE, shift=a[0, 0], channel_axis=2), a + a[0, 0])
    for op, function in zip(trt.ReduceOperation, (np.sum, np.prod, np.max, np.min, np.mean), strict=True):
        net.expect(net.add_reduce(x, op, 0b1001, keep_dims=False), function(a, (0, 3)))
    net.expect(net.add_softmax(x), onnx_result("Softmax", a, axis=1))
    layer = net.add_softmax(x)
    layer.axes = 1 << 3
    net.expect(layer, onnx_result("Softmax", a, axis=3))
    layer = net.add_topk(x, trt.TopKOperation.MIN, 2, 1 << 3)
    net.expect(layer, np.sort(a)[..., :2])
    net.expect(layer, np.argsort(a)[..., :2].astype(np.int32), index=1)
    gain, bias = random(5), random(5)
    layer = net.add_normalization(x, net.constant(gain[None, None, None]), net.constant(bias[None, None, None]), 1 << 3)
    net.expect(layer, onnx_result("LayerNormalization", a, gain, bias))
    layer = net.add_normalization(x, net.constant(gain[:2][column][None]), net.constant(bias[:2][column][None]), 0b1100)
    layer.num_groups = 2
    net.expect(layer, onnx_result("InstanceNormalization", a.reshape(2, 2, -1), gain[:2], bias[:2]).reshape(a.shape))
    net.check()


def test_matrix_multiply(net):
    a, b, v = random(2, 3, 4), random(1, 5, 4), random(2, 4)
    x, y, vector = net.input(a), net.input(b), net.input(v)
    none, transpose, as_vector = trt.MatrixOperation
    net.expect(net.add_matrix_multiply(x, none, y, transpose), a @ b.swapaxes(1, 2))
    net.expect(net.add_matrix_multiply(x, none, vector, as_vector), np.einsum("bmk,bk->bm", a, v))
    net.expect(net.add_matrix_multiply(vector, as_vector, x, transpose), np.einsum("bk,bmk->bm", v, a))
    net.expect(net.add_matrix_multiply(vector, as_vector, vector, as_vector), (v * v).sum(1))
    net.check()


def test_movement(net):
    a = random(2, 3, 4, 5)
    x = net.input(a)
    layer = net.add_shuffle(x)
    layer.first_transpose, layer.reshape_dims = trt.Permutation([0, 2, 3, 1]), (0, -1, 3)
    layer.second_transpose = (2, 0, 1)
    net.expect(layer, a.transpose(0, 2, 3, 1).reshape(2, -1, 3).transpose(2, 0, 1))
    net.expect(net.add_concatenation([x, x]), np.concatenate([a, a], 1))
    net.expect(net.add_gather(x, net.constant([[4, 0]], np.int32), 3), a[..., [[4, 0]]])
    net.expect(net.add_gather_v2(x, net.constant([[1, 2]], np.int32), trt.GatherMode.ND), a[1, 2][None])
    net.expect(net.add_padding_nd(x, (1, 0), (0, -2)), np.pad(a, [(0, 0), (0, 0), (1, 0), (0, 0)])[..., :3])
    net.expect(net.add_cast(x, trt.int32), a.astype(np.int32))
    net.expect(net.add_shape(x), np.int64(a.shape))
    layer = net.add_identity(x)
    layer.set_output_type(0, trt.float16)
    net.expect(layer, a.astype(np.float16))
    layer = net.add_resize(x)
    layer.scales = [1, 1, 2, 2]
    net.expect(layer, a.repeat(2, 2).repeat(2, 3))
    layer = net.add_resize(x)
    layer.shape, layer.resize_mode = (2, 3, 7, 3), trt.InterpolationMode.LINEAR
    layer.coordinate_transformation = trt.ResizeCoordinateTransformation.ALIGN_CORNERS
    how = dict(mode="linear", coordinate_transformation_mode="align_corners")
    net.expect(layer, onnx_result("Resize", a, None, None, [2, 3, 7, 3], **how))
    net.check()


def test_slices(net):
    a = random(4, 5)
    x = net.input(a)
    net.expect(net.add_slice(x, (1, 0), (2, 3), (1, 2)), a[1:3, ::2])
    net.expect(net.add_slice(x, (3, 2), (4, 6), (-1, 0)), a[::-1, [2] * 6])
    for mode, name in dict(WRAP="wrap", CLAMP="edge", FILL="constant", REFLECT="reflect").items():
        layer = net.add_slice(x, (-2, -1), (8, 9), (1, 1))
        layer.mode = trt.SampleMode[mode]
        layer.set_input(4, net.constant(7, np.float32))
        net.expect(layer, np.pad(a, [(2, 2), (1, 3)], name, **({"constant_values": 7} if mode == "FILL" else {})))
    net.check()


def test_shapes_that_are_computed_at_run_time(net):
    a = random(3, 4, 6)
    x = net.input(a, (-1, 4, -1))
    flat, part = net.add_shuffle(x), net.add_slice(x, (0, 0, 1), (0, 0, 0), (1, 1, 1))
    shape = net.add_shape(x).get_output(0)  # made after the layers that read it
    assert shape.is_shape_tensor
    batch = net.add_slice(shape, (0,), (1,), (1,)).get_output(0)
    flat.set_input(1, net.add_concatenation([batch, net.constant([-1], np.int32)]).get_output(0))
    part.set_input(
        2, net.add_elementwise(shape, net.constant([0, 1, 2], np.int64), trt.ElementWiseOperation.SUB).get_output(0)
    )
    assert (flat.get_output(0).shape, part.get_output(0).shape) == ((-1, -1), (-1, 3, -1))
    net.expect(flat, a.reshape(3, -1), is_dynamic=True)
    net.expect(part, a[:, :3, 1:-1], is_dynamic=True)
    net.check()


def test_a_slice_of_a_dynamic_axis_keeps_its_size_or_fails(net, logger):
    a = random(6, 3)
    x = net.input(a, (-1, 3))
    part = net.add_slice(x, (1, 0), (2, 2), (2, 1)).get_output(0)
    net.expect(net.add_unary(part, trt.UnaryOperation.NEG), -a[1:4:2, :2])
    net.check()
    engine = trt.load(net.builder.build_serialized_network(net.network, net.config), device=net.device)
    assert len(engine.steps) == 1
    with pytest.raises(trt.InvalidArgumentError, match="Slice"):
        engine.run([a[:3]])
    assert repr(net.add_slice(x, (0, 0), (-1, 3), (1, 1)).get_output(0).shape) == "(invalid)"
    assert "give a dynamic shape as input 2" in logger.take()


def test_layers_of_one_name_never_share_weights(net, logger):
    first, second = (net.add_constant((2,), np.float32(values)) for values in ([1, 2], [10, 20]))
    first.name = second.name = "same"
    total = net.add_elementwise(first.get_output(0), second.get_output(0), trt.ElementWiseOperation.SUM)
    net.expect(total, np.float32([11, 22]))
    assert net.builder.build_serialized_network(net.network, net.config) is None
    assert "two layers with weights are called 'same'" in logger.take()
    second.name = "other"
    net.check()


def test_a_change_reaches_the_shapes_after_it(net):
    x = net.input(random(1, 1, 8, 8))
    pool = net.add_pooling_nd(x, trt.PoolingType.MAX, (2, 2))
    y = net.add_activation(pool.get_output(0), trt.ActivationType.RELU).get_output(0)
    assert y.shape == (1, 1, 7, 7)
    pool.stride_nd = (2, 2)
    assert y.shape == (1, 1, 4, 4)
    x.shape = (5, 1, 6, 6)
    assert y.shape == (5, 1, 3, 3)
    assert y is net.network[-1].get_output(0)
    net.mark_output(y)
    assert (x.is_network_input, x.is_network_output, y.is_network_output) == (True, False, True)
    assert (net.get_output(1), pool.get_input(1)) == (None, None)


def test_mistakes_are_logged_with_the_layer(net, logger):
    x = net.input(random(1, 3, 8, 8))
    layer = net.add_convolution_nd(x, 4, (3, 3), random(4, 3, 3, 2))
    layer.name = "stem"
    with pytest.raises(ValueError, match="invalid"):
        len(layer.get_output(0).shape)
    assert "layer 'stem': its kernel must be 108 numbers, not 72" in logger.take()
    assert net.builder.build_serialized_network(net.network, net.config) is None
    assert "no outputs" in logger.take()

    def complaint(layer):
        assert repr(layer.get_output(0).shape) == "(invalid)"
        return logger.take()

    assert "equal ranks" in complaint(net.add_elementwise(x, net.input(random(8)), trt.ElementWiseOperation.SUM))
    assert "bit mask" in complaint(net.add_reduce(x, trt.ReduceOperation.SUM, 16, True))
    assert "positions 4 to 8" in complaint(net.add_slice(x, (0, 0, 0, 4), (1, 1, 1, 5), (1, 1, 1, 1)))
    loop = net.add_identity(x)
    loop.set_input(0, loop.get_output(0))
    assert "its own output" in complaint(loop)
    assert start(logger)[1].add_identity(x) is None
    assert "another network" in logger.take()
    with pytest.raises(AttributeError, match="stride"):
        layer.stride = (2, 2)
    with pytest.raises(TypeError, match="ActivationType"):
        net.add_activation(x, trt.UnaryOperation.EXP)


def test_editing_a_parsed_model_of_an_older_opset(logger, device):
    g = Graph(opset=11)
    a = random(2, 3, 4)
    hidden = g.Relu(g.input(a, "x", ["n", 3, 4]), name="relu")
    branch, other = g.subgraph(), g.subgraph()
    branch.output(branch.Neg(hidden))
    other.output(other.Abs(hidden))
    g.output(g.Softmax(hidden, axis=1), name="probabilities")  # until opset 13, over the last two axes
    g.output(g.If(g.input(True, "c"), then_branch=branch, else_branch=other), name="chosen")
    want = expected(g, g.feeds)
    builder, network, config = parse(g, logger)
    relu = next(layer for layer in network if layer.name == "relu").get_output(0)
    assert relu.shape == (-1, 3, 4)
    relu.name = "features"
    network.mark_output(relu)
    network.get_input(0).name, network.get_input(0).shape = "image", a.shape
    probabilities = network.get_output(0)
    network.unmark_output(probabilities)
    total = network.add_reduce(probabilities, trt.ReduceOperation.MAX, 0b110, False).get_output(0)
    total.name = "best"
    network.mark_output(total)
    engine = compile_network(builder, network, config)
    assert list(engine) == ["image", "c", "chosen", "features", "best"]
    assert engine.get_tensor_shape("best") == (2,)
    got = trt.load(engine.serialize(), device=device).run([a, True])
    assert_close(
        got, {"chosen": want["chosen"], "features": np.maximum(a, 0), "best": want["probabilities"].max((1, 2))}
    )
    total.name = "features"
    assert builder.build_serialized_network(network, config) is None
    assert "two tensors are called 'features'" in logger.take()
