// Formatted strings: on the heap, in an arena, and growing.
#include "base/text.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"

// Leaves `args` unread.
ING_PRINTF(1, 0) static size_t formatted_length(const char *format, va_list args) {
  va_list copy;
  va_copy(copy, args);
  const int length = vsnprintf(NULL, 0, format, copy);
  va_end(copy);
  return length < 0 ? 0 : (size_t)length;
}

char *ing_heap_vformat(const char *format, va_list args) {
  const size_t size = formatted_length(format, args) + 1;
  char *chars = ing_calloc(size, 1);
  if (chars) vsnprintf(chars, size, format, args);
  return chars;
}

char *ing_heap_format(const char *format, ...) {
  va_list args;
  va_start(args, format);
  char *chars = ing_heap_vformat(format, args);
  va_end(args);
  return chars;
}

char *ing_arena_vformat(ing_arena *arena, const char *format, va_list args) {
  const size_t size = formatted_length(format, args) + 1;
  char *chars = ing_arena_alloc(arena, size, 1);
  vsnprintf(chars, size, format, args);
  return chars;
}

char *ing_arena_format(ing_arena *arena, const char *format, ...) {
  va_list args;
  va_start(args, format);
  char *chars = ing_arena_vformat(arena, format, args);
  va_end(args);
  return chars;
}

// Returns where `more` characters and a terminator may be written.
static char *reserve(ing_text *text, size_t more) {
  if (text->length + more >= text->capacity) {
    const size_t capacity = 2 * text->capacity + more + 64;
    char *chars = ing_arena_alloc(text->arena, capacity, 1);
    if (text->length) memcpy(chars, text->chars, text->length);
    text->chars = chars;
    text->capacity = capacity;
  }
  return text->chars + text->length;
}

void ing_text_add(ing_text *text, const char *format, ...) {
  va_list args;
  va_start(args, format);
  const size_t length = formatted_length(format, args);
  vsnprintf(reserve(text, length), length + 1, format, args);
  va_end(args);
  text->length += length;
}

void ing_text_append(ing_text *text, const void *bytes, size_t size) {
  char *end = reserve(text, size);
  if (size) memcpy(end, bytes, size);
  end[size] = '\0';
  text->length += size;
}

const char *ing_text_string(const ing_text *text) { return text->length ? text->chars : ""; }
