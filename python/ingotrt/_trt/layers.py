"""A network's tensors and layers. Each is a number in the library's network, which holds all their state."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _arrays, _native
from .._dtypes import dtype_code
from .._errors import Error, InvalidArgumentError
from .._info import TensorInfo
from . import enums
from .base import Object, expect, logged
from .enums import DataType, LayerType, TensorLocation
from .values import Dims, Permutation, dims_of, from_code, to_code, weights_array

if TYPE_CHECKING:
    from .network import INetworkDefinition

_T = TypeVar("_T")
_E = TypeVar("_E", bound=enums.Enumeration)


class _Part(Object):
    __slots__ = ("_logger", "_network", "_number")

    def __init__(self, network: INetworkDefinition, number: int) -> None:
        self._network = network
        self._number = number
        self._logger = network._logger


class _TensorSettings(NamedTuple):
    name: str
    io_dtype: int
    layout: int
    range: float


class ITensor(_Part):
    """A value in a network. Its type and shape can be read as soon as its layer has been added."""

    @property
    def _settings(self) -> _TensorSettings:
        return _TensorSettings(*_native.network_tensor(self._network._handle, self._number))

    @logged(False)
    def _change(self, /, **changes: Any) -> bool:
        _native.network_set_tensor(self._network._handle, self._number, self._settings._replace(**changes))
        return True

    @logged(None)
    def _infer(self) -> TensorInfo:
        return TensorInfo(*_native.network_infer(self._network._handle, self._number, self._network.builder._INT32_IO))

    @property
    def name(self) -> str:
        return self._settings.name

    @name.setter
    def name(self, name: str) -> None:
        self._change(name=name)

    @property
    def shape(self) -> Dims:
        """Only an input's can be set."""
        info = self._infer()
        return dims_of(info.shape if info else None)

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._set_shape(shape)

    @logged(None)
    def _set_shape(self, shape: Any) -> None:
        _native.network_set_input_shape(self._network._handle, self._number, shape)

    @property
    def dtype(self) -> DataType:
        """Setting it chooses the type in which the engine takes an input or gives an output."""
        info = self._infer()
        return from_code(info.dtype_code if info else 0)

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        self._change(io_dtype=to_code(dtype))

    @property
    def allowed_formats(self) -> int:
        """A mask of TensorFormats, of which the first is used."""
        return 1 << self._settings.layout

    @allowed_formats.setter
    def allowed_formats(self, formats: int) -> None:
        self._change(layout=_native.trt_choose_layout(formats))

    @property
    def location(self) -> TensorLocation:
        return TensorLocation.DEVICE

    @location.setter
    def location(self, location: TensorLocation) -> None:
        if location is not TensorLocation.DEVICE:
            self._log(enums.Severity.WARNING, f"'{self.name}' is on the host only if a profile gives its values")

    @property
    def dynamic_range(self) -> tuple[float, float] | None:
        limit = self._settings.range
        return (-limit, limit) if limit else None

    @dynamic_range.setter
    def dynamic_range(self, limits: tuple[float, float]) -> None:
        self.set_dynamic_range(*limits)

    def set_dynamic_range(self, min: float, max: float) -> bool:
        """Gives the values that int8 must hold. The range is made symmetric."""
        return self._change(range=np.abs([min, max]).max())

    def reset_dynamic_range(self) -> None:
        self._change(range=0)

    def get_dimension_name(self, index: int) -> str | None:
        info = self._infer()
        return info.dim_names[index] if info else None

    @property
    def is_network_input(self) -> bool:
        return self in map(self._network.get_input, range(self._network.num_inputs))

    @property
    def is_network_output(self) -> bool:
        return self in map(self._network.get_output, range(self._network.num_outputs))

    @property
    def is_shape_tensor(self) -> bool:
        info = self._infer()
        return info is not None and info.is_shape_tensor

    @property
    def is_execution_tensor(self) -> bool:
        return not self.is_shape_tensor or self.is_network_output

    def __repr__(self) -> str:
        return f"<ingotrt.ITensor {self.name!r}>"


class _LayerSettings(NamedTuple):
    name: str
    precision: int
    output_dtype: int


class ILayer(_Part):
    """An operation in a network. A parsed model has one for each ONNX node."""

    @property
    def _info(self) -> tuple[tuple[str, int, int], int, list[int], list[int]]:
        return _native.network_layer(self._network._handle, self._number)

    @property
    def _settings(self) -> _LayerSettings:
        return _LayerSettings(*self._info[0])

    @logged(None)
    def _change(self, /, **changes: Any) -> None:
        _native.network_set_layer(self._network._handle, self._number, self._settings._replace(**changes))

    @logged(False)
    def _set_parameter(self, name: str, value: NDArray[Any]) -> bool:
        _native.network_set_value(self._network._handle, self._number, name, value, dtype_code(value.dtype))
        return True

    @property
    def name(self) -> str:
        return self._settings.name

    @name.setter
    def name(self, name: str) -> None:
        self._change(name=name)

    @property
    def metadata(self) -> str:
        return self._network._metadata.get(self._number, "")

    @metadata.setter
    def metadata(self, text: str) -> None:
        self._network._metadata[self._number] = text

    @property
    def type(self) -> Any:
        """The LayerType, except in the subclasses that use this name for their function."""
        return LayerType(self._info[1])

    @property
    def num_inputs(self) -> int:
        return len(self._info[2])

    @property
    def num_outputs(self) -> int:
        return len(self._info[3])

    @logged(None)
    def _pick(self, numbers: list[int], index: int, what: str) -> ITensor | None:
        if not 0 <= index < len(numbers):
            raise InvalidArgumentError(f"layer '{self.name}' has no {what} {index}")
        return self._network._tensor(numbers[index]) if numbers[index] >= 0 else None

    def get_input(self, index: int) -> ITensor | None:
        return self._pick(self._info[2], index, "input")

    def get_output(self, index: int) -> ITensor | None:
        return self._pick(self._info[3], index, "output")

    @logged(None)
    def set_input(self, index: int, tensor: ITensor) -> None:
        _native.network_set_input(self._network._handle, self._number, index, self._network._number_of(tensor))

    @property
    def precision(self) -> DataType:
        """It binds under OBEY_PRECISION_CONSTRAINTS or PREFER_PRECISION_CONSTRAINTS."""
        return from_code(self._settings.precision)

    @precision.setter
    def precision(self, dtype: DataType) -> None:
        self._change(precision=to_code(dtype))

    @property
    def precision_is_set(self) -> bool:
        return bool(self._settings.precision)

    def reset_precision(self) -> None:
        self._change(precision=0)

    def set_output_type(self, index: int, dtype: DataType) -> None:
        """Sets the type in which the layer's floating-point results are stored. An identity layer converts to it."""
        if index == 0:
            self._change(output_dtype=to_code(dtype))

    def get_output_type(self, index: int) -> DataType:
        if self.output_type_is_set(index):
            return from_code(self._settings.output_dtype)
        output = self.get_output(index)
        return output.dtype if output else DataType.FLOAT

    def output_type_is_set(self, index: int) -> bool:
        return index == 0 and bool(self._settings.output_dtype)

    def reset_output_type(self, index: int) -> None:
        if index == 0:
            self._change(output_dtype=0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ILayer) and (self._network, self._number) == (other._network, other._number)

    def __hash__(self) -> int:
        return self._number

    def __repr__(self) -> str:
        return f"<ingotrt.{type(self).__name__} {self.name!r}>"


class Parameter(Generic[_T]):
    """A layer's parameter, which the library knows by the attribute's name, or by each of `keys`."""

    def __init__(self, read: Callable[[Any], _T], write: Callable[[Any], NDArray[Any]], *keys: str) -> None:
        self.read, self.write, self.keys = read, write, keys

    def __set_name__(self, owner: type, name: str) -> None:
        self.keys = self.keys or (name,)

    def __get__(self, layer: ILayer | None, owner: type | None = None) -> _T:
        if layer is None:
            return self  # type: ignore[return-value]
        try:
            value = _native.network_parameter(layer._network._handle, layer._number, self.keys[0], _arrays.empty)
        except Error as error:
            raise AttributeError(str(error)) from None
        return self.read(value)

    def __set__(self, layer: ILayer, value: Any) -> None:
        self.set(layer, value)

    def set(self, layer: ILayer, value: Any) -> bool:
        return all(layer._set_parameter(key, self.write(value)) for key in self.keys)


def _integers(values: Any) -> NDArray[Any]:
    return np.array([operator.index(value) for value in values], np.int64)


def _integer() -> Parameter[int]:
    return Parameter(int, lambda value: _integers([value]))


def _truth() -> Parameter[bool]:
    return Parameter(bool, lambda value: _integers([bool(value)]))


def _real() -> Parameter[float]:
    return Parameter(float, lambda value: np.array(float(value)))


def _choice(kind: type[_E]) -> Parameter[_E]:
    return Parameter(lambda value: kind(int(value)), lambda member: _integers([expect(member, kind)]))


def _dims(*keys: str) -> Parameter[Dims]:
    return Parameter(lambda value: dims_of(None if value is None else value.tolist()), _integers, *keys)


def _permutation() -> Parameter[Permutation]:
    return Parameter(lambda value: Permutation(range(Dims.MAX_DIMS) if value is None else value), _integers)


def _weights() -> Parameter[NDArray[Any]]:
    return Parameter(weights_array, weights_array)


class _WindowLayer(ILayer):
    stride_nd = _dims()
    padding_nd = _dims("pre_padding", "post_padding")
    pre_padding = _dims()
    post_padding = _dims()
    padding_mode = _choice(enums.PaddingMode)


class _ConvolutionLayer(_WindowLayer):
    kernel_size_nd = _dims()
    dilation_nd = _dims()
    num_output_maps = _integer()
    num_groups = _integer()
    kernel = _weights()
    bias = _weights()


class IConvolutionLayer(_ConvolutionLayer):
    """The kernel is [maps, channels / groups, size...]. Inputs 1 and 2 may give the kernel and the bias instead."""


class IDeconvolutionLayer(_ConvolutionLayer):
    """The kernel is [channels, maps / groups, size...]. Inputs 1 and 2 may give the kernel and the bias instead."""


class IPoolingLayer(_WindowLayer):
    type = _choice(enums.PoolingType)
    window_size_nd = _dims()
    blend_factor = _real()
    average_count_excludes_padding = _truth()


class IActivationLayer(ILayer):
    type = _choice(enums.ActivationType)
    alpha = _real()
    beta = _real()


class IElementWiseLayer(ILayer):
    """The inputs have equal ranks, and an extent of 1 is broadcast."""

    op = _choice(enums.ElementWiseOperation)


class IUnaryLayer(ILayer):
    op = _choice(enums.UnaryOperation)


class IScaleLayer(ILayer):
    """(x * scale + shift) ** power."""

    mode = _choice(enums.ScaleMode)
    shift = _weights()
    scale = _weights()
    power = _weights()
    channel_axis = _integer()


class IReduceLayer(ILayer):
    op = _choice(enums.ReduceOperation)
    axes = _integer()
    keep_dims = _truth()


class ISoftMaxLayer(ILayer):
    axes = _integer()


class INormalizationLayer(ILayer):
    axes = _integer()
    epsilon = _real()
    num_groups = _integer()


class ITopKLayer(ILayer):
    """Its outputs are the values and their int32 indices. Input 1 may give k."""

    op = _choice(enums.TopKOperation)
    k = _integer()
    axes = _integer()


class IMatrixMultiplyLayer(ILayer):
    op0 = _choice(enums.MatrixOperation)
    op1 = _choice(enums.MatrixOperation)


class IConstantLayer(ILayer):
    shape = _dims()
    weights = _weights()


class ICastLayer(ILayer):
    to_type = Parameter(lambda code: from_code(int(code)), lambda dtype: _integers([to_code(dtype)]))


class IConcatenationLayer(ILayer):
    axis = _integer()


class IShuffleLayer(ILayer):
    """Transposes, reshapes and transposes again. Input 1 may give the shape."""

    first_transpose = _permutation()
    reshape_dims = _dims()
    second_transpose = _permutation()
    zero_is_placeholder = _truth()


class IGatherLayer(ILayer):
    axis = _integer()
    mode = _choice(enums.GatherMode)
    num_elementwise_dims = _integer()


class IPaddingLayer(ILayer):
    pre_padding_nd = _dims()
    post_padding_nd = _dims()


class ISliceLayer(ILayer):
    """`shape` is the output's. Inputs 1 to 4 may give the start, the shape, the stride and the value to fill with."""

    start = _dims()
    shape = _dims()
    stride = _dims()
    mode = _choice(enums.SampleMode)


class IResizeLayer(ILayer):
    """The output's shape is input 1, or else `shape`, or else follows from `scales`."""

    shape = _dims()
    scales: Parameter[list[float]] = Parameter(
        lambda value: [] if value is None else value.tolist(), lambda value: np.array(value, float)
    )
    resize_mode = _choice(enums.InterpolationMode)
    coordinate_transformation = _choice(enums.ResizeCoordinateTransformation)
    nearest_rounding = _choice(enums.ResizeRoundMode)
    selector_for_single_pixel = _choice(enums.ResizeSelector)
    cubic_coeff = _real()
    exclude_outside = _truth()


class IIdentityLayer(ILayer):
    pass


class IShapeLayer(ILayer):
    pass


class ISelectLayer(ILayer):
    pass


class IParametricReLULayer(ILayer):
    pass
