// The parts of quantised operators. A zero point that is NULL counts as 0.
#pragma once

#include "ops/parts.h"

ing_x ing_x_dequantize(ing_x q, ing_x scale, ing_x zero_point);

// With one scale, which is input `scale_input`, and the zero point that follows it. The first gives ING_F32.
ing_node *ing_dequantize_input(ing_op *op, int input, int scale_input);
ing_node *ing_quantize_output(ing_op *op, const ing_shape *shape, ing_x value, int scale_input, ing_dtype dtype);

typedef struct ing_quantized {
  ing_node *values, *scale, *zero_point;
} ing_quantized;

ing_quantized ing_quantize_by_range(ing_op *op, ing_node *x);  // DynamicQuantizeLinear
// The ING_I32 product of two 8-bit tensors less their zero points, which may differ by row of a and by column of b.
ing_node *ing_integer_matmul(ing_op *op, ing_quantized a, ing_quantized b);
// What such a product must be multiplied by.
ing_x ing_product_scale(ing_op *op, ing_quantized a, ing_quantized b, const ing_node *product);

void ing_lower_quantize_linear(ing_op *op);
void ing_lower_dequantize_linear(ing_op *op);
