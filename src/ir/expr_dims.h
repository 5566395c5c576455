// Between expressions and dimensions, for the constructors of expressions.
#pragma once

#include "ir/expr.h"

ing_dim ing_x_as_dim(const ing_expr *x);  // NULL unless x is an integer constant or a dimension
// The result of an operation as a dimension, where its operands are dimensions and a dimension can state it; or NULL.
ing_dim ing_x_fold_dims(const ing_expr *x);
bool ing_dim_is_long(ing_dim dim);  // so that ing_dim_abbreviate replaces it
