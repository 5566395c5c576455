// Quantises a tensor where it is made, so that what only moves its elements moves bytes.
//
//   quantize(view, pad, concat or max pool(x))  =>  view, pad, concat or max pool(quantize(x))
//   quantize(dequantize(q))                =>  q, where that gives back every value
//
// Signed bytes whose zero point is the lowest value become unsigned ones, which need no correction for it.
#include <math.h>

#include "ir/eval.h"
#include "passes/quantized.h"

enum { MAX_DEPTH = 8 };

// Moves signed bytes into the unsigned range, in the same order.
static const ing_expr *to_unsigned(ing_graph *graph) {
  const ing_expr *x = ing_x_arg(graph, 0, ING_I32);
  return ing_x_cast(ing_x_add(x, ing_x_like(x, 128)), ING_U8);
}

// A quantiser of its one input, that never falls as the input rises.
static bool is_quantizer(const ing_node *map) {
  ing_quantizer q;
  if (map->prim != ING_MAP || map->input_count != 1 || !ing_is_code(map->dtype)) return false;
  if (!ing_match_quantizer(map->expr, &q))
    return map->inputs[0]->dtype == ING_I8 && map->expr == to_unsigned(map->graph);
  const ing_expr *x = q.value;
  if (x->op == ING_X_CAST && ing_dtype_is_float(x->target)) x = x->args[0];
  if ((x->op == ING_X_DIV || x->op == ING_X_MUL) && x->args[1]->op == ING_X_CONST && x->args[1]->constant.f > 0)
    x = x->args[0];
  return x->op == ING_X_ARG;
}

static bool undoes(const ing_node *quantizer, const ing_node *map) {
  if (map->prim != ING_MAP || map->input_count != 1 || map->inputs[0]->dtype != quantizer->dtype ||
      ing_x_has(map->expr, ING_X_LOAD) || ing_x_has(map->expr, ING_X_INDEX)) {
    return false;
  }
  ing_graph *graph = map->graph;
  for (int bits = 0; bits <= UINT8_MAX; bits++) {
    const ing_expr *code =
        ing_x_const(graph, quantizer->dtype, ing_read_element(quantizer->dtype, &(uint8_t){bits}, 0));
    if (code->dtype == ING_F32 && isnan(code->constant.f)) continue;
    const ing_expr *real = ing_replace_part(map->expr, ing_x_arg(graph, 0, code->dtype), code);
    if (ing_replace_part(quantizer->expr, ing_x_arg(graph, 0, map->dtype), real) != code) return false;
  }
  return true;
}

static bool only_moves(const ing_node *x) {
  if (ing_is_max_pool(x)) return !ing_may_pool_nothing(x);
  if (!ing_is_alias(x)) return x->prim == ING_CONCAT || x->prim == ING_PAD;
  ing_graph *graph = x->graph;
  const ing_node *source = x->inputs[0];
  return source->prim != ING_INPUT && ing_shape_count(graph, &source->shape) == ing_shape_count(graph, &x->shape);
}

static ing_node *quantize(const ing_sweep *sweep, const ing_node *quantizer, ing_node *x, int depth) {
  if (undoes(quantizer, x)) return x->inputs[0];
  if (depth == MAX_DEPTH || ing_uses(sweep, x) > 1 || !only_moves(x)) {
    return ing_map(quantizer->dtype, &x->shape, quantizer->expr, 1, &x);
  }
  ing_node **inputs = ING_NEW(x->graph->arena, ing_node *, x->input_count);
  for (int i = 0; i < x->input_count; i++) inputs[i] = quantize(sweep, quantizer, x->inputs[i], depth + 1);
  return ing_with_inputs(x, inputs);
}

static ing_node *make_unsigned(void *state, ing_node *map, const ing_node *old) {
  (void)state;
  (void)old;
  ing_dequantizer d;
  if (!ing_match_dequantizer(map, &d) || !ing_x_is(d.zero, -128)) return map;
  ing_node *bytes = map->inputs[d.slot];
  if (bytes->dtype != ING_I8 || ing_is_constant(bytes)) return map;
  ing_node **inputs = ing_arena_copy(map->graph->arena, map->inputs, map->input_count, sizeof(ing_node *));
  inputs[d.slot] = ing_map(ING_U8, &bytes->shape, to_unsigned(map->graph), 1, &bytes);
  const ing_expr *read = ing_x_arg(map->graph, d.slot, ING_I32);
  return ing_map(map->dtype, &map->shape, ing_replace_part(map->expr, ing_x_sub(read, d.zero), read), map->input_count,
                 inputs);
}

static ing_node *hoist(ing_sweep *sweep, ing_node *node, const ing_node *old) {
  (void)old;
  return is_quantizer(node) && !ing_is_constant(node) ? quantize(sweep, node, node->inputs[0], 0) : node;
}

void ing_hoist_quantizers(ing_graph *graph) {
  ing_sweep_graph(graph, hoist, NULL);
  ing_graph_rewrite(graph, make_unsigned, NULL);
  ing_sweep_graph(graph, hoist, NULL);
}
