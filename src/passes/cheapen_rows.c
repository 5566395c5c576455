// Rewrites that let the work on a row stay in one kernel, and cost less there. They follow the search for attention,
// whose pattern they would hide.
//
//   x / broadcast(d)      =>  x * broadcast(1 / d), where d is a deviation or a softmax's sum, so 1 / d cannot overflow
//   matmul(f(x), vector)  =>  sum(f(x) * vector), where f(x) is made for that product alone
#include "passes/pass.h"

static bool is_safe_to_invert(const ing_node *d) {
  if (d->dtype != ING_F32 && d->dtype != ING_F64) return false;
  if (d->prim == ING_MAP) return d->expr->op == ING_X_SQRT;
  if (d->prim != ING_REDUCE || d->reducer != ING_REDUCE_SUM || d->inputs[0]->prim != ING_MAP) return false;
  const ing_node *powers = d->inputs[0];
  const ing_expr *x = powers->expr;
  if (x->op != ING_X_EXP || x->args[0]->op != ING_X_SUB || x->args[0]->args[1]->op != ING_X_ARG) return false;
  const ing_node *offset = ing_skip_aliases(powers->inputs[x->args[0]->args[1]->slot]);
  return offset->prim == ING_REDUCE && offset->reducer == ING_REDUCE_MAX;
}

static ing_node *invert(const ing_node *d) {
  ing_node *self = (ing_node *)d;
  const bool is_map = d->prim == ING_MAP;
  const ing_expr *value = is_map ? d->expr : ing_x_arg(d->graph, 0, d->dtype);
  return ing_map(d->dtype, &d->shape, ing_x_div(ing_x_like(value, 1), value), is_map ? d->input_count : 1,
                 is_map ? d->inputs : &self);
}

static const ing_expr *multiply_instead(void *state, const ing_expr *x) {
  ing_node_list *inputs = state;
  if (x->op != ING_X_DIV || x->args[1]->op != ING_X_ARG) return x;
  ing_node *spread = inputs->items[x->args[1]->slot];
  const ing_node *d = ing_skip_aliases(spread);
  if (!is_safe_to_invert(d) || ing_shape_count(x->graph, &d->shape) == ing_shape_count(x->graph, &spread->shape))
    return x;
  ing_node *inverse = ing_with_source(spread, invert(d));
  return ing_x_mul(x->args[0], ing_x_arg(x->graph, ING_PUSH(x->graph->arena, *inputs, inverse), x->dtype));
}

static ing_node *sum_products(const ing_sweep *sweep, ing_node *matmul) {
  const int rank = matmul->shape.rank;
  ing_node *a = matmul->inputs[0];
  const ing_node *source = ing_skip_aliases(a);
  if (!ing_dim_is(matmul->shape.dims[rank - 1], 1) || matmul->dtype != ING_F32 || source->prim != ING_MAP ||
      ing_uses(sweep, source) > 1 || ing_is_constant(source)) {
    return matmul;
  }
  ing_node *products =
      ing_binary(ING_X_MUL, ing_cast(a, ING_F32), ing_move_axis(matmul->inputs[1], rank - 1, rank - 2));
  return ing_reduce(ING_REDUCE_SUM, products, 1U << (rank - 1));
}

static ing_node *cheapen(ing_sweep *sweep, ing_node *node, const ing_node *old) {
  const bool *must_be_exact = sweep->state;
  if (node->prim == ING_MATMUL) return sum_products(sweep, node);
  if (node->prim != ING_MAP || !ing_x_has(node->expr, ING_X_DIV) || must_be_exact[old->id]) return node;
  ing_node_list inputs = {0};
  const ing_expr *expr = ing_x_rewrite(ing_adopt_expr(node, NULL, &inputs), multiply_instead, &inputs);
  return expr == node->expr ? node : ing_map(node->dtype, &node->shape, expr, inputs.count, inputs.items);
}

void ing_cheapen_rows(ing_graph *graph, const ing_pass_options *options) {
  ing_sweep_graph(graph, cheapen, ing_find_exact(graph, options));
}
