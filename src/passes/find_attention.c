// Recognises attention, which a back end runs without storing the scores.
//
//   matmul(softmax(f(matmul(q * a, k * b))), v)  =>  attention(q, k, v), with f(score * a * b) as its expression
//
// f is any chain of maps, reshapes may lie between the steps, and the softmax may be followed by the guard with which
// PyTorch turns the NaNs of a wholly masked row into zeros.
#include "passes/pass.h"

enum { MAX_SCORE_MAPS = 4, MAX_HEAD_SIZE = 256 };

typedef struct match {
  const ing_sweep *sweep;
  ing_dim rows, columns;  // of the scores
  bool zero_if_masked;
  int map_count;  // from the softmax back to the product
  ing_node *maps[MAX_SCORE_MAPS];
  int slots[MAX_SCORE_MAPS];  // where each takes the scores in
  ing_node *product;
} match;

static ing_node *input_read_by(const ing_node *map, const ing_expr *x) {
  return x->op == ING_X_ARG ? map->inputs[x->slot] : NULL;
}

// Whether a truth value is "p is NaN" (1), its negation (-1) or neither (0).
static int tests_nan(const ing_expr *test, const ing_expr *p) {
  if (test->op == ING_X_EQ && ing_skip_float_casts(test->args[0]) == p && ing_skip_float_casts(test->args[1]) == p)
    return -1;
  const bool negates =
      (test->op == ING_X_EQ && ing_x_is(test->args[1], 0)) || (test->op == ING_X_XOR && ing_x_is(test->args[1], 1));
  return negates ? -tests_nan(test->args[0], p) : 0;
}

static const ing_expr *skip_nan_guard(match *m, const ing_expr *x) {
  for (int side = 1; side <= 2 && x->op == ING_X_SELECT; side++) {
    const ing_expr *p = ing_skip_float_casts(x->args[side]);
    if (ing_x_is(x->args[3 - side], 0) && tests_nan(x->args[0], p) == (side == 1 ? -1 : 1)) {
      m->zero_if_masked = true;
      return p;
    }
  }
  return x;
}

// What a broadcast of one value for each row repeats; or NULL.
static ing_node *row_values(ing_node *spread) {
  if (!spread || spread->prim != ING_VIEW) return NULL;
  const uint32_t last = 1U << (spread->shape.rank - 1);
  return ing_repeated_axes(spread) & last ? ing_first_along(spread, last) : NULL;
}

static bool reduces_rows(const ing_node *node, ing_reducer reducer, const ing_node *x) {
  return node && node->prim == ING_REDUCE && node->reducer == reducer && node->inputs[0] == x &&
         node->axes == 1U << (x->shape.rank - 1);
}

// The e of e / sum(e), or of e * (1 / sum(e)); or NULL.
static ing_node *match_normalisation(const ing_node *map, const ing_expr *x) {
  if (x->op != ING_X_DIV && x->op != ING_X_MUL) return NULL;
  ing_node *e = input_read_by(map, x->args[0]);
  ing_node *sum = row_values(input_read_by(map, x->args[1]));
  if (sum && x->op == ING_X_MUL) {
    const bool inverts = sum->prim == ING_MAP && sum->expr->op == ING_X_DIV && ing_x_is(sum->expr->args[0], 1);
    sum = inverts ? input_read_by(sum, sum->expr->args[1]) : NULL;
  }
  return e && reduces_rows(sum, ING_REDUCE_SUM, e) ? e : NULL;
}

// The input of a softmax over the last axis, or NULL.
static ing_node *match_softmax(match *m, ing_node *p, int depth) {
  if (p->prim != ING_MAP || ing_uses(m->sweep, p) > 1 || depth == MAX_SCORE_MAPS) return NULL;
  const ing_expr *x = skip_nan_guard(m, ing_skip_float_casts(p->expr));
  // The guard and the casts are a map of their own where a reshape comes before them.
  if (x->op == ING_X_ARG) return match_softmax(m, ing_skip_reshapes(p->inputs[x->slot]), depth + 1);
  const ing_node *e = match_normalisation(p, x);
  if (!e || e->prim != ING_MAP || e->shape.dims[e->shape.rank - 1] != m->columns || e->expr->op != ING_X_EXP ||
      e->expr->args[0]->op != ING_X_SUB) {
    return NULL;
  }
  const ing_expr *shifted = e->expr->args[0];
  ing_node *scores = input_read_by(e, shifted->args[0]);
  return scores && reduces_rows(row_values(input_read_by(e, shifted->args[1])), ING_REDUCE_MAX, scores) ? scores : NULL;
}

static bool has_score_axes(const match *m, const ing_shape *shape) {
  return shape->rank >= 2 && shape->dims[shape->rank - 2] == m->rows && shape->dims[shape->rank - 1] == m->columns;
}

static bool find_product(match *m, ing_node *x, int depth) {
  x = ing_skip_reshapes(x);
  if (x->prim == ING_MATMUL && has_score_axes(m, &x->shape)) {
    m->product = x;
    m->map_count = depth;
    return true;
  }
  if (x->prim != ING_MAP || depth == MAX_SCORE_MAPS) return false;
  const bool *loads = ing_find_loads(x);
  m->maps[depth] = x;
  for (int i = 0; i < x->input_count; i++) {
    m->slots[depth] = i;
    if (!loads[i] && find_product(m, x->inputs[i], depth + 1)) return true;
  }
  return false;
}

// The finest shape that the scores take, in which a broadcast mask is still a view. False if a map needs another.
static bool choose_space(const match *m, ing_shape *out_space) {
  *out_space = m->product->shape;
  for (int i = 0; i < m->map_count; i++) {
    const ing_shape *shape = &m->maps[i]->shape;
    if (has_score_axes(m, shape) && shape->rank > out_space->rank) *out_space = *shape;
  }
  for (int i = 0; i < m->map_count; i++) {
    if (ing_x_has(m->maps[i]->expr, ING_X_INDEX) && !ing_shape_equal(&m->maps[i]->shape, out_space)) return false;
  }
  return true;
}

// Takes a constant factor off an operand, and applies it to the score instead.
static ing_node *move_factor(const match *m, ing_node *operand, const ing_expr **score) {
  ing_node *map = ing_skip_aliases(operand);
  const ing_expr *x = map->expr;
  if (map->prim != ING_MAP || (x->op != ING_X_MUL && x->op != ING_X_DIV) || !ing_x_is_uniform(x->args[1]) ||
      ing_x_is_uniform(x) || ing_uses(m->sweep, map) > 1) {
    return operand;
  }
  // Without its factor, a result that the model stores in 16 bits might not fit them.
  if (map->dtype != x->dtype && (x->args[0]->op != ING_X_ARG || map->inputs[0]->dtype != map->dtype)) return operand;
  *score = ing_x_binary(x->op, *score, x->args[1]);
  const ing_origin *origin = map->graph->origin;
  map->graph->origin = map->origin;
  ing_node *unscaled = ing_map(map->dtype, &map->shape, x->args[0], map->input_count, map->inputs);
  map->graph->origin = origin;
  return ing_with_source(operand, unscaled);
}

static ing_node *with_batch_of(const ing_shape *space, ing_node *matrix) {
  ing_shape shape = *space;
  for (int i = 1; i <= 2; i++) shape.dims[shape.rank - i] = matrix->shape.dims[matrix->shape.rank - i];
  return ing_reshape(matrix, &shape);
}

static ing_node *build_attention(const match *m, const ing_shape *space, ing_node *values) {
  ing_graph *graph = values->graph;
  const ing_expr *factor = ing_x_number(graph, values->dtype, 1);
  ing_node *keys = move_factor(m, m->product->inputs[1], &factor);
  ing_node *operands[] = {move_factor(m, m->product->inputs[0], &factor),
                          ing_move_axis(keys, keys->shape.rank - 1, keys->shape.rank - 2), values};
  ing_node_list inputs = {0};
  for (int i = 0; i < 3; i++) ING_PUSH(graph->arena, inputs, with_batch_of(space, operands[i]));
  const ing_expr *score = ing_x_mul(ing_x_result(graph, 0, values->dtype), factor);
  for (int i = m->map_count - 1; i >= 0; i--) {
    const ing_node *map = m->maps[i];
    const ing_expr **replaced = ING_NEW(graph->arena, const ing_expr *, map->input_count);
    const bool *loads = ing_find_loads(map);
    const int first = inputs.count;
    replaced[m->slots[i]] = score;
    score = ing_adopt_expr(map, replaced, &inputs);
    for (int k = 0; k < map->input_count; k++) {
      if (!loads[k]) inputs.items[first + k] = ing_reshape(map->inputs[k], space);
    }
    ing_absorb_origin(graph, map->origin);
  }
  ing_absorb_origin(graph, m->product->origin);
  return ing_attention(ing_x_cast(score, ING_F32), m->zero_if_masked, inputs.count, inputs.items);
}

static bool is_head(const ing_node *operand, ing_dtype dtype) {
  return operand->dtype == dtype && ing_dim_upper(operand->shape.dims[operand->shape.rank - 1]) <= MAX_HEAD_SIZE;
}

static ing_node *find_attention(ing_sweep *sweep, ing_node *node, const ing_node *old) {
  (void)old;
  if (node->prim != ING_MATMUL || ing_compute_type(node->dtype) != ING_F32) return node;
  const ing_shape *weights = &node->inputs[0]->shape;
  match m = {.sweep = sweep, .rows = weights->dims[weights->rank - 2], .columns = weights->dims[weights->rank - 1]};
  ing_node *probabilities = ing_skip_reshapes(node->inputs[0]);
  ing_node *scores = match_softmax(&m, probabilities, 0);
  ing_shape space;
  if (!scores || !find_product(&m, scores, 0) || !choose_space(&m, &space) || !is_head(node->inputs[1], node->dtype) ||
      !is_head(m.product->inputs[0], node->dtype) || m.product->inputs[1]->dtype != node->dtype) {
    return node;
  }
  ing_absorb_origin(node->graph, probabilities->origin);
  return ing_reshape(build_attention(&m, &space, node->inputs[1]), &node->shape);
}

void ing_find_attention(ing_graph *graph) { ing_sweep_graph(graph, find_attention, NULL); }
