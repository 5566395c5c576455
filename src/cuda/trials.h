// Times candidates on the GPU, at the typical shapes and on stand-in data.
#pragma once

#include "cuda/launch.h"
#include "cuda/modules.h"

typedef struct ing_trial {
  const ing_plan *plan;  // its modules are compiled
  float microseconds;
  const char *failure;  // why it could not be launched
} ing_trial;

// Each is timed `rounds` times, and its code stays loaded. With `cold_weights`, no weights are in the L2 cache when a
// candidate starts. Returns false, having timed nothing, if the GPU lacks the memory.
bool ing_run_trials(ing_modules *modules, ing_module *stamp, ing_trial *trials, int count, int rounds,
                    bool cold_weights);
