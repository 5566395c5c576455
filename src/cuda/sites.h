// The tuner's state, which its parts share. A site is a task with its candidates, and equal sites are tuned once. Each
// candidate has a cost: its time if it was timed, else its estimate. The cheapest cover of the task list wins.
#pragma once

#include "cuda/launch.h"
#include "cuda/modules.h"

typedef struct ing_site {
  ing_key key;
  int task;  // the first that it stands for
  int uses;
  float *costs;  // by candidate, in microseconds; infinite for one that failed
  bool *timed;   // likewise: whether this build has timed it
} ing_site;

typedef ING_LIST(ing_site *) ing_site_list;

typedef struct ing_tuner {
  const ing_offer *base;
  ing_arena *arena;
  ing_modules *modules;
  ing_module *stamp;
  const ing_compile_options *options;
  const char *forced;  // a candidate's number or a part of its name, which may hold wildcards, for tests
  int task_count;
  ing_candidate_list *candidates;  // by task
  ing_plan ***plans;               // by task and candidate, once emitted
  ing_site **site_of;
  ing_site_list sites;
  const char *last_failure;
} ing_tuner;

// The candidate's plan, as a trial.
ing_plan *ing_trial_plan(const ing_tuner *t, int task, int candidate);
void ing_want_modules(const ing_tuner *t, const ing_plan *plan, ing_module_list *wanted);
// Whether the plan's code is ready. One that can never be used is dropped.
bool ing_plan_is_ready(ing_tuner *t, const ing_plan *plan);
void ing_drop_plan(ing_tuner *t, const ing_plan *plan, const char *reason);

// The least cost of the tasks before each one, and of those from it on. Both have one more entry than there are tasks.
typedef struct ing_cover_costs {
  double *before, *after;
} ing_cover_costs;

ing_cover_costs ing_new_cover_costs(const ing_tuner *t);
void ing_update_cover_costs(const ing_tuner *t, const ing_cover_costs *costs);
// How much dearer than the cheapest cover is the cheapest that has this candidate at the site's first task.
double ing_slack(const ing_tuner *t, const ing_cover_costs *costs, const ing_site *s, int candidate);
// Whether the candidate was timed, and is so near the best that it might win under other conditions.
bool ing_is_close(const ing_tuner *t, const ing_cover_costs *costs, const ing_site *s, int candidate);
// Updates the costs, and gives the trial plans of the cheapest cover. Raises if there is none.
ing_plan_list ing_cheapest_cover(const ing_tuner *t, const ing_cover_costs *costs);

// The two ways in which costs are measured, each until `deadline`, as ing_seconds counts.
// Compiles the sites' candidates and times each alone. Returns false if nothing can be timed.
bool ing_time_candidates(ing_tuner *t, const ing_site_list *sites, double deadline);
// Tries the close candidates within the whole graph, and makes those that prove faster the cheapest.
void ing_confirm_choices(ing_tuner *t, const ing_plan_list *cover, double deadline);
