// Weights stream through a small ring of host memory: all cores pack into it, and whichever thread completes a batch
// sends it. That keeps the host's copy small, and spares it the page faults that would cost more than the packing.
#include "cuda/weights.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/parallel.h"

enum {
  ALIGNMENT = 1024,
  SLOTS = 4,
  BATCH_BYTES = 4 << 20,
  BYTES_PER_THREAD = 1 << 19,  // less than this does not repay starting one
};

static size_t aligned(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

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

// One part of some weights; or, with no batch, all of a large constant that needs no packing.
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
  char *ring;

  pthread_mutex_t lock;
  pthread_cond_t slot_is_free;
  int holders[SLOTS];  // the batch whose turn it is in each slot
  bool has_failed;
} upload;

static bool goes_as_is(const ing_weights *weights) { return weights->as_is && weights->bytes >= BATCH_BYTES; }

// What goes as it is comes first, since it keeps a thread for long.
static void divide(upload *u) {
  const ing_weight_block *block = u->block;
  for (int i = 0; i < block->items.count; i++) {
    if (goes_as_is(block->items.items[i]->weights))
      ING_PUSH(u->arena, u->pieces, (piece){block->items.items[i], 0, -1});
  }
  batch *open = NULL;
  for (int i = 0; i < block->items.count; i++) {
    const ing_memory *memory = block->items.items[i];
    const size_t end = memory->offset + memory->weights->bytes;
    if (goes_as_is(memory->weights)) open = NULL;
    if (goes_as_is(memory->weights) || memory->weights->part_count == 0) continue;
    if (!open || end - open->offset > BATCH_BYTES) {
      ING_PUSH(u->arena, u->batches, (batch){memory->offset});
      open = &u->batches.items[u->batches.count - 1];
    }
    open->bytes = end - open->offset;
    open->parts_left += memory->weights->part_count;
    if (aligned(open->bytes) > u->slot_bytes) u->slot_bytes = aligned(open->bytes);
    for (int part = 0; part < memory->weights->part_count; part++) {
      ING_PUSH(u->arena, u->pieces, (piece){memory, part, u->batches.count - 1});
    }
  }
}

static ing_status send(const upload *u, size_t offset, const void *from, size_t bytes) {
  return ing_cuda_upload(u->block->device, u->block->start + offset, from, bytes);
}

// Pieces start in order, so the batch that holds a slot has all its pieces under way, and this wait ends.
static ing_status pack_piece(upload *u, const piece *item) {
  batch *b = &u->batches.items[item->batch];
  const int slot = item->batch % SLOTS;
  char *staging = u->ring + slot * u->slot_bytes;
  pthread_mutex_lock(&u->lock);
  while (u->holders[slot] != item->batch && !u->has_failed) pthread_cond_wait(&u->slot_is_free, &u->lock);
  const bool has_failed = u->has_failed;
  pthread_mutex_unlock(&u->lock);
  if (has_failed) return ING_OK;

  const ing_weights *weights = item->memory->weights;
  weights->pack(weights->state, item->part, staging + (item->memory->offset - b->offset));
  pthread_mutex_lock(&u->lock);
  const bool is_last = --b->parts_left == 0;
  pthread_mutex_unlock(&u->lock);
  if (!is_last) return ING_OK;

  const ing_status status = send(u, b->offset, staging, b->bytes);
  pthread_mutex_lock(&u->lock);
  u->holders[slot] += SLOTS;
  u->has_failed |= status != ING_OK;
  pthread_cond_broadcast(&u->slot_is_free);
  pthread_mutex_unlock(&u->lock);
  return status;
}

static ing_status do_item(void *state, int index) {
  upload *u = state;
  if (index == 0) return u->beside ? u->beside(u->beside_state) : ING_OK;
  const piece *item = &u->pieces.items[index - 1];
  const ing_weights *weights = item->memory->weights;
  return item->batch < 0 ? send(u, item->memory->offset, weights->as_is, weights->bytes) : pack_piece(u, item);
}

static void upload_all(void *state) {
  upload *u = state;
  ing_weight_block *block = u->block;
  divide(u);
  ing_raise_if(u->arena, ing_cuda_allocate(&block->device->base, block->bytes + ALIGNMENT, false, &block->allocation));
  block->start = (char *)block->allocation + (0 - (uintptr_t)block->allocation) % ALIGNMENT;
  u->ring = ing_arena_alloc_data(u->arena, u->batches.count < SLOTS ? u->batches.count : SLOTS, u->slot_bytes);
  for (int slot = 0; slot < SLOTS; slot++) u->holders[slot] = slot;
  const size_t useful = 2 + block->bytes / BYTES_PER_THREAD, cores = (size_t)ing_usable_cores();
  ing_raise_if(u->arena, ing_parallel_for((int)(useful < cores ? useful : cores), 1 + u->pieces.count, do_item, u));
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
