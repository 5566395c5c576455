// Activation functions.
#include <math.h>

#include "ops/parts.h"

void ing_lower_elementwise(ing_op *op) {
  ing_node *x = op->in[0];
  op->out[0] = ing_formula(op, x->dtype, &x->shape, op->def->element(op, ing_read(op, x)));
}

ing_x ing_x_gelu(ing_x x, bool by_tanh) {
  if (!by_tanh) {
    return ing_x_unary(ING_X_GELU, x);
  }
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and does not cancel for negative x.
  const double gain = 2 * sqrt(2 / M_PI);
  const ing_x twice = ing_x_mul(x, ing_x_addn(ing_x_muln(ing_x_square(x), gain * 0.044715), gain));
  return ing_x_mul(x, ing_x_unary(ING_X_SIGMOID, twice));
}

ing_x ing_x_swish(ing_x x, double alpha) {
  return alpha == 1 ? ing_x_unary(ING_X_SILU, x) : ing_x_mul(x, ing_x_unary(ING_X_SIGMOID, ing_x_muln(x, alpha)));
}

ing_x ing_x_leaky_relu(ing_x x, double alpha) { return ing_x_select(ing_x_below(x, 0), ing_x_muln(x, alpha), x); }

static ing_x relu(ing_op *op, ing_x x) {
  (void)op;
  return ing_x_at_least(x, 0);
}

static ing_x leaky_relu(ing_op *op, ing_x x) { return ing_x_leaky_relu(x, ing_attr_float(op, "alpha", 0.01F)); }

static ing_x prelu(ing_op *op, ing_x x) {
  const ing_x slope = ing_read(op, ing_expect_broadcast(op, op->in[1], &op->in[0]->shape, "the slope"));
  return ing_x_select(ing_x_below(x, 0), ing_x_mul(x, slope), x);
}

static ing_x thresholded_relu(ing_op *op, ing_x x) {
  return ing_x_or_else(ing_x_above(x, ing_attr_float(op, "alpha", 1)), x, 0);
}

static ing_x exponential_below_zero(ing_x x, ing_x exponent, double alpha) {
  return ing_x_select(ing_x_below(x, 0), ing_x_muln(ing_x_unary(ING_X_EXPM1, exponent), alpha), x);
}

static ing_x elu(ing_op *op, ing_x x) { return exponential_below_zero(x, x, ing_attr_float(op, "alpha", 1)); }

static ing_x celu(ing_op *op, ing_x x) {
  const double alpha = ing_attr_float(op, "alpha", 1);
  return exponential_below_zero(x, ing_x_div(x, ing_x_like(x, alpha)), alpha);
}

static ing_x selu(ing_op *op, ing_x x) {
  return ing_x_muln(exponential_below_zero(x, x, ing_attr_float(op, "alpha", 1.67326319F)),
                    ing_attr_float(op, "gamma", 1.05070102F));
}

ing_x ing_x_ramp(ing_x x, double slope, double offset) {
  return ing_x_clamp(ing_x_addn(ing_x_muln(x, slope), offset), 0, 1);
}

static ing_x hard_sigmoid(ing_op *op, ing_x x) {
  return ing_x_ramp(x, ing_attr_float(op, "alpha", 0.2F), ing_attr_float(op, "beta", 0.5F));
}

static ing_x hard_swish(ing_op *op, ing_x x) {
  (void)op;
  return ing_x_mul(x, ing_x_ramp(x, 1.0 / 6, 0.5));
}

static ing_x softplus(ing_op *op, ing_x x) {
  const ing_x small = ing_x_unary(ING_X_EXP, ing_x_unary(ING_X_NEG, ing_x_unary(ING_X_ABS, x)));
  return ing_x_add(relu(op, x), ing_x_unary(ING_X_LOG1P, small));
}

static ing_x softsign(ing_op *op, ing_x x) {
  (void)op;
  return ing_x_div(x, ing_x_addn(ing_x_unary(ING_X_ABS, x), 1));
}

static ing_x mish(ing_op *op, ing_x x) { return ing_x_mul(x, ing_x_unary(ING_X_TANH, softplus(op, x))); }

static ing_x gelu(ing_op *op, ing_x x) {
  return ing_x_gelu(x, ing_attr_choice(op, "approximate", ING_CHOICES("none", "tanh")));
}

static ing_x swish(ing_op *op, ing_x x) { return ing_x_swish(x, ing_attr_float(op, "alpha", 1)); }

static ing_x shrink(ing_op *op, ing_x x) {
  const double bias = ing_attr_float(op, "bias", 0);
  const double threshold = ing_attr_float(op, "lambd", 0.5F);
  x = ing_x_cast(x, ing_real_type(x->dtype));
  return ing_x_select(ing_x_below(x, -threshold), ing_x_addn(x, bias),
                      ing_x_or_else(ing_x_above(x, threshold), ing_x_addn(x, -bias), 0));
}

static ing_x clip_side(ing_op *op, ing_x x, ing_expr_op side, const char *name, int input) {
  if (op->in[input]) {
    return ing_x_binary(side, x, ing_read_input(op, input, x));
  }
  const ing_onnx_attr *bound = ing_attr(op, name, ING_ATTR_FLOAT);
  return bound ? ing_x_binary(side, x, ing_x_like(x, bound->floats[0])) : x;
}

static ing_x clip(ing_op *op, ing_x x) {
  return clip_side(op, clip_side(op, x, ING_X_MAX, "min", 1), ING_X_MIN, "max", 2);
}

static void lower_gated(ing_op *op) {
  ing_node *gate = op->in[0];
  const ing_x value = ing_read(op, ing_expect_shape(op, op->in[1], &gate->shape, "the second input"));
  op->out[0] = ing_formula(op, gate->dtype, &gate->shape, ing_x_mul(op->def->element(op, ing_read(op, gate)), value));
}

const ing_op_def ing_activation_ops[] = {
    {"Celu", 12, "f", ing_lower_elementwise, .element = celu},
    {"Clip", 6, "n|==", ing_lower_elementwise, .element = clip},
    {"Elu", 6, "f", ing_lower_elementwise, .element = elu},
    {"GeGLU", 29, "f=", lower_gated, .element = gelu},
    {"Gelu", 20, "f", ing_lower_elementwise, .element = gelu},
    {"HardSigmoid", 6, "f", ing_lower_elementwise, .element = hard_sigmoid},
    {"HardSwish", 14, "f", ing_lower_elementwise, .element = hard_swish},
    {"LeakyRelu", 6, "f", ing_lower_elementwise, .element = leaky_relu},
    {"Mish", 18, "f", ing_lower_elementwise, .element = mish},
    {"PRelu", 7, "n=", ing_lower_elementwise, .element = prelu},
    {"Relu", 6, "n", ing_lower_elementwise, .element = relu},
    {"Selu", 6, "f", ing_lower_elementwise, .element = selu},
    {"Shrink", 9, "n", ing_lower_elementwise, .element = shrink},
    {"Softplus", 1, "f", ing_lower_elementwise, .element = softplus},
    {"Softsign", 1, "f", ing_lower_elementwise, .element = softsign},
    {"SwiGLU", 28, "f=", lower_gated, .element = swish},
    {"Swish", 24, "f", ing_lower_elementwise, .element = swish},
    {"ThresholdedRelu", 10, "f", ing_lower_elementwise, .element = thresholded_relu},
    {0},
};
