// Replaces each call of a model's own function by a copy of its body.
#include <string.h>

#include "onnx/prepare.h"

typedef struct callable {
  const ing_onnx_function *function;
  int node_count;  // once expanded; 0 until it is counted
} callable;

typedef struct expander {
  ing_arena *arena;
  ing_table functions;  // of callables
  int depth, node_count, call_count;
} expander;

// One call that is being expanded. The model's own graph has no frame.
typedef struct frame {
  const ing_onnx_node *call;
  const ing_onnx_function *function;
  ing_table names;  // in the body -> at the call
  int number;
} frame;

static void expand_nodes(expander *state, frame *caller, const ing_onnx_graph *from, ing_onnx_graph *to);

static const char *function_key(ing_arena *arena, const char *domain, const char *name, const char *overload) {
  return ing_arena_format(arena, "%s\n%s\n%s", domain, name, overload);
}

static const char *outer_name(expander *state, frame *caller, const char *name) {
  if (!caller || !*name) {
    return name;
  }
  void **slot = ing_name_slot(&caller->names, name);
  if (!*slot) {
    *slot = ing_arena_format(state->arena, "%s (in call %d)", name, caller->number);
  }
  return *slot;
}

static ing_onnx_names outer_names(expander *state, frame *caller, ing_onnx_names names) {
  ing_onnx_names result = {0};
  for (int i = 0; i < names.count; i++) {
    ING_PUSH(state->arena, result, outer_name(state, caller, names.items[i]));
  }
  return result;
}

static ing_onnx_values outer_values(expander *state, frame *caller, ing_onnx_values values) {
  ing_onnx_values result = {0};
  for (int i = 0; i < values.count; i++) {
    ING_PUSH(
        state->arena, result,
        (ing_onnx_value){outer_name(state, caller, values.items[i].name), values.items[i].type, values.items[i].notes});
  }
  return result;
}

static ing_onnx_graph *copy_graph(expander *state, frame *caller, const ing_onnx_graph *graph) {
  ing_onnx_graph *copy = ING_NEW(state->arena, ing_onnx_graph, 1);
  copy->name = graph->name;
  copy->notes = graph->notes;
  copy->inputs = outer_values(state, caller, graph->inputs);
  copy->outputs = outer_values(state, caller, graph->outputs);
  copy->value_infos = outer_values(state, caller, graph->value_infos);
  for (int i = 0; i < graph->initializers.count; i++) {
    ing_onnx_tensor tensor = graph->initializers.items[i];
    tensor.name = outer_name(state, caller, tensor.name);
    ING_PUSH(state->arena, copy->initializers, tensor);
  }
  expand_nodes(state, caller, graph, copy);
  return copy;
}

static const ing_onnx_attr *referenced_attr(const frame *caller, const char *name) {
  const ing_onnx_attr *attr = ing_onnx_find_attr(caller->call, name);
  const ing_onnx_node defaults = {.attrs = caller->function->defaults};
  return attr ? attr : ing_onnx_find_attr(&defaults, name);
}

static ing_onnx_node copy_node(expander *state, frame *caller, const ing_onnx_node *node) {
  ing_onnx_node copy = *node;
  copy.inputs = outer_names(state, caller, node->inputs);
  copy.outputs = outer_names(state, caller, node->outputs);
  copy.attrs = (ing_onnx_attrs){0};
  if (caller) {
    copy.name =
        ing_arena_format(state->arena, "%.200s/%s", ing_onnx_node_label(caller->call), ing_onnx_node_label(node));
  }
  for (int i = 0; i < node->attrs.count; i++) {
    const ing_onnx_attr *own = &node->attrs.items[i];
    const ing_onnx_attr *source = own->reference && caller ? referenced_attr(caller, own->reference) : own;
    if (source) {
      ing_onnx_attr attr = *source;
      attr.name = own->name;
      // A graph that the caller hands in already has the caller's names.
      attr.graph = attr.graph ? copy_graph(state, source == own ? caller : NULL, attr.graph) : NULL;
      ING_PUSH(state->arena, copy.attrs, attr);
    }
  }
  return copy;
}

static void add_identity(expander *state, const ing_onnx_node *call, const char *input, const char *output,
                         ing_onnx_graph *to) {
  ing_onnx_node node = {.name = call->name, .op_type = "Identity", .overload = "", .domain = "", .opset = 16};
  ING_PUSH(state->arena, node.inputs, input);
  ING_PUSH(state->arena, node.outputs, output);
  ING_PUSH(state->arena, to->nodes, node);
}

static void expand_call(expander *state, const ing_onnx_node *call, const ing_onnx_function *function,
                        ing_onnx_graph *to) {
  const ing_onnx_graph *body = &function->body;
  if (call->inputs.count > body->inputs.count || call->outputs.count > body->outputs.count) {
    ing_status status =
        ing_error(ING_INVALID_MODEL, "node '%s' has %d inputs and %d outputs, but function '%s' has %d and %d",
                  ing_onnx_node_label(call), call->inputs.count, call->outputs.count, function->name,
                  body->inputs.count, body->outputs.count);
    ing_raise(state->arena, ing_with_remedy(status, "export the model again"));
  }
  frame callee = {call, function, .names.arena = state->arena, .number = ++state->call_count};
  for (int i = 0; i < body->inputs.count; i++) {
    const char *name = body->inputs.items[i].name;
    *ing_name_slot(&callee.names, name) = (void *)(i < call->inputs.count ? call->inputs.items[i] : "");
  }
  for (int i = 0; i < call->outputs.count; i++) {
    const char *name = body->outputs.items[i].name;
    if (!*call->outputs.items[i]) {
      continue;
    }
    void **slot = ing_name_slot(&callee.names, name);
    if (*slot) {
      add_identity(state, call, *slot, call->outputs.items[i], to);
    } else {
      *slot = (void *)call->outputs.items[i];
    }
  }
  expand_nodes(state, &callee, body, to);
}

static void descend(expander *state) {
  if (state->depth++ <= ING_ONNX_MAX_NESTING) return;
  ing_raise(state->arena,
            ing_error(ING_LIMIT,
                      "a function calls itself, or functions and subgraphs are nested more than %d deep, the limit",
                      ING_ONNX_MAX_NESTING));
}

static int require_few_nodes(const expander *state, int count) {
  if (count <= ING_ONNX_MAX_NODES) return count;
  ing_raise(state->arena,
            ing_error(ING_LIMIT, "with its functions expanded the model has more than %d nodes, the limit",
                      ING_ONNX_MAX_NODES));
}

static callable *find_function(const expander *state, const ing_onnx_node *node) {
  return ing_find_name(&state->functions, function_key(state->arena, node->domain, node->op_type, node->overload));
}

// Refuses a model that would grow too large before any of it is copied. Graphs that are passed to a function may be
// used there many times, which only the copying finds out.
static int count_nodes(expander *state, const ing_onnx_graph *graph) {
  descend(state);
  int count = graph->nodes.count;
  for (int i = 0; i < graph->nodes.count; i++) {
    const ing_onnx_node *node = &graph->nodes.items[i];
    callable *called = find_function(state, node);
    if (called && !called->node_count) called->node_count = count_nodes(state, &called->function->body);
    if (called) count = require_few_nodes(state, count + called->node_count);
    for (int k = 0; k < node->attrs.count; k++) {
      const ing_onnx_graph *inner = node->attrs.items[k].graph;
      if (inner) count = require_few_nodes(state, count + count_nodes(state, inner));
    }
  }
  state->depth--;
  return count;
}

static void expand_nodes(expander *state, frame *caller, const ing_onnx_graph *from, ing_onnx_graph *to) {
  descend(state);
  for (int i = 0; i < from->nodes.count; i++) {
    require_few_nodes(state, ++state->node_count);
    const ing_onnx_node node = copy_node(state, caller, &from->nodes.items[i]);
    const callable *called = find_function(state, &node);
    if (called) {
      expand_call(state, &node, called->function, to);
    } else {
      ING_PUSH(state->arena, to->nodes, node);
    }
  }
  state->depth--;
}

void ing_onnx_expand_functions(ing_arena *arena, ing_onnx_model *model) {
  expander state = {arena, .functions.arena = arena};
  for (int i = 0; i < model->functions.count; i++) {
    ing_onnx_function *function = &model->functions.items[i];
    const char *key = function_key(arena, function->domain, function->name, function->overload);
    *ing_name_slot(&state.functions, key) = ing_arena_copy(arena, &(callable){function}, 1, sizeof(callable));
  }
  count_nodes(&state, &model->graph);
  model->graph = *copy_graph(&state, NULL, &model->graph);
  model->functions.count = 0;
}
