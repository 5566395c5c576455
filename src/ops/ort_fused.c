// The fused operators that ONNX Runtime's optimiser leaves in a model.
#include "ops/quantize.h"

#define DEFAULT_EPSILON 1e-12F

// Adds those of the inputs from `first` up to `end` that are there.
static ing_x sum_inputs(ing_op *op, ing_x sum, int first, int end) {
  for (int i = first; i < end; i++) {
    if (op->in[i]) {
      const char *what = ing_arena_format(op->graph->arena, "input '%s'", op->node->inputs.items[i]);
      sum = ing_x_add(sum, ing_read(op, ing_expect_broadcast(op, op->in[i], &op->in[0]->shape, what)));
    }
  }
  return sum;
}

static ing_x biased_gelu(ing_op *op, ing_x x) { return ing_x_gelu(sum_inputs(op, x, 1, 2), op->def->variant); }

static ing_x quick_gelu(ing_op *op, ing_x x) { return ing_x_swish(x, ing_attr_float(op, "alpha", 1.702F)); }

static ing_x bias_add(ing_op *op, ing_x x) { return sum_inputs(op, x, 1, 3); }

static void lower_bias_split_gelu(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 3, 3);
  ing_node *sum = ing_formula(op, ing_compute_type(x->dtype), &x->shape, sum_inputs(op, ing_read(op, x), 1, 2));
  const ing_dim half = ing_divide_evenly(x->shape.dims[2], ing_op_dim(op, 2), "the features must split in two");
  const ing_x gate = ing_x_gelu(ing_read(op, ing_slice(sum, 2, half, half, 1)), false);
  op->out[0] =
      ing_formula(op, x->dtype, NULL, ing_x_mul(ing_read(op, ing_slice(sum, 2, ing_op_dim(op, 0), half, 1)), gate));
}

// Sets output 0 to the normalised last axis.
static ing_standardized normalize_features(ing_op *op, ing_node *x, bool centered, ing_node *scale, ing_node *bias) {
  const double epsilon = ing_attr_float(op, "epsilon", DEFAULT_EPSILON);
  const ing_standardized normal = ing_standardize(op, x, 1U << (x->shape.rank - 1), epsilon, centered);
  op->out[0] = ing_scale_and_shift(op, x, normal.value, scale, bias);
  return normal;
}

enum { SIMPLIFIED, CENTERED };

static void lower_skip_layer_norm(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 1, ING_MAX_RANK);
  const bool centered = op->def->variant == CENTERED;
  const int bias_input = centered ? 4 : 3;
  const ing_x total = sum_inputs(op, sum_inputs(op, ing_read(op, x), bias_input, bias_input + 1), 1, 2);
  ing_node *sum = ing_formula(op, total->dtype, &x->shape, total);
  const ing_standardized normal = normalize_features(op, sum, centered, op->in[2], centered ? op->in[3] : NULL);
  op->out[2] = ing_cast(normal.inverse_deviation, ING_F32);
  op->out[1] = centered ? ing_cast(normal.mean, ING_F32) : ing_full(op, ING_F32, &op->out[2]->shape, 0);
  op->out[3] = ing_cast(sum, x->dtype);
}

enum { WORDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, SCALE, BIAS, MASK, POSITIONS };

static void lower_embed_layer_norm(ing_op *op) {
  const ing_shape *tokens = &ing_op_input(op, WORDS, 2, 2)->shape;
  ing_node *positions = op->in[POSITIONS] ? op->in[POSITIONS] : ing_iota(op, tokens->dims[1]);
  ing_node *const ids[] = {op->in[WORDS], positions, op->in[SEGMENTS]};
  ing_node *sum = NULL;
  for (int i = 0; i < ING_COUNT_OF(ids) && ids[i]; i++) {
    ing_node *rows = ing_expect_broadcast(op, ids[i], tokens, "a tensor of ids");
    ing_node *vectors = ing_widen(ing_gather(op, ing_op_input(op, WORD_TABLE + i, 2, 2), 0, rows, true));
    sum = sum ? ing_binary(ING_X_ADD, sum, vectors) : vectors;
  }
  normalize_features(op, sum, true, op->in[SCALE], op->in[BIAS]);
  ing_node *mask =
      op->in[MASK] ? ing_expect_shape(op, op->in[MASK], tokens, "the mask") : ing_full(op, ING_I32, tokens, 0);
  op->out[1] = ing_flatten(ing_sum_of(op, mask, ing_x_equals(ing_read(op, mask), 1), 1U << 1));
  op->out[2] = ing_cast(sum, op->out[0]->dtype);
}

// The tables, the scale and the bias are quantised: their five scales follow the mask, and then their zero points.
static void lower_quantized_embed_layer_norm(ing_op *op) {
  enum { COUNT = BIAS + 1 - WORD_TABLE };
  for (int i = 0; i < COUNT; i++) {
    ing_node *x = op->in[WORD_TABLE + i];
    if (x) {
      const ing_x q = ing_read(op, x);
      const ing_x scale = ing_x_cast(ing_read_flat(op, ing_op_scalar(op, MASK + 1 + i), 0), ING_F32);
      const ing_x zero_point = ing_read_input(op, MASK + 1 + COUNT + i, ing_x_like(q, 0));
      op->in[WORD_TABLE + i] = ing_formula(op, ING_F32, &x->shape, ing_x_dequantize(q, scale, zero_point));
    }
  }
  op->in[POSITIONS] = NULL;
  lower_embed_layer_norm(op);
}

static void lower_group_norm(ing_op *op) {
  const int last = ing_op_input(op, 0, 2, ING_MAX_RANK)->shape.rank - 1;
  const int channel_axis = ing_attr_int(op, "channels_last", 1) ? last : 1;
  ing_node *x = ing_move_axis(op->in[0], channel_axis, 1);
  ing_node *normal =
      ing_group_norm(op, x, ing_op_dim(op, ing_attr_size(op, "groups", 1, 0)), ing_attr_float(op, "epsilon", 1e-5F));
  const ing_x y = ing_scale_channels(op, x, ing_read(op, normal), op->in[1], op->in[2]);
  op->out[0] = ing_move_axis(
      ing_formula(op, x->dtype, &x->shape, ing_attr_int(op, "activation", 0) ? ing_x_swish(y, 1) : y), 1, channel_axis);
}

static ing_node *oriented(ing_op *op, ing_node *x, const char *batch_flag, const char *matrix_flag) {
  if (x->shape.rank > 2 && ing_attr_int(op, batch_flag, 0)) {
    x = ing_move_axis(x, 0, x->shape.rank - 2);
  }
  return x->shape.rank > 1 && ing_attr_int(op, matrix_flag, 0) ? ing_swap_last_axes(x) : x;
}

static void lower_fused_matmul(ing_op *op) {
  ing_node *a = oriented(op, op->in[0], "transBatchA", "transA");
  ing_node *y = ing_numpy_matmul(op, a, oriented(op, op->in[1], "transBatchB", "transB"));
  op->out[0] = ing_formula(op, y->dtype, &y->shape, ing_x_muln(ing_read(op, y), ing_attr_float(op, "alpha", 1)));
}

static ing_node *activate(ing_op *op, ing_node *y, ing_x x, double first, double second) {
  enum { NONE, RELU, LEAKY_RELU, SIGMOID, TANH, CLIP, HARD_SIGMOID, HARD_SWISH };
  switch (ing_attr_choice(
      op, "activation",
      ING_CHOICES("Identity", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Clip", "HardSigmoid", "HardSwish"))) {
    case RELU: x = ing_x_at_least(x, 0); break;
    case LEAKY_RELU: x = ing_x_leaky_relu(x, first); break;
    case SIGMOID: x = ing_x_unary(ING_X_SIGMOID, x); break;
    case TANH: x = ing_x_unary(ING_X_TANH, x); break;
    case CLIP: x = ing_x_clamp(x, first, second); break;
    case HARD_SIGMOID: x = ing_x_ramp(x, first, second); break;
    case HARD_SWISH: x = ing_x_mul(x, ing_x_ramp(x, 1.0 / 6, 0.5)); break;
    default: break;
  }
  return ing_formula(op, y->dtype, &y->shape, x);
}

static void lower_fused_gemm(ing_op *op) {
  ing_lower_gemm(op);
  op->out[0] = activate(op, op->out[0], ing_read(op, op->out[0]), ing_attr_float(op, "activation_alpha", 0),
                        ing_attr_float(op, "activation_beta", 0));
}

static void lower_fused_conv(ing_op *op) {
  ing_lower_conv(op);
  ing_x y = ing_read(op, op->out[0]);
  if (op->in[3]) {
    y = ing_x_add(y, ing_read(op, ing_expect_shape(op, op->in[3], &op->out[0]->shape, "'Z'")));
  }
  const ing_onnx_attr *given = ing_attr(op, "activation_params", ING_ATTR_FLOATS);
  const int count = given ? given->count : 0;
  op->out[0] = activate(op, op->out[0], y, count > 0 ? given->floats[0] : 0, count > 1 ? given->floats[1] : 0);
}

static void lower_nhwc_conv(ing_op *op) {
  const int last = ing_op_input(op, 0, 3, ING_MAX_RANK)->shape.rank - 1;
  for (int i = 0; i < 2; i++) {
    op->in[i] = ing_move_axis(ing_op_input(op, i, last + 1, last + 1), last, 1);
  }
  ing_lower_conv(op);
  op->out[0] = ing_move_axis(op->out[0], 1, last);
}

const ing_op_def ing_ort_fused_ops[] = {
    {"BiasAdd", 1, "f==", ing_lower_elementwise, .element = bias_add},
    {"BiasGelu", 1, "f=", ing_lower_elementwise, .element = biased_gelu},
    {"BiasSplitGelu", 1, "f=", lower_bias_split_gelu},
    {"EmbedLayerNormalization", 1, "i|ifffffii", lower_embed_layer_norm},
    {"FastGelu", 1, "f|=", ing_lower_elementwise, .variant = true, .element = biased_gelu},
    {"FusedConv", 1, "f=|==", lower_fused_conv},
    {"FusedGemm", 1, "f=|=", lower_fused_gemm},
    {"FusedMatMul", 1, "f=", lower_fused_matmul},
    {"Gelu", 1, "f", ing_lower_elementwise, .element = biased_gelu},
    {"GroupNorm", 1, "fff", lower_group_norm},
    {"NhwcConv", 1, "f=|=", lower_nhwc_conv},
    {"QEmbedLayerNormalization", 1, "i|iiiiiiifffffiiiii", lower_quantized_embed_layer_norm},
    {"QuickGelu", 1, "f", ing_lower_elementwise, .element = quick_gelu},
    {"SkipLayerNormalization", 1, "f==|==", lower_skip_layer_norm, CENTERED},
    {"SkipSimplifiedLayerNormalization", 1, "f==|=", lower_skip_layer_norm, SIMPLIFIED},
    {0},
};
