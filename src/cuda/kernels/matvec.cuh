// Products of a few rows with a constant matrix, which is packed as [n][PITCH]. The time goes on reading that, so all
// threads share in it: LANES of them take one column, each with STEPS vectors at a time. The first ones are loaded
// while the kernel before still runs.
//
// The emitter defines those, Out, Input and Weights (instances of Lanes), WIDTH, ROWS, THREADS, DEPTH, COLUMNS,
// row_count(p), input(p, row), input_stride(p) and weights(p).
#pragma once

constexpr int SLOTS = THREADS / LANES;
constexpr int BLOCKS = (COLUMNS + SLOTS - 1) / SLOTS;
constexpr int WARPS = (LANES + 31) / 32;

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  const int lane = threadIdx.x % LANES, slot = threadIdx.x / LANES;
  const index_t first_row = blockIdx.x / BLOCKS * ROWS;
  const index_t wanted = blockIdx.x % BLOCKS * SLOTS + slot;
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
  ing_wait_for_inputs();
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
  if (writes) {
    Out::write(p, at, column, constants, reads, result);
  }
}
