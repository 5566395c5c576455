// TensorRT's plain values, and the interfaces that a program implements to be called back while engines run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "../ingot_trt.h"
#include "NvInferEnums.h"
#include "NvInferVersion.h"

// Programs count on NvInfer.h to bring the CUDA runtime's declarations. Ingot itself does not need them.
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
#endif

inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }

namespace nvinfer1 {

using AsciiChar = char;

// A shape, in which -1 is a dynamic dimension. One of rank -1 is invalid.
class Dims {
 public:
  static constexpr int32_t MAX_DIMS = 8;
#ifdef INGOT_TENSORRT_8
  using Extent = int32_t;
#else
  using Extent = int64_t;
#endif
  int32_t nbDims;
  Extent d[MAX_DIMS];
};

#ifdef INGOT_TENSORRT_8
using Dims32 = Dims;
#else
using Dims64 = Dims;
#endif

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(Extent d0, Extent d1) : Dims{2, {d0, d1}} {}
};

class DimsHW : public Dims2 {
 public:
  using Dims2::Dims2;
  Extent &h() { return d[0]; }
  Extent h() const { return d[0]; }
  Extent &w() { return d[1]; }
  Extent w() const { return d[1]; }
};

class Dims3 : public Dims {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(Extent d0, Extent d1, Extent d2) : Dims{3, {d0, d1, d2}} {}
};

class Dims4 : public Dims {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(Extent d0, Extent d1, Extent d2, Extent d3) : Dims{4, {d0, d1, d2, d3}} {}
};

class Weights {
 public:
  DataType type;
  void const *values;
  int64_t count;
};

class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
  virtual void log(Severity severity, AsciiChar const *msg) noexcept = 0;
  virtual ~ILogger() = default;
};

class IProfiler {
 public:
  virtual void reportLayerTime(char const *layerName, float ms) noexcept = 0;
  virtual ~IProfiler() = default;
};

using AllocatorFlags = uint32_t;

// Supplies the scratch memory of contexts. Weights are in memory of Ingot's own.
class IGpuAllocator {
 public:
  virtual void *allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) noexcept = 0;
  virtual void *reallocate(void * /*baseAddr*/, uint64_t /*alignment*/, uint64_t /*newSize*/) noexcept {
    return nullptr;
  }
#ifdef INGOT_TENSORRT_8
  virtual void free(void *memory) noexcept = 0;
  virtual bool deallocate(void *memory) noexcept {
    free(memory);
    return true;
  }
#else
  virtual bool deallocate(void *memory) noexcept = 0;
#endif
  virtual void *allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t) noexcept {
    return allocate(size, alignment, flags);
  }
  virtual bool deallocateAsync(void *memory, cudaStream_t) noexcept { return deallocate(memory); }
  virtual ~IGpuAllocator() = default;
};

class IGpuAsyncAllocator : public IGpuAllocator {
 public:
  void *allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags,
                      cudaStream_t stream) noexcept override = 0;
  bool deallocateAsync(void *memory, cudaStream_t stream) noexcept override = 0;
  void *allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) noexcept override {
    return allocateAsync(size, alignment, flags, nullptr);
  }
  bool deallocate(void *memory) noexcept override { return deallocateAsync(memory, nullptr); }
};

// Supplies the memory of an output once its size is known.
class IOutputAllocator {
 public:
  virtual void *reallocateOutput(char const * /*tensorName*/, void * /*currentMemory*/, uint64_t /*size*/,
                                 uint64_t /*alignment*/) noexcept {
    return nullptr;
  }
  virtual void *reallocateOutputAsync(char const *tensorName, void *currentMemory, uint64_t size, uint64_t alignment,
                                      cudaStream_t) noexcept {
    return reallocateOutput(tensorName, currentMemory, size, alignment);
  }
  virtual void notifyShape(char const *tensorName, Dims const &dims) noexcept = 0;
  virtual ~IOutputAllocator() = default;
};

namespace detail {

template <typename T>
using Handle = std::unique_ptr<T, void (*)(T *)>;

inline Dims invalidDims() { return Dims{-1, {}}; }

inline Dims toDims(ingot_shape const &shape) {
  if (shape.rank > Dims::MAX_DIMS) return invalidDims();
  Dims dims{shape.rank, {}};
  for (int i = 0; i < shape.rank; i++) dims.d[i] = static_cast<Dims::Extent>(shape.dims[i]);
  return dims;
}

template <typename Integer>
ingot_shape toShape(Integer const *values, int32_t count) {
  ingot_shape shape{count >= 0 && count <= Dims::MAX_DIMS ? count : -1, {}};
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = values[i];
  return shape;
}

inline ingot_shape toShape(Dims const &dims) { return toShape(dims.d, dims.nbDims); }
inline ingot_dtype toDtype(DataType type) { return ingot_trt_to_dtype(static_cast<int>(type)); }

// kFLOAT stands for a type that is not known, as in TensorRT.
inline DataType toDataType(ingot_dtype dtype) {
  int const type = ingot_trt_from_dtype(dtype);
  return static_cast<DataType>(type < 0 ? 0 : type);
}

// 4-bit weights come two to a byte, which the library would read past the end of, so it gets a value that it refuses.
inline ingot_value toValue(Weights const &weights) {
  bool const isPacked = weights.type == DataType::kINT4 || weights.type == DataType::kFP4;
  return ingot_value{
      isPacked ? INGOT_NOTHING : INGOT_TENSOR, toDtype(weights.type), {1, {weights.count}}, weights.values, 0, nullptr};
}

inline Weights toWeights(ingot_value const &value) {
  return Weights{toDataType(value.dtype), value.data, value.data ? ingot_shape_count(&value.shape) : 0};
}

inline ingot_shape &select(ingot_range &range, OptProfileSelector which) {
  return which == OptProfileSelector::kMIN ? range.min : which == OptProfileSelector::kOPT ? range.opt : range.max;
}

// Each object that Ingot makes is freed with `delete`, and reports failures to a logger.
class Object {
 public:
  Object(Object const &) = delete;
  Object &operator=(Object const &) = delete;
  virtual ~Object() = default;
#ifdef INGOT_TENSORRT_8
  void destroy() noexcept { delete this; }
#endif

 protected:
  explicit Object(ILogger *logger) : mLogger(logger) {}

  ingot_trt_logger cLogger() const {
    auto log = [](void *user, int severity, char const *text) {
      if (user) static_cast<ILogger *>(user)->log(static_cast<ILogger::Severity>(severity), text);
    };
    return {log, mLogger};
  }

  bool ok(ingot_error *error) const {
    ingot_trt_logger const logger = cLogger();
    return ingot_trt_report(&logger, error);
  }

  ILogger *mLogger;
};

// A bit mask, with a bit for each member of an enumeration.
template <typename Flag>
class Flags {
 public:
  void setFlags(uint32_t flags) noexcept { mFlags = flags; }
  uint32_t getFlags() const noexcept { return mFlags; }
  void setFlag(Flag flag) noexcept { mFlags |= 1U << static_cast<uint32_t>(flag); }
  void clearFlag(Flag flag) noexcept { mFlags &= ~(1U << static_cast<uint32_t>(flag)); }
  bool getFlag(Flag flag) const noexcept { return (mFlags >> static_cast<uint32_t>(flag)) & 1U; }

 private:
  uint32_t mFlags = 0;
};

}  // namespace detail

// Defines setName and getName for a value that is only kept.
#define INGOT_TRT_SETTING(Type, Name, initial)             \
 public:                                                   \
  void set##Name(Type value) noexcept { m##Name = value; } \
  Type get##Name() const noexcept { return m##Name; }      \
                                                           \
 private:                                                  \
  Type m##Name = initial

// The bytes of a serialized engine or cache.
class IHostMemory : public detail::Object {
 public:
  IHostMemory(void *bytes, size_t size) : Object(nullptr), mBytes(bytes, ingot_bytes_free), mSize(size) {}
  void *data() const noexcept { return mBytes.get(); }
  size_t size() const noexcept { return mSize; }
  DataType type() const noexcept { return DataType::kINT8; }

 private:
  detail::Handle<void> mBytes;
  size_t mSize;
};

}  // namespace nvinfer1
