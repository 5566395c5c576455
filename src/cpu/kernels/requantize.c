// Takes the integer sums of a quantised layer from memory to its outputs, in one pass.
#include "cpu/kernels/requantize.h"

#include "cpu/kernels/functions.h"

#define HEIGHT 2  // rows that go through a step together, so that the test for the step costs little
#define COMMON_HEIGHT 4
#define EACH UNROLL for (int i = 0; i < HEIGHT; i++) EACH_VECTOR
#define TERM(terms) load_part((terms) + j * LANES, LANES_OF(j, cols))

INLINE void read_sums(ing_cpu_block sums, int64_t row, const vf *first, vf *x, int vectors, int64_t cols) {
  EACH_VECTOR {
    x[j] = (vf)((vu)load_part(sums.data + row * sums.pitch + j * VECTOR_BYTES, LANES_OF(j, cols)) + (vu)first[j]);
  }
}

// Takes the rows `at` from scaled sums to outputs.
INLINE void run_steps(const ing_cpu_requantizer *how, const ing_cpu_requantizing *job, vf x[][PANEL_VECTORS],
                      const int64_t *at, int vectors, int64_t cols) {
  const ing_cpu_block residual = job->residual;
#define STEP(step, value)     \
  if (how->steps & (step)) {  \
    EACH { x[i][j] = value; } \
  }
#define BYTES(is_signed) \
  read_residual(how, residual.data + at[i] * residual.pitch + j * LANES, LANES_OF(j, cols), is_signed)
  STEP(ING_CPU_SNAPS, to_grid(x[i][j], how->first) * how->first.step)
  STEP(ING_CPU_SHIFTS, x[i][j] + TERM(job->shifts))
  STEP(ING_CPU_APPLIES_GELU, vector_gelu(x[i][j]))
  STEP(ING_CPU_STRETCHES, x[i][j] * TERM(job->stretches))
  STEP(how->has_signed_residual ? ING_CPU_ADDS_BYTES : 0, fused(BYTES(true), splat(how->residual_step), x[i][j]))
  STEP(how->has_signed_residual ? 0 : ING_CPU_ADDS_BYTES, fused(BYTES(false), splat(how->residual_step), x[i][j]))
  STEP(ING_CPU_ADDS_FLOATS, x[i][j] + TERM((const float *)(residual.data + at[i] * residual.pitch)))
  STEP(ING_CPU_MULTIPLIES, x[i][j] * how->factor)
  STEP(ING_CPU_DIVIDES, x[i][j] / how->factor)
  STEP(ING_CPU_SNAPS_LAST, to_grid(x[i][j], how->last) * how->last.step)
  STEP(ING_CPU_CLAMPS, at_most(x[i][j], splat(how->last.high)))
  if (how->steps & ING_CPU_GIVES_HALVES) {
    EACH { store_halves(job->out.data + at[i] * job->out.pitch + j * VECTOR_BYTES / 2, x[i][j], LANES_OF(j, cols)); }
    return;
  }
  if (how->steps & ING_CPU_GIVES_FLOATS) {
    EACH { store_part(job->out.data + at[i] * job->out.pitch + j * VECTOR_BYTES, x[i][j], LANES_OF(j, cols)); }
    return;
  }
  UNROLL for (int i = 0; i < HEIGHT; i++) {
    store_run(job->out.data + at[i] * job->out.pitch, make_codes(how, x[i], vectors), cols);
  }
}

INLINE void run_common_rows(const ing_cpu_requantizing *requantizing, unsigned steps, const vf *first,
                            ing_cpu_block sums, int64_t row, int64_t rows, int vectors, int64_t cols) {
  COPY_REQUANTIZING(job, requantizing)
  vf x[COMMON_HEIGHT][PANEL_VECTORS];
  int64_t top = 0;
  for (; top + COMMON_HEIGHT <= rows; top += COMMON_HEIGHT) {
    UNROLL for (int i = 0; i < COMMON_HEIGHT; i++) { read_sums(sums, top + i, first, x[i], vectors, cols); }
    requantize_tile(job.how, &job, steps, x, COMMON_HEIGHT, vectors, row + top, cols);
  }
  for (; top < rows; top++) {
    read_sums(sums, top, first, x[0], vectors, cols);
    requantize_tile(job.how, &job, steps, x, 1, vectors, row + top, cols);
  }
}

INLINE void run_rows(const ing_cpu_requantizing *job, const int32_t *offsets, ing_cpu_block sums, int64_t row,
                     int64_t rows, int vectors, int64_t cols) {
  vf first[PANEL_VECTORS];
  EACH_VECTOR { first[j] = offsets ? (vf)(0 - (vu)TERM(offsets)) : splat(0); }
  if (job->how->steps == 0) {
    run_common_rows(job, 0, first, sums, row, rows, vectors, cols);
    return;
  }
  if (adds_unsigned_residual(job->how)) {
    run_common_rows(job, RESIDUAL_STEPS, first, sums, row, rows, vectors, cols);
    return;
  }
  COPY_REQUANTIZING(own, job)
  job = &own;
  for (int64_t top = 0; top < rows; top += HEIGHT) {
    vf x[HEIGHT][PANEL_VECTORS];
    int64_t at[HEIGHT];
    UNROLL for (int i = 0; i < HEIGHT; i++) {
      at[i] = row + smaller(top + i, rows - 1);  // the last row may be done twice
      read_sums(sums, at[i] - row, first, x[i], vectors, cols);
    }
    if (job->biases) {
      EACH { x[i][j] = fused(to_floats(x[i][j]), TERM(job->scales), TERM(job->biases)); }
    } else {
      EACH { x[i][j] = to_floats(x[i][j]) * TERM(job->scales); }
    }
    run_steps(job->how, job, x, at, vectors, cols);
  }
}

// For at most a panel of columns.
void KERNEL(requantize_rows)(const ing_cpu_requantizing *job, const int32_t *offsets, ing_cpu_block sums, int64_t row,
                             int64_t rows, int64_t cols) {
  WITH_VECTORS(cols, run_rows(job, offsets, sums, row, rows, vectors, cols))
}

void KERNEL(look_up_codes)(const ing_cpu_requantizing *job, int64_t rows, int64_t cols) {
  const ing_cpu_requantizer *how = job->how;
  if (how->second_table) {
    how->look_up(how->second_table, job->second, job->out, rows, cols);
  }
  if (how->table) {
    how->look_up(how->table, job->out, job->out, rows, cols);
  }
}

#define ADVANCE(pointer, count) ((pointer) = (pointer) ? (pointer) + (count) : NULL)

void KERNEL(requantize)(const ing_cpu_requantizing *job, ing_cpu_block sums, int64_t rows, int64_t cols) {
  const int64_t width = PANEL_VECTORS * LANES;
  ing_cpu_requantizing panel = *job;
  for (int64_t left = cols;; left -= width) {
    KERNEL(requantize_rows)(&panel, panel.offsets, sums, 0, rows, smaller(left, width));
    if (left <= width) {
      break;
    }
    sums.data += width * 4;
    panel.out.data += width * panel.out.step;
    panel.scales += width;
    ADVANCE(panel.residual.data, width * panel.residual.step);
    ADVANCE(panel.offsets, width);
    ADVANCE(panel.biases, width);
    ADVANCE(panel.shifts, width);
    ADVANCE(panel.stretches, width);
  }
  KERNEL(look_up_codes)(job, rows, cols);
}
