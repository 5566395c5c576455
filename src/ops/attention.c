// Scaled dot-product attention and rotary position embeddings.
#include "ops/attention.h"

#include <math.h>

enum { BATCH, HEAD, QUERY, KEY, OPERAND_COUNT = 3 };

ing_node *ing_split_heads(ing_op *op, ing_node *x, int64_t heads) {
  if (x->shape.rank != 3) {
    ing_op_invalid(op, "an input has shape %s, but must be [batch, sequence, features]",
                   ing_op_shape_text(op, &x->shape));
  }
  const ing_dim *dims = x->shape.dims;
  const ing_dim features =
      ing_divide_evenly(dims[2], ing_op_dim(op, heads), "the heads must share the features equally");
  return ing_move_axis(ing_reshape(x, ING_DIMS(dims[0], dims[1], ing_op_dim(op, heads), features)), 2, 1);
}

ing_node *ing_join_heads(ing_node *x) { return ing_merge_axes(ing_move_axis(x, 1, 2), 2, 4); }

ing_node *ing_after_past(ing_node *past, ing_node *x) { return past ? ing_concat(2, 2, (ing_node *[]){past, x}) : x; }

static ing_dim heads_a_group(const ing_heads *heads) {
  return ing_divide_evenly(heads->q->shape.dims[HEAD], heads->k->shape.dims[HEAD],
                           "the query heads must be a multiple of the key heads");
}

ing_x ing_scale_scores(ing_op *op, ing_x score, ing_dim features) {
  const double scale = ing_attr_float(op, "scale", 0);
  return scale != 0 ? ing_x_muln(score, scale)
                    : ing_x_mul(score, ing_x_inverse(ing_x_unary(ING_X_SQRT, ing_x_extent(features, score->dtype))));
}

ing_x ing_raw_scores(ing_op *op, ing_heads *heads) {
  const ing_dim *q = heads->q->shape.dims;
  const ing_dim *k = heads->k->shape.dims;
  heads->k = ing_expect_shape(op, heads->k, ING_DIMS(q[BATCH], k[HEAD], k[2], q[3]), "the key");
  heads->v = ing_expect_shape(op, heads->v, ING_DIMS(q[BATCH], k[HEAD], k[2], heads->v->shape.dims[3]), "the value");
  heads->v = ing_cast(heads->v, heads->q->dtype);
  heads->scores = *ING_DIMS(q[BATCH], q[HEAD], q[2], k[2]);
  heads->is_explicit = heads->is_explicit || heads->q->dtype == ING_F64;
  ing_x score = ing_x_result(op->graph, 0, heads->q->dtype);
  if (heads->is_explicit) {
    ing_node *keys = ing_swap_last_axes(ing_repeat(heads->k, HEAD, heads_a_group(heads)));
    score = ing_read(op, ing_matmul(ing_widen(heads->q), ing_widen(keys)));
  }
  return ing_scale_scores(op, score, q[3]);
}

ing_x ing_soft_cap(ing_op *op, ing_x score) {
  const double cap = ing_attr_float(op, "softcap", 0);
  return cap > 0 ? ing_x_muln(ing_x_unary(ING_X_TANH, ing_x_muln(score, 1 / cap)), cap) : score;
}

ing_x ing_window_mask(ing_x score, ing_x offset, int64_t before, int64_t after) {
  const ing_x own = ing_x_add(ing_x_index(score->graph, QUERY), offset);
  const ing_x key = ing_x_index(score->graph, KEY);
  score = before < 0 ? score : ing_x_or_else(ing_x_le(own, ing_x_addn(key, (double)before)), score, -INFINITY);
  return after < 0 ? score : ing_x_or_else(ing_x_le(key, ing_x_addn(own, (double)after)), score, -INFINITY);
}

ing_x ing_read_by_batch(ing_op *op, const ing_heads *heads, ing_node *vector, const char *what) {
  vector = ing_expect_shape(op, ing_flatten(vector), ING_DIMS(heads->q->shape.dims[BATCH]), what);
  return ing_read_index(op, ing_place(vector, BATCH, 4));
}

static ing_node *safe_softmax(ing_op *op, ing_node *scores) {
  const ing_x is_masked = ing_x_equals(ing_read(op, ing_reduce(ING_REDUCE_MAX, scores, 1U << KEY)), -INFINITY);
  const ing_x probability = ing_read(op, ing_softmax(op, scores, KEY, scores->dtype));
  return ing_formula(op, scores->dtype, &scores->shape,
                     ing_x_select(is_masked, ing_x_like(probability, 0), probability));
}

// Moves a formula to the primitive's inputs. Where heads share keys, the head axis is split in two, so that keys and
// values are broadcast rather than copied.
typedef struct fusion {
  ing_op *op;
  const ing_heads *heads;
  ing_dim group;  // NULL if the head axis stays whole
  ing_node_list inputs;
} fusion;

static ing_node *split_head_axis(const fusion *f, ing_node *x) {
  const ing_dim *dims = x->shape.dims;
  return f->group ? ing_reshape(x, ING_DIMS(dims[BATCH], f->heads->k->shape.dims[HEAD], f->group, dims[2], dims[3]))
                  : x;
}

static ing_x move_to_primitive(void *state, ing_x x) {
  fusion *f = state;
  ing_graph *graph = f->op->graph;
  if (x->op == ING_X_INDEX && f->group && x->slot > BATCH) {
    const ing_x next = ing_x_index(graph, x->slot + 1);
    return x->slot == HEAD ? ing_x_add(ing_x_mul(x, ing_x_dim(f->group)), next) : next;
  }
  if (x->op != ING_X_ARG && x->op != ING_X_LOAD) {
    return x;
  }
  ing_node *operand = f->op->operands.items[x->slot];
  if (x->op == ING_X_LOAD) {
    return ing_x_load(graph, ING_PUSH(graph->arena, f->inputs, operand), x->dtype, x->arg_count, x->args);
  }
  operand = split_head_axis(f, ing_broadcast(operand, &f->heads->scores));
  return ing_x_arg(graph, ING_PUSH(graph->arena, f->inputs, operand), x->dtype);
}

ing_node *ing_attend(ing_op *op, ing_heads *heads, ing_x score) {
  const ing_dim group = heads_a_group(heads);
  if (heads->is_explicit) {
    heads->probabilities = safe_softmax(op, ing_formula(op, score->dtype, &heads->scores, score));
    return ing_matmul(ing_cast(heads->probabilities, heads->v->dtype), ing_repeat(heads->v, HEAD, group));
  }
  fusion f = {op, heads, ing_dim_is(group, 1) ? NULL : group};
  const uint32_t group_axis = f.group ? 2U << HEAD : 0;
  ING_PUSH(op->graph->arena, f.inputs, split_head_axis(&f, heads->q));
  ING_PUSH(op->graph->arena, f.inputs, ing_unsqueeze(heads->k, group_axis));
  ING_PUSH(op->graph->arena, f.inputs, ing_unsqueeze(heads->v, group_axis));
  score = ing_x_rewrite(score, move_to_primitive, &f);
  ing_node *y = ing_attention(score, ing_x_has(score, ING_X_SELECT) || f.inputs.count > OPERAND_COUNT, f.inputs.count,
                              f.inputs.items);
  return f.group ? ing_merge_axes(y, HEAD, HEAD + 2) : y;
}

// A mask that is shorter than the keys hides the rest of them.
static ing_x apply_mask(ing_op *op, const ing_heads *heads, ing_x score, ing_node *mask) {
  const bool is_boolean = mask->dtype == ING_BOOL;
  const int last = mask->shape.rank - 1;
  mask = is_boolean ? mask : ing_cast(mask, ing_dtype_is_float(mask->dtype) ? mask->dtype : score->dtype);
  if (last >= 0 && op->node->opset >= 24 && mask->shape.dims[last] != heads->scores.dims[KEY]) {
    ing_require_at_most(mask->shape.dims[last], heads->scores.dims[KEY], "the mask must not be longer than the keys");
    const ing_dim missing = ing_dim_sub(heads->scores.dims[KEY], mask->shape.dims[last]);
    mask = ing_pad_axis(mask, last, ing_op_dim(op, 0), missing, is_boolean ? 0 : -INFINITY);
  }
  const ing_x entry = ing_read(op, ing_expect_broadcast(op, mask, &heads->scores, "the mask"));
  return is_boolean ? ing_x_or_else(entry, score, -INFINITY) : ing_x_add(score, ing_x_cast(entry, score->dtype));
}

static ing_node *read_heads(ing_op *op, int input, const char *count_name) {
  const int rank = ing_op_input(op, 0, 3, 4)->shape.rank;
  ing_node *x = ing_op_input(op, input, rank, rank);
  return rank == 3 ? ing_split_heads(op, x, ing_attr_size(op, count_name, 1, 0)) : x;
}

static void lower_attention(ing_op *op) {
  enum { RAW, CAPPED, MASKED, PROBABILITIES };
  if (!op->in[4] != !op->in[5] || (op->in[4] && op->in[6])) {
    ing_op_invalid(op, "past_key and past_value go together, and not with nonpad_kv_seqlen");
  }
  ing_heads heads = {read_heads(op, 0, "q_num_heads"), .is_explicit = ing_op_wants(op, 3)};
  op->out[1] = heads.k = ing_after_past(op->in[4], read_heads(op, 1, "kv_num_heads"));
  op->out[2] = heads.v = ing_after_past(op->in[5], read_heads(op, 2, "kv_num_heads"));
  ing_x stages[PROBABILITIES + 1] = {ing_raw_scores(op, &heads)};
  ing_x score = stages[CAPPED] = ing_soft_cap(op, stages[RAW]);
  score = op->in[3] ? apply_mask(op, &heads, score, op->in[3]) : score;
  ing_x offset = op->in[4] ? ing_x_dim(op->in[4]->shape.dims[2]) : ing_x_int(op->graph, 0);
  if (op->in[6]) {
    const ing_x length = ing_read_by_batch(op, &heads, op->in[6], "nonpad_kv_seqlen");
    offset = ing_x_sub(length, ing_x_dim(heads.scores.dims[QUERY]));
    score = ing_x_or_else(ing_x_lt(ing_x_index(op->graph, KEY), length), score, -INFINITY);
  }
  const int64_t after = ing_attr_int(op, "is_causal", 0) ? 0 : ing_attr_size(op, "right_window_size", -1, -1);
  stages[MASKED] = ing_window_mask(score, offset, ing_attr_size(op, "left_window_size", -1, -1), after);
  ing_node *y = ing_attend(op, &heads, stages[MASKED]);
  op->out[0] = op->in[0]->shape.rank == 3 ? ing_join_heads(y) : y;
  if (ing_op_wants(op, 3)) {
    const int64_t stage = ing_attr_size(op, "qk_matmul_output_mode", RAW, RAW);
    stages[PROBABILITIES] = ing_read(op, heads.probabilities);
    op->out[3] = stage <= PROBABILITIES ? ing_formula(op, y->dtype, &heads.scores, stages[stage]) : NULL;
  }
}

ing_node *ing_rotate(ing_op *op, ing_node *x, ing_node *cosines, ing_node *sines, bool interleaved) {
  const ing_dim *dims = x->shape.dims;
  const ing_dim pairs = cosines->shape.dims[cosines->shape.rank - 1];
  const ing_dim turned = ing_dim_muli(pairs, 2);
  const ing_dim two = ing_op_dim(op, 2);
  ing_require_at_most(turned, dims[3], "the rotated features must fit in a head");
  const int side_axis = interleaved ? 4 : 3;
  const ing_shape shape =
      interleaved ? *ING_DIMS(dims[0], dims[1], dims[2], pairs, two) : *ING_DIMS(dims[0], dims[1], dims[2], two, pairs);
  ing_node *paired = ing_reshape(ing_slice(x, 3, ing_op_dim(op, 0), turned, 1), &shape);
  ing_x table[2];
  for (int i = 0; i < 2; i++) {
    ing_node *angles =
        ing_expect_broadcast(op, i ? sines : cosines, ING_DIMS(dims[0], dims[2], pairs), "a table of rotations");
    table[i] =
        ing_x_cast(ing_read(op, ing_unsqueeze(angles, 1U << HEAD | 1U << side_axis)), ing_compute_type(x->dtype));
  }
  const ing_x across = ing_x_mul(ing_read(op, ing_reverse(paired, side_axis)), table[1]);
  const ing_x along = ing_x_mul(ing_read(op, paired), table[0]);
  const ing_x y = ing_x_select(ing_x_equals(ing_x_index(op->graph, side_axis), 0), ing_x_sub(along, across),
                               ing_x_add(along, across));
  ing_node *parts[] = {ing_merge_axes(ing_formula(op, x->dtype, &shape, y), 3, 5),
                       ing_slice(x, 3, turned, ing_dim_sub(dims[3], turned), 1)};
  return ing_concat(3, turned == dims[3] ? 1 : 2, parts);
}

static void lower_rotary_embedding(ing_op *op) {
  ing_node *x = read_heads(op, 0, "num_heads");
  const int64_t stated = ing_attr_size(op, "rotary_embedding_dim", 0, 0);
  ing_node *tables[2];
  for (int i = 0; i < 2; i++) {
    tables[i] = op->in[3] ? ing_gather(op, ing_op_input(op, 1 + i, 2, 2), 0, ing_op_input(op, 3, 2, 2), true)
                          : ing_op_input(op, 1 + i, 3, 3);
  }
  ing_require_equal(ing_dim_muli(tables[0]->shape.dims[2], 2), stated ? ing_op_dim(op, stated) : x->shape.dims[3],
                    "the tables must have an entry for each pair of rotated features");
  ing_node *y = ing_rotate(op, x, tables[0], tables[1], ing_attr_int(op, "interleaved", 0));
  op->out[0] = op->in[0]->shape.rank == 3 ? ing_join_heads(y) : y;
}

const ing_op_def ing_attention_ops[] = {
    {"Attention", 23, "f=f|a=fi", lower_attention},
    {"RotaryEmbedding", 23, "f==|i", lower_rotary_embedding},
    {0},
};
