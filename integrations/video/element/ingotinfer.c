// The ingotinfer element: runs a model on each frame, and attaches its results as region-of-interest metadata.
#include <gst/video/gstvideofilter.h>
#include <math.h>

#include "config/config.h"
#include "element/frames.h"

enum {
  UNIQUE_ID = 1,
  PROCESS_MODE,
  BATCH_SIZE,
  INTERVAL,
  GPU_ID,
  ON_GIE,
  CONFIG_PATH,
  ENGINE_PATH,
  ON_CLASSES,
  PROPERTY_END
};

typedef struct IngotInfer {
  GstVideoFilter parent;
  GValue values[PROPERTY_END];  // only those that were set, which beat the file
  vid_config *config;
  vid_settings settings;
  vid_model *model;
} IngotInfer;

typedef GstVideoFilterClass IngotInferClass;

GType ingot_infer_get_type(void);
G_DEFINE_TYPE(IngotInfer, ingot_infer, GST_TYPE_VIDEO_FILTER)  // NOLINT
GST_DEBUG_CATEGORY_STATIC(debug_category);
#define GST_CAT_DEFAULT debug_category

static void post_message(void *self, int severity, const char *text) {
  if (severity == INGOT_WARNING) {
    GST_ELEMENT_WARNING(self, LIBRARY, SETTINGS, ("%s", text), (NULL));
  } else {
    GST_INFO_OBJECT(self, "%s", text);
  }
}

static int int_property(IngotInfer *self, int id, int fallback) {
  return G_IS_VALUE(&self->values[id]) ? g_value_get_int(&self->values[id]) : fallback;
}

static char *text_property(IngotInfer *self, int id) {
  return G_IS_VALUE(&self->values[id]) ? g_value_dup_string(&self->values[id]) : NULL;
}

static bool apply_properties(IngotInfer *self, vid_error *error) {
  vid_settings *s = &self->settings;
  s->gie = int_property(self, UNIQUE_ID, s->gie);
  s->is_secondary = int_property(self, PROCESS_MODE, 1 + s->is_secondary) == 2;
  s->batch_size = int_property(self, BATCH_SIZE, s->batch_size);
  s->interval = int_property(self, INTERVAL, s->interval);
  s->gpu_id = int_property(self, GPU_ID, s->gpu_id);
  s->on_gie = int_property(self, ON_GIE, s->on_gie);
  char *engine = text_property(self, ENGINE_PATH);
  if (engine) s->engine_path = vid_config_own(self->config, engine);
  g_autofree char *classes = text_property(self, ON_CLASSES);
  if (!classes) return true;
  g_auto(GStrv) fields = g_strsplit_set(classes, ":;", -1);
  s->on_classes = vid_config_own(self->config, g_new(int, g_strv_length(fields) + 1));
  s->on_class_count = 0;
  for (char **field = fields; *field; field++) {
    guint64 id;
    if (!**field) continue;
    if (!g_ascii_string_to_unsigned(*field, 10, 0, G_MAXINT, &id, NULL))
      return vid_fail(error, "infer-on-class-ids: '%s' is not a class number", *field);
    s->on_classes[s->on_class_count++] = (int)id;
  }
  return true;
}

static bool open_model(IngotInfer *self, vid_error *error) {
  g_autofree char *path = text_property(self, CONFIG_PATH);
  if (!path) return vid_fail(error, "set config-file-path");
  self->config = vid_config_open(path);
  self->settings = (vid_settings){.message = post_message, .user = self};
  vid_read_settings(self->config, &self->settings);
  if (self->config->error) return vid_fail(error, "%s", self->config->error);
  vid_config_name_unread(self->config, post_message, self);
  if (apply_properties(self, error)) self->model = vid_model_open(&self->settings, error);
  return self->model;
}

static gboolean stop(GstBaseTransform *base) {
  IngotInfer *self = (IngotInfer *)base;
  vid_model_close(self->model);
  vid_config_close(self->config);
  self->model = NULL;
  self->config = NULL;
  return TRUE;
}

static gboolean start(GstBaseTransform *base) {
  vid_error error;
  if (open_model((IngotInfer *)base, &error)) return TRUE;
  GST_ELEMENT_ERROR(base, LIBRARY, SETTINGS, ("%s", error.text), (NULL));
  stop(base);
  return FALSE;
}

// Adds the buffer's regions to the frame as objects, and lists them in the same order.
static void read_regions(GstBuffer *buffer, vid_frame *frame, GPtrArray *regions) {
  void *state = NULL;
  for (GstMeta *meta;
       (meta = gst_buffer_iterate_meta_filtered(buffer, &state, GST_VIDEO_REGION_OF_INTEREST_META_API_TYPE));) {
    GstVideoRegionOfInterestMeta *region = (GstVideoRegionOfInterestMeta *)meta;
    vid_object *object =
        vid_frame_add(frame, VID_NONE, VID_NONE, (vid_rect){region->x, region->y, region->w, region->h});
    const GstStructure *detection = gst_video_region_of_interest_meta_get_param(region, "detection");
    if (detection)
      gst_structure_get(detection, "gie-id", G_TYPE_INT, &object->gie, "class-id", G_TYPE_INT, &object->class_id, NULL);
    g_ptr_array_add(regions, region);
  }
}

static GstStructure *describe(const char *name, int gie, int class_id, const char *label, double score) {
  return gst_structure_new(name, "gie-id", G_TYPE_INT, gie, "class-id", G_TYPE_INT, class_id, "label", G_TYPE_STRING,
                           label, "confidence", G_TYPE_DOUBLE, score, NULL);
}

static void add_region(GstBuffer *buffer, const vid_object *object, GPtrArray *regions) {
  const vid_rect box = object->box;
  GstVideoRegionOfInterestMeta *region = gst_buffer_add_video_region_of_interest_meta(
      buffer, object->text, (guint)box.left, (guint)box.top, lroundf(box.width), lroundf(box.height));
  region->id = (int)regions->len;
  region->parent_id =
      object->parent == VID_NONE ? -1 : ((GstVideoRegionOfInterestMeta *)regions->pdata[object->parent])->id;
  g_ptr_array_add(regions, region);
  gst_video_region_of_interest_meta_add_param(
      region, describe("detection", object->gie, object->class_id, object->text, object->score));
  if (!object->mask) return;
  g_autoptr(GBytes) mask = g_bytes_new(object->mask, sizeof *object->mask * object->mask_width * object->mask_height);
  gst_video_region_of_interest_meta_add_param(
      region, gst_structure_new("segmentation", "width", G_TYPE_INT, object->mask_width, "height", G_TYPE_INT,
                                object->mask_height, "classes", G_TYPE_BYTES, mask, NULL));
}

static void write_regions(GstBuffer *buffer, const vid_frame *frame, GPtrArray *regions) {
  for (int i = 0; i < frame->object_count; i++) {
    const vid_object *object = &frame->objects[i];
    if (i == (int)regions->len) add_region(buffer, object, regions);
    GstVideoRegionOfInterestMeta *region = regions->pdata[i];
    for (const vid_label *label = object->labels; label < object->labels + object->label_count; label++) {
      GstStructure *result = describe("classification", label->gie, label->class_id, label->text, label->score);
      gst_structure_set(result, "output", G_TYPE_INT, label->output, NULL);
      gst_video_region_of_interest_meta_add_param(region, result);
    }
    for (GList *param = region->params; param; param = param->next) {
      GST_LOG("region %d at %u,%u %ux%u: %" GST_PTR_FORMAT, region->id, region->x, region->y, region->w, region->h,
              param->data);
    }
  }
}

// The pixels are mapped only for reading, so that a decoder's frames are not copied.
static GstFlowReturn transform(GstBaseTransform *base, GstBuffer *buffer) {
  IngotInfer *self = (IngotInfer *)base;
  GstVideoFrame mapped;
  vid_error error = {"a frame is smaller than its caps say"};
  bool ok = gst_video_frame_map(&mapped, &self->parent.in_info, buffer, GST_MAP_READ | GST_VIDEO_FRAME_MAP_FLAG_NO_REF);
  if (ok) {
    vid_frame frame = vid_frame_wrap(&mapped);
    g_autoptr(GPtrArray) regions = g_ptr_array_new();
    read_regions(buffer, &frame, regions);
    ok = vid_model_run(self->model, &frame, 1, &error);
    gst_video_frame_unmap(&mapped);
    if (ok) write_regions(buffer, &frame, regions);
    vid_frame_clear(&frame);
  }
  if (!ok) GST_ELEMENT_ERROR(self, STREAM, FAILED, ("%s", error.text), (NULL));
  return ok ? GST_FLOW_OK : GST_FLOW_ERROR;
}

static void set_property(GObject *object, guint id, const GValue *value, GParamSpec *spec) {
  GValue *kept = &((IngotInfer *)object)->values[id];
  if (!G_IS_VALUE(kept)) g_value_init(kept, spec->value_type);
  g_value_copy(value, kept);
}

static void get_property(GObject *object, guint id, GValue *value, GParamSpec *spec) {
  const GValue *kept = &((IngotInfer *)object)->values[id];
  g_value_copy(G_IS_VALUE(kept) ? kept : g_param_spec_get_default_value(spec), value);
}

static void finalize(GObject *object) {
  for (int id = 0; id < PROPERTY_END; id++) g_value_unset(&((IngotInfer *)object)->values[id]);
  G_OBJECT_CLASS(ingot_infer_parent_class)->finalize(object);
}

static void ingot_infer_init(IngotInfer *self) {
  gst_base_transform_set_in_place(GST_BASE_TRANSFORM(self), TRUE);
  gst_base_transform_set_qos_enabled(GST_BASE_TRANSFORM(self), FALSE);
}

static void install_properties(GObjectClass *object) {
  const GParamFlags flags = G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_READY;
  GParamSpec *specs[PROPERTY_END] = {
      [UNIQUE_ID] = g_param_spec_int("unique-id", NULL, "The id on this model's results", 1, G_MAXINT, 15, flags),
      [PROCESS_MODE] = g_param_spec_int("process-mode", NULL, "1 for frames, 2 for objects", 1, 2, 1, flags),
      [BATCH_SIZE] = g_param_spec_int("batch-size", NULL, "The most objects in one run", 1, 1024, 1, flags),
      [INTERVAL] = g_param_spec_int("interval", NULL, "Frames to skip after each one", 0, G_MAXINT, 0, flags),
      [GPU_ID] = g_param_spec_int("gpu-id", NULL, "The GPU to run on", 0, 1023, 0, flags),
      [ON_GIE] = g_param_spec_int("infer-on-gie-id", NULL, "Whose objects; -1 for all", -1, G_MAXINT, -1, flags),
      [CONFIG_PATH] = g_param_spec_string("config-file-path", NULL, "An nvinfer config", NULL, flags),
      [ENGINE_PATH] = g_param_spec_string("model-engine-file", NULL, "Used without an onnx-file", NULL, flags),
      [ON_CLASSES] = g_param_spec_string("infer-on-class-ids", NULL, "Which classes, as in 0:2", NULL, flags),
  };
  g_object_class_install_properties(object, PROPERTY_END, specs);
}

static void ingot_infer_class_init(IngotInferClass *class) {
  GObjectClass *object = G_OBJECT_CLASS(class);
  object->set_property = set_property;
  object->get_property = get_property;
  object->finalize = finalize;
  install_properties(object);

  GstElementClass *element = GST_ELEMENT_CLASS(class);
  g_autoptr(GstCaps) caps = gst_caps_from_string(GST_VIDEO_CAPS_MAKE(VID_FORMATS));
  GST_MINI_OBJECT_FLAG_SET(caps, GST_MINI_OBJECT_FLAG_MAY_BE_LEAKED);  // the class keeps them for good
  gst_element_class_add_pad_template(element, gst_pad_template_new("sink", GST_PAD_SINK, GST_PAD_ALWAYS, caps));
  gst_element_class_add_pad_template(element, gst_pad_template_new("src", GST_PAD_SRC, GST_PAD_ALWAYS, caps));
  gst_element_class_set_static_metadata(element, "Ingot inference", "Filter/Analyzer/Video",
                                        "Runs an ONNX model as an nvinfer config describes", "Ingot");

  GstBaseTransformClass *base = GST_BASE_TRANSFORM_CLASS(class);
  base->start = start;
  base->stop = stop;
  base->transform = NULL;
  base->transform_ip = transform;
}

static gboolean register_element(GstPlugin *plugin) {
  GST_DEBUG_CATEGORY_INIT(debug_category, "ingotinfer", 0, "Ingot inference");
  return gst_element_register(plugin, "ingotinfer", GST_RANK_NONE, ingot_infer_get_type());
}

#define PACKAGE "ingot"
GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, ingot, "Inference with Ingot", register_element, VID_VERSION,
                  "Apache-2.0", "Ingot", "Ingot")
