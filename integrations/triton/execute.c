// Runs a batch of requests. Each gets exactly one response, and one that is at fault harms no other.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "backend.h"

typedef struct timeline {
  uint64_t start, compute_start, compute_end, end;
} timeline;

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

// Takes the shapes of a run from its first request.
static triton_error *start_run(served_instance *instance, job *task) {
  task->rows = 1;
  for (int i = 0; i < instance->input_count; i++) {
    port *slot = &instance->ports[i];
    TRY(input_shape(instance, task, i, &slot->shape));
    if (!instance->model->has_batch) continue;
    if (i > 0 && slot->shape.dims[0] != task->rows) {
      return fail(TRITON_INVALID_ARG, "input '%s' has %" PRId64 " rows, but the first input has %" PRId64,
                  slot->tensor->name, slot->shape.dims[0], task->rows);
    }
    task->rows = slot->shape.dims[0];
  }
  return NULL;
}

// Adds a request's rows to the run, if it is sound and alike in its other axes. Otherwise it will start the next.
static bool join_run(served_instance *instance, job *task) {
  if (!instance->model->has_batch || !instance->input_count) return false;
  for (int i = 0; i < instance->input_count; i++) {
    ingot_shape shape;
    triton_error *error = input_shape(instance, task, i, &shape);
    if (error) {
      TRITONSERVER_ErrorDelete(error);
      return false;
    }
    if (i == 0) task->rows = shape.dims[0];
    const size_t other_axes = (shape.rank - 1) * sizeof *shape.dims;
    if (shape.dims[0] != task->rows || memcmp(shape.dims + 1, instance->ports[i].shape.dims + 1, other_axes) != 0) {
      return false;
    }
  }
  for (int i = 0; i < instance->input_count; i++) instance->ports[i].shape.dims[0] += task->rows;
  return true;
}

static triton_error *enqueue(served_instance *instance, const job *jobs, int count, timeline *times) {
  TRY(set_shapes(instance));
  for (int i = 0; i < instance->input_count; i++) TRY(gather_input(instance, jobs, count, i));
  times->compute_start = now();
  return from_ingot(ingot_context_enqueue(instance->context, instance->stream));
}

static triton_error *compute(served_instance *instance, const job *jobs, int count, int64_t rows, timeline *times) {
  triton_error *error = enqueue(instance, jobs, count, times);
  // Even after a failure, the device may still be reading the requests' buffers.
  ingot_error *fault = ingot_context_wait(instance->context, instance->stream);
  times->compute_end = now();
  if (error) {
    ingot_error_free(fault);
    return error;
  }
  TRY_INGOT(fault);
  for (int i = instance->input_count; i < instance->port_count; i++) {
    port *slot = &instance->ports[i];
    slot->is_staged = false;
    TRY_INGOT(ingot_context_shape(instance->context, i, &slot->shape));
    if (count > 1 && (slot->shape.rank == 0 || slot->shape.dims[0] != rows)) {
      return fail(TRITON_INVALID_ARG, "output '%s' cannot be split among requests", slot->tensor->name);
    }
  }
  return NULL;
}

static void respond(const served_instance *instance, job *task, const timeline *times) {
  log_failure(TRITONBACKEND_ModelInstanceReportStatistics(instance->handle, task->request, !task->error, times->start,
                                                          times->compute_start, times->compute_end, times->end));
  if (task->response) log_failure(TRITONBACKEND_ResponseSend(task->response, TRITON_RESPONSE_FINAL, task->error));
  if (task->error) TRITONSERVER_ErrorDelete(task->error);
  log_failure(TRITONBACKEND_RequestRelease(task->request, TRITON_RELEASE_ALL));
}

static void deliver(served_instance *instance, job *jobs, int count, int64_t rows, timeline *times) {
  int64_t first_row = 0;
  for (int j = 0; j < count; first_row += jobs[j++].rows) {
    if (!jobs[j].error) jobs[j].error = scatter_outputs(instance, &jobs[j], first_row, rows);
  }
  ingot_error *lost = ingot_stream_wait(instance->device, instance->stream);
  for (int j = 0; lost && j < count; j++) {
    if (!jobs[j].error) jobs[j].error = fail(TRITON_INTERNAL, "%s", ingot_error_message(lost));
  }
  ingot_error_free(lost);
  times->end = now();
  log_failure(TRITONBACKEND_ModelInstanceReportBatchStatistics(instance->handle, rows, times->start,
                                                               times->compute_start, times->compute_end, times->end));
  for (int j = 0; j < count; j++) respond(instance, &jobs[j], times);
}

// Answers as many of the jobs, from the first on, as can share a run. Returns their number.
static int run_some(served_instance *instance, job *jobs, int available) {
  const uint64_t start = now();
  timeline times = {start, start, start, start};
  triton_error *error = start_run(instance, jobs);
  int count = 1;
  int64_t rows = jobs->rows;
  while (!error && count < available && join_run(instance, &jobs[count])) rows += jobs[count++].rows;
  if (!error) error = compute(instance, jobs, count, rows, &times);
  if (!error) {
    deliver(instance, jobs, count, rows, &times);
  } else if (count > 1) {
    TRITONSERVER_ErrorDelete(error);
    for (int j = 0; j < count; j++) run_some(instance, &jobs[j], 1);
  } else {
    log_failure(jobs->error);
    jobs->error = error;
    respond(instance, jobs, &times);
  }
  return count;
}

triton_error *TRITONBACKEND_ModelInstanceExecute(triton_instance *handle, triton_request **requests, uint32_t count) {
  void *instance = NULL;
  TRY(TRITONBACKEND_ModelInstanceState(handle, &instance));
  job *jobs = calloc(count, sizeof *jobs);
  if (!jobs) return out_of_memory();
  for (uint32_t j = 0; j < count; j++) {
    jobs[j].request = requests[j];
    jobs[j].error = TRITONBACKEND_ResponseNew(&jobs[j].response, requests[j]);
  }
  for (int done = 0; done < (int)count;) done += run_some(instance, jobs + done, (int)count - done);
  free(jobs);
  return NULL;
}
