// Recognises and writes the expressions that quantise and dequantise.
#include "passes/quantized.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/scalar.h"

bool ing_is_byte(ing_dtype dtype) { return dtype == ING_I8 || dtype == ING_U8; }

bool ing_is_code(ing_dtype dtype) { return ing_is_byte(dtype) || dtype == ING_F8E4M3; }

ing_range ing_range_of_code(ing_dtype dtype) {
  return dtype == ING_F8E4M3 ? (ing_range){-ING_F8E4M3_LARGEST, ING_F8E4M3_LARGEST} : ing_range_of_type(dtype);
}

static bool is_float_cast(const ing_expr *x) {
  return x->op == ING_X_CAST && ing_dtype_is_float(x->target) && ing_dtype_bits(x->target) >= 16;
}

static bool has_part(const ing_expr *x, const ing_expr *read) {
  return ing_replace_part(x, read, ing_x_like(read, 0)) != x;
}

// Padding and the bounds on sums both take a zero point to be one of the codes.
static bool is_code_of(ing_dtype stored, const ing_node *map, const ing_expr *zero) {
  if (zero->op == ING_X_ARG) return map->inputs[zero->slot]->dtype == stored;
  return ing_x_cast(zero, stored) == zero;
}

bool ing_match_dequantizer(const ing_node *map, ing_dequantizer *out) {
  if (map->prim != ING_MAP || ing_x_has(map->expr, ING_X_LOAD) || ing_x_has(map->expr, ING_X_INDEX)) return false;
  const ing_expr *x = is_float_cast(map->expr) ? map->expr->args[0] : map->expr;
  *out = (ing_dequantizer){.zero = ing_x_number(map->graph, ING_I32, 0)};
  if (x->op == ING_X_MUL && x->dtype == ING_F32) {
    out->scale = x->args[1];
    x = x->args[0];
  } else if (ing_dtype_is_float(map->dtype)) {
    out->scale = ing_x_number(map->graph, ING_F32, 1);
    x = map->expr;
  }
  if (x->op == ING_X_ARG && map->inputs[x->slot]->dtype == ING_F8E4M3) {
    out->slot = x->slot;
    return out->scale && !has_part(out->scale, x);
  }
  if (out->scale) {
    if (x->op != ING_X_CAST || x->target != ING_F32) return false;
    x = x->args[0];
  }
  if (x->op == ING_X_SUB) {
    out->zero = x->args[1];
    x = x->args[0];
  }
  if (x->op != ING_X_ARG || x->dtype != ING_I32) return false;
  out->slot = x->slot;
  const ing_dtype stored = map->inputs[x->slot]->dtype;
  return stored != ING_BOOL && ing_dtype_bits(stored) <= 8 && is_code_of(stored, map, out->zero) &&
         !has_part(out->zero, x) && !(out->scale && has_part(out->scale, x));
}

static bool has_whole_operand(const ing_expr *x, ing_expr_op op) {
  return x->op == op && x->args[1]->op == ING_X_CONST && x->args[1]->constant.f == floor(x->args[1]->constant.f);
}

// Only a cast that saturates is one: any other gives NaN past the range.
static bool match_float8_quantizer(const ing_expr *cast, ing_quantizer *out) {
  *out = (ing_quantizer){ING_F8E4M3, ing_x_saturated(cast), 0, -ING_F8E4M3_LARGEST, ING_F8E4M3_LARGEST};
  return out->value != NULL;
}

bool ing_match_quantizer(const ing_expr *x, ing_quantizer *out) {
  if (x->op == ING_X_CAST && x->target == ING_F8E4M3) return match_float8_quantizer(x, out);
  if (x->op != ING_X_CAST || !ing_is_byte(x->target)) return false;
  const ing_range limits = ing_range_of_type(x->target);
  const ing_expr *from = x->args[0];
  // Signed bytes that were moved into the unsigned range.
  if (x->target == ING_U8 && from->dtype == ING_I32 && from->op == ING_X_ADD && ing_x_is(from->args[1], 128) &&
      from->args[0]->target == ING_I8 && ing_match_quantizer(from->args[0], out)) {
    *out = (ing_quantizer){ING_U8, out->value, out->zero + 128, out->lowest + 128, out->highest + 128};
    return true;
  }
  if (from->dtype != ING_F32) return false;
  *out = (ing_quantizer){x->target, NULL, 0, limits.lower, limits.upper};
  for (; has_whole_operand(from, ING_X_MIN) || has_whole_operand(from, ING_X_MAX); from = from->args[0]) {
    const double bound = fmin(fmax(from->args[1]->constant.f, out->lowest), out->highest);
    *(from->op == ING_X_MIN ? &out->highest : &out->lowest) = bound;
  }
  if (has_whole_operand(from, ING_X_ADD)) {
    out->zero = from->args[1]->constant.f;
    from = from->args[0];
  }
  out->value = from->op == ING_X_ROUND ? from->args[0] : NULL;
  return out->value != NULL;
}

// A cast to an integer saturates, so bounds at the type's own limits are left out.
const ing_expr *ing_quantizer_expr(const ing_quantizer *q) {
  const bool is_whole = ing_is_byte(q->dtype);
  const ing_range limits = is_whole ? ing_range_of_type(q->dtype) : (ing_range){-INFINITY, INFINITY};
  const ing_expr *x = is_whole ? ing_x_unary(ING_X_ROUND, q->value) : q->value;
  if (q->zero != 0) x = ing_x_add(x, ing_x_like(x, q->zero));
  if (q->lowest > limits.lower) x = ing_x_max(x, ing_x_like(x, q->lowest));
  if (q->highest < limits.upper) x = ing_x_min(x, ing_x_like(x, q->highest));
  return ing_x_cast(x, q->dtype);
}

static double find_scale(const ing_pass_options *options, const char *name) {
  const double *scale = ing_find_name(options->scales, name);
  return scale ? *scale : 0;
}

ing_channel_scales ing_find_channel_scales(const ing_pass_options *options, const char *tensor, ing_dim channels) {
  ing_graph *graph = ing_dim_graph(channels);
  const double most_excess = 0x1p16;
  ing_arena *arena = graph->arena;
  ing_channel_scales scales = {tensor ? ing_arena_format(arena, "%s[*]", tensor) : NULL};
  scales.common = scales.largest = tensor ? find_scale(options, scales.name) : 0;
  if (scales.common == 0) return scales;
  float *excess = ING_NEW(arena, float, ing_dim_value(channels));
  for (int64_t c = 0; c < ing_dim_value(channels); c++) {
    const double scale = find_scale(options, ing_arena_format(arena, "%s[%" PRId64 "]", tensor, c));
    excess[c] = (float)fmin(fmax(scale / scales.common, 1), most_excess);
    scales.largest = fmax(scales.largest, scale);
  }
  scales.excess = ing_constant(graph, ING_F32, &(ing_shape){1, {channels}}, excess);
  return scales;
}

ing_node *ing_times_factors(ing_node *x, ing_node *factors) {
  const ing_expr *product = ing_x_mul(ing_x_arg(x->graph, 0, x->dtype), ing_x_arg(x->graph, 1, ING_F32));
  return ing_map(x->dtype, &x->shape, product, 2, (ing_node *[]){x, factors});
}

const ing_node *ing_same_rows(const ing_node *x) {
  if (!ing_only_reshapes(x)) return NULL;
  const ing_shape *source = &x->inputs[0]->shape;
  return source->rank > 0 && source->dims[source->rank - 1] == x->shape.dims[x->shape.rank - 1] ? x->inputs[0] : NULL;
}

uint32_t ing_depth_axes(const ing_node *layer) { return layer->prim == ING_MATMUL ? 1 : (1U << layer->shape.rank) - 2; }
