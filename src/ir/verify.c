// Checks what the rest of the compiler takes for granted about a graph. Constructors check types and shapes; this
// catches what a pass can break afterwards: the order of nodes, and the inputs that expressions read.
#include "ir/graph.h"

static void expect(const ing_node *node, bool holds, const char *what) {
  if (!holds) {
    node->graph->origin = node->origin;
    ing_graph_fail(node->graph, ING_INTERNAL, "report this, with the model", "IR node %d is ill-formed: %s", node->id,
                   what);
  }
}

static bool is_listed(const ing_graph *graph, const ing_node *node) {
  return node->id >= 0 && node->id < graph->nodes.count && graph->nodes.items[node->id] == node;
}

static void verify_expr(const ing_node *node) {
  ing_shape space = node->shape;
  if (node->prim == ING_ATTENTION) {
    space.dims[space.rank - 1] = node->inputs[1]->shape.dims[space.rank - 2];
  } else {
    expect(node, node->expr->dtype == ing_compute_type(node->dtype), "its expression has another type");
  }
  const ing_expr_list parts = ing_x_flatten(node->graph->arena, 1, &node->expr);
  for (int i = 0; i < parts.count; i++) {
    const ing_expr *x = parts.items[i];
    expect(node, x->op != ING_X_INDEX || x->slot < space.rank, "its expression uses an axis that it lacks");
    expect(node, x->op != ING_X_RESULT || node->prim == ING_ATTENTION, "a map has no result to read");
    expect(node, x->op != ING_X_CHECK || x->slot < node->graph->faults.count, "it raises an unknown fault");
    if (x->op == ING_X_ARG || x->op == ING_X_LOAD) {
      expect(node, x->slot < node->input_count, "its expression reads an input that it lacks");
      const ing_node *input = node->inputs[x->slot];
      expect(node, x->dtype == ing_compute_type(input->dtype), "it reads an input as another type");
      expect(node, x->op == ING_X_ARG ? ing_shape_equal(&input->shape, &space) : x->arg_count == input->shape.rank,
             "it reads an input of another shape");
    }
  }
}

void ing_graph_verify(ing_graph *graph) {
  int known_symbols = 0;
  for (int id = 0; id < graph->nodes.count; id++) {
    const ing_node *node = graph->nodes.items[id];
    expect(node, node->id == id && node->graph == graph, "it is listed in the wrong place");
    for (int i = 0; i < node->input_count; i++) {
      expect(node, is_listed(graph, node->inputs[i]) && node->inputs[i]->id < id, "an input does not come before it");
    }
    while (known_symbols < graph->symbols.count && graph->symbols.items[known_symbols].kind != ING_SYMBOL_READ) {
      known_symbols++;
    }
    for (int a = 0; a < node->shape.rank && node->prim != ING_INPUT; a++) {
      expect(node, ing_dim_last_symbol(node->shape.dims[a]) < known_symbols,
             "its shape uses a size that is read later");
    }
    if (node->prim == ING_SIZE) {
      expect(node, node->symbol == known_symbols++, "sizes are read out of order");
    }
    if (node->expr) {
      verify_expr(node);
    }
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    expect(graph->outputs.items[i], is_listed(graph, graph->outputs.items[i]), "an output is not in the graph");
  }
}
