// Reductions and running totals along axes.
#include <math.h>

#include "ops/parts.h"

ing_node *ing_sum_of(ing_op *op, const ing_node *like, ing_x value, uint32_t axes) {
  return ing_reduce(ING_REDUCE_SUM, ing_formula(op, value->dtype, &like->shape, value), axes);
}

ing_node *ing_mean(ing_op *op, ing_node *x, uint32_t axes) {
  ing_dim count = ing_op_dim(op, 1);
  for (int k = 0; k < x->shape.rank; k++) {
    count = axes >> k & 1 ? ing_dim_mul(count, x->shape.dims[k]) : count;
  }
  ing_node *sum = ing_reduce(ING_REDUCE_SUM, ing_widen(x), axes);
  return ing_formula(op, sum->dtype, &sum->shape, ing_x_div(ing_read(op, sum), ing_x_extent(count, sum->dtype)));
}

static ing_node *scan_axis(ing_reducer reducer, ing_node *x, int axis) {
  const int last = x->shape.rank - 1;
  return ing_move_axis(ing_scan(reducer, ing_move_axis(x, axis, last)), last, axis);
}

// An infinite maximum is no use as the offset that keeps exponentials in range.
static ing_x finite_or_zero(ing_x x) { return ing_x_or_else(ing_x_below(ing_x_unary(ING_X_ABS, x), INFINITY), x, 0); }

static ing_node *apply(ing_op *op, ing_expr_op function, ing_node *x) {
  return ing_formula(op, ing_real_type(x->dtype), NULL,
                     ing_x_unary(function, ing_x_cast(ing_read(op, x), ing_real_type(x->dtype))));
}

static ing_node *log_sum_exp(ing_op *op, ing_node *x, uint32_t axes) {
  x = ing_cast(x, ing_real_type(x->dtype));
  const ing_x offset = finite_or_zero(ing_read(op, ing_reduce(ING_REDUCE_MAX, x, axes)));
  ing_node *sum = ing_sum_of(op, x, ing_x_unary(ING_X_EXP, ing_x_sub(ing_read(op, x), offset)), axes);
  return ing_formula(op, x->dtype, NULL, ing_x_add(ing_x_unary(ING_X_LOG, ing_read(op, sum)), offset));
}

// The maximum of nothing must be the type's own lowest value, not the compute type's, and likewise the minimum.
static ing_node *extreme(ing_op *op, ing_reducer reducer, ing_node *x, uint32_t axes) {
  ing_node *y = ing_reduce(reducer, x, axes);
  const ing_dim count = ing_shape_count(op->graph, &x->shape);
  if (ing_dtype_is_float(x->dtype) || ing_compute_type(x->dtype) == x->dtype || ing_dim_lower(count) > 0) {
    return y;
  }
  const double beyond = reducer == ING_REDUCE_MIN ? INFINITY : x->dtype == ING_BOOL ? 0 : -INFINITY;
  const ing_x bound = ing_x_cast(ing_x_number(op->graph, ING_F64, beyond), x->dtype);
  return ing_formula(op, x->dtype, &y->shape, ing_x_select(ing_x_equals(ing_x_dim(count), 0), bound, ing_read(op, y)));
}

typedef enum reduction { SUM, PRODUCT, MAX, MIN, MEAN, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP } reduction;

static ing_node *reduce(ing_op *op, reduction kind, ing_node *x, uint32_t axes) {
  const ing_x value = ing_read(op, x);
  switch (kind) {
    case SUM: return ing_reduce(ING_REDUCE_SUM, x, axes);
    case PRODUCT: return ing_reduce(ING_REDUCE_PRODUCT, x, axes);
    case MAX: return extreme(op, ING_REDUCE_MAX, x, axes);
    case MIN: return extreme(op, ING_REDUCE_MIN, x, axes);
    case MEAN: return ing_mean(op, x->dtype == ING_I32 ? ing_cast(x, ING_I64) : x, axes);
    case L1: return ing_sum_of(op, x, ing_x_unary(ING_X_ABS, value), axes);
    case L2:
      return apply(op, ING_X_SQRT, ing_sum_of(op, x, ing_x_square(ing_x_cast(value, ing_real_type(x->dtype))), axes));
    case SUM_SQUARE: return ing_sum_of(op, x, ing_x_square(value), axes);
    case LOG_SUM: return apply(op, ING_X_LOG, ing_reduce(ING_REDUCE_SUM, ing_widen(x), axes));
    default: return log_sum_exp(op, x, axes);
  }
}

static ing_node *drop_unless_kept(ing_op *op, ing_node *y, uint32_t axes) {
  return ing_attr_int(op, "keepdims", 1) ? y : ing_squeeze(y, axes);
}

static void lower_reduce(ing_op *op) {
  ing_node *x = op->in[0];
  if (x->dtype == ING_STRING) {
    ing_op_invalid(op, "strings cannot be reduced");
  }
  uint32_t axes = ing_op_axis_set(op, ing_op_ints(op, "axes", 1), x->shape.rank);
  if (axes == 0 && !ing_attr_int(op, "noop_with_empty_axes", 0)) {
    axes = ing_axis_range(0, x->shape.rank);
  }
  op->out[0] = drop_unless_kept(op, ing_cast(reduce(op, op->def->variant, x, axes), x->dtype), axes);
}

static void lower_arg_extreme(ing_op *op) {
  ing_node *x = op->in[0];
  const int axis = ing_attr_axis(op, 0, x->shape.rank);
  const bool wants_last = ing_attr_int(op, "select_last_index", 0);
  ing_node *y = ing_reduce(op->def->variant, wants_last ? ing_reverse(x, axis) : x, 1U << axis);
  if (wants_last) {
    y = ing_formula(op, ING_I64, &y->shape,
                    ing_x_sub(ing_x_dim(ing_dim_addi(x->shape.dims[axis], -1)), ing_read(op, y)));
  }
  op->out[0] = drop_unless_kept(op, y, 1U << axis);
}

// Element i of the result is element i - distance of x, or `fill` where there is none.
static ing_node *shift(ing_op *op, ing_node *x, int axis, int64_t distance, double fill) {
  ing_node *longer = ing_pad_axis(x, axis, ing_op_dim(op, distance), ing_op_dim(op, 0), fill);
  return ing_slice(longer, axis, ing_op_dim(op, 0), x->shape.dims[axis], 1);
}

static void lower_running_total(ing_op *op) {
  ing_node *x = op->in[0];
  const int axis = ing_op_axis(op, ing_op_int(op, 1), x->shape.rank);
  const bool backwards = ing_attr_int(op, "reverse", 0);
  x = backwards ? ing_reverse(x, axis) : x;
  if (ing_attr_int(op, "exclusive", 0)) {
    x = shift(op, x, axis, 1, op->def->variant == ING_REDUCE_PRODUCT);
  }
  x = scan_axis(op->def->variant, x, axis);
  op->out[0] = backwards ? ing_reverse(x, axis) : x;
}

// No one offset keeps every prefix in range, so prefixes are joined in pairs, doubling their length each step.
static void lower_log_cum_sum_exp(ing_op *op) {
  ing_node *y = ing_widen(op->in[0]);
  const int axis = ing_attr_axis(op, 0, y->shape.rank);
  const int64_t bound = ing_dim_upper(y->shape.dims[axis]);
  const int64_t length = bound <= INT32_MAX ? bound : ing_op_extent(op, 0, axis);
  for (int64_t done = 1; done < length && done <= INT64_MAX / 2; done *= 2) {
    const ing_x a = ing_read(op, y);
    const ing_x b = ing_read(op, shift(op, y, axis, done, -INFINITY));
    const ing_x gap = ing_x_sub(ing_x_min(a, b), ing_x_max(a, b));
    const ing_x extra = ing_x_unary(ING_X_LOG1P, ing_x_unary(ING_X_EXP, ing_x_or_else(ing_x_eq(gap, gap), gap, 0)));
    y = ing_formula(op, y->dtype, &y->shape, ing_x_add(ing_x_max(a, b), extra));
  }
  op->out[0] = ing_cast(y, op->in[0]->dtype);
}

const ing_op_def ing_reduce_ops[] = {
    {"ArgMax", 1, "n", lower_arg_extreme, ING_REDUCE_ARGMAX},
    {"ArgMin", 1, "n", lower_arg_extreme, ING_REDUCE_ARGMIN},
    {"CumProd", 26, "ni", lower_running_total, ING_REDUCE_PRODUCT},
    {"CumSum", 11, "ni", lower_running_total, ING_REDUCE_SUM},
    {"LogCumSumExp", 29, "f", lower_log_cum_sum_exp},
    {"ReduceL1", 1, "n|i", lower_reduce, L1},
    {"ReduceL2", 1, "n|i", lower_reduce, L2},
    {"ReduceLogSum", 1, "n|i", lower_reduce, LOG_SUM},
    {"ReduceLogSumExp", 1, "n|i", lower_reduce, LOG_SUM_EXP},
    {"ReduceMax", 1, "a|i", lower_reduce, MAX},
    {"ReduceMean", 1, "n|i", lower_reduce, MEAN},
    {"ReduceMin", 1, "a|i", lower_reduce, MIN},
    {"ReduceProd", 1, "n|i", lower_reduce, PRODUCT},
    {"ReduceSum", 1, "n|i", lower_reduce, SUM},
    {"ReduceSumSquare", 1, "n|i", lower_reduce, SUM_SQUARE},
    {0},
};
