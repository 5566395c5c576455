// Sums, maxima and minima of ING_F32 blocks, sums of ING_I32 ones, and the heart of a softmax.
#include <float.h>

#include "cpu/kernels/functions.h"
#include "cpu/kernels/parts.h"

// Combines `count` vectors, `distance` apart, in four chains: that hides the latency, and halves a sum's error. A
// maximum tests its first operand for NaN, which need not wait for the chain.
INLINE vf fold_vectors(const char *x, int64_t distance, int64_t count, int64_t lanes, vf (*combine)(vf, vf),
                       float identity) {
  vf chains[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    UNROLL for (int j = 0; j < 4; j++) { chains[j] = combine(load_part(x + (i + j) * distance, lanes), chains[j]); }
  }
  for (; i < count; i++) {
    chains[0] = combine(load_part(x + i * distance, lanes), chains[0]);
  }
  return combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
}

INLINE float fold_line(const char *x, int64_t count, float start, vf (*combine)(vf, vf), float identity) {
  const int64_t whole = count / LANES, rest = count % LANES;
  const vf tail = blend(first_lanes(rest), load_part(x + whole * VECTOR_BYTES, rest), splat(identity));
  const vf lanes = combine(fold_vectors(x, VECTOR_BYTES, whole, LANES, combine, identity), tail);
  return combine(splat(start), splat(fold_lanes(lanes, combine)))[0];
}

INLINE void fold(const ing_cpu_block *blocks, int64_t rows, int64_t cols, vf (*combine)(vf, vf), float identity) {
  const ing_cpu_block into = blocks[0], x = blocks[1];
  if (into.step == 0 && into.pitch == 0 && x.pitch == cols * 4) {
    *(float *)into.data = fold_line(x.data, rows * cols, *(float *)into.data, combine, identity);
    return;
  }
  if (into.step == 0) {
    for (int64_t r = 0; r < rows; r++) {
      float *total = (float *)(into.data + r * into.pitch);
      *total = fold_line(x.data + r * x.pitch, cols, *total, combine, identity);
    }
    return;
  }
  for (int64_t c = 0; c < cols; c += LANES) {
    const int64_t count = smaller(cols - c, LANES);
    const vf column = fold_vectors(x.data + c * 4, x.pitch, rows, count, combine, identity);
    store_part(into.data + c * 4, combine(load_part(into.data + c * 4, count), column), count);
  }
}

INLINE vf add_integers(vf a, vf b) { return (vf)((vu)a + (vu)b); }

static void fold_sum(const ing_cpu_block *blocks, int64_t rows, int64_t cols) { fold(blocks, rows, cols, add, 0); }

static void fold_max(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  fold(blocks, rows, cols, maximum, -INFINITY);
}

static void fold_min(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  fold(blocks, rows, cols, minimum, INFINITY);
}

static void fold_sum_i32(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  fold(blocks, rows, cols, add_integers, 0);
}

ing_cpu_op *KERNEL(find_fold)(ing_reducer reducer, ing_dtype dtype) {
  static ing_cpu_op *const folds[ING_REDUCE_REPLACE + 1] = {
      [ING_REDUCE_SUM] = fold_sum, [ING_REDUCE_MAX] = fold_max, [ING_REDUCE_MIN] = fold_min};
  return dtype == ING_F32 ? folds[reducer] : dtype == ING_I32 && reducer == ING_REDUCE_SUM ? fold_sum_i32 : NULL;
}

INLINE vf larger_bits(vf a, vf b) { return blend((vi)a > (vi)b, a, b); }

bool KERNEL(has_wild_value)(const char *vectors, int64_t bytes) {
  vf largest = splat(0);  // as integers, NaNs are larger still than infinity
  for (int64_t at = 0; at < bytes; at += VECTOR_BYTES) {
    largest = larger_bits(largest, magnitude(load(vectors + at)));
  }
  const float size = fold_lanes(largest, larger_bits);
  return !(size * size < ING_CPU_WILD_SQUARE);
}

float KERNEL(exponentiate)(float *x, int64_t count) {
  // A NaN that the maximum misses still reaches the sum.
  const float peak = fold_line((const char *)x, count, -FLT_MAX, at_least, -INFINITY);
  vf sum = splat(0);
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    const vf y = vector_exp2((load(x + i) - peak) * LOG2_E);
    store(x + i, y);
    sum += y;
  }
  if (i < count) {
    const vf y = vector_exp2((load_part(x + i, count - i) - peak) * LOG2_E);
    store_part(x + i, y, count - i);
    sum += blend(first_lanes(count - i), y, splat(0));
  }
  return fold_lanes(sum, add);
}
