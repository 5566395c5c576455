// The source of an engine: an ONNX model's bytes with its external data; and the public API's model, which owns one.
#pragma once

#include "base/sparse_copy.h"
#include "engine/shared.h"
#include "ingot.h"
#include "onnx/model.h"

typedef struct ing_external_file {
  const char *location;
  ing_blob content;
} ing_external_file;

typedef struct ing_source {
  ing_blob model;
  ING_LIST(ing_external_file) externals;
  ing_sparse_copy *sparse;  // if those lie in an engine's file; or NULL
} ing_source;

ing_blob ing_copy_blob(ing_arena *arena, ing_blob blob);

// The result points into the source's bytes, and is the caller's to change.
ing_onnx_model *ing_source_parse(ing_arena *arena, const ing_source *source);

// A graph's inputs, less those that have initializers, then its outputs.
typedef struct ing_signature {
  ingot_tensor_info *tensors;
  int count, input_count;
} ing_signature;

ing_signature ing_describe_graph(ing_arena *arena, const ing_onnx_graph *graph);

// Exporters write "?" and the like for a dimension that has no name, and two of those need not be equal.
bool ing_is_dim_name(const char *name);

struct ingot_model {
  ing_references references;
  ing_arena *arena;
  ing_source source;
  ing_signature signature;
};

ing_status ing_model_from_source(const ing_source *source, ingot_model **out_model);  // copies it
