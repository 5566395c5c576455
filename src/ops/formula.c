// Turns formulas over tensors into maps.
//
// Each read takes a new slot in the operator's list of operands. A map keeps only those that it uses.
#include "ops/formula.h"

#include <math.h>

#include "ir/eval.h"

static int add_operand(ing_op *op, ing_node *x) { return ING_PUSH(op->graph->arena, op->operands, x); }

ing_x ing_read(ing_op *op, ing_node *x) { return ing_x_arg(op->graph, add_operand(op, x), x->dtype); }

ing_x ing_read_at(ing_op *op, ing_node *x, const ing_x *position) {
  if (x->shape.rank == 0) {
    return ing_read(op, x);
  }
  return ing_x_load(op->graph, add_operand(op, x), x->dtype, x->shape.rank, position);
}

// The input of a list's concatenation that holds an element, which then becomes relative to it; else NULL.
static ing_node *concatenated_part(const ing_node *x, int64_t *index) {
  if (x->prim != ING_CONCAT || x->shape.rank != 1 || !ing_shape_is_const(&x->shape)) {
    return NULL;
  }
  int64_t rest = *index;
  for (int i = 0; i < x->input_count && ing_shape_is_const(&x->inputs[i]->shape); i++) {
    const int64_t length = ing_dim_value(x->inputs[i]->shape.dims[0]);
    if (rest < length) {
      *index = rest;
      return x->inputs[i];
    }
    rest -= length;
  }
  return NULL;
}

// A shape is often put together from known sizes and one that depends on data: the known ones stay known.
ing_x ing_read_flat(ing_op *op, ing_node *x, int64_t index) {
  for (ing_node *source = x; source; source = x->prim == ING_RESHAPE ? x->inputs[0] : concatenated_part(x, &index)) {
    x = source;
    if (x->elements) {
      return x->elements[index];
    }
    const void *data = ing_node_data(x);
    if (data) {
      return ing_x_const(op->graph, x->dtype, ing_read_element(x->dtype, data, index));
    }
  }
  return ing_read(op, x->shape.rank == 0 ? x : ing_take(ing_flatten(x), 0, index));
}

ing_x ing_read_index(ing_op *op, ing_node *x) { return ing_x_cast(ing_read(op, x), ING_I64); }

ing_x ing_read_input(ing_op *op, int input, ing_x otherwise) {
  return op->in[input] ? ing_x_cast(ing_read_flat(op, ing_op_scalar(op, input), 0), otherwise->dtype) : otherwise;
}

ing_node *ing_formula(ing_op *op, ing_dtype dtype, const ing_shape *shape, ing_x value) {
  ing_shape common = {0};
  const ing_expr_list parts = shape ? (ing_expr_list){0} : ing_x_flatten(op->graph->arena, 1, &value);
  for (int i = 0; i < parts.count; i++) {
    if (parts.items[i]->op == ING_X_ARG) {
      common = ing_broadcast_shapes(&common, &op->operands.items[parts.items[i]->slot]->shape);
    }
  }
  return ing_map(dtype, shape ? shape : &common, value, op->operands.count, op->operands.items);
}

ing_dim ing_formula_size(ing_op *op, ing_x value, int64_t min, int64_t max) {
  enum { TYPICAL_SIZE = 64 };
  value = ing_x_cast(value, ING_I64);
  const ing_dim known = ing_x_to_dim(value);
  if (!known) {
    return ing_size(ing_formula(op, ING_I64, ING_SCALAR_SHAPE, value), min, max,
                    max < TYPICAL_SIZE ? max : TYPICAL_SIZE);
  }
  if (min > -ING_UNBOUNDED) {
    ing_require_at_most(ing_op_dim(op, min), known, "a size must not be below its least valid value");
  }
  if (max < ING_UNBOUNDED) {
    ing_require_at_most(known, ing_op_dim(op, max), "a size must not be above its greatest valid value");
  }
  return known;
}

ing_position ing_here(ing_op *op) {
  ing_position here;
  for (int k = 0; k < ING_MAX_RANK; k++) {
    here.at[k] = ing_x_index(op->graph, k);
  }
  return here;
}

ing_x ing_checked_index(ing_op *op, ing_x index, ing_dim extent) {
  const int fault = ing_add_fault(op->graph, "an index is out of range",
                                  "check the inputs that the indices come from, such as token or class numbers");
  return ing_x_check(ing_x_from_end(index, extent), ing_x_dim(extent), fault);
}

ing_x ing_ravel(ing_op *op, int rank, const ing_x *position, const ing_dim *extents) {
  ing_x flat = rank > 0 ? position[0] : ing_x_int(op->graph, 0);
  for (int k = 1; k < rank; k++) {
    flat = ing_x_add(ing_x_mul(flat, ing_x_dim(extents[k])), position[k]);
  }
  return flat;
}

void ing_unravel(ing_x flat, int rank, const ing_dim *extents, ing_x *out_position) {
  for (int k = rank - 1; k >= 0; k--) {
    out_position[k] = k > 0 ? ing_x_binary(ING_X_REM, flat, ing_x_dim(extents[k])) : flat;
    flat = ing_x_div(flat, ing_x_dim(extents[k]));
  }
}

ing_x ing_x_modulo(ing_x a, ing_x b) {
  const ing_x rest = ing_x_binary(ING_X_REM, a, b);
  const ing_x crosses = ing_x_select(ing_x_below(b, 0), ing_x_above(rest, 0), ing_x_below(rest, 0));
  return ing_x_select(crosses, ing_x_add(rest, b), rest);
}

ing_x ing_x_saturate(ing_x x, ing_dtype dtype) {
  static const double largest[ING_DTYPE_COUNT] = {
      [ING_F8E4M3] = 448, [ING_F8E4M3FNUZ] = 240, [ING_F8E5M2] = 57344, [ING_F8E5M2FNUZ] = 57344};
  if (!ing_dtype_is_float(dtype)) {
    return ing_x_cast(ing_x_unary(ING_X_ROUND, x), dtype);
  }
  return ing_x_cast(largest[dtype] > 0 ? ing_x_clamp(x, -largest[dtype], largest[dtype]) : x, dtype);
}
