// Work on a that gemm_wgmma.cuh does besides multiplying it. The emitter picks one Prologue:
//
//   PROLOGUE_MAP   a map, such as a squeeze-excite gate. Each warpgroup rewrites its own rows of a stage in shared
//                  memory. The emitter defines the struct Map and CHANNELS(p)
//   PROLOGUE_NORM  a normalisation of its rows: see gemm_norm.cuh
#pragma once

#include "operand.cuh"

#if defined(PROLOGUE_NORM)

#include "gemm_norm.cuh"
using Prologue = Normaliser;

#elif defined(PROLOGUE_MAP)

struct Prologue {
  static constexpr int ROW_CHUNKS = ROW_BYTES / 16, ROWS_A_PASS = 128 / ROW_CHUNKS, PASSES = 64 * BLOCKS / ROWS_A_PASS;
  Map::Row rows[PASSES];
  Map::Columns columns[STEP_SLABS];
  Map::Reads reads[STEP_SLABS][PASSES];

  static ING_DEVICE int row_of(int pass) {
    return threadIdx.x % TEAM_THREADS / 128 * 64 * BLOCKS + pass * ROWS_A_PASS + threadIdx.x % 128 / ROW_CHUNKS;
  }
  static ING_DEVICE int column_of(int step, int slab) {
    return (step * STEP_SLABS + slab) * ROW_ELEMENTS + threadIdx.x % ROW_CHUNKS * CHUNK_ELEMENTS;
  }

  ING_DEVICE Prologue(const Params &p, const Tile &tile, index_t) {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      rows[pass] = Map::row(p, min(tile.first_row + row_of(pass), (index_t)ROWS(p) - 1));
    }
  }

  ING_DEVICE void read_ahead(const Params &p, int step) {
#pragma unroll
    for (int slab = 0; slab < STEP_SLABS; slab++) {
      if (column_of(step, slab) >= CHANNELS(p)) break;
      columns[slab] = Map::columns<false>(p, column_of(step, slab));
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++) reads[slab][pass] = Map::reads(p, rows[pass], column_of(step, slab));
    }
  }

  ING_DEVICE void before_multiply(const Params &p, unsigned stage, int step) {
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
        Map::compute(p, rows[pass], column_of(step, slab), columns[slab], reads[slab][pass], values);
        store_shared(place(pass), pack_chunk(values));
      }
    }
    read_ahead(p, step + 1);
    publish_to_tensor_cores();
    named_barrier_wait(1 + TEAMS + threadIdx.x / 128, 128);
  }

  ING_DEVICE void after_multiply(const Params &, Fragment<BLOCKS, GROUPS> &) {}
};

#else

struct Prologue {
  ING_DEVICE Prologue(const Params &, const Tile &, index_t) {}
  ING_DEVICE void read_ahead(const Params &, int) {}
  ING_DEVICE void before_multiply(const Params &, unsigned, int) {}

  ING_DEVICE void after_multiply(const Params &, Fragment<BLOCKS, GROUPS> &) {}
};

#endif
