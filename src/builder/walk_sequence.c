// Sequence operators at build time, where a sequence made within the stage is just a list of nodes.
#include <inttypes.h>

#include "builder/walk.h"

// Each edit copies the list, so longer ones are left to the host.
enum { LONGEST_EDITED = 256 };

static ing_outcome give_sequence(ing_walk *walk, const ing_operation *op, ing_node_list nodes, ing_dtype dtype) {
  for (int i = 0; i < nodes.count; i++) {
    if (nodes.items[i]->dtype == nodes.items[0]->dtype) continue;
    ing_graph_fail(walk->lowerer.graph, ING_INVALID_MODEL, NULL, "a sequence cannot hold both %s and %s",
                   ing_dtype_name(nodes.items[0]->dtype), ing_dtype_name(nodes.items[i]->dtype));
  }
  const ing_item item = {INGOT_SEQUENCE, .nodes = nodes, .dtype = nodes.count ? nodes.items[0]->dtype : dtype};
  return ing_walk_give(walk, op, item);
}

static ing_outcome construct(ing_walk *walk, const ing_operation *op) {
  ing_node_list nodes = {0};
  for (int i = 0; i < op->inputs.count; i++) {
    ing_node *node = ing_walk_tensor(walk, op, i);
    ING_PUSH(walk->arena, nodes, node);
  }
  const int64_t dtype = op->dtype ? op->dtype : ing_operation_attribute(op, "dtype", ING_F32);
  if (dtype > ING_DTYPE_COUNT || !ing_dtype_is_valid((int)dtype)) {
    ing_graph_fail(walk->lowerer.graph, ING_INVALID_MODEL, NULL, "there is no element type %" PRId64, dtype);
  }
  return give_sequence(walk, op, nodes, (ing_dtype)dtype);
}

typedef ING_LIST(ing_dim) dim_list;

// The lengths of SplitToSequence's parts, if their number can be known.
static bool find_parts(ing_walk *walk, const ing_operation *op, ing_dim extent, dim_list *parts) {
  ing_graph *graph = walk->lowerer.graph;
  ing_node *split = ing_walk_tensor(walk, op, 1);
  if (split && (split->shape.rank > 1 || (split->dtype != ING_I32 && split->dtype != ING_I64))) {
    ing_graph_fail(graph, ING_INVALID_MODEL, NULL,
                   "'split' must be an int32 or int64 scalar or vector, not %s of rank %d",
                   ing_dtype_name(split->dtype), split->shape.rank);
  }
  if (split && split->shape.rank > 0) {
    if (!ing_shape_is_const(&split->shape)) {
      ing_walk_need(walk, op->inputs.items[1], ING_NEED_SHAPE);
      return false;
    }
    ing_dim total = ing_dim_const(graph, 0);
    for (int64_t i = 0; i < ing_dim_value(split->shape.dims[0]); i++) {
      const ing_dim part =
          ing_size(ing_slice(split, 0, ing_dim_const(graph, i), ing_dim_const(graph, 1), 1), 0, ING_UNBOUNDED, 1);
      ING_PUSH(walk->arena, *parts, part);
      total = ing_dim_abbreviate(ing_dim_add(total, part));
    }
    ing_require_equal(total, extent, "the parts must add up to the axis's extent");
    return true;
  }
  int64_t size = 1;
  const bool knows_size = !split || ing_known_scalar(split, &size);
  if (!knows_size) ing_walk_need(walk, op->inputs.items[1], ING_NEED_VALUE);
  if (!ing_dim_is_const(extent)) ing_walk_need(walk, op->inputs.items[0], ING_NEED_SHAPE);
  if (!knows_size || !ing_dim_is_const(extent)) return false;
  if (size < 1)
    ing_graph_fail(graph, ING_INVALID_MODEL, NULL, "the size of a part must be positive, not %" PRId64, size);
  if (ing_dim_value(extent) / size > ING_ONNX_MAX_NODES) {
    ing_graph_fail(graph, ING_LIMIT, NULL, "it makes more than %d parts", ING_ONNX_MAX_NODES);
  }
  for (int64_t left = ing_dim_value(extent); left > 0; left -= size) {
    ING_PUSH(walk->arena, *parts, ing_dim_const(graph, left < size ? left : size));
  }
  return true;
}

static ing_outcome split(ing_walk *walk, const ing_operation *op) {
  ing_node *x = ing_walk_tensor(walk, op, 0);
  const int axis = ing_checked_axis(x->graph, ing_operation_attribute(op, "axis", 0), x->shape.rank);
  dim_list parts = {0};
  if (!find_parts(walk, op, x->shape.dims[axis], &parts)) return ING_BLOCKED;
  const bool drops_axis = ing_operation_input(op, 1) < 0 && !ing_operation_attribute(op, "keepdims", 1);
  ing_node_list nodes = {0};
  ing_dim start = ing_dim_const(x->graph, 0);
  for (int i = 0; i < parts.count; i++) {
    ing_node *part = ing_slice(x, axis, start, parts.items[i], 1);
    if (drops_axis) part = ing_squeeze(part, 1U << axis);
    ING_PUSH(walk->arena, nodes, part);
    start = ing_dim_abbreviate(ing_dim_add(start, parts.items[i]));
  }
  return give_sequence(walk, op, nodes, x->dtype);
}

static ing_outcome concatenate(ing_walk *walk, const ing_operation *op, const ing_node_list *nodes) {
  if (nodes->count == 0) return ING_FOR_HOST;
  const bool stacks = ing_operation_attribute(op, "new_axis", 0) != 0;
  const int axis = ing_checked_axis(walk->lowerer.graph, ing_operation_attribute(op, "axis", 0),
                                    nodes->items[0]->shape.rank + stacks);
  ing_node *joined = stacks ? ing_stack(walk->arena, nodes, axis) : ing_concat(axis, nodes->count, nodes->items);
  return ing_walk_give(walk, op, (ing_item){.node = ing_abbreviate(joined)});
}

// A position that is out of range is left for the host to report.
static ing_outcome edit_or_pick(ing_walk *walk, const ing_operation *op, const ing_item *sequence) {
  const bool inserts = op->kind == ING_OP_SEQUENCE_INSERT;
  const int count = sequence->nodes.count, last = count - !inserts;
  const ing_node *given = ing_walk_tensor(walk, op, inserts ? 2 : 1);
  int64_t position = last;
  if ((given && !ing_known_scalar(given, &position)) || position < -count || position > last) return ING_FOR_HOST;
  if (position < 0) position += count;
  if (position < 0) return ING_FOR_HOST;
  if (op->kind == ING_OP_SEQUENCE_AT || op->kind == ING_OP_ITEM) {
    return ing_walk_give(walk, op, (ing_item){.node = sequence->nodes.items[position]});
  }
  if (count > LONGEST_EDITED) return ING_FOR_HOST;
  ing_node *inserted = inserts ? ing_walk_tensor(walk, op, 1) : NULL;
  ing_node_list nodes = {0};
  for (int i = 0; i <= count; i++) {
    if (i == position && inserts) ING_PUSH(walk->arena, nodes, inserted);
    if (i < count && (i != position || inserts)) ING_PUSH(walk->arena, nodes, sequence->nodes.items[i]);
  }
  return give_sequence(walk, op, nodes, sequence->dtype);
}

ing_outcome ing_lower_sequence_op(ing_walk *walk, const ing_operation *op) {
  if (op->kind == ING_OP_SEQUENCE_EMPTY || op->kind == ING_OP_SEQUENCE_CONSTRUCT) return construct(walk, op);
  if (op->kind == ING_OP_SPLIT_TO_SEQUENCE) return split(walk, op);
  const ing_item *sequence = ing_walk_get(walk, op->inputs.items[0]);
  if (op->kind == ING_OP_ITEM && sequence->kind == INGOT_TENSOR) return ing_walk_give(walk, op, *sequence);
  if (sequence->kind != INGOT_SEQUENCE) {
    ing_raise(walk->arena, ing_operation_error(op, ING_INVALID_MODEL, "its first input must be a sequence"));
  }
  if (sequence->is_opaque) return ING_FOR_HOST;
  if (op->kind == ING_OP_CONCAT_FROM_SEQUENCE) return concatenate(walk, op, &sequence->nodes);
  if (op->kind != ING_OP_SEQUENCE_LENGTH) return edit_or_pick(walk, op, sequence);
  return ing_walk_give(walk, op, (ing_item){.node = ing_number(walk->lowerer.graph, ING_I64, sequence->nodes.count)});
}
