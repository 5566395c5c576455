// Results as text: JSON lines, KITTI files and frame rates.
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "app/app.h"

static json_t *optional(int64_t number) { return number == VID_NONE ? NULL : json_integer(number); }

static json_t *describe_mask(const vid_object *object) {
  if (!object->mask) return NULL;
  json_t *runs = json_array();
  const int64_t count = (int64_t)object->mask_width * object->mask_height;
  for (int64_t start = 0, end = 0; start < count; start = end) {
    while (end < count && object->mask[end] == object->mask[start]) end++;
    json_array_append_new(runs, json_pack("[iI]", object->mask[start], (json_int_t)(end - start)));
  }
  return json_pack("{si si so}", "width", object->mask_width, "height", object->mask_height, "runs", runs);
}

static json_t *describe_object(const vid_object *object) {
  json_t *labels = json_array();
  for (const vid_label *label = object->labels; label < object->labels + object->label_count; label++) {
    json_array_append_new(labels, json_pack("{si si si ss so?}", "gie", label->gie, "output", label->output, "class",
                                            label->class_id, "label", label->text, "score", json_real(label->score)));
  }
  const vid_rect box = object->box;
  const bool is_detection = object->class_id != VID_NONE;
  return json_pack("{si so* ss* so* s[ffff] so* so* so so*}", "gie", object->gie, "class", optional(object->class_id),
                   "label", is_detection ? object->text : NULL, "score", is_detection ? json_real(object->score) : NULL,
                   "box", box.left, box.top, box.width, box.height, "track", optional(object->track), "parent",
                   optional(object->parent), "labels", labels, "mask", describe_mask(object));
}

bool app_write_results(FILE *file, const app_picture *picture, const vid_frame *frame) {
  json_t *objects = json_array();
  for (int i = 0; i < frame->object_count; i++) json_array_append_new(objects, describe_object(&frame->objects[i]));
  const GstClockTime time =
      gst_segment_to_stream_time(gst_sample_get_segment(picture->sample), GST_FORMAT_TIME, picture->mapped.buffer->pts);
  json_t *line =
      json_pack("{si sI so* si si so}", "source", picture->source->index, "frame", (json_int_t)picture->source->frames,
                "time_ms", GST_CLOCK_TIME_IS_VALID(time) ? json_integer(time / GST_MSECOND) : NULL, "width",
                frame->view_width, "height", frame->view_height, "objects", objects);
  const bool ok =
      !json_dumpf(line, file, JSON_COMPACT | JSON_REAL_PRECISION(7)) && fputc('\n', file) != EOF && !fflush(file);
  if (!ok) app_warn("cannot write the results: %s", strerror(errno));
  json_decref(line);
  return ok;
}

bool app_write_kitti(const char *folder, const app_source *source, const vid_frame *frame) {
  if (!folder) return true;
  g_autofree char *path = g_strdup_printf("%s/00_%03d_%06" PRId64 ".txt", folder, source->index, source->frames);
  FILE *file = fopen(path, "w");
  for (int i = 0; file && i < frame->object_count; i++) {
    const vid_object *object = &frame->objects[i];
    const vid_rect box = object->box;
    fputs(object->text, file);
    if (object->track != VID_NONE) fprintf(file, " %" PRId64, object->track);
    fprintf(file, " 0.0 0 0.0 %f %f %f %f 0.0 0.0 0.0 0.0 0.0 0.0 0.0 %f\n", box.left, box.top, box.left + box.width,
            box.top + box.height, object->score);
  }
  if (file && !fclose(file)) return true;
  app_warn("cannot write %s: %s", path, strerror(errno));
  return false;
}

void app_print_perf(const app_sources *sources, int line, double interval_seconds, double total_seconds) {
  if (line % 20 == 0) {
    printf("\n**PERF:  ");
    for (guint i = 0; i < sources->list->len; i++) printf("FPS %u (Avg)\t", i);
    printf("\n");
  }
  printf("**PERF:  ");
  for (guint i = 0; i < sources->list->len; i++) {
    app_source *source = sources->list->pdata[i];
    printf("%.2f (%.2f)\t", (source->frames - source->frames_reported) / interval_seconds,
           source->frames / total_seconds);
    source->frames_reported = source->frames;
  }
  printf("\n");
}
