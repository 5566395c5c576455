// The plugins that a build or a load was given, and the nodes that they handle.
#pragma once

#include "ingot_plugin.h"
#include "onnx/model.h"

enum { ING_MOST_PLUGINS = 32 };

typedef struct ing_plugins {
  const ingot_plugin *items[ING_MOST_PLUGINS];
  int count;
} ing_plugins;

const ingot_plugin_op *ing_find_plugin_op(const ing_plugins *plugins, const ing_onnx_node *node);  // or NULL

typedef struct ing_plugin_node {
  const ingot_plugin_op *op;
  ingot_plugin_call call;  // with the attributes and the counts
} ing_plugin_node;

const ing_plugin_node *ing_bind_plugin(ing_arena *arena, const ingot_plugin_op *op, const ing_onnx_node *node);

// One call, with room for its tensors.
typedef struct ing_plugin_frame {
  ingot_plugin_call call;
  ingot_plugin_tensor inputs[INGOT_PLUGIN_MAX_TENSORS], outputs[INGOT_PLUGIN_MAX_TENSORS];
} ing_plugin_frame;

// Given the inputs' types and shapes, fills in the rest of the frame by the plugin's rule, and checks what that says.
ing_status ing_plugin_infer(const ing_plugin_node *node, ing_plugin_frame *frame);
