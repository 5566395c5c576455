// Blocks, slots and operations as they are added, with the lifetime of each slot; and shorthands for expansions.
#include "builder/flow_builder.h"

#include <string.h>

enum { EXPANSION_OPSET = 18 };

static ing_slots copy_slots(ing_arena *arena, ing_slots slots) {
  return (ing_slots){ing_arena_copy(arena, slots.items, slots.count, sizeof(int)), slots.count, slots.count};
}

static int new_slot(ing_flow_builder *builder, const char *name, int producer) {
  const ing_slot slot = {name, builder->open->block, producer, .last_use = producer, .output_index = -1};
  const int index = ING_PUSH(builder->arena, builder->flow->slots, slot);
  ING_PUSH(builder->arena, builder->open->defined, index);
  return index;
}

// The slot's own block is still open, and the operation that it will get next holds this use.
static void note_uses(ing_flow_builder *builder, ing_slots slots) {
  for (int i = 0; i < slots.count; i++) {
    if (slots.items[i] < 0) continue;
    ing_slot *slot = &builder->flow->slots.items[slots.items[i]];
    slot->last_use = slot->block->ops.count;
  }
}

void ing_begin_block(ing_flow_builder *builder) {
  ing_open_block *open = ING_NEW(builder->arena, ing_open_block, 1);
  *open = (ing_open_block){ING_NEW(builder->arena, ing_block, 1), builder->open};
  builder->open = open;
}

int ing_add_block_input(ing_flow_builder *builder, const char *name) {
  const int slot = new_slot(builder, name, -1);
  ING_PUSH(builder->arena, builder->open->block->inputs, slot);
  return slot;
}

const ing_block *ing_end_block(ing_flow_builder *builder, ing_slots outputs) {
  const ing_open_block *open = builder->open;
  ing_block *block = open->block;
  note_uses(builder, outputs);
  block->outputs = copy_slots(builder->arena, outputs);
  for (int i = 0; i < open->defined.count; i++) {
    const ing_slot *slot = &builder->flow->slots.items[open->defined.items[i]];
    if (ing_slot_is_constant(slot) || slot->last_use < 0 || slot->last_use == block->ops.count) continue;
    ING_PUSH(builder->arena, block->ops.items[slot->last_use].dying, open->defined.items[i]);
  }
  block->first_position = builder->flow->position_count;
  builder->flow->position_count += block->ops.count + 1;
  builder->open = open->outer;
  return block;
}

// The operators with which exporters prepare weights. Each can always be lowered on constants, and none is random.
static bool prepares_weights(const ing_operation *op) {
  static const char *const names[] = {
      "Constant", "Identity",  "Cast",  "CastLike", "Transpose",      "Reshape",
      "Squeeze",  "Unsqueeze", "Slice", "Concat",   "Gather",         "Split",
      "Add",      "Sub",       "Mul",   "Div",      "QuantizeLinear", "DequantizeLinear"};
  if (*op->node->domain || op->kind > ING_OP_IDENTITY) return false;
  for (int i = 0; i < ING_COUNT_OF(names); i++) {
    if (strcmp(op->node->op_type, names[i]) == 0) return true;
  }
  return false;
}

static bool makes_text(const ing_flow *flow, const ing_operation *op) {
  for (int i = 0; i < op->inputs.count; i++) {
    if (op->inputs.items[i] >= 0 && flow->slots.items[op->inputs.items[i]].is_text) return true;
  }
  for (int i = 0; i < op->node->attrs.count; i++) {
    const ing_onnx_attr *attr = &op->node->attrs.items[i];
    if (attr->strings || (attr->tensor && attr->tensor->dtype == ING_STRING)) return true;
  }
  return op->kind == ING_OP_CAST && ing_operation_attribute(op, "to", 0) == ING_STRING;
}

static bool is_constant(const ing_flow *flow, const ing_operation *op) {
  for (int i = 0; i < op->inputs.count; i++) {
    if (op->inputs.items[i] >= 0 && !ing_slot_is_constant(&flow->slots.items[op->inputs.items[i]])) return false;
  }
  return !op->plugin && prepares_weights(op) && !(op->kind == ING_OP_CAST && makes_text(flow, op));
}

// A node for an operation that the model does not have. Lowering wants a name for each input and output.
static ing_onnx_node *made_up_node(ing_flow_builder *builder, const char *op_type, ing_slots inputs, int output_count) {
  ing_onnx_node *node = ING_NEW(builder->arena, ing_onnx_node, 1);
  const char *label = ing_onnx_node_label(builder->origin);
  *node = (ing_onnx_node){.name = label, .op_type = op_type, .overload = "", .domain = "", .opset = EXPANSION_OPSET};
  for (int i = 0; i < inputs.count; i++) {
    ING_PUSH(builder->arena, node->inputs, inputs.items[i] < 0 ? "" : builder->flow->slots.items[inputs.items[i]].name);
  }
  for (int i = 0; i < output_count; i++) ING_PUSH(builder->arena, node->outputs, *label ? label : op_type);
  return node;
}

ing_slots ing_add_op(ing_flow_builder *builder, ing_operation op, int output_count) {
  ing_block *block = builder->open->block;
  if (!op.node) op.node = made_up_node(builder, builder->origin->op_type, op.inputs, output_count);
  op.inputs = copy_slots(builder->arena, op.inputs);
  note_uses(builder, op.inputs);
  for (int i = 0; i < output_count; i++) {
    const char *name = op.node->outputs.items[i];
    const int slot = *name ? new_slot(builder, name, block->ops.count) : -1;
    ING_PUSH(builder->arena, op.outputs, slot);
  }
  if (!is_constant(builder->flow, &op)) {
    ING_PUSH(builder->arena, block->ops, op);
    return copy_slots(builder->arena, op.outputs);
  }
  const ing_operation *kept = ing_arena_copy(builder->arena, &op, 1, sizeof op);
  for (int i = 0; i < output_count; i++) {
    if (op.outputs.items[i] < 0) continue;
    ing_slot *slot = &builder->flow->slots.items[op.outputs.items[i]];
    slot->constant_op = kept;
    slot->is_text = makes_text(builder->flow, &op);
  }
  return copy_slots(builder->arena, op.outputs);
}

int ing_add_initializer(ing_flow_builder *builder, const ing_onnx_tensor *tensor) {
  const int index = new_slot(builder, tensor->name, -1);
  builder->flow->slots.items[index].initializer = tensor;
  builder->flow->slots.items[index].is_text = tensor->dtype == ING_STRING;
  return index;
}

int ing_emit_with(ing_flow_builder *builder, const char *op_type, ing_slots inputs, const ing_onnx_attr *attribute) {
  ing_onnx_node *node = made_up_node(builder, op_type, inputs, 1);
  if (attribute) {
    ing_onnx_attr copy = *attribute;
    if (copy.ints) copy.ints = ing_arena_copy(builder->arena, copy.ints, copy.count, sizeof(int64_t));
    if (copy.floats) copy.floats = ing_arena_copy(builder->arena, copy.floats, copy.count, sizeof(float));
    ING_PUSH(builder->arena, node->attrs, copy);
  }
  return ing_add_op(builder, (ing_operation){ING_OP_LOWERED, node, inputs}, 1).items[0];
}

int ing_emit_axis(ing_flow_builder *builder, const char *op_type, ing_slots inputs, int64_t axis) {
  return ing_emit_with(builder, op_type, inputs, &(ing_onnx_attr){"axis", ING_ATTR_INT, 1, .ints = &axis});
}

int ing_emit_own(ing_flow_builder *builder, ing_operation_kind kind, ing_slots inputs, int axis) {
  return ing_add_op(builder, (ing_operation){kind, .inputs = inputs, .axis = axis}, 1).items[0];
}

static int emit_constant(ing_flow_builder *builder, ing_dtype dtype, int rank, int64_t count, const void *data) {
  ing_onnx_tensor *tensor = ING_NEW(builder->arena, ing_onnx_tensor, 1);
  *tensor =
      (ing_onnx_tensor){"constant",     dtype, rank,
                        &tensor->count, count, ing_arena_copy(builder->arena, data, count, ing_dtype_size(dtype))};
  return ing_add_initializer(builder, tensor);
}

int ing_emit_int(ing_flow_builder *builder, int64_t value) { return emit_constant(builder, ING_I64, 0, 1, &value); }

int ing_emit_ints(ing_flow_builder *builder, int count, const int64_t *values) {
  return emit_constant(builder, ING_I64, 1, count, values);
}

int ing_emit_number_like(ing_flow_builder *builder, float value, int like) {
  return ING_EMIT(builder, "CastLike", emit_constant(builder, ING_F32, 0, 1, &value), like);
}

int ing_emit_int64(ing_flow_builder *builder, int x) {
  const int64_t to = ING_I64;
  return ing_emit_with(builder, "Cast", ING_SLOTS(x), &(ing_onnx_attr){"to", ING_ATTR_INT, 1, .ints = &to});
}

int ing_emit_extent(ing_flow_builder *builder, int x, int axis) {
  const int shape = ING_EMIT(builder, "Shape", x);
  return ING_EMIT(builder, "Gather", shape, ing_emit_int(builder, axis));
}

static int emit_stepped_slice(ing_flow_builder *builder, int x, const int64_t start_end_axis_step[4]) {
  int inputs[5] = {x};
  for (int i = 0; i < 4; i++) inputs[i + 1] = ing_emit_ints(builder, 1, &start_end_axis_step[i]);
  return ing_emit_with(builder, "Slice", (ing_slots){inputs, ING_COUNT_OF(inputs)}, NULL);
}

int ing_emit_slice(ing_flow_builder *builder, int x, int axis, int64_t start, int64_t end) {
  return emit_stepped_slice(builder, x, (int64_t[]){start, end, axis, 1});
}

int ing_emit_flip(ing_flow_builder *builder, int x) {
  return emit_stepped_slice(builder, x, (int64_t[]){-1, -INT64_MAX, 0, -1});
}

ing_counted_loop ing_begin_loop(ing_flow_builder *builder, int trips, ing_slots initial) {
  ing_counted_loop loop = {trips, copy_slots(builder->arena, initial)};
  ing_begin_block(builder);
  loop.counter = ing_add_block_input(builder, "turn");
  loop.condition = ing_add_block_input(builder, "condition");
  for (int i = 0; i < initial.count; i++) {
    const int state = ing_add_block_input(builder, "state");
    ING_PUSH(builder->arena, loop.states, state);
  }
  return loop;
}

ing_slots ing_end_loop(ing_flow_builder *builder, const ing_counted_loop *loop, ing_slots results,
                       const ing_onnx_type *const *row_types) {
  ing_slots outputs = {0};
  ING_PUSH(builder->arena, outputs, loop->condition);
  for (int i = 0; i < results.count; i++) ING_PUSH(builder->arena, outputs, results.items[i]);
  ing_operation op = {ING_OP_LOOP, .bodies = {ing_end_block(builder, outputs)}, .row_types = row_types};
  ING_PUSH(builder->arena, op.inputs, loop->trips);
  ING_PUSH(builder->arena, op.inputs, -1);
  for (int i = 0; i < loop->initial.count; i++) ING_PUSH(builder->arena, op.inputs, loop->initial.items[i]);
  return ing_add_op(builder, op, results.count);
}
