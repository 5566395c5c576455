// Products of a few rows of floats and 4-bit codes, by instructions that multiply bytes.
//
// Decoding each weight to a float takes longer than fetching it. So each group of a row's values is instead scaled to
// integers of 24 bits, and split into three signed digits, which multiply the codes exactly.
#include "cpu/kernels/requantize.h"

#define DEPTH ING_CPU_DIGIT_GROUP
#define WORDS (DEPTH / 8)
#define DIGITS 3
#define LARGEST_INTEGER 8.3e6F  // three signed digits reach 8,355,711
#define DIGIT_SIGNS 0x808080
#define FETCH_AHEAD 4096
#define EACH_DIGIT UNROLL for (int digit = 0; digit < DIGITS; digit++)

#if CAN_DOT
// A wild value would swamp the rest of its group, and a tiny one overflow the factor.
static bool split_group(const char *from, ing_cpu_digits *to) {
  vf x[DEPTH / LANES], largest = splat(0), total = splat(0);
  UNROLL for (int i = 0; i < DEPTH / LANES; i++) {
    x[i] = load(from + i * VECTOR_BYTES);
    largest = maximum(largest, magnitude(x[i]));
    total += x[i];
  }
  const float peak = fold_lanes(largest, maximum), factor = peak > 0 ? LARGEST_INTEGER / peak : 0;
  if (!(peak * peak <= ING_CPU_WILD_SQUARE) || (peak > 0 && peak < 0x1p-100F)) {
    return false;
  }
  uint8_t bytes[DEPTH][4];
  UNROLL for (int i = 0; i < DEPTH / LANES; i++) {
    const vi whole = __builtin_convertvector(round_to_even(x[i] * factor), vi);
    store(bytes[i * LANES], (vf)((whole + DIGIT_SIGNS) ^ DIGIT_SIGNS));
  }
  UNROLL for (int k = 0; k < DEPTH; k++) {
    EACH_DIGIT { to->digits[k / 8][k % 2][digit][k % 8 / 2] = bytes[k][digit]; }
  }
  to->unit = peak / LARGEST_INTEGER;
  to->total = fold_lanes(total, add);
  return true;
}

static bool split_row(const char *row, int64_t groups, ing_cpu_digits *to) {
  bool is_tame = true;
  for (int64_t group = 0; is_tame && group < groups; group++) {
    is_tame = split_group(row + group * DEPTH * 4, to + group);
  }
  return is_tame;
}

#if LANES > 4
// Without ING_CPU_DOT, a group's sums stay in 16 bits, which codes this small cannot saturate.
INLINE vf add_pairs(vf codes, vf digits, vf sum) {
  vf products;
  __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(sum), "=v"(products) : "v"(codes), "v"(digits));
  return sum;
}
#endif

// The sum of the products of a group's values and codes.
INLINE vf multiply_group(const char *words, const ing_cpu_digits *x, vf (*dot)(vf, vf, vf)) {
  vf sums[DIGITS] = {{0}};
  UNROLL for (int word = 0; word < WORDS; word++) {
    __builtin_prefetch(words + word * VECTOR_BYTES + FETCH_AHEAD);
    UNROLL for (int odd = 0; odd < 2; odd++) {
      const vf codes = (vf)((vu)load(words + word * VECTOR_BYTES) >> 4 * odd & 0x0f0f0f0f);
      EACH_DIGIT { sums[digit] = dot(codes, load_splat(x->digits[word][odd][digit]), sums[digit]); }
    }
  }
  EACH_DIGIT {
    sums[digit] = to_floats(dot == dot_bytes ? sums[digit] : dot_halves(sums[digit], (vf)((vi16){0} + 1), splat(0)));
  }
  return fused(fused(sums[2], splat(256), sums[1]), splat(256), sums[0]) * x->unit;
}

INLINE vf multiply_strip(const ing_cpu_codes *codes, int64_t strip, const ing_cpu_digits *x, vf (*dot)(vf, vf, vf)) {
  const char *words = codes->words + strip * codes->strip_words * VECTOR_BYTES;
  vf total = splat(0);
  for (int64_t at = strip * codes->blocks * LANES, left = codes->strip_words; left > 0;
       at += LANES, left -= codes->block_words) {
    __builtin_prefetch(codes->scales + at + FETCH_AHEAD / 16);
    const vf scale = load(codes->scales + at);
    vf zero = to_floats(load_bytes(codes->zeros + at, LANES, false));
    if (codes->fractions) {
      zero += load(codes->fractions + at);
    }
    for (int64_t count = smaller(left, codes->block_words); count > 0;
         count -= WORDS, words += WORDS * VECTOR_BYTES, x++) {
      total = fused(fused(zero, splat(-x->total), multiply_group(words, x, dot)), scale, total);
    }
  }
  return total;
}

INLINE void multiply(const ing_cpu_coded_gemm *gemm, vf (*dot)(vf, vf, vf)) {
  const ing_cpu_codes codes = *gemm->codes;
  for (int64_t col = 0; col < gemm->cols; col += LANES) {
    for (int64_t row = 0; row < gemm->rows; row++) {
      vf total = multiply_strip(&codes, (gemm->col + col) / LANES,
                                (const ing_cpu_digits *)(gemm->a.data + row * gemm->a.pitch), dot);
      finish(&gemm->out, &total, 1, 1, row, col, smaller(gemm->cols - col, LANES));
    }
  }
}

static void multiply_by_dots(const ing_cpu_coded_gemm *gemm) { multiply(gemm, dot_bytes); }
#endif
#if LANES > 4
static void multiply_by_pairs(const ing_cpu_coded_gemm *gemm) { multiply(gemm, add_pairs); }
#endif

ing_cpu_digit_kernels KERNEL(find_digit_kernels)(unsigned extensions) {
#if CAN_DOT
  if (extensions & ING_CPU_DOT) {
    return (ing_cpu_digit_kernels){split_row, multiply_by_dots};
  }
#endif
  (void)extensions;
#if LANES > 4
  return (ing_cpu_digit_kernels){split_row, multiply_by_pairs};
#else
  return (ing_cpu_digit_kernels){0};
#endif
}
