// Compiles a schedule: has the tuner choose plans, loads their code, and packs and uploads their weights.
#include "cuda/program.h"

#include "base/clock.h"
#include "cuda/stopwatch.h"
#include "cuda/vendor/vendor.h"

static void release_weights(void *block) { ing_release_weights(block); }

static ing_status load_plan(const ing_cuda_device *device, const ing_plan *plan) {
  for (int l = 0; l < plan->launches.count; l++) {
    const ing_launch *launch = plan->launches.items[l];
    const ing_status status = ing_load_launch(device, launch);
    ING_TRY(ing_with_context(status, "%s", plan->candidate->name));
  }
  return ING_OK;
}

static ing_status load_plans(void *state) {
  const ing_cuda_program *program = state;
  ING_TRY(ing_load_module(program->device, program->stamp, 0));
  for (int v = 0; v < program->variants.list.count; v++) {
    const ing_plan_list *plans = &program->variants.list.items[v].plans;
    for (int i = 0; i < plans->count; i++) {
      ING_TRY(load_plan(program->device, plans->items[i]));
    }
  }
  return ING_OK;
}

typedef struct code_loading {
  ing_cuda_program *program;
  double seconds;
} code_loading;

static ing_status load_code(void *state) {
  code_loading *job = state;
  const double start = ing_seconds();
  const ing_status status = ing_cuda_call_within(&job->program->device->base, load_plans, job->program);
  job->seconds = ing_seconds() - start;
  return status;
}

static void note_plan(const ing_modules *modules, const ing_plan *plan, ing_weight_block *weights) {
  for (int l = 0; l < plan->launches.count; l++) {
    ing_params *params = plan->launches.items[l]->params;
    if (params->module && !params->module->kept) {
      ing_dump_module(modules, params->module, plan->candidate->name);
      params->module->kept = true;
      ing_store_keep(modules->options->store, ING_BLOB_CODE, params->module->key);
    }
    for (int m = 0; m < params->members.count; m++) {
      if (params->members.items[m].memory.weights) {
        ing_place_weights(weights, &params->members.items[m].memory);
      }
    }
  }
}

static void list_steps(ing_arena *arena, ing_cuda_program *program) {
  const ing_schedule *schedule = program->schedule;
  const ing_plan_list *plans = &program->variants.list.items[0].plans;
  program->step_count = plans->count;
  program->steps = ING_NEW(arena, ing_step, plans->count);
  for (int i = 0; i < plans->count; i++) {
    const ing_plan *plan = plans->items[i];
    program->steps[i] = (ing_step){plan->first_task, plan->first_task + plan->candidate->task_count,
                                   ing_arena_format(arena, "%s", plan->candidate->name)};
  }
  program->first_plans = ING_NEW(arena, int, schedule->segments.count + 1);
  for (int s = 0, i = 0; s < schedule->segments.count; s++) {
    while (i < plans->count && program->steps[i].first_task < schedule->segments.items[s].end_task) {
      i++;
    }
    program->first_plans[s + 1] = i;
  }
  program->fault_sites = ING_NEW(arena, const void *, schedule->graph->faults.count);
  for (int i = 0; i < schedule->graph->faults.count; i++) {
    program->fault_sites[i] = program;
  }
}

// Shapes past the reach of 32-bit indices are compiled for when they come.
static void add_conditions(ing_schedule *schedule, const ing_plan *plan, ing_table *seen) {
  const ing_dim limit = ing_dim_const(schedule->graph, ING_NARROW_INDEX_LIMIT);
  for (int i = 0; i < plan->unbounded.count; i++) {
    const ing_dim *size = &plan->unbounded.items[i];
    void **slot = ing_table_slot(seen, size, sizeof *size);
    if (!*slot) ING_PUSH(seen->arena, schedule->conditions, ing_dim_less(*size, limit));
    *slot = schedule;
  }
}

ing_program *ing_cuda_compile(ing_device *base, ing_schedule *schedule, const ing_compile_options *options) {
  ing_arena *arena = schedule->graph->arena;
  ing_cuda_device *device = ing_cuda_device_of(base);
  ing_modules *modules = ing_create_modules(arena, device, options);
  const ing_offer offer = {.arena = arena,
                           .gpu = &device->gpu,
                           .options = options,
                           .schedule = schedule,
                           .vendors = ing_create_vendors(arena, device, options)};
  ing_cuda_program *program = ING_NEW(arena, ing_cuda_program, 1);
  *program = (ing_cuda_program){.device = device, .schedule = schedule, .weights = ing_new_weight_block(arena, device)};
  program->stamp = ing_find_module(modules, ING_STAMP_SOURCE, false);
  program->variants = ing_tune_variants(&offer, modules, program->stamp);
  ing_stop_compiling(modules);
  ing_store_keep(options->store, ING_BLOB_CODE, program->stamp->key);
  list_steps(arena, program);

  ing_table sizes = {.arena = arena};
  for (int v = 0; v < program->variants.list.count; v++) {
    const ing_plan_list *plans = &program->variants.list.items[v].plans;
    ing_choose_directions(plans);
    for (int i = 0; i < plans->count; i++) {
      note_plan(modules, plans->items[i], &program->weights);
      add_conditions(schedule, plans->items[i], &sizes);
    }
  }
  if (base->can_run) {
    const double start = ing_seconds();
    ing_arena_defer(arena, release_weights, &program->weights);
    code_loading code = {program};
    ing_raise_if(arena, ing_upload_weights(&program->weights, load_code, &code));
    ing_log_message(options->log, ING_LOG_VERBOSE,
                    "loaded %.1f MB of weights in %.1f ms, and meanwhile the code in %.1f ms",
                    1e-6 * (double)program->weights.bytes, 1e3 * (ing_seconds() - start), 1e3 * code.seconds);
  }
  return (ing_program *)program;
}

const ing_step *ing_cuda_steps(const ing_program *base, int *out_count) {
  const ing_cuda_program *program = (const ing_cuda_program *)base;
  *out_count = program->step_count;
  return program->steps;
}
