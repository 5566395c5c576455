// Finds, compiles and loads device code.
#include "cuda/modules.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/parallel.h"

static void release_modules(void *resource) {
  ing_modules *modules = resource;
  bool pushed = false;
  const ing_status status = ing_cuda_enter(modules->device, &pushed);
  if (!status) {
    ing_unload_modules(modules);
  }
  ing_status_free(ing_cuda_leave(modules->device, pushed, status));
}

ing_modules *ing_create_modules(ing_arena *arena, ing_cuda_device *device, const ing_compile_options *options) {
  ing_modules *modules = ING_NEW(arena, ing_modules, 1);
  *modules = (ing_modules){.arena = arena, .device = device, .options = options, .by_key = {.arena = arena}};
  ing_arena_defer(arena, release_modules, modules);
  return modules;
}

ing_module *ing_find_module(ing_modules *modules, const char *source, bool prefers_cache) {
  const int variant[] = {modules->device->gpu.sm, prefers_cache};
  ing_key key = ing_key_add((ing_key){0}, ing_kernel_header_digest, strlen(ing_kernel_header_digest));
  key = ing_key_add(ing_key_add(key, variant, sizeof(variant)), source, strlen(source));
  ing_module *module = ing_table_find(&modules->by_key, &key, sizeof(key));
  if (!module) {
    module = ING_NEW(modules->arena, ing_module, 1);
    *module = (ing_module){.key = key, .source = source, .prefers_cache = prefers_cache};
    ing_store_find(modules->options->store, ING_BLOB_CODE, key, &module->cubin);
    *ing_table_slot(&modules->by_key, &key, sizeof(key)) = module;
    ING_PUSH(modules->arena, modules->all, module);
  }
  return module;
}

void ing_dump_module(const ing_modules *modules, const ing_module *module, const char *name) {
  const ing_log *log = modules->options->log;
  if (log && log->dump) {
    log->dump(log->user, ing_arena_format(modules->arena, "%s.cu", name), module->source);
  }
}

enum { MOST_COMPILERS = 8 };

typedef struct batch {
  const ing_modules *modules;
  ing_module_list missing;
  ing_status *failures;
  int required;
  double deadline;
  _Atomic double last_seconds;  // that a source took: the next one has to end in time, not just start
  pthread_t caller;
} batch;

static ing_status compile_one(void *state, int index) {
  batch *b = state;
  const ing_compile_options *options = b->modules->options;
  const double start = ing_seconds();
  if (index >= b->required && start + b->last_seconds > b->deadline) {
    return ING_OK;
  }
  if (pthread_equal(pthread_self(), b->caller)) {
    ING_TRY(ing_log_progress(options->log, "compiling kernels", index, b->missing.count));
  }
  ing_module *module = b->missing.items[index];
  char *cubin = NULL;
  size_t size = 0;
  ing_status status = ing_nvrtc_compile(b->modules->nvrtc, module->source, &cubin, &size);
  b->last_seconds = ing_seconds() - start;
  if (status && ing_status_code(status) == ING_INTERNAL) {
    b->failures[index] = status;
    return ING_OK;
  }
  status = status ? status : ing_store_add(options->store, ING_BLOB_CODE, module->key, cubin, size);
  ing_free(cubin);
  ing_store_find(options->store, ING_BLOB_CODE, module->key, &module->cubin);
  return status;
}

static void free_failures(void *resource) {
  const batch *b = resource;
  for (int i = 0; i < b->missing.count; i++) {
    ing_status_free(b->failures[i]);
  }
}

void ing_compile_modules(ing_modules *modules, const ing_module_list *wanted, int required, double seconds) {
  ing_arena *arena = modules->arena;
  const double start = ing_seconds();
  batch *b = ING_NEW(arena, batch, 1);
  *b = (batch){.modules = modules, .deadline = start + seconds, .caller = pthread_self()};
  for (int i = 0; i < wanted->count; i++) {
    ing_module *module = wanted->items[i];
    if (!module->cubin.bytes && !module->failure && !module->queued) {
      module->queued = true;
      ING_PUSH(arena, b->missing, module);
      b->required += i < required;
    }
  }
  if (b->missing.count == 0) {
    return;
  }
  if (!modules->nvrtc) {
    modules->nvrtc = ing_open_nvrtc(arena, modules->device->gpu.sm, modules->device->driver_version);
  }
  b->failures = ING_NEW(arena, ing_status, b->missing.count);
  ing_arena_defer(arena, free_failures, b);
  // NVRTC holds a lock for part of each compilation. More threads than this finish no sooner, and overrun the deadline.
  const int threads = ing_usable_cores() < MOST_COMPILERS ? 0 : MOST_COMPILERS;
  ing_raise_if(arena, ing_parallel_for(threads, b->missing.count, compile_one, b));
  int compiled = 0;
  for (int i = 0; i < b->missing.count; i++) {
    ing_module *module = b->missing.items[i];
    module->queued = false;
    module->failure = b->failures[i] ? ing_arena_format(arena, "%s", ing_status_message(b->failures[i])) : NULL;
    compiled += module->cubin.bytes != NULL;
  }
  const ing_log *log = modules->options->log;
  ing_raise_if(arena, ing_log_progress(log, "compiling kernels", b->missing.count, b->missing.count));
  ing_log_message(log, ING_LOG_VERBOSE, "compiled %d of %d kernels (%d required) in %.2f s", compiled, b->missing.count,
                  b->required, ing_seconds() - start);
}

ing_status ing_load_module(const ing_cuda_device *device, ing_module *module, int shared_bytes) {
  static const char *const doing = "loading a kernel";
  if (!module->handle) {
    ING_TRY(ING_CU(device, doing, module_load, &module->handle, module->cubin.bytes));
  }
  if (!module->function) {
    ING_TRY(ING_CU(device, doing, module_function, &module->function, module->handle, "ing_kernel"));
    // Kernels overlap on a multiprocessor only if they divide its memory between cache and shared in the same way.
    if (!module->prefers_cache) {
      ING_TRY(ING_CU(device, doing, function_set, module->function, ING_CU_SHARED_CARVEOUT, 100));
    }
    if (device->gpu.has_clusters) {
      ING_TRY(ING_CU(device, doing, function_set, module->function, ING_CU_LARGE_CLUSTERS, 1));
    }
  }
  if (shared_bytes > module->shared_limit) {
    ING_TRY(ING_CU(device, doing, function_set, module->function, ING_CU_MAX_DYNAMIC_SHARED, shared_bytes));
    module->shared_limit = shared_bytes;
  }
  return ING_OK;
}

void ing_unload_modules(ing_modules *modules) {
  for (int i = 0; i < modules->all.count; i++) {
    ing_module *module = modules->all.items[i];
    if (module->handle) {
      modules->device->driver.module_unload(module->handle);
    }
    module->handle = module->function = NULL;
    module->shared_limit = 0;
  }
}
