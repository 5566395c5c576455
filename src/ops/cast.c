// Conversions between element types.
#include <math.h>

#include "ops/parts.h"

// The nearest power of two in some direction, by the bits of a double, in which no float is subnormal.
static ing_x to_power_of_two(ing_op *op, ing_x x, bool saturate) {
  enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023, E8M0_BIAS = 127, E8M0_NAN = 255 };
  static const int64_t nudges[] = {(1LL << MANTISSA_BITS) - 1, 0, 1LL << (MANTISSA_BITS - 1)};
  const int mode = ing_attr_choice(op, "round_mode", ING_CHOICES("up", "down", "nearest"));
  const ing_x size = ing_x_unary(ING_X_ABS, ing_x_cast(x, ING_F64));
  const ing_x bits = ing_x_add(ing_x_bitcast(size, ING_F64, ING_I64), ing_x_int(op->graph, nudges[mode]));
  const ing_x exponent = ing_x_binary(ING_X_SHR, bits, ing_x_int(op->graph, MANTISSA_BITS));
  const ing_x code =
      ing_x_clamp(ing_x_addn(exponent, E8M0_BIAS - EXPONENT_BIAS), 0, saturate ? E8M0_NAN - 1 : E8M0_NAN);
  return ing_x_bitcast(ing_x_cast(ing_x_or_else(ing_x_eq(size, size), code, E8M0_NAN), ING_U8), ING_U8, ING_F8E8M0);
}

static ing_node *convert(ing_op *op, ing_node *x, ing_dtype dtype) {
  if (x->dtype == dtype) {
    return x;
  }
  if (x->dtype == ING_STRING || dtype == ING_STRING) {
    ing_op_unsupported(op, "convert the text before it enters the model", "it casts to or from strings");
  }
  const bool saturate = ing_attr_int(op, "saturate", 1);
  if (dtype == ING_F8E8M0) {
    return ing_formula(op, dtype, &x->shape, to_power_of_two(op, ing_read(op, x), saturate));
  }
  if (saturate && ing_dtype_is_float(dtype) && ing_dtype_bits(dtype) == 8) {
    return ing_formula(op, dtype, &x->shape,
                       ing_x_saturate(ing_x_cast(ing_read(op, x), ing_real_type(x->dtype)), dtype));
  }
  // Out of range the result is undefined. For the narrowest integers, ONNX's reference gives 0.
  if (ing_dtype_is_float(x->dtype) && !ing_dtype_is_float(dtype) && ing_dtype_bits(dtype) < 8) {
    const ing_x whole = ing_x_cast(ing_read(op, x), ING_I32);
    return ing_formula(op, dtype, &x->shape, ing_x_or_else(ing_x_eq(ing_x_cast(whole, dtype), whole), whole, 0));
  }
  return ing_cast(x, dtype);
}

static void lower_cast(ing_op *op) {
  const bool to_string = ing_attr_int(op, "to", 0) == ING_STRING;
  op->out[0] = convert(op, op->in[0], to_string ? ING_STRING : ing_attr_dtype(op, "to", ING_NO_TYPE));
}

static void lower_cast_like(ing_op *op) { op->out[0] = convert(op, op->in[0], op->in[1]->dtype); }

static void lower_bit_cast(ing_op *op) {
  ing_node *x = op->in[0];
  const ing_dtype dtype = ing_attr_dtype(op, "to", ING_NO_TYPE);
  if (x->dtype == ING_STRING || ing_dtype_bits(x->dtype) != ing_dtype_bits(dtype)) {
    ing_op_invalid(op, "%s cannot be read as %s", ing_dtype_name(x->dtype), ing_dtype_name(dtype));
  }
  op->out[0] = ing_formula(op, dtype, &x->shape, ing_x_bitcast(ing_read(op, x), x->dtype, dtype));
}

const ing_op_def ing_cast_ops[] = {
    {"BitCast", 26, "a", lower_bit_cast},
    {"Cast", 6, "a", lower_cast},
    {"CastLike", 15, "aa", lower_cast_like},
    {0},
};
