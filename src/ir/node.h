// How the constructors of primitives make nodes, for the files of this folder.
#pragma once

#include "base/store.h"
#include "ir/graph.h"

// The node that a finished description stands for: a constant or a map of no inputs where its elements are known, an
// existing node where there is an equal one, and otherwise a new one. What `node` points to is copied.
ing_node *ing_make_node(const ing_node *node);
// The same, without looking at its elements.
ing_node *ing_intern_node(const ing_node *node);
// Of a node that depends on constants alone: a key of all but its expression, inputs and data, the same in any process.
ing_key ing_key_of_attributes(const ing_node *node);
size_t ing_node_bytes(const ing_node *node);  // its shape is constant

// What a node's elements are worked out from: its inputs, or its recipe.
static inline int ing_source_count(const ing_node *node) {
  return node->prim == ING_CONSTANT ? node->recipe != NULL : node->input_count;
}
static inline ing_node *ing_source_node(const ing_node *node, int index) {
  return node->prim == ING_CONSTANT ? node->recipe : node->inputs[index];
}

// Guards that x has this shape, and returns x with exactly these dimensions. The ranks are equal.
ing_node *ing_conform(ing_node *x, const ing_shape *shape, const char *what);
void ing_require_rank(ing_graph *graph, int rank);

// elements.c
// The elements of a node as expressions, or NULL.
const ing_expr **ing_find_elements(const ing_node *node);
ing_node *ing_from_elements(const ing_node *like, const ing_expr *const *elements);
int64_t ing_small_count(const ing_shape *shape);  // -1 unless it is constant and at most ING_MAX_ELEMENTS

ing_expr_op ing_reducer_op(ing_reducer reducer);  // ING_X_CONST for those that are not one operation
ing_scalar ing_reducer_identity(ing_reducer reducer, ing_dtype dtype);

// graph.c
ing_status ing_with_origin(ing_status status, const ing_origin *origin);
// Guards that an axis can be broadcast to `to`, and returns the step to take along it: 0 where its extent is 1.
ing_dim ing_broadcast_step(ing_dim from, ing_dim to);

// primitives.c: broadcasts all axes but the last two of some matrices together, in place, and returns those axes.
ing_shape ing_broadcast_batches(int count, ing_node **matrices);
