// The functions of a library that is opened at run time, so that Ingot builds and starts without it.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// A function of a library, and its place in a struct of pointers.
typedef struct ing_entry_point {
  const char *symbol;
  size_t offset;
  bool is_optional;
} ing_entry_point;

// Fills in the struct. Returns a required symbol that the library lacks, or NULL.
const char *ing_load_entry_points(void *library, const ing_entry_point *entry_points, int count, void *out_functions);
