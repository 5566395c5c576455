// Softmax, its relatives, and the losses that are built on it.
#include "ops/parts.h"

static ing_x below_maximum(ing_op *op, ing_node *x, int axis) {
  return ing_x_sub(ing_read(op, x), ing_read(op, ing_reduce(ING_REDUCE_MAX, x, 1U << axis)));
}

ing_node *ing_softmax(ing_op *op, ing_node *x, int axis, ing_dtype dtype) {
  ing_node *powers =
      ing_formula(op, ing_compute_type(x->dtype), &x->shape, ing_x_unary(ING_X_EXP, below_maximum(op, x, axis)));
  ing_node *sum = ing_reduce(ING_REDUCE_SUM, powers, 1U << axis);
  return ing_formula(op, dtype, &x->shape, ing_x_div(ing_read(op, powers), ing_read(op, sum)));
}

// Terms that are exactly 1 are counted apart from the rest, which they would swamp: a sum near 1 keeps its digits.
static ing_x log_of_exponentials(ing_op *op, const ing_node *like, ing_x exponent, uint32_t axes) {
  const ing_x is_one = ing_x_equals(exponent, 0);
  const ing_x other = ing_x_select(is_one, ing_x_like(exponent, 0), ing_x_unary(ING_X_EXP, exponent));
  const ing_x rest = ing_read(op, ing_sum_of(op, like, other, axes));
  const ing_x ones = ing_read(op, ing_sum_of(op, like, ing_x_cast(is_one, exponent->dtype), axes));
  const ing_x near_one = ing_x_unary(ING_X_LOG1P, ing_x_add(rest, ing_x_addn(ones, -1)));
  return ing_x_select(ing_x_above(ones, 0), near_one, ing_x_unary(ING_X_LOG, rest));
}

static ing_node *log_softmax(ing_op *op, ing_node *x, int axis, ing_dtype dtype) {
  const ing_x shifted = below_maximum(op, x, axis);
  return ing_formula(op, dtype, &x->shape, ing_x_sub(shifted, log_of_exponentials(op, x, shifted, 1U << axis)));
}

// A log-softmax that is spelled out gets the same care as the operator.
static void lower_log(ing_op *op) {
  ing_node *x = op->in[0];
  const ing_node *terms = x->prim == ING_REDUCE && x->reducer == ING_REDUCE_SUM ? x->inputs[0] : NULL;
  if (terms && terms->prim == ING_MAP && terms->expr->op == ING_X_EXP && terms->expr->args[0]->op == ING_X_ARG) {
    const ing_x value = log_of_exponentials(op, terms, ing_read(op, terms->inputs[0]), x->axes);
    op->out[0] = ing_formula(op, x->dtype, &x->shape, value);
  } else {
    op->out[0] = ing_unary(ING_X_LOG, x);
  }
}

static ing_node *hardmax(ing_op *op, ing_node *x, int axis, ing_dtype dtype) {
  const ing_x first = ing_read(op, ing_reduce(ING_REDUCE_ARGMAX, x, 1U << axis));
  return ing_formula(op, dtype, &x->shape, ing_x_eq(ing_x_index(op->graph, axis), first));
}

enum { SOFT, LOG_SOFT, HARD };

static void lower_softmax(ing_op *op) {
  static ing_node *(*const kinds[])(ing_op *, ing_node *, int, ing_dtype) = {ing_softmax, log_softmax, hardmax};
  ing_node *x = op->in[0];
  // Before opset 13 it works over all the axes from `axis` on.
  const bool is_old = op->node->opset < 13;
  const int axis = ing_attr_axis(op, is_old ? 1 : -1, x->shape.rank);
  ing_node *rows = is_old ? ing_merge_axes(x, axis, x->shape.rank) : x;
  op->out[0] = ing_reshape(kinds[op->def->variant](op, rows, axis, x->dtype), &x->shape);
}

static ing_node *likelihood_loss(ing_op *op, ing_node *scores) {
  enum { MEAN, SUM, NONE };
  const int reduction = ing_attr_choice(op, "reduction", ING_CHOICES("mean", "sum", "none"));
  const ing_dtype dtype = op->in[0]->dtype;
  const ing_dim classes = scores->shape.dims[1];
  ing_shape shape = *ING_DIMS(scores->shape.dims[0]);
  ing_push_dims(&shape, scores, 2, scores->shape.rank);
  ing_node *targets = ing_expect_shape(op, op->in[1], &shape, "the target");
  const ing_x target = ing_read_index(op, targets);
  const ing_onnx_attr *ignored = ing_attr(op, "ignore_index", ING_ATTR_INT);
  const ing_x counts = ignored ? ing_x_not(ing_x_eq(target, ing_x_int(op->graph, ignored->ints[0])))
                               : ing_x_number(op->graph, ING_BOOL, 1);
  ing_position source = {{ing_x_index(op->graph, 0), ing_checked_index(op, ing_x_or_else(counts, target, 0), classes)}};
  for (int k = 1; k < shape.rank; k++) {
    source.at[k + 1] = ing_x_index(op->graph, k);
  }
  const ing_x score = ing_read_at(op, scores, source.at);
  const ing_x weight =
      op->in[2] ? ing_read_at(op, ing_expect_shape(op, op->in[2], ING_DIMS(classes), "the weight"), &source.at[1])
                : ing_x_like(score, 1);
  const ing_x loss = ing_x_or_else(counts, ing_x_mul(ing_x_unary(ING_X_NEG, score), weight), 0);
  if (reduction == NONE) {
    return ing_formula(op, dtype, &shape, loss);
  }
  const uint32_t all = ing_axis_range(0, shape.rank);
  ing_x total = ing_read(op, ing_squeeze(ing_sum_of(op, targets, loss, all), all));
  if (reduction == MEAN) {
    total = ing_x_div(total,
                      ing_read(op, ing_squeeze(ing_sum_of(op, targets, ing_x_or_else(counts, weight, 0), all), all)));
  }
  return ing_formula(op, dtype, NULL, total);
}

static void lower_likelihood_loss(ing_op *op) {
  op->out[0] = likelihood_loss(op, ing_op_input(op, 0, 2, ING_MAX_RANK));
}

static void lower_cross_entropy_loss(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 2, ING_MAX_RANK);
  ing_node *scores = log_softmax(op, x, 1, ing_compute_type(x->dtype));
  op->out[0] = likelihood_loss(op, scores);
  op->out[1] = ing_cast(scores, x->dtype);
}

const ing_op_def ing_softmax_ops[] = {
    {"Hardmax", 1, "f", lower_softmax, HARD},
    {"Log", 6, "f", lower_log},
    {"LogSoftmax", 1, "f", lower_softmax, LOG_SOFT},
    {"NegativeLogLikelihoodLoss", 12, "fi|=", lower_likelihood_loss},
    {"Softmax", 1, "f", lower_softmax, SOFT},
    {"SoftmaxCrossEntropyLoss", 12, "fi|=", lower_cross_entropy_loss},
    {0},
};
