// The steps of ing_onnx_prepare.
#pragma once

#include "onnx/model.h"

void ing_onnx_expand_functions(ing_arena *arena, ing_onnx_model *model);
void ing_onnx_order_graph(ing_arena *arena, ing_onnx_graph *graph);
