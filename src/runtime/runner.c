// Matches a stage against values, and runs it: inputs to the device, each segment in turn, results into the frame.
#include "runtime/runner.h"

#include <string.h>

#include "base/memory.h"
#include "ir/eval.h"

static void list_io_buffers(ing_runner *runner, const ing_schedule *schedule) {
  for (int i = 0; i < schedule->buffers.count; i++) {
    const ing_buffer_kind kind = schedule->buffers.items[i].kind;
    if (kind == ING_BUFFER_INPUT || kind == ING_BUFFER_OUTPUT) runner->io_buffers[runner->io_buffer_count++] = i;
  }
}

ing_status ing_runner_create(ing_stage *stage, ing_runner **out_runner) {
  const ing_graph *graph = stage->graph;
  const int buffer_count = stage->schedule ? stage->schedule->buffers.count : 0;
  ing_runner *runner = ing_calloc(1, sizeof *runner);
  if (!runner) return ing_out_of_memory();
  ing_retain(&stage->references);
  *runner = (ing_runner){
      .stage = stage,
      .symbols = ing_calloc(graph->symbols.count, sizeof *runner->symbols),
      .first_read = graph->symbols.count,
      .seed_symbol = -1,
      .inputs = ing_calloc(graph->inputs.count, sizeof *runner->inputs),
      .outputs = ing_calloc(graph->outputs.count, sizeof *runner->outputs),
      .buffers = ing_calloc(buffer_count, sizeof *runner->buffers),
      .io_buffers = ing_calloc(buffer_count, sizeof *runner->io_buffers),
      .bound = ing_calloc(stage->schedule ? stage->schedule->segments.count : 0, sizeof *runner->bound),
      .step_ms = ing_calloc(stage->step_count, sizeof *runner->step_ms),
  };
  if (!runner->symbols || !runner->inputs || !runner->outputs || !runner->buffers || !runner->io_buffers ||
      !runner->bound || !runner->step_ms) {
    ing_runner_destroy(NULL, runner);
    return ing_out_of_memory();
  }
  for (int i = graph->symbols.count - 1; i >= 0; i--) {
    runner->symbols[i] = graph->symbols.items[i].typical;
    if (graph->symbols.items[i].kind == ING_SYMBOL_READ) runner->first_read = i;
    if (graph->symbols.items[i].kind == ING_SYMBOL_SEED) runner->seed_symbol = i;
  }
  if (stage->schedule) list_io_buffers(runner, stage->schedule);
  *out_runner = runner;
  return ING_OK;
}

void ing_runner_destroy(ingot_context *context, ing_runner *runner) {
  for (ing_runner *next = NULL; runner; runner = next) {
    next = runner->next;
    const ing_schedule *schedule = runner->stage->schedule;
    for (int i = 0; schedule && runner->bound && i < schedule->segments.count; i++) {
      ing_unbind_all(context, runner->bound[i]);
    }
    ing_stage_release(runner->stage);
    ing_free(runner->symbols);
    ing_free(runner->inputs);
    ing_free(runner->outputs);
    ing_free(runner->buffers);
    ing_free(runner->io_buffers);
    ing_free(runner->bound);
    ing_free(runner->step_ms);
    ing_free(runner);
  }
}

// A symbol may stand for several numbers. So a first sweep sets each, and a second sees that none was set twice over.
static bool match_number(ing_runner *runner, ing_dim dim, int64_t number, bool may_set) {
  const int index = ing_dim_symbol_index(dim);
  if (index < 0) return ing_dim_value(dim) == number;
  if (runner->symbols[index] != number) {
    if (!may_set) return false;
    runner->symbols[index] = number;
    runner->settled = 0;
  }
  const ing_symbol *symbol = &runner->stage->graph->symbols.items[index];
  return number >= symbol->min && number <= symbol->max;
}

static bool match_import(ing_runner *runner, const ing_import *import, const ing_value *value, bool may_set) {
  if (value->kind != import->kind) return false;
  if (value->kind != INGOT_TENSOR) return true;
  if (value->dtype != import->dtype || value->shape.rank != import->shape.rank) return false;
  for (int k = 0; k < value->shape.rank; k++) {
    if (!match_number(runner, import->shape.dims[k], value->shape.dims[k], may_set)) return false;
  }
  if (!import->elements) return true;
  if (!value->is_known) return false;
  for (int64_t i = 0, count = ingot_shape_count(&value->shape); i < count; i++) {
    if (!match_number(runner, import->elements[i], ing_read_element(value->dtype, value->host, i).i, may_set))
      return false;
  }
  return true;
}

// Shapes that the model refuses pass here, so that the run says what is wrong with them.
static bool conditions_hold(ing_runner *runner) {
  const ing_schedule *schedule = runner->stage->schedule;
  if (!schedule || !schedule->conditions.count) return true;
  ing_status refusal = ing_runner_settle(runner, runner->first_read);
  ing_status_free(refusal);
  for (int i = 0; !refusal && i < schedule->conditions.count; i++) {
    const ing_dim condition = schedule->conditions.items[i];
    if (ing_dim_last_symbol(condition) >= runner->first_read || ing_dim_eval(condition, runner->symbols)) continue;
    runner->settled = 0;
    return false;
  }
  return true;
}

ing_status ing_runner_match(ingot_context *context, ing_runner *runner, bool *out_matches) {
  const ing_import *imports = runner->stage->imports.items;
  const int count = runner->stage->imports.count;
  *out_matches = false;
  for (int i = 0; i < count; i++) {
    if (!match_import(runner, &imports[i], context->frame[imports[i].slot], true)) return ING_OK;
  }
  for (int i = 0; i < count; i++) {
    ing_value *value = context->frame[imports[i].slot];
    if (runner->settled == 0 && !match_import(runner, &imports[i], value, false)) return ING_OK;
    if (!imports[i].value || value->bytes == 0) continue;
    ING_TRY(ing_value_to_host(&context->pool, value));
    if (memcmp(value->host, imports[i].value, value->bytes) != 0) return ING_OK;
  }
  *out_matches =
      runner->settled > 0 || (ing_assumptions_hold(runner->stage->graph, runner->symbols) && conditions_hold(runner));
  return ING_OK;
}

ing_status ing_runner_settle(ing_runner *runner, int end) {
  if (end <= runner->settled) return ING_OK;
  ING_TRY(ing_resolve_symbols(runner->stage->graph, runner->settled, end, runner->symbols));
  runner->settled = end;
  return ING_OK;
}

static ingot_shape shape_of(const ing_runner *runner, const ing_export *export, uint32_t *out_varying) {
  ingot_shape shape = {export->shape.rank};
  *out_varying = 0;
  for (int k = 0; k < shape.rank; k++) {
    shape.dims[k] = ing_dim_eval(export->shape.dims[k], runner->symbols);
    *out_varying |= (uint32_t)!ing_dim_is_const(export->shape.dims[k]) << k;
  }
  return shape;
}

static bool is_settled(const ing_runner *runner, const ing_shape *shape) {
  for (int k = 0; k < shape->rank; k++) {
    if (ing_dim_last_symbol(shape->dims[k]) >= runner->settled) return false;
  }
  return true;
}

static ing_status make_output(ingot_context *context, ing_runner *runner, const ing_export *export) {
  uint32_t varying = 0;
  const ingot_shape shape = shape_of(runner, export, &varying);
  ING_TRY(ing_value_new(&context->pool, INGOT_TENSOR, export->dtype, &shape, export->layout,
                        &runner->outputs[export->index]));
  ing_value *value = runner->outputs[export->index];
  value->varying_axes = varying;
  void *address = NULL;
  if (export->output_index >= 0) ING_TRY(ing_place_output(context, export->output_index, value, &address));
  if (address && (uintptr_t)address % 16 == 0) {
    value->device = address;
    value->is_borrowed = true;
  }
  return ing_value_to_device(&context->pool, value);
}

// Gives memory to each of the program's outputs whose size has become known.
static ing_status make_outputs(ingot_context *context, ing_runner *runner) {
  for (int i = 0; i < runner->stage->exports.count; i++) {
    const ing_export *export = &runner->stage->exports.items[i];
    if (export->kind != ING_EXPORT_OUTPUT || runner->outputs[export->index]) continue;
    if (is_settled(runner, &export->shape)) ING_TRY(make_output(context, runner, export));
  }
  return ING_OK;
}

static ing_status run_program(ingot_context *context, ing_runner *runner) {
  const ing_schedule *schedule = runner->stage->schedule;
  for (int segment = 0; segment < schedule->segments.count; segment++) {
    ING_TRY(ing_runner_settle(runner, schedule->segments.items[segment].symbol_count));
    ING_TRY(make_outputs(context, runner));
    for (int i = 0; i < runner->io_buffer_count; i++) {
      const ing_buffer *buffer = &schedule->buffers.items[runner->io_buffers[i]];
      const ing_value *output = buffer->kind == ING_BUFFER_OUTPUT ? runner->outputs[buffer->io_index] : NULL;
      void *input = buffer->kind == ING_BUFFER_INPUT ? runner->inputs[buffer->io_index] : NULL;
      runner->buffers[runner->io_buffers[i]] = output ? output->device : input;
    }
    ING_TRY(ing_run_segment(context, runner, segment));
  }
  return ING_OK;
}

typedef struct evaluation {
  ing_arena *arena;
  ingot_context *context;
  ing_runner *runner;
} evaluation;

static void evaluate(void *state) {
  const evaluation *job = state;
  ing_runner *runner = job->runner;
  const ing_graph *graph = runner->stage->graph;
  const void **results = ING_NEW(job->arena, const void *, graph->outputs.count);
  ing_graph_eval(job->arena, graph, runner->symbols, (const void *const *)runner->inputs, results);
  runner->settled = graph->symbols.count;
  ing_raise_if(job->arena, make_outputs(job->context, runner));
  for (int i = 0; i < graph->outputs.count; i++) {
    if (runner->outputs[i]->bytes) memcpy(runner->outputs[i]->device, results[i], runner->outputs[i]->bytes);
  }
}

static ing_status run_reference(ingot_context *context, ing_runner *runner) {
  evaluation job = {NULL, context, runner};
  return ing_in_scratch_arena(&job.arena, evaluate, &job);
}

static ing_status compute_elements(ingot_context *context, const ing_runner *runner, const ing_export *export,
                                   ing_value **out_value) {
  uint32_t varying = 0;
  const ingot_shape shape = shape_of(runner, export, &varying);
  void *data = NULL;
  ING_TRY(ing_value_new_on_host(&context->pool, export->dtype, &shape, out_value, &data));
  (*out_value)->is_known = true;
  for (int i = 0, count = (int)ingot_shape_count(&shape); i < count; i++) {
    ing_write_element(export->dtype, data, i, ing_x_eval(export->elements[i], runner->symbols));
    (*out_value)->varying_elements |= (uint32_t)(export->elements[i]->op != ING_X_CONST) << i;
  }
  return ING_OK;
}

static ing_status make_export(ingot_context *context, ing_runner *runner, const ing_export *export,
                              ing_value **out_value) {
  switch (export->kind) {
    case ING_EXPORT_OUTPUT: *out_value = ing_value_retain(runner->outputs[export->index]); return ING_OK;
    case ING_EXPORT_IMPORT:
      *out_value = ing_value_retain(context->frame[runner->stage->imports.items[export->index].slot]);
      return ING_OK;
    case ING_EXPORT_ELEMENTS: return compute_elements(context, runner, export, out_value);
    case ING_EXPORT_SEQUENCE:
    case ING_EXPORT_NOTHING: break;
  }
  const ingot_kind kind = export->kind == ING_EXPORT_SEQUENCE ? INGOT_SEQUENCE : INGOT_NOTHING;
  return ing_value_new(&context->pool, kind, export->dtype, NULL, INGOT_CHW, out_value);
}

static ing_status hand_on(ingot_context *context, ing_runner *runner) {
  const ing_stage *stage = runner->stage;
  ing_value *sequence = NULL;
  for (int i = 0; i < stage->exports.count; i++) {
    const ing_export *export = &stage->exports.items[i];
    ing_value *value = NULL;
    ING_TRY(make_export(context, runner, export, &value));
    if (export->slot >= 0) {
      ing_value_replace(&context->pool, &context->frame[export->slot], value);
      sequence = value;
      continue;
    }
    ing_status status = ing_value_append(&context->pool, sequence, value);
    ing_value_release(&context->pool, value);
    ING_TRY(status);
  }
  for (int i = 0; i < stage->drops.count; i++)
    ing_value_replace(&context->pool, &context->frame[stage->drops.items[i]], NULL);
  return ING_OK;
}

// SplitMix64, cut down to the symbol's range.
static int64_t next_seed(ingot_context *context, const ing_symbol *symbol) {
  uint64_t bits = context->seed += 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return (int64_t)((uint64_t)symbol->min + (bits ^ (bits >> 31)) % ((uint64_t)symbol->max - (uint64_t)symbol->min + 1));
}

static ing_status run_stage(ingot_context *context, ing_runner *runner) {
  const ing_stage *stage = runner->stage;
  if (runner->settled > runner->first_read) runner->settled = runner->first_read;
  if (runner->seed_symbol >= 0) {
    runner->symbols[runner->seed_symbol] = next_seed(context, &stage->graph->symbols.items[runner->seed_symbol]);
    runner->settled = 0;
  }
  for (int i = 0; stage->has_work && i < stage->imports.count; i++) {
    const ing_import *import = &stage->imports.items[i];
    if (import->input_index < 0) continue;
    ING_TRY(ing_value_to_device(&context->pool, context->frame[import->slot]));
    runner->inputs[import->input_index] = context->frame[import->slot]->device;
  }
  if (stage->has_work) ING_TRY(stage->program ? run_program(context, runner) : run_reference(context, runner));
  ING_TRY(ing_runner_settle(runner, stage->graph->symbols.count));
  ING_TRY(make_outputs(context, runner));
  return hand_on(context, runner);
}

ing_status ing_runner_run(ingot_context *context, ing_runner *runner) {
  ing_status status = run_stage(context, runner);
  for (int i = 0; i < runner->stage->graph->outputs.count; i++)
    ing_value_replace(&context->pool, &runner->outputs[i], NULL);
  return status;
}
