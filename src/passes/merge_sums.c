// Turns the sum of two 1x1 convolutions into one, as at the start of each stage of a residual network.
//
//   conv(a, wa) + conv(b, wb)  =>  conv(concat(a, b), concat(wa, wb))
//
// The producers of a and b write the concat in place, and the wide result of one convolution is no longer stored to be
// read back by the other. A strided input has to be copied, which pays only if it is narrower than that result.
#include "passes/pass.h"

enum { MAX_TERMS = 8, ALIGNMENT = 16, LIGHT_WEIGHTS = 1 << 18 };

typedef struct terms {
  int count;
  const ing_expr *items[MAX_TERMS];
} terms;

static bool collect_terms(const ing_expr *x, int depth, terms *out) {
  if (x->op == ING_X_ADD && depth < MAX_TERMS)
    return collect_terms(x->args[0], depth + 1, out) && collect_terms(x->args[1], depth + 1, out);
  if (out->count == MAX_TERMS) return false;
  out->items[out->count++] = x;
  return true;
}

// The pixels that a pointwise convolution reads, if it is one that can be merged; or NULL.
static ing_node *pixels_of(const ing_sweep *sweep, const ing_node *conv) {
  if (conv->prim != ING_CONV || conv->groups != 1 || ing_uses(sweep, conv) != 1 || !ing_dtype_is_float(conv->dtype) ||
      !ing_is_constant(conv->inputs[1]) || conv->inputs[0]->dtype != conv->dtype ||
      conv->inputs[1]->dtype != conv->dtype) {
    return NULL;
  }
  ing_node *x = conv->inputs[0];
  const int64_t channels = ing_dim_value(conv->inputs[1]->shape.dims[1]);
  if ((x->prim != ING_MAP && x->prim != ING_WINDOW) || channels % ALIGNMENT != 0) return NULL;
  for (int i = 0; i < conv->window->rank; i++) {
    const int64_t stride = conv->window->strides[i];
    ing_dim extent = conv->shape.dims[i + 2];
    if (conv->window->kernel[i] != 1 || !ing_dim_is(conv->window->pad_before[i], 0) ||
        extent != ing_dim_ceil_div(x->shape.dims[i + 2], ing_dim_const(x->graph, stride)) ||
        (stride > 1 && channels >= ing_dim_value(conv->shape.dims[1]))) {
      return NULL;
    }
    x = ing_slice(x, i + 2, ing_dim_const(x->graph, 0), extent, stride);
  }
  return x;
}

// Constant terms, such as the two biases, become one.
static const ing_expr *sum_the_rest(const ing_node *map, const terms *all, const ing_expr *sum, ing_node_list *inputs) {
  ing_node *bias = NULL;
  for (int i = 0; i < all->count; i++) {
    const ing_expr *x = all->items[i];
    ing_node *vector = x && x->op == ING_X_ARG ? ing_constant_along(map->inputs[x->slot], 1) : NULL;
    if (vector) {
      vector = ing_cast(vector, sum->dtype);
      bias = bias ? ing_binary(ING_X_ADD, bias, vector) : vector;
    } else if (x) {
      sum = ing_x_add(sum, x);
    }
  }
  if (!bias) return sum;
  ing_node *spread = ing_unsqueeze(bias, (1U << (map->shape.rank - 1)) - 2);
  return ing_x_add(sum, ing_x_arg(map->graph, ING_PUSH(map->graph->arena, *inputs, spread), sum->dtype));
}

// Whether the merged weights would be large, and larger than the result that the merge keeps out of memory.
static bool has_heavy_weights(ing_node *const *convs) {
  const ing_shape *result = &convs[0]->shape;
  const double depth =
      (double)ing_dim_value(ing_dim_add(convs[0]->inputs[1]->shape.dims[1], convs[1]->inputs[1]->shape.dims[1]));
  double pixels = 1;
  for (int i = 0; i < result->rank; i++) pixels *= i == 1 ? 1 : (double)ing_dim_typical(result->dims[i]);
  return pixels < depth && depth * (double)ing_dim_value(result->dims[1]) > LIGHT_WEIGHTS;
}

static ing_node *merge_in_sum(const ing_sweep *sweep, ing_node *map, const ing_expr *sum) {
  ing_graph *graph = map->graph;
  terms all = {0};
  ing_node *convs[2];
  ing_node *pixels[2];
  int found = 0;
  if (!collect_terms(sum, 0, &all)) return NULL;
  for (int i = 0; i < all.count && found < 2; i++) {
    convs[found] = all.items[i]->op == ING_X_ARG ? map->inputs[all.items[i]->slot] : NULL;
    pixels[found] = convs[found] ? pixels_of(sweep, convs[found]) : NULL;
    if (!pixels[found]) continue;
    all.items[i] = NULL;
    found++;
  }
  if (found < 2 || pixels[0] == pixels[1] || convs[0]->dtype != convs[1]->dtype) return NULL;
  const ing_pass_options *options = sweep->state;
  if (options->has_cheap_steps && has_heavy_weights(convs)) return NULL;

  const ing_origin *origin = graph->origin;
  graph->origin = convs[0]->origin;
  ing_absorb_origin(graph, convs[1]->origin);
  ing_window window = *convs[0]->window;
  for (int i = 0; i < window.rank; i++) window.strides[i] = 1;
  ing_node *weights = ing_concat(1, 2, (ing_node *[]){convs[0]->inputs[1], convs[1]->inputs[1]});
  ing_node *merged = ing_conv(ing_concat(1, 2, pixels), weights, &window, 1, &map->shape.dims[2]);
  graph->origin = origin;

  ing_node_list inputs = {0};
  ing_adopt_expr(map, NULL, &inputs);
  const ing_expr *read = ing_x_arg(graph, ING_PUSH(graph->arena, inputs, merged), merged->dtype);
  const ing_expr *expr = ing_replace_part(map->expr, sum, sum_the_rest(map, &all, read, &inputs));
  return ing_map(map->dtype, &map->shape, expr, inputs.count, inputs.items);
}

static ing_node *merge(ing_sweep *sweep, ing_node *node, const ing_node *old) {
  (void)old;
  int convs = 0;
  for (int i = 0; node->prim == ING_MAP && i < node->input_count; i++) convs += node->inputs[i]->prim == ING_CONV;
  const ing_expr_list parts = ing_x_flatten(node->graph->arena, convs >= 2, &node->expr);
  for (int i = parts.count - 1; i >= 0; i--) {
    ing_node *merged = parts.items[i]->op == ING_X_ADD ? merge_in_sum(sweep, node, parts.items[i]) : NULL;
    if (merged) return merged;
  }
  return node;
}

// Under INT8 the two inputs have scales of their own.
void ing_merge_sums(ing_graph *graph, const ing_pass_options *options) {
  if (!options->scales || options->scales->count == 0) ing_sweep_graph(graph, merge, (void *)options);
}
