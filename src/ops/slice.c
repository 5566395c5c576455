// Operators that cut tensors, join them or pad them.
#include "ops/parts.h"

#define FAR (1LL << 48)  // beyond any axis, and safe to do arithmetic on

// Entry `i` of a Slice's starts or ends, counted from the front and brought within low..extent + low.
static ing_dim slice_bound(ing_op *op, const char *name, int input, int i, ing_dim extent, int64_t low) {
  const ing_x stated = op->in[input] ? ing_x_cast(ing_read_flat(op, op->in[input], i), ING_I64)
                                     : ing_x_int(op->graph, ing_attr_ints(op, name).items[i]);
  const ing_dim first = ing_op_dim(op, low);
  const ing_dim last = ing_dim_addi(extent, low);
  const ing_dim known = ing_x_to_dim(stated);
  if (known && (ing_dim_lower(known) >= FAR || ing_dim_upper(known) <= -FAR)) {
    return ing_dim_lower(known) > 0 ? last : first;
  }
  if (known) {
    const ing_dim from_front =
        ing_dim_select(ing_dim_less(known, ing_op_dim(op, 0)), ing_dim_add(known, extent), known);
    return ing_dim_min(ing_dim_max(from_front, first), last);
  }
  const ing_x bound = ing_x_min(ing_x_at_least(ing_x_from_end(stated, extent), low), ing_x_dim(last));
  return ing_formula_size(op, bound, low, ing_dim_upper(last));
}

static int64_t slice_list_length(ing_op *op, const char *name, int input) {
  return op->in[input] ? ing_op_count(op, input) : ing_attr_required(op, name, ING_ATTR_INTS)->count;
}

static void lower_slice(ing_op *op) {
  ing_node *x = op->in[0];
  const int64_t count = slice_list_length(op, "starts", 1);
  const ing_ints stated_axes = ing_op_ints(op, "axes", 3);
  const ing_ints axes = ing_op_axis_list(op, stated_axes, x->shape.rank);
  const ing_ints steps = ing_op_ints(op, NULL, 4);
  ing_op_expect_length(op, "ends", slice_list_length(op, "ends", 2), count);
  ing_op_expect_length(op, "steps", steps.count > 0 ? steps.count : count, count);
  if (stated_axes.count > 0 || count > axes.count) {
    ing_op_expect_length(op, "starts", count, axes.count);
  }
  for (int i = 0; i < count; i++) {
    const int axis = (int)axes.items[i];
    const ing_dim extent = x->shape.dims[axis];
    int64_t step = steps.count > 0 ? steps.items[i] : 1;
    if (step == 0) {
      ing_op_invalid(op, "the step on axis %d is 0", axis);
    }
    step = step > ING_ATTR_LIMIT ? ING_ATTR_LIMIT : step < -ING_ATTR_LIMIT ? -ING_ATTR_LIMIT : step;
    ing_dim start = slice_bound(op, "starts", 1, i, extent, step > 0 ? 0 : -1);
    const ing_dim end = slice_bound(op, "ends", 2, i, extent, step > 0 ? 0 : -1);
    if (step < 0) {
      start = ing_dim_min(ing_dim_max(start, ing_op_dim(op, 0)), ing_dim_addi(extent, -1));
    }
    const ing_dim distance =
        ing_dim_max(step > 0 ? ing_dim_sub(end, start) : ing_dim_sub(start, end), ing_op_dim(op, 0));
    x = ing_slice(x, axis, start, ing_dim_ceil_div(distance, ing_op_dim(op, step > 0 ? step : -step)), step);
  }
  op->out[0] = x;
}

static void lower_split(ing_op *op) {
  ing_node *x = op->in[0];
  const int axis = ing_attr_axis(op, 0, x->shape.rank);
  const int parts = op->node->outputs.count;
  const ing_dim extent = x->shape.dims[axis];
  const ing_dims sizes = ing_op_dims(op, "split", 1, 0);
  ing_op_expect_length(op, "split", sizes.count > 0 ? sizes.count : parts, parts);
  if (ing_attr_int(op, "num_outputs", parts) != parts) {
    ing_op_invalid(op, "num_outputs is %" PRId64 ", but it has %d outputs", ing_attr_int(op, "num_outputs", 0), parts);
  }
  const ing_dim share = ing_dim_ceil_div(extent, ing_op_dim(op, parts));
  ing_dim *starts = ING_NEW(op->graph->arena, ing_dim, parts + 1);
  starts[0] = ing_op_dim(op, 0);
  for (int i = 0; i < parts; i++) {
    starts[i + 1] = ing_dim_abbreviate(ing_dim_add(starts[i], sizes.count > 0 ? sizes.items[i] : share));
    if (sizes.count == 0 && op->node->opset >= 18) {
      starts[i + 1] = i + 1 == parts ? extent : ing_dim_min(ing_dim_muli(share, i + 1), extent);
    }
  }
  ing_require_equal(starts[parts], extent, "the sizes of the parts must add up to the axis that is split");
  for (int i = 0; i < parts; i++) {
    op->out[i] =
        ing_slice(x, axis, starts[i], sizes.count > 0 ? sizes.items[i] : ing_dim_sub(starts[i + 1], starts[i]), 1);
  }
}

static void lower_concat(ing_op *op) {
  ing_attr_required(op, "axis", ING_ATTR_INT);
  // PyTorch lets an empty vector join tensors of any rank, and its exports keep that.
  int count = 0;
  ing_node *first = op->in[0];
  for (int i = 0; i < op->node->inputs.count; i++) {
    if (op->in[i]->shape.rank != 1 || !ing_dim_is(op->in[i]->shape.dims[0], 0)) {
      op->in[count++] = op->in[i];
    }
  }
  op->out[0] = count > 0 ? ing_concat(ing_attr_axis(op, 0, op->in[0]->shape.rank), count, op->in) : first;
}

typedef struct padding {
  ing_dim before[ING_MAX_RANK], after[ING_MAX_RANK];
} padding;

static padding no_padding(ing_graph *graph) {
  padding none;
  for (int k = 0; k < ING_MAX_RANK; k++) {
    none.before[k] = none.after[k] = ing_dim_const(graph, 0);
  }
  return none;
}

ing_node *ing_pad_axis(ing_node *x, int axis, ing_dim before, ing_dim after, double value) {
  padding amounts = no_padding(x->graph);
  amounts.before[axis] = before;
  amounts.after[axis] = after;
  return ing_pad(x, ing_number(x->graph, x->dtype, value), amounts.before, amounts.after);
}

typedef enum pad_mode { CONSTANT, REFLECT, EDGE, WRAP } pad_mode;

// Where an index that may be up to `reach` outside the axis reads.
static ing_x fold_index(pad_mode mode, ing_x index, ing_dim extent, ing_dim reach) {
  if (mode != REFLECT) {
    return mode == EDGE ? ing_x_nearest_inside(index, extent) : ing_x_modulo(index, ing_x_dim(extent));
  }
  const ing_x last = ing_x_dim(ing_dim_addi(extent, -1));
  index = ing_x_unary(ING_X_ABS, index);
  if (!ing_dim_is(ing_dim_less(reach, extent), 1)) {
    index = ing_x_binary(ING_X_REM, index, ing_x_muln(last, 2));
  }
  return ing_x_sub(last, ing_x_unary(ING_X_ABS, ing_x_sub(last, index)));
}

// Margins that the axis is sure to cover are slices of it, which are copied much faster than computed indices are read.
static ing_node *join_margins(ing_node *x, int axis, pad_mode mode, ing_dim before, ing_dim after) {
  const ing_dim extent = x->shape.dims[axis];
  const ing_dim last = ing_dim_addi(extent, -1);
  const ing_dim zero = ing_dim_const(x->graph, 0);
  const ing_dim starts[][2] = {[REFLECT] = {before, ing_dim_addi(last, -1)},
                               [EDGE] = {zero, last},
                               [WRAP] = {ing_dim_sub(extent, before), zero}};
  const int64_t step = mode == REFLECT ? -1 : mode == WRAP;
  return ing_concat(axis, 3,
                    (ing_node *[]){ing_slice(x, axis, starts[mode][0], before, step), x,
                                   ing_slice(x, axis, starts[mode][1], after, step)});
}

// Negative amounts crop first, and the rest is padded from what remains.
static ing_node *pad_from_itself(ing_op *op, ing_node *x, pad_mode mode, const padding *amounts) {
  const ing_dim zero = ing_op_dim(op, 0);
  ing_shape shape = x->shape;
  ing_position source = ing_here(op);
  for (int k = 0; k < shape.rank; k++) {
    if (amounts->before[k] == zero && amounts->after[k] == zero) {
      continue;
    }
    const ing_dim before = ing_dim_max(amounts->before[k], zero);
    const ing_dim cut = ing_dim_sub(before, amounts->before[k]);
    const ing_dim kept = ing_dim_add(ing_dim_sub(shape.dims[k], cut), ing_dim_min(amounts->after[k], zero));
    shape.dims[k] = ing_dim_add(shape.dims[k], ing_dim_add(amounts->before[k], amounts->after[k]));
    ing_require_at_most(zero, kept, "negative padding must not exceed the input");
    ing_require_at_most(ing_dim_min(shape.dims[k], ing_op_dim(op, 1)), kept, "this mode cannot pad an empty axis");
    const ing_dim reach = ing_dim_max(before, amounts->after[k]);
    if (kept == x->shape.dims[k] && (mode == EDGE || ing_dim_at_most(ing_dim_addi(reach, 1), kept))) {
      x = join_margins(x, k, mode, before, amounts->after[k]);
      continue;
    }
    const ing_x index = ing_x_sub(source.at[k], ing_x_dim(before));
    source.at[k] = ing_x_add(fold_index(mode, index, kept, reach), ing_x_dim(cut));
  }
  return ing_formula(op, x->dtype, &shape, ing_read_at(op, x, source.at));
}

static void lower_pad(ing_op *op) {
  ing_node *x = op->in[0];
  const pad_mode mode = ing_attr_choice(op, "mode", ING_CHOICES("constant", "reflect", "edge", "wrap"));
  const ing_ints axes = ing_op_axis_list(op, ing_op_ints(op, NULL, 3), x->shape.rank);
  const ing_dims pads = ing_op_dims(op, "pads", 1, -FAR);
  ing_op_expect_length(op, "pads", pads.count, 2 * (int64_t)axes.count);
  padding amounts = no_padding(op->graph);
  for (int i = 0; i < axes.count; i++) {
    amounts.before[axes.items[i]] = pads.items[i];
    amounts.after[axes.items[i]] = pads.items[axes.count + i];
  }
  if (mode != CONSTANT) {
    op->out[0] = pad_from_itself(op, x, mode, &amounts);
    return;
  }
  const bool has_value = op->in[2] && !ing_dim_is(ing_shape_count(op->graph, &op->in[2]->shape), 0);
  ing_node *value = has_value ? ing_op_scalar(op, 2) : ing_number(op->graph, x->dtype, ing_attr_float(op, "value", 0));
  op->out[0] = ing_pad(x, value, amounts.before, amounts.after);
}

static void lower_center_crop_pad(ing_op *op) {
  ing_node *x = op->in[0];
  const ing_ints axes = ing_op_axis_list(op, ing_attr_ints(op, "axes"), x->shape.rank);
  const ing_shape sizes = ing_op_shape(op, 1);
  ing_op_expect_length(op, "shape", sizes.rank, axes.count);
  padding amounts = no_padding(op->graph);
  for (int i = 0; i < axes.count; i++) {
    const int64_t axis = axes.items[i];
    const ing_dim growth = ing_dim_sub(sizes.dims[i], x->shape.dims[axis]);
    amounts.before[axis] = ing_dim_divi(ing_dim_add(growth, ing_dim_less(growth, ing_op_dim(op, 0))), 2);
    amounts.after[axis] = ing_dim_sub(growth, amounts.before[axis]);
  }
  op->out[0] = ing_pad(x, ing_number(op->graph, x->dtype, 0), amounts.before, amounts.after);
}

static void lower_trilu(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 2, ING_MAX_RANK);
  const int last = x->shape.rank - 1;
  const ing_x diagonal = ing_x_sub(ing_x_index(op->graph, last), ing_x_index(op->graph, last - 1));
  const ing_x k = ing_read_input(op, 1, ing_x_int(op->graph, 0));
  const ing_x kept = ing_attr_int(op, "upper", 1) ? ing_x_le(k, diagonal) : ing_x_le(diagonal, k);
  op->out[0] = ing_formula(op, x->dtype, &x->shape, ing_x_or_else(kept, ing_read(op, x), 0));
}

const ing_op_def ing_slice_ops[] = {
    {"CenterCropPad", 18, "ai", lower_center_crop_pad},
    {"Concat", 4, "a|=*", lower_concat},
    {"Pad", 2, "a|i=i", lower_pad},
    {"Slice", 1, "a|iiii", lower_slice},
    {"Split", 2, "a|i", lower_split},
    {"Trilu", 14, "a|i", lower_trilu},
    {0},
};
