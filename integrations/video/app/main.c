// ingot-app: runs the pipeline that a deepstream-app config describes.
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <string.h>

#include "app/app.h"

enum { LARGEST_SIDE = 16384 };

typedef struct stage {
  vid_config *config;
  vid_settings settings;
  vid_model *model;
} stage;

typedef struct app {
  vid_config *config;
  app_sources sources;
  GPtrArray *stages, *sinks;  // the primary model comes first
  int width, height, timeout_us, perf_seconds;
  bool tracks;
  int64_t next_track;
  const char *detections_folder, *tracks_folder;
  FILE *results;
} app;

static volatile sig_atomic_t interrupted;

static void interrupt(G_GNUC_UNUSED int number) { interrupted = 1; }

static void print_message(G_GNUC_UNUSED void *user, int severity, const char *text) {
  if (severity == INGOT_WARNING) {
    app_warn("warning: %s", text);
  } else {
    puts(text);
  }
}

// Reading the config

static void read_stage(app *a, vid_group *group, bool is_secondary) {
  if (!vid_group_is_enabled(group)) return;
  if (vid_get_int(group, "plugin-type", 0, 0, 1)) vid_group_fail(group, "plugin-type", "only nvinfer configs are read");
  const char *path = vid_get_path(group, "config-file");
  if (!path) {
    vid_group_fail(group, "config-file", "it is missing");
    return;
  }
  stage *s = g_new(stage, 1);
  *s = (stage){vid_config_open(path), {.message = print_message}};
  g_ptr_array_add(a->stages, s);
  vid_read_settings(s->config, &s->settings);
  if (s->config->error) vid_group_fail(group, "config-file", "%s", s->config->error);
  vid_read_overrides(group, &s->settings);
  s->settings.is_secondary = is_secondary;
}

static app_layout read_layout(app *a) {
  app_layout layout = {a->width, a->height};
  vid_group *tiles = vid_config_group(a->config, "tiled-display"), *osd = vid_config_group(a->config, "osd");
  if (vid_group_is_enabled(tiles)) {
    const int count = MAX((int)a->sources.list->len, 1);
    layout.width = vid_get_int(tiles, "width", a->width, 2, LARGEST_SIDE);
    layout.height = vid_get_int(tiles, "height", a->height, 2, LARGEST_SIDE);
    layout.columns = vid_get_int(tiles, "columns", (int)ceil(sqrt(count)), 1, 64);
    const int rows = (count + layout.columns - 1) / layout.columns, asked = vid_get_int(tiles, "rows", rows, 1, 64);
    layout.rows = MAX(rows, asked);
  }
  if (!vid_group_is_enabled(osd)) return layout;
  layout.style = (app_style){
      .draws_boxes = vid_get_bool(osd, "display-bbox", true),
      .draws_text = vid_get_bool(osd, "display-text", true),
      .draws_tracks = vid_get_bool(vid_config_group(a->config, "tracker"), "display-tracking-id", true),
      .draws_masks = vid_get_bool(osd, "display-mask", false),
      .border = vid_get_int(osd, "border-width", 3, 0, 100),
      .text_size = vid_get_int(osd, "text-size", 12, 0, 200),
  };
  return layout;
}

static const char *read_folder(vid_group *group, const char *key) {
  const char *folder = vid_get_path(group, key);
  if (folder && !g_file_test(folder, G_FILE_TEST_IS_DIR)) {
    app_warn("warning: [%s] %s: %s is not a folder, so nothing is written there", group->name, key, folder);
    return NULL;
  }
  return folder;
}

static bool read_config(app *a) {
  vid_config *config = a->config;
  vid_group *top = vid_config_group(config, "application"), *mux = vid_config_group(config, "streammux");
  a->perf_seconds = vid_get_int(top, "perf-measurement-interval-sec", 5, 1, G_MAXINT);
  if (!vid_get_bool(top, "enable-perf-measurement", false)) a->perf_seconds = 0;
  a->detections_folder = read_folder(top, "gie-kitti-output-dir");
  a->tracks_folder = read_folder(top, "kitti-track-output-dir");
  a->width = vid_get_int(mux, "width", 0, 2, LARGEST_SIDE);
  a->height = vid_get_int(mux, "height", 0, 2, LARGEST_SIDE);
  const int timeout = vid_get_int(mux, "batched-push-timeout", -1, -1, G_MAXINT);
  a->timeout_us = timeout < 0 ? 40000 : timeout;
  a->tracks = vid_group_is_enabled(vid_config_group(config, "tracker"));
  app_sources_read(&a->sources, config);
  read_stage(a, vid_config_group(config, "primary-gie"), false);
  for (guint i = 0; i < config->groups->len; i++) {
    if (vid_group_number(config->groups->pdata[i], "secondary-gie") >= 0) read_stage(a, config->groups->pdata[i], true);
  }
  const app_layout layout = read_layout(a);
  a->sinks = app_sinks_read(config, &layout, (int)a->sources.list->len);
  if (config->error) {
    app_warn("error: %s", config->error);
    return false;
  }
  vid_config_name_unread(config, print_message, NULL);
  if (a->tracks) puts("Tracking with the built-in tracker");
  return true;
}

static bool open_models(app *a) {
  for (guint i = 0; i < a->stages->len; i++) {
    stage *s = a->stages->pdata[i];
    vid_error error;
    vid_config_name_unread(s->config, print_message, NULL);
    s->model = vid_model_open(&s->settings, &error);
    if (s->model) continue;
    app_warn("error: %s: %s", s->config->path, error.text);
    return false;
  }
  return true;
}

// Running

static bool infer(app *a, bool secondary, vid_frame *frames, int count) {
  for (guint i = 0; i < a->stages->len; i++) {
    const stage *s = a->stages->pdata[i];
    vid_error error;
    if (s->settings.is_secondary != secondary || vid_model_run(s->model, frames, count, &error)) continue;
    app_warn("error: %s: %s", s->config->path, error.text);
    return false;
  }
  return true;
}

static bool process(app *a, const app_picture *pictures, vid_frame *frames, int count) {
  bool ok = infer(a, false, frames, count);
  for (int i = 0; ok && i < count; i++) {
    app_source *source = pictures[i].source;
    ok = app_write_kitti(a->detections_folder, source, &frames[i]);
    if (!a->tracks) continue;
    vid_tracker_update(&source->tracker, &frames[i], &a->next_track);
    ok = ok && app_write_kitti(a->tracks_folder, source, &frames[i]);
  }
  ok = ok && infer(a, true, frames, count);
  for (int i = 0; ok && a->results && i < count; i++) ok = app_write_results(a->results, &pictures[i], &frames[i]);
  for (guint i = 0; ok && i < a->sinks->len; i++) ok = app_sink_write(a->sinks->pdata[i], pictures, frames, count);
  return ok;
}

static bool run_batch(app *a, app_picture *pictures, vid_frame *frames, int taken) {
  int count = 0;
  for (int i = 0; i < taken; i++) {
    app_picture *picture = &pictures[count];
    *picture = pictures[i];
    GstVideoInfo info;
    if (!gst_video_info_from_caps(&info, gst_sample_get_caps(picture->sample)) ||
        !gst_video_frame_map(&picture->mapped, &info, gst_sample_get_buffer(picture->sample), GST_MAP_READ)) {
      app_warn("[%s] a frame cannot be read, and is left out", picture->source->name);
      gst_sample_unref(picture->sample);
      continue;
    }
    vid_frame *frame = &frames[count++];
    *frame = vid_frame_wrap(&picture->mapped);
    if (a->width) frame->view_width = a->width;
    if (a->height) frame->view_height = a->height;
  }
  const bool ok = !count || process(a, pictures, frames, count);
  for (int i = 0; i < count; i++) {
    pictures[i].source->frames++;
    vid_frame_clear(&frames[i]);
    gst_video_frame_unmap(&pictures[i].mapped);
    gst_sample_unref(pictures[i].sample);
  }
  return ok;
}

static bool run(app *a) {
  // A second signal ends the process at once.
  const struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
  g_autofree app_picture *pictures = g_new(app_picture, a->sources.list->len);
  g_autofree vid_frame *frames = g_new(vid_frame, a->sources.list->len);
  g_autoptr(GTimer) timer = g_timer_new();
  double reported = 0;
  bool ok = true;
  app_sources_start(&a->sources);
  for (int count, line = 0;
       ok && !interrupted && (count = app_sources_take(&a->sources, a->timeout_us, pictures)) >= 0;) {
    ok = run_batch(a, pictures, frames, count);
    const double now = g_timer_elapsed(timer, NULL);
    if (!a->perf_seconds || now - reported < a->perf_seconds) continue;
    app_print_perf(&a->sources, line++, now - reported, now);
    reported = now;
  }
  app_sources_stop(&a->sources);
  for (guint i = 0; i < a->sources.list->len; i++) {
    const app_source *source = a->sources.list->pdata[i];
    printf("Source %u: %" PRId64 " frames, %" PRId64 " dropped%s\n", i, source->frames, source->dropped,
           source->failed ? ", failed" : "");
    ok = ok && !source->failed;
  }
  return ok;
}

static bool note_input(void *inputs, const char *path, G_GNUC_UNUSED vid_error *error) {
  g_ptr_array_add(inputs, g_strdup(path));
  return true;
}

static bool check_outputs(const app *a, const char *results_path) {
  g_autoptr(GPtrArray) inputs = g_ptr_array_new_with_free_func(g_free), outputs = g_ptr_array_new();
  for (guint i = 0; i <= a->stages->len; i++) {
    const stage *s = i ? a->stages->pdata[i - 1] : NULL;
    const GPtrArray *paths = (s ? s->config : a->config)->paths;
    for (guint k = 0; k < paths->len; k++) g_ptr_array_add(inputs, g_strdup(paths->pdata[k]));
    vid_error reported_on_opening;
    if (s && s->settings.onnx_path) vid_visit_model_files(&s->settings, note_input, inputs, &reported_on_opening);
  }
  if (results_path) g_ptr_array_add(outputs, (void *)results_path);
  for (guint i = 0; i < a->sinks->len; i++) {
    const char *path = app_sink_path(a->sinks->pdata[i]);
    if (path) g_ptr_array_add(outputs, (void *)path);
  }
  return app_outputs_are_apart(outputs, inputs);
}

static bool open_results(app *a, const char *path) {
  if (!path || (a->results = fopen(path, "w"))) return true;
  app_warn("error: cannot write %s: %s", path, strerror(errno));
  return false;
}

static bool run_config(const char *path, const char *results_path) {
  app a = {vid_config_open(path), .stages = g_ptr_array_new_with_free_func(g_free)};
  bool ok = read_config(&a) && check_outputs(&a, results_path) && open_models(&a) && open_results(&a, results_path) &&
            run(&a);
  for (guint i = 0; i < a.sinks->len; i++) ok &= app_sink_close(a.sinks->pdata[i]);
  if (a.results) ok &= !fclose(a.results);
  for (guint i = 0; i < a.stages->len; i++) {
    const stage *s = a.stages->pdata[i];
    vid_model_close(s->model);
    vid_config_close(s->config);
  }
  g_ptr_array_unref(a.stages);
  g_ptr_array_unref(a.sinks);
  g_ptr_array_unref(a.sources.list);
  vid_config_close(a.config);
  return ok;
}

int main(int argc, char **argv) {
  g_auto(GStrv) paths = NULL;
  g_autofree char *results_path = NULL;
  const GOptionEntry entries[] = {
      {"cfg-file", 'c', 0, G_OPTION_ARG_FILENAME_ARRAY, &paths, "The deepstream-app config to run", "FILE"},
      {"results", 0, 0, G_OPTION_ARG_FILENAME, &results_path, "Write one line of JSON for each frame", "FILE"},
      {0},
  };
  g_autoptr(GError) error = NULL;
  g_autoptr(GOptionContext) options = g_option_context_new("- run models on video");
  g_option_context_add_main_entries(options, entries, NULL);
  if (!g_option_context_parse(options, &argc, &argv, &error) || argc > 1 || !paths || paths[1]) {
    app_warn("%s; see --help", error ? error->message : "name one config file with -c");
    return 2;
  }
  setvbuf(stdout, NULL, _IOLBF, 0);
  gst_init(NULL, NULL);
  const bool ok = run_config(paths[0], results_path);
  gst_deinit();
  puts(ok ? "App run successful" : "App run failed");
  return !ok;
}
