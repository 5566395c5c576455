// Layers of sequence models that hand a state from one call to the next.
#include "ops/attention.h"

#define MAX_UNROLLED_STEPS 8192

static void lower_causal_conv(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 3, 3);
  const ing_dim channels = ing_op_dim(op, ing_op_extent(op, 1, 0));
  const ing_dim taps = ing_op_dim(op, ing_op_extent(op, 1, 2));
  const ing_dim length = x->shape.dims[2];
  const ing_window window = {1, {ing_dim_value(taps)}, {1}, {ing_attr_size(op, "dilation", 1, 1)}, {ing_op_dim(op, 0)}};
  ing_require_at_most(ing_op_dim(op, 1), ing_dim_min(taps, channels), "the weight must not be empty");
  ing_node *w = ing_expect_shape(op, op->in[1], ING_DIMS(channels, ing_op_dim(op, 1), taps), "the weight");
  x = ing_expect_shape(op, x, ING_DIMS(x->shape.dims[0], channels, length), "the input");
  const ing_shape *state =
      ING_DIMS(x->shape.dims[0], channels, ing_dim_muli(ing_dim_addi(taps, -1), window.dilations[0]));
  ing_node *all = ing_after_past(
      op->in[3] ? ing_expect_shape(op, op->in[3], state, "past_state") : ing_full(op, x->dtype, state, 0), x);
  ing_node *y = ing_add_bias(op, ing_conv(all, w, &window, ing_dim_value(channels), &length), op->in[2]);
  op->out[0] = ing_attr_choice(op, "activation", ING_CHOICES("none", "silu", "swish")) ? ing_unary(ING_X_SILU, y) : y;
  op->out[1] = ing_slice(all, 2, length, state->dims[2], 1);
}

// Each is [batch, state head, step, feature] in float32, but q is [batch, state head, step, query of the head,
// feature].
typedef struct recurrence {
  ing_node *q, *k, *v, *decay, *rate;
} recurrence;

// Decays and rates come for all features of a head at once, or for all heads at once, or not.
static ing_node *read_gate(ing_op *op, int input, bool is_used, const ing_shape *full) {
  if (!op->in[input] == is_used) {
    ing_op_invalid(op, "update_rule %s input %d", is_used ? "needs" : "does not take", input);
  }
  if (!is_used) {
    return NULL;
  }
  const int64_t heads = ing_op_extent(op, input, 2) == 1 ? 1 : ing_dim_value(full->dims[1]);
  return ing_expect_broadcast(op, ing_split_heads(op, ing_cast(op->in[input], ING_F32), heads), full,
                              "'decay' or 'beta'");
}

static recurrence read_recurrence(ing_op *op) {
  enum { GATED_DELTA, GATED, DELTA };
  const int rule = ing_attr_choice(op, "update_rule", ING_CHOICES("gated_delta", "gated", "delta", "linear"));
  const int64_t key_heads = ing_attr_size(op, "kv_num_heads", 1, 0);
  const int64_t stated = ing_attr_size(op, "v_num_heads", 0, 0);
  const ing_dim heads = ing_op_dim(op, stated ? stated : key_heads);
  const char *what = "the heads must form equal groups";
  const ing_dim copies = ing_divide_evenly(heads, ing_op_dim(op, key_heads), what);
  ing_node *q =
      ing_repeat(ing_split_heads(op, ing_cast(op->in[0], ING_F32), ing_attr_size(op, "q_num_heads", 1, 0)), 1, copies);
  const ing_dim *dims = q->shape.dims;
  const ing_shape *keys = ING_DIMS(dims[0], heads, dims[2], dims[3]);
  recurrence r;
  r.q = ing_move_axis(
      ing_reshape(q, ING_DIMS(dims[0], heads, ing_divide_evenly(dims[1], heads, what), dims[2], dims[3])), 2, 3);
  r.k = ing_expect_shape(op, ing_repeat(ing_split_heads(op, ing_cast(op->in[1], ING_F32), key_heads), 1, copies), keys,
                         "the key");
  r.v = ing_split_heads(op, ing_cast(op->in[2], ING_F32), ing_dim_value(heads));
  r.v = ing_expect_shape(op, r.v, ING_DIMS(dims[0], heads, dims[2], r.v->shape.dims[3]), "the value");
  r.decay = read_gate(op, 4, rule == GATED_DELTA || rule == GATED, keys);
  r.rate = read_gate(op, 5, rule == GATED_DELTA || rule == DELTA, ING_DIMS(dims[0], heads, dims[2], ing_op_dim(op, 1)));
  return r;
}

// One step of x, as a column or a row of the state [batch, head, key feature, value feature].
static ing_x read_step(ing_op *op, ing_node *x, int64_t step, int spread_axis) {
  return ing_read(op, ing_unsqueeze(ing_take(x, 2, step), 1U << spread_axis));
}

static ing_node *advance(ing_op *op, const recurrence *r, ing_node *state, int64_t step) {
  const ing_x key = read_step(op, r->k, step, 3);
  ing_x kept = ing_read(op, state);
  ing_x update = read_step(op, r->v, step, 2);
  if (r->decay) {
    kept = ing_x_mul(kept, ing_x_unary(ING_X_EXP, read_step(op, r->decay, step, 3)));
  }
  if (r->rate) {
    const ing_x recalled = ing_read(op, ing_sum_of(op, state, ing_x_mul(kept, key), 1U << 2));
    update = ing_x_mul(read_step(op, r->rate, step, 2), ing_x_sub(update, recalled));
  }
  return ing_formula(op, ING_F32, &state->shape, ing_x_add(kept, ing_x_mul(key, update)));
}

// Along a new axis 1, which is there even if there are none.
static ing_node *stack_steps(ing_op *op, ing_node **steps, int count, const ing_shape *each) {
  for (int i = 0; i < count; i++) {
    steps[i] = ing_unsqueeze(steps[i], 1U << 1);
  }
  return count > 0
             ? ing_concat(1, count, steps)
             : ing_full(op, ING_F32,
                        ING_DIMS(each->dims[0], ing_op_dim(op, 0), each->dims[1], each->dims[2], each->dims[3]), 0);
}

// The recurrence is unrolled, so it is lowered anew for each length of sequence.
static void lower_linear_attention(ing_op *op) {
  const int64_t steps = ing_op_extent(op, 0, 1);
  if (steps > MAX_UNROLLED_STEPS) {
    ing_op_unsupported(op, "feed the sequence in parts, through past_state", "it has over %d steps",
                       MAX_UNROLLED_STEPS);
  }
  const recurrence r = read_recurrence(op);
  const ing_dim *dims = r.q->shape.dims;
  const ing_shape *shape = ING_DIMS(dims[0], dims[1], dims[4], r.v->shape.dims[3]);
  ing_node *state = op->in[3] ? ing_cast(ing_expect_shape(op, op->in[3], shape, "past_state"), ING_F32)
                              : ing_full(op, ING_F32, shape, 0);
  ing_node **states = ING_NEW(op->graph->arena, ing_node *, steps);
  ing_node **outputs = ING_NEW(op->graph->arena, ing_node *, steps);
  for (int64_t t = 0; t < steps; t++) {
    states[t] = state = advance(op, &r, state, t);
    ing_node *terms = ing_binary(ING_X_MUL, ing_unsqueeze(ing_take(r.q, 2, t), 1U << 4), ing_unsqueeze(state, 1U << 2));
    outputs[t] = ing_squeeze(ing_reduce(ING_REDUCE_SUM, terms, 1U << 3), 1U << 3);
  }
  ing_node *y =
      ing_merge_axes(stack_steps(op, outputs, (int)steps, ING_DIMS(dims[0], dims[1], dims[3], shape->dims[3])), 2, 5);
  const ing_dtype state_type = op->in[op->in[3] ? 3 : 0]->dtype;
  op->out[0] = ing_formula(op, op->in[0]->dtype, &y->shape, ing_scale_scores(op, ing_read(op, y), dims[4]));
  op->out[1] = ing_cast(state, state_type);
  op->out[2] = ing_cast(stack_steps(op, states, (int)steps, shape), state_type);
}

const ing_op_def ing_stateful_ops[] = {
    {"CausalConvWithState", 27, "f=|==", lower_causal_conv},
    {"LinearAttention", 27, "f==|f==", lower_linear_attention},
    {0},
};
