// Steps through a block: a stage, then perhaps an operation that the host performs, and so on to its end.
#include "runtime/host_ops.h"
#include "runtime/runner.h"

ing_value *ing_op_value(const ingot_context *context, const ing_operation *op, int input) {
  const int slot = ing_operation_input(op, input);
  return slot < 0 ? NULL : context->frame[slot];
}

void ing_op_give(ingot_context *context, const ing_operation *op, int output, ing_value *value) {
  if (output < op->outputs.count && op->outputs.items[output] >= 0) {
    ing_value_replace(&context->pool, &context->frame[op->outputs.items[output]], value);
  } else {
    ing_value_release(&context->pool, value);
  }
}

void ing_clear_frame(ingot_context *context) {
  for (int i = 0; i < context->engine->flow->slots.count; i++)
    ing_value_replace(&context->pool, &context->frame[i], NULL);
}

// Empties those of `slots` that are constants, or that belong to `owner`.
static void drop_slots(ingot_context *context, const ing_slots *slots, const ing_block *owner) {
  for (int i = 0; i < slots->count; i++) {
    if (slots->items[i] < 0) continue;
    const ing_slot *slot = &context->engine->flow->slots.items[slots->items[i]];
    if (slot->block == owner || ing_slot_is_constant(slot)) {
      ing_value_replace(&context->pool, &context->frame[slots->items[i]], NULL);
    }
  }
}

// Once its outputs have been taken.
static void leave_block(ingot_context *context, const ing_block *block) {
  drop_slots(context, &block->inputs, block);
  drop_slots(context, &block->outputs, block);
}

static ing_value *block_output(const ingot_context *context, const ing_block *block, int index) {
  return context->frame[block->outputs.items[index]];
}

static ing_status run_block(ingot_context *context, const ing_block *block, ing_runner *runner);

static ing_status run_if(ingot_context *context, const ing_operation *op) {
  int64_t condition = 0;
  ING_TRY(ing_value_number(context, op, "condition", ing_op_value(context, op, 0), &condition));
  const ing_block *branch = op->bodies[!condition];
  ING_TRY(run_block(context, branch, NULL));
  for (int i = 0; i < op->outputs.count; i++)
    ing_op_give(context, op, i, ing_value_retain(block_output(context, branch, i)));
  leave_block(context, branch);
  return ING_OK;
}

typedef struct running_loop {
  const ing_operation *op;
  const ing_block *body;
  int state_count, count;  // the latter with the stacked outputs
  ing_value *holder;       // owns `values`
  ing_value **values;      // each state, then a sequence of rows for each stacked output
  int64_t trips, keep_going;
  bool tests_condition;
} running_loop;

static ing_status start_loop(ingot_context *context, running_loop *loop) {
  ing_value *trips = ing_op_value(context, loop->op, 0), *condition = ing_op_value(context, loop->op, 1);
  loop->tests_condition = condition || !trips;
  if (trips) ING_TRY(ing_value_number(context, loop->op, "trip count", trips, &loop->trips));
  if (condition) ING_TRY(ing_value_number(context, loop->op, "condition", condition, &loop->keep_going));
  ING_TRY(ing_value_new(&context->pool, INGOT_NOTHING, ING_NO_TYPE, NULL, INGOT_CHW, &loop->holder));
  void *memory = NULL;
  ING_TRY(ing_value_add_host_memory(&context->pool, loop->holder, loop->count * sizeof *loop->values, &memory));
  loop->values = memory;
  for (int i = 0; i < loop->count; i++) {
    loop->values[i] = i < loop->state_count ? ing_value_retain(ing_op_value(context, loop->op, 2 + i)) : NULL;
  }
  for (int i = loop->state_count; i < loop->count; i++) {
    ING_TRY(ing_value_new(&context->pool, INGOT_SEQUENCE, ING_NO_TYPE, NULL, INGOT_CHW, &loop->values[i]));
  }
  return ING_OK;
}

// Each number has 16 bytes, as a program's inputs must be aligned to that.
enum { TURNS_IN_PAGE = 1024, TURN_WORDS = 2 };

// Finds the counter a place in a table on the GPU, so that a turn uploads nothing, and the loop can be captured.
static ing_status place_counter(ingot_context *context, int64_t turn, ing_value *counter) {
  if (context->pool.device->is_host || turn / TURNS_IN_PAGE >= ING_TURN_PAGES) return ING_OK;
  ing_value **page = &context->turn_pages[turn / TURNS_IN_PAGE];
  if (!*page) {
    void *numbers = NULL;
    ING_TRY(
        ing_value_new_on_host(&context->pool, ING_I64, &(ingot_shape){2, {TURNS_IN_PAGE, TURN_WORDS}}, page, &numbers));
    for (int i = 0; i < TURNS_IN_PAGE * TURN_WORDS; i++)
      ((int64_t *)numbers)[i] = turn - turn % TURNS_IN_PAGE + i / TURN_WORDS;
  }
  ING_TRY(ing_value_to_device(&context->pool, *page));
  counter->device = (int64_t *)(*page)->device + turn % TURNS_IN_PAGE * TURN_WORDS;
  return ING_OK;
}

static ing_status take_turn(ingot_context *context, running_loop *loop, int64_t turn) {
  if (context->keep_going && !context->keep_going(context->poll_user)) {
    return ing_operation_error(loop->op, ING_CANCELLED, "the run was cancelled");
  }
  const ing_block *body = loop->body;
  ing_value **frame = context->frame;
  ING_TRY(ing_value_new_scalar(&context->pool, ING_I64, turn, &frame[body->inputs.items[0]]));
  frame[body->inputs.items[0]]->varying_elements = 1;
  ING_TRY(place_counter(context, turn, frame[body->inputs.items[0]]));
  ING_TRY(ing_value_new_scalar(&context->pool, ING_BOOL, 1, &frame[body->inputs.items[1]]));
  for (int i = 0; i < loop->state_count; i++) {
    frame[body->inputs.items[2 + i]] = loop->values[i];
    loop->values[i] = NULL;
  }
  ING_TRY(run_block(context, body, NULL));

  for (int i = 0; i < loop->count; i++) {
    ing_value *result = block_output(context, body, 1 + i);
    if (i < loop->state_count) {
      loop->values[i] = ing_value_retain(result);
    } else if (result->kind == INGOT_TENSOR) {
      ING_TRY(ing_value_append(&context->pool, loop->values[i], result));
    } else {
      return ing_operation_error(loop->op, ING_INVALID_MODEL, "output %d of its body must be a tensor", 1 + i);
    }
  }
  if (loop->tests_condition) {
    ING_TRY(ing_value_number(context, loop->op, "body's condition", block_output(context, body, 0), &loop->keep_going));
  }
  leave_block(context, body);
  return ING_OK;
}

// With no turn to go by, the rows have the type and shape that the body declares.
static ing_status stack_nothing(ingot_context *context, const ing_onnx_type *row, ing_value **out_value) {
  ingot_shape shape = {1};
  for (int k = 0; row && k < row->rank && shape.rank < INGOT_MAX_RANK; k++) {
    shape.dims[shape.rank++] = row->dims[k].value < 0 ? 0 : row->dims[k].value;
  }
  return ing_value_new(&context->pool, INGOT_TENSOR, row && row->dtype ? row->dtype : ING_F32, &shape, INGOT_CHW,
                       out_value);
}

static ing_status turn_and_finish(ingot_context *context, running_loop *loop) {
  const ing_operation *op = loop->op;
  ING_TRY(start_loop(context, loop));
  for (int64_t turn = 0; turn < loop->trips && loop->keep_going; turn++) ING_TRY(take_turn(context, loop, turn));
  for (int i = 0; i < op->outputs.count; i++) {
    ing_value *result = NULL;
    if (i < loop->state_count) {
      result = ing_value_retain(loop->values[i]);
    } else if (loop->values[i]->item_count) {
      ING_TRY(ing_concat_items(context, op, loop->values[i], 0, true, &result));
    } else {
      ING_TRY(stack_nothing(context, op->row_types ? op->row_types[i - loop->state_count] : NULL, &result));
    }
    ing_op_give(context, op, i, result);
  }
  return ING_OK;
}

static ing_status run_loop(ingot_context *context, const ing_operation *op) {
  running_loop loop = {
      op, op->bodies[0], op->inputs.count - 2, op->bodies[0]->outputs.count - 1, .trips = INT64_MAX, .keep_going = 1};
  ing_status status = turn_and_finish(context, &loop);
  for (int i = 0; loop.values && i < loop.count; i++) ing_value_release(&context->pool, loop.values[i]);
  ing_value_release(&context->pool, loop.holder);
  return status;
}

typedef struct host_call {
  ing_arena *arena;
  ingot_context *context;
  const ing_operation *op;
} host_call;

static void call_host_op(void *state) {
  const host_call *call = state;
  ingot_value inputs[ING_HOST_OP_VALUES] = {0}, outputs[ING_HOST_OP_VALUES] = {0};
  for (int i = 0; i < call->op->inputs.count; i++) {
    ing_value *input = ing_op_value(call->context, call->op, i);
    if (input->kind != INGOT_TENSOR) {
      ing_raise(call->arena, ing_operation_error(call->op, ING_INVALID_MODEL, "input %d must be a tensor", i));
    }
    ing_raise_if(call->arena, ing_value_view(call->context, input, &inputs[i]));
  }
  ing_run_host_op(&(ing_host_op){call->arena, call->op, inputs, outputs});
  for (int i = 0; i < call->op->outputs.count; i++) {
    ing_value *output = NULL;
    ing_raise_if(call->arena, ing_value_from_host(call->context, &outputs[i], INGOT_CHW, true, &output));
    ing_op_give(call->context, call->op, i, output);
  }
}

static ing_status run_on_host(ingot_context *context, const ing_operation *op) {
  if (op->kind == ING_OP_PLUGIN) return ing_run_plugin_op(context, op);
  if (op->kind == ING_OP_IF) return run_if(context, op);
  if (op->kind == ING_OP_LOOP) return run_loop(context, op);
  if (!ing_operation_works_on_text(op)) return ing_run_sequence_op(context, op);
  host_call call = {NULL, context, op};
  return ing_in_scratch_arena(&call.arena, call_host_op, &call);
}

// `runner`, if there is one, has been matched, and starts the block.
static ing_status run_block(ingot_context *context, const ing_block *block, ing_runner *runner) {
  for (int next = 0;; runner = NULL) {
    if (!runner) ING_TRY(ing_find_runner(context, block, next, &runner));
    ING_TRY(ing_runner_run(context, runner));
    next = runner->stage->end;
    if (next == block->ops.count) return ING_OK;
    if (!runner->stage->host_follows) continue;
    const ing_operation *op = &block->ops.items[next++];
    ING_TRY(run_on_host(context, op));
    drop_slots(context, &op->inputs, NULL);
    drop_slots(context, &op->dying, block);
  }
}

ing_status ing_match_first_stage(ingot_context *context, ing_runner **out_runner) {
  ing_runner **runner = &context->first_runners[context->profile - context->engine->profiles];
  *out_runner = NULL;
  if (!context->profile->first_stage) return ING_OK;
  if (!*runner) ING_TRY(ing_runner_create(context->profile->first_stage, runner));
  bool matches = false;
  ING_TRY(ing_runner_match(context, *runner, &matches));
  if (matches) *out_runner = *runner;
  return ING_OK;
}

ing_status ing_run_model(ingot_context *context) {
  const ing_block *main = context->engine->flow->main;
  ing_runner *runner = NULL;
  ING_TRY(ing_match_first_stage(context, &runner));
  ING_TRY(run_block(context, main, runner));
  for (int i = 0; i < main->outputs.count; i++) context->outputs[i] = ing_value_retain(block_output(context, main, i));
  leave_block(context, main);
  return ING_OK;
}
