// Ingot's C API: compile an ONNX model into an engine, save or load it, and run it on an NVIDIA GPU or the CPU.
//
//   device    a CPU or GPU, with its buffers, streams and events    shared by threads
//   model     an ONNX file that has been read                       shared by threads
//   options   how to build or load                                  one thread at a time
//   engine    a compiled model; immutable                           shared by threads
//   context   the shapes, addresses and scratch memory of a run     one thread at a time
//
// A call that can fail returns NULL, or an error that the caller frees. Objects keep what they need alive, so they
// may be destroyed in any order, and each destructor takes NULL. Text and arrays that are passed in are copied; those
// that are returned belong to the object that was asked.
#ifndef INGOT_H
#define INGOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define INGOT_API __attribute__((visibility("default")))
#define INGOT_MAX_RANK 12

INGOT_API const char *ingot_version(void);  // "0.1.0"

// Errors

typedef struct ingot_error ingot_error;

typedef enum ingot_code {
  INGOT_INVALID_ARGUMENT = 1,  // a wrong name, shape or option
  INGOT_INVALID_MODEL,         // the model breaks the ONNX specification
  INGOT_UNSUPPORTED,           // valid, but Ingot cannot do it
  INGOT_LIMIT,                 // past one of the stated limits
  INGOT_OUT_OF_MEMORY,
  INGOT_FILE_ERROR,
  INGOT_DAMAGED,  // an engine or a cache that fails its checks
  INGOT_DEVICE_ERROR,
  INGOT_FAULT,  // a run met an index out of range, or overflowed a type that Ingot narrowed
  INGOT_CANCELLED,
  INGOT_INTERNAL,  // a bug in Ingot
} ingot_code;

INGOT_API ingot_code ingot_error_code(const ingot_error *error);
INGOT_API const char *ingot_error_message(const ingot_error *error);
INGOT_API const char *ingot_error_remedy(const ingot_error *error);  // what to do about it, or NULL
INGOT_API void ingot_error_free(ingot_error *error);

// Types, shapes and values

// Numbered as in ONNX. Types narrower than a byte take one byte an element, and use its low bits.
typedef enum ingot_dtype {
  INGOT_NO_TYPE = 0,
  INGOT_FLOAT32 = 1,
  INGOT_UINT8 = 2,
  INGOT_INT8 = 3,
  INGOT_UINT16 = 4,
  INGOT_INT16 = 5,
  INGOT_INT32 = 6,
  INGOT_INT64 = 7,
  INGOT_STRING = 8,  // elements are ingot_string; such tensors pass only through ingot_context_run
  INGOT_BOOL = 9,
  INGOT_FLOAT16 = 10,
  INGOT_FLOAT64 = 11,
  INGOT_UINT32 = 12,
  INGOT_UINT64 = 13,
  INGOT_BFLOAT16 = 16,
  INGOT_FLOAT8_E4M3 = 17,
  INGOT_FLOAT8_E4M3_FNUZ = 18,
  INGOT_FLOAT8_E5M2 = 19,
  INGOT_FLOAT8_E5M2_FNUZ = 20,
  INGOT_UINT4 = 21,
  INGOT_INT4 = 22,
  INGOT_FLOAT4_E2M1 = 23,
  INGOT_FLOAT8_E8M0 = 24,
  INGOT_UINT2 = 25,
  INGOT_INT2 = 26,
  INGOT_FLOAT6_E2M3 = 27,
  INGOT_FLOAT6_E3M2 = 28,
} ingot_dtype;

INGOT_API size_t ingot_dtype_size(ingot_dtype dtype);       // 0 for an unknown type
INGOT_API const char *ingot_dtype_name(ingot_dtype dtype);  // "float32"
// Casts `count` numbers in host memory, rounding as ONNX's Cast does.
INGOT_API ingot_error *ingot_convert(ingot_dtype to_type, void *to, ingot_dtype from_type, const void *from,
                                     size_t count);

// A dimension or a rank that is not known is -1.
typedef struct ingot_shape {
  int rank;
  int64_t dims[INGOT_MAX_RANK];
} ingot_shape;

INGOT_API int64_t ingot_shape_count(const ingot_shape *shape);  // of elements; -1 if unknown or too large

typedef struct ingot_string {
  const char *chars;  // need not end in NUL
  size_t size;
} ingot_string;

typedef enum ingot_kind {
  INGOT_TENSOR,
  INGOT_SEQUENCE,
  INGOT_NOTHING,  // an optional that is empty; one that is not is given as the value that it holds
} ingot_kind;

// A value in host memory.
typedef struct ingot_value {
  ingot_kind kind;
  ingot_dtype dtype;
  ingot_shape shape;                // of a tensor
  const void *data;                 // of a tensor: dense and row-major
  size_t item_count;                // of a sequence
  const struct ingot_value *items;  // of a sequence: tensors
} ingot_value;

// Reads a serialized ONNX TensorProto (a .pb file's bytes).
INGOT_API ingot_error *ingot_value_parse(const void *bytes, size_t size, ingot_value **out_value);
INGOT_API void ingot_value_destroy(ingot_value *value);  // only for what ingot_value_parse made

// How an input or output lies in memory. Shapes are always the model's own: N, C, then the spatial axes.
typedef enum ingot_layout {
  INGOT_CHW,  // row-major, of any rank
  INGOT_CHW2,
  INGOT_HWC8,
  INGOT_CHW4,
  INGOT_CHW16,
  INGOT_CHW32,
  INGOT_DHWC8,
  INGOT_CDHW32,
  INGOT_HWC,
  INGOT_DLA_LINEAR,
  INGOT_DLA_HWC4,
  INGOT_HWC16,
  INGOT_DHWC,
} ingot_layout;

// An input or output. They are numbered together: inputs, then outputs, each in the model's order.
typedef struct ingot_tensor_info {
  const char *name;
  bool is_input;
  bool is_optional;
  bool is_shape_tensor;  // an input of an engine whose values the host reads: its address is a host address
  ingot_kind kind;       // INGOT_TENSOR or INGOT_SEQUENCE
  ingot_dtype dtype;
  ingot_layout layout;
  ingot_shape shape;
  const char *dim_names[INGOT_MAX_RANK];  // the model's names for dynamic dimensions, or NULL
} ingot_tensor_info;

// The bytes that a tensor of this shape takes, padding included; SIZE_MAX if unknown or too large.
INGOT_API size_t ingot_tensor_bytes(const ingot_tensor_info *tensor, const ingot_shape *shape);

// The step along each axis, in elements. Where a layout has several blocks of channels, theirs is from block to block.
INGOT_API ingot_error *ingot_tensor_strides(const ingot_tensor_info *tensor, const ingot_shape *shape,
                                            ingot_shape *out_strides);

// Devices

typedef struct ingot_device ingot_device;

// `name` is one of:
//   NULL or ""                      GPU 0, or the CPU where no NVIDIA GPU is present
//   "0", "1", ..., "gpu"            a GPU, in the calling thread's CUDA context, or else the primary one
//   "sm_90", ...                    a GPU that need not be present: engines can be built and saved, but not run
//   "cpu"                           the CPU, with its best instruction set
//   "avx512", "avx2", "neon", ...   the CPU, with that instruction set; docs/cpu.md lists them
//   "reference"                     a slow, plain evaluator of the unoptimised model, to compare results with
// `cpu_threads` is the number of threads for each context; 0 is all the cores that the process may use.
INGOT_API ingot_error *ingot_device_open(const char *name, int cpu_threads, ingot_device **out_device);
INGOT_API void ingot_device_close(ingot_device *device);

typedef struct ingot_device_info {
  const char *name;  // "NVIDIA H100 80GB HBM3"
  bool is_host;      // its addresses are host addresses, and its work ends before each call returns
  bool can_run;
  int gpu_index;  // -1 unless it is a GPU that is present
  size_t memory_bytes;
  double peak_flops, peak_bytes_per_second;  // 0 if not known
  int cpu_cores;                             // that the process may use, within its quota; 0 for a GPU
} ingot_device_info;

INGOT_API const ingot_device_info *ingot_device_describe(const ingot_device *device);

typedef enum ingot_memory { INGOT_DEVICE_MEMORY, INGOT_PINNED_MEMORY } ingot_memory;
typedef enum ingot_direction { INGOT_TO_DEVICE, INGOT_TO_HOST, INGOT_ON_DEVICE } ingot_direction;

// Streams and events are CUDA's own handles, so the caller's may be used as well. A NULL stream is the default one.
// The CPU has them too, so that one program serves both. Free each before the device goes.
INGOT_API ingot_error *ingot_allocate(ingot_device *device, ingot_memory kind, size_t bytes, void **out_memory);
INGOT_API void ingot_release(ingot_device *device, ingot_memory kind, void *memory);
// Fails if the device cannot reach the address; a NULL device is the host. Gives the bytes from there to the end of the
// allocation, or SIZE_MAX if that cannot be told.
INGOT_API ingot_error *ingot_check_address(ingot_device *device, const void *address, size_t *out_bytes);
// Takes its turn on the stream, and does not wait.
INGOT_API ingot_error *ingot_copy(ingot_device *device, ingot_direction direction, void *to, const void *from,
                                  size_t bytes, void *stream);
INGOT_API ingot_error *ingot_stream_create(ingot_device *device, void **out_stream);
INGOT_API void ingot_stream_destroy(ingot_device *device, void *stream);
INGOT_API ingot_error *ingot_stream_wait(ingot_device *device, void *stream);
INGOT_API ingot_error *ingot_stream_order_after(ingot_device *device, void *stream, void *event);
INGOT_API ingot_error *ingot_event_create(ingot_device *device, bool spin_wait, void **out_event);
INGOT_API void ingot_event_destroy(ingot_device *device, void *event);
INGOT_API ingot_error *ingot_event_record(ingot_device *device, void *event, void *stream);
INGOT_API ingot_error *ingot_event_wait(ingot_device *device, void *event);
INGOT_API ingot_error *ingot_event_elapsed(ingot_device *device, void *start, void *end, float *out_ms);

// Models

typedef struct ingot_model ingot_model;

// The model and its external data are copied into memory, so the files may change afterwards.
INGOT_API ingot_error *ingot_model_open(const char *path, ingot_model **out_model);
// `path` says where external data lies, as if the model had been read from there. It may be NULL.
INGOT_API ingot_error *ingot_model_parse(const void *bytes, size_t size, const char *path, ingot_model **out_model);
INGOT_API void ingot_model_destroy(ingot_model *model);

INGOT_API int ingot_model_tensor_count(const ingot_model *model);
INGOT_API int ingot_model_input_count(const ingot_model *model);
INGOT_API const ingot_tensor_info *ingot_model_tensor(const ingot_model *model, int index);  // NULL past the end
// The location of a file of external data, relative to the model's folder. NULL past the end.
INGOT_API const char *ingot_model_external_file(const ingot_model *model, int index);

// Timing caches: the tuner's choices and the device code, kept for later builds. Shared by threads.

typedef struct ingot_timing_cache ingot_timing_cache;

INGOT_API ingot_error *ingot_timing_cache_create(ingot_timing_cache **out_cache);
INGOT_API void ingot_timing_cache_destroy(ingot_timing_cache *cache);
// Each adds to what the cache holds. No bytes, or a file that does not exist, add nothing.
INGOT_API ingot_error *ingot_timing_cache_merge(ingot_timing_cache *cache, const void *bytes, size_t size);
INGOT_API ingot_error *ingot_timing_cache_load(ingot_timing_cache *cache, const char *path);
INGOT_API ingot_error *ingot_timing_cache_serialize(ingot_timing_cache *cache, void **out_bytes, size_t *out_size);
INGOT_API ingot_error *ingot_timing_cache_save(ingot_timing_cache *cache, const char *path);

INGOT_API void ingot_bytes_free(void *bytes);  // for what the two serialize calls return

// Options

typedef struct ingot_options ingot_options;

typedef enum ingot_option {
  INGOT_OPTION_FP16,                // 0 or 1: matrix operands and stored tensors may be float16. Default 0
  INGOT_OPTION_BF16,                // likewise
  INGOT_OPTION_TF32,                // 0 or 1: float32 matrix operands may be rounded to TF32 on a GPU. Default 1
  INGOT_OPTION_INT8,                // 0 or 1: tensors that have a scale may be int8. Default 0
  INGOT_OPTION_OPTIMIZATION_LEVEL,  // 0 to 5; at 0 no kernel is timed. Default 3
  INGOT_OPTION_WORKSPACE_BYTES,     // the most scratch memory that one kernel may take; 0, the default, is no limit
  INGOT_OPTION_DISK_CACHE,          // 0 or 1: keep kernel timings and code in the user's cache folder. Default 1
  INGOT_OPTION_INT32_IO,            // 0 or 1: int64 inputs and outputs are int32, as in TensorRT 8. Default 0
  INGOT_OPTION_PROBE,  // 0 or 1: under FP16, run the model once on the CPU to find what would overflow. Default 1
  INGOT_OPTION_OBEY_PRECISION,   // 0 or 1: a node that is asked to be int8 and cannot be fails the build. Default 0
  INGOT_OPTION_STRIP_WEIGHTS,    // 0 or 1: a saved engine leaves its model out, so loading needs it. Default 0
  INGOT_OPTION_FP8,              // 0 or 1: without INT8, layers whose input has a scale multiply float8. Default 0
  INGOT_OPTION_TACTIC_SOURCES,   // ingot_tactic_source bits: whose kernels are timed beside Ingot's own. Default 0
  INGOT_OPTION_TIMING_RUNS,      // 1 to 1000: the runs behind the time of each kernel that comes close. Default 8
  INGOT_OPTION_REQUIRE_TIMINGS,  // 0 or 1: the build fails if it would have to time a kernel. Default 0
  INGOT_OPTION_COUNT,
} ingot_option;

// The bits are TensorRT's. Its others, up to 16, are accepted and have no effect.
typedef enum ingot_tactic_source { INGOT_TACTIC_CUBLAS_LT = 2, INGOT_TACTIC_CUDNN = 4 } ingot_tactic_source;

typedef enum ingot_severity { INGOT_WARNING, INGOT_INFO, INGOT_VERBOSE } ingot_severity;

// They are called on the thread that builds or loads, and only during that call. Each may be NULL.
typedef struct ingot_callbacks {
  void (*message)(void *user, int severity, const char *text);
  bool (*progress)(void *user, const char *phase, int done, int total);  // false cancels the work
  void (*dump)(void *user, const char *name, const char *text);          // the IR after a pass, or a kernel's source
  void *user;
} ingot_callbacks;

INGOT_API ingot_error *ingot_options_create(ingot_options **out_options);
INGOT_API void ingot_options_destroy(ingot_options *options);
INGOT_API ingot_error *ingot_options_set(ingot_options *options, ingot_option option, int64_t value);
INGOT_API int64_t ingot_options_get(const ingot_options *options, ingot_option option);
INGOT_API void ingot_options_set_callbacks(ingot_options *options, const ingot_callbacks *callbacks);
INGOT_API void ingot_options_set_timing_cache(ingot_options *options, ingot_timing_cache *cache);  // builds add to it

// For loading: the model that a stripped engine was built from, or one that differs from it only in its weights.
INGOT_API void ingot_options_set_model(ingot_options *options, ingot_model *model);

// In the calls below, `name` may hold one `*`, which stands for any run of characters. An exact name beats a pattern,
// and a later pattern beats an earlier one. A name that matches nothing fails the build.

// The range of an input's shape in a profile, and the shape to tune for. Profiles count from 0, without gaps. A NULL
// shape is taken from the others. A dynamic dimension that has no range may be any size.
INGOT_API ingot_error *ingot_options_set_shapes(ingot_options *options, int profile, const char *name,
                                                const ingot_shape *min, const ingot_shape *opt, const ingot_shape *max);
// Makes a small integer input a shape tensor, and gives the range of its values: `rank` counts them.
INGOT_API ingot_error *ingot_options_set_values(ingot_options *options, int profile, const char *name,
                                                const ingot_shape *min, const ingot_shape *opt, const ingot_shape *max);
// The type and layout in which the engine takes an input or gives an output. INGOT_NO_TYPE keeps the model's type.
// A pattern with a floating-point type leaves integer and boolean tensors alone.
INGOT_API ingot_error *ingot_options_set_input_format(ingot_options *options, const char *name, ingot_dtype dtype,
                                                      ingot_layout layout);
INGOT_API ingot_error *ingot_options_set_output_format(ingot_options *options, const char *name, ingot_dtype dtype,
                                                       ingot_layout layout);
// The floating-point type that the nodes of this name multiply in, and the one that their results are stored in,
// whatever the other options allow. A name that matches no node is only a warning. A floating-point type keeps
// a node out of INT8, and INGOT_INT8 lets it back in, where its input has a scale (see ingot_precision.h).
INGOT_API ingot_error *ingot_options_set_node_output_type(ingot_options *options, const char *name, ingot_dtype dtype);
INGOT_API ingot_error *ingot_options_set_node_precision(ingot_options *options, const char *name, ingot_dtype dtype);

// Makes an inner tensor of the main graph one more output, after the model's own. The name is not a pattern.
INGOT_API ingot_error *ingot_options_add_output(ingot_options *options, const char *name);

// Engines

typedef struct ingot_engine ingot_engine;

// A NULL device is the default one, and NULL options are the defaults.
INGOT_API ingot_error *ingot_build(ingot_device *device, ingot_model *model, const ingot_options *options,
                                   ingot_engine **out_engine);
INGOT_API ingot_error *ingot_build_file(ingot_device *device, const char *path, const ingot_options *options,
                                        ingot_engine **out_engine);
// An engine that was built for another device, or by another release, is rebuilt from the model inside it, and a
// warning says so. Of the options, only the callbacks, caches, plugins and model count: the engine has its own.
INGOT_API ingot_error *ingot_engine_load(ingot_device *device, const char *path, const ingot_options *options,
                                         ingot_engine **out_engine);
INGOT_API ingot_error *ingot_engine_deserialize(ingot_device *device, const void *bytes, size_t size,
                                                const ingot_options *options, ingot_engine **out_engine);
// A new engine with the weights of `model`, and this one's device, options and kernels. The two must have the same
// inputs and outputs. The options count as they do for loading.
INGOT_API ingot_error *ingot_engine_refit(const ingot_engine *engine, ingot_model *model, const ingot_options *options,
                                          ingot_engine **out_engine);
INGOT_API ingot_error *ingot_engine_model(const ingot_engine *engine,
                                          ingot_model **out_model);  // the caller destroys it
// A save that fails leaves an existing file as it was.
INGOT_API ingot_error *ingot_engine_save(const ingot_engine *engine, const char *path);
INGOT_API ingot_error *ingot_engine_serialize(const ingot_engine *engine, void **out_bytes, size_t *out_size);
// Gives the size, and writes the engine only if `capacity` is at least that.
INGOT_API ingot_error *ingot_engine_serialize_into(const ingot_engine *engine, void *buffer, size_t capacity,
                                                   size_t *out_size);
INGOT_API void ingot_engine_destroy(ingot_engine *engine);

typedef struct ingot_engine_info {
  const char *name;      // of the model's graph
  const char *built_by;  // the release that built it
  bool was_rebuilt;      // loading could not use the saved plan
  int tensor_count, input_count, profile_count, step_count;
  size_t scratch_bytes;  // what a context takes at the largest shapes, or at the typical ones if there is no bound
} ingot_engine_info;

INGOT_API const ingot_engine_info *ingot_engine_describe(const ingot_engine *engine);
INGOT_API ingot_device *ingot_engine_device(const ingot_engine *engine);  // lives at least as long as the engine
INGOT_API const ingot_options *ingot_engine_options(const ingot_engine *engine);
INGOT_API const ingot_tensor_info *ingot_engine_tensor(const ingot_engine *engine, int index);  // NULL past the end
// The index of the input, or else the output, of this name; or -1.
INGOT_API int ingot_engine_find(const ingot_engine *engine, const char *name);

// The shapes that an input may have; for a shape tensor, its values. A dimension with no range has min 0, opt 1 and
// max -1.
typedef struct ingot_range {
  ingot_shape min, opt, max;
} ingot_range;

INGOT_API ingot_error *ingot_engine_range(const ingot_engine *engine, int profile, int index, ingot_range *out_range);

// Succeeds only if it can be proved that separate runs may be joined along the first axis: each output has one row for
// each row of the inputs, and no row depends on the rest of its batch. Otherwise the error names what is in the way.
INGOT_API ingot_error *ingot_engine_check_rows(const ingot_engine *engine);

// What runs as a unit: one or more of the model's nodes, fused.
typedef struct ingot_step {
  const char *name;    // the nodes' names, joined by " + "
  const char *kind;    // "conv", "matmul", "map", ...
  const char *kernel;  // "gemm_f16_64x128x64__sm90"
  const char *inputs;  // for people: "x: float32[1, 3, 224, 224], ..."
  const char *outputs;
  double flops, bytes;               // the work that it cannot avoid
  float ms;                          // in a context's profile
  const ingot_tensor_info *tensors;  // what `inputs` and `outputs` list
  int tensor_count;
} ingot_step;

// The steps of profile 0 at the typical shapes, without those that are compiled only during a run. NULL past the end.
INGOT_API const ingot_step *ingot_engine_step(const ingot_engine *engine, int index);

// Contexts

typedef struct ingot_context ingot_context;

INGOT_API ingot_error *ingot_context_create(ingot_engine *engine, ingot_context **out_context);
INGOT_API void ingot_context_destroy(ingot_context *context);
INGOT_API ingot_error *ingot_context_set_profile(ingot_context *context, int profile);  // 0 at first

// The simple way: runs on host values, one for each input, and waits. The outputs, one for each, belong to the
// context until its next run. It replaces the context's shapes, and leaves its addresses alone.
INGOT_API ingot_error *ingot_context_run(ingot_context *context, const ingot_value *inputs,
                                         const ingot_value **out_outputs);

// The fast way: set the shapes of dynamic inputs and the device addresses, which all persist, and enqueue.
INGOT_API ingot_error *ingot_context_set_shape(ingot_context *context, int index, const ingot_shape *shape);
// `capacity` is in bytes, and a run that needs more fails; SIZE_MAX takes the caller's word. A buffer that is not
// aligned to 16 bytes costs a copy. An empty input needs no address. An output without one goes where the allocator
// says, or else to memory that the context keeps until its next run.
INGOT_API ingot_error *ingot_context_set_address(ingot_context *context, int index, void *address, size_t capacity);
// Returns device memory for an output whose shape has become known, or NULL to fail the run.
typedef void *ingot_output_allocator(void *user, int index, const ingot_shape *shape, size_t bytes);
INGOT_API void ingot_context_set_allocator(ingot_context *context, ingot_output_allocator *allocate, void *user);
// Scratch memory of the caller's, aligned to 256 bytes. The context adds its own if a run needs more.
INGOT_API ingot_error *ingot_context_set_scratch(ingot_context *context, void *memory, size_t bytes);
// Called between the turns of a Loop or Scan, and while a run compiles; false cancels the run.
INGOT_API void ingot_context_set_poll(ingot_context *context, bool (*keep_going)(void *user), void *user);

// Waits for the device only where the host needs a size or a condition from it.
INGOT_API ingot_error *ingot_context_enqueue(ingot_context *context, void *stream);
// Whether a run was ever captured in a CUDA graph. The context must then live as long as that graph is replayed.
INGOT_API bool ingot_context_was_captured(const ingot_context *context);
// Waits for the stream, then reports a fault if a run has met one. The next enqueue would report it too.
INGOT_API ingot_error *ingot_context_wait(ingot_context *context, void *stream);

// A tensor's shape for the input shapes that are set; it fails if they contradict each other or the model. A
// dimension that depends on data is -1 until a run has found it, and again once a shape changes or a profile is set.
INGOT_API ingot_error *ingot_context_shape(ingot_context *context, int index, ingot_shape *out_shape);
// The most bytes that a tensor can take for the input shapes that are set, or SIZE_MAX if there is no bound.
INGOT_API ingot_error *ingot_context_max_bytes(ingot_context *context, int index, size_t *out_bytes);
// The address that was set, or else where the last run left an output.
INGOT_API void *ingot_context_address(const ingot_context *context, int index);

// Like an enqueue, but waits, and times each step. The steps belong to the context until its next run.
INGOT_API ingot_error *ingot_context_profile(ingot_context *context, void *stream, const ingot_step **out_steps,
                                             int *out_count);

#ifdef __cplusplus
}
#endif

#endif
