// The constructors of the primitives that are neither leaves, views nor maps.
#include <inttypes.h>

#include "base/integers.h"
#include "ir/expr_dims.h"
#include "ir/node.h"

static const char check_inputs[] = "check the types and shapes of the node's inputs";

static void require_same_type(const ing_node *a, const ing_node *b) {
  if (a->dtype != b->dtype) {
    ing_graph_fail(a->graph, ING_INVALID_MODEL, check_inputs, "inputs must have one type, but they are %s and %s",
                   ing_dtype_name(a->dtype), ing_dtype_name(b->dtype));
  }
}

static void require_axes(const ing_node *x, int least, int most) {
  if (x->shape.rank < least || x->shape.rank > most) {
    ing_graph_fail(x->graph, ING_INVALID_MODEL, check_inputs, "an input has %d axes where %s%d are needed",
                   x->shape.rank, least < most ? "at least " : "", least);
  }
}

// A description with the type and shape of the first input.
static ing_node describe(ing_prim prim, int input_count, ing_node **inputs) {
  return (ing_node){.graph = inputs[0]->graph,
                    .prim = prim,
                    .dtype = inputs[0]->dtype,
                    .shape = inputs[0]->shape,
                    .input_count = input_count,
                    .inputs = inputs};
}

static ing_node *as_scalar(ing_node *x, ing_dtype dtype) { return ing_cast(ing_reshape(x, &(ing_shape){0}), dtype); }

ing_node *ing_pad(ing_node *x, ing_node *value, const ing_dim *before, const ing_dim *after) {
  ing_node *inputs[] = {x, as_scalar(value, x->dtype)};
  ing_node node = describe(ING_PAD, 2, inputs);
  node.pad_before = before;
  bool only_crops = true;
  for (int a = 0; a < x->shape.rank; a++) {
    node.shape.dims[a] = ing_dim_add(x->shape.dims[a], ing_dim_add(before[a], after[a]));
    only_crops &= ing_dim_upper(before[a]) <= 0 && ing_dim_upper(after[a]) <= 0;
  }
  if (!only_crops) {
    return ing_make_node(&node);
  }
  for (int a = 0; a < node.shape.rank; a++) {
    x = ing_slice(x, a, ing_dim_muli(before[a], -1), node.shape.dims[a], 1);
  }
  return x;
}

// A sum of very many different extents is too long for one dimension.
static ing_node *concat_halves(int axis, int input_count, ing_node *const *inputs) {
  const int half = input_count / 2;
  ing_node *halves[] = {ing_abbreviate(ing_concat(axis, half, inputs)),
                        ing_abbreviate(ing_concat(axis, input_count - half, inputs + half))};
  return ing_concat(axis, 2, halves);
}

ing_node *ing_concat(int axis, int input_count, ing_node *const *inputs) {
  static const char what[] = "the extents of joined tensors must be equal on every other axis";
  ing_graph *graph = inputs[0]->graph;
  ing_shape shape = inputs[0]->shape;
  for (int i = 1; i < input_count; i++) {
    if (i > 1 && ing_dim_is_long(shape.dims[axis])) return concat_halves(axis, input_count, inputs);
    require_same_type(inputs[0], inputs[i]);
    require_axes(inputs[i], shape.rank, shape.rank);
    for (int a = 0; a < shape.rank; a++) {
      ing_dim extent = inputs[i]->shape.dims[a];
      shape.dims[a] = a == axis ? ing_dim_add(shape.dims[a], extent) : ing_require_equal(shape.dims[a], extent, what);
    }
  }
  ing_node **parts = ING_NEW(graph->arena, ing_node *, input_count);
  int count = 0;
  for (int i = 0; i < input_count; i++) {
    ing_shape part = shape;
    part.dims[axis] = inputs[i]->shape.dims[axis];
    if (!ing_dim_is(part.dims[axis], 0) || (count == 0 && i == input_count - 1)) {
      parts[count++] = ing_conform(inputs[i], &part, what);
    }
  }
  if (count == 1) {
    return parts[0];
  }
  ing_node node = describe(ING_CONCAT, count, parts);
  node.shape = shape;
  node.axis = axis;
  return ing_make_node(&node);
}

ing_node *ing_reduce(ing_reducer reducer, ing_node *x, uint32_t axes) {
  const bool finds_position = reducer == ING_REDUCE_ARGMAX || reducer == ING_REDUCE_ARGMIN;
  ing_node node = describe(ING_REDUCE, 1, &x);
  node.dtype = finds_position ? ING_I64 : x->dtype;
  node.reducer = reducer;
  node.axes = 0;
  for (int a = 0; a < x->shape.rank; a++) {
    if (axes >> a & 1 && !ing_dim_is(x->shape.dims[a], 1)) {
      node.axes |= 1U << a;
      node.shape.dims[a] = ing_dim_const(x->graph, 1);
    }
  }
  if (node.axes == 0) {
    return finds_position ? ing_fill(ING_I64, &x->shape, ing_x_int(x->graph, 0)) : x;
  }
  return ing_make_node(&node);
}

ing_node *ing_scan(ing_reducer reducer, ing_node *x) {
  require_axes(x, 1, ING_MAX_RANK);
  ing_node node = describe(ING_SCAN, 1, &x);
  node.reducer = reducer;
  return ing_dim_is(x->shape.dims[x->shape.rank - 1], 1) ? x : ing_make_node(&node);
}

ing_shape ing_broadcast_batches(int count, ing_node **matrices) {
  ing_shape batch = {0};
  for (int i = 0; i < count; i++) {
    require_axes(matrices[i], 2, ING_MAX_RANK);
    ing_shape own = matrices[i]->shape;
    own.rank -= 2;
    batch = ing_broadcast_shapes(&batch, &own);
  }
  for (int i = 0; i < count; i++) {
    const ing_shape *own = &matrices[i]->shape;
    ing_shape shape = batch;
    shape.dims[shape.rank++] = own->dims[own->rank - 2];
    shape.dims[shape.rank++] = own->dims[own->rank - 1];
    matrices[i] = ing_broadcast(matrices[i], &shape);
  }
  return batch;
}

static ing_dtype product_type(const ing_node *a, const ing_node *b) {
  if (ing_compute_type(a->dtype) != ing_compute_type(b->dtype)) {
    require_same_type(a, b);
  }
  const bool is_narrow = ing_dtype_bits(a->dtype) < (ing_dtype_is_float(a->dtype) ? 16 : 32);
  return is_narrow || a->dtype != b->dtype ? ing_compute_type(a->dtype) : a->dtype;
}

ing_node *ing_matmul(ing_node *a, ing_node *b) {
  static const char what[] = "the inner dimensions must be equal";
  ing_node *inputs[] = {a, b};
  const int rows = ing_broadcast_batches(2, inputs).rank;
  ing_shape left = inputs[0]->shape;
  ing_shape right = inputs[1]->shape;
  left.dims[rows + 1] = right.dims[rows] = ing_require_equal(left.dims[rows + 1], right.dims[rows], what);
  inputs[0] = ing_conform(inputs[0], &left, what);
  inputs[1] = ing_conform(inputs[1], &right, what);
  ing_node node = describe(ING_MATMUL, 2, inputs);
  node.dtype = product_type(a, b);
  node.shape.dims[rows + 1] = right.dims[rows + 1];
  if (ing_dim_is(right.dims[rows], 0)) {
    return ing_fill(node.dtype, &node.shape, ing_x_number(a->graph, node.dtype, 0));
  }
  return ing_make_node(&node);
}

ing_node *ing_packed_matmul(ing_node *a, ing_node *codes, ing_node *scales, ing_node *zeros, int64_t block) {
  ing_node *inputs[] = {a, codes, scales, zeros};
  const int columns = ing_broadcast_batches(2, inputs).rank + 1;
  ing_node node = describe(ING_MATMUL, 4, inputs);
  node.shape.dims[columns] = inputs[1]->shape.dims[columns];
  node.weight_block = block;
  return ing_make_node(&node);
}

static ing_node describe_window(ing_prim prim, int input_count, ing_node **inputs, const ing_window *window,
                                const ing_dim *out_spatial) {
  ing_node node = describe(prim, input_count, inputs);
  node.window = window;
  for (int i = 0; i < window->rank; i++) {
    node.shape.dims[i + 2] = out_spatial[i];
  }
  return node;
}

ing_node *ing_conv(ing_node *x, ing_node *w, const ing_window *window, int64_t groups, const ing_dim *out_spatial) {
  require_axes(x, window->rank + 2, window->rank + 2);
  require_axes(w, window->rank + 2, window->rank + 2);
  ing_shape image = x->shape;
  ing_shape weights = w->shape;
  image.dims[1] = ing_dim_muli(weights.dims[1], groups);
  weights.dims[0] = ing_dim_muli(ing_dim_divi(weights.dims[0], groups), groups);
  ing_require_equal(w->shape.dims[0], weights.dims[0],
                    "the number of filters and a multiple of the groups must be equal");
  for (int i = 0; i < window->rank; i++) {
    weights.dims[i + 2] = ing_dim_const(x->graph, window->kernel[i]);
  }
  ing_node *inputs[] = {
      ing_conform(x, &image, "the channels of the input and those that the weights expect must be equal"),
      ing_conform(w, &weights, "the extents of the weights and of the kernel must be equal")};
  ing_node node = describe_window(ING_CONV, 2, inputs, window, out_spatial);
  node.dtype = product_type(x, w);
  node.shape.dims[1] = weights.dims[0];
  node.groups = groups;
  if (ing_dim_is(image.dims[1], 0)) {
    return ing_fill(node.dtype, &node.shape, ing_x_number(x->graph, node.dtype, 0));
  }
  return ing_make_node(&node);
}

bool ing_may_pool_nothing(const ing_node *pool) {
  const ing_window *window = pool->window;
  for (int k = 0; k < window->rank; k++) {
    const ing_dim last_start = ing_dim_muli(ing_dim_addi(pool->shape.dims[k + 2], -1), window->strides[k]);
    const ing_dim end = ing_dim_addi(last_start, (window->kernel[k] - 1) * window->dilations[k] + 1);
    const ing_dim after = ing_dim_sub(end, ing_dim_add(window->pad_before[k], pool->inputs[0]->shape.dims[k + 2]));
    const int64_t pad = ing_max(ing_dim_upper(window->pad_before[k]), ing_dim_upper(after));
    if (pad >= window->kernel[k] || (pad > 0 && window->dilations[k] > 1)) return true;
  }
  return false;
}

ing_node *ing_pool(ing_reducer reducer, ing_node *x, const ing_window *window, const ing_dim *out_spatial) {
  require_axes(x, window->rank + 2, window->rank + 2);
  ing_node node = describe_window(ING_WINDOW, 1, &x, window, out_spatial);
  node.reducer = reducer;
  // The maximum of nothing is the compute type's lowest value. An int32's would wrap to 0, but a float's saturates.
  if (reducer == ING_REDUCE_MAX && x->dtype == ING_I8 && ing_may_pool_nothing(&node)) {
    return ing_cast(ing_pool(reducer, ing_cast(x, ING_F32), window, out_spatial), ING_I8);
  }
  return ing_make_node(&node);
}

ing_node *ing_scatter(ing_reducer reducer, ing_node *data, ing_node *rows, ing_node *updates) {
  require_axes(data, 2, 2);
  require_axes(rows, 1, 1);
  require_axes(updates, 2, 2);
  require_same_type(data, updates);
  const ing_shape shape = {2, {rows->shape.dims[0], data->shape.dims[1]}};
  ing_node *inputs[] = {
      data, ing_cast(rows, ING_I64),
      ing_conform(updates, &shape, "the extents of the updates and of what they update must be equal")};
  ing_node node = describe(ING_SCATTER, 3, inputs);
  node.reducer = reducer;
  return ing_dim_is(shape.dims[0], 0) ? data : ing_make_node(&node);
}

ing_node *ing_sort(ing_node *x, ing_dim k, bool descending) {
  require_axes(x, 1, ING_MAX_RANK);
  ing_require_at_most(k, x->shape.dims[x->shape.rank - 1], "the number of elements to keep must not exceed the extent");
  ing_node node = describe(ING_SORT, 1, &x);
  node.dtype = ING_I64;
  node.shape.dims[x->shape.rank - 1] = k;
  node.descending = descending;
  return ing_make_node(&node);
}

ing_node *ing_nms(ing_node *boxes, ing_node *eligible, ing_node *overlap, ing_node *limit) {
  require_axes(boxes, 3, 3);
  require_axes(eligible, 2, 2);
  const ing_shape shape = {3, {eligible->shape.dims[0], eligible->shape.dims[1], ing_dim_const(boxes->graph, 4)}};
  ing_node *inputs[] = {ing_conform(ing_cast(boxes, ING_F32), &shape, "the extents of boxes and scores must be equal"),
                        ing_cast(eligible, ING_BOOL), as_scalar(overlap, ING_F32), as_scalar(limit, ING_I64)};
  ing_node node = describe(ING_NMS, 4, inputs);
  node.dtype = ING_BOOL;
  node.shape = eligible->shape;
  return ing_make_node(&node);
}
