// The public calls that build and refit. They are here because each starts with the probe run.

#include "measure/measure.h"

typedef struct build_job {
  ing_arena *arena;
  ingot_device *device;
  ingot_model *model;
  const ingot_options *options;
  ingot_engine **out_engine;
  const ingot_engine *refitted;
} build_job;

static void probe_and_build(void *state) {
  const build_job *job = state;
  ingot_options *options = ing_copy_options(job->arena, job->options);
  ing_probe_ranges(job->arena, job->model, options);
  ing_raise_if(job->arena, ing_build_engine(job->device, job->model, options, NULL, job->out_engine));
}

ingot_error *ingot_build(ingot_device *device, ingot_model *model, const ingot_options *options,
                         ingot_engine **out_engine) {
  *out_engine = NULL;
  build_job job = {NULL, device, model, options, out_engine};
  return ing_in_scratch_arena(&job.arena, probe_and_build, &job);
}

ingot_error *ingot_build_file(ingot_device *device, const char *path, const ingot_options *options,
                              ingot_engine **out_engine) {
  *out_engine = NULL;
  ingot_model *model = NULL;
  ING_TRY(ingot_model_open(path, &model));
  ing_status status = ingot_build(device, model, options, out_engine);
  ingot_model_destroy(model);
  return status;
}

static void probe_and_refit(void *state) {
  const build_job *job = state;
  ingot_options *options = ing_copy_options(job->arena, job->refitted->options);
  ing_take_call_options(options, job->options);
  if (job->options) {
    options->log = job->options->log;
    ingot_options_set_timing_cache(options, job->options->timing_cache);
  }
  // What was seen of the old weights says nothing of the new ones.
  ing_drop_rules(options, ING_RULE_MAGNITUDE, ING_RULE_MAGNITUDE);
  ing_probe_ranges(job->arena, job->model, options);
  ing_raise_if(job->arena, ing_refit_engine(job->refitted, job->model, options, job->out_engine));
}

ingot_error *ingot_engine_refit(const ingot_engine *engine, ingot_model *model, const ingot_options *options,
                                ingot_engine **out_engine) {
  *out_engine = NULL;
  build_job job = {.model = model, .options = options, .out_engine = out_engine, .refitted = engine};
  return ing_in_scratch_arena(&job.arena, probe_and_refit, &job);
}
