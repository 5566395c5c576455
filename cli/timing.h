// Measures an engine: whole queries, as trtexec does, and then layer by layer.
#pragma once

#include "lane.h"
#include "settings.h"

// Times are in milliseconds from the start of the warm-up. Those of the stages come from the device's events.
typedef struct query {
  int lane;
  double enqueue_start, enqueue_end;
  double start[STAGE_COUNT];
  float ms[STAGE_COUNT];
} query;

typedef struct trace {
  query *queries;  // the measured ones, by starting time
  size_t count, warm_up_count;
  bool overlaps;  // the host went on while the device worked
} trace;

// Afterwards each lane holds the outputs of its last query.
trace time_queries(const settings *s, lane **lanes);
float query_latency(const query *q);

typedef struct layer {
  ingot_step step;
  double total_ms, median_ms;
  double roofline;  // the least time that the device's peaks allow, over the median time; 0 if they are not known
} layer;

typedef struct layer_profile {
  layer *layers;
  int count, runs;
  double total_ms, median_ms;
} layer_profile;

layer_profile time_layers(const settings *s, lane *l);

typedef struct statistics {
  const float *sorted;
  size_t count;
  double sum, mean, median, deviation;
} statistics;

statistics describe_samples(float *samples, size_t count);  // sorts them; there must be at least one
float percentile_of(const statistics *stats, float percent);
