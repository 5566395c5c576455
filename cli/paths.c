// Questions about files and their names.
#include "paths.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

bool has_suffix(const char *text, const char *suffix) {
  return strlen(text) >= strlen(suffix) && strcasecmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

const char *as_file_name(const char *name) {
  char *safe = FORMAT("%.180s", name);
  for (char *at = safe; *at; at++) {
    if (!isalnum((unsigned char)*at) && !strchr("._-,", *at)) *at = '_';
  }
  return safe;
}

bool is_folder(const char *path) {
  struct stat info;
  return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

void require_other_file(const char *input, const char *output) {
  struct stat a, b;
  if (!input || !output || stat(input, &a) != 0 || stat(output, &b) != 0 || !(S_ISREG(a.st_mode) || S_ISDIR(a.st_mode)))
    return;
  if (a.st_dev == b.st_dev && a.st_ino == b.st_ino)
    fail("choose another name for it", "'%s' is an input, and would be overwritten", output);
}

const char *find_numbered_file(const char *folder, const char *stem, int index) {
  const char *npy = FORMAT("%s/%s_%d.npy", folder, stem, index);
  const char *pb = FORMAT("%s/%s_%d.pb", folder, stem, index);
  return access(npy, F_OK) == 0 ? npy : access(pb, F_OK) == 0 ? pb : NULL;
}

void write_text_file(const char *path, const ing_text *text) {
  check_status(ing_file_write(path, ing_text_string(text), text->length));
}

// One spelling for all the names of a file, which need not exist yet.
static const char *canonical_path(const char *path) {
  char resolved[PATH_MAX];
  if (realpath(path, resolved)) return FORMAT("%s", resolved);
  const char *slash = strrchr(path, '/');
  const char *name = slash ? slash + 1 : path;
  return realpath(FORMAT("%.*s.", (int)(name - path), path), resolved) ? FORMAT("%s/%s", resolved, name) : path;
}

void require_separate_files(const char *first, const char *second) {
  struct stat info;
  if (!first || (stat(first, &info) == 0 && !S_ISREG(info.st_mode))) return;  // such as /dev/stdout
  if (strcmp(canonical_path(first), canonical_path(second)) == 0)
    fail("give each its own name", "two flags would write to '%s'", second);
}

void require_writable(const char *path) {
  struct stat info;
  if (!path || (stat(path, &info) == 0 && S_ISFIFO(info.st_mode))) return;  // opening it would end the reader's input
  ing_file_writer *writer = NULL;
  check_status(ing_file_writer_open(path, &writer));
  ing_file_writer_discard(writer);
}
