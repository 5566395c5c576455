// Normalisation layers. Statistics are taken in the compute type, and the variance around the mean, in two passes.
#include "ops/parts.h"

#define DEFAULT_EPSILON 1e-5F

static ing_node *mean_square(ing_op *op, const ing_node *like, ing_x value, uint32_t axes) {
  return ing_mean(op, ing_formula(op, value->dtype, &like->shape, ing_x_square(value)), axes);
}

static ing_x inverse_root(ing_x variance, double epsilon) {
  return ing_x_inverse(ing_x_unary(ING_X_SQRT, ing_x_addn(variance, epsilon)));
}

ing_standardized ing_standardize(ing_op *op, ing_node *x, uint32_t axes, double epsilon, bool centered) {
  ing_standardized result = {ing_read(op, x)};
  if (centered) {
    result.mean = ing_mean(op, x, axes);
    result.value = ing_x_sub(result.value, ing_read(op, result.mean));
  }
  ing_node *variance = mean_square(op, x, result.value, axes);
  result.inverse_deviation = ing_formula(op, variance->dtype, NULL, inverse_root(ing_read(op, variance), epsilon));
  result.value = ing_x_mul(result.value, ing_read(op, result.inverse_deviation));
  return result;
}

ing_node *ing_scale_and_shift(ing_op *op, const ing_node *like, ing_x value, ing_node *scale, ing_node *bias) {
  if (scale) {
    scale = ing_expect_broadcast(op, scale, &like->shape, "the scale");
    value = ing_x_mul(value, ing_x_cast(ing_read(op, scale), value->dtype));
  }
  if (bias) {
    bias = ing_expect_broadcast(op, bias, &like->shape, "the bias");
    value = ing_x_add(value, ing_x_cast(ing_read(op, bias), value->dtype));
  }
  return ing_formula(op, scale ? scale->dtype : like->dtype, &like->shape, value);
}

static double read_epsilon(ing_op *op) { return ing_attr_float(op, "epsilon", DEFAULT_EPSILON); }

enum { ROOT_MEAN_SQUARE, CENTERED };

static void lower_layer_norm(ing_op *op) {
  ing_node *x = op->in[0];
  const uint32_t axes = ing_axis_range(ing_attr_axis(op, -1, x->shape.rank), x->shape.rank);
  const ing_standardized normal = ing_standardize(op, x, axes, read_epsilon(op), op->def->variant == CENTERED);
  op->out[0] = ing_scale_and_shift(op, x, normal.value, op->in[1], op->in[2]);
  const ing_dtype stash = ing_attr_dtype(op, "stash_type", ING_F32);
  if (normal.mean) {
    op->out[1] = ing_cast(normal.mean, stash);
  }
  op->out[normal.mean ? 2 : 1] = ing_cast(normal.inverse_deviation, stash);
}

ing_x ing_scale_channels(ing_op *op, const ing_node *like, ing_x value, ing_node *scale, ing_node *bias) {
  value = ing_x_mul(value, ing_x_cast(ing_read_channels(op, scale, like, "the scale"), value->dtype));
  return ing_x_add(value, ing_x_cast(ing_read_channels(op, bias, like, "the bias"), value->dtype));
}

static void lower_instance_norm(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 2, ING_MAX_RANK);
  const ing_x value = ing_standardize(op, x, ing_axis_range(2, x->shape.rank), read_epsilon(op), true).value;
  op->out[0] = ing_formula(op, x->dtype, &x->shape, ing_scale_channels(op, x, value, op->in[1], op->in[2]));
}

ing_node *ing_group_norm(ing_op *op, ing_node *x, ing_dim groups, double epsilon) {
  const ing_dim members = ing_divide_evenly(x->shape.dims[1], groups, "the groups must share the channels equally");
  ing_shape shape = *ING_DIMS(x->shape.dims[0], groups, members);
  ing_push_dims(&shape, x, 2, x->shape.rank);
  const ing_x value = ing_standardize(op, ing_reshape(x, &shape), ing_axis_range(2, shape.rank), epsilon, true).value;
  return ing_reshape(ing_formula(op, value->dtype, &shape, value), &x->shape);
}

static void lower_group_norm(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 2, ING_MAX_RANK);
  const ing_dim groups = ing_op_dim(op, ing_attr_size(op, "num_groups", 1, 0));
  ing_node *normal = ing_group_norm(op, x, groups, read_epsilon(op));
  ing_node *terms[] = {op->in[1], op->in[2]};
  // Before opset 21 there is a scale and a bias for each group, rather than for each channel.
  for (int i = 0; i < 2 && op->node->opset < 21; i++) {
    terms[i] = ing_repeat(ing_expect_shape(op, terms[i], ING_DIMS(groups), i ? "the bias" : "the scale"), 0,
                          ing_dim_div(x->shape.dims[1], groups));
  }
  op->out[0] =
      ing_formula(op, x->dtype, &x->shape, ing_scale_channels(op, x, ing_read(op, normal), terms[0], terms[1]));
}

static ing_node *running_statistic(ing_op *op, ing_node *old, ing_node *batch) {
  const double momentum = ing_attr_float(op, "momentum", 0.9F);
  const ing_x kept = ing_x_muln(ing_x_cast(ing_read(op, old), batch->dtype), momentum);
  return ing_formula(op, old->dtype, NULL, ing_x_add(kept, ing_x_muln(ing_read(op, batch), 1 - momentum)));
}

// x * factor + offset, with both worked out once a channel: in that form it folds into a convolution.
static void lower_batch_norm(ing_op *op) {
  static const char *const names[] = {"the scale", "the bias", "the mean", "the variance"};
  ing_node *x = ing_op_input(op, 0, 1, ING_MAX_RANK);
  x = x->shape.rank == 1 ? ing_place(x, 0, 2) : x;
  const int rank = x->shape.rank;
  ing_shape shape = {0};
  ing_push_dims(&shape, x, 1, ing_attr_int(op, "spatial", 1) ? 2 : rank);
  ing_node *terms[ING_COUNT_OF(names)];
  for (int i = 0; i < ING_COUNT_OF(names); i++) {
    terms[i] = ing_expect_shape(op, op->in[1 + i], &shape, names[i]);
  }
  if (ing_attr_int(op, "training_mode", 0) || (op->node->opset < 14 && ing_op_wants(op, 1))) {
    const uint32_t axes = 1U | ing_axis_range(1 + shape.rank, rank);
    ing_node *mean = ing_mean(op, x, axes);
    op->out[3] = ing_squeeze(mean, axes);
    op->out[4] = ing_squeeze(mean_square(op, x, ing_x_sub(ing_read(op, x), ing_read(op, mean)), axes), axes);
    for (int i = 0; i < 2; i++) {
      op->out[1 + i] = running_statistic(op, terms[2 + i], op->out[3 + i]);
      terms[2 + i] = op->out[3 + i];
      op->out[3 + i] = ing_cast(op->out[3 + i], x->dtype);
    }
  }
  const ing_dtype work = ing_compute_type(x->dtype);
  ing_x read[ING_COUNT_OF(names)];
  for (int i = 0; i < ING_COUNT_OF(names); i++) {
    read[i] = ing_x_cast(ing_read(op, terms[i]), work);
  }
  const ing_x gain = ing_x_mul(read[0], inverse_root(read[3], read_epsilon(op)));
  ing_node *factor = ing_place(ing_formula(op, work, &shape, gain), 1, rank);
  ing_node *offset = ing_place(ing_formula(op, work, &shape, ing_x_sub(read[1], ing_x_mul(read[2], gain))), 1, rank);
  const ing_x y = ing_x_add(ing_x_mul(ing_read(op, x), ing_read(op, factor)), ing_read(op, offset));
  op->out[0] = ing_reshape(ing_formula(op, x->dtype, &x->shape, y), &op->in[0]->shape);
}

static void lower_mean_variance_norm(ing_op *op) {
  static const int64_t per_channel[] = {0, 2, 3};
  ing_node *x = op->in[0];
  const ing_ints stated = ing_attr(op, "axes", ING_ATTR_INTS) ? ing_attr_ints(op, "axes") : (ing_ints){3, per_channel};
  const uint32_t axes = ing_op_axis_set(op, ing_op_axis_list(op, stated, x->shape.rank), x->shape.rank);
  const ing_x centered = ing_x_sub(ing_read(op, x), ing_read(op, ing_mean(op, x, axes)));
  const ing_x deviation = ing_x_unary(ING_X_SQRT, ing_read(op, mean_square(op, x, centered, axes)));
  op->out[0] = ing_formula(op, x->dtype, &x->shape,
                           ing_x_div(centered, ing_x_addn(deviation, ing_attr_float(op, "epsilon", 1e-9F))));
}

static void lower_lp_norm(ing_op *op) {
  ing_node *x = op->in[0];
  const int64_t p = ing_attr_int(op, "p", 2);
  if (p != 1 && p != 2) {
    ing_op_invalid(op, "p is %" PRId64 ", but must be 1 or 2", p);
  }
  const ing_x value = ing_read(op, x);
  const ing_x term = p == 1 ? ing_x_unary(ING_X_ABS, value) : ing_x_square(value);
  const ing_x sum = ing_read(op, ing_sum_of(op, x, term, 1U << ing_attr_axis(op, -1, x->shape.rank)));
  const ing_x norm = p == 1 ? sum : ing_x_unary(ING_X_SQRT, sum);
  op->out[0] = ing_formula(op, x->dtype, &x->shape, ing_x_select(ing_x_equals(norm, 0), norm, ing_x_div(value, norm)));
}

// The sum over neighbouring channels is a window that slides along them.
static void lower_lrn(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 2, ING_MAX_RANK);
  const int64_t size = ing_attr_size(op, "size", 1, 0);
  const ing_x value = ing_read(op, x);
  // The window slides over the channels, and the pixels take their place.
  const ing_shape *planes =
      ING_DIMS(x->shape.dims[0], x->shape.dims[1], ing_op_dim(op, 1), ing_span(x, 2, x->shape.rank));
  ing_node *squares = ing_reshape(ing_formula(op, value->dtype, &x->shape, ing_x_square(value)), planes);
  const ing_window window = {2, {size, 1}, {1, 1}, {1, 1}, {ing_op_dim(op, (size - 1) / 2), ing_op_dim(op, 0)}};
  ing_node *sums = ing_pool(ING_REDUCE_SUM, ing_move_axis(squares, 3, 1), &window, planes->dims + 1);
  const ing_x sum = ing_read(op, ing_reshape(ing_move_axis(sums, 1, 3), &x->shape));
  const ing_x base =
      ing_x_addn(ing_x_muln(sum, ing_attr_float(op, "alpha", 1e-4F) / (double)size), ing_attr_float(op, "bias", 1));
  const ing_x divisor = ing_x_power(base, ing_x_like(base, ing_attr_float(op, "beta", 0.75F)));
  op->out[0] = ing_formula(op, x->dtype, &x->shape, ing_x_div(value, divisor));
}

const ing_op_def ing_normalize_ops[] = {
    {"BatchNormalization", 7, "fffff", lower_batch_norm},
    {"GroupNormalization", 18, "f==", lower_group_norm},
    {"InstanceNormalization", 6, "f==", lower_instance_norm},
    // ONNX Runtime's optimiser writes this one, and the simplified one, into files of any opset.
    {"LayerNormalization", 1, "ff|f", lower_layer_norm, CENTERED},
    {"LpNormalization", 1, "f", lower_lp_norm},
    {"LRN", 1, "f", lower_lrn},
    {"MeanVarianceNormalization", 9, "f", lower_mean_variance_norm},
    {"RMSNormalization", 23, "ff", lower_layer_norm, ROOT_MEAN_SQUARE},
    {"SimplifiedLayerNormalization", 1, "ff", lower_layer_norm, ROOT_MEAN_SQUARE},
    {0},
};
