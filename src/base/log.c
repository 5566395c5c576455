// Hands messages and progress to the caller's callbacks.
#include "base/log.h"

#include "base/memory.h"

void ing_log_message(const ing_log *log, ing_severity severity, const char *format, ...) {
  if (!log || !log->message) return;
  va_list args;
  va_start(args, format);
  char *text = ing_heap_vformat(format, args);
  va_end(args);
  log->message(log->user, (int)severity, text ? text : "a message was lost: out of memory");
  ing_free(text);
}

ing_status ing_log_progress(const ing_log *log, const char *phase, int done, int total) {
  if (!log || !log->progress || log->progress(log->user, phase, done, total)) return ING_OK;
  return ing_error(ING_CANCELLED, "cancelled during the phase '%s'", phase);
}
