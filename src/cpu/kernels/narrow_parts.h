// What the kernel files for narrow operands offer one another, and the instructions that multiply such operands.
//
// Instructions that a processor may lack are written in assembly, so the compiler puts none in any other kernel.
#pragma once

#include "cpu/kernels/parts.h"
#include "cpu/narrow.h"

const ing_cpu_multiplier *KERNEL(find_byte_multiplier)(unsigned extensions, ing_dtype stored);
const ing_cpu_multiplier *KERNEL(find_halves_multiplier)(unsigned extensions);
const ing_cpu_multiplier *KERNEL(find_bf16_multiplier)(unsigned extensions);
const ing_cpu_byte_slider *KERNEL(find_slider)(unsigned extensions);
ing_cpu_byte_winograd KERNEL(find_byte_winograd)(ing_dtype stored);
const ing_cpu_byte_pairs *KERNEL(find_byte_pairs)(unsigned extensions);
void KERNEL(pool_bytes)(const ing_cpu_byte_slide *given, bool is_signed);
void KERNEL(code_softmax)(const ing_cpu_row_coding *given, ing_cpu_block to, ing_cpu_block scores, ing_cpu_block spare,
                          int64_t rows, int64_t cols);
ing_cpu_digit_kernels KERNEL(find_digit_kernels)(unsigned extensions);
void KERNEL(coded_gemm)(const ing_cpu_coded_gemm *gemm);
void KERNEL(expand_codes)(const ing_cpu_codes *codes, int64_t col, int64_t first, int64_t end, ing_cpu_block to);
ing_cpu_look_up *KERNEL(find_look_up)(unsigned extensions);
ing_cpu_gemm_kernel KERNEL(amx_byte_gemm), KERNEL(amx_bf16_gemm);
void KERNEL(join_segments)(const ing_cpu_gemm *from, ing_cpu_block to);
void KERNEL(requantize)(const ing_cpu_requantizing *job, ing_cpu_block sums, int64_t rows, int64_t cols);
// Its two halves. The first starts at the job's row `row`, and takes `offsets` in place of the job's own.
void KERNEL(requantize_rows)(const ing_cpu_requantizing *job, const int32_t *offsets, ing_cpu_block sums, int64_t row,
                             int64_t rows, int64_t cols);
void KERNEL(look_up_codes)(const ing_cpu_requantizing *job, int64_t rows, int64_t cols);

// Runs a statement with the constant `vectors` set to how many some columns of a panel take.
#define VECTORS_CASE(count, statement)                                     \
  {                                                                        \
    const int vectors = (count) < PANEL_VECTORS ? (count) : PANEL_VECTORS; \
    statement;                                                             \
  }
#define WITH_VECTORS(cols, statement)             \
  if ((cols) > (PANEL_VECTORS - 1) * LANES)       \
    VECTORS_CASE(PANEL_VECTORS, statement)        \
  else if (PANEL_VECTORS == 2 || (cols) <= LANES) \
    VECTORS_CASE(1, statement)                    \
  else if ((cols) <= 2 * LANES)                   \
    VECTORS_CASE(2, statement)                    \
  else                                            \
    VECTORS_CASE(3, statement)

typedef int16_t vi16 __attribute__((vector_size(LANES * 4)));

// Arm multiplies signed bytes by signed ones, and x86 unsigned by signed.
#ifdef __aarch64__
#define DOT_ROWS ING_I8
#define FLIP_OFFSET (-128)  // what makes the other kind of byte into those
#else
#define DOT_ROWS ING_U8
#define FLIP_OFFSET 128
#endif
#if LANES > 4 || defined(__aarch64__)
#define CAN_DOT 1
#else
#define CAN_DOT 0
#endif

#if CAN_DOT
// Adds four products of bytes to each lane. It needs ING_CPU_DOT.
INLINE vf dot_bytes(vf x, vf weights, vf sum) {
#if LANES == 16
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
#elif LANES == 8
  __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(weights));
#else
  __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(weights));
#endif
  return sum;
}
#endif

// Adds two products of 16-bit integers to each lane. Except on x86, each product must fit 16 bits.
INLINE vf dot_halves(vf x, vf weights, vf sum) {
#if LANES > 4
  vf products;  // left to itself, the compiler regroups the additions and runs out of registers
  __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=v"(products) : "v"(x), "v"(weights));
  return sum;
#elif defined(__x86_64__)
  __asm__("pmaddwd %2, %1\n\tpaddd %1, %0" : "+x"(sum), "+x"(x) : "x"(weights));
  return sum;
#elif defined(__aarch64__)
  return (vf)vpadalq_s16((int32x4_t)sum, vmulq_s16((int16x8_t)x, (int16x8_t)weights));
#else
  const vu products = (vu)((vi16)x * (vi16)weights);
  return (vf)((vu)sum + (vu)((vi)(products << 16) >> 16) + (vu)((vi)products >> 16));
#endif
}

#if LANES > 4
// Likewise, in one instruction. It needs ING_CPU_DOT.
INLINE vf dot_halves_at_once(vf x, vf weights, vf sum) {
#if LANES == 16
  __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
#else
  __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(weights));
#endif
  return sum;
}
#endif

// Half a vector of bytes, widened to 16 bits.
INLINE vf load_halves(const char *from, bool is_signed) {
#if LANES == 16
  const __m256i bytes = _mm256_loadu_si256((const __m256i *)from);
  return (vf)(is_signed ? _mm512_cvtepi8_epi16(bytes) : _mm512_cvtepu8_epi16(bytes));
#elif LANES == 8
  const __m128i bytes = _mm_loadu_si128((const __m128i *)from);
  return (vf)(is_signed ? _mm256_cvtepi8_epi16(bytes) : _mm256_cvtepu8_epi16(bytes));
#elif defined(__x86_64__)
  const __m128i bytes = _mm_loadl_epi64((const __m128i *)from), twice = _mm_unpacklo_epi8(bytes, bytes);
  return (vf)(is_signed ? _mm_srai_epi16(twice, 8) : _mm_srli_epi16(twice, 8));
#else
  typedef uint8_t unsigned_bytes __attribute__((vector_size(LANES * 2)));
  typedef int8_t signed_bytes __attribute__((vector_size(LANES * 2)));
  unsigned_bytes bytes;
  memcpy(&bytes, from, sizeof bytes);
  return (vf)(is_signed ? __builtin_convertvector((signed_bytes)bytes, vi16) : __builtin_convertvector(bytes, vi16));
#endif
}

// Stores the first `count` of some whole numbers in 16 bits each.
INLINE void store_halves(char *to, vf x, int64_t count) {
#if LANES == 16
  _mm256_mask_storeu_epi16(to, (__mmask16)_bzhi_u32(0xffff, (unsigned)count),
                           _mm512_cvtepi32_epi16(_mm512_cvttps_epi32(x)));
#else
  typedef int16_t half_vector __attribute__((vector_size(LANES * 2)));
  const half_vector halves = __builtin_convertvector(__builtin_convertvector(x, vi), half_vector);
  count == LANES ? memcpy(to, &halves, sizeof halves) : memcpy(to, &halves, (size_t)count * 2);
#endif
}

// These touch only the first `count` bytes in memory, where 0 < count <= VECTOR_BYTES. The others are loaded as 0.
INLINE vf load_run(const char *from, int64_t count) {
#if LANES == 16
  return (vf)_mm512_maskz_loadu_epi8(_bzhi_u64(UINT64_MAX, (unsigned)count), from);
#else
  if (count % 4 == 0) {
    return load_part(from, count / 4);
  }
  vf x = {0};
  memcpy(&x, from, (size_t)count);
  return x;
#endif
}

INLINE void store_run(char *to, vf x, int64_t count) {
#if LANES == 16
  _mm512_mask_storeu_epi8(to, _bzhi_u64(UINT64_MAX, (unsigned)count), (__m512i)x);
#else
  if (count == VECTOR_BYTES) {
    store(to, x);
  } else if (count == 16) {
    memcpy(to, &x, 16);
  } else if (count == 8) {
    memcpy(to, &x, 8);
  } else {
    const vf copy = x;  // so that `x` itself can stay in a register
    memcpy(to, &copy, (size_t)count);
  }
#endif
}
