// TensorRT's C++ API, as thin classes over Ingot's C API: link with -lingot. It is that of TensorRT 10, or of 8.6 if
// INGOT_TENSORRT_8 is defined. This file has the builder and what it is told; docs/cpp.md lists what is not offered.
#pragma once

#include <list>

#include "NvInferNetwork.h"
#include "NvInferRuntime.h"

namespace nvinfer1 {

// Supplies sample data from which a build finds int8 scales, or a cache of them.
class IInt8Calibrator {
 public:
  virtual int32_t getBatchSize() const noexcept = 0;  // never called: the batch is part of the input's shape
  virtual bool getBatch(void *bindings[], char const *names[], int32_t nbBindings) noexcept = 0;
  virtual void const *readCalibrationCache(size_t &length) noexcept = 0;
  virtual void writeCalibrationCache(void const *ptr, size_t length) noexcept = 0;
  virtual CalibrationAlgoType getAlgorithm() noexcept = 0;
  virtual ~IInt8Calibrator() = default;
};

namespace detail {

template <CalibrationAlgoType kAlgorithm>
class Calibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() noexcept override { return kAlgorithm; }
};

}  // namespace detail

class IInt8EntropyCalibrator : public detail::Calibrator<CalibrationAlgoType::kENTROPY_CALIBRATION> {};
class IInt8EntropyCalibrator2 : public detail::Calibrator<CalibrationAlgoType::kENTROPY_CALIBRATION_2> {};
class IInt8MinMaxCalibrator : public detail::Calibrator<CalibrationAlgoType::kMINMAX_CALIBRATION> {};

class IProgressMonitor {
 public:
  virtual void phaseStart(char const *phaseName, char const *parentPhase, int32_t nbSteps) noexcept = 0;
  virtual bool stepComplete(char const *phaseName, int32_t step) noexcept = 0;  // false cancels the build
  virtual void phaseFinish(char const *phaseName) noexcept = 0;
  virtual ~IProgressMonitor() = default;
};

// The smallest, typical and largest shape of each dynamic input. It belongs to the builder that made it.
class IOptimizationProfile {
 public:
  bool setDimensions(char const *inputName, OptProfileSelector select, Dims const &dims) noexcept {
    return set(inputName, false, select, detail::toShape(dims));
  }
  Dims getDimensions(char const *inputName, OptProfileSelector select) const noexcept {
    auto const found = mRanges.find({inputName ? inputName : "", false});
    if (found == mRanges.end()) return detail::invalidDims();
    ingot_range range = found->second;
    return detail::toDims(detail::select(range, select));
  }
  // Giving the range of an integer input's values makes it a shape tensor, which lies on the host.
  bool setShapeValues(char const *inputName, OptProfileSelector select, int32_t const *values, int32_t count) noexcept {
    return set(inputName, true, select, detail::toShape(values, count));
  }
  bool setShapeValuesV2(char const *inputName, OptProfileSelector select, int64_t const *values,
                        int32_t count) noexcept {
    return set(inputName, true, select, detail::toShape(values, count));
  }
  bool isValid() const noexcept {
    ingot_trt_logger const silent{};
    return ingot_trt_report(&silent, check());
  }

 private:
  friend class IBuilder;
  friend class IBuilderConfig;

  bool set(char const *name, bool ofValues, OptProfileSelector select, ingot_shape const &shape) {
    if (!name || shape.rank < 0) return false;
    ingot_shape const unset{-1, {}};
    detail::select(mRanges.insert({{name, ofValues}, {unset, unset, unset}}).first->second, select) = shape;
    return true;
  }

  std::vector<ingot_trt_range> ranges() const {
    std::vector<ingot_trt_range> result;
    for (auto const &entry : mRanges) result.push_back({entry.first.first.c_str(), entry.first.second, entry.second});
    return result;
  }

  ingot_error *check() const {
    for (ingot_trt_range const &range : ranges()) {
      if (ingot_error *error = ingot_trt_check_range(&range)) return error;
    }
    return nullptr;
  }

  std::map<std::pair<std::string, bool>, ingot_range> mRanges;
};

// Kernel timings and code, which builds look in and add to. One cache can serve several devices.
class ITimingCache : public detail::Object {
 public:
  ITimingCache(ingot_timing_cache *cache, ILogger *logger)
      : Object(logger), mCache(cache, ingot_timing_cache_destroy) {}
  IHostMemory *serialize() const noexcept {
    void *bytes = nullptr;
    size_t size = 0;
    return ok(ingot_timing_cache_serialize(mCache.get(), &bytes, &size)) ? new (std::nothrow) IHostMemory(bytes, size)
                                                                         : nullptr;
  }
  bool combine(ITimingCache const &inputCache, bool /*ignoreMismatch*/) noexcept {
    std::unique_ptr<IHostMemory> const other(inputCache.serialize());
    return other && ok(ingot_timing_cache_merge(mCache.get(), other->data(), other->size()));
  }
  bool reset() noexcept {
    ingot_timing_cache *empty = nullptr;
    if (ok(ingot_timing_cache_create(&empty))) mCache.reset(empty);
    return empty != nullptr;
  }

 private:
  friend class IBuilder;
  detail::Handle<ingot_timing_cache> mCache;
};

// How to build. kFP16, kBF16 and kINT8 permit a type, and do not force it.
class IBuilderConfig : public detail::Object, public detail::Flags<BuilderFlag> {
 public:
  explicit IBuilderConfig(ILogger *logger) : Object(logger) { setFlag(BuilderFlag::kTF32); }

  // Only kWORKSPACE has an effect: it bounds the scratch memory of one kernel.
  void setMemoryPoolLimit(MemoryPoolType pool, size_t size) noexcept { mLimits[pool] = size; }
  size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept {
    return mLimits.count(pool) ? mLimits.at(pool) : SIZE_MAX;
  }
#ifdef INGOT_TENSORRT_8
  void setMaxWorkspaceSize(size_t size) noexcept { setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, size); }
  size_t getMaxWorkspaceSize() const noexcept { return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE); }
  void setMinTimingIterations(int32_t) noexcept {}  // has no effect
#endif

  int32_t addOptimizationProfile(IOptimizationProfile const *profile) noexcept {
    if (!profile || !ok(profile->check())) return -1;
    mProfiles.push_back(profile);
    return getNbOptimizationProfiles() - 1;
  }
  int32_t getNbOptimizationProfiles() const noexcept { return static_cast<int32_t>(mProfiles.size()); }
  // Its opt shapes are those of the calibrator's batches. The default is the first optimization profile.
  bool setCalibrationProfile(IOptimizationProfile const *profile) noexcept {
    mCalibrationProfile = profile;
    return profile != nullptr;
  }
  IOptimizationProfile const *getCalibrationProfile() const noexcept { return mCalibrationProfile; }

  // No bytes give an empty cache, and so do TensorRT's, with a warning.
  ITimingCache *createTimingCache(void const *blob, size_t size) const noexcept {
    ingot_trt_logger const logger = cLogger();
    ingot_timing_cache *cache = nullptr;
    return ok(ingot_trt_create_timing_cache(blob, size, &logger, &cache)) ? new (std::nothrow)
                                                                                ITimingCache(cache, mLogger)
                                                                          : nullptr;
  }
  bool setTimingCache(ITimingCache const &cache, bool /*ignoreMismatch*/) noexcept {
    mTimingCache = &cache;
    return true;
  }
  ITimingCache const *getTimingCache() const noexcept { return mTimingCache; }

  // kCUBLAS_LT and kCUDNN have an effect.
  bool setTacticSources(TacticSources sources) noexcept {
    mTacticSources = sources;
    return true;
  }
  TacticSources getTacticSources() const noexcept { return mTacticSources; }
  // These have no effect.
  void setPreviewFeature(PreviewFeature, bool) noexcept {}
  void setQuantizationFlag(QuantizationFlag) noexcept {}
  void clearQuantizationFlag(QuantizationFlag) noexcept {}
  bool canRunOnDLA(ILayer const *) const noexcept { return false; }

  INGOT_TRT_SETTING(int32_t, BuilderOptimizationLevel, 3);
  INGOT_TRT_SETTING(IInt8Calibrator *, Int8Calibrator, nullptr);
  INGOT_TRT_SETTING(IProgressMonitor *, ProgressMonitor, nullptr);
  INGOT_TRT_SETTING(DeviceType, DefaultDeviceType, DeviceType::kGPU);
  INGOT_TRT_SETTING(EngineCapability, EngineCapability, EngineCapability::kSTANDARD);
  INGOT_TRT_SETTING(int32_t, AvgTimingIterations, 1);  // 1 leaves it to Ingot
  // These have no effect.
  INGOT_TRT_SETTING(int32_t, DLACore, -1);
  INGOT_TRT_SETTING(HardwareCompatibilityLevel, HardwareCompatibilityLevel, HardwareCompatibilityLevel::kNONE);
  INGOT_TRT_SETTING(int32_t, MaxAuxStreams, -1);
  INGOT_TRT_SETTING(cudaStream_t, ProfileStream, nullptr);
  INGOT_TRT_SETTING(ProfilingVerbosity, ProfilingVerbosity, ProfilingVerbosity::kLAYER_NAMES_ONLY);

 private:
  friend class IBuilder;
  std::map<MemoryPoolType, size_t> mLimits;
  std::vector<IOptimizationProfile const *> mProfiles;
  IOptimizationProfile const *mCalibrationProfile = nullptr;
  ITimingCache const *mTimingCache = nullptr;
  TacticSources mTacticSources = 0;
};

// Compiles networks for the GPU, or for the CPU where there is none or INGOT_DEVICE=cpu is set.
class IBuilder : public detail::EngineMaker {
 public:
  explicit IBuilder(ILogger &logger) : EngineMaker(logger) {}

  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return true; }
  bool platformHasTf32() const noexcept { return true; }

  INetworkDefinition *createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept {
    ingot_network *network = nullptr;
    return ok(ingot_network_create(&network)) ? new (std::nothrow) INetworkDefinition(network, mLogger, flags)
                                              : nullptr;
  }
  IBuilderConfig *createBuilderConfig() noexcept { return new (std::nothrow) IBuilderConfig(mLogger); }
  IOptimizationProfile *createOptimizationProfile() noexcept { return &*mProfiles.emplace(mProfiles.end()); }

  ICudaEngine *buildEngineWithConfig(INetworkDefinition &network, IBuilderConfig &config) noexcept {
    return build(network, config);
  }
  IHostMemory *buildSerializedNetwork(INetworkDefinition &network, IBuilderConfig &config) noexcept {
    std::unique_ptr<ICudaEngine> const engine(build(network, config));
    return engine ? engine->serialize() : nullptr;
  }
  // Finds out by building it.
  bool isNetworkSupported(INetworkDefinition const &network, IBuilderConfig const &config) const noexcept {
    return std::unique_ptr<ICudaEngine>(build(network, config)) != nullptr;
  }

#ifdef INGOT_TENSORRT_8
  INGOT_TRT_SETTING(int32_t, MaxBatchSize, 1);  // has no effect: the batch is part of the input's shape
#endif

 private:
  static ingot_trt_calibrator callbacksOf(IInt8Calibrator *calibrator) {
    auto read = [](void *user, size_t *size) {
      return static_cast<IInt8Calibrator *>(user)->readCalibrationCache(*size);
    };
    auto batch = [](void *user, char const *const *names, void **addresses, int count) {
      return static_cast<IInt8Calibrator *>(user)->getBatch(addresses, const_cast<char const **>(names), count);
    };
    auto write = [](void *user, void const *bytes, size_t size) {
      static_cast<IInt8Calibrator *>(user)->writeCalibrationCache(bytes, size);
    };
    return {calibrator ? static_cast<int>(calibrator->getAlgorithm()) : 0, read, batch, write, calibrator};
  }

  static ingot_trt_monitor callbacksOf(IProgressMonitor *monitor) {
    auto start = [](void *user, char const *phase, char const *parent, int steps) {
      static_cast<IProgressMonitor *>(user)->phaseStart(phase, parent, steps);
    };
    auto step = [](void *user, char const *phase, int done) {
      return static_cast<IProgressMonitor *>(user)->stepComplete(phase, done);
    };
    auto finish = [](void *user, char const *phase) { static_cast<IProgressMonitor *>(user)->phaseFinish(phase); };
    return {start, step, finish, monitor};
  }

  ICudaEngine *build(INetworkDefinition const &network, IBuilderConfig const &given) const {
    std::list<std::vector<ingot_trt_range>> ranges;
    auto flatten = [&ranges](IOptimizationProfile const *profile) {
      ranges.push_back(profile ? profile->ranges() : std::vector<ingot_trt_range>());
      return ingot_trt_profile{ranges.back().data(), static_cast<int>(ranges.back().size())};
    };
    std::vector<ingot_trt_profile> profiles;
    for (IOptimizationProfile const *profile : given.mProfiles) profiles.push_back(flatten(profile));
    ingot_trt_profile const calibrationProfile = flatten(given.mCalibrationProfile);
    ingot_trt_calibrator const calibrator = callbacksOf(given.getInt8Calibrator());
    ingot_trt_monitor const monitor = callbacksOf(given.getProgressMonitor());

    ingot_trt_config config = baseConfig();
    config.flags = given.getFlags();
#ifdef INGOT_TENSORRT_8
    config.int32_io = true;
#else
    config.is_strongly_typed = network.getFlag(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
#endif
    config.wants_dla = given.getDefaultDeviceType() == DeviceType::kDLA ||
                       given.getEngineCapability() == EngineCapability::kDLA_STANDALONE;
    config.wants_safety = given.getEngineCapability() == EngineCapability::kSAFETY;
    config.optimization_level = given.getBuilderOptimizationLevel();
    config.workspace_bytes = given.getMemoryPoolLimit(MemoryPoolType::kWORKSPACE);
    config.tactic_sources = static_cast<uint16_t>(given.getTacticSources());
    config.timing_runs = static_cast<uint16_t>(std::min(std::max(given.getAvgTimingIterations(), 1), 0xffff));
    config.profiles = profiles.data();
    config.profile_count = static_cast<int>(profiles.size());
    config.calibration_profile = given.mCalibrationProfile ? &calibrationProfile : nullptr;
    config.calibrator = calibrator.user ? &calibrator : nullptr;
    config.monitor = monitor.user ? &monitor : nullptr;
    config.timing_cache = given.mTimingCache ? given.mTimingCache->mCache.get() : nullptr;
    ingot_trt_engine *engine = nullptr;
    return ok(ingot_trt_build(network.handle(), &config, &engine)) ? wrap(engine) : nullptr;
  }

  std::list<IOptimizationProfile> mProfiles;
};

inline IBuilder *createInferBuilder(ILogger &logger) noexcept { return new (std::nothrow) IBuilder(logger); }

}  // namespace nvinfer1
