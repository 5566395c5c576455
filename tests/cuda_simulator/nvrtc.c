// A stand-in for NVRTC, which has the host's C++ compiler make a shared library of the kernel.
#include "cuda/nvrtc.h"

#include <fcntl.h>
#include <ftw.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "controls.h"

#define DECLARE(member, symbol, parameters) int symbol parameters;
ING_NVRTC_FUNCTIONS(DECLARE)
#define UNUSED __attribute__((unused))

enum { PATH_BYTES = 256 };

// A program is the name of a temporary folder.
static const char *path_in(const char *folder, const char *name, char path[PATH_BYTES]) {
  snprintf(path, PATH_BYTES, "%s/%s", folder, name);
  return path;
}

static int write_file(const char *folder, const char *name, const char *text, const char *ending) {
  char path[PATH_BYTES];
  FILE *file = fopen(path_in(folder, name, path), "w");
  return !file || fprintf(file, "%s%s", text, ending) < 0 || fclose(file) != 0;
}

static size_t file_size(const char *folder, const char *name) {
  char path[PATH_BYTES];
  struct stat info;
  return !is_hollow() && stat(path_in(folder, name, path), &info) == 0 ? (size_t)info.st_size : 0;
}

static int read_file(const char *folder, const char *name, char *out) {
  char path[PATH_BYTES];
  const size_t size = file_size(folder, name);
  if (!size) return 0;
  const int file = open(path_in(folder, name, path), O_RDONLY);
  const int failed = file < 0 || read(file, out, size) != (ssize_t)size;
  close(file);
  return failed;
}

int nvrtcVersion(int *major, int *minor) {
  *major = 13;
  *minor = 0;
  return 0;
}

int nvrtcGetNumSupportedArchs(int *count) {
  *count = 1;
  return 0;
}

int nvrtcGetSupportedArchs(int *archs) {
  archs[0] = 90;
  return 0;
}

int nvrtcCreateProgram(void **out, const char *source, UNUSED const char *name, int count, const char *const *texts,
                       const char *const *names) {
  char *folder = *out = strdup("/tmp/ingot-nvrtc-XXXXXX");
  if (is_hollow()) return 0;
  int failed = !mkdtemp(folder) || write_file(folder, "kernel.cc", source, "\nSIMULATED_ENTRY\n");
  for (int i = 0; i < count && !failed; i++) {
    const char *text = strcmp(names[i], "machine.cuh") == 0 ? "#include \"machine.hpp\""
                       : strcmp(names[i], "ptx.cuh") == 0   ? "#include \"ptx.hpp\""
                                                            : texts[i];
    failed = write_file(folder, names[i], text, "\n");
  }
  return failed;
}

static int remove_entry(const char *path, UNUSED const struct stat *info, UNUSED int kind, UNUSED struct FTW *walk) {
  return remove(path);
}

int nvrtcDestroyProgram(void **program) {
  if (!is_hollow()) nftw(*program, remove_entry, 4, FTW_DEPTH);
  free(*program);
  return 0;
}

int nvrtcCompileProgram(void *program, UNUSED int count, UNUSED const char *const *options) {
  if (is_hollow()) return 0;
  // A vector access that is not aligned traps, as it does on a GPU.
  char *arguments[] = {"c++",
                       "-std=c++17",
                       "-w",
                       "-shared",
                       "-nostdlib",
                       "-fPIC",
                       "-fno-exceptions",
                       "-fwrapv",
                       "-fno-strict-aliasing",
                       "-fvisibility=hidden",
                       "-fsanitize=alignment,bounds",
                       "-fsanitize-undefined-trap-on-error",
                       "-I.",
                       "-I",
                       SIMULATOR_FOLDER,
                       "-include",
                       "builtins.hpp",
                       "kernel.cc",
                       "-o",
                       "kernel.so",
                       "-lm",
                       NULL};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, program);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log", O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  int status = posix_spawnp(&child, arguments[0], &actions, NULL, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  return status != 0 || waitpid(child, &status, 0) != child || status != 0;
}

int nvrtcGetProgramLogSize(void *program, size_t *out) {
  *out = file_size(program, "log") + 1;
  return 0;
}

int nvrtcGetProgramLog(void *program, char *out) { return read_file(program, "log", out); }

int nvrtcGetCUBINSize(void *program, size_t *out) {
  *out = sizeof(size_t) + file_size(program, "kernel.so");
  return 0;
}

int nvrtcGetCUBIN(void *program, char *out) {
  const size_t size = file_size(program, "kernel.so");
  memcpy(out, &size, sizeof(size));
  return read_file(program, "kernel.so", out + sizeof(size));
}
