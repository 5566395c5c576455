// The heap. These four stand alone in this file, so that a test which defines them itself replaces them at link time.
#include "base/memory.h"

#include <stdlib.h>

// A size of zero is raised to one, so that NULL always means failure.

void *ing_calloc(size_t count, size_t size) { return count && size ? calloc(count, size) : calloc(1, 1); }

void *ing_realloc(void *block, size_t count, size_t size) {
  size_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? NULL : realloc(block, bytes ? bytes : 1);
}

void *ing_aligned_alloc(size_t bytes) {
  void *block = NULL;
  return posix_memalign(&block, 64, bytes ? bytes : 1) == 0 ? block : NULL;
}

void ing_free(void *block) { free(block); }
