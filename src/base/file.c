// Mapping, reading and safely replacing files.
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/parallel.h"

#define PIECE_BYTES ((size_t)2 << 20)

static ing_status file_error(const char *verb, const char *path, int code) {
  char buffer[128];
  ing_status status =
      ing_error(ING_FILE_ERROR, "cannot %s '%s': %s", verb, path, strerror_r(code, buffer, sizeof buffer));
  switch (code) {
    case ENOENT:
    case ENOTDIR: return ing_with_remedy(status, "check the path; a relative one starts at the current folder");
    case EISDIR: return ing_with_remedy(status, "name a file, not a folder");
    case EACCES:
    case EROFS: return ing_with_remedy(status, "check the permissions of the file and its folder");
    case ENOSPC:
    case EDQUOT: return ing_with_remedy(status, "free some space, or choose another disk");
    default: return status;
  }
}

ing_status ing_reader_copy(const ing_reader *reader, void *to, uint64_t offset, size_t size) {
  if (reader->bytes && size) memcpy(to, (const char *)reader->bytes + offset, size);
  for (size_t done = 0; !reader->bytes && done < size;) {
    const ssize_t got = pread(reader->descriptor, (char *)to + done, size - done, (off_t)(offset + done));
    if (got < 0 && errno != EINTR) return file_error("read", reader->path, errno);
    if (got == 0) memset((char *)to + done, 0, size - done);
    if (got >= 0) done = got ? done + (size_t)got : size;
  }
  return ING_OK;
}

typedef struct range_copy {
  const ing_reader *reader;
  char *to;
  uint64_t offset;
  size_t size;
} range_copy;

static ing_status copy_piece(void *state, int index) {
  const range_copy *job = state;
  const size_t start = index * PIECE_BYTES, size = job->size - start < PIECE_BYTES ? job->size - start : PIECE_BYTES;
  return ing_reader_copy(job->reader, job->to + start, job->offset + start, size);
}

// Reading a cached file is mostly page faults, which cores can share.
ing_status ing_reader_copy_on_all_cores(const ing_reader *reader, void *to, uint64_t offset, size_t size) {
  const size_t count = (size + PIECE_BYTES - 1) / PIECE_BYTES;
  if (count < 3 || count > INT_MAX) return ing_reader_copy(reader, to, offset, size);
  return ing_parallel_for(0, (int)count, copy_piece, &(range_copy){reader, to, offset, size});
}

// Returns the bytes read: none of a small file, or after any trouble.
static size_t read_in_pieces(const ing_reader *reader, void *bytes) {
  if (reader->size <= 2 * PIECE_BYTES) return 0;
  ing_status status = ing_reader_copy_on_all_cores(reader, bytes, 0, reader->size);
  const bool is_whole = !status && lseek(reader->descriptor, 0, SEEK_END) == (off_t)reader->size;
  ing_status_free(status);
  if (!is_whole) lseek(reader->descriptor, 0, SEEK_SET);
  return is_whole ? reader->size : 0;
}

static ing_status read_all(int descriptor, const char *path, size_t expected, ing_file *file) {
  size_t capacity = 0;
  for (;;) {
    if (file->size + 1 >= capacity) {
      capacity = capacity ? 2 * capacity : expected + 4096;
      void *larger = ing_aligned_alloc(capacity);
      if (!larger) return ing_out_of_memory();
      if (file->size) memcpy(larger, file->bytes, file->size);
      if (!file->bytes) file->size = read_in_pieces(&(ing_reader){path, descriptor, NULL, expected}, larger);
      ing_free((void *)file->bytes);
      file->bytes = larger;
    }
    char *end = (char *)file->bytes + file->size;
    const ssize_t got = read(descriptor, end, capacity - 1 - file->size);
    if (got == 0) {
      *end = '\0';
      return ING_OK;
    }
    if (got < 0 && errno != EINTR) return file_error("read", path, errno);
    if (got > 0) file->size += (size_t)got;
  }
}

static ing_status load(const char *path, bool may_map, ing_file *out_file) {
  *out_file = (ing_file){0};
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return file_error("open", path, errno);
  struct stat info = {0};
  const size_t size = fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode) ? (size_t)info.st_size : 0;
  void *mapping = may_map && size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
  ing_status status = ING_OK;
  if (mapping != MAP_FAILED) {
    *out_file = (ing_file){.bytes = mapping, .size = size, .mapped = size};
  } else if (S_ISCHR(info.st_mode) || S_ISBLK(info.st_mode)) {
    status = ing_error(ING_FILE_ERROR, "cannot read '%s': it is a device, not a file", path);
  } else {
    status = read_all(descriptor, path, size, out_file);
  }
  close(descriptor);
  if (status) ing_file_close(out_file);
  return status;
}

ing_status ing_file_map(const char *path, ing_file *out_file) { return load(path, true, out_file); }
ing_status ing_file_read(const char *path, ing_file *out_file) { return load(path, false, out_file); }

void ing_file_close(ing_file *file) {
  if (file->mapped) {
    munmap((void *)file->bytes, file->mapped);
  } else {
    ing_free((void *)file->bytes);
  }
  *file = (ing_file){0};
}

static void close_deferred(void *file) { ing_file_close(file); }

static ing_file load_in_arena(ing_arena *arena, const char *path, bool may_map) {
  ing_file *file = ING_NEW(arena, ing_file, 1);
  ing_arena_defer(arena, close_deferred, file);
  ing_raise_if(arena, load(path, may_map, file));
  return *file;
}

ing_file ing_arena_map_file(ing_arena *arena, const char *path) { return load_in_arena(arena, path, true); }
ing_file ing_arena_read_file(ing_arena *arena, const char *path) { return load_in_arena(arena, path, false); }

static void close_reader(void *reader) { close(((ing_reader *)reader)->descriptor); }

const ing_reader *ing_reader_open(ing_arena *arena, const char *path) {
  ing_reader *reader = ING_NEW(arena, ing_reader, 1);
  reader->path = ing_arena_format(arena, "%s", path);
  struct stat info;
  if (stat(path, &info) != 0 || !S_ISREG(info.st_mode)) {
    const ing_file file = ing_arena_read_file(arena, path);
    *reader = (ing_reader){reader->path, -1, file.bytes, file.size};
    return reader;
  }
  reader->descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (reader->descriptor < 0) ing_raise(arena, file_error("open", path, errno));
  ing_arena_defer(arena, close_reader, reader);
  if (fstat(reader->descriptor, &info) != 0) ing_raise(arena, file_error("read", path, errno));
  reader->size = (size_t)info.st_size;
  reader->modified = info.st_mtim;
  return reader;
}

bool ing_reader_was_rewritten(const ing_reader *reader) {
  struct stat now;
  return !reader->bytes && fstat(reader->descriptor, &now) == 0 &&
         ((size_t)now.st_size != reader->size || now.st_mtim.tv_sec != reader->modified.tv_sec ||
          now.st_mtim.tv_nsec != reader->modified.tv_nsec);
}

struct ing_file_writer {
  FILE *stream;
  char *buffer;
  int error;  // the first errno
  char path[PATH_MAX];
  char temporary[PATH_MAX + 64];  // "" when the path is written directly, or the file has no name yet
  bool is_unnamed, is_for_cache;
};

static int folder_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (int)(slash + 1 - path) : 0;
}

// Gives a name beside the path to the writer's file, or to a new one if it has none yet. Returns its descriptor, or -1.
static int name_temporary(ing_file_writer *writer) {
  const int unnamed = writer->stream ? fileno(writer->stream) : -1;
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", unnamed);
  for (unsigned attempt = 0;; attempt++) {
    snprintf(writer->temporary, sizeof writer->temporary, "%.*s" ING_TEMPORARY_PREFIX "%d-%u.tmp",
             folder_length(writer->path), writer->path, getpid(), attempt);
    const int result = unnamed < 0 ? open(writer->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)
                                   : linkat(AT_FDCWD, link, AT_FDCWD, writer->temporary, AT_SYMLINK_FOLLOW);
    if (result >= 0) return unnamed < 0 ? result : unnamed;
    *writer->temporary = '\0';
    if (errno != EEXIST) return -1;
  }
}

static int open_folder(const ing_file_writer *writer, int flags) {
  char folder[PATH_MAX + 1];
  snprintf(folder, sizeof folder, "%.*s.", folder_length(writer->path), writer->path);
  return open(folder, flags | O_CLOEXEC, 0666);
}

// Where the file system allows it, the file has no name until it is whole, so a process that is killed leaves nothing.
static FILE *open_temporary(ing_file_writer *writer) {
  int descriptor = access("/proc/self/fd", X_OK) == 0 ? open_folder(writer, O_TMPFILE | O_WRONLY) : -1;
  writer->is_unnamed = descriptor >= 0;
  if (descriptor < 0) descriptor = name_temporary(writer);
  FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
  if (descriptor >= 0 && !stream) close(descriptor);
  return stream;
}

ing_status ing_file_writer_open(const char *path, ing_file_writer **out_writer) {
  *out_writer = NULL;
  if (!*path || strlen(path) >= PATH_MAX) return file_error("write", path, *path ? ENAMETOOLONG : ENOENT);
  ing_file_writer *writer = ing_calloc(1, sizeof *writer);
  if (writer) writer->buffer = ing_realloc(NULL, PIECE_BYTES, 1);
  if (!writer || !writer->buffer) {
    ing_free(writer);
    return ing_out_of_memory();
  }
  struct stat info;
  const bool exists = stat(path, &info) == 0;
  const bool replaces = exists && S_ISREG(info.st_mode);
  if (!replaces || !realpath(path, writer->path)) snprintf(writer->path, sizeof writer->path, "%s", path);
  if (!replaces || access(path, W_OK) == 0) {
    writer->stream = exists && !replaces ? fopen(path, "wbe") : open_temporary(writer);
  }
  if (!writer->stream) {
    ing_status status = file_error("write", path, errno);
    ing_file_writer_discard(writer);
    return status;
  }
  // Writes that are large and aligned let the system cache the file in huge pages, which is faster to write and to
  // read.
  setvbuf(writer->stream, writer->buffer, _IOFBF, PIECE_BYTES);
  if (replaces) fchmod(fileno(writer->stream), info.st_mode & 0777);
  *out_writer = writer;
  return ING_OK;
}

void ing_file_writer_add(ing_file_writer *writer, const void *bytes, size_t size) {
  if (!writer->error && size && fwrite(bytes, 1, size, writer->stream) != size) writer->error = errno;
}

void ing_file_writer_for_cache(ing_file_writer *writer) {
  fchmod(fileno(writer->stream), S_IRUSR | S_IWUSR);
  writer->is_for_cache = true;
}

// Some file systems cannot flush, and say so with EINVAL.
static bool flush_to_disk(int descriptor) { return fsync(descriptor) == 0 || errno == EINVAL || errno == ENOSYS; }

// Until this is done, a power cut may bring the old file back. The new one is in place, so a failure is not reported.
static void flush_folder(const ing_file_writer *writer) {
  const int descriptor = open_folder(writer, O_RDONLY | O_DIRECTORY);
  if (descriptor < 0) return;
  flush_to_disk(descriptor);
  close(descriptor);
}

// The bytes reach the disk before the name does, or a power cut could leave an empty file in the old one's place.
ing_status ing_file_writer_commit(ing_file_writer *writer) {
  const bool is_durable = !writer->is_for_cache && (writer->is_unnamed || *writer->temporary);
  if (!writer->error && (fflush(writer->stream) != 0 || (is_durable && !flush_to_disk(fileno(writer->stream))) ||
                         (writer->is_unnamed && name_temporary(writer) < 0))) {
    writer->error = errno;
  }
  if (fclose(writer->stream) != 0 && !writer->error) writer->error = errno;
  writer->stream = NULL;
  if (!writer->error && *writer->temporary && rename(writer->temporary, writer->path) != 0) writer->error = errno;
  if (!writer->error && is_durable) flush_folder(writer);
  ing_status status = writer->error ? file_error("write", writer->path, writer->error) : ING_OK;
  if (!status) *writer->temporary = '\0';
  ing_file_writer_discard(writer);
  return status;
}

void ing_file_writer_discard(ing_file_writer *writer) {
  if (!writer) return;
  if (writer->stream) fclose(writer->stream);
  if (*writer->temporary) unlink(writer->temporary);
  ing_free(writer->buffer);
  ing_free(writer);
}

ing_status ing_file_write(const char *path, const void *bytes, size_t size) {
  ing_file_writer *writer = NULL;
  ing_status status = ing_file_writer_open(path, &writer);
  if (!writer) return status;
  ing_file_writer_add(writer, bytes, size);
  return ing_file_writer_commit(writer);
}

ing_status ing_make_folder(const char *path) {
  char *prefix = ing_heap_format("%s/", path);
  if (!prefix) return ing_out_of_memory();
  int error = ENOENT;
  for (char *slash = strchr(prefix + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    error = mkdir(prefix, 0777) == 0 ? 0 : errno;
    *slash = '/';
  }
  ing_free(prefix);
  struct stat info;
  return stat(path, &info) == 0 && S_ISDIR(info.st_mode) ? ING_OK : file_error("create the folder", path, error);
}
