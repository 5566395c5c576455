// Scalar expressions: what a map computes for one element. They are interned, so equal ones are the same pointer,
// and constructors fold constants and keep integer arithmetic on dimensions symbolic.
//
// An expression's dtype is always a compute type (see ing_compute_type); truth values are ING_I32 0 or 1. Operands of
// one operation have one dtype. What each operation means is defined once, in ir/scalar.h.
#pragma once

#include "base/dtype.h"
#include "ir/dim.h"

// X(enumerator, name, operands, domain). The domain is ANY, FLOAT or INT; TEST takes any type and gives a truth value.
// clang-format off
#define ING_SCALAR_OPS(X)                                                                                           \
  X(NEG, neg, 1, ANY) X(ABS, abs, 1, ANY) X(FLOOR, floor, 1, FLOAT) X(CEIL, ceil, 1, FLOAT)                         \
  X(ROUND, round, 1, FLOAT) /* ties to even */                                                                      \
  X(SQRT, sqrt, 1, FLOAT) X(EXP, exp, 1, FLOAT) X(EXPM1, expm1, 1, FLOAT) X(LOG, log, 1, FLOAT)                     \
  X(LOG1P, log1p, 1, FLOAT) X(SIN, sin, 1, FLOAT) X(COS, cos, 1, FLOAT) X(TAN, tan, 1, FLOAT)                       \
  X(ASIN, asin, 1, FLOAT) X(ACOS, acos, 1, FLOAT) X(ATAN, atan, 1, FLOAT) X(SINH, sinh, 1, FLOAT)                   \
  X(COSH, cosh, 1, FLOAT) X(TANH, tanh, 1, FLOAT) X(ASINH, asinh, 1, FLOAT) X(ACOSH, acosh, 1, FLOAT)               \
  X(ATANH, atanh, 1, FLOAT) X(ERF, erf, 1, FLOAT) X(SIGMOID, sigmoid, 1, FLOAT) X(SILU, silu, 1, FLOAT)             \
  X(GELU, gelu, 1, FLOAT) /* the exact one, by erf */                                                               \
  X(ADD, add, 2, ANY) X(SUB, sub, 2, ANY) X(MUL, mul, 2, ANY) /* integers wrap */                                   \
  X(DIV, div, 2, ANY) X(REM, rem, 2, ANY)                     /* as in C; an integer over 0 gives 0 */              \
  X(POW, pow, 2, ANY) X(MIN, min, 2, ANY) X(MAX, max, 2, ANY) /* NaN in, NaN out */                                 \
  X(AND, and, 2, INT) X(OR, or, 2, INT) X(XOR, xor, 2, INT) X(SHL, shl, 2, INT) X(SHR, shr, 2, INT)                 \
  X(EQ, eq, 2, TEST) X(LT, lt, 2, TEST) X(LE, le, 2, TEST)
// clang-format on

typedef enum ing_expr_op {
  ING_X_CONST,    // `constant`
  ING_X_DIM,      // `dim`, as ING_I64
  ING_X_INDEX,    // the position along axis `slot`, as ING_I64
  ING_X_ARG,      // input `slot` at this position
  ING_X_LOAD,     // input `slot` at the ING_I64 indices in `args`, one an axis; 0 where any is out of range
  ING_X_RESULT,   // a result of the enclosing primitive at this position: a score, a product, or reduction `slot`
  ING_X_CAST,     // args[0] rounded or wrapped to `target`, held in its compute type
  ING_X_BITCAST,  // the bits of args[0], stored as `source`, read as `target`
  ING_X_SELECT,   // args[0] ? args[1] : args[2]; both sides may be evaluated
  ING_X_CHECK,    // args[0], an ING_I64; raises fault `slot` unless 0 <= args[0] < args[1]
#define ING_ENUMERATE(upper, lower, operands, domain) ING_X_##upper,
  ING_SCALAR_OPS(ING_ENUMERATE)
#undef ING_ENUMERATE
      ING_X_COUNT
} ing_expr_op;

typedef union ing_scalar {
  double f;   // ING_F32 (exactly representable) and ING_F64
  int64_t i;  // ING_I32, ING_I64, and the bits of ING_U64
} ing_scalar;

typedef struct ing_expr {
  ing_graph *graph;
  int id;  // dense within the graph; higher than the ids of its operands
  ing_expr_op op;
  ing_dtype dtype;
  ing_dtype source, target;
  int slot;
  ing_scalar constant;
  ing_dim dim;
  int arg_count;
  const struct ing_expr *const *args;
  uint64_t ops;  // a bit for each operation in it; see ing_x_has
  int size;      // of its tree, with shared parts counted each time; saturates
} ing_expr;

static inline bool ing_x_has(const ing_expr *x, ing_expr_op op) { return (x->ops >> op) & 1; }
// Whether it is made of constants and dimensions alone, and so is the same at every position.
bool ing_x_is_uniform(const ing_expr *x);
bool ing_x_is(const ing_expr *x, double value);  // whether it is that constant

// A dtype given to a constructor may be any type: the expression gets its compute type.
const ing_expr *ing_x_number(ing_graph *graph, ing_dtype dtype, double value);
const ing_expr *ing_x_const(ing_graph *graph, ing_dtype dtype, ing_scalar value);
const ing_expr *ing_x_int(ing_graph *graph, int64_t value);      // ING_I64
const ing_expr *ing_x_like(const ing_expr *like, double value);  // a constant of the same type
const ing_expr *ing_x_dim(ing_dim dim);
const ing_expr *ing_x_index(ing_graph *graph, int axis);
const ing_expr *ing_x_arg(ing_graph *graph, int slot, ing_dtype dtype);
const ing_expr *ing_x_load(ing_graph *graph, int slot, ing_dtype dtype, int rank, const ing_expr *const *indices);
const ing_expr *ing_x_result(ing_graph *graph, int slot, ing_dtype dtype);
// Floats go to integers toward zero, saturating (NaN gives 0); to ING_BOOL is x != 0; to narrow floats is to nearest
// even, and past the range gives infinity, or NaN in a type without one (clamp first to saturate).
const ing_expr *ing_x_cast(const ing_expr *x, ing_dtype target);
const ing_expr *ing_x_bitcast(const ing_expr *x, ing_dtype source, ing_dtype target);
const ing_expr *ing_x_select(const ing_expr *condition, const ing_expr *yes, const ing_expr *no);
const ing_expr *ing_x_check(const ing_expr *index, const ing_expr *bound, int fault);
const ing_expr *ing_x_unary(ing_expr_op op, const ing_expr *x);
const ing_expr *ing_x_binary(ing_expr_op op, const ing_expr *a, const ing_expr *b);
// ING_X_POW, or for the common constant exponents something cheaper, with the same infinities, NaNs and zeros.
const ing_expr *ing_x_power(const ing_expr *x, const ing_expr *exponent);

static inline const ing_expr *ing_x_add(const ing_expr *a, const ing_expr *b) { return ing_x_binary(ING_X_ADD, a, b); }
static inline const ing_expr *ing_x_sub(const ing_expr *a, const ing_expr *b) { return ing_x_binary(ING_X_SUB, a, b); }
static inline const ing_expr *ing_x_mul(const ing_expr *a, const ing_expr *b) { return ing_x_binary(ING_X_MUL, a, b); }
static inline const ing_expr *ing_x_div(const ing_expr *a, const ing_expr *b) { return ing_x_binary(ING_X_DIV, a, b); }
static inline const ing_expr *ing_x_min(const ing_expr *a, const ing_expr *b) { return ing_x_binary(ING_X_MIN, a, b); }
static inline const ing_expr *ing_x_max(const ing_expr *a, const ing_expr *b) { return ing_x_binary(ING_X_MAX, a, b); }
static inline const ing_expr *ing_x_lt(const ing_expr *a, const ing_expr *b) { return ing_x_binary(ING_X_LT, a, b); }
static inline const ing_expr *ing_x_eq(const ing_expr *a, const ing_expr *b) { return ing_x_binary(ING_X_EQ, a, b); }

// The same operation on other operands.
const ing_expr *ing_x_with_args(const ing_expr *x, const ing_expr *const *args);

// Rebuilds bottom-up, visiting each distinct subexpression once. `rewrite` sees it with its operands already
// rewritten, and returns it or its replacement.
const ing_expr *ing_x_rewrite(const ing_expr *root, const ing_expr *(*rewrite)(void *state, const ing_expr *x),
                              void *state);

// The distinct subexpressions of some roots, operands first, in an order that depends on structure alone.
typedef ING_LIST(const ing_expr *) ing_expr_list;
ing_expr_list ing_x_flatten(ing_arena *arena, int root_count, const ing_expr *const *roots);
int ing_x_position(const ing_expr_list *list, const ing_expr *x);  // -1 if it is not there

// An integer expression of constants and dimensions as a dimension, by a computed symbol if need be; else NULL.
ing_dim ing_x_to_dim(const ing_expr *x);
// The dimension itself, or a computed symbol in its place if further arithmetic on it might grow past the limits.
// Only its range is then known, so nothing else can be proved of it.
ing_dim ing_dim_abbreviate(ing_dim dim);
// Evaluates an expression of constants and dimensions. Allocates nothing, from any thread.
ing_scalar ing_x_eval(const ing_expr *x, const int64_t *symbols);

const char *ing_expr_op_name(ing_expr_op op);
void ing_x_print(ing_text *text, const ing_expr *x);
