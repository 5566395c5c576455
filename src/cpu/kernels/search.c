// Searches among ING_F32 values: for the position of a maximum, for values that pass a bar, and for overlapping boxes.
#include <math.h>

#include "cpu/kernels/parts.h"

// A NaN beats every number, and the first of equals stays.
INLINE vi beats(vf x, vf record, bool wants_maximum) {
  const vi is_number = magnitude(record) <= INFINITY;
  return ~(wants_maximum ? x <= record : x >= record) & is_number;
}

static void search_row(const char *x, int64_t count, bool wants_maximum, float *record, int64_t *found, int64_t first) {
  float best = *record;
  const ing_cpu_block blocks[] = {{(char *)&best, 0, 0}, {(char *)x, count * 4, 4}};
  KERNEL(find_fold)(wants_maximum ? ING_REDUCE_MAX : ING_REDUCE_MIN, ING_F32)(blocks, 1, count);
  if (!beats(splat(best), splat(*record), wants_maximum)[0]) {
    return;
  }
  unsigned lanes = 0;
  int64_t at = -LANES;
  while (!lanes) {
    at += LANES;
    lanes = lane_bits(~beats(splat(best), load_part(x + at * 4, smaller(count - at, LANES)), wants_maximum));
  }
  *record = best;
  *found = first + at + __builtin_ctz(lanes);
}

static void search_columns(ing_cpu_block x, int64_t rows, int64_t count, bool wants_maximum, char *records,
                           int64_t *found, int64_t first) {
  vf record = load_part(records, count);
  vi winner = (vi){0} - 1;
  for (int64_t r = 0; r < rows; r++) {
    const vf value = load_part(x.data + r * x.pitch, count);
    const vi wins = beats(value, record, wants_maximum);
    record = blend(wins, value, record);
    winner = (wins & (int32_t)r) | (~wins & winner);
  }
  store_part(records, record, count);
  for (int64_t c = 0; c < count; c++) {
    found[c] = winner[c] < 0 ? found[c] : first + winner[c];
  }
}

void KERNEL(search)(const ing_cpu_block *blocks, int64_t rows, int64_t cols, bool wants_maximum, int64_t first) {
  const ing_cpu_block found = blocks[0], best = blocks[1], x = blocks[2];
  for (int64_t r = 0; !found.step && r < rows; r++) {
    search_row(x.data + r * x.pitch, cols, wants_maximum, (float *)(best.data + r * best.pitch),
               (int64_t *)(found.data + r * found.pitch), first);
  }
  for (int64_t c = 0; found.step && c < cols; c += LANES) {
    search_columns((ing_cpu_block){x.data + c * 4, x.pitch}, rows, smaller(cols - c, LANES), wants_maximum,
                   best.data + c * 4, (int64_t *)found.data + c, first);
  }
}

int64_t KERNEL(sift)(const char *x, int64_t count, float bar, bool wants_large, int32_t *positions) {
  int64_t kept = 0;
  for (int64_t at = 0; at < count; at += LANES) {
    const int64_t some = smaller(count - at, LANES);
    const vf value = load_part(x + at * 4, some);
    const vi passes = ~(wants_large ? value < bar : value > bar) & first_lanes(some);
    for (unsigned lanes = lane_bits(passes); lanes; lanes &= lanes - 1) {
      positions[kept++] = (int32_t)at + __builtin_ctz(lanes);
    }
  }
  return kept;
}

bool KERNEL(overlaps)(const float *others, int64_t pitch, int64_t count, const float *box, float limit) {
  const float area = (box[2] - box[0]) * (box[3] - box[1]);
  for (int64_t at = 0; at < count; at += LANES) {
    const int64_t some = smaller(count - at, LANES);
    vf other[4];
    UNROLL for (int k = 0; k < 4; k++) { other[k] = load_part(others + k * pitch + at, some); }
    // A NaN that these lose still reaches the ratio through the areas.
    const vf height = at_most(other[2], splat(box[2])) - at_least(other[0], splat(box[0]));
    const vf width = at_most(other[3], splat(box[3])) - at_least(other[1], splat(box[1]));
    const vf areas = (other[2] - other[0]) * (other[3] - other[1]) + area, common = height * width;
    if (lane_bits((height > 0) & (width > 0) & (common / (areas - common) > limit) & first_lanes(some))) {
      return true;
    }
  }
  return false;
}
