// A layout is a padding, a split of the channels into blocks, and a transposition that puts the block last.
#include "builder/boundary.h"

#include "engine/types.h"

typedef struct packing {
  int channel_axis;
  ing_shape padded;   // [N..., C, spatial...], rounded up
  ing_shape blocked;  // [N..., blocks, block, spatial...]
} packing;

static ing_dim round_up(ing_dim extent, int64_t multiple) {
  return ing_dim_muli(ing_dim_ceil_div(extent, ing_dim_const(ing_dim_graph(extent), multiple)), multiple);
}

static packing plan_packing(ing_graph *graph, ing_dtype dtype, const ing_shape *shape, ingot_layout layout) {
  const ing_layout_info *info = ing_layout_describe(layout);
  const int axis = shape->rank - 1 - info->spatial_rank, last = shape->rank - 1;
  if (axis < 0 || shape->rank == ING_MAX_RANK) {
    ing_graph_fail(graph, ING_INVALID_ARGUMENT, "use the chw layout, which takes any rank",
                   "the %s layout needs a rank from %d to %d, not %d", info->name, info->spatial_rank + 1,
                   ING_MAX_RANK - 1, shape->rank);
  }
  const ing_dim channels = shape->dims[axis];
  if (layout == INGOT_DLA_HWC4 && (!ing_dim_is_const(channels) || ing_dim_value(channels) > 4)) {
    ing_graph_fail(graph, ING_INVALID_ARGUMENT, "use the hwc layout", "the dla_hwc4 layout takes at most 4 channels");
  }
  const int64_t typical_channels = ing_dim_typical(channels);
  const ing_dim block = info->block || layout == INGOT_DLA_HWC4
                            ? ing_dim_const(graph, ing_layout_block(layout, typical_channels))
                            : round_up(channels, info->multiple);
  const ing_dim blocks = info->block ? ing_dim_ceil_div(channels, block) : ing_dim_const(graph, 1);

  packing plan = {axis, *shape, {shape->rank + 1}};
  plan.padded.dims[axis] = ing_dim_mul(blocks, block);
  plan.padded.dims[last] = round_up(shape->dims[last], ing_layout_row_multiple(layout, dtype, typical_channels));
  for (int i = 0; i < shape->rank; i++) plan.blocked.dims[i + (i > axis)] = plan.padded.dims[i];
  plan.blocked.dims[axis] = blocks;
  plan.blocked.dims[axis + 1] = block;
  return plan;
}

ing_node *ing_input_in_layout(ing_graph *graph, ing_dtype dtype, const ing_shape *shape, ingot_layout layout,
                              const char *name) {
  if (layout == INGOT_CHW) return ing_input(graph, dtype, shape, name);
  const packing plan = plan_packing(graph, dtype, shape, layout);
  const int axis = plan.channel_axis, last = shape->rank - 1;
  ing_shape stored = plan.blocked;
  for (int i = axis + 1; i <= last; i++) stored.dims[i] = plan.blocked.dims[i + 1];
  stored.dims[last + 1] = plan.blocked.dims[axis + 1];
  ing_node *x = ing_reshape(ing_move_axis(ing_input(graph, dtype, &stored, name), last + 1, axis + 1), &plan.padded);
  const ing_dim zero = ing_dim_const(graph, 0);
  return ing_slice(ing_slice(x, axis, zero, shape->dims[axis], 1), last, zero, shape->dims[last], 1);
}

ing_node *ing_to_layout(ing_node *x, ingot_layout layout) {
  if (layout == INGOT_CHW) return x;
  const packing plan = plan_packing(x->graph, x->dtype, &x->shape, layout);
  ing_dim before[ING_MAX_RANK], after[ING_MAX_RANK];
  for (int i = 0; i < x->shape.rank; i++) {
    before[i] = ing_dim_const(x->graph, 0);
    after[i] = ing_dim_sub(plan.padded.dims[i], x->shape.dims[i]);
  }
  ing_node *padded = ing_pad(x, ing_number(x->graph, x->dtype, 0), before, after);
  return ing_move_axis(ing_reshape(padded, &plan.blocked), plan.channel_axis + 1, x->shape.rank);
}

ing_node *ing_convert(ing_node *x, ing_dtype dtype, float scale) {
  const ing_expr *step = ing_x_number(x->graph, ING_F32, scale);
  const ing_expr *real = ing_x_cast(ing_x_arg(x->graph, 0, x->dtype), ING_F32);
  if (scale > 0 && x->dtype == ING_I8 && ing_dtype_is_float(dtype))
    return ing_map(dtype, &x->shape, ing_x_mul(real, step), 1, &x);
  if (scale > 0 && dtype == ING_I8 && ing_dtype_is_float(x->dtype))
    return ing_map(dtype, &x->shape, ing_x_unary(ING_X_ROUND, ing_x_div(real, step)), 1, &x);
  if (x->dtype != ING_I64 || dtype != ING_I32) return ing_cast(x, dtype);
  ing_graph *graph = x->graph;
  const int fault = ing_add_fault(graph, "an int64 value does not fit in int32", "take this tensor as int64");
  const ing_expr *half = ing_x_int(graph, -(int64_t)INT32_MIN);
  const ing_expr *shifted = ing_x_add(ing_x_arg(graph, 0, ING_I64), half);
  const ing_expr *checked = ing_x_check(shifted, ing_x_int(graph, -2 * (int64_t)INT32_MIN), fault);
  return ing_map(ING_I32, &x->shape, ing_x_sub(checked, half), 1, &x);
}
