// Shrinks the outlier channels between two convolutions, so that INT8's one scale suits the others too.
//
//   conv(relu(y), w)  =>  conv(relu(y / excess), w * excess)
//
// The division then folds into the weights that make y, so it costs nothing. A max pool may lie in between.
#include "passes/quantized.h"

// By id: whether only convolutions with constant weights read it, themselves or through max pools.
static bool *find_convolved(const ing_graph *graph) {
  bool *is_convolved = ING_NEW(graph->arena, bool, graph->nodes.count);
  for (int id = 0; id < graph->nodes.count; id++) is_convolved[id] = true;
  for (int i = 0; i < graph->outputs.count; i++) is_convolved[graph->outputs.items[i]->id] = false;
  for (int id = graph->nodes.count - 1; id >= 0; id--) {
    const ing_node *node = graph->nodes.items[id];
    const bool takes_any_scale = node->prim == ING_CONV ? node->groups == 1 && ing_is_constant(node->inputs[1])
                                                        : ing_is_max_pool(node) && is_convolved[id];
    for (int i = 0; i < node->input_count; i++) is_convolved[node->inputs[i]->id] &= takes_any_scale;
  }
  return is_convolved;
}

static bool is_relu_of_convolution(ing_node *node) {
  if (node->prim != ING_MAP || node->expr->op != ING_X_MAX || !ing_x_is(node->expr->args[1], 0)) return false;
  int convolutions = 0;
  for (int i = 0; i < node->input_count; i++) {
    convolutions += node->inputs[i]->prim == ING_CONV;
    if (node->inputs[i]->prim != ING_CONV && !ing_is_constant(ing_skip_aliases(node->inputs[i]))) return false;
  }
  return convolutions == 1 && node->expr->dtype == ING_F32 && ing_dim_is_const(node->shape.dims[1]);
}

// The excess along axis 1 of a tensor like `x`.
static ing_node *along_channels(const ing_channel_scales *scales, const ing_node *x) {
  return ing_unsqueeze(scales->excess, ((1U << x->shape.rank) - 1) & ~2U);
}

static ing_node *divide_before_relu(ing_node *relu, const ing_channel_scales *scales) {
  ing_node_list inputs = {0};
  const ing_expr *x = ing_adopt_expr(relu, NULL, &inputs);
  const int slot = ING_PUSH(relu->graph->arena, inputs, along_channels(scales, relu));
  x = ing_x_max(ing_x_div(x->args[0], ing_x_arg(relu->graph, slot, ING_F32)), x->args[1]);
  return ing_map(relu->dtype, &relu->shape, x, inputs.count, inputs.items);
}

static ing_node *even_out(void *state, ing_node *node, const ing_node *old) {
  const ing_channel_scales *scales = state;
  if (scales[old->id].excess) {
    node = node->prim == ING_MAP ? divide_before_relu(node, &scales[old->id]) : node;
    node->name = scales[old->id].name;
  } else if (old->prim == ING_CONV && scales[old->inputs[0]->id].excess) {
    ing_node *w = node->inputs[1];
    w = ing_times_factors(w, along_channels(&scales[old->inputs[0]->id], w));
    node = ing_with_inputs(node, (ing_node *[]){node->inputs[0], w});
  }
  return node;
}

void ing_even_out_channels(ing_graph *graph, const ing_pass_options *options) {
  const int count = options->scaled_type == ING_I8 ? graph->nodes.count : 0;
  const bool *is_convolved = find_convolved(graph);
  ing_channel_scales *scales = ING_NEW(graph->arena, ing_channel_scales, count);
  bool any = false;
  for (int id = 0; id < count; id++) {
    ing_node *node = graph->nodes.items[id];
    const double *scale = ing_find_named(options->scales, node);
    if (ing_is_max_pool(node)) {
      scales[id] = scales[node->inputs[0]->id];
      if (scale && *scale == 0 && scales[id].excess) scales[id].name = node->name;
    } else if (scale && *scale > 0 && is_convolved[id] && is_relu_of_convolution(node)) {
      scales[id] = ing_find_channel_scales(options, node->name, node->shape.dims[1]);
    }
    any |= scales[id].excess != NULL;
  }
  if (!any) return;
  ing_graph_rewrite(graph, even_out, scales);
  ing_fold_scales(graph);
}
