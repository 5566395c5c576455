// Finds, compiles and loads device code.
#include "cuda/modules.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

#define PROGRESS_SECONDS 0.1

static void release_modules(void *modules) { ing_unload_modules(modules); }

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
    *module = (ing_module){.key = key, .job = {source, module}, .prefers_cache = prefers_cache};
    ing_store_find(modules->options->store, ING_BLOB_CODE, key, &module->cubin);
    *ing_table_slot(&modules->by_key, &key, sizeof(key)) = module;
    ING_PUSH(modules->arena, modules->all, module);
  }
  return module;
}

void ing_find_modules(ing_modules *modules, const ing_plan *plan) {
  for (int i = 0; i < plan->launches.count; i++) {
    const ing_launch *launch = plan->launches.items[i];
    if (!launch->library) {
      launch->params->module = ing_find_module(modules, ing_text_string(&launch->source), launch->prefers_cache);
    }
  }
}

void ing_dump_module(const ing_modules *modules, const ing_module *module, const char *name) {
  const ing_log *log = modules->options->log;
  if (log && log->dump) {
    log->dump(log->user, ing_arena_format(modules->arena, "%s.cu", name), module->job.source);
  }
}

static void free_status(void *status) { ing_status_free(status); }

static bool is_missing(const ing_module *module) { return !module->cubin.bytes && !module->failure; }

static void take_result(ing_modules *modules, ing_compile_job *job) {
  ing_module *module = job->owner;
  ing_store *store = modules->options->store;
  if (job->status && ing_status_code(job->status) == ING_INTERNAL) {
    ing_arena_defer(modules->arena, free_status, job->status);
    module->failure = ing_status_message(job->status);
    return;
  }
  const ing_status status =
      job->status ? job->status : ing_store_add(store, ING_BLOB_CODE, module->key, job->cubin, job->size);
  ing_free(job->cubin);
  ing_raise_if(modules->arena, status);
  ing_store_find(store, ING_BLOB_CODE, module->key, &module->cubin);
}

static ing_compilers *compilers_of(ing_modules *modules) {
  const ing_cuda_device *device = modules->device;
  if (!modules->compilers) {
    modules->compilers = ing_create_compilers(
        modules->arena, ing_open_nvrtc(modules->arena, getenv("INGOT_NVRTC"), device->gpu.sm, device->driver_version),
        device->starts_processes);
  }
  return modules->compilers;
}

void ing_compile_modules(ing_modules *modules, const ing_module_list *wanted, int required, double seconds) {
  const ing_log *log = modules->options->log;
  const double start = ing_seconds();
  const int call = ++modules->compile_calls;
  ING_LIST(ing_compile_job *) jobs = {0};
  int required_left = 0;
  for (int i = 0; i < wanted->count; i++) {
    ing_module *module = wanted->items[i];
    if (is_missing(module) && module->queued_in != call) {
      module->queued_in = call;
      module->is_required = i < required;
      required_left += module->is_required;
      ING_PUSH(modules->arena, jobs, &module->job);
    }
  }
  if (jobs.count > 0 || modules->compilers) {
    ing_queue_jobs(compilers_of(modules), jobs.items, jobs.count);
  }
  if (jobs.count == 0) {
    return;
  }
  int done = 0;
  while (done < jobs.count) {
    ing_raise_if(modules->arena, ing_log_progress(log, "compiling kernels", done, jobs.count));
    const double left = required_left ? INFINITY : start + seconds - ing_seconds();
    ing_compile_job *job = ing_take_finished_job(modules->compilers, fmin(left, PROGRESS_SECONDS));
    if (!job && left <= 0) {
      break;
    }
    if (job) {
      const ing_module *module = job->owner;
      take_result(modules, job);
      done += module->queued_in == call;
      required_left -= module->queued_in == call && module->is_required;
    }
  }
  ing_raise_if(modules->arena, ing_log_progress(log, "compiling kernels", jobs.count, jobs.count));
  ing_log_message(log, ING_LOG_VERBOSE, "compiled %d of %d kernels in %.2f s", done, jobs.count, ing_seconds() - start);
}

void ing_stop_compiling(ing_modules *modules) {
  if (modules->compilers) {
    ing_stop_compilers(modules->compilers);
  }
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

ing_status ing_load_launch(const ing_cuda_device *device, const ing_launch *launch) {
  return launch->library ? ING_OK : ing_load_module(device, launch->params->module, launch->shared_bytes);
}

static ing_status unload_all(void *state) {
  const ing_modules *modules = state;
  for (int i = 0; i < modules->all.count; i++) {
    ing_module *module = modules->all.items[i];
    if (module->handle) {
      modules->device->driver.module_unload(module->handle);
    }
    module->handle = module->function = NULL;
    module->shared_limit = 0;
  }
  return ING_OK;
}

void ing_unload_modules(ing_modules *modules) {
  ing_status_free(ing_cuda_call_within(&modules->device->base, unload_all, modules));
}
