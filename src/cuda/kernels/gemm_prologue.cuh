// A map that is applied to a on its way to the tensor cores, such as a squeeze-excite gate. Each warpgroup rewrites its
// own rows of a stage in shared memory. With HAS_PROLOGUE, the emitter defines the struct Prologue and CHANNELS(p).
#pragma once

#include "operand.cuh"

#ifdef HAS_PROLOGUE

struct Rewriter {
  static constexpr int ROW_CHUNKS = ROW_BYTES / 16, ROWS_A_PASS = 128 / ROW_CHUNKS, PASSES = 64 * BLOCKS / ROWS_A_PASS;
  Prologue::Row rows[PASSES];
  Prologue::Columns columns[STEP_SLABS];
  Prologue::Reads reads[STEP_SLABS][PASSES];

  static ING_DEVICE int row_of(int pass) {
    return threadIdx.x % TEAM_THREADS / 128 * 64 * BLOCKS + pass * ROWS_A_PASS + threadIdx.x % 128 / ROW_CHUNKS;
  }
  static ING_DEVICE int column_of(int step, int slab) {
    return (step * STEP_SLABS + slab) * ROW_ELEMENTS + threadIdx.x % ROW_CHUNKS * CHUNK_ELEMENTS;
  }

  ING_DEVICE Rewriter(const Params &p, const Tile &tile) {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      rows[pass] = Prologue::row(p, min(tile.first_row + row_of(pass), (index_t)ROWS(p) - 1));
    }
  }

  ING_DEVICE void read_ahead(const Params &p, int step) {
#pragma unroll
    for (int slab = 0; slab < STEP_SLABS; slab++) {
      if (column_of(step, slab) >= CHANNELS(p)) break;
      columns[slab] = Prologue::columns<false>(p, column_of(step, slab));
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++)
        reads[slab][pass] = Prologue::reads(p, rows[pass], column_of(step, slab));
    }
  }

  ING_DEVICE void rewrite(const Params &p, unsigned stage, int step) {
#pragma unroll
    for (int slab = 0; slab < STEP_SLABS; slab++) {
      if (column_of(step, slab) >= CHANNELS(p)) break;
      const auto place = [&](int pass) {
        return stage + Tile::slab_offset(slab) + swizzled<ROW_BYTES>(row_of(pass), threadIdx.x % ROW_CHUNKS);
      };
      uint4 chunks[PASSES];
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++) chunks[pass] = load_shared(place(pass));
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++) {
        float values[CHUNK_ELEMENTS];
        unpack_chunk(chunks[pass], values);
        Prologue::compute(p, rows[pass], column_of(step, slab), columns[slab], reads[slab][pass], values);
        store_shared(place(pass), pack_chunk(values));
      }
    }
    read_ahead(p, step + 1);
    publish_to_tensor_cores();
    named_barrier_wait(1 + TEAMS + threadIdx.x / 128, 128);
  }
};

#else

struct Rewriter {
  ING_DEVICE Rewriter(const Params &, const Tile &) {}
  ING_DEVICE void read_ahead(const Params &, int) {}
  ING_DEVICE void rewrite(const Params &, unsigned, int) {}
};

#endif
