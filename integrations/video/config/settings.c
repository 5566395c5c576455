// What the keys of an nvinfer config mean.
#include <string.h>

#include "config/config.h"
#include "core/stages.h"

enum { MOST_CLASSES = 100000, LARGEST_SIDE = 16384 };

static void warn(const vid_settings *s, vid_group *group, const char *key, const char *text) {
  vid_say(s, INGOT_WARNING, "%s: [%s] %s: %s", group->config->path, group->name, key, text);
}

static void read_labels(vid_group *group, vid_settings *s) {
  const char *path = vid_get_path(group, "labelfile-path");
  if (!path) return;
  g_autoptr(GError) error = NULL;
  g_auto(GStrv) lines = vid_read_lines(path, &error);
  if (!lines) {
    vid_group_fail(group, "labelfile-path", "%s", error->message);
    return;
  }
  s->labels = vid_config_own(group->config, g_new0(char **, g_strv_length(lines) + 1));
  s->label_lines = 0;
  for (char **line = lines; *line; line++) {
    if (!**line) continue;
    if (strlen(*line) > 1 && g_str_has_suffix(*line, ";")) (*line)[strlen(*line) - 1] = 0;
    char **fields = s->labels[s->label_lines++] = vid_config_own(group->config, g_strsplit(*line, ";", -1));
    for (; *fields; fields++) g_strstrip(vid_config_own(group->config, *fields));
  }
  if (!s->label_lines) warn(s, group, "labelfile-path", "the file has no labels");
}

void vid_read_overrides(vid_group *group, vid_settings *s) {
  const char *engine = vid_get_path(group, "model-engine-file");
  if (engine) s->engine_path = engine;
  s->batch_size = vid_get_int(group, "batch-size", s->batch_size, 1, 1024);
  s->interval = vid_get_int(group, "interval", s->interval, 0, G_MAXINT);
  s->gie = vid_get_int(group, "gie-unique-id", s->gie, 1, G_MAXINT);
  s->gpu_id = vid_get_int(group, "gpu-id", s->gpu_id, 0, 1023);
  s->on_gie = vid_get_int(group, "operate-on-gie-id", s->on_gie, -1, G_MAXINT);
  if (vid_get_text(group, "operate-on-class-ids"))
    s->on_class_count = vid_get_ints(group, "operate-on-class-ids", &s->on_classes);
  read_labels(group, s);
}

static void read_precision(vid_group *group, vid_settings *s) {
  enum { FP32, INT8, FP16, BEST };
  const int mode = vid_get_int(group, "network-mode", FP32, FP32, BEST);
  s->fp16 = mode != FP32;
  s->calibration_path = vid_get_path(group, "int8-calib-file");
  if (!s->onnx_path || mode == FP32 || mode == FP16) return;
  g_autoptr(GError) error = NULL;
  char *text;
  if (!s->calibration_path) {
    if (mode == INT8) warn(s, group, "network-mode", "FP16 is used outside Q/DQ nodes; for INT8, give int8-calib-file");
  } else if (g_file_get_contents(s->calibration_path, &text, &s->calibration_size, &error)) {
    s->calibration = vid_config_own(group->config, text);
  } else {
    g_autofree char *why = g_strdup_printf("FP16 is used: %s", error->message);
    warn(s, group, "int8-calib-file", why);
  }
}

static void read_dims(vid_group *group, vid_settings *s) {
  static const char *const keys[] = {"uff-input-dims", "input-dims", "infer-dims"};  // the last one wins
  for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
    int *dims;
    const int count = vid_get_ints(group, keys[i], &dims);
    if (!count) continue;
    if (count < 3 || count > 4 || MIN(dims[1], dims[2]) < 1 || MAX(dims[1], dims[2]) > LARGEST_SIDE) {
      vid_group_fail(group, keys[i], "expected channels;height;width, with sides from 1 to %d", LARGEST_SIDE);
      return;
    }
    if (dims[0] != vid_channels(s))
      vid_group_fail(group, keys[i], "model-color-format has %d channels, not %d", vid_channels(s), dims[0]);
    s->height = dims[1];
    s->width = dims[2];
  }
}

static void read_preprocessing(vid_group *group, vid_settings *s) {
  s->color = vid_get_int(group, "model-color-format", VID_RGB, VID_RGB, VID_GRAY);
  s->channels_last = vid_get_int(group, "network-input-order", 0, 0, 1);
  s->keep_aspect = vid_get_bool(group, "maintain-aspect-ratio", false);
  s->center = vid_get_bool(group, "symmetric-padding", false);
  s->scale = vid_get_number(group, "net-scale-factor", 1);
  const int filter = vid_get_int(group, "scaling-filter", 0, 0, 6);
  s->bilinear = filter >= 1 && filter <= 4;
  if (s->bilinear && filter != 1) warn(s, group, "scaling-filter", "bilinear scaling is used instead");
  double *offsets;
  const int count = vid_get_numbers(group, "offsets", &offsets);
  if (count && count != vid_channels(s))
    vid_group_fail(group, "offsets", "expected %d numbers, not %d", vid_channels(s), count);
  for (int i = 0; i < MIN(count, 3); i++) s->offsets[i] = offsets[i];
  if (vid_get_text(group, "mean-file")) vid_group_fail(group, "mean-file", "not supported; give offsets instead");
  read_dims(group, s);
}

static void read_class(vid_group *group, vid_class_settings *c) {
  c->pre_threshold =
      vid_get_number(group, "pre-cluster-threshold", vid_get_number(group, "threshold", c->pre_threshold));
  c->post_threshold = vid_get_number(group, "post-cluster-threshold", c->post_threshold);
  c->iou_threshold = vid_get_number(group, "nms-iou-threshold", c->iou_threshold);
  c->eps = vid_get_number(group, "eps", c->eps);
  if (c->eps < 0 || c->eps > 1) vid_group_fail(group, "eps", "%g is not from 0 to 1", c->eps);
  c->min_boxes = vid_get_int(group, "minBoxes", c->min_boxes, 0, G_MAXINT);
  c->min_cluster_score = vid_get_number(group, "dbscan-min-score", c->min_cluster_score);
  c->top_k = vid_get_int(group, "topk", c->top_k, -1, G_MAXINT);
  c->min_width = vid_get_int(group, "detected-min-w", c->min_width, 0, G_MAXINT);
  c->min_height = vid_get_int(group, "detected-min-h", c->min_height, 0, G_MAXINT);
  c->max_width = vid_get_int(group, "detected-max-w", c->max_width, 0, G_MAXINT);
  c->max_height = vid_get_int(group, "detected-max-h", c->max_height, 0, G_MAXINT);
  c->roi_top = vid_get_int(group, "roi-top-offset", c->roi_top, 0, G_MAXINT);
  c->roi_bottom = vid_get_int(group, "roi-bottom-offset", c->roi_bottom, 0, G_MAXINT);
}

static void read_detector(vid_group *group, vid_settings *s) {
  enum { RECTANGLES, DBSCAN, NMS, HYBRID, NO_CLUSTERING };
  vid_config *config = group->config;
  s->parser_name = vid_get_text(group, "parse-bbox-func-name");
  s->parser_library = vid_get_path(group, "custom-lib-path");
  s->class_count = vid_get_int(group, "num-detected-classes", 0, 1, MOST_CLASSES);
  if (!s->class_count)
    vid_group_fail(group, "num-detected-classes", "a detector needs it; for a classifier set network-type=1");
  const int mode = vid_get_int(group, "cluster-mode", vid_get_bool(group, "enable-dbscan", false), 0, NO_CLUSTERING);
  s->use_dbscan = mode == DBSCAN || mode == HYBRID;
  s->use_nms = mode != DBSCAN && mode != NO_CLUSTERING;

  vid_class_settings all = {.pre_threshold = 0.2f, .iou_threshold = mode ? 0.3f : 0.5f, .top_k = mode ? -1 : 20};
  read_class(vid_config_group(config, "class-attrs-all"), &all);
  s->classes = vid_config_own(config, g_new(vid_class_settings, s->class_count + 1));
  for (int i = 0; i < s->class_count; i++) s->classes[i] = all;
  for (guint i = 0; i < config->groups->len; i++) {
    vid_group *own = config->groups->pdata[i];
    const int id = vid_group_number(own, "class-attrs-");
    if (id >= s->class_count) vid_group_fail(own, "class", "num-detected-classes is only %d", s->class_count);
    if (id >= 0 && id < s->class_count) read_class(vid_config_group(config, own->name), &s->classes[id]);
  }
  int *ids;
  for (int i = vid_get_ints(group, "filter-out-class-ids", &ids); i--;) {
    if (ids[i] < s->class_count) s->classes[ids[i]].is_filtered_out = true;
  }
}

static vid_network_type read_type(vid_group *group) {
  const int type = vid_get_int(group, "network-type", vid_get_bool(group, "is-classifier", false), 0, G_MAXINT);
  if (type <= VID_SEGMENTER) return (vid_network_type)type;
  vid_group_fail(group, "network-type",
                 "%d is not supported; use 0 for a detector, 1 for a classifier or 2 for a segmenter", type);
  return VID_DETECTOR;
}

void vid_read_settings(vid_config *config, vid_settings *s) {
  vid_group *group = vid_config_group(config, "property");
  *s = (vid_settings){.device = g_getenv("INGOT_DEVICE"),
                      .batch_size = 1,
                      .gie = 15,
                      .on_gie = -1,
                      .message = s->message,
                      .user = s->user};
  s->onnx_path = vid_get_path(group, "onnx-file");
  vid_read_overrides(group, s);
  if (!s->onnx_path && !s->engine_path)
    vid_group_fail(group, "onnx-file", "it is missing; export Caffe, UFF and encrypted TAO models to ONNX");
  read_precision(group, s);
  read_preprocessing(group, s);

  s->is_secondary = vid_get_int(group, "process-mode", 1, 1, 2) == 2;
  s->reinfer_interval = vid_get_int(group, "secondary-reinfer-interval", G_MAXINT, 0, G_MAXINT);
  s->min_width = vid_get_int(group, "input-object-min-width", 0, 0, G_MAXINT);
  s->min_height = vid_get_int(group, "input-object-min-height", 0, 0, G_MAXINT);
  s->max_width = vid_get_int(group, "input-object-max-width", 0, 0, G_MAXINT);
  s->max_height = vid_get_int(group, "input-object-max-height", 0, 0, G_MAXINT);

  s->type = read_type(group);
  if (s->type == VID_DETECTOR) read_detector(group, s);
  if (s->type == VID_CLASSIFIER) s->threshold = vid_get_number(group, "classifier-threshold", 0);
  if (s->type == VID_SEGMENTER) {
    s->threshold = vid_get_number(group, "segmentation-threshold", 0);
    s->mask_channels_last = vid_get_int(group, "segmentation-output-order", 0, 0, 1);
  }
}
