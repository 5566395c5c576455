// The PTX instructions that common.cuh and the plain kernels rest on. Everything above this file is portable C++.
#pragma once

#define ING_DEVICE __device__ __forceinline__

#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1107
#define __grid_constant__
#endif

// Before this, a kernel may read only constants, and write nothing.
ING_DEVICE void ing_wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start, as far as its own wait.
ING_DEVICE void ing_release_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Stops the compiler from turning a rare branch into instructions that always run.
ING_DEVICE void ing_keep_branch() { asm volatile("nanosleep.u32 0;"); }

// Loads of constants. They are volatile so that the compiler leaves them before the wait.
ING_DEVICE void ing_load_early(unsigned char (&to)[1], const void *from) {
  unsigned short wide;
  asm volatile("ld.global.nc.u8 %0, [%1];" : "=h"(wide) : "l"(from));
  to[0] = (unsigned char)wide;
}
ING_DEVICE void ing_load_early(unsigned short (&to)[1], const void *from) {
  asm volatile("ld.global.nc.u16 %0, [%1];" : "=h"(to[0]) : "l"(from));
}
ING_DEVICE void ing_load_early(unsigned (&to)[1], const void *from) {
  asm volatile("ld.global.nc.u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
}
ING_DEVICE void ing_load_early(unsigned (&to)[2], const void *from) {
  asm volatile("ld.global.nc.v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
}
ING_DEVICE void ing_load_early(unsigned (&to)[4], const void *from) {
  asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "l"(from));
}

// A store under a predicate. Given an `if`, the compiler moves what leads up to the store behind a branch.
template <class Word, int N>
ING_DEVICE void ing_store_if(bool wanted, void *to, const Word (&from)[N]) {
  if constexpr (N == 4) {
    asm volatile(
        "{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.global.v4.u32 [%1], {%2, %3, %4, %5};\n}" ::"r"((int)wanted),
        "l"(to), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
        : "memory");
  } else if constexpr (N == 2) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.global.v2.u32 [%1], {%2, %3};\n}" ::"r"((int)wanted),
                 "l"(to), "r"(from[0]), "r"(from[1])
                 : "memory");
  } else if (wanted) {
    *(Word *)to = from[0];
  }
}

// Half `which` of a word that holds two float16 values.
ING_DEVICE float ing_unpack_f16(unsigned word, int which) {
  unsigned short halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  return ing_load_f16(which ? halves[1] : halves[0]);
}

ING_DEVICE unsigned ing_pack_f16(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return ing_store_f16(low) | (unsigned)ing_store_f16(high) << 16;
#endif
}

// Shifts `word` up by two bytes, and fills those with two values, rounded and saturated. It is one instruction from
// sm_86.
template <bool SIGNED>
ING_DEVICE unsigned ing_push_bytes(float low, float high, unsigned word) {
  if constexpr (SIGNED) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
  } else {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
  }
  return word;
}

// Of both halves.
ING_DEVICE unsigned ing_subtract_f16(unsigned a, unsigned b) {
  unsigned word;
  asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(word) : "r"(a), "r"(b));
  return word;
}

// Two float8 (E4M3) values in the low half of a word. Packing saturates; widening gives two float16 values.
#if __CUDA_ARCH__ >= 890
ING_DEVICE unsigned ing_pack_f8(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
ING_DEVICE unsigned ing_widen_f8(unsigned pair) {
  unsigned word;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"((unsigned short)pair));
  return word;
}
#endif

#define ING_APPROXIMATION(name, instruction)            \
  ING_DEVICE float ing_approximate_##name(float x) {    \
    float y;                                            \
    asm(instruction ".f32 %0, %1;" : "=f"(y) : "f"(x)); \
    return y;                                           \
  }
ING_APPROXIMATION(exp2, "ex2.approx.ftz")
ING_APPROXIMATION(reciprocal, "rcp.approx.ftz")
ING_APPROXIMATION(inverse, "rcp.approx")  // also of and to subnormal numbers
ING_APPROXIMATION(sqrt, "sqrt.approx")
#if __CUDA_ARCH__ >= 750
ING_APPROXIMATION(tanh, "tanh.approx")
#else
ING_DEVICE float ing_approximate_tanh(float x) { return tanhf(x); }
#endif

ING_DEVICE ing_u64 ing_nanoseconds() {
  ing_u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
  return time;
}

// The block's dynamic shared memory.
template <class T>
ING_DEVICE T &ing_shared() {
  extern __shared__ __align__(16) unsigned char ing_shared_bytes[];
  return *reinterpret_cast<T *>(ing_shared_bytes);
}

// Counts the bytes that the blocks of a cluster send to this one. That is much quicker than a barrier among them,
// which would wait for every store to global memory too. It lies in shared memory, and is used once.
struct Mailbox {
  ing_u64 barrier;

#if __CUDA_ARCH__ >= 900
  static ING_DEVICE unsigned address(const void *shared) { return (unsigned)__cvta_generic_to_shared(shared); }
  static ING_DEVICE unsigned address_in(const void *shared, unsigned block) {
    unsigned remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address(shared)), "r"(block));
    return remote;
  }

  // One thread opens it, and then all of the cluster's threads meet, before any sends.
  ING_DEVICE void open() {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\nfence.mbarrier_init.release.cluster;" ::"r"(address(this))
                 : "memory");
  }
  // One thread says this, after the meeting.
  ING_DEVICE void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(this)), "r"(bytes) : "memory");
  }
  static ING_DEVICE void meet() { asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory"); }

  // Copies 16 bytes of this block's shared memory to the place `to` in another's.
  ING_DEVICE void send(unsigned block, void *to, const void *from) {
    const uint4 v = *static_cast<const uint4 *>(from);
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
            address_in(to, block)),
        "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "r"(address_in(this, block))
        : "memory");
  }

  ING_DEVICE void wait() {
    asm volatile(
        "{\n.reg .pred done;\nagain: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;\n@!done bra again;\n}" ::
            "r"(address(this))
        : "memory");
  }
#else
  void open();
  void expect(int bytes);
  static void meet();
  void send(unsigned block, void *to, const void *from);
  void wait();
#endif
};

// Starts to copy 16 bytes of constants to shared memory. The thread that does so sees them after ing_finish_fetches.
ING_DEVICE void ing_fetch(void *shared, const void *from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((unsigned)__cvta_generic_to_shared(shared)), "l"(from)
               : "memory");
#else
  *static_cast<uint4 *>(shared) = *static_cast<const uint4 *>(from);
#endif
}
ING_DEVICE void ing_finish_fetches() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// The warp adds a [16, 8] by [8, 8] product of float16 values to `sums`; and one twice as deep.
ING_DEVICE void ing_multiply_8(float (&sums)[4], unsigned a0, unsigned a1, unsigned b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(b));
}
ING_DEVICE void ing_multiply_16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  ing_multiply_8(sums, a[0], a[1], b0);
  ing_multiply_8(sums, a[2], a[3], b1);
#endif
}
