// Helpers for the public API's shapes and layouts.
#pragma once

#include "base/dtype.h"
#include "ingot.h"

// A shape for a message: "[1, 3, ?]".
typedef struct ing_shape_label {
  char chars[INGOT_MAX_RANK * 22 + 4];
} ing_shape_label;

ing_shape_label ing_label_shape(const ingot_shape *shape);
bool ing_sizes_equal(const ingot_shape *a, const ingot_shape *b);

// A layout splits the channels into blocks, which lie innermost: [N..., C / block, spatial..., block].
typedef struct ing_layout_info {
  const char *name;
  int spatial_rank;
  int block;      // 0: one block holds all the channels, rounded up to `multiple`
  int multiple;   //
  int row_bytes;  // the last spatial axis is padded so that its rows fill whole multiples of this; or 0
} ing_layout_info;

// NULL for a number that is no layout.
const ing_layout_info *ing_layout_describe(ingot_layout layout);
// The channels in a block, and what the last spatial axis is rounded up to, for a tensor with this many channels.
int64_t ing_layout_block(ingot_layout layout, int64_t channels);
int64_t ing_layout_row_multiple(ingot_layout layout, ing_dtype dtype, int64_t channels);
// Padding included; SIZE_MAX if the shape is unknown or too large.
size_t ing_layout_bytes(ingot_layout layout, ing_dtype dtype, const ingot_shape *shape);
