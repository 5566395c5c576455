// Moves a per-channel scale after a convolution, such as a batch normalisation, into its constant weights.
//
//   f(conv(x, w) * scale + shift)  =>  f(conv(x, w * scale) + shift)
#include "passes/pass.h"

// Beyond this factor, weights would move towards the ends of float16's range, so the scale stays where it is.
#define MOST_SCALING 256.0

// The part of a map's expression that is scale * (the convolution) + shift.
typedef struct affine {
  const ing_expr *part, *scale, *shift;
  int operations;
} affine;

typedef struct channel_map {
  ing_node *map;
  ing_expr_list parts;
  ing_node **vectors;  // by slot: the constant for each channel that the input repeats, or NULL
  bool *per_channel;   // by part
} channel_map;

static channel_map describe_map(ing_node *map) {
  ing_arena *arena = map->graph->arena;
  channel_map m = {map, ing_x_flatten(arena, 1, &map->expr), ING_NEW(arena, ing_node *, map->input_count), NULL};
  m.per_channel = ING_NEW(arena, bool, m.parts.count);
  for (int i = 0; i < m.parts.count; i++) {
    const ing_expr *x = m.parts.items[i];
    if (x->op == ING_X_ARG) m.vectors[x->slot] = ing_constant_along(map->inputs[x->slot], 1);
    m.per_channel[i] = x->op == ING_X_ARG ? m.vectors[x->slot] != NULL
                                          : x->op == ING_X_CONST || (x->arg_count > 0 && x->op != ING_X_LOAD);
    for (int k = 0; k < x->arg_count; k++) m.per_channel[i] &= m.per_channel[ing_x_position(&m.parts, x->args[k])];
  }
  return m;
}

static const ing_expr *only_user(const channel_map *m, const ing_expr *part) {
  const ing_expr *user = NULL;
  for (int i = 0; i < m->parts.count; i++) {
    for (int k = 0; k < m->parts.items[i]->arg_count; k++) {
      if (m->parts.items[i]->args[k] != part) continue;
      if (user) return NULL;
      user = m->parts.items[i];
    }
  }
  return user;
}

static bool extend(const channel_map *m, affine *a) {
  const ing_expr *user = only_user(m, a->part);
  if (!user || user->op < ING_X_ADD || user->op > ING_X_DIV) return false;
  const bool is_first = user->args[0] == a->part;
  const ing_expr *other = user->args[is_first];
  if (!m->per_channel[ing_x_position(&m->parts, other)] || (user->op == ING_X_DIV && !is_first)) return false;
  if (user->op == ING_X_MUL || user->op == ING_X_DIV) {
    a->scale = ing_x_binary(user->op, a->scale, other);
    a->shift = ing_x_is(a->shift, 0) ? a->shift : ing_x_binary(user->op, a->shift, other);
  } else {
    a->scale = user->op == ING_X_SUB && !is_first ? ing_x_unary(ING_X_NEG, a->scale) : a->scale;
    a->shift = is_first ? ing_x_binary(user->op, a->shift, other) : ing_x_binary(user->op, other, a->shift);
  }
  a->part = user;
  a->operations++;
  return true;
}

// A vector for the channels, with unit axes up to `rank`, so that it broadcasts along axis `rank` from the end.
static ing_node *evaluate(const channel_map *m, const ing_expr *expr, int rank) {
  const ing_shape shape = {1, {m->map->shape.dims[1]}};
  return ing_unsqueeze(ing_map(expr->dtype, &shape, expr, m->map->input_count, m->vectors), (1U << rank) - 2);
}

static ing_node *fold_into(ing_node *map, int slot) {
  ing_graph *graph = map->graph;
  ing_node *conv = map->inputs[slot];
  const ing_expr *read = ing_x_arg(graph, slot, conv->dtype);
  const channel_map m = describe_map(map);
  affine a = {read, ing_x_like(read, 1), ing_x_like(read, 0), 0};
  while (extend(&m, &a)) {
  }
  if (ing_x_is(a.scale, 1) && a.operations < 2) return map;
  ing_node *scale = evaluate(&m, a.scale, conv->shape.rank);
  const double largest = ing_constant_magnitude(scale);
  if (largest > MOST_SCALING || largest < 1 / MOST_SCALING) return map;

  ing_node_list inputs = {0};
  ing_adopt_expr(map, NULL, &inputs);
  inputs.items[slot] =
      ing_with_inputs(conv, (ing_node *[]){conv->inputs[0], ing_binary(ING_X_MUL, conv->inputs[1], scale)});
  const int shift = ING_PUSH(graph->arena, inputs, evaluate(&m, a.shift, conv->shape.rank - 1));
  const ing_expr *shifted = ing_x_is(a.shift, 0) ? read : ing_x_add(read, ing_x_arg(graph, shift, read->dtype));
  if (inputs.items[slot] != conv) inputs.items[slot]->name = NULL;  // it is no longer that tensor of the model
  return ing_map(map->dtype, &map->shape, ing_replace_part(map->expr, a.part, shifted), inputs.count, inputs.items);
}

static ing_node *fold_scale(ing_sweep *sweep, ing_node *node, const ing_node *old) {
  (void)old;
  for (int i = 0; node->prim == ING_MAP && i < node->input_count; i++) {
    const ing_node *conv = node->inputs[i];
    if (conv->prim == ING_CONV && ing_dtype_is_float(conv->dtype) && conv->inputs[1]->dtype == conv->dtype &&
        ing_is_constant(conv->inputs[1]) && ing_uses(sweep, conv) == 1 && !ing_find_loads(node)[i]) {
      node = fold_into(node, i);
    }
  }
  return node;
}

void ing_fold_scales(ing_graph *graph) { ing_sweep_graph(graph, fold_scale, NULL); }
