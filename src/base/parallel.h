// Spreads one batch of build-time work over threads. Runs use a pool that stays alive instead.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

// The cores that this process may use: its affinity mask, cut down to its container's quota. At least 1.
int ing_usable_cores(void);
// In bytes, likewise. A process that touches more is killed, not refused.
size_t ing_usable_memory(void);

// As many threads as can each have `share` of the work, or more; from 1 up to the usable cores.
int ing_threads_for(size_t work, size_t share);

// Starts a lasting thread that blocks every signal, since the program's signals are for its own threads.
bool ing_start_quiet_thread(pthread_t *out_thread, void *(*run)(void *state), void *state);

// Calls task(state, i) for each i below `count`, on up to `threads` threads (0: every usable core), the caller's among
// them. Items start in order, and none starts after one has failed. Returns the failure with the lowest index.
// A task must not touch the caller's arena or log.
ing_status ing_parallel_for(int threads, int count, ing_status (*task)(void *state, int index), void *state);
