// Finding NVIDIA's libraries, which Ingot opens at run time, wherever the toolkit or pip has put them.
#pragma once

#include <glob.h>
#include <stdbool.h>

#include "base/arena.h"
#include "base/entry_points.h"

// The folder of libingot, or NULL.
const char *ing_own_folder(ing_arena *arena);
const glob_t *ing_match_paths(ing_arena *arena, const char *pattern);

// Calls `take` with the bare name, for the loader's path, and then with each file of that name in the usual folders,
// until it returns true.
bool ing_find_library(ing_arena *arena, const char *name, bool (*take)(void *state, const char *path), void *state);
