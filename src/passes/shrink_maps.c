// Makes maps do no more work than they need to.
//
//   map(view(positions))  =>  map(positions'), where `positions` is a cheap integer function of the position
//   map(broadcast(x))     =>  broadcast(map(x))
//
// The first turns gathers by a Range into views. The second keeps an attention mask small until it is used.
#include "passes/pass.h"

enum { CHEAP_SIZE = 12 };

static const ing_expr *index_in_source(void *state, const ing_expr *x) {
  const ing_node *view = state;
  if (x->op != ING_X_INDEX) return x;
  const ing_expr *index = ing_x_dim(view->view.starts[x->slot]);
  for (int k = 0; k < view->shape.rank; k++) {
    const ing_expr *step = ing_x_dim(view->view.steps[k * view->inputs[0]->shape.rank + x->slot]);
    index = ing_x_add(ing_x_mul(ing_x_index(x->graph, k), step), index);
  }
  return index;
}

// The elements of a small constant vector that rise evenly, as a Range gives them.
static const ing_expr *progression(const ing_node *node) {
  if (node->prim != ING_CONSTANT || !node->elements || node->dtype != ING_I64) return NULL;
  ing_dim count = ing_shape_count(node->graph, &node->shape);
  int axis = 0;
  while (axis < node->shape.rank && node->shape.dims[axis] != count) axis++;
  if (axis == node->shape.rank || ing_dim_value(count) < 2) return NULL;
  const ing_expr *step = ing_x_sub(node->elements[1], node->elements[0]);
  for (int64_t i = 2; i < ing_dim_value(count); i++) {
    if (ing_x_sub(node->elements[i], node->elements[i - 1]) != step) return NULL;
  }
  return ing_x_add(ing_x_mul(ing_x_index(node->graph, axis), step), node->elements[0]);
}

static const ing_expr *as_positions(ing_node *input) {
  const ing_node *base = input->prim == ING_VIEW ? input->inputs[0] : input;
  const bool is_cheap = base->prim == ING_MAP && base->input_count == 0 && base->expr->size <= CHEAP_SIZE &&
                        !ing_dtype_is_float(base->dtype);
  const ing_expr *value = is_cheap ? base->expr : progression(base);
  return value && base != input ? ing_x_rewrite(value, index_in_source, input) : value;
}

static ing_node *inline_positions(ing_node *map) {
  const ing_expr **values = ING_NEW(map->graph->arena, const ing_expr *, map->input_count);
  const bool *loads = ing_find_loads(map);
  bool found = false;
  for (int i = 0; i < map->input_count; i++) {
    values[i] = loads[i] ? NULL : as_positions(map->inputs[i]);
    found |= values[i] != NULL;
  }
  if (!found) return map;
  ing_node_list inputs = {0};
  const ing_expr *expr = ing_adopt_expr(map, values, &inputs);
  return ing_map(map->dtype, &map->shape, expr, inputs.count, inputs.items);
}

static const ing_expr *exclude_index(void *state, const ing_expr *x) {
  if (x->op == ING_X_INDEX) *(uint32_t *)state &= ~(1U << x->slot);
  return x;
}

static ing_node *hoist_broadcast(ing_node *map) {
  const bool *loads = ing_find_loads(map);
  uint32_t axes = ((1U << map->shape.rank) - 1) & ~ing_repeated_axes(map);
  for (int i = 0; i < map->input_count && axes; i++) {
    if (!loads[i]) axes &= ing_repeated_axes(map->inputs[i]);
  }
  if (axes) ing_x_rewrite(map->expr, exclude_index, &axes);
  // An empty result must not raise the faults that one element would.
  if (!axes || ing_x_is_uniform(map->expr) ||
      (ing_x_has(map->expr, ING_X_CHECK) && ing_dim_lower(ing_shape_count(map->graph, &map->shape)) == 0)) {
    return map;
  }
  ing_shape shape = map->shape;
  for (int k = 0; k < shape.rank; k++) {
    if (axes >> k & 1) shape.dims[k] = ing_dim_const(map->graph, 1);
  }
  ing_node **inputs = ING_NEW(map->graph->arena, ing_node *, map->input_count);
  for (int i = 0; i < map->input_count; i++)
    inputs[i] = loads[i] ? map->inputs[i] : ing_first_along(map->inputs[i], axes);
  return ing_broadcast(ing_map(map->dtype, &shape, map->expr, map->input_count, inputs), &map->shape);
}

static ing_node *shrink(void *state, ing_node *node, const ing_node *old) {
  (void)state;
  (void)old;
  if (node->prim == ING_MAP) node = inline_positions(node);
  return node->prim == ING_MAP ? hoist_broadcast(node) : node;
}

void ing_shrink_maps(ing_graph *graph) { ing_graph_rewrite(graph, shrink, NULL); }
