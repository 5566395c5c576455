// Products of floats and weights that stay in memory as codes of 4 or 8 bits.
//
// A code needs no conversion. Masked where it lies in its word, under an exponent that gives its lowest bit the value
// 1, it is a float: a power of two plus the code. Subtracting that power plus the zero point is exact.
#include "cpu/kernels/narrow_parts.h"

#define MOST_PLACES 4
#define HEIGHT (REGISTERS / 8)
#define FETCH_AHEAD 4096
#define EACH_PLACE UNROLL for (int place = 0; place < 16 / bits; place++)
#define EACH_ROW UNROLL for (int i = 0; i < height; i++)

typedef struct block_terms {
  vf scale, fraction;       // of the zero point
  vf origins[MOST_PLACES];  // for each place of a code in half a word
} block_terms;

INLINE block_terms read_terms(const ing_cpu_codes *codes, int64_t number, int bits, bool has_fractions) {
  block_terms terms = {load(codes->scales + number * LANES)};
  const vf zero = __builtin_convertvector((vi)load_bytes(codes->zeros + number * LANES, LANES, false), vf);
  EACH_PLACE { terms.origins[place] = zero + (float)(1 << (23 - place * bits)); }
  terms.fraction = has_fractions ? load(codes->fractions + number * LANES) : splat(0);
  return terms;
}

// The code less its zero point.
INLINE vf decode(vu word, const block_terms *terms, int place, int bits, bool has_fractions) {
  const uint32_t mask = ((1U << bits) - 1) << place * bits, exponent = (uint32_t)(127 + 23 - place * bits) << 23;
  const vf whole = (vf)((word & mask) | exponent) - terms->origins[place];
  return has_fractions ? whole - terms->fraction : whole;
}

// Each place has a sum of its own, so that none waits for the last. A block's sum is scaled once.
INLINE void multiply_strip(const ing_cpu_codes *codes, int64_t strip, ing_cpu_block a, vf *totals, int height, int bits,
                           bool has_fractions) {
  const char *words = codes->words + strip * codes->strip_words * VECTOR_BYTES;
  EACH_ROW { totals[i] = splat(0); }
  for (int64_t block = 0, left = codes->strip_words; left > 0; block++, left -= codes->block_words) {
    const block_terms terms = read_terms(codes, strip * codes->blocks + block, bits, has_fractions);
    __builtin_prefetch(codes->scales + (strip * codes->blocks + block) * LANES + FETCH_AHEAD / 16);
    vf sums[HEIGHT][MOST_PLACES] = {{{0}}};
    for (int64_t count = smaller(left, codes->block_words); count > 0; count--, words += VECTOR_BYTES) {
      __builtin_prefetch(words + FETCH_AHEAD);
      const vu word = (vu)load(words);
      UNROLL for (int half = 0; half < 2; half++) {
        UNROLL for (int place = 0; place < 16 / bits; place++, a.data += 4) {
          const vf weight = decode(word >> 16 * half, &terms, place, bits, has_fractions);
          const int sum = bits == 4 ? place : 2 * half + place;
          EACH_ROW { sums[i][sum] = fused(load_splat(a.data + i * a.pitch), weight, sums[i][sum]); }
        }
      }
    }
    EACH_ROW { totals[i] = fused((sums[i][0] + sums[i][1]) + (sums[i][2] + sums[i][3]), terms.scale, totals[i]); }
  }
}

INLINE void multiply_rows(const ing_cpu_coded_gemm *gemm, int64_t row, int64_t col, int height, int bits,
                          bool has_fractions) {
  vf totals[HEIGHT];
  multiply_strip(gemm->codes, (gemm->col + col) / LANES,
                 (ing_cpu_block){gemm->a.data + row * gemm->a.pitch, gemm->a.pitch}, totals, height, bits,
                 has_fractions);
  finish(&gemm->out, totals, height, height, row, col, smaller(gemm->cols - col, LANES));
}

INLINE void multiply(const ing_cpu_coded_gemm *gemm, int bits, bool has_fractions) {
  for (int64_t col = 0; col < gemm->cols; col += LANES) {
    int64_t row = 0;
    for (; row + HEIGHT <= gemm->rows; row += HEIGHT) {
      multiply_rows(gemm, row, col, HEIGHT, bits, has_fractions);
    }
    for (; HEIGHT > 2 && row + 2 <= gemm->rows; row += 2) {
      multiply_rows(gemm, row, col, 2, bits, has_fractions);
    }
    if (row < gemm->rows) {
      multiply_rows(gemm, row, col, 1, bits, has_fractions);
    }
  }
}

INLINE void expand(const ing_cpu_codes *codes, int64_t col, int64_t first, int64_t end, ing_cpu_block to, int bits,
                   bool has_fractions) {
  const int64_t strip = col / LANES;
  const char *words = codes->words + strip * codes->strip_words * VECTOR_BYTES;
  for (int64_t at = first / (32 / bits), last = (end - 1) / (32 / bits), block = at / codes->block_words; at <= last;
       block++) {
    const block_terms terms = read_terms(codes, strip * codes->blocks + block, bits, has_fractions);
    for (; at <= last && at < (block + 1) * codes->block_words; at++) {
      const vu word = (vu)load(words + at * VECTOR_BYTES);
      __builtin_prefetch(words + at * VECTOR_BYTES + FETCH_AHEAD, 0, 2);
      UNROLL for (int half = 0; half < 2; half++) {
        UNROLL for (int place = 0; place < 16 / bits; place++, to.data += to.pitch) {
          store(to.data, decode(word >> 16 * half, &terms, place, bits, has_fractions) * terms.scale);
        }
      }
    }
  }
}

#define FOR_KIND(codes, function, ...)                                                     \
  if ((codes)->bits == 4) {                                                                \
    (codes)->fractions ? function(__VA_ARGS__, 4, true) : function(__VA_ARGS__, 4, false); \
  } else {                                                                                 \
    (codes)->fractions ? function(__VA_ARGS__, 8, true) : function(__VA_ARGS__, 8, false); \
  }

void KERNEL(coded_gemm)(const ing_cpu_coded_gemm *gemm) { FOR_KIND(gemm->codes, multiply, gemm) }

void KERNEL(expand_codes)(const ing_cpu_codes *codes, int64_t col, int64_t first, int64_t end, ing_cpu_block to) {
  FOR_KIND(codes, expand, codes, col, first, end, to)
}
