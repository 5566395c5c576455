// The loop that keeps queries in flight and times each stage between two events.
#include "timing.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/parallel.h"

enum { MAX_IN_FLIGHT = 2 };

typedef struct slot {
  void *starts[STAGE_COUNT], *ends[STAGE_COUNT];
  double enqueue_start, enqueue_end;
  bool is_busy;
} slot;

// One lane's share of the work. Only one thread touches it.
typedef struct runner {
  lane *lane;
  int index, depth, next;
  slot slots[MAX_IN_FLIGHT];
  query *queries;
  size_t count, capacity, warm_up_count;
  bool is_done;
} runner;

typedef struct timer {
  const settings *settings;
  runner *runners;
  int runners_per_thread;
  stage first, last;  // the stages that each query has
  void *origin;
  double host_origin;
  atomic_bool has_failed;
} timer;

float query_latency(const query *q) { return q->ms[STAGE_INPUT] + q->ms[STAGE_COMPUTE] + q->ms[STAGE_OUTPUT]; }

static ingot_error *issue(const timer *t, runner *r, slot *at) {
  ingot_device *device = r->lane->device;
  for (stage s = t->first; s <= t->last; s++) {
    void *stream = r->lane->streams[s];
    if (s > t->first) ING_TRY(ingot_stream_order_after(device, stream, at->ends[s - 1]));
    ING_TRY(ingot_event_record(device, at->starts[s], stream));
    if (s == STAGE_COMPUTE) at->enqueue_start = now_ms() - t->host_origin;
    ING_TRY(lane_issue(r->lane, s));
    if (s == STAGE_COMPUTE) at->enqueue_end = now_ms() - t->host_origin;
    ING_TRY(ingot_event_record(device, at->ends[s], stream));
  }
  at->is_busy = true;
  return NULL;
}

static ingot_error *read_events(const timer *t, ingot_device *device, const slot *at, query *q) {
  ING_TRY(ingot_event_wait(device, at->ends[t->last]));
  for (stage s = t->first; s <= t->last; s++) {
    float start = 0;
    ING_TRY(ingot_event_elapsed(device, t->origin, at->starts[s], &start));
    // Not a difference of two times since the origin, which float32 would round to a part of a microsecond.
    ING_TRY(ingot_event_elapsed(device, at->starts[s], at->ends[s], &q->ms[s]));
    q->start[s] = start;
  }
  if (t->first == STAGE_COMPUTE) {
    q->start[STAGE_INPUT] = q->start[STAGE_COMPUTE];
    q->start[STAGE_OUTPUT] = q->start[STAGE_COMPUTE] + q->ms[STAGE_COMPUTE];
  }
  return NULL;
}

// Waits for the slot's query, if it has one, and records it.
static ing_status retire(const timer *t, runner *r, slot *at) {
  if (!at->is_busy) return ING_OK;
  at->is_busy = false;
  query q = {.lane = r->index, .enqueue_start = at->enqueue_start, .enqueue_end = at->enqueue_end};
  ING_TRY(adopt(read_events(t, r->lane->device, at, &q)));
  const settings *s = t->settings;
  if (q.start[STAGE_COMPUTE] < s->warm_up) {
    r->warm_up_count++;
    return ING_OK;
  }
  if (r->count == r->capacity) {
    query *larger = ing_realloc(r->queries, 2 * r->capacity + 1024, sizeof q);
    if (!larger) return ing_out_of_memory();
    r->queries = larger;
    r->capacity = 2 * r->capacity + 1024;
  }
  r->queries[r->count++] = q;
  const double measured_ms = q.start[STAGE_OUTPUT] + q.ms[STAGE_OUTPUT] - r->queries[0].start[STAGE_INPUT];
  r->is_done = s->duration >= 0 && r->count >= (size_t)s->iterations && measured_ms >= s->duration * 1e3;
  return ING_OK;
}

static ing_status drive(timer *t, runner *runners) {
  runner *const end = runners + t->runners_per_thread;
  for (bool is_done = false; !is_done;) {
    for (runner *r = runners; r < end; r++) {
      ING_TRY(adopt(issue(t, r, &r->slots[r->next])));
      r->next = (r->next + 1) % r->depth;
    }
    is_done = true;
    for (runner *r = runners; r < end; r++) {
      ING_TRY(retire(t, r, &r->slots[r->next]));
      is_done &= r->is_done;
    }
    is_done |= was_interrupted() || t->has_failed;
    sleep_ms(t->settings->idle_time);
  }
  for (runner *r = runners; r < end; r++) {
    ING_TRY(retire(t, r, &r->slots[(r->next + 1) % r->depth]));
    ING_TRY(adopt(lane_wait(r->lane, STAGE_COMPUTE)));
    if (t->last == STAGE_COMPUTE) ING_TRY(adopt(lane_issue(r->lane, STAGE_OUTPUT)));
    ING_TRY(adopt(lane_wait(r->lane, STAGE_OUTPUT)));
  }
  return ING_OK;
}

static ing_status drive_thread(void *state, int index) {
  timer *t = state;
  ing_status status = drive(t, t->runners + index * t->runners_per_thread);
  if (status) t->has_failed = true;
  return status;
}

static void release_timer(void *resource) {
  timer *t = resource;
  ingot_device *device = t->runners[0].lane->device;
  for (runner *r = t->runners; r < t->runners + t->settings->streams; r++) {
    for (const slot *at = r->slots; at < r->slots + r->depth; at++) {
      for (stage s = 0; s < STAGE_COUNT; s++) {
        if (at->starts[s]) ingot_event_destroy(device, at->starts[s]);
        if (at->ends[s]) ingot_event_destroy(device, at->ends[s]);
      }
    }
    ing_free(r->queries);
  }
  if (t->origin) ingot_event_destroy(device, t->origin);
}

static timer *make_timer(const settings *s, lane **lanes) {
  ingot_device *device = lanes[0]->device;
  const bool blocks = ingot_device_describe(device)->is_host || lanes[0]->host_inputs;
  const bool copies = !blocks && !s->no_transfers;
  timer *t = NEW(timer, 1);
  *t = (timer){.settings = s,
               .runners = NEW(runner, s->streams),
               .runners_per_thread = s->threads || blocks ? 1 : s->streams,
               .first = copies ? STAGE_INPUT : STAGE_COMPUTE,
               .last = copies ? STAGE_OUTPUT : STAGE_COMPUTE};
  // The next run may move a late output, so its copy must be over by then.
  const int depth = blocks || s->expose_dma || (copies && lanes[0]->has_late_outputs) ? 1 : MAX_IN_FLIGHT;
  for (int i = 0; i < s->streams; i++) t->runners[i] = (runner){.lane = lanes[i], .index = i, .depth = depth};
  ing_arena_defer(arena, release_timer, t);
  check(ingot_event_create(device, s->spin_wait, &t->origin));
  for (runner *r = t->runners; r < t->runners + s->streams; r++) {
    for (slot *at = r->slots; at < r->slots + depth; at++) {
      for (stage which = t->first; which <= t->last; which++) {
        check(ingot_event_create(device, s->spin_wait, &at->starts[which]));
        check(ingot_event_create(device, s->spin_wait, &at->ends[which]));
      }
    }
  }
  return t;
}

static int by_start(const void *a, const void *b) {
  const double difference = ((const query *)a)->start[STAGE_INPUT] - ((const query *)b)->start[STAGE_INPUT];
  return (difference > 0) - (difference < 0);
}

static trace gather(const timer *t) {
  const runner *const end = t->runners + t->settings->streams;
  size_t total = 0;
  for (const runner *r = t->runners; r < end; r++) total += r->count;
  trace result = {.queries = NEW(query, total), .overlaps = t->runners[0].depth > 1};
  for (const runner *r = t->runners; r < end; r++) {
    for (size_t i = 0; i < r->count; i++) result.queries[result.count++] = r->queries[i];
    result.warm_up_count += r->warm_up_count;
  }
  qsort(result.queries, result.count, sizeof(query), by_start);
  return result;
}

trace time_queries(const settings *s, lane **lanes) {
  timer *t = make_timer(s, lanes);
  for (int i = 0; i < s->streams; i++) {
    check(lane_issue(lanes[i], STAGE_INPUT));
    check(lane_wait(lanes[i], STAGE_INPUT));
    // Ctrl-C is how an endless measurement ends, so it must not cancel the run under way.
    if (s->duration < 0) ingot_context_set_poll(lanes[i]->context, NULL, NULL);
    // A first run does one-off work, which should not use up the warm-up.
    if (s->warm_up > 0) check(lane_run(lanes[i]));
  }
  sleep_ms(s->sleep_time);
  check(ingot_event_record(lanes[0]->device, t->origin, lanes[0]->streams[STAGE_COMPUTE]));
  check(ingot_event_wait(lanes[0]->device, t->origin));
  t->host_origin = now_ms();
  const int threads = s->streams / t->runners_per_thread;
  check_status(ing_parallel_for(threads, threads, drive_thread, t));
  const trace result = gather(t);
  if (result.count == 0) fail(NULL, "interrupted before the warm-up ended");
  return result;
}

static int ascending(const void *a, const void *b) {
  return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

statistics describe_samples(float *samples, size_t count) {
  qsort(samples, count, sizeof *samples, ascending);
  statistics stats = {.sorted = samples, .count = count, .median = (samples[count / 2] + samples[(count - 1) / 2]) / 2};
  for (size_t i = 0; i < count; i++) stats.sum += samples[i];
  stats.mean = stats.sum / (double)count;
  for (size_t i = 0; i < count; i++) stats.deviation += pow(samples[i] - stats.mean, 2) / (double)count;
  stats.deviation = sqrt(stats.deviation);
  return stats;
}

// trtexec's rule, float32 rounding included.
float percentile_of(const statistics *stats, float percent) {
  const size_t above = (size_t)((1 - percent / 100) * (float)stats->count);
  return stats->sorted[above < stats->count ? stats->count - 1 - above : 0];
}
