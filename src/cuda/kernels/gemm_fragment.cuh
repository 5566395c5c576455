// From a warp's accumulators to the epilogue.
//
// Tensor cores leave lane 4g + q with columns 8j + 2q and 8j + 2q + 1 of rows g and g + 8. The columns of b are packed
// in a shuffled order within each group of 32, so that those are really the 8 neighbours from column 8q on. Each lane
// then stores whole vectors straight from its registers, and four lanes fill whole sectors.
#pragma once

#include "operand.cuh"

// The column, within its group of 32, that a packed row of b holds.
ING_DEVICE int column_of_packed_row(int row) { return (row & ~31) + (row & 6) * 4 + (row >> 3 & 3) * 2 + (row & 1); }

template <class T>
ING_DEVICE T from_lane(const T &mine, int lane) {
  if (__is_empty(T)) return mine;
  unsigned words[(sizeof(T) + 3) / 4];
  memcpy(words, &mine, sizeof(T));
#pragma unroll
  for (int i = 0; i < (sizeof(T) + 3) / 4; i++) words[i] = __shfl_sync(~0u, words[i], lane);
  T theirs;
  memcpy(&theirs, words, sizeof(T));
  return theirs;
}

// The accumulators of BLOCKS blocks of 16 rows by GROUPS groups of 32 columns. A lane has 2 * BLOCKS of the rows.
template <int BLOCKS, int GROUPS>
struct Fragment {
  Sum sums[BLOCKS][GROUPS * 16];

  ING_DEVICE void clear() {
#pragma unroll
    for (int i = 0; i < BLOCKS * GROUPS * 16; i++) sums[i / (GROUPS * 16)][i % (GROUPS * 16)] = 0;
  }

  ING_DEVICE Sum &at(int row, int group, int i) { return sums[row / 2][group * 16 + i / 2 * 4 + row % 2 * 2 + i % 2]; }

  ING_DEVICE void get(int row, int group, Sum (&vector)[8]) {
#pragma unroll
    for (int i = 0; i < 8; i++) vector[i] = at(row, group, i);
  }

  // Results of an epilogue may take the place of the sums, even of whole ones.
  ING_DEVICE void set(int row, int group, const float (&vector)[8]) {
#pragma unroll
    for (int i = 0; i < 8; i++) at(row, group, i) = ing_bit_cast<Sum>(vector[i]);
  }
  ING_DEVICE void get_floats(int row, int group, float (&vector)[8]) {
#pragma unroll
    for (int i = 0; i < 8; i++) vector[i] = ing_bit_cast<float>(at(row, group, i));
  }
};

// Gives an epilogue a sum, which may be whole, and takes a float back.
struct SumOrFloat {
  Sum bits;
  SumOrFloat() = default;
  ING_DEVICE explicit SumOrFloat(float value) : bits(ing_bit_cast<Sum>(value)) {}
  ING_DEVICE operator Sum() const { return bits; }
};

// Runs epilogue E over a fragment. Its loads are issued before the multiplication, as far as BUDGET registers allow.
template <class E, int BLOCKS, int GROUPS, int BUDGET>
struct FragmentWriter {
  static constexpr int ROWS = 2 * BLOCKS;
  static constexpr int FIT = BUDGET / (ROWS * (((int)sizeof(typename E::Reads) + 3) / 4));
  static constexpr int AHEAD = FIT < 1 ? 1 : FIT < GROUPS ? FIT : GROUPS;

  typename E::Columns columns;  // lane l holds those of the l-th vector, and lends them to the lanes that need them
  typename E::Row rows[ROWS];
  typename E::Reads reads[AHEAD][ROWS];
  bool live[ROWS];
  index_t column, end;

  // Reads only constants.
  ING_DEVICE void set_columns(const Params &p, index_t first, index_t end_column) {
    const int lane = threadIdx.x % 32;
    column = first + lane % 4 * 8;
    end = end_column;
    const index_t mine = first + lane % (4 * GROUPS) * 8;
    columns = E::columns(p, mine < end ? mine : 0);
  }

  // A negative row is not written.
  ING_DEVICE void set_row(const Params &p, int slot, index_t row) {
    live[slot] = row >= 0;
    rows[slot] = E::row(p, live[slot] ? row : 0);
  }

  ING_DEVICE bool inside(int slot, int group) const { return live[slot] && column + 32 * group < end; }

  ING_DEVICE void read(const Params &p, int slot, int group) {
    if (group >= GROUPS) return;
    reads[group % AHEAD][slot] = E::reads(p, rows[slot], inside(slot, group) ? column + 32 * group : 0);
  }

  ING_DEVICE void read_ahead(const Params &p) {
#pragma unroll
    for (int i = 0; i < AHEAD * ROWS; i++) read(p, i % ROWS, i / ROWS);
  }

  // Calls finish(slot, group, columns, reads, vector) for each vector, inside the output or not. With no branches
  // between them, the compiler interleaves the vectors, which a warp that is alone on its scheduler needs.
  template <class Finish>
  ING_DEVICE void visit(const Params &p, Fragment<BLOCKS, GROUPS> &fragment, Finish finish) {
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
      const typename E::Columns lent = from_lane(columns, 4 * group + threadIdx.x % 4);
#pragma unroll
      for (int slot = 0; slot < ROWS; slot++) {
        Sum vector[8];
        fragment.get(slot, group, vector);
        finish(slot, group, lent, reads[group % AHEAD][slot], vector);
        read(p, slot, group + AHEAD);
      }
    }
  }

  ING_DEVICE void write(const Params &p, Fragment<BLOCKS, GROUPS> &fragment) {
    OverflowWatch watch;
    visit(p, fragment, [&](int slot, int group, const auto &lent, const auto &got, Sum(&vector)[8]) {
      E::write(p, rows[slot], column + 32 * group, lent, got, vector, &watch, inside(slot, group));
    });
    E::report(p, watch);
  }
};

// Runs epilogue E on one vector of a writer's visit, which becomes the value of the first write. It stores if WRITES.
template <class E, bool WRITES, class Writer, class Result>
ING_DEVICE void run_epilogue(const Params &p, const Writer &writer, int slot, int group,
                             const typename E::Columns &lent, const typename E::Reads &got, Result (&vector)[8],
                             OverflowWatch &watch, const float *totals = nullptr) {
  const index_t column = writer.column + 32 * group;
  if constexpr (WRITES) {
    E::write(p, writer.rows[slot], column, lent, got, vector, &watch, writer.inside(slot, group), totals);
  } else {
    E::compute(p, writer.rows[slot], column, lent, got, vector, &watch, writer.inside(slot, group), totals);
  }
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <int BLOCKS, int GROUPS>
ING_DEVICE void wait_for_sums(Fragment<BLOCKS, GROUPS> &fragment) {
  wgmma_wait<0>();
#pragma unroll
  for (int block = 0; block < BLOCKS; block++) pin_registers(fragment.sums[block]);
}
#endif
