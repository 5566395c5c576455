// Keeps an infinity or a NaN in the image from reaching outputs of LOADER_CELLS whose windows do not hold it.
//
// A kernel row is filled up to whole slabs with weights of 0, and 0 times infinity is NaN. Such a row of the result is
// not finite in any column, so one column shows it. The sums are then taken again without the filling.
#pragma once

#include "gemm_fragment.cuh"

ING_DEVICE float sum_of_window(unsigned a, unsigned b, int row, int packed_row) {
  constexpr int LINE_CELLS = 2 * STEP_SLABS / KERNEL_Y;
  const unsigned corner = a + Tile::local_y(row) * STRIDE_Y * Tile::LINE_BYTES + Tile::local_x(row) * 16;
  float sum = 0;
#pragma unroll 1
  for (int cell = 0; cell < KERNEL_Y * LINE_CELLS; cell++) {
    const int across = cell % LINE_CELLS;
    float pixels[CHUNK_ELEMENTS], weights[CHUNK_ELEMENTS];
    unpack_chunk(load_shared(corner + cell / LINE_CELLS * DILATION_Y * Tile::LINE_BYTES + across * 16), pixels);
    unpack_chunk(load_shared(b + cell / 2 * SLAB_BYTES + swizzled<ROW_BYTES>(packed_row, cell % 2)), weights);
#pragma unroll
    for (int i = 0; i < CHUNK_ELEMENTS; i++) {
      if (across * STRIDE_X + i / Loader::PIXEL_ELEMENTS < KERNEL_X) sum = fmaf(pixels[i], weights[i], sum);
    }
  }
  return sum;
}

// `a` is the tile's stage, which must not have been released.
ING_DEVICE void mend_sums(Fragment<BLOCKS, GROUPS> &fragment, unsigned a, unsigned b, int first_block) {
  constexpr int EACH = GROUPS * 16;
  float telltale = 0;
#pragma unroll
  for (int block = 0; block < BLOCKS; block++) telltale += fragment.sums[block][0] + fragment.sums[block][2];
  if (__builtin_expect(!__any_sync(~0U, !isfinite(telltale)), 1)) return;
  // This lies in local memory, since it is indexed.
  float held[BLOCKS * EACH];
#pragma unroll
  for (int i = 0; i < BLOCKS * EACH; i++) held[i] = fragment.sums[i / EACH][i % EACH];
#pragma unroll 1
  for (int at = 0; at < BLOCKS * EACH; at++) {
    const int row =
        (first_block + at / EACH) * 64 + threadIdx.x % 128 / 32 * 16 + at / 2 % 2 * 8 + threadIdx.x % 32 / 4;
    const float sum = sum_of_window(a, b, row, at % EACH / 4 * 8 + threadIdx.x % 4 * 2 + at % 2);
    held[at] = isfinite(held[at]) ? held[at] : sum;
  }
#pragma unroll
  for (int i = 0; i < BLOCKS * EACH; i++) fragment.sums[i / EACH][i % EACH] = held[i];
  __syncwarp();
}
