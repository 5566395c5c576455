// Packs a b that is only known at run time into the slabs that the multiply loops read. A thread fills one chunk.
//
// The emitter defines ROW_BYTES, CHUNKS(p), SLABS(p), PACKED_ROWS(p), PACKED(p), ON_OVERFLOW(p), and
// load_b(p, item, column, k, i): element i of the chunk at depth k, or 0 outside the matrix.
#include "gemm_fragment.cuh"

extern "C" __global__ void __launch_bounds__(256) ing_kernel(const __grid_constant__ Params p) {
  constexpr int ROW_CHUNKS = ROW_BYTES / 16;
  const long long index = blockIdx.x * 256LL + threadIdx.x;
  ing_wait_for_inputs();
  ing_release_next();
  if (index >= CHUNKS(p)) return;
  const index_t line = (ing_u64)index / ROW_CHUNKS, slab_index = line / PACKED_ROWS(p);
  const int chunk = (ing_u64)index % ROW_CHUNKS, row = line % PACKED_ROWS(p), slab = slab_index % SLABS(p);
  float values[CHUNK_ELEMENTS];
#pragma unroll
  for (int i = 0; i < CHUNK_ELEMENTS; i++) {
    values[i] =
        load_b(p, slab_index / SLABS(p), column_of_packed_row(row), (slab * ROW_CHUNKS + chunk) * CHUNK_ELEMENTS, i);
  }
  if (chunk_overflows(values)) ON_OVERFLOW(p);
  *(uint4 *)((char *)PACKED(p) + (size_t)(line - row % 8) * ROW_BYTES + swizzled<ROW_BYTES>(row % 8, chunk)) =
      pack_chunk(values);
}
