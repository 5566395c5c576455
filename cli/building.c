// Opens the device, and builds or loads the engine, with the caches and the dumps that were asked for.
#include "building.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "ingot_plugin.h"

static void close_device(void *device) { ingot_device_close(device); }
static void destroy_model(void *model) { ingot_model_destroy(model); }
static void destroy_options(void *options) { ingot_options_destroy(options); }
static void destroy_cache(void *cache) { ingot_timing_cache_destroy(cache); }
static void destroy_engine(void *engine) { ingot_engine_destroy(engine); }

ingot_device *open_device(const settings *s) {
  ingot_device *device = NULL;
  check(ingot_device_open(s->device, s->cpu_threads, &device));
  ing_arena_defer(arena, close_device, device);
  return device;
}

ingot_model *own_model(ingot_model *model) {
  ing_arena_defer(arena, destroy_model, model);
  return model;
}

ingot_model *open_model(const char *path) {
  ingot_model *model = NULL;
  check(ingot_model_open(path, &model));
  return own_model(model);
}

void require_other_than_weights(const ingot_model *model, const char *path, const char *output) {
  const char *slash = strrchr(path, '/');
  const int folder_length = slash ? (int)(slash + 1 - path) : 0;
  for (int i = 0; ingot_model_external_file(model, i); i++)
    require_other_file(FORMAT("%.*s%s", folder_length, path, ingot_model_external_file(model, i)), output);
}

ingot_engine *own_engine(ingot_engine *engine) {
  ing_arena_defer(arena, destroy_engine, engine);
  return engine;
}

// This runs inside the library, so it must not raise.
static void dump_text(void *user, const char *name, const char *text) {
  const settings *s = user;
  const bool is_kernel = has_suffix(name, ".cu") || strncmp(name, "kernel", 6) == 0;
  if (is_kernel ? !s->dump_kernels : !s->dump_ir || !strstr(name, s->dump_ir)) return;
  if (!is_kernel || !*s->dump_kernels) {
    clear_progress();
    printf("// ---- %s ----\n%s\n", name, text);
    return;
  }
  // Kernels of one family share a name.
  static int written;
  char *path = ing_heap_format("%s/%03d_%s%s", s->dump_kernels, written++, name, has_suffix(name, ".cu") ? "" : ".cu");
  ing_status status = path ? ing_file_write(path, text, strlen(text)) : ing_out_of_memory();
  if (status) log_failure(status);
  ing_status_free(status);
  ing_free(path);
}

// Scripts name TensorRT's plugin libraries for nodes that Ingot may have built in, so those only draw a warning.
static void load_plugins(strings paths, ingot_options *options) {
  for (int i = 0; i < paths.count; i++) {
    ingot_error *error = ingot_options_load_plugin(options, expand_home(paths.items[i]));
    if (!error) continue;
    if (ingot_error_code(error) != INGOT_UNSUPPORTED) check(error);
    log_warning("%s. It is not used.", ingot_error_message(error));
    ingot_error_free(error);
  }
}

ingot_options *make_options(const settings *s, ingot_model *model) {
  ingot_options *options = NULL;
  check(ingot_options_create(&options));
  ing_arena_defer(arena, destroy_options, options);
  if (s->dump_kernels && *s->dump_kernels) check_status(ing_make_folder(s->dump_kernels));
  const ingot_callbacks callbacks = {log_from_library, show_progress, s->dump_ir || s->dump_kernels ? dump_text : NULL,
                                     (void *)s};
  ingot_options_set_callbacks(options, &callbacks);
  if (s->no_cache) check(ingot_options_set(options, INGOT_OPTION_DISK_CACHE, 0));
  check(ingot_options_set(options, INGOT_OPTION_TIMING_RUNS, s->timing_runs));
  check(ingot_options_set(options, INGOT_OPTION_REQUIRE_TIMINGS, s->requires_timings));
  load_plugins(s->plugins, options);
  if (model) apply_build_flags(s, model, options);
  return options;
}

static ingot_timing_cache *attach_timing_cache(const settings *s, ingot_options *options) {
  if (!s->timing_cache) return NULL;
  ingot_timing_cache *cache = NULL;
  check(ingot_timing_cache_create(&cache));
  ing_arena_defer(arena, destroy_cache, cache);
  ingot_error *error = ingot_timing_cache_load(cache, s->timing_cache);
  // Scripts name the caches that TensorRT left behind. It may be any other file too, so it is not replaced.
  if (error && ingot_error_code(error) == INGOT_DAMAGED) {
    log_warning("%s. It is neither used nor written: remove it, or name a new file.", ingot_error_message(error));
    ingot_error_free(error);
    return NULL;
  }
  check(error);
  ingot_options_set_timing_cache(options, cache);
  return cache;
}

ingot_engine *build_engine(const settings *s, ingot_device *device, ingot_model *model) {
  ingot_options *options = make_options(s, model);
  ingot_timing_cache *cache = attach_timing_cache(s, options);
  apply_calibration(s, device, model, options);
  ingot_engine *engine = NULL;
  check(ingot_build(device, model, options, &engine));
  clear_progress();
  own_engine(engine);
  // The engine is worth more than the cache, so this failure does not end the command.
  if (cache) ingot_error_free(ingot_timing_cache_load(cache, s->timing_cache));  // what others have added meanwhile
  ing_status status = cache ? adopt(ingot_timing_cache_save(cache, s->timing_cache)) : ING_OK;
  if (status) log_failure(status);
  ing_status_free(status);
  return engine;
}

ingot_engine *load_engine(const settings *s, ingot_device *device, ingot_model *weights) {
  ingot_options *options = make_options(s, NULL);
  attach_timing_cache(s, options);
  if (weights) ingot_options_set_model(options, weights);
  ingot_engine *engine = NULL;
  check(ingot_engine_load(device, s->load_engine, options, &engine));
  clear_progress();
  return own_engine(engine);
}

ingot_model *model_inside(const ingot_engine *engine) {
  ingot_model *model = NULL;
  check(ingot_engine_model(engine, &model));
  return own_model(model);
}
