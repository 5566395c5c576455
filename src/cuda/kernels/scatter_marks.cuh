// Finds, for each row of a scatter's result, the first entry in a list of updates that names it; and if the list
// IS_SORTED, where its run of entries ends. The least of several numbers is the same in any order, so the atomic makes
// nothing vary.
//
// The emitter defines that, THREADS, CLEARS, row_count(p), update_count(p), firsts(p), ends(p) and target(p, entry).
#pragma once

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  const index_t i = (index_t)blockIdx.x * THREADS + threadIdx.x;
  ing_wait_for_inputs();
  if (CLEARS && i < row_count(p)) firsts(p)[i] = update_count(p);
  if (CLEARS || i >= update_count(p)) return;
  const ing_i64 row = target(p, i);
  const bool is_first = IS_SORTED && (i == 0 || target(p, i - 1) != row);
  const bool is_last = IS_SORTED && (i + 1 == update_count(p) || target(p, i + 1) != row);
  if (!ing_is_below(row, (ing_i64)row_count(p))) return;
  if (!IS_SORTED) atomicMin(&firsts(p)[row], i);
  if (is_first) firsts(p)[row] = i;
  if (is_last) ends(p)[row] = i + 1;
}
