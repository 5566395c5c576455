// Sums over an image's pixels, and the squeeze-and-excite gates that start with one.
#pragma once

#include "cuda/plain/plain.h"

// Whether the task sums one tensor, and nothing else, and has only per-row writes. The tensor is then given as
// [images, channels, pixels].
bool ing_is_pool(const ing_task *task, ing_access *out_source);
// The same task, summing `source` instead.
ing_task *ing_pool_of(const ing_offer *offer, const ing_task *pool, const ing_access *source);

typedef struct ing_gate {
  const ing_task *tasks;  // the pool and two products
  ing_access matrices[2];
  int blocks, rows, threads, slice, out_slice, pool_width, pool_lanes, lanes[2], shared_bytes;
  double estimate_us;
  const char *name;
} ing_gate;
typedef ING_LIST(ing_gate) ing_gate_list;

// The ways to run a gate that starts `distance` tasks after the offered one and sums this many parts, best first.
ing_gate_list ing_plan_gates(const ing_offer *offer, int distance, int64_t part_count, ing_dtype part_dtype);
void ing_emit_gate(ing_offer *offer, const ing_gate *gate, const ing_access *source);
