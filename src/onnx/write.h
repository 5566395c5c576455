// Writes an ONNX model in memory as the bytes of a file.
#pragma once

#include "onnx/model.h"

// The result is in the arena, with all weights inside it. A node's `opset` is not written: the model's imports count.
ing_onnx_bytes ing_onnx_write(ing_arena *arena, const ing_onnx_model *model);
