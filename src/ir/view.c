// Views and reshapes. Chains of them collapse as they are made, and those that change nothing vanish.
#include "ir/expr_dims.h"
#include "ir/node.h"

// A view being described.
typedef struct view {
  ing_node *source;
  ing_shape shape;
  ing_dim starts[ING_MAX_RANK];
  ing_dim steps[ING_MAX_RANK * ING_MAX_RANK];
} view;

// Every position reads the source's first element, until steps are set.
static void start_view(view *v, ing_node *source, const ing_shape *shape) {
  ing_dim zero = ing_dim_const(source->graph, 0);
  v->source = source;
  v->shape = *shape;
  for (int a = 0; a < source->shape.rank; a++) {
    v->starts[a] = zero;
  }
  for (int i = 0; i < source->shape.rank * shape->rank; i++) {
    v->steps[i] = zero;
  }
}

static ing_dim *step(view *v, int axis, int source_axis) {
  return &v->steps[axis * v->source->shape.rank + source_axis];
}

static void follow(view *v, int axis, int source_axis) {
  *step(v, axis, source_axis) = ing_dim_const(v->source->graph, 1);
}

static ing_node *finish_view(const view *v) { return ing_view(v->source, &v->shape, v->starts, v->steps); }

// Whether a view only reorders the axes of its source, or adds and drops unit ones. If so, `out_axes` gets the source
// axis of each of its axes, or -1 for those of extent 1.
static bool view_permutes(const ing_node *node, int *out_axes) {
  const ing_shape *source = &node->inputs[0]->shape;
  uint32_t taken = 0;
  for (int k = 0; k < node->shape.rank; k++) {
    out_axes[k] = -1;
    for (int a = 0; a < source->rank; a++) {
      ing_dim stride = node->view.steps[k * source->rank + a];
      if (ing_dim_is(stride, 0)) {
        continue;
      }
      if (!ing_dim_is(stride, 1) || out_axes[k] >= 0 || (taken >> a & 1) || node->shape.dims[k] != source->dims[a]) {
        return false;
      }
      out_axes[k] = a;
      taken |= 1U << a;
    }
    if (out_axes[k] < 0 && !ing_dim_is(node->shape.dims[k], 1)) {
      return false;
    }
  }
  for (int a = 0; a < source->rank; a++) {
    if (!ing_dim_is(node->view.starts[a], 0) || (!(taken >> a & 1) && !ing_dim_is(source->dims[a], 1))) {
      return false;
    }
  }
  return true;
}

bool ing_only_reshapes(const ing_node *node) {
  if (node->prim == ING_RESHAPE) return true;
  int axes[ING_MAX_RANK];
  if (node->prim != ING_VIEW || !view_permutes(node, axes)) {
    return false;
  }
  for (int k = 0, last = -1; k < node->shape.rank; k++) {
    if (axes[k] >= 0 && axes[k] < last) {
      return false;
    }
    last = axes[k] >= 0 ? axes[k] : last;
  }
  return true;
}

static ing_node *compose(const ing_node *inner, const ing_shape *shape, const ing_dim *starts, const ing_dim *steps) {
  view v;
  start_view(&v, inner->inputs[0], shape);
  const int source_rank = v.source->shape.rank;
  for (int a = 0; a < source_rank; a++) {
    v.starts[a] = inner->view.starts[a];
    for (int m = 0; m < inner->shape.rank; m++) {
      ing_dim inner_step = inner->view.steps[m * source_rank + a];
      if (ing_dim_is(inner_step, 0)) {
        continue;
      }
      v.starts[a] = ing_dim_add(v.starts[a], ing_dim_mul(inner_step, starts[m]));
      for (int k = 0; k < shape->rank; k++) {
        if (!ing_dim_is(shape->dims[k], 1) && !ing_dim_is(steps[k * inner->shape.rank + m], 0)) {
          *step(&v, k, a) = ing_dim_add(*step(&v, k, a), ing_dim_mul(inner_step, steps[k * inner->shape.rank + m]));
        }
      }
    }
  }
  return finish_view(&v);
}

static bool is_uniform_fill(const ing_node *x) { return x->prim == ING_MAP && ing_x_is_uniform(x->expr); }

ing_node *ing_view(ing_node *x, const ing_shape *shape, const ing_dim *starts, const ing_dim *steps) {
  if (x->prim == ING_VIEW) {
    return compose(x, shape, starts, steps);
  }
  if (is_uniform_fill(x)) {
    return ing_fill(x->dtype, shape, x->expr);
  }
  // No step is ever taken along an axis of extent 1, so all such steps are written as 0.
  view v;
  start_view(&v, x, shape);
  for (int a = 0; a < x->shape.rank; a++) {
    if (ing_dim_is(x->shape.dims[a], 1)) {
      continue;
    }
    v.starts[a] = starts[a];
    for (int k = 0; k < shape->rank; k++) {
      if (!ing_dim_is(shape->dims[k], 1)) {
        *step(&v, k, a) = steps[k * x->shape.rank + a];
      }
    }
  }
  const ing_node node = {.graph = x->graph,
                         .prim = ING_VIEW,
                         .dtype = x->dtype,
                         .shape = *shape,
                         .input_count = 1,
                         .inputs = &x,
                         .view = {v.starts, v.steps}};
  if (ing_only_reshapes(&node) && (x->prim == ING_RESHAPE || ing_shape_equal(shape, &x->shape))) {
    return ing_reshape(x, shape);
  }
  return ing_make_node(&node);
}

// Describes a reshape as a view, if it only adds and drops axes of extent 1.
static bool match_unit_axes(view *v) {
  const ing_shape *source = &v->source->shape;
  int k = 0;
  for (int a = 0; a <= source->rank; a++) {
    if (a < source->rank && ing_dim_is(source->dims[a], 1)) {
      continue;
    }
    while (k < v->shape.rank && ing_dim_is(v->shape.dims[k], 1)) {
      k++;
    }
    if (a == source->rank || k == v->shape.rank || v->shape.dims[k] != source->dims[a]) {
      return a == source->rank && k == v->shape.rank;
    }
    follow(v, k++, a);
  }
  return false;
}

ing_node *ing_reshape(ing_node *x, const ing_shape *shape) {
  ing_graph *graph = x->graph;
  if (ing_shape_equal(&x->shape, shape)) {
    return x;
  }
  ing_require_equal(ing_shape_count(graph, &x->shape), ing_shape_count(graph, shape),
                    "the numbers of elements before and after reshaping must be equal");
  while (ing_only_reshapes(x)) {
    x = x->inputs[0];
  }
  if (is_uniform_fill(x)) {
    return ing_fill(x->dtype, shape, x->expr);
  }
  if (ing_shape_equal(&x->shape, shape)) {
    return x;
  }
  if (x->prim == ING_CONSTANT && ing_shape_is_const(shape)) {
    return x->recipe ? ing_deferred_constant(x->recipe, shape) : ing_constant(graph, x->dtype, shape, x->data);
  }
  view v;
  start_view(&v, x, shape);
  if (match_unit_axes(&v)) {
    return finish_view(&v);
  }
  return ing_make_node(&(ing_node){
      .graph = graph, .prim = ING_RESHAPE, .dtype = x->dtype, .shape = *shape, .input_count = 1, .inputs = &x});
}

static void start_identity(view *v, ing_node *x, const ing_shape *shape) {
  start_view(v, x, shape);
  for (int k = 0; k < shape->rank; k++) {
    follow(v, k, k);
  }
}

ing_node *ing_conform(ing_node *x, const ing_shape *shape, const char *what) {
  if (ing_shape_equal(&x->shape, shape)) {
    return x;
  }
  for (int k = 0; k < shape->rank; k++) {
    ing_require_equal(x->shape.dims[k], shape->dims[k], what);
  }
  view v;
  start_identity(&v, x, shape);
  return finish_view(&v);
}

ing_node *ing_transpose(ing_node *x, const int *perm) {
  view v;
  start_view(&v, x, &x->shape);
  for (int k = 0; k < x->shape.rank; k++) {
    v.shape.dims[k] = x->shape.dims[perm[k]];
    follow(&v, k, perm[k]);
  }
  return finish_view(&v);
}

ing_node *ing_move_axis(ing_node *x, int from, int to) {
  int perm[ING_MAX_RANK];
  for (int k = 0, next = 0; k < x->shape.rank; k++) {
    next += k != to && next == from;
    perm[k] = k == to ? from : next++;
  }
  return ing_transpose(x, perm);
}

ing_node *ing_slice(ing_node *x, int axis, ing_dim start, ing_dim count, int64_t stride) {
  view v;
  start_identity(&v, x, &x->shape);
  v.shape.dims[axis] = count;
  v.starts[axis] = start;
  *step(&v, axis, axis) = ing_dim_const(x->graph, stride);
  return finish_view(&v);
}

ing_node *ing_broadcast(ing_node *x, const ing_shape *shape) {
  if (ing_shape_equal(&x->shape, shape)) {
    return x;
  }
  const int added = shape->rank - x->shape.rank;
  if (added < 0) {
    ing_graph_fail(x->graph, ING_INVALID_MODEL, "check the shapes of the node's inputs",
                   "a tensor of %d axes cannot be broadcast to %d", x->shape.rank, shape->rank);
  }
  view v;
  start_view(&v, x, shape);
  for (int a = 0; a < x->shape.rank; a++) {
    *step(&v, added + a, a) = ing_broadcast_step(x->shape.dims[a], shape->dims[added + a]);
  }
  return finish_view(&v);
}

static bool abbreviate_dims(int count, ing_dim *dims) {
  bool changed = false;
  for (int i = 0; i < count; i++) {
    changed |= ing_dim_is_long(dims[i]);
    dims[i] = ing_dim_abbreviate(dims[i]);
  }
  return changed;
}

ing_node *ing_abbreviate(ing_node *x) {
  ing_shape shape = x->shape;
  const bool has_long_extents = abbreviate_dims(shape.rank, shape.dims);
  if (x->prim == ING_VIEW) {
    const int rank = x->inputs[0]->shape.rank;
    ing_dim starts[ING_MAX_RANK];
    for (int a = 0; a < rank; a++) starts[a] = x->view.starts[a];
    return abbreviate_dims(rank, starts) || has_long_extents ? ing_view(x->inputs[0], &shape, starts, x->view.steps)
                                                             : x;
  }
  if (!has_long_extents) return x;
  view v;
  start_identity(&v, x, &shape);
  return finish_view(&v);
}

ing_node *ing_squeeze(ing_node *x, uint32_t axes) {
  ing_shape shape = {0};
  int kept[ING_MAX_RANK];
  for (int a = 0; a < x->shape.rank; a++) {
    if (axes >> a & 1) {
      ing_require_equal(x->shape.dims[a], ing_dim_const(x->graph, 1),
                        "the extent of a squeezed axis and 1 must be equal");
    } else {
      kept[shape.rank] = a;
      shape.dims[shape.rank++] = x->shape.dims[a];
    }
  }
  view v;
  start_view(&v, x, &shape);
  for (int k = 0; k < shape.rank; k++) {
    follow(&v, k, kept[k]);
  }
  return finish_view(&v);
}

ing_node *ing_unsqueeze(ing_node *x, uint32_t result_axes) {
  ing_shape shape = {.rank = x->shape.rank + __builtin_popcount(result_axes)};
  ing_require_rank(x->graph, shape.rank);
  for (int k = 0, a = 0; k < shape.rank; k++) {
    shape.dims[k] = result_axes >> k & 1 ? ing_dim_const(x->graph, 1) : x->shape.dims[a++];
  }
  return ing_reshape(x, &shape);
}
