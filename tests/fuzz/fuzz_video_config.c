// Fuzzes the configs of video models, each as a key file and as YAML. They are written to the current folder.
#include <stdio.h>
#include <string.h>

#include "config/config.h"
#include "fuzz.h"

static void ignore_message(void *user, int severity, const char *text) { (void)user, (void)severity, (void)text; }

static void read_as(const char *path, const uint8_t *data, size_t size) {
  remove(path);
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0) report("cannot write %s", path);
  vid_config *config = vid_config_open(path);
  vid_settings settings = {.message = ignore_message};
  // A config names files to read, and these must stay within the folder.
  const char *labels = vid_get_text(vid_config_group(config, "property"), "labelfile-path");
  if (!labels || !strpbrk(labels, "/~")) vid_read_settings(config, &settings);
  vid_config_name_unread(config, ignore_message, NULL);
  vid_config_close(config);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  read_as("config.txt", data, size);
  read_as("config.yml", data, size);
  return 0;
}
