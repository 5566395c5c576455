"""TensorRT's enumerations, with the numbers of TensorRT 10."""

from __future__ import annotations

import enum


class Enumeration(enum.Enum):
    """Converts to an int, but equals none, and is always true."""

    def __int__(self) -> int:
        return int(self.value)

    __index__ = __int__


class Severity(enum.IntEnum):
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = range(5)

    __str__ = enum.Enum.__str__


class DataType(Enumeration):
    FLOAT, HALF, INT8, INT32, BOOL, UINT8, FP8, BF16, INT64, INT4, FP4, E8M0 = range(12)

    @property
    def itemsize(self) -> float:
        """The bytes in an element."""
        return (4, 2, 1, 4, 1, 1, 1, 2, 8, 0.5, 0.5, 1)[int(self)]


class TensorIOMode(Enumeration):
    NONE, INPUT, OUTPUT = range(3)


class TensorLocation(Enumeration):
    DEVICE, HOST = range(2)


class DeviceType(Enumeration):
    GPU, DLA = range(2)


class TensorFormat(Enumeration):
    LINEAR, CHW2, HWC8, CHW4, CHW16, CHW32, DHWC8, CDHW32, HWC, DLA_LINEAR, DLA_HWC4, HWC16, DHWC = range(13)


class NetworkDefinitionCreationFlag(Enumeration):
    EXPLICIT_BATCH, STRONGLY_TYPED = range(2)


class BuilderFlag(Enumeration):
    FP16, INT8, DEBUG, GPU_FALLBACK, REFIT, DISABLE_TIMING_CACHE, TF32, SPARSE_WEIGHTS, SAFETY_SCOPE = range(9)
    OBEY_PRECISION_CONSTRAINTS, PREFER_PRECISION_CONSTRAINTS, DIRECT_IO, REJECT_EMPTY_ALGORITHMS = range(9, 13)
    VERSION_COMPATIBLE, EXCLUDE_LEAN_RUNTIME, FP8, ERROR_ON_TIMING_CACHE_MISS, BF16 = range(13, 18)
    DISABLE_COMPILATION_CACHE, STRIP_PLAN, REFIT_IDENTICAL, WEIGHT_STREAMING, INT4, REFIT_INDIVIDUAL = range(18, 24)
    STRICT_NANS, MONITOR_MEMORY, FP4, EDITABLE_TIMING_CACHE = range(24, 28)


class MemoryPoolType(Enumeration):
    WORKSPACE, DLA_MANAGED_SRAM, DLA_LOCAL_DRAM, DLA_GLOBAL_DRAM, TACTIC_DRAM, TACTIC_SHARED_MEMORY = range(6)


class OnnxParserFlag(Enumeration):
    NATIVE_INSTANCENORM = 0


class ProfilingVerbosity(Enumeration):
    LAYER_NAMES_ONLY, NONE, DETAILED = range(3)


class LayerInformationFormat(Enumeration):
    ONELINE, JSON = range(2)


class WeightsRole(Enumeration):
    KERNEL, BIAS, SHIFT, SCALE, CONSTANT, ANY = range(6)


class TacticSource(Enumeration):
    CUBLAS, CUBLAS_LT, CUDNN, EDGE_MASK_CONVOLUTIONS, JIT_CONVOLUTIONS = range(5)


class ExecutionContextAllocationStrategy(Enumeration):
    STATIC, ON_PROFILE_CHANGE, USER_MANAGED = range(3)


class CalibrationAlgoType(Enumeration):
    LEGACY_CALIBRATION, ENTROPY_CALIBRATION, ENTROPY_CALIBRATION_2, MINMAX_CALIBRATION = range(4)


class EngineCapability(Enumeration):
    STANDARD, SAFETY, DLA_STANDALONE = range(3)


class HardwareCompatibilityLevel(Enumeration):
    NONE, AMPERE_PLUS, SAME_COMPUTE_CAPABILITY = range(3)


class PreviewFeature(Enumeration):
    PROFILE_SHARING_0806, ALIASED_PLUGIN_IO_10_03 = range(2)


class QuantizationFlag(Enumeration):
    CALIBRATE_BEFORE_FUSION = 0


class ErrorCode(Enumeration):
    SUCCESS, INTERNAL_ERROR, MEM_ALLOC_FAILED, MODEL_DESERIALIZE_FAILED, INVALID_VALUE, INVALID_GRAPH = range(6)
    INVALID_NODE, UNSUPPORTED_GRAPH, UNSUPPORTED_NODE, UNSUPPORTED_NODE_ATTR, UNSUPPORTED_NODE_INPUT = range(6, 11)
    UNSUPPORTED_NODE_DATATYPE, UNSUPPORTED_NODE_DYNAMIC, UNSUPPORTED_NODE_SHAPE, REFIT_FAILED = range(11, 15)


class LayerType(Enumeration):
    CONVOLUTION, CAST, ACTIVATION, POOLING, LRN, SCALE, SOFTMAX, DECONVOLUTION, CONCATENATION = range(9)
    ELEMENTWISE, PLUGIN, UNARY, PADDING, SHUFFLE, REDUCE, TOPK, GATHER, MATRIX_MULTIPLY = range(9, 18)
    RAGGED_SOFTMAX, CONSTANT, IDENTITY, PLUGIN_V2, SLICE, SHAPE, PARAMETRIC_RELU, RESIZE, TRIP_LIMIT = range(18, 27)
    RECURRENCE, ITERATOR, LOOP_OUTPUT, SELECT, FILL, QUANTIZE, DEQUANTIZE, CONDITION = range(27, 35)
    CONDITIONAL_INPUT, CONDITIONAL_OUTPUT, SCATTER, EINSUM, ASSERTION, ONE_HOT, NON_ZERO, GRID_SAMPLE = range(35, 43)
    NMS, REVERSE_SEQUENCE, NORMALIZATION, PLUGIN_V3, SQUEEZE, UNSQUEEZE = range(43, 49)


class ElementWiseOperation(Enumeration):
    SUM, PROD, MAX, MIN, SUB, DIV, POW, FLOOR_DIV, AND, OR, XOR, EQUAL, GREATER, LESS = range(14)


class ReduceOperation(Enumeration):
    SUM, PROD, MAX, MIN, AVG = range(5)


class TopKOperation(Enumeration):
    MAX, MIN = range(2)


class ActivationType(Enumeration):
    RELU, SIGMOID, TANH, LEAKY_RELU, ELU, SELU, SOFTSIGN, SOFTPLUS, CLIP, HARD_SIGMOID, SCALED_TANH = range(11)
    THRESHOLDED_RELU, GELU_ERF, GELU_TANH = range(11, 14)


class UnaryOperation(Enumeration):
    EXP, LOG, SQRT, RECIP, ABS, NEG, SIN, COS, TAN, SINH, COSH, ASIN, ACOS, ATAN, ASINH, ACOSH, ATANH = range(17)
    CEIL, FLOOR, ERF, NOT, SIGN, ROUND, ISINF, ISNAN = range(17, 25)


class PoolingType(Enumeration):
    MAX, AVERAGE, MAX_AVERAGE_BLEND = range(3)


class ScaleMode(Enumeration):
    UNIFORM, CHANNEL, ELEMENTWISE = range(3)


class MatrixOperation(Enumeration):
    NONE, TRANSPOSE, VECTOR = range(3)


class InterpolationMode(Enumeration):
    NEAREST, LINEAR, CUBIC = range(3)


class PaddingMode(Enumeration):
    EXPLICIT_ROUND_DOWN, EXPLICIT_ROUND_UP, SAME_UPPER, SAME_LOWER = range(4)


class ResizeCoordinateTransformation(Enumeration):
    ALIGN_CORNERS, ASYMMETRIC, HALF_PIXEL = range(3)


class ResizeRoundMode(Enumeration):
    HALF_UP, HALF_DOWN, FLOOR, CEIL = range(4)


class ResizeSelector(Enumeration):
    FORMULA, UPPER = range(2)


class SampleMode(Enumeration):
    STRICT_BOUNDS, WRAP, CLAMP, FILL, REFLECT = range(5)


class GatherMode(Enumeration):
    DEFAULT, ELEMENT, ND = range(3)
