// Pooling over sliding windows or whole images, and its inverse.

#include "ops/parts.h"

static ing_geometry read_pool(ing_op *op, const ing_node *x) {
  const int rank = ing_op_input(op, 0, 3, ING_MAX_RANK)->shape.rank - 2;
  int64_t kernel[ING_MAX_SPATIAL];
  ing_attr_sizes(op, "kernel_shape", rank, 1, 0, kernel);
  return ing_read_geometry(op, rank, x->shape.dims + 2, kernel);
}

// How many of a window's taps along one axis come before `limit`.
static ing_x taps_before(ing_op *op, const ing_window *window, int axis, ing_dim limit) {
  const ing_x start = ing_window_source(window, axis, ing_x_index(op->graph, 2 + axis), ing_x_int(op->graph, 0));
  const ing_x room = ing_x_addn(ing_x_sub(ing_x_dim(limit), start), window->dilations[axis] - 1);
  return ing_x_clamp(ing_x_div(room, ing_x_int(op->graph, window->dilations[axis])), 0, window->kernel[axis]);
}

static ing_x taps_counted(ing_op *op, const ing_geometry *geometry, int axis, ing_dim extent) {
  const ing_window *window = &geometry->window;
  const bool with_padding = ing_attr_int(op, "count_include_pad", 0);
  const ing_dim end = with_padding ? ing_dim_add(extent, geometry->pad_after[axis]) : extent;
  const ing_x last = ing_window_source(window, axis, ing_x_dim(ing_dim_addi(geometry->out[axis], -1)),
                                       ing_x_int(op->graph, window->kernel[axis] - 1));
  const bool may_overhang =
      ing_attr_int(op, "ceil_mode", 0) || !(with_padding || ing_dim_is(geometry->pad_after[axis], 0));
  ing_x count = may_overhang && !ing_dim_is(ing_dim_less(ing_x_to_dim(last), end), 1)
                    ? taps_before(op, window, axis, end)
                    : ing_x_int(op->graph, window->kernel[axis]);
  if (!with_padding && !ing_dim_is(window->pad_before[axis], 0)) {
    count = ing_x_sub(count, taps_before(op, window, axis, ing_op_dim(op, 0)));
  }
  return count;
}

ing_node *ing_average_pool(ing_op *op, ing_node *x) {
  const ing_geometry geometry = read_pool(op, x);
  ing_node *sum = ing_pool(ING_REDUCE_SUM, ing_widen(x), &geometry.window, geometry.out);
  ing_x count = ing_x_int(op->graph, 1);
  for (int k = 0; k < geometry.window.rank; k++) {
    count = ing_x_mul(count, taps_counted(op, &geometry, k, x->shape.dims[2 + k]));
  }
  return ing_formula(op, x->dtype, &sum->shape,
                     ing_x_div(ing_read(op, sum), ing_x_cast(ing_x_at_least(count, 1), sum->dtype)));
}

static void lower_average_pool(ing_op *op) { op->out[0] = ing_average_pool(op, op->in[0]); }

static ing_shape kernel_shape(ing_op *op, const ing_window *window) {
  ing_shape shape = {0};
  for (int k = 0; k < window->rank; k++) {
    ing_push_dim(&shape, ing_op_dim(op, window->kernel[k]));
  }
  return shape;
}

// The input position of a tap, counted row-major over the kernel, of the window at the map's position.
static ing_position tap_position(ing_op *op, const ing_window *window, ing_x tap) {
  const ing_shape kernel = kernel_shape(op, window);
  ing_position source = ing_here(op);
  ing_x taps[ING_MAX_SPATIAL];
  ing_unravel(tap, kernel.rank, kernel.dims, taps);
  for (int k = 0; k < kernel.rank; k++) {
    source.at[2 + k] = ing_window_source(window, k, source.at[2 + k], taps[k]);
  }
  return source;
}

// Where in x the first maximum of each window lies.
static ing_node *maximum_positions(ing_op *op, ing_node *x, ing_node *y, const ing_window *window) {
  const int rank = x->shape.rank;
  const ing_shape kernel = kernel_shape(op, window);
  ing_shape all_taps = y->shape;
  ing_push_dim(&all_taps, ing_shape_count(op->graph, &kernel));
  ing_position source = tap_position(op, window, ing_x_index(op->graph, rank));
  const ing_x value = ing_read_at(op, x, source.at);
  ing_x wins = ing_x_or(ing_x_eq(value, ing_read(op, ing_place(y, 0, rank + 1))), ing_x_is_nan(value));
  for (int k = 2; k < rank; k++) {
    wins = ing_x_and(wins, ing_x_inside(source.at[k], x->shape.dims[k]));
  }
  ing_node *first = ing_reduce(ING_REDUCE_ARGMAX, ing_formula(op, ING_I32, &all_taps, wins), 1U << rank);
  source = tap_position(op, window, ing_read(op, ing_squeeze(first, 1U << rank)));
  ing_position stored = source;
  ing_shape layout = x->shape;
  for (int k = 2; k < rank && ing_attr_int(op, "storage_order", 0); k++) {
    stored.at[k] = source.at[rank + 1 - k];
    layout.dims[k] = x->shape.dims[rank + 1 - k];
  }
  return ing_formula(op, ING_I64, &y->shape, ing_ravel(op, rank, stored.at, layout.dims));
}

static void lower_max_pool(ing_op *op) {
  const ing_geometry geometry = read_pool(op, op->in[0]);
  op->out[0] = ing_pool(ING_REDUCE_MAX, op->in[0], &geometry.window, geometry.out);
  if (ing_op_wants(op, 1)) {
    op->out[1] = maximum_positions(op, op->in[0], op->out[0], &geometry.window);
  }
}

static uint32_t spatial_axes(ing_op *op) { return ing_axis_range(2, ing_op_input(op, 0, 2, ING_MAX_RANK)->shape.rank); }

enum { SLIDING, GLOBAL };

static void lower_lp_pool(ing_op *op) {
  ing_node *x = op->in[0];
  const double p = (double)ing_attr_size(op, "p", 1, 2);
  const ing_x size = ing_x_unary(ING_X_ABS, ing_read(op, x));
  ing_node *sum = ing_formula(op, size->dtype, &x->shape, ing_x_power(size, ing_x_like(size, p)));
  if (op->def->variant == GLOBAL) {
    sum = ing_reduce(ING_REDUCE_SUM, sum, spatial_axes(op));
  } else {
    const ing_geometry geometry = read_pool(op, x);
    sum = ing_pool(ING_REDUCE_SUM, sum, &geometry.window, geometry.out);
  }
  op->out[0] = ing_formula(op, x->dtype, &sum->shape, ing_x_power(ing_read(op, sum), ing_x_like(size, 1 / p)));
}

static void lower_global_average_pool(ing_op *op) {
  op->out[0] = ing_cast(ing_mean(op, op->in[0], spatial_axes(op)), op->in[0]->dtype);
}

static void lower_global_max_pool(ing_op *op) { op->out[0] = ing_reduce(ING_REDUCE_MAX, op->in[0], spatial_axes(op)); }

static void lower_max_unpool(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 3, ING_MAX_RANK);
  const int rank = x->shape.rank - 2;
  int64_t kernel[ING_MAX_SPATIAL];
  int64_t strides[ING_MAX_SPATIAL];
  int64_t pads[2 * ING_MAX_SPATIAL];
  ing_attr_sizes(op, "kernel_shape", rank, 1, 0, kernel);
  ing_attr_sizes(op, "strides", rank, 1, 1, strides);
  ing_attr_sizes(op, "pads", 2 * rank, 0, 0, pads);
  ing_shape shape = op->in[2] ? ing_op_shape(op, 2) : x->shape;
  ing_op_expect_length(op, "output_shape", shape.rank, x->shape.rank);
  for (int k = 0; k < rank && !op->in[2]; k++) {
    shape.dims[2 + k] =
        ing_dim_addi(ing_dim_muli(shape.dims[2 + k], strides[k]), kernel[k] - strides[k] - pads[k] - pads[rank + k]);
    ing_require_at_most(ing_op_dim(op, 0), shape.dims[2 + k], "the padding must not exceed the output");
  }
  const ing_x index = ing_read_index(op, ing_expect_shape(op, op->in[1], &x->shape, "the indices"));
  ing_node *rows =
      ing_formula(op, ING_I64, &x->shape, ing_checked_index(op, index, ing_shape_count(op->graph, &shape)));
  op->out[0] = ing_scatter_flat(ING_REDUCE_REPLACE, ing_full(op, x->dtype, &shape, 0), rows, x);
}

const ing_op_def ing_pool_ops[] = {
    {"AveragePool", 1, "f", lower_average_pool},     {"GlobalAveragePool", 1, "f", lower_global_average_pool},
    {"GlobalLpPool", 2, "f", lower_lp_pool, GLOBAL}, {"GlobalMaxPool", 1, "n", lower_global_max_pool},
    {"LpPool", 2, "f", lower_lp_pool, SLIDING},      {"MaxPool", 1, "n", lower_max_pool},
    {"MaxUnpool", 9, "ni|i", lower_max_unpool},      {0},
};
