// Takes the integer sums of a quantised layer to its outputs in one pass. Every step rounds as it would on its own.
#include "cpu/kernels/parts.h"

#define GROUP PANEL_VECTORS
#define EACH UNROLL for (int j = 0; j < vectors; j++)

INLINE vf snap(vf x, ing_cpu_grid grid) {
  return at_most(at_least(round_to_even(x), splat(grid.low)), splat(grid.high)) * grid.step;
}

INLINE void store_quantized(const ing_cpu_requantizer *how, char *to, const vf *x, int vectors, int64_t count) {
  const vf low = splat(how->last.low), high = splat(how->last.high);
#if LANES == 16
  if (vectors == GROUP) {
    // Packing saturates, and so does the conversion of what is too far below zero.
    __m512i whole[GROUP];
    EACH { whole[j] = _mm512_cvtps_epi32(at_most(x[j], high)); }
    const __m512i zero = _mm512_set1_epi16((int16_t)how->zero);
    const __m512i left = _mm512_adds_epi16(_mm512_packs_epi32(whole[0], whole[1]), zero);
    const __m512i right = _mm512_adds_epi16(_mm512_packs_epi32(whole[2], whole[3]), zero);
    const __m512i bytes = how->dtype == ING_I8 ? _mm512_packs_epi16(left, right) : _mm512_packus_epi16(left, right);
    const vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    store(to, (vf)_mm512_permutexvar_epi32((__m512i)order, bytes));
    return;
  }
#endif
  EACH {
    const vi whole = __builtin_convertvector(round_to_even(at_most(at_least(x[j], low), high)), vi);
    store_bytes(to + j * LANES, (vf)(whole + how->zero), count);
  }
}

// Goes down `vectors` vectors of `count` lanes from `col` on.
INLINE void run_columns(const ing_cpu_requantizing *job, ing_cpu_block sums, int64_t row, int64_t rows, int64_t col,
                        int vectors, int64_t count, ing_cpu_middle middle) {
  const ing_cpu_requantizer how = *job->how;
  const int64_t first = job->col + col, pitch = job->pitch, residual_pitch = job->residual_pitch;
  vf offsets[GROUP], scales[GROUP], biases[GROUP], x[GROUP];
  EACH {
    offsets[j] = how.offsets ? load_part(how.offsets + first + j * LANES, count) : splat(0);
    scales[j] = load_part(how.scales + first + j * LANES, count);
    biases[j] = load_part(how.biases + first + j * LANES, count);
  }
  const char *from = sums.data + col * 4;
  const char *residual = middle == ING_CPU_ADDS_RESIDUAL ? job->residual + row * residual_pitch + col : NULL;
  char *to = job->data + row * pitch + col * (how.dtype == ING_F32 ? 4 : 1);
  for (int64_t i = 0; i < rows; i++, from += sums.pitch, to += pitch) {
    EACH {
      const vi sum = (vi)((vu)load_part(from + j * VECTOR_BYTES, count) - (vu)offsets[j]);
      x[j] = __builtin_convertvector(sum, vf) * scales[j] + biases[j];
      x[j] = middle == ING_CPU_NO_MIDDLE ? x[j] : snap(x[j], how.first);
      if (middle == ING_CPU_ADDS_RESIDUAL) {
        const vi bytes = (vi)load_bytes(residual + i * residual_pitch + j * LANES, count, how.has_signed_residual);
        x[j] += __builtin_convertvector(bytes - how.residual_zero, vf) * how.factor;
      } else if (middle == ING_CPU_GATES) {
        x[j] *= snap(x[j] * how.factor + how.shift, how.gate);
      }
    }
    if (how.dtype == ING_F32) {
      EACH { store_part(to + j * VECTOR_BYTES, snap(x[j], how.last), count); }
    } else {
      store_quantized(&how, to, x, vectors, count);
    }
  }
}

INLINE void run_rows(const ing_cpu_requantizing *job, ing_cpu_block sums, int64_t row, int64_t rows, int64_t cols,
                     ing_cpu_middle middle) {
  int64_t col = 0;
  for (; col + GROUP * LANES <= cols; col += GROUP * LANES) {
    run_columns(job, sums, row, rows, col, GROUP, LANES, middle);
  }
  for (; col < cols; col += LANES) {
    run_columns(job, sums, row, rows, col, 1, smaller(cols - col, LANES), middle);
  }
}

void KERNEL(requantize)(const ing_cpu_requantizing *job, char *sums, int64_t pitch, int64_t row, int64_t rows,
                        int64_t cols) {
  const ing_cpu_block block = {sums, pitch, 4};
  switch (job->how->middle) {
    case ING_CPU_NO_MIDDLE: run_rows(job, block, row, rows, cols, ING_CPU_NO_MIDDLE); break;
    case ING_CPU_ADDS_RESIDUAL: run_rows(job, block, row, rows, cols, ING_CPU_ADDS_RESIDUAL); break;
    case ING_CPU_GATES: run_rows(job, block, row, rows, cols, ING_CPU_GATES); break;
  }
}
