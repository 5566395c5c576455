// The editor of the public API: a parsed model and the arena that every edit adds to.
#pragma once

#include "engine/model.h"
#include "ingot_tools.h"
#include "tools/rewrite.h"

struct ingot_editor {
  ing_arena *arena;
  ing_log log;
  ingot_model *source;    // holds the weights
  ing_onnx_model *model;  // always in order, with its captures filled in
};

// A simplified copy of the editor's graph.
ing_onnx_graph ing_editor_rewrite(ingot_editor *editor, unsigned steps, size_t largest_fold);
void ing_editor_replace(ingot_editor *editor, ing_onnx_graph graph);
ing_onnx_type ing_with_shape(ing_arena *arena, ing_onnx_type type, const ingot_shape *shape);
