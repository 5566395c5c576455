// Operators that write elements at given indices. An index out of range fails the run.
#include "ops/parts.h"

#define MAX_UNROLLED_TAPS 32

static ing_node *as_column(ing_node *x) { return ing_place(ing_flatten(x), 0, 2); }

ing_node *ing_scatter_flat(ing_reducer reducer, ing_node *data, ing_node *rows, ing_node *updates) {
  return ing_reshape(ing_scatter(reducer, as_column(data), ing_flatten(rows), as_column(updates)), &data->shape);
}

// The mean counts the old value too, and for integers rounds down.
static ing_node *scatter_mean(ing_op *op, ing_node *data, ing_node *rows, ing_node *updates) {
  const ing_dtype work = ing_dtype_is_float(data->dtype) ? ING_F64 : data->dtype == ING_U64 ? ING_U64 : ING_I64;
  const ing_x sum = ing_read(op, ing_scatter(ING_REDUCE_SUM, ing_cast(data, work), rows, ing_cast(updates, work)));
  ing_node *ones = ing_full(op, ING_I64, ING_DIMS(data->shape.dims[0], ing_op_dim(op, 1)), 1);
  ing_node *counts = ing_scatter_flat(ING_REDUCE_SUM, ones, rows, ing_full(op, ING_I64, &rows->shape, 1));
  const ing_x count = ing_x_cast(ing_read(op, counts), work);
  return ing_formula(op, data->dtype, &data->shape,
                     ing_x_div(work == ING_I64 ? ing_x_sub(sum, ing_x_modulo(sum, count)) : sum, count));
}

// Sees input 0 as rows that end at `row_rank`, and applies the node's reduction.
static void scatter_rows(ing_op *op, int row_rank, ing_node *rows, ing_node *updates) {
  static const ing_reducer reducers[] = {ING_REDUCE_REPLACE, ING_REDUCE_SUM, ING_REDUCE_PRODUCT, ING_REDUCE_MAX,
                                         ING_REDUCE_MIN};
  const int choice = ing_attr_choice(op, "reduction", ING_CHOICES("none", "add", "mul", "max", "min", "mean"));
  ing_node *x = op->in[0];
  if (choice > 0 && x->dtype == ING_STRING) {
    ing_op_invalid(op, "strings cannot be reduced");
  }
  const ing_dim width = ing_span(x, row_rank, x->shape.rank);
  ing_node *data = ing_reshape(x, ING_DIMS(ing_span(x, 0, row_rank), width));
  rows = ing_flatten(rows);
  updates = ing_reshape(updates, ING_DIMS(rows->shape.dims[0], width));
  op->out[0] = ing_reshape(choice < ING_COUNT_OF(reducers) ? ing_scatter(reducers[choice], data, rows, updates)
                                                           : scatter_mean(op, data, rows, updates),
                           &x->shape);
}

// Whether the indices are only broadcast along an axis that they cover whole.
static bool is_same_along(const ing_node *indices, const ing_shape *data, int axis) {
  bool is_same = indices->shape.dims[axis] == data->dims[axis] && indices->prim == ING_VIEW;
  const int source_rank = is_same ? indices->inputs[0]->shape.rank : 0;
  for (int a = 0; a < source_rank; a++) {
    is_same = is_same && ing_dim_is(indices->view.steps[axis * source_rank + a], 0);
  }
  return is_same;
}

// Where the indices do not change along the last axes, whole rows move at once.
void ing_lower_scatter_elements(ing_op *op) {
  const ing_shape *data = &op->in[0]->shape;
  const int axis = ing_attr_axis(op, 0, data->rank);
  ing_node *updates = ing_expect_shape(op, op->in[2], &ing_op_input(op, 1, data->rank, data->rank)->shape, "'updates'");
  int row_rank = data->rank;
  while (row_rank > axis + 1 && is_same_along(op->in[1], data, row_rank - 1) &&
         ing_dim_lower(data->dims[row_rank - 1]) > 0) {
    row_rank--;
  }
  for (int k = row_rank; k < data->rank; k++) {
    op->in[1] = ing_slice(op->in[1], k, ing_op_dim(op, 0), ing_op_dim(op, 1), 1);
  }
  ing_position target = ing_here(op);
  target.at[axis] = ing_element_index(op, axis);
  scatter_rows(op, row_rank,
               ing_formula(op, ING_I64, &op->in[1]->shape, ing_ravel(op, row_rank, target.at, data->dims)), updates);
}

void ing_lower_scatter_nd(ing_op *op) {
  ing_node *x = op->in[0];
  ing_shape shape = ing_op_input(op, 1, 1, ING_MAX_RANK)->shape;
  shape.rank--;
  ing_position target;
  const int length = ing_tuple_indices(op, 0, shape.rank, target.at);
  ing_node *rows = ing_formula(op, ING_I64, &shape, ing_ravel(op, length, target.at, x->shape.dims));
  ing_push_dims(&shape, x, length, x->shape.rank);
  scatter_rows(op, length, rows, ing_expect_shape(op, op->in[2], &shape, "'updates'"));
}

// Each element of the cache looks up whether the update covers it.
static void lower_tensor_scatter(ing_op *op) {
  ing_node *cache = op->in[0];
  const int rank = cache->shape.rank;
  const int axis = ing_attr_axis(op, -2, rank);
  const ing_dim capacity = cache->shape.dims[axis];
  ing_shape shape = cache->shape;
  const ing_dim length = shape.dims[axis] = ing_op_input(op, 1, rank, rank)->shape.dims[axis];
  ing_node *update = ing_expect_shape(op, op->in[1], &shape, "the update");
  ing_require_at_most(length, capacity, "the update must fit in the cache");
  ing_x start = ing_x_int(op->graph, 0);
  if (op->in[2]) {
    start = ing_read_index(
        op, ing_place(ing_expect_shape(op, op->in[2], ING_DIMS(shape.dims[0]), "write_indices"), 0, rank));
  }
  ing_position source = ing_here(op);
  if (ing_attr_choice(op, "mode", ING_CHOICES("linear", "circular"))) {
    source.at[axis] = ing_x_modulo(ing_x_sub(source.at[axis], start), ing_x_dim(capacity));
  } else {
    start = ing_checked_index(op, start, ing_dim_addi(ing_dim_sub(capacity, length), 1));
    source.at[axis] = ing_x_sub(source.at[axis], start);
  }
  const ing_x is_new = ing_x_inside(source.at[axis], length);
  op->out[0] = ing_formula(op, cache->dtype, &cache->shape,
                           ing_x_select(is_new, ing_read_at(op, update, source.at), ing_read(op, cache)));
}

// What one tap adds to the pixel at the map's position, from x [batch, channel, tap, block...]. That is nothing unless
// a block starts a whole number of strides away.
static ing_x read_tap(ing_op *op, ing_node *x, const ing_window *window, const ing_shape *kernel, ing_x tap) {
  const ing_position here = ing_here(op);
  ing_position source = {{here.at[0], here.at[1], tap}};
  ing_position offsets;
  ing_unravel(tap, kernel->rank, kernel->dims, offsets.at);
  for (int k = 0; k < kernel->rank; k++) {
    const ing_x stride = ing_x_int(op->graph, window->strides[k]);
    const ing_x distance = ing_x_sub(here.at[2 + k], ing_window_source(window, k, ing_x_like(tap, 0), offsets.at[k]));
    const ing_x block = ing_x_div(distance, stride);
    source.at[3 + k] =
        window->strides[k] == 1 ? distance : ing_x_or_else(ing_x_eq(ing_x_mul(block, stride), distance), block, -1);
  }
  return ing_read_at(op, x, source.at);
}

static void lower_col2im(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 3, 3);
  if (x->dtype == ING_STRING) ing_op_invalid(op, "strings cannot be summed");
  const ing_shape image = ing_op_shape(op, 1);
  const ing_ints block = ing_op_ints(op, NULL, 2);
  ing_op_expect_length(op, "block_shape", block.count, image.rank);
  ing_shape shape = *ING_DIMS(x->shape.dims[0], x->shape.dims[1]);
  ing_shape kernel = {0};
  for (int k = 0; k < image.rank; k++) {
    ing_push_dim(&shape, image.dims[k]);
    ing_push_dim(&kernel, ing_op_dim(op, block.items[k]));
  }
  const ing_geometry geometry = ing_read_geometry(op, image.rank, image.dims, block.items);
  const ing_dim taps = ing_shape_count(op->graph, &kernel);
  shape.dims[1] = ing_dim_div(shape.dims[1], taps);
  const ing_dim blocks = ing_dim_product(op->graph, image.rank, geometry.out);
  x = ing_expect_shape(op, x, ING_DIMS(shape.dims[0], ing_dim_mul(shape.dims[1], taps), blocks), "the input");
  ing_shape columns = *ING_DIMS(shape.dims[0], shape.dims[1], taps);
  for (int k = 0; k < image.rank; k++) {
    ing_push_dim(&columns, geometry.out[k]);
  }
  x = ing_reshape(x, &columns);
  if (ing_dim_value(taps) <= MAX_UNROLLED_TAPS) {
    ing_x sum = ing_x_number(op->graph, x->dtype, 0);
    for (int64_t tap = 0; tap < ing_dim_value(taps); tap++) {
      sum = ing_x_add(sum, read_tap(op, x, &geometry.window, &kernel, ing_x_int(op->graph, tap)));
    }
    op->out[0] = ing_formula(op, x->dtype, &shape, sum);
    return;
  }
  const int axis = shape.rank;
  ing_push_dim(&shape, taps);
  ing_node *parts =
      ing_formula(op, x->dtype, &shape, read_tap(op, x, &geometry.window, &kernel, ing_x_index(op->graph, axis)));
  op->out[0] = ing_squeeze(ing_reduce(ING_REDUCE_SUM, parts, 1U << axis), 1U << axis);
}

const ing_op_def ing_scatter_ops[] = {
    {"Col2Im", 18, "aii", lower_col2im},
    {"Scatter", 9, "ai=", ing_lower_scatter_elements},
    {"ScatterElements", 11, "ai=", ing_lower_scatter_elements},
    {"ScatterND", 11, "ai=", ing_lower_scatter_nd},
    {"TensorScatter", 24, "a=|i", lower_tensor_scatter},
    {0},
};
