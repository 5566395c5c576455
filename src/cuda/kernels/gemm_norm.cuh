// LayerNorm or RMSNorm before a matmul, with no pass over the rows of its own:
//
//   ((x - centre) * scale * gain + bias) w  =  scale * (x w' - centre * sum(w')) + bias w,   where w' = gain * w
//
// The gain is in the packed weights. Each warp takes the moments of its rows as they pass through shared memory.
//
// The emitter defines CHANNELS(p), COLUMN_TERMS(p) (sum(w') and bias w for each column), find_centre(), find_scale()
// and, if other tasks need the normalised rows, the struct Norm, which writes them.
#pragma once

#include "gemm_finishers.cuh"

struct Normaliser {
  struct Terms {
    unsigned words[4][4];
  } terms;  // of 8 columns, held and lent as FragmentWriter does it
  float sums[2 * BLOCKS][2] = {}, squares[2 * BLOCKS][2] = {};
#if WRITES_NORM
  FragmentWriter<Norm, BLOCKS, GROUPS, 16> writer;
#endif

  ING_DEVICE Normaliser(const Params &p, const Tile &tile, index_t first_column) {
    const float2 *mine = (const float2 *)COLUMN_TERMS(p) + first_column + threadIdx.x % 32 % (4 * GROUPS) * 8;
#pragma unroll
    for (int i = 0; i < 4; i++) ing_load_early(terms.words[i], mine + 2 * i);
#if WRITES_NORM
    writer.set_columns(p, first_column, CHANNELS(p));
#pragma unroll
    for (int slot = 0; slot < 2 * BLOCKS; slot++) writer.set_row(p, slot, tile.output_row(p, tile_row(slot)));
#endif
  }

  ING_DEVICE void read_ahead(const Params &p, int) {
#if WRITES_NORM
    writer.read_ahead(p);
#endif
  }

  ING_DEVICE void before_multiply(const Params &, unsigned, int) {}

  ING_DEVICE void beside_multiply(unsigned stage) {
    const int lane = threadIdx.x % 32;

#pragma unroll
    for (int i = 0; i < STEP_SLABS * ROW_BYTES / 32 * BLOCKS; i++) {
      const int block = i % BLOCKS, slab = i / BLOCKS / (ROW_BYTES / 32), chunk = i / BLOCKS % (ROW_BYTES / 32) * 2;
      const int row = tile_row(2 * block) / 16 * 16 + lane % 16;
      unsigned x[4];
      load_matrices(x, stage + Tile::slab_offset(slab) + swizzled<ROW_BYTES>(row, chunk + lane / 16));
      float values[8];
      unpack_chunk(make_uint4(x[0], x[1], x[2], x[3]), values);
#pragma unroll
      for (int j = 0; j < 8; j++) {
        sums[2 * block + j / 2 % 2][j % 2] += values[j];
        squares[2 * block + j / 2 % 2][j % 2] += values[j] * values[j];
      }
    }
  }

  static ING_DEVICE float whole_row(const float (&parts)[2]) {
    const float mine = parts[0] + parts[1], half = mine + __shfl_xor_sync(~0u, mine, 1);
    return half + __shfl_xor_sync(~0u, half, 2);
  }

  ING_DEVICE void after_multiply(const Params &p, Fragment<BLOCKS, GROUPS> &fragment) {
    float sum[2 * BLOCKS], spread[2 * BLOCKS], scale[2 * BLOCKS], shift[2 * BLOCKS];
#pragma unroll
    for (int slot = 0; slot < 2 * BLOCKS; slot++) {
      const float square = whole_row(squares[slot]);
      sum[slot] = whole_row(sums[slot]);
      const float centre = find_centre(p, sum[slot]);
      // A smaller spread is beyond what 16 bits can hold, and the difference would be all rounding error.
      spread[slot] = ing_max_f32(square - centre * (2 * sum[slot] - CHANNELS(p) * centre), square * 0x1p-22f);
      scale[slot] = find_scale(p, sum[slot], spread[slot]);
      shift[slot] = -centre * scale[slot];
    }
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
      const Terms lent = from_lane(terms, 4 * group + threadIdx.x % 4);
#pragma unroll
      for (int i = 0; i < 16 * BLOCKS; i++) {
        const int slot = i / 8;
        const unsigned *term = &lent.words[i % 8 / 2][i % 2 * 2];
        float &value = fragment.at(slot, group, i % 8);
        value = fmaf(value, scale[slot], fmaf(shift[slot], __uint_as_float(term[0]), __uint_as_float(term[1])));
      }
    }
#if WRITES_NORM
    if (writer.column - threadIdx.x % 4 * 8 >= CHANNELS(p)) return;
    writer.visit(p, fragment, [&](int slot, int group, const Norm::Columns &lent, const Norm::Reads &got, float(&)[8]) {
      if (!writer.inside(slot, group)) return;
      Norm::write(p, writer.rows[slot], writer.column + 32 * group, lent, got, sum[slot], spread[slot]);
    });
#endif
  }
};
