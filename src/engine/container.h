// The container that engines and timing caches are saved in: a header, a table of sections, then the sections.
// docs/engines.md gives the layout. These functions raise.
#pragma once

#include "base/pieces.h"

typedef struct ing_container_format {
  char magic[8];
  const char *noun;    // "engine"
  const char *remedy;  // for a damaged one
} ing_container_format;

typedef ing_piece ing_section;
typedef ing_pieces ing_sections;

// Checks the header and the table. The sections have sizes, but no addresses yet.
ing_sections ing_container_open(ing_arena *arena, const ing_container_format *format, const ing_reader *reader);
// Gives the sections their places in one block of the arena, each aligned to 64 bytes.
void ing_container_allocate(ing_arena *arena, ing_sections sections);
// Fills sections that have places from `reader`, unless that is NULL, and checks them. It does not raise.
ing_status ing_container_check(const ing_container_format *format, const ing_reader *reader, ing_sections sections);
// Opens a container that is in memory, and checks it all. The sections point into `bytes`.
ing_sections ing_container_read(ing_arena *arena, const ing_container_format *format, ing_blob bytes);

ing_status ing_container_damage(const ing_container_format *format, const char *cause, ...) ING_PRINTF(2, 3);

// Where a container goes: to `path`, or else to memory that the caller frees, or else to `buffer` if it fits there.
typedef struct ing_destination {
  const char *path;
  void **out_bytes;
  size_t *out_size;
  void *buffer;
  size_t capacity;
} ing_destination;

// Sets the sections' checksums, unless it only gives the size.
void ing_container_write(ing_arena *arena, const ing_container_format *format, const ing_sections *sections,
                         const ing_destination *destination);
