// Saves an engine: its source and options, which last, and its plan and packed weights, which a load may do without.
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "builder/engine_file.h"
#include "engine/source_index.h"

const ing_container_format ing_engine_format = {"\x89INGOTEN", "engine", "build the engine again from its ONNX model"};

typedef struct save_job {
  ing_arena *arena;
  const ingot_engine *engine;
  ing_destination destination;
  ing_sections sections;
} save_job;

static ing_blob text_blob(const char *text) { return (ing_blob){text, strlen(text)}; }

static void add(save_job *job, uint64_t kind, ing_blob content) {
  ING_PUSH(job->arena, job->sections, (ing_section){kind, content});
}

static void add_source(save_job *job) {
  const ing_source *source = &job->engine->source;
  ing_raise_if(job->arena, ing_sparse_need_all(source->sparse));
  add(job, ING_SECTION_MODEL, source->model);
  for (int i = 0; i < source->externals.count; i++) {
    add(job, ING_SECTION_EXTERNAL_NAME, text_blob(source->externals.items[i].location));
    add(job, ING_SECTION_EXTERNAL_DATA, source->externals.items[i].content);
  }
  const ing_destination *to = &job->destination;
  const ing_blob index = ing_make_source_index(job->arena, source, to->path || to->out_bytes || to->capacity > 0);
  if (index.size > 0) add(job, ING_SECTION_SOURCE_INDEX, index);
}

static void add_packed_weights(save_job *job) {
  const ing_packed_list *used = &job->engine->used_packed;
  if (used->count == 0) return;
  ing_key *keys = ING_NEW(job->arena, ing_key, used->count + 1);
  keys[0] = job->engine->device->base->packing;
  for (int i = 0; i < used->count; i++) keys[i + 1] = used->items[i].key;
  add(job, ING_SECTION_PACKED_KEYS, (ing_blob){keys, (used->count + 1) * sizeof *keys});
  for (int i = 0; i < used->count; i++) add(job, ING_SECTION_PACKED, used->items[i].content);
}

static void save(void *state) {
  save_job *job = state;
  const ingot_engine *engine = job->engine;
  const bool is_stripped = engine->options->values[INGOT_OPTION_STRIP_WEIGHTS];
  ing_text plan = {.arena = job->arena};
  ing_store_export(engine->store, &plan);

  add(job, ING_SECTION_RELEASE, text_blob(ingot_version()));
  add(job, ING_SECTION_DEVICE, text_blob(engine->device->info.name));
  add(job, ING_SECTION_OPTIONS, engine->encoded_options);
  if (!is_stripped) add_source(job);
  add(job, ING_SECTION_PLAN, (ing_blob){plan.chars, plan.length});
  if (!is_stripped) add_packed_weights(job);
  ing_container_write(job->arena, &ing_engine_format, &job->sections, &job->destination);
}

static ing_status save_to(const ingot_engine *engine, ing_destination destination) {
  save_job job = {NULL, engine, destination};
  return ing_in_scratch_arena(&job.arena, save, &job);
}

ingot_error *ingot_engine_save(const ingot_engine *engine, const char *path) {
  const char *extension = path ? strrchr(path, '.') : NULL;
  if (extension && strcasecmp(extension, ".onnx") == 0 && access(path, F_OK) == 0) {
    return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "saving the engine would overwrite the model '%s'", path),
                           "give the engine a name of its own, such as model.engine");
  }
  return save_to(engine, (ing_destination){path ? path : ""});
}

ingot_error *ingot_engine_serialize(const ingot_engine *engine, void **out_bytes, size_t *out_size) {
  *out_bytes = NULL;
  *out_size = 0;
  return save_to(engine, (ing_destination){NULL, out_bytes, out_size});
}

ingot_error *ingot_engine_serialize_into(const ingot_engine *engine, void *buffer, size_t capacity, size_t *out_size) {
  *out_size = 0;
  return save_to(engine, (ing_destination){NULL, NULL, out_size, buffer, capacity});
}
