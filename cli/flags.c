// Parses arguments against tables of flags, and prints those tables.
#include "flags.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

strings split(const char *text, char separator) {
  strings items = {0};
  for (const char *start = text; start && *start;) {
    const char *end = strchrnul(start, separator);
    const char *next = *end ? end + 1 : end;
    while (start < end && isspace((unsigned char)*start)) start++;
    while (start < end && isspace((unsigned char)end[-1])) end--;
    if (start < end) PUSH(items, FORMAT("%.*s", (int)(end - start), start));
    start = next;
  }
  return items;
}

const char *join(strings items, const char *separator) {
  ing_text text = {.arena = arena};
  for (int i = 0; i < items.count; i++) ing_text_add(&text, "%s%s", i ? separator : "", items.items[i]);
  return ing_text_string(&text);
}

ing_table name_set(strings names) {
  ing_table set = {.arena = arena};
  for (int i = 0; i < names.count; i++) *ing_name_slot(&set, names.items[i]) = (void *)names.items[i];
  return set;
}

double parse_real(const char *what, const char *text, double min, double max) {
  char *end = NULL;
  const double value = strtod(text, &end);
  if (end == text || *end || !(value >= min && value <= max)) {
    fail(FORMAT("give a number from %g to %g", min, max), "%s cannot be '%s'", what, text);
  }
  return value;
}

int64_t parse_integer(const char *what, const char *text, int64_t min, int64_t max) {
  char *end = NULL;
  errno = 0;
  const int64_t value = strtoll(text, &end, 10);
  if (end == text || *end || errno || value < min || value > max) {
    fail(FORMAT("give a whole number from %" PRId64 " to %" PRId64, min, max), "%s cannot be '%s'", what, text);
  }
  return value;
}

enum { LONGEST_COMPARED = 63 };

// Levenshtein's, without regard to case.
static int edit_distance(const char *a, const char *b) {
  const int length = (int)strlen(b);
  if (length > LONGEST_COMPARED || strlen(a) > LONGEST_COMPARED) return LONGEST_COMPARED;
  int row[LONGEST_COMPARED + 1];
  for (int j = 0; j <= length; j++) row[j] = j;
  for (; *a; a++) {
    int diagonal = row[0]++;
    for (int j = 1; j <= length; j++) {
      const int replaced = diagonal + (tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]));
      const int skipped = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
      diagonal = row[j];
      row[j] = replaced < skipped ? replaced : skipped;
    }
  }
  return row[length];
}

const char *closest(const char *word, strings candidates) {
  const char *best = NULL;
  int least = 2 + (int)strnlen(word, 18) / 6;
  for (int i = 0; i < candidates.count; i++) {
    const int distance = edit_distance(word, candidates.items[i]);
    if (distance < least) best = candidates.items[i], least = distance;
  }
  return best;
}

typedef struct known_flag {
  const flag *flag;
  void *settings;
  const char *given;  // the value that it already has
} known_flag;

typedef struct parser {
  ing_table by_name;
  strings names;
  bool is_tool;
  int argc, next;
  char **argv;
} parser;

static void learn(parser *p, flag_table table) {
  for (const flag *row = table.flags; row->kind; row++) {
    known_flag *known = NEW(known_flag, 1);
    *known = (known_flag){row, table.settings};
    const strings names = split(row->names, ' ');
    for (int i = 0; i < names.count; i++) {
      void **slot = ing_name_slot(&p->by_name, names.items[i]);
      if (!*slot) *slot = known;
      PUSH(p->names, names.items[i]);
    }
  }
}

static bool is_among(const char *word, const char *choices) {
  const strings items = split(choices, '|');
  for (int i = 0; i < items.count; i++) {
    if (strcasecmp(word, items.items[i]) == 0) return true;
  }
  return false;
}

void require_choice(const char *what, const char *text, const char *choices) {
  if (!is_among(text, choices))
    fail(FORMAT("choose one of %s", join(split(choices, '|'), ", ")), "%s cannot be '%s'", what, text);
}

static bool parse_switch(const char *name, const char *value) {
  if (!value || !*value || is_among(value, "true|1|yes|on")) return true;
  if (is_among(value, "false|0|no|off")) return false;
  fail(FORMAT("write %s alone, or %s=false", name, name), "%s is a switch, and cannot be '%s'", name, value);
}

const char *expand_home(const char *path) {
  const char *home = getenv("HOME");
  return home && strncmp(path, "~/", 2) == 0 ? FORMAT("%s%s", home, path + 1) : path;
}

static void store(const known_flag *known, const char *name, const char *value) {
  const flag *row = known->flag;
  void *field = (char *)known->settings + row->offset;
  switch (row->kind) {
    case FLAG_SWITCH: *(bool *)field = parse_switch(name, value); break;
    case FLAG_INTEGER: *(int *)field = (int)parse_integer(name, value, (int64_t)row->min, (int64_t)row->max); break;
    case FLAG_REAL: *(double *)field = parse_real(name, value, row->min, row->max); break;
    case FLAG_TEXT: *(const char **)field = value ? value : ""; break;
    case FLAG_PATH: *(const char **)field = expand_home(value); break;
    case FLAG_LIST:
    case FLAG_REST: PUSH(*(strings *)field, value); break;
    case FLAG_CALL: row->call(known->settings, name, value); break;
    case FLAG_REFUSED: fail(NULL, "%s cannot be used. %s", name, row->help);
    default: log_warning("%s has no effect. %s", name, row->help); break;
  }
}

static bool looks_like_flag(const char *word) {
  return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1]));
}

static const char *take_word(parser *p, const flag *row) {
  if (!p->is_tool || p->next == p->argc) return NULL;
  return row->kind == FLAG_REST || !looks_like_flag(p->argv[p->next]) ? p->argv[p->next++] : NULL;
}

static void check_value(known_flag *known, const char *name, const char *value) {
  const flag *row = known->flag;
  if (!row->value || row->value[0] == '[') return;
  if (!value || !*value) fail(FORMAT("write %s=%s", name, row->value), "%s needs a value", name);
  if (strchr(row->value, '|')) require_choice(name, value, row->value);
  if (row->kind >= FLAG_LIST) return;
  if (known->given && strcmp(known->given, value) != 0) {
    fail("keep one of them", "%s is given twice, as '%s' and as '%s'", name, known->given, value);
  }
  known->given = value;
}

static void parse_flag(parser *p, const char *argument) {
  const char *equals = strchrnul(argument, '=');
  const char *name = FORMAT("%.*s", (int)(equals - argument), argument);
  known_flag *known = ing_find_name(&p->by_name, name);
  if (!known) {
    const char *guess = closest(name, p->names);
    fail(guess ? FORMAT("did you mean %s?", guess) : "--help lists the flags", "Unknown option: %s", argument);
  }
  const flag *row = known->flag;
  const bool takes_word = row->value && row->value[0] != '[';
  const char *value = *equals ? equals + 1 : takes_word ? take_word(p, row) : NULL;
  check_value(known, name, value);
  store(known, name, value);
  const bool takes_more = row->kind == FLAG_REST || (!*equals && row->value && strstr(row->value, " ..."));
  while (takes_more && (value = take_word(p, row))) {
    if (row->kind != FLAG_IGNORED) store(known, name, value);
  }
}

static strings parse_all(const flag_table *tables, bool is_tool, int argc, char **argv) {
  parser p = {.by_name = {.arena = arena}, .is_tool = is_tool, .argc = argc, .argv = argv};
  for (; tables->flags; tables++) learn(&p, *tables);
  strings words = {0};
  while (p.next < argc) {
    const char *argument = argv[p.next++];
    if (looks_like_flag(argument)) {
      parse_flag(&p, argument);
    } else {
      PUSH(words, argument);
    }
  }
  return words;
}

void parse_flags(flag_table table, int argc, char **argv) {
  const strings words = parse_all((flag_table[]){table, {0}}, false, argc, argv);
  if (!words.count) return;
  // Word processors and web pages turn two hyphens into a dash.
  const bool has_dash =
      strstr(words.items[0], "\u2013") == words.items[0] || strstr(words.items[0], "\u2014") == words.items[0];
  fail(has_dash ? "begin it with two plain hyphens" : "values are joined to their flags, as in --onnx=model.onnx",
       "Unknown option: %s", words.items[0]);
}

strings parse_tool_flags(const flag_table *tables, int argc, char **argv) {
  return parse_all(tables, true, argc, argv);
}

bool asks_for_help(int argc, char **argv) {
  for (int i = 0; i < argc && strcmp(argv[i], "--check") != 0; i++) {
    if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) return true;
  }
  return false;
}

// "--name, --alias=VALUE". A list of words follows a space.
static const char *usage_of(const flag *row) {
  const char *names = join(split(row->names, ' '), ", ");
  if (!row->value) return names;
  if (strstr(row->value, " ...")) return FORMAT("%s %s", names, row->value);
  return row->value[0] == '[' ? FORMAT("%s[=%s", names, row->value + 1) : FORMAT("%s=%s", names, row->value);
}

static void print_wrapped(const char *text, int column) {
  enum { INDENT = 34, WIDTH = 110 };
  const strings words = split(text, ' ');
  for (int i = 0; i < words.count; i++) {
    if (column + (int)strlen(words.items[i]) >= WIDTH || (i == 0 && column >= INDENT)) {
      putchar('\n');
      column = 0;
    }
    column += printf("%*s%s", column < INDENT ? INDENT - column : 1, "", words.items[i]);
  }
  putchar('\n');
}

void print_flags(const flag *flags) {
  for (const flag *row = flags; row->kind; row++) {
    if (row->kind == FLAG_HEADING) {
      printf("\n%s:\n", row->help);
    } else {
      print_wrapped(row->help, printf("  %s", usage_of(row)));
    }
  }
}

static void print_cell(const char *text, const char *escaped) {
  for (; *text; text++) printf("%s%c", strchr(escaped, *text) ? "\\" : "", *text);
}

void print_flags_as_markdown(const flag *flags) {
  for (const flag *row = flags; row->kind; row++) {
    if (row->kind == FLAG_HEADING) {
      printf("\n### %s\n\n| Flag | Meaning |\n|---|---|\n", row->help);
      continue;
    }
    printf("| `");
    print_cell(usage_of(row), "|");
    printf("` | ");
    print_cell(row->help, "|*<");
    printf(" |\n");
  }
}
