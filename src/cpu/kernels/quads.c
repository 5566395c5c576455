// Exact products of 8-bit integers, four of which make one 32-bit element of either operand. The weights are signed.
#include "cpu/kernels/tiles.h"

#if LANES == 16
// In assembly, so that the rest of the kernels run on processors without VNNI.
INLINE vf dot(vf unsigned_bytes, vf weights, vf sum) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(weights));
  return sum;
}
#else
typedef int16_t vi16 __attribute__((vector_size(LANES * 4)));
typedef uint16_t vu16 __attribute__((vector_size(LANES * 4)));

// Multiplies 16-bit lanes, and adds neighbouring products. Each product must fit 16 bits.
INLINE vu multiply_halves(vi16 a, vi16 b) {
#if LANES == 8
  return (vu)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__x86_64__)
  return (vu)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(__aarch64__)
  return (vu)vpaddlq_s16((int16x8_t)(a * b));
#else
  const vu products = (vu)(a * b);
  return (vu)(((vi)(products << 16) >> 16) + ((vi)products >> 16));
#endif
}

INLINE vf dot(vf unsigned_bytes, vf weights, vf sum) {
  const vu16 x = (vu16)unsigned_bytes;
  const vi16 even = (vi16)((vu16)weights << 8) >> 8, odd = (vi16)weights >> 8;
  return (vf)((vu)sum + multiply_halves((vi16)(x & 0xff), even) + multiply_halves((vi16)(x >> 8), odd));
}
#endif

// Signed inputs are read as unsigned ones that are 128 too large, which the column terms make up for.
INLINE vf with_offset(vf signed_bytes) { return (vf)((vu)signed_bytes ^ 0x80808080U); }

#define QUAD_GEMM(name, is_signed)                                                                              \
  INLINE vf name##_dot(vf x, vf weights, vf sum) { return dot(is_signed ? with_offset(x) : x, weights, sum); }  \
  INLINE void name##_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors) { \
    quad_tile(gemm, row, upcoming, height, vectors, name##_dot, is_signed);                                     \
  }                                                                                                             \
  DEFINE_TILES(name##_tile, USUAL_SHAPES)                                                                       \
  static void name(const ing_cpu_gemm *gemm) { walk_usual_tiles(gemm, name##_tiles); }

INLINE void quad_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors,
                      vf (*multiply_add)(vf, vf, vf), bool is_signed) {
  vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
  if (gemm->resumes) {
    resume_tile(gemm, row, sums, height, vectors);
  } else {
    EACH_SUM { sums[i][j] = is_signed ? load(gemm->col_terms + j * LANES) : splat(0); }
  }
  multiply_tile(gemm, row, upcoming, sums, height, vectors, multiply_add);
  if (gemm->requantizing) {
    vf done[MAX_TILE_ROWS][PANEL_VECTORS];
    EACH_SUM { done[i][j] = sums[i][j]; }
    KERNEL(requantize)(gemm->requantizing, (char *)done, sizeof done[0], row, height, gemm->cols);
    return;
  }
  const ing_cpu_output out = gemm->out;
  const int64_t last = gemm->cols - (int64_t)(vectors - 1) * LANES;
  EACH_SUM { store_part(out.data + (row + i) * out.pitch + j * VECTOR_BYTES, sums[i][j], COUNT); }
}

QUAD_GEMM(gemm_u8, false)
QUAD_GEMM(gemm_i8, true)

ing_cpu_gemm_kernel *KERNEL(find_quad_gemm)(ing_dtype dtype) {
#if LANES == 16
  if (!__builtin_cpu_supports("avx512vnni")) {
    return NULL;
  }
#endif
  return dtype == ING_U8 ? gemm_u8 : gemm_i8;
}

void KERNEL(join_planes)(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  const ing_cpu_block to = blocks[0], from = blocks[1];
  for (int64_t row = 0; row < rows; row += LANES) {
    const int64_t count = smaller(rows - row, LANES);
    vu quads = {0};
    for (int64_t col = cols - 1; col >= 0; col--) {
      quads = quads << 8 | (vu)load_bytes(from.data + col * from.step + row, count, false);
    }
    store_part(to.data + row * 4, (vf)quads, count);
  }
}
