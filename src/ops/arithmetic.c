// Arithmetic, comparisons and logic, element by element with broadcasting.
#include <math.h>

#include "ops/parts.h"

static ing_node *emit_broadcast(ing_op *op, ing_dtype dtype, ing_x value) {
  ing_shape shape = op->in[0]->shape;
  for (int i = 1; op->in[i]; i++) {
    shape = ing_broadcast_shapes(&shape, &op->in[i]->shape);
  }
  return ing_formula(op, dtype, &shape, value);
}

static void lower_unary(ing_op *op) { op->out[0] = ing_unary(op->def->variant, op->in[0]); }

static void lower_binary(ing_op *op) { op->out[0] = ing_binary(op->def->variant, op->in[0], op->in[1]); }

static void lower_swapped(ing_op *op) { op->out[0] = ing_binary(op->def->variant, op->in[1], op->in[0]); }

// One map a step keeps expressions shallow however many inputs there are.
static ing_node *fold_inputs(ing_op *op, ing_expr_op step) {
  ing_node *result = op->in[0];
  for (int i = 1; op->in[i]; i++) {
    result = ing_formula(op, ing_compute_type(result->dtype), NULL,
                         ing_x_binary(step, ing_read(op, result), ing_read(op, op->in[i])));
  }
  return result;
}

static void lower_fold(ing_op *op) {
  op->out[0] = op->node->inputs.count == 2 ? ing_binary(op->def->variant, op->in[0], op->in[1])
                                           : ing_cast(fold_inputs(op, op->def->variant), op->in[0]->dtype);
}

static void lower_mean(ing_op *op) {
  const ing_x sum = ing_read(op, fold_inputs(op, ING_X_ADD));
  op->out[0] = ing_formula(op, op->in[0]->dtype, NULL, ing_x_div(sum, ing_x_like(sum, op->node->inputs.count)));
}

static void lower_pow(ing_op *op) {
  ing_node *base = op->in[0];
  ing_node *power = op->in[1];
  const bool is_real = ing_dtype_is_float(base->dtype) || ing_dtype_is_float(power->dtype);
  const ing_dtype work = is_real ? ing_real_type(base->dtype) : ing_compute_type(base->dtype);
  const bool is_single = ing_dim_is(ing_shape_count(op->graph, &power->shape), 1);
  const ing_x x = ing_x_cast(ing_read(op, base), work);
  const ing_x exponent = ing_x_cast(is_single ? ing_read_flat(op, power, 0) : ing_read(op, power), work);
  op->out[0] = emit_broadcast(op, base->dtype, ing_x_power(x, exponent));
}

static void lower_mod(ing_op *op) {
  const ing_x a = ing_read(op, op->in[0]);
  const ing_x b = ing_read(op, op->in[1]);
  const bool truncates = ing_attr_int(op, "fmod", 0) || !ing_dtype_is_signed(op->in[0]->dtype);
  ing_x rest = truncates ? ing_x_binary(ING_X_REM, a, b) : ing_x_modulo(a, b);
  if (!truncates && ing_dtype_is_float(a->dtype)) {
    const ing_x size = ing_x_unary(ING_X_ABS, rest);  // a zero takes the divisor's sign too
    rest = ing_x_select(ing_x_below(b, 0), ing_x_unary(ING_X_NEG, size), size);
  }
  op->out[0] = emit_broadcast(op, op->in[0]->dtype, rest);
}

static void lower_bit_shift(ing_op *op) {
  ing_attr_required(op, "direction", ING_ATTR_STRING);
  const bool is_right = ing_attr_choice(op, "direction", ING_CHOICES("LEFT", "RIGHT"));
  op->out[0] = ing_binary(is_right ? ING_X_SHR : ING_X_SHL, op->in[0], op->in[1]);
}

static void lower_where(ing_op *op) {
  if (op->in[1]->dtype != op->in[2]->dtype) {
    ing_op_invalid(op, "the two choices are %s and %s, but must have one type", ing_dtype_name(op->in[1]->dtype),
                   ing_dtype_name(op->in[2]->dtype));
  }
  op->out[0] = emit_broadcast(op, op->in[1]->dtype,
                              ing_x_select(ing_read(op, op->in[0]), ing_read(op, op->in[1]), ing_read(op, op->in[2])));
}

static void lower_test(ing_op *op) {
  op->out[0] = emit_broadcast(op, ING_BOOL, op->def->element(op, ing_read(op, op->in[0])));
}

static ing_x is_nan(ing_op *op, ing_x x) {
  (void)op;
  return ing_x_is_nan(x);
}

static ing_x is_inf(ing_op *op, ing_x x) {
  const ing_x no = ing_x_number(op->graph, ING_BOOL, 0);
  return ing_x_or(ing_attr_int(op, "detect_positive", 1) ? ing_x_equals(x, INFINITY) : no,
                  ing_attr_int(op, "detect_negative", 1) ? ing_x_equals(x, -INFINITY) : no);
}

static ing_x logical_not(ing_op *op, ing_x x) {
  (void)op;
  return ing_x_not(x);
}

static ing_x bitwise_not(ing_op *op, ing_x x) {
  return ing_x_binary(ING_X_XOR, x, ing_x_const(op->graph, x->dtype, (ing_scalar){.i = -1}));
}

static ing_x reciprocal(ing_op *op, ing_x x) {
  (void)op;
  return ing_x_inverse(x);
}

static ing_x sign(ing_op *op, ing_x x) {
  const ing_x rest = ing_dtype_is_signed(op->in[0]->dtype) ? ing_x_select(ing_x_below(x, 0), ing_x_like(x, -1), x) : x;
  return ing_x_select(ing_x_above(x, 0), ing_x_like(x, 1), rest);
}

static ing_x error_function(ing_op *op, ing_x x) {
  return ing_x_unary(ING_X_ERF, ing_x_cast(x, ing_real_type(op->in[0]->dtype)));
}

const ing_op_def ing_arithmetic_ops[] = {
    {"Abs", 6, "n", lower_unary, ING_X_ABS},
    {"Acos", 7, "f", lower_unary, ING_X_ACOS},
    {"Acosh", 9, "f", lower_unary, ING_X_ACOSH},
    {"Add", 7, "n=", lower_binary, ING_X_ADD},
    {"And", 7, "bb", lower_binary, ING_X_AND},
    {"Asin", 7, "f", lower_unary, ING_X_ASIN},
    {"Asinh", 9, "f", lower_unary, ING_X_ASINH},
    {"Atan", 7, "f", lower_unary, ING_X_ATAN},
    {"Atanh", 9, "f", lower_unary, ING_X_ATANH},
    {"BitShift", 11, "i=", lower_bit_shift},
    {"BitwiseAnd", 18, "i=", lower_binary, ING_X_AND},
    {"BitwiseNot", 18, "i", ing_lower_elementwise, .element = bitwise_not},
    {"BitwiseOr", 18, "i=", lower_binary, ING_X_OR},
    {"BitwiseXor", 18, "i=", lower_binary, ING_X_XOR},
    {"Ceil", 6, "f", lower_unary, ING_X_CEIL},
    {"Cos", 7, "f", lower_unary, ING_X_COS},
    {"Cosh", 9, "f", lower_unary, ING_X_COSH},
    {"Div", 7, "n=", lower_binary, ING_X_DIV},
    {"Equal", 7, "a=", lower_binary, ING_X_EQ},
    {"Erf", 9, "n", ing_lower_elementwise, .element = error_function},
    {"Exp", 6, "f", lower_unary, ING_X_EXP},
    {"Expm1", 29, "f", lower_unary, ING_X_EXPM1},
    {"Floor", 6, "f", lower_unary, ING_X_FLOOR},
    {"Greater", 7, "n=", lower_swapped, ING_X_LT},
    {"GreaterOrEqual", 12, "n=", lower_swapped, ING_X_LE},
    {"IsInf", 10, "f", lower_test, .element = is_inf},
    {"IsNaN", 9, "f", lower_test, .element = is_nan},
    {"Less", 7, "n=", lower_binary, ING_X_LT},
    {"LessOrEqual", 12, "n=", lower_binary, ING_X_LE},
    {"Log1p", 29, "f", lower_unary, ING_X_LOG1P},
    {"Max", 6, "n|=*", lower_fold, ING_X_MAX},
    {"Mean", 6, "f|=*", lower_mean},
    {"Min", 6, "n|=*", lower_fold, ING_X_MIN},
    {"Mod", 10, "n=", lower_mod},
    {"Mul", 7, "n=", lower_binary, ING_X_MUL},
    {"Neg", 6, "n", lower_unary, ING_X_NEG},
    {"Not", 1, "b", lower_test, .element = logical_not},
    {"Or", 7, "bb", lower_binary, ING_X_OR},
    {"Pow", 7, "nn", lower_pow},
    {"Reciprocal", 6, "f", ing_lower_elementwise, .element = reciprocal},
    {"Round", 11, "f", lower_unary, ING_X_ROUND},
    {"Sigmoid", 6, "f", lower_unary, ING_X_SIGMOID},
    {"Sign", 9, "n", ing_lower_elementwise, .element = sign},
    {"Sin", 7, "f", lower_unary, ING_X_SIN},
    {"Sinh", 9, "f", lower_unary, ING_X_SINH},
    {"Sqrt", 6, "f", lower_unary, ING_X_SQRT},
    {"Sub", 7, "n=", lower_binary, ING_X_SUB},
    {"Sum", 6, "n|=*", lower_fold, ING_X_ADD},
    {"Tan", 7, "f", lower_unary, ING_X_TAN},
    {"Tanh", 6, "f", lower_unary, ING_X_TANH},
    {"Where", 9, "baa", lower_where},
    {"Xor", 7, "bb", lower_binary, ING_X_XOR},
    {0},
};
