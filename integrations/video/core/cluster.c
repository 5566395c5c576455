// Reduces a detector's overlapping boxes, class by class, with DBSCAN, non-maximum suppression or both.
#include <math.h>
#include <stdlib.h>

#include "core/stages.h"

// A large box needs more witnesses: nvinfer's limit on a cluster's side, in pixels, for each of its boxes.
static const float most_side_per_box = 60;

static int by_class_then_score(const void *first, const void *second) {
  const vid_candidate *a = first, *b = second;
  if (a->class_id != b->class_id) return a->class_id - b->class_id;
  return a->score == b->score ? a->order - b->order : a->score > b->score ? -1 : 1;
}

static bool are_near(const vid_class_settings *c, const vid_candidate *a, const vid_candidate *b) {
  return a == b || 1 - vid_overlap(a->box, b->box) <= c->eps;
}

static bool is_core(const vid_class_settings *c, const vid_candidate *items, int count, int index) {
  int near = 0;
  for (int i = 0; i < count && near < c->min_boxes; i++) near += are_near(c, &items[index], &items[i]);
  return near == c->min_boxes;
}

// Lists the unclaimed boxes that a chain of core boxes reaches from `seed`, and claims them. Returns how many.
static int gather(const vid_class_settings *c, vid_candidate *items, int count, int seed, int *out_members) {
  int size = 0;
  out_members[size++] = seed;
  items[seed].is_claimed = true;
  for (int next = 0; next < size; next++) {
    if (!is_core(c, items, count, out_members[next])) continue;
    for (int i = 0; i < count; i++) {
      if (items[i].is_claimed || !are_near(c, &items[out_members[next]], &items[i])) continue;
      items[i].is_claimed = true;
      out_members[size++] = i;
    }
  }
  return size;
}

// Gives the best member the mean box, weighted by score. False if the cluster is too weak to count.
static bool merge(const vid_class_settings *c, const vid_candidate *items, const int *members, int size,
                  vid_candidate *out_merged) {
  double left = 0, top = 0, width = 0, height = 0, weights = 0, scores = 0;
  *out_merged = items[members[0]];
  for (int i = 0; i < size; i++) {
    const vid_candidate *member = &items[members[i]];
    const double weight = fmax(member->score, 1e-9);
    left += weight * member->box.left;
    top += weight * member->box.top;
    width += weight * member->box.width;
    height += weight * member->box.height;
    weights += weight;
    scores += member->score;
    if (member->score > out_merged->score) *out_merged = *member;
  }
  out_merged->box = (vid_rect){left / weights, top / weights, width / weights, height / weights};
  return scores >= c->min_cluster_score && sqrt(width * height) / weights <= most_side_per_box * size;
}

// Leaves a box for each cluster or, as a filter, all its boxes. Returns how many.
static int dbscan(const vid_class_settings *c, bool is_filter, vid_candidate *items, int count) {
  int *members = vid_resize(NULL, count, sizeof *members), kept = 0;
  vid_candidate *found = vid_resize(NULL, count, sizeof *found);
  for (int seed = 0; seed < count; seed++) {
    if (items[seed].is_claimed || !is_core(c, items, count, seed)) continue;
    const int size = gather(c, items, count, seed, members);
    vid_candidate merged;
    if (!merge(c, items, members, size, &merged)) continue;
    for (int i = 0; i < (is_filter ? size : 1); i++) found[kept++] = is_filter ? items[members[i]] : merged;
  }
  qsort(found, kept, sizeof *found, by_class_then_score);
  for (int i = 0; i < kept; i++) items[i] = found[i];
  free(found);
  free(members);
  return kept;
}

// Moves one class's survivors to `to`, which does not lie after `items`. Returns how many.
static int cluster_class(const vid_settings *s, vid_candidate *items, int count, vid_candidate *to) {
  const vid_class_settings *c = &s->classes[items->class_id];
  if (s->use_dbscan && c->min_boxes) count = dbscan(c, s->use_nms, items, count);
  int kept = 0;
  for (int i = 0; i < count && kept != c->top_k; i++) {
    bool keep = !(s->use_nms || s->use_dbscan) || items[i].score > c->post_threshold;
    for (int k = 0; s->use_nms && keep && k < kept; k++)
      keep = vid_overlap(to[k].box, items[i].box) <= c->iou_threshold;
    if (keep) to[kept++] = items[i];
  }
  return kept;
}

int vid_cluster(const vid_settings *s, vid_candidate *items, int count) {
  if (count) qsort(items, count, sizeof *items, by_class_then_score);
  int kept = 0;
  for (int start = 0, end = 0; start < count; start = end) {
    while (end < count && items[end].class_id == items[start].class_id) end++;
    kept += cluster_class(s, items + start, end - start, items + kept);
  }
  return kept;
}
