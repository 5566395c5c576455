// The matrix product kernels of the compute types.
#include "cpu/kernels/tiles.h"

const int KERNEL(tile_heights)[] = {USUAL_HEIGHTS};

INLINE void float_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors) {
  real_tile(gemm, row, upcoming, height, vectors, fused);
}
DEFINE_TILES(float_tile, USUAL_SHAPES)

static void gemm_f32(const ing_cpu_gemm *gemm) { walk_usual_tiles(gemm, float_tiles); }

// The other types are rare enough to go a row at a time. Unsigned arithmetic wraps as signed results should.
#define ROW_GEMM(name, type)                                                                               \
  static void name(const ing_cpu_gemm *gemm) {                                                             \
    const int64_t width = (gemm->cols + LANES - 1) / LANES * LANES;                                        \
    for (int64_t row = 0; row < gemm->rows; row++) {                                                       \
      type sums[PANEL_VECTORS * LANES] = {0};                                                              \
      char *out = gemm->out.data + row * gemm->out.pitch;                                                  \
      memcpy(sums, out, gemm->resumes ? (size_t)gemm->cols * sizeof(type) : 0);                            \
      const type *b = (const type *)gemm->b;                                                               \
      for (int64_t segment = 0; segment < gemm->segments; segment++) {                                     \
        const type *a = (const type *)(gemm->a + gemm->row_offsets[row] + gemm->segment_offsets[segment]); \
        for (int64_t k = 0; k < gemm->depth; k++, b += width) {                                            \
          for (int64_t j = 0; j < width; j++) {                                                            \
            sums[j] += a[k] * b[j];                                                                        \
          }                                                                                                \
        }                                                                                                  \
      }                                                                                                    \
      memcpy(out, sums, (size_t)gemm->cols * sizeof(type));                                                \
    }                                                                                                      \
  }
ROW_GEMM(gemm_f64, double)
ROW_GEMM(gemm_i32, uint32_t)
ROW_GEMM(gemm_i64, uint64_t)

ing_cpu_gemm_kernel *KERNEL(find_gemm)(ing_dtype dtype) {
  switch (dtype) {
    case ING_F32: return gemm_f32;
    case ING_F64: return gemm_f64;
    case ING_I32: return gemm_i32;
    default: return gemm_i64;
  }
}
