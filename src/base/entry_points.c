// Looks up the functions of a library that was opened at run time.
#include "base/entry_points.h"

#include <dlfcn.h>
#include <string.h>

const char *ing_load_entry_points(void *library, const ing_entry_point *entry_points, int count, void *out_functions) {
  const char *missing = NULL;
  for (int i = 0; i < count; i++) {
    void *address = dlsym(library, entry_points[i].symbol);
    memcpy((char *)out_functions + entry_points[i].offset, (const void *)&address, sizeof address);
    if (!address && !entry_points[i].is_optional) missing = entry_points[i].symbol;
  }
  return missing;
}
