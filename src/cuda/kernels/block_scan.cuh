// A scan across the threads of a block.
#pragma once

#include "reducers.cuh"

// Returns the combination of the earlier threads' values, and sets `total` to that of all.
template <class Reducer, int THREADS, class Value>
ING_DEVICE Value scan_block(Value value, Value &total) {
  __shared__ Value warp_totals[THREADS / 32];
  Value before = Reducer::identity();
#pragma unroll
  for (int mask = 1; mask < 32; mask *= 2) {
    const Value other = ing_exchange(value, mask);
    before = threadIdx.x & mask ? Reducer::combine(other, before) : before;
    value = Reducer::combine(value, other);
  }
  __syncthreads();
  if (threadIdx.x % 32 == 0) {
    warp_totals[threadIdx.x / 32] = value;
  }
  __syncthreads();
  total = Reducer::identity();
#pragma unroll
  for (int warp = 0; warp < THREADS / 32; warp++) {
    before = warp == threadIdx.x / 32 ? Reducer::combine(total, before) : before;
    total = Reducer::combine(total, warp_totals[warp]);
  }
  return before;
}
