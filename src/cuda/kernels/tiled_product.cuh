// Matrix products in the types that tensor cores do not take: doubles, and integers of 32 and 64 bits.
//
// A block keeps a square tile of sums in registers, and passes both operands through shared memory. The emitter defines
// Out, Value, TILE, rows(p), columns(p), depth(p), per_row(p, x) and per_item(p, x) for the tiles, and for each operand
// an element function and whether its depth is the dense axis: a(p, row, k), A_ALONG, b(p, row, column) and B_ALONG.
#pragma once

#include "reducers.cuh"

constexpr int SIDE = Out::WIDTH, ACROSS = TILE / SIDE, THREADS = ACROSS * ACROSS;
constexpr int STEP = 16, LOADS = TILE * STEP / THREADS;

// One step of an operand: its values wait in registers while the step before is multiplied.
template <bool ALONG>
struct Slab {
  struct alignas(16) Shared {
    Value at[STEP][TILE + 16 / sizeof(Value)];
  };
  Value held[LOADS];

  static ING_DEVICE int k_of(int i) { return ALONG ? threadIdx.x % STEP : (i * THREADS + threadIdx.x) / TILE; }
  static ING_DEVICE int line_of(int i) { return ALONG ? (i * THREADS + threadIdx.x) / STEP : threadIdx.x % TILE; }

  template <class Element>
  ING_DEVICE void fetch(index_t lines, index_t steps, Element element) {
#pragma unroll
    for (int i = 0; i < LOADS; i++) held[i] = line_of(i) < lines && k_of(i) < steps ? element(line_of(i), k_of(i)) : 0;
  }

  ING_DEVICE void share(Shared &shared) const {
#pragma unroll
    for (int i = 0; i < LOADS; i++) shared.at[k_of(i)][line_of(i)] = held[i];
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  __shared__ Slab<A_ALONG>::Shared shared_a;
  __shared__ Slab<B_ALONG>::Shared shared_b;
  ing_release_next();
  const index_t line = per_row(p, blockIdx.x), item = per_item(p, line);
  const index_t first_row = (line - item * ((rows(p) + TILE - 1) / TILE)) * TILE;
  const index_t first_column = (blockIdx.x - line * ((columns(p) + TILE - 1) / TILE)) * TILE;
  const int row = threadIdx.x / ACROSS * SIDE, column = threadIdx.x % ACROSS * SIDE;
  Slab<A_ALONG> left;
  Slab<B_ALONG> right;
  const auto fetch = [&](index_t start) {
    left.fetch(rows(p) - first_row, depth(p) - start,
               [&](int m, int k) { return (Value)a(p, item * rows(p) + first_row + m, start + k); });
    right.fetch(columns(p) - first_column, depth(p) - start,
                [&](int n, int k) { return (Value)b(p, item * depth(p) + start + k, first_column + n); });
  };
  ing_wait_for_inputs();
  fetch(0);
  Value sums[SIDE][SIDE] = {};
  for (index_t start = 0; start < depth(p); start += STEP) {
    __syncthreads();
    left.share(shared_a);
    right.share(shared_b);
    __syncthreads();
    fetch(start + STEP);
#pragma unroll
    for (int k = 0; k < STEP; k++) {
#pragma unroll
      for (int i = 0; i < SIDE * SIDE; i++) {
        Value &sum = sums[i / SIDE][i % SIDE];
        sum = ing_add(sum, ing_mul(shared_a.at[k][row + i / SIDE], shared_b.at[k][column + i % SIDE]));
      }
    }
  }
  const index_t n = first_column + column;
#pragma unroll
  for (int i = 0; i < SIDE; i++) {
    if (first_row + row + i >= rows(p) || n >= columns(p)) break;
    const Out::Row at = Out::row(p, item * rows(p) + first_row + row + i);
    Out::write(p, at, n, Out::columns(p, n), Out::reads(p, at, n), sums[i]);
  }
}
