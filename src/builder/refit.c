// A refit is a build from another model that starts with the engine's plan, so that nothing is timed again.
#include <string.h>

#include "builder/engine.h"
#include "engine/types.h"

typedef struct refit_job {
  ing_arena *arena;
  const ingot_engine *old;
  ingot_model *model;
  const ingot_options *options;
  ingot_engine *engine;
} refit_job;

static ing_status compare_tensors(const ing_signature *old, const ing_signature *new) {
  if (old->count != new->count || old->input_count != new->input_count) {
    return ing_error(ING_INVALID_ARGUMENT, "the engine has %d inputs and %d outputs, but the model has %d and %d",
                     old->input_count, old->count - old->input_count, new->input_count, new->count - new->input_count);
  }
  for (int i = 0; i < old->count; i++) {
    const ingot_tensor_info *a = &old->tensors[i], *b = &new->tensors[i];
    if (strcmp(a->name, b->name) == 0 && a->kind == b->kind && a->dtype == b->dtype &&
        ing_sizes_equal(&a->shape, &b->shape))
      continue;
    return ing_error(ING_INVALID_ARGUMENT, "the engine has '%s', %s%s, where the model has '%s', %s%s", a->name,
                     ingot_dtype_name(a->dtype), ing_label_shape(&a->shape).chars, b->name, ingot_dtype_name(b->dtype),
                     ing_label_shape(&b->shape).chars);
  }
  return ING_OK;
}

void ing_require_same_tensors(ing_arena *arena, const ing_signature *old, const ing_signature *new) {
  ing_raise_if(arena, ing_with_remedy(compare_tensors(old, new),
                                      "a refit changes only weights; build a new engine for this model"));
}

static void refit(void *state) {
  refit_job *job = state;
  const ingot_engine *old = job->old;
  ingot_engine *engine = job->engine = ing_engine_begin(job->arena, old->device, job->options);
  ing_engine_take_model(engine, job->model);
  ing_text encoded = {.arena = job->arena}, plan = encoded;
  ing_options_encode(job->options, &encoded);
  engine->encoded_options = (ing_blob){encoded.chars, encoded.length};
  ing_store_export(old->store, &plan);
  ing_raise_if(job->arena, ing_store_import(engine->store, (ing_blob){plan.chars, plan.length}, false));
  ing_engine_compile(engine, job->options, &job->options->log);
  ing_require_same_tensors(job->arena, &old->signature, &engine->signature);
}

ing_status ing_refit_engine(const ingot_engine *engine, ingot_model *model, const ingot_options *options,
                            ingot_engine **out_engine) {
  refit_job job = {NULL, engine, model, options};
  ing_status status = ing_in_new_arena(&job.arena, refit, &job);
  *out_engine = status ? NULL : job.engine;
  return status;
}

ingot_error *ingot_engine_model(const ingot_engine *engine, ingot_model **out_model) {
  *out_model = engine->model;
  if (engine->model) {
    ing_retain(&engine->model->references);
    return ING_OK;
  }
  ING_TRY(ing_sparse_need_all(engine->source.sparse));
  return ing_model_from_source(&engine->source, out_model);
}
