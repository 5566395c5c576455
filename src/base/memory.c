// The heap. The allocators stand alone in this file, so that the linker can route every call through tests/heap.
#include "base/memory.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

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

static void advise(void *memory, size_t bytes, size_t page, int advice) {
  const size_t skipped = -(uintptr_t)memory % page;
  if (bytes >= skipped + page) madvise((char *)memory + skipped, (bytes - skipped) / page * page, advice);
}

void ing_prefer_huge_pages(void *memory, size_t bytes) { advise(memory, bytes, HUGE_PAGE, MADV_HUGEPAGE); }
void ing_discard_pages(void *memory, size_t bytes) {
  advise(memory, bytes, (size_t)sysconf(_SC_PAGESIZE), MADV_DONTNEED);
}
