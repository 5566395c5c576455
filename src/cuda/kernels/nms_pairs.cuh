// Greedy suppression in two launches, for up to MOST_BOXES boxes. The first (FINDS_PAIRS) tests all pairs, on the whole
// GPU. Word [w][i] of a group's scratch gets a bit for each of boxes 32w on that comes before box i and overlaps it.
//
// In the second, a block takes a group's boxes, one for each thread at a time. A box is marked unless a marked one
// overlaps it; applying that rule over and over settles at least one more box each round, and usually all in a few.
#pragma once

#include "boxes.cuh"

constexpr int THREADS = FINDS_PAIRS ? 128 : 1024;

ING_DEVICE index_t word_count(const Params &p) { return (length(p) + 31) / 32; }
ING_DEVICE unsigned &pairs(const Params &p, index_t group, index_t word, index_t i) {
  return reinterpret_cast<unsigned *>(scratch(p))[(group * word_count(p) + word) * length(p) + i];
}

ING_DEVICE void find_pairs(const Params &p) {
  __shared__ Box earlier[32];
  const index_t blocks = (length(p) + THREADS - 1) / THREADS;
  const index_t group = blockIdx.x / blocks / word_count(p), word = blockIdx.x / blocks % word_count(p);
  const index_t first = blockIdx.x % blocks * THREADS, i = first + threadIdx.x;
  if (32 * word >= first + THREADS) {
    return;
  }
  if (threadIdx.x < 32) {
    earlier[threadIdx.x] = box_at(p, group, 32 * word + threadIdx.x);
  }
  const Box box = box_at(p, group, i);
  const float most = overlap(p);
  __syncthreads();
  unsigned bits = 0;
#pragma unroll 8
  for (int j = 0; j < 32; j++) {
    bits |= (unsigned)(32 * word + j < i && box.overlaps(earlier[j], most)) << j;
  }
  if (i < length(p)) {
    pairs(p, group, word, i) = bits;
  }
}

ING_DEVICE void choose(const Params &p) {
  __shared__ __align__(16) unsigned marked[MOST_BOXES / 32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const ing_i64 most_marked = limit(p);
  int count = 0;
  for (int first = 0; first < length(p); first += THREADS) {
    const int i = first + threadIdx.x;
    unsigned *const own = marked + first / 32;
    const bool may_be = i < length(p) && count < most_marked && is_eligible(p, blockIdx.x, i);
    unsigned near[32], killers = 0;
#pragma unroll 16
    for (int word = 0; word < (may_be ? first / 32 : 0); word++) {
      killers |= pairs(p, blockIdx.x, word, i) & marked[word];
    }
#pragma unroll
    for (int word = 0; word < 32; word++) {
      near[word] = may_be && word <= warp ? pairs(p, blockIdx.x, first / 32 + word, i) : 0;
    }
    const bool alive = may_be && !killers;
    unsigned votes = __ballot_sync(~0U, alive), last;
    do {
      last = votes;
      if (lane == 0) {
        own[warp] = votes;
      }
      __syncthreads();
      killers = 0;
#pragma unroll
      for (int word = 0; word < 32; word++) {
        killers |= near[word] & own[word];
      }
      votes = __ballot_sync(~0U, alive && !killers);
    } while (__syncthreads_or(votes != last));
    const int in_word = __popc(own[lane]);
    const int place =
        count + ing_reduce_lanes<Sum<int>, 1, 32>(lane < warp ? in_word : 0) + __popc(votes & ((1U << lane) - 1));
    count += ing_reduce_lanes<Sum<int>, 1, 32>(in_word);
    if (i < length(p)) {
      mark(p, i, votes >> lane & 1 && place < most_marked);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  ing_wait_for_inputs();
  if constexpr (FINDS_PAIRS) {
    find_pairs(p);
  } else {
    choose(p);
  }
}
