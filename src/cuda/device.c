// Opens a GPU or a target, and wraps the driver's memory, streams and events.
#include "cuda/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

// A target plans for the best-known card of its generation.
typedef struct target {
  int sm, multiprocessors;
  int shared_kib;  // that one block may have
  int l2_mib, memory_gib, gigabytes_per_second, megahertz;
  int products;  // dense FP16 multiply-adds with FP32 sums, for one multiprocessor and one cycle
} target;

static const target targets[] = {
    {75, 40, 64, 4, 16, 320, 1590, 512},         {80, 108, 163, 40, 80, 2039, 1410, 1024},
    {86, 84, 99, 6, 48, 768, 1800, 512},         {87, 16, 163, 4, 64, 205, 1300, 1024},
    {89, 142, 99, 96, 48, 864, 2520, 512},       {90, 132, 227, 50, 80, 3350, 1830, 2048},
    {100, 148, 227, 126, 180, 7700, 1850, 4096}, {103, 148, 227, 126, 270, 7700, 1850, 4096},
    {110, 20, 227, 32, 128, 273, 1575, 4096},    {120, 188, 99, 128, 96, 1792, 2600, 512},
    {121, 48, 99, 24, 128, 273, 2400, 512},
};

// The newest target that is no newer than `sm`.
static const target *nearest_target(int sm) {
  int i = ING_COUNT_OF(targets) - 1;
  while (i > 0 && targets[i].sm > sm) {
    i--;
  }
  return &targets[i];
}

static bool switch_is_on(const char *name) {
  const char *value = getenv(name);
  return value && *value && strcmp(value, "0") != 0;
}

static void derive_features(ing_cuda_device *device, double hertz) {
  ing_gpu *gpu = &device->gpu;
  gpu->has_wgmma = gpu->sm == 90 && !switch_is_on("INGOT_CUDA_MMA");
  gpu->has_clusters = gpu->has_dependent_launch = gpu->sm >= 90;
  gpu->bytes_per_second = device->base.peak_bytes_per_second;
  device->overlaps_launches = gpu->has_dependent_launch && !switch_is_on("INGOT_CUDA_SERIAL");
  device->forks = !switch_is_on("INGOT_CUDA_SERIAL");
  device->starts_processes = !switch_is_on("INGOT_NO_PROCESSES");
  device->base.peak_flops = 2.0 * nearest_target(gpu->sm)->products * gpu->multiprocessors * hertz;
  device->base.traits = (ing_schedule_traits){
      .row_alignment = 16, .sorts_whole_rows = true, .multiplies_fp8 = gpu->sm >= 89, .packs_weights = true};
  device->base.backend = &ing_cuda_backend;
}

static ing_status open_target(ing_cuda_device *device, const char *name) {
  char *end = NULL;
  const long sm = strncmp(name, "sm_", 3) == 0 ? strtol(name + 3, &end, 10) : 0;
  const target *t = nearest_target((int)sm);
  if (t->sm != sm || (*end && strcmp(end, "a") != 0)) {
    return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "'%s' is not a GPU target", name),
                           "use sm_75, sm_80, sm_86, sm_87, sm_89, sm_90, sm_100, sm_103, sm_110, sm_120 or sm_121");
  }
  const int reserved_kib = t->sm >= 80 ? 1 : 0;
  device->gpu = (ing_gpu){.sm = t->sm,
                          .multiprocessors = t->multiprocessors,
                          .shared_per_block = t->shared_kib << 10,
                          .shared_per_multiprocessor = (t->shared_kib + reserved_kib) << 10,
                          .l2_bytes = (size_t)t->l2_mib << 20};
  snprintf(device->base.name, sizeof(device->base.name), "sm_%d", t->sm);
  device->base.memory_bytes = (size_t)t->memory_gib << 30;
  device->base.peak_bytes_per_second = 1e9 * t->gigabytes_per_second;
  derive_features(device, 1e6 * t->megahertz);
  return ING_OK;
}

static int attribute(const ing_cuda_device *device, int which) {
  int value = 0;
  device->driver.device_attribute(&value, which, device->handle);
  return value;
}

static ing_status describe_gpu(ing_cuda_device *device) {
  ING_TRY(ING_CU(device, "naming the GPU", device_name, device->base.name, sizeof(device->base.name), device->handle));
  ING_TRY(ING_CU(device, "measuring the GPU's memory", device_memory, &device->base.memory_bytes, device->handle));
  device->gpu =
      (ing_gpu){.sm = 10 * attribute(device, ING_CU_CAPABILITY_MAJOR) + attribute(device, ING_CU_CAPABILITY_MINOR),
                .multiprocessors = attribute(device, ING_CU_SM_COUNT),
                .shared_per_block = attribute(device, ING_CU_SHARED_PER_BLOCK),
                .shared_per_multiprocessor = attribute(device, ING_CU_SHARED_PER_SM),
                .l2_bytes = (size_t)attribute(device, ING_CU_L2_SIZE)};
  if (device->gpu.sm < targets[0].sm) {
    return ing_with_remedy(ing_error(ING_UNSUPPORTED, "%s is sm_%d, and Ingot needs sm_%d (Turing) or later",
                                     device->base.name, device->gpu.sm, targets[0].sm),
                           "use --device=cpu");
  }
  // Memory moves a word on both edges of its clock, which is given in kHz.
  const double bandwidth =
      2e3 * attribute(device, ING_CU_MEMORY_CLOCK_RATE) * attribute(device, ING_CU_MEMORY_BUS_WIDTH) / 8;
  device->base.peak_bytes_per_second =
      bandwidth > 0 ? bandwidth : 1e9 * nearest_target(device->gpu.sm)->gigabytes_per_second;
  derive_features(device, 1e3 * attribute(device, ING_CU_CLOCK_RATE));
  return ING_OK;
}

static ing_status find_context(ing_cuda_device *device) {
  int current = -1;
  ING_TRY(ING_CU(device, "finding the CUDA context", context_current, &device->context));
  if (device->context) {
    ING_TRY(ING_CU(device, "finding the CUDA context's GPU", context_device, &current));
  }
  // Like the CUDA runtime, Ingot never lets go of the primary context: starting it again takes a third of a second.
  return current == device->handle
             ? ING_OK
             : ING_CU(device, "starting a CUDA context", primary_retain, &device->context, device->handle);
}

// CUDA never reuses an allocation's number. An address that it does not know has the number 0.
static unsigned long long allocation_number(const ing_cuda_device *device, const void *address) {
  enum { BUFFER_ID = 7 };
  unsigned long long number = 0;
  return device->driver.pointer_attributes(1, (const int[]){BUFFER_ID}, (void *const[]){&number}, address) ? 0 : number;
}

// The handles of a destroyed context are dangling pointers, so they cannot be asked. Its allocations can.
bool ing_cuda_context_lives(const ing_cuda_device *device) {
  return !device->witness_number || allocation_number(device, device->witness) == device->witness_number;
}

static ing_status open_gpu(ing_cuda_device *device, int index) {
  ING_TRY(ing_cuda_open_driver(&device->driver));
  int count = 0;
  ING_TRY(ING_CU(device, "counting the GPUs", device_count, &count));
  if (index < 0 || index >= count) {
    return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "there is no GPU %d: this process sees %d", index, count),
                           "give an index below %d, or use --device=cpu", count);
  }
  ING_TRY(ING_CU(device, "opening the GPU", device_get, &device->handle, index));
  ING_TRY(ING_CU(device, "reading the driver's version", version, &device->driver_version));
  ING_TRY(describe_gpu(device));
  device->base.can_run = true;
  ING_TRY(find_context(device));
  ING_TRY(ing_cuda_allocate(&device->base, 1, false, &device->witness));
  device->witness_number = allocation_number(device, device->witness);
  return ING_OK;
}

ing_status ing_cuda_open(const ing_device_options *options, ing_device **out_device) {
  ing_cuda_device *device = ing_calloc(1, sizeof(*device));
  if (!device) {
    return ing_out_of_memory();
  }
  const ing_status status = options->target ? open_target(device, options->target) : open_gpu(device, options->index);
  if (status) {
    ing_cuda_close(&device->base);
    return status;
  }
  *out_device = &device->base;
  return ING_OK;
}

void ing_cuda_close(ing_device *device) {
  ing_cuda_release(device, ing_cuda_device_of(device)->witness, false);
  ing_free(device);
}

ing_status ing_cuda_enter(const ing_cuda_device *device, bool *out_pushed) {
  *out_pushed = false;
  if (!device->base.can_run) {
    return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "%s is only a target, and cannot run", device->base.name),
                           "save the engine, and load it on a machine with that GPU");
  }
  if (!ing_cuda_context_lives(device)) {
    return ing_with_remedy(
        ing_error(ING_DEVICE_ERROR, "the CUDA context that this engine was made in has been destroyed"),
        "load the engine again");
  }
  void *current = NULL;
  ING_TRY(ING_CU(device, "finding the CUDA context", context_current, &current));
  if (current != device->context) {
    ING_TRY(ING_CU(device, "entering the CUDA context", context_push, device->context));
    *out_pushed = true;
  }
  return ING_OK;
}

ing_status ing_cuda_leave(const ing_cuda_device *device, bool pushed, ing_status status) {
  void *left = NULL;
  if (pushed) {
    device->driver.context_pop(&left);
  }
  return status;
}

ing_status ing_cuda_call_within(ing_device *device, ing_status (*body)(void *state), void *state) {
  const ing_cuda_device *gpu = (const ing_cuda_device *)device;
  bool pushed = false;
  ING_TRY(ing_cuda_enter(gpu, &pushed));
  return ing_cuda_leave(gpu, pushed, body(state));
}

// The body of a function that makes one driver call.
#define RETURN_CALL(base, ...)                                            \
  do {                                                                    \
    const ing_cuda_device *entered = ing_cuda_device_of(base);            \
    bool pushed = false;                                                  \
    ING_TRY(ing_cuda_enter(entered, &pushed));                            \
    return ing_cuda_leave(entered, pushed, ING_CU(entered, __VA_ARGS__)); \
  } while (0)

// While any thread captures a graph, the driver refuses to allocate or wait, unless told that this is intended.
static void swap_capture_mode(ing_device *base, int *mode) {
  if (base->can_run) {
    ing_cuda_device_of(base)->driver.exchange_capture_mode(mode);
  }
}

static ing_status allocate(ing_device *device, size_t bytes, bool pinned_host, void **out_memory) {
  if (pinned_host) {
    RETURN_CALL(device, "pinning host memory", host_allocate, out_memory, bytes,
                ING_CU_HOST_PORTABLE | ING_CU_HOST_MAPPED);
  }
  RETURN_CALL(device, "allocating GPU memory", allocate, out_memory, bytes);
}

ing_status ing_cuda_allocate(ing_device *device, size_t bytes, bool pinned_host, void **out_memory) {
  int mode = ING_CU_CAPTURE_RELAXED;
  swap_capture_mode(device, &mode);
  const ing_status status = allocate(device, bytes ? bytes : 1, pinned_host, out_memory);
  swap_capture_mode(device, &mode);
  return ing_with_context(status, "%zu bytes", bytes);
}

static ing_status release(ing_device *device, void *memory, bool pinned_host) {
  if (pinned_host) {
    RETURN_CALL(device, "freeing host memory", host_release, memory);
  }
  RETURN_CALL(device, "freeing GPU memory", release, memory);
}

void ing_cuda_release(ing_device *device, void *memory, bool pinned_host) {
  int mode = ING_CU_CAPTURE_RELAXED;
  if (memory) {
    swap_capture_mode(device, &mode);
    ing_status_free(release(device, memory, pinned_host));
    swap_capture_mode(device, &mode);
  }
}

bool ing_cuda_find_memory(ing_device *device, const void *address, size_t *out_bytes, bool *out_reaches_host) {
  enum { MEMORY_TYPE = 2, RANGE_START = 11, RANGE_SIZE = 12, PAGEABLE_MEMORY_ACCESS = 88 };
  const ing_cuda_device *cuda = ing_cuda_device_of(device);
  unsigned type = 0;
  uintptr_t start = 0;
  size_t size = 0;
  // An address that CUDA does not know is no error: its type is 0. If the driver cannot say, the run will.
  if (cuda->driver.pointer_attributes(3, (const int[]){MEMORY_TYPE, RANGE_START, RANGE_SIZE},
                                      (void *const[]){&type, &start, &size}, address)) {
    return true;
  }
  if (type && (uintptr_t)address - start < size) *out_bytes = size - ((uintptr_t)address - start);
  if (!type) *out_reaches_host = attribute(cuda, PAGEABLE_MEMORY_ACCESS);
  return type != 0;
}

ing_status ing_cuda_copy(ing_device *device, ing_copy_kind kind, void *to, const void *from, size_t bytes,
                         void *stream) {
  if (bytes == 0) {
    return ING_OK;
  }
  switch (kind) {
    case ING_COPY_TO_DEVICE: RETURN_CALL(device, "copying to the GPU", copy_to_device, to, from, bytes, stream);
    case ING_COPY_TO_HOST: RETURN_CALL(device, "copying from the GPU", copy_to_host, to, from, bytes, stream);
    default: RETURN_CALL(device, "copying on the GPU", copy_on_device, to, from, bytes, stream);
  }
}

ing_status ing_cuda_spread_rows(ing_device *device, void *to, size_t pitch, const void *from, size_t width, size_t rows,
                                void *stream) {
  const ing_cu_copy_2d copy = {{.memory_type = ING_CU_DEVICE_MEMORY, .device = from, .pitch = width},
                               {.memory_type = ING_CU_DEVICE_MEMORY, .device = to, .pitch = pitch},
                               width,
                               rows};
  RETURN_CALL(device, "copying on the GPU", copy_2d, &copy, stream);
}

ing_status ing_cuda_create_stream(ing_device *device, void **out_stream) {
  RETURN_CALL(device, "creating a stream", stream_create, out_stream, ING_CU_STREAM_NON_BLOCKING);
}

static ing_status destroy_stream(ing_device *device, void *stream) {
  RETURN_CALL(device, "destroying a stream", stream_destroy, stream);
}

void ing_cuda_destroy_stream(ing_device *device, void *stream) {
  if (stream) {
    ing_status_free(destroy_stream(device, stream));
  }
}

ing_status ing_cuda_wait_for_stream(ing_device *device, void *stream) {
  RETURN_CALL(device, "running on the GPU", stream_wait, stream);
}

static ing_status ask_capture_status(ing_device *device, void *stream, int *out_status) {
  RETURN_CALL(device, "using the stream", stream_capturing, stream, out_status);
}

ing_status ing_cuda_is_capturing(ing_device *device, void *stream, bool *out_is_capturing) {
  int capture_status = 0;
  ING_TRY(ask_capture_status(device, stream, &capture_status));
  *out_is_capturing = capture_status != 0;
  return ING_OK;
}

ing_status ing_cuda_create_event(ing_device *device, bool spin, void **out_event) {
  RETURN_CALL(device, "creating an event", event_create, out_event, spin ? 0 : ING_CU_EVENT_BLOCKING);
}

static ing_status destroy_event(ing_device *device, void *event) {
  RETURN_CALL(device, "destroying an event", event_destroy, event);
}

void ing_cuda_destroy_event(ing_device *device, void *event) {
  if (event) {
    ing_status_free(destroy_event(device, event));
  }
}

ing_status ing_cuda_record_event(ing_device *device, void *event, void *stream) {
  RETURN_CALL(device, "recording an event", event_record, event, stream);
}

ing_status ing_cuda_wait_for_event(ing_device *device, void *event) {
  RETURN_CALL(device, "running on the GPU", event_wait, event);
}

ing_status ing_cuda_order_after_event(ing_device *device, void *stream, void *event) {
  RETURN_CALL(device, "making a stream wait for an event", stream_order, stream, event, 0);
}

ing_status ing_cuda_time_between(ing_device *device, void *start, void *end, float *out_ms) {
  RETURN_CALL(device, "reading an event's time", event_elapsed, out_ms, start, end);
}

ing_status ing_cuda_upload(ing_cuda_device *device, void *to, const void *from, size_t bytes) {
  void *stream = NULL;
  ING_TRY(ing_cuda_create_stream(&device->base, &stream));
  int mode = ING_CU_CAPTURE_RELAXED;
  swap_capture_mode(&device->base, &mode);
  ing_status status = ing_cuda_copy(&device->base, ING_COPY_TO_DEVICE, to, from, bytes, stream);
  status = status ? status : ing_cuda_wait_for_stream(&device->base, stream);
  swap_capture_mode(&device->base, &mode);
  ing_cuda_destroy_stream(&device->base, stream);
  return status;
}

ing_status ing_cuda_repeat(ing_cuda_device *device, char *to, size_t bytes, const void *pattern, size_t pattern_bytes,
                           void *stream) {
  size_t filled = bytes < pattern_bytes ? bytes : pattern_bytes;
  ING_TRY(ing_cuda_copy(&device->base, ING_COPY_TO_DEVICE, to, pattern, pattern ? filled : 0, stream));
  for (; filled < bytes; filled *= 2) {
    const size_t more = bytes - filled < filled ? bytes - filled : filled;
    ING_TRY(ing_cuda_copy(&device->base, ING_COPY_ON_DEVICE, to + filled, to, more, stream));
  }
  return ING_OK;
}

static ing_status pin_or_unpin(ing_device *device, void *memory, size_t bytes) {
  if (bytes) {
    RETURN_CALL(device, "pinning host memory", host_pin, memory, bytes, 0);
  }
  RETURN_CALL(device, "unpinning host memory", host_unpin, memory);
}

static bool set_pinning(ing_cuda_device *device, void *memory, size_t bytes) {
  int mode = ING_CU_CAPTURE_RELAXED;
  swap_capture_mode(&device->base, &mode);
  const ing_status status = pin_or_unpin(&device->base, memory, bytes);
  swap_capture_mode(&device->base, &mode);
  const bool is_done = !status;
  ing_status_free(status);
  return is_done;
}

bool ing_cuda_pin(ing_cuda_device *device, void *memory, size_t bytes) {
  return device->driver.host_pin && bytes && set_pinning(device, memory, bytes);
}

void ing_cuda_unpin(ing_cuda_device *device, void *memory) { set_pinning(device, memory, 0); }
