// A network's tensors and layers. Each is a number in the library's network, which holds all their state and owns them.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

class ITensor;

struct Permutation {
  int32_t order[Dims::MAX_DIMS];
};

namespace detail {

// The part of a network that its tensors and layers need.
class NetworkCore : public Object {
 public:
  using Object::ok;
  ingot_network *handle() const { return mNetwork.get(); }
  ITensor *tensor(int number) const;          // null for one that is left out
  int numberOf(ITensor const *tensor) const;  // of one of another network: a number that none has
  ITensor *pick(int const *numbers, int count, int index) const {
    return index >= 0 && index < count ? tensor(numbers[index]) : nullptr;
  }

 protected:
  NetworkCore(ingot_network *network, ILogger *logger) : Object(logger), mNetwork(network, ingot_network_destroy) {}

 private:
  Handle<ingot_network> mNetwork;
  mutable std::map<int, std::shared_ptr<ITensor>> mTensors;
};

}  // namespace detail

class ITensor {
 public:
  ITensor(detail::NetworkCore const &network, int number) : mNetwork(network), mNumber(number) {}

  char const *getName() const noexcept { return settings().name; }
  void setName(char const *name) noexcept { change(&ingot_tensor_settings::name, name); }
  Dims getDimensions() const noexcept { return detail::toDims(infer().shape); }
  void setDimensions(Dims const &dims) noexcept {
    ingot_shape const shape = detail::toShape(dims);
    mNetwork.ok(ingot_network_set_input_shape(mNetwork.handle(), mNumber, &shape));
  }
  DataType getType() const noexcept {
    ingot_dtype dtype = INGOT_NO_TYPE;
    mNetwork.ok(ingot_trt_tensor_dtype(mNetwork.handle(), mNumber, NV_TENSORRT_MAJOR == 8, &dtype));
    return detail::toDataType(dtype);
  }
  // Chooses the type in which the engine takes an input or gives an output.
  void setType(DataType type) noexcept { change(&ingot_tensor_settings::io_dtype, detail::toDtype(type)); }
  TensorFormats getAllowedFormats() const noexcept { return 1U << settings().layout; }
  void setAllowedFormats(TensorFormats formats) noexcept {
    change(&ingot_tensor_settings::layout, ingot_trt_choose_layout(formats));
  }
  bool setDynamicRange(float min, float max) noexcept {
    return change(&ingot_tensor_settings::range, std::max(std::fabs(min), std::fabs(max)));
  }
  void resetDynamicRange() noexcept { setDynamicRange(0, 0); }
  bool dynamicRangeIsSet() const noexcept { return settings().range > 0; }
  float getDynamicRangeMin() const noexcept { return -settings().range; }
  float getDynamicRangeMax() const noexcept { return settings().range; }
  char const *getDimensionName(int32_t index) const noexcept {
    ingot_tensor_info const info = infer();
    return index >= 0 && index < info.shape.rank ? info.dim_names[index] : nullptr;
  }

  bool isNetworkInput() const noexcept { return infer().is_input; }
  bool isNetworkOutput() const noexcept {
    ingot_network_info const info = ingot_network_describe(mNetwork.handle());
    return std::count(info.outputs, info.outputs + info.output_count, mNumber) > 0;
  }
  bool isShapeTensor() const noexcept { return infer().is_shape_tensor; }
  bool isExecutionTensor() const noexcept { return !isShapeTensor() || isNetworkOutput(); }

 private:
  friend class detail::NetworkCore;

  ingot_tensor_settings settings() const { return *ingot_network_tensor(mNetwork.handle(), mNumber); }

  template <typename T>
  bool change(T ingot_tensor_settings::*member, T value) {
    ingot_tensor_settings changed = settings();
    changed.*member = value;
    return mNetwork.ok(ingot_network_set_tensor(mNetwork.handle(), mNumber, &changed));
  }

  ingot_tensor_info infer() const {
    ingot_tensor_info info{};
    if (!mNetwork.ok(ingot_network_infer(mNetwork.handle(), mNumber, &info))) info.shape.rank = -1;
    return info;
  }

  detail::NetworkCore const &mNetwork;
  int mNumber;
};

inline ITensor *detail::NetworkCore::tensor(int number) const {
  if (number < 0) return nullptr;
  std::shared_ptr<ITensor> &slot = mTensors[number];
  if (!slot) slot = std::make_shared<ITensor>(*this, number);
  return slot.get();
}

inline int detail::NetworkCore::numberOf(ITensor const *tensor) const {
  return tensor && &tensor->mNetwork == this ? tensor->mNumber : INGOT_NO_TENSOR;
}

// A parsed model has a layer for each ONNX node. Those show no parameter but their function.
class ILayer {
 public:
  ILayer(detail::NetworkCore const &network, int number) : mNetwork(network), mNumber(number) {}
  virtual ~ILayer() = default;

  LayerType getType() const noexcept { return static_cast<LayerType>(info().type); }
  char const *getName() const noexcept { return info().settings.name; }
  void setName(char const *name) noexcept { change(&ingot_layer_settings::name, name); }
  int32_t getNbInputs() const noexcept { return info().input_count; }
  int32_t getNbOutputs() const noexcept { return info().output_count; }
  ITensor *getInput(int32_t index) const noexcept { return mNetwork.pick(info().inputs, getNbInputs(), index); }
  ITensor *getOutput(int32_t index) const noexcept { return mNetwork.pick(info().outputs, getNbOutputs(), index); }
  void setInput(int32_t index, ITensor &tensor) noexcept {
    mNetwork.ok(ingot_network_set_input(mNetwork.handle(), mNumber, index, mNetwork.numberOf(&tensor)));
  }

  // These bind under kOBEY_PRECISION_CONSTRAINTS or kPREFER_PRECISION_CONSTRAINTS.
  void setPrecision(DataType type) noexcept { change(&ingot_layer_settings::precision, detail::toDtype(type)); }
  DataType getPrecision() const noexcept { return detail::toDataType(info().settings.precision); }
  bool precisionIsSet() const noexcept { return info().settings.precision != INGOT_NO_TYPE; }
  void resetPrecision() noexcept { change(&ingot_layer_settings::precision, INGOT_NO_TYPE); }
  void setOutputType(int32_t index, DataType type) noexcept {
    if (index == 0) change(&ingot_layer_settings::output_dtype, detail::toDtype(type));
  }
  bool outputTypeIsSet(int32_t index) const noexcept { return index == 0 && info().settings.output_dtype; }
  DataType getOutputType(int32_t index) const noexcept {
    if (outputTypeIsSet(index)) return detail::toDataType(info().settings.output_dtype);
    return getOutput(index) ? getOutput(index)->getType() : DataType::kFLOAT;
  }
  void resetOutputType(int32_t index) noexcept {
    if (index == 0) change(&ingot_layer_settings::output_dtype, INGOT_NO_TYPE);
  }

 protected:
  // A parameter travels as a tensor: a number or an enumeration as one int64, and a shape as several.
  template <typename T>
  void write(char const *name, T value) {
    int64_t const number = static_cast<int64_t>(value);
    write(name, Weights{DataType::kINT64, &number, 1});
  }
  void write(char const *name, float value) { write(name, Weights{DataType::kFLOAT, &value, 1}); }
  void write(char const *name, DataType type) { write(name, detail::toDtype(type)); }
  void write(char const *name, Permutation const &order) {
    write(name, Weights{DataType::kINT32, order.order, Dims::MAX_DIMS});
  }
  void write(char const *name, Dims const &dims) {
    ingot_shape const shape = detail::toShape(dims);
    write(name, Weights{DataType::kINT64, shape.dims, shape.rank});
  }
  void write(char const *name, Weights const &weights) {
    ingot_value const value = detail::toValue(weights);
    mNetwork.ok(ingot_network_set_parameter(mNetwork.handle(), mNumber, name, &value));
  }

  template <typename T>
  T read(char const *name, T * /*type*/) const {
    Weights const value = fetch(name);
    return static_cast<T>(value.count ? *static_cast<int64_t const *>(value.values) : 0);
  }
  float read(char const *name, float *) const {
    Weights const value = fetch(name);
    return value.count ? *static_cast<float const *>(value.values) : 0;
  }
  DataType read(char const *name, DataType *) const {
    return detail::toDataType(read(name, static_cast<ingot_dtype *>(nullptr)));
  }
  Dims read(char const *name, Dims *) const {
    Weights const value = fetch(name);
    int32_t const rank = value.values ? static_cast<int32_t>(value.count) : -1;
    return detail::toDims(detail::toShape(static_cast<int64_t const *>(value.values), rank));
  }
  Permutation read(char const *name, Permutation *) const {
    Dims const dims = read(name, static_cast<Dims *>(nullptr));
    Permutation order{};
    for (int i = 0; i < Dims::MAX_DIMS; i++) order.order[i] = i < dims.nbDims ? static_cast<int32_t>(dims.d[i]) : i;
    return order;
  }
  Weights read(char const *name, Weights *) const { return fetch(name); }

 private:
  ingot_layer_info const &info() const { return *ingot_network_layer(mNetwork.handle(), mNumber); }

  template <typename T>
  void change(T ingot_layer_settings::*member, T value) {
    ingot_layer_settings changed = info().settings;
    changed.*member = value;
    mNetwork.ok(ingot_network_set_layer(mNetwork.handle(), mNumber, &changed));
  }

  Weights fetch(char const *name) const {
    ingot_value value{};
    mNetwork.ok(ingot_network_parameter(mNetwork.handle(), mNumber, name, &value));
    return detail::toWeights(value);
  }

  detail::NetworkCore const &mNetwork;
  int mNumber;
};

// Defines setName and getName for the parameter that ingot_network.h calls `key`.
#define INGOT_TRT_PARAMETER(Type, Name, key)                        \
  void set##Name(Type const &value) noexcept { write(key, value); } \
  Type get##Name() const noexcept { return read(key, static_cast<Type *>(nullptr)); }

namespace detail {

class WindowLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(Dims, StrideNd, "stride_nd")
  INGOT_TRT_PARAMETER(Dims, PrePadding, "pre_padding")
  INGOT_TRT_PARAMETER(Dims, PostPadding, "post_padding")
  INGOT_TRT_PARAMETER(PaddingMode, PaddingMode, "padding_mode")
  void setPaddingNd(Dims const &padding) noexcept {
    setPrePadding(padding);
    setPostPadding(padding);
  }
  Dims getPaddingNd() const noexcept { return getPrePadding(); }
};

class ConvolutionLayer : public WindowLayer {
 public:
  using WindowLayer::WindowLayer;
  INGOT_TRT_PARAMETER(Dims, KernelSizeNd, "kernel_size_nd")
  INGOT_TRT_PARAMETER(Dims, DilationNd, "dilation_nd")
  INGOT_TRT_PARAMETER(int64_t, NbOutputMaps, "num_output_maps")
  INGOT_TRT_PARAMETER(int64_t, NbGroups, "num_groups")
  INGOT_TRT_PARAMETER(Weights, KernelWeights, "kernel")
  INGOT_TRT_PARAMETER(Weights, BiasWeights, "bias")
};

}  // namespace detail

class IConvolutionLayer : public detail::ConvolutionLayer {
 public:
  using ConvolutionLayer::ConvolutionLayer;
};

class IDeconvolutionLayer : public detail::ConvolutionLayer {
 public:
  using ConvolutionLayer::ConvolutionLayer;
};

class IPoolingLayer : public detail::WindowLayer {
 public:
  using WindowLayer::WindowLayer;
  INGOT_TRT_PARAMETER(PoolingType, PoolingType, "type")
  INGOT_TRT_PARAMETER(Dims, WindowSizeNd, "window_size_nd")
  INGOT_TRT_PARAMETER(float, BlendFactor, "blend_factor")
  INGOT_TRT_PARAMETER(bool, AverageCountExcludesPadding, "average_count_excludes_padding")
};

class IActivationLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(ActivationType, ActivationType, "type")
  INGOT_TRT_PARAMETER(float, Alpha, "alpha")
  INGOT_TRT_PARAMETER(float, Beta, "beta")
};

class IElementWiseLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(ElementWiseOperation, Operation, "op")
};

class IUnaryLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(UnaryOperation, Operation, "op")
};

class IScaleLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(ScaleMode, Mode, "mode")
  INGOT_TRT_PARAMETER(Weights, Shift, "shift")
  INGOT_TRT_PARAMETER(Weights, Scale, "scale")
  INGOT_TRT_PARAMETER(Weights, Power, "power")
  INGOT_TRT_PARAMETER(int32_t, ChannelAxis, "channel_axis")
};

class IReduceLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(ReduceOperation, Operation, "op")
  INGOT_TRT_PARAMETER(uint32_t, ReduceAxes, "axes")
  INGOT_TRT_PARAMETER(bool, KeepDimensions, "keep_dims")
};

class ISoftMaxLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(uint32_t, Axes, "axes")
};

class INormalizationLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(uint32_t, Axes, "axes")
  INGOT_TRT_PARAMETER(float, Epsilon, "epsilon")
  INGOT_TRT_PARAMETER(int64_t, NbGroups, "num_groups")
};

class ITopKLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(TopKOperation, Operation, "op")
  INGOT_TRT_PARAMETER(int32_t, K, "k")
  INGOT_TRT_PARAMETER(uint32_t, ReduceAxes, "axes")
};

class IMatrixMultiplyLayer : public ILayer {
 public:
  using ILayer::ILayer;
  void setOperation(int32_t index, MatrixOperation op) noexcept { write(index ? "op1" : "op0", op); }
};

class IConstantLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(Dims, Dimensions, "shape")
  INGOT_TRT_PARAMETER(Weights, Weights, "weights")
};

class ICastLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(DataType, ToType, "to_type")
};

class IConcatenationLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(int32_t, Axis, "axis")
};

class IShuffleLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(Permutation, FirstTranspose, "first_transpose")
  INGOT_TRT_PARAMETER(Dims, ReshapeDimensions, "reshape_dims")
  INGOT_TRT_PARAMETER(Permutation, SecondTranspose, "second_transpose")
  INGOT_TRT_PARAMETER(bool, ZeroIsPlaceholder, "zero_is_placeholder")
};

class IGatherLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(int32_t, GatherAxis, "axis")
  INGOT_TRT_PARAMETER(GatherMode, Mode, "mode")
  INGOT_TRT_PARAMETER(int32_t, NbElementWiseDims, "num_elementwise_dims")
};

class IPaddingLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(Dims, PrePaddingNd, "pre_padding_nd")
  INGOT_TRT_PARAMETER(Dims, PostPaddingNd, "post_padding_nd")
};

class ISliceLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(Dims, Start, "start")
  INGOT_TRT_PARAMETER(Dims, Size, "shape")
  INGOT_TRT_PARAMETER(Dims, Stride, "stride")
  INGOT_TRT_PARAMETER(SampleMode, Mode, "mode")
};

class IResizeLayer : public ILayer {
 public:
  using ILayer::ILayer;
  INGOT_TRT_PARAMETER(Dims, OutputDimensions, "shape")
  INGOT_TRT_PARAMETER(InterpolationMode, ResizeMode, "resize_mode")
  INGOT_TRT_PARAMETER(ResizeCoordinateTransformation, CoordinateTransformation, "coordinate_transformation")
  INGOT_TRT_PARAMETER(ResizeRoundMode, NearestRounding, "nearest_rounding")
  INGOT_TRT_PARAMETER(ResizeSelector, SelectorForSinglePixel, "selector_for_single_pixel")
  INGOT_TRT_PARAMETER(float, CubicCoeff, "cubic_coeff")
  INGOT_TRT_PARAMETER(bool, ExcludeOutside, "exclude_outside")
  void setScales(float const *scales, int32_t count) noexcept {
    write("scales", Weights{DataType::kFLOAT, scales, count});
  }
};

class IIdentityLayer : public ILayer {
 public:
  using ILayer::ILayer;
};

class IShapeLayer : public ILayer {
 public:
  using ILayer::ILayer;
};

class ISelectLayer : public ILayer {
 public:
  using ILayer::ILayer;
};

class IParametricReLULayer : public ILayer {
 public:
  using ILayer::ILayer;
};

#undef INGOT_TRT_PARAMETER

}  // namespace nvinfer1
