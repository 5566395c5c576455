// Lets a convolution or a pool do the padding before it, where padding with that value changes no window's result.
//
//   conv(pad(x, 0))  =>  conv(x), with more padding of its own
#include "ir/range.h"
#include "passes/pass.h"

// Whether every window reaches x, so that padding never decides a result alone.
static bool windows_meet_input(const ing_node *pool, const ing_window *window, const ing_node *x) {
  for (int i = 0; i < window->rank; i++) {
    ing_dim extent = x->shape.dims[i + 2];
    ing_dim last_start =
        ing_dim_sub(ing_dim_muli(ing_dim_addi(pool->shape.dims[i + 2], -1), window->strides[i]), window->pad_before[i]);
    if (window->dilations[i] != 1 || ing_dim_upper(window->pad_before[i]) >= window->kernel[i] ||
        ing_dim_lower(extent) < 1 || !ing_dim_at_most(ing_dim_addi(last_start, 1), extent)) {
      return false;
    }
  }
  return true;
}

static bool is_neutral(const ing_expr *value, const ing_node *node, const ing_window *window, const ing_node *x) {
  if (node->prim == ING_CONV || node->reducer == ING_REDUCE_SUM) return ing_x_is(value, window->pad_value);
  if (node->reducer != ING_REDUCE_MAX || value->op != ING_X_CONST) return false;
  if (ing_x_is(value, ing_range_of_type(value->dtype).lower)) return true;
  const ing_range range = x->prim == ING_MAP ? ing_x_range(x->expr, NULL, NULL) : ing_range_of_type(x->dtype);
  return ing_x_is(value, 0) && range.lower >= 0 && windows_meet_input(node, window, x);
}

static ing_node *fold_pad(void *state, ing_node *node, const ing_node *old) {
  (void)state;
  (void)old;
  if ((node->prim != ING_CONV && node->prim != ING_WINDOW) || node->inputs[0]->prim != ING_PAD) return node;
  const ing_node *pad = node->inputs[0];
  ing_node *x = pad->inputs[0];
  ing_window window = *node->window;
  for (int a = 0; a < x->shape.rank; a++) {
    ing_dim before = pad->pad_before[a];
    ing_dim after = ing_dim_sub(pad->shape.dims[a], ing_dim_add(before, x->shape.dims[a]));
    if (a < 2 ? !ing_dim_is(before, 0) || !ing_dim_is(after, 0) : ing_dim_lower(before) < 0 || ing_dim_lower(after) < 0)
      return node;
    if (a >= 2) window.pad_before[a - 2] = ing_dim_add(window.pad_before[a - 2], before);
  }
  const ing_expr *value = ing_uniform_value(pad->inputs[1]);
  if (!value || !is_neutral(value, node, &window, x)) return node;
  ing_absorb_origin(node->graph, pad->origin);
  return node->prim == ING_CONV ? ing_conv(x, node->inputs[1], &window, node->groups, &node->shape.dims[2])
                                : ing_pool(node->reducer, x, &window, &node->shape.dims[2]);
}

void ing_fold_pads(ing_graph *graph) { ing_graph_rewrite(graph, fold_pad, NULL); }
