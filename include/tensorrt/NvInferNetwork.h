// TensorRT's network definition, over ingot_network.h.
#pragma once

#include "NvInferLayers.h"

namespace nvinfer1 {

// A model's layers, parsed or added one by one. `axes` is a bit mask of dimensions, and weights are copied.
class INetworkDefinition : public detail::NetworkCore {
 public:
  INetworkDefinition(ingot_network *network, ILogger *logger, NetworkDefinitionCreationFlags flags)
      : NetworkCore(network, logger), mFlags(flags) {}

  void setName(char const *name) noexcept { mName = name ? name : ""; }
  char const *getName() const noexcept { return mName.c_str(); }
  NetworkDefinitionCreationFlags getFlags() const noexcept { return mFlags; }
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept { return (mFlags >> static_cast<int>(flag)) & 1U; }
  bool hasImplicitBatchDimension() const noexcept { return false; }

  int32_t getNbInputs() const noexcept { return info().input_count; }
  int32_t getNbOutputs() const noexcept { return info().output_count; }
  int32_t getNbLayers() const noexcept { return info().layer_count; }
  ITensor *getInput(int32_t index) const noexcept { return pick(info().inputs, getNbInputs(), index); }
  ITensor *getOutput(int32_t index) const noexcept { return pick(info().outputs, getNbOutputs(), index); }
  ILayer *getLayer(int32_t index) const noexcept {
    if (index < 0 || index >= getNbLayers()) return nullptr;
    std::unique_ptr<ILayer> &slot = mLayers[index];
    if (!slot) slot.reset(new (std::nothrow) ILayer(*this, index));
    return slot.get();
  }
  void markOutput(ITensor &output) noexcept { ok(ingot_network_mark_output(handle(), numberOf(&output), true)); }
  void unmarkOutput(ITensor &output) noexcept { ok(ingot_network_mark_output(handle(), numberOf(&output), false)); }

  ITensor *addInput(char const *name, DataType type, Dims const &dimensions) noexcept {
    ingot_shape const shape = detail::toShape(dimensions);
    int number = 0;
    return ok(ingot_network_add_input(handle(), name, detail::toDtype(type), &shape, &number)) ? tensor(number)
                                                                                               : nullptr;
  }
  IConvolutionLayer *addConvolutionNd(ITensor &input, int64_t nbOutputMaps, Dims const &kernelSize, Weights kernel,
                                      Weights bias) noexcept {
    auto *layer = add<IConvolutionLayer>(LayerType::kCONVOLUTION, {&input});
    if (!layer) return nullptr;
    layer->setNbOutputMaps(nbOutputMaps);
    layer->setKernelSizeNd(kernelSize);
    layer->setKernelWeights(kernel);
    layer->setBiasWeights(bias);
    return layer;
  }
  IDeconvolutionLayer *addDeconvolutionNd(ITensor &input, int64_t nbOutputMaps, Dims const &kernelSize, Weights kernel,
                                          Weights bias) noexcept {
    auto *layer = add<IDeconvolutionLayer>(LayerType::kDECONVOLUTION, {&input});
    if (!layer) return nullptr;
    layer->setNbOutputMaps(nbOutputMaps);
    layer->setKernelSizeNd(kernelSize);
    layer->setKernelWeights(kernel);
    layer->setBiasWeights(bias);
    return layer;
  }
  IPoolingLayer *addPoolingNd(ITensor &input, PoolingType type, Dims const &windowSize) noexcept {
    auto *layer = add<IPoolingLayer>(LayerType::kPOOLING, {&input});
    if (!layer) return nullptr;
    layer->setPoolingType(type);
    layer->setWindowSizeNd(windowSize);
    return layer;
  }
  IActivationLayer *addActivation(ITensor &input, ActivationType type) noexcept {
    auto *layer = add<IActivationLayer>(LayerType::kACTIVATION, {&input});
    if (!layer) return nullptr;
    layer->setActivationType(type);
    return layer;
  }
  IElementWiseLayer *addElementWise(ITensor &input1, ITensor &input2, ElementWiseOperation op) noexcept {
    auto *layer = add<IElementWiseLayer>(LayerType::kELEMENTWISE, {&input1, &input2});
    if (!layer) return nullptr;
    layer->setOperation(op);
    return layer;
  }
  IUnaryLayer *addUnary(ITensor &input, UnaryOperation op) noexcept {
    auto *layer = add<IUnaryLayer>(LayerType::kUNARY, {&input});
    if (!layer) return nullptr;
    layer->setOperation(op);
    return layer;
  }
  IParametricReLULayer *addParametricReLU(ITensor &input, ITensor &slopes) noexcept {
    return add<IParametricReLULayer>(LayerType::kPARAMETRIC_RELU, {&input, &slopes});
  }
  ISelectLayer *addSelect(ITensor &condition, ITensor &thenInput, ITensor &elseInput) noexcept {
    return add<ISelectLayer>(LayerType::kSELECT, {&condition, &thenInput, &elseInput});
  }
  IScaleLayer *addScale(ITensor &input, ScaleMode mode, Weights shift, Weights scale, Weights power) noexcept {
    auto *layer = add<IScaleLayer>(LayerType::kSCALE, {&input});
    if (!layer) return nullptr;
    layer->setMode(mode);
    layer->setShift(shift);
    layer->setScale(scale);
    layer->setPower(power);
    return layer;
  }
  IReduceLayer *addReduce(ITensor &input, ReduceOperation op, uint32_t axes, bool keepDimensions) noexcept {
    auto *layer = add<IReduceLayer>(LayerType::kREDUCE, {&input});
    if (!layer) return nullptr;
    layer->setOperation(op);
    layer->setReduceAxes(axes);
    layer->setKeepDimensions(keepDimensions);
    return layer;
  }
  ISoftMaxLayer *addSoftMax(ITensor &input) noexcept { return add<ISoftMaxLayer>(LayerType::kSOFTMAX, {&input}); }
  INormalizationLayer *addNormalization(ITensor &input, ITensor &scale, ITensor &bias, uint32_t axes) noexcept {
    auto *layer = add<INormalizationLayer>(LayerType::kNORMALIZATION, {&input, &scale, &bias});
    if (!layer) return nullptr;
    layer->setAxes(axes);
    return layer;
  }
  ITopKLayer *addTopK(ITensor &input, TopKOperation op, int32_t k, uint32_t axes) noexcept {
    auto *layer = add<ITopKLayer>(LayerType::kTOPK, {&input});
    if (!layer) return nullptr;
    layer->setOperation(op);
    layer->setK(k);
    layer->setReduceAxes(axes);
    return layer;
  }
  IMatrixMultiplyLayer *addMatrixMultiply(ITensor &input0, MatrixOperation op0, ITensor &input1,
                                          MatrixOperation op1) noexcept {
    auto *layer = add<IMatrixMultiplyLayer>(LayerType::kMATRIX_MULTIPLY, {&input0, &input1});
    if (!layer) return nullptr;
    layer->setOperation(0, op0);
    layer->setOperation(1, op1);
    return layer;
  }
  IConstantLayer *addConstant(Dims const &dimensions, Weights weights) noexcept {
    auto *layer = add<IConstantLayer>(LayerType::kCONSTANT, {});
    if (!layer) return nullptr;
    layer->setDimensions(dimensions);
    layer->setWeights(weights);
    return layer;
  }
  IIdentityLayer *addIdentity(ITensor &input) noexcept { return add<IIdentityLayer>(LayerType::kIDENTITY, {&input}); }
  ICastLayer *addCast(ITensor &input, DataType toType) noexcept {
    auto *layer = add<ICastLayer>(LayerType::kCAST, {&input});
    if (!layer) return nullptr;
    layer->setToType(toType);
    return layer;
  }
  IShapeLayer *addShape(ITensor &input) noexcept { return add<IShapeLayer>(LayerType::kSHAPE, {&input}); }
  IShuffleLayer *addShuffle(ITensor &input) noexcept { return add<IShuffleLayer>(LayerType::kSHUFFLE, {&input}); }
  IGatherLayer *addGather(ITensor &data, ITensor &indices, int32_t axis) noexcept {
    auto *layer = add<IGatherLayer>(LayerType::kGATHER, {&data, &indices});
    if (!layer) return nullptr;
    layer->setGatherAxis(axis);
    return layer;
  }
  IGatherLayer *addGatherV2(ITensor &data, ITensor &indices, GatherMode mode) noexcept {
    auto *layer = add<IGatherLayer>(LayerType::kGATHER, {&data, &indices});
    if (!layer) return nullptr;
    layer->setMode(mode);
    return layer;
  }
  IPaddingLayer *addPaddingNd(ITensor &input, Dims const &prePadding, Dims const &postPadding) noexcept {
    auto *layer = add<IPaddingLayer>(LayerType::kPADDING, {&input});
    if (!layer) return nullptr;
    layer->setPrePaddingNd(prePadding);
    layer->setPostPaddingNd(postPadding);
    return layer;
  }
  ISliceLayer *addSlice(ITensor &input, Dims const &start, Dims const &size, Dims const &stride) noexcept {
    auto *layer = add<ISliceLayer>(LayerType::kSLICE, {&input});
    if (!layer) return nullptr;
    layer->setStart(start);
    layer->setSize(size);
    layer->setStride(stride);
    return layer;
  }
  IResizeLayer *addResize(ITensor &input) noexcept { return add<IResizeLayer>(LayerType::kRESIZE, {&input}); }
  IScaleLayer *addScaleNd(ITensor &input, ScaleMode mode, Weights shift, Weights scale, Weights power,
                          int32_t channelAxis) noexcept {
    auto *layer = addScale(input, mode, shift, scale, power);
    if (layer) layer->setChannelAxis(channelAxis);
    return layer;
  }
  IConcatenationLayer *addConcatenation(ITensor *const *inputs, int32_t nbInputs) noexcept {
    return add<IConcatenationLayer>(LayerType::kCONCATENATION,
                                    std::vector<ITensor *>(inputs, inputs + std::max(nbInputs, 0)));
  }

 private:
  ingot_network_info info() const { return ingot_network_describe(handle()); }

  template <typename Layer>
  Layer *add(LayerType type, std::vector<ITensor *> const &inputs) {
    std::vector<int> numbers;
    for (ITensor const *input : inputs) numbers.push_back(numberOf(input));
    int number = 0;
    int const count = static_cast<int>(numbers.size());
    if (!ok(ingot_network_add_layer(handle(), static_cast<ingot_layer_type>(type), numbers.data(), count, &number))) {
      return nullptr;
    }
    auto *layer = new (std::nothrow) Layer(*this, number);
    mLayers[number].reset(layer);
    return layer;
  }

  NetworkDefinitionCreationFlags mFlags;
  std::string mName = "Unnamed Network 0";
  mutable std::map<int, std::unique_ptr<ILayer>> mLayers;
};

}  // namespace nvinfer1
