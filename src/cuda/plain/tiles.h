// What the two depthwise families share: images cut into tiles, and the sums that they leave for a pool that follows.
#pragma once

#include "cuda/plain/excite.h"

// The start of a candidate's state.
typedef struct ing_tiling {
  const ing_task *conv;  // the offered task, or the next
  int tile[2];
  int tiles_per_part;  // this many tiles of an image are summed together
  bool pools;
  const ing_gate *gate;  // that starts with the pool
} ing_tiling;

ing_dim ing_parts_per_image(const ing_tiling *tiling);

// Offers the candidate as it is; and, where the next task sums the result over its pixels, with that task or the whole
// gate that starts with it. Its state is copied.
void ing_offer_tiled(ing_offer *offer, ing_candidate candidate, size_t state_bytes);

// Starts the launch, with Out, the window's constants, CHANNELS, POOLS, input(p), sums(p) and the sizes and strides.
// The end adds the launches that finish the pool.
ing_launch *ing_begin_tiled(ing_offer *offer, const ing_tiling *tiling, const ing_access *input, int width,
                            ing_access *out_sums);
void ing_end_tiled(ing_offer *offer, const ing_tiling *tiling, const ing_access *sums);

// Whether the task is a convolution over two axes, with constant weights and 32-bit sums.
bool ing_can_tile(const ing_offer *offer, const ing_task *task);
