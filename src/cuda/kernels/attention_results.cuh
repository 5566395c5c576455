// From the accumulators of attention's second product, for one block of 16 queries, to an epilogue.
#pragma once

#include "attention_softmax.cuh"

// From pair j of lane q to pair q of lane j, among the four lanes that share a row.
ING_DEVICE void transpose_pairs(float (&vector)[8]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool high = threadIdx.x & bit;
#pragma unroll
    for (int i = 0; i < 8; i++) {
      if (i / 2 & bit) continue;
      const float got = __shfl_xor_sync(~0u, high ? vector[i] : vector[i + 2 * bit], bit);
      vector[i] = high ? got : vector[i];
      vector[i + 2 * bit] = high ? vector[i + 2 * bit] : got;
    }
  }
}

template <class E, int DEPTH>
ING_DEVICE void write_results(const Params &p, Softmax &softmax, index_t item, index_t first_row) {
#pragma unroll
  for (int slot = 0; slot < 2; slot++) {
    const index_t query = first_row + 8 * slot + threadIdx.x % 32 / 4;
    const typename E::Row row = E::row(p, item * QUERIES(p) + query);
    const float scale = normaliser(p, softmax.row_total(slot));
#pragma unroll
    for (int group = 0; group < (DEPTH + 31) / 32; group++) {
      float vector[8];
#pragma unroll
      for (int i = 0; i < 8; i++) vector[i] = softmax.result(slot, 8 * group + i) * scale;
      transpose_pairs(vector);
      const int column = 32 * group + threadIdx.x % 4 * 8;
      if (query < QUERIES(p) && column < DEPTH) {
        E::write(p, row, column, E::template columns<false>(p, column), E::reads(p, row, column), vector);
      }
    }
  }
}
