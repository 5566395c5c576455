// Errors, messages, memory, and a frame's list of objects.
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/stages.h"

bool vid_fail(vid_error *error, const char *format, ...) {
  va_list args;
  va_start(args, format);
  vsnprintf(error->text, sizeof error->text, format, args);
  va_end(args);
  return false;
}

bool vid_check(vid_error *error, ingot_error *failure) {
  if (!failure) return true;
  const char *remedy = ingot_error_remedy(failure);
  vid_fail(error, "%s%s%s", ingot_error_message(failure), remedy ? "; " : "", remedy ? remedy : "");
  ingot_error_free(failure);
  return false;
}

void vid_say(const vid_settings *settings, int severity, const char *format, ...) {
  char text[2048];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  if (settings->message) settings->message(settings->user, severity, text);
}

void *vid_resize(void *items, size_t count, size_t size) {
  void *moved = reallocarray(items, count ? count : 1, size);
  if (!moved) abort();
  return moved;
}

vid_object *vid_frame_add(vid_frame *frame, int parent, int gie, vid_rect box) {
  if (frame->object_count == frame->object_capacity) {
    frame->object_capacity = 2 * frame->object_capacity + 4;
    frame->objects = vid_resize(frame->objects, frame->object_capacity, sizeof *frame->objects);
  }
  vid_object *object = &frame->objects[frame->object_count++];
  *object = (vid_object){.parent = parent, .gie = gie, .class_id = VID_NONE, .track = VID_NONE, .box = box, .text = ""};
  return object;
}

void vid_frame_clear(vid_frame *frame) {
  for (int i = 0; i < frame->object_count; i++) free(frame->objects[i].mask);
  free(frame->objects);
  frame->objects = NULL;
  frame->object_count = frame->object_capacity = 0;
}

float vid_overlap(vid_rect a, vid_rect b) {
  const float width = fminf(a.left + a.width, b.left + b.width) - fmaxf(a.left, b.left);
  const float height = fminf(a.top + a.height, b.top + b.height) - fmaxf(a.top, b.top);
  if (width <= 0 || height <= 0) return 0;
  return width * height / (a.width * a.height + b.width * b.height - width * height);
}
