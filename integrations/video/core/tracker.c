// A tracker that matches detections to the overlapping predictions of tracks that move at a steady speed.
#include <stdlib.h>

#include "core/video.h"

enum { MOST_MISSES = 30 };  // inferred frames that a track outlives its last detection by
static const float least_overlap = 0.2f;

typedef struct vid_track {
  vid_object seen;  // the last detection
  float dx, dy;     // pixels a frame
  int age, misses;  // frames, and inferred frames, since then
} vid_track;

static vid_rect predict(const vid_track *track) {
  vid_rect box = track->seen.box;
  box.left += track->dx * track->age;
  box.top += track->dy * track->age;
  return box;
}

static vid_track *best_match(vid_tracker *tracker, const vid_object *object) {
  vid_track *best = NULL;
  float most = least_overlap;
  for (int i = 0; i < tracker->count; i++) {
    vid_track *track = &tracker->tracks[i];
    if (!track->age || track->seen.class_id != object->class_id) continue;
    const float overlap = vid_overlap(predict(track), object->box);
    if (overlap <= most) continue;
    most = overlap;
    best = track;
  }
  return best;
}

static void follow(vid_tracker *tracker, vid_object *object, int64_t *next_id) {
  vid_track *track = best_match(tracker, object);
  if (!track) {
    object->track = (*next_id)++;
    tracker->tracks = vid_resize(tracker->tracks, tracker->count + 1, sizeof *tracker->tracks);
    tracker->tracks[tracker->count++] = (vid_track){*object};
    return;
  }
  object->track = track->seen.track;
  const float dx = (object->box.left - track->seen.box.left) / track->age;
  const float dy = (object->box.top - track->seen.box.top) / track->age;
  *track = (vid_track){*object, (track->dx + dx) / 2, (track->dy + dy) / 2};
}

void vid_tracker_update(vid_tracker *tracker, vid_frame *frame, int64_t *next_id) {
  int kept = 0;
  for (int i = 0; i < tracker->count; i++) {
    vid_track track = tracker->tracks[i];
    track.age++;
    track.misses += !frame->was_skipped;
    if (track.misses <= MOST_MISSES) tracker->tracks[kept++] = track;
    if (!frame->was_skipped || track.misses) continue;
    track.seen.box = predict(&track);
    *vid_frame_add(frame, VID_NONE, track.seen.gie, track.seen.box) = track.seen;
  }
  tracker->count = kept;
  for (int i = 0; !frame->was_skipped && i < frame->object_count; i++) {
    if (frame->objects[i].class_id != VID_NONE) follow(tracker, &frame->objects[i], next_id);
  }
}

void vid_tracker_clear(vid_tracker *tracker) {
  free(tracker->tracks);
  *tracker = (vid_tracker){0};
}
