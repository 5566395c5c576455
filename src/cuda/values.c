// Scalar expressions as CUDA C statements, one for each distinct subexpression.
#include "cuda/values.h"

#include <inttypes.h>
#include <math.h>

#include "cuda/launch.h"
#include "ir/scalar.h"

// Up to this scale, the error of ing_coarse_gelu is under 3% of the step between whole numbers.
enum { COARSE_GELU_SCALE = 100 };

typedef struct range {
  double low, high;
} range;

typedef struct value {
  const char *name;
  range range;  // of an integer
  bool needed;
  bool exact;  // it decides a rounding or a comparison, where a last bit can change everything
} value;

typedef struct emitter {
  ing_launch *launch;
  const ing_task *task;
  const ing_leaves *leaves;
  const ing_value_options *options;
  ing_expr_list order;
  value *values;
} emitter;

static const range any_range = {-INFINITY, INFINITY};

const char *ing_fresh_name(ing_launch *launch) { return ing_format(launch, "v%d", launch->params->name_count++); }

static value *value_of(const emitter *e, const ing_expr *x) { return &e->values[ing_x_position(&e->order, x)]; }

static bool fits_int(range r) { return r.low >= -INT32_MAX && r.high <= INT32_MAX; }

static range hull(range a, range b) { return (range){fmin(a.low, b.low), fmax(a.high, b.high)}; }

static range range_of_operation(ing_expr_op op, range a, range b) {
  if (!fits_int(a) || !fits_int(b)) {
    return any_range;
  }
  switch (op) {
    case ING_X_ADD: return (range){a.low + b.low, a.high + b.high};
    case ING_X_SUB: return (range){a.low - b.high, a.high - b.low};
    case ING_X_MUL: {
      const range of_low = hull((range){a.low * b.low, a.low * b.low}, (range){a.low * b.high, a.low * b.high});
      return hull(of_low, hull((range){a.high * b.low, a.high * b.low}, (range){a.high * b.high, a.high * b.high}));
    }
    case ING_X_MIN: return (range){fmin(a.low, b.low), fmin(a.high, b.high)};
    case ING_X_MAX: return (range){fmax(a.low, b.low), fmax(a.high, b.high)};
    case ING_X_DIV: return a.low >= 0 && b.low >= 0 ? (range){0, floor(a.high / fmax(b.low, 1))} : any_range;
    case ING_X_REM: return a.low >= 0 && b.low >= 0 ? (range){0, fmin(a.high, b.high)} : any_range;
    default: return any_range;
  }
}

static range range_of(const emitter *e, const ing_expr *x) {
  if (x->dtype != ING_I64) {
    return any_range;
  }
  switch (x->op) {
    case ING_X_CONST: return (range){(double)x->constant.i, (double)x->constant.i};
    case ING_X_DIM: return (range){(double)ing_dim_lower(x->dim), (double)ing_dim_upper(x->dim)};
    case ING_X_INDEX: {
      const double limit = ing_has_wide_indices(e->launch) ? INFINITY : (double)ING_NARROW_INDEX_LIMIT;
      const ing_shape *space = e->options->space;
      return (range){0, space ? fmin(limit, (double)ing_dim_upper(space->dims[x->slot])) : limit};
    }
    case ING_X_SELECT: return hull(value_of(e, x->args[1])->range, value_of(e, x->args[2])->range);
    case ING_X_LOAD:
    case ING_X_CHECK: return any_range;
    default:
      return x->arg_count == 2
                 ? range_of_operation(x->op, value_of(e, x->args[0])->range, value_of(e, x->args[1])->range)
                 : any_range;
  }
}

static const char *literal(ing_launch *launch, const ing_expr *x) {
  const double number = x->constant.f;
  switch (x->dtype) {
    case ING_F32:
      return isfinite(number) ? ing_format(launch, "(%aF)", number)
                              : ing_format(launch, "ing_f32_from_bits(0x%xU)", ing_f32_bits((float)number));
    case ING_F64: return ing_format(launch, "ing_f64_from_bits(0x%" PRIx64 "ULL)", ing_f64_bits(number));
    default:
      return ing_format(launch, "((ing_%s)0x%" PRIx64 "ULL)", ing_dtype_suffix(x->dtype), (uint64_t)x->constant.i);
  }
}

ing_lookup ing_emit_lookup(ing_launch *launch, const ing_access *access, int count, const char *const *indices) {
  ing_lookup lookup = {"true", "0"};
  for (int k = 0; k < count; k++) {
    lookup.inside = ing_format(launch, "%s && (ing_u64)%s < (ing_u64)%s", lookup.inside, indices[k],
                               ing_emit_dim(launch, access->shape[k]));
    lookup.offset = ing_format(launch, "%s + (index_t)%s * %s", lookup.offset, indices[k],
                               ing_emit_dim(launch, access->strides[k]));
  }
  return lookup;
}

static const char *load(const emitter *e, const ing_expr *x, const char *const *args) {
  const ing_access *access = &e->task->reads.items[x->slot];
  const ing_lookup lookup = ing_emit_lookup(e->launch, access, x->arg_count, args);
  return ing_format(e->launch, "%s ? (ing_%s)ing_load_%s(%s[%s]) : 0", lookup.inside, ing_dtype_suffix(x->dtype),
                    ing_dtype_suffix(access->dtype), ing_emit_pointer(e->launch, access, false), lookup.offset);
}

// Index arithmetic in 32 bits, where the ranges allow it; else NULL.
static const char *narrow_operation(const emitter *e, const ing_expr *x, const char *const *args) {
  if (x->arg_count != 2 || !fits_int(value_of(e, x)->range)) {
    return NULL;
  }
  const ing_expr *divisor = x->args[1];
  const bool divides = x->op == ING_X_DIV || x->op == ING_X_REM;
  if (divides && divisor->op == ING_X_DIM && ing_dim_lower(divisor->dim) > 0) {
    const char *quotient = ing_emit_quotient(e->launch, ing_format(e->launch, "(int)%s", args[0]), divisor->dim);
    return x->op == ING_X_DIV ? quotient : ing_format(e->launch, "(int)%s - %s * (int)%s", args[0], quotient, args[1]);
  }
  return ing_format(e->launch, "ing_%s_i32((int)%s, (int)%s)", ing_expr_op_name(x->op), args[0], args[1]);
}

static bool has_constant(const ing_expr *x, ing_expr_op op) { return x->op == op && x->args[1]->op == ING_X_CONST; }

static bool is_quantised_activation(const emitter *e, const ing_expr *x) {
  return e->leaves->fast_activations && x->dtype == ING_F32 && (x->op == ING_X_GELU || x->op == ING_X_SILU);
}

// The fast form of a function, where it has one and may use it; else NULL.
static const char *fast_operation(const emitter *e, const ing_expr *x, const char *const *args) {
  if (e->leaves->whole_numbers && has_constant(x, ING_X_MUL) && x->args[0]->op == ING_X_GELU &&
      is_quantised_activation(e, x->args[0]) && fabs(x->args[1]->constant.f) <= COARSE_GELU_SCALE) {
    return ing_format(e->launch, "ing_coarse_gelu(%s, %s)", value_of(e, x->args[0]->args[0])->name, args[1]);
  }
  const bool quantised = is_quantised_activation(e, x);
  if (x->dtype != ING_F32 || (!quantised && (!e->leaves->fast || value_of(e, x)->exact))) {
    return NULL;
  }
  if ((x->op == ING_X_SILU || x->op == ING_X_GELU) && x->args[0]->op == ING_X_ADD) {
    // These work on half of their operand, and half of a bias can be worked out once.
    const ing_expr *const *terms = x->args[0]->args;
    const int bias = terms[1]->op == ING_X_ARG;
    return ing_format(e->launch, "ing_fast_%s_of_half(fmaf(0.5F, %s, 0.5F * %s))", ing_expr_op_name(x->op),
                      value_of(e, terms[!bias])->name, value_of(e, terms[bias])->name);
  }
  switch (x->op) {
    case ING_X_EXP:
    case ING_X_SQRT:
    case ING_X_TANH:
    case ING_X_SIGMOID:
    case ING_X_SILU:
    case ING_X_GELU: return ing_format(e->launch, "ing_fast_%s(%s)", ing_expr_op_name(x->op), args[0]);
    case ING_X_DIV:
      return x->args[1]->op == ING_X_CONST && isnormal(1 / (float)x->args[1]->constant.f)
                 ? ing_format(e->launch, "%s * (1 / %s)", args[0], args[1])
                 : ing_format(e->launch, "ing_fast_div(%s, %s)", args[0], args[1]);
    default: return NULL;
  }
}

// For t * min(max(t * a + b, 0), 1), the part inside the clamp; else NULL. The hardware clamps for nothing, but turns
// NaN into 0, which is harmless only in this product.
static const ing_expr *hard_swish_ramp(const ing_expr *x) {
  if (x->op != ING_X_MUL || x->dtype != ING_F32 || !has_constant(x->args[1], ING_X_MIN) ||
      !has_constant(x->args[1]->args[0], ING_X_MAX)) {
    return NULL;
  }
  const ing_expr *floor = x->args[1]->args[0];
  const ing_expr *ramp = floor->args[0];
  const bool matches = x->args[1]->args[1]->constant.f == 1 && floor->args[1]->constant.f == 0 &&
                       has_constant(ramp, ING_X_ADD) && has_constant(ramp->args[0], ING_X_MUL) &&
                       ramp->args[0]->args[0] == x->args[0];
  return matches && isnormal(ramp->args[1]->constant.f * ramp->args[0]->args[1]->constant.f) ? ramp : NULL;
}

static const char *operation(const emitter *e, const ing_expr *x, const char *const *args) {
  const char *special = x->dtype == ING_I64 ? narrow_operation(e, x, args) : fast_operation(e, x, args);
  if (special) {
    return special;
  }
  const ing_expr *ramp = hard_swish_ramp(x);
  if (ramp) {
    return ing_format(e->launch, "%s * __saturatef(%s)", args[0], value_of(e, ramp)->name);
  }
  // This keeps the product from being fused with a sum, so a coordinate rounds as it does on every other device.
  if (x->op == ING_X_MUL && x->dtype == ING_F32 && value_of(e, x)->exact) {
    return ing_format(e->launch, "__fmul_rn(%s, %s)", args[0], args[1]);
  }
  return ing_format(e->launch, "ing_%s_%s(%s%s%s)", ing_expr_op_name(x->op), ing_dtype_suffix(x->args[0]->dtype),
                    args[0], x->arg_count > 1 ? ", " : "", x->arg_count > 1 ? args[1] : "");
}

bool ing_is_quantisation(const ing_expr *cast, ing_quantisation *out) {
  if (cast->op != ING_X_CAST || (cast->target != ING_I8 && cast->target != ING_U8) || cast->args[0]->dtype != ING_F32) {
    return false;
  }
  double low = cast->target == ING_I8 ? INT8_MIN : 0;
  double high = low + UINT8_MAX;
  double shift = 0;
  const ing_expr *x = cast->args[0];
  for (; x->op == ING_X_MAX || x->op == ING_X_MIN || x->op == ING_X_ADD; x = x->args[0]) {
    const double number = x->args[1]->constant.f;
    if (x->args[1]->op != ING_X_CONST || number != rint(number) || fabs(number) > UINT8_MAX) {
      return false;
    }
    const double bound = fmin(fmax(number + shift, low), high);
    low = x->op == ING_X_MAX ? bound : low;
    high = x->op == ING_X_MIN ? bound : high;
    shift += x->op == ING_X_ADD ? number : 0;
  }
  if (x->op != ING_X_ROUND) {
    return false;
  }
  *out = (ing_quantisation){x->args[0], (int)(low - shift), (int)(high - shift), (int)shift};
  return true;
}

static const char *cast(const emitter *e, const ing_expr *x, const char *operand) {
  ing_quantisation q;
  if (ing_is_quantisation(x, &q)) {
    return ing_format(e->launch, "ing_round_within(%s, %d, %d) + %d", value_of(e, q.value)->name, q.low, q.high,
                      q.shift);
  }
  return ing_format(e->launch, "ing_cast_%s_%s(%s)", ing_dtype_suffix(x->target), ing_dtype_suffix(x->args[0]->dtype),
                    operand);
}

static const char *formula(const emitter *e, const ing_expr *x) {
  ing_launch *launch = e->launch;
  const char *args[ING_MAX_RANK] = {0};
  for (int i = 0; i < x->arg_count; i++) {
    args[i] = value_of(e, x->args[i])->name;
  }
  switch (x->op) {
    case ING_X_CONST: return literal(launch, x);
    case ING_X_DIM: return ing_emit_wide_dim(launch, x->dim);
    case ING_X_INDEX: return e->leaves->indices[x->slot];
    case ING_X_ARG: return e->leaves->args[x->slot];
    case ING_X_RESULT: return e->leaves->results[x->slot];
    case ING_X_LOAD: return load(e, x, args);
    case ING_X_CAST: return cast(e, x, args[0]);
    case ING_X_BITCAST:
      return ing_format(launch, "ing_load_%s(ing_bit_cast<ing_storage_%s>(ing_store_%s(%s)))",
                        ing_dtype_suffix(x->target), ing_dtype_suffix(x->target), ing_dtype_suffix(x->source), args[0]);
    case ING_X_SELECT: return ing_format(launch, "%s ? %s : %s", args[0], args[1], args[2]);
    case ING_X_CHECK:
      ing_emit(launch, "    if ((%s < 0 || %s >= %s) && %s) %s;\n", args[0], args[0], args[1],
               e->leaves->exists ? e->leaves->exists : "true", ing_emit_fault(launch, x->slot));
      return args[0];
    default: return operation(e, x, args);
  }
}

static bool is_discontinuous(const ing_expr *x) {
  return x->dtype != ING_F32 || x->op == ING_X_FLOOR || x->op == ING_X_CEIL || x->op == ING_X_ROUND ||
         x->op == ING_X_REM || (x->op == ING_X_CAST && ing_dtype_bits(x->target) < 16);
}

static void mark_needed(const emitter *e) {
  for (int i = e->order.count - 1; i >= 0; i--) {
    const ing_expr *x = e->order.items[i];
    const value *user = &e->values[i];
    for (int a = 0; user->needed && !user->name && a < x->arg_count; a++) {
      value *operand = value_of(e, x->args[a]);
      operand->needed = true;
      operand->exact |= (user->exact || is_discontinuous(x)) && !is_quantised_activation(e, x);
    }
  }
}

void ing_emit_values_with(ing_launch *launch, const ing_task *task, const ing_leaves *leaves,
                          const ing_value_options *options, int root_count, const ing_expr *const *roots,
                          const char **out_names) {
  ing_arena *arena = launch->offer->arena;
  emitter e = {launch, task, leaves, options, ing_x_flatten(arena, root_count, roots), NULL};
  e.values = ING_NEW(arena, value, e.order.count);
  for (int i = 0; i < options->known.count; i++) {
    const int position = ing_x_position(&e.order, options->known.items[i].x);
    if (position >= 0) {
      e.values[position].name = options->known.items[i].name;
    }
  }
  for (int i = 0; i < root_count; i++) {
    value_of(&e, roots[i])->needed = true;
    value_of(&e, roots[i])->exact |= options->rounded_roots >> i & 1;
  }
  mark_needed(&e);
  for (int i = 0; i < e.order.count; i++) {
    const ing_expr *x = e.order.items[i];
    value *v = &e.values[i];
    v->range = range_of(&e, x);
    if (v->needed && !v->name) {
      const char *text = formula(&e, x);
      v->name = ing_fresh_name(launch);
      ing_emit(launch, "    const ing_%s %s = %s;\n", ing_dtype_suffix(x->dtype), v->name, text);
    }
  }
  for (int i = 0; i < root_count; i++) {
    out_names[i] = value_of(&e, roots[i])->name;
  }
}

void ing_emit_values(ing_launch *launch, const ing_task *task, const ing_leaves *leaves, int root_count,
                     const ing_expr *const *roots, const char **out_names) {
  ing_emit_values_with(launch, task, leaves, &(ing_value_options){0}, root_count, roots, out_names);
}
