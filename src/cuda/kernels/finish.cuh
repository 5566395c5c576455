// Applies a task's epilogue to the sums that a vendor's library has left in scratch memory, a vector a thread.
//
// The emitter defines Out (an epilogue), Sums (their Lanes), SUM_TYPE, THREADS, ON_OVERFLOW(p), and the constants
// ROWS, COLUMNS and PITCH; and sums(p).
#pragma once

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  constexpr index_t VECTORS = (COLUMNS + Out::WIDTH - 1) / Out::WIDTH;
  ing_release_next();
  const index_t item = (index_t)blockIdx.x * THREADS + threadIdx.x;
  const index_t row = item / VECTORS, column = item % VECTORS * Out::WIDTH;
  const Out::Columns constants = Out::columns(p, column);
  ing_wait_for_inputs();
  if (row >= ROWS) return;
  Sums stored;
  stored.load(sums(p) + row * PITCH + column, 1, COLUMNS - column);
  const Out::Row place = Out::row(p, row);
  const Out::Reads reads = Out::reads(p, place, column);
  SUM_TYPE::Value result[Out::WIDTH];
#pragma unroll
  for (int i = 0; i < Out::WIDTH; i++) {
    result[i] = stored[i];
    // The library has rounded the sum already, so an overflow shows only as an infinity.
    if (ing_same<SUM_TYPE, Type_f16> && column + i < COLUMNS && fabsf(result[i]) > ING_F16_OVERFLOW) ON_OVERFLOW(p);
  }
  Out::write(p, place, column, constants, reads, result);
}
