// A status is one word: NULL for success, or an error that carries its message and gains context on the way up.
// Whoever receives an error owns it, and must return it or free it.
#pragma once

#include <stdarg.h>

#define ING_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))
#define ING_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef struct ingot_error *ing_status;
#define ING_OK ((ing_status)0)

typedef enum ing_code {
  ING_INVALID_ARGUMENT = 1,  // the caller's mistake: a wrong name, shape or option
  ING_INVALID_MODEL,         // the model breaks the ONNX specification
  ING_UNSUPPORTED,           // valid, but Ingot cannot do it
  ING_LIMIT,                 // past one of the stated limits
  ING_OUT_OF_MEMORY,
  ING_FILE_ERROR,
  ING_DAMAGED,  // an engine or a cache that fails its checks
  ING_DEVICE_ERROR,
  ING_FAULT,  // a run met an index out of range, or overflowed a type that Ingot narrowed
  ING_CANCELLED,
  ING_INTERNAL,  // a bug in Ingot
} ing_code;

// None of these fails: where memory runs out, the result is a static ING_OUT_OF_MEMORY error.
ing_status ing_error(ing_code code, const char *format, ...) ING_PRINTF(2, 3);
ing_status ing_verror(ing_code code, const char *format, va_list args) ING_PRINTF(2, 0);
ing_status ing_out_of_memory(void);

// Puts "context: " before the message, or sets what the user should do. Both pass success through.
ing_status ing_with_context(ing_status status, const char *format, ...) ING_PRINTF(2, 3);
ing_status ing_with_remedy(ing_status status, const char *format, ...) ING_PRINTF(2, 3);

ing_code ing_status_code(ing_status status);
const char *ing_status_message(ing_status status);
const char *ing_status_remedy(ing_status status);  // NULL if there is none
void ing_status_free(ing_status status);

#define ING_TRY(call)                \
  do {                               \
    ing_status ing_failure = (call); \
    if (ing_failure) {               \
      return ing_failure;            \
    }                                \
  } while (0)
