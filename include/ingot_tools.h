// Ingot's model tools: look inside an ONNX model, simplify it, cut a part out of it, and compare results.
//
// The conventions are those of ingot.h. An editor belongs to one thread at a time.
#ifndef INGOT_TOOLS_H
#define INGOT_TOOLS_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

// A model's graph, open to change. The model itself never changes, and an edit that fails changes nothing.
typedef struct ingot_editor ingot_editor;

// Calls of the model's own functions are expanded, and the nodes are sorted. `callbacks` may be NULL.
INGOT_API ingot_error *ingot_editor_create(ingot_model *model, const ingot_callbacks *callbacks,
                                           ingot_editor **out_editor);
INGOT_API void ingot_editor_destroy(ingot_editor *editor);

typedef struct ingot_names {
  const char *const *items;
  int count;
} ingot_names;

typedef struct ingot_tensor_list {
  const ingot_tensor_info *items;
  int count;
} ingot_tensor_list;

typedef struct ingot_node_info {
  const char *name;  // its own, or else its first output's
  const char *op_type;
  ingot_names inputs, outputs;  // "" stands for one that is left out
  ingot_names captures;         // the tensors that its subgraphs read
  ingot_names attributes;       // for people: "axis = 1"
} ingot_node_info;

typedef struct ingot_operator_count {
  const char *name;  // "Conv", or "com.example.Conv"
  int count;
} ingot_operator_count;

typedef struct ingot_graph_info {
  const char *name, *producer;
  int ir_version;
  ingot_names opsets;    // "ai.onnx 17"
  ingot_names metadata;  // "key: value"
  ingot_tensor_list inputs, outputs, weights;
  ingot_tensor_list inner;  // the other tensors whose types are known
  size_t weight_bytes;
  const ingot_node_info *nodes;  // of the main graph, producers first
  int node_count;
  const ingot_operator_count *operators;  // in subgraphs too; by name
  int operator_count;
} ingot_graph_info;

// Describes the graph as it is now. The description lives as long as the editor.
INGOT_API ingot_error *ingot_editor_describe(ingot_editor *editor, const ingot_graph_info **out_info);

// Replaces an input's shape, in which -1 is dynamic. Call ingot_editor_simplify afterwards, for the shapes that follow.
INGOT_API ingot_error *ingot_editor_set_input_shape(ingot_editor *editor, const char *name, const ingot_shape *shape);

typedef enum ingot_simplification {
  INGOT_RECORD_SHAPES = 1,   // state the type and shape of each inner tensor
  INGOT_FOLD_CONSTANTS = 2,  // also drops nodes that do nothing or repeat another, and branches that are never taken
  INGOT_FOLD_SHAPES = 4,     // with the above: shape arithmetic counts as constant where the shapes allow
  INGOT_FUSE = 8,            // merge pairs of nodes, such as Pad and Conv
  INGOT_FUSE_BATCH_NORM = 16,
  INGOT_REMOVE_UNUSED = 32,
  INGOT_REFUSE_INVALID = 64,  // fail at a node of the main graph that cannot be right, instead of warning
} ingot_simplification;

// `steps` is a sum of the above. No constant is made that is larger than both its sources and `largest_fold` bytes.
// QuantizeLinear and DequantizeLinear nodes stay, and so does any node that Ingot does not know.
INGOT_API ingot_error *ingot_editor_simplify(ingot_editor *editor, unsigned steps, size_t largest_fold);

// Keeps what lies between these inputs and outputs, which may be any tensors of the main graph. An empty list keeps
// the present ones. Of each tensor, the name, type and shape count; INGOT_NO_TYPE and rank -1 are worked out.
INGOT_API ingot_error *ingot_editor_cut(ingot_editor *editor, ingot_tensor_list inputs, ingot_tensor_list outputs);

// With `external_data`, or past the format's 2 GiB, large weights go to a second file beside the first. A save that
// fails leaves existing files as they were.
INGOT_API ingot_error *ingot_editor_save(ingot_editor *editor, const char *path, bool external_data);
INGOT_API ingot_error *ingot_editor_to_model(ingot_editor *editor, ingot_model **out_model);

// Copy a tensor between row-major order and the layout that `tensor` names. Padding is left as it is.
INGOT_API void ingot_layout_pack(const ingot_tensor_info *tensor, const ingot_shape *shape, void *packed,
                                 const void *plain);
INGOT_API void ingot_layout_unpack(const ingot_tensor_info *tensor, const ingot_shape *shape, void *plain,
                                   const void *packed);

// How far a tensor is from the one that was expected. Equal infinities, and NaN against NaN, count as equal.
typedef struct ingot_difference {
  double relative;  // the L2 norm of the difference over that of the expected values
  double largest;   // absolute
  double cosine;
  size_t not_finite;  // elements that differ where one side is NaN or infinite; the figures above leave them out
  size_t outside;     // those, and the elements that are past both tolerances
} ingot_difference;

// The tensors must hold numbers and have equal shapes. Their types may differ.
INGOT_API ingot_error *ingot_compare(const ingot_value *got, const ingot_value *expected, double absolute_tolerance,
                                     double relative_tolerance, ingot_difference *out_difference);

#ifdef __cplusplus
}
#endif

#endif
