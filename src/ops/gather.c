// Operators that read elements at given indices. An index out of range fails the run.
#include "ir/eval.h"
#include "ops/parts.h"

ing_shape ing_gathered_shape(const ing_node *x, int axis, const ing_node *indices) {
  ing_shape shape = {0};
  ing_push_dims(&shape, x, 0, axis);
  ing_push_dims(&shape, indices, 0, indices->shape.rank);
  ing_push_dims(&shape, x, axis + 1, x->shape.rank);
  return shape;
}

ing_node *ing_gather(ing_op *op, ing_node *x, int axis, ing_node *indices, bool checked) {
  const ing_shape shape = ing_gathered_shape(x, axis, indices);
  const ing_x index = ing_read_index(op, ing_place(indices, axis, shape.rank));
  ing_position source = ing_here(op);
  source.at[axis] = checked ? ing_checked_index(op, index, x->shape.dims[axis]) : index;
  for (int k = axis + 1; k < x->shape.rank; k++) {
    source.at[k] = ing_x_index(op->graph, k - 1 + indices->shape.rank);
  }
  return ing_formula(op, x->dtype, &shape, ing_read_at(op, x, source.at));
}

// Constant indices of one sign, in equal steps, are a slice. Returns NULL for any others.
static ing_node *gather_as_slice(ing_op *op, ing_node *x, int axis, ing_node *indices) {
  const ing_dim count = ing_shape_count(op->graph, &indices->shape);
  const void *data = ing_dim_is_const(count) && ing_dim_value(count) > 0 ? ing_node_data(indices) : NULL;
  if (!data) {
    return NULL;
  }
  const int64_t first = ing_read_element(indices->dtype, data, 0).i;
  int64_t last = first;
  int64_t step = 1;
  for (int64_t i = 0; i < ing_dim_value(count); i++) {
    const int64_t index = ing_read_element(indices->dtype, data, i).i;
    if ((index < 0) != (first < 0) || index > ING_ATTR_LIMIT || index < -ING_ATTR_LIMIT ||
        (i > 1 && index - last != step) || (i == 1 && index == last)) {
      return NULL;
    }
    step = i > 0 ? index - last : step;
    last = index;
  }
  const ing_dim extent = x->shape.dims[axis];
  const int64_t farthest = (first < 0) == (step > 0) ? first : last;
  const ing_dim needed = ing_op_dim(op, first < 0 ? -farthest : farthest + 1);
  if (!ing_dim_is(ing_dim_less(extent, needed), 0) && ing_dim_is_const(extent)) {
    ing_op_invalid(op, "index %" PRId64 " is out of range for axis %d of shape %s", farthest, axis,
                   ing_op_shape_text(op, &x->shape));
  }
  ing_require_at_most(needed, extent, "the axis must be long enough for the constant indices");
  const ing_shape shape = ing_gathered_shape(x, axis, indices);
  return ing_reshape(ing_slice(x, axis, first < 0 ? ing_dim_addi(extent, first) : ing_op_dim(op, first), count, step),
                     &shape);
}

static void lower_gather(ing_op *op) {
  const int axis = ing_attr_axis(op, 0, op->in[0]->shape.rank);
  ing_node *view = gather_as_slice(op, op->in[0], axis, op->in[1]);
  op->out[0] = view ? view : ing_gather(op, op->in[0], axis, op->in[1], true);
}

static ing_node *read_along(ing_op *op, ing_node *x, int axis, const ing_shape *shape, ing_x index) {
  ing_position source = ing_here(op);
  source.at[axis] = index;
  return ing_formula(op, x->dtype, shape, ing_read_at(op, x, source.at));
}

ing_node *ing_gather_along(ing_op *op, ing_node *x, int axis, ing_node *indices) {
  return read_along(op, x, axis, &indices->shape, ing_read_index(op, indices));
}

ing_x ing_element_index(ing_op *op, int axis) {
  const ing_shape *data = &op->in[0]->shape;
  ing_node *indices = ing_op_input(op, 1, data->rank, data->rank);
  for (int k = 0; k < data->rank; k++) {
    if (k != axis) {
      ing_require_at_most(indices->shape.dims[k], data->dims[k], "off the axis, the indices must fit within the data");
    }
  }
  return ing_checked_index(op, ing_read_index(op, indices), data->dims[axis]);
}

static void lower_gather_elements(ing_op *op) {
  const int axis = ing_attr_axis(op, 0, op->in[0]->shape.rank);
  op->out[0] = read_along(op, op->in[0], axis, &op->in[1]->shape, ing_element_index(op, axis));
}

int ing_tuple_indices(ing_op *op, int first_axis, int map_rank, ing_x *out_position) {
  const ing_shape *data = &op->in[0]->shape;
  ing_node *indices = ing_op_input(op, 1, 1, ING_MAX_RANK);
  const int last = indices->shape.rank - 1;
  const int64_t length = ing_op_extent(op, 1, last);
  if (first_axis + length > data->rank) {
    ing_op_invalid(op, "index tuples of length %" PRId64 " are too long for data of shape %s", length,
                   ing_op_shape_text(op, data));
  }
  for (int k = 0; k < length; k++) {
    const ing_x index = ing_read_index(op, ing_place(ing_take(indices, last, k), 0, map_rank));
    out_position[first_axis + k] = ing_checked_index(op, index, data->dims[first_axis + k]);
  }
  return (int)length;
}

static void lower_gather_nd(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 1, ING_MAX_RANK);
  const int batch_rank = (int)ing_attr_size(op, "batch_dims", 0, 0);
  ing_node *indices = ing_op_input(op, 1, batch_rank < ING_MAX_RANK ? batch_rank + 1 : batch_rank, ING_MAX_RANK);
  const int outer_rank = indices->shape.rank - 1;
  ing_position source = ing_here(op);
  const int inner = batch_rank + ing_tuple_indices(op, batch_rank, outer_rank, source.at);
  ing_shape shape = {0};
  ing_push_dims(&shape, indices, 0, outer_rank);
  ing_push_dims(&shape, x, inner, x->shape.rank);
  ing_tuple_indices(op, batch_rank, shape.rank, source.at);  // again, now that the result's rank is known
  for (int k = 0; k < batch_rank; k++) {
    ing_require_equal(x->shape.dims[k], shape.dims[k], "the data and the indices must have equal batch axes");
  }
  for (int k = inner; k < x->shape.rank; k++) {
    source.at[k] = ing_x_index(op->graph, outer_rank + k - inner);
  }
  op->out[0] = ing_formula(op, x->dtype, &shape, ing_read_at(op, x, source.at));
}

static void lower_reverse_sequence(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 2, ING_MAX_RANK);
  const int time = ing_op_axis(op, ing_attr_int(op, "time_axis", 0), 2);
  const int batch = ing_op_axis(op, ing_attr_int(op, "batch_axis", 1), 2);
  if (time == batch) {
    ing_op_invalid(op, "time_axis and batch_axis are both %d", time);
  }
  ing_node *lengths = ing_expect_shape(op, op->in[1], ING_DIMS(x->shape.dims[batch]), "sequence_lens");
  const ing_x length = ing_checked_index(op, ing_read_index(op, ing_place(lengths, batch, x->shape.rank)),
                                         ing_dim_addi(x->shape.dims[time], 1));
  const ing_x step = ing_x_index(op->graph, time);
  op->out[0] = read_along(op, x, time, &x->shape,
                          ing_x_select(ing_x_lt(step, length), ing_x_sub(ing_x_addn(length, -1), step), step));
}

const ing_op_def ing_gather_ops[] = {
    {"Gather", 1, "ai", lower_gather},
    {"GatherElements", 11, "ai", lower_gather_elements},
    {"GatherND", 11, "ai", lower_gather_nd},
    {"ReverseSequence", 10, "ai", lower_reverse_sequence},
    {0},
};
