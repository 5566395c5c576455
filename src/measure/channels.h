// The largest magnitude in each channel of a tensor, and the ranges that suit one whose channels differ widely.
#pragma once

#include <stdint.h>

#include "base/arena.h"

// Starts as {0}.
typedef struct ing_channel_peaks {
  int64_t count;  // -1 once the samples have disagreed about it
  float *peaks;
} ing_channel_peaks;

// The values are those of a tensor with `channels` along its last axis, from element `first` on.
void ing_channel_peaks_add(ing_arena *arena, ing_channel_peaks *peaks, int64_t channels, int64_t first,
                           const double *values, int count);
// The range that all but a few channels should share; or 0 if one range will do for the whole tensor.
double ing_common_range(ing_arena *arena, const ing_channel_peaks *peaks);
double ing_channel_range(const ing_channel_peaks *peaks, int64_t channel);
