// The type that tensor cores multiply, and how tiles of it lie in shared memory.
//
// The includer defines one of OPERAND_F16, OPERAND_BF16, OPERAND_TF32, OPERAND_F32, OPERAND_E4M3, OPERAND_I8 and
// OPERAND_U8 (an unsigned a, with a signed b). A tile is rows of 32, 64 or 128 bytes along k, in chunks of 16 bytes
// that are swizzled as TMA and wgmma do it. One multiply takes 32 bytes of k.
#pragma once

#include "ptx.cuh"

#if defined(OPERAND_I8) || defined(OPERAND_U8)
#define INTEGER_OPERANDS
using Sum = int;
constexpr int OPERAND_BYTES = 1;
#elif defined(OPERAND_E4M3)
using Sum = float;
constexpr int OPERAND_BYTES = 1;
#elif defined(OPERAND_F16) || defined(OPERAND_BF16)
using Sum = float;
constexpr int OPERAND_BYTES = 2;
#else
using Sum = float;
constexpr int OPERAND_BYTES = 4;
#endif
constexpr int CHUNK_ELEMENTS = 16 / OPERAND_BYTES;

template <int BYTES>
ING_DEVICE unsigned swizzled(unsigned row, unsigned chunk) {
  const unsigned offset = row * BYTES + chunk * 16;
  return offset ^ (offset >> 7 & (BYTES / 16 - 1)) << 4;
}

// A register's worth of operands, rounded to nearest, from the first one or two values. A product of bytes hands on
// float16.
ING_DEVICE unsigned pack_word(const float *values) {
  unsigned word;
#if defined(OPERAND_F16) || defined(OPERAND_E4M3) || defined(INTEGER_OPERANDS)
  word = ing_pack_f16(values[0], values[1]);
#elif defined(OPERAND_BF16)
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(values[1]), "f"(values[0]));
#elif defined(OPERAND_TF32)
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(values[0]));
#else
  word = __float_as_uint(values[0]);
#endif
  return word;
}

ING_DEVICE uint4 pack_chunk(const float (&values)[CHUNK_ELEMENTS]) {
  constexpr int STEP = CHUNK_ELEMENTS / 4;
  return make_uint4(pack_word(values), pack_word(values + STEP), pack_word(values + 2 * STEP),
                    pack_word(values + 3 * STEP));
}

template <class T>
ING_DEVICE uint4 bits_of_four(const T *values) {
  return make_uint4(ing_bit_cast<unsigned>(values[0]), ing_bit_cast<unsigned>(values[1]),
                    ing_bit_cast<unsigned>(values[2]), ing_bit_cast<unsigned>(values[3]));
}

ING_DEVICE void unpack_chunk(uint4 chunk, float *values) {
  const unsigned words[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
  for (int i = 0; i < CHUNK_ELEMENTS; i++) {
#if defined(OPERAND_F16)
    values[i] = ing_unpack_f16(words[i / 2], i % 2);
#elif defined(OPERAND_BF16)
    values[i] = ing_load_bf16((unsigned short)(words[i / 2] >> i % 2 * 16));
#else
    values[i] = __uint_as_float(words[i]);
#endif
  }
}

// Whether packing would make a finite value infinite.
template <int N>
ING_DEVICE bool chunk_overflows(const float (&values)[N]) {
#ifdef OPERAND_F16
  return ing_overflows<Type_f16>(values, N);
#else
  return false;
#endif
}

// Rounds operands that were copied from memory as FP32: the tensor cores would truncate them, and that bias adds up.
ING_DEVICE void round_copied(unsigned (&words)[4]) {
#ifdef OPERAND_TF32
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const float value = __uint_as_float(words[i]);
    words[i] = pack_word(&value);
  }
#endif
}

// sums[0..3] += a (16 rows) times b (8 columns), over 32 bytes of k.
#ifdef INTEGER_OPERANDS
#ifdef OPERAND_I8
#define INTEGER_TYPES ".s32.s8.s8.s32"
#else
#define INTEGER_TYPES ".s32.u8.s8.s32"
#endif
ING_DEVICE void multiply_16x8(int *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col" INTEGER_TYPES
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
  for (int i = 0; i < 4; i++) {
    asm("mma.sync.aligned.m8n8k16.row.col" INTEGER_TYPES " {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])
        : "r"(a[i]), "r"(i / 2 ? b1 : b0));
  }
#endif
}
#elif defined(OPERAND_E4M3)
// In float16, which holds every value. Both operands take the depths in the same order, so that order is no matter.
ING_DEVICE void multiply_16x8(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const unsigned upper = a[2 * half], lower = a[2 * half + 1], b = half ? b1 : b0;
    const unsigned wide[4] = {ing_widen_f8(upper), ing_widen_f8(lower), ing_widen_f8(upper >> 16),
                              ing_widen_f8(lower >> 16)};
    ing_multiply_16(*reinterpret_cast<float(*)[4]>(sums), wide, ing_widen_f8(b), ing_widen_f8(b >> 16));
  }
}
#elif !defined(OPERAND_F32)
ING_DEVICE void multiply_16x8(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm(
#if defined(OPERAND_F16)
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#elif defined(OPERAND_BF16)
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
#else
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
#endif
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
  for (int half = 0; half < 2; half++) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
  }
#endif
}
#endif
