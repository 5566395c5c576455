// Reductions along the rows of a fragment that holds floats. The emitter defines REDUCTIONS and the struct Reductions.
#pragma once

#include "gemm_fragment.cuh"

// Reduction J of one row, as far as this warp holds it. Its first `columns` exist, a multiple of 8.
template <int J, int BLOCKS, int GROUPS>
ING_DEVICE float reduce_row(const Params &p, Fragment<BLOCKS, GROUPS> &fragment, int slot, int columns,
                            const float *totals) {
  float whole = Reductions::identity<J>();
#pragma unroll
  for (int group = 0; group < GROUPS; group++) {
    float vector[8], values[8];
    fragment.get_floats(slot, group, vector);
    Reductions::values<J>(p, vector, totals, values);
    float part = values[0];
#pragma unroll
    for (int i = 1; i < 8; i++) part = Reductions::combine<J>(part, values[i]);
    whole = 32 * group + (int)(threadIdx.x % 4) * 8 < columns ? Reductions::combine<J>(whole, part) : whole;
  }
#pragma unroll
  for (int lane = 1; lane <= 2; lane *= 2) whole = Reductions::combine<J>(whole, __shfl_xor_sync(~0u, whole, lane));
  return whole;
}
