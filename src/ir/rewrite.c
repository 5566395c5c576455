// Rebuilding nodes and graphs.
#include <string.h>

#include "ir/node.h"

static void resolve_dims(int count, const ing_dim *dims, ing_dim *out) {
  for (int i = 0; i < count; i++) {
    out[i] = ing_dim_resolve(dims[i]);
  }
}

static const ing_expr *resolve_part(void *state, const ing_expr *x) {
  (void)state;
  return x->op == ING_X_DIM ? ing_x_dim(ing_dim_resolve(x->dim)) : x;
}

static ing_node *rebuild_view(const ing_node *node, const ing_shape *shape, ing_node *source) {
  ing_dim starts[ING_MAX_RANK];
  ing_dim steps[ING_MAX_RANK * ING_MAX_RANK];
  resolve_dims(source->shape.rank, node->view.starts, starts);
  resolve_dims(source->shape.rank * shape->rank, node->view.steps, steps);
  return ing_view(source, shape, starts, steps);
}

static ing_node *rebuild_pad(const ing_node *node, const ing_shape *shape, ing_node *const *inputs) {
  ing_dim before[ING_MAX_RANK];
  ing_dim after[ING_MAX_RANK];
  resolve_dims(shape->rank, node->pad_before, before);
  for (int a = 0; a < shape->rank; a++) {
    after[a] = ing_dim_sub(shape->dims[a], ing_dim_add(before[a], inputs[0]->shape.dims[a]));
  }
  return ing_pad(inputs[0], inputs[1], before, after);
}

static ing_node *rebuild_window(const ing_node *node, const ing_shape *shape, ing_node *const *inputs) {
  ing_window window = *node->window;
  resolve_dims(window.rank, window.pad_before, window.pad_before);
  return node->prim == ING_CONV ? ing_conv(inputs[0], inputs[1], &window, node->groups, &shape->dims[2])
                                : ing_pool(node->reducer, inputs[0], &window, &shape->dims[2]);
}

// Symbols that guards have made equal become one on the way.
static ing_node *rebuild(const ing_node *node, ing_node *const *inputs) {
  ing_shape shape = node->shape;
  resolve_dims(shape.rank, shape.dims, shape.dims);
  const ing_expr *expr =
      node->expr && node->graph->has_aliases ? ing_x_rewrite(node->expr, resolve_part, NULL) : node->expr;
  switch (node->prim) {
    case ING_INPUT:
    case ING_CONSTANT: break;
    case ING_RESHAPE: return ing_reshape(inputs[0], &shape);
    case ING_VIEW: return rebuild_view(node, &shape, inputs[0]);
    case ING_MAP: return ing_map(node->dtype, &shape, expr, node->input_count, inputs);
    case ING_PAD: return rebuild_pad(node, &shape, inputs);
    case ING_CONCAT: return ing_concat(node->axis, node->input_count, inputs);
    case ING_REDUCE: return ing_reduce(node->reducer, inputs[0], node->axes);
    case ING_SCAN: return ing_scan(node->reducer, inputs[0]);
    case ING_MATMUL:
      return node->weight_block ? ing_packed_matmul(inputs[0], inputs[1], inputs[2], inputs[3], node->weight_block)
                                : ing_matmul(inputs[0], inputs[1]);
    case ING_CONV:
    case ING_WINDOW: return rebuild_window(node, &shape, inputs);
    case ING_ATTENTION: return ing_attention(expr, node->zero_if_masked, node->input_count, inputs);
    case ING_SCATTER: return ing_scatter(node->reducer, inputs[0], inputs[1], inputs[2]);
    case ING_SORT: return ing_sort(inputs[0], shape.dims[shape.rank - 1], node->descending);
    case ING_NMS: return ing_nms(inputs[0], inputs[1], inputs[2], inputs[3]);
    case ING_SIZE: {
      ing_node size = *node;
      size.inputs = (ing_node **)inputs;
      return ing_intern_node(&size);
    }
  }
  return (ing_node *)node;
}

ing_node *ing_with_inputs(const ing_node *node, ing_node *const *inputs) {
  ing_graph *graph = node->graph;
  const ing_origin *origin = graph->origin;
  const int first_new = graph->nodes.count;
  graph->origin = node->origin;
  ing_node *result = rebuild(node, inputs);
  graph->origin = origin;
  result->name = result->name ? result->name : node->name;
  if (result->id >= first_new && result->prim == node->prim && result->dtype == node->dtype) {
    result->stored = node->stored;
    if (node->multiply_type && inputs[0]->dtype == node->inputs[0]->dtype) {
      result->multiply_type = node->multiply_type;
    }
  }
  return result;
}

static bool is_root(const ing_node *node) { return node->prim == ING_INPUT || node->prim == ING_SIZE; }

static bool is_tidy(const ing_graph *graph) {
  return graph->nodes.count == graph->tidy_nodes && graph->outputs.count == graph->tidy_outputs;
}

// Node `id` of a walk in `direction`. The nodes of a large graph lie scattered, so later ones are fetched meanwhile.
static ing_node *walk_to(const ing_graph *graph, int id, int direction) {
  const int far = id + 16 * direction, near = id + 8 * direction;
  if (far >= 0 && far < graph->nodes.count) {
    for (size_t offset = 0; offset < sizeof(ing_node); offset += 64) {
      __builtin_prefetch((const char *)graph->nodes.items[far] + offset);
    }
    __builtin_prefetch((const void *)graph->nodes.items[near]->inputs);
    __builtin_prefetch(graph->nodes.items[near]->expr);
  }
  return graph->nodes.items[id];
}

bool *ing_find_live(ing_arena *arena, const ing_graph *graph) {
  bool *live = ING_NEW(arena, bool, graph->nodes.count + 1);
  if (is_tidy(graph)) {
    return memset(live, true, graph->nodes.count);
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    live[graph->outputs.items[i]->id] = true;
  }
  for (int id = graph->nodes.count - 1; id >= 0; id--) {
    const ing_node *node = walk_to(graph, id, -1);
    live[id] |= is_root(node);
    for (int i = 0; live[id] && i < node->input_count; i++) {
      live[node->inputs[i]->id] = true;
    }
  }
  return live;
}

int *ing_count_uses(const ing_graph *graph) {
  int *uses = ING_NEW(graph->arena, int, graph->nodes.count + 1);
  for (int i = 0; i < graph->outputs.count; i++) {
    uses[graph->outputs.items[i]->id]++;
  }
  for (int id = graph->nodes.count - 1; id >= 0; id--) {
    const ing_node *node = walk_to(graph, id, -1);
    for (int i = 0; (uses[id] > 0 || is_root(node)) && i < node->input_count; i++) {
      uses[node->inputs[i]->id]++;
    }
  }
  return uses;
}

typedef struct ordering {
  ing_node_list nodes, stack;
  int *next_input;  // by id: how many of its inputs have been looked at; past the last once it is placed
} ordering;

// Places a node after whatever it needs that has no place yet.
static void place(ordering *order, ing_node *root) {
  ing_arena *arena = root->graph->arena;
  ING_PUSH(arena, order->stack, root);
  while (order->stack.count > 0) {
    ing_node *node = order->stack.items[order->stack.count - 1];
    int *next = &order->next_input[node->id];
    if (*next < node->input_count) {
      ING_PUSH(arena, order->stack, node->inputs[(*next)++]);
      continue;
    }
    if (*next == node->input_count) {
      ING_PUSH(arena, order->nodes, node);
      (*next)++;
    }
    order->stack.count--;
  }
}

// Keeps the nodes of `nodes` that `keep` marks, or all of them, and takes the ids of the graph's other nodes away.
static void renumber(ing_graph *graph, ing_node_list nodes, const bool *keep) {
  for (int id = 0; id < graph->nodes.count; id++) {
    walk_to(graph, id, 1)->id = -1;
  }
  graph->nodes.count = 0;
  for (int i = 0; i < nodes.count; i++) {
    if (!keep || keep[i]) {
      ing_node *node = nodes.items[i];
      node->id = graph->nodes.count;
      graph->nodes.items[graph->nodes.count++] = node;
    }
  }
}

// A model's input keeps its own symbols, by which its shape is bound. Its users see it through a view.
static ing_node *update(ing_node *old, ing_node *const *replacements, ing_node_list *inputs) {
  ing_graph *graph = old->graph;
  if (old->prim == ING_INPUT) {
    ing_shape shape = old->shape;
    resolve_dims(shape.rank, shape.dims, shape.dims);
    return ing_conform(old, &shape, "equal extents");
  }
  bool changed = graph->has_aliases;
  inputs->count = 0;
  for (int i = 0; i < old->input_count; i++) {
    ING_PUSH(graph->arena, *inputs, replacements[old->inputs[i]->id]);
    changed |= inputs->items[i] != old->inputs[i];
  }
  return changed ? ing_with_inputs(old, inputs->items) : old;
}

void ing_graph_rewrite(ing_graph *graph, ing_node *(*rewrite)(void *state, ing_node *node, const ing_node *old),
                       void *state) {
  const int count = graph->nodes.count;
  const bool *live = ing_find_live(graph->arena, graph);
  const ing_origin *origin = graph->origin;
  ing_node **replacements = ING_NEW(graph->arena, ing_node *, count + 1);
  ing_node_list inputs = {0};
  bool changed = false;
  for (int id = 0; id < count; id++) {
    ing_node *old = walk_to(graph, id, 1);
    if (live[id]) {
      graph->origin = old->origin;
      ing_node *node = update(old, replacements, &inputs);
      node = rewrite ? rewrite(state, node, old) : node;
      node->name = node->name ? node->name : old->name;
      replacements[id] = node;
      changed |= node != old;
    }
  }
  graph->origin = origin;

  if (!changed && is_tidy(graph)) {
    return;
  }

  // Replacements take the places of what they replace, so a size stays ahead of the nodes that use its symbol.
  const int most = graph->nodes.count + 1;
  ordering order = {.nodes = {ING_NEW(graph->arena, ing_node *, most), 0, most},
                    .next_input = ING_NEW(graph->arena, int, most)};
  for (int i = 0; i < graph->inputs.count; i++) {
    place(&order, graph->inputs.items[i]);
  }
  for (int id = 0; id < count; id++) {
    walk_to(graph, id, 1);
    if (live[id]) {
      place(&order, replacements[id]);
    }
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    graph->outputs.items[i] = replacements[graph->outputs.items[i]->id];
  }
  graph->tidy_nodes = -1;
  renumber(graph, order.nodes, NULL);
  renumber(graph, graph->nodes, ing_find_live(graph->arena, graph));
  graph->tidy_nodes = graph->nodes.count;
  graph->tidy_outputs = graph->outputs.count;
}
