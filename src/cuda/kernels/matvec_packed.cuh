// Products of a few rows with quantised weights, which are dequantised in registers. The time goes on reading them.
//
// A block takes ROWS rows and TILES tiles of columns. Its warps share out the depth, each with STEPS tiles of it at a
// time, and the first are loaded while the kernel before still runs. Codes less their zero point are exact, and each
// block's sum is scaled in float32. With TENSOR_CORES the rows are float16 and the zero points whole numbers.
//
// The emitter defines those, WARPS, what codes.cuh needs, Out, Input (Lanes of 4), row_count(p), input(p, row),
// input_stride(p) and ON_OVERFLOW(p).
#pragma once

#include "codes.cuh"

constexpr int common_divisor(int a, int b) { return b == 0 ? a : common_divisor(b, a % b); }

constexpr int RUN = CODE_BLOCKS == 1 ? TILE_DEPTH : common_divisor(CODE_BLOCK, TILE_DEPTH);  // with one scale
constexpr int RUNS = TILE_DEPTH / RUN;
constexpr int COLUMN_TILES = (CODE_COLUMNS + 15) / 16, COLUMN_BLOCKS = (COLUMN_TILES + TILES - 1) / TILES;
// What a lane sums: slots of 8 rows, of which it gets two; or single rows.
constexpr int SLOTS = TENSOR_CORES ? ROWS / 8 : ROWS, SUMS = TENSOR_CORES ? 4 : 2;

struct Tile {
  alignas(16) unsigned words[4];
  Factors factors[RUNS];

  ING_DEVICE void load(const Params &p, int column_tile, int depth_tile) {
    const int lane = threadIdx.x % 32;
    ing_load_early(words, code_words(p, column_tile, depth_tile, lane));
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
      factors[run].values.load_early(Factors::address(p, column_tile, depth_tile * TILE_DEPTH + run * RUN, lane / 4));
    }
  }
};

// A lane's share of the input's rows, over one tile's depth. It is loaded as far ahead as the weights are.
struct Inputs {
  Input quads[TILE_DEPTH / 16][SLOTS];

  template <class Row>
  ING_DEVICE void load(const Params &p, const Row (&rows)[SLOTS], int depth_tile) {
#pragma unroll
    for (int item = 0; item < TILE_DEPTH / 16 * SLOTS; item++) {
      const int k = depth_of(depth_tile, item / SLOTS);
      quads[item / SLOTS][item % SLOTS].load(rows[item % SLOTS] + k * input_stride(p), input_stride(p),
                                             CODE_DEPTH % TILE_DEPTH == 0 ? 4 : CODE_DEPTH - k);
    }
  }
  static ING_DEVICE int depth_of(int depth_tile, int step) {
    return depth_tile * TILE_DEPTH + 16 * step + threadIdx.x % 4 * 4;
  }
};

// Four neighbours in a row of the input, from depth k on.
struct Quad {
  float values[4];
  unsigned halves[2];

  ING_DEVICE void unpack(const Params &p, const Input &x, int k) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      values[i] = CODE_DEPTH % 4 == 0 || k + i < CODE_DEPTH ? x[i] : 0;
    }
    if constexpr (ing_same<Input, Lanes<Type_f16, 4, 4, 4>>) {
      memcpy(halves, &x, sizeof halves);
    } else if constexpr (TENSOR_CORES) {
      if (ing_overflows<Type_f16>(values, 4)) ON_OVERFLOW(p);
      halves[0] = ing_pack_f16(values[0], values[1]);
      halves[1] = ing_pack_f16(values[2], values[3]);
    }
  }
};

#if TENSOR_CORES
// Float16 counts in ones from 1024 on, so a code in the low bits of that number is added to it.
ING_DEVICE void multiply_step(float (&sums)[SLOTS][SUMS], const Tile &tile, int step, const Quad (&x)[SLOTS]) {
  unsigned weights[4];
#pragma unroll
  for (int j = 0; j < 4; j++) {
    const float offset = 1024 + tile.factors[step * 16 / RUN].zero(j % 2);
    weights[j] = ing_subtract_f16(code_pair(tile.words, 4 * step + j) | 0x64006400U, ing_pack_f16(offset, offset));
  }
#pragma unroll
  for (int slot = 0; slot < SLOTS; slot++) {
    ing_multiply_16(sums[slot], weights, x[slot].halves[0], x[slot].halves[1]);
  }
}
#else
ING_DEVICE void multiply_step(float (&sums)[SLOTS][SUMS], const Tile &tile, int step, const Quad (&x)[SLOTS]) {
#pragma unroll
  for (int i = 0; i < 8; i++) {
    const int j = i / 2;
    const float code = as_float(code_pair(tile.words, 4 * step + j) >> i % 2 * 16 & CODE_MASK);
    const float weight = code - tile.factors[step * 16 / RUN].zero(j % 2);
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
      sums[slot][j % 2] = fmaf(weight, x[slot].values[j / 2 * 2 + i % 2], sums[slot][j % 2]);
    }
  }
}
#endif

ING_DEVICE void multiply_tiles(const Params &p, float (&sums)[TILES][SLOTS][SUMS], const Tile (&tiles)[TILES],
                               const Inputs &inputs, int depth_tile) {
#pragma unroll
  for (int run = 0; run < RUNS; run++) {
    float unscaled[TILES][SLOTS][SUMS] = {};
#pragma unroll
    for (int step = run * RUN / 16; step < (run + 1) * RUN / 16; step++) {
      Quad x[SLOTS];
#pragma unroll
      for (int slot = 0; slot < SLOTS; slot++) {
        x[slot].unpack(p, inputs.quads[step][slot], Inputs::depth_of(depth_tile, step));
      }
#pragma unroll
      for (int t = 0; t < TILES; t++) {
        multiply_step(unscaled[t], tiles[t], step, x);
      }
    }
#pragma unroll
    for (int item = 0; item < TILES * SLOTS * SUMS; item++) {
      const int t = item / (SLOTS * SUMS), slot = item / SUMS % SLOTS, i = item % SUMS;
      sums[t][slot][i] = fmaf(unscaled[t][slot][i], tiles[t].factors[run].scale(i >= SUMS / 2), sums[t][slot][i]);
    }
  }
}

typedef float Part[ROWS][16 * TILES + 4];  // a warp's sums; the padding spreads its rows over the banks

ING_DEVICE void share_sums(Part &part, const float (&sums)[TILES][SLOTS][SUMS]) {
  const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
#pragma unroll
  for (int item = 0; item < TILES * SLOTS * SUMS; item++) {
    const int t = item / (SLOTS * SUMS), slot = item / SUMS % SLOTS, i = item % SUMS;
    if constexpr (TENSOR_CORES) {
      part[8 * slot + 2 * q + i % 2][16 * t + i / 2 * 8 + g] = sums[t][slot][i];
    } else {
      const float sum = ing_reduce_lanes<Sum<float>, 1, 4>(sums[t][slot][i]);
      if (q == 0) part[slot][16 * t + i * 8 + g] = sum;
    }
  }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  const int warp = threadIdx.x / 32, first_tile = blockIdx.x % COLUMN_BLOCKS * TILES;
  const index_t first_row = blockIdx.x / COLUMN_BLOCKS * ROWS;
  Tile tiles[STEPS][TILES];
  const auto load_step = [&](int s, int depth_tile) {
#pragma unroll
    for (int t = 0; t < TILES; t++) {
      if (depth_tile < DEPTH_TILES) tiles[s][t].load(p, ing_min(first_tile + t, COLUMN_TILES - 1), depth_tile);
    }
  };
#pragma unroll
  for (int s = 0; s < STEPS; s++) {
    load_step(s, s * WARPS + warp);
  }
  decltype(input(p, 0)) rows[SLOTS];
#pragma unroll
  for (int slot = 0; slot < SLOTS; slot++) {
    const index_t row = first_row + (TENSOR_CORES ? 8 * slot + (int)threadIdx.x % 32 / 4 : slot);
    rows[slot] = input(p, ing_min(row, row_count(p) - 1));
  }
  ing_wait_for_inputs();
  Inputs inputs[STEPS];
#pragma unroll
  for (int s = 0; s < STEPS; s++) {
    if (s * WARPS + warp < DEPTH_TILES) inputs[s].load(p, rows, s * WARPS + warp);
  }

  float sums[TILES][SLOTS][SUMS] = {};
#pragma unroll 1
  for (int first = warp; first < DEPTH_TILES; first += STEPS * WARPS) {
#pragma unroll
    for (int s = 0; s < STEPS; s++) {
      const int depth_tile = first + s * WARPS;
      if (DEPTH_TILES % (STEPS * WARPS) == 0 || depth_tile < DEPTH_TILES) {
        multiply_tiles(p, sums, tiles[s], inputs[s], depth_tile);
      }
      if (const int next = depth_tile + STEPS * WARPS; DEPTH_TILES > STEPS * WARPS && next < DEPTH_TILES) {
        load_step(s, next);
        inputs[s].load(p, rows, next);
      }
    }
  }

  __shared__ Part parts[WARPS];
  share_sums(parts[warp], sums);
  __syncthreads();
  for (int item = threadIdx.x; item < ROWS * 16 * TILES; item += 32 * WARPS) {
    const int row = item / (16 * TILES), offset = item % (16 * TILES);
    const index_t column = 16 * first_tile + offset;
    if (first_row + row >= row_count(p) || column >= CODE_COLUMNS) continue;
    float result[1] = {};
#pragma unroll
    for (int w = 0; w < WARPS; w++) {
      result[0] += parts[w][row][offset];
    }
    const Out::Row at = Out::row(p, first_row + row);
    Out::write(p, at, column, Out::columns<false>(p, column), Out::reads(p, at, column), result);
  }
}
