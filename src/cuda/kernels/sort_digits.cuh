// Half of one pass of a stable sort by digits of 8 bits, from the lowest up. A block takes a tile of a row.
//
// With COUNTS it writes how often the tile has each digit, as [row][digit][tile]. A scan of that gives where each of
// those groups ends. The other half then orders the tile in shared memory, so that each group leaves in one stretch.
//
// The emitter defines that, PASS, IS_LAST, ITEMS, length(p), kept(p), tile_count(p), per_row(p, x), groups(p),
// keys(p, side) and positions(p, side) for the two scratch sides, and what sort_keys.cuh asks for.
#pragma once

#include "block_scan.cuh"
#include "sort_keys.cuh"

constexpr int DIGITS = 256, THREADS = DIGITS, WARPS = THREADS / 32, TILE = THREADS * ITEMS;

ING_DEVICE int digit_of(Key key) { return key >> 8 * PASS & (DIGITS - 1); }

struct Tile {
  index_t row, first, group;  // the group is this tile's, of this thread's digit
  int count;

  ING_DEVICE explicit Tile(const Params &p) : row(per_row(p, blockIdx.x)) {
    const index_t index = blockIdx.x - row * tile_count(p);
    first = index * TILE;
    group = threadIdx.x * tile_count(p) + index;
    count = ing_min(length(p) - first, (index_t)TILE);
  }

  // A warp has neighbouring elements, so that the order of warps, items and lanes is that of the row.
  static ING_DEVICE int place_of(int item) { return (threadIdx.x / 32 * ITEMS + item) * 32 + threadIdx.x % 32; }

  // What lies past the end sorts last.
  ING_DEVICE void load_keys(const Params &p, Key (&mine)[ITEMS]) const {
#pragma unroll
    for (int k = 0; k < ITEMS; k++) {
      const index_t at = first + place_of(k);
      mine[k] = place_of(k) >= count ? ~Key()
                : PASS == 0          ? key_at(p, row, at)
                                     : keys(p, (PASS + 1) % 2)[row * length(p) + at];
    }
  }

  ING_DEVICE index_t *groups_of_row(const Params &p) const { return groups(p) + row * tile_count(p) * DIGITS; }
};

ING_DEVICE void count_digits(const Params &p, const Tile &tile) {
  __shared__ unsigned counts[DIGITS];
  Key mine[ITEMS];
  tile.load_keys(p, mine);
  counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int k = 0; k < ITEMS; k++) {
    if (Tile::place_of(k) < tile.count) atomicAdd(&counts[digit_of(mine[k])], 1U);
  }
  __syncthreads();
  tile.groups_of_row(p)[tile.group] = counts[threadIdx.x];
}

// How many of the warp's earlier elements have this digit. `counts` is the warp's own.
ING_DEVICE int rank_in_warp(int digit, int *counts) {
  unsigned peers = ~0U;
#pragma unroll
  for (int bit = 1; bit < DIGITS; bit *= 2) {
    const unsigned votes = __ballot_sync(~0U, digit & bit);
    peers &= digit & bit ? votes : ~votes;
  }
  const int earlier = __popc(peers & ((1U << threadIdx.x % 32) - 1)), seen = counts[digit];
  __syncwarp();
  if (earlier == 0) counts[digit] = seen + __popc(peers);
  __syncwarp();
  return seen + earlier;
}

ING_DEVICE void move_elements(const Params &p, const Tile &tile) {
  __shared__ Key ordered_keys[TILE];
  __shared__ index_t ordered_positions[TILE], shifts[DIGITS];
  __shared__ int starts[WARPS][DIGITS];
  Key mine[ITEMS];
  index_t origins[ITEMS];
  tile.load_keys(p, mine);
#pragma unroll
  for (int k = 0; k < ITEMS; k++) {
    const index_t at = tile.first + ing_min(Tile::place_of(k), tile.count - 1);
    origins[k] = PASS == 0 ? at : positions(p, (PASS + 1) % 2)[tile.row * length(p) + at];
  }
  const index_t group_start = tile.group == 0 ? 0 : tile.groups_of_row(p)[tile.group - 1];
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++) starts[warp][threadIdx.x] = 0;
  __syncthreads();

  int ranks[ITEMS];
#pragma unroll
  for (int k = 0; k < ITEMS; k++) ranks[k] = rank_in_warp(digit_of(mine[k]), starts[threadIdx.x / 32]);
  __syncthreads();

  int count = 0, all;
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++) count += starts[warp][threadIdx.x];
  int start = scan_block<Sum<int>, THREADS>(count, all);
  shifts[threadIdx.x] = group_start - start;
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++) {
    const int in_warp = starts[warp][threadIdx.x];
    starts[warp][threadIdx.x] = start;
    start += in_warp;
  }
  __syncthreads();

#pragma unroll
  for (int k = 0; k < ITEMS; k++) {
    const int place = starts[threadIdx.x / 32][digit_of(mine[k])] + ranks[k];
    ordered_keys[place] = mine[k];
    ordered_positions[place] = origins[k];
  }
  __syncthreads();

#pragma unroll 4
  for (int place = threadIdx.x; place < tile.count; place += THREADS) {
    const index_t rank = shifts[digit_of(ordered_keys[place])] + place;
    if (!IS_LAST) {
      keys(p, PASS % 2)[tile.row * length(p) + rank] = ordered_keys[place];
      positions(p, PASS % 2)[tile.row * length(p) + rank] = ordered_positions[place];
    } else if (rank < kept(p)) {
      write_position(p, tile.row, rank, ordered_positions[place]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  const Tile tile(p);
  ing_wait_for_inputs();
  if constexpr (COUNTS) {
    count_digits(p, tile);
  } else {
    move_elements(p, tile);
  }
}
