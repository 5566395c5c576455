// A network's tensors and layers, and the calls that make and change them.
#include "network/network.h"

#include <math.h>
#include <string.h>

#include "engine/shared.h"

// The arguments and the result of a public call, for the body that runs under ing_catch.
typedef struct edit {
  ingot_network *network;
  int id, index, other;
  const char *name;
  const void *given;
  int result;
} edit;

static ing_status apply(void (*body)(void *), edit call, int *out_result) {
  ING_TRY(ing_catch(call.network->arena, body, &call));
  if (out_result) *out_result = call.result;
  return ING_OK;
}

ing_net_tensor *ing_network_require_tensor(ingot_network *network, int tensor) {
  if (tensor < 0 || tensor >= network->tensors.count) ING_REFUSE(network, "the network has no tensor %d", tensor);
  return &network->tensors.items[tensor];
}

ing_net_layer *ing_network_require_layer(ingot_network *network, int layer) {
  if (layer < 0 || layer >= network->layers.count) ING_REFUSE(network, "the network has no layer %d", layer);
  return &network->layers.items[layer];
}

int ing_network_new_tensor(ingot_network *network, const char *name, int producer) {
  return ING_PUSH(network->arena, network->tensors, (ing_net_tensor){.settings.name = name, .producer = producer});
}

void ing_network_touch(ingot_network *network, ing_net_layer *layer) {
  network->is_edited = true;
  if (layer->epoch == network->epoch && layer->was_read) network->epoch++;
  layer->epoch = 0;
}

typedef struct creation {
  ing_arena *arena;
  ingot_network *network;
} creation;

static void create(void *state) {
  creation *job = state;
  job->network = ING_NEW(job->arena, ingot_network, 1);
  *job->network = (ingot_network){.arena = job->arena, .weights_by_name = {.arena = job->arena}, .epoch = 1};
  job->network->lowerer.graph = ing_graph_create(job->arena);
}

ingot_error *ingot_network_create(ingot_network **out_network) {
  creation job = {0};
  ING_TRY(ing_in_new_arena(&job.arena, create, &job));
  *out_network = job.network;
  return ING_OK;
}

void ingot_network_destroy(ingot_network *network) {
  if (network) ing_arena_destroy(network->arena);
}

ingot_network_info ingot_network_describe(const ingot_network *network) {
  return (ingot_network_info){network->tensors.count, network->layers.count, network->inputs.count,
                              network->outputs.count, network->inputs.items, network->outputs.items};
}

static const char *copy_name(ingot_network *network, const char *name) {
  if (!name || !*name) ING_REFUSE(network, "a name cannot be empty");
  return ing_arena_format(network->arena, "%s", name);
}

static void require_type(ingot_network *network, ingot_dtype dtype) {
  if (dtype != INGOT_NO_TYPE && !ingot_dtype_size(dtype))
    ING_REFUSE(network, "there is no element type %d", (int)dtype);
}

// A dimension that stays dynamic keeps its name, which ties it to other inputs.
static void declare_shape(ingot_network *network, ing_onnx_type *type, const ingot_shape *shape) {
  if (shape->rank < 0 || shape->rank > INGOT_MAX_RANK) ING_REFUSE(network, "a shape cannot have rank %d", shape->rank);
  ing_onnx_dim *dims = ING_NEW(network->arena, ing_onnx_dim, shape->rank);
  for (int i = 0; i < shape->rank; i++) {
    if (shape->dims[i] < -1)
      ING_REFUSE(network, "a dimension is a size, or -1 if it is dynamic; not %ld", shape->dims[i]);
    dims[i] = (ing_onnx_dim){shape->dims[i], type->rank == shape->rank && type->dims ? type->dims[i].name : ""};
  }
  type->rank = shape->rank;
  type->dims = dims;
}

static void add_input(void *state) {
  edit *call = state;
  ingot_network *network = call->network;
  const char *name = copy_name(network, call->name);
  if (!ingot_dtype_size((ingot_dtype)call->other)) ING_REFUSE(network, "input '%s' needs an element type", name);
  ing_onnx_type type = {.kind = ING_ONNX_TENSOR, .dtype = (ing_dtype)call->other};
  declare_shape(network, &type, call->given);
  call->result = ing_network_new_tensor(network, name, -1);
  network->tensors.items[call->result].declared = type;
  ING_PUSH(network->arena, network->inputs, call->result);
  network->is_edited = true;
}

ingot_error *ingot_network_add_input(ingot_network *network, const char *name, ingot_dtype dtype,
                                     const ingot_shape *shape, int *out_tensor) {
  return apply(add_input, (edit){network, .other = (int)dtype, .name = name, .given = shape}, out_tensor);
}

static void set_input_shape(void *state) {
  const edit *call = state;
  ingot_network *network = call->network;
  ing_net_tensor *tensor = ing_network_require_tensor(network, call->id);
  if (tensor->producer >= 0 || tensor->weights || tensor->declared.kind != ING_ONNX_TENSOR) {
    ING_REFUSE(network, "'%s' is not an input tensor of the network, so its shape cannot be set",
               tensor->settings.name);
  }
  declare_shape(network, &tensor->declared, call->given);
  network->is_edited = network->is_reshaped = true;
  network->epoch++;
}

ingot_error *ingot_network_set_input_shape(ingot_network *network, int tensor, const ingot_shape *shape) {
  return apply(set_input_shape, (edit){network, tensor, .given = shape}, NULL);
}

static void add_layer(void *state) {
  edit *call = state;
  ingot_network *network = call->network;
  const int *inputs = call->given;
  const ing_layer_def *def = ing_find_layer_def((ingot_layer_type)call->other);
  if (!def) ING_REFUSE(network, "layers of type %d cannot be added; import them from an ONNX model", call->other);
  if (call->index < def->min_inputs || call->index > def->max_inputs) {
    ING_REFUSE(network, "a %s layer cannot have %d inputs", def->title, call->index);
  }
  ing_ids ids = {0};
  for (int i = 0; i < call->index; i++) {
    ing_network_require_tensor(network, inputs[i]);
    ING_PUSH(network->arena, ids, inputs[i]);
  }
  const int id = network->layers.count;
  const char *name = ing_arena_format(network->arena, "(Unnamed Layer* %d) [%s]", id, def->title);
  ingot_value *parameters = ING_NEW(network->arena, ingot_value, ING_MAX_PARAMETERS);
  int *outputs = ING_NEW(network->arena, int, def->output_count);
  for (int i = 0; i < def->output_count; i++) {
    const char *suffix = def->output_count > 1 ? ing_arena_format(network->arena, "_%d", i + 1) : "";
    outputs[i] = ing_network_new_tensor(network, ing_arena_format(network->arena, "%s_output%s", name, suffix), -1);
  }
  const ingot_layer_info info = {{name}, def->type, ids.count, def->output_count, ids.items, outputs};
  call->result = ING_PUSH(network->arena, network->layers, (ing_net_layer){info, ids, NULL, def, parameters});
  for (int i = 0; i < def->output_count; i++) network->tensors.items[outputs[i]].producer = id;
  network->is_edited = true;
}

ingot_error *ingot_network_add_layer(ingot_network *network, ingot_layer_type type, const int *inputs, int input_count,
                                     int *out_layer) {
  return apply(add_layer, (edit){network, .index = input_count, .other = (int)type, .given = inputs}, out_layer);
}

static void mark_output(void *state) {
  const edit *call = state;
  ingot_network *network = call->network;
  ing_net_tensor *tensor = ing_network_require_tensor(network, call->id);
  if (tensor->is_output == (bool)call->other) return;
  ing_ids *outputs = &network->outputs;
  if (call->other) {
    ING_PUSH(network->arena, *outputs, call->id);
  } else {
    int kept = 0;
    for (int i = 0; i < outputs->count; i++) {
      if (outputs->items[i] != call->id) outputs->items[kept++] = outputs->items[i];
    }
    outputs->count = kept;
  }
  tensor->is_output = call->other;
  network->is_edited = true;
}

ingot_error *ingot_network_mark_output(ingot_network *network, int tensor, bool is_output) {
  return apply(mark_output, (edit){network, tensor, .other = is_output}, NULL);
}

const ingot_tensor_settings *ingot_network_tensor(const ingot_network *network, int tensor) {
  return tensor >= 0 && tensor < network->tensors.count ? &network->tensors.items[tensor].settings : NULL;
}

static void set_tensor(void *state) {
  const edit *call = state;
  ingot_network *network = call->network;
  ing_net_tensor *tensor = ing_network_require_tensor(network, call->id);
  ingot_tensor_settings settings = *(const ingot_tensor_settings *)call->given;
  require_type(network, settings.io_dtype);
  if (!isfinite(settings.range) || settings.range < 0) {
    ING_REFUSE(network, "the dynamic range of '%s' must be finite, not %g", tensor->settings.name, settings.range);
  }
  settings.name = copy_name(network, settings.name);
  network->is_edited |= strcmp(settings.name, tensor->settings.name) != 0;
  tensor->settings = settings;
}

ingot_error *ingot_network_set_tensor(ingot_network *network, int tensor, const ingot_tensor_settings *settings) {
  return apply(set_tensor, (edit){network, tensor, .given = settings}, NULL);
}

const ingot_layer_info *ingot_network_layer(const ingot_network *network, int layer) {
  return layer >= 0 && layer < network->layers.count ? &network->layers.items[layer].info : NULL;
}

static void set_layer(void *state) {
  const edit *call = state;
  ingot_network *network = call->network;
  ing_net_layer *layer = ing_network_require_layer(network, call->id);
  ingot_layer_settings settings = *(const ingot_layer_settings *)call->given;
  require_type(network, settings.precision);
  require_type(network, settings.output_dtype);
  settings.name = copy_name(network, settings.name);
  network->is_edited |= strcmp(settings.name, layer->info.settings.name) != 0;
  const bool converts = layer->def && layer->info.type == INGOT_LAYER_IDENTITY;
  if (converts && settings.output_dtype != layer->info.settings.output_dtype) ing_network_touch(network, layer);
  layer->info.settings = settings;
}

ingot_error *ingot_network_set_layer(ingot_network *network, int layer, const ingot_layer_settings *settings) {
  return apply(set_layer, (edit){network, layer, .given = settings}, NULL);
}

static void set_input(void *state) {
  const edit *call = state;
  ingot_network *network = call->network;
  ing_net_layer *layer = ing_network_require_layer(network, call->id);
  ing_network_require_tensor(network, call->other);
  const bool may_grow = layer->def && layer->info.type != INGOT_LAYER_CONCATENATION;
  if (call->index < 0 || call->index >= (may_grow ? layer->def->max_inputs : layer->info.input_count)) {
    ING_REFUSE(network, "layer '%s' has no input %d", layer->info.settings.name, call->index);
  }
  while (layer->inputs.count <= call->index) {
    layer->info.input_count = ING_PUSH(network->arena, layer->inputs, INGOT_NO_TENSOR) + 1;
    layer->info.inputs = layer->inputs.items;
  }
  layer->inputs.items[call->index] = call->other;
  network->is_reshaped |= layer->imported != NULL;
  ing_network_touch(network, layer);
}

ingot_error *ingot_network_set_input(ingot_network *network, int layer, int index, int tensor) {
  return apply(set_input, (edit){network, layer, index, tensor}, NULL);
}
