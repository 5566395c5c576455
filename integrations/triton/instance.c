// A model instance: a context on the engine of its device, with a stream and buffers of its own.
#include <stdlib.h>

#include "backend.h"

// Doubling keeps addresses steady, and a GPU replays a run fastest at addresses that it has seen.
triton_error *reserve(const served_instance *instance, ingot_memory kind, buffer *block, size_t bytes) {
  if (block->data && bytes <= block->capacity) return NULL;
  const size_t capacity = bytes > 2 * block->capacity ? bytes : 2 * block->capacity + 1;
  if (block->data) ingot_release(instance->device, kind, block->data);
  *block = (buffer){0};
  void *data = NULL;
  TRY_INGOT(ingot_allocate(instance->device, kind, capacity, &data));
  *block = (buffer){data, capacity};
  return NULL;
}

static void *allocate_output(void *user, int index, const ingot_shape *shape, size_t bytes) {
  (void)shape;
  served_instance *instance = user;
  buffer *block = &instance->ports[index].on_device;
  log_failure(reserve(instance, INGOT_DEVICE_MEMORY, block, bytes));
  return block->data;
}

// How far the inputs' shapes are from those that a profile was tuned for; INT64_MAX if it does not take them.
static int64_t profile_distance(const served_instance *instance, int profile) {
  int64_t distance = 0;
  for (int i = 0; i < instance->input_count; i++) {
    const ingot_shape *shape = &instance->ports[i].shape;
    ingot_range range = {0};
    ingot_error_free(ingot_engine_range(instance->engine, profile, i, &range));
    for (int k = 0; k < shape->rank; k++) {
      const int64_t size = shape->dims[k];
      if (size < range.min.dims[k] || (range.max.dims[k] >= 0 && size > range.max.dims[k])) return INT64_MAX;
      const int64_t gap = llabs(size - range.opt.dims[k]);
      distance += gap < INT32_MAX ? gap : INT32_MAX;
    }
  }
  return distance;
}

// If no profile takes the shapes, the first that is allowed says why.
triton_error *set_shapes(served_instance *instance) {
  int best = -1;
  int64_t least = INT64_MAX;
  for (int p = 0; p < ingot_engine_describe(instance->engine)->profile_count; p++) {
    if (!instance->allowed_profiles[p]) continue;
    const int64_t distance = profile_distance(instance, p);
    if (best >= 0 && distance >= least) continue;
    best = p;
    least = distance;
  }
  TRY_INGOT(ingot_context_set_profile(instance->context, best));
  for (int i = 0; i < instance->input_count; i++) {
    TRY_INGOT(ingot_context_set_shape(instance->context, i, &instance->ports[i].shape));
  }
  return NULL;
}

static triton_error *allow_profiles(served_instance *instance) {
  const int profile_count = ingot_engine_describe(instance->engine)->profile_count;
  instance->allowed_profiles = calloc(profile_count, sizeof(bool));
  if (!instance->allowed_profiles) return out_of_memory();
  uint32_t count = 0;
  TRY(TRITONBACKEND_ModelInstanceProfileCount(instance->handle, &count));
  for (int p = 0; p < profile_count; p++) instance->allowed_profiles[p] = count == 0;
  for (uint32_t i = 0; i < count; i++) {
    const char *name = NULL;
    char *end = NULL;
    TRY(TRITONBACKEND_ModelInstanceProfileName(instance->handle, i, &name));
    const long profile = strtol(name, &end, 10);
    if (end == name || *end || profile < 0 || profile >= profile_count) {
      return fail(TRITON_INVALID_ARG, "there is no profile '%s': the engine has 0 to %d", name, profile_count - 1);
    }
    instance->allowed_profiles[profile] = true;
  }
  return NULL;
}

static triton_error *find_device(served_instance *instance) {
  triton_kind kind = TRITON_KIND_AUTO;
  TRY(TRITONBACKEND_ModelInstanceKind(instance->handle, &kind));
  instance->gpu = ON_CPU;
  if (kind == TRITON_KIND_GPU) return TRITONBACKEND_ModelInstanceDeviceId(instance->handle, &instance->gpu);
  return kind == TRITON_KIND_CPU ? NULL : fail(TRITON_UNSUPPORTED, "an instance_group must be KIND_CPU or KIND_GPU");
}

static triton_error *start_instance(served_instance *instance) {
  triton_model *handle = NULL;
  void *model = NULL;
  TRY(TRITONBACKEND_ModelInstanceModel(instance->handle, &handle));
  TRY(TRITONBACKEND_ModelState(handle, &model));
  instance->model = model;
  TRY(find_device(instance));
  TRY(find_engine(model, instance->gpu, &instance->engine));
  TRY(allow_profiles(instance));
  instance->device = ingot_engine_device(instance->engine);

  const ingot_engine_info *info = ingot_engine_describe(instance->engine);
  instance->ports = calloc(info->tensor_count, sizeof(port));
  if (!instance->ports) return out_of_memory();
  instance->input_count = info->input_count;
  instance->port_count = info->tensor_count;
  for (int i = 0; i < info->tensor_count; i++) instance->ports[i].tensor = ingot_engine_tensor(instance->engine, i);
  TRY_INGOT(ingot_stream_create(instance->device, &instance->stream));
  TRY_INGOT(ingot_context_create(instance->engine, &instance->context));
  ingot_context_set_allocator(instance->context, allocate_output, instance);
  return TRITONBACKEND_ModelInstanceSetState(instance->handle, instance);
}

static void destroy_instance(served_instance *instance) {
  if (!instance) return;
  ingot_context_destroy(instance->context);
  for (int i = 0; i < instance->port_count; i++) {
    ingot_release(instance->device, INGOT_DEVICE_MEMORY, instance->ports[i].on_device.data);
    ingot_release(instance->device, INGOT_PINNED_MEMORY, instance->ports[i].staging.data);
  }
  if (instance->stream) ingot_stream_destroy(instance->device, instance->stream);
  free(instance->allowed_profiles);
  free(instance->ports);
  free(instance);
}

triton_error *TRITONBACKEND_ModelInstanceInitialize(triton_instance *handle) {
  served_instance *instance = calloc(1, sizeof *instance);
  if (!instance) return out_of_memory();
  instance->handle = handle;
  triton_error *error = start_instance(instance);
  if (error) destroy_instance(instance);
  return error;
}

triton_error *TRITONBACKEND_ModelInstanceFinalize(triton_instance *handle) {
  void *instance = NULL;
  TRY(TRITONBACKEND_ModelInstanceState(handle, &instance));
  destroy_instance(instance);
  return NULL;
}
