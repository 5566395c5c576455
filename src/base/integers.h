// Arithmetic on sizes. The dividend must not be negative, and the divisor must be positive.
#pragma once

#include <stdint.h>

static inline int64_t ing_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ing_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ing_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t ing_round_up(int64_t a, int64_t multiple) { return ing_divide_up(a, multiple) * multiple; }
