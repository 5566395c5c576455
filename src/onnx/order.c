// Puts producers before their users, and finds the outer values that each subgraph reads.
//
// A graph that is already in order keeps that order.
#include <string.h>

#include "onnx/prepare.h"

typedef struct scope {
  ing_arena *arena;
  struct scope *outer;
  ing_onnx_graph *graph;
  ing_table definitions;  // name -> the node that makes it, or the graph for inputs and initializers
  ing_onnx_node *holder;  // the node of the outer graph that this one belongs to
  ing_table *captured;    // the names in holder->captures
} scope;

static _Noreturn void fail(const scope *in, ing_status status) {
  ing_raise(in->arena,
            ing_with_remedy(status, "the graph is broken; export the model again, or undo edits made to it"));
}

static void *find_definition(const scope *in, const char *name) { return ing_find_name(&in->definitions, name); }

static void define(scope *in, const char *name, void *source) {
  if (!*name) {
    return;
  }
  void **slot = ing_name_slot(&in->definitions, name);
  if (*slot && source != in->graph) {
    fail(in, ing_error(ING_INVALID_MODEL, "node '%s' makes '%s', which is already defined", ing_onnx_node_label(source),
                       name));
  }
  *slot = source;
}

// Records the name as captured by each subgraph between here and its definition; false if there is none.
static bool resolve(scope *in, const char *name) {
  for (; !find_definition(in, name); in = in->outer) {
    if (!in->outer) {
      return false;
    }
    void **slot = ing_name_slot(in->captured, name);
    if (!*slot) {
      *slot = in->holder;
      ING_PUSH(in->arena, in->holder->captures, name);
    }
  }
  return true;
}

// A node whose dependencies are being visited: its inputs, then its captures.
typedef struct visit {
  const ing_onnx_node *node;
  int next;
} visit;

static const ing_onnx_node *next_producer(const scope *in, visit *at) {
  const ing_onnx_node *node = at->node;
  while (at->next < node->inputs.count + node->captures.count) {
    const int i = at->next++;
    const void *source = find_definition(
        in, i < node->inputs.count ? node->inputs.items[i] : node->captures.items[i - node->inputs.count]);
    if (source && source != in->graph) {
      return source;
    }
  }
  return NULL;
}

static void sort_nodes(const scope *in) {
  enum { UNSEEN, OPEN, DONE };
  const ing_onnx_node *nodes = in->graph->nodes.items;
  const int count = in->graph->nodes.count;
  uint8_t *marks = ING_NEW(in->arena, uint8_t, count);
  visit *stack = ING_NEW(in->arena, visit, count);
  ing_onnx_node *sorted = ING_NEW(in->arena, ing_onnx_node, count);
  int sorted_count = 0;
  for (int root = 0; root < count; root++) {
    int depth = 0;
    const ing_onnx_node *next = &nodes[root];
    do {
      if (!next) {
        const ing_onnx_node *finished = stack[--depth].node;
        marks[finished - nodes] = DONE;
        sorted[sorted_count++] = *finished;
      } else if (marks[next - nodes] == OPEN) {
        fail(in, ing_error(ING_INVALID_MODEL, "node '%s' depends on its own output", ing_onnx_node_label(next)));
      } else if (marks[next - nodes] == UNSEEN) {
        marks[next - nodes] = OPEN;
        stack[depth++] = (visit){next, 0};
      }
      next = depth > 0 ? next_producer(in, &stack[depth - 1]) : NULL;
    } while (depth > 0);
  }
  in->graph->nodes.items = sorted;
  in->graph->nodes.capacity = count;
}

static void order_scope(scope *in);

static void resolve_node(scope *in, ing_onnx_node *node) {
  for (int i = 0; i < node->inputs.count; i++) {
    if (*node->inputs.items[i] && !resolve(in, node->inputs.items[i])) {
      fail(in, ing_error(ING_INVALID_MODEL, "node '%s' (%s) reads '%s', which nothing defines",
                         ing_onnx_node_label(node), node->op_type, node->inputs.items[i]));
    }
  }
  ing_table captured = {.arena = in->arena};
  node->captures = (ing_onnx_names){0};
  for (int i = 0; i < node->attrs.count; i++) {
    if (node->attrs.items[i].graph) {
      order_scope(&(scope){in->arena, in, node->attrs.items[i].graph, {.arena = in->arena}, node, &captured});
    }
  }
}

static void order_scope(scope *in) {
  ing_onnx_graph *graph = in->graph;
  for (int i = 0; i < graph->inputs.count; i++) {
    const char *name = graph->inputs.items[i].name;
    if (!*name && !in->outer) fail(in, ing_error(ING_INVALID_MODEL, "input %d of the model has no name", i));
    define(in, name, graph);
  }
  // Nothing can read a weight that has no name.
  int named = 0;
  for (int i = 0; i < graph->initializers.count; i++) {
    const ing_onnx_tensor weight = graph->initializers.items[i];
    define(in, weight.name, graph);
    if (*weight.name) graph->initializers.items[named++] = weight;
  }
  graph->initializers.count = named;
  for (int i = 0; i < graph->nodes.count; i++) {
    ing_onnx_node *node = &graph->nodes.items[i];
    for (int k = 0; k < node->outputs.count; k++) {
      define(in, node->outputs.items[k], node);
    }
  }
  for (int i = 0; i < graph->nodes.count; i++) {
    resolve_node(in, &graph->nodes.items[i]);
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    if (!resolve(in, graph->outputs.items[i].name)) {
      fail(in, ing_error(ING_INVALID_MODEL, "nothing defines '%s', an output of graph '%s'",
                         graph->outputs.items[i].name, graph->name));
    }
  }
  sort_nodes(in);
}

void ing_onnx_order_graph(ing_arena *arena, ing_onnx_graph *graph) {
  order_scope(&(scope){.arena = arena, .graph = graph, .definitions.arena = arena});
}
