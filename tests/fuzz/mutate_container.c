// Changes the sections of an engine or a timing cache, then repairs the checksums so that the loader is reached.
#include <string.h>

#include "engine/container.h"
#include "engine/shared.h"
#include "fuzz.h"

// From the layout in docs/engines.md.
enum { MODEL_SECTION = 4, KIND_COUNT = 12, COUNT_AT = 12, CHECKSUM_AT = 24, HEADER_BYTES = 40, ROW_BYTES = 32 };

typedef struct mutation {
  ing_arena *arena;
  ing_blob bytes;
  uint64_t state;
  void *result;
  size_t result_size;
} mutation;

static void change_content(mutation *m, ing_section *section) {
  const size_t size = section->content.size, most = size + 256;
  uint8_t *bytes = memcpy(ING_NEW(m->arena, uint8_t, most), section->content.bytes, size);
  const size_t changed = section->kind == MODEL_SECTION ? mutate_model(bytes, size, most, m->state) : 0;
  section->content = (ing_blob){bytes, changed ? changed : LLVMFuzzerMutate(bytes, size, most)};
}

static void change_sections(void *state) {
  mutation *m = state;
  ing_container_format format = {.noun = "file", .remedy = ""};
  memcpy(format.magic, m->bytes.bytes, sizeof format.magic);
  ing_sections sections = ing_container_read(m->arena, &format, m->bytes);
  if (!sections.count) return;
  // The first section names the release, and a change to it turns the plan off.
  ing_section *chosen = &sections.items[draw(&m->state, sections.count)];
  if (chosen == sections.items) chosen = &sections.items[draw(&m->state, 8) ? sections.count - 1 : 0];
  const ing_section old = *chosen;
  switch (draw(&m->state, 24)) {
    case 0: chosen->kind = draw(&m->state, KIND_COUNT); break;
    case 1: *chosen = sections.items[--sections.count]; break;
    case 2: ING_PUSH(m->arena, sections, old); break;
    default: change_content(m, chosen);
  }
  ing_container_write(m->arena, &format, &sections, &(ing_destination){NULL, &m->result, &m->result_size});
  ing_arena_defer(m->arena, ingot_bytes_free, m->result);
}

static void change_table(uint8_t *data, size_t size, uint64_t *state) {
  uint32_t count = 0;
  memcpy(&count, data + COUNT_AT, sizeof count);
  const size_t head_size = HEADER_BYTES + (size_t)count * ROW_BYTES;
  if (head_size > size) return;
  data[draw(state, head_size)] = draw(state, 2) ? 0xff : draw(state, 256);
  const ing_key checksum =
      ing_key_add(ing_key_add((ing_key){0}, data, CHECKSUM_AT), data + HEADER_BYTES, head_size - HEADER_BYTES);
  memcpy(data + CHECKSUM_AT, &checksum, sizeof checksum);
}

size_t mutate_container(uint8_t *data, size_t size, size_t most, uint64_t seed) {
  if (size < HEADER_BYTES || !draw(&seed, 32)) return LLVMFuzzerMutate(data, size, most);
  if (!draw(&seed, 16)) {
    change_table(data, size, &seed);
    return size;
  }
  mutation m = {NULL, {data, size}, seed};
  const bool fits = succeeds(ing_in_new_arena(&m.arena, change_sections, &m)) && m.result && m.result_size <= most;
  if (fits) memcpy(data, m.result, m.result_size);
  ing_arena_destroy(m.arena);
  return fits ? m.result_size : LLVMFuzzerMutate(data, size, most);
}
