// Loads a model's file, and the external data beside it.
//
// Files are copied into memory rather than mapped, so that overwriting one cannot disturb a model that is in use.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "onnx/model.h"

static ing_status read_error(const char *path, const char *cause) {
  return ing_with_remedy(ing_error(ING_FILE_ERROR, "cannot read '%s': %s", path, cause),
                         "check the path and the file's permissions");
}

static ing_status read_all(int file, const char *path, char **out_data, size_t *out_size) {
  struct stat info;
  if (fstat(file, &info) != 0 || !S_ISREG(info.st_mode)) {
    return read_error(path, "it is a folder or a special file");
  }
  *out_data = ing_aligned_alloc((size_t)info.st_size + 1);
  if (!*out_data) {
    return ing_out_of_memory();
  }
  while (*out_size < (size_t)info.st_size) {
    const ssize_t count = read(file, *out_data + *out_size, (size_t)info.st_size - *out_size);
    if (count > 0) {
      *out_size += (size_t)count;
    } else if (count == 0 || errno != EINTR) {
      return read_error(path, count == 0 ? "it shrank while being read" : strerror(errno));
    }
  }
  return ING_OK;
}

ing_onnx_bytes ing_onnx_load_file(ing_arena *arena, const char *path) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) {
    ing_raise(arena, read_error(path, strerror(errno)));
  }
  char *data = NULL;
  size_t size = 0;
  ing_status status = read_all(file, path, &data, &size);
  close(file);
  if (status) {
    ing_free(data);
    ing_raise(arena, status);
  }
  ing_arena_defer(arena, ing_free, data);
  return (ing_onnx_bytes){data, size};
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
  if (!folder) {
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
  if (!resolved && job->location[0] != '/') {
    ing_raise(arena, ing_with_remedy(read_error(path, strerror(errno)),
                                     "the model keeps its weights in that file; put it beside the model"));
  }
  if (job->location[0] == '/' ||
      !(lies_beside(arena, resolved, job->model_path) || lies_beside(arena, resolved, model_target))) {
    ing_status status = ing_error(ING_INVALID_MODEL, "'%s' lies outside the model's folder", job->location);
    ing_raise(arena, ing_with_remedy(status, "keep external data in the model's folder, under a relative name"));
  }
  job->bytes = ing_onnx_load_file(arena, resolved);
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
