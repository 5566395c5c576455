// src/cuda/kernels/machine.cuh for the simulated GPU.
#pragma once

#define ING_DEVICE inline

inline void ing_wait_for_inputs() {}
inline void ing_release_next() {}

template <class Word, int COUNT>
inline void ing_load_early(Word (&to)[COUNT], const void *from) {
  struct alignas(sizeof(to)) Aligned {
    Word word[COUNT];
  };
  *reinterpret_cast<Aligned *>(to) = *static_cast<const Aligned *>(from);
}

template <class Word, int N>
inline void ing_store_if(bool wanted, void *to, const Word (&from)[N]) {
  if (wanted) {
    ing_load_early(*static_cast<Word(*)[N]>(to), from);
  }
}

inline float ing_unpack_f16(unsigned word, int which) { return ing_load_f16(word >> 16 * which); }
inline unsigned ing_pack_f16(float low, float high) { return ing_store_f16(low) | (unsigned)ing_store_f16(high) << 16; }

template <bool SIGNED>
unsigned ing_push_bytes(float low, float high, unsigned word) {
  const auto byte = [](float x) {
    return x != x ? 0U : (unsigned)(int)rintf(fminf(fmaxf(x, SIGNED ? -128 : 0), SIGNED ? 127 : 255)) & 0xffU;
  };
  return word << 16 | byte(high) << 8 | byte(low);
}

inline unsigned ing_subtract_f16(unsigned a, unsigned b) {
  return ing_pack_f16(ing_unpack_f16(a, 0) - ing_unpack_f16(b, 0), ing_unpack_f16(a, 1) - ing_unpack_f16(b, 1));
}

inline float ing_approximate_exp2(float x) { return exp2f(x); }
inline float ing_approximate_reciprocal(float x) { return 1 / x; }
inline float ing_approximate_sqrt(float x) { return sqrtf(x); }
inline float ing_approximate_tanh(float x) { return tanhf(x); }
inline ing_u64 ing_nanoseconds() { return gpu->nanoseconds(); }

template <class T>
inline T &ing_shared() {
  return *reinterpret_cast<T *>(gpu->current->shared);
}

struct Mailbox {
  ing_i64 missing;

  template <class T>
  static T *in_block(T *shared, unsigned block) {
    return (T *)((char *)shared + ((long)block - gpu->current->rank) * gpu->current->shared_bytes);
  }

  void open() { missing = 0; }
  void expect(int bytes) { missing += bytes; }
  static void meet() { gpu->cluster_barrier(); }

  void send(unsigned block, void *to, const void *from) {
    __builtin_assume((long)to % 16 == 0 && (long)from % 16 == 0);
    memcpy(in_block(to, block), from, 16);
    in_block(this, block)->missing -= 16;
  }

  void wait() {
    meet();
    __builtin_assume(missing == 0);
  }
};

inline void ing_fetch(void *shared, const void *from) { ing_load_early(*static_cast<unsigned(*)[4]>(shared), from); }
inline void ing_finish_fetches() {}
inline void ing_keep_branch() {}

inline void ing_multiply_8(float (&sums)[4], unsigned a0, unsigned a1, unsigned b) {
  const unsigned mine[] = {a0, a1, b};
  const auto *all = gpu->exchange(mine, 3);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; i++) {
    for (int k = 0; k < 8; k++) {
      const int column = lane % 4 * 2 + i % 2;
      sums[i] +=
          ing_unpack_f16(all[lane / 4 * 4 + k / 2][i / 2], k % 2) * ing_unpack_f16(all[column * 4 + k / 2][2], k % 2);
    }
  }
}

inline void ing_multiply_16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  ing_multiply_8(sums, a[0], a[1], b0);
  ing_multiply_8(sums, a[2], a[3], b1);
}
inline float ing_approximate_inverse(float x) { return 1 / x; }
