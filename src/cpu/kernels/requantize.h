// The steps of a requantizer, on sums that are in registers. A multiplication and the addition after it round once.
#pragma once

#include "cpu/kernels/narrow_parts.h"

#define EACH_VECTOR UNROLL for (int j = 0; j < vectors; j++)
#define LANES_OF(j, cols) ((j) == vectors - 1 ? (cols) - (int64_t)(j)*LANES : LANES)
#define RESIDUAL_STEPS (ING_CPU_SNAPS | ING_CPU_ADDS_BYTES)

// Declares a local copy, since the compiler must assume that any store of bytes changes the original.
#define COPY_REQUANTIZING(name, original)                  \
  const ing_cpu_requantizer name##_how = *(original)->how; \
  ing_cpu_requantizing name = *(original);                 \
  (name).how = &name##_how;

// Stops the compiler from loading what lies at `data` any earlier, and so holding it in registers that sums need.
INLINE const void *read_afresh(const void *data) {
  __asm__ volatile("" : "+r"(data));
  return data;
}

INLINE vf to_floats(vf integers) { return __builtin_convertvector((vi)integers, vf); }

INLINE vf to_grid(vf x, ing_cpu_grid grid) {
  return at_most(at_least(round_to_even(x), splat(grid.low)), splat(grid.high));
}

INLINE vf read_residual(const ing_cpu_requantizer *how, const char *from, int64_t count, bool is_signed) {
  return to_floats((vf)((vi)load_bytes(from, count, is_signed) - how->residual_zero));
}

// The codes of up to PANEL_VECTORS vectors, from the first byte of the result on. They must be below 2^31. Packing
// saturates, and so does the conversion of what is too far below zero.
INLINE vf make_codes(const ing_cpu_requantizer *how, const vf *x, int vectors) {
  const vf zeros = load_splat(&how->zeros);
  vf y[4];
  UNROLL for (int j = 0; j < 4; j++) { y[j] = x[j < vectors ? j : vectors - 1]; }
#if LANES == 16
#define PACK(j) \
  _mm512_adds_epi16(_mm512_packs_epi32(_mm512_cvtps_epi32(y[j]), _mm512_cvtps_epi32(y[(j) + 1])), (__m512i)zeros)
  const vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const vu codes =
      (vu)_mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(PACK(0), PACK(vectors > 2 ? 2 : 0)));
#elif LANES == 8
  const __m256i halves =
      _mm256_adds_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(y[0]), _mm256_cvtps_epi32(y[1])), (__m256i)zeros);
  const vu codes = (vu)_mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves, halves), (__m256i)(vi){0, 4, 1, 5});
#elif defined(__x86_64__)
  const __m128i halves = _mm_adds_epi16(_mm_packs_epi32(_mm_cvtps_epi32(y[0]), _mm_cvtps_epi32(y[1])), (__m128i)zeros);
  const vu codes = (vu)_mm_packus_epi16(halves, halves);
#elif defined(__aarch64__)
#define PACK(j)                                                                                                       \
  vqaddq_s16(vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32((float32x4_t)y[j])), vcvtnq_s32_f32((float32x4_t)y[(j) + 1])), \
             (int16x8_t)zeros)
  const vu codes = (vu)vqmovun_high_s16(vqmovun_s16(PACK(0)), PACK(2));
#else
  vu codes;
  UNROLL for (int j = 0; j < 4; j++) {
    const vi whole = __builtin_convertvector(to_grid(y[j], how->last), vi);
    store_bytes((char *)&codes + j * LANES, (vf)(whole + (vi)zeros), LANES);
  }
#endif
#undef PACK
  return (vf)(codes ^ how->flips);
}

// Takes one row of sums, less their offsets, as far as the last rounding. `steps` is 0 or RESIDUAL_STEPS, with unsigned
// residuals.
INLINE void scale_row(const ing_cpu_requantizer *how, const ing_cpu_requantizing *job, unsigned steps, const vf *sums,
                      vf *x, int vectors, int64_t row, int64_t cols) {
  EACH_VECTOR {
    x[j] = fused(to_floats(sums[j]), load(job->scales + j * LANES), load(job->biases + j * LANES));
    if (steps) {
      const char *residual = job->residual.data + row * job->residual.pitch + j * LANES;
      x[j] = fused(to_floats(load_bytes(residual, LANES_OF(j, cols), false)), splat(how->residual_step),
                   fused(to_grid(x[j], how->first), splat(how->first.step), splat(how->residual_shift)));
    }
  }
}

INLINE bool adds_unsigned_residual(const ing_cpu_requantizer *how) {
  return how->steps == RESIDUAL_STEPS && !how->has_signed_residual;
}

// Takes a tile of sums to its codes. Where the output's rows follow one another, narrow ones share their packing.
INLINE void requantize_tile(const ing_cpu_requantizer *how, const ing_cpu_requantizing *job, unsigned steps,
                            vf sums[][PANEL_VECTORS], int height, int vectors, int64_t row, int64_t cols) {
  char *to = job->out.data + row * job->out.pitch;
  vf x[REGISTERS];
  if (vectors < PANEL_VECTORS && height > 1 && job->out.pitch == cols && cols == vectors * LANES) {
    int done = 0;
    UNROLL for (int i = 0; i < height; i++) {
      scale_row(how, job, steps, sums[i], x + i * vectors, vectors, row + i, vectors * LANES);
      UNROLL for (int turn = 0; turn < 2; turn++) {
        const int ready = (int)smaller((i + 1) * vectors - done, PANEL_VECTORS);
        if (ready == PANEL_VECTORS || (ready > 0 && i == height - 1)) {
          store_run(to + done * LANES, make_codes(how, x + done, ready), ready * LANES);
          done += ready;
        }
      }
    }
    return;
  }
  UNROLL for (int i = 0; i < height; i++) {
    scale_row(how, job, steps, sums[i], x, vectors, row + i, cols);
    store_run(to + i * job->out.pitch, make_codes(how, x, vectors), cols);
  }
}

// Asks for the lines that some rows will write and read. They may be in another core's cache, and rows lie too far
// apart for the processor to foresee them.
INLINE void claim_rows(const ing_cpu_requantizing *job, bool has_residual, int64_t row, int height, int64_t cols) {
  UNROLL for (int i = 0; i < height; i++) {
    const char *out = job->out.data + (row + i) * job->out.pitch + cols - 1;
#if LANES > 4
    __asm__("prefetchw %0" : : "m"(*out));
#else
    __builtin_prefetch(out, 1);
#endif
    if (has_residual) {
      __builtin_prefetch(job->residual.data + (row + i) * job->residual.pitch + cols - 1);
    }
  }
}

// What the sums of a panel start from: the column terms, less the offsets of the requantizer, if there is one.
INLINE void find_first_sums(const char *terms, const ing_cpu_requantizing *job, int vectors, int64_t cols, vf *first) {
  EACH_VECTOR {
    const vf offsets = job && job->offsets ? load_part(job->offsets + j * LANES, LANES_OF(j, cols)) : splat(0);
    first[j] = (vf)((vu)(terms ? load(terms + j * VECTOR_BYTES) : splat(0)) - (vu)offsets);
  }
}

// Hands a tile of sums to the requantizer if there is one, and else stores them.
INLINE void hand_over(const ing_cpu_requantizing *job, ing_cpu_block out, vf sums[][PANEL_VECTORS], int height,
                      int vectors, int64_t row, int64_t cols) {
  if (!job) {
    UNROLL for (int i = 0; i < height; i++) {
      EACH_VECTOR { store_part(out.data + (row + i) * out.pitch + j * VECTOR_BYTES, sums[i][j], LANES_OF(j, cols)); }
    }
    return;
  }
  vf done[REGISTERS];
  UNROLL for (int i = 0; i < height; i++) {
    EACH_VECTOR { done[i * vectors + j] = sums[i][j]; }
  }
  KERNEL(requantize_rows)(job, NULL, (ing_cpu_block){(char *)done, vectors * VECTOR_BYTES}, row, height, cols);
}
