// Layers that compute: element-wise functions, reductions and matrix products. Tables follow TensorRT's enumerations.
#include "network/emit.h"

static const char *const elementwise_ops[] = {"Add", "Mul", "Max", "Min", "Sub",   "Div",     "Pow",
                                              NULL,  "And", "Or",  "Xor", "Equal", "Greater", "Less"};
static const char *const unary_ops[] = {
    "Exp",  "Log",   "Sqrt",  "Reciprocal", "Abs",  "Neg",   "Sin", "Cos", "Tan",  "Sinh",  "Cosh",  "Asin", "Acos",
    "Atan", "Asinh", "Acosh", "Atanh",      "Ceil", "Floor", "Erf", "Not", "Sign", "Round", "IsInf", "IsNaN"};
static const char *const reduce_ops[] = {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean"};

enum { SOFTPLUS = 7, CLIP = 8, SCALED_TANH = 10, GELU_TANH = 13 };

// With the ONNX attributes that alpha and beta are. Those that are not set keep ONNX's defaults.
static const struct {
  const char *op, *alpha, *beta;
} activations[] = {
    {"Relu"},
    {"Sigmoid"},
    {"Tanh"},
    {"LeakyRelu", "alpha"},
    {"Elu", "alpha"},
    {"Selu", "alpha", "gamma"},
    {"Softsign"},
    [SOFTPLUS] = {"Softplus"},
    [CLIP] = {"Clip"},
    {"HardSigmoid", "alpha", "beta"},
    [SCALED_TANH] = {"Tanh"},
    {"ThresholdedRelu", "alpha"},
    {"Gelu"},
    [GELU_TANH] = {"Gelu"},
};

static void require_equal_ranks(const ing_net_writer *e) {
  const int rank = ing_net_shape(e, 0).rank;
  for (int i = 1; i < e->layer->inputs.count; i++) {
    const int other = ing_net_shape(e, i).rank;
    if (other != rank) ing_net_fail(e, "its inputs must have equal ranks, not %d and %d; reshape one", rank, other);
  }
}

static const char *emit_elementwise(ing_net_writer *e) {
  require_equal_ranks(e);
  const ingot_dtype dtype = ing_net_common_dtype(e, 0);
  const char *a = ing_net_input_as(e, 0, dtype);
  const char *b = ing_net_input_as(e, 1, dtype);
  const char *op = elementwise_ops[ing_net_int(e, "op")];
  if (op) return ING_NODE(e, op, a, b);
  // Floor division. ONNX's integer Div truncates, but its Mod takes the divisor's sign.
  if (ing_dtype_is_float((ing_dtype)dtype)) return ING_NODE(e, "Floor", ING_NODE(e, "Div", a, b));
  return ING_NODE(e, "Div", ING_NODE(e, "Sub", a, ING_NODE(e, "Mod", a, b)), b);
}

static const char *emit_unary(ing_net_writer *e) {
  return ING_NODE(e, unary_ops[ing_net_int(e, "op")], ing_net_input(e, 0));
}

static const char *number_if_set(ing_net_writer *e, const char *name) {
  return ing_net_is_set(e, name) ? ing_net_number(e, ing_net_dtype(e, 0), ing_net_float(e, name)) : "";
}

static const char *times_if_set(ing_net_writer *e, const char *x, const char *name) {
  return ing_net_is_set(e, name) ? ING_NODE(e, "Mul", x, number_if_set(e, name)) : x;
}

static const char *emit_activation(ing_net_writer *e) {
  const int64_t type = ing_net_int(e, "type");
  const char *x = ing_net_input(e, 0);
  if (type == CLIP) {
    const char *low = number_if_set(e, "alpha");
    return ING_NODE(e, "Clip", x, low, number_if_set(e, "beta"));
  }
  if (type == SOFTPLUS || type == SCALED_TANH) {
    return times_if_set(e, ING_NODE(e, activations[type].op, times_if_set(e, x, "beta")), "alpha");
  }
  const char *y = ING_NODE(e, activations[type].op, x);
  if (activations[type].alpha && ing_net_is_set(e, "alpha")) {
    ing_net_attr_float(e, activations[type].alpha, ing_net_float(e, "alpha"));
  }
  if (activations[type].beta && ing_net_is_set(e, "beta")) {
    ing_net_attr_float(e, activations[type].beta, ing_net_float(e, "beta"));
  }
  if (type == GELU_TANH) ing_net_attr_text(e, "approximate", "tanh");
  return y;
}

static const char *emit_parametric_relu(ing_net_writer *e) {
  require_equal_ranks(e);
  return ING_NODE(e, "PRelu", ing_net_input(e, 0), ing_net_input_as(e, 1, ing_net_dtype(e, 0)));
}

static const char *emit_select(ing_net_writer *e) {
  require_equal_ranks(e);
  const ingot_dtype dtype = ing_net_common_dtype(e, 1);
  const char *yes = ing_net_input_as(e, 1, dtype);
  return ING_NODE(e, "Where", ing_net_input(e, 0), yes, ing_net_input_as(e, 2, dtype));
}

// (x * scale + shift) ^ power, with one coefficient, one for each channel, or one for each element from there on.
static const char *emit_scale(ing_net_writer *e) {
  enum { UNIFORM, CHANNEL, ELEMENTWISE };
  static const char *const steps[][3] = {
      {"scale", "SCALE", "Mul"}, {"shift", "SHIFT", "Add"}, {"power", "POWER", "Pow"}};
  ingot_shape shape = ing_net_shape(e, 0);
  const int64_t mode = ing_net_int(e, "mode");
  const int64_t channel_axis = ing_net_int(e, "channel_axis");
  if (mode != UNIFORM && (channel_axis < 0 || channel_axis >= shape.rank)) {
    ing_net_fail(e, "channel_axis is %ld, but the input has %d dimensions", channel_axis, shape.rank);
  }
  for (int axis = 0; axis < shape.rank; axis++) {
    if (mode == UNIFORM || axis < channel_axis || (mode == CHANNEL && axis > channel_axis)) shape.dims[axis] = 1;
    if (shape.dims[axis] < 0) ing_net_fail(e, "dimension %d has a coefficient each, so it cannot be dynamic", axis);
  }
  const char *y = ing_net_input(e, 0);
  for (int i = 0; i < ING_COUNT_OF(steps); i++) {
    if (!ing_net_count(e, steps[i][0])) continue;
    y = ING_NODE(e, steps[i][2], y, ing_net_weights(e, steps[i][0], steps[i][1], &shape, ing_net_dtype(e, 0)));
  }
  return y;
}

static const char *reduce(ing_net_writer *e, const char *op, const char *x, const ingot_shape *axes, bool keep_dims) {
  const char *y = ING_NODE(e, op, x, ing_net_list(e, axes));
  ing_net_attr_int(e, "keepdims", keep_dims);
  return y;
}

static const char *emit_reduce(ing_net_writer *e) {
  const ingot_shape axes = ing_net_axes(e);
  return reduce(e, reduce_ops[ing_net_int(e, "op")], ing_net_input(e, 0), &axes, ing_net_int(e, "keep_dims"));
}

static const char *emit_softmax(ing_net_writer *e) {
  const char *y = ING_NODE(e, "Softmax", ing_net_input(e, 0));
  ing_net_attr_int(e, "axis", ing_net_single_axis(e));
  return y;
}

// With groups, the channels are split first, and the scale and the bias have one value for each group.
static const char *emit_normalization(ing_net_writer *e) {
  const ingot_dtype dtype = ing_net_dtype(e, 0);
  const int64_t groups = ing_net_int(e, "num_groups");
  const char *input = ing_net_input(e, 0);
  const char *x = ing_net_input_as(e, 0, INGOT_FLOAT32);
  const char *scale = ing_net_input_as(e, 1, INGOT_FLOAT32);
  const char *bias = ing_net_input_as(e, 2, INGOT_FLOAT32);
  ingot_shape axes = ing_net_axes(e);
  if (groups != 1) {
    x = ING_NODE(e, "Reshape", x, ing_net_list(e, &(ingot_shape){3, {0, groups, -1}}));
    scale = ING_NODE(e, "Reshape", scale, ing_net_list(e, &(ingot_shape){2, {groups, 1}}));
    bias = ING_NODE(e, "Reshape", bias, ing_net_list(e, &(ingot_shape){2, {groups, 1}}));
    axes = (ingot_shape){1, {2}};
  }
  const char *centred = ING_NODE(e, "Sub", x, reduce(e, "ReduceMean", x, &axes, true));
  const char *variance = reduce(e, "ReduceMean", ING_NODE(e, "Mul", centred, centred), &axes, true);
  const char *padded = ING_NODE(e, "Add", variance, ing_net_number(e, INGOT_FLOAT32, ing_net_float(e, "epsilon")));
  const char *normal = ING_NODE(e, "Div", centred, ING_NODE(e, "Sqrt", padded));
  const char *y = ING_NODE(e, "Add", ING_NODE(e, "Mul", normal, scale), bias);
  if (groups != 1) y = ING_NODE(e, "Reshape", y, ING_NODE(e, "Shape", input));
  return dtype == INGOT_FLOAT32 ? y : ing_net_cast(e, y, dtype);
}

static const char *emit_top_k(ing_net_writer *e) {
  const char *k = ing_net_input(e, 1) ? ing_net_input_as(e, 1, INGOT_INT64) : NULL;
  k = k ? ING_NODE(e, "Reshape", k, ing_net_index(e, 1)) : ing_net_index(e, ing_net_int(e, "k"));
  const char *values = ING_NODE(e, "TopK", ing_net_input(e, 0), k);
  ing_net_attr_int(e, "axis", ing_net_single_axis(e));
  ing_net_attr_int(e, "largest", ing_net_int(e, "op") == 0);
  ing_net_set_output(e, 1, ing_net_cast(e, ing_net_extra_output(e), INGOT_INT32));
  return values;
}

enum { AS_IS, TRANSPOSE, VECTOR };

// A vector is a row on the left and a column on the right.
static const char *matrix_operand(ing_net_writer *e, int index, int64_t op, ingot_dtype dtype) {
  const char *x = ing_net_input_as(e, index, dtype);
  const int rank = ing_net_shape(e, index).rank;
  if (rank < (op == VECTOR ? 1 : 2)) ing_net_fail(e, "input %d has rank %d, which is too low", index, rank);
  if (op == VECTOR) return ING_NODE(e, "Unsqueeze", x, ing_net_index(e, index ? -1 : -2));
  if (op == AS_IS) return x;
  int64_t order[INGOT_MAX_RANK];
  for (int axis = 0; axis < rank; axis++) order[axis] = axis < rank - 2 ? axis : (2 * rank) - 3 - axis;
  x = ING_NODE(e, "Transpose", x);
  ing_net_attr_ints(e, "perm", order, rank);
  return x;
}

static const char *emit_matrix_multiply(ing_net_writer *e) {
  const ingot_dtype dtype = ing_net_common_dtype(e, 0);
  const int64_t left = ing_net_int(e, "op0");
  const int64_t right = ing_net_int(e, "op1");
  const char *a = matrix_operand(e, 0, left, dtype);
  const char *y = ING_NODE(e, "MatMul", a, matrix_operand(e, 1, right, dtype));
  if (left == VECTOR) y = ING_NODE(e, "Squeeze", y, ing_net_index(e, -2));
  if (right == VECTOR) y = ING_NODE(e, "Squeeze", y, ing_net_index(e, -1));
  return y;
}

const ing_layer_def ing_math_layers[] = {
    {INGOT_LAYER_ELEMENTWISE,
     "ElementWise",
     2,
     2,
     1,
     emit_elementwise,
     {ING_CHOICE("op", ING_COUNT_OF(elementwise_ops))}},
    {INGOT_LAYER_UNARY, "Unary", 1, 1, 1, emit_unary, {ING_CHOICE("op", ING_COUNT_OF(unary_ops))}},
    {INGOT_LAYER_ACTIVATION,
     "Activation",
     1,
     1,
     1,
     emit_activation,
     {ING_CHOICE("type", ING_COUNT_OF(activations)), {"alpha", ING_PARAMETER_FLOAT}, {"beta", ING_PARAMETER_FLOAT}}},
    {INGOT_LAYER_PARAMETRIC_RELU, "Parametric ReLU", 2, 2, 1, emit_parametric_relu},
    {INGOT_LAYER_SELECT, "Select", 3, 3, 1, emit_select},
    {INGOT_LAYER_SCALE,
     "Scale",
     1,
     1,
     1,
     emit_scale,
     {ING_CHOICE("mode", 3),
      {"shift", ING_PARAMETER_WEIGHTS},
      {"scale", ING_PARAMETER_WEIGHTS},
      {"power", ING_PARAMETER_WEIGHTS},
      {"channel_axis", ING_PARAMETER_CHANNELS}}},
    {INGOT_LAYER_REDUCE,
     "Reduce",
     1,
     1,
     1,
     emit_reduce,
     {ING_CHOICE("op", ING_COUNT_OF(reduce_ops)), {"axes"}, {"keep_dims"}}},
    {INGOT_LAYER_SOFTMAX, "Softmax", 1, 1, 1, emit_softmax, {{"axes", ING_PARAMETER_CHANNEL_MASK}}},
    {INGOT_LAYER_NORMALIZATION,
     "Normalization",
     3,
     3,
     1,
     emit_normalization,
     {{"axes"}, {"epsilon", ING_PARAMETER_FLOAT, 1e-5F}, {"num_groups", ING_PARAMETER_INT, 1}}},
    {INGOT_LAYER_TOPK, "TopK", 1, 2, 2, emit_top_k, {ING_CHOICE("op", 2), {"k"}, {"axes"}}},
    {INGOT_LAYER_MATRIX_MULTIPLY,
     "Matrix Multiply",
     2,
     2,
     1,
     emit_matrix_multiply,
     {ING_CHOICE("op0", 3), ING_CHOICE("op1", 3)}},
    {0},
};
