// Shortens the arithmetic between an integer product and the bytes that it is stored as.
//
//   quantize(max(r * a + b, 0) / s)  =>  quantize(r * (a / s) + b / s), with the maximum as the quantiser's own bound
//
// Elsewhere a quantiser keeps its division, since a last bit decides a tie.
#include <math.h>

#include "passes/quantized.h"

enum { MAX_DEPTH = 8 };

typedef struct folder {
  ing_node_list inputs;
  bool may_round_otherwise;
} folder;

static bool is_constant_read(const folder *f, const ing_expr *x) {
  return x->op == ING_X_CONST || (x->op == ING_X_ARG && ing_is_constant(ing_skip_aliases(f->inputs.items[x->slot])));
}

static bool distributes(const ing_expr *x) {
  return x->op == ING_X_ADD || x->op == ING_X_SUB || x->op == ING_X_MIN || x->op == ING_X_MAX;
}

// How many multiplications it takes to scale x.
static int scaling_cost(const folder *f, const ing_expr *x, int depth) {
  if (is_constant_read(f, x)) return 0;
  if (depth == MAX_DEPTH || (x->op != ING_X_MUL && !distributes(x))) return 1;
  const int a = scaling_cost(f, x->args[0], depth + 1);
  const int b = scaling_cost(f, x->args[1], depth + 1);
  return x->op == ING_X_MUL ? a && b : a || b;
}

// x * factor, where the factor is positive.
static const ing_expr *scale(folder *f, const ing_expr *x, const ing_expr *factor, int depth) {
  const bool is_clamp =
      (x->op == ING_X_MIN || x->op == ING_X_MAX) && x->args[1]->op == ING_X_CONST && depth < MAX_DEPTH;
  if (x->op == ING_X_CONST || (!is_clamp && scaling_cost(f, x, depth) > 0)) return ing_x_mul(x, factor);
  if (x->op == ING_X_ARG) {
    ing_node *input = f->inputs.items[x->slot];
    ing_node *base = ing_skip_aliases(input);
    ing_node *scaled = ing_map(ING_F32, &base->shape, ing_x_mul(ing_x_arg(x->graph, 0, ING_F32), factor), 1, &base);
    ing_node *seen = ing_with_source(input, scaled);
    return ing_x_arg(x->graph, ING_PUSH(x->graph->arena, f->inputs, seen), ING_F32);
  }
  const ing_expr *args[] = {x->args[0], x->args[1]};
  const int cheaper = scaling_cost(f, args[1], depth + 1) == 0;
  for (int i = 0; i < 2; i++) {
    if (distributes(x) || i == cheaper) args[i] = scale(f, args[i], factor, depth + 1);
  }
  return ing_x_with_args(x, args);
}

// Bytes that are dequantised in the same expression never have to be integers.
static const ing_expr *skip_bytes(const ing_expr *cast) {
  const ing_expr *x = cast->args[0];
  const bool has_zero = x->op == ING_X_SUB && x->dtype == ING_I32 && x->args[1]->op == ING_X_CONST;
  ing_quantizer q;
  if (!ing_match_quantizer(has_zero ? x->args[0] : x, &q) || !ing_is_byte(q.dtype) ||
      q.zero != (has_zero ? (double)x->args[1]->constant.i : 0))
    return cast;
  x = ing_x_unary(ING_X_ROUND, q.value);
  return ing_x_min(ing_x_max(x, ing_x_like(x, q.lowest - q.zero)), ing_x_like(x, q.highest - q.zero));
}

static const ing_expr *fold_part(void *state, const ing_expr *x) {
  folder *f = state;
  if (x->op == ING_X_CAST && x->target == ING_F32) return skip_bytes(x);
  ing_quantizer q;
  if (!ing_match_quantizer(x, &q)) return x;
  const ing_expr *v = q.value;
  if (f->may_round_otherwise && (v->op == ING_X_DIV || v->op == ING_X_MUL) && v->args[1]->op == ING_X_CONST) {
    const float factor = (float)(v->op == ING_X_DIV ? 1 / v->args[1]->constant.f : v->args[1]->constant.f);
    if (factor > 0 && isnormal(factor)) q.value = scale(f, v->args[0], ing_x_like(v, factor), 0);
  }
  for (v = q.value; ing_is_byte(q.dtype) && (v->op == ING_X_MIN || v->op == ING_X_MAX) && v->args[1]->op == ING_X_CONST;
       v = q.value = v->args[0]) {
    if (isnan(v->args[1]->constant.f)) break;
    *(v->op == ING_X_MIN ? &q.highest : &q.lowest) =
        fmin(fmax(rint(v->args[1]->constant.f) + q.zero, q.lowest), q.highest);
  }
  return ing_quantizer_expr(&q);
}

static ing_node *fold(void *options, ing_node *node, const ing_node *old) {
  (void)old;
  if (node->prim != ING_MAP || ing_is_constant(node) ||
      !(ing_x_has(node->expr, ING_X_ROUND) || node->dtype == ING_F8E4M3)) {
    return node;
  }
  // Calibration scales are Ingot's to apply, so no tie has a right side there.
  const ing_table *scales = ((const ing_pass_options *)options)->scales;
  folder f = {.may_round_otherwise = scales && scales->count > 0};
  for (int i = 0; i < node->input_count; i++)
    f.may_round_otherwise |= ing_is_contraction(ing_skip_aliases(node->inputs[i]));
  ing_adopt_expr(node, NULL, &f.inputs);
  const ing_expr *expr = ing_x_rewrite(node->expr, fold_part, &f);
  return expr == node->expr ? node : ing_map(node->dtype, &node->shape, expr, f.inputs.count, f.inputs.items);
}

void ing_fold_requantizers(ing_graph *graph, const ing_pass_options *options) {
  ing_graph_rewrite(graph, fold, (void *)options);
}
