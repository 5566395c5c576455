// Rewrites of ONNX graphs, for the editor. They raise on failure.
//
// The simplifier gives every tensor a name that is unique across all subgraphs, and the later steps rely on that.
#pragma once

#include <string.h>

#include "base/log.h"
#include "ir/graph.h"
#include "onnx/model.h"

static inline bool ing_is_op(const ing_onnx_node *node, const char *op_type) {
  return node && !*node->domain && strcmp(node->op_type, op_type) == 0;
}

// A tensor of the graph that is being made.
typedef struct ing_known_value {
  const char *name;
  const ing_onnx_graph *home;
  ing_node *node;                   // what the compiler makes of it; NULL if not even its rank is known
  const ing_onnx_tensor *constant;  // if it is an initializer
} ing_known_value;

typedef struct ing_simplifier {
  ing_arena *arena;
  const ing_log *log;
  unsigned steps;  // of ingot_simplification
  size_t largest_fold;
  int opset;  // of the default domain, for the nodes that are added
  ing_graph *ir;
  ing_table values;  // by their new names
} ing_simplifier;

// Returns a new graph, and leaves `source`, which must be in order, as it is.
ing_onnx_graph ing_simplify(ing_simplifier *simplifier, const ing_onnx_graph *source);

// Adds an initializer with the node's value, under a name made from `stem`.
ing_known_value *ing_add_constant(ing_simplifier *simplifier, ing_onnx_graph *graph, const char *stem, ing_node *node);

void ing_fuse_nodes(ing_simplifier *simplifier, ing_onnx_graph *graph);

// Drops the nodes, initializers and stated types that no output depends on. The graph's lists are changed in place.
void ing_remove_unused(ing_arena *arena, ing_onnx_graph *graph);

// Adds each name that the node or its subgraphs read to `counts`, whose values point to ints.
void ing_count_reads(const ing_onnx_node *node, ing_table *counts);
void ing_count_read(const char *name, ing_table *counts);

// Between ONNX's types and the compiler's. `symbols` holds the dimensions that have names.
ing_node *ing_node_of_type(ing_graph *ir, ing_table *symbols,
                           const ing_onnx_type *type);   // NULL if it is not a full tensor type
ing_node *ing_node_like_both(ing_node *a, ing_node *b);  // an unknown value that may have either's shape
ing_onnx_type ing_with_unknown_sizes(ing_arena *arena, ing_onnx_type type);  // keeps the names of dimensions
ing_onnx_type ing_type_of_node(const ing_node *node);
ing_onnx_type ing_type_of_weight(ing_arena *arena, const ing_onnx_tensor *weight);
