// Reads and checks a node's attributes, and the axes that they name.
#include <string.h>

#include "ops/op.h"

const ing_onnx_attr *ing_attr(ing_op *op, const char *name, ing_onnx_attr_kind kind) {
  static const char *const kinds[] = {
      "",        "a float",          "an integer",         "a string",         "a tensor",
      "a graph", "a list of floats", "a list of integers", "a list of strings"};
  const ing_onnx_attr *attr = ing_onnx_find_attr(op->node, name);
  if (attr && attr->kind != kind) {
    ing_op_invalid(op, "attribute '%s' must be %s", name, kinds[kind]);
  }
  return attr;
}

const ing_onnx_attr *ing_attr_required(ing_op *op, const char *name, ing_onnx_attr_kind kind) {
  const ing_onnx_attr *attr = ing_attr(op, name, kind);
  if (!attr) {
    ing_op_invalid(op, "attribute '%s' is missing", name);
  }
  return attr;
}

int64_t ing_attr_int(ing_op *op, const char *name, int64_t otherwise) {
  const ing_onnx_attr *attr = ing_attr(op, name, ING_ATTR_INT);
  return attr ? attr->ints[0] : otherwise;
}

static int64_t check_size(ing_op *op, const char *name, int64_t value, int64_t min) {
  if (value < min || value > ING_ATTR_LIMIT) {
    ing_op_invalid(op, "attribute '%s' has the value %" PRId64 ", outside %" PRId64 "..%d", name, value, min,
                   ING_ATTR_LIMIT);
  }
  return value;
}

int64_t ing_attr_size(ing_op *op, const char *name, int64_t min, int64_t otherwise) {
  const ing_onnx_attr *attr = (otherwise < min ? ing_attr_required : ing_attr)(op, name, ING_ATTR_INT);
  return attr ? check_size(op, name, attr->ints[0], min) : otherwise;
}

float ing_attr_float(ing_op *op, const char *name, float otherwise) {
  const ing_onnx_attr *attr = ing_attr(op, name, ING_ATTR_FLOAT);
  return attr ? attr->floats[0] : otherwise;
}

ing_ints ing_attr_ints(ing_op *op, const char *name) {
  const ing_onnx_attr *attr = ing_attr(op, name, ING_ATTR_INTS);
  return attr ? (ing_ints){attr->count, attr->ints} : (ing_ints){0};
}

void ing_attr_sizes(ing_op *op, const char *name, int count, int64_t min, int64_t otherwise, int64_t *out_sizes) {
  const ing_ints given = ing_attr_ints(op, name);
  if (given.count > 0 || otherwise < min) {
    ing_op_expect_length(op, name, given.count, count);
  }
  for (int i = 0; i < count; i++) {
    out_sizes[i] = given.count > 0 ? check_size(op, name, given.items[i], min) : otherwise;
  }
}

ing_shape ing_attr_shape(ing_op *op, const char *name) {
  const ing_onnx_attr *attr = ing_attr_required(op, name, ING_ATTR_INTS);
  ing_shape shape = {0};
  for (int k = 0; k < attr->count; k++) {
    ing_push_dim(&shape, ing_op_dim(op, check_size(op, name, attr->ints[k], 0)));
  }
  return shape;
}

int ing_attr_choice(ing_op *op, const char *name, const char *const *choices) {
  const ing_onnx_attr *attr = ing_attr(op, name, ING_ATTR_STRING);
  if (!attr || attr->strings[0].size == 0) {
    return 0;
  }
  ing_text all = {.arena = op->graph->arena};
  for (int i = 0; choices[i]; i++) {
    if (strcmp(choices[i], attr->strings[0].data) == 0) {
      return i;
    }
    ing_text_add(&all, "%s%s", i > 0 ? ", " : "", choices[i]);
  }
  ing_op_invalid(op, "attribute '%s' is '%s', but must be one of: %s", name, attr->strings[0].data,
                 ing_text_string(&all));
}

ing_dtype ing_attr_dtype(ing_op *op, const char *name, ing_dtype otherwise) {
  const int code = (int)ing_attr_size(op, name, 0, otherwise ? 0 : -1);
  if (code == 0 && otherwise) {
    return otherwise;
  }
  if (!ing_dtype_is_valid(code) || code == ING_STRING) {
    ing_op_unsupported(op, "use a real number type", "attribute '%s' asks for element type %d", name, code);
  }
  return (ing_dtype)code;
}

int ing_attr_axis(ing_op *op, int64_t otherwise, int rank) {
  return ing_op_axis(op, ing_attr_int(op, "axis", otherwise), rank);
}

int ing_op_axis(ing_op *op, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    ing_op_invalid(op, "axis %" PRId64 " is out of range for a tensor of rank %d", axis, rank);
  }
  return (int)(axis < 0 ? axis + rank : axis);
}

uint32_t ing_op_axis_set(ing_op *op, ing_ints axes, int rank) {
  uint32_t set = 0;
  for (int i = 0; i < axes.count; i++) {
    set |= 1U << ing_op_axis(op, axes.items[i], rank);
  }
  return set;
}

ing_ints ing_op_axis_list(ing_op *op, ing_ints axes, int rank) {
  if (__builtin_popcount(ing_op_axis_set(op, axes, rank)) != axes.count) {
    ing_op_invalid(op, "an axis is named twice");
  }
  const int count = axes.count > 0 ? axes.count : rank;
  int64_t *items = ING_NEW(op->graph->arena, int64_t, count);
  for (int i = 0; i < count; i++) {
    items[i] = axes.count > 0 ? ing_op_axis(op, axes.items[i], rank) : i;
  }
  return (ing_ints){count, items};
}
