"""Networks, and the parser that fills one from an ONNX model."""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _native
from .._errors import Error, InvalidArgumentError
from . import enums, layers
from .base import Flags, ILogger, Object, expect, logged
from .enums import DataType, ErrorCode, LayerType, Severity
from .layers import ILayer, ITensor
from .values import to_code

if TYPE_CHECKING:
    from .builder import Builder

_L = TypeVar("_L", bound=ILayer)


class INetworkDefinition(Object):
    """A model's layers, parsed or added one by one. Each ``add_*`` returns its layer, or None after logging an error.

    ``axes`` is a bit mask of dimensions. Weights are NumPy arrays or ``Weights``, and are copied.
    """

    name = "Unnamed Network 0"
    has_implicit_batch_dimension = False

    def __init__(self, builder: Builder, flags: int) -> None:
        self._builder = builder
        self._flags = flags
        self._logger = builder.logger
        self._handle = _native.network_create()
        self._tensors: weakref.WeakValueDictionary[int, ITensor] = weakref.WeakValueDictionary()
        self._metadata: dict[int, str] = {}

    @property
    def builder(self) -> Builder:
        return self._builder

    @property
    def flags(self) -> int:
        return self._flags

    def get_flag(self, flag: Any) -> bool:
        return bool(self._flags >> int(flag) & 1)

    @property
    def num_layers(self) -> int:
        return _native.network_describe(self._handle)[0]

    @property
    def num_inputs(self) -> int:
        return _native.network_describe(self._handle)[1]

    @property
    def num_outputs(self) -> int:
        return _native.network_describe(self._handle)[2]

    def _tensor(self, number: int) -> ITensor:
        return self._tensors.setdefault(number, ITensor(self, number))

    def _number_of(self, tensor: ITensor) -> int:
        if expect(tensor, ITensor)._network is not self:
            raise InvalidArgumentError(f"tensor '{tensor.name}' belongs to another network")
        return tensor._number

    @logged(None)
    def _port(self, is_output: bool, index: int) -> ITensor:
        number = _native.network_port(self._handle, is_output, index)
        if number < 0:
            raise InvalidArgumentError(f"the network has no {'output' if is_output else 'input'} {index}")
        return self._tensor(number)

    def get_input(self, index: int) -> ITensor | None:
        return self._port(False, index)

    def get_output(self, index: int) -> ITensor | None:
        return self._port(True, index)

    @logged(None)
    def get_layer(self, index: int) -> ILayer:
        """The layer as the base class. Assign to its ``__class__`` to reach the parameters of an added layer."""
        if not 0 <= index < self.num_layers:
            raise InvalidArgumentError(f"layer {index} does not exist: there are {self.num_layers}")
        return ILayer(self, index)

    def __len__(self) -> int:
        return self.num_layers

    def __getitem__(self, index: int) -> ILayer:
        return ILayer(self, range(self.num_layers)[index])

    @logged(None)
    def mark_output(self, tensor: ITensor) -> None:
        _native.network_mark_output(self._handle, self._number_of(tensor), True)

    @logged(None)
    def unmark_output(self, tensor: ITensor) -> None:
        _native.network_mark_output(self._handle, self._number_of(tensor), False)

    @logged(None)
    def add_input(self, name: str, dtype: DataType, shape: Any) -> ITensor:
        return self._tensor(_native.network_add_input(self._handle, name, to_code(dtype), shape))

    def _add(self, kind: type[_L], layer_type: LayerType, /, *inputs: ITensor, **parameters: Any) -> _L | None:
        try:
            numbers = [self._number_of(tensor) for tensor in inputs]
            layer = kind(self, _native.network_add_layer(self._handle, int(layer_type), numbers))
        except Error as error:
            self._log(Severity.ERROR, error)
            return None
        return layer if all(getattr(kind, name).set(layer, value) for name, value in parameters.items()) else None

    def add_convolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any, bias: Any = None
    ) -> layers.IConvolutionLayer | None:
        given = {"num_output_maps": num_output_maps, "kernel_size_nd": kernel_shape, "kernel": kernel, "bias": bias}
        return self._add(layers.IConvolutionLayer, LayerType.CONVOLUTION, input, **given)

    def add_deconvolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any, bias: Any = None
    ) -> layers.IDeconvolutionLayer | None:
        given = {"num_output_maps": num_output_maps, "kernel_size_nd": kernel_shape, "kernel": kernel, "bias": bias}
        return self._add(layers.IDeconvolutionLayer, LayerType.DECONVOLUTION, input, **given)

    def add_pooling_nd(self, input: ITensor, type: enums.PoolingType, window_size: Any) -> layers.IPoolingLayer | None:
        return self._add(layers.IPoolingLayer, LayerType.POOLING, input, type=type, window_size_nd=window_size)

    def add_activation(self, input: ITensor, type: enums.ActivationType) -> layers.IActivationLayer | None:
        return self._add(layers.IActivationLayer, LayerType.ACTIVATION, input, type=type)

    def add_elementwise(
        self, input1: ITensor, input2: ITensor, op: enums.ElementWiseOperation
    ) -> layers.IElementWiseLayer | None:
        return self._add(layers.IElementWiseLayer, LayerType.ELEMENTWISE, input1, input2, op=op)

    def add_unary(self, input: ITensor, op: enums.UnaryOperation) -> layers.IUnaryLayer | None:
        return self._add(layers.IUnaryLayer, LayerType.UNARY, input, op=op)

    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> layers.IParametricReLULayer | None:
        return self._add(layers.IParametricReLULayer, LayerType.PARAMETRIC_RELU, input, slopes)

    def add_select(self, condition: ITensor, then_input: ITensor, else_input: ITensor) -> layers.ISelectLayer | None:
        return self._add(layers.ISelectLayer, LayerType.SELECT, condition, then_input, else_input)

    def add_scale(
        self, input: ITensor, mode: enums.ScaleMode, shift: Any = None, scale: Any = None, power: Any = None
    ) -> layers.IScaleLayer | None:
        return self._add(layers.IScaleLayer, LayerType.SCALE, input, mode=mode, shift=shift, scale=scale, power=power)

    def add_scale_nd(
        self,
        input: ITensor,
        mode: enums.ScaleMode,
        shift: Any = None,
        scale: Any = None,
        power: Any = None,
        channel_axis: int = 1,
    ) -> layers.IScaleLayer | None:
        given = {"mode": mode, "shift": shift, "scale": scale, "power": power, "channel_axis": channel_axis}
        return self._add(layers.IScaleLayer, LayerType.SCALE, input, **given)

    def add_reduce(
        self, input: ITensor, op: enums.ReduceOperation, axes: int, keep_dims: bool
    ) -> layers.IReduceLayer | None:
        return self._add(layers.IReduceLayer, LayerType.REDUCE, input, op=op, axes=axes, keep_dims=keep_dims)

    def add_softmax(self, input: ITensor) -> layers.ISoftMaxLayer | None:
        return self._add(layers.ISoftMaxLayer, LayerType.SOFTMAX, input)

    def add_normalization(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> layers.INormalizationLayer | None:
        return self._add(layers.INormalizationLayer, LayerType.NORMALIZATION, input, scale, bias, axes=axesMask)

    def add_topk(self, input: ITensor, op: enums.TopKOperation, k: int, axes: int) -> layers.ITopKLayer | None:
        return self._add(layers.ITopKLayer, LayerType.TOPK, input, op=op, k=k, axes=axes)

    def add_matrix_multiply(
        self, input0: ITensor, op0: enums.MatrixOperation, input1: ITensor, op1: enums.MatrixOperation
    ) -> layers.IMatrixMultiplyLayer | None:
        return self._add(layers.IMatrixMultiplyLayer, LayerType.MATRIX_MULTIPLY, input0, input1, op0=op0, op1=op1)

    def add_constant(self, shape: Any, weights: Any) -> layers.IConstantLayer | None:
        return self._add(layers.IConstantLayer, LayerType.CONSTANT, shape=shape, weights=weights)

    def add_identity(self, input: ITensor) -> layers.IIdentityLayer | None:
        return self._add(layers.IIdentityLayer, LayerType.IDENTITY, input)

    def add_cast(self, input: ITensor, to_type: DataType) -> layers.ICastLayer | None:
        return self._add(layers.ICastLayer, LayerType.CAST, input, to_type=to_type)

    def add_shape(self, input: ITensor) -> layers.IShapeLayer | None:
        return self._add(layers.IShapeLayer, LayerType.SHAPE, input)

    def add_concatenation(self, inputs: Sequence[ITensor]) -> layers.IConcatenationLayer | None:
        return self._add(layers.IConcatenationLayer, LayerType.CONCATENATION, *inputs)

    def add_shuffle(self, input: ITensor) -> layers.IShuffleLayer | None:
        return self._add(layers.IShuffleLayer, LayerType.SHUFFLE, input)

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> layers.IGatherLayer | None:
        return self._add(layers.IGatherLayer, LayerType.GATHER, input, indices, axis=axis)

    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: enums.GatherMode) -> layers.IGatherLayer | None:
        return self._add(layers.IGatherLayer, LayerType.GATHER, input, indices, mode=mode)

    def add_padding_nd(self, input: ITensor, pre_padding: Any, post_padding: Any) -> layers.IPaddingLayer | None:
        given = {"pre_padding_nd": pre_padding, "post_padding_nd": post_padding}
        return self._add(layers.IPaddingLayer, LayerType.PADDING, input, **given)

    def add_slice(self, input: ITensor, start: Any, shape: Any, stride: Any) -> layers.ISliceLayer | None:
        return self._add(layers.ISliceLayer, LayerType.SLICE, input, start=start, shape=shape, stride=stride)

    def add_resize(self, input: ITensor) -> layers.IResizeLayer | None:
        return self._add(layers.IResizeLayer, LayerType.RESIZE, input)


class ParserError:
    """Why a model could not be parsed. ``desc()`` has the cause and the remedy."""

    def __init__(self, error: Error) -> None:
        self._error = error
        named = re.search(r"node '(.*?)' \((.*?)\)", error.message)
        self._name, self._operator = named.groups() if named else ("", "")

    def code(self) -> ErrorCode:
        return ErrorCode(_native.trt_parser_code(self._error.code))

    def desc(self) -> str:
        return str(self._error)

    def file(self) -> str:
        return ""

    def line(self) -> int:
        return 0

    def func(self) -> str:
        return "parse"

    def node(self) -> int:
        """Always -1: errors name their node instead."""
        return -1

    def node_name(self) -> str:
        return self._name

    def node_operator(self) -> str:
        return self._operator

    def __repr__(self) -> str:
        where = f"In node -1 with name: {self._name} and operator: {self._operator} " if self._operator else ""
        return f"{where}({self.func()}): {self.code().name}: {self.desc()}"


class ModelReader(Object):
    """Reads an ONNX model into a network's handle, and keeps the errors."""

    def __init__(self, handle: _native.Handle, logger: ILogger, *, only_weights: bool) -> None:
        self._handle = handle
        self._logger = expect(logger, ILogger)
        self._only_weights = only_weights
        self._errors: list[ParserError] = []

    def _read(self, data: Any, path: str | os.PathLike[str] | None) -> bool:
        paths = [] if path is None else [os.fsencode(path)]
        try:
            model = _native.model_open(*paths) if data is None else _native.model_parse(data, *paths)
            _native.network_import(self._handle, model, self._only_weights)
        except Error as error:
            self._errors.append(ParserError(error))
            self._log(Severity.ERROR, error)
            return False
        return True

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError | None:
        return self._errors[index] if 0 <= index < len(self._errors) else None

    def clear_errors(self) -> None:
        self._errors.clear()


class OnnxParser(ModelReader, Flags):
    """Adds an ONNX model's nodes to a network."""

    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        super().__init__(expect(network, INetworkDefinition)._handle, logger, only_weights=False)

    def parse(self, model: Any, path: str | os.PathLike[str] | None = None) -> bool:
        """Takes the model's bytes. `path` is its file, beside which external weights lie."""
        return self._read(memoryview(model), path)

    def parse_from_file(self, model: str | os.PathLike[str]) -> bool:
        return self._read(None, model)

    def set_builder_config(self, builder_config: object) -> bool:
        """Has no effect: parsing is the same under every config."""
        return True

    def supports_operator(self, op_name: str) -> bool:
        return _native.network_supports(op_name)
