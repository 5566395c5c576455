// What every kernel starts with: scalar operations, their fast forms, vectors of stored elements, and faults.
#pragma once

// clang-format off
#include "scalar.h"
#include "machine.cuh"
// clang-format on

typedef ING_INDEX index_t;

struct alignas(64) TensorMap {
  ing_u64 opaque[16];
};

// A divisor as the host prepared it, for numerators below 2^31.
struct Divisor {
  unsigned multiplier, shift;
};

ING_DEVICE int ing_quotient(int value, Divisor by) {
  return (int)(__umulhi(2U * (unsigned)value, by.multiplier) >> by.shift);
}

// Whether 0 <= index < end, in one comparison.
ING_DEVICE bool ing_is_below(int index, int end) { return (unsigned)index < (unsigned)end; }
ING_DEVICE bool ing_is_below(ing_i64 index, ing_i64 end) { return (ing_u64)index < (ing_u64)end; }

// A context's sticky fault. Kernels read `site`; the host reads its copy, without waiting.
struct Fault {
  ing_u64 site;
  ing_u64 *host_site;
};

ING_DEVICE void ing_raise(Fault *fault, ing_u64 site) {
  if (atomicCAS(&fault->site, 0ULL, site) == 0) {
    *(volatile ing_u64 *)fault->host_site = site;
  }
}

// Fast forms, for results that are stored in 16 bits or fewer. Each is within 2^-11 of the larger of its result and
// its operand.

ING_DEVICE float ing_fast_exp(float x) { return ing_approximate_exp2(x * 1.44269504F); }
ING_DEVICE float ing_fast_div(float a, float b) { return a * ing_approximate_inverse(b); }
ING_DEVICE float ing_fast_sqrt(float x) { return ing_approximate_sqrt(x); }
ING_DEVICE float ing_fast_tanh(float x) { return ing_approximate_tanh(x); }
ING_DEVICE float ing_fast_sigmoid(float x) { return ing_approximate_reciprocal(1 + ing_fast_exp(-x)); }

ING_DEVICE float ing_fast_silu_of_half(float half) { return fmaf(half, ing_approximate_tanh(half), half); }
ING_DEVICE float ing_fast_silu(float x) { return ing_fast_silu_of_half(0.5F * x); }

// The polynomial is a minimax fit of the erf form, good to 3e-5. It turns back past the clamp, where tanh is flat. The
// square, its scale and the clamp are one instruction.
ING_DEVICE float ing_fast_gelu_of_half(float half) {
  const float square = __saturatef(half * half * 0.125F);
  const float slope = fmaf(fmaf(-0.719907F, square, 2.368365F), square, 1.595016F);
  return fmaf(half, ing_approximate_tanh(half * slope), half);
}
ING_DEVICE float ing_fast_gelu(float x) { return ing_fast_gelu_of_half(0.5F * x); }

// GELU times a scale, good to 3e-4 before the scale.
ING_DEVICE float ing_coarse_gelu(float x, float scale) {
  const float half = 0.5F * scale * x;
  return fmaf(half, ing_approximate_tanh(x * fmaf(x * x, 3.470089e-2F, 0.800157F)), half);
}

// x rounded to the nearest even integer within small bounds, without a conversion instruction, which is slow.
ING_DEVICE int ing_round_within(float x, float low, float high) {
  constexpr float SHIFTER = 0x1.8p23F;
  return (int)(ing_f32_bits(fminf(fmaxf(x, low), high) + SHIFTER) - ing_f32_bits(SHIFTER));
}

// machine.cuh's float8 conversions, for GPUs that have no instruction for them.
#if __CUDA_ARCH__ < 890
ING_DEVICE unsigned ing_saturate_f8(float x) {
  return ing_store_f8e4m3(ing_min_f32(ing_max_f32(x, -ING_F8E4M3_LARGEST), ING_F8E4M3_LARGEST));
}

ING_DEVICE unsigned ing_pack_f8(float low, float high) { return ing_saturate_f8(low) | ing_saturate_f8(high) << 8; }

ING_DEVICE unsigned ing_widen_f8(unsigned pair) {
  return ing_pack_f16(ing_load_f8e4m3((unsigned char)pair), ing_load_f8e4m3((unsigned char)(pair >> 8)));
}
#endif

// Element types, as arguments of templates.

#define ING_ELEMENT_TYPE(upper, S, storage, C, ...)                              \
  struct Type_##S {                                                              \
    typedef ing_storage_##S Stored;                                              \
    typedef ing_##C Value;                                                       \
    static ING_DEVICE Value load(Stored bits) { return ing_load_##S(bits); }     \
    static ING_DEVICE Stored store(Value value) { return ing_store_##S(value); } \
  };
ING_ALL_TYPES(ING_ELEMENT_TYPE)

template <class A, class B>
constexpr bool ing_same = false;
template <class A>
constexpr bool ing_same<A, A> = true;

// Stores floats as the bytes T, rounding and saturating. NaN becomes 0.
template <class T>
struct Rounding {
  typedef typename T::Stored Stored;
  typedef float Value;
  static constexpr bool IS_SIGNED = ing_same<T, Type_i8>;
  static ING_DEVICE Stored store(float value) { return (Stored)ing_push_bytes<IS_SIGNED>(value, 0, 0); }
};
template <class T>
constexpr bool ing_rounds = false;
template <class T>
constexpr bool ing_rounds<Rounding<T>> = true;

template <class To, class From>
ING_DEVICE To ing_bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

template <int BYTES>
struct alignas(BYTES) Words {
  unsigned word[BYTES / 4];
};
template <>
struct alignas(2) Words<2> {
  unsigned short word[1];
};
template <>
struct Words<1> {
  unsigned char word[1];
};

// N neighbouring elements that move with one instruction. They stay packed in registers.
template <class T, int N>
struct Vector {
  typedef typename T::Stored Stored;
  typedef typename T::Value Value;
  static constexpr int SIZE = sizeof(Stored);
  typedef Words<SIZE * N> Bits;
  Bits bits;

  ING_DEVICE void load(const Stored *from) { bits = *reinterpret_cast<const Bits *>(from); }
  ING_DEVICE void load_early(const Stored *from) { ing_load_early(bits.word, from); }
  ING_DEVICE void store(Stored *to) const { *reinterpret_cast<Bits *>(to) = bits; }

  ING_DEVICE Value operator[](int i) const {
    if constexpr (SIZE == 8) {
      return T::load(ing_bit_cast<Stored>(bits.word[2 * i] | (ing_u64)bits.word[2 * i + 1] << 32));
    } else if constexpr (SIZE == 4) {
      return T::load(ing_bit_cast<Stored>(bits.word[i]));
    } else if constexpr (ing_same<T, Type_f16> && N > 1) {
      return ing_unpack_f16(bits.word[i / 2], i % 2);
    } else if constexpr (ing_same<T, Type_f8e4m3>) {
      return ing_unpack_f16(ing_widen_f8(bits.word[i / 4] >> i % 4 / 2 * 16), i % 2);
    } else {
      return T::load((Stored)(bits.word[i * SIZE / 4] >> (i * SIZE % 4 * 8)));
    }
  }

  static ING_DEVICE Vector of(const Value *values) {
    Vector vector = {};
#pragma unroll
    for (int i = 0; i < N; i++) {
      if constexpr (SIZE == 8) {
        const ing_u64 wide = ing_bit_cast<ing_u64>(T::store(values[i]));
        vector.bits.word[2 * i] = (unsigned)wide;
        vector.bits.word[2 * i + 1] = (unsigned)(wide >> 32);
      } else if constexpr (SIZE == 4) {
        vector.bits.word[i] = ing_bit_cast<unsigned>(T::store(values[i]));
      } else if constexpr (ing_same<T, Type_f16> && N > 1) {
        vector.bits.word[i / 2] = ing_pack_f16(values[i & ~1], values[i | 1]);
      } else if constexpr (ing_rounds<T> && N > 1) {
        const int last = N - 1 - i;
        if (i % 2 == 0)
          vector.bits.word[last / 4] =
              ing_push_bytes<T::IS_SIGNED>(values[last - 1], values[last], vector.bits.word[last / 4]);
      } else if constexpr (ing_same<T, Type_f8e4m3>) {
        if (i % 2 == 0) vector.bits.word[i / 4] |= ing_pack_f8(values[i], N > 1 ? values[i + (N > 1)] : 0) << i % 4 * 8;
      } else {
        vector.bits.word[i * SIZE / 4] |= ((unsigned)T::store(values[i]) & ((1U << 8 * SIZE) - 1))
                                          << (i * SIZE % 4 * 8);
      }
    }
    return vector;
  }
};

// WIDTH elements along one axis, in vectors of N. Only the first `valid` exist; that number, where it is below
// WIDTH, is a multiple of GRAIN. A load takes whole vectors, and gives 0 for those past the end.
template <class T, int WIDTH, int N, int GRAIN>
struct Lanes {
  typedef typename T::Stored Stored;
  typedef typename T::Value Value;
  Vector<T, N> vectors[WIDTH / N];

  ING_DEVICE Value operator[](int i) const { return vectors[i / N][i % N]; }

  template <bool EARLY = false>
  ING_DEVICE void load(const Stored *from, index_t stride, index_t valid) {
#pragma unroll
    for (int i = 0; i < WIDTH; i += N) {
      vectors[i / N] = {};
      if (i / GRAIN * GRAIN < valid) {
        EARLY ? vectors[i / N].load_early(from + i * stride) : vectors[i / N].load(from + i * stride);
      }
    }
  }

  static ING_DEVICE void store(Stored *to, index_t stride, index_t valid, const Value *values) {
#pragma unroll
    for (int i = 0; i < WIDTH; i += N) {
      const bool whole = GRAIN >= N ? i / GRAIN * GRAIN < valid : i + N <= valid;
      ing_store_if(whole, to + i * stride, Vector<T, N>::of(values + i).bits.word);
      if constexpr (GRAIN < N) {
#pragma unroll
        for (int j = i; j < i + N - GRAIN; j += GRAIN) {
          if (!whole && j < valid) {
            Vector<T, GRAIN>::of(values + j).store(to + j);
          }
        }
      }
    }
  }
};

constexpr float ING_F16_OVERFLOW = 65520.0F;  // the least number that rounds to infinity

// Whether storing one of the first `valid` values as T makes a finite number infinite. For float16 it costs one
// instruction a value until something comes near.
template <class T, int WIDTH>
ING_DEVICE bool ing_overflows(const float (&values)[WIDTH], index_t valid) {
  if constexpr (ing_same<T, Type_f16>) {
    float largest = fabsf(values[0]);
#pragma unroll
    for (int i = 1; i < WIDTH; i++) {
      largest = fmaxf(largest, fabsf(values[i]));
    }
    if (__builtin_expect(!(largest >= ING_F16_OVERFLOW), 1)) {
      return false;
    }
    ing_keep_branch();
  }
  const float infinity = ing_f32_from_bits(ING_F32_INFINITY_BITS);
  bool overflows = false;
#pragma unroll
  for (int i = 0; i < WIDTH; i++) {
    const bool lost = ing_same<T, Type_f16> ? fabsf(values[i]) >= ING_F16_OVERFLOW
                                            : !(fabsf(T::load(T::store(values[i]))) < infinity);
    overflows |= i < valid && lost && fabsf(values[i]) < infinity;
  }
  return overflows;
}

// The same test for float16, over many writes and with no branch. Doubling a number's bits drops its sign, and taking
// the limit from that wraps whatever is below the limit round to above infinity.
struct OverflowWatch {
  static constexpr unsigned LIMIT = 2 * 0x477ff000U;
  unsigned least = ~0U;

  template <int WIDTH>
  ING_DEVICE void see(const float (&values)[WIDTH], index_t valid, bool live) {
    unsigned lower = least;
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
      const unsigned excess = 2 * ing_f32_bits(values[i]) - LIMIT;
      lower = i < valid && excess < lower ? excess : lower;
    }
    least = live ? lower : least;
  }
  ING_DEVICE bool overflowed() const { return least < 2 * ING_F32_INFINITY_BITS - LIMIT; }
};
