// Lowers one operation of a flow, importing the values that it reads from earlier stages as they are met.
#include "builder/walk.h"

#include <inttypes.h>
#include <string.h>

#include "builder/boundary.h"

static const ing_slot *slot_at(const ing_walk *walk, int slot) { return &walk->request->flow->slots.items[slot]; }
static const ing_item *find(const ing_walk *walk, int slot) { return ing_table_find(&walk->items, &slot, sizeof slot); }

void ing_walk_set(ing_walk *walk, int slot, const ing_item *item) {
  if (slot < 0) return;
  void *copy = ing_arena_copy(walk->arena, item, 1, sizeof *item);
  *ing_table_slot(&walk->items, &slot, sizeof slot) = copy;
}

ing_outcome ing_walk_give(ing_walk *walk, const ing_operation *op, ing_item item) {
  if (op->outputs.count) ing_walk_set(walk, op->outputs.items[0], &item);
  return ING_LOWERED;
}

static ing_need need_of(const ing_walk *walk, int slot) {
  const ing_need *need = ing_table_find(&walk->needs, &slot, sizeof slot);
  return need ? *need : ING_NEED_NOTHING;
}

ing_outcome ing_walk_need(ing_walk *walk, int slot, ing_need need) {
  if (slot >= 0 && need > need_of(walk, slot) && !ing_slot_is_constant(slot_at(walk, slot))) {
    void *copy = ing_arena_copy(walk->arena, &need, 1, sizeof need);
    *ing_table_slot(&walk->needs, &slot, sizeof slot) = copy;
    walk->needs_more = true;
  }
  return ING_BLOCKED;
}

static ing_node *import_tensor(ing_walk *walk, ing_import *import) {
  ing_graph *graph = walk->lowerer.graph;
  const ing_slot *slot = slot_at(walk, import->slot);
  if (import->value) return ing_constant(graph, import->dtype, &import->shape, import->value);
  if (import->elements) {
    const int count = (int)ing_dim_value(ing_shape_count(graph, &import->shape));
    return ing_cast(ing_reshape(ing_from_dims(graph, count, import->elements), &import->shape), import->dtype);
  }
  import->input_index = graph->inputs.count;
  return ing_input_in_layout(graph, import->dtype, &import->shape, slot->layout, slot->name);
}

void ing_walk_import(ing_walk *walk, int slot, bool as_data) {
  const ing_importer *importer = &walk->request->importer;
  ing_import import = {slot, .input_index = -1, .as_data = as_data};
  importer->describe(importer->user, &import, need_of(walk, slot), as_data);
  const ing_item item = {import.kind, import.kind == INGOT_TENSOR ? import_tensor(walk, &import) : NULL,
                         .is_opaque = import.kind == INGOT_SEQUENCE, .import_index = walk->stage->imports.count};
  ING_PUSH(walk->arena, walk->stage->imports, import);
  ing_walk_set(walk, slot, &item);
}

// Lowers what the constant depends on first, without recursion: the chain may be as long as the graph.
static void lower_constant(ing_walk *walk, int wanted) {
  const ing_origin *origin = walk->lowerer.graph->origin;
  ing_slots pending = {0};
  ING_PUSH(walk->arena, pending, wanted);
  while (pending.count) {
    const int top = pending.items[pending.count - 1], count = pending.count;
    const ing_operation *op = slot_at(walk, top)->constant_op;
    for (int i = 0; op && !find(walk, top) && i < op->inputs.count; i++) {
      if (op->inputs.items[i] >= 0 && !find(walk, op->inputs.items[i]))
        ING_PUSH(walk->arena, pending, op->inputs.items[i]);
    }
    if (pending.count > count) continue;
    pending.count--;
    if (find(walk, top)) continue;
    if (!op) {
      ing_walk_set(walk, top, &(ing_item){.node = ing_lower_tensor(&walk->lowerer, slot_at(walk, top)->initializer)});
    } else if (ing_walk_op(walk, op) != ING_LOWERED) {
      ing_raise(walk->arena,
                ing_operation_error(op, ING_INTERNAL, "it cannot be lowered, though its inputs are constants"));
    }
  }
  walk->lowerer.graph->origin = origin;
}

static const ing_item *get(ing_walk *walk, int slot, bool as_data) {
  if (slot < 0) return NULL;
  if (!find(walk, slot)) {
    if (ing_slot_is_constant(slot_at(walk, slot))) {
      lower_constant(walk, slot);
    } else {
      ing_walk_import(walk, slot, as_data);
    }
  }
  return find(walk, slot);
}

const ing_item *ing_walk_get(ing_walk *walk, int slot) { return get(walk, slot, false); }

ing_node *ing_walk_tensor(ing_walk *walk, const ing_operation *op, int input) {
  const ing_item *item = ing_walk_get(walk, ing_operation_input(op, input));
  if (item && item->kind != INGOT_TENSOR) {
    ing_raise(walk->arena, ing_operation_error(op, ING_INVALID_MODEL, "input %d must be a tensor, but is %s", input,
                                               item->kind == INGOT_SEQUENCE ? "a sequence" : "an empty optional"));
  }
  return item ? item->node : NULL;
}

void ing_walk_enter(ing_walk *walk, const ing_operation *op) {
  const ing_origin origin = {ing_onnx_node_label(op->node), op->node->op_type};
  walk->lowerer.graph->origin = ing_arena_copy(walk->arena, &origin, 1, sizeof origin);
}

bool ing_known_scalar(const ing_node *node, int64_t *out_value) {
  if (!node->elements || ing_dtype_is_float(node->dtype)) return false;
  if (!ing_dim_is(ing_shape_count(node->graph, &node->shape), 1)) return false;
  const ing_expr *element = node->elements[0];
  if (element->op == ING_X_CONST) *out_value = element->constant.i;
  if (element->op == ING_X_DIM && ing_dim_is_const(element->dim)) *out_value = ing_dim_value(element->dim);
  return element->op == ING_X_CONST || (element->op == ING_X_DIM && ing_dim_is_const(element->dim));
}

int ing_checked_axis(ing_graph *graph, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    ing_graph_fail(graph, ING_INVALID_MODEL, NULL, "axis %" PRId64 " is out of range for rank %d", axis, rank);
  }
  return (int)(axis < 0 ? axis + rank : axis);
}

static ing_outcome lower_operator(ing_walk *walk, const ing_operation *op) {
  // A loop's counter that only picks rows stays data, so that every turn runs with the same symbols.
  if (op->inputs.count == 2 && strcmp(op->node->op_type, "Gather") == 0) {
    const ing_node *table = ing_walk_tensor(walk, op, 0);
    get(walk, op->inputs.items[1], table && !table->elements);
  }
  ing_node **inputs = ING_NEW(walk->arena, ing_node *, op->inputs.count);
  ing_node **outputs = ING_NEW(walk->arena, ing_node *, op->outputs.count);
  ing_need *needs = ING_NEW(walk->arena, ing_need, op->inputs.count);
  for (int i = 0; i < op->inputs.count; i++) inputs[i] = ing_walk_tensor(walk, op, i);
  if (!ing_lower_node(&walk->lowerer, op->node, inputs, outputs, needs)) {
    for (int i = 0; i < op->inputs.count; i++) ing_walk_need(walk, op->inputs.items[i], needs[i]);
    return ING_BLOCKED;
  }
  for (int i = 0; i < op->outputs.count; i++) ing_walk_set(walk, op->outputs.items[i], &(ing_item){.node = outputs[i]});
  return ING_LOWERED;
}

static ing_outcome lower_cast(ing_walk *walk, const ing_operation *op) {
  ing_node *x = ing_walk_tensor(walk, op, 0);
  const ing_node *like = ing_walk_tensor(walk, op, 1);
  const bool to_text = (like ? like->dtype : ing_operation_attribute(op, "to", 0)) == ING_STRING;
  if (to_text != (x->dtype == ING_STRING)) return ING_FOR_HOST;
  return to_text ? ing_walk_give(walk, op, (ing_item){.node = x}) : lower_operator(walk, op);
}

// Handles tell strings apart, but say nothing of their order.
static ing_outcome lower_unique(ing_walk *walk, const ing_operation *op) {
  const bool sorts_text = ing_walk_tensor(walk, op, 0)->dtype == ING_STRING && ing_operation_attribute(op, "sorted", 1);
  return sorts_text ? ING_FOR_HOST : lower_operator(walk, op);
}

static ing_outcome reformat(ing_walk *walk, const ing_operation *op) {
  const char *name = op->node->name;
  const ing_rule *scale = ing_find_rule(walk->request->options, ING_RULE_SCALE, 0, name);
  ing_node *converted = ing_convert(ing_walk_tensor(walk, op, 0), op->dtype, scale ? scale->number : 0);
  if (!converted->name) converted->name = name;
  return ing_walk_give(walk, op, (ing_item){.node = converted});
}

static ing_outcome move_axis(ing_walk *walk, const ing_operation *op) {
  ing_node *x = ing_walk_tensor(walk, op, 0);
  // The rank of what a Loop stacks in no turns is not always known.
  const bool rank_is_unknown = x->shape.rank == 1 && ing_dim_is(x->shape.dims[0], 0);
  const int axis = rank_is_unknown ? 0 : ing_checked_axis(x->graph, op->axis, x->shape.rank);
  ing_node *moved = op->kind == ING_OP_AXIS_FIRST ? ing_move_axis(x, axis, 0) : ing_move_axis(x, 0, axis);
  return ing_walk_give(walk, op, (ing_item){.node = moved});
}

static ing_outcome lower_optional_op(ing_walk *walk, const ing_operation *op) {
  const ing_item *item = ing_walk_get(walk, ing_operation_input(op, 0));
  const bool has_element = item && item->kind != INGOT_NOTHING;
  if (op->kind == ING_OP_HAS_ELEMENT) {
    return ing_walk_give(walk, op, (ing_item){.node = ing_number(walk->lowerer.graph, ING_BOOL, has_element)});
  }
  if (!has_element) ing_raise(walk->arena, ing_operation_error(op, ING_INVALID_ARGUMENT, "the optional is empty"));
  return ing_walk_give(walk, op, *item);
}

ing_outcome ing_walk_op(ing_walk *walk, const ing_operation *op) {
  if (op->kind == ING_OP_LOWERED) return lower_operator(walk, op);
  ing_walk_enter(walk, op);
  switch (op->kind) {
    case ING_OP_CAST: return lower_cast(walk, op);
    case ING_OP_UNIQUE: return lower_unique(walk, op);
    case ING_OP_IDENTITY: return ing_walk_give(walk, op, *ing_walk_get(walk, op->inputs.items[0]));
    case ING_OP_IF: return ing_inline_if(walk, op);
    case ING_OP_LOOP: return ing_unroll_loop(walk, op);
    case ING_OP_NOTHING: return ing_walk_give(walk, op, (ing_item){INGOT_NOTHING});
    case ING_OP_HAS_ELEMENT:
    case ING_OP_GET_ELEMENT: return lower_optional_op(walk, op);
    case ING_OP_PLUGIN:
    case ING_OP_HOST: return ING_FOR_HOST;
    case ING_OP_AXIS_FIRST:
    case ING_OP_FIRST_TO_AXIS: return move_axis(walk, op);
    case ING_OP_CONVERT: return reformat(walk, op);
    default: return ing_lower_sequence_op(walk, op);
  }
}
