// RNN, GRU and LSTM. For each direction, one product projects all the inputs, and a Loop takes the steps.
#include <math.h>
#include <string.h>
#include <strings.h>

#include "builder/flow_builder.h"

enum { X, W, R, B, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES, INPUT_COUNT };

// A turn of a host's loop costs a GPU several times what a step does, so most steps are taken this many to a turn.
enum { STEPS_A_TURN = 8 };

typedef struct activation {
  const char *name;
  int parameter_count;
  float alpha, beta;
} activation;

typedef struct layer layer;

// A cell gives the next states from the projected input and the states before it.
typedef struct cell_kind {
  const char *op_type;
  int state_count, activation_count;
  const char *activations[3];
  void (*step)(const layer *rnn, int projected, const int *states, int *out_states);
} cell_kind;

struct layer {
  ing_flow_builder *builder;
  const cell_kind *cell;
  int inputs[INPUT_COUNT];
  int hidden_size;  // a slot: int64 [1]
  float clip;
  bool resets_after_product, couples_gates;
  // For the direction that is being expanded:
  const activation *activations;
  int recurrence;                  // [hidden, gates * hidden]
  int input_bias, recurrent_bias;  // [gates * hidden], or -1
  int peepholes;                   // [3 * hidden], or -1
};

#define OP(op_type, ...) ING_EMIT(rnn->builder, op_type, __VA_ARGS__)

static int number(const layer *rnn, float value, int like) { return ing_emit_number_like(rnn->builder, value, like); }
static int add_optional(const layer *rnn, int x, int y) { return y < 0 ? x : OP("Add", x, y); }
static int one_minus(const layer *rnn, int x) { return OP("Sub", number(rnn, 1, x), x); }

// Gates first..end-1 of the last axis.
static int gates(const layer *rnn, int x, int first, int end) {
  if (x < 0) return -1;
  const int start = OP("Mul", rnn->hidden_size, ing_emit_int(rnn->builder, first));
  const int stop = OP("Mul", rnn->hidden_size, ing_emit_int(rnn->builder, end));
  return OP("Slice", x, start, stop, ING_EMIT_INTS(rnn->builder, -1));
}

static int gate(const layer *rnn, int x, int index) { return gates(rnn, x, index, index + 1); }

static int clamp(const layer *rnn, int x, float low, float high) {
  const int low_slot = number(rnn, low, x);
  return OP("Clip", x, low_slot, number(rnn, high, x));
}

static int affine(const layer *rnn, int x, float scale, float shift) {
  const int scaled = OP("Mul", x, number(rnn, scale, x));
  return OP("Add", scaled, number(rnn, shift, x));
}

static int activate(const layer *rnn, int which, int x) {
  const activation *f = &rnn->activations[which];
  if (!strcmp(f->name, "Affine")) return affine(rnn, x, f->alpha, f->beta);
  if (!strcmp(f->name, "HardSigmoid")) return clamp(rnn, affine(rnn, x, f->alpha, f->beta), 0, 1);
  if (!strcmp(f->name, "ScaledTanh")) return affine(rnn, OP("Tanh", affine(rnn, x, f->beta, 0)), f->alpha, 0);
  const ing_onnx_attr alpha = {"alpha", ING_ATTR_FLOAT, 1, .floats = &f->alpha};
  return ing_emit_with(rnn->builder, f->name, ING_SLOTS(x), f->parameter_count ? &alpha : NULL);
}

static int activate_gate(const layer *rnn, int which, int x) {
  return activate(rnn, which, isinf(rnn->clip) ? x : clamp(rnn, x, -rnn->clip, rnn->clip));
}

// The product of `h` with some gates' recurrent weights, plus their bias.
static int recur(const layer *rnn, int h, int first, int end) {
  const int product = OP("MatMul", h, gates(rnn, rnn->recurrence, first, end));
  return add_optional(rnn, product, gates(rnn, rnn->recurrent_bias, first, end));
}

static void step_plain(const layer *rnn, int projected, const int *states, int *out_states) {
  out_states[0] = activate_gate(rnn, 0, OP("Add", projected, recur(rnn, states[0], 0, 1)));
}

// The gates are update, reset and hidden.
static void step_gru(const layer *rnn, int projected, const int *states, int *out_states) {
  const int h = states[0];
  const int recurrent = recur(rnn, h, 0, rnn->resets_after_product ? 3 : 2);
  int opened[2];
  for (int i = 0; i < 2; i++) {
    const int input = gate(rnn, projected, i);
    opened[i] = activate_gate(rnn, 0, OP("Add", input, gate(rnn, recurrent, i)));
  }
  const int update = opened[0], reset = opened[1];
  const int remembered =
      rnn->resets_after_product ? OP("Mul", reset, gate(rnn, recurrent, 2)) : recur(rnn, OP("Mul", reset, h), 2, 3);
  const int candidate = activate_gate(rnn, 1, OP("Add", gate(rnn, projected, 2), remembered));
  const int fresh = OP("Mul", one_minus(rnn, update), candidate);
  out_states[0] = OP("Add", fresh, OP("Mul", update, h));
}

static int open_lstm_gate(const layer *rnn, int sums, int index, int c) {
  const int peeped = rnn->peepholes < 0 ? -1 : OP("Mul", gate(rnn, rnn->peepholes, index), c);
  return activate_gate(rnn, 0, add_optional(rnn, gate(rnn, sums, index), peeped));
}

// The gates are input, output, forget and cell.
static void step_lstm(const layer *rnn, int projected, const int *states, int *out_states) {
  const int sums = OP("Add", projected, recur(rnn, states[0], 0, 4));
  const int input = open_lstm_gate(rnn, sums, 0, states[1]);
  const int forget = rnn->couples_gates ? one_minus(rnn, input) : open_lstm_gate(rnn, sums, 2, states[1]);
  const int fresh = OP("Mul", input, activate_gate(rnn, 1, gate(rnn, sums, 3)));
  const int c = OP("Add", OP("Mul", forget, states[1]), fresh);
  const int output = open_lstm_gate(rnn, sums, 1, c);
  out_states[0] = OP("Mul", output, activate(rnn, 2, c));
  out_states[1] = c;
}

static const cell_kind cells[] = {
    {"RNN", 1, 1, {"Tanh"}, step_plain},
    {"GRU", 1, 2, {"Sigmoid", "Tanh"}, step_gru},
    {"LSTM", 2, 3, {"Sigmoid", "Tanh", "Tanh"}, step_lstm},
};

static activation find_activation(ing_flow_builder *builder, const char *name) {
  static const activation known[] = {
      {"Relu"},
      {"Tanh"},
      {"Sigmoid"},
      {"Softsign"},
      {"Softplus"},
      {"Elu", 1, 1},
      {"LeakyRelu", 1, 0.01F},
      {"ThresholdedRelu", 1, 1},
      {"Affine", 2, 1, 0},
      {"ScaledTanh", 2, 1, 1},
      {"HardSigmoid", 2, 0.2F, 0.5F},
  };
  for (int i = 0; i < ING_COUNT_OF(known); i++) {
    if (strcasecmp(known[i].name, name) == 0) return known[i];
  }
  ing_flow_fail(builder, "there is no activation called '%s'", name);
}

static void take_next(const ing_onnx_attr *list, int *next, float *value) {
  if (list && list->floats && *next < list->count) *value = list->floats[(*next)++];
}

// Each activation that has parameters takes the next of the listed ones.
static void read_activations(const layer *rnn, int count, activation *out_activations) {
  const ing_onnx_node *node = rnn->builder->origin;
  const ing_onnx_attr *names = ing_onnx_find_attr(node, "activations");
  if (names && (!names->strings || names->count < count)) {
    ing_flow_fail(rnn->builder, "'activations' must list %d names", count);
  }
  int next_alpha = 0, next_beta = 0;
  for (int i = 0; i < count; i++) {
    const char *usual = rnn->cell->activations[i % rnn->cell->activation_count];
    activation *f = &out_activations[i];
    *f = find_activation(rnn->builder, names ? names->strings[i].data : usual);
    if (f->parameter_count > 0) take_next(ing_onnx_find_attr(node, "activation_alpha"), &next_alpha, &f->alpha);
    if (f->parameter_count > 1) take_next(ing_onnx_find_attr(node, "activation_beta"), &next_beta, &f->beta);
  }
}

static int of_direction(const layer *rnn, int input, int direction) {
  return rnn->inputs[input] < 0 ? -1 : OP("Gather", rnn->inputs[input], ing_emit_int(rnn->builder, direction));
}

static int concat(const layer *rnn, ing_slots parts, int axis) {
  return ing_emit_axis(rnn->builder, "Concat", parts, axis);
}

// What is the same for both directions.
typedef struct layer_shapes {
  int steps;    // int64, rank 0
  int state;    // int64 [2]: batch, hidden
  int zeros;    // [batch, hidden]
  int running;  // bool [steps, batch, 1]: whether the step lies within the item's length; or -1
} layer_shapes;

static layer_shapes find_shapes(const layer *rnn) {
  ing_flow_builder *builder = rnn->builder;
  const int x = rnn->inputs[X];
  layer_shapes shapes = {.steps = ing_emit_extent(builder, x, 0), .running = -1};
  shapes.state = concat(rnn, ING_SLOTS(ing_emit_slice(builder, OP("Shape", x), 0, 1, 2), rnn->hidden_size), 0);
  shapes.zeros = OP("Expand", number(rnn, 0, x), shapes.state);
  if (rnn->inputs[LENGTHS] >= 0) {
    const int zero = ing_emit_int(builder, 0), one = ing_emit_int(builder, 1);
    const int new_axes = ING_EMIT_INTS(builder, 1, 2), last_axis = ING_EMIT_INTS(builder, 1);
    const int times = OP("Unsqueeze", OP("Range", zero, shapes.steps, one), new_axes);
    shapes.running = OP("Less", times, OP("Unsqueeze", ing_emit_int64(builder, rnn->inputs[LENGTHS]), last_axis));
  }
  return shapes;
}

static void choose_direction(layer *rnn, int direction) {
  const int gate_count = rnn->cell->step == step_plain ? 1 : 2 + rnn->cell->state_count;
  const int bias = of_direction(rnn, B, direction);
  rnn->recurrence = OP("Transpose", of_direction(rnn, R, direction));
  rnn->input_bias = gates(rnn, bias, 0, gate_count);
  rnn->recurrent_bias = gates(rnn, bias, gate_count, 2 * gate_count);
  rnn->peepholes = of_direction(rnn, PEEPHOLES, direction);
}

// What the steps of one direction read, in the order in which they are taken.
typedef struct series {
  int projected, running;
} series;

// Returns the last states, then the hidden state of every step that it took. Outside an item's
// length its states stand still and its rows are zero, so a backward pass may simply start from the longest item's end.
static ing_slots take_steps(const layer *rnn, series inputs, int first, int count, int *initial) {
  const int state_count = rnn->cell->state_count;
  const ing_counted_loop loop = ing_begin_loop(rnn->builder, count, (ing_slots){initial, state_count});
  const int time = OP("Add", first, loop.counter);
  int states[3];
  rnn->cell->step(rnn, OP("Gather", inputs.projected, time), loop.states.items, states);
  states[state_count] = states[0];
  if (inputs.running >= 0) {
    const int now = OP("Gather", inputs.running, time);
    states[state_count] = OP("Where", now, states[0], number(rnn, 0, states[0]));
    for (int i = 0; i < state_count; i++) states[i] = OP("Where", now, states[i], loop.states.items[i]);
  }
  return ing_end_loop(rnn->builder, &loop, (ing_slots){states, state_count + 1}, NULL);
}

// After no steps at all, a Loop knows neither the type nor the shape of its rows.
static int shape_rows(const layer *rnn, const layer_shapes *shapes, int rows, int count) {
  const int64_t yes = 1;
  const int length = OP("Unsqueeze", count, ING_EMIT_INTS(rnn->builder, 0));
  const int shape = concat(rnn, ING_SLOTS(length, shapes->state), 0);
  return ing_emit_with(rnn->builder, "Reshape", ING_SLOTS(OP("CastLike", rows, shapes->zeros), shape),
                       &(ing_onnx_attr){"allowzero", ING_ATTR_INT, 1, .ints = &yes});
}

static ing_slots take_all_steps(const layer *rnn, const layer_shapes *shapes, series inputs, int *initial) {
  ing_flow_builder *builder = rnn->builder;
  const int state_count = rnn->cell->state_count, stride = ing_emit_int(builder, STEPS_A_TURN);
  const int turns = OP("Div", shapes->steps, stride), done = OP("Mul", turns, stride);
  const int left = OP("Sub", shapes->steps, done);
  // The counter only picks a row of this table, so it stays data, and all turns share one binding.
  const int zero = ing_emit_int(builder, 0), every_time = OP("Range", zero, done, ing_emit_int(builder, 1));
  const int table = OP("Reshape", every_time, ING_EMIT_INTS(builder, -1, STEPS_A_TURN));
  const ing_counted_loop loop = ing_begin_loop(builder, turns, (ing_slots){initial, state_count});
  const int times = OP("Gather", table, loop.counter);
  const series part = {OP("Gather", inputs.projected, times),
                       inputs.running < 0 ? -1 : OP("Gather", inputs.running, times)};
  const ing_slots most = ing_end_loop(builder, &loop, take_steps(rnn, part, zero, stride, loop.states.items), NULL);
  const ing_slots rest = take_steps(rnn, inputs, done, left, most.items);
  const int early = shape_rows(rnn, shapes, most.items[state_count], done);
  rest.items[state_count] = concat(rnn, ING_SLOTS(early, shape_rows(rnn, shapes, rest.items[state_count], left)), 0);
  return rest;
}

static ing_slots run_direction(layer *rnn, const layer_shapes *shapes, int direction, bool backward) {
  ing_flow_builder *builder = rnn->builder;
  const int state_count = rnn->cell->state_count;
  choose_direction(rnn, direction);
  const int product = OP("MatMul", rnn->inputs[X], OP("Transpose", of_direction(rnn, W, direction)));
  series inputs = {add_optional(rnn, product, rnn->input_bias), shapes->running};
  if (backward) inputs.projected = ing_emit_flip(builder, inputs.projected);
  if (backward && inputs.running >= 0) inputs.running = ing_emit_flip(builder, inputs.running);

  int states[2];
  for (int i = 0; i < state_count; i++) {
    states[i] = rnn->inputs[INITIAL_H + i] < 0 ? shapes->zeros : of_direction(rnn, INITIAL_H + i, direction);
  }
  const ing_slots results = take_all_steps(rnn, shapes, inputs, states);
  if (backward) results.items[state_count] = ing_emit_flip(builder, results.items[state_count]);
  return results;
}

static layer read_layer(ing_flow_builder *builder, ing_slots inputs, bool batch_first) {
  const ing_operation op = {.node = builder->origin, .inputs = inputs};
  const ing_onnx_attr *clip = ing_onnx_find_attr(op.node, "clip");
  layer rnn = {builder, cells, .clip = clip && clip->floats ? clip->floats[0] : INFINITY,
               .resets_after_product = ing_operation_attribute(&op, "linear_before_reset", 0) != 0,
               .couples_gates = ing_operation_attribute(&op, "input_forget", 0) != 0};
  while (strcmp(rnn.cell->op_type, op.node->op_type) != 0) rnn.cell++;
  for (int i = 0; i < INPUT_COUNT; i++) {
    rnn.inputs[i] = ing_operation_input(&op, i);
    if (batch_first && rnn.inputs[i] >= 0 && (i == X || i == INITIAL_H || i == INITIAL_C)) {
      rnn.inputs[i] = ing_emit_own(builder, ING_OP_AXIS_FIRST, ING_SLOTS(rnn.inputs[i]), 1);
    }
  }
  const int64_t hidden_size = ing_operation_attribute(&op, "hidden_size", 0);
  rnn.hidden_size = hidden_size > 0 ? ing_emit_ints(builder, 1, &hidden_size)
                                    : ing_emit_slice(builder, ING_EMIT(builder, "Shape", rnn.inputs[R]), 0, 2, 3);
  return rnn;
}

ing_slots ing_expand_recurrent(ing_flow_builder *builder, ing_slots inputs) {
  const ing_onnx_attr *direction_attr = ing_onnx_find_attr(builder->origin, "direction");
  const char *direction = direction_attr && direction_attr->strings ? direction_attr->strings[0].data : "forward";
  const int direction_count = strcmp(direction, "bidirectional") == 0 ? 2 : 1;
  const bool is_reverse = strcmp(direction, "reverse") == 0;
  if (direction_count == 1 && !is_reverse && strcmp(direction, "forward") != 0) {
    ing_flow_fail(builder, "'direction' must be forward, reverse or bidirectional, not '%s'", direction);
  }
  const bool batch_first = ing_operation_attribute(&(ing_operation){.node = builder->origin}, "layout", 0) != 0;
  layer whole = read_layer(builder, inputs, batch_first), *rnn = &whole;
  activation activations[6];
  read_activations(rnn, direction_count * rnn->cell->activation_count, activations);

  const layer_shapes shapes = find_shapes(rnn);
  ing_slots results[2];
  for (int d = 0; d < direction_count; d++) {
    rnn->activations = &activations[d * rnn->cell->activation_count];
    results[d] = run_direction(rnn, &shapes, d, is_reverse || d == 1);
  }

  ing_slots outputs = {0};
  for (int i = 0; i <= rnn->cell->state_count; i++) {
    const int axis = i == 0, result = i == 0 ? rnn->cell->state_count : i - 1;
    int parts[2];
    for (int d = 0; d < direction_count; d++) {
      parts[d] = OP("Unsqueeze", results[d].items[result], ING_EMIT_INTS(builder, axis));
    }
    int output = concat(rnn, (ing_slots){parts, direction_count}, axis);
    if (batch_first) output = ing_emit_own(builder, ING_OP_AXIS_FIRST, ING_SLOTS(output), axis + 1);
    ING_PUSH(builder->arena, outputs, output);
  }
  return outputs;
}
