// Reads and writes the container. Every byte of one is either checksummed or checked to be zero.
#include "engine/container.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are little-endian, and are read in place");

enum { VERSION = 1, ALIGNMENT = 64 };

typedef struct header {
  char magic[8];
  uint32_t version, section_count;
  uint64_t file_size;
  ing_key checksum;  // of the fields above and the table
} header;

typedef struct table_row {
  uint64_t kind, size;
  ing_key checksum;
} table_row;

static size_t padding_after(size_t offset) { return -offset % ALIGNMENT; }

static ing_key checksum_of_head(const header *head, const void *table) {
  return ing_key_add(ing_key_add((ing_key){0}, head, offsetof(header, checksum)), table,
                     head->section_count * sizeof(table_row));
}

ing_status ing_container_damage(const ing_container_format *format, const char *cause, ...) {
  va_list args;
  va_start(args, cause);
  ing_status status = ing_verror(ING_DAMAGED, cause, args);
  va_end(args);
  return ing_with_remedy(ing_with_context(status, "the %s is damaged", format->noun), "%s", format->remedy);
}

static bool starts_with(ing_blob bytes, const char *text, size_t size) {
  return bytes.size >= size && memcmp(bytes.bytes, text, size) == 0;
}

static _Noreturn void refuse_foreign(ing_arena *arena, const ing_container_format *format, ing_blob bytes) {
  const char *what = "it does not begin like one";
  if (bytes.size == 0) what = "it is empty";
  if (starts_with(bytes, "ftrt", 4) || starts_with(bytes, "ptrt", 4)) what = "it is a TensorRT plan";
  if (starts_with(bytes, "version https://git-lfs", 23))
    what = "it is a Git LFS pointer, which 'git lfs pull' replaces";
  if (starts_with(bytes, "\x08", 1)) what = "it looks like an ONNX model";
  ing_status status = ing_error(ING_DAMAGED, "this is not an Ingot %s: %s", format->noun, what);
  ing_raise(arena, ing_with_remedy(status, "%s", format->remedy));
}

static const table_row *read_table(ing_arena *arena, const ing_container_format *format, const ing_reader *reader,
                                   uint32_t *out_count) {
  header head;
  const ing_blob start = {&head, reader->size < sizeof head ? reader->size : sizeof head};
  ing_raise_if(arena, ing_reader_copy(reader, &head, 0, start.size));
  if (!starts_with(start, format->magic, sizeof format->magic)) refuse_foreign(arena, format, start);
  if (start.size < sizeof head)
    ing_raise(arena, ing_container_damage(format, "it is cut short at %zu bytes", start.size));
  const bool has_table = head.section_count <= (reader->size - sizeof head) / sizeof(table_row);
  table_row *table = ING_NEW(arena, table_row, has_table ? head.section_count : 0);
  if (has_table) ing_raise_if(arena, ing_reader_copy(reader, table, sizeof head, head.section_count * sizeof *table));
  if (has_table && !ing_keys_equal(head.checksum, checksum_of_head(&head, table))) {
    ing_raise(arena, ing_container_damage(format, "its header fails its checksum"));
  }
  if (head.file_size != reader->size || !has_table) {
    ing_raise(arena, ing_container_damage(format, "it %s %zu bytes, but its header says %" PRIu64,
                                          reader->size < head.file_size ? "is cut short at" : "has", reader->size,
                                          head.file_size));
  }
  if (head.version != VERSION) {
    ing_status status = ing_error(ING_UNSUPPORTED, "the %s has format version %" PRIu32 ", and this release reads %d",
                                  format->noun, head.version, VERSION);
    ing_raise(arena, ing_with_remedy(status, "update Ingot, or %s", format->remedy));
  }
  *out_count = head.section_count;
  return table;
}

static const char zeros[ALIGNMENT];

ing_sections ing_container_open(ing_arena *arena, const ing_container_format *format, const ing_reader *reader) {
  uint32_t count = 0;
  const table_row *table = read_table(arena, format, reader, &count);
  size_t offset = sizeof(header) + count * sizeof *table;
  ing_sections sections = {0};
  for (uint32_t i = 0; i < count; i++) {
    const size_t padding = padding_after(offset), left = reader->size - offset;
    if (padding > left || table[i].size > left - padding) {
      ing_raise(arena, ing_container_damage(format, "section %u runs past its end", i));
    }
    char gap[ALIGNMENT];
    ing_raise_if(arena, ing_reader_copy(reader, gap, offset, padding));
    if (memcmp(gap, zeros, padding) != 0) {
      ing_raise(arena, ing_container_damage(format, "the gap before section %u is not empty", i));
    }
    ING_PUSH(arena, sections, (ing_section){table[i].kind, {NULL, table[i].size}, offset + padding, table[i].checksum});
    offset += padding + table[i].size;
  }
  return sections;
}

void ing_container_allocate(ing_arena *arena, ing_sections sections) {
  size_t size = 0;
  for (int i = 0; i < sections.count; i++)
    size += (size_t)ing_round_up((int64_t)sections.items[i].content.size, ALIGNMENT);
  char *next = ing_aligned_alloc(size);
  if (!next) ing_raise(arena, ing_out_of_memory());
  ing_arena_defer(arena, ing_free, next);
  for (int i = 0; i < sections.count; i++) {
    sections.items[i].content.bytes = next;
    next += ing_round_up((int64_t)sections.items[i].content.size, ALIGNMENT);
  }
}

ing_status ing_container_check(const ing_container_format *format, const ing_reader *reader, ing_sections sections) {
  int bad = -1;
  ING_TRY(ing_verify_pieces(reader, sections.items, sections.count, &bad));
  if (bad < 0) return ING_OK;
  return ing_container_damage(format, "the section at byte %" PRIu64 " fails its checksum", sections.items[bad].offset);
}

ing_sections ing_container_read(ing_arena *arena, const ing_container_format *format, ing_blob bytes) {
  const ing_reader reader = {.bytes = bytes.bytes ? bytes.bytes : "", .size = bytes.size};
  const ing_sections sections = ing_container_open(arena, format, &reader);
  for (int i = 0; i < sections.count; i++) {
    sections.items[i].content.bytes = (const char *)reader.bytes + sections.items[i].offset;
  }
  ing_raise_if(arena, ing_container_check(format, NULL, sections));
  return sections;
}

typedef ING_LIST(ing_blob) blob_list;

static ing_status write_file(const blob_list *pieces, const char *path) {
  ing_file_writer *writer = NULL;
  ING_TRY(ing_file_writer_open(path, &writer));
  for (int i = 0; i < pieces->count; i++) ing_file_writer_add(writer, pieces->items[i].bytes, pieces->items[i].size);
  return ing_file_writer_commit(writer);
}

static ing_status write_memory(const blob_list *pieces, size_t size, const ing_destination *destination) {
  char *next = destination->out_bytes ? *destination->out_bytes = ing_aligned_alloc(size) : destination->buffer;
  if (!next) return ing_out_of_memory();
  for (int i = 0; i < pieces->count; i++) {
    if (pieces->items[i].size) next = mempcpy(next, pieces->items[i].bytes, pieces->items[i].size);
  }
  *destination->out_size = size;
  return ING_OK;
}

void ing_container_write(ing_arena *arena, const ing_container_format *format, const ing_sections *sections,
                         const ing_destination *destination) {
  table_row *table = ING_NEW(arena, table_row, sections->count);
  header head = {.version = VERSION, .section_count = sections->count};
  memcpy(head.magic, format->magic, sizeof head.magic);
  blob_list pieces = {0};
  ING_PUSH(arena, pieces, (ing_blob){&head, sizeof head});
  ING_PUSH(arena, pieces, (ing_blob){table, sections->count * sizeof *table});
  size_t size = sizeof head + sections->count * sizeof *table;
  for (int i = 0; i < sections->count; i++) {
    const ing_blob content = sections->items[i].content;
    table[i] = (table_row){sections->items[i].kind, content.size};
    ING_PUSH(arena, pieces, (ing_blob){zeros, padding_after(size)});
    ING_PUSH(arena, pieces, content);
    size += padding_after(size) + content.size;
  }
  if (!destination->path && !destination->out_bytes && size > destination->capacity) {
    *destination->out_size = size;
    return;
  }
  ing_raise_if(arena, ing_checksum_pieces(sections->items, sections->count));
  for (int i = 0; i < sections->count; i++) table[i].checksum = sections->items[i].checksum;
  head.file_size = size;
  head.checksum = checksum_of_head(&head, table);
  ing_raise_if(arena,
               destination->path ? write_file(&pieces, destination->path) : write_memory(&pieces, size, destination));
}
