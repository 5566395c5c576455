// Loads an engine. That compiles the source again, with the saved plan and packed weights at hand, so that nothing is
// timed, no device code is made and nothing is packed.
//
// Runs use only memory of the engine's own. A large source stays in the file as a sparse copy: where the packed weights
// suit the device only its outline is read, and elsewhere it is mapped for as long as the load takes. A lease on the
// file lets the engine read the rest before anyone overwrites it.
#include <pthread.h>
#include <string.h>

#include "base/lease.h"
#include "base/memory.h"
#include "builder/engine_file.h"
#include "engine/source_index.h"

#define LEAST_BYTES_FOR_THREAD ((size_t)1 << 20)

// The checking of some sections, and perhaps their reading, goes on while the compiler starts on the model.
typedef struct background_check {
  const ing_reader *reader;  // NULL if they are in memory already
  ing_sections sections;
  pthread_t thread;
  bool is_running;
  ing_status failure;
} background_check;

typedef struct load_job {
  ing_arena *arena;
  ingot_device *device;
  const ingot_options *options;
  const char *path;  // or else `bytes`
  ing_blob bytes;
  size_t largest_copied;

  ing_log log;  // the caller's
  const ing_reader *reader;
  ingot_engine *engine;
  ing_sections source, packed;  // as they lie in the file
  ing_blob source_index, packed_keys;
  const char *built_for;
  ing_sparse_copy *sparse;
  bool is_large, leaves_source;  // in the file
  ing_lease *lease;
  background_check check;
} load_job;

static void *run_check(void *state) {
  background_check *check = state;
  check->failure = ing_container_check(&ing_engine_format, check->reader, check->sections);
  return NULL;
}

static size_t total_size(ing_sections sections) {
  size_t bytes = 0;
  for (int i = 0; i < sections.count; i++) bytes += sections.items[i].content.size;
  return bytes;
}

static void start_check(background_check *check, const ing_reader *reader, ing_sections sections) {
  *check = (background_check){reader, sections};
  check->is_running =
      total_size(sections) >= LEAST_BYTES_FOR_THREAD && pthread_create(&check->thread, NULL, run_check, check) == 0;
  if (!check->is_running) run_check(check);
}

static bool passes_check(background_check *check) {
  if (check->is_running) pthread_join(check->thread, NULL);
  check->is_running = false;
  return !check->failure;
}

static void forward_message(void *user, int severity, const char *text) {
  const ing_log *log = &((const load_job *)user)->log;
  log->message(log->user, severity, text);
}

static void forward_dump(void *user, const char *name, const char *text) {
  const ing_log *log = &((const load_job *)user)->log;
  log->dump(log->user, name, text);
}

// The model is read as one from anywhere would be, so the check need only have ended before kernels are chosen.
// The CPU packs a second copy of the weights. Letting go of the file's pages as it goes halves the peak.
static bool note_progress(void *user, const char *phase, int done, int total) {
  load_job *job = user;
  if (done == total && !passes_check(&job->check)) return false;
  if (job->engine->device->info.is_host) ing_sparse_drop_pages(job->sparse);
  return !job->log.progress || job->log.progress(job->log.user, phase, done, total);
}

static ing_log loading_log(load_job *job) {
  return (ing_log){job->log.message ? forward_message : NULL, note_progress, job->log.dump ? forward_dump : NULL, job};
}

static const char *blob_text(ing_arena *arena, ing_blob blob) {
  ing_text text = {.arena = arena};
  ing_text_append(&text, blob.bytes, blob.size);
  return ing_text_string(&text);
}

// Sets the source and the packed weights aside, and reads the rest.
static ing_sections read_small_sections(load_job *job) {
  const ing_sections all = ing_container_open(job->arena, &ing_engine_format, job->reader);
  ing_sections small = {0};
  for (int i = 0; i < all.count; i++) {
    const uint64_t kind = all.items[i].kind;
    const bool is_source = kind == ING_SECTION_MODEL || kind == ING_SECTION_EXTERNAL_DATA;
    ing_sections *list = is_source ? &job->source : kind == ING_SECTION_PACKED ? &job->packed : &small;
    ING_PUSH(job->arena, *list, all.items[i]);
  }
  ing_container_allocate(job->arena, small);
  ing_raise_if(job->arena, ing_container_check(&ing_engine_format, job->reader, small));
  return small;
}

static void take_small_sections(load_job *job, ing_sections sections) {
  ingot_engine *engine = job->engine;
  job->built_for = engine->info.built_by = "";
  for (int i = 0; i < sections.count; i++) {
    const ing_blob content = sections.items[i].content;
    switch (sections.items[i].kind) {
      case ING_SECTION_RELEASE: engine->info.built_by = blob_text(job->arena, content); break;
      case ING_SECTION_DEVICE: job->built_for = blob_text(job->arena, content); break;
      case ING_SECTION_OPTIONS: engine->encoded_options = content; break;
      case ING_SECTION_SOURCE_INDEX: job->source_index = content; break;
      case ING_SECTION_PACKED_KEYS: job->packed_keys = content; break;
      case ING_SECTION_EXTERNAL_NAME:
        ING_PUSH(job->arena, engine->source.externals, (ing_external_file){blob_text(job->arena, content)});
        break;
      case ING_SECTION_PLAN:
        if (strcmp(engine->info.built_by, ingot_version()) != 0) break;
        ing_raise_if(job->arena, ing_store_import(engine->store, content, false));
        break;
      default: break;
    }
  }
}

static bool suits_packed_weights(const load_job *job) {
  const ingot_device *device = job->engine->device;
  const ing_key *keys = job->packed_keys.bytes;
  return device->info.is_host && !device->is_reference && !(job->options && job->options->model) &&
         job->packed_keys.size == (job->packed.count + 1) * sizeof *keys &&
         ing_keys_equal(keys[0], device->base->packing);
}

static void take_packed_weights(load_job *job) {
  ing_container_allocate(job->arena, job->packed);
  start_check(&job->check, job->reader, job->packed);
  ing_packed_table *table = &job->engine->packed;
  const ing_key *keys = job->packed_keys.bytes;
  ing_packed *items = ING_NEW(job->arena, ing_packed, job->packed.count);
  for (int i = 0; i < job->packed.count; i++) {
    items[i] = (ing_packed){keys[i + 1], job->packed.items[i].content};
    *ing_table_slot(&table->items, &items[i].key, sizeof(ing_key)) = &items[i];
  }
  table->came_with_file = true;
}

// Some layers are packed differently for another number of threads.
static void drop_unused_weights(const load_job *job) {
  ingot_engine *engine = job->engine;
  const ing_key *keys = job->packed_keys.bytes;
  for (int i = 0; engine->packed.came_with_file && i < job->packed.count; i++) {
    if (ing_table_find(&engine->used_keys, &keys[i + 1], sizeof *keys)) continue;
    *ing_table_slot(&engine->packed.items, &keys[i + 1], sizeof *keys) = NULL;
    ing_discard_pages((void *)job->packed.items[i].content.bytes, job->packed.items[i].content.size);
  }
}

static void copy_source(const load_job *job) {
  ing_container_allocate(job->arena, job->source);
  for (int i = 0; i < job->source.count; i++) {
    const ing_section *file = &job->source.items[i];
    ing_raise_if(job->arena, ing_reader_copy_on_all_cores(job->reader, (void *)file->content.bytes, file->offset,
                                                          file->content.size));
  }
}

// With no index, each of the source's files is all outline.
static void make_sparse_source(load_job *job) {
  ing_pieces pieces = ing_read_source_index(job->arena, job->source_index, job->source);
  const bool has_index = pieces.count > 0;
  for (int i = 0; !has_index && i < job->source.count; i++) {
    ING_PUSH(job->arena, pieces, job->source.items[i]);
    pieces.items[i].kind = ING_PIECE_OUTLINE;
  }
  job->engine->source.sparse = job->sparse = ing_sparse_create(job->arena, job->reader, pieces);
  for (int i = 0; i < job->source.count; i++) {
    job->source.items[i].content.bytes = ing_sparse_start(job->sparse) + job->source.items[i].offset;
  }
}

static void check_in_place(const load_job *job) {
  ing_raise_if(job->arena, ing_sparse_map(job->sparse));
  ing_raise_if(job->arena, ing_container_check(&ing_engine_format, NULL, job->source));
  ing_raise_if(job->arena, ing_sparse_empty(job->sparse));
}

// With packed weights at hand, even a model of middling size is not worth a copy, if a lease keeps it safe.
static void read_source(load_job *job) {
  const size_t bytes = total_size(job->source);
  const bool is_in_file = !job->reader->bytes, has_packed = bytes > 0 && job->engine->packed.came_with_file;
  job->is_large = is_in_file && bytes > job->largest_copied;
  if (job->is_large || has_packed) make_sparse_source(job);
  if (job->is_large || (has_packed && is_in_file && bytes > job->largest_copied / 8)) {
    job->lease = ing_lease_take(job->arena, job->reader->descriptor);
  }
  job->leaves_source = job->is_large || job->lease;
  if (has_packed) {
    if (job->lease && !job->is_large) check_in_place(job);
    ing_raise_if(job->arena,
                 job->leaves_source ? ing_sparse_need_outline(job->sparse) : ing_sparse_need_all(job->sparse));
    return;
  }
  if (job->is_large) {
    ing_raise_if(job->arena, ing_sparse_map(job->sparse));
  } else {
    copy_source(job);
  }
  if (bytes > 0) start_check(&job->check, NULL, job->source);
}

static void take_source(load_job *job) {
  ing_source *source = &job->engine->source;
  read_source(job);
  int externals = 0;
  for (int i = 0; i < job->source.count; i++) {
    const ing_section *file = &job->source.items[i];
    if (file->kind == ING_SECTION_MODEL) {
      source->model = file->content;
    } else if (externals < source->externals.count) {
      source->externals.items[externals++].content = file->content;
    }
  }
  source->externals.count = externals;
}

// A stripped engine has no model to compare the new one with.
static void replace_model(ingot_engine *engine, ingot_model *model) {
  if (engine->source.model.bytes) {
    const ing_onnx_model *own = ing_source_parse(engine->arena, &engine->source);
    const ing_signature signature = ing_describe_graph(engine->arena, &own->graph);
    ing_require_same_tensors(engine->arena, &signature, &model->signature);
  }
  ing_engine_take_model(engine, model);
}

static void compile(load_job *job) {
  ingot_engine *engine = job->engine;
  const char *running_on = engine->device->info.name;
  const bool is_foreign =
      strcmp(job->built_for, running_on) != 0 || strcmp(engine->info.built_by, ingot_version()) != 0;
  if (is_foreign) {
    if (!passes_check(&job->check)) return;
    ing_log_message(
        &job->log, ING_LOG_WARNING,
        "the engine was built for %s by Ingot %s, and is being rebuilt for %s by Ingot %s; save it again to "
        "keep the result",
        job->built_for, engine->info.built_by, running_on, ingot_version());
  }
  const ing_log log = loading_log(job);
  ing_engine_compile(engine, job->options, &log);
  engine->info.was_rebuilt = is_foreign || ing_store_kept_new(engine->store);
  if (engine->info.was_rebuilt && !is_foreign) {
    ing_log_message(&job->log, ING_LOG_WARNING,
                    "some of the engine's kernels were rebuilt; save it again to keep the result");
  }
  if (engine->newly_packed_bytes > 0) {
    ing_log_message(&job->log, ING_LOG_VERBOSE, "packed %zu bytes of weights that the file did not have in this form",
                    engine->newly_packed_bytes);
  }
}

static void read_engine(void *state) {
  load_job *job = state;
  const ing_sections small = read_small_sections(job);
  ingot_engine *engine = job->engine = ing_engine_begin(job->arena, job->device, job->options);
  take_small_sections(job, small);
  if (suits_packed_weights(job)) take_packed_weights(job);
  take_source(job);
  if (job->options && job->options->model) replace_model(engine, job->options->model);
  if (!engine->source.model.bytes) {
    ing_raise(job->arena, ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "the engine was saved without its weights"),
                                          "give its ONNX model too: --refitFromOnnx=FILE, or ingot_options_set_model"));
  }
  compile(job);
}

static void read_whole_source(void *sparse) { ing_status_free(ing_sparse_need_all(sparse)); }

static void load(void *state) {
  load_job *job = state;
  ing_status status = ing_catch(job->arena, read_engine, job);
  if (!passes_check(&job->check)) {
    ing_status_free(status);  // it only followed from the damage
    status = job->check.failure;
  }
  ing_raise_if(job->arena, status);
  drop_unused_weights(job);
  if (!job->leaves_source) return;
  ing_raise_if(job->arena, ing_sparse_empty(job->sparse));
  ing_keep_source_for_runs(job->engine, job->is_large);
  if (job->lease) ing_lease_serve(job->lease, read_whole_source, job->sparse);
}

static void load_file(void *state) {
  load_job *job = state;
  job->reader = ing_reader_open(job->arena, job->path);
  ing_raise_if(job->arena, ing_with_context(ing_catch(job->arena, load, job), "'%s'", job->path));
}

static void load_bytes(void *state) {
  load_job *job = state;
  const ing_reader reader = {.bytes = job->bytes.bytes, .size = job->bytes.size};
  job->reader = ing_arena_copy(job->arena, &reader, 1, sizeof reader);
  load(job);
}

static ing_status make_engine(load_job job, ingot_engine **out_engine) {
  if (job.options) job.log = job.options->log;
  ing_status status = ing_in_new_arena(&job.arena, job.path ? load_file : load_bytes, &job);
  *out_engine = status ? NULL : job.engine;
  return status;
}

ing_status ing_load_engine(ingot_device *device, const char *path, const ingot_options *options, size_t largest_copied,
                           ingot_engine **out_engine) {
  return make_engine((load_job){NULL, device, options, path ? path : "", .largest_copied = largest_copied}, out_engine);
}

ingot_error *ingot_engine_load(ingot_device *device, const char *path, const ingot_options *options,
                               ingot_engine **out_engine) {
  return ing_load_engine(device, path, options, ING_LARGEST_COPIED_MODEL, out_engine);
}

ingot_error *ingot_engine_deserialize(ingot_device *device, const void *bytes, size_t size,
                                      const ingot_options *options, ingot_engine **out_engine) {
  return make_engine((load_job){NULL, device, options, .bytes = {bytes ? bytes : "", bytes ? size : 0}}, out_engine);
}
