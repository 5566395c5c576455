// Turns a prepared ONNX model into a flow: resolves names, sorts operators into kinds, and checks control flow.
#include "builder/flow.h"

#include <limits.h>
#include <string.h>

#include "builder/flow_builder.h"
#include "ops/lower.h"

typedef ing_slots expansion(ing_flow_builder *builder, ing_slots inputs);
static expansion add_if, add_loop, add_optional;

#define ANY INT_MAX

// The operators of the default domain that are handled here, in whole or in part.
static const struct flow_operator {
  const char *op_type;
  ing_operation_kind kind;
  int least_inputs, most_inputs, most_outputs;
  expansion *expand;
} operators[] = {
    {"Cast", ING_OP_CAST, 1, 1, 1},
    {"CastLike", ING_OP_CAST, 2, 2, 1},
    {"Unique", ING_OP_UNIQUE, 1, 1, 4},
    {"Identity", ING_OP_IDENTITY, 1, 1, 1},
    {"If", 0, 1, 1, ANY, add_if},
    {"Loop", 0, 0, ANY, ANY, add_loop},
    {"Scan", 0, 0, ANY, ANY, ing_expand_scan},
    {"SequenceMap", 0, 1, ANY, ANY, ing_expand_sequence_map},
    {"RNN", 0, 3, 6, 2, ing_expand_recurrent},
    {"GRU", 0, 3, 6, 2, ing_expand_recurrent},
    {"LSTM", 0, 3, 8, 3, ing_expand_recurrent},
    {"Optional", 0, 0, 1, 1, add_optional},
    {"OptionalHasElement", ING_OP_HAS_ELEMENT, 0, 1, 1},
    {"OptionalGetElement", ING_OP_GET_ELEMENT, 1, 1, 1},
    {"SequenceEmpty", ING_OP_SEQUENCE_EMPTY, 0, 0, 1},
    {"SequenceConstruct", ING_OP_SEQUENCE_CONSTRUCT, 1, ANY, 1},
    {"SequenceInsert", ING_OP_SEQUENCE_INSERT, 2, 3, 1},
    {"SequenceErase", ING_OP_SEQUENCE_ERASE, 1, 2, 1},
    {"SequenceAt", ING_OP_SEQUENCE_AT, 2, 2, 1},
    {"SequenceLength", ING_OP_SEQUENCE_LENGTH, 1, 1, 1},
    {"SplitToSequence", ING_OP_SPLIT_TO_SEQUENCE, 1, 2, 1},
    {"ConcatFromSequence", ING_OP_CONCAT_FROM_SEQUENCE, 1, 1, 1},
    {"StringConcat", ING_OP_HOST, 2, 2, 1},
    {"StringNormalizer", ING_OP_HOST, 1, 1, 1},
    {"StringSplit", ING_OP_HOST, 1, 1, 2},
    {"RegexFullMatch", ING_OP_HOST, 1, 1, 1},
    {"TfIdfVectorizer", ING_OP_HOST, 1, 1, 1},
    {"ImageDecoder", ING_OP_HOST, 1, 1, 1},
};

static const struct flow_operator *find_operator(const ing_onnx_node *node) {
  for (int i = 0; !*node->domain && i < ING_COUNT_OF(operators); i++) {
    if (strcmp(operators[i].op_type, node->op_type) == 0) return &operators[i];
  }
  return NULL;
}

bool ing_flow_handles(const ing_onnx_node *node) { return find_operator(node); }

static bool is_handled(void *plugins, const ing_onnx_node *node) {
  return ing_find_plugin_op(plugins, node) || ing_flow_handles(node);
}

int64_t ing_operation_attribute(const ing_operation *op, const char *attribute, int64_t otherwise) {
  const ing_onnx_attr *attr = ing_onnx_find_attr(op->node, attribute);
  return attr && attr->kind == ING_ATTR_INT && attr->count ? attr->ints[0] : otherwise;
}

ing_status ing_at_node(const ing_onnx_node *node, ing_status status) {
  return ing_with_context(status, "node '%s' (%s)", ing_onnx_node_label(node), node->op_type);
}

ing_status ing_operation_error(const ing_operation *op, ing_code code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  ing_status status = ing_verror(code, format, args);
  va_end(args);
  return ing_at_node(op->node, status);
}

_Noreturn void ing_flow_fail(ing_flow_builder *builder, const char *format, ...) {
  va_list args;
  va_start(args, format);
  ing_status status = ing_verror(ING_INVALID_MODEL, format, args);
  va_end(args);
  ing_raise(builder->arena, builder->origin ? ing_at_node(builder->origin, status) : status);
}

int64_t ing_text_handle(const char *text, size_t size) {
  return size ? (int64_t)ing_key_add((ing_key){0}, text, size).low : 0;
}

static void note_texts(ing_flow_builder *builder, const ing_onnx_bytes *texts, int64_t count) {
  for (int64_t i = 0; texts && i < count; i++) {
    const int64_t handle = ing_text_handle(texts[i].data, texts[i].size);
    *ing_table_slot(&builder->flow->texts, &handle, sizeof handle) = (void *)&texts[i];
  }
}

static void note_constant_texts(ing_flow_builder *builder, const ing_onnx_node *node) {
  for (int i = 0; strcmp(node->op_type, "Constant") == 0 && i < node->attrs.count; i++) {
    const ing_onnx_attr *attr = &node->attrs.items[i];
    note_texts(builder, attr->strings, attr->count);
    if (attr->tensor) note_texts(builder, attr->tensor->strings, attr->tensor->count);
  }
}

static void define(ing_flow_builder *builder, const char *name, int slot) {
  if (!*name) return;
  *ing_name_slot(&builder->scope->slots, name) = ing_arena_copy(builder->arena, &slot, 1, sizeof slot);
}

static int resolve(ing_flow_builder *builder, const char *name) {
  for (const ing_name_scope *scope = builder->scope; scope; scope = scope->outer) {
    const int *slot = ing_find_name(&scope->slots, name);
    if (slot) return *slot;
  }
  ing_flow_fail(builder, "nothing defines '%s'", name);
}

const ing_onnx_graph *ing_flow_body(ing_flow_builder *builder, const char *attribute) {
  const ing_onnx_attr *attr = ing_onnx_find_attr(builder->origin, attribute);
  if (!attr || !attr->graph) ing_flow_fail(builder, "it needs a graph as its '%s' attribute", attribute);
  return attr->graph;
}

const ing_onnx_type **ing_output_types(ing_arena *arena, const ing_onnx_graph *body, int first) {
  const ing_onnx_type **types = ING_NEW(arena, const ing_onnx_type *, body->outputs.count - first);
  for (int i = first; i < body->outputs.count; i++) types[i - first] = &body->outputs.items[i].type;
  return types;
}

static const ing_block *add_block(ing_flow_builder *builder, const ing_onnx_graph *graph, int input_count) {
  ing_begin_block(builder);
  for (int i = 0; i < input_count; i++) {
    ing_add_block_input(builder, i < graph->inputs.count ? graph->inputs.items[i].name : "");
  }
  return ing_end_block(builder, ing_add_graph(builder, graph, builder->open->block->inputs));
}

static ing_slots add_if(ing_flow_builder *builder, ing_slots inputs) {
  const ing_onnx_node *node = builder->origin;
  ing_operation op = {ING_OP_IF, node, inputs};
  for (int i = 0; i < 2; i++) {
    const char *name = i ? "else_branch" : "then_branch";
    op.bodies[i] = add_block(builder, ing_flow_body(builder, name), 0);
    if (op.bodies[i]->outputs.count != node->outputs.count) {
      ing_flow_fail(builder, "it has %d outputs, but its %s has %d", node->outputs.count, name,
                    op.bodies[i]->outputs.count);
    }
  }
  return ing_add_op(builder, op, node->outputs.count);
}

static ing_slots add_loop(ing_flow_builder *builder, ing_slots inputs) {
  const ing_onnx_node *node = builder->origin;
  const ing_onnx_graph *body = ing_flow_body(builder, "body");
  while (inputs.count < 2) ING_PUSH(builder->arena, inputs, -1);
  const int state_count = inputs.count - 2;
  for (int i = 2; i < inputs.count; i++) {
    if (inputs.items[i] < 0) ing_flow_fail(builder, "input %d, a first state, is left out", i);
  }
  if (body->outputs.count < 1 + state_count || body->outputs.count < 1 + node->outputs.count) {
    ing_flow_fail(builder, "its body has %d outputs, too few for a condition, %d states and the node's %d outputs",
                  body->outputs.count, state_count, node->outputs.count);
  }
  const ing_operation op = {ING_OP_LOOP, node, inputs, .bodies = {add_block(builder, body, inputs.count)},
                            .row_types = ing_output_types(builder->arena, body, 1 + state_count)};
  return ing_add_op(builder, op, node->outputs.count);
}

static ing_slots add_optional(ing_flow_builder *builder, ing_slots inputs) {
  const bool is_empty = inputs.count == 0 || inputs.items[0] < 0;
  const ing_operation op = {is_empty ? ING_OP_NOTHING : ING_OP_IDENTITY, builder->origin, inputs};
  return ing_add_op(builder, op, builder->origin->outputs.count);
}

static ing_slots add_plugin(ing_flow_builder *builder, ing_slots inputs) {
  const ing_onnx_node *node = builder->origin;
  const ing_plugin_node *plugin = ing_bind_plugin(builder->arena, ing_find_plugin_op(builder->plugins, node), node);
  return ing_add_op(builder, (ing_operation){ING_OP_PLUGIN, node, inputs, .plugin = plugin}, node->outputs.count);
}

static void check_arity(ing_flow_builder *builder, const struct flow_operator *known, ing_slots inputs) {
  const int output_count = builder->origin->outputs.count;
  if (inputs.count < known->least_inputs || inputs.count > known->most_inputs) {
    ing_flow_fail(builder, "it has %d inputs, but takes at %s %d", inputs.count,
                  inputs.count < known->least_inputs ? "least" : "most",
                  inputs.count < known->least_inputs ? known->least_inputs : known->most_inputs);
  }
  if (output_count > known->most_outputs) {
    ing_flow_fail(builder, "it has %d outputs, but gives at most %d", output_count, known->most_outputs);
  }
  const bool needs_all = known->most_inputs == ANY && known->least_inputs > 0;
  for (int i = 0; i < (needs_all ? inputs.count : known->least_inputs); i++) {
    if (inputs.items[i] < 0) ing_flow_fail(builder, "input %d is needed, but is left out", i);
  }
}

// Lowering sees only a node's inputs, so what its subgraphs read from outside joins those.
static const ing_onnx_node *with_captures_as_inputs(ing_arena *arena, const ing_onnx_node *node) {
  ing_onnx_node *copy = ing_arena_copy(arena, node, 1, sizeof *node);
  copy->inputs.capacity = copy->inputs.count;  // so that it moves
  for (int i = 0; i < node->captures.count; i++) ING_PUSH(arena, copy->inputs, node->captures.items[i]);
  return copy;
}

static void add_node(ing_flow_builder *builder, const ing_onnx_node *node) {
  static const struct flow_operator by_plugin = {"",        0, 0, INGOT_PLUGIN_MAX_TENSORS, INGOT_PLUGIN_MAX_TENSORS,
                                                 add_plugin};
  const struct flow_operator *known = ing_find_plugin_op(builder->plugins, node) ? &by_plugin : find_operator(node);
  if (!known && node->captures.count) node = with_captures_as_inputs(builder->arena, node);
  builder->origin = node;
  ing_slots inputs = {0};
  for (int i = 0; i < node->inputs.count; i++) {
    const int slot = *node->inputs.items[i] ? resolve(builder, node->inputs.items[i]) : -1;
    ING_PUSH(builder->arena, inputs, slot);
  }
  note_constant_texts(builder, node);
  if (known) check_arity(builder, known, inputs);
  const ing_slots outputs =
      known && known->expand ? known->expand(builder, inputs)
                             : ing_add_op(builder, (ing_operation){known ? known->kind : ING_OP_LOWERED, node, inputs},
                                          node->outputs.count);
  if (outputs.count < node->outputs.count) {
    ing_flow_fail(builder, "it has %d outputs, but its body gives %d", node->outputs.count, outputs.count);
  }
  for (int i = 0; i < node->outputs.count; i++) define(builder, node->outputs.items[i], outputs.items[i]);
}

// An input that has an initializer is that constant, unless the graph is given a value for every input.
static void define_inputs(ing_flow_builder *builder, const ing_onnx_graph *graph, ing_slots inputs) {
  for (int i = 0; i < graph->initializers.count; i++) {
    const ing_onnx_tensor *tensor = &graph->initializers.items[i];
    note_texts(builder, tensor->strings, tensor->count);
    define(builder, tensor->name, ing_add_initializer(builder, tensor));
  }
  int next = 0;
  for (int i = 0; i < graph->inputs.count; i++) {
    const char *name = graph->inputs.items[i].name;
    if (inputs.count != graph->inputs.count && ing_find_name(&builder->scope->slots, name)) continue;
    if (next < inputs.count) define(builder, name, inputs.items[next]);
    next++;
  }
  if (next != inputs.count) ing_flow_fail(builder, "its body has %d inputs, but is given %d", next, inputs.count);
}

ing_slots ing_add_graph(ing_flow_builder *builder, const ing_onnx_graph *graph, ing_slots inputs) {
  const ing_onnx_node *origin = builder->origin;
  ing_name_scope *outer = builder->scope;
  builder->scope = ING_NEW(builder->arena, ing_name_scope, 1);
  *builder->scope = (ing_name_scope){{.arena = builder->arena}, outer};
  define_inputs(builder, graph, inputs);
  for (int i = 0; i < graph->nodes.count; i++) add_node(builder, &graph->nodes.items[i]);
  builder->origin = origin;
  ing_slots outputs = {0};
  for (int i = 0; i < graph->outputs.count; i++) {
    const int slot = resolve(builder, graph->outputs.items[i].name);
    ING_PUSH(builder->arena, outputs, slot);
  }
  builder->scope = outer;
  return outputs;
}

static int convert(ing_flow_builder *builder, int slot, const ingot_tensor_info *from, const ingot_tensor_info *to) {
  if (from->dtype == to->dtype && from->layout == to->layout) return slot;
  ing_onnx_node *node = ING_NEW(builder->arena, ing_onnx_node, 1);
  *node = (ing_onnx_node){.name = to->name, .op_type = "Reformat", .overload = "", .domain = ""};
  ING_PUSH(builder->arena, node->outputs, to->name);
  const ing_operation op = {ING_OP_CONVERT, node, ING_SLOTS(slot), .dtype = (ing_dtype)to->dtype};
  return ing_add_op(builder, op, 1).items[0];
}

ing_flow *ing_build_flow(ing_arena *arena, ing_onnx_model *model, const ing_signature *declared,
                         const ing_signature *wanted, const ing_plugins *plugins) {
  ing_check_operators(arena, model, is_handled, (void *)plugins);
  ing_flow *flow = ING_NEW(arena, ing_flow, 1);
  flow->texts.arena = arena;
  ing_flow_builder builder = {arena, flow, .plugins = plugins};
  ing_begin_block(&builder);

  ing_slots inputs = {0};
  for (int i = 0; i < wanted->input_count; i++) {
    const int given = ing_add_block_input(&builder, wanted->tensors[i].name);
    flow->slots.items[given].layout = wanted->tensors[i].layout;
    const int slot = convert(&builder, given, &wanted->tensors[i], &declared->tensors[i]);
    ING_PUSH(arena, inputs, slot);
  }
  const ing_slots outputs = ing_add_graph(&builder, &model->graph, inputs);
  for (int i = 0; i < outputs.count; i++) {
    const int index = wanted->input_count + i;
    outputs.items[i] = convert(&builder, outputs.items[i], &declared->tensors[index], &wanted->tensors[index]);
    ing_slot *slot = &flow->slots.items[outputs.items[i]];
    if (slot->output_index >= 0) continue;
    slot->output_index = i;
    slot->layout = wanted->tensors[index].layout;
  }
  flow->main = ing_end_block(&builder, outputs);
  return flow;
}
