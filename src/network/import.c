// Brings an ONNX model into a network, a layer for each node, and keeps track of its weights.
#include <string.h>

#include "builder/flow.h"
#include "network/network.h"

enum { ROLE_KERNEL, ROLE_BIAS, ROLE_SHIFT, ROLE_SCALE, ROLE_CONSTANT };

// Where a layer chooses its function by an enumeration, the operators start in that order.
static const struct {
  ingot_layer_type type;
  const char *operators;
} layer_types[] = {
    {INGOT_LAYER_CONVOLUTION, " Conv "},
    {INGOT_LAYER_CAST, " Cast CastLike "},
    {INGOT_LAYER_ACTIVATION,
     " Relu Sigmoid Tanh LeakyRelu Elu Selu Softsign Softplus Clip HardSigmoid ScaledTanh ThresholdedRelu Gelu "},
    {INGOT_LAYER_POOLING, " MaxPool AveragePool "},
    {INGOT_LAYER_SCALE, " BatchNormalization "},
    {INGOT_LAYER_SOFTMAX, " Softmax "},
    {INGOT_LAYER_DECONVOLUTION, " ConvTranspose "},
    {INGOT_LAYER_CONCATENATION, " Concat "},
    {INGOT_LAYER_ELEMENTWISE,
     " Add Mul Max Min Sub Div Pow FloorDiv And Or Xor Equal Greater Less Sum Mod GreaterOrEqual "
     "LessOrEqual "},
    {INGOT_LAYER_UNARY,
     " Exp Log Sqrt Reciprocal Abs Neg Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh Ceil "
     "Floor Erf Not Sign Round IsInf IsNaN "},
    {INGOT_LAYER_SHUFFLE, " Reshape Transpose Flatten Squeeze Unsqueeze DepthToSpace SpaceToDepth "},
    {INGOT_LAYER_REDUCE, " ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean GlobalAveragePool GlobalMaxPool "},
    {INGOT_LAYER_TOPK, " TopK ArgMax ArgMin "},
    {INGOT_LAYER_GATHER, " Gather GatherElements GatherND "},
    {INGOT_LAYER_MATRIX_MULTIPLY, " MatMul Gemm "},
    {INGOT_LAYER_CONSTANT, " Constant "},
    {INGOT_LAYER_IDENTITY, " Identity Dropout "},
    {INGOT_LAYER_SLICE, " Slice Split Expand Tile Pad "},
    {INGOT_LAYER_SHAPE, " Shape "},
    {INGOT_LAYER_PARAMETRIC_RELU, " PRelu "},
    {INGOT_LAYER_RESIZE, " Resize Upsample "},
    {INGOT_LAYER_SELECT, " Where "},
    {INGOT_LAYER_QUANTIZE, " QuantizeLinear "},
    {INGOT_LAYER_DEQUANTIZE, " DequantizeLinear "},
    {INGOT_LAYER_NORMALIZATION, " LayerNormalization InstanceNormalization GroupNormalization "},
};

typedef struct importer {
  ingot_network *network;
  ingot_model *model;
  ing_table ids;  // name -> the tensor's number + 1
} importer;

static ingot_layer_type layer_type(ing_arena *arena, const ing_onnx_node *node, int64_t *out_function) {
  const char *word = ing_arena_format(arena, " %s ", node->op_type);
  for (int i = 0; i < ING_COUNT_OF(layer_types) && !*node->domain; i++) {
    const char *found = strstr(layer_types[i].operators, word);
    if (!found) continue;
    for (const char *at = layer_types[i].operators; at < found; at++) *out_function += *at == ' ';
    return layer_types[i].type;
  }
  return INGOT_LAYER_OTHER;
}

static int find_tensor(const importer *job, const char *name) {
  return (int)(intptr_t)ing_find_name(&job->ids, name) - 1;
}

static int import_tensor(importer *job, const char *name, int producer) {
  if (!*name) return INGOT_NO_TENSOR;
  const int id = ing_network_new_tensor(job->network, name, producer);
  job->network->tensors.items[id].imported_name = name;
  *ing_name_slot(&job->ids, name) = (void *)(intptr_t)(id + 1);
  return id;
}

static void import_weights(importer *job, ing_onnx_tensor *weights) {
  ingot_network *network = job->network;
  const int id = import_tensor(job, weights->name, -1);
  if (id < 0) return;
  network->tensors.items[id].weights = weights;
  if (weights->dtype == ING_STRING) return;
  ingot_weights_info *info = ING_NEW(network->arena, ingot_weights_info, 1);
  *info = (ingot_weights_info){weights->name,
                               "",
                               ROLE_CONSTANT,
                               {INGOT_TENSOR, (ingot_dtype)weights->dtype, {1, {weights->count}}, weights->data}};
  network->tensors.items[id].weights_info = info;
  ING_PUSH(network->arena, network->weights, id);
  *ing_name_slot(&network->weights_by_name, weights->name) = (void *)(intptr_t)(id + 1);
}

// Weights that an exported layer brought say whose they are in their name. Others take their first reader's.
static void note_reader(ingot_network *network, const ingot_layer_info *layer, int index) {
  static const char *const roles[] = {" KERNEL", " BIAS", " SHIFT", " SCALE", " CONSTANT"};
  const int id = layer->inputs[index];
  ingot_weights_info *info = id < 0 ? NULL : network->tensors.items[id].weights_info;
  if (!info || *info->layer) return;
  info->layer = layer->settings.name;
  const bool is_convolution = layer->type == INGOT_LAYER_CONVOLUTION || layer->type == INGOT_LAYER_DECONVOLUTION;
  if (is_convolution && index) info->role = index == 1 ? ROLE_KERNEL : ROLE_BIAS;
  const char *last_word = strrchr(info->name, ' ');
  for (int role = 0; last_word && role < ING_COUNT_OF(roles); role++) {
    if (strcmp(last_word, roles[role]) == 0) info->role = role;
  }
}

static void import_node(importer *job, const ing_onnx_node *node) {
  ingot_network *network = job->network;
  ing_arena *arena = network->arena;
  ing_ids inputs = {0};
  for (int i = 0; i < node->inputs.count; i++) ING_PUSH(arena, inputs, find_tensor(job, node->inputs.items[i]));
  for (int i = 0; i < node->captures.count; i++) ING_PUSH(arena, inputs, find_tensor(job, node->captures.items[i]));
  int *outputs = ING_NEW(arena, int, node->outputs.count);
  int64_t function = 0;
  const ingot_layer_info info = {{ing_onnx_node_label(node)},
                                 layer_type(arena, node, &function),
                                 node->inputs.count,
                                 node->outputs.count,
                                 inputs.items,
                                 outputs};
  const int id = ING_PUSH(arena, network->layers, (ing_net_layer){info, inputs, node, .imported_function = function});
  for (int i = 0; i < node->outputs.count; i++) outputs[i] = import_tensor(job, node->outputs.items[i], id);
  for (int i = 0; i < info.input_count; i++) note_reader(network, &info, i);
}

static void declare_values(importer *job, const ing_onnx_values *values) {
  for (int i = 0; i < values->count; i++) {
    const int id = find_tensor(job, values->items[i].name);
    ing_net_tensor *tensor = id < 0 ? NULL : &job->network->tensors.items[id];
    if (tensor && tensor->declared.kind == ING_ONNX_UNTYPED) tensor->declared = values->items[i].type;
  }
}

static void release_model(void *model) { ingot_model_destroy(model); }

static void import_model(void *state) {
  importer *job = state;
  ingot_network *network = job->network;
  ing_arena *arena = network->arena;
  // The weights stay where they are, so the network shares the model.
  ing_retain(&job->model->references);
  ing_arena_defer(arena, release_model, job->model);
  ing_onnx_model *model = ing_source_parse(arena, &job->model->source);
  ing_onnx_prepare(arena, model);
  // A build's first step refuses the operators that Ingot lacks.
  const ing_signature signature = ing_describe_graph(arena, &model->graph);
  ing_build_flow(arena, model, &signature, &signature, &(ing_plugins){0});

  network->is_edited = network->tensors.count > 0;
  network->model = job->model;
  network->parsed = model;
  ing_onnx_graph *graph = &model->graph;
  for (int i = 0; i < graph->initializers.count; i++) import_weights(job, &graph->initializers.items[i]);
  for (int i = 0; i < graph->inputs.count; i++) {
    const char *name = graph->inputs.items[i].name;
    if (!*name || find_tensor(job, name) >= 0) continue;
    const int id = import_tensor(job, name, -1);
    ING_PUSH(arena, network->inputs, id);
  }
  for (int i = 0; i < graph->nodes.count; i++) import_node(job, &graph->nodes.items[i]);
  declare_values(job, &graph->inputs);
  declare_values(job, &graph->outputs);
  declare_values(job, &graph->value_infos);
  for (int i = 0; i < graph->outputs.count; i++) {
    const int id = find_tensor(job, graph->outputs.items[i].name);
    ing_net_tensor *output = ing_network_require_tensor(network, id);
    output->is_output = true;
    network->is_edited |= output->declared.kind == ING_ONNX_UNTYPED;  // an export declares its type
    ING_PUSH(arena, network->outputs, id);
  }
}

ingot_error *ingot_network_import(ingot_network *network, ingot_model *model) {
  return ing_catch(network->arena, import_model, &(importer){network, model, {.arena = network->arena}});
}

bool ingot_network_supports(const char *op_type) {
  const ing_onnx_node node = {.op_type = op_type, .domain = "", .opset = ING_NEWEST_OPSET};
  return ing_flow_handles(&node) || ing_find_op("", op_type, ING_NEWEST_OPSET);
}

const ingot_weights_info *ingot_network_weights(const ingot_network *network, int index) {
  if (index < 0 || index >= network->weights.count) return NULL;
  return network->tensors.items[network->weights.items[index]].weights_info;
}

typedef struct replacement {
  ingot_network *network;
  const char *name;
  const ingot_value *value;
} replacement;

static ing_net_tensor *find_weights(const ingot_network *network, const char *name) {
  const intptr_t number = (intptr_t)ing_find_name(&network->weights_by_name, name);
  return number ? &network->tensors.items[number - 1] : NULL;
}

static void replace_weights(ingot_network *network, const ing_net_tensor *tensor, const void *data) {
  tensor->weights->data = tensor->weights_info->value.data = data;
  network->is_edited = true;
  network->epoch++;
}

static void set_weights(void *state) {
  const replacement *job = state;
  ingot_network *network = job->network;
  ing_net_tensor *tensor = find_weights(network, job->name);
  if (!tensor) ING_REFUSE(network, "there are no weights called '%s'", job->name);
  const int64_t count = ingot_shape_count(&job->value->shape);
  if (count != tensor->weights->count) {
    ING_REFUSE(network, "the weights '%s' are %ld numbers, not %ld", job->name, tensor->weights->count, count);
  }
  // The last replacement's memory serves again, unless shapes have been worked out from it.
  const ingot_value copy = ing_network_copy_numbers(network, job->name, job->value, (ingot_dtype)tensor->weights->dtype,
                                                    tensor->node ? NULL : tensor->new_weights);
  tensor->new_weights = (void *)copy.data;
  tensor->is_replaced = true;
  replace_weights(network, tensor, copy.data);
}

ingot_error *ingot_network_set_weights(ingot_network *network, const char *name, const ingot_value *value) {
  return ing_catch(network->arena, set_weights, &(replacement){network, name, value});
}

void ing_network_lend_replacements(const ingot_network *from, ingot_network *to) {
  for (int i = 0; i < from->weights.count; i++) {
    const ing_net_tensor *source = &from->tensors.items[from->weights.items[i]];
    const ing_net_tensor *target = source->is_replaced ? find_weights(to, source->weights->name) : NULL;
    if (target && target->weights->count == source->weights->count && target->weights->dtype == source->weights->dtype)
      replace_weights(to, target, source->new_weights);
  }
}

void ing_network_forget_replacements(ingot_network *network) {
  for (int i = 0; i < network->weights.count; i++)
    network->tensors.items[network->weights.items[i]].is_replaced = false;
}
