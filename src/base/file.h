// Whole files: reading one into memory, and replacing one so that a failure leaves the old contents.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "base/arena.h"

typedef struct ing_file {
  const void *bytes;  // read-only, 64-byte aligned; not NULL, even for an empty file
  size_t size;
  size_t mapped;  // the length of the mapping; 0 if the bytes are on the heap
} ing_file;

// Maps the file, so only the pages that are used get read; reads it if it cannot be mapped (a pipe). A mapping
// outlives a rename over the file, but not a rewrite in place: use ing_file_read for bytes that must stay as they are.
ing_status ing_file_map(const char *path, ing_file *out_file);
// Copies the file into memory, followed by a zero byte that `size` does not count.
ing_status ing_file_read(const char *path, ing_file *out_file);
void ing_file_close(ing_file *file);  // takes {0}, and leaves {0}

// As above, but these raise, and the arena closes the file.
ing_file ing_arena_map_file(ing_arena *arena, const char *path);
ing_file ing_arena_read_file(ing_arena *arena, const char *path);

// Bytes to read from at any offset: those of a regular file, or of memory.
typedef struct ing_reader {
  const char *path;   // NULL for memory
  int descriptor;     // of a regular file
  const void *bytes;  // NULL for a regular file
  size_t size;
  struct timespec modified;  // of a regular file, when it was opened
} ing_reader;

// The arena owns the reader. What is not a regular file (a pipe) is read into memory. Raises.
const ing_reader *ing_reader_open(ing_arena *arena, const char *path);
bool ing_reader_was_rewritten(const ing_reader *reader);  // as far as its size and time show
// The range lies within the reader's size. What a file has lost since it was opened is given as zeros.
ing_status ing_reader_copy(const ing_reader *reader, void *to, uint64_t offset, size_t size);
ing_status ing_reader_copy_on_all_cores(const ing_reader *reader, void *to, uint64_t offset, size_t size);

// Writes to a temporary file beside `path`, flushes it to the disk, and renames it at the end. A link is followed, and
// an existing file keeps its permissions. What is not a regular file (/dev/null, a pipe) is written directly.
typedef struct ing_file_writer ing_file_writer;
#define ING_TEMPORARY_PREFIX ".ingot-"

ing_status ing_file_writer_open(const char *path, ing_file_writer **out_writer);
void ing_file_writer_add(ing_file_writer *writer, const void *bytes, size_t size);  // commit reports any failure
// For a file of a cache: only its owner may read it, and it is not flushed, so a power cut may leave it damaged.
void ing_file_writer_for_cache(ing_file_writer *writer);
ing_status ing_file_writer_commit(ing_file_writer *writer);  // frees the writer
void ing_file_writer_discard(ing_file_writer *writer);       // takes NULL

ing_status ing_file_write(const char *path, const void *bytes, size_t size);

// Creates the folder and its missing parents.
ing_status ing_make_folder(const char *path);
