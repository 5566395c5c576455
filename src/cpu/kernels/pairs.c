// Products in pairs, and the scaling of their operands. See cpu/pairs.h.
#include <math.h>

#include "cpu/kernels/tiles.h"

#if HAS_PAIRS

// The power of two near x, which is not negative, within a range whose reciprocals are normal numbers.
INLINE vf round_to_power(vf x) {
  return (vf)((vi)at_most(at_least(x * 1.414F, splat(0x1p-126F)), splat(0x1p126F)) & 0x7f800000);
}

INLINE vf swap_neighbours(vf x) { return _mm512_permute_ps(x, 0xb1); }

static void balance_depths(const float *packed, int64_t depth, int64_t cols, int64_t width, float *factors) {
  for (int64_t col = 0; col < cols; col += width, packed += depth * width) {
    const int64_t pitch = smaller((cols - col + LANES - 1) / LANES * LANES, width);
    for (int64_t k = 0; k < depth; k++) {
      vf sum = splat(0);
      for (int64_t j = 0; j < pitch; j += LANES) {
        sum += magnitude(load(packed + k * pitch + j));
      }
      factors[k] += _mm512_reduce_add_ps(sum) / (float)cols;
    }
  }
  for (int64_t k = 0; k < depth; k++) {
    const bool is_negated = (uint32_t)(k * k) * 0x9e3779b9U >> 31;
    factors[k] = round_to_power(splat(factors[k]))[0] * (is_negated ? -1.0F : 1.0F);
  }
}

void KERNEL(pair_weights)(float *packed, int64_t depth, int64_t cols, int64_t width, float *factors, float *terms,
                          float *scales) {
  balance_depths(packed, depth, cols, width, factors);
  for (int64_t col = 0; col < cols; col += LANES) {
    const int64_t first = col / width * width, pitch = smaller((cols - first + LANES - 1) / LANES * LANES, width);
    float *b = packed + first * depth + (col - first);
    vf squares = splat(0), term = splat(0);
    for (int64_t k = 0; k < depth; k++) {
      const vf x = load(b + k * pitch) * (1 / factors[k]);
      store(b + k * pitch, x);
      squares = fused(x, x, squares);
    }
    const vf scale = round_to_power(_mm512_sqrt_ps(squares / (float)depth)), reciprocal = 1 / scale;
    for (int64_t k = 0; k < depth; k += 2) {
      const vf even = load(b + k * pitch) * reciprocal, odd = load(b + (k + 1) * pitch) * reciprocal;
      store(b + k * pitch, even);
      store(b + (k + 1) * pitch, odd);
      term = fused(even, -odd, term);
    }
    store(terms + col, term);
    store(scales + col, blend(squares == 0, splat(0), scale));
  }
}

// For a row whose squares overflow or vanish.
static float find_largest(const float *a, const float *factors, int64_t depth) {
  vf largest = splat(0);
  for (int64_t k = 0; k < depth; k += LANES) {
    const int64_t count = smaller(depth - k, LANES);
    largest = at_least(largest, magnitude(load_part(a + k, count) * load_part(factors + k, count)));
  }
  return _mm512_reduce_max_ps(largest);
}

// Rows go in groups, so that one row's sums across lanes do not hold up the next.
void KERNEL(pair_rows)(const ing_cpu_gemm *from, const float *factors, ing_cpu_block to, ing_cpu_row_terms *terms) {
  enum { GROUP = 4 };
  const int64_t depth = from->depth, whole = depth / LANES * LANES;
  const vf last_factors = load_part(factors + whole, depth - whole);
  for (int64_t first = 0; first < from->rows; first += GROUP) {
    const int64_t end = smaller(first + GROUP, from->rows);
    for (int64_t row = first; row < end; row++) {
      const float *a = (const float *)(from->a + from->row_offsets[row]);
      const vf last = load_part(a + whole, depth - whole) * last_factors;
      vf squares = last * last, products = last * swap_neighbours(last);
      for (int64_t k = 0; k < whole; k += LANES) {
        const vf x = load(a + k) * load(factors + k);
        squares = fused(x, x, squares);
        products = fused(x, swap_neighbours(x), products);
      }
      terms[row] = (ing_cpu_row_terms){_mm512_reduce_add_ps(products), _mm512_reduce_add_ps(squares)};
    }
    for (int64_t row = first; row < end; row++) {
      const float *a = (const float *)(from->a + from->row_offsets[row]);
      float *y = (float *)(to.data + row * to.pitch);
      const bool is_moderate = terms[row].scale > 1e-25F && terms[row].scale < 1e30F;
      const float size = is_moderate ? sqrtf(terms[row].scale / (float)depth) : find_largest(a, factors, depth);
      const float scale = round_to_power(splat(size))[0], reciprocal = 1 / scale;
      const bool is_zero = size == 0 && terms[row].scale == 0;
      for (int64_t k = 0; k < whole; k += LANES) {
        store(y + k, load(a + k) * load(factors + k) * reciprocal);
      }
      store_part(y + whole, load_part(a + whole, depth - whole) * last_factors * reciprocal, depth - whole);
      float term = terms[row].term * reciprocal * reciprocal * -0.5F;
      for (int64_t k = 0; !is_moderate && k < depth; k += 2) {
        term = (k > 0 ? term : 0) - y[k] * y[k + 1];
      }
      terms[row] = (ing_cpu_row_terms){term, is_zero ? 0 : scale};
    }
  }
}

// The last vector of columns is multiplied as usual: that evens out the work of the adders and the multipliers.
INLINE void paired_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors) {
  const ing_cpu_row_terms *terms = gemm->row_terms + row;
  vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
  if (gemm->resumes) {
    resume_tile(gemm, row, sums, height, vectors);
  } else {
    EACH_SUM { sums[i][j] = j < vectors - 1 ? load(gemm->col_terms + j * LANES) + terms[i].term : splat(0); }
  }
  const float *a[MAX_TILE_ROWS];
  UNROLL for (int i = 0; i < height; i++) { a[i] = (const float *)(gemm->a + gemm->row_offsets[row + i]); }
  const char *b = gemm->b, *ahead = upcoming->at;
  const int64_t step = upcoming->step;
  for (int64_t k = 0; k < gemm->depth; k += 2, b += 2 * vectors * VECTOR_BYTES, ahead += step) {
    vf even[PANEL_VECTORS], odd[PANEL_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) {
      even[j] = load(b + j * VECTOR_BYTES);
      odd[j] = load(b + (vectors + j) * VECTOR_BYTES);
    }
    __builtin_prefetch(ahead, 0, 2);
    UNROLL for (int i = 0; i < height; i++) {
      const vf x = splat(a[i][k]), y = splat(a[i][k + 1]);
      UNROLL for (int j = 0; j < vectors; j++) {
        sums[i][j] = j < vectors - 1 ? fused(x + odd[j], y + even[j], sums[i][j])
                                     : fused(y, odd[j], fused(x, even[j], sums[i][j]));
      }
    }
  }
  upcoming->at = ahead;
  if (gemm->col_scales) {
    EACH_SUM { sums[i][j] = sums[i][j] * load(gemm->col_scales + j * LANES) * terms[i].scale; }
  }
  store_tile(gemm, row, sums, height, vectors);
}

#define PAIRED_SHAPES(X, f) UP_TO_6(X, f, 1) X(f, 8, 1) UP_TO_6(X, f, 2) X(f, 8, 2) UP_TO_6(X, f, 3) X(f, 7, 3)
DEFINE_TILES(paired_tile, PAIRED_SHAPES)

void KERNEL(paired_gemm)(const ing_cpu_gemm *gemm) {
  const int64_t vectors = (gemm->cols + LANES - 1) / LANES;
  walk_tiles(gemm, paired_tiles[vectors], vectors == ING_CPU_PAIRED_VECTORS ? 7 : 8, gemm->depth / 2);
}

#endif
