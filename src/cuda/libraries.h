// Finding NVIDIA's libraries, which Ingot opens at run time, wherever the toolkit or pip has put them.
#pragma once

#include <glob.h>
#include <stdbool.h>

#include "base/arena.h"

// The folder of libingot, or NULL.
const char *ing_own_folder(ing_arena *arena);
const glob_t *ing_match_paths(ing_arena *arena, const char *pattern);

// Calls `take` with the bare name, for the loader's path, and then with each file of that name in the usual folders,
// until it returns true.
bool ing_find_library(ing_arena *arena, const char *name, bool (*take)(void *state, const char *path), void *state);

// A function of a library, and its place in a struct of pointers.
typedef struct ing_entry_point {
  const char *symbol;
  size_t offset;
  bool is_optional;
} ing_entry_point;

// Fills in the struct. Returns a required symbol that the library lacks, or NULL.
const char *ing_load_entry_points(void *library, const ing_entry_point *entry_points, int count, void *out_functions);
