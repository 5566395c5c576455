// The tuner. A site is a task with its candidates, and equal sites are tuned once. Each candidate has a cost: its
// time if it was timed, else its estimate. The cheapest cover of the task list wins.
#include "cuda/tuner.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/parallel.h"
#include "cuda/covers.h"
#include "cuda/trials.h"
#include "schedule/access.h"

// By effort: how many of a family's candidates may be timed, and the seconds of compiling that sixteen cores get.
static const struct {
  int ranks;
  double seconds_per_site, least_seconds, most_seconds;
} budgets[] = {{0, 0, 0, 0},        {2, 0.04, 0.3, 3}, {4, 0.08, 0.6, 6},
               {10, 0.11, 0.8, 10}, {20, 0.8, 5, 60},  {40, 10, 60, 1200}};

// With at least this many seconds, the budget is spent in several rounds, each of which learns from the last.
enum { ROUNDS = 3, LEAST_SECONDS_FOR_ROUNDS = 3, MOST_FAMILIES = 16, MOST_SPAN = 8 };

typedef struct site {
  ing_key key;
  int task;  // the first that it stands for
  int uses;
  float *costs;  // by candidate; infinite for one that failed
  bool *timed;   // likewise; NULL while none is
} site;

typedef ING_LIST(site *) site_list;

typedef struct entry {
  site *site;
  int candidate;
  double priority;
  ing_plan *plan;
} entry;
typedef ING_LIST(entry) entry_list;

typedef struct tuner {
  const ing_offer *base;
  ing_arena *arena;
  ing_modules *modules;
  ing_module *stamp;
  const ing_compile_options *options;
  const char *forced;  // a candidate's number or a part of its name, which may hold wildcards, for tests
  int task_count;
  ing_candidate_list *candidates;  // by task
  site **site_of;
  site_list sites;
  const char *last_failure;
} tuner;

static const char *task_name(const tuner *t, int task) { return t->base->schedule->tasks.items[task].name; }

static ing_key site_key(const tuner *t, int task, const ing_key *task_keys) {
  const int64_t settings[] = {t->options->effort, t->options->allow_tf32, (int64_t)t->options->workspace_limit};
  ing_key key = ing_key_add((ing_key){0}, settings, sizeof(settings));
  key = ing_key_add_text(ing_key_add_text(key, t->modules->device->base.name), ing_kernel_header_digest);
  int span = 1;
  for (int c = 0; c < t->candidates[task].count; c++) {
    const ing_candidate *candidate = &t->candidates[task].items[c];
    key = ing_key_add(ing_key_add_text(key, candidate->name), &candidate->task_count, sizeof(int));
    span = candidate->task_count > span ? candidate->task_count : span;
  }
  return ing_key_add(key, &task_keys[task], (size_t)span * sizeof(ing_key));
}

static void collect_candidates(tuner *t, const ing_plan_list *like) {
  for (int i = 0; !like && i < t->task_count; i++) {
    t->candidates[i] = ing_collect_candidates(t->base, i);
  }
  for (int i = 0; like && i < like->count; i++) {
    const ing_plan *model = like->items[i];
    const ing_candidate_list all = ing_collect_candidates(t->base, model->first_task);
    ing_candidate_list *kept = &t->candidates[model->first_task];
    for (int c = 0; c < all.count; c++) {
      if (all.items[c].task_count == model->candidate->task_count) {
        ING_PUSH(t->arena, *kept, all.items[c]);
      }
    }
    if (kept->count == 0) {
      ing_candidate same = *model->candidate;
      same.rank = 0;
      ING_PUSH(t->arena, *kept, same);
    }
  }
}

static void find_sites(tuner *t) {
  const ing_schedule *schedule = t->base->schedule;
  ing_key *task_keys = ING_NEW(t->arena, ing_key, t->task_count);
  for (int i = 0; i < t->task_count; i++) {
    task_keys[i] = ing_task_key(schedule, &schedule->tasks.items[i]);
  }
  ing_table by_key = {.arena = t->arena};
  for (int i = 0; i < t->task_count; i++) {
    const ing_candidate_list list = t->candidates[i];
    const ing_key key = site_key(t, i, task_keys);
    site *s = ing_table_find(&by_key, &key, sizeof(key));
    if (!s) {
      s = ING_NEW(t->arena, site, 1);
      *s = (site){.key = key, .task = i, .costs = ING_NEW(t->arena, float, list.count)};
      for (int c = 0; c < list.count; c++) {
        s->costs[c] = (float)list.items[c].estimate_us;
      }
      *ing_table_slot(&by_key, &key, sizeof(key)) = s;
      ING_PUSH(t->arena, t->sites, s);
    }
    s->uses++;
    t->site_of[i] = s;
  }
}

static void force_candidates(const tuner *t, site *s) {
  const ing_candidate_list *list = &t->candidates[s->task];
  const char *pattern = ing_arena_format(t->arena, "*%s*", t->forced);
  char *end = NULL;
  const unsigned long number = strtoul(t->forced, &end, 10);
  for (int c = 0; c < list->count; c++) {
    const ing_candidate *candidate = &list->items[c];
    const bool wanted = *end ? fnmatch(pattern, candidate->name, 0) == 0 : number % list->count == (unsigned long)c;
    const float span = (float)candidate->task_count;
    s->costs[c] = wanted ? 1e-3F * fminf(s->costs[c], 100) - span * span : s->costs[c];
  }
}

static void drop(tuner *t, int task, int candidate, const char *reason) {
  t->last_failure = ing_arena_format(t->arena, "%s: kernel %s cannot be used: %s", task_name(t, task),
                                     t->candidates[task].items[candidate].name, reason);
  if (t->forced) {
    ing_raise(t->arena, ing_error(ING_INTERNAL, "%s", t->last_failure));
  }
  ing_log_message(t->options->log, ING_LOG_VERBOSE, "%s", t->last_failure);
  t->site_of[task]->costs[candidate] = INFINITY;
}

static ing_plan *emit(const tuner *t, int task, int candidate, bool trial, ing_module_list *wanted) {
  ing_plan *plan = ing_emit_plan(t->base, task, &t->candidates[task].items[candidate], trial);
  for (int i = 0; i < plan->launches.count; i++) {
    const ing_launch *launch = plan->launches.items[i];
    launch->params->module = ing_find_module(t->modules, ing_text_string(&launch->source), launch->prefers_cache);
    ING_PUSH(t->arena, *wanted, launch->params->module);
  }
  return plan;
}

// Whether the plan's code is ready. One that can never be used is dropped.
static bool is_ready(tuner *t, const ing_plan *plan, int candidate) {
  const size_t limit = t->options->workspace_limit;
  const char *failure = limit && plan->scratch_bytes > (double)limit ? "it needs more than the workspace limit" : NULL;
  bool compiled = true;
  for (int i = 0; i < plan->launches.count; i++) {
    const ing_launch *launch = plan->launches.items[i];
    const ing_module *module = launch->params->module;
    compiled &= module->cubin.bytes != NULL;
    failure = module->failure ? module->failure : failure;
    if (launch->shared_bytes > t->base->gpu->shared_per_block) {
      failure = "it needs more shared memory than the GPU has";
    }
    if (module->failure) {
      ing_dump_module(t->modules, module, plan->candidate->name);
    }
  }
  if (failure) {
    drop(t, plan->first_task, candidate, failure);
  }
  return compiled && !failure;
}

// The least cost of the tasks from each one on, and of those before each one.
static double *costs_after(const tuner *t) {
  double *after = ING_NEW(t->arena, double, t->task_count + 1);
  for (int i = t->task_count - 1; i >= 0; i--) {
    after[i] = INFINITY;
    for (int c = 0; c < t->candidates[i].count; c++) {
      after[i] = fmin(after[i], t->site_of[i]->costs[c] + after[i + t->candidates[i].items[c].task_count]);
    }
  }
  return after;
}

static double *costs_before(const tuner *t) {
  double *before = ING_NEW(t->arena, double, t->task_count + 1);
  for (int i = 1; i <= t->task_count; i++) {
    before[i] = INFINITY;
  }
  for (int i = 0; i < t->task_count; i++) {
    for (int c = 0; c < t->candidates[i].count; c++) {
      double *end = &before[i + t->candidates[i].items[c].task_count];
      *end = fmin(*end, before[i] + t->site_of[i]->costs[c]);
    }
  }
  return before;
}

static bool is_timed(const site *s, int candidate) { return s->timed && s->timed[candidate]; }

// The cover that the estimates favour is always timed. Other candidates compete for the budget, by what their site
// costs the model, and by their slack: how much worse the best cover that uses them is expected to be.
static void shortlist(const tuner *t, site *s, const double *before, const double *after, entry_list *entries) {
  const ing_candidate_list *list = &t->candidates[s->task];
  for (int c = 0; c < list->count; c++) {
    const ing_candidate *candidate = &list->items[c];
    const double slack = before[s->task] + s->costs[c] + after[s->task + candidate->task_count] - after[0];
    double best = s->costs[c];
    for (int other = 0; candidate->rank < budgets[t->options->effort].ranks && other < list->count; other++) {
      best = list->items[other].task_count == candidate->task_count ? fmin(best, s->costs[other]) : best;
    }
    if (candidate->rank < budgets[t->options->effort].ranks && !is_timed(s, c) && isfinite(s->costs[c]) &&
        s->costs[c] <= 3 * best + 3) {
      const double doubt = candidate->rank + 0.4 + 4 * fmin(1, slack / best);
      const double priority = slack < 1e-3 && candidate->rank == 0 ? INFINITY : sqrt(s->uses * best) / doubt;
      ING_PUSH(t->arena, *entries, (entry){s, c, priority, NULL});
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

static void compile_entries(const tuner *t, entry_list *entries, double seconds) {
  qsort(entries->items, (size_t)entries->count, sizeof(entry), compare_priorities);
  ing_module_list wanted = {0};
  int required = 1;
  ING_PUSH(t->arena, wanted, t->stamp);
  for (int i = 0; i < entries->count; i++) {
    entry *e = &entries->items[i];
    e->plan = emit(t, e->site->task, e->candidate, true, &wanted);
    required = isinf(e->priority) ? wanted.count : required;
  }
  ing_compile_modules(t->modules, &wanted, required, seconds);
  qsort(entries->items, (size_t)entries->count, sizeof(entry), compare_places);
}

// Whether a run's other traffic is likely to push the weights out of the cache before the next run.
static bool weights_are_cold(const tuner *t) {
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

static void log_site(const tuner *t, const site *s) {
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

static void record_trial(tuner *t, const entry *e, const ing_trial *trial, bool is_first) {
  site *s = e->site;
  if (is_first) {
    log_site(t, s);
  }
  if (!s->timed) {
    s->timed = ING_NEW(t->arena, bool, t->candidates[s->task].count);
  }
  if (trial->failure) {
    drop(t, s->task, e->candidate, trial->failure);
    return;
  }
  const ing_candidate *candidate = e->plan->candidate;
  s->costs[e->candidate] = trial->microseconds;
  s->timed[e->candidate] = true;
  ing_log_message(t->options->log, ING_LOG_VERBOSE, "  %9.2f us (estimate %8.2f, %d task%s) %s", trial->microseconds,
                  candidate->estimate_us, candidate->task_count, candidate->task_count > 1 ? "s" : "", candidate->name);
}

static bool time_entries(tuner *t, entry_list *entries) {
  ing_trial *trials = ING_NEW(t->arena, ing_trial, entries->count);
  int count = 0;
  for (int i = 0; i < entries->count; i++) {
    const entry e = entries->items[i];
    if (is_ready(t, e.plan, e.candidate)) {
      trials[count].plan = e.plan;
      entries->items[count++] = e;
    }
  }
  if (!ing_run_trials(t->modules, t->stamp, trials, count, weights_are_cold(t))) {
    ing_log_message(t->options->log, ING_LOG_WARNING,
                    "the GPU lacks the memory to time kernels, so they are chosen untimed");
    return false;
  }
  for (int i = 0; i < count; i++) {
    record_trial(t, &entries->items[i], &trials[i], i == 0 || entries->items[i - 1].site != entries->items[i].site);
  }
  return true;
}

// An untimed candidate serves only if a timed one for the same tasks fails. With none, it has to win clearly.
static void discount_untimed(const tuner *t, const site *s) {
  const ing_candidate_list *list = &t->candidates[s->task];
  uint64_t timed_spans = 0;
  for (int c = 0; s->timed && c < list->count; c++) {
    timed_spans |= (uint64_t)s->timed[c] << list->items[c].task_count % 64;
  }
  for (int c = 0; c < list->count; c++) {
    if (!is_timed(s, c)) {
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

static void add_errors(const tuner *t, const site *s, errors *e) {
  for (int c = 0; c < t->candidates[s->task].count; c++) {
    const ing_candidate *candidate = &t->candidates[s->task].items[c];
    if (is_timed(s, c)) {
      error_of(e, candidate)->log_sum += log((s->costs[c] + 0.01) / (candidate->estimate_us + 0.01));
      error_of(e, candidate)->count++;
    }
  }
}

// Scales each untimed estimate by how its like have fared at its site, or else anywhere.
static void correct_estimates(const tuner *t, const site_list *sites) {
  errors anywhere = {0};
  for (int i = 0; i < sites->count; i++) {
    add_errors(t, sites->items[i], &anywhere);
  }
  for (int i = 0; i < sites->count; i++) {
    const site *s = sites->items[i];
    errors here = {0};
    add_errors(t, s, &here);
    for (int c = 0; c < t->candidates[s->task].count; c++) {
      const ing_candidate *candidate = &t->candidates[s->task].items[c];
      const struct error *error = error_of(error_of(&here, candidate)->count ? &here : &anywhere, candidate);
      if (!is_timed(s, c) && isfinite(s->costs[c]) && error->count) {
        s->costs[c] = (float)(candidate->estimate_us * exp(error->log_sum / error->count));
      }
    }
  }
}

static double budget_seconds(const tuner *t, int site_count) {
  const int effort = t->options->effort;
  const double seconds = fmin(
      fmax(budgets[effort].seconds_per_site * (site_count + t->task_count / 2.0 - 4), budgets[effort].least_seconds),
      budgets[effort].most_seconds);
  // A smaller machine gets longer, but not in proportion.
  return seconds * sqrt(fmax(1, 16.0 / ing_usable_cores()));
}

// Returns false if nothing can be timed.
static bool time_in_rounds(tuner *t, const site_list *sites) {
  const double seconds = budget_seconds(t, sites->count);
  const double end = ing_seconds() + seconds;
  for (int left = seconds >= LEAST_SECONDS_FOR_ROUNDS ? ROUNDS : 1; left > 0; left--) {
    const double *before = costs_before(t);
    const double *after = costs_after(t);
    entry_list entries = {0};
    for (int i = 0; i < sites->count; i++) {
      shortlist(t, sites->items[i], before, after, &entries);
    }
    if (entries.count == 0) {
      break;
    }
    compile_entries(t, &entries, (end - ing_seconds()) / left);
    if (!time_entries(t, &entries)) {
      return false;
    }
    correct_estimates(t, sites);
  }
  return true;
}

static void time_sites(tuner *t) {
  ing_store *store = t->options->store;
  site_list unknown = {0};
  for (int i = 0; i < t->sites.count; i++) {
    site *s = t->sites.items[i];
    ing_blob blob;
    if (ing_store_find(store, ING_BLOB_CHOICE, s->key, &blob) &&
        blob.size == t->candidates[s->task].count * sizeof(float)) {
      memcpy(s->costs, blob.bytes, blob.size);
      ing_store_keep(store, ING_BLOB_CHOICE, s->key);
    } else {
      ING_PUSH(t->arena, unknown, s);
    }
  }
  if (unknown.count == 0 || !time_in_rounds(t, &unknown)) {
    return;
  }
  for (int i = 0; i < unknown.count; i++) {
    const site *s = unknown.items[i];
    discount_untimed(t, s);
    const size_t size = t->candidates[s->task].count * sizeof(float);
    ing_raise_if(t->arena, ing_store_add(store, ING_BLOB_CHOICE, s->key, s->costs, size));
    ing_store_keep(store, ING_BLOB_CHOICE, s->key);
  }
}

// For each task, the candidate to take if a step starts there.
static int *cheapest_cover(const tuner *t) {
  int *choices = ING_NEW(t->arena, int, t->task_count);
  const double *rest = costs_after(t);
  int stuck = -1;
  for (int i = t->task_count - 1; i >= 0; i--) {
    for (int c = t->candidates[i].count - 1; c >= 0; c--) {
      choices[i] = t->site_of[i]->costs[c] + rest[i + t->candidates[i].items[c].task_count] == rest[i] ? c : choices[i];
    }
    stuck = isinf(rest[i]) && !isinf(rest[i + 1]) ? i : stuck;
  }
  if (isinf(rest[0]) && t->last_failure) {
    ing_raise(t->arena, ing_error(ING_UNSUPPORTED, "%s", t->last_failure));
  }
  if (isinf(rest[0])) {
    ing_raise(t->arena,
              ing_with_remedy(ing_error(ING_UNSUPPORTED, "%s: no GPU kernel can run this", task_name(t, stuck)),
                              "use --device=cpu"));
  }
  return choices;
}

// Emits and compiles the cover. Returns false if any of it had to be dropped.
static bool realise_cover(tuner *t, const int *choices, ing_plan_list *plans) {
  ing_module_list wanted = {0};
  ING_PUSH(t->arena, wanted, t->stamp);
  plans->count = 0;
  for (int i = 0; i < t->task_count; i += t->candidates[i].items[choices[i]].task_count) {
    ing_plan *plan = emit(t, i, choices[i], true, &wanted);
    ING_PUSH(t->arena, *plans, plan);
  }
  ing_compile_modules(t->modules, &wanted, wanted.count, 0);
  bool ready = true;
  for (int i = 0; i < plans->count; i++) {
    ready &= is_ready(t, plans->items[i], choices[plans->items[i]->first_task]);
  }
  return ready;
}

ing_plan_list ing_choose_plans(const ing_offer *base, ing_modules *modules, ing_module *stamp,
                               const ing_plan_list *like) {
  const char *forced = getenv("INGOT_CUDA_CANDIDATE");
  tuner t = {.base = base,
             .arena = base->arena,
             .modules = modules,
             .stamp = stamp,
             .options = base->options,
             .forced = forced && *forced ? forced : NULL,
             .task_count = base->schedule->tasks.count};
  t.candidates = ING_NEW(t.arena, ing_candidate_list, t.task_count);
  t.site_of = ING_NEW(t.arena, site *, t.task_count);
  const ing_key cover_key = ing_cover_key(base, &modules->device->base, like);
  const bool is_recalled = ing_recall_cover(base, cover_key, t.candidates);
  if (!is_recalled) {
    collect_candidates(&t, like);
  }
  find_sites(&t);
  for (int i = 0; t.forced && i < t.sites.count; i++) {
    force_candidates(&t, t.sites.items[i]);
  }
  if (!is_recalled && !t.forced && t.options->effort > 0 && modules->device->base.can_run) {
    time_sites(&t);
  }
  ing_plan_list plans = {0};
  const int *choices = cheapest_cover(&t);
  while (!realise_cover(&t, choices, &plans)) {
    choices = cheapest_cover(&t);
  }
  for (int i = 0; i < plans.count; i++) {
    const int first = plans.items[i]->first_task;
    ing_module_list known = {0};
    if (plans.items[i]->has_scratch) {
      plans.items[i] = emit(&t, first, choices[first], false, &known);
    }
    if (plans.items[i]->candidate->task_count > 1) {
      ing_schedule_join(base->schedule, first, first + plans.items[i]->candidate->task_count - 1);
    }
  }
  if (!is_recalled) {
    ing_remember_cover(base, cover_key, &plans);
  }
  return plans;
}
