// TensorRT's runtime, engines, execution contexts, inspector and refitter, over ingot_trt.h.
//
// Objects may be deleted in any order, except that a logger or an allocator must outlive those that use it.
#pragma once

#include <map>
#include <utility>

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

class ICudaEngine;

// The shapes, addresses and scratch memory of one run at a time. Where the engine runs on the CPU, addresses are the
// host's, and streams are ignored.
class IExecutionContext : public detail::Object {
 public:
  IExecutionContext(ICudaEngine const &engine, ingot_trt_context *context);
  ~IExecutionContext() override {
    mContext.reset();
    if (mScratch) mScratchOwner->deallocateAsync(mScratch, nullptr);
  }

  ICudaEngine const &getEngine() const noexcept { return mEngine; }
  void setName(char const *name) noexcept { mName = name ? name : ""; }
  char const *getName() const noexcept { return mName.c_str(); }

  bool setOptimizationProfileAsync(int32_t profileIndex, cudaStream_t) noexcept {
    if (!ok(ingot_trt_set_profile(mContext.get(), profileIndex))) return false;
    mProfile = profileIndex;
    return true;
  }
  int32_t getOptimizationProfile() const noexcept { return mProfile; }

  bool setInputShape(char const *name, Dims const &dims) noexcept {
    int const binding = find(name);
    return binding >= 0 && setShape(binding, dims);
  }
  Dims getTensorShape(char const *name) const noexcept { return ask(ingot_trt_shape, find(name)); }
  Dims getTensorStrides(char const *name) const noexcept { return ask(ingot_trt_strides, find(name)); }
  int64_t getMaxOutputSize(char const *name) const noexcept {
    int const binding = find(name);
    int64_t bytes = 0;
    return binding >= 0 && ok(ingot_trt_max_bytes(mContext.get(), binding, &bytes)) ? bytes : -1;
  }
  bool allInputDimensionsSpecified() const noexcept { return allSpecified(false); }
  bool allInputShapesSpecified() const noexcept { return allSpecified(true); }

  // Lists the inputs that are not yet specified, and returns their number; -1 if the shapes do not fit the model.
  int32_t inferShapes(int32_t nbMaxNames, char const **tensorNames) noexcept {
    int32_t count = 0;
    for (int i = 0; i < ingot_trt_describe(mHandle)->tensor_count; i++) {
      ingot_shape shape;
      if (!ok(ingot_trt_shape(mContext.get(), i, &shape))) return -1;
      if (ingot_trt_is_specified(mContext.get(), i)) continue;
      if (count < nbMaxNames) tensorNames[count] = ingot_trt_tensor(mHandle, i)->name;
      count++;
    }
    return count;
  }

  bool setTensorAddress(char const *name, void *data) noexcept {
    int const binding = find(name);
    return binding >= 0 && ok(ingot_trt_set_address(mContext.get(), binding, data));
  }
  bool setInputTensorAddress(char const *name, void const *data) noexcept {
    return setTensorAddress(name, const_cast<void *>(data));
  }
  bool setOutputTensorAddress(char const *name, void *data) noexcept { return setTensorAddress(name, data); }
  void *getOutputTensorAddress(char const *name) const noexcept {
    return ingot_trt_address(mContext.get(), find(name));
  }
  void const *getTensorAddress(char const *name) const noexcept { return getOutputTensorAddress(name); }

  bool setOutputAllocator(char const *name, IOutputAllocator *allocator) noexcept {
    auto reallocate = [](void *user, char const *tensor, void *current, uint64_t bytes, uint64_t alignment,
                         void *stream) {
      return static_cast<IOutputAllocator *>(user)->reallocateOutputAsync(tensor, current, bytes, alignment,
                                                                          static_cast<cudaStream_t>(stream));
    };
    auto notify = [](void *user, char const *tensor, ingot_shape const *shape) {
      static_cast<IOutputAllocator *>(user)->notifyShape(tensor, detail::toDims(*shape));
    };
    ingot_trt_output_allocator const callbacks{reallocate, notify, allocator};
    int const binding = find(name);
    if (binding < 0 || !ok(ingot_trt_set_allocator(mContext.get(), binding, allocator ? &callbacks : nullptr))) {
      return false;
    }
    mAllocators[binding] = allocator;
    return true;
  }
  IOutputAllocator *getOutputAllocator(char const *name) const noexcept {
    auto const found = mAllocators.find(find(name));
    return found == mAllocators.end() ? nullptr : found->second;
  }

  // The context adds memory of its own if a run needs more.
  void setDeviceMemoryV2(void *memory, int64_t size) noexcept {
    ok(ingot_trt_set_scratch(mContext.get(), memory, static_cast<size_t>(size)));
  }
  void setDeviceMemory(void *memory) noexcept {
    setDeviceMemoryV2(memory, static_cast<int64_t>(updateDeviceMemorySizeForShapes()));
  }
  size_t updateDeviceMemorySizeForShapes() const noexcept { return ingot_trt_describe(mHandle)->scratch_bytes; }

  bool setInputConsumedEvent(cudaEvent_t event) noexcept {
    mInputConsumed = event;
    return true;
  }
  cudaEvent_t getInputConsumedEvent() const noexcept { return mInputConsumed; }

  // A fault in a queued run, such as an index out of range, fails the next call.
  bool enqueueV3(cudaStream_t stream) noexcept { return run(nullptr, stream, false, mInputConsumed); }
  bool executeV2(void *const *bindings) noexcept { return run(bindings, nullptr, true, nullptr); }

#ifdef INGOT_TENSORRT_8
  bool enqueueV2(void *const *bindings, cudaStream_t stream, cudaEvent_t *inputConsumed) noexcept {
    return run(bindings, stream, false, inputConsumed ? *inputConsumed : nullptr);
  }
  // The batch is part of the input's shape, so these two ignore their first argument.
  bool enqueue(int32_t, void *const *bindings, cudaStream_t stream, cudaEvent_t *inputConsumed) noexcept {
    return enqueueV2(bindings, stream, inputConsumed);
  }
  bool execute(int32_t, void *const *bindings) noexcept { return executeV2(bindings); }
  bool setOptimizationProfile(int32_t profileIndex) noexcept {
    return setOptimizationProfileAsync(profileIndex, nullptr);
  }
  bool setBindingDimensions(int32_t binding, Dims dims) noexcept { return setShape(binding, dims); }
  Dims getBindingDimensions(int32_t binding) const noexcept { return ask(ingot_trt_shape, binding); }
  Dims getStrides(int32_t binding) const noexcept { return ask(ingot_trt_strides, binding); }
  bool setInputShapeBinding(int32_t binding, int32_t const *data) noexcept {
    ingot_tensor_info const *tensor = ingot_trt_tensor(mHandle, binding);
    ingot_shape const values =
        detail::toShape(data, tensor ? static_cast<int32_t>(ingot_shape_count(&tensor->shape)) : 0);
    return ok(ingot_trt_set_values(mContext.get(), binding, &values));
  }
#endif

  INGOT_TRT_SETTING(IProfiler *, Profiler, nullptr);  // with one, each run waits, and reports each fused layer's time
  INGOT_TRT_SETTING(bool, DebugSync, false);
  INGOT_TRT_SETTING(bool, EnqueueEmitsProfile, true);

 private:
  friend class ICudaEngine;

  int find(char const *name) const {
    int binding = -1;
    ok(ingot_trt_find(mHandle, name, &binding));
    return binding;
  }

  bool setShape(int binding, Dims const &dims) {
    ingot_shape const shape = detail::toShape(dims);
    return ok(ingot_trt_set_shape(mContext.get(), binding, &shape));
  }

  Dims ask(ingot_error *(*question)(ingot_trt_context *, int, ingot_shape *), int binding) const {
    ingot_shape shape;
    return binding >= 0 && ok(question(mContext.get(), binding, &shape)) ? detail::toDims(shape)
                                                                         : detail::invalidDims();
  }

  bool allSpecified(bool shapeTensors) const {
    for (int i = 0; i < ingot_trt_describe(mHandle)->input_count; i++) {
      if (ingot_trt_tensor(mHandle, i)->is_shape_tensor == shapeTensors && !ingot_trt_is_specified(mContext.get(), i)) {
        return false;
      }
    }
    return true;
  }

  bool run(void *const *bindings, cudaStream_t stream, bool waits, cudaEvent_t event) {
    ingot_engine_info const *info = ingot_trt_describe(mHandle);
    int const count = info->tensor_count * (NV_TENSORRT_MAJOR == 8 ? info->profile_count : 1);
    ingot_trt_run request{stream, bindings, count, waits, event, nullptr, nullptr, mProfiler};
    if (mProfiler) {
      request.report_time = [](void *user, char const *name, float ms) {
        static_cast<IProfiler *>(user)->reportLayerTime(name, ms);
      };
    }
    return ok(ingot_trt_execute(mContext.get(), &request));
  }

  ICudaEngine const &mEngine;
  ingot_trt_engine *mHandle;  // the context keeps it alive
  detail::Handle<ingot_trt_context> mContext;
  std::map<int, IOutputAllocator *> mAllocators;
  std::string mName;
  int32_t mProfile = 0;
  cudaEvent_t mInputConsumed = nullptr;
  IGpuAllocator *mScratchOwner = nullptr;
  void *mScratch = nullptr;
};

// Describes the fused layers and their kernels. Its text is valid until its next call.
class IEngineInspector : public detail::Object {
 public:
  IEngineInspector(std::shared_ptr<ingot_trt_engine> engine, ILogger *logger)
      : Object(logger), mEngine(std::move(engine)) {}
  bool setExecutionContext(IExecutionContext const *) noexcept { return true; }
  char const *getEngineInformation(LayerInformationFormat format) const noexcept {
    return getLayerInformation(-1, format);
  }
  char const *getLayerInformation(int32_t layerIndex, LayerInformationFormat format) const noexcept {
    char *text = nullptr;
    ok(ingot_trt_inspect(mEngine.get(), layerIndex, format == LayerInformationFormat::kJSON, &text));
    mText.reset(text);
    return text;
  }

 private:
  std::shared_ptr<ingot_trt_engine> mEngine;
  mutable detail::Handle<void> mText{nullptr, ingot_bytes_free};
};

// A compiled network. Its tensors are the inputs, then the outputs, each in the model's order.
class ICudaEngine : public detail::Object {
 public:
  ICudaEngine(ingot_trt_engine *engine, ILogger *logger, IGpuAllocator *allocator)
      : Object(logger), mEngine(engine, ingot_trt_engine_destroy), mAllocator(allocator) {}

  char const *getName() const noexcept { return info().name; }
  int32_t getNbLayers() const noexcept { return info().step_count; }
  int32_t getNbIOTensors() const noexcept { return info().tensor_count; }
  int32_t getNbOptimizationProfiles() const noexcept { return info().profile_count; }
  size_t getDeviceMemorySize() const noexcept { return info().scratch_bytes; }
  int64_t getDeviceMemorySizeV2() const noexcept { return static_cast<int64_t>(getDeviceMemorySize()); }
  size_t getDeviceMemorySizeForProfile(int32_t) const noexcept { return getDeviceMemorySize(); }
  int64_t getDeviceMemorySizeForProfileV2(int32_t) const noexcept { return getDeviceMemorySizeV2(); }
  bool isRefittable() const noexcept { return true; }
  bool hasImplicitBatchDimension() const noexcept { return false; }

  char const *getIOTensorName(int32_t index) const noexcept { return at(index < getNbIOTensors() ? index : -1).name; }
  Dims getTensorShape(char const *name) const noexcept { return detail::toDims(at(find(name)).shape); }
  DataType getTensorDataType(char const *name) const noexcept { return typeOf(find(name)); }
  bool isShapeInferenceIO(char const *name) const noexcept { return at(find(name)).is_shape_tensor; }
  TensorIOMode getTensorIOMode(char const *name) const noexcept {
    ingot_tensor_info const tensor = at(find(name));
    return !tensor.name ? TensorIOMode::kNONE : tensor.is_input ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
  }
  TensorLocation getTensorLocation(char const *name) const noexcept {
    return isShapeInferenceIO(name) ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }
  TensorFormat getTensorFormat(char const *name, int32_t = 0) const noexcept {
    return static_cast<TensorFormat>(at(find(name)).layout);
  }
  int32_t getTensorBytesPerComponent(char const *name, int32_t = 0) const noexcept {
    return static_cast<int32_t>(ingot_dtype_size(at(find(name)).dtype));
  }
  int32_t getTensorVectorizedDim(char const *name, int32_t = 0) const noexcept { return vectorization(name).first; }
  int32_t getTensorComponentsPerElement(char const *name, int32_t = 0) const noexcept {
    return vectorization(name).second;
  }
  Dims getProfileShape(char const *name, int32_t profileIndex, OptProfileSelector select) const noexcept {
    return profileDims(find(name), profileIndex, select);
  }

  // With a GPU allocator, scratch memory comes from it unless the strategy is kUSER_MANAGED. Otherwise the first run
  // that needs some allocates it.
  IExecutionContext *createExecutionContext(
      ExecutionContextAllocationStrategy strategy = ExecutionContextAllocationStrategy::kSTATIC) noexcept {
    ingot_trt_context *handle = nullptr;
    if (!ok(ingot_trt_context_create(mEngine.get(), &handle))) return nullptr;
    auto *context = new (std::nothrow) IExecutionContext(*this, handle);
    if (context && mAllocator && getDeviceMemorySize() &&
        strategy != ExecutionContextAllocationStrategy::kUSER_MANAGED) {
      context->mScratchOwner = mAllocator;
      context->mScratch = mAllocator->allocateAsync(getDeviceMemorySize(), INGOT_TRT_ALIGNMENT, 0, nullptr);
      if (!context->mScratch) {
        mLogger->log(ILogger::Severity::kERROR, "the GPU allocator gave no memory for a context");
        delete context;
        return nullptr;
      }
      context->setDeviceMemory(context->mScratch);
    }
    return context;
  }
  IExecutionContext *createExecutionContextWithoutDeviceMemory() noexcept {
    return createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
  }
  IEngineInspector *createEngineInspector() const noexcept {
    return new (std::nothrow) IEngineInspector(mEngine, mLogger);
  }
  IHostMemory *serialize() const noexcept {
    void *bytes = nullptr;
    size_t size = 0;
    return ok(ingot_trt_serialize(mEngine.get(), &bytes, &size)) ? new (std::nothrow) IHostMemory(bytes, size)
                                                                 : nullptr;
  }

#ifdef INGOT_TENSORRT_8
  // With K profiles the bindings repeat K times, and names gain " [profile N]".
  int32_t getNbBindings() const noexcept { return getNbIOTensors() * getNbOptimizationProfiles(); }
  int32_t getMaxBatchSize() const noexcept { return 1; }
  int32_t getBindingIndex(char const *name) const noexcept { return find(name); }
  char const *getBindingName(int32_t binding) const noexcept { return at(binding).name; }
  bool bindingIsInput(int32_t binding) const noexcept { return at(binding).is_input; }
  Dims getBindingDimensions(int32_t binding) const noexcept { return detail::toDims(at(binding).shape); }
  DataType getBindingDataType(int32_t binding) const noexcept { return typeOf(binding); }
  TensorFormat getBindingFormat(int32_t binding) const noexcept { return getTensorFormat(at(binding).name); }
  int32_t getBindingVectorizedDim(int32_t binding) const noexcept { return getTensorVectorizedDim(at(binding).name); }
  int32_t getBindingComponentsPerElement(int32_t binding) const noexcept {
    return getTensorComponentsPerElement(at(binding).name);
  }
  TensorLocation getLocation(int32_t binding) const noexcept { return getTensorLocation(at(binding).name); }
  bool isShapeBinding(int32_t binding) const noexcept { return at(binding).is_shape_tensor; }
  bool isExecutionBinding(int32_t binding) const noexcept { return !isShapeBinding(binding); }
  Dims getProfileDimensions(int32_t binding, int32_t profileIndex, OptProfileSelector select) const noexcept {
    return profileDims(binding, profileIndex, select);
  }
#endif

 private:
  friend class IExecutionContext;
  friend class IRefitter;

  ingot_engine_info const &info() const { return *ingot_trt_describe(mEngine.get()); }

  int find(char const *name) const {
    int binding = -1;
    ok(ingot_trt_find(mEngine.get(), name, &binding));
    return binding;
  }

  // A binding that does not exist has no name, and an invalid shape.
  ingot_tensor_info at(int binding) const {
    ingot_tensor_info const *tensor = ingot_trt_tensor(mEngine.get(), binding);
    ingot_tensor_info none{};
    none.shape.rank = -1;
    return tensor ? *tensor : none;
  }

  DataType typeOf(int binding) const {
    ingot_tensor_info const tensor = at(binding);
    if (tensor.name && ingot_trt_from_dtype(tensor.dtype) < 0) {
      std::string const text = std::string("'") + tensor.name + "' is " + ingot_dtype_name(tensor.dtype) +
                               ", which TensorRT has no type for\n  fix: build the engine with IBuilder";
      mLogger->log(ILogger::Severity::kERROR, text.c_str());
    }
    return detail::toDataType(tensor.dtype);
  }

  std::pair<int, int> vectorization(char const *name) const {
    ingot_tensor_info const tensor = at(find(name));
    std::pair<int, int> result;
    ingot_trt_vectorization(&tensor, &result.first, &result.second);
    return result;
  }

  Dims profileDims(int binding, int profile, OptProfileSelector select) const {
    ingot_range range;
    bool const found = binding >= 0 && ok(ingot_trt_profile_range(mEngine.get(), profile, binding, false, &range));
    return found ? detail::toDims(detail::select(range, select)) : detail::invalidDims();
  }

  std::shared_ptr<ingot_trt_engine> mEngine;
  IGpuAllocator *mAllocator;
};

inline IExecutionContext::IExecutionContext(ICudaEngine const &engine, ingot_trt_context *context)
    : Object(engine.mLogger),
      mEngine(engine),
      mHandle(engine.mEngine.get()),
      mContext(context, ingot_trt_context_destroy) {}

namespace detail {

// What a runtime and a builder share: both make engines.
class EngineMaker : public Object {
 public:
  ILogger *getLogger() const noexcept { return mLogger; }
  void setGpuAllocator(IGpuAllocator *allocator) noexcept { mAllocator = allocator; }
  int32_t getNbDLACores() const noexcept { return 0; }
  // The threads of each context on the CPU; 0 is every core.
  bool setMaxThreads(int32_t threads) noexcept {
    if (threads >= 0) mThreads = threads;
    return threads >= 0;
  }
  int32_t getMaxThreads() const noexcept { return mThreads; }

 protected:
  explicit EngineMaker(ILogger &logger) : Object(&logger) {}

  ingot_trt_config baseConfig() const {
    ingot_trt_config config{};
    config.threads = mThreads;
    config.logger = cLogger();
    return config;
  }

  ICudaEngine *wrap(ingot_trt_engine *engine) const {
    return new (std::nothrow) ICudaEngine(engine, mLogger, mAllocator);
  }

 private:
  IGpuAllocator *mAllocator = nullptr;
  int32_t mThreads = 0;
};

}  // namespace detail

// Loads engines on the GPU, or on the CPU where there is none or INGOT_DEVICE=cpu is set.
class IRuntime : public detail::EngineMaker {
 public:
  explicit IRuntime(ILogger &logger) : EngineMaker(logger) {}

  // An engine that was built for another device is compiled again.
  ICudaEngine *deserializeCudaEngine(void const *blob, size_t size) noexcept {
    ingot_trt_config const config = baseConfig();
    ingot_trt_engine *engine = nullptr;
    return ok(ingot_trt_deserialize(blob, size, &config, &engine)) ? wrap(engine) : nullptr;
  }
#ifdef INGOT_TENSORRT_8
  ICudaEngine *deserializeCudaEngine(void const *blob, size_t size, std::nullptr_t /*pluginFactory*/) noexcept {
    return deserializeCudaEngine(blob, size);
  }
#endif

  INGOT_TRT_SETTING(int32_t, DLACore, -1);
  INGOT_TRT_SETTING(bool, EngineHostCodeAllowed, false);
};

inline IRuntime *createInferRuntime(ILogger &logger) noexcept { return new (std::nothrow) IRuntime(logger); }

// Replaces weights, which are in host memory and are copied. Those that are not given stay, so none is ever missing.
class IRefitter : public detail::Object {
 public:
  static IRefitter *create(ICudaEngine &engine, ILogger &logger) {
    std::unique_ptr<IRefitter> refitter(new (std::nothrow) IRefitter(engine, logger));
    ingot_network *network = nullptr;
    if (!refitter || !refitter->ok(ingot_trt_refit_begin(engine.mEngine.get(), &network))) return nullptr;
    refitter->mNetwork.reset(network);
    return refitter.release();
  }

  int32_t getAllWeights(int32_t size, char const **weightsNames) noexcept {
    int32_t count = 0;
    for (; ingot_weights_info const *weights = ingot_network_weights(mNetwork.get(), count); count++) {
      if (count < size) weightsNames[count] = weights->name;
    }
    return count;
  }
  int32_t getAll(int32_t size, char const **layerNames, WeightsRole *roles) noexcept {
    int32_t count = 0;
    for (int i = 0; ingot_weights_info const *weights = ingot_network_weights(mNetwork.get(), i); i++) {
      if (!*weights->layer) continue;
      if (count < size && layerNames) layerNames[count] = weights->layer;
      if (count < size && roles) roles[count] = static_cast<WeightsRole>(weights->role);
      count++;
    }
    return count;
  }
  int32_t getMissingWeights(int32_t, char const **) noexcept { return 0; }
  int32_t getMissing(int32_t, char const **, WeightsRole *) noexcept { return 0; }

  bool setWeights(char const *layerName, WeightsRole role, Weights weights) noexcept {
    char const *name = nullptr;
    return ok(ingot_trt_find_weights(mNetwork.get(), layerName, static_cast<int>(role), &name)) &&
           setNamedWeights(name, weights);
  }
  bool setNamedWeights(char const *name, Weights weights) noexcept {
    ingot_value const value = detail::toValue(weights);
    return ok(ingot_network_set_weights(mNetwork.get(), name ? name : "", &value));
  }
  bool refitCudaEngine() noexcept { return ok(ingot_trt_refit(mEngine.get(), mNetwork.get())); }
  bool refitCudaEngineAsync(cudaStream_t) noexcept { return refitCudaEngine(); }

 private:
  IRefitter(ICudaEngine &engine, ILogger &logger) : Object(&logger), mEngine(engine.mEngine) {}

  std::shared_ptr<ingot_trt_engine> mEngine;
  detail::Handle<ingot_network> mNetwork{nullptr, ingot_network_destroy};
};

inline IRefitter *createInferRefitter(ICudaEngine &engine, ILogger &logger) noexcept {
  return IRefitter::create(engine, logger);
}

}  // namespace nvinfer1
