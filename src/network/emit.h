// Writes a layer as ONNX nodes. Values are known by their names, and "" is an input that is left out.
#pragma once

#include "network/network.h"

struct ing_net_writer {
  ingot_network *network;
  const ing_net_layer *layer;
  ing_onnx_graph *graph;
  int id, value_count;
};

// Raises an error that begins with the layer's name.
_Noreturn void ing_net_fail(const ing_net_writer *e, const char *format, ...) ING_PRINTF(2, 3);

// The layer's inputs.
const char *ing_net_input(const ing_net_writer *e, int index);  // NULL if it is left out
ingot_shape ing_net_shape(const ing_net_writer *e, int index);  // its rank is known
ingot_dtype ing_net_dtype(const ing_net_writer *e, int index);

// The layer's parameters. A list of integers comes as a shape, of rank -1 if it is not set.
bool ing_net_is_set(const ing_net_writer *e, const char *name);
int64_t ing_net_int(const ing_net_writer *e, const char *name);
float ing_net_float(const ing_net_writer *e, const char *name);
ingot_shape ing_net_ints(const ing_net_writer *e, const char *name);
ingot_shape ing_net_axes(const ing_net_writer *e);  // those in the mask "axes", which must lie within the first input
int ing_net_single_axis(const ing_net_writer *e);   // likewise, and there must be one
int64_t ing_net_count(const ing_net_writer *e, const char *name);
// Weights as an initializer "<layer> <role>" of this shape, cast to `dtype` unless that is INGOT_NO_TYPE.
const char *ing_net_weights(ing_net_writer *e, const char *name, const char *role, const ingot_shape *shape,
                            ingot_dtype dtype);

// Nodes. Attributes go to the node that was added last.
const char *ing_net_node(ing_net_writer *e, const char *op_type, const char *const *inputs);  // ends with NULL
#define ING_NODE(e, op_type, ...) ing_net_node(e, op_type, (const char *const[]){__VA_ARGS__, NULL})
const char *ing_net_extra_output(ing_net_writer *e);
void ing_net_attr_int(ing_net_writer *e, const char *name, int64_t value);
void ing_net_attr_ints(ing_net_writer *e, const char *name, const int64_t *values, int count);
void ing_net_attr_float(ing_net_writer *e, const char *name, float value);
void ing_net_attr_text(ing_net_writer *e, const char *name, const char *text);

const char *ing_net_constant(ing_net_writer *e, const ingot_value *value);  // the data is copied
const char *ing_net_list(ing_net_writer *e, const ingot_shape *values);     // int64 [n]
const char *ing_net_index(ing_net_writer *e, int64_t value);                // int64 [1]
const char *ing_net_number(ing_net_writer *e, ingot_dtype dtype, double value);
const char *ing_net_cast(ing_net_writer *e, const char *x, ingot_dtype dtype);
const char *ing_net_input_as(ing_net_writer *e, int index, ingot_dtype dtype);
// The widest type among the inputs from `first` on, which must all be floating-point, integer or boolean.
ingot_dtype ing_net_common_dtype(const ing_net_writer *e, int first);
void ing_net_set_output(ing_net_writer *e, int index, const char *value);
