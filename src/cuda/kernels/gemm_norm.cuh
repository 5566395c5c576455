// LayerNorm or RMSNorm between two matmuls, with no launch of its own. The first leaves the moments of its rows, in
// MOMENT_PARTS parts each (gemm_finishers.cuh). This is the prologue of the second, which multiplies the rows as they
// are:
//
//   ((x - centre) * scale * gain + bias) w  =  scale * (x w' - centre * sum(w')) + bias w,   where w' = gain * w
//
// The gain is in the packed weights.
//
// The emitter defines CHANNELS(p), MOMENTS(p), COLUMN_TERMS(p) (sum(w') and bias w for each column), find_centre() and
// find_scale(). If other tasks need the normalised rows, it defines the struct Norm, and spare warps write them.
#pragma once

#include "gemm_finishers.cuh"

// The reductions of a row, which LANES neighbouring lanes add up between them.
template <int LANES>
struct RowMoments {
  static constexpr int PASSES = (MOMENT_PARTS + LANES - 1) / LANES;
  float2 parts[PASSES];
  float sum, spread, centre;

  ING_DEVICE void read(const Params &p, index_t row) {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      const int part = pass * LANES + threadIdx.x % LANES;
      parts[pass] =
          part < MOMENT_PARTS ? ((const float2 *)MOMENTS(p))[(size_t)row * MOMENT_PARTS + part] : make_float2(0, 0);
    }
  }

  ING_DEVICE void add_up(const Params &p) {
    float2 all = parts[0];
#pragma unroll
    for (int pass = 1; pass < PASSES; pass++) all.x += parts[pass].x, all.y += parts[pass].y;
    all = add_across_lanes<LANES>(all);
    sum = all.x;
    centre = find_centre(p, sum);
    // A smaller spread is beyond what 16 bits can hold, and the difference would be all rounding error.
    spread = ing_max_f32(all.y - centre * (2 * sum - CHANNELS(p) * centre), all.y * 0x1p-22f);
  }
};

struct Normaliser {
  struct Terms {
    unsigned words[4];  // of two columns
  } terms[4];           // held and lent as FragmentWriter does it
  RowMoments<4> moments[2 * BLOCKS];
  float scale[2 * BLOCKS], centre[2 * BLOCKS];
  // A team whose turn is due must not wait for its moments. Without teams, that wait hides behind the one for a.
  static constexpr bool ADDS_LATE = TEAMS > 1 && RowMoments<4>::PASSES *BLOCKS <= 4;
  index_t first_row;

  ING_DEVICE Normaliser(const Params &p, const Tile &tile, index_t first_column) : first_row(tile.first_row) {
    const float2 *mine = (const float2 *)COLUMN_TERMS(p) + first_column + threadIdx.x % 32 % (4 * GROUPS) * 8;
#pragma unroll
    for (int pair = 0; pair < 4; pair++) ing_load_early(terms[pair].words, mine + 2 * pair);
  }

  ING_DEVICE void read_ahead(const Params &p, int) {
#pragma unroll
    for (int slot = 0; slot < 2 * BLOCKS; slot++)
      moments[slot].read(p, min(first_row + tile_row(slot), (index_t)ROWS(p) - 1));
    if (!ADDS_LATE) find_factors(p);
  }

  ING_DEVICE void find_factors(const Params &p) {
#pragma unroll
    for (int slot = 0; slot < 2 * BLOCKS; slot++) {
      moments[slot].add_up(p);
      scale[slot] = find_scale(p, moments[slot].sum, moments[slot].spread);
      centre[slot] = moments[slot].centre;
    }
  }

  ING_DEVICE void before_multiply(const Params &, unsigned, int) {}

  ING_DEVICE void after_multiply(const Params &p, Fragment<BLOCKS, GROUPS> &fragment) {
    if (ADDS_LATE) find_factors(p);
#pragma unroll
    for (int pair = 0; pair < 4 * GROUPS; pair++) {
      const int group = pair / 4;
      const Terms lent = from_lane(terms[pair % 4], 4 * group + threadIdx.x % 4);
#pragma unroll
      for (int i = 0; i < 4 * BLOCKS; i++) {
        const int slot = i / 2;
        const unsigned *term = &lent.words[i % 2 * 2];
        float &value = fragment.at(slot, group, pair % 4 * 2 + i % 2);
        value = fmaf(fmaf(-centre[slot], __uint_as_float(term[0]), value), scale[slot], __uint_as_float(term[1]));
      }
    }
  }
};

#if WRITES_NORM
// Each of the grid's spare warps writes some of the normalised rows, while the others multiply.
ING_DEVICE void write_normalised_rows(const Params &p, int warp, int warps) {
  constexpr int AHEAD = CONSUMER_REGISTERS ? 2 : 3;
  ing_wait_for_inputs();
#pragma unroll 1
  for (index_t index = warp * gridDim.x + blockIdx.x; index < ROWS(p); index += warps * gridDim.x) {
    const Norm::Row row = Norm::row(p, index);
    RowMoments<32> moments;
    moments.read(p, index);
#pragma unroll 1
    for (int first = 0; first < CHANNELS(p); first += 256 * AHEAD) {
      const auto column = [&](int i) { return first + 256 * i + (int)(threadIdx.x % 32) * 8; };
      Norm::Reads reads[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; i++) reads[i] = Norm::reads(p, row, column(i) < CHANNELS(p) ? column(i) : 0);
      if (first == 0) moments.add_up(p);
#pragma unroll
      for (int i = 0; i < AHEAD; i++) {
        if (column(i) >= CHANNELS(p)) continue;
        Norm::write(p, row, column(i), Norm::columns(p, column(i)), reads[i], moments.sum, moments.spread);
      }
    }
  }
}
#endif
