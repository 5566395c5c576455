// The public API's errors, element types, shapes and layouts.
#include "engine/types.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/status.h"
#include "ir/apply.h"

static_assert((int)INGOT_INTERNAL == ING_INTERNAL && (int)INGOT_INT2 == ING_I2 && INGOT_MAX_RANK == ING_MAX_RANK,
              "the public numbers are the internal ones");

const char *ingot_version(void) { return INGOT_BUILD_VERSION; }

ingot_code ingot_error_code(const ingot_error *error) { return (ingot_code)ing_status_code((ing_status)error); }
const char *ingot_error_message(const ingot_error *error) { return ing_status_message((ing_status)error); }
const char *ingot_error_remedy(const ingot_error *error) { return ing_status_remedy((ing_status)error); }
void ingot_error_free(ingot_error *error) { ing_status_free(error); }
void ingot_bytes_free(void *bytes) { ing_free(bytes); }

size_t ingot_dtype_size(ingot_dtype dtype) {
  if (dtype == INGOT_STRING) return sizeof(ingot_string);
  return ing_dtype_is_valid((int)dtype) ? ing_dtype_size((ing_dtype)dtype) : 0;
}

const char *ingot_dtype_name(ingot_dtype dtype) {
  return ing_dtype_is_valid((int)dtype) ? ing_dtype_name((ing_dtype)dtype) : "unknown";
}

ingot_error *ingot_convert(ingot_dtype to_type, void *to, ingot_dtype from_type, const void *from, size_t count) {
  if (!ingot_dtype_size(to_type) || !ingot_dtype_size(from_type) || to_type == INGOT_STRING ||
      from_type == INGOT_STRING) {
    return ing_error(ING_INVALID_ARGUMENT, "cannot convert %s to %s: both must be numbers", ingot_dtype_name(from_type),
                     ingot_dtype_name(to_type));
  }
  const ing_dtype source = (ing_dtype)from_type, target = (ing_dtype)to_type;
  const ing_expr *operand = &(ing_expr){.dtype = ing_compute_type(source)};
  const ing_expr cast = {.op = ING_X_CAST, .target = target, .arg_count = 1, .args = &operand};
  enum { BATCH = 256 };
  ing_scalar read[BATCH], converted[BATCH];
  for (size_t done = 0; done < count; done += BATCH) {
    const int64_t batch = count - done < BATCH ? (int64_t)(count - done) : BATCH;
    ing_read_elements(source, (const char *)from + done * ing_dtype_size(source), 1, read, batch);
    ing_apply(&cast, &(const ing_scalar *){read}, converted, batch);
    ing_write_elements(target, (char *)to + done * ing_dtype_size(target), converted, batch);
  }
  return ING_OK;
}

int64_t ingot_shape_count(const ingot_shape *shape) {
  if (shape->rank < 0 || shape->rank > INGOT_MAX_RANK) return -1;
  int64_t count = 1;
  bool is_empty = false;
  for (int i = 0; i < shape->rank; i++) {
    // Zeros are left out of the product, so that the strides of an empty tensor cannot overflow either.
    is_empty |= shape->dims[i] == 0;
    if (shape->dims[i] < 0 || (shape->dims[i] && __builtin_mul_overflow(count, shape->dims[i], &count))) return -1;
  }
  return is_empty ? 0 : count;
}

ing_shape_label ing_label_shape(const ingot_shape *shape) {
  if (shape->rank < 0 || shape->rank > INGOT_MAX_RANK) return (ing_shape_label){"[...]"};
  ing_shape_label label = {"["};
  size_t length = 1;
  for (int i = 0; i < shape->rank; i++) {
    char *end = label.chars + length;
    const size_t left = sizeof label.chars - length;
    const char *comma = i ? ", " : "";
    length += shape->dims[i] == -1 ? snprintf(end, left, "%s?", comma)
                                   : snprintf(end, left, "%s%" PRId64, comma, shape->dims[i]);
  }
  label.chars[length] = ']';
  return label;
}

bool ing_sizes_equal(const ingot_shape *a, const ingot_shape *b) {
  if (a->rank != b->rank) return false;
  for (int i = 0; i < a->rank; i++) {
    if (a->dims[i] != b->dims[i]) return false;
  }
  return true;
}

const ing_layout_info *ing_layout_describe(ingot_layout layout) {
  static const ing_layout_info layouts[] = {
      [INGOT_CHW] = {"chw", 0, 1},
      [INGOT_CHW2] = {"chw2", 2, 2},
      [INGOT_CHW4] = {"chw4", 2, 4},
      [INGOT_CHW16] = {"chw16", 2, 16},
      [INGOT_CHW32] = {"chw32", 2, 32},
      [INGOT_CDHW32] = {"cdhw32", 3, 32},
      [INGOT_HWC] = {"hwc", 2, .multiple = 1},
      [INGOT_HWC8] = {"hwc8", 2, .multiple = 8},
      [INGOT_HWC16] = {"hwc16", 2, .multiple = 16},
      [INGOT_DHWC] = {"dhwc", 3, .multiple = 1},
      [INGOT_DHWC8] = {"dhwc8", 3, .multiple = 8},
      [INGOT_DLA_LINEAR] = {"dla_linear", 2, 1, .row_bytes = 64},
      [INGOT_DLA_HWC4] = {"dla_hwc4", 2, .multiple = 4, .row_bytes = 64},
  };
  return (unsigned)layout < ING_COUNT_OF(layouts) ? &layouts[layout] : NULL;
}

int64_t ing_layout_block(ingot_layout layout, int64_t channels) {
  const ing_layout_info *info = ing_layout_describe(layout);
  if (info->block) return info->block;
  return channels == 0 || (layout == INGOT_DLA_HWC4 && channels == 1) ? 1 : ing_round_up(channels, info->multiple);
}

int64_t ing_layout_row_multiple(ingot_layout layout, ing_dtype dtype, int64_t channels) {
  const int64_t pixels =
      ing_layout_describe(layout)->row_bytes / ing_layout_block(layout, channels) / (int64_t)ing_dtype_size(dtype);
  return pixels > 1 ? pixels : 1;
}

size_t ing_layout_bytes(ingot_layout layout, ing_dtype dtype, const ingot_shape *shape) {
  int64_t count = ingot_shape_count(shape);
  if (count > 0 && count < INT64_MAX / 64 && layout != INGOT_CHW) {
    const int channel_axis = shape->rank - 1 - ing_layout_describe(layout)->spatial_rank;
    if (channel_axis < 0) return SIZE_MAX;
    const int64_t channels = shape->dims[channel_axis];
    ingot_shape padded = *shape;
    padded.dims[channel_axis] = ing_round_up(channels, ing_layout_block(layout, channels));
    padded.dims[shape->rank - 1] =
        ing_round_up(shape->dims[shape->rank - 1], ing_layout_row_multiple(layout, dtype, channels));
    count = ingot_shape_count(&padded);
  }
  return count < 0 || count >= INT64_MAX / 64 ? SIZE_MAX : (size_t)count * ing_dtype_size(dtype);
}

size_t ingot_tensor_bytes(const ingot_tensor_info *tensor, const ingot_shape *shape) {
  if (!ingot_dtype_size(tensor->dtype) || !ing_layout_describe(tensor->layout)) return SIZE_MAX;
  const size_t bytes = ing_layout_bytes(tensor->layout, (ing_dtype)tensor->dtype, shape);
  return tensor->dtype == INGOT_STRING && bytes != SIZE_MAX ? bytes / sizeof(int64_t) * sizeof(ingot_string) : bytes;
}

ingot_error *ingot_tensor_strides(const ingot_tensor_info *tensor, const ingot_shape *shape, ingot_shape *out_strides) {
  const ing_layout_info *layout = ing_layout_describe(tensor->layout);
  if (ingot_tensor_bytes(tensor, shape) == SIZE_MAX ||
      shape->rank < layout->spatial_rank + (tensor->layout != INGOT_CHW)) {
    return ing_error(ING_INVALID_ARGUMENT, "'%s' has no strides for the shape %s", tensor->name,
                     ing_label_shape(shape).chars);
  }
  const int channel_axis = tensor->layout == INGOT_CHW ? -1 : shape->rank - 1 - layout->spatial_rank;
  const int64_t channels = channel_axis < 0 ? 1 : shape->dims[channel_axis];
  const int64_t block = ing_layout_block(tensor->layout, channels);
  const int64_t row_multiple = ing_layout_row_multiple(tensor->layout, (ing_dtype)tensor->dtype, channels);
  out_strides->rank = shape->rank;
  uint64_t stride = block;
  for (int k = shape->rank - 1; k >= 0; k--) {
    out_strides->dims[k] = k == channel_axis && !layout->block ? 1 : (int64_t)stride;
    stride *= k == channel_axis ? ing_round_up(channels, block) / block
                                : ing_round_up(shape->dims[k], k == shape->rank - 1 ? row_multiple : 1);
  }
  return ING_OK;
}
