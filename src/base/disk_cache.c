// The disk cache. A file is a header with a checksum, then the blob; its name comes from the key and the release.
#include "base/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

#define SUFFIX ".ingot-blob"
enum { NAME_LENGTH = 32 + sizeof SUFFIX - 1 };

typedef struct header {
  ing_key checksum;  // of the file's name and the blob
  char padding[48];  // keeps the blob aligned
} header;

static char *choose_folder(void) {
  const char *own = secure_getenv("INGOT_CACHE_DIR");
  if (own) return *own ? ing_heap_format("%s", own) : NULL;
  const char *xdg = secure_getenv("XDG_CACHE_HOME");
  if (xdg && *xdg == '/') return ing_heap_format("%s/ingot", xdg);
  const char *home = secure_getenv("HOME");
  return home && *home == '/' ? ing_heap_format("%s/.cache/ingot", home) : NULL;
}

// The cache holds code, so whoever can write to it could run code as this user.
static bool is_private(const struct stat *info) {
  return info->st_uid == geteuid() && !(info->st_mode & (S_IWGRP | S_IWOTH));
}

char *ing_disk_cache_folder(void) {
  char *folder = choose_folder();
  if (!folder) return NULL;
  struct stat info;
  if (stat(folder, &info) != 0) {
    ing_status_free(ing_make_folder(folder));
    chmod(folder, S_IRWXU);
  }
  if (stat(folder, &info) == 0 && S_ISDIR(info.st_mode) && is_private(&info)) return folder;
  ing_free(folder);
  return NULL;
}

static ing_key name_blob(const char *folder, ing_blob_kind kind, ing_key key, char path[static PATH_MAX]) {
  const int32_t kind_code = kind;
  key = ing_key_add(ing_key_add(key, &kind_code, sizeof kind_code), INGOT_BUILD_VERSION, sizeof INGOT_BUILD_VERSION);
  if (snprintf(path, PATH_MAX, "%s/%016" PRIx64 "%016" PRIx64 SUFFIX, folder, key.high, key.low) >= PATH_MAX) *path = 0;
  return key;
}

bool ing_disk_cache_read(const char *folder, ing_blob_kind kind, ing_key key, ing_file *out_file, ing_blob *out_blob) {
  char path[PATH_MAX];
  const ing_key name = name_blob(folder, kind, key, path);
  ing_status_free(ing_file_read(path, out_file));
  if (out_file->size >= sizeof(header)) {
    const header *stored = out_file->bytes;
    *out_blob = (ing_blob){stored + 1, out_file->size - sizeof(header)};
    const ing_key checksum = ing_key_add(name, out_blob->bytes, out_blob->size);
    if (checksum.low == stored->checksum.low && checksum.high == stored->checksum.high) {
      utimensat(AT_FDCWD, path, NULL, 0);
      return true;
    }
  }
  ing_file_close(out_file);
  return false;
}

void ing_disk_cache_write(const char *folder, ing_blob_kind kind, ing_key key, ing_blob blob) {
  char path[PATH_MAX];
  const header start = {.checksum = ing_key_add(name_blob(folder, kind, key, path), blob.bytes, blob.size)};
  ing_file_writer *writer = NULL;
  ing_status_free(ing_file_writer_open(path, &writer));
  if (!writer) return;
  ing_file_writer_for_cache(writer);
  ing_file_writer_add(writer, &start, sizeof start);
  ing_file_writer_add(writer, blob.bytes, blob.size);
  ing_status_free(ing_file_writer_commit(writer));
}

typedef struct listed_file {
  char name[NAME_LENGTH + 1];
  struct timespec used;
  size_t size;
} listed_file;

static int newest_first(const void *left, const void *right) {
  const struct timespec a = ((const listed_file *)left)->used, b = ((const listed_file *)right)->used;
  if (a.tv_sec != b.tv_sec) return a.tv_sec < b.tv_sec ? 1 : -1;
  return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

// What a killed process left half written counts as a blob that nobody uses, and so goes in its turn.
static bool is_own_name(const char *name) {
  const size_t length = strlen(name);
  if (length == NAME_LENGTH && strcmp(name + 32, SUFFIX) == 0) return true;
  return length <= NAME_LENGTH && fnmatch(ING_TEMPORARY_PREFIX "*.tmp", name, 0) == 0;
}

// Lists only the cache's own files: the folder may be one that the user keeps other things in.
static size_t list_blobs(DIR *folder, listed_file **files) {
  size_t count = 0, capacity = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) {
    struct stat info;
    if (!is_own_name(entry->d_name) || fstatat(dirfd(folder), entry->d_name, &info, 0) != 0) continue;
    if (count == capacity) {
      capacity = 2 * capacity + 256;
      listed_file *larger = ing_realloc(*files, capacity, sizeof *larger);
      if (!larger) break;
      *files = larger;
    }
    // Even the smallest file takes a block of the disk.
    (*files)[count] = (listed_file){.used = info.st_mtim, .size = ((size_t)info.st_size + 4095) / 4096 * 4096};
    memcpy((*files)[count++].name, entry->d_name, strlen(entry->d_name) + 1);
  }
  return count;
}

void ing_disk_cache_trim(const char *folder, size_t limit) {
  DIR *open_folder = opendir(folder);
  if (!open_folder) return;
  listed_file *files = NULL;
  const size_t count = list_blobs(open_folder, &files);
  if (count) qsort(files, count, sizeof *files, newest_first);
  size_t total = 0;
  for (size_t i = 0; i < count; i++) {
    total += files[i].size;
    if (total > limit) unlinkat(dirfd(open_folder), files[i].name, 0);
  }
  ing_free(files);
  closedir(open_folder);
}
