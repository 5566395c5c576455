// What trtexec's flags, and Ingot's own beside them, ask for.
#pragma once

#include "base/file.h"
#include "flags.h"

// The texts of --minShapes, --optShapes and --maxShapes. Each may be NULL.
typedef struct profile_flags {
  const char *min, *opt, *max;
} profile_flags;

typedef struct settings {
  // Model, engine and shapes
  const char *onnx, *save_engine, *load_engine;
  bool skip_inference, plan_version_only;
  ING_LIST(profile_flags) profiles;
  int open_profile;  // the one that shape flags now belong to
  int use_profile;
  const char *shapes, *input_formats, *output_formats;
  // Precision
  bool fp16, bf16, int8, fp8, int4, best, no_tf32, strongly_typed;
  const char *calib, *calib_data, *calib_method, *save_calib;
  ing_file *scales;  // what the first build read or calibrated, for later ones
  double max_error;
  bool no_probe;
  const char *precision_constraints, *layer_precisions, *layer_output_types;
  // Builder
  const char *mem_pool_size, *workspace, *timing_cache, *tactic_sources, *profiling_verbosity;
  int optimization_level, timing_runs;
  bool requires_timings, no_cache, monitor_memory, strip_weights, dump_refit;
  const char *refit_from, *mark_debug;
  bool mark_all_debug;
  strings marked;  // the tensors that --markDebug names
  strings plugins;
  // Device
  const char *device, *target;
  int cpu_threads, dla_core;
  bool gpu_fallback, dla_standalone;
  // Running
  const char *load_inputs;
  int iterations, streams;
  double duration, warm_up, sleep_time, idle_time;
  bool threads, no_transfers, expose_dma, spin_wait, time_deserialize, time_refit;
  bool always_so;  // where the switches go that ask for what Ingot does anyway
  // Reporting
  bool verbose, dump_output, dump_raw, dump_profile, dump_layer_info, dump_ranges;
  int avg_runs;
  const char *percentiles, *save_outputs, *export_output, *export_times, *export_profile, *export_layer_info;
  const char *export_report, *export_trace, *dump_ir, *dump_kernels, *save_debug, *save_all_debug;

  strings arguments;  // the whole command line
} settings;

extern const flag trtexec_flags[];

settings *default_settings(int argc, char **argv);
// Adds to the open profile's smallest, typical or largest shapes, as the flag's `name` holds "min", "opt" or neither.
void add_profile_shapes(void *target, const char *name, const char *value);

// Refuses flags that contradict each other, and works out what some imply.
void resolve_settings(settings *s);
