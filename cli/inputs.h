// Chooses the shapes and values of an engine's inputs.
#pragma once

#include "tensors.h"

typedef struct input_request {
  const char *files;  // as for --loadInputs; may be NULL
  pairs shapes;
  int profile;
  uint64_t seed;
  double low, high;  // the range of random floats
} input_request;

// The files that a value of --loadInputs, which may be NULL, names.
strings input_paths(const char *spec);
// One tensor for each input, in the engine's types.
tensors make_inputs(const ingot_engine *engine, const input_request *request);
// Converts between floating-point types, and between integer types if no value changes. `path` is for messages.
ingot_value fit_input_type(const ingot_tensor_info *info, const ingot_value *value, const char *path);
