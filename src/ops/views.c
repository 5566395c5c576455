// Shapes and rearrangements that many operators use.
#include "ops/op.h"

void ing_push_dim(ing_shape *shape, ing_dim dim) {
  if (shape->rank == ING_MAX_RANK) {
    ing_graph_fail(ing_dim_graph(dim), ING_LIMIT, "merge some axes with a Reshape",
                   "a tensor would have more than %d axes, the limit", ING_MAX_RANK);
  }
  shape->dims[shape->rank++] = dim;
}

void ing_push_dims(ing_shape *shape, const ing_node *x, int first, int end) {
  for (int k = first; k < end; k++) {
    ing_push_dim(shape, x->shape.dims[k]);
  }
}

ing_dim ing_span(const ing_node *x, int first, int end) {
  return ing_dim_product(x->graph, end - first, x->shape.dims + first);
}

ing_node *ing_flatten(ing_node *x) { return ing_merge_axes(x, 0, x->shape.rank); }

ing_node *ing_merge_axes(ing_node *x, int first, int end) {
  ing_shape shape = {0};
  ing_push_dims(&shape, x, 0, first);
  ing_push_dim(&shape, ing_span(x, first, end));
  ing_push_dims(&shape, x, end, x->shape.rank);
  return ing_reshape(x, &shape);
}

ing_node *ing_swap_last_axes(ing_node *x) { return ing_move_axis(x, x->shape.rank - 1, x->shape.rank - 2); }

ing_node *ing_place(ing_node *x, int axis, int rank) {
  if (x->shape.rank == 0) {
    return x;
  }
  ing_shape shape = x->shape;
  while (axis + shape.rank < rank) {
    ing_push_dim(&shape, ing_dim_const(x->graph, 1));
  }
  return ing_reshape(x, &shape);
}

ing_node *ing_take(ing_node *x, int axis, int64_t position) {
  return ing_squeeze(ing_slice(x, axis, ing_dim_const(x->graph, position), ing_dim_const(x->graph, 1), 1), 1U << axis);
}

ing_node *ing_reverse(ing_node *x, int axis) {
  const ing_dim extent = x->shape.dims[axis];
  return ing_slice(x, axis, ing_dim_addi(extent, -1), extent, -1);
}

ing_node *ing_widen(ing_node *x) { return ing_cast(x, ing_compute_type(x->dtype)); }

ing_node *ing_repeat(ing_node *x, int axis, ing_dim times) {
  if (ing_dim_is(times, 1)) {
    return x;
  }
  ing_shape shape = {0};
  ing_push_dims(&shape, x, 0, axis + 1);
  ing_push_dim(&shape, times);
  ing_push_dims(&shape, x, axis + 1, x->shape.rank);
  return ing_merge_axes(ing_broadcast(ing_unsqueeze(x, 2U << axis), &shape), axis, axis + 2);
}

ing_dim ing_divide_evenly(ing_dim extent, ing_dim parts, const char *what) {
  const ing_dim share = ing_dim_div(extent, parts);
  ing_require_equal(ing_dim_mul(share, parts), extent, what);
  return share;
}

static bool surely_differ(ing_dim a, ing_dim b) { return ing_dim_is(ing_dim_equal(a, b), 0); }

ing_node *ing_expect_shape(ing_op *op, ing_node *x, const ing_shape *shape, const char *what) {
  bool fits = x->shape.rank == shape->rank;
  for (int k = 0; fits && k < shape->rank; k++) {
    fits = !surely_differ(x->shape.dims[k], shape->dims[k]);
  }
  if (!fits) {
    ing_op_invalid(op, "%s has shape %s, but must have shape %s", what, ing_op_shape_text(op, &x->shape),
                   ing_op_shape_text(op, shape));
  }
  for (int k = 0; k < shape->rank; k++) {
    if (x->shape.dims[k] != shape->dims[k]) {
      ing_require_equal(x->shape.dims[k], shape->dims[k],
                        ing_arena_format(op->graph->arena, "axis %d of %s must fit the other inputs", k, what));
    }
  }
  return ing_reshape(x, shape);
}

ing_node *ing_expect_broadcast(ing_op *op, ing_node *x, const ing_shape *shape, const char *what) {
  const int lead = shape->rank - x->shape.rank;
  bool fits = lead >= 0;
  for (int k = 0; fits && k < x->shape.rank; k++) {
    const ing_dim extent = x->shape.dims[k];
    fits = !surely_differ(extent, shape->dims[lead + k]) || !surely_differ(extent, ing_op_dim(op, 1));
  }
  if (!fits) {
    ing_op_invalid(op, "%s has shape %s, which does not broadcast to %s", what, ing_op_shape_text(op, &x->shape),
                   ing_op_shape_text(op, shape));
  }
  return ing_broadcast(x, shape);
}
