// The CUDA driver API, opened at run time, so that Ingot builds without the toolkit and starts without a GPU.
//
// These are Ingot's own declarations of the little that it calls. tests/c/test_cuda_abi.c checks them against cuda.h.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

// X(our name, value, the name in cuda.h)
#define ING_CU_CONSTANTS(X)                                                             \
  X(ING_CU_OUT_OF_MEMORY, 2, CUDA_ERROR_OUT_OF_MEMORY)                                  \
  X(ING_CU_NO_DEVICE, 100, CUDA_ERROR_NO_DEVICE)                                        \
  X(ING_CU_DEVICE_MEMORY, 2, CU_MEMORYTYPE_DEVICE)                                      \
  X(ING_CU_CLOCK_RATE, 13, CU_DEVICE_ATTRIBUTE_CLOCK_RATE)                              \
  X(ING_CU_SM_COUNT, 16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)                      \
  X(ING_CU_MEMORY_CLOCK_RATE, 36, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)                \
  X(ING_CU_MEMORY_BUS_WIDTH, 37, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)           \
  X(ING_CU_L2_SIZE, 38, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)                              \
  X(ING_CU_CAPABILITY_MAJOR, 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)          \
  X(ING_CU_CAPABILITY_MINOR, 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)          \
  X(ING_CU_SHARED_PER_SM, 81, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) \
  X(ING_CU_SHARED_PER_BLOCK, 97, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) \
  X(ING_CU_MAX_DYNAMIC_SHARED, 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)      \
  X(ING_CU_SHARED_CARVEOUT, 9, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)      \
  X(ING_CU_LARGE_CLUSTERS, 14, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)     \
  X(ING_CU_LAUNCH_CLUSTER, 4, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)                    \
  X(ING_CU_LAUNCH_EARLY, 6, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)      \
  X(ING_CU_PORT_PROGRAMMATIC, 1, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC)                \
  X(ING_CU_EDGE_PROGRAMMATIC, 1, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)                 \
  X(ING_CU_STREAM_NON_BLOCKING, 1, CU_STREAM_NON_BLOCKING)                              \
  X(ING_CU_EVENT_BLOCKING, 1, CU_EVENT_BLOCKING_SYNC)                                   \
  X(ING_CU_HOST_PORTABLE, 1, CU_MEMHOSTALLOC_PORTABLE)                                  \
  X(ING_CU_HOST_MAPPED, 2, CU_MEMHOSTALLOC_DEVICEMAP)                                   \
  X(ING_CU_CAPTURE_RELAXED, 2, CU_STREAM_CAPTURE_MODE_RELAXED)                          \
  X(ING_CU_TENSOR_U8, 0, CU_TENSOR_MAP_DATA_TYPE_UINT8)                                 \
  X(ING_CU_TENSOR_U16, 1, CU_TENSOR_MAP_DATA_TYPE_UINT16)                               \
  X(ING_CU_TENSOR_U32, 2, CU_TENSOR_MAP_DATA_TYPE_UINT32)                               \
  X(ING_CU_TENSOR_U64, 4, CU_TENSOR_MAP_DATA_TYPE_UINT64)                               \
  X(ING_CU_TENSOR_TF32, 11, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32)                           \
  X(ING_CU_SWIZZLE_32, 1, CU_TENSOR_MAP_SWIZZLE_32B)                                    \
  X(ING_CU_SWIZZLE_64, 2, CU_TENSOR_MAP_SWIZZLE_64B)                                    \
  X(ING_CU_SWIZZLE_128, 3, CU_TENSOR_MAP_SWIZZLE_128B)                                  \
  X(ING_CU_PROMOTE_128, 2, CU_TENSOR_MAP_L2_PROMOTION_L2_128B)

enum {
#define ING_ENUMERATE(name, value, theirs) name = (value),
  ING_CU_CONSTANTS(ING_ENUMERATE)
#undef ING_ENUMERATE
};

typedef struct ing_cu_kernel_node {  // CUDA_KERNEL_NODE_PARAMS_v1
  void *function;
  unsigned grid[3], block[3], shared_bytes;
  void **parameters, **extra;
} ing_cu_kernel_node;

typedef struct ing_cu_attribute {  // CUlaunchAttribute
  int id;
  _Alignas(8) unsigned value[16];
} ing_cu_attribute;

typedef struct ing_cu_launch {  // CUlaunchConfig
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  ing_cu_attribute *attributes;
  unsigned attribute_count;
} ing_cu_launch;

typedef struct ing_cu_copy_side {
  size_t column, row;
  int memory_type;
  const void *host, *device, *array;
  size_t pitch;
} ing_cu_copy_side;

typedef struct ing_cu_copy_2d {  // CUDA_MEMCPY2D_v2
  ing_cu_copy_side from, to;
  size_t width, rows;
} ing_cu_copy_2d;

typedef struct ing_cu_edge {  // CUgraphEdgeData
  unsigned char from_port, to_port, type, reserved[5];
} ing_cu_edge;

// X(member, exported name, whether every driver from CUDA 11.4 on has it, parameters). Each returns a CUresult. Handles
// and device addresses are pointers, which is how the 64-bit ABIs pass them.
#define ING_CU_FUNCTIONS(X)                                                                                           \
  X(init, cuInit, true, (unsigned))                                                                                   \
  X(error_name, cuGetErrorName, true, (int, const char **))                                                           \
  X(error_string, cuGetErrorString, true, (int, const char **))                                                       \
  X(version, cuDriverGetVersion, true, (int *))                                                                       \
  X(device_count, cuDeviceGetCount, true, (int *))                                                                    \
  X(device_get, cuDeviceGet, true, (int *, int))                                                                      \
  X(device_name, cuDeviceGetName, true, (char *, int, int))                                                           \
  X(device_memory, cuDeviceTotalMem_v2, true, (size_t *, int))                                                        \
  X(device_attribute, cuDeviceGetAttribute, true, (int *, int, int))                                                  \
  X(primary_retain, cuDevicePrimaryCtxRetain, true, (void **, int))                                                   \
  X(context_current, cuCtxGetCurrent, true, (void **))                                                                \
  X(context_device, cuCtxGetDevice, true, (int *))                                                                    \
  X(context_push, cuCtxPushCurrent_v2, true, (void *))                                                                \
  X(context_pop, cuCtxPopCurrent_v2, true, (void **))                                                                 \
  X(allocate, cuMemAlloc_v2, true, (void **, size_t))                                                                 \
  X(release, cuMemFree_v2, true, (void *))                                                                            \
  X(host_allocate, cuMemHostAlloc, true, (void **, size_t, unsigned))                                                 \
  X(host_release, cuMemFreeHost, true, (void *))                                                                      \
  X(host_pin, cuMemHostRegister_v2, false, (void *, size_t, unsigned))                                                \
  X(host_unpin, cuMemHostUnregister, false, (void *))                                                                 \
  X(host_address, cuMemHostGetDevicePointer_v2, true, (void **, void *, unsigned))                                    \
  X(pointer_attributes, cuPointerGetAttributes, true, (unsigned, const int *, void *const *, const void *))           \
  X(copy_to_device, cuMemcpyHtoDAsync_v2, true, (void *, const void *, size_t, void *))                               \
  X(copy_to_host, cuMemcpyDtoHAsync_v2, true, (void *, const void *, size_t, void *))                                 \
  X(copy_2d, cuMemcpy2DAsync_v2, true, (const ing_cu_copy_2d *, void *))                                              \
  X(copy_on_device, cuMemcpyDtoDAsync_v2, true, (void *, const void *, size_t, void *))                               \
  X(fill, cuMemsetD32Async, true, (void *, unsigned, size_t, void *))                                                 \
  X(stream_create, cuStreamCreate, true, (void **, unsigned))                                                         \
  X(stream_destroy, cuStreamDestroy_v2, true, (void *))                                                               \
  X(stream_wait, cuStreamSynchronize, true, (void *))                                                                 \
  X(stream_order, cuStreamWaitEvent, true, (void *, void *, unsigned))                                                \
  X(stream_capturing, cuStreamIsCapturing, true, (void *, int *))                                                     \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, true, (int *))                                          \
  X(event_create, cuEventCreate, true, (void **, unsigned))                                                           \
  X(event_destroy, cuEventDestroy_v2, true, (void *))                                                                 \
  X(event_record, cuEventRecord, true, (void *, void *))                                                              \
  X(event_wait, cuEventSynchronize, true, (void *))                                                                   \
  X(event_elapsed, cuEventElapsedTime, true, (float *, void *, void *))                                               \
  X(module_load, cuModuleLoadData, true, (void **, const void *))                                                     \
  X(module_unload, cuModuleUnload, true, (void *))                                                                    \
  X(module_function, cuModuleGetFunction, true, (void **, void *, const char *))                                      \
  X(function_set, cuFuncSetAttribute, true, (void *, int, int))                                                       \
  X(launch, cuLaunchKernel, true,                                                                                     \
    (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **))         \
  X(launch_with, cuLaunchKernelEx, false, (const ing_cu_launch *, void *, void **, void **))                          \
  X(graph_create, cuGraphCreate, true, (void **, unsigned))                                                           \
  X(graph_destroy, cuGraphDestroy, true, (void *))                                                                    \
  X(graph_add_kernel, cuGraphAddKernelNode, true,                                                                     \
    (void **, void *, void *const *, size_t, const ing_cu_kernel_node *))                                             \
  X(graph_add_edges, cuGraphAddDependencies_v2, false,                                                                \
    (void *, void *const *, void *const *, const ing_cu_edge *, size_t))                                              \
  X(graph_add_child, cuGraphAddChildGraphNode, false, (void **, void *, void *const *, size_t, void *))               \
  X(capture_begin, cuStreamBeginCapture_v2, false, (void *, int))                                                     \
  X(capture_end, cuStreamEndCapture, false, (void *, void **))                                                        \
  X(graph_node_set, cuGraphKernelNodeSetAttribute, true, (void *, int, const void *))                                 \
  X(graph_instantiate, cuGraphInstantiateWithFlags, true, (void **, void *, unsigned long long))                      \
  X(graph_patch, cuGraphExecKernelNodeSetParams, true, (void *, void *, const ing_cu_kernel_node *))                  \
  X(graph_upload, cuGraphUpload, true, (void *, void *))                                                              \
  X(graph_launch, cuGraphLaunch, true, (void *, void *))                                                              \
  X(graph_release, cuGraphExecDestroy, true, (void *))                                                                \
  X(encode_tiled, cuTensorMapEncodeTiled, false,                                                                      \
    (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *, int, int, \
     int, int))                                                                                                       \
  X(encode_im2col, cuTensorMapEncodeIm2col, false,                                                                    \
    (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const int *, const int *, uint32_t, uint32_t, \
     const uint32_t *, int, int, int, int))

typedef struct ing_cuda_driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declarator
#define ING_DECLARE(member, symbol, required, parameters) int(*member) parameters;
  ING_CU_FUNCTIONS(ING_DECLARE)
#undef ING_DECLARE
} ing_cuda_driver;

// Loads and starts the driver. It then stays in the process: it runs threads of its own, so it cannot be unloaded.
ing_status ing_cuda_open_driver(ing_cuda_driver *out_driver);

// A CUresult as a status that says what was being done: "allocating memory".
ing_status ing_cuda_check(const ing_cuda_driver *driver, int result, const char *doing);
