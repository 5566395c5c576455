// Products with very few columns or very few rows, where tiles would leave most lanes idle or not repay their packing.
#include "cpu/kernels/parts.h"

#define HEIGHT 4

INLINE vf add_halves(vf a, vf b) { return zip_low(a, b) + zip_high(a, b); }

// Lane i * LANES / 4 of the result is the sum of the lanes of x[i].
INLINE vf add_across(const vf x[HEIGHT]) {
  vf sums = add_halves(add_halves(x[0], x[2]), add_halves(x[1], x[3]));
  UNROLL for (int width = HEIGHT; width < LANES; width *= 2) { sums = add_halves(sums, sums); }
  return sums;
}

INLINE void add_dots(const ing_cpu_gemm *gemm, const char *const *a, int64_t k, const char *b, int64_t count,
                     vf sums[][HEIGHT], int cols) {
  vf x[HEIGHT];
  UNROLL for (int i = 0; i < HEIGHT; i++) { x[i] = load_part(a[i] + k, count); }
  UNROLL for (int j = 0; j < cols; j++) {
    const vf weights = load_part(b + j * gemm->b_pitch, count);
    UNROLL for (int i = 0; i < HEIGHT; i++) { sums[j][i] = fused(x[i], weights, sums[j][i]); }
  }
}

INLINE void multiply_dots(const ing_cpu_gemm *gemm, int cols) {
  const ing_cpu_output out = gemm->out;
  const int64_t whole = gemm->depth / LANES * VECTOR_BYTES, rest = gemm->depth % LANES;
  for (int64_t row = 0; row < gemm->rows; row += HEIGHT) {
    const int64_t height = smaller(gemm->rows - row, HEIGHT);
    const char *a[HEIGHT], *b = gemm->b;
    vf sums[ING_CPU_DOT_COLUMNS][HEIGHT] = {{{0}}};
    ing_cpu_take_turn(gemm->fetcher);
    UNROLL for (int i = 0; i < HEIGHT; i++) { a[i] = gemm->a + gemm->row_offsets[row + smaller(i, height - 1)]; }
    for (int64_t segment = 0; segment < gemm->segments; segment++, b += gemm->depth * 4) {
      const int64_t first = gemm->segment_offsets[segment];
      for (int64_t k = 0; k < whole; k += VECTOR_BYTES) {
        add_dots(gemm, a, first + k, b + k, LANES, sums, cols);
      }
      if (rest) {
        add_dots(gemm, a, first + whole, b + whole, rest, sums, cols);
      }
    }
    UNROLL for (int j = 0; j < cols; j++) {
      const vf totals = add_across(sums[j]);
      for (int64_t i = 0; i < height; i++) {
        float *y = (float *)(out.data + (row + i) * out.pitch) + j;
        *y = totals[i * (LANES / HEIGHT)] + (gemm->resumes ? *y : 0);
      }
    }
  }
}

// Does the output's work on sums that are already in it.
static void finish_in_place(const ing_cpu_gemm *gemm) {
  const ing_cpu_output out = gemm->out;
  for (int64_t row = 0; (out.bias || out.residual || out.clamps || out.activation) && row < gemm->rows; row++) {
    for (int64_t col = 0; col < gemm->cols; col += LANES) {
      const int64_t count = smaller(gemm->cols - col, LANES);
      vf sums = load_part(out.data + row * out.pitch + col * 4, count);
      finish(&out, &sums, 1, 1, row, col, count);
    }
  }
}

void KERNEL(dot_gemm)(const ing_cpu_gemm *gemm) {
  switch (gemm->cols) {
    case 1: multiply_dots(gemm, 1); break;
    case 2: multiply_dots(gemm, 2); break;
    case 3: multiply_dots(gemm, 3); break;
    default: multiply_dots(gemm, ING_CPU_DOT_COLUMNS); break;
  }
  finish_in_place(gemm);
}

// Adds some rows of b to the sums, in order, so that the bits are those that a tile gives.
INLINE void add_rows(const ing_cpu_gemm *gemm, const char *a, int64_t k, int depth, char *y) {
  const char *b = gemm->b + k * gemm->b_pitch;
  const int64_t pitch = gemm->b_pitch, cols = gemm->cols;
  vf x[2 * HEIGHT];
  UNROLL for (int i = 0; i < depth; i++) { x[i] = load_splat(a + (k + i) * 4); }
  for (int64_t col = 0; col < cols; col += LANES) {
    const int64_t count = smaller(cols - col, LANES);
    vf sum = load_part(y + col * 4, count);
    UNROLL for (int i = 0; i < depth; i++) { sum = fused(x[i], load_part(b + i * pitch + col * 4, count), sum); }
    store_part(y + col * 4, sum, count);
  }
}

void KERNEL(unpacked_gemm)(const ing_cpu_gemm *gemm) {
  for (int64_t row = 0; row < gemm->rows; row++) {
    const char *a = gemm->a + gemm->row_offsets[row];
    char *y = gemm->out.data + row * gemm->out.pitch;
    memset(y, 0, gemm->resumes ? 0 : (size_t)gemm->cols * 4);
    int64_t k = 0;
    for (; k + 2 * HEIGHT <= gemm->depth; k += 2 * HEIGHT) {
      add_rows(gemm, a, k, 2 * HEIGHT, y);
    }
    for (; k < gemm->depth; k++) {
      add_rows(gemm, a, k, 1, y);
    }
  }
  finish_in_place(gemm);
}
