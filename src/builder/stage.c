// The compiler's pipeline.
#include "builder/stage.h"

#include <string.h>

#include "base/clock.h"
#include "builder/steps.h"
#include "passes/passes.h"

static const ing_layer_type *layer_types(ing_arena *arena, const ingot_options *options, ing_rule_kind kind,
                                         int *out_count) {
  ING_LIST(ing_layer_type) types = {0};
  // The passes take the last match, so patterns go first.
  for (int exact = 0; exact < 2; exact++) {
    for (int i = 0; i < options->rule_count; i++) {
      const ing_rule *rule = &options->rules[i];
      if (rule->kind != kind || ing_rule_is_pattern(rule) == exact) continue;
      ING_PUSH(arena, types, (ing_layer_type){rule->name, (ing_dtype)rule->dtype});
    }
  }
  *out_count = types.count;
  return types.items;
}

static const ing_table *tensor_numbers(ing_arena *arena, const ingot_options *options, ing_rule_kind kind) {
  ing_table *numbers = ing_arena_copy(arena, &(ing_table){.arena = arena}, 1, sizeof *numbers);
  for (int i = 0; i < options->rule_count; i++) {
    const ing_rule *rule = &options->rules[i];
    if (rule->kind != kind) continue;
    double *number = ing_arena_copy(arena, &(double){rule->number}, 1, sizeof *number);
    *ing_name_slot(numbers, rule->name) = number;
  }
  return numbers;
}

static const ing_table *channel_means(ing_arena *arena, const ingot_options *options) {
  ing_table *table = ing_arena_copy(arena, &(ing_table){.arena = arena}, 1, sizeof *table);
  for (int i = 0; i < options->rule_count; i++) {
    const ing_rule *rule = &options->rules[i];
    ing_channel_means means;
    const size_t length = rule->kind == ING_RULE_SCALE ? ing_parse_means(rule->name, rule->number, &means) : 0;
    if (length > 0) *ing_table_slot(table, rule->name, length) = ing_arena_copy(arena, &means, 1, sizeof means);
  }
  return table;
}

static bool ends_model(const ing_stage *stage, const ing_stage_request *request) {
  return request->block == request->flow->main && stage->end == request->block->ops.count;
}

// The CPU keeps tensors in the model's own types.
static ing_pass_options pass_options(const ing_stage *stage, const ing_stage_request *request) {
  ing_arena *arena = stage->arena;
  const ingot_options *options = request->options;
  const int64_t *values = options->values;
  const bool is_host = request->device->info.is_host;
  ing_pass_options passes = {.fp16 = values[INGOT_OPTION_FP16],
                             .bf16 = values[INGOT_OPTION_BF16],
                             .keeps_floats = is_host,
                             .has_cheap_steps = is_host,
                             .defers_folding = is_host,
                             .obey = values[INGOT_OPTION_OBEY_PRECISION],
                             .packs_weights = request->device->base->traits.packs_weights,
                             .multiplies_halves = request->device->base->traits.multiplies_halves,
                             .pads_with_zero_point = request->device->base->traits.pads_with_zero_point,
                             .sorts_whole_rows = request->device->base->traits.sorts_whole_rows,
                             .multiplies_fp8 = request->device->base->traits.multiplies_fp8,
                             .feeds_stages = !ends_model(stage, request),
                             .scaled_type = values[INGOT_OPTION_INT8] ? ING_I8 : ING_F8E4M3,
                             .scales = values[INGOT_OPTION_INT8] || values[INGOT_OPTION_FP8]
                                           ? tensor_numbers(arena, options, ING_RULE_SCALE)
                                           : NULL,
                             .magnitudes = tensor_numbers(arena, options, ING_RULE_MAGNITUDE),
                             .means = channel_means(arena, options),
                             .log = request->log};
  passes.layer_precisions = layer_types(arena, options, ING_RULE_NODE_PRECISION, &passes.layer_precision_count);
  passes.layer_output_types = layer_types(arena, options, ING_RULE_NODE_OUTPUT_TYPE, &passes.layer_output_type_count);
  return passes;
}

static void dump_schedule(const ing_stage *stage, const ing_log *log) {
  if (!log->dump) return;
  ing_text text = {.arena = stage->arena};
  ing_schedule_print(&text, stage->schedule);
  log->dump(log->user, "schedule", ing_text_string(&text));
}

typedef struct compilation {
  ing_arena *arena;
  const ing_stage_request *request;
  ing_stage *stage;
  double times[4];  // at which each phase began
} compilation;

static void report_phase(compilation *job, int done) {
  job->times[done] = ing_seconds();
  ing_raise_if(job->arena, ing_log_progress(job->request->log, "optimizing", done, 3));
}

static void report_times(const compilation *job) {
  const double *t = job->times;
  ing_log_message(
      job->request->log, ING_LOG_VERBOSE,
      "compiled %d steps: lowering %.1f ms, passes %.1f ms, scheduling %.1f ms, kernels and weights %.1f ms",
      job->stage->step_count, 1e3 * (t[1] - t[0]), 1e3 * (t[2] - t[1]), 1e3 * (t[3] - t[2]),
      1e3 * (ing_seconds() - t[3]));
}

static void compile(void *state) {
  compilation *job = state;
  const ing_stage_request *request = job->request;
  const int64_t *values = request->options->values;
  ing_device *device = request->device->base;
  ing_stage *stage = job->stage = ING_NEW(job->arena, ing_stage, 1);
  stage->arena = job->arena;

  report_phase(job, 0);
  ing_lower_stage(stage, request);
  if (!stage->has_work || request->lower_only || request->device->is_reference) {
    report_phase(job, 3);
    return;
  }

  report_phase(job, 1);
  const ing_pass_options passes = pass_options(stage, request);
  ing_run_passes(stage->graph, &passes);

  report_phase(job, 2);
  stage->schedule = ing_schedule_graph(stage->graph, &device->traits);
  dump_schedule(stage, request->log);

  report_phase(job, 3);
  const ing_compile_options compile_options = {
      .allow_tf32 = values[INGOT_OPTION_TF32],
      .effort = (int)values[INGOT_OPTION_OPTIMIZATION_LEVEL],
      .workspace_limit = (size_t)values[INGOT_OPTION_WORKSPACE_BYTES],
      .timing_runs = (int)values[INGOT_OPTION_TIMING_RUNS],
      .requires_timings = request->started && values[INGOT_OPTION_REQUIRE_TIMINGS],
      .tactic_sources = (unsigned)values[INGOT_OPTION_TACTIC_SOURCES],
      .started = request->started,
      .is_one_of_stages = request->start > 0 || !ends_model(stage, request),
      .store = request->store,
      .log = request->log,
      .packed = request->packed,
      .out_packed = &stage->packed,
  };
  stage->program = device->backend->compile(device, stage->schedule, &compile_options);
  ing_arena_free_data(job->arena);  // the program has its own copy of what was folded
  ing_describe_steps(stage, device->backend);
  report_times(job);
}

ing_status ing_compile_stage(const ing_stage_request *request, ing_stage **out_stage) {
  compilation job = {.request = request};
  ing_status status = ing_in_new_arena(&job.arena, compile, &job);
  // A contradiction may come from what was assumed, and not from the model.
  if (status && !request->assumes_nothing && ing_status_code(status) == ING_INVALID_MODEL) {
    ing_stage_request general = *request;
    general.assumes_nothing = true;
    ing_status retried = ing_compile_stage(&general, out_stage);
    ing_status_free(retried ? retried : status);
    return retried ? status : ING_OK;
  }
  *out_stage = status ? NULL : job.stage;
  return status;
}

void ing_stage_release(ing_stage *stage) {
  if (!stage || !ing_release(&stage->references)) return;
  ing_store *store = stage->own_store;
  ing_arena_destroy(stage->arena);
  ing_store_destroy(store);
}
