// What the files of the TensorRT layer share.
#pragma once

#include <pthread.h>

#include "base/table.h"
#include "engine/shared.h"
#include "ingot_precision.h"
#include "ingot_trt.h"

enum { ING_TRT_ERROR = 1, ING_TRT_WARNING = 2 };  // severities; INFO and VERBOSE follow, as they do in ingot.h

struct ingot_trt_engine {
  ing_references references;
  ing_arena *arena;
  // What a refit leaves alone.
  ingot_device *device;
  ingot_engine_info info;
  ingot_tensor_info *bindings;
  int binding_count;
  ing_table by_name;

  pthread_mutex_t lock;  // guards `current`
  ingot_engine *current;
  atomic_int refit_count;
};

// Takes ownership of `built`, also when it fails.
ing_status ing_trt_wrap(ingot_engine *built, ingot_trt_engine **out_engine);
ing_status ing_trt_check_binding(const ingot_trt_engine *engine, int binding);
void ing_trt_log(const ingot_trt_logger *logger, int severity, const char *text);

// Turns the library's messages and progress into a config's callbacks. It starts as {config}.
typedef struct ing_trt_observer {
  const ingot_trt_config *config;
  char phase[64];  // the one that is open, or ""
  int steps_done;
} ing_trt_observer;

ingot_callbacks ing_trt_observe(ing_trt_observer *observer);
void ing_trt_end_phase(ing_trt_observer *observer);
#define ING_TRT_TOP_PHASE "Building engine"

// The nearest type that TensorRT has.
ingot_dtype ing_trt_nearest_dtype(ingot_dtype dtype, bool int32_io);

// Gives `options` the scales from the calibrator's cache, or else from its batches.
ing_status ing_trt_calibrate(ingot_device *device, ingot_model *model, const ingot_trt_config *config,
                             ingot_options *options);
