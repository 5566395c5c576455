// The helpers that layers are written with, and the step from a layer to its nodes.
#include "network/emit.h"

#include <string.h>

void ing_net_fail(const ing_net_writer *e, const char *format, ...) {
  va_list args;
  va_start(args, format);
  ing_status status = ing_verror(ING_INVALID_ARGUMENT, format, args);
  va_end(args);
  ing_raise(e->network->arena, ing_with_context(status, "layer '%s'", e->layer->info.settings.name));
}

static const char *tensor_name(const ingot_network *network, int id) {
  return id < 0 ? "" : network->tensors.items[id].settings.name;
}

const char *ing_net_input(const ing_net_writer *e, int index) {
  const bool is_given = index < e->layer->inputs.count && e->layer->inputs.items[index] >= 0;
  return is_given ? tensor_name(e->network, e->layer->inputs.items[index]) : NULL;
}

ingot_shape ing_net_shape(const ing_net_writer *e, int index) {
  const ingot_tensor_info info = ing_network_tensor_info(e->network, e->layer->inputs.items[index]);
  if (info.shape.rank < 0) ing_net_fail(e, "the rank of its input '%s' is not known before the run", info.name);
  return info.shape;
}

ingot_dtype ing_net_dtype(const ing_net_writer *e, int index) {
  return ing_network_tensor_info(e->network, e->layer->inputs.items[index]).dtype;
}

bool ing_net_is_set(const ing_net_writer *e, const char *name) {
  const ing_parameter_def *defs = e->layer->def->parameters;
  int index = 0;
  while (strcmp(defs[index].name, name) != 0) index++;
  return e->layer->parameters[index].dtype != INGOT_NO_TYPE;
}

int64_t ing_net_int(const ing_net_writer *e, const char *name) {
  return *(const int64_t *)ing_layer_parameter(e->network, e->layer, name).data;
}

float ing_net_float(const ing_net_writer *e, const char *name) {
  return *(const float *)ing_layer_parameter(e->network, e->layer, name).data;
}

ingot_shape ing_net_ints(const ing_net_writer *e, const char *name) {
  const ingot_value value = ing_layer_parameter(e->network, e->layer, name);
  if (value.kind == INGOT_NOTHING) return (ingot_shape){-1};
  ingot_shape values = {(int)value.shape.dims[0]};
  memcpy(values.dims, value.data, (size_t)values.rank * sizeof(int64_t));
  return values;
}

ingot_shape ing_net_axes(const ing_net_writer *e) {
  const int rank = ing_net_shape(e, 0).rank;
  const int64_t mask = ing_net_int(e, "axes");
  if (mask <= 0 || mask >> rank) {
    ing_net_fail(e, "axes=%ld is not a bit mask of the input's %d dimensions: axis k is 1 << k", mask, rank);
  }
  ingot_shape axes = {0};
  for (int axis = 0; axis < rank; axis++) {
    if ((mask >> axis) & 1) axes.dims[axes.rank++] = axis;
  }
  return axes;
}

int ing_net_single_axis(const ing_net_writer *e) {
  const ingot_shape axes = ing_net_axes(e);
  if (axes.rank != 1) ing_net_fail(e, "axes must have one bit set, not %d: axis k is 1 << k", axes.rank);
  return (int)axes.dims[0];
}

int64_t ing_net_count(const ing_net_writer *e, const char *name) {
  return ing_layer_parameter(e->network, e->layer, name).shape.dims[0];
}

static const char *new_name(ing_net_writer *e) {
  return ing_arena_format(e->network->arena, "(Layer %d) value %d", e->id, e->value_count++);
}

static ing_onnx_node *last_node(const ing_net_writer *e) { return &e->graph->nodes.items[e->graph->nodes.count - 1]; }

const char *ing_net_node(ing_net_writer *e, const char *op_type, const char *const *inputs) {
  ing_onnx_node node = {e->layer->info.settings.name, op_type, "", "", ING_NETWORK_OPSET};
  for (int i = 0; inputs[i]; i++) ING_PUSH(e->network->arena, node.inputs, inputs[i]);
  ING_PUSH(e->network->arena, e->graph->nodes, node);
  return ing_net_extra_output(e);
}

const char *ing_net_extra_output(ing_net_writer *e) {
  const char *name = new_name(e);
  ING_PUSH(e->network->arena, last_node(e)->outputs, name);
  return name;
}

static void add_attr(ing_net_writer *e, ing_onnx_attr attr) { ING_PUSH(e->network->arena, last_node(e)->attrs, attr); }

void ing_net_attr_int(ing_net_writer *e, const char *name, int64_t value) {
  add_attr(e, (ing_onnx_attr){name, ING_ATTR_INT, 1, .ints = ing_arena_copy(e->network->arena, &value, 1, 8)});
}

void ing_net_attr_ints(ing_net_writer *e, const char *name, const int64_t *values, int count) {
  add_attr(e, (ing_onnx_attr){name, ING_ATTR_INTS, count, .ints = ing_arena_copy(e->network->arena, values, count, 8)});
}

void ing_net_attr_float(ing_net_writer *e, const char *name, float value) {
  add_attr(e, (ing_onnx_attr){name, ING_ATTR_FLOAT, 1, .floats = ing_arena_copy(e->network->arena, &value, 1, 4)});
}

void ing_net_attr_text(ing_net_writer *e, const char *name, const char *text) {
  const ing_onnx_bytes bytes = {text, strlen(text)};
  add_attr(e, (ing_onnx_attr){name, ING_ATTR_STRING, 1,
                              .strings = ing_arena_copy(e->network->arena, &bytes, 1, sizeof(bytes))});
}

static ing_onnx_tensor as_tensor(const ing_net_writer *e, const char *name, const ingot_value *value) {
  const int64_t *dims = ing_arena_copy(e->network->arena, value->shape.dims, INGOT_MAX_RANK, sizeof(int64_t));
  return (ing_onnx_tensor){name, (ing_dtype)value->dtype,          value->shape.rank,
                           dims, ingot_shape_count(&value->shape), value->data};
}

// A Constant node, since initializers are what a refit may replace.
const char *ing_net_constant(ing_net_writer *e, const ingot_value *value) {
  ing_arena *arena = e->network->arena;
  ing_onnx_tensor *tensor = ING_NEW(arena, ing_onnx_tensor, 1);
  *tensor = as_tensor(e, "", value);
  tensor->data = ing_arena_copy(arena, value->data, tensor->count, ingot_dtype_size(value->dtype));
  const char *name = ing_net_node(e, "Constant", (const char *const[]){NULL});
  add_attr(e, (ing_onnx_attr){"value", ING_ATTR_TENSOR, .tensor = tensor});
  return name;
}

const char *ing_net_list(ing_net_writer *e, const ingot_shape *values) {
  return ing_net_constant(e, &(ingot_value){INGOT_TENSOR, INGOT_INT64, {1, {values->rank}}, values->dims});
}

const char *ing_net_index(ing_net_writer *e, int64_t value) { return ing_net_list(e, &(ingot_shape){1, {value}}); }

const char *ing_net_number(ing_net_writer *e, ingot_dtype dtype, double value) {
  uint64_t converted = 0;
  ing_raise_if(e->network->arena, ingot_convert(dtype, &converted, INGOT_FLOAT64, &value, 1));
  return ing_net_constant(e, &(ingot_value){INGOT_TENSOR, dtype, {0}, &converted});
}

const char *ing_net_cast(ing_net_writer *e, const char *x, ingot_dtype dtype) {
  const char *cast = ING_NODE(e, "Cast", x);
  ing_net_attr_int(e, "to", dtype);
  return cast;
}

const char *ing_net_input_as(ing_net_writer *e, int index, ingot_dtype dtype) {
  const char *input = ing_net_input(e, index);
  return ing_net_dtype(e, index) == dtype ? input : ing_net_cast(e, input, dtype);
}

const char *ing_net_weights(ing_net_writer *e, const char *name, const char *role, const ingot_shape *shape,
                            ingot_dtype dtype) {
  ing_arena *arena = e->network->arena;
  ingot_value value = ing_layer_parameter(e->network, e->layer, name);
  if (value.kind == INGOT_NOTHING || value.shape.dims[0] != ingot_shape_count(shape)) {
    ing_net_fail(e, "its %s must be %ld numbers, not %ld", name, ingot_shape_count(shape), value.shape.dims[0]);
  }
  value.shape = *shape;
  const char *weights = ing_arena_format(arena, "%s %s", e->layer->info.settings.name, role);
  ING_PUSH(arena, e->graph->initializers, as_tensor(e, weights, &value));
  return dtype && dtype != value.dtype ? ing_net_cast(e, weights, dtype) : weights;
}

ingot_dtype ing_net_common_dtype(const ing_net_writer *e, int first) {
  ingot_dtype widest = ing_net_dtype(e, first);
  for (int i = first + 1; i < e->layer->inputs.count; i++) {
    const ingot_dtype other = ing_net_dtype(e, i);
    if (ing_dtype_is_float((ing_dtype)other) != ing_dtype_is_float((ing_dtype)widest) ||
        (other == INGOT_BOOL) != (widest == INGOT_BOOL)) {
      ing_net_fail(e, "its inputs are %s and %s; cast one of them", ingot_dtype_name(widest), ingot_dtype_name(other));
    }
    if (ingot_dtype_size(other) > ingot_dtype_size(widest)) widest = other;
  }
  return widest;
}

void ing_net_set_output(ing_net_writer *e, int index, const char *value) {
  const bool is_last = e->value_count && last_node(e)->outputs.items[0] == value;
  if (!is_last) ING_NODE(e, "Identity", value);
  last_node(e)->outputs.items[0] = tensor_name(e->network, e->layer->info.outputs[index]);
}

static ing_onnx_names present_names(ingot_network *network, const int *tensors, int count) {
  ing_onnx_names names = {0};
  for (int i = 0; i < count; i++) ING_PUSH(network->arena, names, tensor_name(network, tensors[i]));
  return names;
}

void ing_net_write_layer(ingot_network *network, int id, ing_onnx_graph *graph) {
  const ing_net_layer *layer = &network->layers.items[id];
  if (layer->def) {
    ing_net_writer e = {network, layer, graph, id};
    ing_net_set_output(&e, 0, layer->def->emit(&e));
    return;
  }
  ing_onnx_node node = *layer->imported;
  node.name = layer->info.settings.name;
  node.inputs = present_names(network, layer->info.inputs, layer->info.input_count);
  node.outputs = present_names(network, layer->info.outputs, layer->info.output_count);
  ING_PUSH(network->arena, graph->nodes, node);
}
