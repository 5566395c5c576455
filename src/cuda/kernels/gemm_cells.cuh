// Copies an image of a few channels, with its padding, into cells of 16 bytes that hold PIXELS each. A row of
// a convolution's window is then a run of aligned chunks, which gemm_mma.cuh can copy. A thread fills one cell.
//
// The emitter defines CELLS(p), CELL_COUNT(p), CELLS_Y(p), CELLS_X(p), the window, ON_OVERFLOW(p) and load_pixel().
#include "operand.cuh"

extern "C" __global__ void __launch_bounds__(256) ing_kernel(const __grid_constant__ Params p) {
  const long long thread = blockIdx.x * 256LL + threadIdx.x;
  ing_wait_for_inputs();
  ing_release_next();
  if (thread >= CELL_COUNT(p)) return;
  const index_t cell = thread, line = cell / CELLS_X(p);
  const index_t y = line % CELLS_Y(p) - PAD_Y(p), x = cell % CELLS_X(p) * PIXELS - PAD_X(p);
  float values[CHUNK_ELEMENTS] = {};
#pragma unroll
  for (int i = 0; i < PIXELS; i++) {
    if (ing_is_below(y, (index_t)IN_Y(p)) && ing_is_below(x + i, (index_t)IN_X(p))) {
      load_pixel(p, line / CELLS_Y(p), y, x + i, values + i * (CHUNK_ELEMENTS / PIXELS));
    }
  }
  if (chunk_overflows(values)) ON_OVERFLOW(p);
  ((uint4 *)CELLS(p))[cell] = pack_chunk(values);
}
