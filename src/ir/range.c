// Interval analysis of expressions.
#include "ir/range.h"

#include <math.h>

#include "ir/apply.h"
#include "ir/graph.h"
#include "ir/scalar.h"

static const ing_range everything = {-INFINITY, INFINITY};

static double number_of(ing_dtype dtype, ing_scalar value) {
  if (ing_dtype_is_float(dtype)) {
    return value.f;
  }
  return dtype == ING_U64 ? (double)(uint64_t)value.i : (double)value.i;
}

ing_range ing_range_of_type(ing_dtype dtype) {
  return (ing_range){number_of(dtype, ing_lowest_value(dtype)), number_of(dtype, ing_highest_value(dtype))};
}

static ing_range range_union(ing_range a, ing_range b) {
  return (ing_range){fmin(a.lower, b.lower), fmax(a.upper, b.upper)};
}

double ing_range_magnitude(ing_range range) { return fmax(fabs(range.lower), fabs(range.upper)); }

static ing_range between(double a, double b) { return (ing_range){fmin(a, b), fmax(a, b)}; }
static double times(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }

static ing_range range_product(ing_range a, ing_range b) {
  return range_union(between(times(a.lower, b.lower), times(a.lower, b.upper)),
                     between(times(a.upper, b.lower), times(a.upper, b.upper)));
}

static ing_range absolute(ing_range a) { return (ing_range){fmax(0, fmax(a.lower, -a.upper)), ing_range_magnitude(a)}; }

static ing_range quotient(ing_range a, ing_range b) {
  if (b.lower >= 0) {
    return range_product(a, (ing_range){1 / b.upper, 1 / fabs(b.lower)});
  }
  return b.upper < 0 ? range_product(a, between(1 / b.lower, 1 / b.upper)) : everything;
}

// Of a function that never falls, and is defined from `least` up.
static ing_range rising(ing_expr_op op, ing_range a, double least) {
  const ing_scalar ends[] = {{.f = fmax(a.lower, least)}, {.f = fmax(a.upper, least)}};
  ing_scalar values[2];
  ing_apply_op(op, ING_F64, ends, NULL, values, 2);
  return (ing_range){values[0].f, values[1].f};
}

static ing_range unary_range(ing_expr_op op, ing_range a) {
  switch (op) {
    case ING_X_NEG: return (ing_range){-a.upper, -a.lower};
    case ING_X_ABS: return absolute(a);
    case ING_X_FLOOR:
    case ING_X_CEIL:
    case ING_X_ROUND:
    case ING_X_EXP:
    case ING_X_EXPM1:
    case ING_X_ATAN:
    case ING_X_SINH:
    case ING_X_TANH:
    case ING_X_ASINH:
    case ING_X_ERF:
    case ING_X_SIGMOID: return rising(op, a, -INFINITY);
    case ING_X_SQRT:
    case ING_X_LOG: return rising(op, a, 0);
    case ING_X_LOG1P: return rising(op, a, -1);
    case ING_X_ACOSH: return rising(op, a, 1);
    case ING_X_COSH: return rising(op, absolute(a), 0);
    case ING_X_SIN:
    case ING_X_COS: return (ing_range){-1, 1};
    case ING_X_ASIN:
    case ING_X_ACOS: return (ing_range){-2, 4};
    case ING_X_SILU:
    case ING_X_GELU: return (ing_range){a.lower < 0 ? -0.3 : 0, fmax(a.upper, 0)};
    default: return everything;
  }
}

static ing_range binary_range(const ing_expr *x, ing_range a, ing_range b) {
  switch (x->op) {
    case ING_X_ADD: return (ing_range){a.lower + b.lower, a.upper + b.upper};
    case ING_X_SUB: return (ing_range){a.lower - b.upper, a.upper - b.lower};
    case ING_X_MUL: return x->args[0] == x->args[1] ? range_product(absolute(a), absolute(a)) : range_product(a, b);
    case ING_X_DIV:
      // An integer quotient lies between 0 and the dividend.
      if (!ing_dtype_is_float(x->dtype)) {
        return range_product(a, (ing_range){b.lower < 0 ? -1 : 0, 1});
      }
      return quotient(a, b);
    case ING_X_REM: return (ing_range){a.lower < 0 ? -ing_range_magnitude(b) : 0, ing_range_magnitude(b)};
    case ING_X_POW:
      if (a.lower < 0 || !ing_dtype_is_float(x->dtype)) {
        return everything;
      }
      return range_union(between(pow(a.lower, b.lower), pow(a.lower, b.upper)),
                         between(pow(a.upper, b.lower), pow(a.upper, b.upper)));
    case ING_X_MIN: return (ing_range){fmin(a.lower, b.lower), fmin(a.upper, b.upper)};
    case ING_X_MAX: return (ing_range){fmax(a.lower, b.lower), fmax(a.upper, b.upper)};
    case ING_X_AND:
      return a.lower >= 0 || b.lower >= 0
                 ? (ing_range){0, fmin(a.lower >= 0 ? a.upper : INFINITY, b.lower >= 0 ? b.upper : INFINITY)}
                 : everything;
    case ING_X_OR:
    case ING_X_XOR:
      return a.lower >= 0 && b.lower >= 0 && a.upper <= 1 && b.upper <= 1 ? (ing_range){0, 1} : everything;
    case ING_X_EQ:
    case ING_X_LT:
    case ING_X_LE: return (ing_range){0, 1};
    case ING_X_CHECK: return a;
    default: return everything;
  }
}

static ing_range cast_range(const ing_expr *x, ing_range a) {
  const ing_range limits = ing_range_of_type(x->target);
  if (ing_dtype_is_float(x->target)) {
    const double slack = x->target == x->dtype ? 0 : 1;  // no narrow type rounds by more than a factor of two
    return range_product(a, (ing_range){1 - slack, 1 + slack});
  }
  if (x->target != ING_BOOL && ing_dtype_is_float(x->args[0]->dtype)) {
    return (ing_range){fmin(0, fmax(trunc(a.lower), limits.lower)), fmax(0, fmin(trunc(a.upper), limits.upper))};
  }
  return x->target != ING_BOOL && a.lower >= limits.lower && a.upper <= limits.upper ? a : limits;
}

// Makes room for the rounding or wrapping that the operation does and the analysis does not.
static ing_range settle(const ing_expr *x, ing_range range) {
  const ing_range limits = ing_range_of_type(x->dtype);
  if (isnan(range.lower) || isnan(range.upper)) {
    return limits;
  }
  if (ing_dtype_is_float(x->dtype)) {
    return range_product(range, (ing_range){1 - 0x1p-20, 1 + 0x1p-20});
  }
  return range.lower >= limits.lower && range.upper <= limits.upper ? range : limits;
}

ing_range ing_x_range(const ing_expr *x, ing_range (*leaf)(void *state, const ing_expr *x), void *state) {
  const ing_expr_list list = ing_x_flatten(x->graph->arena, 1, &x);
  ing_range *ranges = ING_NEW(x->graph->arena, ing_range, list.count);
  for (int i = 0; i < list.count; i++) {
    const ing_expr *part = list.items[i];
    ing_range args[ING_MAX_RANK] = {0};
    for (int k = 0; k < part->arg_count; k++) {
      args[k] = ranges[ing_x_position(&list, part->args[k])];
    }
    switch (part->op) {
      case ING_X_CONST: ranges[i] = between(number_of(part->dtype, part->constant), NAN); break;
      case ING_X_DIM: ranges[i] = between((double)ing_dim_lower(part->dim), (double)ing_dim_upper(part->dim)); break;
      case ING_X_INDEX:
      case ING_X_ARG:
      case ING_X_LOAD:
      case ING_X_RESULT: ranges[i] = leaf ? leaf(state, part) : ing_range_of_type(part->dtype); break;
      case ING_X_CAST: ranges[i] = settle(part, cast_range(part, args[0])); break;
      case ING_X_BITCAST: ranges[i] = ing_range_of_type(part->target); break;
      case ING_X_SELECT: ranges[i] = range_union(args[1], args[2]); break;
      default:
        ranges[i] =
            settle(part, part->arg_count == 1 ? unary_range(part->op, args[0]) : binary_range(part, args[0], args[1]));
    }
    ranges[i] = isnan(ranges[i].lower) ? everything : ranges[i];
  }
  return ranges[list.count - 1];
}

const ing_expr *ing_x_saturated(const ing_expr *cast) {
  if (cast->op != ING_X_CAST || cast->target != ING_F8E4M3 || cast->args[0]->dtype != ING_F32) {
    return NULL;
  }
  const ing_expr *x = cast->args[0];
  // The analysis leaves some slack, and whatever is up to half a step past the largest value rounds to it.
  if (ing_range_magnitude(ing_x_range(x, NULL, NULL)) > ING_F8E4M3_LARGEST + 16) {
    return NULL;
  }
  while ((x->op == ING_X_MIN && ing_x_is(x->args[1], ING_F8E4M3_LARGEST)) ||
         (x->op == ING_X_MAX && ing_x_is(x->args[1], -ING_F8E4M3_LARGEST))) {
    x = x->args[0];
  }
  return x;
}
