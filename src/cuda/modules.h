// The device code of one compilation. Equal sources share a module, which comes from the store or from NVRTC.
#pragma once

#include "cuda/device.h"
#include "cuda/nvrtc.h"

typedef struct ing_module {
  ing_key key;
  const char *source;
  bool prefers_cache;
  ing_blob cubin;       // empty until it is compiled
  const char *failure;  // why it did not compile
  bool queued, kept;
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
  const ing_nvrtc *nvrtc;  // opened for the first source that the store lacks
} ing_modules;

ing_modules *ing_create_modules(ing_arena *arena, ing_cuda_device *device, const ing_compile_options *options);
ing_module *ing_find_module(ing_modules *modules, const char *source, bool prefers_cache);

void ing_dump_module(const ing_modules *modules, const ing_module *module, const char *name);  // to the log

// Compiles what is missing, in order, on all cores. The first `required` are always compiled; the rest, only if they
// are likely to end within `seconds`. A source that fails to compile gets a `failure`.
void ing_compile_modules(ing_modules *modules, const ing_module_list *wanted, int required, double seconds);

// These need the context to be current. Loading gives the module its `function`, for launches with this much dynamic
// shared memory.
ing_status ing_load_module(const ing_cuda_device *device, ing_module *module, int shared_bytes);
void ing_unload_modules(ing_modules *modules);
