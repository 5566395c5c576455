// Random operators. Each element is a hash of its position, of the node, and of a seed that differs for each run.
//
// A node with a `seed` attribute uses that alone, and so gives the same numbers on every run and every device.
#include <math.h>

#include "ops/parts.h"

static ing_x bits(ing_op *op, uint64_t value) {
  return ing_x_const(op->graph, ING_U64, (ing_scalar){.i = (int64_t)value});
}

// Steps a state and scrambles it, as SplitMix64 does.
static ing_x mix(ing_op *op, ing_x state, ing_x steps) {
  static const uint64_t shifts[] = {30, 27, 31};
  static const uint64_t factors[] = {0xbf58476d1ce4e5b9, 0x94d049bb133111eb, 1};
  ing_x z = ing_x_add(state, ing_x_mul(ing_x_cast(ing_x_addn(steps, 1), ING_U64), bits(op, 0x9e3779b97f4a7c15)));
  for (int i = 0; i < ING_COUNT_OF(shifts); i++) {
    z = ing_x_mul(ing_x_binary(ING_X_XOR, z, ing_x_binary(ING_X_SHR, z, bits(op, shifts[i]))), bits(op, factors[i]));
  }
  return z;
}

static ing_x node_seed(ing_op *op) {
  const ing_onnx_attr *fixed = ing_onnx_find_attr(op->node, "seed");
  if (fixed) {
    const double value = fixed->kind == ING_ATTR_INT ? (double)fixed->ints[0] : ing_attr_float(op, "seed", 0);
    return mix(op, ing_x_bitcast(ing_x_number(op->graph, ING_F64, value), ING_F64, ING_U64), bits(op, 0));
  }
  ing_lowerer *lowerer = op->lowerer;
  if (!lowerer->seed) {
    lowerer->seed = ing_dim_symbol(op->graph, (ing_symbol){ING_SYMBOL_SEED, "seed", 0, ING_UNBOUNDED, 1});
  }
  return mix(op, ing_x_cast(ing_x_dim(lowerer->seed), ING_U64), bits(op, (uint64_t)lowerer->random_count++));
}

static ing_x random_bits(ing_op *op, const ing_shape *shape) {
  return mix(op, node_seed(op), ing_ravel(op, shape->rank, ing_here(op).at, shape->dims));
}

// From 0 up to 1, out of 24 of the bits.
static ing_x fraction(ing_op *op, ing_x random, int first_bit) {
  const ing_x field = ing_x_and(ing_x_binary(ING_X_SHR, random, bits(op, (uint64_t)first_bit)), bits(op, 0xffffff));
  return ing_x_muln(ing_x_cast(ing_x_cast(field, ING_I32), ING_F32), 0x1p-24);
}

static ing_x uniform(ing_op *op, const ing_shape *shape, ing_dtype dtype) {
  return ing_x_cast(fraction(op, random_bits(op, shape), 0), ing_real_type(dtype));
}

// By the Box-Muller transform.
static ing_x normal(ing_op *op, const ing_shape *shape, ing_dtype dtype) {
  const ing_x random = random_bits(op, shape);
  const ing_x energy = ing_x_muln(ing_x_unary(ING_X_LOG, ing_x_from(1, fraction(op, random, 0))), -2);
  const ing_x angle = ing_x_muln(fraction(op, random, 32), 2 * M_PI);
  return ing_x_cast(ing_x_mul(ing_x_unary(ING_X_SQRT, energy), ing_x_unary(ING_X_COS, angle)), ing_real_type(dtype));
}

enum { UNIFORM, NORMAL };

static void lower_random(ing_op *op) {
  const ing_shape shape = op->in[0] ? op->in[0]->shape : ing_attr_shape(op, "shape");
  const ing_dtype dtype = ing_attr_dtype(op, "dtype", op->in[0] ? op->in[0]->dtype : ING_F32);
  if (!ing_dtype_is_float(dtype)) {
    ing_op_invalid(op, "it would make %s numbers, but can only make floating-point ones", ing_dtype_name(dtype));
  }
  const bool is_normal = op->def->variant == NORMAL;
  const double offset = ing_attr_float(op, is_normal ? "mean" : "low", 0);
  const double scale = is_normal ? ing_attr_float(op, "scale", 1) : ing_attr_float(op, "high", 1) - offset;
  const ing_x sample = is_normal ? normal(op, &shape, dtype) : uniform(op, &shape, dtype);
  op->out[0] = ing_formula(op, dtype, &shape, ing_x_addn(ing_x_muln(sample, scale), offset));
}

static void lower_bernoulli(ing_op *op) {
  ing_node *p = op->in[0];
  const ing_x happens = ing_x_lt(uniform(op, &p->shape, p->dtype), ing_read(op, p));
  op->out[0] = ing_formula(op, ing_attr_dtype(op, "dtype", p->dtype), &p->shape, happens);
}

// A sample's class is the number of running totals of the probabilities that lie at or below a uniform number.
static void lower_multinomial(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 2, 2);
  const ing_shape *shape = ING_DIMS(x->shape.dims[0], ing_op_dim(op, ing_attr_size(op, "sample_size", 0, 1)));
  ing_node *totals = ing_scan(ING_REDUCE_SUM, ing_softmax(op, x, 1, ing_compute_type(x->dtype)));
  const ing_x last = ing_x_dim(ing_dim_addi(x->shape.dims[1], -1));
  const ing_x all = ing_read_at(op, totals, (ing_x[]){ing_x_index(op->graph, 0), last});
  ing_node *draws = ing_formula(op, totals->dtype, shape, ing_x_mul(uniform(op, shape, x->dtype), all));
  ing_node *passed = ing_binary(ING_X_LE, ing_unsqueeze(totals, 1U << 1), ing_unsqueeze(draws, 1U << 2));
  ing_node *classes = ing_squeeze(ing_reduce(ING_REDUCE_SUM, ing_cast(passed, ING_I64), 1U << 2), 1U << 2);
  op->out[0] = ing_formula(op, ing_attr_dtype(op, "dtype", ING_I32), shape, ing_x_min(ing_read(op, classes), last));
}

static void lower_dropout(ing_op *op) {
  ing_node *x = op->in[0];
  const ing_dtype mask_type = op->node->opset < 10 ? x->dtype : ING_BOOL;
  const ing_x is_training = ing_read_input(op, 2, ing_x_number(op->graph, ING_BOOL, 0));
  if (ing_x_is(is_training, 0)) {
    op->out[0] = x;
    op->out[1] = ing_full(op, mask_type, &x->shape, 1);
    return;
  }
  const ing_x value = ing_read(op, x);
  const ing_x ratio = ing_x_or_else(is_training, ing_read_input(op, 1, ing_x_like(value, 0.5)), 0);
  const ing_x kept = ing_x_le(ratio, uniform(op, &x->shape, x->dtype));
  op->out[0] = ing_formula(op, x->dtype, &x->shape, ing_x_or_else(kept, ing_x_div(value, ing_x_from(1, ratio)), 0));
  op->out[1] = ing_formula(op, mask_type, &x->shape, kept);
}

const ing_op_def ing_random_ops[] = {
    {"Bernoulli", 15, "f", lower_bernoulli},
    {"Dropout", 7, "f|fb", lower_dropout},
    {"Multinomial", 7, "f", lower_multinomial},
    {"RandomNormal", 1, "", lower_random, NORMAL},
    {"RandomNormalLike", 1, "a", lower_random, NORMAL},
    {"RandomUniform", 1, "", lower_random, UNIFORM},
    {"RandomUniformLike", 1, "a", lower_random, UNIFORM},
    {0},
};
