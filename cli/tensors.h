// Tensors in host memory: their files, their layouts and their text.
#pragma once

#include "base/file.h"
#include "ingot_tools.h"
#include "paths.h"
#include "specs.h"

// Values are always row-major, whatever layout the engine uses.
typedef struct tensor {
  const char *name;
  ingot_value value;
} tensor;
typedef ING_LIST(tensor) tensors;

size_t value_count(const ingot_value *value);
size_t value_bytes(const ingot_value *value);
// With cleared data, which the caller may write.
ingot_value new_value(ingot_dtype dtype, const ingot_shape *shape);
ingot_value convert_value(const ingot_value *value, ingot_dtype dtype);
tensor copy_tensor(const char *name, const ingot_value *value);
// Runs the body in an arena of its own, so that the models, engines and buffers that it opens are gone afterwards.
tensors keep_only_results(tensors (*body)(void *state), void *state);
// Floats are drawn from [low, high), 8-bit integers from their whole range, and other integers from 0 and 1.
ingot_value random_value(ingot_dtype dtype, const ingot_shape *shape, uint64_t *seed, double low, double high);
// The elements, with enough digits to restore them. As JSON, strings are quoted and NaN is spelt as Python reads it.
void add_elements(ing_text *text, const ingot_value *value, bool as_json);
const char *json_quoted(const char *text);  // safe inside an HTML script too

// From the layout that `info` names.
ingot_value unpack_layout(const ingot_tensor_info *info, const ingot_shape *shape, const void *packed);

bool is_tensor_file(const char *path);  // by its name: .npy or .pb
ingot_value read_tensor_file(const char *path);

ingot_value parse_npy(const char *path, ing_file file);
void write_npy(const char *path, const ingot_value *value);  // types that NumPy lacks are widened
