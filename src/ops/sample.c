// Operators that read an image at coordinates which are themselves data.
#include "ops/parts.h"

#define MAX_SAMPLED_TAPS 64  // of all axes together

typedef enum sample_mode { LINEAR, NEAREST, CUBIC } sample_mode;
typedef enum outside { ZEROS, BORDER, REFLECTION } outside;

// Bounces x between low and low + span.
static ing_x reflect(ing_x x, double low, ing_x span) {
  const ing_x lap = ing_x_binary(ING_X_REM, ing_x_unary(ING_X_ABS, ing_x_addn(x, -low)), ing_x_muln(span, 2));
  const ing_x folded = ing_x_sub(span, ing_x_unary(ING_X_ABS, ing_x_sub(span, lap)));
  return ing_x_or_else(ing_x_above(span, 0), ing_x_addn(folded, low), 0);
}

// `position` runs from -1 to 1 across the axis.
static ing_taps grid_taps(ing_x position, ing_dim extent, sample_mode mode, outside padding, bool align_corners) {
  const ing_x size = ing_x_extent(extent, position->dtype);
  const ing_x span = align_corners ? ing_x_addn(size, -1) : size;
  const double low = align_corners ? 0 : -0.5;
  ing_x x = ing_x_addn(ing_x_mul(ing_x_muln(ing_x_addn(position, 1), 0.5), span), low);
  x = mode == NEAREST ? ing_x_unary(ING_X_ROUND, x) : x;
  // Once all its taps are outside, it makes no difference how far a sample is from the image.
  x = padding == REFLECTION ? reflect(x, low, span) : ing_x_min(ing_x_at_least(x, -3), ing_x_addn(size, 2));
  ing_taps taps = {1, {ing_x_cast(x, ING_I64)}};
  if (mode != NEAREST) {
    taps = mode == LINEAR ? ing_linear_taps(x) : ing_cubic_taps(x, -0.75);
  }
  for (int i = 0; i < taps.count && padding != ZEROS; i++) {
    taps.index[i] = padding == REFLECTION && mode == CUBIC
                        ? ing_x_cast(reflect(ing_x_cast(taps.index[i], x->dtype), low, span), ING_I64)
                        : ing_x_nearest_inside(taps.index[i], extent);
  }
  return taps;
}

static void check_tap_count(ing_op *op, int taps_an_axis, int axes) {
  int count = 1;
  for (int k = 0; k < axes; k++) {
    count *= taps_an_axis;
  }
  if (count > MAX_SAMPLED_TAPS) {
    ing_op_unsupported(op, "interpolate over fewer axes", "it blends %d elements for each output", count);
  }
}

static void lower_grid_sample(ing_op *op) {
  static const sample_mode modes[] = {LINEAR, NEAREST, CUBIC, LINEAR, CUBIC};
  const sample_mode mode =
      modes[ing_attr_choice(op, "mode", ING_CHOICES("linear", "nearest", "cubic", "bilinear", "bicubic"))];
  const outside padding = ing_attr_choice(op, "padding_mode", ING_CHOICES("zeros", "border", "reflection"));
  ing_node *x = ing_op_input(op, 0, 3, ING_MAX_RANK);
  if (mode != NEAREST) ing_require_blendable(op, x);
  const int rank = x->shape.rank;
  ing_shape grid_shape = ing_op_input(op, 1, rank, rank)->shape;
  grid_shape.dims[0] = x->shape.dims[0];
  grid_shape.dims[rank - 1] = ing_op_dim(op, rank - 2);
  ing_node *grid = ing_expect_shape(op, op->in[1], &grid_shape, "the grid");
  ing_shape shape = *ING_DIMS(x->shape.dims[0], x->shape.dims[1]);
  ing_push_dims(&shape, grid, 1, rank - 1);
  ing_taps taps[ING_MAX_RANK] = {0};
  for (int k = 2; k < rank; k++) {
    const ing_x position = ing_read(op, ing_unsqueeze(ing_take(grid, rank - 1, rank - 1 - k), 1U << 1));
    taps[k] = grid_taps(position, x->shape.dims[k], mode, padding, ing_attr_int(op, "align_corners", 0));
  }
  check_tap_count(op, taps[2].count, rank - 2);
  op->out[0] = ing_formula(op, x->dtype, &shape, ing_blend(op, x, ing_here(op), taps));
}

static void lower_affine_grid(ing_op *op) {
  const ing_shape image = ing_op_shape(op, 1);
  const int rank = image.rank - 2;
  if (rank != 2 && rank != 3) {
    ing_op_invalid(op, "'size' has %d values, but needs 4 or 5", image.rank);
  }
  const ing_shape *matrices = ING_DIMS(image.dims[0], ing_op_dim(op, rank), ing_op_dim(op, rank + 1));
  ing_node *theta = ing_expect_shape(op, op->in[0], matrices, "'theta'");
  const ing_position here = ing_here(op);
  const bool align_corners = ing_attr_int(op, "align_corners", 0);
  ing_shape shape = *ING_DIMS(image.dims[0]);
  ing_x y = ing_read_at(op, theta, (ing_x[]){here.at[0], here.at[rank + 1], ing_x_int(op->graph, rank)});
  for (int k = 0; k < rank; k++) {
    ing_push_dim(&shape, image.dims[2 + k]);
    const ing_x size = ing_x_extent(image.dims[2 + k], y->dtype);
    const ing_x twice = ing_x_addn(ing_x_muln(ing_x_cast(here.at[1 + k], y->dtype), 2), !align_corners);
    const ing_x position = ing_x_addn(ing_x_div(twice, ing_x_at_least(ing_x_addn(size, -align_corners), 1)), -1);
    const ing_x entry =
        ing_read_at(op, theta, (ing_x[]){here.at[0], here.at[rank + 1], ing_x_int(op->graph, rank - 1 - k)});
    y = ing_x_add(y, ing_x_mul(entry, position));
  }
  ing_push_dim(&shape, ing_op_dim(op, rank));
  op->out[0] = ing_formula(op, theta->dtype, &shape, y);
}

// `sampled` is [batch, output position..., tap, offset group, channel of that group].
static ing_node *apply_filters(ing_op *op, const ing_convolution *conv, ing_node *sampled, ing_node *w) {
  const int rank = conv->geometry.window.rank;
  const ing_dim batch = sampled->shape.dims[0], positions = ing_span(sampled, 1, 1 + rank);
  const ing_dim groups = ing_op_dim(op, conv->groups), taps = sampled->shape.dims[1 + rank],
                channels = w->shape.dims[1];
  ing_node *rows = ing_move_axis(ing_reshape(sampled, ING_DIMS(batch, positions, taps, groups, channels)), 3, 1);
  ing_node *filters = ing_reshape(w, ING_DIMS(groups, ing_dim_div(w->shape.dims[0], groups), channels, taps));
  ing_node *y =
      ing_matmul(ing_merge_axes(rows, 3, 5), ing_merge_axes(ing_transpose(filters, (int[]){0, 3, 2, 1}), 1, 3));
  ing_shape shape = *ING_DIMS(batch, w->shape.dims[0]);
  ing_push_dims(&shape, sampled, 1, 1 + rank);
  return ing_reshape(ing_swap_last_axes(y), &shape);
}

// The channels that share an offset are the last axis of the samples, so each coordinate serves a run of memory.
ing_node *ing_deform_conv(ing_op *op, const ing_convolution *conv, ing_node *w, ing_node *offsets, ing_node *mask,
                          int64_t offset_groups) {
  const ing_window *window = &conv->geometry.window;
  const ing_dim *in = conv->x->shape.dims;
  const ing_dim tap_count = ing_span(w, 2, w->shape.rank);
  const ing_dim sharing =
      ing_divide_evenly(in[1], ing_op_dim(op, offset_groups), "offset groups must share the channels equally");
  check_tap_count(op, 2, window->rank);
  const ing_position here = ing_here(op);
  const ing_x *out = here.at + 1, tap = out[window->rank], channel = out[window->rank + 2];
  const ing_x group = offset_groups > 1 ? out[window->rank + 1] : ing_x_int(op->graph, 0);
  const ing_x entry = ing_x_add(ing_x_mul(group, ing_x_dim(tap_count)), tap);
  ing_shape samples = *ING_DIMS(in[0]), field = *ING_DIMS(in[0], ing_dim_muli(tap_count, offset_groups));
  ing_position in_field = {{here.at[0], entry}};
  for (int k = 0; k < window->rank; k++) {
    ing_push_dim(&samples, conv->geometry.out[k]);
    ing_push_dim(&field, conv->geometry.out[k]);
    in_field.at[2 + k] = out[k];
  }
  ing_push_dim(&samples, tap_count);
  ing_push_dim(&samples, ing_op_dim(op, offset_groups));
  ing_push_dim(&samples, sharing);
  const ing_x gain = mask ? ing_read_at(op, ing_expect_shape(op, mask, &field, "the mask"), in_field.at) : NULL;
  field.dims[1] = ing_dim_muli(field.dims[1], window->rank);
  offsets = ing_expect_shape(op, offsets, &field, "the offset");
  ing_position in_kernel;
  ing_unravel(tap, window->rank, w->shape.dims + 2, in_kernel.at);
  ing_taps taps[ING_MAX_RANK] = {0};
  for (int k = 0; k < window->rank; k++) {
    in_field.at[1] = ing_x_addn(ing_x_muln(entry, window->rank), k);
    const ing_x offset = ing_read_at(op, offsets, in_field.at);
    taps[2 + k] = ing_linear_taps(
        ing_x_add(ing_x_cast(ing_window_source(window, k, out[k], in_kernel.at[k]), offset->dtype), offset));
  }
  const ing_position source = {{here.at[0], ing_x_add(ing_x_mul(group, ing_x_dim(sharing)), channel)}};
  const ing_x value = ing_blend(op, conv->x, source, taps);
  return apply_filters(op, conv, ing_formula(op, w->dtype, &samples, gain ? ing_x_mul(value, gain) : value), w);
}

static void lower_deform_conv(ing_op *op) {
  const ing_convolution conv = ing_read_convolution(op, 1);
  const int64_t offset_groups = ing_attr_size(op, "offset_group", 1, 1);
  op->out[0] = ing_add_bias(op, ing_deform_conv(op, &conv, op->in[1], op->in[2], op->in[4], offset_groups), op->in[3]);
}

const ing_op_def ing_sample_ops[] = {
    {"AffineGrid", 20, "fi", lower_affine_grid},
    {"DeformConv", 19, "f==|==", lower_deform_conv},
    {"GridSample", 16, "af", lower_grid_sample},
    {0},
};
