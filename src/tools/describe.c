// Describes an editor's graph in the public API's terms.
#include <inttypes.h>
#include <stdlib.h>

#include "tools/editor.h"

typedef struct describing {
  ing_arena *arena;
  const ing_onnx_model *model;
  ingot_graph_info *info;
  ing_table by_operator;
  ing_onnx_names operators;
} describing;

static ingot_names public_names(ing_onnx_names names) { return (ingot_names){names.items, names.count}; }

static const char *describe_attribute(ing_arena *arena, const ing_onnx_attr *attr) {
  enum { MOST_SHOWN = 16 };
  if (attr->graph) return ing_arena_format(arena, "%s = a graph of %d nodes", attr->name, attr->graph->nodes.count);
  if (attr->tensor) {
    return ing_arena_format(arena, "%s = a tensor of %" PRId64 " %s", attr->name, attr->tensor->count,
                            ing_dtype_name(attr->tensor->dtype));
  }
  const bool is_list = attr->kind == ING_ATTR_FLOATS || attr->kind == ING_ATTR_INTS || attr->kind == ING_ATTR_STRINGS;
  ing_text text = {.arena = arena};
  ing_text_add(&text, "%s = %s", attr->name, is_list ? "[" : "");
  for (int i = 0; i < attr->count && i < MOST_SHOWN; i++) {
    if (i) ing_text_add(&text, ", ");
    if (attr->kind == ING_ATTR_FLOAT || attr->kind == ING_ATTR_FLOATS) ing_text_add(&text, "%g", attr->floats[i]);
    if (attr->kind == ING_ATTR_INT || attr->kind == ING_ATTR_INTS) ing_text_add(&text, "%" PRId64, attr->ints[i]);
    if (attr->kind == ING_ATTR_STRING || attr->kind == ING_ATTR_STRINGS)
      ing_text_add(&text, "\"%.200s\"", attr->strings[i].data);
  }
  ing_text_add(&text, "%s%s", attr->count > MOST_SHOWN ? ", ..." : "", is_list ? "]" : "");
  return ing_text_string(&text);
}

static ingot_node_info describe_node(ing_arena *arena, const ing_onnx_node *node) {
  ing_onnx_names attributes = {0};
  for (int i = 0; i < node->attrs.count; i++)
    ING_PUSH(arena, attributes, describe_attribute(arena, &node->attrs.items[i]));
  return (ingot_node_info){ing_onnx_node_label(node),    node->op_type,
                           public_names(node->inputs),   public_names(node->outputs),
                           public_names(node->captures), public_names(attributes)};
}

static void count_operators(describing *job, const ing_onnx_graph *graph) {
  for (const ing_onnx_node *node = graph->nodes.items; node < graph->nodes.items + graph->nodes.count; node++) {
    const char *name =
        *node->domain ? ing_arena_format(job->arena, "%s.%s", node->domain, node->op_type) : node->op_type;
    if (*name && !ing_find_name(&job->by_operator, name)) ING_PUSH(job->arena, job->operators, name);
    ing_count_read(name, &job->by_operator);
    for (int i = 0; i < node->attrs.count; i++) {
      if (node->attrs.items[i].graph) count_operators(job, node->attrs.items[i].graph);
    }
  }
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const ingot_operator_count *)a)->name, ((const ingot_operator_count *)b)->name);
}

static void describe_operators(describing *job) {
  count_operators(job, &job->model->graph);
  const int count = job->operators.count;
  ingot_operator_count *counts = ING_NEW(job->arena, ingot_operator_count, count);
  for (int i = 0; i < count; i++) {
    counts[i] = (ingot_operator_count){job->operators.items[i],
                                       *(int *)ing_find_name(&job->by_operator, job->operators.items[i])};
  }
  qsort(counts, (size_t)count, sizeof *counts, by_name);
  job->info->operators = counts;
  job->info->operator_count = count;
}

static ingot_tensor_list describe_values(ing_arena *arena, ing_onnx_values values) {
  const ing_signature signature = ing_describe_graph(arena, &(ing_onnx_graph){.outputs = values});
  return (ingot_tensor_list){signature.tensors, signature.count};
}

static void describe_tensors(const describing *job) {
  const ing_onnx_graph *graph = &job->model->graph;
  ingot_graph_info *info = job->info;
  const ing_signature signature = ing_describe_graph(job->arena, graph);
  info->inputs = (ingot_tensor_list){signature.tensors, signature.input_count};
  info->outputs =
      (ingot_tensor_list){signature.tensors + signature.input_count, signature.count - signature.input_count};
  ing_onnx_values inner = {0};
  for (int i = 0; i < graph->value_infos.count; i++) {
    if (graph->value_infos.items[i].type.kind != ING_ONNX_OTHER)
      ING_PUSH(job->arena, inner, graph->value_infos.items[i]);
  }
  info->inner = describe_values(job->arena, inner);
  ing_onnx_values weights = {0};
  for (int i = 0; i < graph->initializers.count; i++) {
    const ing_onnx_tensor *weight = &graph->initializers.items[i];
    ING_PUSH(job->arena, weights, (ing_onnx_value){weight->name, ing_type_of_weight(job->arena, weight)});
    info->weight_bytes += ((size_t)weight->count * (size_t)ing_dtype_bits(weight->dtype) + 7) / 8;
  }
  info->weights = describe_values(job->arena, weights);
}

static void describe(void *state) {
  describing *job = state;
  ing_arena *arena = job->arena;
  const ing_onnx_model *model = job->model;
  ingot_node_info *nodes = ING_NEW(arena, ingot_node_info, model->graph.nodes.count);
  for (int i = 0; i < model->graph.nodes.count; i++) nodes[i] = describe_node(arena, &model->graph.nodes.items[i]);
  ing_onnx_names opsets = {0};
  for (int i = 0; i < model->opsets.count; i++) {
    const ing_onnx_opset opset = model->opsets.items[i];
    ING_PUSH(arena, opsets, ing_arena_format(arena, "%s %d", *opset.domain ? opset.domain : "ai.onnx", opset.version));
  }
  ing_onnx_names metadata = {0};
  for (int i = 0; i < model->metadata.count; i++) {
    ING_PUSH(arena, metadata,
             ing_arena_format(arena, "%s: %s", model->metadata.items[i].key, model->metadata.items[i].value));
  }
  job->info = ING_NEW(arena, ingot_graph_info, 1);
  *job->info = (ingot_graph_info){
      .name = model->graph.name,
      .producer = ing_arena_format(arena, "%s%s%s", model->producer_name, *model->producer_version ? " " : "",
                                   model->producer_version),
      .ir_version = (int)model->ir_version,
      .opsets = public_names(opsets),
      .metadata = public_names(metadata),
      .nodes = nodes,
      .node_count = model->graph.nodes.count,
  };
  describe_tensors(job);
  describe_operators(job);
}

ingot_error *ingot_editor_describe(ingot_editor *editor, const ingot_graph_info **out_info) {
  describing job = {.arena = editor->arena, .model = editor->model, .by_operator = {.arena = editor->arena}};
  ing_status status = ing_catch(editor->arena, describe, &job);
  *out_info = status ? NULL : job.info;
  return status;
}
