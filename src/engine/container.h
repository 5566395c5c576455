// The container that engines and timing caches are saved in: a header, a table of sections, then the sections.
// docs/engines.md gives the layout. These functions raise.
#pragma once

#include <pthread.h>

#include "base/store.h"

typedef struct ing_container_format {
  char magic[8];
  const char *noun;    // "engine"
  const char *remedy;  // for a damaged one
} ing_container_format;

typedef struct ing_section {
  uint64_t kind;
  ing_blob content;
} ing_section;

typedef ING_LIST(ing_section) ing_sections;

// Checks every checksum. The sections point into `bytes`.
ing_sections ing_container_read(ing_arena *arena, const ing_container_format *format, ing_blob bytes);

// The check of one section, which goes on while the reader starts on it. It begins as {0}.
typedef struct ing_section_check {
  ing_blob content;
  ing_key checksum;
  unsigned index;
  pthread_t thread;
  bool is_running, has_failed;
} ing_section_check;

// The same, but may leave one section of this kind to `check`. That is to be awaited even if this raises.
ing_sections ing_container_read_early(ing_arena *arena, const ing_container_format *format, ing_blob bytes,
                                      uint64_t kind, ing_section_check *check);
bool ing_await_check(ing_section_check *check);  // whether it passed. It never raises, and may be called again
void ing_require_check(ing_arena *arena, const ing_container_format *format, ing_section_check *check);

// Where a container goes: to `path`, or else to memory that the caller frees, or else to `buffer` if it fits there.
typedef struct ing_destination {
  const char *path;
  void **out_bytes;
  size_t *out_size;
  void *buffer;
  size_t capacity;
} ing_destination;

void ing_container_write(ing_arena *arena, const ing_container_format *format, const ing_sections *sections,
                         const ing_destination *destination);

ing_key ing_checksum(ing_arena *arena, ing_blob content);  // on all cores
