// Inclusive running sums and products along the last axis.
//
// With SERIAL, a thread walks a row. Otherwise a block walks one piece of a row, a tile at a time. Several pieces take
// two launches: the first (TOTALS) finds each one's total, and the second starts from those before its own.
//
// The emitter defines those, Out, Reducer, THREADS, row_count(p), length(p), piece_count(p), piece_length(p),
// per_row(p, x), elements(p, row, i) and totals(p).
#pragma once

#include "block_scan.cuh"

typedef Reducer::Value Value;
constexpr int ITEMS = Out::WIDTH;

ING_DEVICE void put(const Params &p, index_t row, index_t column, Value (&values)[ITEMS]) {
  const Out::Row at = Out::row(p, row);
  Out::write(p, at, column, Out::columns(p, column), Out::reads(p, at, column), values);
}

ING_DEVICE Value block_total(Value value) {
  Value total;
  scan_block<Reducer, THREADS>(value, total);
  return total;
}

// Only the last piece can be ragged, and nothing needs its total.
ING_DEVICE void find_total(const Params &p, index_t row, index_t start) {
  if (length(p) - start <= piece_length(p)) return;
  Value total = Reducer::identity();
#pragma unroll 4
  for (index_t i = threadIdx.x * ITEMS; i < piece_length(p); i += THREADS * ITEMS) {
    const auto values = elements(p, row, start + i);
#pragma unroll
    for (int k = 0; k < ITEMS; k++) total = Reducer::combine(total, values[k]);
  }
  total = block_total(total);
  if (threadIdx.x == 0) totals(p)[blockIdx.x] = total;
}

ING_DEVICE void scan_piece(const Params &p, index_t row, index_t piece) {
  Value carry = Reducer::identity();
  if (piece > 0) {
    for (index_t i = threadIdx.x; i < piece; i += THREADS) {
      carry = Reducer::combine(carry, totals(p)[row * piece_count(p) + i]);
    }
    carry = block_total(carry);
  }
  const index_t start = piece * piece_length(p), end = start + ing_min(piece_length(p), length(p) - start);
  auto values = elements(p, row, start + threadIdx.x * ITEMS);
  for (index_t tile = start; tile < end; tile += THREADS * ITEMS) {
    const index_t first = tile + threadIdx.x * ITEMS;
    Value running[ITEMS];
#pragma unroll
    for (int k = 0; k < ITEMS; k++) running[k] = k == 0 ? values[0] : Reducer::combine(running[k - 1], values[k]);
    if (first + THREADS * ITEMS < end) values = elements(p, row, first + THREADS * ITEMS);
    Value total;
    const Value before = Reducer::combine(carry, scan_block<Reducer, THREADS>(running[ITEMS - 1], total));
    carry = Reducer::combine(carry, total);
#pragma unroll
    for (int k = 0; k < ITEMS; k++) running[k] = Reducer::combine(before, running[k]);
    if (first < end) put(p, row, first, running);
  }
}

// Loads go in batches, since the compiler may not move one above a store.
ING_DEVICE void scan_row(const Params &p, index_t row) {
  constexpr int BATCH = 8;
  Value running = Reducer::identity();
  for (index_t first = 0; first < length(p); first += BATCH) {
    Value values[BATCH][ITEMS];
#pragma unroll
    for (int k = 0; k < BATCH; k++) values[k][0] = elements(p, row, first + k)[0];
#pragma unroll
    for (int k = 0; k < BATCH; k++) {
      running = values[k][0] = Reducer::combine(running, values[k][0]);
      if (first + k < length(p)) put(p, row, first + k, values[k]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  const index_t row = SERIAL ? (index_t)blockIdx.x * THREADS + threadIdx.x : per_row(p, blockIdx.x);
  const index_t piece = SERIAL ? 0 : blockIdx.x - row * piece_count(p);
  ing_wait_for_inputs();
  if constexpr (TOTALS) {
    find_total(p, row, piece * piece_length(p));
  } else if constexpr (!SERIAL) {
    scan_piece(p, row, piece);
  } else if (row < row_count(p)) {
    scan_row(p, row);
  }
}
