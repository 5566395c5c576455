// Linear quantisation, and products of quantised tensors.
//
// Products keep int8 operands, which is what fast kernels take: zero points are corrected for afterwards.
#include "ops/quantize.h"

#include "ir/eval.h"

ing_x ing_x_quantize(ing_x x, ing_x scale, ing_x zero_point, ing_dtype dtype) {
  x = scale ? ing_x_div(x, scale) : x;
  x = ing_dtype_is_float(dtype) ? x : ing_x_unary(ING_X_ROUND, x);
  return ing_x_cast(zero_point ? ing_x_add(x, ing_x_cast(zero_point, x->dtype)) : x, dtype);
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
    return ing_read(
        op, ing_place(ing_expect_shape(op, parameter, ING_DIMS(x->shape.dims[axis]), what), axis, x->shape.rank));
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
  op->out[0] = ing_formula(op, dtype, &x->shape, ing_x_quantize(ratio, NULL, zero_point, dtype));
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
  return ing_formula(op, dtype, shape, ing_x_quantize(value, read_scale(op, scale_input), zero_point, dtype));
}

ing_quantized ing_quantize_by_range(ing_op *op, ing_node *x) {
  x = ing_cast(x, ING_F32);
  const uint32_t all = ing_axis_range(0, x->shape.rank);
  const ing_x low = ing_x_at_most(ing_read(op, ing_squeeze(ing_reduce(ING_REDUCE_MIN, x, all), all)), 0);
  const ing_x high = ing_x_at_least(ing_read(op, ing_squeeze(ing_reduce(ING_REDUCE_MAX, x, all), all)), 0);
  const ing_x step = ing_x_or_else(ing_x_lt(low, high), ing_x_div(ing_x_sub(high, low), ing_x_like(low, UINT8_MAX)), 1);
  ing_quantized result = {.scale = ing_formula(op, ING_F32, NULL, step)};
  result.zero_point = ing_formula(op, ING_U8, NULL, ing_x_quantize(ing_x_unary(ING_X_NEG, low), step, NULL, ING_U8));
  const ing_x q = ing_x_quantize(ing_read(op, x), ing_read(op, result.scale), ing_read(op, result.zero_point), ING_U8);
  result.values = ing_formula(op, ING_U8, &x->shape, q);
  return result;
}

static void lower_dynamic_quantize(ing_op *op) {
  const ing_quantized result = ing_quantize_by_range(op, op->in[0]);
  op->out[0] = result.values;
  op->out[1] = result.scale;
  op->out[2] = result.zero_point;
}

// The same real numbers in int8. A zero point that is known to be 0 becomes NULL, and a single one a scalar.
static ing_quantized to_signed(ing_op *op, ing_quantized x) {
  const ing_dtype dtype = x.values->dtype;
  if (dtype != ING_U8 && dtype != ING_I8) {
    ing_op_unsupported(op, "quantise to int8 or uint8", "it multiplies quantised %s values", ing_dtype_name(dtype));
  }
  expect_zero_point_type(op, x.zero_point, dtype);
  ing_node *zero_point = x.zero_point ? x.zero_point : ing_number(op->graph, dtype, 0);
  zero_point = is_single(zero_point) ? ing_reshape(zero_point, ING_SCALAR_SHAPE) : zero_point;
  const double shift = dtype == ING_U8 ? INT8_MIN : 0;
  x.values = ing_formula(op, ING_I8, &x.values->shape, ing_x_addn(ing_read(op, x.values), shift));
  zero_point = ing_formula(op, ING_I8, &zero_point->shape, ing_x_addn(ing_read(op, zero_point), shift));
  x.zero_point = is_zero(zero_point) ? NULL : zero_point;
  return x;
}

// A parameter of the left operand that is a vector has an element for each row.
static ing_x read_for_product(ing_op *op, ing_node *parameter, bool by_row, const ing_node *product) {
  if (is_single(parameter)) {
    return ing_read_flat(op, parameter, 0);
  }
  parameter = by_row && parameter->shape.rank == 1 ? ing_place(parameter, 0, 2) : parameter;
  return ing_read(op, ing_expect_broadcast(op, parameter, &product->shape, "a scale or zero point"));
}

static ing_x read_sum(ing_op *op, ing_node *x, int axis) {
  return ing_read(op, ing_reduce(ING_REDUCE_SUM, ing_widen(x), 1U << axis));
}

// (a - p)(b - q) = a b - q sum(a) - p (sum(b) - k q)
ing_node *ing_integer_matmul(ing_op *op, ing_quantized a, ing_quantized b) {
  a = to_signed(op, a);
  b = to_signed(op, b);
  const ing_shape shape = ing_numpy_matmul(op, a.values, b.values)->shape;
  ing_node *left = a.values->shape.rank == 1 ? ing_unsqueeze(a.values, 1U << 0) : a.values;
  ing_node *right = b.values->shape.rank == 1 ? ing_unsqueeze(b.values, 1U << 1) : b.values;
  ing_node *product = ing_matmul(left, right);
  ing_x y = ing_read(op, product);
  ing_x column_sum = read_sum(op, right, right->shape.rank - 2);
  if (b.zero_point) {
    const ing_x q = read_for_product(op, b.zero_point, false, product);
    y = ing_x_sub(y, ing_x_mul(q, read_sum(op, left, left->shape.rank - 1)));
    column_sum = ing_x_sub(column_sum, ing_x_mul(q, ing_x_extent(right->shape.dims[right->shape.rank - 2], ING_I32)));
  }
  if (a.zero_point) {
    y = ing_x_sub(y, ing_x_mul(read_for_product(op, a.zero_point, true, product), column_sum));
  }
  return ing_reshape(ing_formula(op, ING_I32, &product->shape, y), &shape);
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
                     ing_x_quantize(ing_dtype_is_float(dtype) ? ing_x_saturate(x, dtype) : x, NULL, zero_point, dtype));
}

static ing_node *less_zero_point(ing_op *op, ing_quantized x) {
  expect_zero_point_type(op, x.zero_point, x.values->dtype);
  return ing_binary(ING_X_SUB, ing_cast(x.values, ING_F32), ing_cast(x.zero_point, ING_F32));
}

static void lower_qlinear_matmul(ing_op *op) {
  const ing_quantized a = {op->in[0], op->in[1], op->in[2]};
  const ing_quantized b = {op->in[3], op->in[4], op->in[5]};
  ing_node *sums = ing_dtype_is_float(a.values->dtype) || ing_dtype_is_float(b.values->dtype)
                       ? ing_numpy_matmul(op, less_zero_point(op, a), less_zero_point(op, b))
                       : ing_integer_matmul(op, a, b);
  op->out[0] = requantize(op, sums, ing_product_scale(op, a, b, sums));
}

static ing_x read_by_filter(ing_op *op, ing_node *parameter, const ing_node *y) {
  return is_single(parameter) ? ing_read_flat(op, parameter, 0)
                              : ing_read_channels(op, parameter, y, "the weight's scale or zero point");
}

// Padding stands for the real number 0, so it must hold the zero point.
static ing_node *pad_with(ing_op *op, ing_node *x, ing_node *zero_point, ing_geometry *geometry) {
  ing_dim before[ING_MAX_RANK] = {ing_op_dim(op, 0), ing_op_dim(op, 0)};
  ing_dim after[ING_MAX_RANK] = {before[0], before[0]};
  for (int k = 0; k < geometry->window.rank; k++) {
    before[2 + k] = geometry->window.pad_before[k];
    after[2 + k] = geometry->pad_after[k];
    geometry->window.pad_before[k] = before[0];
  }
  return ing_pad(x, zero_point, before, after);
}

// The same corrections as for a matrix product. The sums over each window of x are a convolution with ones.
static ing_node *integer_conv(ing_op *op, int x_zero_input, int weight_input, int weight_zero_input) {
  ing_convolution conv = ing_read_convolution(op, weight_input);
  ing_quantized x =
      to_signed(op, (ing_quantized){conv.x, NULL, op->in[x_zero_input] ? ing_op_scalar(op, x_zero_input) : NULL});
  const ing_quantized w = to_signed(op, (ing_quantized){op->in[weight_input], NULL, op->in[weight_zero_input]});
  x.values = x.zero_point ? pad_with(op, x.values, x.zero_point, &conv.geometry) : x.values;
  ing_node *product = ing_conv(x.values, w.values, &conv.geometry.window, conv.groups, conv.geometry.out);
  ing_node *filters = ing_merge_axes(w.values, 1, w.values->shape.rank);
  ing_x y = ing_read(op, product);
  ing_x filter_sum = ing_read_channels(op, ing_flatten(ing_reduce(ING_REDUCE_SUM, ing_widen(filters), 1U << 1)),
                                       product, "the weight");
  if (w.zero_point) {
    ing_shape shape = w.values->shape;
    shape.dims[0] = ing_op_dim(op, conv.groups);
    ing_node *sums =
        ing_conv(x.values, ing_full(op, ING_I8, &shape, 1), &conv.geometry.window, conv.groups, conv.geometry.out);
    const ing_x q = read_by_filter(op, w.zero_point, product);
    y = ing_x_sub(y,
                  ing_x_mul(q, ing_read(op, ing_repeat(sums, 1, ing_dim_divi(filters->shape.dims[0], conv.groups)))));
    filter_sum = ing_x_sub(filter_sum, ing_x_mul(q, ing_x_extent(filters->shape.dims[1], ING_I32)));
  }
  y = x.zero_point ? ing_x_sub(y, ing_x_mul(ing_read(op, x.zero_point), filter_sum)) : y;
  return ing_formula(op, ING_I32, &product->shape, y);
}

static void lower_conv_integer(ing_op *op) { op->out[0] = integer_conv(op, 2, 1, 3); }

static void lower_qlinear_conv(ing_op *op) {
  ing_node *sums = ing_add_bias(op, integer_conv(op, 2, 3, 5), op->in[8] ? ing_cast(op->in[8], ING_I32) : NULL);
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
