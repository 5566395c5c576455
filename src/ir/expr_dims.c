// Keeps arithmetic on dimensions symbolic, including what exporters route through int32 and through floats.
//
// Extents are taken to fit the types that a model casts them to: where they do not, the model is broken anyway.
#include "ir/expr_dims.h"

#include <math.h>

#include "ir/polynomial.h"
#include "ir/range.h"

enum { MAX_DENOMINATOR = 1 << 12, MAX_EXACT_FLOAT = 1 << 24, MAX_RATIO_SIZE = 64 };
enum { MAX_CANCELLING_DEGREE = 4, MAX_CANCELLING_COEFFICIENT = 1 << 24 };

// A floating-point value that is exactly a dimension over a positive number. The numerator is NULL if it is not.
typedef struct ratio {
  ing_dim numerator;
  int64_t denominator;
} ratio;

ing_dim ing_x_as_dim(const ing_expr *x) {
  if (x->op == ING_X_CONST) {
    return x->dtype == ING_I32 || x->dtype == ING_I64 ? ing_dim_const(x->graph, x->constant.i) : NULL;
  }
  if (x->op == ING_X_CAST && x->target == ING_I32 && x->args[0]->op == ING_X_DIM) {
    const int64_t typical = ing_dim_typical(x->args[0]->dim);
    return typical >= INT32_MIN && typical <= INT32_MAX ? ing_x_as_dim(x->args[0]) : NULL;
  }
  if (x->op != ING_X_DIM) {
    return NULL;
  }
  // Arithmetic on a seed has to wrap, which polynomials do not.
  const int symbol = ing_dim_symbol_index(x->dim);
  return symbol >= 0 && x->graph->symbols.items[symbol].kind == ING_SYMBOL_SEED ? NULL : x->dim;
}

static ing_dim negated(ing_dim a) { return ing_poly_muli(a, -1); }

static ing_dim truncating_div(ing_dim a, ing_dim b) {
  if (!a || ing_dim_lower(b) < 0) {
    return NULL;
  }
  ing_dim zero = ing_dim_const(a->graph, 0);
  ing_dim exact = ing_poly_exact_div(a, b);
  return exact ? exact
               : ing_poly_add_scaled(ing_poly_div(ing_poly_extreme(ING_ATOM_MAX, a, zero), b),
                                     ing_poly_div(ing_poly_extreme(ING_ATOM_MAX, negated(a), zero), b), -1);
}

static ratio constant_ratio(const ing_expr *x) {
  for (int64_t denominator = 1; denominator <= MAX_DENOMINATOR; denominator *= 2) {
    const double scaled = x->constant.f * (double)denominator;
    if (scaled == floor(scaled) && fabs(scaled) <= MAX_DENOMINATOR) {
      return (ratio){ing_dim_const(x->graph, (int64_t)scaled), denominator};
    }
  }
  return (ratio){0};
}

static ratio ratio_of(const ing_expr *x, bool is_rounded_next);

static ratio binary_ratio(const ing_expr *x, bool is_rounded_next) {
  const ratio a = ratio_of(x->args[0], false);
  const ratio b = ratio_of(x->args[1], false);
  if (!a.numerator || !b.numerator || a.denominator * b.denominator > MAX_DENOMINATOR) {
    return (ratio){0};
  }
  const int64_t common = a.denominator * b.denominator;
  ing_dim left = ing_poly_muli(a.numerator, b.denominator);
  ing_dim right = ing_poly_muli(b.numerator, a.denominator);
  switch (x->op) {
    case ING_X_ADD: return (ratio){ing_poly_add_scaled(left, right, 1), common};
    case ING_X_SUB: return (ratio){ing_poly_add_scaled(left, right, -1), common};
    case ING_X_MUL: return (ratio){ing_poly_mul(a.numerator, b.numerator), common};
    case ING_X_MIN: return (ratio){ing_poly_extreme(ING_ATOM_MIN, left, right), common};
    case ING_X_MAX: return (ratio){ing_poly_extreme(ING_ATOM_MAX, left, right), common};
    case ING_X_DIV: {
      // A quotient by anything but a power of two is inexact, though never by enough to cross an integer.
      const int64_t divisor = right && ing_dim_is_const(right) ? ing_dim_value(right) : 0;
      const bool is_exact = divisor > 0 && divisor < MAX_EXACT_FLOAT && (is_rounded_next || !(divisor & (divisor - 1)));
      return (ratio){is_exact ? left : NULL, divisor};
    }
    default: return (ratio){0};
  }
}

static ratio ratio_of(const ing_expr *x, bool is_rounded_next) {
  if (x->op == ING_X_CONST) {
    return constant_ratio(x);
  }
  if (x->op == ING_X_CAST && x->target == x->dtype) {
    return ing_dtype_is_float(x->args[0]->dtype) ? ratio_of(x->args[0], false) : (ratio){ing_x_as_dim(x->args[0]), 1};
  }
  if (x->op == ING_X_FLOOR || x->op == ING_X_CEIL) {
    const ratio a = ratio_of(x->args[0], true);
    const int sign = x->op == ING_X_FLOOR ? 1 : -1;
    ing_dim quotient = ing_poly_div(ing_poly_muli(a.numerator, sign), ing_dim_const(x->graph, a.denominator));
    return (ratio){ing_poly_muli(quotient, sign), 1};
  }
  return x->arg_count == 2 ? binary_ratio(x, is_rounded_next) : (ratio){0};
}

static ing_dim fold_cast(const ing_expr *x) {
  const ing_expr *from = x->args[0];
  const bool to_integer = x->target == ING_I64 || x->target == ING_I32;
  if (ing_dtype_is_float(from->dtype)) {
    const ratio value = to_integer && from->size <= MAX_RATIO_SIZE ? ratio_of(from, true) : (ratio){0};
    return truncating_div(value.numerator, ing_dim_const(x->graph, value.denominator));
  }
  ing_dim dim = ing_x_as_dim(from);
  if (x->target == ING_BOOL) {
    return ing_poly_select(dim, ing_dim_const(x->graph, 1), ing_dim_const(x->graph, 0));
  }
  return x->target == ING_I64 ? dim : NULL;
}

static bool is_truth(ing_dim dim) { return ing_dim_lower(dim) >= 0 && ing_dim_upper(dim) <= 1; }

static ing_dim fold_binary(ing_expr_op op, ing_dim a, ing_dim b) {
  const bool is_logic = is_truth(a) && is_truth(b);
  switch (op) {
    case ING_X_ADD: return ing_poly_add_scaled(a, b, 1);
    case ING_X_SUB: return ing_poly_add_scaled(a, b, -1);
    case ING_X_MUL: return ing_poly_mul(a, b);
    case ING_X_DIV: return truncating_div(a, b);
    case ING_X_REM:
      return ing_dim_lower(b) > 0 ? ing_poly_add_scaled(a, ing_poly_mul(b, truncating_div(a, b)), -1) : NULL;
    case ING_X_POW: return ing_dim_is(b, 2) ? ing_poly_mul(a, a) : NULL;
    case ING_X_MIN: return ing_poly_extreme(ING_ATOM_MIN, a, b);
    case ING_X_MAX: return ing_poly_extreme(ING_ATOM_MAX, a, b);
    case ING_X_AND: return is_logic ? ing_poly_extreme(ING_ATOM_MIN, a, b) : NULL;
    case ING_X_OR: return is_logic ? ing_poly_extreme(ING_ATOM_MAX, a, b) : NULL;
    case ING_X_XOR: return is_logic ? ing_poly_addi(negated(ing_poly_equal(a, b)), 1) : NULL;
    case ING_X_EQ: return ing_poly_equal(a, b);
    case ING_X_LT: return ing_poly_less(a, b);
    case ING_X_LE: return ing_poly_addi(negated(ing_poly_less(b, a)), 1);
    default: return NULL;
  }
}

// A remainder is a small difference of large terms. Multiplying it again and again grows those terms past what can be
// evaluated exactly, although every value that the model computes is small.
static bool has_large_cancelling_terms(ing_dim dim) {
  bool has_sign[2] = {false, false};
  bool has_quotient = false;
  bool is_large = false;
  for (const ing_term *term = dim->terms; term != dim->terms + dim->term_count; term++) {
    has_sign[term->coefficient < 0] = true;
    is_large |= term->monomial->degree > MAX_CANCELLING_DEGREE || term->coefficient > MAX_CANCELLING_COEFFICIENT ||
                term->coefficient < -MAX_CANCELLING_COEFFICIENT;
    for (int i = 0; i < term->monomial->degree; i++) {
      has_quotient |= term->monomial->atoms[i]->kind == ING_ATOM_DIV;
    }
  }
  return has_sign[0] && has_sign[1] && has_quotient && is_large;
}

// Past this, proofs cost more than they are worth, and the arithmetic is left to the run.
static bool is_simple(ing_dim dim) {
  return dim->term_count <= 32 && dim->facts.depth <= 32 && dim->facts.cost <= 16384;
}

static ing_dim fold(const ing_expr *x) {
  if (x->op == ING_X_CAST) {
    return fold_cast(x);
  }
  ing_dim dims[3] = {0};
  for (int i = 0; i < x->arg_count; i++) {
    dims[i] = ing_x_as_dim(x->args[i]);
    if (!dims[i] || !is_simple(dims[i])) {
      return NULL;
    }
  }
  switch (x->op) {
    case ING_X_NEG: return negated(dims[0]);
    case ING_X_ABS: return ing_poly_extreme(ING_ATOM_MAX, dims[0], negated(dims[0]));
    case ING_X_SELECT: return ing_poly_select(dims[0], dims[1], dims[2]);
    default: return x->arg_count == 2 ? fold_binary(x->op, dims[0], dims[1]) : NULL;
  }
}

ing_dim ing_x_fold_dims(const ing_expr *x) {
  ing_dim dim = ing_refine_bounds(fold(x));
  return dim && !has_large_cancelling_terms(dim) ? dim : NULL;
}

static int64_t to_bound(double value) {
  if (fabs(value) < 0x1p53) {
    return (int64_t)value;
  }
  return value > 0 ? ING_UNBOUNDED : -ING_UNBOUNDED;
}

static const ing_expr *at_typical(void *state, const ing_expr *x) {
  (void)state;
  return x->op == ING_X_DIM ? ing_x_int(x->graph, ing_dim_typical(x->dim)) : x;
}

static ing_dim computed_symbol(const ing_expr *x) {
  ing_graph *graph = x->graph;
  ing_dim known = ing_table_find(&graph->interned_exprs, &x->id, sizeof(x->id));
  if (!known) {
    const ing_range range = ing_x_range(x, NULL, NULL);
    const int64_t lower = to_bound(floor(range.lower));
    const int64_t upper = to_bound(ceil(range.upper));
    known = ing_dim_symbol(graph, (ing_symbol){.kind = ING_SYMBOL_COMPUTED,
                                               .name = graph->origin ? graph->origin->name : "size",
                                               .min = lower == ING_UNBOUNDED ? 0 : lower,
                                               .max = upper == -ING_UNBOUNDED ? 0 : upper,
                                               .typical = ing_x_rewrite(x, at_typical, NULL)->constant.i,
                                               .expr = x});
    *ing_table_slot(&graph->interned_exprs, &x->id, sizeof(x->id)) = (void *)known;
  }
  return known;
}

ing_dim ing_x_to_dim(const ing_expr *x) {
  if (ing_dtype_is_float(x->dtype) || !ing_x_is_uniform(x)) return NULL;
  x = ing_x_cast(x, ING_I64);
  if (x->op == ING_X_CONST) return ing_dim_const(x->graph, x->constant.i);
  return x->op == ING_X_DIM ? x->dim : computed_symbol(x);
}

bool ing_dim_is_long(ing_dim dim) {
  return dim->term_count > ING_MAX_TERMS / 4 || dim->facts.depth > ING_MAX_DEPTH / 4 ||
         dim->facts.cost > ING_MAX_COST / 64;
}

ing_dim ing_dim_abbreviate(ing_dim dim) { return ing_dim_is_long(dim) ? computed_symbol(ing_x_dim(dim)) : dim; }
