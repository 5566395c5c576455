// Races two covers of a schedule. Each runs its first segment as an engine would: as one graph with branches, with the
// real weights and memory plan, on made-up inputs. The two take turns, so that a drifting clock rate favours neither.
#pragma once

#include "cuda/launch.h"
#include "cuda/modules.h"

typedef struct ing_race ing_race;

typedef struct ing_race_result {
  bool has_won;  // the challenger is then the best
  double best_us, difference_us, error_us;
  int runs;  // of each
} ing_race_result;

// These need the context to be current, and raise in `arena`, which owns the race. Covers are of trial plans whose
// modules are compiled. There is no race if the typical shapes cannot be run, or the time is too short for the weights.
ing_race *ing_begin_race(ing_arena *arena, const ing_offer *base, ing_modules *modules, ing_module *stamp,
                         const ing_plan_list *best, double deadline);
bool ing_race_has_time(const ing_race *race);  // for one more
ing_race_result ing_race_against_best(ing_race *race, const ing_plan_list *challenger);
