// Softmax of a few rows, straight to quantised values. Each pass goes through all the rows, so that one row's sum
// across its lanes overlaps with the next row's work.
#include "cpu/kernels/requantize.h"

#define LOWEST_POWER (-60)  // no quantiser tells this from less, and less would take slow steps through subnormals

void KERNEL(code_softmax)(const ing_cpu_row_coding *given, ing_cpu_block to, ing_cpu_block scores, int64_t rows,
                          int64_t cols) {
  const ing_cpu_row_coding coding = *given;
  const int64_t last = (cols - 1) / LANES * VECTOR_BYTES, rest = cols - last / 4;
  const vi is_wanted = first_lanes(rest);
  float peaks[ING_CPU_SOFTMAX_ROWS], factors[ING_CPU_SOFTMAX_ROWS];
  for (int64_t row = 0; row < rows; row++) {
    const char *x = scores.data + row * scores.pitch;
    vf peak = blend(is_wanted, load(x + last), splat(-INFINITY));
    for (int64_t at = 0; at < last; at += VECTOR_BYTES) {
      peak = at_least(peak, load(x + at));  // a NaN that this misses still reaches the sum
    }
    peaks[row] = fold_lanes(peak, at_least);
  }
  for (int64_t row = 0; row < rows; row++) {
    char *x = scores.data + row * scores.pitch;
    const float peak = peaks[row];
    vf sum = splat(0);
    for (int64_t at = 0; at <= last; at += VECTOR_BYTES) {
      const vf power = vector_exp2(at_least((load(x + at) - peak) * LOG2_E, splat(LOWEST_POWER)));
      store(x + at, power);
      sum += at < last ? power : blend(is_wanted, power, splat(0));
    }
    factors[row] = coding.factor / fold_lanes(sum, add);
  }
  for (int64_t row = 0; row < rows; row++) {
    const char *x = scores.data + row * scores.pitch;
    char *y = to.data + row * to.pitch;
    const float factor = factors[row];
    for (int64_t at = 0; at <= last; at += VECTOR_BYTES) {
      const vf value = isnan(factor) ? splat((float)coding.undefined) : to_grid(load(x + at) * factor, coding.grid);
      store_halves(y + at / 2, value, at < last ? LANES : rest);
    }
  }
}
