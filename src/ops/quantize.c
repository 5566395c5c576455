// Linear quantisation, and products of quantised tensors.
//
// Products are stated plainly, on operands less their zero points; a pass finds the 8-bit product in that.
#include "ops/quantize.h"

#include <math.h>

#include "ir/eval.h"

static ing_x quantize_value(ing_x x, ing_x scale, ing_x zero_point, ing_dtype dtype) {
  const bool is_float = ing_dtype_is_float(dtype);
  x = scale ? ing_x_div(x, scale) : x;
  x = is_float ? x : ing_x_unary(ING_X_ROUND, x);
  x = zero_point ? ing_x_add(x, ing_x_cast(zero_point, x->dtype)) : x;
  const double levels = ldexp(1, ing_dtype_bits(dtype));
  const double lowest = ing_dtype_is_signed(dtype) ? -levels / 2 : 0;
  return ing_x_cast(is_float ? x : ing_x_clamp(x, lowest, lowest + levels - 1), dtype);
}

ing_x ing_x_dequantize(ing_x q, ing_x scale, ing_x zero_point) {
  return ing_x_mul(ing_x_cast(zero_point ? ing_x_sub(q, zero_point) : q, scale->dtype), scale);
}

static bool is_single(const ing_node *x) { return ing_dim_is(ing_span(x, 0, x->shape.rank), 1); }

static bool is_zero(ing_node *x) {
  const void *data = x ? ing_node_data(x) : NULL;
  for (int64_t i = data ? ing_dim_value(ing_span(x, 0, x->shape.rank)) : 0; i-- > 0;) {
    const ing_scalar value = ing_read_element(x->dtype, data, i);
    if (ing_dtype_is_float(x->dtype) ? value.f != 0 : value.i != 0) {
      return false;
    }
  }
  return !x || data;
}

static void expect_zero_point_type(ing_op *op, const ing_node *zero_point, ing_dtype dtype) {
  if (zero_point && zero_point->dtype != dtype) {
    ing_op_invalid(op, "a zero point is %s, but its tensor is %s", ing_dtype_name(zero_point->dtype),
                   ing_dtype_name(dtype));
  }
}

// A scale or a zero point: one for the tensor, one for each position on an axis, or one for each block along it.
static ing_x read_parameter(ing_op *op, ing_node *parameter, const char *what) {
  const ing_node *x = op->in[0];
  if (is_single(parameter)) {
    return ing_read_flat(op, parameter, 0);
  }
  const int axis = x->shape.rank == 1 ? 0 : ing_attr_axis(op, 1, x->shape.rank);
  const int64_t block = ing_attr_size(op, "block_size", 0, 0);
  if (block == 0) {
    parameter = ing_expect_broadcast(op, parameter, ING_DIMS(x->shape.dims[axis]), what);
    return ing_read(op, ing_place(parameter, axis, x->shape.rank));
  }
  ing_shape shape = x->shape;
  shape.dims[axis] = ing_dim_ceil_div(shape.dims[axis], ing_op_dim(op, block));
  ing_position source = ing_here(op);
  source.at[axis] = ing_x_div(source.at[axis], ing_x_int(op->graph, block));
  return ing_read_at(op, ing_expect_shape(op, parameter, &shape, what), source.at);
}

static ing_x read_zero_point(ing_op *op, ing_dtype dtype) {
  expect_zero_point_type(op, op->in[2], dtype);
  const ing_x zero_point = op->in[2] ? read_parameter(op, op->in[2], "the zero point") : NULL;
  return is_zero(op->in[2]) ? NULL : zero_point;
}

void ing_lower_quantize_linear(ing_op *op) {
  ing_node *x = op->in[0];
  const ing_dtype dtype = ing_attr_dtype(op, "output_dtype", op->in[2] ? op->in[2]->dtype : ING_U8);
  const ing_dtype natural = ing_dtype_is_float(x->dtype) && x->dtype == op->in[1]->dtype ? x->dtype : ING_F32;
  const ing_dtype precision = ing_attr_dtype(op, "precision", natural);
  if (!ing_dtype_is_float(precision)) {
    ing_op_invalid(op, "its precision is %s, but must be a floating-point type", ing_dtype_name(precision));
  }
  const bool rounds_operands = precision != natural;
  const ing_dtype work = rounds_operands ? precision : ing_compute_type(precision);
  const ing_x scale = ing_x_cast(read_parameter(op, op->in[1], "the scale"), work);
  ing_x ratio = ing_x_cast(ing_x_div(ing_x_cast(ing_read(op, x), work), scale), precision);
  ing_x zero_point = read_zero_point(op, dtype);
  if (ing_dtype_is_float(dtype) && ing_attr_int(op, "saturate", 1)) {
    ratio = ing_x_saturate(zero_point ? ing_x_add(ratio, ing_x_cast(zero_point, ratio->dtype)) : ratio, dtype);
    zero_point = NULL;
  }
  op->out[0] = ing_formula(op, dtype, &x->shape, quantize_value(ratio, NULL, zero_point, dtype));
}

void ing_lower_dequantize_linear(ing_op *op) {
  ing_node *x = op->in[0];
  const ing_dtype dtype =
      ing_attr_dtype(op, "output_dtype", op->in[1]->dtype == ING_F8E8M0 ? ING_F32 : op->in[1]->dtype);
  const ing_x scale = ing_x_cast(read_parameter(op, op->in[1], "the scale"), ing_real_type(dtype));
  op->out[0] =
      ing_formula(op, dtype, &x->shape, ing_x_dequantize(ing_read(op, x), scale, read_zero_point(op, x->dtype)));
}

static ing_x read_scale(ing_op *op, int input) {
  return ing_x_cast(ing_read_flat(op, ing_op_scalar(op, input), 0), ING_F32);
}

static ing_x read_single_zero_point(ing_op *op, int input, ing_dtype dtype) {
  expect_zero_point_type(op, op->in[input], dtype);
  return is_zero(op->in[input]) ? NULL : ing_read_flat(op, ing_op_scalar(op, input), 0);
}

ing_node *ing_dequantize_input(ing_op *op, int input, int scale_input) {
  ing_node *x = ing_op_input(op, input, 0, ING_MAX_RANK);
  const ing_x zero_point = read_single_zero_point(op, scale_input + 1, x->dtype);
  return ing_formula(op, ING_F32, &x->shape,
                     ing_x_dequantize(ing_read(op, x), read_scale(op, scale_input), zero_point));
}

ing_node *ing_quantize_output(ing_op *op, const ing_shape *shape, ing_x value, int scale_input, ing_dtype dtype) {
  const ing_x zero_point = read_single_zero_point(op, scale_input + 1, dtype);
  return ing_formula(op, dtype, shape, quantize_value(value, read_scale(op, scale_input), zero_point, dtype));
}

ing_quantized ing_quantize_by_range(ing_op *op, ing_node *x) {
  x = ing_cast(x, ING_F32);
  const uint32_t all = ing_axis_range(0, x->shape.rank);
  const ing_x low = ing_x_at_most(ing_read(op, ing_squeeze(ing_reduce(ING_REDUCE_MIN, x, all), all)), 0);
  const ing_x high = ing_x_at_least(ing_read(op, ing_squeeze(ing_reduce(ING_REDUCE_MAX, x, all), all)), 0);
  const ing_x step = ing_x_or_else(ing_x_lt(low, high), ing_x_div(ing_x_sub(high, low), ing_x_like(low, UINT8_MAX)), 1);
  ing_quantized result = {.scale = ing_formula(op, ING_F32, NULL, step)};
  result.zero_point = ing_formula(op, ING_U8, NULL, quantize_value(ing_x_unary(ING_X_NEG, low), step, NULL, ING_U8));
  const ing_x q = quantize_value(ing_read(op, x), ing_read(op, result.scale), ing_read(op, result.zero_point), ING_U8);
  result.values = ing_formula(op, ING_U8, &x->shape, q);
  return result;
}

static void lower_dynamic_quantize(ing_op *op) {
  const ing_quantized result = ing_quantize_by_range(op, op->in[0]);
  op->out[0] = result.values;
  op->out[1] = result.scale;
  op->out[2] = result.zero_point;
}

// A parameter of the left operand that is a vector has an element for each row.
static ing_x read_for_product(ing_op *op, ing_node *parameter, bool by_row, const ing_node *product) {
  if (is_single(parameter)) {
    return ing_read_flat(op, parameter, 0);
  }
  parameter = by_row && parameter->shape.rank == 1 ? ing_place(parameter, 0, 2) : parameter;
  return ing_read(op, ing_expect_broadcast(op, parameter, &product->shape, "a scale or zero point"));
}

// In the compute type. A zero point that is a vector lies along `axis`.
static ing_node *less_zero_point(ing_op *op, ing_node *x, ing_node *zero_point, int axis) {
  expect_zero_point_type(op, zero_point, x->dtype);
  if (is_zero(zero_point)) {
    return ing_widen(x);
  }
  zero_point = is_single(zero_point) ? ing_reshape(zero_point, ING_SCALAR_SHAPE) : zero_point;
  zero_point = zero_point->shape.rank == 1 ? ing_place(zero_point, axis, x->shape.rank) : zero_point;
  const ing_x offset = ing_read(op, ing_expect_broadcast(op, zero_point, &x->shape, "a zero point"));
  return ing_formula(op, offset->dtype, &x->shape, ing_x_sub(ing_read(op, x), offset));
}

ing_node *ing_integer_matmul(ing_op *op, ing_quantized a, ing_quantized b) {
  ing_node *left = less_zero_point(op, a.values, a.zero_point, a.values->shape.rank - 2);
  ing_node *right = less_zero_point(op, b.values, b.zero_point, b.values->shape.rank - 1);
  const ing_dtype work = ing_dtype_is_float(right->dtype) ? right->dtype : left->dtype;  // one may be float8
  return ing_numpy_matmul(op, ing_cast(left, work), ing_cast(right, work));
}

ing_x ing_product_scale(ing_op *op, ing_quantized a, ing_quantized b, const ing_node *product) {
  return ing_x_mul(ing_x_cast(read_for_product(op, a.scale, true, product), ING_F32),
                   ing_x_cast(read_for_product(op, b.scale, false, product), ING_F32));
}

static void lower_matmul_integer(ing_op *op) {
  op->out[0] =
      ing_integer_matmul(op, (ing_quantized){op->in[0], NULL, op->in[2]}, (ing_quantized){op->in[1], NULL, op->in[3]});
}

// Inputs 6 and 7 are the result's scale and zero point.
static ing_node *requantize(ing_op *op, ing_node *sums, ing_x scale) {
  const ing_dtype dtype = op->in[7]->dtype;
  const ing_x x = ing_x_mul(ing_x_cast(ing_read(op, sums), ING_F32), ing_x_div(scale, read_scale(op, 6)));
  const ing_x zero_point = read_single_zero_point(op, 7, dtype);
  return ing_formula(op, dtype, &sums->shape,
                     quantize_value(ing_dtype_is_float(dtype) ? ing_x_saturate(x, dtype) : x, NULL, zero_point, dtype));
}

static void lower_qlinear_matmul(ing_op *op) {
  const ing_quantized a = {op->in[0], op->in[1], op->in[2]};
  const ing_quantized b = {op->in[3], op->in[4], op->in[5]};
  ing_node *sums = ing_integer_matmul(op, a, b);
  op->out[0] = requantize(op, sums, ing_product_scale(op, a, b, sums));
}

static ing_x read_by_filter(ing_op *op, ing_node *parameter, const ing_node *y) {
  return is_single(parameter) ? ing_read_flat(op, parameter, 0)
                              : ing_read_channels(op, parameter, y, "the weight's scale or zero point");
}

static ing_node *integer_conv(ing_op *op, int weight_input, int weight_zero_input) {
  const ing_convolution conv = ing_read_convolution(op, weight_input);
  ing_node *x = less_zero_point(op, conv.x, op->in[2] ? ing_op_scalar(op, 2) : NULL, 0);
  ing_node *w = less_zero_point(op, op->in[weight_input], op->in[weight_zero_input], 0);
  return ing_conv(x, w, &conv.geometry.window, conv.groups, conv.geometry.out);
}

static void lower_conv_integer(ing_op *op) { op->out[0] = integer_conv(op, 1, 3); }

static void lower_qlinear_conv(ing_op *op) {
  ing_node *sums = ing_add_bias(op, integer_conv(op, 3, 5), op->in[8] ? ing_cast(op->in[8], ING_I32) : NULL);
  op->out[0] =
      requantize(op, sums, ing_x_mul(read_scale(op, 1), ing_x_cast(read_by_filter(op, op->in[4], sums), ING_F32)));
}

const ing_op_def ing_quantize_ops[] = {
    {"ConvInteger", 10, "ii|ii", lower_conv_integer},
    {"DequantizeLinear", 10, "nf|=", ing_lower_dequantize_linear},
    {"DynamicQuantizeLinear", 11, "f", lower_dynamic_quantize},
    {"MatMulInteger", 10, "ii|ii", lower_matmul_integer},
    {"QLinearConv", 10, "ifiififi|i", lower_qlinear_conv},
    {"QLinearMatMul", 10, "nfnnfnfn", lower_qlinear_matmul},
    {"QuantizeLinear", 10, "nn|n", ing_lower_quantize_linear},
    {0},
};
