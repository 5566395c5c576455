// The library's only way to the heap, so that tests can fail each allocation in turn.
#pragma once

#include <stddef.h>

#include "base/status.h"

// Each returns NULL when memory runs out or count * size overflows.
void *ing_calloc(size_t count, size_t size);
void *ing_realloc(void *block, size_t count, size_t size);
void *ing_aligned_alloc(size_t bytes);  // 64-byte aligned, not cleared
void ing_free(void *block);

// Asks for huge pages within this memory. Filling it is otherwise mostly page faults, and reading it misses the TLB.
void ing_prefer_huge_pages(void *memory, size_t bytes);
// Gives the whole pages within this memory back to the system. Their contents are lost.
void ing_discard_pages(void *memory, size_t bytes);

// A new string on the heap, or NULL.
char *ing_heap_format(const char *format, ...) ING_PRINTF(1, 2);
char *ing_heap_vformat(const char *format, va_list args) ING_PRINTF(1, 0);
