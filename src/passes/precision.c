// Chooses the type that each float32 tensor is stored in, and that each contraction rounds its operands to.
//
// Arithmetic stays in float32, so narrowing costs one rounding for each stored tensor. These stay wide:
//   - what may come near the narrow type's limit, or lie below its normal numbers;
//   - statistics, which are small anyway, and squares;
//   - coordinates: floats made from positions alone, and floats that become indices, ranks, angles or boxes.
#include <math.h>

#include "ir/range.h"
#include "passes/magnitudes.h"

#define FLOAT16_LARGEST 65504.0
#define EXACT_INTEGERS 256.0  // in both narrow types

typedef struct chooser {
  ing_graph *graph;
  const ing_pass_options *options;
  // Each by id.
  double *magnitudes;
  bool *is_statistic;
  bool *is_position;   // made from integers and constants alone
  bool *must_be_fine;  // its low bits matter to a later node
} chooser;

static ing_range range_of_read(void *state, const ing_expr *x) {
  const ing_node *node = state;
  if (x->op == ING_X_INDEX) return (ing_range){0, (double)ing_dim_upper(node->shape.dims[x->slot])};
  return ing_range_of_type(node->inputs[x->slot]->dtype);
}

static bool is_position(const chooser *c, ing_node *node) {
  if (node->prim == ING_CONSTANT || ing_is_contraction(node)) return false;
  if (!ing_dtype_is_float(node->dtype))
    return ing_dtype_bits(node->dtype) > 8 && (!ing_is_alias(node) || c->is_position[node->inputs[0]->id]);
  const bool *loads = node->prim == ING_MAP ? ing_find_loads(node) : NULL;
  bool found = node->prim == ING_MAP && node->input_count == 0;
  for (int i = 0; i < node->input_count; i++) {
    const bool is_constant = ing_is_constant(ing_skip_aliases(node->inputs[i]));
    if (is_constant ? loads && loads[i] : !c->is_position[node->inputs[i]->id]) return false;
    found |= !is_constant;
  }
  return found &&
         (node->prim != ING_MAP || ing_range_magnitude(ing_x_range(node->expr, range_of_read, node)) > EXACT_INTEGERS);
}

static bool needs_fine_operands(const ing_expr *x) {
  return x->op == ING_X_SIN || x->op == ING_X_COS || x->op == ING_X_TAN || x->op == ING_X_FLOOR ||
         x->op == ING_X_CEIL || x->op == ING_X_REM || x->op == ING_X_BITCAST ||
         (x->op == ING_X_CAST && !ing_dtype_is_float(x->target) && ing_dtype_bits(x->target) > 8);
}

static void mark_fine_reads(chooser *c, const ing_node *map) {
  const ing_expr_list parts = ing_x_flatten(c->graph->arena, 1, &map->expr);
  bool *is_fine = ING_NEW(c->graph->arena, bool, parts.count);
  is_fine[parts.count - 1] = c->must_be_fine[map->id];
  for (int i = parts.count - 1; i >= 0; i--) {
    const ing_expr *x = parts.items[i];
    const bool passes_on = is_fine[i] && ing_dtype_is_float(x->dtype);
    if (passes_on && (x->op == ING_X_ARG || x->op == ING_X_LOAD)) c->must_be_fine[map->inputs[x->slot]->id] = true;
    for (int k = 0; k < x->arg_count; k++)
      is_fine[ing_x_position(&parts, x->args[k])] |= passes_on || needs_fine_operands(x);
  }
}

// The need stops at a contraction, whose operands have been rounded anyway.
static void find_fine(chooser *c) {
  for (int id = c->graph->nodes.count - 1; id >= 0; id--) {
    const ing_node *node = c->graph->nodes.items[id];
    if (node->prim == ING_MAP) {
      mark_fine_reads(c, node);
    } else if (node->prim == ING_SORT || node->prim == ING_NMS || (c->must_be_fine[id] && !ing_is_contraction(node))) {
      for (int i = 0; i < node->input_count; i++) c->must_be_fine[node->inputs[i]->id] = true;
    }
  }
}

static bool fits_float16(const chooser *c, ing_node *node) {
  const double magnitude = c->magnitudes[ing_skip_aliases(node)->id];
  const bool is_exact = ing_skip_aliases(node)->prim == ING_CONSTANT;
  return magnitude <= (is_exact ? FLOAT16_LARGEST : ING_FLOAT16_ROOM) &&
         (magnitude == 0 || magnitude >= ING_FLOAT16_LEAST_NORMAL);
}

static ing_dtype narrow_type(const chooser *c, bool fits) {
  if (c->options->fp16 && fits && !c->options->keeps_floats) return ING_F16;
  return c->options->bf16 ? ING_BF16 : ING_F32;
}

static ing_dtype choose_stored(const chooser *c, ing_node *node) {
  const ing_expr *x = node->prim == ING_MAP ? node->expr : NULL;
  const bool is_square = x && x->op == ING_X_MUL && x->args[0] == x->args[1];
  const bool is_unscaled = node->multiply_type == ING_F8E4M3;  // a sum of products of values up to 448
  if (is_square || is_unscaled || node->prim == ING_SCAN || c->is_statistic[node->id] || c->is_position[node->id] ||
      c->must_be_fine[node->id] || (node->prim == ING_SCATTER && node->reducer != ING_REDUCE_REPLACE)) {
    return ING_F32;
  }
  return narrow_type(c, fits_float16(c, node));
}

static ing_dtype choose_multiply_type(const chooser *c, const ing_node *node) {
  bool fits = true;
  for (int i = 0; i < node->input_count && i < 3; i++) {  // the third is an attention's v, or the scales of weights
    if (c->is_position[node->inputs[i]->id]) return ING_F32;
    fits &= fits_float16(c, node->inputs[i]);
  }
  return narrow_type(c, fits);
}

static void choose(const chooser *c, ing_node *node) {
  const ing_pass_options *options = c->options;
  if (node->dtype != ING_F32 || node->prim == ING_INPUT || node->prim == ING_CONSTANT) return;
  if (ing_is_alias(node)) {
    node->stored = node->inputs[0]->stored;
    return;
  }
  const ing_dtype precision =
      ing_requested_type(node->origin, options->layer_precisions, options->layer_precision_count);
  const ing_dtype output =
      ing_requested_type(node->origin, options->layer_output_types, options->layer_output_type_count);
  node->stored = ing_is_wide_request(output) ? output : precision == ING_F32 ? ING_F32 : choose_stored(c, node);
  if (node->multiply_type == ING_F32)
    node->multiply_type = ing_is_wide_request(precision) ? precision : choose_multiply_type(c, node);
  if (options->keeps_floats) {
    node->stored = ING_F32;
    if (node->multiply_type == ING_F16 || node->prim == ING_ATTENTION) node->multiply_type = ING_F32;
  }
}

// Only products have a type of their own to check: the work around them follows theirs.
static void require_eight_bits(const ing_pass_options *options, const ing_node *node) {
  const ing_dtype wanted = ing_requested_type(node->origin, options->layer_precisions, options->layer_precision_count);
  const bool is_emulated = wanted == ING_F8E4M3 && !options->multiplies_fp8;
  if (!ing_is_contraction(node) || ing_dtype_bits(wanted) != 8 || ing_dtype_bits(node->multiply_type) <= 8 ||
      is_emulated)
    return;
  node->graph->origin = node->origin;
  ing_graph_fail(node->graph, ING_INVALID_ARGUMENT, "let this node keep a floating-point type",
                 "it must be %s, which needs constant weights and an input with a scale", ing_dtype_name(wanted));
}

void ing_choose_precision(ing_graph *graph, const ing_pass_options *options) {
  for (int id = 0; options->obey && id < graph->nodes.count; id++) require_eight_bits(options, graph->nodes.items[id]);
  if ((options->keeps_floats && !options->bf16) ||
      !(options->fp16 || options->bf16 || options->layer_precision_count || options->layer_output_type_count)) {
    return;
  }
  const int count = graph->nodes.count;
  chooser c = {graph,
               options,
               NULL,
               ING_NEW(graph->arena, bool, count),
               ING_NEW(graph->arena, bool, count),
               ING_NEW(graph->arena, bool, count)};
  c.magnitudes = ing_estimate_magnitudes(graph, options, c.is_statistic);
  find_fine(&c);
  for (int id = 0; id < count; id++) {
    c.is_position[id] = is_position(&c, graph->nodes.items[id]);
    choose(&c, graph->nodes.items[id]);
  }
}
