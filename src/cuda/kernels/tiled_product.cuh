// Matrix products in the types that tensor cores do not take: doubles, and integers of 32 and 64 bits.
//
// The emitter defines Out, Value, TILE, rows(p), columns(p), depth(p), per_row(p, x) and per_item(p, x) for the tiles,
// and for each operand an element function and whether its depth is the dense axis: a(p, row, k), A_ALONG,
// b(p, row, column) and B_ALONG.
#pragma once

#include "square_tiles.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  const index_t line = per_row(p, blockIdx.x), item = per_item(p, line);
  const index_t top = (line - item * ((rows(p) + TILE - 1) / TILE)) * TILE, first_row = item * rows(p) + top;
  const index_t first_column = (blockIdx.x - line * ((columns(p) + TILE - 1) / TILE)) * TILE;
  ing_wait_for_inputs();
  Value sums[SIDE][SIDE] = {};
  add_product<A_ALONG, B_ALONG>(
      sums, rows(p) - top, columns(p) - first_column, depth(p),
      [&](int m, index_t k) { return a(p, first_row + m, k); },
      [&](int n, index_t k) { return b(p, item * depth(p) + k, first_column + n); });
  write_tile<Out>(p, sums, first_row, first_column, rows(p) - top, columns(p) - first_column);
}
