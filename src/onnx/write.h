// Writes an ONNX model in memory as the bytes of a file.
#pragma once

#include "onnx/model.h"

// The result is in the arena, with all weights inside it. A node's `opset` is not written: the model's imports count.
ing_onnx_bytes ing_onnx_write(ing_arena *arena, const ing_onnx_model *model);

// With `external_data`, or past the format's 2 GiB, large tensors go to a new file beside the model's.
void ing_onnx_save(ing_arena *arena, const ing_onnx_model *model, const char *path, bool external_data);
