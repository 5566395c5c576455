// Works out the elements of small tensors as expressions, so that arithmetic on shapes is done at build time.
#include "ir/apply.h"
#include "ir/eval.h"
#include "ir/node.h"

// The host evaluates an element as a tree, so a larger one is left to a kernel.
enum { MAX_ELEMENT_SIZE = 512 };

// A position in a small tensor.
typedef struct position {
  const ing_node *node;
  int64_t flat;
  int64_t at[ING_MAX_RANK];
  bool failed;
} position;

int64_t ing_small_count(const ing_shape *shape) {
  if (!ing_shape_is_const(shape)) {
    return -1;
  }
  int64_t count = 1;
  for (int i = 0; i < shape->rank; i++) {
    const int64_t extent = ing_dim_value(shape->dims[i]);
    if (extent < 0) {
      return -1;
    }
    count *= extent > ING_MAX_ELEMENTS ? ING_MAX_ELEMENTS + 1 : extent;
    count = count > ING_MAX_ELEMENTS ? ING_MAX_ELEMENTS + 1 : count;
  }
  return count <= ING_MAX_ELEMENTS ? count : -1;
}

ing_expr_op ing_reducer_op(ing_reducer reducer) {
  switch (reducer) {
    case ING_REDUCE_SUM: return ING_X_ADD;
    case ING_REDUCE_PRODUCT: return ING_X_MUL;
    case ING_REDUCE_MAX: return ING_X_MAX;
    case ING_REDUCE_MIN: return ING_X_MIN;
    default: return ING_X_CONST;
  }
}

ing_scalar ing_reducer_identity(ing_reducer reducer, ing_dtype dtype) {
  dtype = ing_compute_type(dtype);
  switch (reducer) {
    case ING_REDUCE_PRODUCT: return ing_dtype_is_float(dtype) ? (ing_scalar){.f = 1} : (ing_scalar){.i = 1};
    case ING_REDUCE_MAX: return ing_lowest_value(dtype);
    case ING_REDUCE_MIN: return ing_highest_value(dtype);
    default: return (ing_scalar){0};
  }
}

const ing_expr *ing_uniform_value(const ing_node *x) {
  // The limit keeps a long chain of views from being walked once for each of them.
  for (int depth = 0; depth < 8 && (x->prim == ING_VIEW || x->prim == ING_RESHAPE); depth++) {
    x = x->inputs[0];
  }
  const int64_t count = x->elements ? ing_small_count(&x->shape) : 0;
  for (int64_t i = 1; i < count; i++) {
    if (x->elements[i] != x->elements[0]) {
      return NULL;
    }
  }
  if (count > 0) {
    return x->elements[0];
  }
  return x->prim == ING_MAP && ing_x_is_uniform(x->expr) && x->expr->size <= MAX_ELEMENT_SIZE
             ? ing_x_cast(x->expr, x->dtype)
             : NULL;
}

static int64_t extent(const ing_node *node, int axis) { return ing_dim_value(node->shape.dims[axis]); }

static void unflatten(const ing_node *node, int64_t flat, int64_t *at) {
  for (int axis = node->shape.rank - 1; axis >= 0; axis--) {
    at[axis] = flat % extent(node, axis);
    flat /= extent(node, axis);
  }
}

// `outside` where the position is out of range.
static const ing_expr *element_at(const ing_node *node, const int64_t *at, const ing_expr *outside) {
  int64_t flat = 0;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    if (at[axis] < 0 || at[axis] >= extent(node, axis)) {
      return outside;
    }
    flat = flat * extent(node, axis) + at[axis];
  }
  return node->elements[flat];
}

static const ing_expr *substitute(void *state, const ing_expr *x) {
  position *p = state;
  if (x->op == ING_X_INDEX) {
    return ing_x_int(x->graph, p->at[x->slot]);
  }
  if (x->op == ING_X_ARG) {
    return p->node->inputs[x->slot]->elements[p->flat];
  }
  if (x->op != ING_X_LOAD) {
    return x;
  }
  int64_t at[ING_MAX_RANK] = {0};
  for (int axis = 0; axis < x->arg_count; axis++) {
    p->failed |= x->args[axis]->op != ING_X_CONST;
    at[axis] = x->args[axis]->constant.i;
  }
  return element_at(p->node->inputs[x->slot], at, ing_x_like(x, 0));
}

static const ing_expr *view_element(const position *p) {
  const ing_node *node = p->node;
  const int source_rank = node->inputs[0]->shape.rank;
  int64_t at[ING_MAX_RANK];
  for (int a = 0; a < source_rank; a++) {
    ing_dim index = node->view.starts[a];
    for (int k = 0; k < node->shape.rank; k++) {
      index = ing_dim_add(index, ing_dim_muli(node->view.steps[k * source_rank + a], p->at[k]));
    }
    at[a] = ing_dim_is_const(index) ? ing_dim_value(index) : -1;
  }
  return element_at(node->inputs[0], at, NULL);
}

static const ing_expr *pad_element(position *p) {
  const ing_node *node = p->node;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    if (!ing_dim_is_const(node->pad_before[axis])) {
      return NULL;
    }
    p->at[axis] -= ing_dim_value(node->pad_before[axis]);
  }
  return element_at(node->inputs[0], p->at, node->inputs[1]->elements[0]);
}

static const ing_expr *concat_element(position *p) {
  const ing_node *node = p->node;
  int input = 0;
  for (; p->at[node->axis] >= extent(node->inputs[input], node->axis); input++) {
    p->at[node->axis] -= extent(node->inputs[input], node->axis);
  }
  return element_at(node->inputs[input], p->at, NULL);
}

// A scan is a reduction of the last axis up to the position.
static const ing_expr *reduce_element(const position *p) {
  const ing_node *node = p->node;
  const ing_node *x = node->inputs[0];
  const ing_expr_op op = ing_reducer_op(node->reducer);
  if (op == ING_X_CONST) {
    return NULL;
  }
  const ing_expr *total = NULL;
  for (int64_t i = 0; i < ing_small_count(&x->shape); i++) {
    int64_t at[ING_MAX_RANK];
    unflatten(x, i, at);
    bool included = true;
    for (int axis = 0; axis < x->shape.rank; axis++) {
      const bool scanned = node->prim == ING_SCAN && axis == x->shape.rank - 1 && at[axis] < p->at[axis];
      included &= at[axis] == p->at[axis] || scanned || (node->prim == ING_REDUCE && (node->axes >> axis & 1));
    }
    if (included) {
      total = total ? ing_x_binary(op, total, x->elements[i]) : x->elements[i];
    }
  }
  return total ? total : ing_x_const(node->graph, node->dtype, ing_reducer_identity(node->reducer, node->dtype));
}

static const ing_expr *scatter_element(const position *p) {
  const ing_node *node = p->node;
  const ing_node *rows = node->inputs[1];
  const ing_expr *value = node->inputs[0]->elements[p->flat];
  for (int64_t u = 0; u < extent(rows, 0); u++) {
    const ing_expr *update = node->inputs[2]->elements[u * extent(node, 1) + p->at[1]];
    if (node->reducer != ING_REDUCE_REPLACE) {
      update = ing_x_cast(ing_x_binary(ing_reducer_op(node->reducer), value, update), node->dtype);
    }
    value = ing_x_select(ing_x_eq(rows->elements[u], ing_x_int(node->graph, p->at[0])), update, value);
  }
  return value;
}

static const ing_expr *find_element(position *p) {
  const ing_node *node = p->node;
  switch (node->prim) {
    case ING_RESHAPE: return node->inputs[0]->elements[p->flat];
    case ING_VIEW: return view_element(p);
    case ING_MAP: return ing_x_rewrite(node->expr, substitute, p);
    case ING_PAD: return pad_element(p);
    case ING_CONCAT: return concat_element(p);
    case ING_REDUCE:
    case ING_SCAN: return reduce_element(p);
    case ING_SCATTER: return scatter_element(p);
    default: return NULL;
  }
}

const ing_expr **ing_find_elements(const ing_node *node) {
  const int64_t count = ing_small_count(&node->shape);
  if (count < 0) {
    return NULL;
  }
  for (int i = 0; i < node->input_count && count > 0; i++) {
    if (!node->inputs[i]->elements) {
      return NULL;
    }
  }
  const ing_expr **elements = ING_NEW(node->graph->arena, const ing_expr *, count + 1);
  for (int64_t i = 0; i < count; i++) {
    position p = {.node = node, .flat = i};
    unflatten(node, i, p.at);
    const ing_expr *element = find_element(&p);
    if (!element || p.failed || !ing_x_is_uniform(element) || element->size > MAX_ELEMENT_SIZE) {
      return NULL;
    }
    elements[i] = ing_x_cast(element, node->dtype);
  }
  return elements;
}

static const ing_expr *choose_element(const ing_expr *flat, const ing_expr *const *elements, int64_t first,
                                      int64_t end) {
  if (end - first == 1) {
    return elements[first];
  }
  const int64_t middle = (first + end) / 2;
  const ing_expr *low = choose_element(flat, elements, first, middle);
  const ing_expr *high = choose_element(flat, elements, middle, end);
  return ing_x_select(ing_x_lt(flat, ing_x_int(flat->graph, middle)), low, high);
}

ing_node *ing_from_elements(const ing_node *like, const ing_expr *const *elements) {
  ing_graph *graph = like->graph;
  const int64_t count = ing_small_count(&like->shape);
  bool all_constant = true;
  for (int64_t i = 0; i < count; i++) {
    all_constant &= elements[i]->op == ING_X_CONST;
  }
  if (all_constant) {
    void *data = ing_arena_alloc(graph->arena, count + 1, ing_dtype_size(like->dtype));
    for (int64_t i = 0; i < count; i++) {
      ing_write_element(like->dtype, data, i, elements[i]->constant);
    }
    return ing_constant(graph, like->dtype, &like->shape, data);
  }
  const ing_expr *flat = ing_x_int(graph, 0);
  for (int axis = 0; axis < like->shape.rank; axis++) {
    if (extent(like, axis) > 1) {
      flat = ing_x_add(ing_x_mul(flat, ing_x_dim(like->shape.dims[axis])), ing_x_index(graph, axis));
    }
  }
  return ing_intern_node(&(ing_node){.graph = graph,
                                     .prim = ING_MAP,
                                     .dtype = like->dtype,
                                     .shape = like->shape,
                                     .elements = elements,
                                     .expr = choose_element(flat, elements, 0, count)});
}

ing_node *ing_from_dims(ing_graph *graph, int count, const ing_dim *dims) {
  if (count > ING_MAX_ELEMENTS) {
    ing_node *halves[] = {ing_from_dims(graph, count / 2, dims),
                          ing_from_dims(graph, count - count / 2, dims + count / 2)};
    return ing_concat(0, 2, halves);
  }
  const ing_expr **elements = ING_NEW(graph->arena, const ing_expr *, count + 1);
  for (int i = 0; i < count; i++) {
    elements[i] = ing_x_dim(dims[i]);
  }
  return ing_from_elements(&(ing_node){.graph = graph, .dtype = ING_I64, .shape = {1, {ing_dim_const(graph, count)}}},
                           elements);
}
