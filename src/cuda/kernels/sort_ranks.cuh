// One pass of a stable sort that keeps the first k. Each element works out its own place by counting those before it.
//
// Pass 0 sorts runs of RUN elements, comparing all pairs in shared memory. Each later pass merges FAN_IN runs into one
// of RUN, by binary searches. A run stays where its elements started, and only its first k are kept. The pass whose
// run covers the row writes the result, and the host skips those after it.
//
// The emitter defines PASS, RUN, FAN_IN, THREADS, row_count(p), length(p), kept(p), slot_count(p), per_row(p, x),
// per_run(p, x), keys(p, side) and positions(p, side) for the two scratch sides, and what sort_keys.cuh asks for.
#pragma once

#include "sort_keys.cuh"

ING_DEVICE void place(const Params &p, index_t row, index_t run_start, index_t rank, Key key, index_t position) {
  if (rank >= kept(p)) {
    return;
  }
  if (length(p) <= RUN) {
    write_position(p, row, rank, position);
  } else {
    keys(p, PASS % 2)[row * length(p) + run_start + rank] = key;
    positions(p, PASS % 2)[row * length(p) + run_start + rank] = position;
  }
}

ING_DEVICE void sort_runs(const Params &p, index_t row, index_t position) {
  constexpr int COUNT = PASS == 0 ? (int)RUN : 1;
  __shared__ __align__(16) Key tile[THREADS];
  const bool exists = row < row_count(p) && position < length(p);
  const Key key = exists ? key_at(p, row, position) : ~Key();
  tile[threadIdx.x] = key;
  __syncthreads();
  const int own = threadIdx.x % COUNT;
  int rank = 0;
#pragma unroll 16
  for (int i = 0; i < COUNT; i++) {
    const Key other = tile[threadIdx.x - own + i];
    rank += other < key || (other == key && i < own);
  }
  if (exists) {
    place(p, row, position - own, rank, key, position);
  }
}

ING_DEVICE void merge_runs(const Params &p, index_t row, index_t slot) {
  constexpr index_t PART = PASS == 0 ? 1 : RUN / FAN_IN;
  const index_t part_kept = kept(p) < PART ? kept(p) : PART;
  const index_t part = per_run(p, slot);
  const index_t within = slot - part * part_kept;
  if (row >= row_count(p) || part * PART + within >= length(p)) {
    return;
  }
  const Key *from = keys(p, (PASS + 1) % 2) + row * length(p);
  const Key key = from[part * PART + within];
  const index_t position = positions(p, (PASS + 1) % 2)[row * length(p) + part * PART + within];
  const int own = part % FAN_IN;
  const index_t run_start = (part - own) * PART;
  index_t before[FAN_IN] = {};
  index_t step = 1;
  while (step <= part_kept / 2) {
    step *= 2;
  }
  // The searches take their steps together, so that their loads overlap.
  for (; step > 0; step /= 2) {
#pragma unroll
    for (int i = 0; i < FAN_IN; i++) {
      const ing_i64 at = run_start + (ing_i64)i * PART + before[i] + step - 1;
      if (i != own && before[i] + step <= part_kept && at < length(p)) {
        before[i] += from[at] < key || (from[at] == key && i < own) ? step : 0;
      }
    }
  }
  index_t rank = within;
#pragma unroll
  for (int i = 0; i < FAN_IN; i++) {
    rank += before[i];
  }
  place(p, row, run_start, rank, key, position);
}

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  const index_t item = (index_t)blockIdx.x * THREADS + threadIdx.x;
  const index_t row = per_row(p, item);
  ing_wait_for_inputs();
  if constexpr (PASS == 0) {
    sort_runs(p, row, item - row * slot_count(p));
  } else {
    merge_runs(p, row, item - row * slot_count(p));
  }
}
