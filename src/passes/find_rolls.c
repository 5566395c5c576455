// Recognises a cyclic shift, which exporters write as two slices and a concat for each axis, as in a Swin block.
//
//   concat(x[k:], x[:k])  =>  a map that loads x at shifted positions
//
// That is one task for any number of axes, or none if it joins its user, where the concats took two copies each.
#include "passes/pass.h"

// The view that is `head` followed by `tail` along an axis, or NULL.
static ing_node *join_views(ing_node *head, ing_node *tail, const ing_node *concat) {
  if (head->prim != ING_VIEW || tail->prim != ING_VIEW || head->inputs[0] != tail->inputs[0]) return NULL;
  const int rank = head->inputs[0]->shape.rank;
  for (int i = 0; i < rank * head->shape.rank; i++) {
    if (head->view.steps[i] != tail->view.steps[i]) return NULL;
  }
  for (int a = 0; a < rank; a++) {
    ing_dim length = ing_dim_mul(head->shape.dims[concat->axis], head->view.steps[concat->axis * rank + a]);
    if (ing_dim_add(head->view.starts[a], length) != tail->view.starts[a]) return NULL;
  }
  return ing_view(head->inputs[0], &concat->shape, head->view.starts, head->view.steps);
}

static const ing_expr *replace_index(void *state, const ing_expr *x) {
  return x->op == ING_X_INDEX ? ((const ing_expr **)state)[x->slot] : x;
}

static ing_node *find_roll(void *state, ing_node *node, const ing_node *old) {
  (void)state;
  (void)old;
  if (node->prim != ING_CONCAT || node->input_count != 2) return node;
  ing_node *whole = join_views(node->inputs[1], node->inputs[0], node);
  if (!whole) return node;

  const ing_expr *at[ING_MAX_RANK];
  for (int k = 0; k < node->shape.rank; k++) at[k] = ing_x_index(node->graph, k);
  const ing_expr *i = at[node->axis];
  const ing_expr *first = ing_x_dim(node->inputs[0]->shape.dims[node->axis]);
  const ing_expr *second = ing_x_dim(node->inputs[1]->shape.dims[node->axis]);
  at[node->axis] = ing_x_select(ing_x_lt(i, first), ing_x_add(i, second), ing_x_sub(i, first));

  const bool is_rolled = whole->prim == ING_MAP && whole->input_count == 1 && whole->expr->op == ING_X_LOAD &&
                         whole->expr->size <= 16 * ING_MAX_RANK;
  if (!is_rolled)
    return ing_map(node->dtype, &node->shape, ing_x_load(node->graph, 0, node->dtype, node->shape.rank, at), 1, &whole);
  return ing_map(node->dtype, &node->shape, ing_x_rewrite(whole->expr, replace_index, (void *)at), 1, whole->inputs);
}

void ing_find_rolls(ing_graph *graph) { ing_graph_rewrite(graph, find_roll, NULL); }
