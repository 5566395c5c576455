// Moves elements between row-major order and the layouts that an engine's inputs and outputs may have.
#include <string.h>

#include "tensors.h"

// Every layout is [outer][groups][rows][row_pitch][lanes], where channel c is lane c % lanes of group c / lanes.
typedef struct geometry {
  size_t outer, channels, rows, width;
  size_t lanes, row_pitch;
} geometry;

static size_t round_up(size_t size, size_t multiple) { return (size + multiple - 1) / multiple * multiple; }

static size_t lanes_of(ingot_layout layout, size_t channels) {
  switch (layout) {
    case INGOT_CHW2: return 2;
    case INGOT_CHW4: return 4;
    case INGOT_CHW16: return 16;
    case INGOT_CHW32:
    case INGOT_CDHW32: return 32;
    case INGOT_HWC:
    case INGOT_DHWC: return channels;
    case INGOT_HWC8:
    case INGOT_DHWC8: return round_up(channels, 8);
    case INGOT_HWC16: return round_up(channels, 16);
    case INGOT_DLA_HWC4: return channels == 1 ? 1 : 4;
    default: return 1;
  }
}

static geometry geometry_of(const ingot_tensor_info *info, const ingot_shape *shape) {
  const bool has_depth = info->layout == INGOT_CDHW32 || info->layout == INGOT_DHWC || info->layout == INGOT_DHWC8;
  const int channel_axis = shape->rank - (has_depth ? 4 : 3);
  geometry g = {1, 1, 1, 1};
  for (int axis = 0; axis < shape->rank; axis++) {
    size_t *size = axis < channel_axis      ? &g.outer
                   : axis == channel_axis   ? &g.channels
                   : axis < shape->rank - 1 ? &g.rows
                                            : &g.width;
    *size *= (size_t)shape->dims[axis];
  }
  g.lanes = lanes_of(info->layout, g.channels);
  const bool pads_rows = info->layout == INGOT_DLA_LINEAR || info->layout == INGOT_DLA_HWC4;
  g.row_pitch = pads_rows ? round_up(g.width, 64 / g.lanes / ingot_dtype_size(info->dtype)) : g.width;
  return g;
}

static void transfer(const ingot_tensor_info *info, const ingot_value *value, char *packed, bool packs) {
  char *plain = (char *)value->data;
  if (value_count(value) == 0) return;
  if (info->layout == INGOT_CHW) {
    memcpy(packs ? packed : plain, packs ? plain : packed, value_bytes(value));
    return;
  }
  const geometry g = geometry_of(info, &value->shape);
  const size_t size = ingot_dtype_size(info->dtype);
  const size_t groups = round_up(g.channels, g.lanes) / g.lanes;
  for (size_t plane = 0; plane < g.outer * g.channels; plane++) {
    const size_t channel = plane % g.channels;
    const size_t group = plane / g.channels * groups + channel / g.lanes;
    for (size_t row = 0; row < g.rows; row++) {
      char *at = packed + ((group * g.rows + row) * g.row_pitch * g.lanes + channel % g.lanes) * size;
      for (size_t x = 0; x < g.width; x++, at += g.lanes * size, plain += size) {
        memcpy(packs ? at : plain, packs ? plain : at, size);
      }
    }
  }
}

void pack_layout(const ingot_tensor_info *info, const ingot_value *value, void *packed) {
  transfer(info, value, packed, true);
}

ingot_value unpack_layout(const ingot_tensor_info *info, const ingot_shape *shape, const void *packed) {
  const ingot_value value = new_value(info->dtype, shape);
  transfer(info, &value, (char *)packed, false);
  return value;
}
