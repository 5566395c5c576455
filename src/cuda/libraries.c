// Searches for shared libraries, and looks up their functions.
#include "cuda/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

static const char wheel[] = "/lib/python3*/*-packages/nvidia/*/lib";

// A library's name may be relative to a folder that the process has left since. The loader knows its origin.
const char *ing_own_folder(ing_arena *arena) {
  Dl_info info;
  struct link_map *library = NULL;
  if (!dladdr1(wheel, &info, (void **)&library, RTLD_DL_LINKMAP) || !info.dli_fname) return NULL;
  char *origin = ING_NEW(arena, char, PATH_MAX);
  if (library->l_name[0] && dlinfo(library, RTLD_DI_ORIGIN, origin) == 0) return origin;
  const char *slash = strrchr(info.dli_fname, '/');  // of a program that has Ingot linked in
  return slash ? ing_arena_format(arena, "%.*s", (int)(slash - info.dli_fname), info.dli_fname) : NULL;
}

static void free_matches(void *matches) { globfree(matches); }

const glob_t *ing_match_paths(ing_arena *arena, const char *pattern) {
  glob_t *matches = ING_NEW(arena, glob_t, 1);
  const int result = glob(pattern, 0, NULL, matches);
  ing_arena_defer(arena, free_matches, matches);
  if (result == GLOB_NOSPACE) ing_raise(arena, ing_out_of_memory());
  return matches;
}

bool ing_find_library(ing_arena *arena, const char *name, bool (*take)(void *state, const char *path), void *state) {
  if (take(state, name)) return true;
  const char *own = ing_own_folder(arena);
  const char *home = getenv("HOME");
  const char *const places[][2] = {{getenv("CUDA_HOME"), "/lib*"},
                                   {"/usr/local/cuda", "/lib*"},
                                   {own, ""},
                                   {own, "/nvidia/*/lib"},
                                   {own, "/../nvidia/*/lib"},
                                   {own, "/../../nvidia/*/lib"},  // from ingotrt/lib in the wheel
                                   {getenv("VIRTUAL_ENV"), wheel},
                                   {getenv("CONDA_PREFIX"), wheel},
                                   {home ? ing_arena_format(arena, "%s/.local", home) : NULL, wheel},
                                   {"/usr/local", wheel}};
  for (int i = 0; i < ING_COUNT_OF(places); i++) {
    if (!places[i][0]) continue;
    const glob_t *found = ing_match_paths(arena, ing_arena_format(arena, "%s%s/%s", places[i][0], places[i][1], name));
    for (size_t f = 0; f < found->gl_pathc; f++) {
      if (take(state, found->gl_pathv[f])) return true;
    }
  }
  return false;
}
