// Packs a b that is only known at run time into the slabs that the multiply loops read. A thread fills EACH chunks.
//
// The emitter defines that, ROW_BYTES, CHUNKS(p), SLABS(p), PACKED_ROWS(p), PACKED(p), ON_OVERFLOW(p), and
// load_b(p, item, column, k, i): element i of the chunk at depth k, or 0 outside the matrix.
#include "gemm_fragment.cuh"

extern "C" __global__ void __launch_bounds__(256) ing_kernel(const __grid_constant__ Params p) {
  constexpr int ROW_CHUNKS = ROW_BYTES / 16;
  const long long first = blockIdx.x * (256LL * EACH) + threadIdx.x;
  ing_wait_for_inputs();
  ing_release_next();
  if (first >= CHUNKS(p)) return;
  // All the loads come before any store, so that they are under way together. A chunk past the end repeats the first.
  float values[EACH][CHUNK_ELEMENTS];
  char *places[EACH];
#pragma unroll
  for (int turn = 0; turn < EACH; turn++) {
    const ing_u64 index = first + 256 * turn < CHUNKS(p) ? first + 256 * turn : first;
    const index_t line = index / ROW_CHUNKS, slab_index = line / PACKED_ROWS(p);
    const int chunk = index % ROW_CHUNKS, row = line % PACKED_ROWS(p), slab = slab_index % SLABS(p);
#pragma unroll
    for (int i = 0; i < CHUNK_ELEMENTS; i++) {
      values[turn][i] =
          load_b(p, slab_index / SLABS(p), column_of_packed_row(row), (slab * ROW_CHUNKS + chunk) * CHUNK_ELEMENTS, i);
    }
    places[turn] = (char *)PACKED(p) + (size_t)(line - row % 8) * ROW_BYTES + swizzled<ROW_BYTES>(row % 8, chunk);
  }
#pragma unroll
  for (int turn = 0; turn < EACH; turn++) {
    if (chunk_overflows(values[turn])) ON_OVERFLOW(p);
    *(uint4 *)places[turn] = pack_chunk(values[turn]);
  }
}
