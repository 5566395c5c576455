// Operators that choose elements by their values, so that the result's size may depend on data.
#include "ops/parts.h"

// A running count of the true elements of a vector, from 1.
static ing_node *running_count(ing_node *mask) {
  return ing_scan(ING_REDUCE_SUM, ing_cast(mask, ing_dim_upper(mask->shape.dims[0]) <= INT32_MAX ? ING_I32 : ING_I64));
}

ing_node *ing_true_positions(ing_op *op, ing_node *mask) {
  mask = ing_flatten(ing_cast(mask, ING_BOOL));
  const ing_dim length = mask->shape.dims[0];
  ing_node *counts = running_count(mask);
  const ing_x total = ing_read_at(op, counts, (ing_x[]){ing_x_dim(ing_dim_addi(length, -1))});
  const int64_t typical = ing_dim_typical(length) / 2;
  const ing_dim count = ing_size(ing_formula(op, ING_I64, ING_SCALAR_SHAPE, total), 0, ing_dim_upper(length), typical);
  const ing_x row = ing_x_or_else(ing_read(op, mask), ing_x_addn(ing_read_index(op, counts), -1), -1);
  return ing_scatter_flat(ING_REDUCE_REPLACE, ing_full(op, ING_I64, ING_DIMS(count), 0),
                          ing_formula(op, ING_I64, &mask->shape, row), ing_iota(op, length));
}

static void lower_non_zero(ing_op *op) {
  const ing_shape *shape = &op->in[0]->shape;
  ing_node *positions = ing_true_positions(op, op->in[0]);
  ing_position parts;
  ing_unravel(ing_read(op, positions), shape->rank, shape->dims, parts.at);
  ing_x coordinate = shape->rank > 0 ? parts.at[0] : ing_x_int(op->graph, 0);
  for (int k = 1; k < shape->rank; k++) {
    coordinate = ing_x_select(ing_x_equals(ing_x_index(op->graph, 0), k), parts.at[k], coordinate);
  }
  op->out[0] = ing_formula(op, ING_I64, ING_DIMS(ing_op_dim(op, shape->rank), positions->shape.dims[0]), coordinate);
}

// Without an axis, the input counts as flat.
static ing_node *flat_unless_axis(ing_op *op, int *out_axis) {
  const bool has_axis = ing_attr(op, "axis", ING_ATTR_INT);
  *out_axis = has_axis ? ing_attr_axis(op, 0, op->in[0]->shape.rank) : 0;
  return has_axis ? op->in[0] : ing_flatten(op->in[0]);
}

static void lower_compress(ing_op *op) {
  int axis = 0;
  ing_node *x = flat_unless_axis(op, &axis);
  op->out[0] = ing_gather(op, x, axis, ing_true_positions(op, ing_op_input(op, 1, 1, 1)), true);
}

static void lower_top_k(ing_op *op) {
  ing_node *x = op->in[0];
  const int axis = ing_attr_axis(op, -1, x->shape.rank);
  const int last = x->shape.rank - 1;
  const ing_x stated =
      op->in[1] ? ing_read_flat(op, ing_op_scalar(op, 1), 0) : ing_x_int(op->graph, ing_attr_size(op, "k", 0, -1));
  const ing_dim known = ing_x_to_dim(ing_x_cast(stated, ING_I64));
  const ing_dim k = ing_formula_size(op, stated, 0, known ? ING_UNBOUNDED : ing_dim_upper(x->shape.dims[axis]));
  ing_require_at_most(k, x->shape.dims[axis], "k must not exceed the size of the axis");
  op->out[1] = ing_move_axis(ing_sort(ing_move_axis(x, axis, last), k, ing_attr_int(op, "largest", 1)), last, axis);
  op->out[0] = ing_gather_along(op, x, axis, op->out[1]);
}

// A vector's elements, put in order and grouped by equality.
typedef struct grouping {
  ing_node *order;   // positions, sorted
  ing_node *begins;  // by sorted position: whether a group begins there
  ing_node *group;   // by original position: its group's number
} grouping;

static ing_node *inverse_permutation(ing_op *op, ing_node *order, ing_node *values) {
  return ing_scatter_flat(ING_REDUCE_REPLACE, ing_full(op, ING_I64, &order->shape, 0), order, values);
}

static grouping group_equal(ing_op *op, ing_node *keys) {
  grouping result = {ing_sort(keys, keys->shape.dims[0], false)};
  ing_node *sorted = ing_gather(op, keys, 0, result.order, false);
  const ing_x at = ing_x_index(op->graph, 0);
  const ing_x key = ing_read(op, sorted);
  const ing_x previous = ing_read_at(op, sorted, (ing_x[]){ing_x_addn(at, -1)});
  const ing_x same = ing_x_or(ing_x_eq(key, previous), ing_x_and(ing_x_is_nan(key), ing_x_is_nan(previous)));
  result.begins = ing_formula(op, ING_BOOL, &keys->shape, ing_x_or(ing_x_equals(at, 0), ing_x_not(same)));
  const ing_x number = ing_x_addn(ing_read_index(op, running_count(result.begins)), -1);
  result.group = inverse_permutation(op, result.order, ing_formula(op, ING_I64, &keys->shape, number));
  return result;
}

// One key a slice along `axis`, ordered as the slices are. Each step ranks all keys, then joins neighbours in pairs.
static ing_node *slice_keys(ing_op *op, ing_node *x, int axis) {
  ing_node *keys = ing_merge_axes(ing_move_axis(x, axis, 0), 1, x->shape.rank);
  if (!ing_dim_is_const(keys->shape.dims[1])) {
    ing_op_wait(op, 0, ING_NEED_SHAPE);
  }
  const ing_position here = ing_here(op);
  while (!ing_dim_is(keys->shape.dims[1], 1)) {
    ing_node *flat = ing_flatten(keys);
    ing_node *ranks = ing_reshape(group_equal(op, flat).group, &keys->shape);
    const ing_x left = ing_x_muln(here.at[1], 2);
    const ing_x high = ing_x_mul(ing_read_at(op, ranks, (ing_x[]){here.at[0], left}), ing_x_dim(flat->shape.dims[0]));
    const ing_dim pairs = ing_dim_max(ing_dim_ceil_div(keys->shape.dims[1], ing_op_dim(op, 2)), ing_op_dim(op, 1));
    keys = ing_formula(op, ING_I64, ING_DIMS(keys->shape.dims[0], pairs),
                       ing_x_add(high, ing_read_at(op, ranks, (ing_x[]){here.at[0], ing_x_addn(left, 1)})));
  }
  return ing_flatten(keys);
}

static void lower_unique(ing_op *op) {
  int axis = 0;
  ing_node *x = flat_unless_axis(op, &axis);
  const bool is_sorted = ing_attr_int(op, "sorted", 1);
  if (is_sorted && x->dtype == ING_STRING) {
    ing_op_unsupported(op, "set sorted=0", "it sorts strings");
  }
  const grouping groups = group_equal(op, slice_keys(op, x, axis));
  ing_node *starts = ing_true_positions(op, groups.begins);
  const ing_dim count = starts->shape.dims[0];
  const ing_x next = ing_x_addn(ing_x_index(op->graph, 0), 1);
  const ing_x end =
      ing_x_select(ing_x_lt(next, ing_x_dim(count)), ing_read_at(op, starts, &next), ing_x_dim(x->shape.dims[axis]));
  op->out[1] = ing_gather(op, groups.order, 0, starts, false);
  op->out[2] = groups.group;
  op->out[3] = ing_formula(op, ING_I64, &starts->shape, ing_x_sub(end, ing_read(op, starts)));
  if (!is_sorted) {
    ing_node *by_appearance = ing_sort(op->out[1], count, false);
    op->out[1] = ing_gather(op, op->out[1], 0, by_appearance, false);
    op->out[2] = ing_gather(op, inverse_permutation(op, by_appearance, ing_iota(op, count)), 0, groups.group, false);
    op->out[3] = ing_gather(op, op->out[3], 0, by_appearance, false);
  }
  op->out[0] = ing_gather(op, x, axis, op->out[1], false);
}

const ing_op_def ing_select_ops[] = {
    {"Compress", 9, "ab", lower_compress},
    {"NonZero", 9, "a", lower_non_zero},
    {"TopK", 1, "n|i", lower_top_k},
    {"Unique", 11, "a", lower_unique},
    {0},
};
