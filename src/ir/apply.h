// Scalar operations and conversions over arrays of ing_scalar: the host's one bridge to ir/scalar.h.
#pragma once

#include "ir/expr.h"

// Applies a cast, a bit cast, a selection or an entry of ING_SCALAR_OPS to `count` sets of operands.
void ing_apply(const ing_expr *x, const ing_scalar *const *args, ing_scalar *out, int64_t count);
// An entry of ING_SCALAR_OPS, in a compute type. `b` is ignored by operations of one operand.
void ing_apply_op(ing_expr_op op, ing_dtype dtype, const ing_scalar *a, const ing_scalar *b, ing_scalar *out,
                  int64_t count);

// `data` need not be aligned; `stride` is in elements.
void ing_read_elements(ing_dtype dtype, const void *data, int64_t stride, ing_scalar *out, int64_t count);
void ing_write_elements(ing_dtype dtype, void *data, const ing_scalar *values, int64_t count);

ing_scalar ing_lowest_value(ing_dtype dtype);  // of a type's range; -infinity for every floating-point type
ing_scalar ing_highest_value(ing_dtype dtype);
