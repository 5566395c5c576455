// Lowers ONNX nodes, one at a time, to the primitives of ir/graph.h. These functions raise on failure.
//
// Only operators from tensors to tensors are here. Control flow, sequences, optionals, operators on text and
// recurrent layers belong to whoever walks the graph, who also keeps the scope of names.
#pragma once

#include "ir/graph.h"
#include "onnx/model.h"

#define ING_NEWEST_OPSET 29

typedef struct ing_lowerer {
  ing_graph *graph;
  // Gives the ING_STRING handle of some text. If it is NULL, string constants are refused.
  int64_t (*intern)(void *user, const char *text, size_t size);
  void *user;
  // Private; they start as zero.
  ing_dim seed;
  int random_count;
} ing_lowerer;

// What must be fixed about an input before a node can be lowered.
typedef enum ing_need {
  ING_NEED_NOTHING,
  ING_NEED_SHAPE,  // constant dimensions
  ING_NEED_VALUE,  // constant elements, and so constant dimensions too
} ing_need;

typedef struct ing_op_def ing_op_def;

const ing_op_def *ing_find_op(const char *domain, const char *op_type, int opset);  // NULL if there is none

// `inputs` and `out_needs` are indexed like node->inputs, and `out_outputs` like node->outputs; NULL stands for one
// that is left out. Sets graph->origin, and names the outputs.
//
// Returns false if the node's structure depends on something that is only known at run time: `out_needs` then says
// what, and the graph has gained dead nodes at most. Given that, a second try may ask for more. Sizes that depend on
// data need nothing: they become symbols (see ing_size).
bool ing_lower_node(ing_lowerer *lowerer, const ing_onnx_node *node, ing_node *const *inputs, ing_node **out_outputs,
                    ing_need *out_needs);

ing_node *ing_lower_tensor(ing_lowerer *lowerer, const ing_onnx_tensor *tensor);  // a constant; the data is not copied

// Raises one ING_UNSUPPORTED error that lists every operator, in subgraphs too, that has no lowering and that
// `handled` (which may be NULL) does not accept. Call it after ing_onnx_prepare.
void ing_check_operators(ing_arena *arena, const ing_onnx_model *model,
                         bool (*handled)(void *user, const ing_onnx_node *node), void *user);
