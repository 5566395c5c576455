// Writes a map as a formula over tensors: ing_read and ing_read_at make expressions that stand for their elements,
// and ing_formula makes the node. Within one operator, an expression can be used in any number of maps.
#pragma once

#include "ops/op.h"

typedef const ing_expr *ing_x;

ing_x ing_read(ing_op *op, ing_node *x);                            // at the map's position, broadcast
ing_x ing_read_at(ing_op *op, ing_node *x, const ing_x *position);  // 0 outside x
ing_x ing_read_flat(ing_op *op, ing_node *x, int64_t index);        // row-major; its value, if that is known
ing_x ing_read_index(ing_op *op, ing_node *x);                      // like ing_read, as ING_I64
ing_x ing_read_input(ing_op *op, int input, ing_x otherwise);       // of one element, in the type of `otherwise`
// With a NULL shape, the map has the broadcast shape of what it reads by ing_read.
ing_node *ing_formula(ing_op *op, ing_dtype dtype, const ing_shape *shape, ing_x value);
ing_dim ing_formula_size(ing_op *op, ing_x value, int64_t min, int64_t max);  // see ing_size

// The position of the element that a map is computing, and room to change it into another.
typedef struct ing_position {
  ing_x at[ING_MAX_RANK];
} ing_position;

ing_position ing_here(ing_op *op);
// Counts a negative index from the end, and makes the run fail if it is out of range.
ing_x ing_checked_index(ing_op *op, ing_x index, ing_dim extent);
ing_x ing_ravel(ing_op *op, int rank, const ing_x *position, const ing_dim *extents);
void ing_unravel(ing_x flat, int rank, const ing_dim *extents, ing_x *out_position);

// The compute type of a float, and ING_F64 for integers.
static inline ing_dtype ing_real_type(ing_dtype dtype) {
  return ing_dtype_is_float(dtype) ? ing_compute_type(dtype) : ING_F64;
}

static inline ing_x ing_x_addn(ing_x x, double n) { return n == 0 ? x : ing_x_add(x, ing_x_like(x, n)); }
static inline ing_x ing_x_muln(ing_x x, double n) { return n == 1 ? x : ing_x_mul(x, ing_x_like(x, n)); }
static inline ing_x ing_x_from(double n, ing_x x) { return ing_x_sub(ing_x_like(x, n), x); }  // n - x
static inline ing_x ing_x_inverse(ing_x x) { return ing_x_div(ing_x_like(x, 1), x); }
static inline ing_x ing_x_square(ing_x x) { return ing_x_mul(x, x); }
static inline ing_x ing_x_le(ing_x a, ing_x b) { return ing_x_binary(ING_X_LE, a, b); }
static inline ing_x ing_x_and(ing_x a, ing_x b) { return ing_x_binary(ING_X_AND, a, b); }
static inline ing_x ing_x_or(ing_x a, ing_x b) { return ing_x_binary(ING_X_OR, a, b); }
static inline ing_x ing_x_equals(ing_x x, double n) { return ing_x_eq(x, ing_x_like(x, n)); }
static inline ing_x ing_x_not(ing_x x) { return ing_x_equals(x, 0); }
static inline ing_x ing_x_below(ing_x x, double n) { return ing_x_lt(x, ing_x_like(x, n)); }
static inline ing_x ing_x_above(ing_x x, double n) { return ing_x_lt(ing_x_like(x, n), x); }
static inline ing_x ing_x_is_nan(ing_x x) { return ing_x_not(ing_x_eq(x, x)); }
static inline ing_x ing_x_at_least(ing_x x, double n) { return ing_x_max(x, ing_x_like(x, n)); }
static inline ing_x ing_x_at_most(ing_x x, double n) { return ing_x_min(x, ing_x_like(x, n)); }
static inline ing_x ing_x_clamp(ing_x x, double low, double high) {
  return ing_x_at_most(ing_x_at_least(x, low), high);
}
static inline ing_x ing_x_or_else(ing_x condition, ing_x x, double n) {
  return ing_x_select(condition, x, ing_x_like(x, n));
}
static inline ing_x ing_x_extent(ing_dim extent, ing_dtype dtype) { return ing_x_cast(ing_x_dim(extent), dtype); }
static inline ing_x ing_x_inside(ing_x index, ing_dim extent) {
  return ing_x_and(ing_x_above(index, -1), ing_x_lt(index, ing_x_dim(extent)));
}
static inline ing_x ing_x_nearest_inside(ing_x index, ing_dim extent) {
  return ing_x_min(ing_x_at_least(index, 0), ing_x_dim(ing_dim_addi(extent, -1)));
}
static inline ing_x ing_x_from_end(ing_x index, ing_dim extent) {
  return ing_x_select(ing_x_below(index, 0), ing_x_add(index, ing_x_dim(extent)), index);
}

ing_x ing_x_modulo(ing_x a, ing_x b);            // with the sign of b
ing_x ing_x_saturate(ing_x x, ing_dtype dtype);  // a float, clamped to the finite range; rounded for an integer type
