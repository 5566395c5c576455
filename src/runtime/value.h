// The values that pass between the stages of a run, and the pool that a context takes them from.
//
// Values are immutable and counted. Their memory goes back to the pool while kernels may still be reading it, which
// is safe because whatever uses it next comes later on the same stream.
#pragma once

#include "builder/stage.h"

typedef struct ing_chunk ing_chunk;
typedef struct ing_value_list ing_value_list;

typedef struct ing_value {
  int references;
  ingot_kind kind;
  ing_dtype dtype;
  size_t bytes;
  void *device;      // NULL until it is there
  const void *host;  // likewise
  bool is_borrowed;  // its memory is the caller's
  bool is_known;     // a few integers that the host worked out, so that a stage may treat them as dimensions
  uint32_t varying_axes, varying_elements;  // a bit for each that is likely to differ in another run
  int item_count;                           // a sequence is the first items of its list
  ing_value_list *list;
  ing_chunk *chunks;  // that it owns
  struct ing_value *next_free;
  ingot_shape shape;
} ing_value;

enum { ING_SIZE_CLASSES = 4 * 64 };

typedef struct ing_value_pool {
  ing_device *device;
  void *stream;                                 // of the current run
  bool is_capturing, was_captured;              // into a CUDA graph of the caller's: this run, and any run
  ing_chunk *free_chunks[2][ING_SIZE_CLASSES];  // on the device, and on the host
  ing_value *free_values;
} ing_value_pool;

// Fails during a capture, since a replay would not repeat what the host does.
ing_status ing_require_host_access(const ing_value_pool *pool);
// Memory for the caller to free. If there is too little, the pool first gives back what lies idle.
ing_status ing_value_pool_allocate(ing_value_pool *pool, size_t bytes, bool on_host, void **out_memory);
void ing_value_pool_empty(ing_value_pool *pool);  // once every value has been released

// A tensor has no memory yet. Fails if the shape is too large.
ing_status ing_value_new(ing_value_pool *pool, ingot_kind kind, ing_dtype dtype, const ingot_shape *shape,
                         ingot_layout layout, ing_value **out_value);
// A tensor that the host is about to fill.
ing_status ing_value_new_on_host(ing_value_pool *pool, ing_dtype dtype, const ingot_shape *shape, ing_value **out_value,
                                 void **out_data);
ing_status ing_value_new_scalar(ing_value_pool *pool, ing_dtype dtype, int64_t number, ing_value **out_value);  // known

static inline ing_value *ing_value_retain(ing_value *value) {
  value->references++;
  return value;
}
void ing_value_release(ing_value_pool *pool, ing_value *value);  // takes NULL
// Releases what `place` held, and takes over the reference to `value`.
void ing_value_replace(ing_value_pool *pool, ing_value **place, ing_value *value);

// Host memory that lives as long as the value.
ing_status ing_value_add_host_memory(ing_value_pool *pool, ing_value *value, size_t bytes, void **out_memory);
// Makes `device` an aligned address, copying the elements there if the value has any yet.
ing_status ing_value_to_device(ing_value_pool *pool, ing_value *value);
// Sets `host`. If that takes a copy, it waits for the stream.
ing_status ing_value_to_host(ing_value_pool *pool, ing_value *value);
ing_status ing_value_copy_to(ing_value_pool *pool, const ing_value *value, void *device_address);
// Moves a borrowed tensor into memory of its own.
ing_status ing_value_own(ing_value_pool *pool, ing_value *value);

ing_value *const *ing_value_items(const ing_value *sequence);
// Adds an item to a sequence that nothing else holds yet.
ing_status ing_value_append(ing_value_pool *pool, ing_value *sequence, ing_value *item);
// A new sequence of the first `count` items. It shares their list, so that a loop which appends takes linear time.
ing_status ing_value_prefix(ing_value_pool *pool, const ing_value *sequence, int count, ing_value **out_value);
