// Remembers a secondary classifier's labels for each track, so that an object is not classified in every frame.
#include <stdlib.h>

#include "core/stages.h"

enum { MOST_IDLE_RUNS = 64 };  // after which a track is taken to have ended
static const float most_growth = 1.2f;

typedef struct vid_verdict {
  int64_t track;
  float area;
  int reuses, idle_runs, label_count;
  vid_label labels[VID_MAX_LABELS];
} vid_verdict;

static int by_track(const void *first, const void *second) {
  const vid_verdict *a = first, *b = second;
  return (a->track > b->track) - (a->track < b->track);
}

bool vid_history_recall(vid_history *history, int most_reuses, vid_object *object) {
  if (!history->sorted) return false;
  vid_verdict *known = bsearch(&(vid_verdict){object->track}, history->items, history->sorted, sizeof *known, by_track);
  if (!known) return false;
  if (known->reuses == most_reuses || object->box.width * object->box.height > most_growth * known->area) {
    known->idle_runs = MOST_IDLE_RUNS;
    return false;
  }
  known->reuses++;
  known->idle_runs = 0;
  for (int i = 0; i < known->label_count && object->label_count < VID_MAX_LABELS; i++)
    object->labels[object->label_count++] = known->labels[i];
  return true;
}

void vid_history_note(vid_history *history, const vid_object *object, int first_label) {
  if (object->track == VID_NONE || first_label == object->label_count) return;
  if (history->count == history->capacity) {
    history->capacity = 2 * history->capacity + 16;
    history->items = vid_resize(history->items, history->capacity, sizeof *history->items);
  }
  vid_verdict *verdict = &history->items[history->count++];
  *verdict = (vid_verdict){object->track, object->box.width * object->box.height};
  for (int i = first_label; i < object->label_count; i++) verdict->labels[verdict->label_count++] = object->labels[i];
}

void vid_history_end_run(vid_history *history) {
  int kept = 0;
  for (int i = 0; i < history->count; i++) {
    if (history->items[i].idle_runs++ < MOST_IDLE_RUNS) history->items[kept++] = history->items[i];
  }
  if (history->count > history->sorted) qsort(history->items, kept, sizeof *history->items, by_track);
  history->count = history->sorted = kept;
}
