// A GPU, or a target that stands for one: its limits, its context, and its memory, streams and events.
#pragma once

#include "cuda/driver.h"
#include "cuda/kernel.h"

typedef struct ing_cuda_device {
  ing_device base;
  ing_gpu gpu;
  ing_cuda_driver driver;  // empty for a target
  int driver_version;
  int handle;  // CUdevice
  void *context;
  void *witness;  // an allocation that goes with the context, and its number
  unsigned long long witness_number;

  bool overlaps_launches;  // programmatic dependent launch is in use
  bool forks;              // independent launches are branches of a graph
  bool starts_processes;   // to compile in
} ing_cuda_device;

static inline ing_cuda_device *ing_cuda_device_of(ing_device *device) { return (ing_cuda_device *)device; }

// False once the caller has destroyed or reset the context. All that was made in it is then gone.
bool ing_cuda_context_lives(const ing_cuda_device *device);

// Driver calls go between these two, which make the device's context current if it is not. `leave` passes `status` on.
ing_status ing_cuda_enter(const ing_cuda_device *device, bool *out_pushed);
ing_status ing_cuda_leave(const ing_cuda_device *device, bool pushed, ing_status status);

// Calls a driver function, once the context is current, and gives a status.
#define ING_CU(device, doing, function, ...) \
  ing_cuda_check(&(device)->driver, (device)->driver.function(__VA_ARGS__), doing)

// The members of ing_backend with the same names.
ing_status ing_cuda_open(const ing_device_options *options, ing_device **out_device);
void ing_cuda_close(ing_device *device);
ing_status ing_cuda_allocate(ing_device *device, size_t bytes, bool pinned_host, void **out_memory);
void ing_cuda_release(ing_device *device, void *memory, bool pinned_host);
bool ing_cuda_find_memory(ing_device *device, const void *address, size_t *out_bytes, bool *out_reaches_host);
ing_status ing_cuda_copy(ing_device *device, ing_copy_kind kind, void *to, const void *from, size_t bytes,
                         void *stream);
ing_status ing_cuda_spread_rows(ing_device *device, void *to, size_t pitch, const void *from, size_t width, size_t rows,
                                void *stream);
ing_status ing_cuda_create_stream(ing_device *device, void **out_stream);
void ing_cuda_destroy_stream(ing_device *device, void *stream);
ing_status ing_cuda_is_capturing(ing_device *device, void *stream, bool *out_is_capturing);
ing_status ing_cuda_wait_for_stream(ing_device *device, void *stream);
ing_status ing_cuda_create_event(ing_device *device, bool spin, void **out_event);
void ing_cuda_destroy_event(ing_device *device, void *event);
ing_status ing_cuda_record_event(ing_device *device, void *event, void *stream);
ing_status ing_cuda_wait_for_event(ing_device *device, void *event);
ing_status ing_cuda_order_after_event(ing_device *device, void *stream, void *event);
ing_status ing_cuda_call_within(ing_device *device, ing_status (*body)(void *state), void *state);
ing_status ing_cuda_time_between(ing_device *device, void *start, void *end, float *out_ms);

// Copies to the device and waits, on a stream of its own, so that other threads' work and captures are left alone.
ing_status ing_cuda_upload(ing_cuda_device *device, void *to, const void *from, size_t bytes);
// Fills device memory with copies of a pattern on the host, in the stream's order. With no pattern, it is
// the memory's own first bytes that are copied.
ing_status ing_cuda_repeat(ing_cuda_device *device, char *to, size_t bytes, const void *pattern, size_t pattern_bytes,
                           void *stream);
// Locks host memory in place, so that the GPU can read it without the driver's copying it first; and undoes that.
// Returns false where that cannot be done, which only costs time.
bool ing_cuda_pin(ing_cuda_device *device, void *memory, size_t bytes);
void ing_cuda_unpin(ing_cuda_device *device, void *memory);
