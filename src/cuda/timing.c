// Times candidates alone. All cores compile them in order of promise. Meanwhile those that are ready are timed, and
// their times correct the estimates that set the order. Last, the close ones are timed again, one straight after the
// other.
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cuda/sites.h"
#include "cuda/trials.h"
#include "schedule/access.h"

// By effort: how many of a family's candidates may be timed.
static const int most_ranks[] = {0, 2, 4, 12, 20, 40};

enum { SLICES = 8, MOST_FAMILIES = 32, MOST_SPAN = 8 };
#define LEAST_SLICE_SECONDS 0.25

typedef struct entry {
  ing_site *site;
  int candidate;
  double priority;
} entry;
typedef ING_LIST(entry) entry_list;

// Of candidates in two halves, those that differ from the first in one half are worth as much as the other's rank says.
// Any other is worth timing only if their times make it the best.
static int rank_for_timing(const ing_candidate_list *list, const ing_site *s, int c) {
  const ing_candidate *candidate = &list->items[c];
  const int *halves = candidate->halves;
  if (!halves[0]) return candidate->rank;
  if (halves[0] == 1 || halves[1] == 1) return halves[0] + halves[1] - 2;
  for (int other = 0; other < list->count; other++) {
    if (list->items[other].halves[0] && s->costs[other] < s->costs[c]) return INT_MAX;
  }
  return 1;
}

// Typical sizes may break the model's guards, and a kernel would then reach outside its tensors.
static bool fits_its_buffers(const ing_tuner *t, int first_task, const ing_candidate *candidate) {
  const ing_schedule *schedule = t->base->schedule;
  bool fits = true;
  for (int i = 0; i < candidate->task_count; i++) {
    const ing_task *task = &schedule->tasks.items[first_task + i];
    for (int a = 0; a < ing_task_access_count(task); a++) {
      const ing_access *access = ing_task_access(task, a);
      const ing_strided at = ing_access_eval(access, NULL);
      double first = (double)at.offset, last = first;
      for (int k = 0; k < access->rank; k++) {
        fits &= at.shape[k] > 0;
        *(at.strides[k] < 0 ? &first : &last) += (double)(at.shape[k] - 1) * (double)at.strides[k];
      }
      fits &= first >= 0 && last < (double)ing_dim_typical(schedule->buffers.items[access->buffer].count);
    }
  }
  return fits;
}

// The cover that the estimates favour comes first. Other candidates compete by what their site costs the model, and by
// how much worse the best cover that uses them is expected to be.
static void shortlist(const ing_tuner *t, ing_site *s, const ing_cover_costs *costs, entry_list *entries) {
  const ing_candidate_list *list = &t->candidates[s->task];
  for (int c = 0; c < list->count; c++) {
    const ing_candidate *candidate = &list->items[c];
    const int rank = rank_for_timing(list, s, c);
    if (rank >= most_ranks[t->options->effort] || s->timed[c] || isinf(s->costs[c]) ||
        !fits_its_buffers(t, s->task, candidate)) {
      continue;
    }
    double best = s->costs[c];
    for (int other = 0; other < list->count; other++) {
      best = list->items[other].task_count == candidate->task_count ? fmin(best, s->costs[other]) : best;
    }
    if (s->costs[c] <= 3 * best + 3) {
      const double slack = ing_slack(t, costs, s, c);
      const double doubt = rank + 0.4 + 4 * fmin(1, slack / best);
      const double priority = slack < 1e-3 && rank == 0 ? INFINITY : sqrt(s->uses * best) / doubt;
      ING_PUSH(t->arena, *entries, (entry){s, c, priority});
    }
  }
}

static int compare_places(const void *left, const void *right) {
  const entry *a = left;
  const entry *b = right;
  return a->site != b->site ? a->site->task - b->site->task : a->candidate - b->candidate;
}

static int compare_priorities(const void *left, const void *right) {
  const entry *a = left;
  const entry *b = right;
  return a->priority != b->priority ? (a->priority > b->priority ? -1 : 1) : compare_places(left, right);
}

static ing_plan *plan_of(const ing_tuner *t, const entry *e) { return ing_trial_plan(t, e->site->task, e->candidate); }

static void compile_entries(const ing_tuner *t, entry_list *entries, bool waits_for_favourites, double seconds) {
  qsort(entries->items, (size_t)entries->count, sizeof(entry), compare_priorities);
  ing_module_list wanted = {0};
  int required = 1;
  ING_PUSH(t->arena, wanted, t->stamp);
  for (int i = 0; i < entries->count; i++) {
    ing_want_modules(t, plan_of(t, &entries->items[i]), &wanted);
    required = waits_for_favourites && isinf(entries->items[i].priority) ? wanted.count : required;
  }
  ing_compile_modules(t->modules, &wanted, required, seconds);
  qsort(entries->items, (size_t)entries->count, sizeof(entry), compare_places);
}

// Whether a run's other traffic is likely to push the weights out of the cache before the next run.
static bool weights_are_cold(const ing_tuner *t) {
  const ing_schedule *schedule = t->base->schedule;
  double weights = 0;
  double largest = 0;
  for (int i = 0; i < schedule->buffers.count; i++) {
    const ing_buffer *buffer = &schedule->buffers.items[i];
    const double bytes = (double)ing_dim_typical(buffer->count) * (double)ing_dtype_size(buffer->dtype);
    weights += buffer->kind == ING_BUFFER_CONSTANT ? bytes : 0;
    largest = buffer->kind == ING_BUFFER_CONSTANT ? largest : fmax(largest, bytes);
  }
  return weights + 2 * largest > 0.5 * (double)t->base->gpu->l2_bytes;
}

static void log_site(const ing_tuner *t, const ing_site *s) {
  const ing_task *task = &t->base->schedule->tasks.items[s->task];
  ing_text shapes = {.arena = t->arena};
  for (int i = -1; i < task->operands.count; i++) {
    const ing_access *operand = i < 0 ? NULL : &task->operands.items[i];
    for (int k = 0; k < (operand ? operand->rank : task->space.rank); k++) {
      const long long extent = ing_dim_typical(operand ? operand->shape[k] : task->space.dims[k]);
      ing_text_add(&shapes, "%s%lld", k > 0 ? "x" : i < 0 ? "" : i == 0 ? " from " : ", ", extent);
    }
  }
  const ing_task_cost cost = ing_task_estimate(t->base->schedule, task, NULL);
  ing_log_message(t->options->log, ING_LOG_VERBOSE, "tuning task %d (%d like it): %s; %.3f GFLOP, %.2f MB: %.60s",
                  s->task, s->uses, ing_text_string(&shapes), 1e-9 * cost.flops, 1e-6 * cost.bytes, task->name);
}

static void record_trial(ing_tuner *t, const entry *e, const ing_trial *trial) {
  ing_site *s = e->site;
  const ing_candidate *candidate = trial->plan->candidate;
  if (trial->failure) {
    s->timed[e->candidate] = false;
    ing_drop_plan(t, trial->plan, trial->failure);
    return;
  }
  ing_log_message(t->options->log, ING_LOG_VERBOSE, "  %9.2f us (%s %8.2f, %d task%s) %s", trial->microseconds,
                  s->timed[e->candidate] ? "at first" : "estimate",
                  s->timed[e->candidate] ? s->costs[e->candidate] : candidate->estimate_us, candidate->task_count,
                  candidate->task_count > 1 ? "s" : "", candidate->name);
  s->costs[e->candidate] = trial->microseconds;
  s->timed[e->candidate] = true;
}

static bool time_entries(ing_tuner *t, entry_list *entries, int rounds) {
  ing_trial *trials = ING_NEW(t->arena, ing_trial, entries->count);
  int count = 0;
  for (int i = 0; i < entries->count; i++) {
    const entry e = entries->items[i];
    if (ing_plan_is_ready(t, plan_of(t, &e))) {
      trials[count].plan = plan_of(t, &e);
      entries->items[count++] = e;
    }
  }
  const double start = ing_seconds();
  if (count > 0 && !ing_run_trials(t->modules, t->stamp, trials, count, rounds, weights_are_cold(t))) {
    ing_log_message(t->options->log, ING_LOG_WARNING,
                    "the GPU lacks the memory to time kernels, so they are chosen untimed");
    return false;
  }
  for (int i = 0; i < count; i++) {
    if (i == 0 || entries->items[i - 1].site != entries->items[i].site) {
      log_site(t, entries->items[i].site);
    }
    record_trial(t, &entries->items[i], &trials[i]);
  }
  if (count > 0) {
    ing_log_message(t->options->log, ING_LOG_VERBOSE, "timed %d candidates %d times each in %.2f s", count, rounds,
                    ing_seconds() - start);
  }
  return true;
}

// An untimed candidate serves only if a timed one for the same tasks fails. With none, it has to win clearly.
static void discount_untimed(const ing_tuner *t, const ing_site *s) {
  const ing_candidate_list *list = &t->candidates[s->task];
  uint64_t timed_spans = 0;
  for (int c = 0; c < list->count; c++) {
    timed_spans |= (uint64_t)s->timed[c] << list->items[c].task_count % 64;
  }
  for (int c = 0; c < list->count; c++) {
    if (!s->timed[c]) {
      s->costs[c] = timed_spans >> list->items[c].task_count % 64 & 1 ? s->costs[c] + 1e5F : 1.3F * s->costs[c] + 0.5F;
    }
  }
}

// How times have compared with estimates, by family and number of tasks.
typedef struct errors {
  struct error {
    double log_sum;
    int count;
  } of[MOST_FAMILIES][MOST_SPAN];
} errors;

static struct error *error_of(errors *e, const ing_candidate *candidate) {
  return &e->of[candidate->family % MOST_FAMILIES][candidate->task_count % MOST_SPAN];
}

static void add_errors(const ing_tuner *t, const ing_site *s, errors *e) {
  for (int c = 0; c < t->candidates[s->task].count; c++) {
    const ing_candidate *candidate = &t->candidates[s->task].items[c];
    if (s->timed[c]) {
      error_of(e, candidate)->log_sum += log((s->costs[c] + 0.01) / (candidate->estimate_us + 0.01));
      error_of(e, candidate)->count++;
    }
  }
}

static int find_halves(const ing_candidate_list *list, int first, int second) {
  int c = list->count - 1;
  while (c >= 0 && (list->items[c].halves[0] != first || list->items[c].halves[1] != second)) c--;
  return c;
}

static void add_up_halves(const ing_candidate_list *list, const ing_site *s) {
  const int base = find_halves(list, 1, 1);
  for (int c = 0; base >= 0 && isfinite(s->costs[base]) && c < list->count; c++) {
    const int *halves = list->items[c].halves;
    if (halves[0] < 2 || halves[1] < 2 || s->timed[c] || isinf(s->costs[c])) continue;
    const int first = find_halves(list, halves[0], 1), second = find_halves(list, 1, halves[1]);
    if (first >= 0 && second >= 0) s->costs[c] = s->costs[first] + s->costs[second] - s->costs[base];
  }
}

// Scales each untimed estimate by how its like have fared at its site, or else anywhere.
static void correct_estimates(const ing_tuner *t, const ing_site_list *sites) {
  errors anywhere = {0};
  for (int i = 0; i < sites->count; i++) {
    add_errors(t, sites->items[i], &anywhere);
  }
  for (int i = 0; i < sites->count; i++) {
    const ing_site *s = sites->items[i];
    errors here = {0};
    add_errors(t, s, &here);
    for (int c = 0; c < t->candidates[s->task].count; c++) {
      const ing_candidate *candidate = &t->candidates[s->task].items[c];
      const struct error *error = error_of(error_of(&here, candidate)->count ? &here : &anywhere, candidate);
      if (!s->timed[c] && isfinite(s->costs[c]) && error->count) {
        s->costs[c] = (float)(candidate->estimate_us * exp(error->log_sum / error->count));
      }
    }
    add_up_halves(&t->candidates[s->task], s);
  }
}

// The GPU's clock rate drifts with its load, so times from different moments can differ by more than close rivals do.
static bool time_close_ones_again(ing_tuner *t, const ing_site_list *sites, const ing_cover_costs *costs) {
  ing_update_cover_costs(t, costs);
  entry_list entries = {0};
  for (int i = 0; i < sites->count; i++) {
    for (int c = 0; c < t->candidates[sites->items[i]->task].count; c++) {
      if (ing_is_close(t, costs, sites->items[i], c)) {
        ING_PUSH(t->arena, entries, (entry){sites->items[i], c});
      }
    }
  }
  return time_entries(t, &entries, t->options->timing_runs);
}

bool ing_time_candidates(ing_tuner *t, const ing_site_list *sites, double deadline) {
  const double slice = fmax((deadline - ing_seconds()) / SLICES, LEAST_SLICE_SECONDS);
  const ing_cover_costs costs = ing_new_cover_costs(t);
  for (bool is_first = true; is_first || ing_seconds() < deadline; is_first = false) {
    ing_update_cover_costs(t, &costs);
    entry_list entries = {0};
    for (int i = 0; i < sites->count; i++) {
      shortlist(t, sites->items[i], &costs, &entries);
    }
    if (entries.count == 0) {
      break;
    }
    compile_entries(t, &entries, is_first, fmin(slice, deadline - ing_seconds()));
    if (!time_entries(t, &entries, (t->options->timing_runs + 2) / 3)) {
      return false;
    }
    correct_estimates(t, sites);
  }
  ing_stop_compiling(t->modules);
  for (int i = 0; i < sites->count; i++) {
    discount_untimed(t, sites->items[i]);
  }
  return time_close_ones_again(t, sites, &costs);
}
