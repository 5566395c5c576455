// A bump allocator with deferred calls, and the unwinding that it makes safe.
#include "base/arena.h"

#include <assert.h>
#include <limits.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/memory.h"

// An arena that has grown large moves on to huge pages, where a big graph's scattered reads miss the TLB far less.
enum { CHUNK_BYTES = 64 * 1024, SMALL_CHUNKS = 128, HUGE_CHUNK_BYTES = 8 * 1024 * 1024 };

enum { LARGEST_SHARED = CHUNK_BYTES / 4 };

// Under AddressSanitizer only the bytes that were asked for may be touched, and a gap follows them.
#ifndef __has_feature
#define __has_feature(feature) 0  // NOLINT(bugprone-reserved-identifier): GCC has it from release 14
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 32 };
#else
#define ASAN_POISON_MEMORY_REGION(start, size) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(start, size) (void)0
enum { GAP_BYTES = 0 };
#endif

typedef struct block {
  struct block *previous;
} block;

typedef struct deferred {
  struct deferred *previous;
  void (*release)(void *);
  void *resource;
} deferred;

struct ing_arena {
  block *blocks, *data_blocks;
  char *next;   // the unused part of the current chunk
  size_t left;  // and its size
  int chunk_count;
  deferred *deferred;
  jmp_buf *catcher;
  ing_status raised;
};

ing_status ing_arena_create(ing_arena **out_arena) {
  *out_arena = ing_calloc(1, sizeof(ing_arena));
  return *out_arena ? ING_OK : ing_out_of_memory();
}

static void free_blocks(block **last) {
  while (*last) {
    block *previous = (*last)->previous;
    ing_free(*last);
    *last = previous;
  }
}

void ing_arena_free_data(ing_arena *arena) { free_blocks(&arena->data_blocks); }

void ing_arena_destroy(ing_arena *arena) {
  if (!arena) return;
  for (const deferred *call = arena->deferred; call; call = call->previous) call->release(call->resource);
  free_blocks(&arena->data_blocks);
  free_blocks(&arena->blocks);
  ing_free(arena);
}

ing_status ing_catch(ing_arena *arena, void (*body)(void *state), void *state) {
  jmp_buf *outer = arena->catcher;
  jmp_buf here;
  arena->catcher = &here;
  if (!setjmp(here)) body(state);
  arena->catcher = outer;
  ing_status raised = arena->raised;
  arena->raised = ING_OK;
  return raised;
}

_Noreturn void ing_raise(ing_arena *arena, ing_status status) {
  assert(arena->catcher && "raised outside ing_catch");
  arena->raised = status;
  longjmp(*arena->catcher, 1);
}

void ing_raise_if(ing_arena *arena, ing_status status) {
  if (status) ing_raise(arena, status);
}

static size_t padding_for(const void *address, size_t alignment) { return -(uintptr_t)address & (alignment - 1); }

// Cleared and aligned to 64 bytes, or NULL.
static char *add_block(ing_arena *arena, size_t bytes) {
  if (bytes >= PTRDIFF_MAX / 2) return NULL;
  const bool is_huge = arena->chunk_count >= SMALL_CHUNKS && bytes > HUGE_CHUNK_BYTES / 2;
  block *added = is_huge ? ing_aligned_alloc(64 + bytes) : ing_calloc(1, sizeof(block) + 63 + bytes);
  if (!added) return NULL;
  if (is_huge) memset(added, 0, 64 + bytes);
  added->previous = arena->blocks;
  arena->blocks = added;
  return (char *)(added + 1) + padding_for(added + 1, 64);
}

static bool add_chunk(ing_arena *arena) {
  const size_t bytes = arena->chunk_count < SMALL_CHUNKS ? CHUNK_BYTES : HUGE_CHUNK_BYTES - 64;
  arena->next = add_block(arena, bytes);
  arena->left = arena->next ? bytes : 0;
  ASAN_POISON_MEMORY_REGION(arena->next, arena->left);
  arena->chunk_count++;
  return arena->next != NULL;
}

static void *try_alloc(ing_arena *arena, size_t bytes) {
  if (bytes == 0) bytes = 1;
  const bool is_shared =
      bytes <= LARGEST_SHARED || (arena->chunk_count >= SMALL_CHUNKS && bytes <= HUGE_CHUNK_BYTES / 2);
  if (!is_shared) return add_block(arena, bytes);
  size_t padding = padding_for(arena->next, bytes >= 256 ? 64 : 16);
  if (padding + bytes + GAP_BYTES > arena->left) {
    if (!add_chunk(arena)) return NULL;
    padding = 0;
  }
  char *start = arena->next + padding;
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
  arena->next = start + bytes + GAP_BYTES;
  arena->left -= padding + bytes + GAP_BYTES;
  return start;
}

void *ing_arena_alloc(ing_arena *arena, size_t count, size_t size) {
  size_t bytes = 0;
  void *memory = __builtin_mul_overflow(count, size, &bytes) ? NULL : try_alloc(arena, bytes);
  if (!memory) ing_raise(arena, ing_error(ING_OUT_OF_MEMORY, "out of memory for %zu items of %zu bytes", count, size));
  return memory;
}

void *ing_arena_alloc_data(ing_arena *arena, size_t count, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes <= LARGEST_SHARED || bytes >= PTRDIFF_MAX / 2) {
    return ing_arena_alloc(arena, count, size);
  }
  block *added = ing_aligned_alloc(64 + bytes);
  if (!added) ing_raise(arena, ing_error(ING_OUT_OF_MEMORY, "out of memory for a tensor of %zu bytes", bytes));
  added->previous = arena->data_blocks;
  arena->data_blocks = added;
  return (char *)added + 64;
}

void *ing_arena_copy(ing_arena *arena, const void *source, size_t count, size_t size) {
  void *copy = ing_arena_alloc(arena, count, size);
  return count && size ? memcpy(copy, source, count * size) : copy;
}

void ing_arena_defer(ing_arena *arena, void (*release)(void *), void *resource) {
  deferred *call = try_alloc(arena, sizeof *call);
  if (!call) {
    release(resource);
    ing_raise(arena, ing_out_of_memory());
  }
  *call = (deferred){arena->deferred, release, resource};
  arena->deferred = call;
}

void *ing_arena_grow(ing_arena *arena, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity) return items;
  if (count > INT_MAX / 2) ing_raise(arena, ing_error(ING_LIMIT, "a list has more than %d items", INT_MAX / 2));
  const int least = size > 64 ? 1 : 4;  // most lists stay short
  const int larger = 2 * count < least ? least : 2 * count;
  void *moved = ing_arena_alloc(arena, (size_t)larger, size);
  if (count) memcpy(moved, items, (size_t)count * size);
  *capacity = larger;
  return moved;
}

ing_status ing_in_new_arena(ing_arena **arena, void (*body)(void *state), void *state) {
  ING_TRY(ing_arena_create(arena));
  ing_status status = ing_catch(*arena, body, state);
  if (status) {
    ing_arena_destroy(*arena);
    *arena = NULL;
  }
  return status;
}

ing_status ing_in_scratch_arena(ing_arena **arena, void (*body)(void *state), void *state) {
  ING_TRY(ing_in_new_arena(arena, body, state));
  ing_arena_destroy(*arena);
  return ING_OK;
}
