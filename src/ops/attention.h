// The parts of attention operators. Tensors are [batch, head, position, feature] unless stated.
#pragma once

#include "ops/parts.h"

typedef struct ing_heads {
  ing_node *q, *k, *v;  // k and v may have fewer heads, each shared by neighbouring heads of q
  // Whether scores and probabilities are wanted as tensors. If not, the whole is one primitive.
  bool is_explicit;
  ing_shape scores;         // [batch, head, query, key]; set by ing_raw_scores
  ing_node *probabilities;  // set by ing_attend, if `is_explicit`
} ing_heads;

ing_node *ing_split_heads(ing_op *op, ing_node *x, int64_t heads);  // of [batch, position, heads * features]
ing_node *ing_join_heads(ing_node *x);                              // the reverse
ing_node *ing_after_past(ing_node *past, ing_node *x);              // `past` may be NULL

ing_x ing_scale_scores(ing_op *op, ing_x score, ing_dim features);  // by `scale`, or else 1 / sqrt(features)
// The scaled q k^T, as a formula over `scores`, to be masked and given to ing_attend.
ing_x ing_raw_scores(ing_op *op, ing_heads *heads);
ing_x ing_soft_cap(ing_op *op, ing_x score);  // by the node's attribute
// Keeps the keys from `before` places before the query's own, at `offset`, to `after` after it. -1 is no limit.
ing_x ing_window_mask(ing_x score, ing_x offset, int64_t before, int64_t after);
ing_x ing_read_by_batch(ing_op *op, const ing_heads *heads, ing_node *vector, const char *what);  // as ING_I64
ing_node *ing_attend(ing_op *op, ing_heads *heads, ing_x score);  // a row that is all masked gives 0

// Rotates pairs of the first features by angles whose cosines and sines are [batch or 1, position, pairs].
ing_node *ing_rotate(ing_op *op, ing_node *x, ing_node *cosines, ing_node *sines, bool interleaved);
