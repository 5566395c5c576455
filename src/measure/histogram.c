// Gathers magnitudes in one pass, and chooses where to clip them.
#include "measure/histogram.h"

#include <math.h>

enum { BINS = ING_HISTOGRAM_BINS, LEVELS = 128, CANDIDATE_STEP = 16 };

static void widen(ing_histogram *h, double largest) {
  int exponent = 0;
  frexp(largest, &exponent);
  const double span = ldexp(1, exponent);
  for (int i = 1; i < BINS && h->span > 0; i++) {
    const int64_t count = h->bins[i];
    h->bins[i] = 0;
    h->bins[(int)(i * (h->span / span))] += count;
  }
  h->span = span;
}

void ing_histogram_add(ing_histogram *h, double *values, int count) {
  // Zeros come at random, and a branch on them would be most of the time.
  int kept = 0;
  double largest = h->largest;
  for (int i = 0; i < count; i++) {
    const double size = fabs(values[i]);
    values[kept] = size;
    kept += size > 0;
    largest = size > largest ? size : largest;
  }
  if (kept == 0) return;
  h->largest = largest;
  if (largest >= h->span) widen(h, largest);
  const double per_unit = BINS / h->span;
  for (int i = 0; i < kept; i++) h->bins[(int)(values[i] * per_unit)]++;
}

// The cut with the least squared error, of rounding what lies in the kept bins and clipping the rest.
static int least_squares_cut(const ing_histogram *h, int used) {
  double inside = 0;
  for (int i = 0; i < used; i++) inside += (double)h->bins[i];
  double clipped = 0, excess = 0, squared_excess = 0, least = INFINITY;  // in bin widths
  int best = used;
  for (int kept = used; kept == used || kept >= LEVELS; kept--) {
    const double step = (double)kept / (LEVELS - 1), error = squared_excess + inside * step * step / 12;
    if ((used - kept) % CANDIDATE_STEP == 0 && error < least) {
      least = error;
      best = kept;
    }
    // Moving the cut down adds 1 to each excess, and clips a bin by 1/2.
    const double count = (double)h->bins[kept - 1];
    squared_excess += 2 * excess + clipped + count / 4;
    excess += clipped + count / 2;
    clipped += count;
    inside -= count;
  }
  return best;
}

// The Kullback-Leibler divergence of the first `kept` bins, merged into INT8's levels, from the same bins with all that
// is clipped piled on the last. Both are taken over the bins that are not empty.
static double divergence(const ing_histogram *h, int kept) {
  double inside = 0;
  double clipped = 0;
  for (int i = 0; i < BINS; i++) *(i < kept ? &inside : &clipped) += (double)h->bins[i];
  double sum = 0;
  for (int level = 0; level < LEVELS; level++) {
    const int first = level * kept / LEVELS;
    const int end = (level + 1) * kept / LEVELS;
    double mass = 0;
    int used = 0;
    for (int i = first; i < end; i++) {
      mass += (double)h->bins[i];
      used += h->bins[i] > 0 || (i == kept - 1 && clipped > 0);
    }
    for (int i = first; i < end; i++) {
      const double p = ((double)h->bins[i] + (i == kept - 1 ? clipped : 0)) / (inside + clipped);
      if (p > 0) sum += mass > 0 ? p * log(p / (mass / used / inside)) : INFINITY;
    }
  }
  return sum;
}

static int least_divergent_cut(const ing_histogram *h, int used) {
  int best = used;
  double least = divergence(h, used);
  for (int kept = used - CANDIDATE_STEP; kept >= LEVELS; kept -= CANDIDATE_STEP) {
    const double candidate = divergence(h, kept);
    if (candidate < least) {
      least = candidate;
      best = kept;
    }
  }
  return best;
}

static int percentile_cut(const ing_histogram *h, int used, double percentile) {
  double total = 0;
  for (int i = 0; i < used; i++) total += (double)h->bins[i];
  double spare = total * (1 - percentile / 100);
  for (; used > 1 && (double)h->bins[used - 1] <= spare; used--) spare -= (double)h->bins[used - 1];
  return used;
}

double ing_histogram_range(const ing_histogram *h, ingot_calibration method, double percentile) {
  if (h->largest == 0 || method == INGOT_CALIBRATE_MIN_MAX) return h->largest;
  const int used = (int)(h->largest * (BINS / h->span)) + 1;
  const int kept = method == INGOT_CALIBRATE_PERCENTILE ? percentile_cut(h, used, percentile)
                   : method == INGOT_CALIBRATE_ENTROPY  ? least_divergent_cut(h, used)
                                                        : least_squares_cut(h, used);
  return fmin(kept * (h->span / BINS), h->largest);
}
