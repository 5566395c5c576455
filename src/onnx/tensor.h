// Reads the messages that hold tensors.
#pragma once

#include "onnx/wire.h"

ing_dtype ing_onnx_read_dtype(ing_wire_reader *reader, int64_t code, const char *owner);  // 0 gives ING_NO_TYPE
ing_onnx_tensor ing_onnx_read_tensor(ing_wire message);
ing_onnx_tensor ing_onnx_read_sparse_tensor(ing_wire message);  // as a dense one
