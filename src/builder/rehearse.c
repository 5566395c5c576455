// Walks the rest of the model at build time, with forecasts in place of values, and compiles the stages that runs are
// likely to ask for: both branches of an If, and a Loop's body for states of any turn. So their kernels are tuned
// during the build and saved in the engine, and the types and shapes of the outputs are known.
//
// Nothing depends on the forecasts being complete. Where they run out, or a stage does not suit the real values, the
// run compiles what it needs.
#include "builder/engine.h"

typedef struct rehearsal {
  ingot_engine *engine;
  const ing_log *log;
  ing_forecaster forecaster;
  const ing_forecast **frame;
  int dry_runs;  // while there are any, stages are lowered and dropped
  int budget;    // of stages, since loops within loops multiply the dry runs
  double started;
} rehearsal;

static bool rehearse_block(rehearsal *job, const ing_block *block, int start);

static const ing_forecast *input_of(const rehearsal *job, const ing_operation *op, int input) {
  return ing_operation_input(op, input) < 0 ? NULL : job->frame[ing_operation_input(op, input)];
}

static bool give(rehearsal *job, const ing_operation *op, int output, const ing_forecast *forecast) {
  if (output < op->outputs.count && op->outputs.items[output] >= 0) job->frame[op->outputs.items[output]] = forecast;
  return forecast;
}

// NULL if the block could not be rehearsed to its end.
static const ing_forecast **results_of(rehearsal *job, const ing_block *block) {
  if (!rehearse_block(job, block, 0)) return NULL;
  const ing_forecast **results = ING_NEW(job->engine->arena, const ing_forecast *, block->outputs.count);
  for (int i = 0; i < block->outputs.count; i++) results[i] = job->frame[block->outputs.items[i]];
  return results;
}

static const ing_quantity *scalar_of(const ing_forecast *forecast) {
  return forecast && !forecast->is_guess && forecast->element_count == 1 ? forecast->elements[0] : NULL;
}

static bool rehearse_if(rehearsal *job, const ing_operation *op) {
  const ing_quantity *condition = scalar_of(input_of(job, op, 0));
  const bool is_fixed = condition && condition->min == condition->max;
  const int likelier = condition && !condition->typical;
  const ing_forecast **first = results_of(job, op->bodies[likelier]);
  const ing_forecast **second = is_fixed ? first : results_of(job, op->bodies[!likelier]);
  if (!first && !second) return false;
  for (int i = 0; i < op->outputs.count; i++) {
    const ing_forecast *joined =
        first && second ? ing_join_forecasts(job->engine->arena, first[i], second[i], false) : NULL;
    give(job, op, i, joined ? joined : ing_forecast_guess_if(job->engine->arena, (first ? first : second)[i], true));
  }
  return true;
}

// Widens the states in the body's inputs by one turn, and says whether that changed any.
static const ing_forecast **rehearse_turn(rehearsal *job, const ing_block *body, bool *out_changed) {
  const ing_forecast **results = results_of(job, body);
  *out_changed = false;
  for (int i = 2; results && i < body->inputs.count; i++) {
    const ing_forecast **state = &job->frame[body->inputs.items[i]];
    const ing_forecast *joined = ing_join_forecasts(job->engine->arena, *state, results[i - 1], true);
    if (!joined) return NULL;
    *out_changed |= joined != *state;
    *state = joined;
  }
  return results;
}

static bool is_true(const ing_forecast *condition) { return scalar_of(condition) && scalar_of(condition)->min > 0; }

static const ing_quantity *count_turns(const rehearsal *job, const ing_operation *op,
                                       const ing_forecast *next_condition) {
  const ing_quantity *trips = scalar_of(input_of(job, op, 0));
  const ing_forecast *condition = input_of(job, op, 1);
  if (trips && trips->min >= 0 && (!condition || (is_true(condition) && is_true(next_condition)))) return trips;
  return ing_new_quantity(job->engine->arena, 0, trips && trips->max > 0 ? trips->max : ING_UNBOUNDED,
                          trips ? trips->typical : 1);
}

static const ing_forecast *stack(ing_arena *arena, const ing_forecast *row, int axis, const ing_quantity *count) {
  if (row->kind != INGOT_TENSOR || row->rank == ING_MAX_RANK) return NULL;
  ing_forecast *stacked = ING_NEW(arena, ing_forecast, 1);
  *stacked = (ing_forecast){INGOT_TENSOR, row->dtype, row->rank + 1, .is_guess = row->is_guess};
  for (int k = 0; k < row->rank; k++) stacked->dims[k + (k >= axis)] = row->dims[k];
  stacked->dims[axis] = count;
  return stacked;
}

static bool rehearse_loop(rehearsal *job, const ing_operation *op) {
  ing_arena *arena = job->engine->arena;
  const ing_block *body = op->bodies[0];
  const int *inputs = body->inputs.items, state_count = op->inputs.count - 2;
  job->frame[inputs[0]] = ing_forecast_scalar(arena, ING_I64, ing_new_quantity(arena, 0, INT32_MAX, 1));
  job->frame[inputs[1]] = ing_forecast_scalar(arena, ING_BOOL, ing_new_quantity(arena, 1, 1, 1));
  for (int i = 0; i < state_count; i++) job->frame[inputs[2 + i]] = input_of(job, op, 2 + i);

  const ing_forecast **results = NULL;
  bool changed = true;
  job->dry_runs++;
  do {
    results = rehearse_turn(job, body, &changed);
  } while (results && changed);
  job->dry_runs--;
  if (results && !job->dry_runs) results = results_of(job, body);
  if (!results) return false;

  const ing_quantity *turns = count_turns(job, op, results[0]);
  // After no turns, the rows have the shape that the body declares, whatever a turn would have given.
  const bool rows_may_differ = turns->min == 0 && op->row_types;
  for (int i = 0; i < op->outputs.count; i++) {
    const ing_forecast *result =
        i < state_count ? job->frame[inputs[2 + i]]
                        : ing_forecast_guess_if(arena, stack(arena, results[1 + i], 0, turns), rows_may_differ);
    if (!give(job, op, i, result)) return false;
  }
  return true;
}

static const ing_forecast *concatenate(ing_arena *arena, const ing_operation *op, ing_forecast *item) {
  const bool new_axis = ing_operation_attribute(op, "new_axis", 0) != 0;
  const int rank = item->rank + new_axis;
  const int64_t given = ing_operation_attribute(op, "axis", 0);
  if (given < -rank || given >= rank) return NULL;
  const int axis = (int)(given < 0 ? given + rank : given);
  const ing_quantity *extent = ing_new_quantity(arena, 0, ING_UNBOUNDED, new_axis ? 1 : item->dims[axis]->typical);
  if (new_axis) return stack(arena, item, axis, extent);
  item->dims[axis] = extent;
  return item;
}

static const ing_forecast *forecast_sequence_op(const rehearsal *job, const ing_operation *op) {
  ing_arena *arena = job->engine->arena;
  const ing_forecast *sequence = input_of(job, op, 0);
  if (sequence->kind != INGOT_SEQUENCE) return op->kind == ING_OP_ITEM ? sequence : NULL;
  switch (op->kind) {
    case ING_OP_SEQUENCE_LENGTH: return ing_forecast_scalar(arena, ING_I64, ing_new_quantity(arena, 0, INT32_MAX, 1));
    case ING_OP_SEQUENCE_INSERT: return ing_forecast_insert(arena, sequence, input_of(job, op, 1));
    case ING_OP_SEQUENCE_ERASE: return sequence;
    default: break;
  }
  if (!sequence->item) return NULL;
  ing_forecast *item = ing_forecast_alike(arena, sequence->item);
  item->is_guess |= sequence->is_guess;
  return op->kind == ING_OP_CONCAT_FROM_SEQUENCE ? concatenate(arena, op, item) : item;
}

// The plugin's rule takes numbers, so what it gives is certain only if no input's shape can vary.
static bool rehearse_plugin(rehearsal *job, const ing_operation *op) {
  ing_arena *arena = job->engine->arena;
  ing_plugin_frame frame = {0};
  bool is_fixed = true;
  for (int i = 0; i < op->inputs.count; i++) {
    const ing_forecast *input = input_of(job, op, i);
    if (!input) continue;
    if (input->kind != INGOT_TENSOR) return false;
    frame.inputs[i] = (ingot_plugin_tensor){(ingot_dtype)input->dtype, {input->rank}};
    for (int k = 0; k < input->rank; k++) {
      frame.inputs[i].shape.dims[k] = input->dims[k]->typical;
      is_fixed &= input->dims[k]->min == input->dims[k]->max;
    }
  }
  ing_status status = ing_at_node(op->node, ing_plugin_infer(op->plugin, &frame));
  if (status) {
    ing_log_message(job->log, ING_LOG_WARNING, "a run that gets this far may fail: %s", ing_status_message(status));
    ing_status_free(status);
    return false;
  }
  for (int i = 0; i < op->outputs.count; i++) {
    ing_forecast *output = ING_NEW(arena, ing_forecast, 1);
    *output = (ing_forecast){INGOT_TENSOR, (ing_dtype)frame.outputs[i].dtype, frame.outputs[i].shape.rank};
    for (int k = 0; k < output->rank; k++) {
      const int64_t size = frame.outputs[i].shape.dims[k];
      output->dims[k] = ing_new_quantity(arena, is_fixed ? size : 0, is_fixed ? size : ING_UNBOUNDED, size);
    }
    give(job, op, i, output);
  }
  return true;
}

static bool rehearse_op(rehearsal *job, const ing_operation *op) {
  if (op->kind == ING_OP_PLUGIN) return rehearse_plugin(job, op);
  if (op->kind == ING_OP_IF) return rehearse_if(job, op);
  if (op->kind == ING_OP_LOOP) return rehearse_loop(job, op);
  return !ing_operation_works_on_text(op) && give(job, op, 0, forecast_sequence_op(job, op));
}

// A stage that cannot be compiled may lie in a branch that no run takes, so that is no reason to refuse the model.
static ing_stage *compile_ahead(rehearsal *job, const ing_block *block, int start) {
  const ingot_engine *engine = job->engine;
  const ing_stage_request request = {engine->flow,
                                     block,
                                     start,
                                     ing_forecast_importer(&job->forecaster),
                                     engine->device,
                                     engine->options,
                                     engine->store,
                                     job->log,
                                     job->dry_runs > 0,
                                     .started = job->started,
                                     .packed = &engine->packed};
  ing_stage *stage = NULL;
  ing_status status = job->budget-- > 0 ? ing_compile_stage(&request, &stage) : ING_OK;
  if (!status) return stage;
  const ing_code code = ing_status_code(status);
  const bool is_cache_miss = code == ING_INVALID_ARGUMENT && engine->options->values[INGOT_OPTION_REQUIRE_TIMINGS];
  if (code == ING_OUT_OF_MEMORY || code == ING_CANCELLED || code == ING_DEVICE_ERROR || is_cache_miss) {
    ing_raise(engine->arena, status);
  }
  const bool is_always_reached = block == engine->flow->main;
  ing_log_message(job->log, is_always_reached ? ING_LOG_WARNING : ING_LOG_VERBOSE,
                  "a run that gets this far may fail: %s", ing_status_message(status));
  ing_status_free(status);
  return NULL;
}

typedef struct stage_end {
  ing_forecaster *forecaster;
  const ing_stage *stage;
  bool is_forecast;
} stage_end;

static void read_exports(void *state) {
  stage_end *end = state;
  end->is_forecast = ing_forecast_exports(end->forecaster, end->stage, false);
}

static bool rehearse_block(rehearsal *job, const ing_block *block, int start) {
  for (int next = start;;) {
    ing_stage *stage = compile_ahead(job, block, next);
    if (!stage) return false;
    const bool host_follows = stage->host_follows, is_last = stage->end == block->ops.count;
    const bool is_stuck = stage->end == next && !host_follows && !is_last;
    if (!job->dry_runs && !is_stuck) ing_stage_cache_add(job->engine->cache, block->first_position + next, stage);
    next = stage->end;
    stage_end end = {&job->forecaster, stage};
    ing_status status = ing_catch(job->engine->arena, read_exports, &end);
    if (!status && stage->packed.count > 0) {
      ing_engine_keep_stage(job->engine, stage);
    } else {
      ing_stage_release(stage);
    }
    ing_raise_if(job->engine->arena, status);
    if (is_stuck || !end.is_forecast) return false;
    if (is_last) return true;
    if (host_follows && !rehearse_op(job, &block->ops.items[next++])) return false;
  }
}

static void note_outputs(const rehearsal *job, ing_profile *profile) {
  const ing_slots *outputs = &job->engine->flow->main->outputs;
  for (int i = 0; i < outputs->count; i++) {
    profile->outputs[i] = job->frame[outputs->items[i]];
  }
}

void ing_rehearse(ingot_engine *engine, ing_profile *profile, const ing_log *log) {
  const ing_block *main = engine->flow->main;
  const ing_stage *first = profile->first_stage;
  profile->outputs = ING_NEW(engine->arena, const ing_forecast *, main->outputs.count);
  if (!first) return;
  const ing_forecast **frame = ING_NEW(engine->arena, const ing_forecast *, engine->flow->slots.count);
  rehearsal job = {engine,
                   log,
                   {engine->arena, engine->flow, frame},
                   frame,
                   .budget = 16 * engine->flow->position_count,
                   .started = profile->started};
  if (!ing_forecast_exports(&job.forecaster, first, true)) return;
  if (first->end < main->ops.count && (!first->host_follows || rehearse_op(&job, &main->ops.items[first->end]))) {
    rehearse_block(&job, main, first->end + first->host_follows);
  }
  note_outputs(&job, profile);
}
