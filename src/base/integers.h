// Arithmetic on sizes.
#pragma once

#include <stdint.h>

static inline int64_t ing_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ing_max(int64_t a, int64_t b) { return a > b ? a : b; }

// The dividend must not be negative, and the divisor must be positive.
static inline int64_t ing_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t ing_round_up(int64_t a, int64_t multiple) { return ing_divide_up(a, multiple) * multiple; }

// Of the magnitudes. Where that is 2^63, which does not fit, it is the next divisor down.
static inline int64_t ing_gcd(int64_t a, int64_t b) {
  uint64_t x = a < 0 ? 0 - (uint64_t)a : (uint64_t)a;
  uint64_t y = b < 0 ? 0 - (uint64_t)b : (uint64_t)b;
  while (y) {
    const uint64_t rest = x % y;
    x = y;
    y = rest;
  }
  return (int64_t)(x > INT64_MAX ? x / 2 : x);
}
