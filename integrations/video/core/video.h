// Models run on video frames: pre-processing, inference, parsing and tracking. Nothing here needs GStreamer or GLib.
#pragma once

#include "ingot_video_parser.h"

enum { VID_MAX_LABELS = 8, VID_NONE = -1 };

typedef struct vid_error {
  char text[1024];
} vid_error;

typedef struct vid_rect {
  float left, top, width, height;
} vid_rect;

typedef struct vid_label {
  int gie, output, class_id;
  float score;
  const char *text;  // belongs to the model's settings; "" if it has none
} vid_label;

typedef struct vid_object {
  int parent;         // an index into the frame's objects, or VID_NONE
  int gie, class_id;  // the class is VID_NONE for the object that stands for a whole frame
  int64_t track;
  float score;
  vid_rect box;
  const char *text;
  vid_label labels[VID_MAX_LABELS];
  int label_count;
  int32_t *mask;  // a segmenter's class for each pixel, or VID_NONE
  int mask_width, mask_height;
} vid_object;

// Where the 8-bit samples of R, G or B, or of Y, U or V, lie.
typedef struct vid_component {
  const uint8_t *plane;
  size_t plane_bytes;
  int offset, row_step, pixel_step;
  int x_shift, y_shift;  // 1 where it has half the resolution
} vid_component;

typedef struct vid_frame {
  int width, height;
  int view_width, view_height;  // the size in whose pixels boxes are given
  vid_component components[3];
  bool is_yuv, is_full_range;
  double kr, kb;  // of a YUV frame: the shares of red and blue in luma
  vid_object *objects;
  int object_count, object_capacity;
  bool was_skipped;  // the primary model's interval passed over it
} vid_frame;

typedef struct vid_class_settings {
  float pre_threshold, post_threshold, iou_threshold;
  float eps, min_cluster_score;
  int min_boxes;  // 0 leaves DBSCAN out
  int top_k, min_width, min_height, max_width, max_height, roi_top, roi_bottom;
  bool is_filtered_out;
} vid_class_settings;

typedef enum vid_network_type { VID_DETECTOR, VID_CLASSIFIER, VID_SEGMENTER } vid_network_type;
typedef enum vid_color { VID_RGB, VID_BGR, VID_GRAY } vid_color;

// What an nvinfer config says. It must outlive the model and its results.
typedef struct vid_settings {
  const char *onnx_path, *engine_path, *device;
  int gpu_id, batch_size, gie, interval;
  bool fp16;
  const char *calibration_path, *calibration;  // of INT8's scales; the text is NULL unless they are wanted
  size_t calibration_size;
  vid_network_type type;

  int height, width;  // 0 takes the model's
  bool channels_last, keep_aspect, center, bilinear;
  vid_color color;
  float scale, offsets[3];

  char ***labels;  // lines of fields; each list ends in NULL
  int label_lines;
  float threshold;  // of a classifier or a segmenter
  bool mask_channels_last;
  const char *parser_name, *parser_library;
  bool use_dbscan, use_nms;
  int class_count;
  vid_class_settings *classes;

  bool is_secondary;
  int on_gie, *on_classes, on_class_count;
  int reinfer_interval;  // frames for which a tracked object keeps its labels
  int min_width, min_height, max_width, max_height;

  void (*message)(void *user, int severity, const char *text);
  void *user;
} vid_settings;

// Each returns false, so that a caller can return it.
bool vid_fail(vid_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Frees `failure` and keeps its text; true if there was none.
bool vid_check(vid_error *error, ingot_error *failure);
// Like realloc for an array, but ends the process when memory runs out, as GLib and GStreamer do.
void *vid_resize(void *items, size_t count, size_t size);

// The pointer is valid until the next object is added.
vid_object *vid_frame_add(vid_frame *frame, int parent, int gie, vid_rect box);
void vid_frame_clear(vid_frame *frame);     // frees its objects
float vid_overlap(vid_rect a, vid_rect b);  // intersection over union

typedef struct vid_model vid_model;

vid_model *vid_model_open(const vid_settings *settings, vid_error *error);
void vid_model_close(vid_model *model);
// Adds the model's results to the frames' objects.
bool vid_model_run(vid_model *model, vid_frame *frames, int count, vid_error *error);

// Follows one source's detections from frame to frame. It starts as {0}.
typedef struct vid_tracker {
  struct vid_track *tracks;
  int count;
} vid_tracker;

// Gives each detection a track, numbering new ones from *next_id. A skipped frame gets the predicted boxes.
void vid_tracker_update(vid_tracker *tracker, vid_frame *frame, int64_t *next_id);
void vid_tracker_clear(vid_tracker *tracker);

// Calls `visit` for the ONNX file and for each file of its external data, until one fails.
bool vid_visit_model_files(const vid_settings *settings, bool (*visit)(void *state, const char *path, vid_error *error),
                           void *state, vid_error *error);
