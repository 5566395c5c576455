// A context, and what the files of the runtime offer each other.
#pragma once

#include "builder/engine.h"
#include "runtime/value.h"

typedef struct ing_runner ing_runner;

// What the context knows of one input or output.
typedef struct ing_port {
  ingot_shape shape;  // an input's as it was set; an output's in the last run
  bool has_shape;
  void *address;  // as it was set
  size_t capacity;
  void *target;  // where the current or last run put an output
  bool is_placed;
  ing_value *result;  // holds an output that the context keeps
} ing_port;

typedef struct ing_scratch {
  void *memory;
  size_t bytes;
  size_t taken;  // by the segments of the stage that is running
} ing_scratch;

// The strings of one run, by handle.
typedef struct ing_texts {
  ing_arena *arena;  // NULL until there is one
  ing_table table;
} ing_texts;

typedef struct ing_timings {
  bool is_on;
  int epoch;  // counts the profiled runs
  ingot_step *steps;
  int step_count;
  ing_stage **stages;  // that own the steps' text
  int stage_count;
} ing_timings;

enum { ING_TURN_PAGES = 64 };

struct ingot_context {
  ingot_engine *engine;
  const ing_profile *profile;
  ing_queue *queue;
  void *own_stream;  // for runs on host values, so that contexts do not wait for each other
  ing_value_pool pool;
  ing_port *ports;
  bool shapes_agree;    // the inputs' shapes have been checked since they last changed
  bool has_run;         // since then, so that the outputs' shapes are current
  ing_runner *settled;  // the first stage's, if its symbols follow from the inputs' shapes as they are now
  bool places_outputs;  // the current run writes to the caller's buffers
  ingot_output_allocator *allocate;
  void *allocator_user;
  bool (*keep_going)(void *user);
  void *poll_user;

  ing_value **frame;    // by slot
  ing_value **outputs;  // of the model, between the end of its last stage and the end of the run
  ingot_value *host_outputs;
  ing_runner **first_runners;  // of each profile's first stage
  ing_runner **runners;        // the others, by position, most recently used first
  ing_scratch *scratch;        // by segment
  int scratch_count;
  ing_scratch *retired;  // outgrown
  int retired_count;
  ing_scratch given_scratch;
  ing_value *turn_pages[ING_TURN_PAGES];  // on a GPU: the numbers that loops count through
  void *sizes;                            // pinned, for reading them from the device
  uint64_t seed;
  ing_texts texts;
  ing_timings timings;
};

// context.c
// Where the caller wants one of the model's outputs, or NULL if the context keeps it.
ing_status ing_place_output(ingot_context *context, int output, const ing_value *value, void **out_address);

// inputs.c
ing_status ing_check_input_shape(const ingot_context *context, int input, const ingot_shape *shape);
// Puts the inputs in the frame, from the addresses that were set. Without `with_data`, only shape tensors need one.
ing_status ing_bind_addresses(ingot_context *context, bool with_data);
ing_status ing_bind_host_values(ingot_context *context, const ingot_value *inputs);

// host_values.c
// The value borrows the elements unless it is told to `copy` them.
ing_status ing_value_from_host(ingot_context *context, const ingot_value *host, ingot_layout layout, bool copy,
                               ing_value **out_value);
ing_status ing_value_view(ingot_context *context, ing_value *value, ingot_value *out_host);  // valid as long as `value`
// The only element of an integer or boolean tensor, which is input `what` of `op`.
ing_status ing_value_number(ingot_context *context, const ing_operation *op, const char *what, ing_value *value,
                            int64_t *out_number);

// interpret.c
// Runs the model on the inputs in the frame, and leaves its results in `outputs`. A failure leaves the frame to be
// cleared.
ing_status ing_run_model(ingot_context *context);
// Gives NULL if the profile has no first stage, or the inputs break its assumptions.
ing_status ing_match_first_stage(ingot_context *context, ing_runner **out_runner);
void ing_clear_frame(ingot_context *context);
ing_value *ing_op_value(const ingot_context *context, const ing_operation *op, int input);  // NULL if it is left out
void ing_op_give(ingot_context *context, const ing_operation *op, int output, ing_value *value);  // takes the reference

// plugin.c
ing_status ing_run_plugin_op(ingot_context *context, const ing_operation *op);

// sequence.c
ing_status ing_run_sequence_op(ingot_context *context, const ing_operation *op);
// Joins a sequence's items along an axis that they have, or along a new one.
ing_status ing_concat_items(ingot_context *context, const ing_operation *op, const ing_value *sequence, int64_t axis,
                            bool new_axis, ing_value **out_value);

// specialize.c
// The runner of a stage that starts here and suits the values in the frame, compiling one if need be.
ing_status ing_find_runner(ingot_context *context, const ing_block *block, int start, ing_runner **out_runner);
