// Products without tensor cores. A block keeps a square tile of sums in registers, and passes both operands through
// shared memory. The includer defines Value and TILE.
#pragma once

#include "reducers.cuh"

constexpr int SIDE = 4, ACROSS = TILE / SIDE, THREADS = ACROSS * ACROSS;
constexpr int STEP = 16, LOADS = TILE * STEP / THREADS;

// A thread has SIDE rows by SIDE columns of the tile, from these on.
ING_DEVICE int own_row() { return threadIdx.x / ACROSS * SIDE; }
ING_DEVICE int own_column() { return threadIdx.x % ACROSS * SIDE; }

struct alignas(16) SharedSlab {
  Value at[STEP][TILE + 16 / sizeof(Value)];
};

ING_DEVICE SharedSlab &shared_slab(int operand) {
  __shared__ SharedSlab slabs[2];
  return slabs[operand];
}

// One step of an operand: its values wait in registers while the step before is multiplied. ALONG is whether it is
// dense along the depth.
template <bool ALONG>
struct Slab {
  Value held[LOADS];

  static ING_DEVICE int k_of(int i) { return ALONG ? threadIdx.x % STEP : (i * THREADS + threadIdx.x) / TILE; }
  static ING_DEVICE int line_of(int i) { return ALONG ? (i * THREADS + threadIdx.x) / STEP : threadIdx.x % TILE; }

  template <class Element>
  ING_DEVICE void fetch(index_t lines, index_t start, index_t depth, Element element) {
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
      held[i] = line_of(i) < lines && start + k_of(i) < depth ? (Value)element(line_of(i), start + k_of(i)) : 0;
    }
  }

  ING_DEVICE void share(SharedSlab &shared) const {
#pragma unroll
    for (int i = 0; i < LOADS; i++) shared.at[k_of(i)][line_of(i)] = held[i];
  }
};

// Adds the product of a(row, k) and b(column, k). Only so many of the tile's rows and columns exist.
template <bool A_ALONG, bool B_ALONG, class A, class B>
ING_DEVICE void add_product(Value (&sums)[SIDE][SIDE], index_t rows, index_t columns, index_t depth, A a, B b) {
  Slab<A_ALONG> left;
  Slab<B_ALONG> right;
  left.fetch(rows, 0, depth, a);
  right.fetch(columns, 0, depth, b);
#pragma unroll 1
  for (index_t start = 0; start < depth; start += STEP) {
    __syncthreads();
    left.share(shared_slab(0));
    right.share(shared_slab(1));
    __syncthreads();
    left.fetch(rows, start + STEP, depth, a);
    right.fetch(columns, start + STEP, depth, b);
#pragma unroll
    for (int k = 0; k < STEP; k++) {
#pragma unroll
      for (int i = 0; i < SIDE * SIDE; i++) {
        Value &sum = sums[i / SIDE][i % SIDE];
        sum = ing_add(
            sum, ing_mul(shared_slab(0).at[k][own_row() + i / SIDE], shared_slab(1).at[k][own_column() + i % SIDE]));
      }
    }
  }
}

// Runs epilogue E on the sums. The tile begins at that row and column, and has only so many of each.
template <class E>
ING_DEVICE void write_tile(const Params &p, Value (&sums)[SIDE][SIDE], index_t first_row, index_t first_column,
                           index_t rows, index_t columns) {
  const index_t column = first_column + own_column();
#pragma unroll
  for (int i = 0; i < SIDE; i++) {
    if (own_row() + i >= rows || own_column() >= columns) break;
    const typename E::Row at = E::row(p, first_row + own_row() + i);
    E::write(p, at, column, E::columns(p, column), E::reads(p, at, column), sums[i]);
  }
}
