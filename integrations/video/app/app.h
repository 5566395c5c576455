// The parts of ingot-app. Each source decodes on its own threads; the main thread batches, infers, draws and writes.
#pragma once

#include <stdio.h>

#include "config/config.h"
#include "element/frames.h"

void app_warn(const char *format, ...) G_GNUC_PRINTF(1, 2);  // hides the passwords of URIs
// Waits up to `timeout` for the pipeline's end or failure. A failure is printed, and sets *failed.
bool app_pipeline_ended(GstElement *pipeline, GstClockTime timeout, const char *name, bool *failed);

typedef struct app_source {
  struct app_sources *all;
  int index;
  const char *name, *uri;
  bool is_live, loops;
  int keep_every, latency_ms, reconnect_seconds;
  GThread *thread;

  // Under the lock:
  GQueue samples;
  bool ended, failed;
  int64_t dropped;

  // The main thread's:
  int64_t frames, frames_reported;
  vid_tracker tracker;
} app_source;

typedef struct app_sources {
  GPtrArray *list;
  GMutex lock;
  GCond changed;
  int stopping;  // atomic
} app_sources;

typedef struct app_picture {
  app_source *source;
  GstSample *sample;
  GstVideoFrame mapped;
} app_picture;

void app_sources_read(app_sources *sources, vid_config *config);
void app_sources_start(app_sources *sources);
// Takes a sample from each source that has one. It waits for files, and `timeout_us` for live sources. Returns how
// many, which may be 0, or -1 once all have ended.
int app_sources_take(app_sources *sources, int timeout_us, app_picture *out_pictures);
void app_sources_stop(app_sources *sources);

typedef struct app_style {
  bool draws_boxes, draws_text, draws_tracks, draws_masks;
  int border, text_size;
} app_style;

// Draws a frame's objects on a BGRx picture of it.
void app_draw(const app_style *style, const vid_frame *frame, uint8_t *pixels, int width, int height, int stride);

typedef struct app_layout {
  int width, height;
  int rows, columns;  // 0 without a tiled view
  app_style style;
} app_layout;

typedef struct app_sink app_sink;

GPtrArray *app_sinks_read(vid_config *config, const app_layout *layout, int source_count);
const char *app_sink_path(const app_sink *sink);  // NULL unless it writes a file
bool app_sink_write(app_sink *sink, const app_picture *pictures, const vid_frame *frames, int count);
bool app_sink_close(app_sink *sink);  // finishes its file, and frees it

bool app_outputs_are_apart(const GPtrArray *outputs, const GPtrArray *inputs);  // both hold paths

bool app_write_results(FILE *file, const app_picture *picture, const vid_frame *frame);
bool app_write_kitti(const char *folder, const app_source *source, const vid_frame *frame);
void app_print_perf(const app_sources *sources, int line, double interval_seconds, double total_seconds);
