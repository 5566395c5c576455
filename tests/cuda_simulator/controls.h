// What a test that links the simulated driver can see and change.
//
// With SIMULATOR_HOLLOW in the environment, nothing is compiled, kernels do nothing and memory starts as zeros. That
// takes any kernel family through planning, tuning and launching in microseconds, though with no results.
#pragma once

#include <stdbool.h>
#include <stdlib.h>

typedef struct simulator_controls {
  _Atomic long requests;      // for memory, modules, graphs, streams and events, so far
  _Atomic long live_objects;  // of those kinds
  _Atomic size_t live_bytes;
  long refused;       // the request of this number runs out of memory; -1 for none
  size_t most_bytes;  // that may be live; 0 for all of its memory
} simulator_controls;

extern simulator_controls simulator;

// For stand-ins of libraries: does the work now, or records it with a copy of its state if this thread is capturing.
int simulator_enqueue(void (*work)(const void *state), const void *state, size_t size);

static inline bool is_hollow(void) { return getenv("SIMULATOR_HOLLOW") != NULL; }

#ifdef SIMULATED_NVRTC
static inline void use_hollow_gpu(void) {
  simulator.refused = -1;  // a program that names nothing of the driver's would not be linked with it
  setenv("SIMULATOR_HOLLOW", "1", true);
  setenv("INGOT_NVRTC", SIMULATED_NVRTC, true);
  setenv("INGOT_CACHE_DIR", "", true);
}
#endif
