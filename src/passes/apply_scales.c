// Turns calibration scales into the quantising and dequantising maps that a Q/DQ model states itself.
//
// A convolution, or a product with constant weights, is quantised if its input has a scale: that input for the whole
// tensor, and its weights for each output channel. Once a convolution's input is kept in 8 bits, its other readers use
// that too, so that it is stored once. A matmul's input is not shared so: it is often a transformer's residual stream.
//
// A matmul's input may have larger scales for a few channels. Those channels are divided down to the common scale, and
// the weights' rows for them are multiplied up, which leaves the product as it was.
//
// correct_biases.c then makes up for the rounding of the weights.
#include <math.h>

#include "passes/quantized.h"

enum { MAX_SEARCH = 8, FLOAT8_ROOM = 8 };

typedef struct tensor_facts {
  double scale;                 // 0 if it has none
  ing_channel_scales channels;  // along the last axis, for a matmul
  bool is_unsigned;             // never negative
  bool is_shared;               // every reader takes it in 8 bits
  ing_dtype product;            // of a contraction: ING_I8, ING_F8E4M3, or none
  bool ends_unscaled;           // only maps and padding lie between it and an output that has no scale
  ing_node *lost;               // of a quantised contraction: its rounding bias, or NULL
} tensor_facts;

typedef struct scaler {
  const ing_pass_options *options;
  tensor_facts *facts;  // by id
} scaler;

static bool is_pinned(const scaler *s, const ing_node *node) {
  return ing_is_wide_request(
      ing_requested_type(node->origin, s->options->layer_precisions, s->options->layer_precision_count));
}

static bool is_unsigned(const scaler *s, const ing_node *node) {
  if (node->prim == ING_MAP) return ing_x_range(node->expr, NULL, NULL).lower >= 0;
  bool all = ing_is_alias(node) || node->prim == ING_WINDOW || node->prim == ING_CONCAT;
  for (int i = 0; i < node->input_count; i++) all &= s->facts[node->inputs[i]->id].is_unsigned;
  return all;
}

// What only selects elements can use its source's scale. A pool prefers to, where its source is in 8 bits already.
static double find_scale(const scaler *s, const ing_node *node) {
  for (int depth = 0; depth < MAX_SEARCH; depth++, node = node->inputs[0]) {
    if (ing_is_max_pool(node) && s->facts[node->inputs[0]->id].is_shared) return s->facts[node->inputs[0]->id].scale;
    const double *scale = ing_find_named(s->options->scales, node);
    if (scale) return *scale;
    if (!ing_is_alias(node) && !ing_is_max_pool(node)) break;
  }
  return 0;
}

static ing_channel_scales find_row_scales(const scaler *s, const ing_node *x) {
  ing_channel_scales scales = {0};
  for (; x && !scales.excess; x = ing_same_rows(x)) {
    scales = ing_find_channel_scales(s->options, x->name, x->shape.dims[x->shape.rank - 1]);
  }
  return scales;
}

static bool has_constant_weights(ing_node *node) {
  if (node->dtype != ING_F32 && node->dtype != ING_F16 && node->dtype != ING_BF16) return false;
  if (node->prim == ING_MATMUL) return ing_weight_matrix(node->inputs[1]) != NULL;
  return node->prim == ING_CONV && ing_is_constant(node->inputs[1]);
}

static bool reads_image(const ing_node *node) {
  const ing_node *source = ing_skip_aliases(node->inputs[0]);
  if (source->prim == ING_MAP && source->expr->op == ING_X_ARG)
    source = ing_skip_aliases(source->inputs[0]);  // widened
  const ing_shape *shape = node->prim == ING_CONV ? &node->inputs[0]->shape : &source->shape;
  return source->prim == ING_INPUT && (node->prim == ING_CONV || shape->rank > 3) &&
         ing_dim_upper(shape->dims[1]) <= ING_FEW_CHANNELS;
}

// Eight bits save nothing on an image that arrives as floats, nor on the one pixel of a squeeze-and-excite block.
// Float8 is too coarse for the shades of an image's patches, and for the short sums of grouped convolutions.
static bool would_gain(const ing_node *node, ing_dtype type) {
  if (node->prim != ING_CONV) return type == ING_I8 || !reads_image(node);
  if (type == ING_F8E4M3 && node->groups > 1) return false;
  const ing_node *x = node->inputs[0];
  return !reads_image(node) && !ing_dim_is(ing_dim_product(x->graph, x->shape.rank - 2, x->shape.dims + 2), 1);
}

static void find_unscaled_ends(const scaler *s, const ing_graph *graph) {
  const int *uses = ing_count_uses(graph);
  for (int i = 0; i < graph->outputs.count; i++) {
    const ing_node *output = graph->outputs.items[i];
    s->facts[output->id].ends_unscaled = find_scale(s, output) == 0;
  }
  for (int id = graph->nodes.count - 1; id >= 0; id--) {
    const ing_node *node = graph->nodes.items[id];
    if (!s->facts[id].ends_unscaled || (node->prim != ING_MAP && node->prim != ING_PAD && !ing_is_alias(node)))
      continue;
    for (int i = 0; i < node->input_count; i++)
      s->facts[node->inputs[i]->id].ends_unscaled |= uses[node->inputs[i]->id] == 1;
  }
}

// Returns whether the contraction lacks only a scale.
static bool choose(const scaler *s, ing_node *node) {
  const ing_pass_options *options = s->options;
  const ing_dtype wanted = ing_requested_type(node->origin, options->layer_precisions, options->layer_precision_count);
  const bool is_asked = ing_is_code(wanted);
  const ing_dtype type = is_asked ? wanted : options->scaled_type;
  if (is_pinned(s, node) || (!is_asked && (!would_gain(node, type) || s->facts[node->id].ends_unscaled))) return false;
  ing_node *x = node->inputs[0];
  tensor_facts *source = &s->facts[x->id];
  source->scale = find_scale(s, x);
  if (source->scale == 0 && is_asked && options->obey) {
    node->graph->origin = node->origin;
    ing_graph_fail(node->graph, ING_INVALID_ARGUMENT,
                   "calibrate the model, or let this node keep a floating-point type",
                   "it must be %s, but its input has no scale", ing_dtype_name(type));
  }
  if (source->scale == 0) return true;
  s->facts[node->id].product = type;
  if (node->prim == ING_MATMUL && !source->channels.excess) source->channels = find_row_scales(s, x);
  const ing_dtype stored = ing_requested_type(x->origin, options->layer_output_types, options->layer_output_type_count);
  source->is_shared |= type == ING_I8 && node->prim == ING_CONV && !ing_is_alias(x) && x->prim != ING_INPUT &&
                       (!stored || stored == ING_I8);
  return false;
}

static bool follows_quantized_conv(const scaler *s, const ing_node *map) {
  bool found = false;
  for (int i = 0; i < map->input_count; i++)
    found |= map->inputs[i]->prim == ING_CONV && s->facts[map->inputs[i]->id].product == ING_I8;
  return found && map->prim == ING_MAP && !is_pinned(s, map);
}

// Where two convolutions meet, as at a residual network's shortcut, the one that has to wait does so in 8 bits.
static void share_branches(const scaler *s, const ing_node *map) {
  for (int i = 0; i < map->input_count; i++) {
    const ing_node *branch = map->inputs[i];
    tensor_facts *facts = &s->facts[branch->id];
    if (facts->is_shared || !follows_quantized_conv(s, branch)) continue;
    facts->scale = find_scale(s, branch);
    facts->is_shared = facts->scale > 0;
  }
}

static ing_node *round_trip(ing_node *x, ing_node *scale, double zero, ing_dtype stored) {
  const ing_expr *factor = ing_x_arg(x->graph, 1, ING_F32);
  const ing_range limits = ing_range_of_code(stored);
  const ing_quantizer q = {stored, ing_x_div(ing_x_arg(x->graph, 0, x->dtype), factor), zero, limits.lower,
                           limits.upper};
  ing_node *bytes = ing_map(stored, &x->shape, ing_quantizer_expr(&q), 2, (ing_node *[]){x, scale});
  const ing_expr *code = ing_x_arg(x->graph, 0, stored);
  code = zero == 0 ? code : ing_x_sub(code, ing_x_like(code, zero));
  return ing_map(x->dtype, &x->shape, ing_x_mul(ing_x_cast(code, ING_F32), factor), 2, (ing_node *[]){bytes, scale});
}

// Such a tensor is short of steps, so it spends none on negative values that it cannot have, as after a GELU.
static ing_node *quantize_by_channel(ing_node *x, const ing_channel_scales *scales) {
  ing_graph *graph = x->graph;
  const ing_node *source = ing_skip_aliases(x);
  const double range = 127 * scales->common;
  const double below = source->prim == ING_MAP ? fmax(0, -ing_x_range(source->expr, NULL, NULL).lower) : INFINITY;
  x = ing_times_factors(x, ing_binary(ING_X_DIV, ing_number(graph, ING_F32, 1), scales->excess));
  if (below > range / 2) return round_trip(x, ing_number(graph, ING_F32, scales->common), 0, ING_I8);
  const double scale = (range + below) / UINT8_MAX;
  return round_trip(x, ing_number(graph, ING_F32, scale), ceil(below / scale), ING_U8);
}

// A scale spans -127..127. A tensor that is never negative gets twice the steps over the same range. Float8 is as fine
// at any size, so it keeps room for what calibration clipped or never saw.
static ing_node *quantize_activation(ing_node *x, const tensor_facts *facts, ing_dtype type) {
  const ing_dtype stored = type == ING_I8 && facts->is_unsigned ? ING_U8 : type;
  const double steps = ing_range_of_code(stored).upper / (stored == ING_F8E4M3 ? FLOAT8_ROOM : 1);
  const double scale = type == ING_F8E4M3 ? fmax(facts->scale, facts->channels.largest) : facts->scale;
  return round_trip(x, ing_number(x->graph, ING_F32, scale * 127 / steps), 0, stored);
}

// `excess` is NULL, or that of an input which is quantised by channel.
static ing_node *quantize_weights(const scaler *s, const ing_node *node, const ing_node *old, ing_node *excess) {
  const ing_dtype type = s->facts[old->id].product;
  ing_node *w = node->prim == ING_MATMUL ? ing_weight_matrix(node->inputs[1]) : node->inputs[1];
  if (excess) w = ing_times_factors(w, ing_unsqueeze(excess, 2));

  ing_node *largest = ing_reduce(ING_REDUCE_MAX, ing_unary(ING_X_ABS, w), ing_depth_axes(node));
  const ing_expr *x = ing_x_arg(w->graph, 0, w->dtype);
  const ing_expr *step = ing_x_max(ing_x_div(x, ing_x_like(x, ing_range_of_code(type).upper)),
                                   ing_x_like(x, 0x1p-80));  // a channel may be all 0
  ing_node *rounded = round_trip(w, ing_map(ING_F32, &largest->shape, step, 1, &largest), 0, type);
  s->facts[old->id].lost = ing_rounding_bias(s->options, old, w, rounded, excess);
  return rounded;
}

// `inputs` are what has become of those of `old`.
static ing_node *correct_biases(const scaler *s, ing_node *map, ing_node *const *inputs, const ing_node *old) {
  for (int i = 0; i < old->input_count; i++) {
    const ing_node *layer = old->inputs[i];
    while (layer && !ing_is_contraction(layer)) layer = ing_same_rows(layer);
    ing_node *lost = layer ? s->facts[layer->id].lost : NULL;
    if (!lost || (layer->prim == ING_CONV && layer != old->inputs[i])) continue;
    map = ing_add_to_bias(map, inputs[i], layer->prim == ING_CONV ? 1 : map->shape.rank - 1, lost);
  }
  return map;
}

static ing_node *apply(void *state, ing_node *node, const ing_node *old) {
  const scaler *s = state;
  if (node->prim != old->prim || node->input_count != old->input_count) return node;
  const ing_dtype product = s->facts[old->id].product;
  const bool may_share =
      (node->prim == ING_MAP || node->prim == ING_CONCAT || node->prim == ING_WINDOW) && !is_pinned(s, old);
  ing_node **inputs = ing_arena_copy(node->graph->arena, node->inputs, node->input_count, sizeof(ing_node *));
  ing_node *excess =
      product == ING_I8 && node->prim == ING_MATMUL ? s->facts[old->inputs[0]->id].channels.excess : NULL;
  const ing_origin *origin = node->graph->origin;
  bool changed = false;
  for (int i = 0; i < node->input_count; i++) {
    const tensor_facts *facts = &s->facts[old->inputs[i]->id];
    if (product ? i == 0 : may_share && facts->is_shared) {
      node->graph->origin = inputs[i]->origin ? inputs[i]->origin : origin;
      inputs[i] = excess ? quantize_by_channel(inputs[i], &facts->channels)
                         : quantize_activation(inputs[i], facts, product ? product : ING_I8);
      changed = true;
    }
  }
  node->graph->origin = origin;
  if (product) inputs[1] = quantize_weights(s, node, old, excess);
  if (changed) node = ing_with_inputs(node, inputs);
  return node->prim == ING_MAP ? correct_biases(s, node, inputs, old) : node;
}

void ing_apply_scales(ing_graph *graph, const ing_pass_options *options) {
  if (!options->scales) return;
  const int count = graph->nodes.count;
  scaler s = {options, ING_NEW(graph->arena, tensor_facts, count)};
  find_unscaled_ends(&s, graph);
  const ing_node *first_unscaled = NULL;
  int unscaled = 0;
  int quantized = 0;
  for (int id = 0; id < count; id++) {
    ing_node *node = graph->nodes.items[id];
    s.facts[id].is_unsigned = is_unsigned(&s, node);
    if (has_constant_weights(node) && choose(&s, node) && unscaled++ == 0) first_unscaled = node;
    quantized += s.facts[id].product != ING_NO_TYPE;
    if (follows_quantized_conv(&s, node)) share_branches(&s, node);
  }
  if (first_unscaled && first_unscaled->origin && options->log) {
    ing_log_message(options->log, ING_LOG_WARNING,
                    "%d of %d layers stay in floating point because their inputs have no %s scale, starting with '%s'; "
                    "calibrate with --calibData",
                    unscaled, unscaled + quantized, options->scaled_type == ING_I8 ? "INT8" : "FP8",
                    first_unscaled->origin->name);
  }
  if (quantized > 0) ing_graph_rewrite(graph, apply, &s);
}
