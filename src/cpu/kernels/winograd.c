// The transforms of Winograd's F(m x m, 3 x 3), for m of 2, 4 and 6.
//
// The polynomials are evaluated at 0, at m / 2 pairs of opposite points, and at infinity, in that order. The matrices
// follow from the points, and the compiler folds them to constants.
#include "cpu/kernels/parts.h"

#define MAX_SIDE 8
#define MAX_PAIRS 3

// Points near 1 keep the rounding errors small. All their powers are exact.
INLINE float point(int m, int pair) {
  static const float points[][MAX_PAIRS] = {{1}, {0.625F, 1.5F}, {1, 0.5F, 2}};
  return points[m / 2 - 1][pair];
}

// Sets the coefficients of the product of (z - p * p) over the pairs p but one, and returns its degree.
INLINE int expand_roots(int m, int skipped, float terms[MAX_PAIRS + 1]) {
  int degree = 0;
  terms[0] = 1;
  UNROLL for (int pair = 0; pair < m / 2; pair++) {
    if (pair != skipped) {
      const float root = point(m, pair) * point(m, pair);
      terms[++degree] = 0;
      UNROLL for (int k = MAX_PAIRS; k >= 0; k--) {
        if (k <= degree) {
          terms[k] = (k > 0 ? terms[k - 1] : 0) - root * terms[k];
        }
      }
    }
  }
  return degree;
}

// The sum of terms[k] * x[2 * k], whose last term is 1.
INLINE vf combine(const vf *x, const float *terms, int degree) {
  vf sum = x[2 * degree];
  UNROLL for (int k = 0; k < MAX_PAIRS; k++) { sum = k < degree ? fused(x[2 * k], splat(terms[k]), sum) : sum; }
  return sum;
}

INLINE void transform_input(int m, const vf *x, vf *y) {
  float terms[MAX_PAIRS + 1];
  int degree = expand_roots(m, -1, terms);
  y[0] = combine(x, terms, degree);
  y[m + 1] = combine(x + 1, terms, degree);
  UNROLL for (int pair = 0; pair < m / 2; pair++) {
    degree = expand_roots(m, pair, terms);
    const vf even = combine(x + 2, terms, degree), odd = combine(x + 1, terms, degree);
    const float p = point(m, pair);
    y[2 * pair + 1] = p == 1 ? even + odd : fused(odd, splat(p), even);
    y[2 * pair + 2] = p == 1 ? even - odd : fused(odd, splat(-p), even);
  }
}

INLINE void transform_output(int m, const vf *x, vf *y) {
  UNROLL for (int pair = 0; pair < m / 2; pair++) {
    const vf sum = x[2 * pair + 1] + x[2 * pair + 2], difference = x[2 * pair + 1] - x[2 * pair + 2];
    float power = 1;
    UNROLL for (int i = 0; i < m; i++) {
      const vf term = i % 2 ? difference : sum;
      if (pair > 0 || i == 0 || i == m - 1) {
        const vf before = pair > 0 ? y[i] : x[i == 0 ? 0 : m + 1];
        y[i] = power == 1 ? term + before : fused(term, splat(power), before);
      } else {
        y[i] = term * power;
      }
      power *= point(m, pair);
    }
  }
}

INLINE void transform_weights(int m, const vf *x, vf *y) {
  double at_zero = 1;
  UNROLL for (int pair = 0; pair < m / 2; pair++) {
    const float p = point(m, pair);
    double scale = 2 * p * p;
    UNROLL for (int other = 0; other < m / 2; other++) {
      scale *= other == pair ? 1 : p * p - point(m, other) * point(m, other);
    }
    const vf even = fused(x[2], splat((float)(p * p / scale)), x[0] * (float)(1 / scale));
    y[2 * pair + 1] = fused(x[1], splat((float)(p / scale)), even);
    y[2 * pair + 2] = fused(x[1], splat((float)(-p / scale)), even);
    at_zero *= -p * p;
  }
  y[0] = x[0] * (float)(1 / at_zero);
  y[m + 1] = x[2];
}

INLINE void spread_weights(int m, ing_cpu_block points, ing_cpu_block taps, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += VECTOR_BYTES) {
    vf half[3][MAX_SIDE], x[3], y[MAX_SIDE];
    UNROLL for (int row = 0; row < 3; row++) {
      UNROLL for (int col = 0; col < 3; col++) { x[col] = load(taps.data + (row * 3 + col) * taps.pitch + at); }
      transform_weights(m, x, half[row]);
    }
    char *to = points.data + at;
    UNROLL for (int col = 0; col < m + 2; col++) {
      transform_weights(m, (vf[]){half[0][col], half[1][col], half[2][col]}, y);
      UNROLL for (int row = 0; row < m + 2; row++, to += points.pitch) { store(to, y[row]); }
    }
  }
}

// Between them, these points depend on all of a line's values.
INLINE bool is_witness(int m, int point) { return point <= 1 || point == m + 1; }

// One vector of channels of one tile. `is_inside` says that the tile touches no padding. Returns a sum of squares that
// is as wild as the tile.
INLINE vf spread_tile(int m, const ing_cpu_winograd_input *in, const char *image, int64_t left, int64_t count,
                      char *points, bool is_inside) {
  const int64_t row_stride = in->row_stride, col_stride = in->col_stride, point_stride = in->tiles.point_stride;
  vf half[MAX_SIDE][MAX_SIDE], x[MAX_SIDE], y[MAX_SIDE];
  UNROLL for (int row = 0; row < m + 2; row++) {
    const bool has_row = is_inside || (uint64_t)(in->top + row) < (uint64_t)in->height;
    const char *from = image + row * row_stride;
    UNROLL for (int col = 0; col < m + 2; col++) {
      const bool has_value = is_inside || (has_row && (uint64_t)(left + col) < (uint64_t)in->width);
      x[col] = has_value ? load_part(from + col * col_stride, count) : splat(0);
    }
    transform_input(m, x, half[row]);
  }
  vf squares = splat(0);
  UNROLL for (int col = 0; col < m + 2; col++) {
    UNROLL for (int row = 0; row < m + 2; row++) { x[row] = half[row][col]; }
    transform_input(m, x, y);
    UNROLL for (int row = 0; row < m + 2; row++) {
      store(points, y[row]);
      points += point_stride;
      squares = is_witness(m, row) && is_witness(m, col) ? fused(y[row], y[row], squares) : squares;
    }
  }
  return squares;
}

INLINE void spread_input(int m, const ing_cpu_winograd_input *input) {
  const ing_cpu_winograd_input in = *input;
  for (int64_t tile = 0; tile < in.tiles.count; tile++) {
    const int64_t left = in.left + tile * m;
    const bool is_inside = in.top >= 0 && in.top + m + 2 <= in.height && left >= 0 && left + m + 2 <= in.width;
    const char *image = in.image + in.top * in.row_stride + left * in.col_stride;
    char *points = in.tiles.points + tile * in.tiles.tile_stride;
    vf squares = splat(0);
    for (int64_t channel = 0; channel < in.tiles.channels; channel += LANES) {
      const int64_t count = smaller(in.tiles.channels - channel, LANES);
      if (is_inside && count == LANES) {
        squares += spread_tile(m, &in, image + channel * 4, left, LANES, points + channel * 4, true);
      } else {
        squares += spread_tile(m, &in, image + channel * 4, left, count, points + channel * 4, false);
      }
    }
    in.is_wild[tile] = !(fold_lanes(squares, add) < ING_CPU_WILD_SQUARE);
  }
}

// Stores to lines that another core holds would wait for them one by one.
INLINE void claim_lines(const ing_cpu_winograd_output *to, int64_t left, int64_t width, int64_t channel) {
  for (int64_t row = 0; channel % 16 == 0 && row < to->height; row++) {
    for (int64_t col = left; col < left + width; col++) {
      __builtin_prefetch(to->out.data + (row * to->line + col) * to->out.pitch + channel * 4, 1);
    }
  }
}

INLINE void gather_output(int m, const ing_cpu_winograd_output *output, bool activates) {
  ing_cpu_winograd_output to = *output;
  to.out.activation = activates ? to.out.activation : ING_CPU_IDENTITY;
  for (int64_t tile = 0; tile < to.tiles.count; tile++) {
    const int64_t width = smaller(to.width - tile * m, m);
    for (int64_t channel = 0; channel < to.tiles.channels; channel += LANES) {
      const int64_t count = smaller(to.tiles.channels - channel, LANES);
      claim_lines(&to, tile * m, width, channel);
      const char *points = to.tiles.points + tile * to.tiles.tile_stride + channel * 4;
      vf half[MAX_SIDE][MAX_SIDE], x[MAX_SIDE], y[MAX_SIDE];
      UNROLL for (int col = 0; col < m + 2; col++) {
        UNROLL for (int row = 0; row < m + 2; row++) {
          x[row] = load(points);
          points += to.tiles.point_stride;
        }
        transform_output(m, x, half[col]);
      }
      for (int64_t row = 0; row < to.height; row++) {
        UNROLL for (int col = 0; col < m + 2; col++) { x[col] = half[col][row]; }
        transform_output(m, x, y);
        finish(&to.out, y, m, width, row * to.line + tile * m, channel, count);
      }
    }
  }
}

#define FOR_SIDE(m, function, ...)            \
  switch (m) {                                \
    case 2: function(2, __VA_ARGS__); break;  \
    case 4: function(4, __VA_ARGS__); break;  \
    default: function(6, __VA_ARGS__); break; \
  }

void KERNEL(winograd_weights)(int m, ing_cpu_block points, ing_cpu_block taps, int64_t bytes) {
  FOR_SIDE(m, spread_weights, points, taps, bytes)
}

void KERNEL(winograd_input)(int m, const ing_cpu_winograd_input *input) { FOR_SIDE(m, spread_input, input) }

// The activations' constants would crowd the registers of the commoner case.
static __attribute__((noinline)) void gather_and_activate(int m, const ing_cpu_winograd_output *output) {
  FOR_SIDE(m, gather_output, output, true)
}

void KERNEL(winograd_output)(int m, const ing_cpu_winograd_output *output) {
  if (output->out.activation) {
    gather_and_activate(m, output);
    return;
  }
  FOR_SIDE(m, gather_output, output, false)
}
