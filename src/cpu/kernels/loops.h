// Makes element-wise kernels out of functions of vectors.
#pragma once

#include "cpu/kernels/parts.h"

INLINE void map_unary(ing_cpu_block out, ing_cpu_block in, int64_t rows, int64_t cols, vf (*function)(vf, float),
                      float parameter) {
  for (int64_t r = 0; r < rows; r++) {
    float *y = (float *)(out.data + r * out.pitch);
    const float *x = (const float *)(in.data + r * in.pitch);
    int64_t c = 0;
    for (; c + LANES <= cols; c += LANES) {
      store(y + c, function(load(x + c), parameter));
    }
    if (c < cols) {
      store_part(y + c, function(load_part(x + c, cols - c), parameter), cols - c);
    }
  }
}

#define UNARY(name, result)                                                         \
  INLINE vf name##_of(vf x, float parameter) {                                      \
    (void)parameter;                                                                \
    return result;                                                                  \
  }                                                                                 \
  static void name##_f32(const ing_cpu_block *blocks, int64_t rows, int64_t cols) { \
    map_unary(blocks[0], blocks[1], rows, cols, name##_of, 0);                      \
  }

// `count` lanes of an operand from column c on, or its one value in every lane.
INLINE vf operand(const char *row, bool varies, int64_t c, int64_t count) {
  if (varies) {
    return count == LANES ? load(row + c * 4) : load_part(row + c * 4, count);
  }
  return load_splat(row);
}
