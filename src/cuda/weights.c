// Weights stream through a small ring of host memory: all cores pack into it, and whichever thread completes a batch
// sends it. That keeps the host's copy small, and spares it the page faults that would cost more than the packing.
#include "cuda/weights.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/parallel.h"

enum {
  ALIGNMENT = 1024,
  PAGE = 4096,
  MOST_RING_BYTES = 128 << 20,  // unless two slots take more
  SLOTS = 6,
  COPY_BYTES = 512 << 10,
  LEAST_PINNED_BYTES = 16 << 20,  // pinning the ring takes as long as the driver does to copy about half of this
  BATCH_BYTES = 4 << 20,
  BYTES_PER_THREAD = 1 << 20,  // less than this does not repay starting one
};

static size_t aligned(size_t bytes) { return (size_t)ing_round_up((int64_t)bytes, ALIGNMENT); }

void ing_place_weights(ing_weight_block *block, ing_memory *memory) {
  const ing_weights *weights = memory->weights;
  const ing_memory *first = ing_table_find(&block->by_key, &weights->key, sizeof weights->key);
  memory->offset = first ? first->offset : block->bytes;
  if (first) return;
  ing_memory *placed = ing_arena_copy(block->by_key.arena, memory, 1, sizeof *memory);
  *ing_table_slot(&block->by_key, &weights->key, sizeof weights->key) = placed;
  ING_PUSH(block->by_key.arena, block->items, placed);
  block->bytes += aligned(weights->bytes);
}

char *ing_find_weights(const ing_weight_block *block, const ing_weights *weights) {
  const ing_memory *placed = ing_table_find(&block->by_key, &weights->key, sizeof weights->key);
  return placed && block->start ? block->start + placed->offset : NULL;
}

// Neighbours that are sent together.
typedef struct batch {
  size_t offset, bytes;
  int parts_left;
} batch;

// One part of some weights; or, if they go as they are, the `part`th stretch of COPY_BYTES.
typedef struct piece {
  const ing_memory *memory;
  int part, batch;
} piece;

typedef struct upload {
  ing_arena *arena;
  ing_weight_block *block;
  ing_status (*beside)(void *state);
  void *beside_state;
  ING_LIST(batch) batches;
  ING_LIST(piece) pieces;
  size_t slot_bytes;
  int slots;
  char *ring;

  pthread_mutex_t lock;
  pthread_cond_t slot_is_free;
  int holders[SLOTS];  // the batch whose turn it is in each slot
  bool has_failed;
} upload;

// Has the last batch take in these bytes of the block, or starts another for them.
static int add_to_batch(upload *u, size_t offset, size_t bytes, int parts) {
  // A small block is divided too, so that its first batches are sent while the rest are packed.
  const size_t most = (size_t)ing_min(BATCH_BYTES, ing_max(COPY_BYTES, (int64_t)u->block->bytes / (SLOTS - 2)));
  if (u->batches.count == 0 || offset + bytes - u->batches.items[u->batches.count - 1].offset > most) {
    ING_PUSH(u->arena, u->batches, (batch){offset});
  }
  batch *last = &u->batches.items[u->batches.count - 1];
  last->bytes = offset + bytes - last->offset;
  last->parts_left += parts;
  if (aligned(last->bytes) > u->slot_bytes) u->slot_bytes = aligned(last->bytes);
  return u->batches.count - 1;
}

static size_t stretch_bytes(const ing_weights *weights, int part) {
  const size_t left = weights->bytes - (size_t)part * COPY_BYTES;
  return left < COPY_BYTES ? left : COPY_BYTES;
}

// Packed weights must lie whole in one batch. Those that go as they are may span several.
static void divide(upload *u) {
  for (int i = 0; i < u->block->items.count; i++) {
    const ing_memory *memory = u->block->items.items[i];
    const ing_weights *weights = memory->weights;
    for (int part = 0; weights->as_is && (size_t)part * COPY_BYTES < weights->bytes; part++) {
      const int index = add_to_batch(u, memory->offset + (size_t)part * COPY_BYTES, stretch_bytes(weights, part), 1);
      ING_PUSH(u->arena, u->pieces, (piece){memory, part, index});
    }
    if (weights->as_is || weights->part_count == 0) continue;
    const int index = add_to_batch(u, memory->offset, weights->bytes, weights->part_count);
    for (int part = 0; part < weights->part_count; part++) ING_PUSH(u->arena, u->pieces, (piece){memory, part, index});
  }
}

static void fill_piece(const piece *item, const batch *b, char *staging) {
  const ing_weights *weights = item->memory->weights;
  if (weights->as_is) {
    const size_t start = (size_t)item->part * COPY_BYTES;
    memcpy(staging + (item->memory->offset + start - b->offset), (const char *)weights->as_is + start,
           stretch_bytes(weights, item->part));
  } else {
    weights->pack(weights->state, item->part, staging + (item->memory->offset - b->offset));
  }
}

// Pieces start in order, so the batch that holds a slot has all its pieces under way, and this wait ends.
static ing_status pack_piece(upload *u, const piece *item) {
  batch *b = &u->batches.items[item->batch];
  const int slot = item->batch % u->slots;
  // Where every batch has a slot to itself they lie end to end, which touches the fewest pages.
  const bool holds_all = u->batches.count <= u->slots && u->block->bytes <= u->slots * u->slot_bytes;
  char *staging = u->ring + (holds_all ? b->offset : slot * u->slot_bytes);
  pthread_mutex_lock(&u->lock);
  while (u->holders[slot] != item->batch && !u->has_failed) pthread_cond_wait(&u->slot_is_free, &u->lock);
  const bool has_failed = u->has_failed;
  pthread_mutex_unlock(&u->lock);
  if (has_failed) return ING_OK;

  fill_piece(item, b, staging);
  pthread_mutex_lock(&u->lock);
  const bool is_last = --b->parts_left == 0;
  pthread_mutex_unlock(&u->lock);
  if (!is_last) return ING_OK;

  const ing_status status = ing_cuda_upload(u->block->device, u->block->start + b->offset, staging, b->bytes);
  pthread_mutex_lock(&u->lock);
  u->holders[slot] += u->slots;
  u->has_failed |= status != ING_OK;
  pthread_cond_broadcast(&u->slot_is_free);
  pthread_mutex_unlock(&u->lock);
  return status;
}

static ing_status do_item(void *state, int index) {
  upload *u = state;
  if (index == 0) return u->beside ? u->beside(u->beside_state) : ING_OK;
  return pack_piece(u, &u->pieces.items[index - 1]);
}

static ing_status touch_pages(void *state, int index) {
  const upload *u = state;
  for (size_t at = 0; at < u->slot_bytes; at += PAGE) u->ring[index * u->slot_bytes + at] = 0;
  return ING_OK;
}

static void upload_all(void *state) {
  upload *u = state;
  ing_weight_block *block = u->block;
  divide(u);
  ing_raise_if(u->arena, ing_cuda_allocate(&block->device->base, block->bytes + ALIGNMENT, false, &block->allocation));
  block->start = (char *)block->allocation + (0 - (uintptr_t)block->allocation) % ALIGNMENT;
  const size_t fit = MOST_RING_BYTES / (u->slot_bytes + 1), most = fit < 2 ? 2 : fit < SLOTS ? fit : SLOTS;
  u->slots = (size_t)u->batches.count < most ? u->batches.count : (int)most;
  u->ring = ing_arena_alloc_data(u->arena, u->slots, u->slot_bytes);
  for (int slot = 0; slot < SLOTS; slot++) u->holders[slot] = slot;
  bool is_pinned = false;
  if (block->bytes >= LEAST_PINNED_BYTES) {
    ing_raise_if(u->arena, ing_parallel_for(0, u->slots, touch_pages, u));
    is_pinned = ing_cuda_pin(block->device, u->ring, u->slots * u->slot_bytes);
  }
  const int threads = ing_threads_for(block->bytes + 2 * BYTES_PER_THREAD, BYTES_PER_THREAD);
  const ing_status status = ing_parallel_for(threads, 1 + u->pieces.count, do_item, u);
  if (is_pinned) ing_cuda_unpin(block->device, u->ring);
  ing_raise_if(u->arena, status);
}

ing_status ing_upload_weights(ing_weight_block *block, ing_status (*beside)(void *state), void *state) {
  upload u = {.block = block,
              .beside = beside,
              .beside_state = state,
              .lock = PTHREAD_MUTEX_INITIALIZER,
              .slot_is_free = PTHREAD_COND_INITIALIZER};
  return ing_in_scratch_arena(&u.arena, upload_all, &u);
}

void ing_release_weights(ing_weight_block *block) {
  ing_cuda_release(&block->device->base, block->allocation, false);
  block->allocation = block->start = NULL;
}
