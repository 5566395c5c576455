// A hash table in an arena, from byte strings to pointers. It starts as {.arena = arena}.
#pragma once

#include <string.h>

#include "base/arena.h"

typedef struct ing_table {
  ing_arena *arena;
  struct ing_table_entry *entries;
  size_t count, capacity;
} ing_table;

void *ing_table_find(const ing_table *table, const void *key, size_t key_size);  // NULL if absent
// The place of the key's value, which is NULL for a new key. The key is copied. Valid until the next insertion.
void **ing_table_slot(ing_table *table, const void *key, size_t key_size);

// The same, with a string as the key.
static inline void *ing_find_name(const ing_table *table, const char *name) {
  return ing_table_find(table, name, strlen(name));
}
static inline void **ing_name_slot(ing_table *table, const char *name) {
  return ing_table_slot(table, name, strlen(name));
}
