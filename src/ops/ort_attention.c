// ONNX Runtime's attention operators.
#include <math.h>

#include "ops/attention.h"
#include "ops/quantize.h"

static void refuse_attributes(ing_op *op, const char *const *names) {
  for (; *names; names++) {
    if (ing_attr_int(op, *names, 0) > 0) {
      ing_op_unsupported(op, "use the model from before ONNX Runtime optimised it", "it sets '%s'", *names);
    }
  }
}

static void refuse_inputs(ing_op *op, int first) {
  for (int i = first; i < op->node->inputs.count; i++) {
    if (op->in[i]) {
      ing_op_unsupported(op, "use the model from before ONNX Runtime optimised it", "it has input %d ('%s')", i,
                         op->node->inputs.items[i]);
    }
  }
}

static ing_x add_score_bias(ing_op *op, const ing_heads *heads, ing_x score, ing_node *bias) {
  return bias ? ing_x_add(score, ing_read(op, ing_expect_broadcast(op, bias, &heads->scores, "attention_bias")))
              : score;
}

// The mask is a vector of lengths, perhaps followed by starts; or flags for each key; or for each query and key.
static ing_x is_visible(ing_op *op, const ing_heads *heads, int input) {
  ing_node *mask = ing_op_input(op, input, 1, 3);
  const ing_dim batch = heads->scores.dims[0];
  const ing_x key = ing_x_index(op->graph, 3);
  if (mask->shape.rank > 1) {
    mask = ing_unsqueeze(mask, mask->shape.rank == 2 ? 3U << 1 : 1U << 1);
    return ing_x_above(ing_read(op, ing_expect_broadcast(op, mask, &heads->scores, "the mask")), 0);
  }
  if (mask->shape.dims[0] != ing_dim_muli(batch, 2)) {
    return ing_x_lt(key, ing_read_by_batch(op, heads, mask, "the mask"));
  }
  const ing_x end = ing_read_by_batch(op, heads, ing_slice(mask, 0, ing_op_dim(op, 0), batch, 1), "the mask");
  return ing_x_and(ing_x_lt(key, end),
                   ing_x_le(ing_read_by_batch(op, heads, ing_slice(mask, 0, batch, batch, 1), "the mask"), key));
}

// Sets output 0.
static void attend_with_mask(ing_op *op, ing_heads *heads, int mask_input, ing_node *bias) {
  ing_x score = add_score_bias(op, heads, ing_raw_scores(op, heads), bias);
  if (op->in[mask_input]) {
    const ing_x hidden = ing_x_addn(score, ing_attr_float(op, "mask_filter_value", -10000));
    score = ing_x_select(is_visible(op, heads, mask_input), score, hidden);
  }
  if (ing_attr_int(op, "unidirectional", 0)) {
    score = ing_window_mask(score, ing_x_dim(ing_dim_sub(heads->scores.dims[3], heads->scores.dims[2])), -1, 0);
  }
  op->out[0] = ing_join_heads(ing_attend(op, heads, score));
}

// Cuts the last axis into parts of these sizes.
static void split_features(ing_op *op, ing_node *x, const ing_dim *sizes, ing_node **out_parts) {
  const int last = x->shape.rank - 1;
  ing_require_equal(ing_dim_add(sizes[0], ing_dim_add(sizes[1], sizes[2])), x->shape.dims[last],
                    "the features must be those of the query, the key and the value");
  ing_dim start = ing_op_dim(op, 0);
  for (int i = 0; i < 3; i++) {
    out_parts[i] = ing_slice(x, last, start, sizes[i], 1);
    start = ing_dim_add(start, sizes[i]);
  }
}

// `projected` holds queries, keys and values side by side; the past and the present stack keys on values.
static void attend_to_projection(ing_op *op, ing_node *projected, int mask_input, int past_input, ing_node *bias) {
  refuse_attributes(op, ING_CHOICES("do_rotary", "past_present_share_buffer"));
  int64_t stated[3];
  ing_attr_sizes(op, "qkv_hidden_sizes", 3, 0, 0, stated);
  ing_dim sizes[3];
  ing_node *parts[3];
  for (int i = 0; i < 3; i++) {
    sizes[i] = stated[i] ? ing_op_dim(op, stated[i]) : ing_dim_divi(projected->shape.dims[2], 3);
  }
  split_features(op, projected, sizes, parts);
  ing_node *past = op->in[past_input] ? ing_op_input(op, past_input, 5, 5) : NULL;
  if (past) {
    ing_require_equal(past->shape.dims[0], ing_op_dim(op, 2), "the past must hold keys and values");
  }
  for (int i = 0; i < 3; i++) {
    parts[i] = ing_split_heads(op, parts[i], ing_attr_size(op, "num_heads", 1, 0));
    parts[i] = ing_after_past(past && i > 0 ? ing_take(past, 0, i - 1) : NULL, parts[i]);
  }
  attend_with_mask(op, &(ing_heads){parts[0], parts[1], parts[2]}, mask_input, bias);
  if (ing_op_wants(op, 1)) {
    op->out[1] = ing_concat(0, 2, (ing_node *[]){ing_unsqueeze(parts[1], 1), ing_unsqueeze(parts[2], 1)});
  }
}

static ing_node *add_features(ing_op *op, ing_node *x, ing_node *bias) {
  return bias ? ing_binary(ING_X_ADD, x, ing_expect_broadcast(op, bias, &x->shape, "the bias")) : x;
}

static void lower_attention(ing_op *op) {
  ing_node *projected = ing_matmul(ing_op_input(op, 0, 3, 3), ing_op_input(op, 1, 2, 2));
  attend_to_projection(op, add_features(op, projected, op->in[2]), 3, 4, op->in[5]);
}

static void lower_quantized_attention(ing_op *op) {
  const ing_quantized x = {ing_op_input(op, 0, 3, 3), op->in[3], op->in[6]};
  const ing_quantized w = {ing_op_input(op, 1, 2, 2), op->in[4], op->in[7]};
  ing_node *sums = ing_integer_matmul(op, x, w);
  const ing_x value = ing_x_dequantize(ing_read(op, sums), ing_product_scale(op, x, w, sums), NULL);
  attend_to_projection(op, add_features(op, ing_formula(op, op->in[2]->dtype, &sums->shape, value), op->in[2]), 5, 8,
                       NULL);
}

// Inputs that come packed are [batch, position, head, which, feature].
static void unpack_projections(ing_op *op, ing_node **out_parts) {
  const int packed_input = op->in[0]->shape.rank == 5 ? 0 : op->in[1] && op->in[1]->shape.rank == 5 ? 1 : 3;
  for (int i = 0; i < 3; i++) {
    if (i < packed_input) {
      out_parts[i] = ing_op_input(op, i, 3, i == 0 ? 3 : 4);
      continue;
    }
    ing_node *packed = op->in[packed_input];
    ing_require_equal(packed->shape.dims[3], ing_op_dim(op, 3 - packed_input), "the packed input must hold each part");
    out_parts[i] = ing_merge_axes(ing_take(packed, 3, i - packed_input), 2, 4);
  }
}

static void lower_multi_head_attention(ing_op *op) {
  refuse_inputs(op, 8);
  ing_node *parts[3];
  ing_node *biases[3] = {0};
  unpack_projections(op, parts);
  if (op->in[3]) {
    const ing_dim width = parts[0]->shape.dims[2];
    const ing_dim rest = ing_dim_sub(ing_op_input(op, 3, 1, 1)->shape.dims[0], ing_dim_muli(width, 2));
    ing_require_at_most(ing_op_dim(op, 0), rest, "the bias must cover the query, the key and the value");
    split_features(op, op->in[3], (ing_dim[]){width, width, rest}, biases);
  }
  for (int i = 0; i < 3; i++) {
    if (parts[i]->shape.rank == 3) {  // keys and values that are already split into heads have their bias too
      parts[i] = ing_split_heads(op, add_features(op, parts[i], biases[i]), ing_attr_size(op, "num_heads", 1, 0));
    }
  }
  op->out[1] = ing_after_past(op->in[6], parts[1]);
  op->out[2] = ing_after_past(op->in[7], parts[2]);
  attend_with_mask(op, &(ing_heads){parts[0], op->out[1], op->out[2]}, 4, op->in[5]);
}

static ing_node *rotate_at(ing_op *op, ing_node *x, int first_table, ing_node *positions, const char *interleave_flag) {
  const int64_t stated = ing_attr_size(op, "rotary_embedding_dim", 0, 0);
  ing_node *tables[2];
  for (int i = 0; i < 2; i++) {
    tables[i] = ing_op_input(op, first_table + i, 2, 2);
    if (stated) {
      ing_require_at_most(ing_op_dim(op, stated / 2), tables[i]->shape.dims[1],
                          "the tables must cover the rotated features");
      tables[i] = ing_slice(tables[i], 1, ing_op_dim(op, 0), ing_op_dim(op, stated / 2), 1);
    }
    tables[i] = ing_gather(op, tables[i], 0, positions, true);
  }
  return ing_rotate(op, x, tables[0], tables[1], ing_attr_int(op, interleave_flag, 0));
}

static void lower_rotary_embedding(ing_op *op) {
  refuse_attributes(op, ING_CHOICES("is_packed_batching"));
  ing_node *x = ing_op_input(op, 0, 3, 4);
  if (x->shape.rank == 3) {
    const int64_t stated = ing_attr_size(op, "num_heads", 0, 0);
    const int64_t pairs = ing_op_extent(op, 2, 1);
    const int64_t heads = stated || pairs == 0 ? stated : ing_op_extent(op, 0, 2) / 2 / pairs;
    x = ing_split_heads(op, x, heads);
  }
  ing_node *positions = ing_op_input(op, 1, 0, 2);
  if (positions->shape.rank < 2) {  // only the first position is given
    const ing_x position = ing_x_add(ing_read_input(op, 1, ing_x_int(op->graph, 0)), ing_x_index(op->graph, 1));
    positions = ing_formula(op, ING_I64, ING_DIMS(ing_op_dim(op, 1), x->shape.dims[2]), position);
  }
  x = rotate_at(op, x, 2, positions, "interleaved");
  op->out[0] = op->in[0]->shape.rank == 3 ? ing_join_heads(x) : x;
}

// The cache with `fresh` written after the first `kept` positions of each batch item, and zeros after that.
static ing_node *extend_cache(ing_op *op, ing_node *past, ing_node *fresh, ing_x kept, ing_dim length) {
  const ing_dim *dims = fresh->shape.dims;
  const ing_position here = ing_here(op);
  ing_x value = ing_read_at(op, fresh, (ing_x[]){here.at[0], here.at[1], ing_x_sub(here.at[2], kept), here.at[3]});
  if (past) {
    past = ing_expect_shape(op, past, ING_DIMS(dims[0], dims[1], past->shape.dims[2], dims[3]), "the past");
    value = ing_x_select(ing_x_lt(here.at[2], kept), ing_read_at(op, past, here.at), value);
  }
  return ing_formula(op, fresh->dtype, ING_DIMS(dims[0], dims[1], length, dims[3]), value);
}

static void read_grouped_heads(ing_op *op, ing_node **out_parts) {
  const int64_t shared = ing_attr_size(op, "kv_num_heads", 1, 0);
  const int64_t counts[] = {ing_attr_size(op, "num_heads", 1, 0), shared, shared};
  ing_node *first = ing_op_input(op, 0, 3, 3);
  ing_node *parts[] = {first, op->in[1], op->in[1] ? ing_op_input(op, 2, 3, 3) : NULL};
  if (!op->in[1]) {
    const ing_dim width = ing_dim_divi(first->shape.dims[2], counts[0] + 2 * shared);
    split_features(
        op, first,
        (ing_dim[]){ing_dim_muli(width, counts[0]), ing_dim_muli(width, shared), ing_dim_muli(width, shared)}, parts);
  }
  for (int i = 0; i < 3; i++) {
    out_parts[i] = ing_split_heads(op, parts[i], counts[i]);
  }
}

static void lower_group_query_attention(ing_op *op) {
  enum { PAST_KEY = 3, LAST_POSITIONS = 5, TOTAL_LENGTH, COSINES, POSITIONS = 9, BIAS, FIRST_UNSUPPORTED };
  refuse_inputs(op, FIRST_UNSUPPORTED);
  refuse_attributes(op, ING_CHOICES("smooth_softmax", "kv_cache_bit_width", "sliding_window_cache"));
  ing_node *parts[3];
  read_grouped_heads(op, parts);
  ing_heads heads = {parts[0]};
  const ing_dim steps = heads.q->shape.dims[2];
  const ing_dim total = ing_formula_size(op, ing_read_flat(op, ing_op_scalar(op, TOTAL_LENGTH), 0), 0, ING_UNBOUNDED);
  const ing_x length =
      ing_x_addn(ing_read_by_batch(op, &heads, ing_op_input(op, LAST_POSITIONS, 0, 2), "seqlens_k"), 1);
  const ing_x kept = ing_x_at_least(ing_x_sub(length, ing_x_dim(steps)), 0);
  if (ing_attr_int(op, "do_rotary", 0)) {
    const ing_shape *shape = ING_DIMS(heads.q->shape.dims[0], ing_op_dim(op, 1), steps, ing_op_dim(op, 1));
    ing_node *natural =
        ing_squeeze(ing_formula(op, ING_I64, shape, ing_x_add(kept, ing_x_index(op->graph, 2))), 1U << 1 | 1U << 3);
    ing_node *positions = op->in[POSITIONS] ? ing_op_input(op, POSITIONS, 2, 2) : natural;
    heads.q = rotate_at(op, parts[0], COSINES, positions, "rotary_interleaved");
    parts[1] = rotate_at(op, parts[1], COSINES, positions, "rotary_interleaved");
  }
  ing_node *used[2];
  for (int i = 0; i < 2; i++) {
    ing_node *past = op->in[PAST_KEY + i] ? ing_op_input(op, PAST_KEY + i, 4, 4) : NULL;
    op->out[1 + i] = extend_cache(op, past, parts[1 + i], kept, past ? ing_dim_max(total, past->shape.dims[2]) : total);
    used[i] = ing_slice(op->out[1 + i], 2, ing_op_dim(op, 0), total, 1);
  }
  heads.k = used[0];
  heads.v = used[1];
  ing_x score = add_score_bias(op, &heads, ing_soft_cap(op, ing_raw_scores(op, &heads)), op->in[BIAS]);
  score = ing_x_or_else(ing_x_lt(ing_x_index(op->graph, 3), length), score, -INFINITY);
  const int64_t window = ing_attr_size(op, "local_window_size", -1, -1);
  score = ing_window_mask(score, kept, window > 0 ? window - 1 : -1, ing_attr_int(op, "causal", 1) ? 0 : -1);
  op->out[0] = ing_join_heads(ing_attend(op, &heads, score));
}

const ing_op_def ing_ort_attention_ops[] = {
    {"Attention", 1, "f=|=i==i", lower_attention},
    {"GroupQueryAttention", 1, "f|====ii==i=aaaaaa", lower_group_query_attention},
    {"MultiHeadAttention", 1, "f|===i===ii", lower_multi_head_attention},
    {"QAttention", 1, "iifff|iiif", lower_quantized_attention},
    {"RotaryEmbedding", 1, "fi==", lower_rotary_embedding},
    {0},
};
