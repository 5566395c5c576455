// Softmax of a few rows, straight to quantised values. Each pass goes through all the rows, so that one row's sum
// across its lanes overlaps with the next row's work.
#include "cpu/kernels/requantize.h"

#define LOWEST_POWER (-60)  // no quantiser tells this from less, and less would take slow steps through subnormals

INLINE vf read_scores(ing_cpu_block scores, int64_t row, int64_t col, int64_t count, bool are_bytes) {
  const char *from = scores.data + row * scores.pitch;
  if (are_bytes) {
    return to_floats(load_bytes(from + col, count, false));
  }
  return count == LANES ? load(from + col * 4) : load_part(from + col * 4, count);
}

// Leaves the powers in `spare`, and each row's sum of them in `sums`.
INLINE void exponentiate(ing_cpu_block scores, float step, ing_cpu_block spare, float *sums, int64_t rows, int64_t cols,
                         bool are_bytes) {
  const int64_t last = (cols - 1) / LANES * LANES, rest = cols - last;
  const vi is_wanted = first_lanes(rest);
  float peaks[ING_CPU_SOFTMAX_ROWS];
  for (int64_t row = 0; row < rows; row++) {
    vf peak = blend(is_wanted, read_scores(scores, row, last, rest, are_bytes), splat(-INFINITY));
    for (int64_t col = 0; col < last; col += LANES) {
      peak = at_least(peak, read_scores(scores, row, col, LANES, are_bytes));  // a NaN that this misses reaches the sum
    }
    peaks[row] = fold_lanes(peak, at_least);
  }
  for (int64_t row = 0; row < rows; row++) {
    char *powers = spare.data + row * spare.pitch;
    const float peak = peaks[row], factor = step * LOG2_E;
#define POWER(col, count) \
  vector_exp2(at_least((read_scores(scores, row, col, count, are_bytes) - peak) * factor, splat(LOWEST_POWER)))
    vf sum = blend(is_wanted, POWER(last, rest), splat(0));
    store(powers + last * 4, sum);
    for (int64_t col = 0; col < last; col += LANES) {
      const vf power = POWER(col, LANES);
      store(powers + col * 4, power);
      sum += power;
    }
    sums[row] = fold_lanes(sum, add);
  }
}

void KERNEL(code_softmax)(const ing_cpu_row_coding *given, ing_cpu_block to, ing_cpu_block scores, ing_cpu_block spare,
                          int64_t rows, int64_t cols) {
  const ing_cpu_row_coding coding = *given;
  float sums[ING_CPU_SOFTMAX_ROWS];
  if (scores.step == 1) {
    exponentiate(scores, coding.step, spare, sums, rows, cols, true);
  } else {
    exponentiate(scores, 1, spare, sums, rows, cols, false);
  }
  for (int64_t row = 0; row < rows; row++) {
    const char *powers = spare.data + row * spare.pitch;
    char *y = to.data + row * to.pitch;
    const float factor = coding.factor / sums[row];
    int64_t col = 0;
    for (; !isnan(factor) && col + LANES <= cols; col += LANES) {
      store_halves(y + col * 2, to_grid(load(powers + col * 4) * factor, coding.grid), LANES);
    }
    for (; col < cols; col += LANES) {
      const vf value =
          isnan(factor) ? splat((float)coding.undefined) : to_grid(load(powers + col * 4) * factor, coding.grid);
      store_halves(y + col * 2, value, smaller(cols - col, LANES));
    }
  }
}
