// Confirms close choices on the whole graph. A kernel's lone time leaves out how it shares multiprocessors with its
// neighbours, what they leave in the caches, and the branches that run beside it.
//
// Each close candidate in turn is made cheap enough to enter the cover, and that cover races the best so far.
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "cuda/race.h"
#include "cuda/sites.h"

// What a challenger's cost is put below its rival's.
#define MARGIN_US 0.02
#define MARGIN_SHARE 1e-4
#define NO_SLACK_US 1e-4

typedef struct challenger {
  ing_site *site;
  int candidate;
  bool has_raced;  // or was in the first cover
} challenger;

typedef struct contest {
  ing_tuner *tuner;
  ing_cover_costs costs;
  ING_LIST(challenger) challengers;
  ing_plan_list best, rival;
  double deadline;
  ing_arena *scratch;
  challenger *racing;  // while its cost is lowered
  float true_cost;
} contest;

// The one that has the most to gain, if its lone time is wrong by as much as is likely.
static challenger *next_challenger(contest *c) {
  ing_update_cover_costs(c->tuner, &c->costs);
  challenger *chosen = NULL;
  double most = 0;
  for (challenger *one = c->challengers.items; one < c->challengers.items + c->challengers.count; one++) {
    const double slack = ing_slack(c->tuner, &c->costs, one->site, one->candidate);
    const double error = 0.04 * one->site->costs[one->candidate] + 0.2;
    const double promise = one->site->uses * error * exp(-slack / error);
    if (!one->has_raced && slack >= NO_SLACK_US && promise > most) {
      chosen = one;
      most = promise;
    }
  }
  return chosen;
}

static bool is_ready(ing_tuner *t, const ing_plan_list *cover) {
  bool ready = true;
  for (int i = 0; ready && i < cover->count; i++) {
    ready = ing_plan_is_ready(t, cover->items[i]);
  }
  return ready;
}

static bool same_plans(const ing_plan_list *a, const ing_plan_list *b) {
  return a->count == b->count &&
         memcmp((const void *)a->items, (const void *)b->items, (size_t)a->count * sizeof(ing_plan *)) == 0;
}

static void withdraw(contest *c) {
  float *cost = c->racing ? &c->racing->site->costs[c->racing->candidate] : NULL;
  if (cost && isfinite(*cost)) {
    *cost = c->true_cost;
  }
  c->racing = NULL;
}

// The tuner's arena raises to a catch outside the race's, so what uses it is caught apart.
static void find_cover(void *state) {
  contest *c = state;
  const ing_plan_list cover = ing_cheapest_cover(c->tuner, &c->costs);
  c->rival = !same_plans(&cover, &c->best) && is_ready(c->tuner, &cover) ? cover : (ing_plan_list){0};
}

static void challenge(contest *c, ing_race *race, challenger *one) {
  float *cost = &one->site->costs[one->candidate];
  one->has_raced = true;
  c->racing = one;
  c->true_cost = *cost;
  *cost -= (float)(ing_slack(c->tuner, &c->costs, one->site, one->candidate) + MARGIN_US + MARGIN_SHARE * fabsf(*cost));
  ing_raise_if(c->scratch, ing_catch(c->tuner->arena, find_cover, c));
  if (c->rival.count > 0) {
    const ing_race_result result = ing_race_against_best(race, &c->rival);
    ing_log_message(c->tuner->options->log, ING_LOG_VERBOSE,
                    "  %+8.2f us of %.2f (+-%.2f, %d runs; alone %+.2f) for task %d as %s%s", result.difference_us,
                    result.best_us, result.error_us, result.runs, (c->true_cost - *cost) * one->site->uses,
                    one->site->task, c->tuner->candidates[one->site->task].items[one->candidate].name,
                    result.has_won ? ": taken" : "");
    c->best = result.has_won ? c->rival : c->best;
    c->racing = result.has_won ? NULL : one;
  }
  withdraw(c);
}

static void hold_contest(void *state) {
  contest *c = state;
  const ing_tuner *t = c->tuner;
  const double start = ing_seconds();
  ing_race *race = ing_begin_race(c->scratch, t->base, t->modules, t->stamp, &c->best, c->deadline);
  if (!race) {
    return;
  }
  ing_log_message(t->options->log, ING_LOG_VERBOSE, "confirming choices on the whole graph, set up in %.2f s",
                  ing_seconds() - start);
  int done = 0;
  for (challenger *one = NULL; ing_race_has_time(race) && (one = next_challenger(c)); done++) {
    ing_raise_if(c->scratch, ing_log_progress(t->options->log, "confirming kernels", done, c->challengers.count));
    challenge(c, race, one);
  }
  ing_raise_if(c->scratch,
               ing_log_progress(t->options->log, "confirming kernels", c->challengers.count, c->challengers.count));
}

static ing_status hold_contest_in_scratch(void *state) {
  contest *c = state;
  return ing_in_scratch_arena(&c->scratch, hold_contest, c);
}

void ing_confirm_choices(ing_tuner *t, const ing_plan_list *cover, double deadline) {
  contest c = {.tuner = t, .costs = ing_new_cover_costs(t), .best = *cover, .deadline = deadline};
  ing_update_cover_costs(t, &c.costs);
  for (int i = 0; i < t->sites.count; i++) {
    ing_site *s = t->sites.items[i];
    for (int k = 0; s->task < t->base->schedule->segments.items[0].end_task && k < t->candidates[s->task].count; k++) {
      if (ing_is_close(t, &c.costs, s, k)) {
        ING_PUSH(t->arena, c.challengers, (challenger){s, k, .has_raced = ing_slack(t, &c.costs, s, k) < NO_SLACK_US});
      }
    }
  }
  if (!next_challenger(&c)) {
    return;
  }
  const ing_status status = ing_cuda_call_within(&t->modules->device->base, hold_contest_in_scratch, &c);
  withdraw(&c);
  // The lone times still give a good cover where the whole graph does not fit beside what else the GPU holds.
  if (status && (ing_status_code(status) == ING_OUT_OF_MEMORY || ing_status_code(status) == ING_LIMIT)) {
    ing_log_message(t->options->log, ING_LOG_VERBOSE, "choices stay unconfirmed: %s", ing_status_message(status));
    ing_status_free(status);
    return;
  }
  ing_raise_if(t->arena, status);
}
