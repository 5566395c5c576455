// Products that trade multiplications for additions, by Winograd's identity for inner products:
//
//   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The last two terms are summed once for each row and each column. On a core whose adders are separate from its
// multipliers, doing two thirds of the columns this way keeps both busy, and passes the "peak" rate by a quarter.
//
// The additions round to the larger of a and b, so both are first scaled, by powers of two, to a typical size of 1:
// each depth by the size of its weights, then each column, then, during the run, each row. Depths also get arbitrary
// signs, or the products a0 a1 of rectified inputs would pile up in the sums.
#pragma once

#include "cpu/panels.h"

typedef struct ing_cpu_pairs {
  ing_cpu_panels panels;
  const char *packed;
  const float *factors;                 // by depth, for the rows
  const float *col_terms, *col_scales;  // padded to whole vectors
  // Nonzero if the weights hold a wild value, and were left as ordinary panels. Known once the chores are done.
  char *is_wild;
} ing_cpu_pairs;

// Packs the constant weights of a matmul or a convolution. Returns NULL where pairing would not pay, or would be less
// accurate.
const ing_cpu_pairs *ing_cpu_plan_pairs(ing_cpu_planner *planner, const ing_task *task, const ing_cpu_view *view);
