// The library never prints: messages and progress go to the caller's callbacks. Any callback may be NULL.
#pragma once

#include <stdbool.h>

#include "base/status.h"

typedef enum ing_severity { ING_LOG_WARNING, ING_LOG_INFO, ING_LOG_VERBOSE } ing_severity;

typedef struct ing_log {
  void (*message)(void *user, int severity, const char *text);
  bool (*progress)(void *user, const char *phase, int done, int total);  // false cancels the work
  void (*dump)(void *user, const char *name, const char *text);          // the IR after a pass, or a kernel's source
  void *user;
} ing_log;

// Call these only from the thread that entered the library.
void ing_log_message(const ing_log *log, ing_severity severity, const char *format, ...) ING_PRINTF(3, 4);
ing_status ing_log_progress(const ing_log *log, const char *phase, int done, int total);  // may be ING_CANCELLED
