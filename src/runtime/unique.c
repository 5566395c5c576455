// Unique for strings that are to be sorted, in the order of their bytes.
#include <stdlib.h>
#include <string.h>

#include "runtime/host_ops.h"

// The input as [outer, count, inner]. A slice is one position along the middle axis.
typedef struct slices {
  const ingot_string *strings;
  int64_t outer, count, inner;
} slices;

static ingot_string element_of(const slices *x, int64_t slice, int64_t index) {
  return x->strings[(index / x->inner * x->count + slice) * x->inner + index % x->inner];
}

static int compare_slices(const slices *x, int64_t left, int64_t right) {
  for (int64_t i = 0; i < x->outer * x->inner; i++) {
    const ingot_string a = element_of(x, left, i), b = element_of(x, right, i);
    const int order = memcmp(a.chars, b.chars, a.size < b.size ? a.size : b.size);
    if (order || a.size != b.size) return order ? order : a.size < b.size ? -1 : 1;
  }
  return 0;
}

static int by_content_then_position(const void *left, const void *right, void *x) {
  const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
  const int order = compare_slices(x, a, b);
  return order ? order : (a > b) - (a < b);
}

// Without an axis, the input counts as flat.
static int read_axis(const ing_host_op *call, ingot_shape *shape) {
  if (!ing_onnx_find_attr(call->op->node, "axis")) *shape = (ingot_shape){1, {ingot_shape_count(shape)}};
  const int64_t axis = ing_operation_attribute(call->op, "axis", 0);
  if (axis < -shape->rank || axis >= shape->rank) {
    ing_host_op_fail(call, ING_INVALID_MODEL, "its axis is out of range for rank %d", shape->rank);
  }
  return (int)(axis < 0 ? axis + shape->rank : axis);
}

void ing_run_string_unique(const ing_host_op *call) {
  ingot_shape shape = call->inputs[0].shape;
  const int axis = read_axis(call, &shape);
  slices x = {ing_host_op_strings(call, 0), 1, shape.dims[axis], 1};
  for (int k = 0; k < axis; k++) x.outer *= shape.dims[k];
  for (int k = axis + 1; k < shape.rank; k++) x.inner *= shape.dims[k];
  int64_t *order = ING_NEW(call->arena, int64_t, x.count);
  for (int64_t i = 0; i < x.count; i++) order[i] = i;
  qsort_r(order, x.count, sizeof *order, by_content_then_position, &x);

  const ingot_shape each_slice = {1, {x.count}};
  int64_t *firsts = ing_host_op_output(call, 1, INGOT_INT64, &each_slice);
  int64_t *groups = ing_host_op_output(call, 2, INGOT_INT64, &each_slice);
  int64_t *sizes = ing_host_op_output(call, 3, INGOT_INT64, &each_slice);
  int64_t found = 0;
  for (int64_t i = 0; i < x.count; i++) {
    if (i == 0 || compare_slices(&x, order[i - 1], order[i]) != 0) firsts[found++] = order[i];
    groups[order[i]] = found - 1;
    sizes[found - 1]++;
  }
  shape.dims[axis] = call->outputs[1].shape.dims[0] = call->outputs[3].shape.dims[0] = found;
  ingot_string *kept = ing_host_op_output(call, 0, INGOT_STRING, &shape);
  for (int64_t i = 0; i < x.outer * found * x.inner; i++) {
    kept[i] = element_of(&x, firsts[i / x.inner % found], i / x.inner / found * x.inner + i % x.inner);
  }
}
