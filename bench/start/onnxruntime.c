// Starts ONNX Runtime from a model that it has optimised and saved.
//
// Its wheel has the library but no header. Its C API is a table of functions that only ever grows, so this file calls
// them by their places there.
#include <err.h>

#include "start.h"

enum {
  GET_ERROR_MESSAGE = 2,
  CREATE_ENV = 3,
  DISABLE_TELEMETRY_EVENTS = 6,
  CREATE_SESSION = 7,
  RUN = 9,
  CREATE_SESSION_OPTIONS = 10,
  SET_OPTIMIZATION_LEVEL = 23,
  SET_INTRA_OP_THREADS = 24,
  GET_OUTPUT_COUNT = 31,
  GET_OUTPUT_NAME = 37,
  CREATE_TENSOR_WITH_DATA = 49,
  GET_TENSOR_DATA = 51,
  GET_ELEMENT_COUNT = 64,
  GET_TYPE_AND_SHAPE = 65,
  CREATE_CPU_MEMORY_INFO = 69,
  GET_DEFAULT_ALLOCATOR = 78,
};
enum { API_VERSION = 16, LOG_ERRORS = 3, NO_OPTIMIZATION = 0, MOST_OUTPUTS = 16 };

// Every argument is an integer or a pointer, and is passed in a word of its own.
typedef void *api_function(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t);

typedef struct api_base {
  api_function *const *(*get_api)(uint32_t version);
} api_base;

const api_base *OrtGetApiBase(void);  // NOLINT(readability-identifier-naming)

static void call(int place, const intptr_t a[8]) {
  api_function *const *api = OrtGetApiBase()->get_api(API_VERSION);
  void *status = api[place](a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
  if (status) errx(1, "%s", (const char *)api[GET_ERROR_MESSAGE]((intptr_t)status, 0, 0, 0, 0, 0, 0, 0));
}

#define CALL(place, ...) call(place, (intptr_t[8]){__VA_ARGS__})
#define AT(pointer) ((intptr_t)(pointer))

start_result load_and_run(const char *saved, int threads, const start_input *inputs, int input_count) {
  intptr_t env = 0, options = 0, session = 0, memory = 0, allocator = 0, shape = 0, output_count = 0;
  CALL(CREATE_ENV, LOG_ERRORS, AT("start"), AT(&env));
  CALL(DISABLE_TELEMETRY_EVENTS, env);
  CALL(CREATE_SESSION_OPTIONS, AT(&options));
  CALL(SET_OPTIMIZATION_LEVEL, options, NO_OPTIMIZATION);
  CALL(SET_INTRA_OP_THREADS, options, threads);
  CALL(CREATE_SESSION, env, AT(saved), options, AT(&session));

  const char *input_names[MOST_INPUTS], *output_names[MOST_OUTPUTS];
  intptr_t values[MOST_INPUTS], outputs[MOST_OUTPUTS] = {0};
  CALL(CREATE_CPU_MEMORY_INFO, 0, 0, AT(&memory));
  for (int i = 0; i < input_count; i++) {
    const start_input *x = &inputs[i];
    input_names[i] = x->name;
    CALL(CREATE_TENSOR_WITH_DATA, memory, AT(x->data), (intptr_t)x->bytes, AT(x->dims), x->rank, x->dtype,
         AT(&values[i]));
  }
  CALL(GET_DEFAULT_ALLOCATOR, AT(&allocator));
  CALL(GET_OUTPUT_COUNT, session, AT(&output_count));
  if (output_count > MOST_OUTPUTS) errx(1, "the model has too many outputs");
  for (int i = 0; i < output_count; i++) CALL(GET_OUTPUT_NAME, session, i, allocator, AT(&output_names[i]));
  CALL(RUN, session, 0, AT(input_names), AT(values), input_count, AT(output_names), output_count, AT(outputs));

  start_result result = {0};
  CALL(GET_TENSOR_DATA, outputs[0], AT(&result.data));
  CALL(GET_TYPE_AND_SHAPE, outputs[0], AT(&shape));
  CALL(GET_ELEMENT_COUNT, shape, AT(&result.count));
  return result;
}
