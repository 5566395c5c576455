// A hash table with open addressing, kept at most half full.
#include "base/table.h"

#include <stdint.h>
#include <string.h>
#include <xxhash.h>

struct ing_table_entry {
  const void *key;  // NULL in an empty slot
  size_t key_size;
  uint64_t hash;
  void *value;
};
typedef struct ing_table_entry entry;

// The key's entry, or the empty one where it belongs.
static entry *probe(const ing_table *table, const void *key, size_t key_size, uint64_t hash) {
  for (size_t i = hash;; i++) {
    entry *at = &table->entries[i & (table->capacity - 1)];
    if (!at->key) return at;
    if (at->hash == hash && at->key_size == key_size && (!key_size || memcmp(at->key, key, key_size) == 0)) return at;
  }
}

static void enlarge(ing_table *table) {
  const ing_table old = *table;
  const size_t capacity = old.capacity ? 2 * old.capacity : 16;
  table->entries = ING_NEW(table->arena, entry, capacity);
  table->capacity = capacity;
  for (size_t i = 0; i < old.capacity; i++) {
    const entry *moved = &old.entries[i];
    if (moved->key) *probe(table, moved->key, moved->key_size, moved->hash) = *moved;
  }
}

void *ing_table_find(const ing_table *table, const void *key, size_t key_size) {
  return table->count ? probe(table, key, key_size, XXH3_64bits(key, key_size))->value : NULL;
}

void **ing_table_slot(ing_table *table, const void *key, size_t key_size) {
  if (2 * table->count >= table->capacity) enlarge(table);
  const uint64_t hash = XXH3_64bits(key, key_size);
  entry *at = probe(table, key, key_size, hash);
  if (!at->key) {
    *at = (entry){.key = ing_arena_copy(table->arena, key, key_size, 1), .key_size = key_size, .hash = hash};
    table->count++;
  }
  return &at->value;
}
