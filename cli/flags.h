// Tables of flags, from which come parsing, --help and the reference in docs/.
#pragma once

#include "base/table.h"
#include "console.h"

typedef enum flag_kind {
  FLAG_END,
  FLAG_HEADING,  // `help` is the title of the rows below
  FLAG_SWITCH,   // bool
  FLAG_INTEGER,  // int, from `min` to `max`
  FLAG_REAL,     // double, likewise
  FLAG_TEXT,     // const char *. A value like "a|b" lists the choices, and one like "[X]" may be left out, giving ""
  FLAG_PATH,     // const char *, with a leading ~ expanded
  FLAG_LIST,     // strings; repeatable. In a tool it takes every word up to the next flag
  FLAG_REST,     // strings: all the remaining arguments
  FLAG_CALL,     // repeatable: `call` gets the settings and the value
  FLAG_IGNORED,  // accepted with a warning
  FLAG_REFUSED,  // fails; `help` says why
} flag_kind;

typedef struct flag {
  const char *names;  // "--skipInference --buildOnly": the first is the usual one
  const char *value;  // what --help calls the value; NULL if there is none
  flag_kind kind;
  size_t offset;  // of the field in the settings
  const char *help;
  double min, max;
  void (*call)(void *settings, const char *name, const char *value);
} flag;

#define FLAGS_HEADING(title) \
  { NULL, NULL, FLAG_HEADING, 0, title }

typedef struct flag_table {
  const flag *flags;  // ends in {0}
  void *settings;
} flag_table;

// trtexec's syntax: --name or --name=value, and nothing else.
void parse_flags(flag_table table, int argc, char **argv);
// The tools' syntax, which also has `--name value ...`. Returns the other arguments. `tables` ends in {0}.
strings parse_tool_flags(const flag_table *tables, int argc, char **argv);
bool asks_for_help(int argc, char **argv);

void print_flags(const flag *flags);
void print_flags_as_markdown(const flag *flags);

// The whole text must be a number in the range. `what` names it in the message.
double parse_real(const char *what, const char *text, double min, double max);
int64_t parse_integer(const char *what, const char *text, int64_t min, int64_t max);
void require_choice(const char *what, const char *text, const char *choices);  // "a|b"
// Without empty items, or spaces around each. `text` may be NULL.
strings split(const char *text, char separator);
const char *join(strings items, const char *separator);
ing_table name_set(strings names);          // for ing_find_name
const char *expand_home(const char *path);  // a shell leaves the ~ in --flag=~/file
// The candidate that `word` is most likely a slip for, or NULL.
const char *closest(const char *word, strings candidates);
