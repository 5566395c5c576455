// Errors and log lines in Triton's form.
#include <stdarg.h>
#include <stdio.h>

#include "backend.h"

#define MAX_MESSAGE 4096

triton_error *fail(triton_code code, const char *format, ...) {
  char text[MAX_MESSAGE];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  return TRITONSERVER_ErrorNew(code, text);
}

triton_error *out_of_memory(void) { return fail(TRITON_UNAVAILABLE, "out of memory"); }

static triton_code to_triton_code(ingot_code code) {
  switch (code) {
    case INGOT_INVALID_ARGUMENT:
    case INGOT_INVALID_MODEL:
    case INGOT_LIMIT:
    case INGOT_FAULT: return TRITON_INVALID_ARG;
    case INGOT_UNSUPPORTED: return TRITON_UNSUPPORTED;
    case INGOT_OUT_OF_MEMORY: return TRITON_UNAVAILABLE;
    default: return TRITON_INTERNAL;
  }
}

triton_error *from_ingot(ingot_error *error) {
  if (!error) return NULL;
  const char *remedy = ingot_error_remedy(error);
  triton_error *result = fail(to_triton_code(ingot_error_code(error)), "%s%s%s", ingot_error_message(error),
                              remedy ? "; fix: " : "", remedy ? remedy : "");
  ingot_error_free(error);
  return result;
}

void log_line(triton_level level, const char *format, ...) {
  char text[MAX_MESSAGE];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  triton_error *error = TRITONSERVER_LogMessage(level, "ingot", 0, text);
  if (error) TRITONSERVER_ErrorDelete(error);
}

void log_failure(triton_error *error) {
  if (!error) return;
  log_line(TRITON_ERROR, "%s", TRITONSERVER_ErrorMessage(error));
  TRITONSERVER_ErrorDelete(error);
}
