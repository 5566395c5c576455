// The tuner: finds the sites, takes their costs from the store or has them measured, and realises the cheapest cover.
#include "cuda/tuner.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/parallel.h"
#include "cuda/covers.h"
#include "cuda/sites.h"
#include "schedule/access.h"

// By effort: the seconds that sixteen cores get. The most is for all of a model's stages together.
static const struct {
  double per_site, least, most;
} budgets[] = {{0, 0, 0}, {0.04, 0.3, 3}, {0.07, 0.6, 6}, {0.105, 0.8, 10}, {0.8, 5, 60}, {10, 60, 1200}};

#define CONFIRMING_SHARE 0.33  // of a budget
#define PART_SHARE 0.6         // of what is left, for one of several stages
#define LEAST_CONFIRMING_EFFORT 2

static ing_key site_key(const ing_tuner *t, int task, const ing_key *task_keys) {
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

static void collect_candidates(ing_tuner *t, const ing_plan_list *like) {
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

static void find_sites(ing_tuner *t) {
  const ing_schedule *schedule = t->base->schedule;
  ing_key *task_keys = ING_NEW(t->arena, ing_key, t->task_count);
  for (int i = 0; i < t->task_count; i++) {
    task_keys[i] = ing_task_key(schedule, &schedule->tasks.items[i]);
  }
  ing_table by_key = {.arena = t->arena};
  for (int i = 0; i < t->task_count; i++) {
    const ing_candidate_list list = t->candidates[i];
    const ing_key key = site_key(t, i, task_keys);
    ing_site *s = ing_table_find(&by_key, &key, sizeof(key));
    if (!s) {
      s = ING_NEW(t->arena, ing_site, 1);
      *s = (ing_site){key, i, 0, ING_NEW(t->arena, float, list.count), ING_NEW(t->arena, bool, list.count)};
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

static void force_candidates(const ing_tuner *t, ing_site *s) {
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

static double budget_seconds(const ing_tuner *t, int site_count) {
  const ing_compile_options *options = t->options;
  // A smaller machine gets longer, but not in proportion.
  const double scale = sqrt(fmax(1, 16.0 / ing_usable_cores()));
  const double spent = options->started ? (ing_seconds() - options->started) / scale : 0;
  const double left = (budgets[options->effort].most - spent) * (options->is_one_of_stages ? PART_SHARE : 1);
  const double wanted = budgets[options->effort].per_site * (site_count + t->task_count / 2.0 - 4);
  return scale * fmin(fmax(wanted, budgets[options->effort].least), fmax(left, 0));
}

// Returns the sites that the store has no costs for.
static ing_site_list recall_costs(const ing_tuner *t) {
  ing_site_list unknown = {0};
  for (int i = 0; i < t->sites.count; i++) {
    ing_site *s = t->sites.items[i];
    ing_blob blob;
    if (ing_store_find(t->options->store, ING_BLOB_CHOICE, s->key, &blob) &&
        blob.size == t->candidates[s->task].count * sizeof(float)) {
      memcpy(s->costs, blob.bytes, blob.size);
      ing_store_keep(t->options->store, ING_BLOB_CHOICE, s->key);
    } else {
      ING_PUSH(t->arena, unknown, s);
    }
  }
  return unknown;
}

static void remember_costs(const ing_tuner *t, const ing_site_list *sites) {
  for (int i = 0; i < sites->count; i++) {
    const ing_site *s = sites->items[i];
    const size_t size = t->candidates[s->task].count * sizeof(float);
    ing_raise_if(t->arena, ing_store_add(t->options->store, ING_BLOB_CHOICE, s->key, s->costs, size));
    ing_store_keep(t->options->store, ING_BLOB_CHOICE, s->key);
  }
}

// Compiles the cheapest cover, and the next cheapest for as long as any of it has to be dropped.
static ing_plan_list realise_cover(ing_tuner *t) {
  const ing_cover_costs costs = ing_new_cover_costs(t);
  for (;;) {
    const ing_plan_list plans = ing_cheapest_cover(t, &costs);
    ing_module_list wanted = {0};
    ING_PUSH(t->arena, wanted, t->stamp);
    for (int i = 0; i < plans.count; i++) {
      ing_want_modules(t, plans.items[i], &wanted);
    }
    ing_compile_modules(t->modules, &wanted, wanted.count, 0);
    bool ready = true;
    for (int i = 0; i < plans.count; i++) {
      ready &= ing_plan_is_ready(t, plans.items[i]);
    }
    if (ready) {
      return plans;
    }
  }
}

static void drop_untried(const ing_tuner *t, const ing_site_list *sites) {
  for (int i = 0; i < sites->count; i++) {
    const ing_site *s = sites->items[i];
    for (int c = 0; c < t->candidates[s->task].count; c++) {
      s->costs[c] = t->candidates[s->task].items[c].needs_trial && !s->timed[c] ? INFINITY : s->costs[c];
    }
  }
}

static _Noreturn void raise_cache_miss(const ing_tuner *t, const ing_site_list *unknown) {
  const ing_status status = ing_error(
      ING_INVALID_ARGUMENT, "%.200s: the timing cache has no times for this on %s, nor for %d other layers",
      t->base->schedule->tasks.items[unknown->items[0]->task].name, t->modules->device->base.name, unknown->count - 1);
  ing_raise(t->arena, ing_with_remedy(status,
                                      "build once without --errorOnTimingCacheMiss, with the same cache, "
                                      "shapes and options"));
}

static void measure_costs(ing_tuner *t) {
  const ing_site_list unknown = recall_costs(t);
  if (unknown.count == 0) {
    return;
  }
  if (t->options->requires_timings) {
    raise_cache_miss(t, &unknown);
  }
  const double start = ing_seconds();
  const double seconds = budget_seconds(t, unknown.count);
  const double confirming = t->options->effort >= LEAST_CONFIRMING_EFFORT ? CONFIRMING_SHARE * seconds : 0;
  const bool are_timed = ing_time_candidates(t, &unknown, start + seconds - confirming);
  drop_untried(t, &unknown);
  if (are_timed) {
    const ing_plan_list cover = realise_cover(t);
    const double now = ing_seconds();
    // It gets half its share even if the timing overran, and no more than twice that if the timing ended early.
    const double deadline = now + fmin(fmax(start + seconds - now, confirming / 2), 2 * confirming);
    if (deadline > now) {
      ing_confirm_choices(t, &cover, deadline);
    }
    remember_costs(t, &unknown);
  }
  ing_unload_modules(t->modules);
}

ing_plan_list ing_choose_plans(const ing_offer *base, ing_modules *modules, ing_module *stamp,
                               const ing_plan_list *like) {
  const char *forced = getenv("INGOT_CUDA_CANDIDATE");
  ing_tuner t = {.base = base,
                 .arena = base->arena,
                 .modules = modules,
                 .stamp = stamp,
                 .options = base->options,
                 .forced = forced && *forced ? forced : NULL,
                 .task_count = base->schedule->tasks.count};
  t.candidates = ING_NEW(t.arena, ing_candidate_list, t.task_count);
  t.plans = ING_NEW(t.arena, ing_plan **, t.task_count);
  t.site_of = ING_NEW(t.arena, ing_site *, t.task_count);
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
    measure_costs(&t);
  }
  const ing_plan_list plans = realise_cover(&t);
  for (int i = 0; i < plans.count; i++) {
    const ing_plan *trial = plans.items[i];
    if (trial->has_scratch) {
      plans.items[i] = ing_emit_plan(base, trial->first_task, trial->candidate, false);
      ing_find_modules(modules, plans.items[i]);
    }
    ing_join_tasks(base->schedule, trial);
  }
  if (!is_recalled) {
    ing_remember_cover(base, cover_key, &plans);
  }
  return plans;
}
