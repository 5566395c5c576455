// Recognises files that people mistake for ONNX models.
#pragma once

#include "onnx/model.h"

// An error that says what the bytes are and what to do about it, or success if they are nothing known.
ing_status ing_onnx_refuse_foreign(ing_onnx_bytes bytes);
