// Joins requests' inputs into a batch, and splits its outputs among their responses.
#include <inttypes.h>
#include <string.h>

#include "backend.h"

// Some bytes in a buffer of Triton's.
typedef struct piece {
  void *data;
  uint64_t bytes;
  triton_memory memory;
  int64_t gpu;
} piece;

static piece wished_piece(const served_instance *instance) {
  return instance->gpu == ON_CPU ? (piece){0} : (piece){.memory = TRITON_GPU_MEMORY, .gpu = instance->gpu};
}

static bool is_local(const served_instance *instance, const piece *part) {
  return instance->gpu == (part->memory == TRITON_GPU_MEMORY ? part->gpu : ON_CPU);
}

static bool needs_staging(const served_instance *instance, const piece *part) {
  return instance->gpu != ON_CPU && part->memory != TRITON_GPU_MEMORY;
}

static triton_error *check_reach(const served_instance *instance, const piece *part, const port *slot) {
  if (instance->gpu != ON_CPU || is_local(instance, part) || !part->bytes) return NULL;
  return fail(TRITON_UNSUPPORTED, "'%s' is in GPU memory, but the model runs on the CPU; use host memory, or KIND_GPU",
              slot->tensor->name);
}

static triton_error *copy(const served_instance *instance, ingot_direction direction, void *to, const void *from,
                          size_t bytes) {
  return bytes ? from_ingot(ingot_copy(instance->device, direction, to, from, bytes, instance->stream)) : NULL;
}

triton_error *input_shape(const served_instance *instance, const job *task, int index, ingot_shape *out_shape) {
  const ingot_tensor_info *tensor = instance->ports[index].tensor;
  triton_input *input = NULL;
  triton_dtype dtype = TRITON_INVALID;
  const int64_t *dims = NULL;
  uint32_t rank = 0;
  uint64_t bytes = 0;
  TRY(TRITONBACKEND_RequestInput(task->request, tensor->name, &input));
  TRY(TRITONBACKEND_InputProperties(input, NULL, &dtype, &dims, &rank, &bytes, NULL));
  if (tensor->shape.rank == 0) rank = 0;  // it travels as one element
  if (dtype != to_triton_dtype(tensor->dtype) || (int)rank != tensor->shape.rank) {
    return fail(TRITON_INVALID_ARG, "input '%s' must be %s with %d axes", tensor->name, ingot_dtype_name(tensor->dtype),
                tensor->shape.rank);
  }
  *out_shape = (ingot_shape){(int)rank};
  for (uint32_t k = 0; k < rank; k++) out_shape->dims[k] = dims[k];
  const size_t needed = ingot_tensor_bytes(tensor, out_shape);
  if (bytes == needed) return NULL;
  return fail(TRITON_INVALID_ARG, "input '%s' has %" PRIu64 " bytes, but its shape takes %zu", tensor->name, bytes,
              needed);
}

// The progress of joining one input. Bytes from `sent` to `filled` wait in the staging buffer.
typedef struct joining {
  served_instance *instance;
  port *slot;
  size_t total, filled, sent;
  void *address;
} joining;

static triton_error *send_staged(joining *join) {
  const size_t from = join->sent;
  if (from == join->filled) return NULL;
  join->sent = join->filled;
  return copy(join->instance, INGOT_TO_DEVICE, join->slot->on_device.data + from, join->slot->staging.data + from,
              join->filled - from);
}

static triton_error *add_piece(joining *join, const piece *part) {
  served_instance *instance = join->instance;
  port *slot = join->slot;
  TRY(check_reach(instance, part, slot));
  if (part->bytes > join->total - join->filled) {
    return fail(TRITON_INVALID_ARG, "input '%s' has more bytes than its shape takes", slot->tensor->name);
  }
  if (part->bytes == join->total && is_local(instance, part)) {
    join->address = part->data;
    join->filled = join->sent = join->total;
    return NULL;
  }
  TRY(reserve(instance, INGOT_DEVICE_MEMORY, &slot->on_device, join->total));
  join->address = slot->on_device.data;
  if (needs_staging(instance, part)) {
    TRY(reserve(instance, INGOT_PINNED_MEMORY, &slot->staging, join->total));
    memcpy(slot->staging.data + join->filled, part->data, part->bytes);
  } else {
    TRY(send_staged(join));
    TRY(copy(instance, INGOT_ON_DEVICE, slot->on_device.data + join->filled, part->data, part->bytes));
    join->sent += part->bytes;
  }
  join->filled += part->bytes;
  return NULL;
}

triton_error *gather_input(served_instance *instance, const job *jobs, int count, int index) {
  port *slot = &instance->ports[index];
  joining join = {instance, slot, ingot_tensor_bytes(slot->tensor, &slot->shape)};
  for (int j = 0; j < count; j++) {
    triton_input *input = NULL;
    uint32_t piece_count = 0;
    TRY(TRITONBACKEND_RequestInput(jobs[j].request, slot->tensor->name, &input));
    TRY(TRITONBACKEND_InputProperties(input, NULL, NULL, NULL, NULL, NULL, &piece_count));
    for (uint32_t i = 0; i < piece_count; i++) {
      piece part = wished_piece(instance);
      const void *data = NULL;
      TRY(TRITONBACKEND_InputBuffer(input, i, &data, &part.bytes, &part.memory, &part.gpu));
      part.data = (void *)data;
      if (part.bytes) TRY(add_piece(&join, &part));
    }
  }
  if (join.filled != join.total) {
    return fail(TRITON_INVALID_ARG, "input '%s' has fewer bytes than its shape takes", slot->tensor->name);
  }
  TRY(send_staged(&join));
  return from_ingot(ingot_context_set_address(instance->context, index, join.address, join.total));
}

static triton_error *stage_output(served_instance *instance, port *slot, const char *result, size_t bytes) {
  if (slot->is_staged) return NULL;
  TRY(reserve(instance, INGOT_PINNED_MEMORY, &slot->staging, bytes));
  TRY(copy(instance, INGOT_TO_HOST, slot->staging.data, result, bytes));
  TRY_INGOT(ingot_stream_wait(instance->device, instance->stream));
  slot->is_staged = true;
  return NULL;
}

static triton_error *scatter_output(served_instance *instance, const job *task, int index, int64_t first_row,
                                    int64_t all_rows) {
  port *slot = &instance->ports[index];
  const size_t total = ingot_tensor_bytes(slot->tensor, &slot->shape);
  ingot_shape shape = slot->shape.rank ? slot->shape : (ingot_shape){1, {1}};
  piece part = wished_piece(instance);
  part.bytes = total;
  size_t offset = 0;
  if (task->rows < all_rows) {
    shape.dims[0] = task->rows;
    part.bytes = total / all_rows * task->rows;
    offset = total / all_rows * first_row;
  }
  triton_output *output = NULL;
  TRY(TRITONBACKEND_ResponseOutput(task->response, &output, slot->tensor->name, to_triton_dtype(slot->tensor->dtype),
                                   shape.dims, shape.rank));
  TRY(TRITONBACKEND_OutputBuffer(output, &part.data, part.bytes, &part.memory, &part.gpu));
  if (!part.bytes) return NULL;
  TRY(check_reach(instance, &part, slot));
  const char *result = ingot_context_address(instance->context, index);
  if (!needs_staging(instance, &part)) return copy(instance, INGOT_ON_DEVICE, part.data, result + offset, part.bytes);
  TRY(stage_output(instance, slot, result, total));
  memcpy(part.data, slot->staging.data + offset, part.bytes);
  return NULL;
}

triton_error *scatter_outputs(served_instance *instance, const job *task, int64_t first_row, int64_t all_rows) {
  uint32_t count = 0;
  TRY(TRITONBACKEND_RequestOutputCount(task->request, &count));
  for (uint32_t i = 0; i < count; i++) {
    const char *name = NULL;
    TRY(TRITONBACKEND_RequestOutputName(task->request, i, &name));
    const int index = ingot_engine_find(instance->engine, name);
    if (index < instance->input_count) return fail(TRITON_INVALID_ARG, "the model has no output called '%s'", name);
    TRY(scatter_output(instance, task, index, first_row, all_rows));
  }
  return NULL;
}
