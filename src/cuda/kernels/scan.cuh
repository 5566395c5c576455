// Inclusive running sums and products along the last axis.
//
// With SERIAL, a thread walks a row. Otherwise a block walks one of a row's SPLIT pieces, a tile at a time. Pieces
// take two launches: the first (TOTALS) finds each one's total, and the second starts from those before its own.
// The emitter defines those, Out, Reducer, THREADS, ITEMS, row_count(p), length(p), element(p, row, i) and totals(p).
#pragma once

typedef Reducer::Value Value;

ING_DEVICE void put(const Params &p, index_t row, index_t column, Value value) {
  const Out::Row at = Out::row(p, row);
  Value result[1] = {value};
  Out::write(p, at, column, Out::columns(p, column), Out::reads(p, at, column), result);
}

// Returns the combination of the earlier threads' values, and sets `total` to that of all.
ING_DEVICE Value scan_block(Value value, Value &total) {
  __shared__ Value warp_totals[THREADS / 32];
  Value before = Reducer::identity();
#pragma unroll
  for (int mask = 1; mask < 32; mask *= 2) {
    const Value other = ing_exchange(value, mask);
    before = threadIdx.x & mask ? Reducer::combine(other, before) : before;
    value = Reducer::combine(value, other);
  }
  __syncthreads();
  if (threadIdx.x % 32 == 0) {
    warp_totals[threadIdx.x / 32] = value;
  }
  __syncthreads();
  total = Reducer::identity();
#pragma unroll
  for (int warp = 0; warp < THREADS / 32; warp++) {
    before = warp == threadIdx.x / 32 ? Reducer::combine(total, before) : before;
    total = Reducer::combine(total, warp_totals[warp]);
  }
  return before;
}

ING_DEVICE void scan_piece(const Params &p) {
  constexpr int TILE = THREADS * ITEMS;
  static_assert(SPLIT <= THREADS);
  const index_t row = blockIdx.x / SPLIT;
  const int piece = blockIdx.x % SPLIT;
  const index_t piece_length = (length(p) + SPLIT * TILE - 1) / (SPLIT * TILE) * TILE;
  const index_t end = ing_min((piece + 1) * piece_length, length(p));
  Value carry = Reducer::identity();
  if constexpr (SPLIT > 1 && !TOTALS) {
    scan_block((int)threadIdx.x < piece ? totals(p)[row * SPLIT + threadIdx.x] : Reducer::identity(), carry);
  }
  for (index_t tile = piece * piece_length; tile < end; tile += TILE) {
    const index_t first = tile + threadIdx.x * ITEMS;
    Value running[ITEMS];
#pragma unroll
    for (int k = 0; k < ITEMS; k++) {
      const Value value = first + k < end ? element(p, row, first + k) : Reducer::identity();
      running[k] = k == 0 ? value : Reducer::combine(running[k - 1], value);
    }
    Value total;
    const Value before = Reducer::combine(carry, scan_block(running[ITEMS - 1], total));
    carry = Reducer::combine(carry, total);
#pragma unroll
    for (int k = 0; k < ITEMS; k++) {
      if (!TOTALS && first + k < end) {
        put(p, row, first + k, Reducer::combine(before, running[k]));
      }
    }
  }
  if (TOTALS && threadIdx.x == 0) {
    totals(p)[blockIdx.x] = carry;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  ing_wait_for_inputs();
  if constexpr (!SERIAL) {
    scan_piece(p);
  } else if (const index_t row = (index_t)blockIdx.x * THREADS + threadIdx.x; row < row_count(p)) {
    Value running = Reducer::identity();
    for (index_t i = 0; i < length(p); i++) {
      running = Reducer::combine(running, element(p, row, i));
      put(p, row, i, running);
    }
  }
}
