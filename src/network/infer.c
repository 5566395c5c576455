// Types and shapes of a network's tensors. They come from lowering each layer as the compiler will, so there are no
// shape rules here. Results are kept, so asking after each new layer costs that layer alone.
#include <string.h>

#include "network/network.h"

typedef struct step {
  int layer, next_input;
} step;

ing_ids ing_network_order(ingot_network *network, const int *tensors, int count, bool only_stale) {
  const int open = network->visit + 1;
  const int closed = network->visit += 2;
  ing_ids order = {0};
  ING_LIST(step) path = {0};
  for (int root = 0; root < count || path.count;) {
    int tensor = INGOT_NO_TENSOR;
    step *top = path.count ? &path.items[path.count - 1] : NULL;
    if (!top) {
      tensor = tensors[root++];
    } else if (top->next_input < network->layers.items[top->layer].inputs.count) {
      tensor = network->layers.items[top->layer].inputs.items[top->next_input++];
    } else {
      network->layers.items[top->layer].visit = closed;
      ING_PUSH(network->arena, order, top->layer);
      path.count--;
    }
    const int producer = tensor < 0 ? -1 : network->tensors.items[tensor].producer;
    ing_net_layer *layer = producer < 0 ? NULL : &network->layers.items[producer];
    if (!layer || layer->visit == closed || (only_stale && layer->epoch == network->epoch)) continue;
    if (layer->visit == open) ING_REFUSE(network, "layer '%s' depends on its own output", layer->info.settings.name);
    layer->visit = open;
    ING_PUSH(network->arena, path, (step){producer});
  }
  return order;
}

// Stands for a tensor of which only the declaration is known.
static ing_node *declared_node(ingot_network *network, const ing_net_tensor *tensor) {
  const ing_onnx_type *type = &tensor->declared;
  if (type->kind != ING_ONNX_TENSOR || !type->dtype || type->rank < 0 || type->rank > ING_MAX_RANK) return NULL;
  ing_graph *graph = network->lowerer.graph;
  const bool is_trusted = tensor->producer < 0 || !network->is_reshaped;
  ing_shape shape = {.rank = type->rank};
  for (int i = 0; i < type->rank; i++) {
    const ing_symbol any = {ING_SYMBOL_GIVEN, *type->dims[i].name ? type->dims[i].name : "?", 0, ING_UNBOUNDED, 1};
    const int64_t size = type->dims[i].value;
    shape.dims[i] = is_trusted && size >= 0 ? ing_dim_const(graph, size) : ing_dim_symbol(graph, any);
  }
  return ing_input(graph, type->dtype, &shape, tensor->settings.name);
}

// The node of a tensor whose producer, if it has one, is up to date.
static ing_node *node_of(ingot_network *network, int id) {
  ing_net_tensor *tensor = &network->tensors.items[id];
  if (tensor->producer < 0 && tensor->epoch != network->epoch) {
    const bool is_numbers = tensor->weights && tensor->weights->dtype != ING_STRING;
    tensor->node = is_numbers ? ing_lower_tensor(&network->lowerer, tensor->weights) : declared_node(network, tensor);
    tensor->epoch = network->epoch;
  }
  return tensor->node;
}

typedef struct inference {
  ingot_network *network;
  int layer;
  bool is_lowered;
} inference;

static bool lower(ingot_network *network, const ing_onnx_node *node, ing_node **inputs, ing_node **outputs) {
  for (int i = 0; i < node->inputs.count; i++) {
    if (*node->inputs.items[i] && !inputs[i]) return false;
  }
  ing_need *needs = ING_NEW(network->arena, ing_need, node->inputs.count);
  return ing_lower_node(&network->lowerer, node, inputs, outputs, needs);
}

static void infer_imported(void *state) {
  inference *job = state;
  ingot_network *network = job->network;
  const ing_net_layer *layer = &network->layers.items[job->layer];
  const ing_onnx_node *node = layer->imported;
  if (!ing_find_op(node->domain, node->op_type, node->opset)) return;  // control flow and the like
  ing_node **inputs = ING_NEW(network->arena, ing_node *, node->inputs.count);
  ing_node **outputs = ING_NEW(network->arena, ing_node *, node->outputs.count);
  for (int i = 0; i < node->inputs.count; i++) {
    if (layer->inputs.items[i] >= 0) inputs[i] = node_of(network, layer->inputs.items[i]);
  }
  job->is_lowered = lower(network, node, inputs, outputs);
  for (int i = 0; job->is_lowered && i < node->outputs.count; i++) {
    if (layer->info.outputs[i] >= 0) network->tensors.items[layer->info.outputs[i]].node = outputs[i];
  }
}

static void infer_added(inference *job) {
  ingot_network *network = job->network;
  ing_arena *arena = network->arena;
  const ing_net_layer *layer = &network->layers.items[job->layer];
  ing_onnx_graph graph = {0};
  ing_net_write_layer(network, job->layer, &graph);
  ing_table scope = {.arena = arena};
  for (int i = 0; i < layer->inputs.count; i++) {
    const int id = layer->inputs.items[i];
    if (id >= 0) *ing_name_slot(&scope, network->tensors.items[id].settings.name) = node_of(network, id);
  }
  for (int i = 0; i < graph.initializers.count; i++) {
    ing_node *constant = ing_lower_tensor(&network->lowerer, &graph.initializers.items[i]);
    *ing_name_slot(&scope, graph.initializers.items[i].name) = constant;
  }
  for (int n = 0; n < graph.nodes.count; n++) {
    const ing_onnx_node *node = &graph.nodes.items[n];
    ing_node **inputs = ING_NEW(arena, ing_node *, node->inputs.count);
    ing_node **outputs = ING_NEW(arena, ing_node *, node->outputs.count);
    for (int i = 0; i < node->inputs.count; i++) inputs[i] = *ing_name_slot(&scope, node->inputs.items[i]);
    if (!lower(network, node, inputs, outputs)) return;
    for (int i = 0; i < node->outputs.count; i++) *ing_name_slot(&scope, node->outputs.items[i]) = outputs[i];
  }
  for (int i = 0; i < layer->info.output_count; i++) {
    ing_net_tensor *output = &network->tensors.items[layer->info.outputs[i]];
    output->node = *ing_name_slot(&scope, output->settings.name);
  }
  job->is_lowered = true;
}

static void infer_layer(ingot_network *network, int id) {
  ing_net_layer *layer = &network->layers.items[id];
  inference job = {network, id};
  if (layer->imported) {
    // The build judges an imported model: it knows the profiles, and what can wait for run time.
    ing_status status = ing_catch(network->arena, infer_imported, &job);
    if (status && ing_status_code(status) == ING_OUT_OF_MEMORY) ing_raise(network->arena, status);
    ing_status_free(status);
  } else {
    infer_added(&job);
  }
  for (int i = 0; !job.is_lowered && i < layer->info.output_count; i++) {
    if (layer->info.outputs[i] < 0) continue;
    ing_net_tensor *output = &network->tensors.items[layer->info.outputs[i]];
    output->node = declared_node(network, output);
  }
  for (int i = 0; i < layer->inputs.count; i++) {
    const int producer = layer->inputs.items[i] < 0 ? -1 : network->tensors.items[layer->inputs.items[i]].producer;
    if (producer >= 0) network->layers.items[producer].was_read = true;
  }
  layer->epoch = network->epoch;
  layer->was_read = false;
}

void ing_network_infer(ingot_network *network, const int *tensors, int count) {
  const ing_ids order = ing_network_order(network, tensors, count, true);
  for (int i = 0; i < order.count; i++) infer_layer(network, order.items[i]);
}

ingot_tensor_info ing_network_tensor_info(ingot_network *network, int id) {
  const ing_net_tensor *tensor = &network->tensors.items[id];
  const ing_node *node = node_of(network, id);
  ingot_tensor_info info = {.name = tensor->settings.name,
                            .is_input = tensor->producer < 0 && !tensor->weights,
                            .dtype = (ingot_dtype)(node ? node->dtype : tensor->declared.dtype),
                            .layout = tensor->settings.layout,
                            .shape.rank = node ? node->shape.rank : -1};
  for (int i = 0; i < info.shape.rank; i++) {
    const ing_dim dim = node->shape.dims[i];
    info.shape.dims[i] = ing_dim_is_const(dim) ? ing_dim_value(dim) : -1;
    const bool has_name = info.is_input && info.shape.dims[i] < 0 && *tensor->declared.dims[i].name;
    if (has_name) info.dim_names[i] = tensor->declared.dims[i].name;
  }
  info.is_shape_tensor = node && node->elements && tensor->producer >= 0 && !ing_dtype_is_float(node->dtype);
  return info;
}

typedef struct question {
  ingot_network *network;
  int tensor;
  ingot_tensor_info *out_info;
} question;

static void answer(void *state) {
  const question *job = state;
  ing_network_require_tensor(job->network, job->tensor);
  ing_network_infer(job->network, &job->tensor, 1);
  *job->out_info = ing_network_tensor_info(job->network, job->tensor);
}

ingot_error *ingot_network_infer(ingot_network *network, int tensor, ingot_tensor_info *out_info) {
  return ing_catch(network->arena, answer, &(question){network, tensor, out_info});
}
