// An engine as TensorRT shows it: tensors by name or by binding, and weights that a refit replaces in place.
#include <string.h>

#include "base/memory.h"
#include "network/network.h"
#include "trt/trt.h"

typedef struct wrapping {
  ing_arena *arena;
  ingot_engine *built;
  ingot_trt_engine *engine;
} wrapping;

static void require_address(ing_arena *arena, const ingot_tensor_info *tensor) {
  const char *problem = NULL;
  if (tensor->dtype == INGOT_INT4 || tensor->dtype == INGOT_FLOAT4_E2M1)
    problem = "has 4-bit elements, which TensorRT packs two to a byte and Ingot does not";
  if (tensor->kind != INGOT_TENSOR || tensor->is_optional || tensor->dtype == INGOT_STRING)
    problem = "is not a tensor of numbers, so it has no address";
  if (!problem) return;
  ing_raise(arena, ing_with_remedy(ing_error(ING_UNSUPPORTED, "'%s' %s", tensor->name, problem),
                                   "run this model with Engine.run or ingot_context_run"));
}

static void wrap(void *state) {
  wrapping *job = state;
  ing_arena *arena = job->arena;
  ingot_trt_engine *engine = job->engine = ING_NEW(arena, ingot_trt_engine, 1);
  *engine = (ingot_trt_engine){.arena = arena,
                               .device = ingot_engine_device(job->built),
                               .info = *ingot_engine_describe(job->built),
                               .by_name = {.arena = arena},
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .current = job->built};
  const int tensor_count = engine->info.tensor_count;
  engine->info.name = ing_arena_format(arena, "%s", engine->info.name);
  engine->info.built_by = ing_arena_format(arena, "%s", engine->info.built_by);
  engine->binding_count = tensor_count * engine->info.profile_count;
  engine->bindings = ING_NEW(arena, ingot_tensor_info, engine->binding_count);
  for (int i = 0; i < engine->binding_count; i++) {
    ingot_tensor_info *binding = &engine->bindings[i];
    *binding = *ingot_engine_tensor(job->built, i % tensor_count);
    require_address(arena, binding);
    binding->name = i < tensor_count ? ing_arena_format(arena, "%s", binding->name)
                                     : ing_arena_format(arena, "%s [profile %d]", binding->name, i / tensor_count);
    memset((void *)binding->dim_names, 0, sizeof(binding->dim_names));
    void **slot = ing_name_slot(&engine->by_name, binding->name);
    if (!*slot) *slot = binding;
  }
}

ing_status ing_trt_wrap(ingot_engine *built, ingot_trt_engine **out_engine) {
  wrapping job = {.built = built};
  ing_status status = ing_in_new_arena(&job.arena, wrap, &job);
  if (status) ingot_engine_destroy(built);
  *out_engine = status ? NULL : job.engine;
  return status;
}

void ingot_trt_engine_destroy(ingot_trt_engine *engine) {
  if (!engine || !ing_release(&engine->references)) return;
  ingot_engine_destroy(engine->current);
  ing_arena_destroy(engine->arena);
}

ingot_error *ingot_trt_serialize(ingot_trt_engine *engine, void **out_bytes, size_t *out_size) {
  pthread_mutex_lock(&engine->lock);
  ing_status status = ingot_engine_serialize(engine->current, out_bytes, out_size);
  pthread_mutex_unlock(&engine->lock);
  return status;
}

ingot_error *ingot_trt_serialize_into(ingot_trt_engine *engine, void *buffer, size_t capacity, size_t *out_size) {
  pthread_mutex_lock(&engine->lock);
  ing_status status = ingot_engine_serialize_into(engine->current, buffer, capacity, out_size);
  pthread_mutex_unlock(&engine->lock);
  return status;
}

const ingot_engine_info *ingot_trt_describe(const ingot_trt_engine *engine) { return &engine->info; }

const ingot_tensor_info *ingot_trt_tensor(const ingot_trt_engine *engine, int binding) {
  return binding >= 0 && binding < engine->binding_count ? &engine->bindings[binding] : NULL;
}

ing_status ing_trt_check_binding(const ingot_trt_engine *engine, int binding) {
  if (ingot_trt_tensor(engine, binding)) return ING_OK;
  return ing_error(ING_INVALID_ARGUMENT, "there is no binding %d: the engine has %d", binding, engine->binding_count);
}

ingot_error *ingot_trt_find(const ingot_trt_engine *engine, const char *name, int *out_binding) {
  enum { MAX_LISTED = 8 };
  const ingot_tensor_info *found = name ? ing_find_name(&engine->by_name, name) : NULL;
  *out_binding = found ? (int)(found - engine->bindings) : -1;
  if (found) return ING_OK;
  ing_status status = ing_error(ING_INVALID_ARGUMENT, "the engine has no input or output '%s'", name ? name : "");
  char *names = NULL;
  for (int i = 0; i < engine->info.tensor_count && i <= MAX_LISTED; i++) {
    char *longer = i == MAX_LISTED
                       ? ing_heap_format("%s, ...", names ? names : "")
                       : ing_heap_format("%s%s'%s'", names ? names : "", i ? ", " : "", engine->bindings[i].name);
    ing_free(names);
    names = longer;
  }
  if (names) status = ing_with_remedy(status, "use one of %s", names);
  ing_free(names);
  return status;
}

ingot_error *ingot_trt_profile_range(ingot_trt_engine *engine, int profile, int binding, bool of_values,
                                     ingot_range *out_range) {
  ING_TRY(ing_trt_check_binding(engine, binding));
  const ingot_tensor_info *tensor = &engine->bindings[binding];
  if (of_values && !tensor->is_shape_tensor) {
    return ing_error(ING_INVALID_ARGUMENT, "'%s' is not a shape tensor, so its values have no range", tensor->name);
  }
  pthread_mutex_lock(&engine->lock);
  ing_status status = ingot_engine_range(engine->current, profile, binding % engine->info.tensor_count, out_range);
  pthread_mutex_unlock(&engine->lock);
  if (tensor->is_shape_tensor && !of_values) *out_range = (ingot_range){tensor->shape, tensor->shape, tensor->shape};
  return status;
}

static ing_status import_into_new(ingot_model *model, ingot_network **out_network) {
  ING_TRY(ingot_network_create(out_network));
  ing_status status = ingot_network_import(*out_network, model);
  if (status) {
    ingot_network_destroy(*out_network);
    *out_network = NULL;
  }
  return status;
}

static ing_status import_engine(const ingot_engine *engine, ingot_network **out_network) {
  ingot_model *model = NULL;
  ING_TRY(ingot_engine_model(engine, &model));
  ing_status status = import_into_new(model, out_network);
  ingot_model_destroy(model);
  return status;
}

ingot_error *ingot_trt_refit_begin(ingot_trt_engine *engine, ingot_network **out_network) {
  pthread_mutex_lock(&engine->lock);
  ing_status status = import_engine(engine->current, out_network);
  pthread_mutex_unlock(&engine->lock);
  return status;
}

ingot_error *ingot_trt_refit_from_model(ingot_network *network, ingot_model *model) {
  ingot_network *source = NULL;
  ing_status status = import_into_new(model, &source);
  const ingot_weights_info *weights = NULL;
  for (int i = 0; !status && (weights = ingot_network_weights(source, i)); i++) {
    if (*weights->layer) status = ingot_network_set_weights(network, weights->name, &weights->value);
  }
  ingot_network_destroy(source);
  return status;
}

ingot_error *ingot_trt_find_weights(const ingot_network *network, const char *layer, int role, const char **out_name) {
  if (!layer) layer = "";
  *out_name = NULL;
  const ingot_weights_info *weights = NULL;
  for (int i = 0; *layer && (weights = ingot_network_weights(network, i)); i++) {
    if (weights->role != role || strcmp(weights->layer, layer) != 0) continue;
    if (*out_name) {
      return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "layer '%s' has both '%s' and '%s' in that role", layer,
                                       *out_name, weights->name),
                             "set the weights by name");
    }
    *out_name = weights->name;
  }
  if (*out_name) return ING_OK;
  return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "no layer '%s' has weights in that role", layer),
                         "get_all (in C++, getAll) lists those there are");
}

// Starts from the weights that the engine has now, since another refitter may have changed some.
static ing_status rebuild(const ingot_engine *engine, const ingot_network *changes, ingot_engine **out_engine) {
  ingot_network *network = NULL;
  ING_TRY(import_engine(engine, &network));
  ing_network_lend_replacements(changes, network);
  ingot_model *model = NULL;
  ing_status status = ingot_network_export(network, &model);
  ingot_network_destroy(network);
  if (!status) status = ingot_engine_refit(engine, model, NULL, out_engine);
  ingot_model_destroy(model);
  return status;
}

ingot_error *ingot_trt_refit(ingot_trt_engine *engine, ingot_network *network) {
  ingot_engine *rebuilt = NULL;
  pthread_mutex_lock(&engine->lock);
  ing_status status = rebuild(engine->current, network, &rebuilt);
  ingot_engine *unwanted = status ? NULL : engine->current;
  if (!status) {
    engine->current = rebuilt;
    engine->refit_count++;
    ing_network_forget_replacements(network);
  }
  pthread_mutex_unlock(&engine->lock);
  ingot_engine_destroy(unwanted);
  return status;
}
