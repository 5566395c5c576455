// An ONNX model in memory. Everything lives in an arena, except that weights point into the bytes they were read from.
//
// Names are never NULL; an absent one is "". These functions raise on failure (see base/arena.h).
#pragma once

#include <stdint.h>

#include "base/dtype.h"
#include "base/table.h"

#define ING_ONNX_MAX_NESTING 64     // of subgraphs, functions and types
#define ING_ONNX_MAX_NODES 1000000  // after functions are expanded

typedef struct ing_onnx_bytes {
  const char *data;
  size_t size;
} ing_onnx_bytes;

// Doc strings and metadata, which Ingot only passes on: fields of the owner's message, as they lie in the file.
typedef struct ing_onnx_note {
  int field;
  ing_onnx_bytes bytes;
} ing_onnx_note;

typedef ING_LIST(ing_onnx_note) ing_onnx_notes;

typedef struct ing_onnx_tensor {
  const char *name;
  ing_dtype dtype;
  int rank;
  const int64_t *dims;
  int64_t count;                  // the product of `dims`
  const void *data;               // dense and row-major, maybe unaligned; narrow types take a byte an element
  const ing_onnx_bytes *strings;  // instead of `data`, for ING_STRING
  ing_onnx_notes notes;
} ing_onnx_tensor;

typedef struct ing_onnx_dim {
  int64_t value;  // -1 if it is not fixed
  const char *name;
} ing_onnx_dim;

typedef enum ing_onnx_type_kind {
  ING_ONNX_UNTYPED,
  ING_ONNX_TENSOR,
  ING_ONNX_SEQUENCE,
  ING_ONNX_OPTIONAL,
  ING_ONNX_OTHER,  // a map or an opaque type
} ing_onnx_type_kind;

typedef struct ing_onnx_type {
  ing_onnx_type_kind kind;
  ing_dtype dtype;  // of a tensor; ING_NO_TYPE if the file does not say
  int rank;         // of a tensor; -1 if the file does not say
  const ing_onnx_dim *dims;
  const struct ing_onnx_type *element;  // of a sequence or an optional; never NULL for those
} ing_onnx_type;

typedef struct ing_onnx_value {
  const char *name;
  ing_onnx_type type;
  ing_onnx_notes notes;
} ing_onnx_value;

typedef struct ing_onnx_graph ing_onnx_graph;

// Numbered as in ONNX. A sparse tensor is read as a dense one.
typedef enum ing_onnx_attr_kind {
  ING_ATTR_NONE = 0,  // also the kinds that no operator uses: lists of tensors, graphs and types
  ING_ATTR_FLOAT = 1,
  ING_ATTR_INT = 2,
  ING_ATTR_STRING = 3,
  ING_ATTR_TENSOR = 4,
  ING_ATTR_GRAPH = 5,
  ING_ATTR_FLOATS = 6,
  ING_ATTR_INTS = 7,
  ING_ATTR_STRINGS = 8,
  ING_ATTR_TYPE = 13,
} ing_onnx_attr_kind;

// A single number or string is held as a list of one.
typedef struct ing_onnx_attr {
  const char *name;
  ing_onnx_attr_kind kind;
  int count;
  const float *floats;
  const int64_t *ints;
  const ing_onnx_bytes *strings;  // each is followed by a zero byte
  const ing_onnx_tensor *tensor;
  ing_onnx_graph *graph;
  const ing_onnx_type *type;
  const char *reference;  // in a function's body: the caller's attribute that this one stands for; else NULL
} ing_onnx_attr;

typedef ING_LIST(const char *) ing_onnx_names;
typedef ING_LIST(ing_onnx_attr) ing_onnx_attrs;

typedef struct ing_onnx_node {
  const char *name, *op_type, *overload;
  const char *domain;              // "" for the default domain, however the file spells it
  int opset;                       // the version of `domain` that is in force for this node; 0 if none is imported
  ing_onnx_names inputs, outputs;  // "" stands for one that is left out
  ing_onnx_attrs attrs;
  ing_onnx_names captures;  // set by ing_onnx_prepare: the outer values that its subgraphs read, once each
  ing_onnx_notes notes;
} ing_onnx_node;

typedef ING_LIST(ing_onnx_value) ing_onnx_values;

struct ing_onnx_graph {
  const char *name;
  ING_LIST(ing_onnx_node) nodes;
  ING_LIST(ing_onnx_tensor) initializers;
  ing_onnx_values inputs;  // may also list initializers
  ing_onnx_values outputs, value_infos;
  ing_onnx_notes notes;
};

typedef struct ing_onnx_opset {
  const char *domain;
  int version;
} ing_onnx_opset;

typedef ING_LIST(ing_onnx_opset) ing_onnx_opsets;

typedef struct ing_onnx_function {
  const char *name, *domain, *overload;
  ing_onnx_graph body;  // its inputs and outputs are untyped
  ing_onnx_attrs defaults;
  ing_onnx_opsets opsets;
} ing_onnx_function;

typedef struct ing_onnx_property {
  const char *key, *value;
} ing_onnx_property;

typedef struct ing_onnx_model {
  int64_t ir_version, model_version;
  const char *producer_name, *producer_version, *domain, *doc;
  ing_onnx_opsets opsets;
  ing_onnx_graph graph;
  ING_LIST(ing_onnx_function) functions;
  ING_LIST(ing_onnx_property) metadata;
} ing_onnx_model;

// Where external data comes from. `open` is called once for each location; the bytes must outlive the model.
typedef struct ing_onnx_external {
  ing_status (*open)(void *user, const char *location, ing_onnx_bytes *out_bytes);
  void *user;
  struct ing_sparse_copy *sparse;  // that holds the model and those bytes, with its outline present; or NULL
} ing_onnx_external;

// External data beside the model at `model_path`. Locations that lead out of its folder are refused.
ing_onnx_external ing_onnx_external_beside(ing_arena *arena, const char *model_path);

// `external` may be NULL, and then a model with external data is refused. The bytes must outlive the result.
ing_onnx_model *ing_onnx_parse(ing_arena *arena, ing_onnx_bytes bytes, const ing_onnx_external *external);
ing_onnx_tensor *ing_onnx_parse_tensor(ing_arena *arena, ing_onnx_bytes bytes);  // a lone TensorProto: a .pb file

// Makes a parsed or hand-made model ready to walk, in place and in all subgraphs: expands calls of local functions,
// puts producers before their users, fills in `captures`, and refuses cycles and undefined or twice-defined names.
void ing_onnx_prepare(ing_arena *arena, ing_onnx_model *model);

const ing_onnx_attr *ing_onnx_find_attr(const ing_onnx_node *node, const char *name);  // NULL if absent
const char *ing_onnx_node_label(const ing_onnx_node *node);  // its name, or else its first output's
