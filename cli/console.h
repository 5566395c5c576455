// The command's log, progress bar, memory and way to fail.
#pragma once

#include <stdbool.h>

#include "base/text.h"
#include "ingot.h"

// Owns all that the command makes. Only the main thread may use it, or call what raises.
extern ing_arena *arena;

#define NEW(type, count) ING_NEW(arena, type, count)
#define PUSH(list, ...) ING_PUSH(arena, list, __VA_ARGS__)
#define FORMAT(...) ing_arena_format(arena, __VA_ARGS__)

typedef ING_LIST(const char *) strings;

// These end the command with a message. `remedy` may be NULL.
_Noreturn void fail(const char *remedy, const char *format, ...) ING_PRINTF(2, 3);
void check(ingot_error *error);        // for what the library returned
void check_status(ing_status status);  // for what the base utilities returned
// Turns an error of the library's into one that the base utilities may change and free.
ing_status adopt(ingot_error *error);
void log_failure(ing_status status);

// Lines start with the time and a severity, as trtexec's do. Without stamps, only warnings and errors are marked.
void log_configure(bool stamps, bool verbose);
void log_verbose(const char *format, ...) ING_PRINTF(1, 2);
void log_info(const char *format, ...) ING_PRINTF(1, 2);
void log_warning(const char *format, ...) ING_PRINTF(1, 2);
void log_error(const char *format, ...) ING_PRINTF(1, 2);
void log_step(const char *format, ...) ING_PRINTF(1, 2);  // routine: verbose, unless lines have stamps
void log_heading(const char *title);

// For ingot_callbacks. The bar is drawn only on a terminal.
void log_from_library(void *user, int severity, const char *text);
bool show_progress(void *user, const char *phase, int done, int total);
void clear_progress(void);

// After this, the first Ctrl-C only sets a flag, and the second ends the process.
void catch_interrupts(void);
bool was_interrupted(void);

double now_ms(void);
void sleep_ms(double ms);
