// Products of a few rows with a constant matrix, which is packed as [n][PITCH]. The time goes on reading that, so all
// threads share in it: LANES of them take one column, each with STEPS vectors at a time. The first ones are loaded
// while the kernel before still runs.
//
// With GATES, the kernel also runs the map Cell, which combines that many columns that are UNITS apart. A block then
// takes all the gates of a few units. The product itself is written only if KEEPS_PRODUCT.
//
// The emitter defines those, Out, Input and Weights (instances of Lanes), WIDTH, ROWS, THREADS, DEPTH, COLUMNS,
// row_count(p), input(p, row), input_stride(p) and weights(p).
#pragma once

constexpr int SLOTS = THREADS / LANES;
constexpr int WARPS = (LANES + 31) / 32;

#ifdef GATES

constexpr int BLOCK_UNITS = SLOTS / GATES, BLOCKS = (UNITS + BLOCK_UNITS - 1) / BLOCK_UNITS;

// COLUMNS for a slot that has no work.
ING_DEVICE index_t column_of(int slot) {
  const index_t unit = blockIdx.x % BLOCKS * BLOCK_UNITS + slot / GATES;
  return slot < BLOCK_UNITS * GATES && unit < UNITS ? slot % GATES * UNITS + unit : COLUMNS;
}

// The first threads each take one unit of one row.
struct Sequel {
  Cell::Row at;
  Cell::Columns constants;
  Cell::Reads reads;
  index_t unit;
  bool works;

  ING_DEVICE Sequel(const Params &p, index_t first_row) {
    const index_t row = first_row + threadIdx.x / BLOCK_UNITS;
    unit = blockIdx.x % BLOCKS * BLOCK_UNITS + threadIdx.x % BLOCK_UNITS;
    works = threadIdx.x < ROWS * BLOCK_UNITS && row < row_count(p) && unit < UNITS;
    at = Cell::row(p, works ? row : 0);
    constants = Cell::columns(p, works ? unit : 0);
  }

  ING_DEVICE void read(const Params &p) {
    if (works) reads = Cell::reads(p, at, unit);
  }

  ING_DEVICE void finish(const Params &p, int row, int slot, float product) {
    __shared__ float gates[ROWS][SLOTS];
    if (row < ROWS) gates[row][slot] = product;
    __syncthreads();
    float unused[1];
    if (works) {
      Cell::write(p, at, unit, constants, reads, unused, nullptr, true,
                  &gates[threadIdx.x / BLOCK_UNITS][threadIdx.x % BLOCK_UNITS * GATES]);
    }
  }
};

#else

constexpr int BLOCKS = (COLUMNS + SLOTS - 1) / SLOTS;
constexpr bool KEEPS_PRODUCT = true;

ING_DEVICE index_t column_of(int slot) { return blockIdx.x % BLOCKS * SLOTS + slot; }

struct Sequel {
  ING_DEVICE Sequel(const Params &, index_t) {}
  ING_DEVICE void read(const Params &) {}
  ING_DEVICE void finish(const Params &, int, int, float) {}
};

#endif

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  const int lane = threadIdx.x % LANES, slot = threadIdx.x / LANES;
  const index_t first_row = blockIdx.x / BLOCKS * ROWS;
  const index_t wanted = column_of(slot);
  const index_t column = wanted < COLUMNS ? wanted : 0;
  Weights w[STEPS];
  const auto load_weights = [&](int first) {
#pragma unroll
    for (int s = 0; s < STEPS; s++) {
      const int k = first + (s * LANES + lane) * WIDTH;
      w[s].load<true>(weights(p) + (column * PITCH + k), 1, PITCH - k);
    }
  };
  load_weights(0);
  const Out::Columns constants = Out::columns(p, column);
  const bool writes = lane < ROWS && first_row + lane < row_count(p) && wanted < COLUMNS;
  const Out::Row at = Out::row(p, writes ? first_row + lane : 0);
  Sequel sequel(p, first_row);
  ing_wait_for_inputs();
  sequel.read(p);
  const Out::Reads reads = Out::reads(p, at, column);

  float sums[ROWS][2] = {};
#pragma unroll 1
  for (int first = 0; first < DEPTH; first += STEPS * LANES * WIDTH) {
    if (first > 0) {
      load_weights(first);
    }
#pragma unroll
    for (int item = 0; item < STEPS * ROWS; item++) {
      const int s = item / ROWS, r = item % ROWS;
      const int k = first + (s * LANES + lane) * WIDTH;
      Input x;
      x.load(input(p, ing_min(first_row + r, row_count(p) - 1)) + k * input_stride(p), input_stride(p), DEPTH - k);
#pragma unroll
      for (int i = 0; i < WIDTH; i++) {
        sums[r][i % 2] += (DEPTH % WIDTH == 0 || k + i < DEPTH ? x[i] : 0) * w[s][i];
      }
    }
  }

  __shared__ float parts[SLOTS][ROWS][WARPS];
  float result[1] = {};
#pragma unroll
  for (int r = 0; r < ROWS; r++) {
    const float sum = ing_reduce_lanes<Sum<float>, 1, (LANES < 32 ? LANES : 32)>(sums[r][0] + sums[r][1]);
    result[0] = WARPS == 1 && r == lane ? sum : result[0];
    if (WARPS > 1 && lane % 32 == 0) {
      parts[slot][r][lane / 32] = sum;
    }
  }
  if constexpr (WARPS > 1) {
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
      result[0] += parts[slot][lane % ROWS][warp];
    }
  }
  if (writes && KEEPS_PRODUCT) Out::write(p, at, column, constants, reads, result);
  if (writes && !KEEPS_PRODUCT) Out::compute(p, at, column, constants, reads, result);
  sequel.finish(p, lane, slot, result[0]);
}
