// What each scalar operation and conversion means. The host compiler and NVRTC both read this file, the latter with
// no other header. S is a dtype's suffix (ing_dtype_suffix), and C is that of a compute type: f32 f64 i32 i64 u64.
//
//   ing_C                   the compute type itself
//   ing_<operation>_C(...)  an entry of ING_SCALAR_OPS, for each type in its domain; tests return ing_i32
//   ing_storage_S           the type of an element in memory
//   ing_load_S(bits)        an element, in its compute type
//   ing_store_S(value)      the reverse: rounds or wraps a value of S's compute type
//   ing_cast_S_C(value)     ING_X_CAST from C to S; the result is in S's compute type
#ifndef ING_SCALAR_H
#define ING_SCALAR_H

#ifdef __CUDACC__
#define ING_SCALAR __device__ __forceinline__
typedef long long ing_i64;
typedef unsigned long long ing_u64;
#else
#include <math.h>
#include <stdint.h>
#define ING_SCALAR static inline
typedef int64_t ing_i64;
typedef uint64_t ing_u64;
#endif
typedef float ing_f32;
typedef double ing_f64;
typedef int ing_i32;

#ifdef __CUDACC__
ING_SCALAR unsigned ing_f32_bits(float x) { return __float_as_uint(x); }
ING_SCALAR float ing_f32_from_bits(unsigned bits) { return __uint_as_float(bits); }
ING_SCALAR ing_u64 ing_f64_bits(double x) { return (ing_u64)__double_as_longlong(x); }
ING_SCALAR double ing_f64_from_bits(ing_u64 bits) { return __longlong_as_double((ing_i64)bits); }
#else
typedef union ing_f32_pun {
  float value;
  unsigned bits;
} ing_f32_pun;
typedef union ing_f64_pun {
  double value;
  ing_u64 bits;
} ing_f64_pun;
ING_SCALAR unsigned ing_f32_bits(float x) { return (ing_f32_pun){.value = x}.bits; }
ING_SCALAR float ing_f32_from_bits(unsigned bits) { return (ing_f32_pun){.bits = bits}.value; }
ING_SCALAR ing_u64 ing_f64_bits(double x) { return (ing_f64_pun){.value = x}.bits; }
ING_SCALAR double ing_f64_from_bits(ing_u64 bits) { return (ing_f64_pun){.bits = bits}.value; }
#endif

#define ING_F32_INFINITY_BITS 0x7f800000U
#define ING_F8E4M3_LARGEST 448.0F
#define ING_F32_NAN_BITS 0x7fc00000U

// Operations.

#define ING_UNARY(name, C, result) \
  ING_SCALAR ing_##C ing_##name##_##C(ing_##C x) { return (ing_##C)(result); }
#define ING_BINARY(name, C, result) \
  ING_SCALAR ing_##C ing_##name##_##C(ing_##C a, ing_##C b) { return (ing_##C)(result); }
#define ING_TESTS(C)                                                     \
  ING_SCALAR ing_i32 ing_eq_##C(ing_##C a, ing_##C b) { return a == b; } \
  ING_SCALAR ing_i32 ing_lt_##C(ing_##C a, ing_##C b) { return a < b; }  \
  ING_SCALAR ing_i32 ing_le_##C(ing_##C a, ing_##C b) { return a <= b; }

// clang-format off
// F is the suffix of the C library's functions and of literals.
#define ING_FLOAT_OPS(C, F)                                                                                    \
  ING_UNARY(neg, C, -x)             ING_UNARY(abs, C, fabs##F(x))     ING_UNARY(floor, C, floor##F(x))         \
  ING_UNARY(ceil, C, ceil##F(x))    ING_UNARY(round, C, rint##F(x))   ING_UNARY(sqrt, C, sqrt##F(x))           \
  ING_UNARY(exp, C, exp##F(x))      ING_UNARY(expm1, C, expm1##F(x))  ING_UNARY(log, C, log##F(x))             \
  ING_UNARY(log1p, C, log1p##F(x))  ING_UNARY(sin, C, sin##F(x))      ING_UNARY(cos, C, cos##F(x))             \
  ING_UNARY(tan, C, tan##F(x))      ING_UNARY(asin, C, asin##F(x))    ING_UNARY(acos, C, acos##F(x))           \
  ING_UNARY(atan, C, atan##F(x))    ING_UNARY(sinh, C, sinh##F(x))    ING_UNARY(cosh, C, cosh##F(x))           \
  ING_UNARY(tanh, C, tanh##F(x))    ING_UNARY(asinh, C, asinh##F(x))  ING_UNARY(acosh, C, acosh##F(x))         \
  ING_UNARY(atanh, C, atanh##F(x))  ING_UNARY(erf, C, erf##F(x))                                               \
  ING_UNARY(sigmoid, C, 1 / (1 + exp##F(-x)))                                                                  \
  ING_UNARY(silu, C, x / (1 + exp##F(-x)))                                                                     \
  ING_UNARY(gelu, C, x * (ing_##C)0.5 * (1 + erf##F(x * (ing_##C)0.70710678118654752440)))                     \
  ING_BINARY(add, C, a + b)         ING_BINARY(sub, C, a - b)         ING_BINARY(mul, C, a * b)                \
  ING_BINARY(div, C, a / b)         ING_BINARY(rem, C, fmod##F(a, b)) ING_BINARY(pow, C, pow##F(a, b))         \
  ING_TESTS(C)

// U is the unsigned type of the same width, in which arithmetic wraps. Shifts past the width shift everything out.
#define ING_INTEGER_OPS(C, U, width)                                                                           \
  ING_UNARY(neg, C, 0 - (U)x)       ING_BINARY(add, C, (U)a + (U)b)   ING_BINARY(sub, C, (U)a - (U)b)          \
  ING_BINARY(mul, C, (U)a * (U)b)   ING_BINARY(min, C, a < b ? a : b) ING_BINARY(max, C, a > b ? a : b)        \
  ING_BINARY(and, C, a & b)         ING_BINARY(or, C, a | b)          ING_BINARY(xor, C, a ^ b)                \
  ING_BINARY(shl, C, (U)b < (width) ? (U)a << b : 0)                                                           \
  ING_BINARY(shr, C, (U)b < (width) ? a >> b : a >> ((width) - 1) >> 1)                                        \
  ING_TESTS(C)

// A negative power is the quotient 1 / a^-b, rounded toward zero.
#define ING_SIGNED_OPS(C)                                                                                      \
  ING_UNARY(abs, C, x < 0 ? ing_neg_##C(x) : x)                                                                \
  ING_BINARY(div, C, b == 0 ? 0 : b == -1 ? ing_neg_##C(a) : a / b)                                            \
  ING_BINARY(rem, C, b == 0 || b == -1 ? 0 : a % b)                                                            \
  ING_BINARY(pow, C, b >= 0 || a == 1 || a == -1 ? ing_pow_u64((ing_u64)a, (ing_u64)b) : 0)
// clang-format on

ING_SCALAR ing_u64 ing_pow_u64(ing_u64 base, ing_u64 exponent) {
  ing_u64 result = 1;
  for (; exponent; exponent >>= 1, base *= base) {
    result *= exponent & 1 ? base : 1;
  }
  return result;
}

ING_FLOAT_OPS(f32, f)
ING_FLOAT_OPS(f64, )
ING_INTEGER_OPS(i32, unsigned, 32)
ING_INTEGER_OPS(i64, ing_u64, 64)
ING_INTEGER_OPS(u64, ing_u64, 64)
ING_SIGNED_OPS(i32)
ING_SIGNED_OPS(i64)
ING_UNARY(abs, u64, x)
ING_BINARY(div, u64, b == 0 ? 0 : a / b)
ING_BINARY(rem, u64, b == 0 ? 0 : a % b)

ING_BINARY(min, f64, a < b || a != a ? a : b)
ING_BINARY(max, f64, a > b || a != a ? a : b)
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
ING_SCALAR float ing_min_f32(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
ING_SCALAR float ing_max_f32(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
#else
ING_BINARY(min, f32, a < b || a != a ? a : b)
ING_BINARY(max, f32, a > b || a != a ? a : b)
#endif

// Storage.

// X(enumerator, suffix, storage type, compute suffix, lowest, highest), for the integer types but ING_BOOL.
#define ING_INTEGER_TYPES(X)                                                   \
  X(U2, u2, unsigned char, i32, 0, 3)                                          \
  X(I2, i2, unsigned char, i32, -2, 1)                                         \
  X(U4, u4, unsigned char, i32, 0, 15)                                         \
  X(I4, i4, unsigned char, i32, -8, 7)                                         \
  X(U8, u8, unsigned char, i32, 0, 255)                                        \
  X(I8, i8, signed char, i32, -128, 127)                                       \
  X(U16, u16, unsigned short, i32, 0, 65535)                                   \
  X(I16, i16, short, i32, -32768, 32767)                                       \
  X(U32, u32, unsigned, i64, 0, 4294967295LL)                                  \
  X(I32, i32, int, i32, -2147483647 - 1, 2147483647)                           \
  X(U64, u64, ing_u64, u64, 0, 18446744073709551615ULL)                        \
  X(I64, i64, ing_i64, i64, -9223372036854775807LL - 1, 9223372036854775807LL) \
  X(STRING, string, ing_i64, i64, -9223372036854775807LL - 1, 9223372036854775807LL)

// The same, with no limits, for the floating-point types narrower than ING_F32.
#define ING_NARROW_FLOAT_TYPES(X)                     \
  X(F16, f16, unsigned short, f32, 0, 0)              \
  X(BF16, bf16, unsigned short, f32, 0, 0)            \
  X(F8E4M3, f8e4m3, unsigned char, f32, 0, 0)         \
  X(F8E4M3FNUZ, f8e4m3fnuz, unsigned char, f32, 0, 0) \
  X(F8E5M2, f8e5m2, unsigned char, f32, 0, 0)         \
  X(F8E5M2FNUZ, f8e5m2fnuz, unsigned char, f32, 0, 0) \
  X(F4E2M1, f4e2m1, unsigned char, f32, 0, 0)         \
  X(F6E2M3, f6e2m3, unsigned char, f32, 0, 0)         \
  X(F6E3M2, f6e3m2, unsigned char, f32, 0, 0)         \
  X(F8E8M0, f8e8m0, unsigned char, f32, 0, 0)

// Every type.
#define ING_ALL_TYPES(X)                  \
  X(F32, f32, float, f32, 0, 0)           \
  X(F64, f64, double, f64, 0, 0)          \
  X(BOOL, bool, unsigned char, i32, 0, 1) \
  ING_NARROW_FLOAT_TYPES(X) ING_INTEGER_TYPES(X)

#define ING_STORAGE_TYPE(upper, S, storage, ...) typedef storage ing_storage_##S;
ING_ALL_TYPES(ING_STORAGE_TYPE)

#define ING_PLAIN_STORAGE(S, C)                                                   \
  ING_SCALAR ing_##C ing_load_##S(ing_storage_##S bits) { return (ing_##C)bits; } \
  ING_SCALAR ing_storage_##S ing_store_##S(ing_##C x) { return (ing_storage_##S)x; }
// `sign` is the sign bit, or 0 for an unsigned type.
#define ING_SUB_BYTE_STORAGE(S, mask, sign)                                                             \
  ING_SCALAR ing_i32 ing_load_##S(ing_storage_##S bits) { return ((bits & (mask)) ^ (sign)) - (sign); } \
  ING_SCALAR ing_storage_##S ing_store_##S(ing_i32 x) { return (ing_storage_##S)(x & (mask)); }

ING_PLAIN_STORAGE(f32, f32)
ING_PLAIN_STORAGE(f64, f64)
ING_PLAIN_STORAGE(u8, i32)
ING_PLAIN_STORAGE(i8, i32)
ING_PLAIN_STORAGE(u16, i32)
ING_PLAIN_STORAGE(i16, i32)
ING_PLAIN_STORAGE(i32, i32)
ING_PLAIN_STORAGE(u32, i64)
ING_PLAIN_STORAGE(i64, i64)
ING_PLAIN_STORAGE(u64, u64)
ING_PLAIN_STORAGE(string, i64)
ING_SUB_BYTE_STORAGE(u2, 3, 0)
ING_SUB_BYTE_STORAGE(i2, 3, 2)
ING_SUB_BYTE_STORAGE(u4, 15, 0)
ING_SUB_BYTE_STORAGE(i4, 15, 8)
ING_SCALAR ing_i32 ing_load_bool(ing_storage_bool bits) { return bits != 0; }
ING_SCALAR ing_storage_bool ing_store_bool(ing_i32 x) { return x != 0; }

// The exponent and mantissa fields of |x| in a narrow format, rounded to nearest even. The code goes on counting past
// the format's largest finite value, and infinity and NaN give codes beyond that too.
ING_SCALAR unsigned ing_encode_magnitude(float x, unsigned mantissa_bits, unsigned bias) {
  const unsigned bits = ing_f32_bits(x) & 0x7fffffffU;
  const unsigned dropped = 23 - mantissa_bits;
  if (bits < (128 - bias) << 23) {
    // Adding a number whose last place is the format's smallest step makes the adder do the rounding.
    const unsigned magic = (128 - bias + dropped) << 23;
    return ing_f32_bits(ing_f32_from_bits(bits) + ing_f32_from_bits(magic)) - magic;
  }
  return (bits - ((127 - bias) << 23) + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped;
}

ING_SCALAR float ing_decode_magnitude(unsigned code, unsigned mantissa_bits, unsigned bias) {
  if (code >> mantissa_bits == 0) {
    return (float)code * ing_f32_from_bits((128 - bias - mantissa_bits) << 23);
  }
  return ing_f32_from_bits((code << (23 - mantissa_bits)) + ((127 - bias) << 23));
}

ING_SCALAR unsigned ing_sign_bit(float x) { return ing_f32_bits(x) >> 31; }
ING_SCALAR float ing_with_sign(float magnitude, unsigned negative) {
  return ing_f32_from_bits(ing_f32_bits(magnitude) | negative << 31);
}

// Formats laid out as IEEE 754 lays them out, with five exponent bits.
ING_SCALAR float ing_decode_ieee(unsigned bits, unsigned mantissa_bits) {
  const unsigned infinity = 31U << mantissa_bits;
  const unsigned code = bits & ((32U << mantissa_bits) - 1);
  const float special = ing_f32_from_bits(code == infinity ? ING_F32_INFINITY_BITS : ING_F32_NAN_BITS);
  return ing_with_sign(code < infinity ? ing_decode_magnitude(code, mantissa_bits, 15) : special,
                       bits >> (mantissa_bits + 5));
}

ING_SCALAR unsigned ing_encode_ieee(float x, unsigned mantissa_bits) {
  const unsigned infinity = 31U << mantissa_bits;
  const unsigned code = ing_encode_magnitude(x, mantissa_bits, 15);
  const unsigned special = x != x ? infinity | 1U << (mantissa_bits - 1) : infinity;
  return ing_sign_bit(x) << (mantissa_bits + 5) | (code < infinity ? code : special);
}

// Formats with no infinity and no negative zero, whose pattern stands for NaN.
ING_SCALAR float ing_decode_fnuz(unsigned bits, unsigned mantissa_bits, unsigned bias) {
  return bits == 0x80 ? ing_f32_from_bits(ING_F32_NAN_BITS)
                      : ing_with_sign(ing_decode_magnitude(bits & 0x7f, mantissa_bits, bias), bits >> 7);
}

ING_SCALAR unsigned ing_encode_fnuz(float x, unsigned mantissa_bits, unsigned bias) {
  const unsigned code = ing_encode_magnitude(x, mantissa_bits, bias);
  if (code > 0x7f) {
    return 0x80;
  }
  return code ? ing_sign_bit(x) << 7 | code : 0;
}

#ifdef __CUDA_ARCH__
ING_SCALAR float ing_load_f16(ing_storage_f16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
ING_SCALAR ing_storage_f16 ing_store_f16(float x) {
  ing_storage_f16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#else
ING_SCALAR float ing_load_f16(ing_storage_f16 bits) { return ing_decode_ieee(bits, 10); }
ING_SCALAR ing_storage_f16 ing_store_f16(float x) { return (ing_storage_f16)ing_encode_ieee(x, 10); }
#endif

ING_SCALAR float ing_load_bf16(ing_storage_bf16 bits) { return ing_f32_from_bits((unsigned)bits << 16); }
ING_SCALAR ing_storage_bf16 ing_store_bf16(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  ing_storage_bf16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const unsigned bits = ing_f32_bits(x);
  return (ing_storage_bf16)(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
#endif
}

ING_SCALAR float ing_load_f8e5m2(ing_storage_f8e5m2 bits) { return ing_decode_ieee(bits, 2); }
ING_SCALAR ing_storage_f8e5m2 ing_store_f8e5m2(float x) { return (ing_storage_f8e5m2)ing_encode_ieee(x, 2); }
ING_SCALAR float ing_load_f8e4m3fnuz(ing_storage_f8e4m3fnuz bits) { return ing_decode_fnuz(bits, 3, 8); }
ING_SCALAR ing_storage_f8e4m3fnuz ing_store_f8e4m3fnuz(float x) { return (unsigned char)ing_encode_fnuz(x, 3, 8); }
ING_SCALAR float ing_load_f8e5m2fnuz(ing_storage_f8e5m2fnuz bits) { return ing_decode_fnuz(bits, 2, 16); }
ING_SCALAR ing_storage_f8e5m2fnuz ing_store_f8e5m2fnuz(float x) { return (unsigned char)ing_encode_fnuz(x, 2, 16); }

ING_SCALAR float ing_load_f8e4m3(ing_storage_f8e4m3 bits) {
  const unsigned code = bits & 0x7fU;
  return ing_with_sign(code == 0x7f ? ing_f32_from_bits(ING_F32_NAN_BITS) : ing_decode_magnitude(code, 3, 7),
                       (unsigned)bits >> 7);
}
ING_SCALAR ing_storage_f8e4m3 ing_store_f8e4m3(float x) {
  const unsigned code = ing_encode_magnitude(x, 3, 7);
  return (ing_storage_f8e4m3)(ing_sign_bit(x) << 7 | (code < 0x7f ? code : 0x7f));
}

// Formats with neither infinity nor NaN: large values saturate, and NaN becomes negative zero.
#define ING_FINITE_STORAGE(S, sign_at, mantissa_bits, bias)                                             \
  ING_SCALAR float ing_load_##S(ing_storage_##S bits) {                                                 \
    return ing_with_sign(ing_decode_magnitude(bits & ((1U << (sign_at)) - 1), mantissa_bits, bias),     \
                         (bits >> (sign_at)) & 1U);                                                     \
  }                                                                                                     \
  ING_SCALAR ing_storage_##S ing_store_##S(float x) {                                                   \
    const unsigned sign = 1U << (sign_at);                                                              \
    const unsigned code = ing_encode_magnitude(x, mantissa_bits, bias);                                 \
    return (ing_storage_##S)(x != x ? sign : ing_sign_bit(x) * sign | (code < sign ? code : sign - 1)); \
  }
ING_FINITE_STORAGE(f4e2m1, 3, 1, 1)
ING_FINITE_STORAGE(f6e2m3, 5, 3, 1)
ING_FINITE_STORAGE(f6e3m2, 5, 2, 3)

// A bare exponent, from 2^-127 to 2^127. The sign is dropped, and ties round up.
ING_SCALAR float ing_load_f8e8m0(ing_storage_f8e8m0 bits) {
  if (bits == 0xff) {
    return ing_f32_from_bits(ING_F32_NAN_BITS);
  }
  return ing_f32_from_bits(bits ? (unsigned)bits << 23 : 1U << 22);
}
ING_SCALAR ing_storage_f8e8m0 ing_store_f8e8m0(float x) {
  const unsigned bits = ing_f32_bits(x) & 0x7fffffffU;
  const unsigned code = bits < 3U << 21 ? 0 : (bits + (1U << 22)) >> 23;
  return (ing_storage_f8e8m0)(code < 0xff ? code : 0xff);
}

// Casts.

// Rounds so that an inexact result is odd. Rounding that again, to a narrower type, is then as good as rounding once.
ING_SCALAR float ing_round_to_odd(double x) {
  const float nearest = (float)x;
  if ((double)nearest == x || x != x) {
    return nearest;
  }
  return ing_f32_from_bits((ing_f32_bits(nearest) - (fabs((double)nearest) > fabs(x))) | 1);
}

#define ING_CAST(S, C, from, result) \
  ING_SCALAR ing_##C ing_cast_##S##_##from(ing_##from x) { return (ing_##C)(result); }
// clang-format off
#define ING_CASTS(S, C, of_f32, of_f64, of_integer)                                               \
  ING_CAST(S, C, f32, of_f32)     ING_CAST(S, C, f64, of_f64)     ING_CAST(S, C, i32, of_integer) \
  ING_CAST(S, C, i64, of_integer) ING_CAST(S, C, u64, of_integer)
// clang-format on
#define ING_NARROW_FLOAT_CASTS(upper, S, storage, C, ...)                                           \
  ING_CASTS(S, C, ing_load_##S(ing_store_##S(x)), ing_load_##S(ing_store_##S(ing_round_to_odd(x))), \
            ing_load_##S(ing_store_##S(ing_round_to_odd((double)x))))
// A bound that the floating-point type cannot hold rounds outward, so what lies between the bounds always fits.
#define ING_SATURATE(from, C, lowest, highest)       \
  (x != x                       ? (ing_##C)0         \
   : x <= (ing_##from)(lowest)  ? (ing_##C)(lowest)  \
   : x >= (ing_##from)(highest) ? (ing_##C)(highest) \
                                : (ing_##C)x)
#ifdef __CUDA_ARCH__
// The device's own conversion to 32 bits saturates and turns NaN into 0, which leaves only an integer clamp.
#define ING_SATURATE_F32(C, lowest, highest)                                                  \
  (sizeof(ing_##C) == 4 ? (ing_##C)max(min(__float2int_rz(x), (int)(highest)), (int)(lowest)) \
                        : ING_SATURATE(f32, C, lowest, highest))
#else
#define ING_SATURATE_F32(C, lowest, highest) ING_SATURATE(f32, C, lowest, highest)
#endif
#define ING_INTEGER_CASTS(upper, S, storage, C, lowest, highest)                               \
  ING_CASTS(S, C, ING_SATURATE_F32(C, lowest, highest), ING_SATURATE(f64, C, lowest, highest), \
            ing_load_##S(ing_store_##S((ing_##C)x)))

ING_CASTS(f32, f32, x, x, x)
ING_CASTS(f64, f64, x, x, x)
ING_CAST(bool, i32, f32, x != 0)
ING_CAST(bool, i32, f64, x != 0)
ING_CAST(bool, i32, i32, x != 0)
ING_CAST(bool, i32, i64, x != 0)
ING_CAST(bool, i32, u64, x != 0)
ING_NARROW_FLOAT_TYPES(ING_NARROW_FLOAT_CASTS)
ING_INTEGER_TYPES(ING_INTEGER_CASTS)

#endif
