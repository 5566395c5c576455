// Sinks. Each paints its sources and their results on a canvas, and hands copies to a pipeline of its own.
#include <gst/app/gstappsrc.h>
#include <string.h>

#include "app/app.h"

enum { DISCARD = 1, WINDOW, FILE_SINK, LAST_TYPE = 6, MOST_QUEUED_FRAMES = 3 };

typedef struct tile {
  GstVideoInfo from;
  GstVideoConverter *converter;
} tile;

struct app_sink {
  const char *name, *description, *path;
  app_layout layout;
  int first_source, tile_count;
  bool is_synced, failed;
  tile *tiles;
  GstVideoInfo info;
  GstBuffer *canvas;
  GstElement *pipeline, *input;
  int64_t start_us;
  GstClockTime next_time;
};

static const char *describe_encoder(vid_group *group) {
  const bool is_h264 = vid_get_int(group, "codec", 1, 1, 2) == 1,
             is_mp4 = vid_get_int(group, "container", 1, 1, 2) == 1;
  const int kilobits = vid_get_int(group, "bitrate", 4000000, 1000, 100000000) / 1000;
  return vid_config_own(
      group->config,
      g_strdup_printf(
          "video/x-raw,format=I420 ! %s speed-preset=veryfast bitrate=%d key-int-max=%d ! %s%s ! filesink name=file",
          is_h264 ? "x264enc" : "x265enc", kilobits, vid_get_int(group, "iframeinterval", 30, 1, G_MAXINT),
          is_h264 ? "" : "h265parse ! ", is_mp4 ? "mp4mux" : "matroskamux"));
}

// autovideosink would go on to frame-buffer sinks, which can crash, and then discard the frames without a word.
static const char *describe_window(vid_group *group) {
  static const struct {
    const char *variable, *element;
  } choices[] = {{"DISPLAY", "xvimagesink"}, {"DISPLAY", "ximagesink"}, {"WAYLAND_DISPLAY", "waylandsink"}};
  for (size_t i = 0; i < G_N_ELEMENTS(choices); i++) {
    const char *display = g_getenv(choices[i].variable);
    g_autoptr(GstElement) trial = display && *display ? gst_element_factory_make(choices[i].element, NULL) : NULL;
    if (!trial) continue;
    const bool opens = gst_element_set_state(trial, GST_STATE_READY) == GST_STATE_CHANGE_SUCCESS;
    gst_element_set_state(trial, GST_STATE_NULL);
    if (opens) return vid_config_own(group->config, g_strconcat(choices[i].element, " sync=false", NULL));
  }
  vid_group_fail(group, "type",
                 "no window can be opened; check DISPLAY and install gstreamer1.0-x, or use type 1 or 3");
  return NULL;
}

static app_sink *read_sink(vid_group *group, int type, const app_layout *layout, int source_count) {
  app_sink *sink = g_new(app_sink, 1);
  *sink = (app_sink){group->name, .layout = *layout, .is_synced = vid_get_bool(group, "sync", type == WINDOW)};
  const int source = vid_get_int(group, "source-id", 0, 0, layout->rows ? G_MAXINT : source_count - 1);
  if (!layout->rows) {
    sink->first_source = source;
    sink->layout.rows = sink->layout.columns = 1;
  }
  sink->tile_count = sink->layout.rows * sink->layout.columns;
  sink->tiles = g_new0(tile, sink->tile_count);
  if (type == WINDOW) sink->description = describe_window(group);
  if (type != FILE_SINK) return sink;
  sink->description = describe_encoder(group);
  sink->path = vid_get_text(group, "output-file");
  if (!sink->path) vid_group_fail(group, "output-file", "a file sink needs it");
  return sink;
}

GPtrArray *app_sinks_read(vid_config *config, const app_layout *layout, int source_count) {
  GPtrArray *sinks = g_ptr_array_new();
  for (guint i = 0; i < config->groups->len; i++) {
    vid_group *group = config->groups->pdata[i];
    if (vid_group_number(group, "sink") < 0 || !vid_group_is_enabled(group)) continue;
    const int type = vid_get_int(group, "type", DISCARD, DISCARD, LAST_TYPE);
    if (type <= FILE_SINK) g_ptr_array_add(sinks, read_sink(group, type, layout, source_count));
    group->was_read = type <= FILE_SINK;
  }
  return sinks;
}

const char *app_sink_path(const app_sink *sink) { return sink->path; }

static bool start_pipeline(app_sink *sink) {
  g_autoptr(GError) error = NULL;
  g_autofree char *text = g_strconcat("appsrc name=input format=time ! videoconvert ! ", sink->description, NULL);
  sink->pipeline = gst_parse_launch_full(text, NULL, GST_PARSE_FLAG_FATAL_ERRORS, &error);
  if (!sink->pipeline) {
    app_warn("[%s] %s; install GStreamer's good and ugly plugins, and the bad ones for H.265", sink->name,
             error->message);
    return false;
  }
  sink->canvas = gst_buffer_new_allocate(NULL, sink->info.size, NULL);
  gst_buffer_memset(sink->canvas, 0, 0, sink->info.size);
  g_autoptr(GstCaps) caps = gst_video_info_to_caps(&sink->info);
  g_autoptr(GstElement) file = gst_bin_get_by_name(GST_BIN(sink->pipeline), "file");
  if (file) g_object_set(file, "location", sink->path, NULL);
  sink->input = gst_bin_get_by_name(GST_BIN(sink->pipeline), "input");
  gst_app_src_set_caps(GST_APP_SRC(sink->input), caps);
  gst_element_set_state(sink->pipeline, GST_STATE_PLAYING);
  return true;
}

static bool start(app_sink *sink, const app_picture *first) {
  const GstVideoInfo *from = &first->mapped.info;
  gst_video_info_set_format(&sink->info, GST_VIDEO_FORMAT_BGRx,
                            GST_ROUND_UP_2(sink->layout.width ? sink->layout.width : from->width),
                            GST_ROUND_UP_2(sink->layout.height ? sink->layout.height : from->height));
  sink->info.fps_n = from->fps_n ? from->fps_n : 30;
  sink->info.fps_d = (from->fps_n ? from->fps_d : 1) * MAX(first->source->keep_every, 1);
  sink->start_us = g_get_monotonic_time();
  return !sink->description || start_pipeline(sink);
}

static void paint(app_sink *sink, int index, const app_picture *picture, const vid_frame *frame) {
  const int width = sink->info.width / sink->layout.columns, height = sink->info.height / sink->layout.rows;
  const int left = index % sink->layout.columns * width, top = index / sink->layout.columns * height;
  tile *t = &sink->tiles[index];
  GstVideoFrame canvas;
  if (!width || !height || !gst_video_frame_map(&canvas, &sink->info, sink->canvas, GST_MAP_WRITE)) return;
  // The converter sees the tile as a whole picture with long rows.
  const int stride = canvas.info.stride[0];
  GstVideoFrame part = canvas;
  part.info.width = width;
  part.info.height = height;
  part.info.fps_n = picture->mapped.info.fps_n;
  part.info.fps_d = picture->mapped.info.fps_d;
  part.info.interlace_mode = picture->mapped.info.interlace_mode;
  part.data[0] = (uint8_t *)canvas.data[0] + (size_t)top * stride + 4 * left;
  if (!t->converter || !gst_video_info_is_equal(&t->from, &picture->mapped.info)) {
    if (t->converter) gst_video_converter_free(t->converter);
    t->from = picture->mapped.info;
    t->converter = gst_video_converter_new(&t->from, &part.info, NULL);
  }
  if (t->converter) gst_video_converter_frame(t->converter, &picture->mapped, &part);
  app_draw(&sink->layout.style, frame, part.data[0], width, height, stride);
  gst_video_frame_unmap(&canvas);
}

static void push(app_sink *sink, GstClockTime time) {
  GstAppSrc *input = GST_APP_SRC(sink->input);
  // A blocking appsrc would wait for ever behind an element that has failed.
  bool is_full = false;
  do {
    if (app_pipeline_ended(sink->pipeline, is_full ? GST_MSECOND : 0, sink->name, &sink->failed)) return;
    is_full = gst_app_src_get_current_level_bytes(input) > MOST_QUEUED_FRAMES * sink->info.size;
  } while (is_full);
  GstBuffer *copy = gst_buffer_copy_deep(sink->canvas);
  copy->pts = time;
  copy->duration = sink->next_time - time;
  gst_app_src_push_buffer(input, copy);
}

bool app_sink_write(app_sink *sink, const app_picture *pictures, const vid_frame *frames, int count) {
  const app_source *shown = NULL;
  for (int i = 0; i < count && !sink->failed; i++) {
    const int index = pictures[i].source->index - sink->first_source;
    if (index < 0 || index >= sink->tile_count) continue;
    if (!sink->start_us) sink->failed = !start(sink, &pictures[i]);
    if (sink->pipeline) paint(sink, index, &pictures[i], &frames[i]);
    if (!shown || pictures[i].source->is_live) shown = pictures[i].source;
  }
  if (!shown || sink->failed) return !sink->failed;

  // Files advance a frame at a time, and live sources by the clock.
  const GstClockTime now = (g_get_monotonic_time() - sink->start_us) * GST_USECOND;
  const GstClockTime step = gst_util_uint64_scale_int(GST_SECOND, sink->info.fps_d, sink->info.fps_n);
  const GstClockTime time = shown->is_live ? MAX(now, sink->next_time) : sink->next_time;
  sink->next_time = time + (shown->is_live ? GST_MSECOND : step);
  if (sink->is_synced && time > now) g_usleep((time - now) / GST_USECOND);
  if (sink->pipeline) push(sink, time);
  return !sink->failed;
}

bool app_sink_close(app_sink *sink) {
  if (sink->pipeline) {
    gst_app_src_end_of_stream(GST_APP_SRC(sink->input));
    if (!sink->failed) app_pipeline_ended(sink->pipeline, GST_CLOCK_TIME_NONE, sink->name, &sink->failed);
    gst_element_set_state(sink->pipeline, GST_STATE_NULL);
    gst_object_unref(sink->input);
    gst_object_unref(sink->pipeline);
    gst_buffer_unref(sink->canvas);
  }
  for (int i = 0; i < sink->tile_count; i++) {
    if (sink->tiles[i].converter) gst_video_converter_free(sink->tiles[i].converter);
  }
  const bool ok = !sink->failed;
  g_free(sink->tiles);
  g_free(sink);
  return ok;
}
