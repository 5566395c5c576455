// TensorRT's behaviour, in C: what NvInfer.h and the TensorRT classes of ingotrt both stand on.
//
// Numbers that TensorRT has enumerations for are those of TensorRT 10. Its calls log a failure and return false; these
// return an error, which ingot_trt_report turns into just that. New C programs are better served by ingot.h.
#ifndef INGOT_TRT_H
#define INGOT_TRT_H

#include "ingot_network.h"

#ifdef __cplusplus
extern "C" {
#endif

#define INGOT_TRT_ALIGNMENT 256

typedef struct ingot_trt_logger {
  void (*log)(void *user, int severity, const char *text);  // may be NULL
  void *user;
} ingot_trt_logger;

INGOT_API bool ingot_trt_report(const ingot_trt_logger *logger, ingot_error *error);  // frees it; true if it is NULL

// Between TensorRT's DataType and ONNX's types. One that TensorRT lacks is -1, or INGOT_NO_TYPE.
INGOT_API int ingot_trt_from_dtype(ingot_dtype dtype);
INGOT_API ingot_dtype ingot_trt_to_dtype(int data_type);
// The type that a network's tensor is shown with: the one asked for, or the nearest to its own that TensorRT has.
INGOT_API ingot_error *ingot_trt_tensor_dtype(ingot_network *network, int tensor, bool int32_io,
                                              ingot_dtype *out_dtype);
// The layout for a mask of allowed TensorFormats.
INGOT_API ingot_layout ingot_trt_choose_layout(uint32_t allowed_formats);
INGOT_API int ingot_trt_parser_code(ingot_code code);  // the ONNX parser's ErrorCode

// Building

typedef struct ingot_trt_range {
  const char *name;
  bool of_values;  // of a shape tensor; else of a shape
  ingot_range range;
} ingot_trt_range;

typedef struct ingot_trt_profile {
  const ingot_trt_range *ranges;
  int count;
} ingot_trt_profile;

INGOT_API ingot_error *ingot_trt_check_range(const ingot_trt_range *range);  // equal ranks, and min <= opt <= max

typedef struct ingot_trt_calibrator {
  int algorithm;
  // Gives a cache that stays valid until the next callback, or NULL.
  const void *(*read_cache)(void *user, size_t *out_size);
  // Gives a device address for each name, or false when the data has ended. The batch is copied at once.
  bool (*get_batch)(void *user, const char *const *names, void **out_addresses, int count);
  void (*write_cache)(void *user, const void *bytes, size_t size);
  void *user;
} ingot_trt_calibrator;

typedef struct ingot_trt_monitor {
  void (*phase_start)(void *user, const char *phase, const char *parent, int step_count);
  bool (*step_complete)(void *user, const char *phase, int step);
  void (*phase_finish)(void *user, const char *phase);
  void *user;
} ingot_trt_monitor;

typedef struct ingot_trt_config {
  uint32_t flags;  // a bit for each BuilderFlag
  bool is_strongly_typed;
  bool int32_io;  // as in TensorRT 8
  bool wants_dla, wants_safety;
  int optimization_level, threads;
  size_t workspace_bytes;  // 0 is no limit
  const ingot_trt_profile *profiles;
  int profile_count;
  uint16_t tactic_sources;  // a bit for each TacticSource
  uint16_t timing_runs;     // below 2, the default
  // Each of these may be NULL.
  const ingot_trt_profile *calibration_profile;
  const ingot_trt_calibrator *calibrator;
  const ingot_trt_monitor *monitor;
  ingot_timing_cache *timing_cache;
  bool (*keep_going)(void *user);  // is given the logger's `user`
  ingot_trt_logger logger;
} ingot_trt_config;

// Bytes that are not Ingot's, such as a cache that TensorRT left behind, give a warning and an empty cache.
INGOT_API ingot_error *ingot_trt_create_timing_cache(const void *bytes, size_t size, const ingot_trt_logger *logger,
                                                     ingot_timing_cache **out_cache);

// TensorRT's calls cannot name a device. This opens the one in the environment variable INGOT_DEVICE, or the default.
INGOT_API ingot_error *ingot_trt_open_device(int cpu_threads, ingot_device **out_device);

// Engines. Unlike ingot_engine, one can be refitted in place. Its contexts keep it alive.

typedef struct ingot_trt_engine ingot_trt_engine;

INGOT_API ingot_error *ingot_trt_build(ingot_network *network, const ingot_trt_config *config,
                                       ingot_trt_engine **out_engine);
// Of the config, only the logger, `keep_going` and `threads` count.
INGOT_API ingot_error *ingot_trt_deserialize(const void *bytes, size_t size, const ingot_trt_config *config,
                                             ingot_trt_engine **out_engine);
INGOT_API ingot_error *ingot_trt_serialize(ingot_trt_engine *engine, void **out_bytes, size_t *out_size);
INGOT_API ingot_error *ingot_trt_serialize_into(ingot_trt_engine *engine, void *buffer, size_t capacity,
                                                size_t *out_size);  // as ingot_engine_serialize_into
INGOT_API void ingot_trt_engine_destroy(ingot_trt_engine *engine);

INGOT_API const ingot_engine_info *ingot_trt_describe(const ingot_trt_engine *engine);
// With several profiles, TensorRT 8 lists the tensors once for each: "x", ..., "x [profile 1]", ... Such an index, a
// binding, may be given wherever a tensor's index is asked for. NULL past the end.
INGOT_API const ingot_tensor_info *ingot_trt_tensor(const ingot_trt_engine *engine, int binding);
INGOT_API ingot_error *ingot_trt_find(const ingot_trt_engine *engine, const char *name, int *out_binding);
INGOT_API ingot_error *ingot_trt_profile_range(ingot_trt_engine *engine, int profile, int binding, bool of_values,
                                               ingot_range *out_range);
// How a layout groups channels: the axis (-1 if it does not) and the number in a group.
INGOT_API void ingot_trt_vectorization(const ingot_tensor_info *tensor, int *out_axis, int *out_components);
// A description of one step, or of the engine for step -1, as JSON or a line each. Free it with ingot_bytes_free.
INGOT_API ingot_error *ingot_trt_inspect(ingot_trt_engine *engine, int step, bool as_json, char **out_text);

// A refit starts from the engine's model as a network. The weights that have been set in that since its last refit go
// into the engine, which is compiled again with the same options.
INGOT_API ingot_error *ingot_trt_refit_begin(ingot_trt_engine *engine, ingot_network **out_network);
INGOT_API ingot_error *ingot_trt_refit_from_model(ingot_network *network, ingot_model *model);  // takes its weights
// The name of a layer's weights in a WeightsRole. It fails if there are none, or several.
INGOT_API ingot_error *ingot_trt_find_weights(const ingot_network *network, const char *layer, int role,
                                              const char **out_name);
INGOT_API ingot_error *ingot_trt_refit(ingot_trt_engine *engine, ingot_network *network);

// Execution contexts

typedef struct ingot_trt_context ingot_trt_context;

typedef struct ingot_trt_output_allocator {
  void *(*reallocate)(void *user, const char *name, void *current, uint64_t bytes, uint64_t alignment, void *stream);
  void (*notify_shape)(void *user, const char *name, const ingot_shape *shape);
  void *user;
} ingot_trt_output_allocator;

typedef struct ingot_trt_run {
  void *stream;
  // NULL, or an address for each tensor, or for each binding. They replace the addresses that are set.
  void *const *bindings;
  int binding_count;
  bool waits;
  void *input_consumed;                                         // an event to record, or NULL
  void (*report_time)(void *user, const char *name, float ms);  // if not NULL, each step is timed
  bool (*keep_going)(void *user);                               // may be NULL
  void *user;
} ingot_trt_run;

INGOT_API ingot_error *ingot_trt_context_create(ingot_trt_engine *engine, ingot_trt_context **out_context);
INGOT_API void ingot_trt_context_destroy(ingot_trt_context *context);
// In a forked child, a CPU context must let go of the worker threads that stayed in the parent. A GPU context fails.
INGOT_API ingot_error *ingot_trt_after_fork(ingot_trt_context *context);
INGOT_API ingot_error *ingot_trt_set_profile(ingot_trt_context *context, int profile);  // forgets the input shapes
INGOT_API ingot_error *ingot_trt_set_shape(ingot_trt_context *context, int binding, const ingot_shape *shape);
// Gives a shape tensor's values, which then count instead of its address.
INGOT_API ingot_error *ingot_trt_set_values(ingot_trt_context *context, int binding, const ingot_shape *values);
INGOT_API ingot_error *ingot_trt_set_address(ingot_trt_context *context, int binding, void *address);
INGOT_API ingot_error *ingot_trt_set_allocator(ingot_trt_context *context, int binding,
                                               const ingot_trt_output_allocator *allocator);  // NULL removes it
INGOT_API ingot_error *ingot_trt_set_scratch(ingot_trt_context *context, void *memory, size_t bytes);

// Whether an input has all that shapes depend on: its shape, and for a shape tensor its values.
INGOT_API bool ingot_trt_is_specified(const ingot_trt_context *context, int binding);
INGOT_API void *ingot_trt_address(const ingot_trt_context *context, int binding);
// A dimension is -1 while an input that it may depend on is not specified.
INGOT_API ingot_error *ingot_trt_shape(ingot_trt_context *context, int binding, ingot_shape *out_shape);
INGOT_API ingot_error *ingot_trt_strides(ingot_trt_context *context, int binding, ingot_shape *out_strides);
INGOT_API ingot_error *ingot_trt_max_bytes(ingot_trt_context *context, int binding, int64_t *out_bytes);

INGOT_API ingot_error *ingot_trt_execute(ingot_trt_context *context, const ingot_trt_run *run);

#ifdef __cplusplus
}
#endif

#endif
