// Saves and loads engines. Loading compiles the source again, with the saved plan in the store, so that nothing is
// timed and no device code is made.
#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/parallel.h"
#include "builder/engine.h"
#include "engine/container.h"

static const ing_container_format format = {"\x89INGOTEN", "engine", "build the engine again from its ONNX model"};

// These numbers are in engine files. Sections of other kinds are passed over.
enum {
  SECTION_RELEASE = 1,
  SECTION_DEVICE = 2,
  SECTION_OPTIONS = 3,
  SECTION_MODEL = 4,
  SECTION_EXTERNAL_NAME = 5,
  SECTION_EXTERNAL_DATA = 6,  // follows its name
  SECTION_PLAN = 7,
};

// A file up to this size is copied into memory. A larger one stays mapped if no run will read it.
#define LARGEST_COPIED ((size_t)32 << 20)

typedef struct ing_mapped_engine {
  const char *path;
  ing_file file;
  int descriptor;
  struct stat loaded;
} ing_mapped_engine;

typedef struct save_job {
  ing_arena *arena;
  const ingot_engine *engine;
  ing_destination destination;
} save_job;

static ing_blob text_blob(const char *text) { return (ing_blob){text, strlen(text)}; }

// A rename over the file, which is how Ingot saves, leaves the mapping as it was. A rewrite in place does not.
ing_status ing_check_source(const ingot_engine *engine) {
  const ing_mapped_engine *mapped = engine->mapped;
  if (!mapped) return ING_OK;
  struct stat now;
  if (fstat(mapped->descriptor, &now) == 0 && now.st_size == mapped->loaded.st_size &&
      now.st_mtim.tv_sec == mapped->loaded.st_mtim.tv_sec && now.st_mtim.tv_nsec == mapped->loaded.st_mtim.tv_nsec) {
    return ING_OK;
  }
  ing_status status = ing_error(ING_FILE_ERROR, "'%s' was rewritten after the engine was loaded from it", mapped->path);
  return ing_with_remedy(status, "load the engine again; to replace a file that is in use, rename a new one over it");
}

static void save(void *state) {
  const save_job *job = state;
  const ingot_engine *engine = job->engine;
  ing_raise_if(job->arena, ing_check_source(engine));
  ing_text plan = {.arena = job->arena};
  ing_store_export(engine->store, &plan);

  ing_sections sections = {0};
  ING_PUSH(job->arena, sections, (ing_section){SECTION_RELEASE, text_blob(ingot_version())});
  ING_PUSH(job->arena, sections, (ing_section){SECTION_DEVICE, text_blob(engine->device->info.name)});
  ING_PUSH(job->arena, sections, (ing_section){SECTION_OPTIONS, engine->encoded_options});
  const bool is_stripped = engine->options->values[INGOT_OPTION_STRIP_WEIGHTS];
  if (!is_stripped) ING_PUSH(job->arena, sections, (ing_section){SECTION_MODEL, engine->source.model});
  for (int i = 0; !is_stripped && i < engine->source.externals.count; i++) {
    const ing_external_file *file = &engine->source.externals.items[i];
    ING_PUSH(job->arena, sections, (ing_section){SECTION_EXTERNAL_NAME, text_blob(file->location)});
    ING_PUSH(job->arena, sections, (ing_section){SECTION_EXTERNAL_DATA, file->content});
  }
  ING_PUSH(job->arena, sections, (ing_section){SECTION_PLAN, {plan.chars, plan.length}});
  ing_container_write(job->arena, &format, &sections, &job->destination);
}

static ing_status save_to(const ingot_engine *engine, ing_destination destination) {
  save_job job = {NULL, engine, destination};
  ing_status status = ing_in_new_arena(&job.arena, save, &job);
  ing_arena_destroy(job.arena);
  return status;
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

typedef struct load_job {
  ing_arena *arena;
  ingot_device *device;
  const ingot_options *options;
  const char *path;  // or else `bytes`
  ing_blob bytes;
  ing_mapped_engine *mapped;
  ingot_engine *engine;
  ing_log log;              // the caller's
  ing_section_check check;  // of the model
} load_job;

static void close_descriptor(void *mapped) { close(((ing_mapped_engine *)mapped)->descriptor); }

static ing_blob open_file(load_job *job) {
  struct stat info;
  if (stat(job->path, &info) != 0 || (size_t)info.st_size <= LARGEST_COPIED) {
    const ing_file file = ing_arena_read_file(job->arena, job->path);
    return (ing_blob){file.bytes, file.size};
  }
  ing_mapped_engine *mapped = ING_NEW(job->arena, ing_mapped_engine, 1);
  mapped->path = ing_arena_format(job->arena, "%s", job->path);
  mapped->file = ing_arena_map_file(job->arena, job->path);
  mapped->descriptor = open(job->path, O_RDONLY | O_CLOEXEC);
  if (mapped->descriptor >= 0) ing_arena_defer(job->arena, close_descriptor, mapped);
  fstat(mapped->descriptor, &mapped->loaded);
  if (mapped->file.mapped) job->mapped = mapped;
  return (ing_blob){mapped->file.bytes, mapped->file.size};
}

#define COPY_PIECE ((size_t)2 << 20)

typedef struct file_copy {
  char *to;
  const ing_file *from;
} file_copy;

static ing_status copy_piece(void *state, int index) {
  const file_copy *job = state;
  const size_t start = index * COPY_PIECE, left = job->from->size - start;
  memcpy(job->to + start, (const char *)job->from->bytes + start, left < COPY_PIECE ? left : COPY_PIECE);
  return ING_OK;
}

// Puts a private copy in the mapping's place, at the same address, so that what points into it stays right.
static void detach_mapping(ing_arena *arena, const ing_file *file) {
  void *copy = mmap(NULL, file->mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) ing_raise(arena, ing_out_of_memory());
  madvise(copy, file->mapped, MADV_HUGEPAGE);
  file_copy job = {copy, file};
  ing_status_free(ing_parallel_for(0, (int)((file->size + COPY_PIECE - 1) / COPY_PIECE), copy_piece, &job));
  if (mremap(copy, file->mapped, file->mapped, MREMAP_MAYMOVE | MREMAP_FIXED, file->bytes) == MAP_FAILED) {
    munmap(copy, file->mapped);
    ing_raise(arena, ing_out_of_memory());
  }
}

// The pages stay in the system's file cache, and come back if they are read.
static void drop_pages(const ing_mapped_engine *mapped) {
  madvise((void *)mapped->file.bytes, mapped->file.mapped, MADV_DONTNEED);
}

static void forward_message(void *user, int severity, const char *text) {
  const ing_log *log = &((const load_job *)user)->log;
  log->message(log->user, severity, text);
}

static void forward_dump(void *user, const char *name, const char *text) {
  const ing_log *log = &((const load_job *)user)->log;
  log->dump(log->user, name, text);
}

// The model is read as one from anywhere would be, so its check need only have ended before kernels are chosen.
// The CPU packs a second copy of the weights. Letting go of the file's pages as it goes halves the peak.
static bool note_progress(void *user, const char *phase, int done, int total) {
  load_job *job = user;
  if (done == total && !ing_await_check(&job->check)) return false;
  if (job->mapped && job->engine->device->info.is_host) drop_pages(job->mapped);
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

// Returns the name of the device that the plan is for.
static const char *take_sections(ingot_engine *engine, const ing_sections *sections) {
  ing_arena *arena = engine->arena;
  const char *device = "", *location = "";
  engine->info.built_by = "";
  for (int i = 0; i < sections->count; i++) {
    const ing_blob content = sections->items[i].content;
    switch (sections->items[i].kind) {
      case SECTION_RELEASE: engine->info.built_by = blob_text(arena, content); break;
      case SECTION_DEVICE: device = blob_text(arena, content); break;
      case SECTION_OPTIONS: engine->encoded_options = content; break;
      case SECTION_MODEL: engine->source.model = content; break;
      case SECTION_EXTERNAL_NAME: location = blob_text(arena, content); break;
      case SECTION_EXTERNAL_DATA:
        ING_PUSH(arena, engine->source.externals, (ing_external_file){location, content});
        break;
      case SECTION_PLAN:
        if (strcmp(engine->info.built_by, ingot_version()) != 0) break;
        ing_raise_if(arena, ing_store_import(engine->store, content, false));
        break;
      default: break;
    }
  }
  return device;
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

static void read_engine(void *state) {
  load_job *job = state;
  const double start = ing_seconds();
  const ing_sections sections = ing_container_read_early(job->arena, &format, job->bytes, SECTION_MODEL, &job->check);
  ing_log_message(&job->log, ING_LOG_VERBOSE, "checked the engine's %zu bytes in %.1f ms", job->bytes.size,
                  1e3 * (ing_seconds() - start));
  ingot_engine *engine = job->engine = ing_engine_begin(job->arena, job->device, job->options);
  const char *built_for = take_sections(engine, &sections), *running_on = engine->device->info.name;
  if (job->options && job->options->model) replace_model(engine, job->options->model);
  if (!engine->source.model.bytes) {
    ing_raise(job->arena, ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "the engine was saved without its weights"),
                                          "give its ONNX model too: --refitFromOnnx=FILE, or ingot_options_set_model"));
  }
  const ing_log *log = &job->log;
  const bool is_foreign = strcmp(built_for, running_on) != 0 || strcmp(engine->info.built_by, ingot_version()) != 0;
  if (is_foreign) {
    ing_require_check(job->arena, &format, &job->check);
    ing_log_message(
        log, ING_LOG_WARNING,
        "the engine was built for %s by Ingot %s, and is being rebuilt for %s by Ingot %s; save it again to "
        "keep the result",
        built_for, engine->info.built_by, running_on, ingot_version());
  }
  const ing_log compile_log = loading_log(job);
  ing_engine_compile(engine, job->options, &compile_log);
  engine->info.was_rebuilt = is_foreign || ing_store_kept_new(engine->store);
  if (engine->info.was_rebuilt && !is_foreign) {
    ing_log_message(log, ING_LOG_WARNING,
                    "some of the engine's kernels were rebuilt; save it again to keep the result");
  }
}

static void load(void *state) {
  load_job *job = state;
  ing_status status = ing_catch(job->arena, read_engine, job);
  if (!ing_await_check(&job->check)) ing_status_free(status);  // it only followed from the damage
  ing_require_check(job->arena, &format, &job->check);
  ing_raise_if(job->arena, status);
  if (!job->mapped) return;
  if (ing_engine_is_complete(job->engine)) {
    job->engine->mapped = job->mapped;
    drop_pages(job->mapped);
  } else {
    detach_mapping(job->arena, &job->mapped->file);
  }
}

static void load_file(void *state) {
  load_job *job = state;
  job->bytes = open_file(job);
  ing_raise_if(job->arena, ing_with_context(ing_catch(job->arena, load, job), "'%s'", job->path));
}

static void load_bytes(void *state) {
  load_job *job = state;
  job->bytes = ing_copy_blob(job->arena, job->bytes);
  load(job);
}

static ing_status make_engine(load_job job, ingot_engine **out_engine) {
  if (job.options) job.log = job.options->log;
  ing_status status = ing_in_new_arena(&job.arena, job.path ? load_file : load_bytes, &job);
  *out_engine = status ? NULL : job.engine;
  return status;
}

ingot_error *ingot_engine_load(ingot_device *device, const char *path, const ingot_options *options,
                               ingot_engine **out_engine) {
  return make_engine((load_job){NULL, device, options, path ? path : ""}, out_engine);
}

ingot_error *ingot_engine_deserialize(ingot_device *device, const void *bytes, size_t size,
                                      const ingot_options *options, ingot_engine **out_engine) {
  return make_engine((load_job){NULL, device, options, .bytes = {bytes, bytes ? size : 0}}, out_engine);
}
