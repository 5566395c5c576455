// Refuses outputs that would overwrite an input, or each other.
#include <string.h>
#include <sys/stat.h>

#include "app/app.h"

// Devices such as /dev/null may be named any number of times.
static bool is_same_file(const char *a, const char *b) {
  struct stat first, second;
  if (stat(a, &first) == 0 && stat(b, &second) == 0) {
    return S_ISREG(first.st_mode) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
  }
  g_autofree char *full_a = g_canonicalize_filename(a, NULL), *full_b = g_canonicalize_filename(b, NULL);
  return !strcmp(full_a, full_b);
}

bool app_outputs_are_apart(const GPtrArray *outputs, const GPtrArray *inputs) {
  for (guint i = 0; i < outputs->len; i++) {
    for (guint k = 0; k < inputs->len + i; k++) {
      const bool is_input = k < inputs->len;
      const char *other = is_input ? inputs->pdata[k] : outputs->pdata[k - inputs->len];
      if (!is_same_file(outputs->pdata[i], other)) continue;
      app_warn("error: the output %s would overwrite the %s %s; choose another name", (const char *)outputs->pdata[i],
               is_input ? "input" : "output", other);
      return false;
    }
  }
  return true;
}
