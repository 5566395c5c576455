// Packs the constants that plans read, and uploads them into one block of GPU memory.
#pragma once

#include "cuda/device.h"
#include "cuda/launch.h"

typedef struct ing_weight_block {
  ing_cuda_device *device;
  ING_LIST(const ing_memory *) items;  // in the order in which they are first used, which is how they lie
  ing_table by_key;
  size_t bytes;
  void *allocation;
  char *start;  // within it
} ing_weight_block;

static inline ing_weight_block ing_new_weight_block(ing_arena *arena, ing_cuda_device *device) {
  return (ing_weight_block){.device = device, .by_key = {.arena = arena}};
}

// Sets the memory's offset. Equal keys share a place.
void ing_place_weights(ing_weight_block *block, ing_memory *memory);
// NULL if the block does not hold them.
char *ing_find_weights(const ing_weight_block *block, const ing_weights *weights);

// Allocates and fills the block. Meanwhile it calls `beside`, unless that is NULL, from any thread. Whether or not it
// succeeds, the block is to be released.
ing_status ing_upload_weights(ing_weight_block *block, ing_status (*beside)(void *state), void *state);
void ing_release_weights(ing_weight_block *block);
