// The matrix product kernels of the compute types.
#include "cpu/kernels/tiles.h"

const int KERNEL(tile_heights)[] = {USUAL_HEIGHTS};

INLINE void float_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors) {
  real_tile(gemm, row, upcoming, height, vectors, fused);
}
DEFINE_TILES(float_tile, USUAL_SHAPES)

static void gemm_f32(const ing_cpu_gemm *gemm) { walk_usual_tiles(gemm, float_tiles); }

typedef double vf64 __attribute__((vector_size(LANES * 4)));
typedef uint64_t vu64 __attribute__((vector_size(LANES * 4)));

// These take a vector of their type, and one element. Unsigned arithmetic wraps as signed results should.
INLINE vf add_product_f64(const char *a, vf b, vf sum) {
  const vf64 x = *(const double *)a - (vf64){0};
#if LANES == 16
  return (vf)_mm512_fmadd_pd(x, (vf64)b, (vf64)sum);
#elif LANES == 8
  return (vf)_mm256_fmadd_pd(x, (vf64)b, (vf64)sum);
#else
  return (vf)(x * (vf64)b + (vf64)sum);
#endif
}
INLINE vf add_product_i32(const char *a, vf b, vf sum) { return (vf)(*(const uint32_t *)a * (vu)b + (vu)sum); }
INLINE vf add_product_i64(const char *a, vf b, vf sum) { return (vf)(*(const uint64_t *)a * (vu64)b + (vu64)sum); }

typedef vf product_adder(const char *a, vf b, vf sum);

// A tile of the other types, with LANES columns from `col` on, of elements that are `vectors` times 32 bits.
INLINE void other_tile(const ing_cpu_gemm *gemm, int64_t row, int64_t col, int height, int vectors,
                       product_adder *add_product) {
  const int64_t size = 4 * vectors, pitch = (gemm->cols + LANES - 1) / LANES * LANES * size;
  const int64_t words = smaller(gemm->cols - col, LANES) * vectors,
                counts[] = {smaller(words, LANES), words - smaller(words, LANES)};
  const ing_cpu_block out = {gemm->out.data + row * gemm->out.pitch + col * size, gemm->out.pitch};
  const char *a[MAX_TILE_ROWS], *b = gemm->b + col * size;
  vf sums[MAX_TILE_ROWS][2];
  UNROLL for (int i = 0; i < height; i++) { a[i] = gemm->a + gemm->row_offsets[row + i]; }
  EACH_SUM { sums[i][j] = load_part(out.data + i * out.pitch + j * VECTOR_BYTES, gemm->resumes ? counts[j] : 0); }
  for (int64_t segment = 0; segment < gemm->segments; segment++) {
    for (int64_t k = gemm->segment_offsets[segment], end = k + gemm->depth * size; k < end; k += size, b += pitch) {
      EACH_SUM { sums[i][j] = add_product(a[i] + k, load(b + j * VECTOR_BYTES), sums[i][j]); }
    }
  }
  EACH_SUM { store_part(out.data + i * out.pitch + j * VECTOR_BYTES, sums[i][j], counts[j]); }
}

INLINE void other_gemm(const ing_cpu_gemm *gemm, int vectors, product_adder *add_product) {
  enum { HEIGHT = REGISTERS / 4 };
  for (int64_t row = 0, height = 0; row < gemm->rows; row += height) {
    height = gemm->rows - row >= HEIGHT ? HEIGHT : 1;
    for (int64_t col = 0; col < gemm->cols; col += LANES) {
      height == 1 ? other_tile(gemm, row, col, 1, vectors, add_product)
                  : other_tile(gemm, row, col, HEIGHT, vectors, add_product);
    }
  }
}

static void gemm_f64(const ing_cpu_gemm *gemm) { other_gemm(gemm, 2, add_product_f64); }
static void gemm_i32(const ing_cpu_gemm *gemm) { other_gemm(gemm, 1, add_product_i32); }
static void gemm_i64(const ing_cpu_gemm *gemm) { other_gemm(gemm, 2, add_product_i64); }

ing_cpu_gemm_kernel *KERNEL(find_gemm)(ing_dtype dtype) {
  switch (dtype) {
    case ING_F32: return gemm_f32;
    case ING_F64: return gemm_f64;
    case ING_I32: return gemm_i32;
    default: return gemm_i64;
  }
}
