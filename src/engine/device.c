// Chooses a back end from a device's name, and passes the calls on memory, streams and events to it.
#include "engine/device.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/parallel.h"

enum { MOST_THREADS = 4096 };

static bool is_index(const char *name) { return strlen(name) <= 6 && name[strspn(name, "0123456789")] == '\0'; }

static ing_status choose_backend(const char *name, ing_device_options *options, const ing_backend **out_backend) {
  static const char *const instruction_sets[] = {"amx",  "avx512",  "avx512bw", "avxvnni",
                                                 "avx2", "neondot", "neon",     "portable"};
  *out_backend = &ing_cpu_backend;
  if (!strcasecmp(name, "cpu") || !strcasecmp(name, "reference")) return ING_OK;
  for (int i = 0; i < ING_COUNT_OF(instruction_sets); i++) {
    if (!strcasecmp(name, instruction_sets[i])) options->target = instruction_sets[i];
  }
  if (options->target) return ING_OK;

  *out_backend = &ing_cuda_backend;
  if (!strncmp(name, "sm_", 3)) {
    options->target = name;
  } else if (is_index(name)) {
    options->index = (int)strtol(name, NULL, 10);
  } else if (strcasecmp(name, "gpu") != 0) {
    return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "there is no device called '%s'", name),
                           "use cpu, a GPU's index such as 0, or a target such as sm_90 or avx2");
  }
  return ING_OK;
}

ingot_error *ingot_device_open(const char *name, int cpu_threads, ingot_device **out_device) {
  *out_device = NULL;
  if (cpu_threads < 0 || cpu_threads > MOST_THREADS) {
    return ing_error(ING_INVALID_ARGUMENT, "the number of CPU threads must be from 1 to %d, or 0 for all cores, not %d",
                     MOST_THREADS, cpu_threads);
  }
  if (!name || !*name) name = ing_cuda_is_present() ? "0" : "cpu";
  ing_device_options options = {.threads = cpu_threads};
  const ing_backend *backend = NULL;
  ING_TRY(choose_backend(name, &options, &backend));

  ing_device *base = NULL;
  ING_TRY(backend->open(&options, &base));
  ingot_device *device = *out_device = ing_calloc(1, sizeof *device);
  if (!device) {
    backend->close(base);
    return ing_out_of_memory();
  }
  device->base = base;
  device->is_reference = !strcasecmp(name, "reference");
  device->info = (ingot_device_info){
      .name = device->is_reference ? "reference" : base->name,
      .is_host = base->is_host,
      .can_run = base->can_run,
      .gpu_index = base->is_host || !base->can_run ? -1 : options.index,
      .memory_bytes = base->memory_bytes,
      .peak_flops = base->peak_flops,
      .peak_bytes_per_second = base->peak_bytes_per_second,
      .cpu_cores = base->is_host ? ing_usable_cores() : 0,
  };
  return ING_OK;
}

void ingot_device_close(ingot_device *device) {
  if (!device || !ing_release(&device->references)) return;
  device->base->backend->close(device->base);
  ing_free(device);
}

ing_status ing_device_share(ingot_device *device, ingot_device **out_device) {
  if (!device) return ingot_device_open(NULL, 0, out_device);
  ing_retain(&device->references);
  *out_device = device;
  return ING_OK;
}

ing_status ing_device_require_present(const ingot_device *device) {
  if (device->info.can_run) return ING_OK;
  return ing_with_remedy(ing_error(ING_DEVICE_ERROR, "nothing can run on %s: it is only a target", device->info.name),
                         "save the engine, and load it where that GPU is present");
}

const ingot_device_info *ingot_device_describe(const ingot_device *device) { return &device->info; }

#define FORWARD(device, call, ...)                                                     \
  ((device)->info.can_run ? (device)->base->backend->call((device)->base, __VA_ARGS__) \
                          : ing_device_require_present(device))

ingot_error *ingot_allocate(ingot_device *device, ingot_memory kind, size_t bytes, void **out_memory) {
  *out_memory = NULL;
  const size_t most = device->info.memory_bytes;
  if (most && bytes > most && (kind == INGOT_DEVICE_MEMORY || device->info.is_host)) {
    return ing_with_remedy(
        ing_error(ING_OUT_OF_MEMORY, "a buffer of %zu MiB does not fit in the device's %zu MiB of memory", bytes >> 20,
                  most >> 20),
        "use smaller shapes");
  }
  return FORWARD(device, allocate, bytes ? bytes : 1, kind == INGOT_PINNED_MEMORY, out_memory);
}

void ingot_release(ingot_device *device, ingot_memory kind, void *memory) {
  if (memory) device->base->backend->release(device->base, memory, kind == INGOT_PINNED_MEMORY);
}

static bool is_mapped(const void *address) {
  const uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
  unsigned char is_resident = 0;
  return mincore((char *)address - ((uintptr_t)address % page_size), 1, &is_resident) == 0 || errno != ENOMEM;
}

ingot_error *ingot_check_address(ingot_device *device, const void *address, size_t *out_bytes) {
  *out_bytes = SIZE_MAX;
  bool reaches_host = true;
  if (device && device->base->backend->find_memory) {
    ING_TRY(ing_device_require_present(device));
    if (device->base->backend->find_memory(device->base, address, out_bytes, &reaches_host)) return ING_OK;
  }
  if (!is_mapped(address)) return ing_error(ING_INVALID_ARGUMENT, "there is no memory at address %p", address);
  if (reaches_host) return ING_OK;
  return ing_with_remedy(
      ing_error(ING_INVALID_ARGUMENT, "address %p is in host memory, which the GPU cannot reach", address),
      "copy the data to the GPU, and give that address");
}

ingot_error *ingot_copy(ingot_device *device, ingot_direction direction, void *to, const void *from, size_t bytes,
                        void *stream) {
  static const ing_copy_kind kinds[] = {[INGOT_TO_DEVICE] = ING_COPY_TO_DEVICE,
                                        [INGOT_TO_HOST] = ING_COPY_TO_HOST,
                                        [INGOT_ON_DEVICE] = ING_COPY_ON_DEVICE};
  if (bytes == 0) return ING_OK;
  if (!to || !from || (unsigned)direction > INGOT_ON_DEVICE) {
    return ing_error(ING_INVALID_ARGUMENT, "a copy needs two addresses and a direction");
  }
  return FORWARD(device, copy, kinds[direction], to, from, bytes, stream);
}

ingot_error *ingot_stream_create(ingot_device *device, void **out_stream) {
  *out_stream = NULL;
  return FORWARD(device, create_stream, out_stream);
}

void ingot_stream_destroy(ingot_device *device, void *stream) {
  if (stream) device->base->backend->destroy_stream(device->base, stream);
}

ingot_error *ingot_stream_wait(ingot_device *device, void *stream) { return FORWARD(device, wait_for_stream, stream); }

ingot_error *ingot_stream_order_after(ingot_device *device, void *stream, void *event) {
  return FORWARD(device, order_after_event, stream, event);
}

ingot_error *ingot_event_create(ingot_device *device, bool spin_wait, void **out_event) {
  *out_event = NULL;
  return FORWARD(device, create_event, spin_wait, out_event);
}

void ingot_event_destroy(ingot_device *device, void *event) {
  if (event) device->base->backend->destroy_event(device->base, event);
}

ingot_error *ingot_event_record(ingot_device *device, void *event, void *stream) {
  return FORWARD(device, record_event, event, stream);
}

ingot_error *ingot_event_wait(ingot_device *device, void *event) { return FORWARD(device, wait_for_event, event); }

ingot_error *ingot_event_elapsed(ingot_device *device, void *start, void *end, float *out_ms) {
  return FORWARD(device, time_between, start, end, out_ms);
}
