// The pool keeps freed memory in size classes, four to each power of two, so a run like an earlier one allocates
// nothing.
#include "runtime/value.h"

#include <limits.h>
#include <string.h>

#include "base/memory.h"
#include "engine/types.h"
#include "ir/eval.h"

enum { SMALLEST_CHUNK = 256, LARGE_CHUNK = 64 << 10, NEAR_CLASSES = 4, ALIGNMENT = 16 };

struct ing_chunk {
  ing_chunk *next;
  void *memory;
  int size_class;
  bool on_host;
};

struct ing_value_list {
  ing_chunk *chunk;  // that it lies in
  int references, count, capacity;
  ing_value *items[];
};

static int size_class_of(size_t bytes, size_t *out_rounded) {
  if (bytes < SMALLEST_CHUNK) bytes = SMALLEST_CHUNK;
  const int shift = 61 - __builtin_clzll(bytes - 1);
  const size_t quarters = ((bytes - 1) >> shift) + 1;  // 5 to 8
  *out_rounded = quarters << shift;
  return 4 * shift + (int)quarters - 5;
}

static void free_chunks(ing_value_pool *pool, ing_chunk *chunk) {
  for (ing_chunk *next = NULL; chunk; chunk = next) {
    next = chunk->next;
    if (chunk->on_host) {
      ing_free(chunk->memory);
    } else {
      pool->device->backend->release(pool->device, chunk->memory, false);
    }
    ing_free(chunk);
  }
}

static void free_idle_chunks(ing_value_pool *pool) {
  for (int i = 0; i < ING_SIZE_CLASSES; i++) {
    free_chunks(pool, pool->free_chunks[0][i]);
    free_chunks(pool, pool->free_chunks[1][i]);
  }
  memset(pool->free_chunks, 0, sizeof pool->free_chunks);
}

static ing_chunk *pop_chunk(ing_value_pool *pool, bool on_host, int size_class) {
  ing_chunk **list = &pool->free_chunks[on_host][size_class], *chunk = *list;
  if (chunk) {
    *list = chunk->next;
    chunk->next = NULL;
  }
  return chunk;
}

// A new large chunk can do the work of an idle one that is a little smaller. So a tensor that keeps growing, as a
// decoder's cache does, leaves no trail of them.
static ing_status free_outgrown(ing_value_pool *pool, bool on_host, int size_class) {
  if (!on_host && pool->was_captured) return ING_OK;
  for (int smaller = size_class - 1; smaller >= size_class - NEAR_CLASSES; smaller--) {
    if (!pool->free_chunks[on_host][smaller]) continue;
    ING_TRY(pool->device->backend->wait_for_stream(pool->device, pool->stream));
    free_chunks(pool, pop_chunk(pool, on_host, smaller));
    break;
  }
  return ING_OK;
}

static ing_status try_allocating(ing_value_pool *pool, size_t bytes, bool on_host, void **out_memory) {
  if (!on_host) return pool->device->backend->allocate(pool->device, bytes, false, out_memory);
  *out_memory = ing_aligned_alloc(bytes);
  return *out_memory ? ING_OK : ing_out_of_memory();
}

ing_status ing_value_pool_allocate(ing_value_pool *pool, size_t bytes, bool on_host, void **out_memory) {
  ing_status status = try_allocating(pool, bytes, on_host, out_memory);
  if (ing_status_code(status) != ING_OUT_OF_MEMORY || pool->was_captured || pool->is_capturing) return status;
  ing_status_free(status);
  ING_TRY(pool->device->backend->wait_for_stream(pool->device, pool->stream));
  free_idle_chunks(pool);
  return ing_with_context(try_allocating(pool, bytes, on_host, out_memory), "a run needs %zu bytes more", bytes);
}

static ing_status take_chunk(ing_value_pool *pool, size_t bytes, bool on_host, ing_chunk **out_chunk) {
  const int size_class = size_class_of(bytes, &bytes);
  const bool is_large = bytes >= LARGE_CHUNK;
  for (int larger = size_class; larger <= size_class + (is_large ? NEAR_CLASSES : 0); larger++) {
    *out_chunk = pop_chunk(pool, on_host, larger);
    if (*out_chunk) return ING_OK;
  }
  if (is_large && !pool->is_capturing) ING_TRY(free_outgrown(pool, on_host, size_class));
  ing_chunk *chunk = ing_calloc(1, sizeof *chunk);
  if (!chunk) return ing_out_of_memory();
  *chunk = (ing_chunk){NULL, NULL, size_class, on_host};
  ing_status status = ing_value_pool_allocate(pool, bytes, on_host, &chunk->memory);
  if (status) {
    ing_free(chunk);
  } else {
    *out_chunk = chunk;
  }
  return status;
}

static void return_chunk(ing_value_pool *pool, ing_chunk *chunk) {
  ing_chunk **list = &pool->free_chunks[chunk->on_host][chunk->size_class];
  chunk->next = *list;
  *list = chunk;
}

void ing_value_pool_empty(ing_value_pool *pool) {
  free_idle_chunks(pool);
  for (ing_value *value = pool->free_values, *next = NULL; value; value = next) {
    next = value->next_free;
    ing_free(value);
  }
  *pool = (ing_value_pool){pool->device};
}

ing_status ing_require_host_access(const ing_value_pool *pool) {
  if (!pool->is_capturing) return ING_OK;
  return ing_with_remedy(ing_error(ING_UNSUPPORTED,
                                   "this run cannot be captured in a CUDA graph: it passes a size, a condition or "
                                   "other values through the host"),
                         "enqueue it outside the capture");
}

ing_status ing_value_new(ing_value_pool *pool, ingot_kind kind, ing_dtype dtype, const ingot_shape *shape,
                         ingot_layout layout, ing_value **out_value) {
  const size_t bytes = kind == INGOT_TENSOR ? ing_layout_bytes(layout, dtype, shape) : 0;
  if (bytes == SIZE_MAX || (pool->device->memory_bytes && bytes > pool->device->memory_bytes)) {
    return ing_error(ING_LIMIT, "a %s tensor of shape %s does not fit in the device's memory", ing_dtype_name(dtype),
                     ing_label_shape(shape).chars);
  }
  ing_value *value = pool->free_values ? pool->free_values : ing_calloc(1, sizeof *value);
  if (!value) return ing_out_of_memory();
  pool->free_values = value->next_free;
  *value = (ing_value){1, kind, dtype, bytes};
  if (shape) value->shape = *shape;
  *out_value = value;
  return ING_OK;
}

static ing_status add_memory(ing_value_pool *pool, ing_value *value, size_t bytes, bool on_host, void **out_memory) {
  ing_chunk *chunk = NULL;
  ING_TRY(take_chunk(pool, bytes, on_host, &chunk));
  chunk->next = value->chunks;
  value->chunks = chunk;
  *out_memory = chunk->memory;
  return ING_OK;
}

ing_status ing_value_add_host_memory(ing_value_pool *pool, ing_value *value, size_t bytes, void **out_memory) {
  return add_memory(pool, value, bytes, true, out_memory);
}

ing_status ing_value_new_on_host(ing_value_pool *pool, ing_dtype dtype, const ingot_shape *shape, ing_value **out_value,
                                 void **out_data) {
  ing_value *value = NULL;
  ING_TRY(ing_value_new(pool, INGOT_TENSOR, dtype, shape, INGOT_CHW, &value));
  ing_status status = add_memory(pool, value, value->bytes, true, out_data);
  if (status) {
    ing_value_release(pool, value);
    return status;
  }
  value->host = *out_data;
  *out_value = value;
  return ING_OK;
}

ing_status ing_value_new_scalar(ing_value_pool *pool, ing_dtype dtype, int64_t number, ing_value **out_value) {
  void *data = NULL;
  ING_TRY(ing_value_new_on_host(pool, dtype, &(ingot_shape){0}, out_value, &data));
  ing_write_element(dtype, data, 0, (ing_scalar){.i = number});
  (*out_value)->is_known = true;
  return ING_OK;
}

static void release_list(ing_value_pool *pool, ing_value_list *list) {
  if (!list || --list->references > 0) return;
  for (int i = 0; i < list->count; i++) ing_value_release(pool, list->items[i]);
  return_chunk(pool, list->chunk);
}

void ing_value_release(ing_value_pool *pool, ing_value *value) {
  if (!value || --value->references > 0) return;
  release_list(pool, value->list);
  for (ing_chunk *chunk = value->chunks, *next = NULL; chunk; chunk = next) {
    next = chunk->next;
    return_chunk(pool, chunk);
  }
  value->next_free = pool->free_values;
  pool->free_values = value;
}

void ing_value_replace(ing_value_pool *pool, ing_value **place, ing_value *value) {
  ing_value_release(pool, *place);
  *place = value;
}

ing_status ing_value_copy_to(ing_value_pool *pool, const ing_value *value, void *device_address) {
  const void *from = value->device ? value->device : value->host;
  if (!from || value->bytes == 0 || from == device_address) return ING_OK;
  if (!value->device) ING_TRY(ing_require_host_access(pool));
  return pool->device->backend->copy(pool->device, value->device ? ING_COPY_ON_DEVICE : ING_COPY_TO_DEVICE,
                                     device_address, from, value->bytes, pool->stream);
}

static ing_status move_to_own_memory(ing_value_pool *pool, ing_value *value) {
  void *memory = NULL;
  ING_TRY(add_memory(pool, value, value->bytes, false, &memory));
  ING_TRY(ing_value_copy_to(pool, value, memory));
  value->device = memory;
  return ING_OK;
}

ing_status ing_value_to_device(ing_value_pool *pool, ing_value *value) {
  if (!value->device && pool->device->is_host) value->device = (void *)value->host;
  if (value->device && (uintptr_t)value->device % ALIGNMENT == 0) return ING_OK;
  return move_to_own_memory(pool, value);
}

ing_status ing_value_own(ing_value_pool *pool, ing_value *value) {
  if (!value->is_borrowed) return ING_OK;
  ING_TRY(move_to_own_memory(pool, value));
  value->host = pool->device->is_host ? value->device : NULL;
  value->is_borrowed = value->is_known = false;
  return ING_OK;
}

ing_status ing_value_to_host(ing_value_pool *pool, ing_value *value) {
  ing_device *device = pool->device;
  if (!value->host && device->is_host) value->host = value->device;
  if (value->host) return ING_OK;
  void *memory = NULL;
  ING_TRY(add_memory(pool, value, value->bytes, true, &memory));
  if (value->bytes) {
    ING_TRY(ing_require_host_access(pool));
    ING_TRY(device->backend->copy(device, ING_COPY_TO_HOST, memory, value->device, value->bytes, pool->stream));
    ING_TRY(device->backend->wait_for_stream(device, pool->stream));
  }
  value->host = memory;
  return ING_OK;
}

ing_value *const *ing_value_items(const ing_value *sequence) { return sequence->list ? sequence->list->items : NULL; }

static ing_status move_to_own_list(ing_value_pool *pool, ing_value *sequence) {
  if (sequence->item_count > INT_MAX / 4) return ing_error(ING_LIMIT, "a sequence has over %d items", INT_MAX / 4);
  const int capacity = 2 * sequence->item_count + 16;
  ing_chunk *chunk = NULL;
  ING_TRY(take_chunk(pool, sizeof(ing_value_list) + capacity * sizeof(ing_value *), true, &chunk));
  ing_value_list *list = chunk->memory;
  *list = (ing_value_list){chunk, 1, sequence->item_count, capacity};
  for (int i = 0; i < list->count; i++) list->items[i] = ing_value_retain(sequence->list->items[i]);
  release_list(pool, sequence->list);
  sequence->list = list;
  return ING_OK;
}

ing_status ing_value_append(ing_value_pool *pool, ing_value *sequence, ing_value *item) {
  const ing_value_list *list = sequence->list;
  if (!list || list->count != sequence->item_count || list->count == list->capacity) {
    ING_TRY(move_to_own_list(pool, sequence));
  }
  sequence->list->items[sequence->list->count++] = ing_value_retain(item);
  sequence->item_count++;
  sequence->dtype = item->dtype;
  return ING_OK;
}

ing_status ing_value_prefix(ing_value_pool *pool, const ing_value *sequence, int count, ing_value **out_value) {
  ING_TRY(ing_value_new(pool, INGOT_SEQUENCE, sequence->dtype, NULL, INGOT_CHW, out_value));
  (*out_value)->item_count = count;
  ing_value_list *list = (*out_value)->list = sequence->list;
  if (!list) return ING_OK;
  // Items that were erased from the end would keep the next one from being added in place.
  while (list->references == 1 && list->count > sequence->item_count)
    ing_value_release(pool, list->items[--list->count]);
  list->references++;
  return ING_OK;
}
