// Sources. Each has a pipeline of its own, so that its failure leaves the others running.
#include <gst/app/gstappsink.h>
#include <string.h>

#include "app/app.h"

enum { QUEUE_LENGTH = 3, MOST_SOURCES = 1024, POLL_US = 50000 };
enum { CAMERA = 1, URI, REPEATED_URI, RTSP, CSI };

static const char *read_uri(vid_group *group) {
  const char *uri = vid_get_text(group, "uri");
  if (!uri || !strstr(uri, "://")) {
    vid_group_fail(group, "uri", "expected a URI, such as file://video.mp4 or rtsp://host/path");
    return "";
  }
  if (!g_str_has_prefix(uri, "file://")) return uri;
  const char *written = uri + strlen("file://");
  g_autofree char *unescaped = g_uri_unescape_string(written, NULL);
  g_autofree char *config = g_canonicalize_filename(group->config->path, NULL);
  g_autofree char *folder = g_path_get_dirname(config);
  g_autofree char *path = g_canonicalize_filename(unescaped ? unescaped : written, folder);
  g_ptr_array_add(group->config->paths, g_strdup(path));
  return vid_config_own(group->config, g_filename_to_uri(path, NULL, NULL));
}

static void read_source(app_sources *sources, vid_group *group) {
  const int type = vid_get_int(group, "type", URI, CAMERA, CSI);
  if (type == CAMERA || type == CSI) vid_group_fail(group, "type", "cameras are not supported; use type 2, 3 or 4");
  app_source source = {sources, .name = group->name, .uri = read_uri(group)};
  source.is_live = g_str_has_prefix(source.uri, "rtsp");
  source.loops = vid_get_bool(vid_config_group(group->config, "tests"), "file-loop", false);
  source.keep_every = vid_get_int(group, "drop-frame-interval", 0, 0, G_MAXINT);
  source.latency_ms = vid_get_int(group, "latency", 100, 0, G_MAXINT);
  source.reconnect_seconds = vid_get_int(group, "rtsp-reconnect-interval-sec", 0, 0, G_MAXINT);
  if (!source.reconnect_seconds) source.reconnect_seconds = 10;
  const int copies = vid_get_int(group, "num-sources", 1, 1, MOST_SOURCES);
  for (int i = 0; i < (type == REPEATED_URI ? copies : 1); i++) {
    source.index = (int)sources->list->len;
    g_ptr_array_add(sources->list, vid_config_own(group->config, g_memdup2(&source, sizeof source)));
  }
  if (sources->list->len > MOST_SOURCES) vid_group_fail(group, "uri", "there may be at most %d sources", MOST_SOURCES);
}

void app_sources_read(app_sources *sources, vid_config *config) {
  sources->list = g_ptr_array_new();
  for (guint i = 0; i < config->groups->len && !config->error; i++) {
    vid_group *group = config->groups->pdata[i];
    if (vid_group_number(group, "source") >= 0 && vid_group_is_enabled(group)) read_source(sources, group);
  }
  if (!sources->list->len) vid_group_fail(vid_config_group(config, "source0"), "enable", "no source is enabled");
}

static bool is_stopping(app_source *source) { return g_atomic_int_get(&source->all->stopping); }

static void enqueue(app_source *source, GstSample *sample) {
  app_sources *all = source->all;
  g_mutex_lock(&all->lock);
  while (!source->is_live && source->samples.length >= QUEUE_LENGTH && !is_stopping(source))
    g_cond_wait(&all->changed, &all->lock);
  if (source->is_live && source->samples.length >= QUEUE_LENGTH) {
    gst_sample_unref(g_queue_pop_head(&source->samples));
    source->dropped++;
  }
  g_queue_push_tail(&source->samples, sample);
  g_cond_broadcast(&all->changed);
  g_mutex_unlock(&all->lock);
}

static void set_latency(G_GNUC_UNUSED GstElement *bin, GstElement *element, app_source *source) {
  if (g_object_class_find_property(G_OBJECT_GET_CLASS(element), "latency"))
    g_object_set(element, "latency", source->latency_ms, NULL);
}

// Returns how many frames were decoded before the stream ended, failed or, if it is live, fell silent.
static int64_t pull_frames(app_source *source, GstElement *pipeline, bool *failed) {
  g_autoptr(GstElement) sink = gst_bin_get_by_name(GST_BIN(pipeline), "sink");
  int64_t count = 0, heard = g_get_monotonic_time();
  while (!is_stopping(source)) {
    GstSample *sample = gst_app_sink_try_pull_sample(GST_APP_SINK(sink), POLL_US * GST_USECOND);
    if (sample) {
      if (count++ % MAX(source->keep_every, 1)) {
        gst_sample_unref(sample);
      } else {
        enqueue(source, sample);
      }
      heard = g_get_monotonic_time();
    }
    // The bus is left alone while frames come, so that none is lost to a later failure.
    if (sample) continue;
    if (app_pipeline_ended(pipeline, gst_app_sink_is_eos(GST_APP_SINK(sink)) ? POLL_US * GST_USECOND : 0, source->name,
                           failed))
      break;
    const int64_t patience = count ? source->reconnect_seconds : MAX(source->reconnect_seconds, 10);
    if (source->is_live && g_get_monotonic_time() - heard > patience * G_USEC_PER_SEC) break;
  }
  return count;
}

// Other messages would pile up unread.
static GstBusSyncReply keep_endings(G_GNUC_UNUSED GstBus *bus, GstMessage *message, G_GNUC_UNUSED void *user) {
  if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_EOS || GST_MESSAGE_TYPE(message) == GST_MESSAGE_ERROR)
    return GST_BUS_PASS;
  gst_message_unref(message);
  return GST_BUS_DROP;
}

static int64_t play(app_source *source, bool *failed) {
  g_autoptr(GError) error = NULL;
  g_autoptr(GstElement) pipeline = gst_parse_launch(
      "uridecodebin name=decoder ! videoconvert ! "
      "capsfilter caps=\"video/x-raw,format=" VID_FORMATS
      "\" ! appsink name=sink sync=false max-buffers=1 enable-last-sample=false",
      &error);
  if (error) {
    app_warn("[%s] %s; install GStreamer's base plugins", source->name, error->message);
    *failed = true;
    return 0;
  }
  g_autoptr(GstElement) decoder = gst_bin_get_by_name(GST_BIN(pipeline), "decoder");
  g_object_set(decoder, "uri", source->uri, NULL);
  g_signal_connect(decoder, "source-setup", G_CALLBACK(set_latency), source);
  gst_bus_set_sync_handler(GST_ELEMENT_BUS(pipeline), keep_endings, NULL, NULL);
  gst_element_set_state(pipeline, GST_STATE_PLAYING);
  const int64_t count = pull_frames(source, pipeline, failed);
  gst_element_set_state(pipeline, GST_STATE_NULL);
  return count;
}

static void *run_source(void *data) {
  app_source *source = data;
  bool failed = false;
  for (;;) {
    const int64_t count = play(source, &failed);
    if (is_stopping(source) || !(source->is_live || (source->loops && count && !failed))) break;
    if (!source->is_live) continue;
    app_warn("[%s] lost; reconnecting", source->name);
    for (int waited = 0; waited < G_USEC_PER_SEC && !is_stopping(source); waited += POLL_US) g_usleep(POLL_US);
  }
  g_mutex_lock(&source->all->lock);
  source->ended = true;
  source->failed = failed && !source->is_live;
  g_cond_broadcast(&source->all->changed);
  g_mutex_unlock(&source->all->lock);
  return NULL;
}

void app_sources_start(app_sources *sources) {
  static const char *const gpu_decoders[] = {"nvh264dec", "nvh265dec", "nvvp9dec", "nvav1dec"};
  for (size_t i = 0; i < G_N_ELEMENTS(gpu_decoders); i++) {
    GstPluginFeature *decoder = gst_registry_lookup_feature(gst_registry_get(), gpu_decoders[i]);
    if (!decoder) continue;
    gst_plugin_feature_set_rank(decoder, GST_RANK_PRIMARY + 1);
    gst_object_unref(decoder);
  }
  for (guint i = 0; i < sources->list->len; i++) {
    app_source *source = sources->list->pdata[i];
    source->thread = g_thread_new("source", run_source, source);
  }
}

typedef struct census {
  int ready, late_files, late_live;
} census;

static census count_sources(const app_sources *sources) {
  census c = {0};
  for (guint i = 0; i < sources->list->len; i++) {
    const app_source *source = sources->list->pdata[i];
    if (source->samples.length) c.ready++;
    if (!source->samples.length && !source->ended) ++*(source->is_live ? &c.late_live : &c.late_files);
  }
  return c;
}

int app_sources_take(app_sources *sources, int timeout_us, app_picture *out_pictures) {
  g_autoptr(GMutexLocker) held = g_mutex_locker_new(&sources->lock);
  (void)held;
  const int64_t poll_end = g_get_monotonic_time() + POLL_US;
  census c;
  while (c = count_sources(sources), c.late_files || !c.ready) {
    if (!c.late_files && !c.late_live) return -1;
    if (!g_cond_wait_until(&sources->changed, &sources->lock, poll_end)) return 0;
  }
  const int64_t deadline = g_get_monotonic_time() + timeout_us;
  while (count_sources(sources).late_live && g_cond_wait_until(&sources->changed, &sources->lock, deadline)) {
  }
  int count = 0;
  for (guint i = 0; i < sources->list->len; i++) {
    app_source *source = sources->list->pdata[i];
    if (source->samples.length) out_pictures[count++] = (app_picture){source, g_queue_pop_head(&source->samples)};
  }
  g_cond_broadcast(&sources->changed);
  return count;
}

void app_sources_stop(app_sources *sources) {
  g_mutex_lock(&sources->lock);
  g_atomic_int_set(&sources->stopping, 1);
  g_cond_broadcast(&sources->changed);
  g_mutex_unlock(&sources->lock);
  for (guint i = 0; i < sources->list->len; i++) {
    app_source *source = sources->list->pdata[i];
    g_thread_join(source->thread);
    while (source->samples.length) gst_sample_unref(g_queue_pop_head(&source->samples));
    vid_tracker_clear(&source->tracker);
  }
}
