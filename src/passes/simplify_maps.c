// Floating-point algebra that holds up to rounding. (What holds exactly is applied as expressions are made.)
//
//   x * sigmoid(x)              =>  silu(x)
//   x * (1 + erf(x / sqrt 2))   =>  2 * gelu(x), wherever the exporter put the constant factors
//   pow(x, 2)                   =>  x * x, and likewise for a few other exponents
//   x / c                       =>  x * (1 / c), unless a last bit could tip a rounding or a comparison later on
#include <math.h>

#include "passes/pass.h"

#define SQRT_2 1.41421356237309504880

// factor * core
typedef struct scaled {
  const ing_expr *core;
  double factor;
} scaled;

static bool is_ordinary(const ing_expr *x) {
  return x->op == ING_X_CONST && fabs(x->constant.f) > 0x1p-60 && fabs(x->constant.f) < 0x1p60;
}

static scaled split_factor(const ing_expr *x) {
  scaled result = {x, 1};
  for (int depth = 0; depth < 2 && (x->op == ING_X_MUL || x->op == ING_X_DIV) && is_ordinary(x->args[1]); depth++) {
    result.factor *= x->op == ING_X_MUL ? x->args[1]->constant.f : 1 / x->args[1]->constant.f;
    result.core = x = x->args[0];
  }
  return result;
}

// Constants that exporters rounded to the type do not cancel exactly.
static const ing_expr *times(const ing_expr *x, double factor) {
  return fabs(factor - 1) < (x->dtype == ING_F32 ? 3e-7 : 1e-15) ? x : ing_x_mul(x, ing_x_like(x, factor));
}

// Of x * gate, or NULL.
static const ing_expr *match_activation(scaled x, scaled gate) {
  if (gate.core->op == ING_X_SIGMOID) {
    const scaled inner = split_factor(gate.core->args[0]);
    if (inner.core != x.core) return NULL;
    return times(ing_x_unary(ING_X_SILU, gate.core->args[0]), x.factor * gate.factor / inner.factor);
  }
  if (gate.core->op != ING_X_ADD || !is_ordinary(gate.core->args[1])) return NULL;
  const scaled erf = split_factor(gate.core->args[0]);  // c * erf(u) + c
  if (erf.core->op != ING_X_ERF || erf.factor != gate.core->args[1]->constant.f) return NULL;
  const scaled inner = split_factor(erf.core->args[0]);
  if (inner.core != x.core) return NULL;
  const double scale = inner.factor * SQRT_2;
  return times(ing_x_unary(ING_X_GELU, times(x.core, scale)), 2 * x.factor * gate.factor * erf.factor / scale);
}

static const ing_expr *simplify_product(const ing_expr *x) {
  const scaled whole = split_factor(x);
  if (whole.core->op == ING_X_GELU || whole.core->op == ING_X_SILU) return times(whole.core, whole.factor);
  const scaled a = split_factor(x->args[0]);
  const scaled b = split_factor(x->args[1]);
  const ing_expr *activation = match_activation(a, b);
  activation = activation ? activation : match_activation(b, a);
  return activation ? activation : x;
}

static const ing_expr *simplify_quotient(const ing_expr *x, bool must_be_exact) {
  const ing_expr *a = x->args[0];
  const ing_expr *b = x->args[1];
  if (is_ordinary(b)) {
    int exponent = 0;
    const bool is_exact = fabs(frexp(b->constant.f, &exponent)) == 0.5;
    return must_be_exact && !is_exact ? x : ing_x_mul(a, ing_x_like(b, 1 / b->constant.f));
  }
  if (b->op == ING_X_ADD && ing_x_is(b->args[1], 1) && b->args[0]->op == ING_X_EXP) {
    const ing_expr *inner = ing_x_unary(ING_X_NEG, b->args[0]->args[0]);
    if (a == inner || ing_x_is(a, 1)) return ing_x_unary(a == inner ? ING_X_SILU : ING_X_SIGMOID, inner);
  }
  return x;
}

static const ing_expr *simplify_part(void *must_be_exact, const ing_expr *x) {
  if (!ing_dtype_is_float(x->dtype)) return x;
  switch (x->op) {
    case ING_X_MUL: return simplify_product(x);
    case ING_X_DIV: return simplify_quotient(x, *(bool *)must_be_exact);
    case ING_X_POW: return ing_x_power(x->args[0], x->args[1]);
    default: return x;
  }
}

static ing_node *simplify(void *state, ing_node *node, const ing_node *old) {
  if (node->prim != ING_MAP || node->elements) return node;
  const ing_expr *expr = ing_x_rewrite(node->expr, simplify_part, (bool *)state + old->id);
  return expr == node->expr ? node : ing_map(node->dtype, &node->shape, expr, node->input_count, node->inputs);
}

void ing_simplify_maps(ing_graph *graph, const ing_pass_options *options) {
  ing_graph_rewrite(graph, simplify, ing_find_exact(graph, options));
}
