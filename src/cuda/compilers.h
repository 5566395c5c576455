// A queue of sources that all cores compile while the thread that owns it does other things.
#pragma once

#include <stdbool.h>

#include "cuda/nvrtc.h"

typedef struct ing_compile_job {
  const char *source;
  void *owner;
  // The rest is the queue's until the job comes back. The receiver then frees the cubin and the status.
  char *cubin;
  size_t size;
  ing_status status;
  bool has_started;
  struct ing_compile_job *next_done;
} ing_compile_job;

typedef struct ing_compilers ing_compilers;

// They are stopped when the arena is destroyed, if not before.
ing_compilers *ing_create_compilers(ing_arena *arena, const ing_nvrtc *nvrtc, bool starts_processes);
// Replaces the jobs that are waiting. Those that have started go on. The array must last until the next call.
void ing_queue_jobs(ing_compilers *compilers, ing_compile_job *const *jobs, int count);
// A job that has ended, or NULL if none has within this time.
ing_compile_job *ing_take_finished_job(ing_compilers *compilers, double seconds);
// Abandons all work, and lets go of the threads and processes. Jobs that have not come back may be queued again.
void ing_stop_compilers(ing_compilers *compilers);
