// Operators that make tensors from a few numbers.
#include <string.h>

#include "ops/parts.h"

ing_node *ing_full(ing_op *op, ing_dtype dtype, const ing_shape *shape, double value) {
  return ing_fill(dtype, shape, ing_x_number(op->graph, dtype, value));
}

ing_node *ing_iota(ing_op *op, ing_dim count) { return ing_fill(ING_I64, ING_DIMS(count), ing_x_index(op->graph, 0)); }

static void lower_constant(ing_op *op) {
  const ing_onnx_attr *attr = op->node->attrs.count == 1 ? op->node->attrs.items : NULL;
  if (!attr || !(attr->tensor || attr->floats || attr->ints || attr->kind == ING_ATTR_STRING ||
                 attr->kind == ING_ATTR_STRINGS)) {
    ing_op_invalid(op, "it must have exactly one attribute, which holds its value");
  }
  const int64_t count = attr->count;
  ing_onnx_tensor tensor = {.dtype = ING_STRING, .dims = &count, .count = count, .strings = attr->strings};
  tensor.rank = attr->kind >= ING_ATTR_FLOATS;
  if (attr->tensor) {
    tensor = *attr->tensor;
  } else if (attr->floats || attr->ints) {
    tensor.dtype = attr->floats ? ING_F32 : ING_I64;
    tensor.data = attr->floats ? (const void *)attr->floats : attr->ints;
  }
  tensor.name = "";
  op->out[0] = ing_lower_tensor(op->lowerer, &tensor);
}

static void lower_constant_of_shape(ing_op *op) {
  const ing_onnx_attr *attr = ing_attr(op, "value", ING_ATTR_TENSOR);
  const ing_shape shape = ing_op_shape(op, 0);
  ing_op_expect_length(op, "value", attr ? attr->tensor->count : 1, 1);
  ing_node *value = attr ? ing_lower_tensor(op->lowerer, attr->tensor) : ing_number(op->graph, ING_F32, 0);
  op->out[0] = ing_formula(op, value->dtype, &shape, ing_read_flat(op, value, 0));
}

static ing_x range_length(ing_x start, ing_x limit, ing_x delta) {
  if (ing_dtype_is_float(start->dtype)) {
    const ing_x span = ing_x_sub(ing_x_cast(limit, ING_F64), ing_x_cast(start, ING_F64));
    return ing_x_cast(ing_x_unary(ING_X_CEIL, ing_x_div(span, ing_x_cast(delta, ING_F64))), ING_I64);
  }
  const ing_x span = ing_x_sub(ing_x_cast(limit, ING_I64), ing_x_cast(start, ING_I64));
  const ing_x step = ing_x_unary(ING_X_ABS, ing_x_cast(delta, ING_I64));
  const ing_x ahead = ing_x_at_least(ing_x_select(ing_x_below(delta, 0), ing_x_unary(ING_X_NEG, span), span), 0);
  return ing_x_div(ing_x_add(ahead, ing_x_addn(step, -1)), step);
}

static void lower_range(ing_op *op) {
  ing_x terms[3];
  for (int i = 0; i < 3; i++) {
    terms[i] = ing_read_flat(op, ing_op_scalar(op, i), 0);
  }
  if (terms[2] == ing_x_like(terms[2], 0)) {
    ing_op_invalid(op, "its step is 0");
  }
  const ing_x length = ing_x_at_least(range_length(terms[0], terms[1], terms[2]), 0);
  const ing_x steps = ing_x_mul(ing_x_cast(ing_x_index(op->graph, 0), terms[2]->dtype), terms[2]);
  const ing_dim count = ing_formula_size(op, length, 0, ING_UNBOUNDED);
  op->out[0] = ing_formula(op, op->in[0]->dtype, ING_DIMS(count), ing_x_add(terms[0], steps));
}

static void lower_eye_like(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 2, 2);
  const ing_x diagonal = ing_x_sub(ing_x_index(op->graph, 1), ing_x_index(op->graph, 0));
  op->out[0] = ing_fill(ing_attr_dtype(op, "dtype", x->dtype), &x->shape,
                        ing_x_eq(diagonal, ing_x_int(op->graph, ing_attr_int(op, "k", 0))));
}

static void lower_one_hot(ing_op *op) {
  ing_node *indices = op->in[0];
  const int axis = ing_attr_axis(op, -1, indices->shape.rank + 1);
  const ing_dim depth = ing_formula_size(op, ing_read_flat(op, ing_op_scalar(op, 1), 0), 0, ING_UNBOUNDED);
  ing_node *values = ing_expect_shape(op, op->in[2], ING_DIMS(ing_op_dim(op, 2)), "'values'");
  ing_shape shape = {0};
  ing_push_dims(&shape, indices, 0, axis);
  ing_push_dim(&shape, depth);
  ing_push_dims(&shape, indices, axis, indices->shape.rank);
  const ing_x index = ing_x_from_end(ing_read_index(op, ing_unsqueeze(indices, 1U << axis)), depth);
  const ing_x is_hot = ing_x_eq(index, ing_x_index(op->graph, axis));
  op->out[0] = ing_formula(op, values->dtype, &shape,
                           ing_x_select(is_hot, ing_read_flat(op, values, 1), ing_read_flat(op, values, 0)));
}

const ing_op_def ing_generate_ops[] = {
    {"Constant", 1, "", lower_constant}, {"ConstantOfShape", 9, "i", lower_constant_of_shape},
    {"EyeLike", 9, "a", lower_eye_like}, {"OneHot", 9, "nna", lower_one_hot},
    {"Range", 11, "n==", lower_range},   {0},
};
