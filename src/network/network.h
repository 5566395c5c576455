// The inside of a network. Functions here raise in the network's arena.
#pragma once

#include "ingot_network.h"
#include "ops/lower.h"

#define ING_NETWORK_OPSET 20  // of the nodes that layers are written as

typedef ING_LIST(int) ing_ids;

typedef struct ing_net_tensor {
  ingot_tensor_settings settings;
  const char *imported_name;  // by which subgraphs know it; NULL if it was not imported
  int producer;               // a layer, or -1
  bool is_output;
  ing_onnx_type declared;
  ing_onnx_tensor *weights;  // of an initializer
  ingot_weights_info *weights_info;
  void *new_weights;  // the memory that replacements go to
  bool is_replaced;   // since the last refit

  int epoch;       // `node` counts only if this is the network's
  ing_node *node;  // NULL if even its rank is unknown until the model runs
} ing_net_tensor;

typedef enum ing_parameter_kind {
  ING_PARAMETER_INT,
  ING_PARAMETER_FLOAT,
  ING_PARAMETER_INTS,
  ING_PARAMETER_FLOATS,
  ING_PARAMETER_WINDOW,    // an integer for each spatial axis; the layer's first such parameter says how many
  ING_PARAMETER_CHANNELS,  // an axis, by default that of the channels: the third from the end, or the first
  ING_PARAMETER_CHANNEL_MASK,
  ING_PARAMETER_WEIGHTS,
} ing_parameter_kind;

typedef struct ing_parameter_def {
  const char *name;
  ing_parameter_kind kind;
  float initial;
  int choices;  // of an enumeration; else 0
} ing_parameter_def;

#define ING_CHOICE(name, count) \
  { name, ING_PARAMETER_INT, 0, count }

typedef struct ing_net_writer ing_net_writer;

#define ING_MAX_PARAMETERS 10

typedef struct ing_layer_def {
  ingot_layer_type type;
  const char *title;
  int min_inputs, max_inputs, output_count;
  // Adds the layer's nodes, and returns the name of its first result.
  const char *(*emit)(ing_net_writer *emitter);
  ing_parameter_def parameters[ING_MAX_PARAMETERS];
} ing_layer_def;

// Each ends with an empty row.
extern const ing_layer_def ing_math_layers[], ing_window_layers[], ing_movement_layers[];

typedef struct ing_net_layer {
  ingot_layer_info info;
  // An imported layer's `inputs` go on, past info.input_count, with what its subgraphs read.
  ing_ids inputs;
  const ing_onnx_node *imported;
  const ing_layer_def *def;   // NULL if imported
  ingot_value *parameters;    // like def->parameters; those not set have no type
  int64_t imported_function;  // what its parameter "op" or "type" would be

  int epoch;      // its outputs are inferred if this is the network's
  bool was_read;  // and others have been inferred from them
  int visit;      // marks it during a walk
} ing_net_layer;

struct ingot_network {
  ing_arena *arena;
  ING_LIST(ing_net_tensor) tensors;
  ING_LIST(ing_net_layer) layers;
  ing_ids inputs, outputs, weights;
  ing_table weights_by_name;

  ingot_model *model;            // the last one imported
  const ing_onnx_model *parsed;  // and what it says
  bool is_edited;                // the network is no longer just that model
  bool is_reshaped;              // shapes that the model declares may no longer hold

  int epoch, visit;
  ing_lowerer lowerer;
};

#define ING_REFUSE(network, ...) ing_raise((network)->arena, ing_error(ING_INVALID_ARGUMENT, __VA_ARGS__))

ing_net_tensor *ing_network_require_tensor(ingot_network *network, int tensor);
ing_net_layer *ing_network_require_layer(ingot_network *network, int layer);
int ing_network_new_tensor(ingot_network *network, const char *name, int producer);
void ing_network_touch(ingot_network *network, ing_net_layer *layer);  // call it when a layer changes

// The layers that these tensors need, producers first. With `only_stale`, it stops at those already inferred.
ing_ids ing_network_order(ingot_network *network, const int *tensors, int count, bool only_stale);
void ing_network_infer(ingot_network *network, const int *tensors, int count);
ingot_tensor_info ing_network_tensor_info(ingot_network *network, int tensor);  // of one that has been inferred

// The parameter's value, or else its default; INGOT_NOTHING if it has neither.
ingot_value ing_layer_parameter(ingot_network *network, const ing_net_layer *layer, const char *name);
const ing_layer_def *ing_find_layer_def(ingot_layer_type type);  // NULL if there is none
// A flat copy, converted to `dtype`: at `memory`, or in the arena if that is NULL. `name` is for messages.
ingot_value ing_network_copy_numbers(ingot_network *network, const char *name, const ingot_value *value,
                                     ingot_dtype dtype, void *memory);

// For a refit. `to` points at the weights that have been replaced in `from`, so it must be destroyed first.
void ing_network_lend_replacements(const ingot_network *from, ingot_network *to);
void ing_network_forget_replacements(ingot_network *network);

// Appends the layer's nodes and weights to a graph, under the tensors' present names. Its inputs must be inferred.
void ing_net_write_layer(ingot_network *network, int layer, ing_onnx_graph *graph);
