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
#define MOVED_SHARE 0.6     // of that ratio's logarithm
#define ROOM 1.25           // for what the samples did not show: a channel's peak rests on few values

enum { LEAST_CHANNELS = 32, MOST_CHANNELS = 1 << 20 };

void ing_channel_peaks_expect(ing_arena *arena, ing_channel_peaks *peaks, const ingot_shape *shape) {
  const int axis = peaks->is_image ? 1 : shape->rank - 1;
  const int64_t channels = axis >= 0 && axis < shape->rank ? shape->dims[axis] : 1;
  if (peaks->count == 0 && channels >= LEAST_CHANNELS && channels <= MOST_CHANNELS) {
    peaks->count = channels;
    peaks->peaks = ING_NEW(arena, float, channels);
  }
  if (peaks->count != channels) peaks->count = -1;
  peaks->run = 1;
  for (int k = axis + 1; k < shape->rank; k++) peaks->run *= shape->dims[k];
}

void ing_channel_peaks_add(ing_channel_peaks *peaks, int64_t first, const double *sizes, int count) {
  if (peaks->count < 0) return;
  int64_t channel = first / peaks->run % peaks->count, left = peaks->run - first % peaks->run;
  for (int i = 0; i < count; i++) {
    if (sizes[i] > peaks->peaks[channel]) peaks->peaks[channel] = (float)sizes[i];
    if (--left > 0) continue;
    left = peaks->run;
    channel = channel + 1 < peaks->count ? channel + 1 : 0;
  }
}

static int compare_floats(const void *left, const void *right) {
  const float a = *(const float *)left;
  const float b = *(const float *)right;
  return (a > b) - (a < b);
}

double ing_common_range(ing_arena *arena, const ing_channel_peaks *peaks) {
  if (peaks->count <= 0) return 0;
  float *sorted = ing_arena_copy(arena, peaks->peaks, peaks->count, sizeof *sorted);
  qsort(sorted, peaks->count, sizeof *sorted, compare_floats);
  const double ordinary = sorted[(int64_t)(ORDINARY_SHARE * (double)peaks->count)];
  const double largest = sorted[peaks->count - 1];
  return ordinary > 0 && largest > OUTLIER_RATIO * ordinary ? ROOM * largest * pow(ordinary / largest, MOVED_SHARE) : 0;
}

double ing_channel_range(const ing_channel_peaks *peaks, int64_t channel) { return ROOM * peaks->peaks[channel]; }
