// The threads of one queue, with their memory.
#pragma once

#include "cpu/step.h"

typedef struct ing_cpu_team ing_cpu_team;

// Starts no thread until a run wants them.
ing_status ing_cpu_team_create(int threads, ing_cpu_team **out_team);
void ing_cpu_team_destroy(ing_cpu_team *team);  // takes NULL

// Makes sure that the first `threads` workers each have this much memory.
ing_status ing_cpu_team_reserve(ing_cpu_team *team, int threads, int64_t scratch_bytes, int64_t register_bytes);

typedef struct ing_cpu_work {
  const ing_cpu_phase *phases;
  int phase_count;
  bool is_shared;        // else the calling thread does it all
  bool is_worth_waking;  // else sleeping threads are woken only if this run follows closely on another
  int64_t register_bytes;
  void *const *buffers;
  atomic_int *fault;
  bool is_odd_run;
  double *end_times;  // if not NULL, receives ing_cpu_now() as each phase ends
} ing_cpu_work;

void ing_cpu_team_run(ing_cpu_team *team, const ing_cpu_work *work);

double ing_cpu_now(void);  // in milliseconds
