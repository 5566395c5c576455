// The parameters of layers: which there are, their defaults, and setting them.
#include <string.h>

#include "network/network.h"

const ing_layer_def *ing_find_layer_def(ingot_layer_type type) {
  const ing_layer_def *const families[] = {ing_math_layers, ing_window_layers, ing_movement_layers};
  for (int i = 0; i < ING_COUNT_OF(families); i++) {
    for (const ing_layer_def *def = families[i]; def->emit; def++) {
      if (def->type == type) return def;
    }
  }
  return NULL;
}

static int find_parameter(ingot_network *network, const ing_net_layer *layer, const char *name) {
  if (!layer->def) {
    ING_REFUSE(network, "layer '%s' is an ONNX node, whose '%s' can only be read or changed in the model",
               layer->info.settings.name, name);
  }
  for (int i = 0; i < ING_MAX_PARAMETERS && layer->def->parameters[i].name; i++) {
    if (strcmp(layer->def->parameters[i].name, name) == 0) return i;
  }
  ING_REFUSE(network, "a %s layer has no parameter '%s'", layer->def->title, name);
}

static ingot_value repeated(ingot_network *network, int64_t value, ingot_shape shape) {
  int64_t *values = ING_NEW(network->arena, int64_t, INGOT_MAX_RANK);
  for (int i = 0; i < INGOT_MAX_RANK; i++) values[i] = value;
  return (ingot_value){INGOT_TENSOR, INGOT_INT64, shape, values};
}

static int channel_axis(ingot_network *network, const ing_net_layer *layer) {
  ing_network_infer(network, layer->inputs.items, 1);
  const int rank = ing_network_tensor_info(network, layer->inputs.items[0]).shape.rank;
  return rank > 3 ? rank - 3 : 0;
}

static ingot_shape window_shape(const ing_net_layer *layer) {
  int first = 0;
  while (layer->def->parameters[first].kind != ING_PARAMETER_WINDOW) first++;
  return (ingot_shape){1, {layer->parameters[first].shape.dims[0]}};
}

static bool tells_function(const ing_net_layer *layer, const char *name) {
  const ing_layer_def *def = ing_find_layer_def(layer->info.type);
  if (!def || def->type == INGOT_LAYER_TOPK || (strcmp(name, "op") != 0 && strcmp(name, "type") != 0)) return false;
  for (int i = 0; i < ING_MAX_PARAMETERS && def->parameters[i].name; i++) {
    if (strcmp(def->parameters[i].name, name) == 0) return layer->imported_function < def->parameters[i].choices;
  }
  return false;
}

ingot_value ing_layer_parameter(ingot_network *network, const ing_net_layer *layer, const char *name) {
  if (layer->imported && tells_function(layer, name))
    return repeated(network, layer->imported_function, (ingot_shape){0});
  const int index = find_parameter(network, layer, name);
  if (layer->parameters[index].dtype) return layer->parameters[index];
  const ing_parameter_def *def = &layer->def->parameters[index];
  switch (def->kind) {
    case ING_PARAMETER_INT: return repeated(network, (int64_t)def->initial, (ingot_shape){0});
    case ING_PARAMETER_FLOAT: return (ingot_value){INGOT_TENSOR, INGOT_FLOAT32, {0}, &def->initial};
    case ING_PARAMETER_WINDOW: return repeated(network, (int64_t)def->initial, window_shape(layer));
    case ING_PARAMETER_CHANNELS: return repeated(network, channel_axis(network, layer), (ingot_shape){0});
    case ING_PARAMETER_CHANNEL_MASK: return repeated(network, 1 << channel_axis(network, layer), (ingot_shape){0});
    default: return (ingot_value){.kind = INGOT_NOTHING};
  }
}

typedef struct access {
  ingot_network *network;
  int layer;
  const char *name;
  ingot_value value;
} access;

static void get_parameter(void *state) {
  access *call = state;
  call->value = ing_layer_parameter(call->network, ing_network_require_layer(call->network, call->layer), call->name);
}

ingot_error *ingot_network_parameter(ingot_network *network, int layer, const char *name, ingot_value *out_value) {
  access call = {network, layer, name};
  ING_TRY(ing_catch(network->arena, get_parameter, &call));
  *out_value = call.value;
  return ING_OK;
}

ingot_value ing_network_copy_numbers(ingot_network *network, const char *name, const ingot_value *value,
                                     ingot_dtype dtype, void *memory) {
  const int64_t count = ingot_shape_count(&value->shape);
  if (count < 0 || value->kind != INGOT_TENSOR || value->dtype == INGOT_STRING || (count && !value->data)) {
    ING_REFUSE(network, "'%s' must be an array of numbers, each of a byte or more", name);
  }
  void *data = memory ? memory : ing_arena_alloc(network->arena, (size_t)count + 1, ingot_dtype_size(dtype));
  ing_raise_if(network->arena, ingot_convert(dtype, data, value->dtype, value->data, (size_t)count));
  return (ingot_value){INGOT_TENSOR, dtype, {1, {count}}, data};
}

static void set_parameter(void *state) {
  const access *call = state;
  ingot_network *network = call->network;
  ing_net_layer *layer = ing_network_require_layer(network, call->layer);
  const int index = find_parameter(network, layer, call->name);
  const ing_parameter_def *def = &layer->def->parameters[index];
  const bool is_weights = def->kind == ING_PARAMETER_WEIGHTS;
  const bool is_float = def->kind == ING_PARAMETER_FLOAT || def->kind == ING_PARAMETER_FLOATS;
  const bool is_list = is_weights || def->kind == ING_PARAMETER_INTS || def->kind == ING_PARAMETER_FLOATS ||
                       def->kind == ING_PARAMETER_WINDOW;
  const ingot_dtype number_type = is_float ? INGOT_FLOAT32 : INGOT_INT64;
  ingot_value value =
      ing_network_copy_numbers(network, def->name, &call->value, is_weights ? call->value.dtype : number_type, NULL);
  const int64_t count = value.shape.dims[0];
  if (is_list ? !is_weights && count > INGOT_MAX_RANK : count != 1) {
    ING_REFUSE(network, "'%s' of layer '%s' cannot have %ld values", def->name, layer->info.settings.name, count);
  }
  if (def->choices && (uint64_t) * (const int64_t *)value.data >= (uint64_t)def->choices) {
    ING_REFUSE(network, "'%s' of layer '%s' cannot be %ld", def->name, layer->info.settings.name,
               *(const int64_t *)value.data);
  }
  if (!is_list) value.shape = (ingot_shape){0};
  layer->parameters[index] = value;
  ing_network_touch(network, layer);
}

ingot_error *ingot_network_set_parameter(ingot_network *network, int layer, const char *name,
                                         const ingot_value *value) {
  return ing_catch(network->arena, set_parameter, &(access){network, layer, name, *value});
}
