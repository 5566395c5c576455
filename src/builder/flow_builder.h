// Adds operations to a flow while it is built. Scan, SequenceMap and the recurrent layers use this to expand into Loop.
#pragma once

#include "builder/flow.h"

typedef struct ing_open_block {
  ing_block *block;
  struct ing_open_block *outer;
  ing_slots defined;
} ing_open_block;

typedef struct ing_name_scope {
  ing_table slots;  // of int, by name
  const struct ing_name_scope *outer;
} ing_name_scope;

typedef struct ing_flow_builder {
  ing_arena *arena;
  ing_flow *flow;
  ing_open_block *open;
  ing_name_scope *scope;
  const ing_onnx_node *origin;  // the model's node that is being added
  const ing_plugins *plugins;
} ing_flow_builder;

#define ING_SLOTS(...) \
  ((ing_slots){(int[]){__VA_ARGS__}, ING_COUNT_OF(((int[]){__VA_ARGS__})), ING_COUNT_OF(((int[]){__VA_ARGS__}))})
#define ING_NO_SLOTS ((ing_slots){0})

void ing_begin_block(ing_flow_builder *builder);
int ing_add_block_input(ing_flow_builder *builder, const char *name);
int ing_add_initializer(ing_flow_builder *builder, const ing_onnx_tensor *tensor);
const ing_block *ing_end_block(ing_flow_builder *builder, ing_slots outputs);

// Adds a graph's nodes to the open block, with its inputs standing for these slots, and returns its outputs.
ing_slots ing_add_graph(ing_flow_builder *builder, const ing_onnx_graph *graph, ing_slots inputs);
// Adds `op`, after making its outputs. With no node, it gets the origin's name and type.
ing_slots ing_add_op(ing_flow_builder *builder, ing_operation op, int output_count);

// An ONNX operator with one output, as of opset 18, with at most one attribute.
int ing_emit_with(ing_flow_builder *builder, const char *op_type, ing_slots inputs, const ing_onnx_attr *attribute);
int ing_emit_axis(ing_flow_builder *builder, const char *op_type, ing_slots inputs, int64_t axis);
#define ING_EMIT(builder, op_type, ...) ing_emit_with(builder, op_type, ING_SLOTS(__VA_ARGS__), NULL)
int ing_emit_own(ing_flow_builder *builder, ing_operation_kind kind, ing_slots inputs, int axis);

int ing_emit_int(ing_flow_builder *builder, int64_t value);  // int64, rank 0
int ing_emit_ints(ing_flow_builder *builder, int count, const int64_t *values);
#define ING_EMIT_INTS(builder, ...) \
  ing_emit_ints(builder, ING_COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
int ing_emit_number_like(ing_flow_builder *builder, float value, int like);
int ing_emit_int64(ing_flow_builder *builder, int x);             // a Cast
int ing_emit_extent(ing_flow_builder *builder, int x, int axis);  // int64, rank 0
int ing_emit_slice(ing_flow_builder *builder, int x, int axis, int64_t start, int64_t end);
int ing_emit_flip(ing_flow_builder *builder, int x);  // along the first axis

// A Loop of a known number of turns. Between the two calls, the open block is its body.
typedef struct ing_counted_loop {
  int trips;
  ing_slots initial;
  int counter, condition;  // in the body
  ing_slots states;        // in the body
} ing_counted_loop;

ing_counted_loop ing_begin_loop(ing_flow_builder *builder, int trips, ing_slots initial);
// `results` are the next states, then this turn's rows. Returns the last states, then the stacked rows.
ing_slots ing_end_loop(ing_flow_builder *builder, const ing_counted_loop *loop, ing_slots results,
                       const ing_onnx_type *const *row_types);

// Raises ING_INVALID_MODEL for the origin.
_Noreturn void ing_flow_fail(ing_flow_builder *builder, const char *format, ...) ING_PRINTF(2, 3);
const ing_onnx_graph *ing_flow_body(ing_flow_builder *builder, const char *attribute);  // of the origin
// The types of a body's outputs from `first` on.
const ing_onnx_type **ing_output_types(ing_arena *arena, const ing_onnx_graph *body, int first);

// Each returns the origin's outputs.
ing_slots ing_expand_scan(ing_flow_builder *builder, ing_slots inputs);
ing_slots ing_expand_sequence_map(ing_flow_builder *builder, ing_slots inputs);
ing_slots ing_expand_recurrent(ing_flow_builder *builder, ing_slots inputs);
