// Writes the log and the progress bar.
#include "console.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"

ing_arena *arena;

static bool with_stamps, with_verbose, bar_is_drawn;
static atomic_bool interrupted;

_Noreturn void fail(const char *remedy, const char *format, ...) {
  va_list args;
  va_start(args, format);
  ing_status status = ing_verror(ING_INVALID_ARGUMENT, format, args);
  va_end(args);
  ing_raise(arena, remedy ? ing_with_remedy(status, "%s", remedy) : status);
}

ing_status adopt(ingot_error *error) {
  if (!error) return ING_OK;
  ing_status status = ing_error((ing_code)ingot_error_code(error), "%s", ingot_error_message(error));
  if (ingot_error_remedy(error)) status = ing_with_remedy(status, "%s", ingot_error_remedy(error));
  ingot_error_free(error);
  return status;
}

void check(ingot_error *error) { check_status(adopt(error)); }
void check_status(ing_status status) { ing_raise_if(arena, status); }

void log_failure(ing_status status) {
  log_error("%s", ing_status_message(status));
  if (ing_status_remedy(status)) log_error("  fix: %s", ing_status_remedy(status));
}

void log_configure(bool stamps, bool verbose) {
  with_stamps = stamps;
  with_verbose = verbose;
}

static void write_prefix(FILE *stream, char severity) {
  if (!with_stamps) {
    fputs(severity == 'E' ? "error: " : severity == 'W' ? "warning: " : "", stream);
    return;
  }
  const time_t now = time(NULL);
  struct tm local;
  char stamp[32];
  strftime(stamp, sizeof stamp, "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &local));
  fprintf(stream, "[%s] [%c] ", stamp, severity);
}

// Names come from the model, so control characters are kept from the terminal, and each line gets the prefix.
ING_PRINTF(2, 0) static void write_lines(char severity, const char *format, va_list args) {
  if (severity == 'V' && !with_verbose) return;
  FILE *stream = severity == 'W' || severity == 'E' ? stderr : stdout;
  char *text = ing_heap_vformat(format, args);
  clear_progress();
  write_prefix(stream, severity);
  for (const char *at = text ? text : "out of memory"; *at; at++) {
    const bool is_control = ((unsigned char)*at < ' ' && *at != '\n' && *at != '\t') || *at == 127;
    fputc(is_control ? '?' : *at, stream);
    if (*at == '\n') write_prefix(stream, severity);
  }
  fputc('\n', stream);
  fflush(stream);
  ing_free(text);
}

#define DEFINE_LOGGER(name, severity)    \
  void name(const char *format, ...) {   \
    va_list args;                        \
    va_start(args, format);              \
    write_lines(severity, format, args); \
    va_end(args);                        \
  }
DEFINE_LOGGER(log_verbose, 'V')
DEFINE_LOGGER(log_info, 'I')
DEFINE_LOGGER(log_step, with_stamps ? 'I' : 'V')
DEFINE_LOGGER(log_warning, 'W')
DEFINE_LOGGER(log_error, 'E')

void log_heading(const char *title) { log_info("\n=== %s ===", title); }

void log_from_library(void *user, int severity, const char *text) {
  (void)user;
  const char *source = with_stamps ? "[Ingot] " : "";
  if (severity == INGOT_WARNING) {
    log_warning("%s%s", source, text);
  } else if (severity == INGOT_INFO) {
    log_step("%s%s", source, text);
  } else {
    log_verbose("%s%s", source, text);
  }
}

bool show_progress(void *user, const char *phase, int done, int total) {
  (void)user;
  enum { BAR_WIDTH = 30 };
  struct winsize window;
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0) {
    char bar[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++) bar[i] = (long long)i * total < (long long)done * BAR_WIDTH ? '#' : '.';
    char line[160];
    snprintf(line, sizeof line, "%-12s [%s] %d/%d", phase, bar, done, total);
    // A line that wrapped could not be erased.
    fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : 79, line);
    fflush(stderr);
    bar_is_drawn = true;
  }
  return !was_interrupted();
}

void clear_progress(void) {
  if (!bar_is_drawn) return;
  fputs("\r\033[K", stderr);
  fflush(stderr);
  bar_is_drawn = false;
}

static void note_interrupt(int signal_number) {
  (void)signal_number;
  interrupted = true;
}

void catch_interrupts(void) {
  const struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
  sigaction(SIGINT, &action, NULL);
}

bool was_interrupted(void) { return interrupted; }

double now_ms(void) { return 1e3 * ing_seconds(); }

void sleep_ms(double ms) {
  if (ms <= 0) return;
  const long long ns = (long long)(ms * 1e6);
  nanosleep(&(struct timespec){ns / 1000000000, ns % 1000000000}, NULL);
}
