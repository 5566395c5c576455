// What CUDA C++ has built in, for the host's compiler. It includes next to nothing, so that a kernel compiles quickly.
#pragma once

#include "threads.h"

#define __CUDACC__
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another, unless they form a cluster
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((condition) ? (void)0 : __builtin_trap())
#define memcpy __builtin_memcpy

#define SIMULATED_EXPORT extern "C" __attribute__((visibility("default")))
#define SIMULATED_ENTRY                                                                              \
  SIMULATED_EXPORT void simulated_entry(const void *params) { ing_kernel(*(const Params *)params); } \
  SIMULATED_EXPORT const unsigned long simulated_params_size = sizeof(Params);
__attribute__((visibility("default"))) simulated_gpu *gpu;

#define threadIdx (gpu->current->thread)
#define blockIdx (gpu->current->block)
#define blockDim (gpu->current->block_size)
#define gridDim (gpu->current->grid_size)

// clang-format off
#define OF_ONE(name) float name##f(float); double name(double);
#define OF_TWO(name) float name##f(float, float); double name(double, double);
extern "C" {
OF_ONE(fabs) OF_ONE(floor) OF_ONE(ceil) OF_ONE(rint) OF_ONE(sqrt) OF_ONE(exp) OF_ONE(exp2) OF_ONE(expm1) OF_ONE(log)
OF_ONE(log1p) OF_ONE(sin) OF_ONE(cos) OF_ONE(tan) OF_ONE(asin) OF_ONE(acos) OF_ONE(atan) OF_ONE(sinh) OF_ONE(cosh)
OF_ONE(tanh) OF_ONE(asinh) OF_ONE(acosh) OF_ONE(atanh) OF_ONE(erf) OF_ONE(erfc) OF_TWO(fmod) OF_TWO(pow) OF_TWO(fmin)
OF_TWO(fmax)
float fmaf(float, float, float);
}
// clang-format on

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

inline float __fmul_rn(float a, float b) { return a * b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }

inline void __syncthreads() { gpu->block_barrier(); }
inline bool __syncthreads_or(bool vote) {
  static bool any;
  __syncthreads();
  any = false;
  __syncthreads();
  any |= vote;
  __syncthreads();
  return any;
}

template <class T>
inline T __shfl_sync(unsigned, T value, int lane) {
  unsigned words[sizeof(T) / 4];
  memcpy(words, &value, sizeof value);
  memcpy(&value, gpu->exchange(words, sizeof(T) / 4)[lane], sizeof value);
  return value;
}

template <class T>
inline T __shfl_xor_sync(unsigned lanes, T value, int mask) {
  return __shfl_sync(lanes, value, threadIdx.x % 32 ^ mask);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  const unsigned word = vote;
  const auto *all = gpu->exchange(&word, 1);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; lane++) {
    votes |= all[lane][0] << lane;
  }
  return votes;
}

inline void __syncwarp() { __ballot_sync(~0U, false); }

template <class T>
inline void atomicAdd(T *place, T value) {
  *place += value;
}

template <class T>
inline T atomicCAS(T *place, T expected, T value) {
  const T old = *place;
  *place = old == expected ? value : old;
  return old;
}

template <class T>
inline void atomicMin(T *place, T value) {
  *place = value < *place ? value : *place;
}
