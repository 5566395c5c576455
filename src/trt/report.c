// Errors, messages and progress, in the form of TensorRT's logger and progress monitor.
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "trt/trt.h"

void ing_trt_log(const ingot_trt_logger *logger, int severity, const char *text) {
  if (logger->log) logger->log(logger->user, severity, text);
}

bool ingot_trt_report(const ingot_trt_logger *logger, ingot_error *error) {
  if (!error) return true;
  const char *remedy = ingot_error_remedy(error);
  char *whole = remedy ? ing_heap_format("%s\n  fix: %s", ingot_error_message(error), remedy) : NULL;
  ing_trt_log(logger, ING_TRT_ERROR, whole ? whole : ingot_error_message(error));
  ing_free(whole);
  ingot_error_free(error);
  return false;
}

int ingot_trt_parser_code(ingot_code code) {
  enum { INTERNAL_ERROR = 1, MEM_ALLOC_FAILED, MODEL_DESERIALIZE_FAILED, UNSUPPORTED_GRAPH = 7, UNSUPPORTED_NODE };
  switch (code) {
    case INGOT_OUT_OF_MEMORY: return MEM_ALLOC_FAILED;
    case INGOT_FILE_ERROR:
    case INGOT_INVALID_MODEL: return MODEL_DESERIALIZE_FAILED;
    case INGOT_LIMIT: return UNSUPPORTED_GRAPH;
    case INGOT_UNSUPPORTED: return UNSUPPORTED_NODE;
    default: return INTERNAL_ERROR;
  }
}

static void observe_message(void *user, int severity, const char *text) {
  const ing_trt_observer *observer = user;
  ing_trt_log(&observer->config->logger, ING_TRT_WARNING + severity, text);
}

void ing_trt_end_phase(ing_trt_observer *observer) {
  const ingot_trt_monitor *monitor = observer->config->monitor;
  if (*observer->phase) monitor->phase_finish(monitor->user, observer->phase);
  *observer->phase = '\0';
}

// A monitor hears of each step once, in rising order; so a count that starts again is a new phase.
static bool observe_progress(void *user, const char *phase, int done, int total) {
  ing_trt_observer *observer = user;
  const ingot_trt_config *config = observer->config;
  if (config->keep_going && !config->keep_going(config->logger.user)) return false;
  const ingot_trt_monitor *monitor = config->monitor;
  if (!monitor) return true;
  if (strncmp(phase, observer->phase, sizeof(observer->phase) - 1) != 0 || done < observer->steps_done) {
    ing_trt_end_phase(observer);
    (void)snprintf(observer->phase, sizeof(observer->phase), "%s", phase);
    observer->steps_done = 0;
    monitor->phase_start(monitor->user, observer->phase, ING_TRT_TOP_PHASE, total);
  }
  if (done == observer->steps_done) return true;
  observer->steps_done = done;
  return monitor->step_complete(monitor->user, observer->phase, done - 1);
}

ingot_callbacks ing_trt_observe(ing_trt_observer *observer) {
  return (ingot_callbacks){observe_message, observe_progress, NULL, observer};
}
