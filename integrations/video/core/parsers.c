// The built-in parsers, which turn a detector's outputs into boxes. They go by the names that configs already use.
#include <math.h>
#include <string.h>

#include "core/stages.h"

static void add_corners(const ingot_video_parse *p, float class_id, float score, const float *corners) {
  if (!(class_id >= 0 && class_id < p->class_count)) return;
  p->add(p, (ingot_video_box){(int)class_id, score, corners[0], corners[1], corners[2] - corners[0],
                              corners[3] - corners[1]});
}

static const ingot_video_output *find_grid(const ingot_video_parse *p, const char *part) {
  for (int i = 0; i < p->output_count; i++) {
    if (strstr(p->outputs[i].name, part) && p->outputs[i].shape.rank == 3) return &p->outputs[i];
  }
  return NULL;
}

static const char *parse_detectnet(const ingot_video_parse *p) {
  const ingot_video_output *scores = find_grid(p, "cov"), *boxes = find_grid(p, "bbox");
  if (!scores || !boxes || ingot_shape_count(&boxes->shape) != 4 * ingot_shape_count(&scores->shape)) {
    return "DetectNet_v2 has outputs named *cov* [C, H, W] and *bbox* [4C, H, W]; for other detectors set "
           "parse-bbox-func-name";
  }
  const float box_unit = 35;
  const int64_t rows = scores->shape.dims[1], columns = scores->shape.dims[2], cells = rows * columns;
  for (int64_t i = 0; i < ingot_shape_count(&scores->shape); i++) {
    const int64_t class_id = i / cells, cell = i % cells, row = cell / columns, column = cell % columns;
    const float x = column * ceilf((float)p->width / columns) + 0.5f, y = row * ceilf((float)p->height / rows) + 0.5f;
    const float *b = boxes->data + 4 * class_id * cells + cell;
    const float corners[] = {x - box_unit * b[0], y - box_unit * b[cells], x + box_unit * b[2 * cells],
                             y + box_unit * b[3 * cells]};
    add_corners(p, class_id, scores->data[i], corners);
  }
  return NULL;
}

static const char *parse_yolo(const ingot_video_parse *p) {
  const ingot_video_output *rows = p->outputs;
  if (rows->shape.rank != 2 || rows->shape.dims[1] != 6)
    return "the YOLO parser reads rows of x1, y1, x2, y2, score, class";
  for (int64_t i = 0; i < rows->shape.dims[0]; i++) {
    const float *row = rows->data + 6 * i;
    add_corners(p, row[5], row[4], row);
  }
  return NULL;
}

static const char *parse_nms(const ingot_video_parse *p) {
  const ingot_video_output *o = p->outputs;
  const int64_t room = p->output_count == 4 ? ingot_shape_count(&o[2].shape) : -1;
  if (room < 0 || ingot_shape_count(&o[0].shape) != 1 || ingot_shape_count(&o[1].shape) != 4 * room ||
      ingot_shape_count(&o[3].shape) != room) {
    return "the NMS parser reads four outputs: a count, boxes [N, 4], scores [N] and classes [N]";
  }
  for (int64_t i = 0; i < room && i < o[0].data[0]; i++) add_corners(p, o[3].data[i], o[2].data[i], o[1].data + 4 * i);
  return NULL;
}

ingot_video_parser *vid_builtin_parser(const char *name) {
  if (!name || !strcmp(name, "NvDsInferParseCustomResnet")) return parse_detectnet;
  if (!strcmp(name, "NvDsInferParseYolo") || !strcmp(name, "NvDsInferParseYoloCuda")) return parse_yolo;
  return strcmp(name, "NvDsInferParseCustomEfficientNMS") ? NULL : parse_nms;
}
