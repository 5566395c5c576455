// The heap. The allocators stand alone in this file, so that the linker can route every call through tests/heap.
#include "base/memory.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#define HUGE_PAGE ((size_t)2 << 20)

// A size of zero is raised to one, so that NULL always means failure.

void *ing_calloc(size_t count, size_t size) { return count && size ? calloc(count, size) : calloc(1, 1); }

void *ing_realloc(void *block, size_t count, size_t size) {
  size_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? NULL : realloc(block, bytes ? bytes : 1);
}

void *ing_aligned_alloc(size_t bytes) {
  void *block = NULL;
  const bool is_large = bytes >= 2 * HUGE_PAGE;
  if (posix_memalign(&block, is_large ? HUGE_PAGE : 64, bytes ? bytes : 1) != 0) return NULL;
  if (is_large) ing_prefer_huge_pages(block, bytes);
  return block;
}

void ing_free(void *block) { free(block); }

void ing_prefer_huge_pages(void *memory, size_t bytes) {
  const size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
  if (bytes >= skipped + HUGE_PAGE) {
    madvise((char *)memory + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
  }
}
