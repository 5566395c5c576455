// A flow is an ONNX model made ready to step through: names are numbered slots, each subgraph is a block of operations
// in order, and the only control flow left is If and Loop. It is immutable once built.
#pragma once

#include "engine/model.h"
#include "engine/plugins.h"

// Operators that are not simply handed to ops/lower.h.
typedef enum ing_operation_kind {
  ING_OP_LOWERED,
  ING_OP_CAST,      // lowered, unless it is to or from text
  ING_OP_UNIQUE,    // lowered, unless it sorts text
  ING_OP_IDENTITY,  // also Optional of a value, since an optional that holds something is just that thing
  ING_OP_IF,
  ING_OP_LOOP,
  ING_OP_NOTHING,
  ING_OP_HAS_ELEMENT,
  ING_OP_GET_ELEMENT,
  ING_OP_SEQUENCE_EMPTY,
  ING_OP_SEQUENCE_CONSTRUCT,
  ING_OP_SEQUENCE_INSERT,
  ING_OP_SEQUENCE_ERASE,
  ING_OP_SEQUENCE_AT,
  ING_OP_SEQUENCE_LENGTH,
  ING_OP_SPLIT_TO_SEQUENCE,
  ING_OP_CONCAT_FROM_SEQUENCE,
  ING_OP_HOST,  // works on text or on a file's bytes
  ING_OP_PLUGIN,
  // The rest come from expansions, not from models.
  ING_OP_ITEM,        // SequenceAt, except that a tensor stands for each of its own items
  ING_OP_AXIS_FIRST,  // moves `axis` to the front
  ING_OP_FIRST_TO_AXIS,
  ING_OP_CONVERT,  // to `dtype`, at the engine's boundary; an integer that does not fit is a fault
} ing_operation_kind;

typedef ING_LIST(int) ing_slots;  // -1 stands for a value that is left out
typedef struct ing_block ing_block;

typedef struct ing_operation {
  ing_operation_kind kind;
  const ing_onnx_node *node;
  ing_slots inputs, outputs;
  ing_slots dying;                        // the block's slots that nothing after this operation reads
  const ing_block *bodies[2];             // If: then and else. Loop: the body
  const ing_onnx_type *const *row_types;  // Loop: of one turn's part of each stacked output, in case there is no turn
  int axis;
  ing_dtype dtype;
  const ing_plugin_node *plugin;
} ing_operation;

struct ing_block {
  ING_LIST(ing_operation) ops;
  ing_slots inputs, outputs;
  int first_position;  // the places before, between and after operations are numbered through the whole flow
};

typedef struct ing_slot {
  const char *name;
  const ing_block *block;
  int producer;  // an index in the block's operations; -1 for an input
  int last_use;  // likewise; their count for an output of the block
  // A constant has one of these two, is in no block's operations, and is lowered afresh wherever it is read.
  const ing_onnx_tensor *initializer;
  const ing_operation *constant_op;
  bool is_text;         // of a constant
  int output_index;     // the first of the model's outputs that it is, or -1
  ingot_layout layout;  // in which it is given, taken, or passed between stages
} ing_slot;

typedef struct ing_flow {
  const ing_block *main;
  ING_LIST(ing_slot) slots;
  int position_count;
  ing_sparse_copy *source;  // or NULL: the model's tensors lie in it, and may be absent
  ing_table texts;          // the model's constant strings, by handle: each is an ing_onnx_bytes
} ing_flow;

// The model has been prepared. `declared` is what the model takes and gives, and `wanted` what the engine does. Raises.
ing_flow *ing_build_flow(ing_arena *arena, ing_onnx_model *model, const ing_signature *declared,
                         const ing_signature *wanted, const ing_plugins *plugins);

void ing_pass_images_channels_last(ing_arena *arena, ing_flow *flow);

bool ing_flow_handles(const ing_onnx_node *node);  // whether the flow runs it itself, without ops/lower.h

static inline bool ing_slot_is_constant(const ing_slot *slot) { return slot->initializer || slot->constant_op; }
static inline int ing_operation_input(const ing_operation *op, int index) {
  return index < op->inputs.count ? op->inputs.items[index] : -1;
}
// Of an operation that a stage has left to the host: whether it is one of runtime/host_ops.h.
static inline bool ing_operation_works_on_text(const ing_operation *op) {
  return op->kind == ING_OP_HOST || op->kind == ING_OP_CAST || op->kind == ING_OP_UNIQUE;
}
int64_t ing_operation_attribute(const ing_operation *op, const char *attribute, int64_t otherwise);
ing_status ing_at_node(const ing_onnx_node *node, ing_status status);  // names the node in the message
ing_status ing_operation_error(const ing_operation *op, ing_code code, const char *format, ...) ING_PRINTF(3, 4);

// The ING_STRING element for some text. It is a hash, so that programs and contexts agree without sharing a table.
int64_t ing_text_handle(const char *text, size_t size);
