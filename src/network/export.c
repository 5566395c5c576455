// Turns a network into an ONNX model.
#include <string.h>

#include "engine/model.h"
#include "network/network.h"
#include "onnx/write.h"

#define IR_VERSION 10
#define WRAPPER_DOMAIN "ingot.network"

typedef struct exporter {
  ingot_network *network;
  ing_onnx_model model;
  ing_table names;  // of the tensors written so far
  ing_arena *scratch;
  ingot_model *result;
} exporter;

static void claim_name(exporter *job, ing_net_tensor *tensor) {
  const char *name = tensor->settings.name;
  void **slot = ing_name_slot(&job->names, name);
  if (*slot == tensor) return;
  if (*slot) {
    ing_raise(job->network->arena,
              ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "two tensors are called '%s'", name), "rename one"));
  }
  *slot = tensor;
  if (!tensor->weights) return;
  ing_onnx_tensor weights = *tensor->weights;
  weights.name = name;
  ING_PUSH(job->network->arena, job->model.graph.initializers, weights);
}

static void claim_names(exporter *job, const int *tensors, int count) {
  for (int i = 0; i < count; i++) {
    if (tensors[i] >= 0) claim_name(job, &job->network->tensors.items[tensors[i]]);
  }
}

// A layer's weights are called after it, so two layers of one name would share them.
static void claim_weights(exporter *job, const ing_net_layer *layer, int first) {
  const ing_onnx_graph *graph = &job->model.graph;
  for (int i = first; i < graph->initializers.count; i++) {
    void **slot = ing_name_slot(&job->names, graph->initializers.items[i].name);
    if (*slot) {
      ing_status status =
          ing_error(ING_INVALID_ARGUMENT, "two layers with weights are called '%s'", layer->info.settings.name);
      ing_raise(job->network->arena, ing_with_remedy(status, "give each layer a name of its own"));
    }
    *slot = (void *)layer;
  }
}

static int imported_version(exporter *job, const ing_onnx_node *node) {
  ing_onnx_opsets *opsets = &job->model.opsets;
  for (int i = 0; i < opsets->count; i++) {
    if (strcmp(opsets->items[i].domain, node->domain) == 0) return opsets->items[i].version;
  }
  if (node->opset) ING_PUSH(job->network->arena, *opsets, (ing_onnx_opset){node->domain, node->opset});
  return node->opset;
}

static ing_onnx_names rename_formally(ing_arena *arena, ing_onnx_names *actual, const char *prefix,
                                      ing_onnx_values *out_formal) {
  ing_onnx_names inner = {0};
  ing_onnx_names given = {0};
  for (int i = 0; i < actual->count; i++) {
    const char *formal = *actual->items[i] ? ing_arena_format(arena, "%s%d", prefix, i) : "";
    ING_PUSH(arena, inner, formal);
    if (!*formal) continue;
    ING_PUSH(arena, given, actual->items[i]);
    ING_PUSH(arena, *out_formal, (ing_onnx_value){formal});
  }
  *actual = given;
  return inner;
}

// A file imports one version of each domain, but a function has imports of its own. So a node of another version, such
// as a layer added to an old model, becomes the call of a function that holds only that node.
static void wrap_in_function(exporter *job, ing_onnx_node *node) {
  ing_arena *arena = job->network->arena;
  ing_onnx_function function = {ing_arena_format(arena, "%s_%d", node->op_type, job->model.functions.count),
                                WRAPPER_DOMAIN, ""};
  ing_onnx_node inner = *node;
  inner.inputs = rename_formally(arena, &node->inputs, "in", &function.body.inputs);
  inner.outputs = rename_formally(arena, &node->outputs, "out", &function.body.outputs);
  ING_PUSH(arena, function.body.nodes, inner);
  ING_PUSH(arena, function.opsets, (ing_onnx_opset){node->domain, node->opset});
  ING_PUSH(arena, job->model.functions, function);
  *node = (ing_onnx_node){node->name, function.name, "", WRAPPER_DOMAIN, 1, node->inputs, node->outputs};
  imported_version(job, node);
}

// Subgraphs read outer tensors by the names that they were imported with.
static void keep_old_names(exporter *job, const ing_net_layer *layer) {
  ing_arena *arena = job->network->arena;
  for (int i = layer->info.input_count; i < layer->inputs.count; i++) {
    ing_net_tensor *tensor = &job->network->tensors.items[layer->inputs.items[i]];
    const char *old_name = tensor->imported_name;
    void **slot = ing_name_slot(&job->names, old_name);
    if (*slot == tensor) continue;
    if (*slot) ING_REFUSE(job->network, "the name '%s' is taken: a subgraph reads another tensor by it", old_name);
    *slot = tensor;
    ing_onnx_node alias = {old_name, "Identity", "", "", layer->imported->opset};
    ING_PUSH(arena, alias.inputs, tensor->settings.name);
    ING_PUSH(arena, alias.outputs, old_name);
    ING_PUSH(arena, job->model.graph.nodes, alias);
  }
}

static void export_layers(exporter *job) {
  ingot_network *network = job->network;
  ing_onnx_graph *graph = &job->model.graph;
  const ing_ids order = ing_network_order(network, network->outputs.items, network->outputs.count, false);
  for (int i = 0; i < order.count; i++) {
    const ing_net_layer *layer = &network->layers.items[order.items[i]];
    claim_names(job, layer->inputs.items, layer->inputs.count);
    claim_names(job, layer->info.outputs, layer->info.output_count);
    keep_old_names(job, layer);
    const int first_weights = graph->initializers.count;
    ing_net_write_layer(network, order.items[i], graph);
    claim_weights(job, layer, first_weights);
  }
  for (int i = 0; i < graph->nodes.count; i++) {
    ing_onnx_node *node = &graph->nodes.items[i];
    if (imported_version(job, node) != node->opset && !node->captures.count) wrap_in_function(job, node);
  }
}

static void export_values(exporter *job, const ing_ids *tensors, ing_onnx_values *out) {
  ingot_network *network = job->network;
  claim_names(job, tensors->items, tensors->count);
  for (int i = 0; i < tensors->count; i++) {
    const ing_net_tensor *tensor = &network->tensors.items[tensors->items[i]];
    ing_onnx_value value = {tensor->settings.name, tensor->declared};
    if (tensor->producer >= 0 && network->is_reshaped) value.type.rank = -1;
    const ingot_dtype dtype = ing_network_tensor_info(network, tensors->items[i]).dtype;
    if (value.type.kind == ING_ONNX_UNTYPED && dtype)
      value.type = (ing_onnx_type){ING_ONNX_TENSOR, (ing_dtype)dtype, -1};
    ING_PUSH(network->arena, *out, value);
  }
}

static void write_model(void *state) {
  exporter *job = state;
  const ing_onnx_bytes bytes = ing_onnx_write(job->scratch, &job->model);
  ing_raise_if(job->scratch, ingot_model_parse(bytes.data, bytes.size, NULL, &job->result));
}

static void export_network(void *state) {
  exporter *job = state;
  ingot_network *network = job->network;
  if (!network->outputs.count) {
    ing_raise(network->arena, ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "the network has no outputs"),
                                              "parse a model into it, or mark a tensor as an output"));
  }
  if (!network->is_edited) {
    ing_retain(&network->model->references);
    job->result = network->model;
    return;
  }
  ing_network_infer(network, network->outputs.items, network->outputs.count);
  job->model = (ing_onnx_model){.ir_version = IR_VERSION, .producer_name = "ingot", .graph.name = "network"};
  if (network->parsed) {
    job->model.graph.name = network->parsed->graph.name;
    job->model.metadata = network->parsed->metadata;
    for (int i = 0; i < network->parsed->opsets.count; i++) {
      ING_PUSH(network->arena, job->model.opsets, network->parsed->opsets.items[i]);
    }
  }
  imported_version(job, &(ing_onnx_node){.domain = "", .opset = ING_NETWORK_OPSET});
  export_values(job, &network->inputs, &job->model.graph.inputs);
  export_values(job, &network->outputs, &job->model.graph.outputs);
  export_layers(job);
  ing_raise_if(network->arena, ing_in_scratch_arena(&job->scratch, write_model, job));
}

ingot_error *ingot_network_export(ingot_network *network, ingot_model **out_model) {
  exporter job = {.network = network, .names = {.arena = network->arena}};
  ING_TRY(ing_catch(network->arena, export_network, &job));
  *out_model = job.result;
  return ING_OK;
}
