// What the files of the Triton backend share.
#pragma once

#include <ingot.h>
#include <jansson.h>
#include <pthread.h>

#include "triton_api.h"

#define TRY(call)                   \
  do {                              \
    triton_error *failure = (call); \
    if (failure) return failure;    \
  } while (0)
#define TRY_INGOT(call) TRY(from_ingot(call))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// errors.c
__attribute__((format(printf, 2, 3))) triton_error *fail(triton_code code, const char *format, ...);
triton_error *out_of_memory(void);
triton_error *from_ingot(ingot_error *error);  // frees it; NULL gives NULL
__attribute__((format(printf, 2, 3))) void log_line(triton_level level, const char *format, ...);
void log_failure(triton_error *error);  // for one that nobody can be told of; frees it, and takes NULL

// model.c: one version of a model.
typedef struct placed_engine {
  struct placed_engine *next;
  ingot_engine *engine;
} placed_engine;

typedef struct served_model {
  const char *name;
  json_t *config;
  char *path;
  bool is_onnx;
  bool has_batch;  // the first axis of each tensor counts rows, and requests may be joined along it
  pthread_mutex_t lock;
  placed_engine *engines;  // one for each device in use
} served_model;

#define ON_CPU (-1)
triton_error *find_engine(served_model *model, int gpu, ingot_engine **out_engine);  // it belongs to the model

// config.c
triton_dtype to_triton_dtype(ingot_dtype dtype);
int64_t config_integer(const json_t *value);
bool config_is(const json_t *object, const char *key, const char *text);
triton_error *read_config(triton_model *handle, json_t **out_config);
// Fills in what the configuration leaves out, if Triton allows that, and checks all of it against the engine.
triton_error *settle_config(triton_model *handle, served_model *model, const ingot_engine *engine);

// instance.c: a context and its buffers. Triton gives it one batch at a time.
typedef struct buffer {
  char *data;
  size_t capacity;
} buffer;

typedef struct port {
  const ingot_tensor_info *tensor;
  ingot_shape shape;  // in the current run
  buffer on_device;
  buffer staging;  // pinned, so that a GPU moves a whole batch in one copy
  bool is_staged;  // of an output: `staging` has this run's
} port;

typedef struct served_instance {
  triton_instance *handle;
  const served_model *model;
  ingot_engine *engine;
  ingot_device *device;
  int gpu;
  ingot_context *context;
  void *stream;
  port *ports;  // numbered like the engine's tensors
  int input_count, port_count;
  bool *allowed_profiles;
} served_instance;

triton_error *reserve(const served_instance *instance, ingot_memory kind, buffer *block, size_t bytes);
// Gives the context the shapes of the input ports, under the profile that suits them best.
triton_error *set_shapes(served_instance *instance);

// transfer.c: moves tensors between requests and ports.
typedef struct job {
  triton_request *request;
  triton_response *response;
  triton_error *error;
  int64_t rows;  // 1 for a model without a batch axis
} job;

triton_error *input_shape(const served_instance *instance, const job *task, int index, ingot_shape *out_shape);
triton_error *gather_input(served_instance *instance, const job *jobs, int count, int index);
// Gives a job its rows of the outputs that it asks for. Copies to a GPU are left on the stream.
triton_error *scatter_outputs(served_instance *instance, const job *task, int64_t first_row, int64_t all_rows);
