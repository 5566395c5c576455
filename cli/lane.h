// A lane is one context with its buffers and streams: all that is needed to run queries, one after another.
#pragma once

#include "tensors.h"

// A query's three stages. Each has a stream, so that one query's copies overlap another's compute.
typedef enum stage { STAGE_INPUT, STAGE_COMPUTE, STAGE_OUTPUT, STAGE_COUNT } stage;

typedef struct binding {
  const ingot_tensor_info *info;
  ingot_shape shape;
  size_t bytes, capacity;
  void *host;    // pinned
  void *device;  // NULL where `host` is what is bound, or where the context finds the memory
  bool is_late;  // an output whose size only the run reveals
} binding;

typedef struct lane {
  ingot_device *device;
  ingot_context *context;
  binding *bindings;
  int count, input_count;
  void *streams[STAGE_COUNT];
  bool has_late_outputs;
  // Strings, sequences and optionals have no buffers. An engine with any of them is run on host values.
  ingot_value *host_inputs;
  const ingot_value *host_outputs;
} lane;

lane *open_lane(ingot_engine *engine, int profile, tensors inputs);
// These three return errors instead of raising, so that any thread may call them.
ingot_error *lane_issue(lane *l, stage which);
ingot_error *lane_wait(lane *l, stage which);
ingot_error *lane_run(lane *l);  // each stage in turn, waiting for it
// Copies of what the output stage last fetched. A sequence gives one tensor for each item.
tensors lane_outputs(const lane *l);

// Runs once, on inputs that are first converted to the engine's types.
tensors run_once(ingot_engine *engine, int profile, tensors inputs);
