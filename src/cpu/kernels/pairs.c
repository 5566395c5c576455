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

// Copies a row times the factors, and returns the sum of its squares and twice that of its pairs' products.
INLINE ing_cpu_row_terms copy_row(const ing_cpu_gemm *from, const char *row, const float *factors, float *y) {
  vf squares = splat(0), products = splat(0);
  const int64_t depth = from->depth;
  for (int64_t segment = 0; segment < from->segments; segment++, factors += depth, y += depth) {
    const float *a = (const float *)(row + from->segment_offsets[segment]);
    int64_t k = 0;
    for (; k + 2 * LANES <= depth; k += 2 * LANES) {
      const vf x = load(a + k) * load(factors + k), z = load(a + k + LANES) * load(factors + k + LANES);
      store(y + k, x);
      store(y + k + LANES, z);
      squares += fused(x, x, z * z);
      products += fused(x, swap_neighbours(x), z * swap_neighbours(z));
    }
    for (; k < depth; k += LANES) {
      const int64_t count = smaller(depth - k, LANES);
      const vf x = load_part(a + k, count) * load_part(factors + k, count);
      store_part(y + k, x, count);
      squares = fused(x, x, squares);
      products = fused(x, swap_neighbours(x), products);
    }
  }
  return (ing_cpu_row_terms){_mm512_reduce_add_ps(products), _mm512_reduce_add_ps(squares)};
}

INLINE void scale_row(float *y, int64_t depth, float factor) {
  int64_t k = 0;
  for (; k + LANES <= depth; k += LANES) {
    store(y + k, load(y + k) * factor);
  }
  if (k < depth) {
    store_part(y + k, load_part(y + k, depth - k) * factor, depth - k);
  }
}

// Scales a row to a typical size of 1, given the sums that copy_row returns.
INLINE ing_cpu_row_terms normalize_row(float *y, int64_t depth, ing_cpu_row_terms sums) {
  const float scale = round_to_power(splat(sqrtf(sums.scale / (float)depth)))[0], reciprocal = 1 / scale;
  scale_row(y, depth, reciprocal);
  return (ing_cpu_row_terms){sums.term * reciprocal * reciprocal * -0.5F, sums.scale == 0 ? 0 : scale};
}

// A row whose squares vanish is first scaled by its largest element.
static ing_cpu_row_terms normalize_faint_row(float *y, int64_t depth) {
  vf largest = splat(0), squares = splat(0), products = splat(0);
  for (int64_t k = 0; k < depth; k += LANES) {
    largest = at_least(largest, magnitude(load_part(y + k, smaller(depth - k, LANES))));
  }
  const float scale = round_to_power(splat(_mm512_reduce_max_ps(largest)))[0];
  scale_row(y, depth, 1 / scale);
  for (int64_t k = 0; k < depth; k += LANES) {
    const vf x = load_part(y + k, smaller(depth - k, LANES));
    squares = fused(x, x, squares);
    products = fused(x, swap_neighbours(x), products);
  }
  const ing_cpu_row_terms terms =
      normalize_row(y, depth, (ing_cpu_row_terms){_mm512_reduce_add_ps(products), _mm512_reduce_add_ps(squares)});
  return (ing_cpu_row_terms){terms.term, terms.scale * scale};
}

// Short rows go in groups, so that one row's sums across lanes do not hold up the next.
void KERNEL(pair_rows)(const ing_cpu_gemm *from, const float *factors, ing_cpu_block to, ing_cpu_row_terms *terms) {
  const int64_t depth = from->segments * from->depth, group = depth > 1024 ? 1 : 4;
  for (int64_t first = 0; first < from->rows; first += group) {
    const int64_t end = smaller(first + group, from->rows);
    for (int64_t row = first; row < end; row++) {
      terms[row] = copy_row(from, from->a + from->row_offsets[row], factors, (float *)(to.data + row * to.pitch));
    }
    for (int64_t row = first; row < end; row++) {
      float *y = (float *)(to.data + row * to.pitch);
      const float squares = terms[row].scale;
      terms[row] = !(squares < ING_CPU_WILD_SQUARE) ? (ing_cpu_row_terms){NAN, 1}
                   : squares > 1e-25F               ? normalize_row(y, depth, terms[row])
                                                    : normalize_faint_row(y, depth);
    }
  }
}

// The vectors of columns after the first `paired` are multiplied as usual.
INLINE void multiply_pairs(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors,
                           int paired) {
  const ing_cpu_row_terms *terms = gemm->row_terms + row;
  vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
  if (gemm->resumes) {
    resume_tile(gemm, row, sums, height, vectors);
  } else {
    EACH_SUM { sums[i][j] = j < paired ? load(gemm->col_terms + j * LANES) + terms[i].term : splat(0); }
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
        sums[i][j] =
            j < paired ? fused(x + odd[j], y + even[j], sums[i][j]) : fused(y, odd[j], fused(x, even[j], sums[i][j]));
      }
    }
  }
  upcoming->at = ahead;
  if (gemm->col_scales) {
    EACH_SUM { sums[i][j] = sums[i][j] * load(gemm->col_scales + j * LANES) * terms[i].scale; }
  }
  store_tile(gemm, row, sums, height, vectors);
}

static void multiply_rows_apart(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors);

// Leaving the last vector out evens out the work of the adders and the multipliers.
INLINE void paired_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors) {
  float terms = 0;
  UNROLL for (int i = 0; i < height; i++) { terms += gemm->row_terms[row + i].term; }
  if (!isnan(terms)) {
    multiply_pairs(gemm, row, upcoming, height, vectors, vectors - 1);
  } else if (height == 1) {
    multiply_pairs(gemm, row, upcoming, 1, vectors, 0);
  } else {
    multiply_rows_apart(gemm, row, upcoming, height, vectors);
  }
}

#define PAIRED_SHAPES(X, f) UP_TO_6(X, f, 1) X(f, 8, 1) UP_TO_6(X, f, 2) X(f, 8, 2) UP_TO_6(X, f, 3) X(f, 7, 3)
DEFINE_TILES(paired_tile, PAIRED_SHAPES)

// A wild row's neighbours keep the bits that they would have without it.
static void multiply_rows_apart(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors) {
  for (int i = 0; i < height; i++) {
    paired_tiles[vectors][1](gemm, row + i, upcoming);
  }
}

void KERNEL(paired_gemm)(const ing_cpu_gemm *gemm) {
  const int64_t vectors = (gemm->cols + LANES - 1) / LANES;
  walk_tiles(gemm, paired_tiles[vectors], vectors == ING_CPU_PAIRED_VECTORS ? 7 : 8, gemm->depth / 2);
}

#endif
