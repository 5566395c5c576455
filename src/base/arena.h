// An arena owns everything that one compilation makes, and is freed as a whole.
//
// The compiler does not return errors from every call. It runs under ing_catch, and a failure (a bad model, a limit,
// no memory) unwinds to there through ing_raise. That leaks nothing as long as the arena owns every resource:
// register anything else with ing_arena_defer. An arena belongs to one thread at a time.
#pragma once

#include <stddef.h>

#include "base/status.h"

typedef struct ing_arena ing_arena;

ing_status ing_arena_create(ing_arena **out_arena);
void ing_arena_destroy(ing_arena *arena);  // runs the deferred calls, last first; takes NULL

// Runs body(state) and returns what it raised, or success. Calls may nest.
ing_status ing_catch(ing_arena *arena, void (*body)(void *state), void *state);
_Noreturn void ing_raise(ing_arena *arena, ing_status status);
void ing_raise_if(ing_arena *arena, ing_status status);
// Creates `*arena` and runs body(state) in it. If that fails, the arena is destroyed and `*arena` is NULL.
ing_status ing_in_new_arena(ing_arena **arena, void (*body)(void *state), void *state);
// Runs body(state) in an arena that lasts only as long as the call.
ing_status ing_in_scratch_arena(ing_arena **arena, void (*body)(void *state), void *state);

// These raise when memory runs out. Memory is cleared, and aligned to 16 bytes (64 from 256 bytes up).
void *ing_arena_alloc(ing_arena *arena, size_t count, size_t size);
void *ing_arena_copy(ing_arena *arena, const void *source, size_t count, size_t size);
char *ing_arena_format(ing_arena *arena, const char *format, ...) ING_PRINTF(2, 3);
char *ing_arena_vformat(ing_arena *arena, const char *format, va_list args) ING_PRINTF(2, 0);
// For the elements of tensors, which the call after it may free before the rest of the arena. Not cleared.
void *ing_arena_alloc_data(ing_arena *arena, size_t count, size_t size);
void ing_arena_free_data(ing_arena *arena);
// If it cannot be registered, release(resource) is called before the raise.
void ing_arena_defer(ing_arena *arena, void (*release)(void *), void *resource);
// Returns an array with room for more than `count` items, moving it to a larger block if it is full.
void *ing_arena_grow(ing_arena *arena, void *items, int count, int *capacity, size_t size);

#define ING_NEW(arena, type, count) ((type *)ing_arena_alloc(arena, count, sizeof(type)))

// A growing array in an arena. It starts as {0}; pushing may move the items.
#define ING_LIST(type)   \
  struct {               \
    type *items;         \
    int count, capacity; \
  }
#define ING_PUSH(arena, list, ...)                                                                            \
  ((list).items = ing_arena_grow(arena, (list).items, (list).count, &(list).capacity, sizeof(*(list).items)), \
   (list).items[(list).count] = (__VA_ARGS__), (list).count++)
