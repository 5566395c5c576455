// The largest magnitude in each channel of a tensor, and the ranges that suit one whose channels differ widely.
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "ingot.h"

// Starts with `is_image` alone set.
typedef struct ing_channel_peaks {
  bool is_image;  // its channels are axis 1, and not the last axis
  int64_t count;  // -1 once the samples have disagreed about it
  int64_t run;    // of neighbouring elements in one channel, in the present sample
  float *peaks;
} ing_channel_peaks;

// Prepares for a sample of this shape.
void ing_channel_peaks_expect(ing_arena *arena, ing_channel_peaks *peaks, const ingot_shape *shape);
// The magnitudes of that sample's elements, from `first` on.
void ing_channel_peaks_add(ing_channel_peaks *peaks, int64_t first, const double *sizes, int count);
// The range that all but a few channels should share; or 0 if one range will do for the whole tensor.
double ing_common_range(ing_arena *arena, const ing_channel_peaks *peaks);
double ing_channel_range(const ing_channel_peaks *peaks, int64_t channel);
