// The device code of one compilation. Equal sources share a module, which comes from the store or from NVRTC.
#pragma once

#include "cuda/compilers.h"
#include "cuda/device.h"
#include "cuda/launch.h"

typedef struct ing_module {
  ing_key key;
  ing_compile_job job;  // holds its source
  bool prefers_cache;
  ing_blob cubin;       // empty until it is compiled
  const char *failure;  // why it did not compile
  int queued_in;        // the last call that wanted it compiled
  bool is_required, kept;
  void *handle, *function;  // while it is loaded
  int shared_limit;
} ing_module;

typedef ING_LIST(ing_module *) ing_module_list;

typedef struct ing_modules {
  ing_arena *arena;
  ing_cuda_device *device;
  const ing_compile_options *options;
  ing_table by_key;
  ing_module_list all;
  ing_compilers *compilers;  // made for the first source that the store lacks
  int compile_calls;
} ing_modules;

ing_modules *ing_create_modules(ing_arena *arena, ing_cuda_device *device, const ing_compile_options *options);
ing_module *ing_find_module(ing_modules *modules, const char *source, bool prefers_cache);
void ing_find_modules(ing_modules *modules, const ing_plan *plan);  // gives each launch its own

void ing_dump_module(const ing_modules *modules, const ing_module *module, const char *name);  // to the log

// Compiles what is missing, in order, on all cores. Returns when the first `required` are done, and either all are or
// `seconds` have passed. The rest go on compiling until the next call. A source that fails gets a `failure`.
void ing_compile_modules(ing_modules *modules, const ing_module_list *wanted, int required, double seconds);
void ing_stop_compiling(ing_modules *modules);

// Needs the context to be current. Gives the module its `function`, for launches with this much dynamic
// shared memory.
ing_status ing_load_module(const ing_cuda_device *device, ing_module *module, int shared_bytes);
ing_status ing_load_launch(const ing_cuda_device *device, const ing_launch *launch);
void ing_unload_modules(ing_modules *modules);
