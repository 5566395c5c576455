// A matmul that makes a window's input as it is needed: a row of one panel at a time, straight into the cache.
#pragma once

#include "cpu/epilogue.h"
#include "cpu/pairs.h"

typedef struct ing_cpu_producer_plan {
  ing_cpu_epilogue_plan epilogue;
  ing_cpu_panels panels;
  const char *weights;
  const ing_cpu_pairs *pairs;  // or NULL
} ing_cpu_producer_plan;

// Returns NULL unless the task is a matmul that gains by it.
const ing_cpu_producer_plan *ing_cpu_plan_producer(ing_cpu_planner *planner, const ing_task *task);

typedef struct ing_cpu_producer {
  const ing_cpu_producer_plan *plan;
  const ing_cpu_kernels *kernels;
  const ing_cpu_pairs *pairs;
  ing_cpu_gemm_kernel *gemm;
  ing_cpu_epilogue epilogue;
  ing_cpu_view a;
  const int64_t *row_offsets, *own_offsets;
  int64_t lines, length;                // the most that a patch has
  int64_t own_pitch, own_at, terms_at;  // where a product in pairs keeps the patch's scaled rows
} ing_cpu_producer;

// Reserves scratch memory after `*used`, for patches of `lines` lines of `length` positions.
ing_cpu_producer ing_cpu_bind_producer(ing_cpu_binder *binder, const ing_cpu_producer_plan *plan, int64_t lines,
                                       int64_t length, int64_t *used);

// One panel of one line of a patch.
typedef struct ing_cpu_produced_line {
  int64_t line, panel;
  int64_t position, length;
  bool is_prepared;  // this worker has made this line before, for another panel, and no other patch since
  ing_cpu_fetcher *fetcher;
  char *to;
  int64_t pitch;
} ing_cpu_produced_line;

void ing_cpu_produce(const ing_cpu_producer *producer, ing_cpu_worker *worker, const ing_cpu_produced_line *line);
