// Moves elements on the host between row-major order and the layouts that an engine's inputs and outputs may have.
#include <string.h>

#include "engine/types.h"
#include "ingot_tools.h"

static size_t product(const ingot_shape *shape, int first, int end) {
  size_t count = 1;
  for (int axis = first; axis < end; axis++) count *= (size_t)shape->dims[axis];
  return count;
}

static size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }

static void transfer(const ingot_tensor_info *tensor, const ingot_shape *shape, char *plain, char *packed, bool packs) {
  const size_t size = ingot_dtype_size(tensor->dtype);
  const size_t bytes = product(shape, 0, shape->rank) * size;
  if (bytes == 0) return;
  if (tensor->layout == INGOT_CHW) {
    memcpy(packs ? packed : plain, packs ? plain : packed, bytes);
    return;
  }
  const int channel_axis = shape->rank - 1 - ing_layout_describe(tensor->layout)->spatial_rank;
  const size_t channels = (size_t)shape->dims[channel_axis];
  const size_t rows = product(shape, channel_axis + 1, shape->rank - 1);
  const size_t width = (size_t)shape->dims[shape->rank - 1];
  const size_t block = (size_t)ing_layout_block(tensor->layout, (int64_t)channels);
  const size_t multiple = (size_t)ing_layout_row_multiple(tensor->layout, (ing_dtype)tensor->dtype, (int64_t)channels);
  const size_t row_pitch = ceil_div(width, multiple) * multiple * block;
  for (size_t plane = 0; plane < product(shape, 0, channel_axis + 1); plane++) {
    const size_t channel = plane % channels;
    const size_t group = plane / channels * ceil_div(channels, block) + channel / block;
    for (size_t row = 0; row < rows; row++) {
      char *at = packed + ((group * rows + row) * row_pitch + channel % block) * size;
      for (size_t x = 0; x < width; x++, at += block * size, plain += size) {
        memcpy(packs ? at : plain, packs ? plain : at, size);
      }
    }
  }
}

void ingot_layout_pack(const ingot_tensor_info *tensor, const ingot_shape *shape, void *packed, const void *plain) {
  transfer(tensor, shape, (char *)plain, packed, true);
}

void ingot_layout_unpack(const ingot_tensor_info *tensor, const ingot_shape *shape, void *plain, const void *packed) {
  transfer(tensor, shape, plain, (char *)packed, false);
}
