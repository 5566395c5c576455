// One program's start in a process of its own: main.c reads the inputs, and one of the other files does the rest.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MOST_INPUTS = 8, MOST_AXES = 8, ONNX_INT64 = 7 };

typedef struct start_input {
  const char *name;
  int dtype;  // as ONNX numbers them: float32 or int64
  int rank;
  int64_t dims[MOST_AXES];
  void *data;
  size_t bytes;
} start_input;

typedef struct start_result {
  const void *data;  // of the first output, which is float32
  size_t count;
} start_result;

// Loads what was saved, and runs it once for all its outputs. Nothing is torn down. A failure ends the process.
start_result load_and_run(const char *saved, int threads, const start_input *inputs, int input_count);

#ifdef __cplusplus
}
#endif
