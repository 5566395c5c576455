// Interval analysis of expressions. A range holds every value that is not NaN.
#pragma once

#include "ir/expr.h"

typedef struct ing_range {
  double lower, upper;  // may be infinite
} ing_range;

// For a cast to ING_F8E4M3 that cannot overflow: what it would be the saturating conversion of. Else NULL.
const ing_expr *ing_x_saturated(const ing_expr *cast);

ing_range ing_range_of_type(ing_dtype dtype);
double ing_range_magnitude(ing_range range);

// `leaf` gives the range of each ING_X_INDEX, ING_X_ARG, ING_X_LOAD and ING_X_RESULT; NULL allows any value.
ing_range ing_x_range(const ing_expr *x, ing_range (*leaf)(void *state, const ing_expr *x), void *state);
