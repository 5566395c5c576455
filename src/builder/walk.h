// The state of lowering one stage, shared by the files that do it.
#pragma once

#include "builder/stage.h"

// What a slot holds at build time.
typedef struct ing_item {
  ingot_kind kind;
  ing_node *node;       // a tensor
  ing_node_list nodes;  // a sequence that was made in this stage
  ing_dtype dtype;      // likewise
  bool is_opaque;       // a sequence that was made before it
  int import_index;     // of an opaque sequence
} ing_item;

typedef struct ing_walk {
  ing_arena *arena;
  const ing_stage_request *request;
  ing_stage *stage;
  ing_lowerer lowerer;
  ing_table items;                  // by slot
  ing_table needs;                  // by slot: what its import must fix. This outlasts a fresh start
  const ing_import *known_imports;  // from an earlier attempt: these are made first
  int known_import_count;
  bool needs_more;  // `needs` has grown
  int depth;        // of the bodies that are being inlined
  int unrolled;     // operations that unrolling has lowered for the current outermost one
} ing_walk;

typedef enum ing_outcome {
  ING_LOWERED,
  ING_BLOCKED,  // on something that a stage starting here would know
  ING_FOR_HOST,
} ing_outcome;

void ing_walk_import(ing_walk *walk, int slot, bool as_data);
const ing_item *ing_walk_get(ing_walk *walk, int slot);  // NULL for -1
ing_node *ing_walk_tensor(ing_walk *walk, const ing_operation *op, int input);
void ing_walk_set(ing_walk *walk, int slot, const ing_item *item);  // takes -1
// Sets the operation's only output.
ing_outcome ing_walk_give(ing_walk *walk, const ing_operation *op, ing_item item);
ing_outcome ing_walk_need(ing_walk *walk, int slot, ing_need need);
void ing_walk_enter(ing_walk *walk, const ing_operation *op);  // makes it the origin of new nodes and of errors
ing_outcome ing_walk_op(ing_walk *walk, const ing_operation *op);

// Whether a one-element integer or boolean tensor is a constant.
bool ing_known_scalar(const ing_node *node, int64_t *out_value);
int ing_checked_axis(ing_graph *graph, int64_t axis, int rank);

ing_outcome ing_inline_if(ing_walk *walk, const ing_operation *op);
ing_outcome ing_unroll_loop(ing_walk *walk, const ing_operation *op);
ing_outcome ing_lower_sequence_op(ing_walk *walk, const ing_operation *op);
ing_node *ing_stack(ing_arena *arena, const ing_node_list *rows, int axis);
