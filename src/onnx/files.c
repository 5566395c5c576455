// Loads the external data beside a model's file, and refuses locations that lead out of its folder.
//
// Files are copied into memory rather than mapped, so that overwriting one cannot disturb a model that is in use.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "onnx/model.h"

static ing_onnx_bytes load_file(ing_arena *arena, const char *path) {
  const ing_file file = ing_arena_read_file(arena, path);
  return (ing_onnx_bytes){file.bytes, file.size};
}

typedef struct beside {
  ing_arena *arena;
  const char *model_path;
  const char *location;
  ing_onnx_bytes bytes;
} beside;

static const char *resolve(ing_arena *arena, const char *path) {
  char *resolved = realpath(path, NULL);
  if (resolved) {
    ing_arena_defer(arena, free, resolved);
  }
  return resolved;
}

// With a slash at its end.
static const char *folder_of(ing_arena *arena, const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? ing_arena_format(arena, "%.*s", (int)(slash - path + 1), path) : "./";
}

static bool lies_beside(ing_arena *arena, const char *resolved, const char *model_path) {
  const char *folder = model_path ? resolve(arena, folder_of(arena, model_path)) : NULL;
  if (!folder || !resolved) {
    return false;
  }
  const size_t length = strlen(folder);
  return strncmp(resolved, folder, length) == 0 && (length == 1 || resolved[length] == '/');
}

static void load_beside(void *state) {
  beside *job = state;
  ing_arena *arena = job->arena;
  const char *model_target = resolve(arena, job->model_path);
  const char *path = ing_arena_format(arena, "%s%s", folder_of(arena, job->model_path), job->location);
  const char *resolved = resolve(arena, path);
  if (!resolved && model_target) {
    resolved = resolve(arena, ing_arena_format(arena, "%s%s", folder_of(arena, model_target), job->location));
  }
  // The same answer whether or not a file exists outside the folder, so that a model cannot ask.
  if (!resolved && job->location[0] != '/' && !strstr(job->location, "../")) {
    ing_status status = ing_error(ING_FILE_ERROR, "cannot read '%s': %s", path, strerror(errno));
    ing_raise(arena, ing_with_remedy(status, "the model keeps its weights in that file: put it beside the model"));
  }
  if (job->location[0] == '/' ||
      !(lies_beside(arena, resolved, job->model_path) || lies_beside(arena, resolved, model_target))) {
    ing_status status = ing_error(ING_INVALID_MODEL, "'%s' lies outside the model's folder", job->location);
    ing_raise(arena, ing_with_remedy(status, "keep external data in the model's folder, under a relative name"));
  }
  struct stat info;
  if (stat(resolved, &info) != 0 || !S_ISREG(info.st_mode)) {  // reading a pipe could take forever
    ing_raise(arena, ing_error(ING_FILE_ERROR, "'%s' is not a regular file", path));
  }
  job->bytes = load_file(arena, resolved);
}

static ing_status open_beside(void *user, const char *location, ing_onnx_bytes *out_bytes) {
  beside *job = user;
  job->location = location;
  ING_TRY(ing_catch(job->arena, load_beside, job));
  *out_bytes = job->bytes;
  return ING_OK;
}

ing_onnx_external ing_onnx_external_beside(ing_arena *arena, const char *model_path) {
  const beside job = {.arena = arena, .model_path = ing_arena_format(arena, "%s", model_path)};
  return (ing_onnx_external){open_beside, ing_arena_copy(arena, &job, 1, sizeof job)};
}
