// Scan and SequenceMap, as Loops.
#include "builder/flow_builder.h"

// Item `index` of one of Scan's lists of axes or directions, all of which default to zeros.
static int list_item(ing_flow_builder *builder, const char *attribute, int index, int count) {
  const ing_onnx_attr *attr = ing_onnx_find_attr(builder->origin, attribute);
  if (!attr) return 0;
  if (!attr->ints || attr->count != count) ing_flow_fail(builder, "'%s' must list %d integers", attribute, count);
  const int64_t item = attr->ints[index];
  if (item < -INGOT_MAX_RANK || item > INGOT_MAX_RANK) ing_flow_fail(builder, "'%s' is out of range", attribute);
  return (int)item;
}

static ing_slots part_of(ing_slots slots, int first, int end) { return (ing_slots){slots.items + first, end - first}; }

// Runs the body along the first axis of each of `scanned`. Returns the last states, then the stacked rows.
static ing_slots scan_rows(ing_flow_builder *builder, ing_slots initial, ing_slots scanned) {
  const ing_onnx_graph *body = ing_flow_body(builder, "body");
  if (body->outputs.count < initial.count) {
    ing_flow_fail(builder, "it has %d states, but its body has %d outputs", initial.count, body->outputs.count);
  }
  const ing_counted_loop loop = ing_begin_loop(builder, ing_emit_extent(builder, scanned.items[0], 0), initial);
  ing_slots inputs = loop.states;
  for (int i = 0; i < scanned.count; i++) {
    const int row = ING_EMIT(builder, "Gather", scanned.items[i], loop.counter);
    ING_PUSH(builder->arena, inputs, row);
  }
  return ing_end_loop(builder, &loop, ing_add_graph(builder, body, inputs),
                      ing_output_types(builder->arena, body, initial.count));
}

static ing_slots scan(ing_flow_builder *builder, ing_slots initial, ing_slots scanned) {
  for (int i = 0; i < scanned.count; i++) {
    int *x = &scanned.items[i];
    *x = ing_emit_own(builder, ING_OP_AXIS_FIRST, ING_SLOTS(*x),
                      list_item(builder, "scan_input_axes", i, scanned.count));
    if (list_item(builder, "scan_input_directions", i, scanned.count)) *x = ing_emit_flip(builder, *x);
  }
  const ing_slots outputs = scan_rows(builder, initial, scanned);
  const ing_slots stacked = part_of(outputs, initial.count, outputs.count);
  for (int i = 0; i < stacked.count; i++) {
    int *y = &stacked.items[i];
    if (list_item(builder, "scan_output_directions", i, stacked.count)) *y = ing_emit_flip(builder, *y);
    const int axis = list_item(builder, "scan_output_axes", i, stacked.count);
    if (axis) *y = ing_emit_own(builder, ING_OP_FIRST_TO_AXIS, ING_SLOTS(*y), axis);
  }
  return outputs;
}

// In opset 8 every input has a batch axis in front. Each item is scanned to its own length, and padded with zeros.
static ing_slots scan_batches(ing_flow_builder *builder, int lengths, ing_slots inputs, int state_count) {
  const int first_scanned = inputs.items[state_count];
  const ing_counted_loop loop = ing_begin_loop(builder, ing_emit_extent(builder, first_scanned, 0), ING_NO_SLOTS);
  const int zero = ING_EMIT_INTS(builder, 0);
  const int longest = ING_EMIT(builder, "Unsqueeze", ing_emit_extent(builder, first_scanned, 1), zero);
  const int length =
      lengths < 0 ? longest : ING_EMIT(builder, "Unsqueeze", ING_EMIT(builder, "Gather", lengths, loop.counter), zero);
  for (int i = 0; i < inputs.count; i++) {
    int *x = &inputs.items[i];
    *x = ING_EMIT(builder, "Gather", *x, loop.counter);
    if (i < state_count) continue;
    *x = ING_EMIT(builder, "Slice", *x, zero, length, zero);
    if (list_item(builder, "directions", i - state_count, inputs.count - state_count)) *x = ing_emit_flip(builder, *x);
  }
  const ing_slots outputs =
      scan_rows(builder, part_of(inputs, 0, state_count), part_of(inputs, state_count, inputs.count));
  const int pads = ing_emit_axis(builder, "Concat", ING_SLOTS(zero, ING_EMIT(builder, "Sub", longest, length)), 0);
  for (int i = state_count; i < outputs.count; i++) {
    outputs.items[i] = ING_EMIT(builder, "Pad", outputs.items[i], pads, -1, zero);
  }
  return ing_end_loop(builder, &loop, outputs, ing_output_types(builder->arena, ing_flow_body(builder, "body"), 0));
}

ing_slots ing_expand_scan(ing_flow_builder *builder, ing_slots inputs) {
  const bool is_batched = builder->origin->opset < 9 && inputs.count > 0;
  const ing_slots rest = part_of(inputs, is_batched, inputs.count);
  const int64_t scanned_count =
      ing_operation_attribute(&(ing_operation){.node = builder->origin}, "num_scan_inputs", 0);
  if (scanned_count < 1 || scanned_count > rest.count) {
    ing_flow_fail(builder, "'num_scan_inputs' must be from 1 to its %d inputs", rest.count);
  }
  for (int i = 0; i < rest.count; i++) {
    if (rest.items[i] < 0) ing_flow_fail(builder, "input %d is needed, but is left out", i + is_batched);
  }
  const int state_count = rest.count - (int)scanned_count;
  if (is_batched) return scan_batches(builder, inputs.items[0], rest, state_count);
  return scan(builder, part_of(rest, 0, state_count), part_of(rest, state_count, rest.count));
}

ing_slots ing_expand_sequence_map(ing_flow_builder *builder, ing_slots inputs) {
  const ing_onnx_graph *body = ing_flow_body(builder, "body");
  const int length = ing_emit_own(builder, ING_OP_SEQUENCE_LENGTH, ING_SLOTS(inputs.items[0]), 0);
  ing_slots empties = {0};
  for (int i = 0; i < body->outputs.count; i++) {
    const ing_operation op = {ING_OP_SEQUENCE_EMPTY, .dtype = body->outputs.items[i].type.dtype};
    const int empty = ing_add_op(builder, op, 1).items[0];
    ING_PUSH(builder->arena, empties, empty);
  }
  const ing_counted_loop loop = ing_begin_loop(builder, length, empties);
  for (int i = 0; i < inputs.count; i++) {
    inputs.items[i] = ing_emit_own(builder, ING_OP_ITEM, ING_SLOTS(inputs.items[i], loop.counter), 0);
  }
  const ing_slots results = ing_add_graph(builder, body, inputs);
  for (int i = 0; i < results.count; i++) {
    results.items[i] =
        ing_emit_own(builder, ING_OP_SEQUENCE_INSERT, ING_SLOTS(loop.states.items[i], results.items[i]), 0);
  }
  return ing_end_loop(builder, &loop, results, NULL);
}
