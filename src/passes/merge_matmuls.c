// Joins linear layers that read the same tensor, such as the query, key and value projections.
//
//   x w1 + b1, x w2 + b2, ...  =>  slices of x [w1 w2 ...] + [b1 b2 ...]
//
// A layer that a map follows directly is left alone: that map would no longer be part of its kernel.
#include "passes/pass.h"

enum { MAX_LAYERS = 4, ALIGNMENT = 8 };

typedef struct layer {
  const ing_node *matmul, *result;  // the result is the matmul, or the sum with its bias
  ing_node *weights, *bias;
} layer;

typedef struct family {
  int count;
  layer layers[MAX_LAYERS];
  ing_node *merged;
} family;

typedef struct merger {
  const int *uses;
  const ing_node **map_users;  // by id: a map that reads it directly
  family **families;           // by the id of a layer's matmul and result
} merger;

static ing_node *bias_added_by(const ing_node *map, const ing_node *matmul) {
  const ing_expr *x = map->expr;
  if (x->op != ING_X_ADD || x->args[0]->op != ING_X_ARG || map->dtype != matmul->dtype) return NULL;
  const int last = map->shape.rank - 1;
  if (x->args[1]->op == ING_X_CONST) return ing_fill(map->dtype, &(ing_shape){1, {map->shape.dims[last]}}, x->args[1]);
  if (x->args[1]->op != ING_X_ARG || map->input_count != 2) return NULL;
  ing_node *other = map->inputs[map->inputs[0] == matmul];
  return other->dtype == map->dtype ? ing_constant_along(other, last) : NULL;
}

static bool match_layer(const merger *m, const ing_node *matmul, layer *out) {
  *out = (layer){matmul, matmul, ing_weight_matrix(matmul->inputs[1]), NULL};
  if (!out->weights || out->weights->dtype != matmul->dtype ||
      ing_dim_value(out->weights->shape.dims[1]) % ALIGNMENT != 0)
    return false;
  const ing_node *map = m->map_users[matmul->id];
  if (!map) return true;
  out->bias = m->uses[matmul->id] == 1 ? bias_added_by(map, matmul) : NULL;
  out->result = map;
  return out->bias && !m->map_users[map->id];
}

static ing_node *merge(const family *f, ing_node *x) {
  ing_graph *graph = x->graph;
  ing_node *weights[MAX_LAYERS];
  ing_node *biases[MAX_LAYERS];
  bool has_bias = false;
  graph->origin = f->layers[f->count - 1].matmul->origin;
  for (int i = f->count - 1; i >= 0; i--) {
    const layer *l = &f->layers[i];
    const ing_shape row = {1, {l->weights->shape.dims[1]}};
    weights[i] = l->weights;
    biases[i] = l->bias ? l->bias : ing_fill(x->dtype, &row, ing_x_number(graph, x->dtype, 0));
    has_bias |= l->bias != NULL;
    ing_absorb_origin(graph, l->result->origin);
    ing_absorb_origin(graph, l->matmul->origin);
  }
  ing_node *product = ing_matmul(x, ing_concat(1, f->count, weights));
  return has_bias ? ing_binary(ING_X_ADD, product, ing_concat(0, f->count, biases)) : product;
}

static ing_node *replace_layer(void *state, ing_node *node, const ing_node *old) {
  family *f = ((merger *)state)->families[old->id];
  if (!f || f->count < 2) return node;
  if (!f->merged && node->prim == ING_MATMUL && old->prim == ING_MATMUL) f->merged = merge(f, node->inputs[0]);
  ing_dim start = ing_dim_const(node->graph, 0);
  for (int i = 0; i < f->count && f->merged; i++) {
    ing_dim width = f->layers[i].weights->shape.dims[1];
    if (f->layers[i].result == old) return ing_slice(f->merged, node->shape.rank - 1, start, width, 1);
    start = ing_dim_add(start, width);
  }
  return node;
}

void ing_merge_matmuls(ing_graph *graph) {
  const int count = graph->nodes.count;
  merger m = {ing_count_uses(graph), ING_NEW(graph->arena, const ing_node *, count),
              ING_NEW(graph->arena, family *, count)};
  family **open = ING_NEW(graph->arena, family *, count);  // by the id of the shared operand
  for (int id = 0; id < count; id++) {
    const ing_node *node = graph->nodes.items[id];
    for (int i = 0; node->prim == ING_MAP && i < node->input_count; i++) m.map_users[node->inputs[i]->id] = node;
  }
  for (int id = 0; id < count; id++) {
    const ing_node *node = graph->nodes.items[id];
    layer found;
    if (node->prim != ING_MATMUL || node->inputs[0]->dtype != node->dtype || m.uses[node->inputs[0]->id] < 2 ||
        !match_layer(&m, node, &found)) {
      continue;
    }
    family **f = &open[node->inputs[0]->id];
    if (!*f || (*f)->count == MAX_LAYERS) *f = ING_NEW(graph->arena, family, 1);
    (*f)->layers[(*f)->count++] = found;
    m.families[id] = m.families[found.result->id] = *f;
  }
  // Matching made nodes, which the rewrite passes over because nothing uses them.
  ing_graph_rewrite(graph, replace_layer, &m);
}
