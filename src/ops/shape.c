// Operators that read or change a tensor's shape, and keep all its elements.
#include "ops/parts.h"

static void lower_identity(ing_op *op) { op->out[0] = op->in[0]; }

static int clamp_axis(int64_t axis, int rank) {
  axis = axis < 0 ? axis + rank : axis;
  return axis < 0 ? 0 : axis > rank ? rank : (int)axis;
}

static void lower_shape(ing_op *op) {
  const ing_shape *shape = &op->in[0]->shape;
  const int start = clamp_axis(ing_attr_int(op, "start", 0), shape->rank);
  const int end = clamp_axis(ing_attr_int(op, "end", shape->rank), shape->rank);
  op->out[0] = ing_from_dims(op->graph, end > start ? end - start : 0, shape->dims + start);
}

static void lower_size(ing_op *op) {
  op->out[0] = ing_fill(ING_I64, ING_SCALAR_SHAPE, ing_x_dim(ing_shape_count(op->graph, &op->in[0]->shape)));
}

// Whether an entry of a Reshape's shape may be one of the codes 0 and -1. A size worked out from other sizes is taken
// at face value, as its exporter meant it: that keeps equal dimensions provably equal.
static bool may_be_code(ing_op *op, ing_dim entry) {
  const int index = ing_dim_symbol_index(entry);
  if (index < 0) return ing_dim_least_choice(entry) <= 0;
  const ing_symbol *symbol = &op->graph->symbols.items[index];
  return symbol->is_data || (symbol->kind != ING_SYMBOL_COMPUTED && symbol->min < 0);
}

static void lower_reshape(ing_op *op) {
  ing_node *x = op->in[0];
  const ing_dims entries = ing_op_dims(op, NULL, 1, -1);
  const ing_dim zero = ing_op_dim(op, 0);
  const ing_dim one = ing_op_dim(op, 1);
  ing_shape shape = {0};
  ing_dim is_inferred[ING_MAX_RANK];
  ing_dim inferred_count = zero;
  for (int k = 0; k < entries.count; k++) {
    ing_dim size = entries.items[k];
    const bool is_code = may_be_code(op, size);
    const ing_dim infers = is_code ? ing_dim_less(size, zero) : zero;
    if (is_code && k < x->shape.rank && !ing_attr_int(op, "allowzero", 0)) {
      size = ing_dim_select(ing_dim_equal(size, zero), x->shape.dims[k], size);
    }
    ing_push_dim(&shape, ing_dim_select(infers, one, size));
    ing_require_at_most(zero, shape.dims[k], "a size must not be negative");
    is_inferred[k] = infers;
    inferred_count = ing_dim_add(inferred_count, infers);
  }
  ing_require_at_most(inferred_count, one, "at most one size may be -1");
  const ing_dim count = ing_shape_count(op->graph, &x->shape);
  const ing_dim rest = ing_dim_div(count, ing_shape_count(op->graph, &shape));
  ing_shape stated = shape;
  for (int k = 0; k < shape.rank; k++) {
    shape.dims[k] = ing_dim_select(is_inferred[k], rest, shape.dims[k]);
    stated.dims[k] = entries.items[k];
  }
  if (ing_dim_is(ing_dim_equal(count, ing_shape_count(op->graph, &shape)), 0)) {
    ing_graph_fail(op->graph, ING_INVALID_MODEL,
                   "if the input's shape differs from the one used for the export, export again with dynamic axes",
                   "shape %s cannot be reshaped to %s", ing_op_shape_text(op, &x->shape),
                   ing_op_shape_text(op, &stated));
  }
  op->out[0] = ing_reshape(x, &shape);
}

static void lower_flatten(ing_op *op) {
  ing_node *x = op->in[0];
  const int rank = x->shape.rank;
  const int axis = ing_attr_int(op, "axis", 1) == rank ? rank : ing_attr_axis(op, 1, rank);
  op->out[0] = ing_reshape(x, ING_DIMS(ing_span(x, 0, axis), ing_span(x, axis, rank)));
}

static void lower_squeeze(ing_op *op) {
  ing_node *x = op->in[0];
  const uint32_t axes = ing_op_axis_set(op, ing_op_ints(op, "axes", 1), x->shape.rank);
  ing_shape shape = {0};
  for (int k = 0; k < x->shape.rank; k++) {
    const ing_dim extent = x->shape.dims[k];
    if (axes >> k & 1) {
      ing_require_equal(extent, ing_op_dim(op, 1), "a squeezed axis must have size 1");
    } else if (axes || ing_dim_lower(extent) > 1 || ing_op_extent(op, 0, k) != 1) {
      ing_push_dim(&shape, extent);
    }
  }
  op->out[0] = ing_reshape(x, &shape);
}

static void lower_unsqueeze(ing_op *op) {
  ing_node *x = op->in[0];
  const ing_ints axes = ing_op_ints(op, "axes", 1);
  ing_shape longer = x->shape;
  for (int i = 0; i < axes.count; i++) {
    ing_push_dim(&longer, ing_op_dim(op, 1));
  }
  op->out[0] =
      axes.count ? ing_unsqueeze(x, ing_op_axis_set(op, ing_op_axis_list(op, axes, longer.rank), longer.rank)) : x;
}

static void lower_transpose(ing_op *op) {
  const int rank = op->in[0]->shape.rank;
  const ing_ints stated = ing_attr_ints(op, "perm");
  const ing_ints axes = ing_op_axis_list(op, stated, rank);
  ing_op_expect_length(op, "perm", axes.count, rank);
  int perm[ING_MAX_RANK];
  for (int k = 0; k < rank; k++) {
    perm[k] = stated.count > 0 ? (int)axes.items[k] : rank - 1 - k;
  }
  op->out[0] = ing_transpose(op->in[0], perm);
}

static void lower_expand(ing_op *op) {
  const ing_shape stated = ing_op_shape(op, 1);
  const ing_shape shape = ing_broadcast_shapes(&op->in[0]->shape, &stated);
  op->out[0] = ing_broadcast(op->in[0], &shape);
}

// Copies lie along a new axis before each one that repeats, which is then merged into it.
static ing_node *tile_axes(ing_op *op, ing_node *x, const ing_shape *repeats, int first, int end) {
  ing_shape apart = *ING_DIMS(ing_span(x, 0, first));
  ing_shape copies = apart;
  ing_shape merged = x->shape;
  for (int k = first; k < end; k++) {
    ing_push_dim(&apart, ing_op_dim(op, 1));
    ing_push_dim(&apart, merged.dims[k]);
    ing_push_dim(&copies, repeats->dims[k]);
    ing_push_dim(&copies, merged.dims[k]);
    merged.dims[k] = ing_dim_mul(merged.dims[k], repeats->dims[k]);
  }
  ing_push_dim(&apart, ing_span(x, end, merged.rank));
  ing_push_dim(&copies, ing_span(x, end, merged.rank));
  return ing_reshape(ing_broadcast(ing_reshape(x, &apart), &copies), &merged);
}

static void lower_tile(ing_op *op) {
  enum { AXES_AT_ONCE = ING_MAX_RANK / 2 - 1 };
  ing_node *x = op->in[0];
  const ing_shape repeats = ing_op_shape(op, 1);
  ing_op_expect_length(op, "repeats", repeats.rank, x->shape.rank);
  for (int first = 0; first < repeats.rank; first += AXES_AT_ONCE) {
    x = tile_axes(op, x, &repeats, first, first + AXES_AT_ONCE < repeats.rank ? first + AXES_AT_ONCE : repeats.rank);
  }
  op->out[0] = x;
}

static bool is_channel_major(ing_op *op) { return ing_attr_choice(op, "mode", ING_CHOICES("DCR", "CRD")); }

#define BLOCKS_FIT "the block size must divide the input evenly"

static void lower_depth_to_space(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 4, 4);
  const ing_dim *in = x->shape.dims;
  const ing_dim block = ing_op_dim(op, ing_attr_size(op, "blocksize", 1, 0));
  const ing_dim channels = ing_divide_evenly(in[1], ing_dim_mul(block, block), BLOCKS_FIT);
  x = is_channel_major(op) ? ing_transpose(ing_reshape(x, ING_DIMS(in[0], channels, block, block, in[2], in[3])),
                                           (int[]){0, 1, 4, 2, 5, 3})
                           : ing_transpose(ing_reshape(x, ING_DIMS(in[0], block, block, channels, in[2], in[3])),
                                           (int[]){0, 3, 4, 1, 5, 2});
  op->out[0] = ing_merge_axes(ing_merge_axes(x, 4, 6), 2, 4);
}

static void lower_space_to_depth(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 4, 4);
  const ing_dim *in = x->shape.dims;
  const ing_dim block = ing_op_dim(op, ing_attr_size(op, "blocksize", 1, 0));
  const ing_dim height = ing_divide_evenly(in[2], block, BLOCKS_FIT);
  const ing_dim width = ing_divide_evenly(in[3], block, BLOCKS_FIT);
  x = ing_reshape(x, ING_DIMS(in[0], in[1], height, block, width, block));
  x = ing_transpose(x, is_channel_major(op) ? (int[]){0, 1, 3, 5, 2, 4} : (int[]){0, 3, 5, 1, 2, 4});
  op->out[0] = ing_merge_axes(x, 1, 4);
}

const ing_op_def ing_shape_ops[] = {
    {"DepthToSpace", 1, "a", lower_depth_to_space},
    {"Expand", 8, "ai", lower_expand},
    {"Flatten", 1, "a", lower_flatten},
    {"Identity", 1, "a", lower_identity},
    {"Reshape", 5, "ai", lower_reshape},
    {"Shape", 1, "a", lower_shape},
    {"Size", 1, "a", lower_size},
    {"SpaceToDepth", 1, "a", lower_space_to_depth},
    {"Squeeze", 1, "a|i", lower_squeeze},
    {"Tile", 6, "ai", lower_tile},
    {"Transpose", 1, "a", lower_transpose},
    {"Unsqueeze", 1, "a|i", lower_unsqueeze},
    {0},
};
