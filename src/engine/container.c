// Reads and writes the container. Every byte of one is either checksummed or checked to be zero.
#include "engine/container.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/parallel.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are little-endian, and are read in place");

enum { VERSION = 1, ALIGNMENT = 64 };
// A section is hashed in chunks, so that all cores can check a large one.
#define CHUNK_BYTES ((size_t)16 << 20)
#define LEAST_BYTES_FOR_THREAD ((size_t)1 << 20)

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
static bool keys_equal(ing_key a, ing_key b) { return a.low == b.low && a.high == b.high; }

typedef struct chunks {
  ing_blob content;
  ing_key *keys;
} chunks;

static ing_status hash_chunk(void *state, int index) {
  const chunks *job = state;
  const size_t start = index * CHUNK_BYTES, left = job->content.size - start;
  job->keys[index] =
      ing_key_add((ing_key){0}, (const char *)job->content.bytes + start, left < CHUNK_BYTES ? left : CHUNK_BYTES);
  return ING_OK;
}

ing_key ing_checksum(ing_arena *arena, ing_blob content) {
  const int count = (int)((content.size + CHUNK_BYTES - 1) / CHUNK_BYTES);
  chunks job = {content, ING_NEW(arena, ing_key, count)};
  ing_raise_if(arena, ing_parallel_for(count > 1 ? 0 : 1, count, hash_chunk, &job));
  return ing_key_add((ing_key){0}, job.keys, count * sizeof(ing_key));
}

static ing_key checksum_of_head(const header *head, const void *table) {
  return ing_key_add(ing_key_add((ing_key){0}, head, offsetof(header, checksum)), table,
                     head->section_count * sizeof(table_row));
}

ING_PRINTF(3, 4)
static _Noreturn void damaged(ing_arena *arena, const ing_container_format *format, const char *cause, ...) {
  va_list args;
  va_start(args, cause);
  ing_status status = ing_verror(ING_DAMAGED, cause, args);
  va_end(args);
  ing_raise(arena, ing_with_remedy(ing_with_context(status, "the %s is damaged", format->noun), "%s", format->remedy));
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

static header read_header(ing_arena *arena, const ing_container_format *format, ing_blob bytes) {
  header head;
  if (!starts_with(bytes, format->magic, sizeof format->magic)) refuse_foreign(arena, format, bytes);
  if (bytes.size < sizeof head) damaged(arena, format, "it is cut short at %zu bytes", bytes.size);
  memcpy(&head, bytes.bytes, sizeof head);
  const bool has_table = head.section_count <= (bytes.size - sizeof head) / sizeof(table_row);
  if (has_table && !keys_equal(head.checksum, checksum_of_head(&head, (const char *)bytes.bytes + sizeof head))) {
    damaged(arena, format, "its header fails its checksum");
  }
  if (head.file_size != bytes.size || !has_table) {
    damaged(arena, format, "it %s %zu bytes, but its header says %" PRIu64,
            bytes.size < head.file_size ? "is cut short at" : "has", bytes.size, head.file_size);
  }
  if (head.version != VERSION) {
    ing_status status = ing_error(ING_UNSUPPORTED, "the %s has format version %" PRIu32 ", and this release reads %d",
                                  format->noun, head.version, VERSION);
    ing_raise(arena, ing_with_remedy(status, "update Ingot, or %s", format->remedy));
  }
  return head;
}

static const char zeros[ALIGNMENT];

static void *run_check(void *state) {
  ing_section_check *check = state;
  ing_key only_chunk;
  hash_chunk(&(chunks){check->content, &only_chunk}, 0);
  check->has_failed = !keys_equal(check->checksum, ing_key_add((ing_key){0}, &only_chunk, sizeof only_chunk));
  return NULL;
}

// A section of one chunk keeps one core busy, and the others idle.
static bool start_check(ing_section_check *check, ing_section_check wanted) {
  if (check->is_running || wanted.content.size < LEAST_BYTES_FOR_THREAD || wanted.content.size > CHUNK_BYTES)
    return false;
  *check = wanted;
  check->is_running = pthread_create(&check->thread, NULL, run_check, check) == 0;
  return check->is_running;
}

bool ing_await_check(ing_section_check *check) {
  if (check->is_running) pthread_join(check->thread, NULL);
  check->is_running = false;
  return !check->has_failed;
}

void ing_require_check(ing_arena *arena, const ing_container_format *format, ing_section_check *check) {
  if (!ing_await_check(check)) damaged(arena, format, "section %u fails its checksum", check->index);
}

ing_sections ing_container_read(ing_arena *arena, const ing_container_format *format, ing_blob bytes) {
  return ing_container_read_early(arena, format, bytes, 0, NULL);
}

ing_sections ing_container_read_early(ing_arena *arena, const ing_container_format *format, ing_blob bytes,
                                      uint64_t kind, ing_section_check *check) {
  const header head = read_header(arena, format, bytes);
  const char *start = bytes.bytes;
  const table_row *table = ing_arena_copy(arena, start + sizeof head, head.section_count, sizeof *table);
  size_t offset = sizeof head + head.section_count * sizeof *table;
  ing_sections sections = {0};
  for (uint32_t i = 0; i < head.section_count; i++) {
    const size_t padding = padding_after(offset), left = bytes.size - offset;
    if (padding > left || table[i].size > left - padding) damaged(arena, format, "section %u runs past its end", i);
    const ing_blob content = {start + offset + padding, table[i].size};
    const bool is_left =
        check && table[i].kind == kind && start_check(check, (ing_section_check){content, table[i].checksum, i});
    if (memcmp(start + offset, zeros, padding) != 0 ||
        (!is_left && !keys_equal(table[i].checksum, ing_checksum(arena, content)))) {
      damaged(arena, format, "section %u fails its checksum", i);
    }
    ING_PUSH(arena, sections, (ing_section){table[i].kind, content});
    offset += padding + content.size;
  }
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
  for (int i = 0; i < sections->count; i++) table[i].checksum = ing_checksum(arena, sections->items[i].content);
  head.file_size = size;
  head.checksum = checksum_of_head(&head, table);
  ing_raise_if(arena,
               destination->path ? write_file(&pieces, destination->path) : write_memory(&pieces, size, destination));
}
