// Products of operands that are rounded to bfloat16, two of which make one 32-bit element. Sums are ING_F32.
#include "cpu/kernels/narrow_parts.h"
#include "cpu/kernels/tiles.h"

#if LANES == 16
#define LARGEST_BF16 0x1.fep127F

// A finite value stays finite: one past the largest bfloat16 becomes that, which is within a step of it.
INLINE vf saturate(vf x) {
  enum { NOT_FINITE = 0x99, SMALLER_MAGNITUDE_WITH_FIRST_SIGN = 2 };
  return _mm512_mask_range_ps(x, _knot_mask16(_mm512_fpclass_ps_mask(x, NOT_FINITE)), x, splat(LARGEST_BF16),
                              SMALLER_MAGNITUDE_WITH_FIRST_SIGN);
}

INLINE vf load_strided(const char *from, int64_t step, int64_t count) {
  if (step == 4) {
    return load_part(from, count);
  }
  float x[LANES] = {0};
  for (int64_t i = 0; i < count; i++) {
    memcpy(&x[i], from + i * step, 4);
  }
  return load(x);
}

// The spare half of a last element becomes 0, since it is multiplied too.
static void round_rows(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  const ing_cpu_block to = blocks[0], from = blocks[1];
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t col = 0; col < cols; col += 2 * LANES) {
      const int64_t count = smaller(cols - col, 2 * LANES), first = smaller(count, LANES);
      const char *x = from.data + row * from.pitch + col * from.step;
      const vf low = saturate(load_strided(x, from.step, first));
      const vf high = saturate(load_strided(x + first * from.step, from.step, count - first));
      vf both;
      __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
      store_part(to.data + row * to.pitch + col * 2, both, (count + 1) / 2);
    }
  }
}

INLINE vf dot_bf16(vf x, vf weights, vf sum) {
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
  return sum;
}

INLINE void bf16_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors) {
  real_tile(gemm, row, upcoming, height, vectors, dot_bf16);
}
DEFINE_TILES(bf16_tile, USUAL_SHAPES)
static void bf16_gemm(const ing_cpu_gemm *gemm) { walk_usual_tiles(gemm, bf16_tiles); }
#endif

const ing_cpu_multiplier *KERNEL(find_bf16_multiplier)(unsigned extensions) {
#if LANES == 16
  static const ing_cpu_multiplier ways[] = {
      {"bf16", ING_BF16, ING_BF16, 2, 0, round_rows, bf16_gemm},
      {"bf16_tiles", ING_BF16, ING_BF16, 2, 0, round_rows, KERNEL(amx_bf16_gemm), KERNEL(join_segments)}};
  if (extensions & ING_CPU_BF16) {
    return &ways[(extensions & ING_CPU_TILES) != 0];
  }
#endif
  (void)extensions;
  return NULL;
}
