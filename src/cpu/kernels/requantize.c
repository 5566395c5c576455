// Takes the integer sums of a quantised layer to its outputs in one pass. Every step rounds as it would on its own.
#include "cpu/kernels/parts.h"

#define GROUP PANEL_VECTORS
#define MOST_ROWS 4
#define EACH_ROW UNROLL for (int i = 0; i < height; i++)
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

typedef struct column_terms {
  vf offsets[GROUP], scales[GROUP], biases[GROUP];
} column_terms;

// Each step goes through several rows before the next begins, since one row's steps would wait on one another.
INLINE void run_block(const ing_cpu_requantizer *how, const ing_cpu_requantizing *at, const column_terms *terms,
                      ing_cpu_block sums, int height, int vectors, int64_t count, ing_cpu_middle middle) {
  vf x[MOST_ROWS][GROUP];
  EACH_ROW EACH {
    const vi sum = (vi)((vu)load_part(sums.data + i * sums.pitch + j * VECTOR_BYTES, count) - (vu)terms->offsets[j]);
    x[i][j] = __builtin_convertvector(sum, vf) * terms->scales[j] + terms->biases[j];
  }
  if (middle == ING_CPU_ADDS_RESIDUAL) {
    const uint32_t flip = how->has_signed_residual ? 0x80 : 0;  // makes them unsigned, and 128 too large
    EACH_ROW EACH {
      const vu bytes = (vu)load_bytes(at->residual + i * at->residual_pitch + j * LANES, count, false) ^ flip;
      const vi residual = (vi)bytes - (how->residual_zero + (int32_t)flip);
      x[i][j] = snap(x[i][j], how->first) + __builtin_convertvector(residual, vf) * how->factor;
    }
  } else if (middle == ING_CPU_GATES) {
    EACH_ROW EACH { x[i][j] = snap(x[i][j], how->first); }
    EACH_ROW EACH { x[i][j] *= snap(x[i][j] * how->factor + how->shift, how->gate); }
  } else if (middle == ING_CPU_DEQUANTIZES && at->residual) {
    EACH_ROW EACH { x[i][j] += load_part(at->residual + i * at->residual_pitch + j * VECTOR_BYTES, count); }
  }
  if (middle == ING_CPU_DEQUANTIZES || how->dtype == ING_F32) {
    EACH_ROW EACH {
      store_part(at->data + i * at->pitch + j * VECTOR_BYTES,
                 middle == ING_CPU_DEQUANTIZES ? x[i][j] : snap(x[i][j], how->last), count);
    }
  } else {
    EACH_ROW { store_quantized(how, at->data + i * at->pitch, x[i], vectors, count); }
  }
}

INLINE void go_down(ing_cpu_requantizing *at, ing_cpu_block *sums, int64_t rows, ing_cpu_middle middle) {
  at->data += rows * at->pitch;
  if (middle == ING_CPU_ADDS_RESIDUAL || (middle == ING_CPU_DEQUANTIZES && at->residual)) {
    at->residual += rows * at->residual_pitch;
  }
  sums->data += rows * sums->pitch;
}

// Goes down `vectors` vectors of `count` lanes from `col` on.
INLINE void run_columns(const ing_cpu_requantizing *job, ing_cpu_block sums, int64_t row, int64_t rows, int64_t col,
                        int vectors, int64_t count, ing_cpu_middle middle) {
  const ing_cpu_requantizer how = *job->how;
  ing_cpu_requantizing at = *job;
  column_terms terms;
  EACH {
    terms.offsets[j] = at.offsets ? load_part(at.offsets + col + j * LANES, count) : splat(0);
    terms.scales[j] = load_part(at.scales + col + j * LANES, count);
    terms.biases[j] = at.biases ? load_part(at.biases + col + j * LANES, count) : splat(-0.0F);  // changes no bit
  }
  at.data += row * at.pitch + col * (how.dtype == ING_F32 ? 4 : 1);
  if (middle == ING_CPU_ADDS_RESIDUAL || (middle == ING_CPU_DEQUANTIZES && at.residual)) {
    at.residual += row * at.residual_pitch + col * (middle == ING_CPU_DEQUANTIZES ? 4 : 1);
  }
  sums.data += col * 4;
  const int height = vectors == 1 ? MOST_ROWS : 2;
  for (; rows >= height; rows -= height, go_down(&at, &sums, height, middle)) {
    run_block(&how, &at, &terms, sums, height, vectors, count, middle);
  }
  for (; rows > 0; rows--, go_down(&at, &sums, 1, middle)) {
    run_block(&how, &at, &terms, sums, 1, vectors, count, middle);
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
    case ING_CPU_DEQUANTIZES: run_rows(job, block, row, rows, cols, ING_CPU_DEQUANTIZES); break;
  }
  if (job->how->ends_in_gelu) {
    KERNEL(activate)
    (&(ing_cpu_output){.activation = ING_CPU_GELU}, job->data + row * job->pitch, job->pitch, rows, cols);
  }
}
