// The hook for a detector's own output parser, which a video config names with custom-lib-path and
// parse-bbox-func-name. The library declares its function with INGOT_BOX_PARSER(name).
#ifndef INGOT_VIDEO_PARSER_H
#define INGOT_VIDEO_PARSER_H

#include "ingot.h"

// One picture's part of an output, as float32 and without the batch dimension.
typedef struct ingot_video_output {
  const char *name;
  ingot_shape shape;
  const float *data;
} ingot_video_output;

typedef struct ingot_video_box {
  int class_id;
  float score, left, top, width, height;  // in the pixels of the network's input
} ingot_video_box;

typedef struct ingot_video_parse {
  const ingot_video_output *outputs;
  int output_count;
  int width, height;  // of the network's input
  int class_count;
  void (*add)(const struct ingot_video_parse *parse, ingot_video_box box);  // thresholds and clustering follow
  void *host;
} ingot_video_parse;

// Returns NULL, or a constant text that says what is wrong with the outputs.
typedef const char *ingot_video_parser(const ingot_video_parse *parse);

#ifdef __cplusplus
#define INGOT_VIDEO_EXPORT extern "C" INGOT_API
#else
#define INGOT_VIDEO_EXPORT INGOT_API
#endif

// Exports the parser as ingot_parser_<name>, so that a function compiled for DeepStream is never called by mistake.
#define INGOT_BOX_PARSER(name)                               \
  INGOT_VIDEO_EXPORT ingot_video_parser ingot_parser_##name; \
  const char *ingot_parser_##name(const ingot_video_parse *parse)

#endif
