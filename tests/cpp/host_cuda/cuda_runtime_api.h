// Stands in for the CUDA runtime where there is no GPU: the engine then runs on the CPU, and takes host addresses.
#pragma once

#include <cstdlib>
#include <cstring>

typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };

inline cudaError_t cudaMalloc(void **memory, size_t size) {
  return posix_memalign(memory, 256, size) ? cudaErrorMemoryAllocation : cudaSuccess;
}
inline cudaError_t cudaFree(void *memory) {
  free(memory);
  return cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void *to, void const *from, size_t size, cudaMemcpyKind, cudaStream_t) {
  memcpy(to, from, size);
  return cudaSuccess;
}
inline cudaError_t cudaStreamCreate(cudaStream_t *stream) {
  *stream = nullptr;
  return cudaSuccess;
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaDeviceReset() { return cudaSuccess; }
