// A runner is one stage in one context: its symbols, its buffers, and the bindings for the shapes that it has seen.
#pragma once

#include "runtime/context.h"

typedef struct ing_bound_segment ing_bound_segment;

struct ing_runner {
  ing_runner *next;
  ing_stage *stage;
  int64_t *symbols;
  int settled;          // the symbols below this index are worked out and their guards hold
  int first_read;       // the first symbol that depends on data, or their count
  int seed_symbol;      // or -1
  int last_dropped;     // the place of the binding that last made room
  void **inputs;        // of the program
  ing_value **outputs;  // of the program, during a run
  void **buffers;
  int *io_buffers;  // the indices of the inputs' and outputs' buffers
  int io_buffer_count;
  ing_bound_segment **bound;  // by segment, most recently used first
  float *step_ms;
  int timing_epoch, first_timing;  // where its steps are in the context's timings
};

ing_status ing_runner_create(ing_stage *stage, ing_runner **out_runner);  // adds a reference to the stage
void ing_runner_destroy(ingot_context *context, ing_runner *runner);      // and those after it; takes NULL

// Whether the stage suits the values in the frame. If so, its given symbols are set.
ing_status ing_runner_match(ingot_context *context, ing_runner *runner, bool *out_matches);
// Works out the symbols below `end`, and tests their guards.
ing_status ing_runner_settle(ing_runner *runner, int end);
// After a match: runs the stage, and puts its exports in the frame.
ing_status ing_runner_run(ingot_context *context, ing_runner *runner);

// segment.c
ing_status ing_run_segment(ingot_context *context, ing_runner *runner, int segment);
void ing_unbind_all(ingot_context *context, ing_bound_segment *bound);
// Reports and clears a fault that finished work has met.
ing_status ing_check_fault(ingot_context *context);
void ing_clear_timings(ing_timings *timings);
