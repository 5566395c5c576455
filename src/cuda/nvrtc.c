// Finds NVRTC, and compiles a kernel's source with it.
#include "cuda/nvrtc.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

struct ing_nvrtc {
#define ING_DECLARE(member, symbol, parameters) int(*member) parameters;
  ING_NVRTC_FUNCTIONS(ING_DECLARE)
#undef ING_DECLARE
  const char *options[6];
  int option_count;
  const char **header_names, **header_texts;
};

static const struct {
  const char *symbol;
  size_t offset;
} entry_points[] = {
#define ING_DESCRIBE(member, symbol, parameters) {#symbol, offsetof(ing_nvrtc, member)},
    ING_NVRTC_FUNCTIONS(ING_DESCRIBE)
#undef ING_DESCRIBE
};

typedef struct search {
  ing_arena *arena;
  int sm, driver_version;
  ing_nvrtc *nvrtc;
  const char *refusal;  // why the last library that was found would not do
} search;

static bool knows_gpu(const search *s) {
  int count = 0;
  int archs[64];
  if (s->nvrtc->arch_count(&count) != 0 || count > ING_COUNT_OF(archs) || s->nvrtc->archs(archs) != 0) {
    return false;
  }
  while (count > 0 && archs[count - 1] != s->sm) {
    count--;
  }
  return count > 0;
}

// A library that is taken stays in the process: unloading NVRTC leaks, and loading it again takes a second.
static bool try_library(search *s, const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    return false;
  }
  bool complete = true;
  for (int i = 0; i < ING_COUNT_OF(entry_points); i++) {
    void *address = dlsym(library, entry_points[i].symbol);
    memcpy((char *)s->nvrtc + entry_points[i].offset, (const void *)&address, sizeof(address));
    complete &= address != NULL;
  }
  int major = 0;
  int minor = 0;
  const char *problem = NULL;
  if (!complete || s->nvrtc->version(&major, &minor) != 0) {
    problem = "is too old";
  } else if (s->driver_version && major > s->driver_version / 1000) {
    problem = "is newer than the driver";
  } else if (!knows_gpu(s) || (s->sm == 90 && major < 12)) {  // 11.8 knows sm_90, but not sm_90a
    problem = "does not know this GPU";
  }
  if (problem) {
    dlclose(library);
    s->refusal = ing_arena_format(s->arena, " (%s %s)", path, problem);
  }
  return !problem;
}

static void free_matches(void *matches) { globfree(matches); }

static const glob_t *matches_of(ing_arena *arena, const char *pattern) {
  glob_t *matches = ING_NEW(arena, glob_t, 1);
  glob(pattern, 0, NULL, matches);
  ing_arena_defer(arena, free_matches, matches);
  return matches;
}

// NVRTC opens its second library by name, which only works outside the loader's path if that is open already.
static bool try_file(search *s, const char *path) {
  const char *slash = strrchr(path, '/');
  if (slash) {
    const char *pattern = ing_arena_format(s->arena, "%.*s/libnvrtc-builtins.so.*.*", (int)(slash - path), path);
    const glob_t *builtins = matches_of(s->arena, pattern);
    for (size_t i = 0; i < builtins->gl_pathc; i++) {
      dlopen(builtins->gl_pathv[i], RTLD_LAZY | RTLD_LOCAL);
    }
  }
  return try_library(s, path);
}

static bool try_folders(search *s, const char *root, const char *below, const char *name) {
  if (!root) {
    return false;
  }
  const glob_t *found = matches_of(s->arena, ing_arena_format(s->arena, "%s%s/%s", root, below, name));
  for (size_t i = 0; i < found->gl_pathc; i++) {
    if (try_file(s, found->gl_pathv[i])) {
      return true;
    }
  }
  return false;
}

static const char *own_folder(ing_arena *arena) {
  Dl_info info;
  const char *slash = dladdr(entry_points, &info) && info.dli_fname ? strrchr(info.dli_fname, '/') : NULL;
  return slash ? ing_arena_format(arena, "%.*s", (int)(slash - info.dli_fname), info.dli_fname) : NULL;
}

static bool try_everywhere(search *s) {
  static const char *const names[] = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"};
  static const char *const wheel = "/lib/python3*/*-packages/nvidia/*/lib";
  const char *own = own_folder(s->arena);
  const char *home = getenv("HOME");
  const char *const places[][2] = {{getenv("CUDA_HOME"), "/lib*"},
                                   {"/usr/local/cuda", "/lib*"},
                                   {own, ""},
                                   {own, "/nvidia/*/lib"},
                                   {own, "/../nvidia/*/lib"},
                                   {own, "/../../nvidia/*/lib"},  // from ingotrt/lib in the wheel
                                   {getenv("VIRTUAL_ENV"), wheel},
                                   {getenv("CONDA_PREFIX"), wheel},
                                   {home ? ing_arena_format(s->arena, "%s/.local", home) : NULL, wheel},
                                   {"/usr/local", wheel}};
  for (int n = 0; n < ING_COUNT_OF(names); n++) {
    bool found = try_library(s, names[n]);
    for (int i = 0; !found && i < ING_COUNT_OF(places); i++) {
      found = try_folders(s, places[i][0], places[i][1], names[n]);
    }
    if (found) {
      return true;
    }
  }
  return false;
}

static void choose_options(ing_arena *arena, ing_nvrtc *nvrtc, int sm) {
  int major = 0;
  int minor = 0;
  nvrtc->version(&major, &minor);
  const char **option = nvrtc->options;
  *option++ = ing_arena_format(arena, "--gpu-architecture=sm_%d%s", sm, sm == 90 ? "a" : "");
  *option++ = "--std=c++17";
  *option++ = "--device-as-default-execution-space";
  *option++ = "--disable-warnings";
  if (major >= 13) {
    *option++ = "--minimal";
    *option++ = "--no-cache";  // Ingot has its own, so the driver's would only cost time
  }
  nvrtc->option_count = (int)(option - nvrtc->options);
}

const ing_nvrtc *ing_open_nvrtc(ing_arena *arena, int sm, int driver_version) {
  ing_nvrtc *nvrtc = ING_NEW(arena, ing_nvrtc, 1);
  search s = {arena, sm, driver_version, nvrtc, ""};
  const char *named = getenv("INGOT_NVRTC");
  if (named ? !try_file(&s, named) : !try_everywhere(&s)) {
    const ing_status status =
        ing_error(ING_DEVICE_ERROR, "building for sm_%d needs NVRTC, and no usable copy was found%s%s%s", sm,
                  named ? " at INGOT_NVRTC=" : "", named ? named : "", s.refusal);
    ing_raise(arena, ing_with_remedy(status,
                                     "install the CUDA toolkit or run 'pip install nvidia-cuda-nvrtc%s'; if it is "
                                     "installed, set INGOT_NVRTC to the path of libnvrtc.so",
                                     driver_version && driver_version < 13000 ? "-cu12" : ""));
  }
  choose_options(arena, nvrtc, sm);
  nvrtc->header_names = ING_NEW(arena, const char *, ing_kernel_header_count);
  nvrtc->header_texts = ING_NEW(arena, const char *, ing_kernel_header_count);
  for (int i = 0; i < ing_kernel_header_count; i++) {
    nvrtc->header_names[i] = ing_kernel_headers[i].name;
    nvrtc->header_texts[i] = ing_kernel_headers[i].text;
  }
  return nvrtc;
}

static ing_status compiler_error(const ing_nvrtc *nvrtc, void *program, int result) {
  size_t size = 0;
  nvrtc->log_size(program, &size);
  char *log = ing_calloc(size + 1, 1);
  if (!log) {
    return ing_out_of_memory();
  }
  nvrtc->log(program, log);
  const ing_status status = ing_error(ING_INTERNAL, "NVRTC failed (code %d): %.3000s", result, log);
  ing_free(log);
  return status;
}

static ing_status take_cubin(const ing_nvrtc *nvrtc, void *program, char **out_cubin, size_t *out_size) {
  nvrtc->cubin_size(program, out_size);
  *out_cubin = ing_calloc(*out_size + 1, 1);
  if (!*out_cubin) {
    return ing_out_of_memory();
  }
  nvrtc->cubin(program, *out_cubin);
  return ING_OK;
}

ing_status ing_nvrtc_compile(const ing_nvrtc *nvrtc, const char *source, char **out_cubin, size_t *out_size) {
  void *program = NULL;
  if (nvrtc->create(&program, source, "kernel.cu", ing_kernel_header_count, nvrtc->header_texts, nvrtc->header_names)) {
    return ing_out_of_memory();
  }

  const int result = nvrtc->compile(program, nvrtc->option_count, nvrtc->options);
  const ing_status status =
      result == 0 ? take_cubin(nvrtc, program, out_cubin, out_size) : compiler_error(nvrtc, program, result);
  nvrtc->destroy(&program);
  return status;
}
