// Takes out of a layer's bias the error that rounding its weights makes on average.
//
//   x * w + b  =>  x * rounded(w) + (b + mean(x) * (w - rounded(w)))
//
// A layer without a bias gets none, so nothing more is done at run time.

#include <stdlib.h>
#include <string.h>

#include "passes/quantized.h"

size_t ing_parse_means(const char *name, double scale, ing_channel_means *out) {
  const char *mark = strrchr(name, '[');
  if (!mark || strncmp(mark, ING_MEANS_MARK, strlen(ING_MEANS_MARK)) != 0) return 0;
  const char *digits = mark + strlen(ING_MEANS_MARK);
  const size_t length = strspn(digits, "0123456789abcdef");
  *out = (ing_channel_means){digits, (int64_t)(length / ING_MEAN_DIGITS), scale};
  return length % ING_MEAN_DIGITS == 0 && strcmp(digits + length, "]") == 0 ? (size_t)(mark - name) : 0;
}

// NULL unless the calibration has a mean for each of so many channels.
static ing_node *find_means(const ing_pass_options *options, const char *tensor, ing_dim channels) {
  const ing_channel_means *listed = ing_find_name(options->means, tensor);
  if (!listed || !ing_dim_is(channels, listed->count)) return NULL;
  ing_graph *graph = ing_dim_graph(channels);
  float *means = ING_NEW(graph->arena, float, listed->count);
  for (int64_t c = 0; c < listed->count; c++) {
    char digits[ING_MEAN_DIGITS + 1] = {0};
    memcpy(digits, listed->digits + c * ING_MEAN_DIGITS, ING_MEAN_DIGITS);
    means[c] = (float)((int16_t)strtol(digits, NULL, 16) * listed->unit);
  }
  return ing_constant(graph, ING_F32, &(ing_shape){1, {channels}}, means);
}

static ing_node *find_row_means(const ing_pass_options *options, const ing_node *x) {
  ing_node *means = NULL;
  for (; x && !means; x = ing_same_rows(x)) {
    if (x->name) means = find_means(options, x->name, x->shape.dims[x->shape.rank - 1]);
  }
  return means;
}

static ing_node *find_image_means(const ing_pass_options *options, const ing_node *x) {
  const char *evened_out = x->name ? strstr(x->name, "[*]") : NULL;
  if (!evened_out) return x->name ? find_means(options, x->name, x->shape.dims[1]) : NULL;
  if (x->prim != ING_MAP) return NULL;  // a pool goes by its source's name
  const char *tensor = ing_arena_format(x->graph->arena, "%.*s", (int)(evened_out - x->name), x->name);
  ing_node *means = find_means(options, tensor, x->shape.dims[1]);
  ing_node *excess = ing_find_channel_scales(options, tensor, x->shape.dims[1]).excess;
  return means && excess ? ing_binary(ING_X_DIV, means, excess) : NULL;
}

// One for each output channel and each input channel of its group, with unit axes for the window.
static ing_node *spread_over_groups(ing_node *means, const ing_node *conv) {
  ing_graph *graph = conv->graph;
  const ing_shape *weights = &conv->inputs[1]->shape;
  ing_dim groups = ing_dim_const(graph, conv->groups), depth = weights->dims[1];
  ing_dim per_group = ing_dim_const(graph, ing_dim_value(weights->dims[0]) / conv->groups);
  means = ing_reshape(means, &(ing_shape){3, {groups, ing_dim_const(graph, 1), depth}});
  means = ing_broadcast(means, &(ing_shape){3, {groups, per_group, depth}});
  return ing_unsqueeze(ing_reshape(means, &(ing_shape){2, {weights->dims[0], depth}}), (1U << weights->rank) - 4);
}

ing_node *ing_rounding_bias(const ing_pass_options *options, const ing_node *layer, ing_node *weights,
                            ing_node *rounded, ing_node *excess) {
  const bool is_conv = layer->prim == ING_CONV;
  ing_node *means = (is_conv ? find_image_means : find_row_means)(options, layer->inputs[0]);
  if (!means) return NULL;
  if (excess) means = ing_binary(ING_X_DIV, means, excess);
  means = is_conv ? spread_over_groups(means, layer) : ing_unsqueeze(means, 2);
  ing_graph *graph = layer->graph;
  const ing_expr *error = ing_x_sub(ing_x_arg(graph, 0, weights->dtype), ing_x_arg(graph, 1, weights->dtype));
  ing_node *terms = ing_map(ING_F32, &weights->shape, ing_x_mul(error, ing_x_arg(graph, 2, ING_F32)), 3,
                            (ing_node *[]){weights, rounded, means});
  return ing_reshape(ing_reduce(ING_REDUCE_SUM, terms, ing_depth_axes(layer)),
                     &(ing_shape){1, {weights->shape.dims[is_conv ? 0 : 1]}});
}

ing_node *ing_add_to_bias(ing_node *map, const ing_node *input, int axis, ing_node *amounts) {
  ing_graph *graph = map->graph;
  int slot = 0;
  while (slot < map->input_count && map->inputs[slot] != input) slot++;
  const ing_expr *read = ing_x_arg(graph, slot, input->dtype);
  const ing_expr_list parts = ing_x_flatten(graph->arena, 1, &map->expr);
  for (int i = 0; i < parts.count; i++) {
    const ing_expr *sum = parts.items[i];
    if (sum->op != ING_X_ADD || (sum->args[0] != read && sum->args[1] != read)) continue;
    const int side = sum->args[0] == read;
    const ing_expr *other = sum->args[side];
    ing_node *bias = other->op == ING_X_ARG ? ing_constant_along(map->inputs[other->slot], axis) : NULL;
    if (!bias || bias->shape.dims[0] != amounts->shape.dims[0]) continue;
    const ing_expr *moved = ing_x_add(ing_x_arg(graph, 0, bias->dtype), ing_x_arg(graph, 1, ING_F32));
    bias = ing_map(bias->dtype, &bias->shape, moved, 2, (ing_node *[]){bias, amounts});
    ing_node_list inputs = {0};
    ing_adopt_expr(map, NULL, &inputs);
    const int added = ING_PUSH(graph->arena, inputs, ing_unsqueeze(bias, (1U << (map->shape.rank - axis)) - 2));
    const ing_expr *args[] = {read, read};
    args[side] = ing_x_arg(graph, added, bias->dtype);
    const ing_expr *expr = ing_replace_part(map->expr, sum, ing_x_with_args(sum, args));
    return ing_map(map->dtype, &map->shape, expr, inputs.count, inputs.items);
  }
  return map;
}
