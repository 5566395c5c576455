// Turns a crop's outputs into results on its frame: clustered boxes, labels or a mask.
#include <math.h>
#include <stdlib.h>

#include "core/stages.h"

static const char *label_text(const vid_settings *s, int line, int field) {
  if (line >= s->label_lines) return "";
  for (int i = 0; s->labels[line][i]; i++) {
    if (i == field) return s->labels[line][i];
  }
  return "";
}

// Detectors

typedef struct candidates {
  const vid_settings *settings;
  vid_candidate *items;
  int count, capacity;
} candidates;

static vid_rect clipped(vid_rect box, float width, float height) {
  const float left = fmaxf(box.left, 0), top = fmaxf(box.top, 0);
  return (vid_rect){left, top, fminf(box.left + box.width, width) - left, fminf(box.top + box.height, height) - top};
}

static void add_candidate(const ingot_video_parse *parse, ingot_video_box b) {
  candidates *list = parse->host;
  if (b.class_id < 0 || b.class_id >= parse->class_count) return;
  const vid_class_settings *c = &list->settings->classes[b.class_id];
  if (b.score < c->pre_threshold || c->is_filtered_out || !isfinite(b.score + b.left + b.top + b.width + b.height))
    return;
  const vid_rect box = clipped((vid_rect){b.left, b.top, b.width, b.height}, parse->width, parse->height);
  if (box.width <= 0 || box.height <= 0) return;
  if (list->count == list->capacity) {
    list->capacity = 2 * list->capacity + 64;
    list->items = vid_resize(list->items, list->capacity, sizeof *list->items);
  }
  list->items[list->count] = (vid_candidate){b.class_id, list->count, b.score, box};
  list->count++;
}

static void attach(const vid_settings *s, const vid_crop *crop, const vid_candidate *found) {
  const vid_class_settings *c = &s->classes[found->class_id];
  const float x = crop->source.width / crop->target.width, y = crop->source.height / crop->target.height;
  vid_rect box = {(found->box.left - crop->target.left) * x, (found->box.top - crop->target.top) * y,
                  found->box.width * x, found->box.height * y};
  box = clipped(box, crop->source.width, crop->source.height);
  box.left += crop->source.left;
  box.top += crop->source.top;
  if (box.width <= 0 || box.height <= 0 || box.width < c->min_width || box.height < c->min_height) return;
  if ((c->max_width && box.width > c->max_width) || (c->max_height && box.height > c->max_height)) return;
  if (box.top < c->roi_top || (c->roi_bottom && box.top + box.height > crop->frame->view_height - c->roi_bottom))
    return;
  vid_object *object = vid_frame_add(crop->frame, crop->object, s->gie, box);
  object->class_id = found->class_id;
  object->score = found->score;
  object->text = label_text(s, found->class_id, 0);
}

bool vid_add_detections(const vid_settings *s, ingot_video_parser *parser, const vid_crop *crop,
                        const ingot_video_output *outputs, int count, vid_error *error) {
  candidates list = {s};
  const char *problem =
      parser(&(ingot_video_parse){outputs, count, s->width, s->height, s->class_count, add_candidate, &list});
  list.count = vid_cluster(s, list.items, list.count);
  for (int i = 0; !problem && i < list.count; i++) attach(s, crop, &list.items[i]);
  free(list.items);
  return !problem || vid_fail(error, "model %d: %s", s->gie, problem);
}

// Classifiers and segmenters

static int best_above(float threshold, const float *scores, int64_t count, int64_t step) {
  int best = VID_NONE;
  for (int i = 0; i < count; i++) {
    if (scores[i * step] > threshold) {
      threshold = scores[i * step];
      best = i;
    }
  }
  return best;
}

void vid_add_labels(const vid_settings *s, const vid_crop *crop, const ingot_video_output *outputs, int count) {
  vid_object *object = crop->object == VID_NONE ? NULL : &crop->frame->objects[crop->object];
  for (int i = 0; i < count; i++) {
    const int best = best_above(fmaxf(s->threshold, 0), outputs[i].data, ingot_shape_count(&outputs[i].shape), 1);
    if (best == VID_NONE) continue;
    if (!object) object = vid_frame_add(crop->frame, VID_NONE, s->gie, crop->source);
    if (object->label_count == VID_MAX_LABELS) return;
    const bool one_a_line = count == 1 && s->label_lines > 1 && !s->labels[0][1];
    const char *text = one_a_line ? label_text(s, best, 0) : label_text(s, i, best);
    object->labels[object->label_count++] = (vid_label){s->gie, i, best, outputs[i].data[best], text};
  }
}

bool vid_add_mask(const vid_settings *s, const vid_crop *crop, const ingot_video_output *output, vid_error *error) {
  if (output->shape.rank != 3)
    return vid_fail(error, "output '%s' must have a score for each class and pixel", output->name);
  const bool last = s->mask_channels_last;
  const int64_t *dims = output->shape.dims, classes = dims[last ? 2 : 0];
  vid_object *object = vid_frame_add(crop->frame, crop->object, s->gie, crop->source);
  const int64_t height = dims[last ? 0 : 1], width = dims[last ? 1 : 2];
  // The mask covers the object's box, so a letterbox's padding is cut off.
  const int64_t left = (int64_t)crop->target.left * width / s->width,
                top = (int64_t)crop->target.top * height / s->height;
  object->mask_width = (int64_t)crop->target.width * width / s->width;
  object->mask_height = (int64_t)crop->target.height * height / s->height;
  int32_t *next = object->mask = vid_resize(NULL, (size_t)object->mask_width * object->mask_height, sizeof *next);
  for (int64_t y = top; y < top + object->mask_height; y++) {
    for (int64_t i = y * width + left; i < y * width + left + object->mask_width; i++) {
      *next++ = best_above(s->threshold, output->data + (last ? i * classes : i), classes, last ? 1 : width * height);
    }
  }
  return true;
}
