// Finds the outlier channels of trained networks, whose values may be tens of times those of the rest.
//
// Clipping them breaks the model, and a range that covers them leaves the others a handful of steps. So they get ranges
// of their own, and the build moves the difference into the weights. That coarsens the weights in turn, so the common
// range lies between the ordinary channels' and the largest.
#include "measure/channels.h"

#include <math.h>
#include <stdlib.h>

#define ORDINARY_SHARE 0.9  // of the channels
#define OUTLIER_RATIO 2.5   // of the largest peak to the ordinary ones
#define MOVED_SHARE 0.8     // of that ratio's logarithm
#define ROOM 1.25           // for what the samples did not show: a channel's peak rests on few values

enum { LEAST_CHANNELS = 32, MOST_CHANNELS = 1 << 20 };

void ing_channels_expect(ing_arena *arena, ing_channels *channels, const ingot_shape *shape) {
  const int axis = channels->is_image ? 1 : shape->rank - 1;
  const int64_t count = axis >= 0 && axis < shape->rank ? shape->dims[axis] : 1;
  if (channels->count == 0 && count > 0 && count <= MOST_CHANNELS) {
    channels->count = count;
    channels->peaks = ING_NEW(arena, float, count);
    channels->sums = ING_NEW(arena, double, count);
  }
  if (channels->count != count || count == 0) channels->count = -1;
  channels->elements += ingot_shape_count(shape);
  channels->run = 1;
  for (int k = axis + 1; k < shape->rank; k++) channels->run *= shape->dims[k];
}

void ing_channels_add(ing_channels *channels, int64_t first, const double *values, int count) {
  if (channels->count < 0) return;
  int64_t channel = first / channels->run % channels->count, left = channels->run - first % channels->run;
  for (int i = 0; i < count; i++) {
    if (fabs(values[i]) > channels->peaks[channel]) channels->peaks[channel] = (float)fabs(values[i]);
    channels->sums[channel] += values[i];
    if (--left > 0) continue;
    left = channels->run;
    channel = channel + 1 < channels->count ? channel + 1 : 0;
  }
}

static int compare_floats(const void *left, const void *right) {
  const float a = *(const float *)left;
  const float b = *(const float *)right;
  return (a > b) - (a < b);
}

double ing_common_range(ing_arena *arena, const ing_channels *channels) {
  if (channels->count < LEAST_CHANNELS) return 0;
  float *sorted = ing_arena_copy(arena, channels->peaks, channels->count, sizeof *sorted);
  qsort(sorted, channels->count, sizeof *sorted, compare_floats);
  const double ordinary = sorted[(int64_t)(ORDINARY_SHARE * (double)channels->count)];
  const double largest = sorted[channels->count - 1];
  return ordinary > 0 && largest > OUTLIER_RATIO * ordinary ? ROOM * largest * pow(ordinary / largest, MOVED_SHARE) : 0;
}

double ing_channel_range(const ing_channels *channels, int64_t channel) { return ROOM * channels->peaks[channel]; }

double ing_channel_mean(const ing_channels *channels, int64_t channel) {
  return channels->elements > 0 ? channels->sums[channel] * (double)channels->count / (double)channels->elements : 0;
}
