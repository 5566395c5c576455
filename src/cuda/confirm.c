// Confirms close choices on the whole graph. A kernel's lone time leaves out how it shares multiprocessors with its
// neighbours, what they leave in the caches, and the branches that run beside it.
//
// Each close candidate in turn is made cheap enough to enter the cover, and that cover races the best so far. A win
// changes what suits the tasks around it, so their losers get another turn. Last come pairs of neighbours, since two
// kernels may overlap only if both leave room.
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "cuda/race.h"
#include "cuda/sites.h"

// What a challenger's cost is put below its rival's.
#define MARGIN_US 0.02
#define MARGIN_SHARE 1e-4
#define NO_SLACK_US 1e-4

#define LEAST_PROMISE 2e-5  // of the whole time

enum { REACH = 3 };  // in tasks: how far a kernel's effect on others goes

typedef struct challenger {
  ing_site *site;
  int candidate;
  int races;
  double loss_us;     // for each use: in its last race, or else by its lone time
  bool is_due;        // it has not raced since its neighbours changed
  uint64_t partners;  // those of the next site that it has raced with, by their places there
  float true_cost;    // while its cost is lowered
} challenger;

typedef struct range {
  challenger *first, *end;
} range;

typedef struct contest {
  ing_tuner *tuner;
  ing_cover_costs costs;
  ING_LIST(challenger) challengers;
  range *by_task;  // the challengers of the site that starts there
  ing_plan_list best, rival;
  double deadline;
  ing_arena *scratch;
  challenger *racing[2];  // the second may be NULL
  int lowered;            // how many of their costs are
} contest;

static int span_of(const contest *c, const challenger *one) {
  return c->tuner->candidates[one->site->task].items[one->candidate].task_count;
}

static bool is_in_cover(const contest *c, const challenger *one) {
  return ing_slack(c->tuner, &c->costs, one->site, one->candidate) < NO_SLACK_US;
}

// What it stands to gain, if what is known of it is wrong by as much as is likely.
static double promise_of(const challenger *one, double loss_us) {
  const double error = 0.04 * fabsf(one->site->costs[one->candidate]) + 0.5;
  return one->site->uses * error * exp(-fmax(loss_us, 0) / error) / (1 + one->races * one->races);
}

static void consider_pairs(contest *c, challenger *one, double *most) {
  const int next = one->site->task + span_of(c, one);
  if (next == c->tuner->task_count) return;
  const range others = c->by_task[c->tuner->site_of[next]->task];
  for (challenger *other = others.first; other < others.end && other - others.first < 64; other++) {
    if (other->site == one->site || one->partners >> (other - others.first) & 1 || !other->races) continue;
    const double promise = promise_of(one, one->loss_us + other->loss_us) / 2;
    if (promise > *most && !is_in_cover(c, other)) {
      c->racing[0] = one;
      c->racing[1] = other;
      *most = promise;
    }
  }
}

static bool choose_challengers(contest *c) {
  ing_update_cover_costs(c->tuner, &c->costs);
  c->racing[0] = c->racing[1] = NULL;
  double most = LEAST_PROMISE * c->costs.after[0];
  for (challenger *one = c->challengers.items; one < c->challengers.items + c->challengers.count; one++) {
    if (is_in_cover(c, one)) continue;
    if (one->is_due && promise_of(one, one->loss_us) > most) {
      c->racing[0] = one;
      c->racing[1] = NULL;
      most = promise_of(one, one->loss_us);
    }
    if (one->races) consider_pairs(c, one, &most);
  }
  return c->racing[0] != NULL;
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

static void lower_costs(contest *c) {
  for (; c->lowered < 2 && c->racing[c->lowered]; c->lowered++) {
    challenger *one = c->racing[c->lowered];
    float *cost = &one->site->costs[one->candidate];
    one->true_cost = *cost;
    ing_update_cover_costs(c->tuner, &c->costs);
    *cost -=
        (float)(ing_slack(c->tuner, &c->costs, one->site, one->candidate) + MARGIN_US + MARGIN_SHARE * fabsf(*cost));
  }
}

static void restore_costs(contest *c) {
  while (c->lowered > 0) {
    const challenger *one = c->racing[--c->lowered];
    float *cost = &one->site->costs[one->candidate];
    *cost = isfinite(*cost) ? one->true_cost : *cost;
  }
}

// The tuner's arena raises to a catch outside the race's, so what uses it is caught apart.
static void find_cover(void *state) {
  contest *c = state;
  const ing_plan_list cover = ing_cheapest_cover(c->tuner, &c->costs);
  c->rival = !same_plans(&cover, &c->best) && is_ready(c->tuner, &cover) ? cover : (ing_plan_list){0};
}

static void wake_neighbours(contest *c, const challenger *winner) {
  const ing_tuner *t = c->tuner;
  for (int task = 0; task < t->task_count; task++) {
    if (t->site_of[task] != winner->site) continue;
    for (int near = task > REACH ? task - REACH : 0; near < task + span_of(c, winner) + REACH && near < t->task_count;
         near++) {
      const range others = c->by_task[t->site_of[near]->task];
      for (challenger *other = others.first; other < others.end; other++) other->is_due |= other->site != winner->site;
    }
  }
}

static const char *describe(const contest *c, const challenger *one) {
  if (!one) return "";
  return ing_arena_format(c->scratch, "%stask %d as %s", one == c->racing[1] ? " and " : "", one->site->task,
                          c->tuner->candidates[one->site->task].items[one->candidate].name);
}

static void challenge(contest *c, ing_race *race) {
  challenger *one = c->racing[0], *partner = c->racing[1];
  if (partner) {
    one->partners |= UINT64_C(1) << (partner - c->by_task[partner->site->task].first);
  } else {
    one->is_due = false;
    one->races++;
  }
  lower_costs(c);
  ing_raise_if(c->scratch, ing_catch(c->tuner->arena, find_cover, c));
  const ing_race_result result = c->rival.count > 0 ? ing_race_against_best(race, &c->rival) : (ing_race_result){0};
  if (!partner) one->loss_us = result.runs ? result.difference_us / one->site->uses : INFINITY;
  if (result.runs) {
    ing_log_message(c->tuner->options->log, ING_LOG_VERBOSE,
                    "  %+8.2f us of %.2f (+-%.2f, %d runs, turn %d) for %s%s%s", result.difference_us, result.best_us,
                    result.error_us, result.runs, one->races, describe(c, one), describe(c, partner),
                    result.has_won ? ": taken" : "");
  }
  if (result.has_won) {
    c->best = c->rival;
    for (; c->lowered > 0; c->lowered--) wake_neighbours(c, c->racing[c->lowered - 1]);
  }
  restore_costs(c);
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
  while (ing_race_has_time(race) && choose_challengers(c)) {
    const int percent = (int)fmin(99, 100 * (ing_seconds() - start) / (c->deadline - start));
    ing_raise_if(c->scratch, ing_log_progress(t->options->log, "confirming kernels", percent, 100));
    challenge(c, race);
  }
  ing_raise_if(c->scratch, ing_log_progress(t->options->log, "confirming kernels", 100, 100));
}

static ing_status hold_contest_in_scratch(void *state) {
  contest *c = state;
  return ing_in_scratch_arena(&c->scratch, hold_contest, c);
}

// Those of the first cover are listed too, but become due only if they are beaten and their neighbours then change.
static void list_challengers(contest *c) {
  const ing_tuner *t = c->tuner;
  ing_update_cover_costs(t, &c->costs);
  for (int i = 0; i < t->sites.count; i++) {
    ing_site *s = t->sites.items[i];
    for (int k = 0; s->task < t->base->schedule->segments.items[0].end_task && k < t->candidates[s->task].count; k++) {
      const double slack = ing_slack(t, &c->costs, s, k);
      if (!ing_is_close(t, &c->costs, s, k)) continue;
      ING_PUSH(t->arena, c->challengers, (challenger){s, k, .loss_us = slack, .is_due = slack >= NO_SLACK_US});
    }
  }
  c->by_task = ING_NEW(t->arena, range, t->task_count);
  for (challenger *one = c->challengers.items; one < c->challengers.items + c->challengers.count; one++) {
    range *r = &c->by_task[one->site->task];
    *r = (range){r->first ? r->first : one, one + 1};
  }
}

void ing_confirm_choices(ing_tuner *t, const ing_plan_list *cover, double deadline) {
  contest c = {.tuner = t, .costs = ing_new_cover_costs(t), .best = *cover, .deadline = deadline};
  list_challengers(&c);
  if (!choose_challengers(&c)) {
    return;
  }
  const ing_status status = ing_cuda_call_within(&t->modules->device->base, hold_contest_in_scratch, &c);
  restore_costs(&c);
  // The lone times still give a good cover where the whole graph does not fit beside what else the GPU holds.
  if (status && (ing_status_code(status) == ING_OUT_OF_MEMORY || ing_status_code(status) == ING_LIMIT)) {
    ing_log_message(t->options->log, ING_LOG_VERBOSE, "choices stay unconfirmed: %s", ing_status_message(status));
    ing_status_free(status);
    return;
  }
  ing_raise_if(t->arena, status);
}
