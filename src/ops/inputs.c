// Checks a node's inputs, and reads what is known of them at build time.
#include "ir/eval.h"
#include "ops/formula.h"

#define MAX_LIST_LENGTH ING_ONNX_MAX_NODES  // the longest list is a Split's sizes

bool ing_op_wants(const ing_op *op, int output) {
  return output < op->node->outputs.count && *op->node->outputs.items[output];
}

ing_node *ing_op_input(ing_op *op, int input, int min_rank, int max_rank) {
  ing_node *x = op->in[input];
  if (!x) {
    ing_op_invalid(op, "input %d is missing", input);
  }
  if (x->shape.rank < min_rank || x->shape.rank > max_rank) {
    const bool is_low = x->shape.rank < min_rank;
    const char *bound = is_low ? "at least " : "at most ";
    ing_op_invalid(op, "input '%s' has shape %s, but its rank must be %s%d", op->node->inputs.items[input],
                   ing_op_shape_text(op, &x->shape), min_rank == max_rank ? "" : bound, is_low ? min_rank : max_rank);
  }
  return x;
}

static ing_node *any_input(ing_op *op, int input) { return ing_op_input(op, input, 0, ING_MAX_RANK); }

ing_node *ing_op_scalar(ing_op *op, int input) {
  ing_node *x = any_input(op, input);
  const char *what =
      ing_arena_format(op->graph->arena, "input '%s' must have one element", op->node->inputs.items[input]);
  ing_require_equal(ing_shape_count(op->graph, &x->shape), ing_op_dim(op, 1), what);
  return ing_reshape(x, ING_SCALAR_SHAPE);
}

void ing_op_wait(ing_op *op, int input, ing_need need) {
  op->needs[input] = need;
  op->is_waiting = true;
  ing_raise(op->graph->arena, ing_error(ING_CANCELLED, "an input is not known yet"));
}

static int64_t fixed(ing_op *op, int input, ing_dim dim) {
  if (!ing_dim_is_const(dim)) {
    ing_op_wait(op, input, ING_NEED_SHAPE);
  }
  return ing_dim_value(dim);
}

int64_t ing_op_extent(ing_op *op, int input, int axis) {
  return fixed(op, input, ing_op_input(op, input, axis + 1, ING_MAX_RANK)->shape.dims[axis]);
}

int64_t ing_op_count(ing_op *op, int input) {
  return fixed(op, input, ing_shape_count(op->graph, &any_input(op, input)->shape));
}

static const void *known_data(ing_op *op, int input) {
  ing_node *x = any_input(op, input);
  const void *data = ing_dim_is(ing_shape_count(op->graph, &x->shape), 0) ? "" : ing_node_data(x);
  if (!data) {
    ing_op_wait(op, input, ING_NEED_VALUE);
  }
  return data;
}

static const ing_expr *known_scalar(ing_op *op, int input, ing_dtype dtype) {
  const void *data = known_data(op, input);
  const ing_dtype stored = ing_op_scalar(op, input)->dtype;
  return ing_x_cast(ing_x_const(op->graph, stored, ing_read_element(stored, data, 0)), dtype);
}

int64_t ing_op_int(ing_op *op, int input) { return known_scalar(op, input, ING_I64)->constant.i; }

static int list_length(ing_op *op, int input) {
  const int64_t count = ing_op_count(op, input);
  if (count > MAX_LIST_LENGTH) {
    ing_op_invalid(op, "input '%s' has %" PRId64 " elements, too many for a list of axes or sizes",
                   op->node->inputs.items[input], count);
  }
  return (int)count;
}

ing_ints ing_op_ints(ing_op *op, const char *name, int input) {
  if (!op->in[input]) {
    return name ? ing_attr_ints(op, name) : (ing_ints){0};
  }
  const void *data = known_data(op, input);
  const int count = list_length(op, input);
  int64_t *items = ING_NEW(op->graph->arena, int64_t, count);
  for (int i = 0; i < count; i++) {
    items[i] = ing_read_element(op->in[input]->dtype, data, i).i;
  }
  return (ing_ints){count, items};
}

ing_dims ing_op_dims(ing_op *op, const char *name, int input, int64_t min) {
  const ing_ints given = op->in[input] ? (ing_ints){0} : ing_op_ints(op, name, input);
  const int count = op->in[input] ? list_length(op, input) : given.count;
  ing_dims dims = {0};
  for (int i = 0; i < count; i++) {
    const ing_x value = given.items ? ing_x_int(op->graph, given.items[i]) : ing_read_flat(op, op->in[input], i);
    ING_PUSH(op->graph->arena, dims, ing_formula_size(op, value, min, ING_UNBOUNDED));
  }
  return dims;
}

void ing_op_expect_length(ing_op *op, const char *what, int64_t length, int64_t expected) {
  if (length != expected) {
    ing_op_invalid(op, "'%s' has %" PRId64 " values, but needs %" PRId64, what, length, expected);
  }
}

ing_shape ing_op_shape(ing_op *op, int input) {
  const ing_dims dims = ing_op_dims(op, NULL, input, 0);
  ing_shape shape = {0};
  for (int i = 0; i < dims.count; i++) {
    ing_push_dim(&shape, dims.items[i]);
  }
  return shape;
}
