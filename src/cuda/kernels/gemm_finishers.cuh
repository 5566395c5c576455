// What gemm_wgmma.cuh does with a finished tile. The emitter picks one Finisher:
//
//   by default   the epilogue runs on the accumulators
//   SPLIT > 1    the blocks of a cluster each hold a part of k. Each is sent the partial sums of some rows, adds them
//                in a fixed order, and runs the epilogue
//   POOL_X       the convolution's results stay in shared memory, and only their pooled values are written
//   REDUCTIONS   the rows of the result are normalised first: see gemm_rows.cuh
//   HEADS        the result is the operands of attention, which follows at once: see gemm_heads.cuh
//
// With LEAVES_MOMENTS, the first two also write the sum and the sum of squares of each part of a row, for
// gemm_norm.cuh. A part is a tile's columns, or 32 of them where the depth is split.
//
// prepare() may read only constants; read_ahead() comes after the wait for inputs, and before the multiplication.
#pragma once

#include "gemm_fragment.cuh"

// The row of the tile that a lane holds in `slot`.
ING_DEVICE int tile_row(int slot) {
  const int thread = threadIdx.x % TEAM_THREADS;
  return (thread / 128 * BLOCKS + slot / 2) * 64 + thread / 32 % 4 * 16 + slot % 2 * 8 + thread % 32 / 4;
}

template <int LANES>
ING_DEVICE float2 add_across_lanes(float2 moments) {
#pragma unroll
  for (int lane = 1; lane < LANES; lane *= 2) {
    moments.x += __shfl_xor_sync(~0u, moments.x, lane), moments.y += __shfl_xor_sync(~0u, moments.y, lane);
  }
  return moments;
}

#if LEAVES_MOMENTS
// They are of the values as stored, which are what the next matmul will see.
ING_DEVICE void add_moments(float2 &moments, const float (&vector)[8], bool inside) {
  float stored[8];
  unpack_chunk(pack_chunk(vector), stored);
  float2 more = moments;
#pragma unroll
  for (int i = 0; i < 8; i++) more.x += stored[i], more.y = fmaf(stored[i], stored[i], more.y);
  moments = inside ? more : moments;
}

// The four lanes that share a part call this together.
ING_DEVICE void write_moments(const Params &p, index_t row, int part, float2 moments, bool live) {
  moments = add_across_lanes<4>(moments);
  if (live && threadIdx.x % 4 == 0) ((float2 *)MOMENTS(p))[(size_t)row * MOMENT_PARTS + part] = moments;
}
#endif

struct DirectFinisher {
  FragmentWriter<Epilogue, BLOCKS, GROUPS, READ_BUDGET> writer;

  ING_DEVICE void prepare(const Params &p, const Tile &tile, index_t first_column, int rank) {
    writer.set_columns(p, first_column, COLUMNS(p));
#pragma unroll
    for (int slot = 0; slot < 2 * BLOCKS; slot++) writer.set_row(p, slot, tile.output_row(p, tile_row(slot)));
  }
  ING_DEVICE void read_ahead(const Params &p) { writer.read_ahead(p); }
  ING_DEVICE void finish(const Params &p, Fragment<BLOCKS, GROUPS> &fragment, unsigned, unsigned, int) {
    writer.write(p, fragment);
  }
};

#if SPLIT > 1

struct Finisher {
  static constexpr int OWN_ROWS = TILE_M / SPLIT, ROW_VECTORS = TILE_N / 8, VECTORS = OWN_ROWS * ROW_VECTORS;
  static constexpr int PASSES = (VECTORS + TEAM_THREADS - 1) / TEAM_THREADS;
  static constexpr int PITCH = TILE_N * 4 + 64;  // rows alternate between the two halves of the banks

  Epilogue::Row rows[PASSES];
  Epilogue::Columns columns[PASSES];
  Epilogue::Reads reads[PASSES];
  index_t row_index[PASSES], column[PASSES];
  bool live[PASSES];

  // Where the first half of a vector lies; the second is 64 bytes on.
  static ING_DEVICE int place(int sender, int row, int vector) {
    return (sender * OWN_ROWS + row) * PITCH + vector / 4 * 128 + vector % 4 * 16;
  }

  ING_DEVICE void prepare(const Params &p, const Tile &tile, index_t first_column, int rank) {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      const int vector = pass * TEAM_THREADS + threadIdx.x;
      const index_t row = row_index[pass] = tile.output_row(p, rank * OWN_ROWS + vector / ROW_VECTORS);
      column[pass] = first_column + vector % ROW_VECTORS * 8;
      live[pass] = vector < VECTORS && row >= 0 && column[pass] < COLUMNS(p);
      rows[pass] = Epilogue::row(p, live[pass] ? row : 0);
      columns[pass] = Epilogue::columns(p, live[pass] ? column[pass] : 0);
    }
  }

  ING_DEVICE void read_ahead(const Params &p) {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      if (live[pass]) reads[pass] = Epilogue::reads(p, rows[pass], column[pass]);
    }
  }

  ING_DEVICE void finish(const Params &p, Fragment<BLOCKS, GROUPS> &fragment, unsigned inbox, unsigned delivered,
                         int rank) {
#pragma unroll
    for (int slot = 0; slot < 2 * BLOCKS; slot++) {
      const int row = tile_row(slot), owner = row / OWN_ROWS;
      const unsigned to = address_in_block(inbox, owner) + place(rank, row % OWN_ROWS, threadIdx.x % 4);
      const unsigned barrier = address_in_block(delivered, owner);
#pragma unroll
      for (int group = 0; group < GROUPS; group++) {
        Sum vector[8];
        fragment.get(slot, group, vector);
        send_to_block(to + group * 128, bits_of_four(vector), barrier);
        send_to_block(to + group * 128 + 64, bits_of_four(vector + 4), barrier);
      }
    }
    barrier_wait(delivered, 0);
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      if (!LEAVES_MOMENTS && !live[pass]) continue;
      const int vector = min(pass * TEAM_THREADS + (int)threadIdx.x, VECTORS - 1);
      Sum sums[8] = {};
#pragma unroll
      for (int i = 0; i < 2 * SPLIT; i++) {
        const uint4 part = load_shared(inbox + place(i / 2, vector / ROW_VECTORS, vector % ROW_VECTORS) + i % 2 * 64);
        Sum *half = sums + i % 2 * 4;
        half[0] += ing_bit_cast<Sum>(part.x), half[1] += ing_bit_cast<Sum>(part.y);
        half[2] += ing_bit_cast<Sum>(part.z), half[3] += ing_bit_cast<Sum>(part.w);
      }
      if (live[pass]) Epilogue::write(p, rows[pass], column[pass], columns[pass], reads[pass], sums);
#if LEAVES_MOMENTS
      float2 moments = {};
      add_moments(moments, sums, live[pass]);
      write_moments(p, row_index[pass], column[pass] / 32, moments, live[pass]);
#endif
    }
  }
};

#elif defined(POOL_X)

// The emitter defines the window (POOL_X, POOL_STRIDE_X and the same for y), the outputs a tile (POOLED_X, POOLED_Y)
// and in all (POOL_OUT_X(p), POOL_OUT_Y(p)), and PoolEpilogue. The pool is a maximum, of values stored as operands are.
struct Finisher : DirectFinisher {
  static constexpr int ROW_VECTORS = TILE_N / 8, VECTOR_CHUNKS = 8 / CHUNK_ELEMENTS;
  static constexpr int PITCH = TILE_N * OPERAND_BYTES + 16;
  int image, pooled_y, pooled_x;
  index_t first_column;

  static ING_DEVICE int place(int y, int x, int vector) {
    return (y * 8 * BLOCKS_X + x) * PITCH + vector * 8 * OPERAND_BYTES;
  }

  ING_DEVICE void prepare(const Params &p, const Tile &tile, index_t first, int rank) {
    DirectFinisher::prepare(p, tile, first, rank);
    image = tile.image, first_column = first;
    pooled_y = (tile.y + TILE_SHIFT_Y) / POOL_STRIDE_Y, pooled_x = (tile.x + TILE_SHIFT_X) / POOL_STRIDE_X;
  }

  // Positions outside the image hold minus infinity.
  ING_DEVICE void hold(unsigned held, int slot, int group, const float (&vector)[8]) const {
    const int row = tile_row(slot);
    const unsigned to = held + place(Tile::local_y(row), Tile::local_x(row), 4 * group + threadIdx.x % 4);
    const float lowest[2] = {__uint_as_float(0xff800000), __uint_as_float(0xff800000)};
    const unsigned padding = pack_word(lowest);
#pragma unroll
    for (int chunk = 0; chunk < VECTOR_CHUNKS; chunk++) {
      const uint4 bits =
          OPERAND_BYTES == 2 ? pack_chunk(*(const float(*)[CHUNK_ELEMENTS])vector) : bits_of_four(vector + 4 * chunk);
      store_shared(to + 16 * chunk, writer.live[slot] ? bits : make_uint4(padding, padding, padding, padding));
    }
  }

  static ING_DEVICE unsigned larger(unsigned a, unsigned b) {
    unsigned result;
#if defined(OPERAND_F16)
    asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
#elif defined(OPERAND_BF16)
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
#else
    result = __float_as_uint(ing_max_f32(__uint_as_float(a), __uint_as_float(b)));
#endif
    return result;
  }

  static ING_DEVICE void pool(unsigned from, float (&vector)[8]) {
#pragma unroll
    for (int chunk = 0; chunk < VECTOR_CHUNKS; chunk++) {
      uint4 best = load_shared(from + 16 * chunk);
#pragma unroll
      for (int tap = 1; tap < POOL_Y * POOL_X; tap++) {
        const uint4 v = load_shared(from + place(tap / POOL_X, tap % POOL_X, 0) + 16 * chunk);
        best = make_uint4(larger(best.x, v.x), larger(best.y, v.y), larger(best.z, v.z), larger(best.w, v.w));
      }
      unpack_chunk(best, vector + 4 * chunk);
    }
  }

  ING_DEVICE void finish(const Params &p, Fragment<BLOCKS, GROUPS> &fragment, unsigned staging, unsigned, int) {
    const int team = threadIdx.x / TEAM_THREADS, barrier = 1 + TEAMS + team;
    const unsigned held = staging + team * TILE_M * PITCH;
    named_barrier_wait(barrier, TEAM_THREADS);
    OverflowWatch watch;
    writer.visit(p, fragment, [&](int slot, int group, const auto &lent, const auto &got, float(&vector)[8]) {
      run_epilogue<Epilogue, false>(p, writer, slot, group, lent, got, vector, watch);
      hold(held, slot, group, vector);
    });
    Epilogue::report(p, watch);
    named_barrier_wait(barrier, TEAM_THREADS);
    for (int i = threadIdx.x % TEAM_THREADS; i < POOLED_Y * POOLED_X * ROW_VECTORS; i += TEAM_THREADS) {
      const int vector = i % ROW_VECTORS, x = i / ROW_VECTORS % POOLED_X, y = i / (ROW_VECTORS * POOLED_X);
      const index_t column = first_column + 8 * vector;
      if (pooled_y + y >= POOL_OUT_Y(p) || pooled_x + x >= POOL_OUT_X(p) || column >= COLUMNS(p)) continue;
      float result[8];
      pool(held + place(y * POOL_STRIDE_Y, x * POOL_STRIDE_X, vector), result);
      const PoolEpilogue::Row row =
          PoolEpilogue::row(p, ((index_t)image * POOL_OUT_Y(p) + pooled_y + y) * POOL_OUT_X(p) + pooled_x + x);
      PoolEpilogue::write(p, row, column, PoolEpilogue::columns(p, column), PoolEpilogue::reads(p, row, column),
                          result);
    }
  }
};

#elif LEAVES_MOMENTS

struct Finisher : DirectFinisher {
  index_t first_row;

  ING_DEVICE void prepare(const Params &p, const Tile &tile, index_t first_column, int rank) {
    DirectFinisher::prepare(p, tile, first_column, rank);
    first_row = tile.first_row;
  }

  ING_DEVICE void finish(const Params &p, Fragment<BLOCKS, GROUPS> &fragment, unsigned, unsigned, int) {
    OverflowWatch watch;
    float2 moments[2 * BLOCKS] = {};
    writer.visit(p, fragment, [&](int slot, int group, const auto &lent, const auto &got, float(&vector)[8]) {
      run_epilogue<Epilogue, true>(p, writer, slot, group, lent, got, vector, watch);
      add_moments(moments[slot], vector, COLUMNS(p) % TILE_N == 0 || writer.inside(slot, group));
    });
#pragma unroll
    for (int slot = 0; slot < 2 * BLOCKS; slot++) {
      write_moments(p, first_row + tile_row(slot), writer.column / TILE_N, moments[slot], writer.live[slot]);
    }
    Epilogue::report(p, watch);
  }
};

#elif defined(HEADS)

#include "gemm_heads.cuh"

#elif defined(REDUCTIONS)

#include "gemm_rows.cuh"

#else

using Finisher = DirectFinisher;

#endif
