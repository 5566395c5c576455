// Emits the sites' candidates, and finds the cheapest cover of the task list.
#include "cuda/sites.h"

#include <math.h>

// What a candidate's lone time may be off by, beside its real neighbours and at another clock rate.
#define DOUBT_SHARE 0.15
#define DOUBT_US 1.5

static const char *task_name(const ing_tuner *t, int task) { return t->base->schedule->tasks.items[task].name; }

ing_plan *ing_trial_plan(const ing_tuner *t, int task, int candidate) {
  if (!t->plans[task]) {
    t->plans[task] = ING_NEW(t->arena, ing_plan *, t->candidates[task].count);
  }
  if (!t->plans[task][candidate]) {
    t->plans[task][candidate] = ing_emit_plan(t->base, task, &t->candidates[task].items[candidate], true);
    ing_find_modules(t->modules, t->plans[task][candidate]);
  }
  return t->plans[task][candidate];
}

void ing_want_modules(const ing_tuner *t, const ing_plan *plan, ing_module_list *wanted) {
  for (int i = 0; i < plan->launches.count; i++) {
    if (!plan->launches.items[i]->library) {
      ING_PUSH(t->arena, *wanted, plan->launches.items[i]->params->module);
    }
  }
}

void ing_drop_plan(ing_tuner *t, const ing_plan *plan, const char *reason) {
  const int task = plan->first_task;
  t->last_failure =
      ing_arena_format(t->arena, "%s: kernel %s cannot be used: %s", task_name(t, task), plan->candidate->name, reason);
  if (t->forced) {
    ing_raise(t->arena, ing_error(ING_INTERNAL, "%s", t->last_failure));
  }
  ing_log_message(t->options->log, ING_LOG_VERBOSE, "%s", t->last_failure);
  t->site_of[task]->costs[plan->candidate - t->candidates[task].items] = INFINITY;
}

bool ing_plan_is_ready(ing_tuner *t, const ing_plan *plan) {
  const size_t limit = t->options->workspace_limit;
  const char *failure = limit && plan->scratch_bytes > (double)limit ? "it needs more than the workspace limit" : NULL;
  bool compiled = true;
  for (int i = 0; i < plan->launches.count; i++) {
    const ing_launch *launch = plan->launches.items[i];
    const ing_module *module = launch->params->module;
    if (!module) {
      continue;
    }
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
    ing_drop_plan(t, plan, failure);
  }
  return compiled && !failure;
}

ing_cover_costs ing_new_cover_costs(const ing_tuner *t) {
  return (ing_cover_costs){ING_NEW(t->arena, double, t->task_count + 1), ING_NEW(t->arena, double, t->task_count + 1)};
}

static double cost_from(const ing_tuner *t, const ing_cover_costs *costs, int task, int candidate) {
  return t->site_of[task]->costs[candidate] + costs->after[task + t->candidates[task].items[candidate].task_count];
}

void ing_update_cover_costs(const ing_tuner *t, const ing_cover_costs *costs) {
  for (int i = t->task_count - 1; i >= 0; i--) {
    costs->after[i] = costs->before[i + 1] = INFINITY;
    for (int c = 0; c < t->candidates[i].count; c++) {
      costs->after[i] = fmin(costs->after[i], cost_from(t, costs, i, c));
    }
  }
  for (int i = 0; i < t->task_count; i++) {
    for (int c = 0; c < t->candidates[i].count; c++) {
      double *end = &costs->before[i + t->candidates[i].items[c].task_count];
      *end = fmin(*end, costs->before[i] + t->site_of[i]->costs[c]);
    }
  }
}

double ing_slack(const ing_tuner *t, const ing_cover_costs *costs, const ing_site *s, int candidate) {
  return costs->before[s->task] + cost_from(t, costs, s->task, candidate) - costs->after[0];
}

bool ing_is_close(const ing_tuner *t, const ing_cover_costs *costs, const ing_site *s, int candidate) {
  return s->timed[candidate] && ing_slack(t, costs, s, candidate) < DOUBT_SHARE * s->costs[candidate] + DOUBT_US;
}

static _Noreturn void raise_for_want_of_kernels(const ing_tuner *t, const ing_cover_costs *costs) {
  if (t->last_failure) {
    ing_raise(t->arena, ing_error(ING_UNSUPPORTED, "%s", t->last_failure));
  }
  int stuck = 0;
  while (isinf(costs->after[stuck + 1])) {
    stuck++;
  }
  ing_raise(t->arena, ing_with_remedy(ing_error(ING_UNSUPPORTED, "%s: no GPU kernel can run this", task_name(t, stuck)),
                                      "use --device=cpu"));
}

ing_plan_list ing_cheapest_cover(const ing_tuner *t, const ing_cover_costs *costs) {
  ing_update_cover_costs(t, costs);
  if (isinf(costs->after[0])) {
    raise_for_want_of_kernels(t, costs);
  }
  ing_plan_list plans = {0};
  for (int task = 0; task < t->task_count;) {
    int c = 0;
    while (cost_from(t, costs, task, c) != costs->after[task]) {
      c++;
    }
    ING_PUSH(t->arena, plans, ing_trial_plan(t, task, c));
    task += t->candidates[task].items[c].task_count;
  }
  return plans;
}
