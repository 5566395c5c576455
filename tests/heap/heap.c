// The wrappers that the linker's --wrap puts in front of the library's heap.
#include "heap.h"

#include <malloc.h>

#include "base/arena.h"

watched_heap heap = {.refused = -1};

void *real_calloc(size_t count, size_t size) __asm__("__real_ing_calloc");
void *real_realloc(void *block, size_t count, size_t size) __asm__("__real_ing_realloc");
void *real_aligned_alloc(size_t bytes) __asm__("__real_ing_aligned_alloc");
void real_free(void *block) __asm__("__real_ing_free");
void *watched_calloc(size_t count, size_t size) __asm__("__wrap_ing_calloc");
void *watched_realloc(void *block, size_t count, size_t size) __asm__("__wrap_ing_realloc");
void *watched_aligned_alloc(size_t bytes) __asm__("__wrap_ing_aligned_alloc");
void watched_free(void *block) __asm__("__wrap_ing_free");
void *real_arena_alloc(ing_arena *arena, size_t count, size_t size) __asm__("__real_ing_arena_alloc");
void *watched_arena_alloc(ing_arena *arena, size_t count, size_t size) __asm__("__wrap_ing_arena_alloc");

static bool is_refused(size_t count, size_t size) {
  const double wanted = (double)count * (double)size + (double)heap.live_bytes;
  return heap.allocations++ == heap.refused || (heap.most_bytes && wanted > (double)heap.most_bytes);
}

static void *tally(void *block, int sign) {
  if (!block) return NULL;
  heap.live_blocks += sign;
  heap.live_bytes += sign * malloc_usable_size(block);
  return block;
}

void *watched_calloc(size_t count, size_t size) {
  return is_refused(count, size) ? NULL : tally(real_calloc(count, size), 1);
}

void *watched_realloc(void *block, size_t count, size_t size) {
  if (is_refused(count, size)) return NULL;
  void *moved = real_realloc(tally(block, -1), count, size);
  tally(moved ? moved : block, 1);
  return moved;
}

void *watched_aligned_alloc(size_t bytes) { return is_refused(1, bytes) ? NULL : tally(real_aligned_alloc(bytes), 1); }

void watched_free(void *block) { real_free(tally(block, -1)); }

void *watched_arena_alloc(ing_arena *arena, size_t count, size_t size) {
  if (heap.counts_arenas && is_refused(0, 0)) ing_raise(arena, ing_out_of_memory());
  return real_arena_alloc(arena, count, size);
}
