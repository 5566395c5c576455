// One thread computes ITEMS vectors of the task's space, and all their loads are issued before any is used.
//
// The emitter defines Out (an epilogue), THREADS, ITEMS, ROW_TILE_BITS, Result, row_count(p), vector_count(p),
// per_vector(p, x) and primitive(p, row, column, result). With ROW_TILE_BITS > 0, neighbouring threads take
// neighbouring rows, so that a tensor that is dense along the rows also moves in whole sectors.
#pragma once

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  index_t rows[ITEMS], columns[ITEMS];
  Out::Columns constants[ITEMS];
#pragma unroll
  for (int k = 0; k < ITEMS; k++) {
    const index_t item = ((index_t)block_index(p) * ITEMS + k) * THREADS + threadIdx.x;
    const index_t vector = item >> ROW_TILE_BITS;
    const index_t tile = per_vector(p, vector);
    rows[k] = (tile << ROW_TILE_BITS) + (item & ((1 << ROW_TILE_BITS) - 1));
    columns[k] = (vector - tile * vector_count(p)) * Out::WIDTH;
    __builtin_assume(columns[k] >= 0 && columns[k] <= (vector_count(p) - 1) * Out::WIDTH);
    constants[k] = Out::columns(p, columns[k]);
  }
  ing_wait_for_inputs();
  Out::Reads reads[ITEMS];
#pragma unroll
  for (int k = 0; k < ITEMS; k++) {
    // A row past the end reads the last one instead, which needs no branch.
    const index_t row = rows[k] < row_count(p) ? rows[k] : row_count(p) - 1;
    reads[k] = Out::reads(p, Out::row(p, row), columns[k]);
  }
#pragma unroll
  for (int k = 0; k < ITEMS; k++) {
    if (rows[k] < row_count(p)) {
      Result result[Out::WIDTH];
      primitive(p, rows[k], columns[k], result);
      Out::write(p, Out::row(p, rows[k]), columns[k], constants[k], reads[k], result);
    }
  }
}
