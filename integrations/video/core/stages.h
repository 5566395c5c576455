// The stages that a model is made of.
#pragma once

#include "core/video.h"

// A part of a frame that goes through the model.
typedef struct vid_crop {
  vid_frame *frame;
  int object;       // whose box it is, or VID_NONE for the whole frame
  vid_rect source;  // in view pixels
  vid_rect target;  // where it lands in the network's input
} vid_crop;

static inline int vid_channels(const vid_settings *settings) { return settings->color == VID_GRAY ? 1 : 3; }

void vid_say(const vid_settings *settings, int severity, const char *format, ...) __attribute__((format(printf, 3, 4)));

// Loads the cached engine, or builds and caches one.
ingot_engine *vid_engine_open(const vid_settings *settings, ingot_device *device, vid_error *error);
// The shape of a batch of pictures for this input, with the sizes that the settings give.
bool vid_input_shape(const vid_settings *settings, const ingot_tensor_info *input, ingot_shape *out_shape,
                     vid_error *error);

typedef struct vid_preprocessor vid_preprocessor;

// The settings have their final width and height.
vid_preprocessor *vid_preprocessor_create(const vid_settings *settings, ingot_device *device, void *stream,
                                          vid_error *error);
void vid_preprocessor_destroy(vid_preprocessor *p);
bool vid_preprocessor_load(vid_preprocessor *p, const vid_frame *frame, vid_error *error);
// Enqueues the work that turns a crop of the loaded frame into float32 at the device address `to`.
bool vid_preprocessor_run(vid_preprocessor *p, const vid_crop *crop, void *to, vid_error *error);
bool vid_preprocessor_wait(vid_preprocessor *p, vid_error *error);

ingot_video_parser *vid_builtin_parser(const char *name);  // NULL if there is none; a NULL name is DetectNet_v2

typedef struct vid_candidate {
  int class_id, order;
  float score;
  vid_rect box;
  bool is_claimed;  // by a DBSCAN cluster
} vid_candidate;

// Leaves the boxes to report at the front, by class and then by falling score. Returns how many.
int vid_cluster(const vid_settings *s, vid_candidate *items, int count);

// A classifier's labels for tracked objects. It starts as {0}, and its owner frees `items`.
typedef struct vid_history {
  struct vid_verdict *items;
  int count, capacity, sorted;  // those noted in this run lie after the sorted ones
} vid_history;

// Adds the labels of the object's track to it. False if it has to be classified.
bool vid_history_recall(vid_history *history, int most_reuses, vid_object *object);
void vid_history_note(vid_history *history, const vid_object *object, int first_label);
void vid_history_end_run(vid_history *history);

// Each adds what one crop's outputs say to its frame.
bool vid_add_detections(const vid_settings *s, ingot_video_parser *parser, const vid_crop *crop,
                        const ingot_video_output *outputs, int count, vid_error *error);
void vid_add_labels(const vid_settings *s, const vid_crop *crop, const ingot_video_output *outputs, int count);
bool vid_add_mask(const vid_settings *s, const vid_crop *crop, const ingot_video_output *output, vid_error *error);
