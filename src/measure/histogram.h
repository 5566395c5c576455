// The distribution of a tensor's magnitudes, and the INT8 range that suits it.
#pragma once

#include <stdint.h>

#include "ingot_precision.h"

#define ING_HISTOGRAM_BINS 4096

// Starts as {0}. Zeros are not counted, since every range holds them exactly.
typedef struct ing_histogram {
  double largest;
  double span;  // of all the bins: a power of two, so that they merge in pairs when it has to grow
  int64_t bins[ING_HISTOGRAM_BINS];
} ing_histogram;

// Adds their magnitudes. The values are finite, and are overwritten.
void ing_histogram_add(ing_histogram *histogram, double *values, int count);
// The largest magnitude that INT8 should cover; 0 if the histogram is empty.
double ing_histogram_range(const ing_histogram *histogram, ingot_calibration method, double percentile);
