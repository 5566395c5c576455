// Measures how far one tensor is from another.
#include <math.h>

#include "base/status.h"
#include "engine/types.h"
#include "ingot_tools.h"

enum { BLOCK = 512 };

static ingot_error *widen(const ingot_value *value, size_t first, size_t count, double *out) {
  const char *start = (const char *)value->data + first * ingot_dtype_size(value->dtype);
  return ingot_convert(INGOT_FLOAT64, out, value->dtype, start, count);
}

// Past 2^53, distinct integers may be the same double.
static bool integers_differ(const ingot_value *a, const ingot_value *b, size_t index) {
  const bool is_wide = a->dtype == b->dtype && (a->dtype == INGOT_INT64 || a->dtype == INGOT_UINT64);
  return is_wide && ((const uint64_t *)a->data)[index] != ((const uint64_t *)b->data)[index];
}

ingot_error *ingot_compare(const ingot_value *got, const ingot_value *expected, double absolute_tolerance,
                           double relative_tolerance, ingot_difference *out_difference) {
  if (!ing_sizes_equal(&got->shape, &expected->shape)) {
    return ing_error(ING_INVALID_ARGUMENT, "the shape is %s, but %s was expected", ing_label_shape(&got->shape).chars,
                     ing_label_shape(&expected->shape).chars);
  }
  ingot_difference result = {0};
  double error_squares = 0, got_squares = 0, expected_squares = 0, products = 0;
  const int64_t total = ingot_shape_count(&got->shape);
  for (int64_t first = 0; first < total; first += BLOCK) {
    const size_t count = (size_t)(total - first < BLOCK ? total - first : BLOCK);
    double a[BLOCK], b[BLOCK];
    ING_TRY(widen(got, (size_t)first, count, a));
    ING_TRY(widen(expected, (size_t)first, count, b));
    for (size_t i = 0; i < count; i++) {
      if (!isfinite(a[i]) || !isfinite(b[i])) {
        result.not_finite += a[i] != b[i] && !(isnan(a[i]) && isnan(b[i]));
        continue;
      }
      const double error = fmax(fabs(a[i] - b[i]), integers_differ(got, expected, (size_t)first + i));
      result.largest = fmax(result.largest, error);
      result.outside += error > absolute_tolerance && error > relative_tolerance * fabs(b[i]);
      error_squares += error * error;
      got_squares += a[i] * a[i];
      expected_squares += b[i] * b[i];
      products += a[i] * b[i];
    }
  }
  result.outside += result.not_finite;
  result.relative = error_squares > 0 ? sqrt(error_squares / expected_squares) : 0;
  result.cosine = error_squares == 0 ? 1 : products == 0 ? 0 : products / sqrt(got_squares) / sqrt(expected_squares);
  *out_difference = result;
  return ING_OK;
}
