// The largest magnitude and the mean of each channel of a tensor, and the ranges that suit channels that differ widely.
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "ingot.h"

// Starts with `is_image` alone set.
typedef struct ing_channels {
  bool is_image;     // its channels are axis 1, and not the last axis
  int64_t count;     // -1 once the samples have disagreed about it
  int64_t run;       // of neighbouring elements in one channel, in the present sample
  int64_t elements;  // in all channels of all samples
  float *peaks;
  double *sums;
} ing_channels;

// Prepares for a sample of this shape.
void ing_channels_expect(ing_arena *arena, ing_channels *channels, const ingot_shape *shape);
// That sample's elements, from `first` on.
void ing_channels_add(ing_channels *channels, int64_t first, const double *values, int count);
// The range that all but a few channels should share; or 0 if one range will do for the whole tensor.
double ing_common_range(ing_arena *arena, const ing_channels *channels);
double ing_channel_range(const ing_channels *channels, int64_t channel);
double ing_channel_mean(const ing_channels *channels, int64_t channel);
