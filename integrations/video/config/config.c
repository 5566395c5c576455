// Reads both syntaxes into one table. GKeyFile would lose the line numbers that messages need.
#include "config/config.h"

#include <math.h>
#include <string.h>
#include <yaml.h>

void *vid_config_own(vid_config *config, void *memory) {
  g_ptr_array_add(config->owned, memory);
  return memory;
}

static void fail_at(vid_config *config, int line, const char *problem) {
  if (config->error) return;
  config->error = line ? g_strdup_printf("%s:%d: %s", config->path, line, problem)
                       : g_strdup_printf("%s: %s", config->path, problem);
}

static vid_group *add_group(vid_config *config, const char *name, int line) {
  vid_group *group = g_hash_table_lookup(config->names, name);
  if (group) return group;
  group = g_new(vid_group, 1);
  *group = (vid_group){config, vid_config_own(config, g_strdup(name)),    line,
                       false,  g_hash_table_new(g_str_hash, g_str_equal), g_ptr_array_new_with_free_func(g_free)};
  g_hash_table_insert(config->names, (char *)group->name, group);
  g_ptr_array_add(config->groups, group);
  return group;
}

static void free_group(void *data) {
  vid_group *group = data;
  g_hash_table_unref(group->keys);
  g_ptr_array_unref(group->entries);
  g_free(group);
}

static void add_entry(vid_group *group, const char *key, const char *value, int line) {
  vid_entry *entry = g_new(vid_entry, 1);
  *entry = (vid_entry){g_strstrip(vid_config_own(group->config, g_strdup(key))),
                       g_strstrip(vid_config_own(group->config, g_strdup(value))), line};
  g_ptr_array_add(group->entries, entry);
  g_hash_table_insert(group->keys, (char *)entry->key, entry);
}

static char **read_indented_lines(const char *path, GError **error) {
  g_autofree char *text = NULL;
  gsize size;
  if (!g_file_get_contents(path, &text, &size, error)) return NULL;
  if (!g_utf8_validate_len(text, size, NULL)) {
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, "%s is not UTF-8 text; save it as that", path);
    return NULL;
  }
  char **lines = g_regex_split_simple("\\r\\n?|\\n", text + (g_str_has_prefix(text, "\xef\xbb\xbf") ? 3 : 0), 0, 0);
  for (char **line = lines; *line; line++) g_strchomp(*line);
  return lines;
}

char **vid_read_lines(const char *path, GError **error) {
  char **lines = read_indented_lines(path, error);
  for (char **line = lines; line && *line; line++) g_strchug(*line);
  return lines;
}

static void read_key_file(vid_config *config) {
  g_autoptr(GError) error = NULL;
  g_auto(GStrv) lines = vid_read_lines(config->path, &error);
  if (!lines) config->error = g_strdup(error->message);
  vid_group *group = NULL;
  for (int i = 0; !config->error && lines[i]; i++) {
    char *line = lines[i], *equals = strchr(line, '=');
    if (!*line || *line == '#') continue;
    if (*line == '[' && g_str_has_suffix(line, "]")) {
      line[strlen(line) - 1] = 0;
      group = add_group(config, g_strstrip(line + 1), i + 1);
    } else if (equals && group) {
      *equals = 0;
      add_entry(group, line, equals + 1, i + 1);
    } else {
      fail_at(config, i + 1, group ? "expected key=value" : "expected a [group]");
    }
  }
}

static void read_yaml_events(vid_config *config, yaml_parser_t *parser) {
  vid_group *group = NULL;
  const char *key = NULL;
  int depth = 0;
  for (bool done = false; !done && !config->error;) {
    yaml_event_t event;
    if (!yaml_parser_parse(parser, &event)) {
      fail_at(config, (int)parser->problem_mark.line + 1, parser->problem);
      return;
    }
    const int line = (int)event.start_mark.line + 1;
    const char *text = event.type == YAML_SCALAR_EVENT ? (const char *)event.data.scalar.value : NULL;
    depth += (event.type == YAML_MAPPING_START_EVENT) - (event.type == YAML_MAPPING_END_EVENT);
    if (depth > 2 || event.type == YAML_SEQUENCE_START_EVENT || event.type == YAML_ALIAS_EVENT ||
        (text && depth == 2 && !group)) {
      fail_at(config, line, "expected groups of 'key: value'; write a list as 1;2;3");
    } else if (text && depth == 1 && *text) {
      group = add_group(config, text, line);
    } else if (text && depth == 2) {
      if (key) add_entry(group, key, text, line);
      key = key ? NULL : vid_config_own(config, g_strdup(text));
    }
    done = event.type == YAML_STREAM_END_EVENT;
    yaml_event_delete(&event);
  }
}

static void read_yaml(vid_config *config) {
  g_autoptr(GError) error = NULL;
  g_auto(GStrv) lines = read_indented_lines(config->path, &error);  // libyaml refuses a tab on a blank line
  if (!lines) {
    config->error = g_strdup(error->message);
    return;
  }
  g_autofree char *text = g_strjoinv("\n", lines);
  yaml_parser_t parser;
  yaml_parser_initialize(&parser);
  yaml_parser_set_input_string(&parser, (unsigned char *)text, strlen(text));
  read_yaml_events(config, &parser);
  yaml_parser_delete(&parser);
}

vid_config *vid_config_open(const char *path) {
  vid_config *config = g_new0(vid_config, 1);
  config->groups = g_ptr_array_new_with_free_func(free_group);
  config->owned = g_ptr_array_new_with_free_func(g_free);
  config->names = g_hash_table_new(g_str_hash, g_str_equal);
  config->path = vid_config_own(config, g_strdup(path));
  config->paths = g_ptr_array_new_with_free_func(g_free);
  g_ptr_array_add(config->paths, g_strdup(path));
  g_autofree char *name = g_ascii_strdown(path, -1);
  (g_str_has_suffix(name, ".yml") || g_str_has_suffix(name, ".yaml") ? read_yaml : read_key_file)(config);
  return config;
}

void vid_config_close(vid_config *config) {
  if (!config) return;
  g_hash_table_unref(config->names);
  g_ptr_array_unref(config->groups);
  g_ptr_array_unref(config->paths);
  g_ptr_array_unref(config->owned);
  g_free(config->error);
  g_free(config);
}

void vid_config_name_unread(const vid_config *config, vid_message *message, void *user) {
  for (guint g = 0; g < config->groups->len; g++) {
    const vid_group *group = config->groups->pdata[g];
    const vid_entry *enable = g_hash_table_lookup(group->keys, "enable");
    if (enable && g_regex_match_simple("^(0|false)\\s*(#|$)", enable->value, G_REGEX_CASELESS, 0)) continue;
    if (!group->was_read) {
      g_autofree char *text = g_strdup_printf("%s:%d: [%s] is not honoured", config->path, group->line, group->name);
      message(user, INGOT_WARNING, text);
      continue;
    }
    for (guint i = 0; i < group->entries->len; i++) {
      const vid_entry *entry = group->entries->pdata[i];
      if (entry->was_read) continue;
      g_autofree char *text =
          g_strdup_printf("%s:%d: [%s] %s is not honoured", config->path, entry->line, group->name, entry->key);
      message(user, INGOT_WARNING, text);
    }
  }
}

vid_group *vid_config_group(vid_config *config, const char *name) {
  vid_group *group = add_group(config, name, 0);
  group->was_read = true;
  return group;
}

int vid_group_number(const vid_group *group, const char *prefix) {
  guint64 number;
  const bool matches = g_str_has_prefix(group->name, prefix) &&
                       g_ascii_string_to_unsigned(group->name + strlen(prefix), 10, 0, G_MAXINT, &number, NULL);
  return matches ? (int)number : -1;
}

bool vid_group_is_enabled(vid_group *group) {
  group->was_read = true;
  if (vid_get_bool(group, "enable", false)) return true;
  for (guint i = 0; i < group->entries->len; i++) ((vid_entry *)group->entries->pdata[i])->was_read = true;
  return false;
}

void vid_group_fail(vid_group *group, const char *key, const char *format, ...) {
  va_list args;
  va_start(args, format);
  g_autofree char *problem = g_strdup_vprintf(format, args);
  va_end(args);
  g_autofree char *text = g_strdup_printf("[%s] %s: %s", group->name, key, problem);
  const vid_entry *entry = g_hash_table_lookup(group->keys, key);
  fail_at(group->config, entry ? entry->line : group->line, text);
}

const char *vid_get_text(vid_group *group, const char *key) {
  vid_entry *entry = g_hash_table_lookup(group->keys, key);
  if (!entry) return NULL;
  entry->was_read = true;
  return *entry->value ? entry->value : NULL;
}

// GLib stops reading a whole number at a space, so DeepStream's users put comments after their numbers.
static const char *get_uncommented(vid_group *group, const char *key) {
  const char *text = vid_get_text(group, key);
  const char *comment = text ? strchr(text, '#') : NULL;
  if (!comment || comment == text) return text;
  return g_strchomp(vid_config_own(group->config, g_strndup(text, comment - text)));
}

const char *vid_get_path(vid_group *group, const char *key) {
  const char *text = vid_get_text(group, key);
  if (!text) return NULL;
  g_autofree char *folder = g_path_get_dirname(group->config->path);
  char *path = g_path_is_absolute(text) ? g_strdup(text) : g_build_filename(folder, text, NULL);
  g_ptr_array_add(group->config->paths, path);
  return path;
}

int vid_get_int(vid_group *group, const char *key, int fallback, int least, int most) {
  const char *text = get_uncommented(group, key);
  gint64 value;
  if (!text) return fallback;
  if (g_ascii_string_to_signed(text, 10, least, most, &value, NULL)) return (int)value;
  vid_group_fail(group, key, "'%s' is not a whole number from %d to %d", text, least, most);
  return fallback;
}

bool vid_get_bool(vid_group *group, const char *key, bool fallback) {
  const char *text = get_uncommented(group, key);
  if (!text) return fallback;
  if (!strcmp(text, "1") || !g_ascii_strcasecmp(text, "true")) return true;
  if (strcmp(text, "0") != 0 && g_ascii_strcasecmp(text, "false"))
    vid_group_fail(group, key, "'%s' is not 0 or 1", text);
  return false;
}

int vid_get_numbers(vid_group *group, const char *key, double **out_values) {
  const char *text = get_uncommented(group, key);
  g_auto(GStrv) fields = g_strsplit(text ? text : "", ";", -1);
  double *values = *out_values = vid_config_own(group->config, g_new(double, g_strv_length(fields) + 1));
  int count = 0;
  for (; fields[count] && (*g_strstrip(fields[count]) || fields[count + 1]); count++) {
    char *end;
    values[count] = g_ascii_strtod(fields[count], &end);
    if (end != fields[count] && !*end && isfinite((float)values[count])) continue;
    vid_group_fail(group, key, "'%s' is not a number", fields[count]);
    return 0;
  }
  return count;
}

double vid_get_number(vid_group *group, const char *key, double fallback) {
  double *values;
  const int count = vid_get_numbers(group, key, &values);
  if (count > 1) vid_group_fail(group, key, "expected one number, not %d", count);
  return count ? values[0] : fallback;
}

int vid_get_ints(vid_group *group, const char *key, int **out_values) {
  double *values;
  const int count = vid_get_numbers(group, key, &values);
  *out_values = vid_config_own(group->config, g_new(int, count + 1));
  for (int i = 0; i < count; i++) {
    if (values[i] < 0 || values[i] > G_MAXINT || values[i] != floor(values[i])) {
      vid_group_fail(group, key, "%g is not a whole number from 0 up", values[i]);
      return 0;
    }
    (*out_values)[i] = (int)values[i];
  }
  return count;
}
