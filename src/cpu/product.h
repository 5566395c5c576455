// A matrix product or a direct convolution, bound to its sizes.
//
// A job multiplies one box of rows by a range of panels. The box stays in the L2 cache while each panel passes through
// it, and the next panel is fetched meanwhile, so weights that come from memory cost no time.
#pragma once

#include "cpu/epilogue.h"
#include "cpu/gate.h"
#include "cpu/narrow_panels.h"

typedef struct ing_cpu_bound_product {
  const ing_cpu_kernels *kernels;
  ing_cpu_gemm_kernel *gemm;
  ing_cpu_epilogue epilogue;
  ing_cpu_view a, b;
  ing_cpu_boxes boxes;
  ing_cpu_weights weights;  // with the strides of `packed`, if there is that
  ing_cpu_panels panels;
  const char *packed;
  const ing_cpu_pairs *pairs;
  const ing_cpu_vm *prologue;
  const ing_cpu_gate *gate;  // if not NULL, it stands in for the prologue
  // Rows that are computed, scaled or joined go to scratch.
  ing_cpu_boxes own;
  // A batch is a matmul's position on its batch axes, or a convolution's group.
  int64_t a_batch_strides[ING_MAX_RANK], batch_rows, batch_cols;
  int64_t block_depth;
  int64_t job_panels, panel_ranges;
  int64_t panel_turns;
  bool fetches_rows;  // unless a box is so large that the next would push it out
  bool is_unpacked;   // b is read where it lies
  // Between runs, the order of the panels turns round, so that it starts with those still in the cache.
  bool alternates;
  bool finishes_at_once;  // a job's sums are so few that its vector program runs once, for all the panels
  bool requantizes;       // the kernel finishes each tile of sums as it is made
  bool is_large;          // what it reads and writes is worth fetching ahead
  bool is_panel_major;    // neighbouring jobs share their weights, rather than their rows
  int64_t box_at, own_at, terms_at, sums_at, panel_at, gated_at;  // in scratch
} ing_cpu_bound_product;

static inline bool ing_cpu_uses_tiles(const ing_cpu_bound_product *product) {
  return product->panels.multiplier && product->panels.multiplier->join_segments;
}

ing_cpu_job ing_cpu_run_product;
ing_cpu_bytes ing_cpu_foresee_product(const void *state, int64_t number);
