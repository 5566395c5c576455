// Vectors of 32-bit lanes, as wide as the instruction set that this file is being compiled for.
//
// Arithmetic is written with the compiler's vector operators. Only what those cannot say is here.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#define REGISTERS 32
#elif defined(__AVX2__)
#define LANES 8
#define REGISTERS 16
#elif defined(__aarch64__)
#define LANES 4
#define REGISTERS 32
#else
#define LANES 4
#define REGISTERS 16
#endif

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define VECTOR_BYTES ((int64_t)LANES * 4)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

typedef float vf __attribute__((vector_size(LANES * 4)));
typedef int32_t vi __attribute__((vector_size(LANES * 4)));
typedef uint32_t vu __attribute__((vector_size(LANES * 4)));

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// Keeps every bit, so it also serves for integers.
INLINE vf splat(float x) {
#if LANES == 16
  return _mm512_set1_ps(x);
#elif LANES == 8
  return _mm256_set1_ps(x);
#else
  return (vf){x, x, x, x};
#endif
}

INLINE vf load(const void *from) {
  vf x;
  memcpy(&x, from, sizeof x);
  return x;
}

INLINE vf load_splat(const void *from) {
  float x;
  memcpy(&x, from, sizeof x);
  return splat(x);
}

INLINE void store(void *to, vf x) { memcpy(to, &x, sizeof x); }

// Masks come from comparisons.
INLINE vf blend(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }

INLINE vi lane_numbers(void) {
  static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (vi)load(numbers);
}

INLINE vi first_lanes(int64_t count) { return lane_numbers() < (int32_t)count; }

// Lane i of the result is lane places[i] of x.
INLINE vf permute(vf x, vi places) {
#if LANES == 16
  return _mm512_permutexvar_ps((__m512i)places, x);
#elif LANES == 8
  return _mm256_permutevar8x32_ps(x, (__m256i)places);
#else
  return (vf){x[places[0]], x[places[1]], x[places[2]], x[places[3]]};
#endif
}

// Bit i is set where lane i of the mask is.
INLINE unsigned lane_bits(vi mask) {
#if LANES == 16
  return _mm512_movepi32_mask((__m512i)mask);
#elif LANES == 8
  return (unsigned)_mm256_movemask_ps((vf)mask);
#else
  const vi bits = mask & (vi){1, 2, 4, 8};
  return (unsigned)(bits[0] | bits[1] | bits[2] | bits[3]);
#endif
}

// These touch only the first `count` lanes in memory, where 0 <= count <= LANES. The other lanes are loaded as 0.
INLINE vf load_part(const void *from, int64_t count) {
#if LANES == 16
  return _mm512_maskz_loadu_ps((__mmask16)_bzhi_u32(0xffff, (unsigned)count), from);
#elif LANES == 8
  return count == LANES ? load(from) : (vf)_mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
  if (count == LANES) {
    return load(from);
  }
  typedef float unaligned __attribute__((aligned(1)));  // as weights are, where they lie in a model's file
  const unaligned *x = from;
  return (vf){count > 0 ? x[0] : 0, count > 1 ? x[1] : 0, count > 2 ? x[2] : 0, 0};
#endif
}

INLINE void store_part(void *to, vf x, int64_t count) {
#if LANES == 16
  _mm512_mask_storeu_ps(to, (__mmask16)_bzhi_u32(0xffff, (unsigned)count), x);
#else
  if (count == LANES) {
    store(to, x);
    return;
  }
#if LANES == 8
  _mm256_maskstore_ps(to, (__m256i)first_lanes(count), x);
#else
  memcpy(to, &x, (size_t)count * 4);
#endif
#endif
}

// Likewise for bytes, which are integer lanes in the vector.
typedef uint8_t vu8 __attribute__((vector_size(LANES)));
typedef int8_t vi8 __attribute__((vector_size(LANES)));

INLINE vf load_bytes(const char *from, int64_t count, bool is_signed) {
#if LANES == 16
  const __m128i bytes = _mm_maskz_loadu_epi8((__mmask16)_bzhi_u32(0xffff, (unsigned)count), from);
  return (vf)(is_signed ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
#else
#if LANES == 8
  if (count == LANES) {
    const __m128i eight = _mm_loadl_epi64((const __m128i *)from);
    return (vf)(is_signed ? _mm256_cvtepi8_epi32(eight) : _mm256_cvtepu8_epi32(eight));
  }
#endif
  vu8 bytes = {0};
  if (count == LANES) {
    memcpy(&bytes, from, LANES);
  }
  for (int64_t i = 0; count < LANES && i < count; i++) {
    bytes[i] = (uint8_t)from[i];
  }
  return (vf)(is_signed ? __builtin_convertvector((vi8)bytes, vi) : __builtin_convertvector(bytes, vi));
#endif
}

INLINE void store_bytes(char *to, vf x, int64_t count) {
#if LANES == 16
  _mm_mask_storeu_epi8(to, (__mmask16)_bzhi_u32(0xffff, (unsigned)count), _mm512_cvtepi32_epi8((__m512i)x));
#else
#if LANES == 8
  const __m256i low = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
  const vu8 bytes =
      (vu8)_mm_cvtsi128_si64(_mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
#else
  const vu8 bytes = __builtin_convertvector((vu)x, vu8);
#endif
  if (count == LANES) {
    memcpy(to, &bytes, LANES);
  }
  for (int64_t i = 0; count < LANES && i < count; i++) {
    to[i] = (char)bytes[i];
  }
#endif
}

// To and from ING_F16, where the processor has instructions for it.
#if LANES == 16
typedef __m256i vh;
INLINE vh to_halves(vf x) { return _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE vf from_halves(vh x) { return _mm512_cvtph_ps(x); }
#elif LANES == 8
typedef __m128i vh;
INLINE vh to_halves(vf x) { return _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE vf from_halves(vh x) { return _mm256_cvtph_ps(x); }
#endif

// a * b + c
INLINE vf fused(vf a, vf b, vf c) {
#if LANES == 16
  return _mm512_fmadd_ps(a, b, c);
#elif LANES == 8
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return (vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
  return a * b + c;
#endif
}

// Both keep a NaN in x; the bound must not be one.
INLINE vf at_least(vf x, vf bound) {
#if LANES == 16
  return _mm512_max_ps(bound, x);
#elif LANES == 8
  return _mm256_max_ps(bound, x);
#elif defined(__x86_64__)
  return _mm_max_ps(bound, x);
#else
  return blend(bound > x, bound, x);
#endif
}

INLINE vf at_most(vf x, vf bound) {
#if LANES == 16
  return _mm512_min_ps(bound, x);
#elif LANES == 8
  return _mm256_min_ps(bound, x);
#elif defined(__x86_64__)
  return _mm_min_ps(bound, x);
#else
  return blend(bound < x, bound, x);
#endif
}

// NaN in, NaN out.
INLINE vf maximum(vf a, vf b) {
#if LANES == 16
  return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#else
  return blend(a == a, at_least(b, a), a);  // NOLINT(misc-redundant-expression): false for NaN
#endif
}

INLINE vf minimum(vf a, vf b) {
#if LANES == 16
  return _mm512_mask_min_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#else
  return blend(a == a, at_most(b, a), a);   // NOLINT(misc-redundant-expression): false for NaN
#endif
}

INLINE vf magnitude(vf x) { return (vf)((vi)x & INT32_MAX); }
INLINE vf with_sign_of(vf positive, vf x) { return (vf)((vi)positive | ((vi)x & INT32_MIN)); }

INLINE vf square_root(vf x) {
#if LANES == 16
  return _mm512_sqrt_ps(x);
#elif LANES == 8
  return _mm256_sqrt_ps(x);
#else
  return (vf){__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])};
#endif
}

INLINE vf round_to_even(vf x) {
#if LANES == 16
  return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif LANES == 8
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
  const vf size = magnitude(x);
  return blend(size < 0x1p23F, with_sign_of((size + 0x1p23F) - 0x1p23F, x), x);
#endif
}

// x * 2^n, for a whole n in -250..250.
INLINE vf times_power_of_two(vf x, vf n) {
#if LANES == 16
  return _mm512_scalef_ps(x, n);
#else
  const vi whole = __builtin_convertvector(n, vi);
  const vi half = whole >> 1;
  return x * (vf)(((vu)half + 127) << 23) * (vf)(((vu)whole - (vu)half + 127) << 23);
#endif
}

// Interleaves the low or the high halves of two vectors.
#if LANES == 16
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#elif LANES == 8
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#else
#define ZIP_LOW 0, 4, 1, 5
#endif
#ifdef __clang__
#if LANES == 16
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif LANES == 8
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#else
#define ZIP_HIGH 2, 6, 3, 7
#endif
INLINE vf zip_low(vf a, vf b) { return __builtin_shufflevector(a, b, ZIP_LOW); }
INLINE vf zip_high(vf a, vf b) { return __builtin_shufflevector(a, b, ZIP_HIGH); }
#else
INLINE vf zip_low(vf a, vf b) { return __builtin_shuffle(a, b, (vi){ZIP_LOW}); }
INLINE vf zip_high(vf a, vf b) { return __builtin_shuffle(a, b, (vi){ZIP_LOW} + LANES / 2); }
#endif

INLINE void transpose(vf rows[LANES]) {
  UNROLL for (int round = 1; round < LANES; round *= 2) {
    vf zipped[LANES];
    UNROLL for (int i = 0; i < LANES / 2; i++) {
      zipped[2 * i] = zip_low(rows[i], rows[i + LANES / 2]);
      zipped[2 * i + 1] = zip_high(rows[i], rows[i + LANES / 2]);
    }
    UNROLL for (int i = 0; i < LANES; i++) { rows[i] = zipped[i]; }
  }
}

INLINE vf add(vf a, vf b) { return a + b; }

// Combines the lanes of x, as a tree.
INLINE float fold_lanes(vf x, vf (*combine)(vf, vf)) {
  UNROLL for (int round = 1; round < LANES; round *= 2) { x = combine(zip_low(x, x), zip_high(x, x)); }
  return x[0];
}
