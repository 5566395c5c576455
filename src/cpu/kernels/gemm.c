// The matrix product kernels. A tile of sums stays in registers while one panel of weights streams past.
//
// Each sum adds its products in order, so its bits do not depend on the tile that it falls in.
#include "cpu/kernels/parts.h"

#define MAX_TILE_ROWS 12

typedef struct prefetch {
  const char *at;
  int64_t step;  // for each row of the panel
} prefetch;

INLINE void store_tile(const ing_cpu_gemm *gemm, int64_t row, vf sums[][PANEL_VECTORS], int height, int vectors) {
  const ing_cpu_output out = gemm->out;
  const int64_t last = gemm->cols - (int64_t)(vectors - 1) * LANES;
#define EACH_SUM UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < vectors; j++)
#define COUNT (j == vectors - 1 ? last : LANES)
  if (out.bias) {
    EACH_SUM { sums[i][j] += load_part(out.bias + j * LANES, COUNT); }
  }
  if (out.residual) {
    EACH_SUM { sums[i][j] += load_part(out.residual + (row + i) * out.residual_pitch + j * VECTOR_BYTES, COUNT); }
  }
  if (out.clamps) {
    EACH_SUM { sums[i][j] = at_most(at_least(sums[i][j], splat(out.low)), splat(out.high)); }
  }
  EACH_SUM { store_part(out.data + (row + i) * out.pitch + j * VECTOR_BYTES, sums[i][j], COUNT); }
}

INLINE void multiply_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors) {
  vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
  if (gemm->resumes) {
    const int64_t last = gemm->cols - (int64_t)(vectors - 1) * LANES;
    EACH_SUM { sums[i][j] = load_part(gemm->out.data + (row + i) * gemm->out.pitch + j * VECTOR_BYTES, COUNT); }
  } else {
    EACH_SUM { sums[i][j] = splat(0); }
  }
  const char *a[MAX_TILE_ROWS];
  UNROLL for (int i = 0; i < height; i++) { a[i] = gemm->a + gemm->row_offsets[row + i]; }
  const char *b = gemm->b, *ahead = upcoming->at;
  const int64_t step = upcoming->step;
  for (int64_t segment = 0; segment < gemm->segments; segment++) {
    const int64_t first = gemm->segment_offsets[segment], end = first + gemm->depth * 4;
    for (int64_t k = first; k < end; k += 4, b += vectors * VECTOR_BYTES, ahead += step) {
      vf weights[PANEL_VECTORS];
      UNROLL for (int j = 0; j < vectors; j++) { weights[j] = load(b + j * VECTOR_BYTES); }
      __builtin_prefetch(ahead, 0, 2);
      UNROLL for (int i = 0; i < height; i++) {
        const vf x = splat(*(const float *)(a[i] + k));
        UNROLL for (int j = 0; j < vectors; j++) { sums[i][j] = fused(x, weights[j], sums[i][j]); }
      }
    }
  }
  upcoming->at = ahead;
  store_tile(gemm, row, sums, height, vectors);
}

typedef void tile_kernel(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming);

#define TILE(height, vectors)                                                                        \
  static void tile_##height##x##vectors(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming) { \
    multiply_tile(gemm, row, upcoming, height, vectors);                                             \
  }
#define ENTRY(height, vectors) [vectors][height] = tile_##height##x##vectors,
#define UP_TO_6(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if PANEL_VECTORS == 4
#define TILES(X) UP_TO_6(X, 1) X(8, 1) X(10, 1) UP_TO_6(X, 2) X(8, 2) UP_TO_6(X, 3) X(8, 3) UP_TO_6(X, 4)
const int KERNEL(tile_heights)[] = {0, 10, 8, 8, 6};
#else
#define TILES(X) UP_TO_6(X, 1) X(8, 1) X(10, 1) UP_TO_6(X, 2)
const int KERNEL(tile_heights)[] = {0, 10, 6};
#endif
TILES(TILE)
static tile_kernel *const tiles[PANEL_VECTORS + 1][MAX_TILE_ROWS + 1] = {TILES(ENTRY)};

static void gemm_f32(const ing_cpu_gemm *gemm) {
  const int64_t vectors = (gemm->cols + LANES - 1) / LANES, most = KERNEL(tile_heights)[vectors];
  prefetch upcoming = {gemm->b, 0};
  if (gemm->upcoming_bytes > 0 && gemm->depth > 0) {
    const int64_t turns = (gemm->rows + most - 1) / most * gemm->segments * gemm->depth;
    upcoming = (prefetch){gemm->upcoming, smaller((gemm->upcoming_bytes + turns - 1) / turns, 64)};
  }
  for (int64_t row = 0, height = 0; row < gemm->rows; row += height) {
    // A very short tile would wait on its loads, so the last two share their rows.
    const int64_t left = gemm->rows - row;
    height = left <= most ? left : left < most + 4 ? (left + 1) / 2 : most;
    height -= !tiles[vectors][height];
    tiles[vectors][height](gemm, row, &upcoming);
    if (gemm->out.activation) {
      KERNEL(activate)(&gemm->out, gemm->out.data + row * gemm->out.pitch, gemm->out.pitch, height, gemm->cols);
    }
  }
}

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
