// A growing string in an arena. It starts as {.arena = arena}.
#pragma once

#include "base/arena.h"

typedef struct ing_text {
  ing_arena *arena;
  char *chars;
  size_t length, capacity;
} ing_text;

void ing_text_add(ing_text *text, const char *format, ...) ING_PRINTF(2, 3);
void ing_text_append(ing_text *text, const void *bytes, size_t size);
const char *ing_text_string(const ing_text *text);  // "" while it is empty
