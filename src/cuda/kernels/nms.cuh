// Greedy suppression: a block takes one group's boxes, 32 at a time. Each warp tests one of them against the boxes
// that are marked already, and against the earlier ones of the 32. Those pairs then settle which of the 32 are marked.
// The scratch has room for every box.
#pragma once

#include "boxes.cuh"

constexpr int THREADS = 1024, HELD = 2048;

// Clears every mark, and returns one past the last eligible box.
ING_DEVICE index_t clear_marks(const Params &p) {
  __shared__ index_t ends[THREADS / 32];
  index_t end = 0;
  for (index_t i = threadIdx.x; i < length(p); i += THREADS) {
    end = is_eligible(p, blockIdx.x, i) ? i + 1 : end;
    mark(p, i, 0);
  }
  end = ing_reduce_lanes<Max<index_t>, 1, 32>(end);
  if (threadIdx.x % 32 == 0) {
    ends[threadIdx.x / 32] = end;
  }
  __syncthreads();
  return ing_reduce_lanes<Max<index_t>, 1, 32>(ends[threadIdx.x % 32]);
}

// The boxes that are marked, given those that are `alive` and the earlier ones that overlap each lane's. Every round
// settles at least one more, and a few usually settle all.
ING_DEVICE unsigned settle(bool alive, unsigned overlapping) {
  unsigned marked = __ballot_sync(~0U, alive);
  for (unsigned last = ~marked; last != marked;) {
    last = marked;
    marked = __ballot_sync(~0U, alive && !(overlapping & last));
  }
  return marked;
}

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  __shared__ Box held[HELD], waiting[THREADS / 2];
  __shared__ bool eligible[THREADS / 2], alive[32];
  __shared__ unsigned overlapping[32];
  ing_release_next();
  ing_wait_for_inputs();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const float most = overlap(p);
  const ing_i64 most_marked = limit(p);
  Box *const more = reinterpret_cast<Box *>(scratch(p)) + blockIdx.x * length(p);
  const index_t end = clear_marks(p);
  index_t count = 0;
  for (index_t first = 0; first < end && count < most_marked; first += 32) {
    const int at = first % (THREADS / 2);
    if (at == 0) {
      if (const index_t i = first + threadIdx.x; threadIdx.x < THREADS / 2) {
        eligible[threadIdx.x] = i < end && is_eligible(p, blockIdx.x, i);
        waiting[threadIdx.x] = box_at(p, blockIdx.x, i);
      }
      __syncthreads();
    }
    const Box box = waiting[at + warp], neighbour = waiting[at + lane];
    bool dead = !eligible[at + warp];
    for (index_t i = lane; i < count && !dead; i += 32) {
      dead = box.overlaps(i < HELD ? held[i] : more[i], most);
    }
    const unsigned killers = __ballot_sync(~0U, dead);
    const unsigned earlier = __ballot_sync(~0U, lane < warp && box.overlaps(neighbour, most));
    if (lane == 0) {
      alive[warp] = killers == 0;
      overlapping[warp] = earlier;
    }
    __syncthreads();
    const unsigned marked = settle(alive[lane], overlapping[lane]);
    const index_t place = count + __popc(marked & ((1U << lane) - 1));
    if (warp == 0 && marked >> lane & 1 && place < most_marked) {
      (place < HELD ? held[place] : more[place]) = neighbour;
      mark(p, first + lane, 1);
    }
    count += __popc(marked);
    __syncthreads();
  }
}
