// The steps of a requantizer, on sums that are in registers. Every step rounds as it would on its own.
#pragma once

#include "cpu/kernels/narrow_parts.h"

#define EACH_VECTOR UNROLL for (int j = 0; j < vectors; j++)
#define LANES_OF(j, cols) ((j) == vectors - 1 ? (cols) - (int64_t)(j)*LANES : LANES)
#define RESIDUAL_STEPS (ING_CPU_SNAPS | ING_CPU_ADDS_BYTES)

INLINE vf to_floats(vf integers) { return __builtin_convertvector((vi)integers, vf); }

INLINE vf snap(vf x, ing_cpu_grid grid) {
  return at_most(at_least(round_to_even(x), splat(grid.low)), splat(grid.high)) * grid.step;
}

INLINE vf read_residual(const ing_cpu_requantizer *how, const char *from, int64_t count, bool is_signed) {
  return to_floats((vf)((vi)load_bytes(from, count, is_signed) - how->residual_zero)) * how->residual_step;
}

// The codes of up to PANEL_VECTORS vectors, from the first byte of the result on. Packing saturates, and so does the
// conversion of what is too far below zero.
INLINE vf make_codes(const ing_cpu_requantizer *how, const vf *x, int vectors) {
  const int16_t zero = (int16_t)-how->last.low;
  vf y[4];
  UNROLL for (int j = 0; j < 4; j++) { y[j] = at_most(x[j < vectors ? j : vectors - 1], splat(how->last.high)); }
#if LANES == 16
#define PACK(j)                                                                                   \
  _mm512_adds_epi16(_mm512_packs_epi32(_mm512_cvtps_epi32(y[j]), _mm512_cvtps_epi32(y[(j) + 1])), \
                    _mm512_set1_epi16(zero))
  const vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const vu codes =
      (vu)_mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(PACK(0), PACK(vectors > 2 ? 2 : 0)));
#elif LANES == 8
  const __m256i halves = _mm256_adds_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(y[0]), _mm256_cvtps_epi32(y[1])),
                                           _mm256_set1_epi16(zero));
  const vu codes = (vu)_mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves, halves), (__m256i)(vi){0, 4, 1, 5});
#elif defined(__x86_64__)
  const __m128i halves =
      _mm_adds_epi16(_mm_packs_epi32(_mm_cvtps_epi32(y[0]), _mm_cvtps_epi32(y[1])), _mm_set1_epi16(zero));
  const vu codes = (vu)_mm_packus_epi16(halves, halves);
#elif defined(__aarch64__)
#define PACK(j)                                                                                                       \
  vqaddq_s16(vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32((float32x4_t)y[j])), vcvtnq_s32_f32((float32x4_t)y[(j) + 1])), \
             vdupq_n_s16(zero))
  const vu codes = (vu)vqmovun_high_s16(vqmovun_s16(PACK(0)), PACK(2));
#else
  vu codes;
  UNROLL for (int j = 0; j < 4; j++) {
    const vi whole = __builtin_convertvector(round_to_even(at_least(y[j], splat(how->last.low))), vi);
    store_bytes((char *)&codes + j * LANES, (vf)(whole + zero), LANES);
  }
#endif
#undef PACK
  return (vf)(codes ^ how->flip * 0x01010101U);
}

// Takes one row of sums, less their offsets, to its codes. `steps` is 0 or RESIDUAL_STEPS, with unsigned residuals.
INLINE void requantize_row(const ing_cpu_requantizer *how, const ing_cpu_requantizing *job, unsigned steps,
                           const vf *sums, int vectors, int64_t row, int64_t cols) {
  vf x[PANEL_VECTORS];
  EACH_VECTOR {
    x[j] = to_floats(sums[j]) * load(job->scales + j * LANES) + load(job->biases + j * LANES);
    if (steps) {
      const char *residual = job->residual.data + row * job->residual.pitch + j * LANES;
      x[j] = snap(x[j], how->first) + read_residual(how, residual, LANES_OF(j, cols), false);
    }
  }
  store_run(job->out.data + row * job->out.pitch, make_codes(how, x, vectors), cols);
}

INLINE bool adds_unsigned_residual(const ing_cpu_requantizer *how) {
  return how->steps == RESIDUAL_STEPS && !how->has_signed_residual;
}

// Likewise for a tile.
INLINE void requantize_tile(const ing_cpu_requantizing *requantizing, unsigned steps, vf sums[][PANEL_VECTORS],
                            int height, int vectors, int64_t row, int64_t cols) {
  // Copies, since the compiler must assume that any store of bytes changes the originals.
  const ing_cpu_requantizing job = *requantizing;
  const ing_cpu_requantizer how = *job.how;
  UNROLL for (int i = 0; i < height; i++) { requantize_row(&how, &job, steps, sums[i], vectors, row + i, cols); }
}

// What the sums of a panel start from: the column terms, less the offsets of the requantizer, if there is one.
INLINE void find_first_sums(const char *terms, const ing_cpu_requantizing *job, int64_t cols, vf *first) {
  for (int64_t col = 0; col < cols; col += LANES) {
    const vf offsets = job && job->offsets ? load_part(job->offsets + col, smaller(cols - col, LANES)) : splat(0);
    first[col / LANES] = (vf)((vu)(terms ? load(terms + col * 4) : splat(0)) - (vu)offsets);
  }
}

// Hands a tile of sums to the requantizer if there is one, and else stores them. The two commonest endings are done in
// registers, for tiles whose `is_common` repays the code.
INLINE void finish_integers(const ing_cpu_requantizing *job, ing_cpu_block out, vf sums[][PANEL_VECTORS], int height,
                            int vectors, int64_t row, int64_t cols, bool is_common) {
  if (!job) {
    UNROLL for (int i = 0; i < height; i++) EACH_VECTOR {
      store_part(out.data + (row + i) * out.pitch + j * VECTOR_BYTES, sums[i][j], LANES_OF(j, cols));
    }
  } else if (is_common && job->how->steps == 0) {
    requantize_tile(job, 0, sums, height, vectors, row, cols);
  } else if (is_common && adds_unsigned_residual(job->how)) {
    requantize_tile(job, RESIDUAL_STEPS, sums, height, vectors, row, cols);
  } else {
    vf done[REGISTERS];
    UNROLL for (int i = 0; i < height; i++) EACH_VECTOR { done[i * vectors + j] = sums[i][j]; }
    KERNEL(requantize_rows)(job, NULL, (ing_cpu_block){(char *)done, vectors * VECTOR_BYTES}, row, height, cols);
  }
}
