// Finds, for each row of a scatter's result, the first entry in a list of updates that names it. The least of several
// numbers is the same in any order, so the atomic makes nothing vary. The emitter defines THREADS, CLEARS,
// row_count(p), update_count(p), firsts(p), update_at(p, entry) and target(p, update).
#pragma once

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  const index_t i = (index_t)blockIdx.x * THREADS + threadIdx.x;
  ing_wait_for_inputs();
  if (CLEARS && i < row_count(p)) {
    firsts(p)[i] = update_count(p);
  }
  if (!CLEARS && i < update_count(p)) {
    const ing_i64 row = target(p, update_at(p, i));
    if (row >= 0 && row < row_count(p)) {
      atomicMin(&firsts(p)[row], i);
    }
  }
}
