// Finds NVRTC, and compiles a kernel's source with it.
#include "cuda/nvrtc.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

#include "base/memory.h"
#include "cuda/libraries.h"

struct ing_nvrtc {
#define ING_DECLARE(member, symbol, parameters) int(*member) parameters;
  ING_NVRTC_FUNCTIONS(ING_DECLARE)
#undef ING_DECLARE
  const char *path;
  int sm;
  const char *options[6];
  int option_count;
  const char **header_names, **header_texts;
};

static const ing_entry_point entry_points[] = {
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
  const bool complete = !ing_load_entry_points(library, entry_points, ING_COUNT_OF(entry_points), s->nvrtc);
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
  s->nvrtc->path = path;
  return !problem;
}

// NVRTC opens its second library by name, which only works outside the loader's path if that is open already.
static bool try_file(void *state, const char *path) {
  search *s = state;
  const char *slash = strrchr(path, '/');
  if (slash) {
    const char *pattern = ing_arena_format(s->arena, "%.*s/libnvrtc-builtins.so.*.*", (int)(slash - path), path);
    const glob_t *builtins = ing_match_paths(s->arena, pattern);
    for (size_t i = 0; i < builtins->gl_pathc; i++) {
      dlopen(builtins->gl_pathv[i], RTLD_LAZY | RTLD_LOCAL);
    }
  }
  return try_library(s, path);
}

static bool try_everywhere(search *s) {
  static const char *const names[] = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"};
  for (int n = 0; n < ING_COUNT_OF(names); n++) {
    if (ing_find_library(s->arena, names[n], try_file, s)) {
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

const ing_nvrtc *ing_open_nvrtc(ing_arena *arena, const char *named, int sm, int driver_version) {
  ing_nvrtc *nvrtc = ING_NEW(arena, ing_nvrtc, 1);
  search s = {arena, sm, driver_version, nvrtc, ""};

  if (named ? !try_file(&s, named) : !try_everywhere(&s)) {
    const ing_status status =
        ing_error(ING_DEVICE_ERROR, "building for sm_%d needs NVRTC, and no usable copy was found%s%s%s", sm,
                  named ? " at INGOT_NVRTC=" : "", named ? named : "", s.refusal);
    ing_raise(arena, ing_with_remedy(status,
                                     "install the CUDA toolkit or run 'pip install nvidia-cuda-nvrtc%s'; if it is "
                                     "installed, set INGOT_NVRTC to the path of libnvrtc.so",
                                     driver_version && driver_version < 13000 ? "-cu12" : ""));
  }
  Dl_info found;
  void *function = NULL;
  memcpy((void *)&function, (const void *)&nvrtc->version, sizeof(function));
  nvrtc->path = ing_arena_format(arena, "%s", dladdr(function, &found) ? found.dli_fname : nvrtc->path);
  nvrtc->sm = sm;
  choose_options(arena, nvrtc, sm);
  nvrtc->header_names = ING_NEW(arena, const char *, ing_kernel_header_count);
  nvrtc->header_texts = ING_NEW(arena, const char *, ing_kernel_header_count);
  for (int i = 0; i < ing_kernel_header_count; i++) {
    nvrtc->header_names[i] = ing_kernel_headers[i].name;
    nvrtc->header_texts[i] = ing_kernel_headers[i].text;
  }
  return nvrtc;
}

const char *ing_nvrtc_path(const ing_nvrtc *nvrtc) { return nvrtc->path; }
int ing_nvrtc_sm(const ing_nvrtc *nvrtc) { return nvrtc->sm; }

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
