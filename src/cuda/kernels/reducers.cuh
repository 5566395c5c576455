// The reducers, as states that combine in any order with the same bits either way round.
#pragma once

#define ING_LIMITS(C, low, high)                                                 \
  ING_DEVICE ing_##C ing_lowest(ing_##C) { return low; }                         \
  ING_DEVICE ing_##C ing_highest(ing_##C) { return high; }                       \
  ING_DEVICE ing_##C ing_add(ing_##C a, ing_##C b) { return ing_add_##C(a, b); } \
  ING_DEVICE ing_##C ing_mul(ing_##C a, ing_##C b) { return ing_mul_##C(a, b); } \
  ING_DEVICE ing_##C ing_max(ing_##C a, ing_##C b) { return ing_max_##C(a, b); } \
  ING_DEVICE ing_##C ing_min(ing_##C a, ing_##C b) { return ing_min_##C(a, b); }
ING_LIMITS(f32, -ing_f32_from_bits(ING_F32_INFINITY_BITS), ing_f32_from_bits(ING_F32_INFINITY_BITS))
ING_LIMITS(f64, -ing_f32_from_bits(ING_F32_INFINITY_BITS), ing_f32_from_bits(ING_F32_INFINITY_BITS))
ING_LIMITS(i32, -2147483647 - 1, 2147483647)
ING_LIMITS(i64, -9223372036854775807LL - 1, 9223372036854775807LL)
ING_LIMITS(u64, 0, ~0ULL)

#define ING_REDUCER(Name, start, combined)                                 \
  template <class T>                                                       \
  struct Name {                                                            \
    typedef T Value, State, Result;                                        \
    static ING_DEVICE State identity() { return start; }                   \
    static ING_DEVICE State of(T value, index_t) { return value; }         \
    static ING_DEVICE State combine(State a, State b) { return combined; } \
    static ING_DEVICE Result finish(State state) { return state; }         \
  };
ING_REDUCER(Sum, 0, ing_add(a, b))
ING_REDUCER(Product, 1, ing_mul(a, b))
ING_REDUCER(Max, ing_lowest(T()), ing_max(a, b))
ING_REDUCER(Min, ing_highest(T()), ing_min(a, b))
ING_REDUCER(Replace, 0, b)  // for scatter, which combines in order

// The first position of the largest or smallest value. A NaN beats every number.
template <class T, bool LARGEST>
struct Extreme {
  typedef T Value;
  typedef ing_i64 Result;
  struct State {
    T value;
    index_t position;
  };
  static ING_DEVICE State identity() { return {LARGEST ? ing_lowest(T()) : ing_highest(T()), ing_highest(index_t())}; }
  static ING_DEVICE State of(T value, index_t position) { return {value, position}; }
  static ING_DEVICE bool beats(T a, T b) { return (LARGEST ? a > b : a < b) || (a != a && b == b); }
  static ING_DEVICE State combine(State a, State b) {
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position) ? a : b;
  }
  static ING_DEVICE Result finish(State state) { return state.position == ing_highest(index_t()) ? 0 : state.position; }
};
template <class T>
using ArgMax = Extreme<T, true>;
template <class T>
using ArgMin = Extreme<T, false>;

// The value that the lane `mask` away holds.
template <class T>
ING_DEVICE T ing_exchange(T value, int mask) {
  struct Parts {
    unsigned word[sizeof(T) / 4];
  } parts = ing_bit_cast<Parts>(value);
#pragma unroll
  for (unsigned &word : parts.word) {
    word = __shfl_xor_sync(~0U, word, mask);
  }
  return ing_bit_cast<T>(parts);
}

// Combines the lanes of a warp that differ only in the bits from FIRST up to, but not including, END.
template <class Reducer, int FIRST, int END>
ING_DEVICE typename Reducer::State ing_reduce_lanes(typename Reducer::State state) {
#pragma unroll
  for (int mask = FIRST; mask < END; mask *= 2) {
    state = Reducer::combine(state, ing_exchange(state, mask));
  }
  return state;
}

// Gives each of a cluster's blocks what every block has put in `own`. One without a cluster just has its own.
template <class Part, int BLOCKS>
struct alignas(16) Gathering {
  struct alignas(16) Padded {
    Part part;
  } own, others[BLOCKS > 1 ? BLOCKS : 1];
  Mailbox mailbox;

  // Then, before the gathering: Mailbox::meet().
  ING_DEVICE void open() {
    if constexpr (BLOCKS > 1) {
      if (threadIdx.x == 0) {
        mailbox.open();
      }
    }
  }

  template <int THREADS>
  ING_DEVICE void gather(int rank) {
    constexpr int VECTORS = sizeof(own) / 16;
    __syncthreads();
    if constexpr (BLOCKS > 1) {
      if (threadIdx.x == 0) {
        mailbox.expect(sizeof(others));
      }
      for (unsigned i = threadIdx.x; i < BLOCKS * VECTORS; i += THREADS) {
        const unsigned offset = i % VECTORS * 16;
        mailbox.send((rank + i / VECTORS) % BLOCKS, (char *)&others[rank] + offset, (char *)&own + offset);
      }
      mailbox.wait();
    }
  }

  ING_DEVICE const Part &of(int block) const { return BLOCKS > 1 ? others[block].part : own.part; }
};
