// DeepStream's config files, as key files or YAML.
//
// A getter gives its default for a key that is missing or wrong. The first failure sticks to the config, so a reader
// asks for all its keys and checks once.
#pragma once

#include <glib.h>

#include "core/video.h"

typedef struct vid_entry {
  const char *key, *value;
  int line;
  bool was_read;
} vid_entry;

typedef struct vid_group {
  struct vid_config *config;
  const char *name;
  int line;
  bool was_read;
  GHashTable *keys;
  GPtrArray *entries;  // in the file's order
} vid_group;

typedef struct vid_config {
  const char *path;
  GPtrArray *groups, *owned;
  GPtrArray *paths;  // of the config, and of each file that it has been found to name for reading
  GHashTable *names;
  char *error;  // the first failure, or NULL
} vid_config;

typedef void vid_message(void *user, int severity, const char *text);

vid_config *vid_config_open(const char *path);  // a failure is left in the config
void vid_config_close(vid_config *config);      // frees all that the getters returned
void *vid_config_own(vid_config *config, void *memory);
// The trimmed lines of a text file, blank ones included, or NULL. The caller frees them with g_strfreev.
char **vid_read_lines(const char *path, GError **error);
// Warns of each group and key that no getter asked for.
void vid_config_name_unread(const vid_config *config, vid_message *message, void *user);

vid_group *vid_config_group(vid_config *config, const char *name);  // an empty one if the file lacks it
// The N of a group that is called <prefix>N, or -1.
int vid_group_number(const vid_group *group, const char *prefix);
bool vid_group_is_enabled(vid_group *group);  // the keys of one that is not count as read
void vid_group_fail(vid_group *group, const char *key, const char *format, ...) G_GNUC_PRINTF(3, 4);

const char *vid_get_text(vid_group *group, const char *key);
const char *vid_get_path(vid_group *group, const char *key);  // relative to the config's folder
int vid_get_int(vid_group *group, const char *key, int fallback, int least, int most);
bool vid_get_bool(vid_group *group, const char *key, bool fallback);
double vid_get_number(vid_group *group, const char *key, double fallback);
int vid_get_numbers(vid_group *group, const char *key, double **out_values);  // returns how many
int vid_get_ints(vid_group *group, const char *key, int **out_values);        // none is negative

// Reads an nvinfer config into settings that belong to it. Their message and user are set beforehand.
void vid_read_settings(vid_config *config, vid_settings *settings);
// Reads the keys that an app config's group may override.
void vid_read_overrides(vid_group *group, vid_settings *settings);
