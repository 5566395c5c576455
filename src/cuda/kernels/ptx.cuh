// The PTX instructions that the tensor-core kernels need, a function each. Shared memory is named by 32-bit addresses.
#pragma once

ING_DEVICE unsigned shared_address(const void *pointer) {
  unsigned address = (unsigned)__cvta_generic_to_shared(pointer);
  asm volatile("" : "+r"(address));  // or it is worked out anew, from a slow special register, at each use
  return address;
}

ING_DEVICE void store_shared(unsigned address, uint4 v) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
               : "memory");
}

ING_DEVICE uint4 load_shared(unsigned address) {
  uint4 v;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(address)
               : "memory");
  return v;
}

ING_DEVICE unsigned load_shared_word(unsigned address) {
  unsigned word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

ING_DEVICE void named_barrier_wait(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

ING_DEVICE void named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Copies the first `bytes` of 16 from global to shared memory, and clears the rest. Turing does it at once. With KEEP
// they pass through the L1 cache, for a source that will be read again. `wanted` is a predicate, so it needs no branch.
template <bool KEEP = false>
ING_DEVICE void copy_async(unsigned to, const void *from, int bytes, bool wanted = true) {
#if __CUDA_ARCH__ >= 800
#define COPY_THROUGH(cache)                                                  \
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %3, 0;\n@p cp.async." cache \
               ".shared.global [%0], [%1], 16, %2;\n}" ::"r"(to),            \
               "l"(from), "r"(bytes), "r"((int)wanted)                       \
               : "memory")
  if constexpr (KEEP) {
    COPY_THROUGH("ca");
  } else {
    COPY_THROUGH("cg");
  }
#else
  if (!wanted) return;
  unsigned words[4] = {0, 0, 0, 0};
  if (bytes == 16) {
    const uint4 v = *(const uint4 *)from;
    words[0] = v.x, words[1] = v.y, words[2] = v.z, words[3] = v.w;
  } else {
#pragma unroll
    for (int i = 0; i < 15; i++) {
      if (i < bytes) words[i / 4] |= (unsigned)((const unsigned char *)from)[i] << (i % 4 * 8);
    }
  }
  store_shared(to, make_uint4(words[0], words[1], words[2], words[3]));
#endif
}

ING_DEVICE void copy_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int PENDING>
ING_DEVICE void copy_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// Four 8 x 16-byte matrices; lane l gives the address of row l % 8 of matrix l / 8.
ING_DEVICE void load_matrices(unsigned (&m)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(address)
               : "memory");
}

ING_DEVICE void load_matrices_transposed(unsigned (&m)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(address)
               : "memory");
}

#if __CUDA_ARCH__ >= 900

ING_DEVICE void barrier_init(unsigned barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

ING_DEVICE void barrier_publish() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

ING_DEVICE void barrier_arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and adds bytes that copies must deliver before the phase ends.
ING_DEVICE void barrier_expect(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

ING_DEVICE void barrier_wait(unsigned barrier, unsigned parity) {
  asm volatile(
      "{\n.reg .pred done;\nagain: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@!done bra again;\n}" ::
          "r"(barrier),
      "r"(parity)
      : "memory");
}

// The address of the same place in another block of the cluster.
ING_DEVICE unsigned address_in_block(unsigned address, int rank) {
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

ING_DEVICE void barrier_arrive_remote(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Stores 16 bytes in another block, and counts them on a barrier there.
ING_DEVICE void send_to_block(unsigned address, uint4 v, unsigned barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address),
      "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "r"(barrier)
      : "memory");
}

// Orders no memory but what barrier_publish() released.
ING_DEVICE void cluster_meet() { asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory"); }

// Makes this thread's ordinary stores to shared memory visible to wgmma.
ING_DEVICE void publish_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

ING_DEVICE void copy_bulk(unsigned to, const void *from, int bytes, unsigned barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}

ING_DEVICE void copy_bulk_to_blocks(unsigned to, const void *from, int bytes, unsigned barrier, unsigned short blocks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "h"(blocks)
      : "memory");
}

ING_DEVICE void prefetch_bulk(const void *from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

ING_DEVICE void prefetch_map(const TensorMap *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory"); }

ING_DEVICE void copy_box(unsigned to, const TensorMap *map, unsigned barrier, int x0, int x1) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(
          to),
      "l"(map), "r"(barrier), "r"(x0), "r"(x1)
      : "memory");
}

ING_DEVICE void copy_box(unsigned to, const TensorMap *map, unsigned barrier, int x0, int x1, int x2, int x3) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
      "[%2];" ::"r"(to),
      "l"(map), "r"(barrier), "r"(x0), "r"(x1), "r"(x2), "r"(x3)
      : "memory");
}

// The pixels that one kernel position (dx, dy) meets, for consecutive outputs from the one whose window is at (x, y).
ING_DEVICE void copy_pixels(unsigned to, const TensorMap *map, unsigned barrier, int channel, int x, int y, int image,
                            unsigned short dx, unsigned short dy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(dx), "h"(dy)
      : "memory");
}

#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL

ING_DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
ING_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
ING_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of accumulators across a wait.
template <int N>
ING_DEVICE void pin_registers(float (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) asm volatile("" : "+f"(values[i])::"memory");
}

template <int N>
ING_DEVICE void pin_registers(int (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) asm volatile("" : "+r"(values[i])::"memory");
}

// The halves are apart so that moving it takes one 32-bit addition.
struct Descriptor {
  unsigned low, high;

  ING_DEVICE Descriptor operator+(int bytes) const { return {low + bytes / 16, high}; }
  ING_DEVICE operator ing_u64() const {
    ing_u64 whole;
    asm("mov.b64 %0, {%1, %2};" : "=l"(whole) : "r"(low), "r"(high));
    return whole;
  }
};

// Describes an operand made of groups of 8 rows, `group_pitch` bytes apart. Rows of 32 to 128 bytes are swizzled. Rows
// of 16 bytes are not, and the next 16 bytes along k lie `chunk_pitch` further on.
ING_DEVICE Descriptor operand_descriptor(unsigned address, int row_bytes, int group_pitch, int chunk_pitch = 16) {
  const unsigned swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : row_bytes == 32 ? 3 : 0;
  // The shuffle tells the compiler that all lanes agree, so that it does the additions in uniform registers.
  return {__shfl_sync(~0u, (address & 0x3ffff) >> 4 | chunk_pitch >> 4 << 16, 0), group_pitch >> 4 | swizzle << 30};
}

template <int REGISTERS>
ING_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
ING_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

#endif
