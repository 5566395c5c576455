// Attention on Hopper, in one pass with a running softmax. Blocks are persistent, and take WARPGROUPS x 64 queries of
// one item at a time. One thread loads them by TMA, and then the keys and values, TILE_N at a time, through a ring of
// STAGES. The warpgroups go at their own pace, so one multiplies while another takes exponentials.
//
// A head is stored in SLABS slabs of ROW_BYTES. The emitter also defines QUERY_STAGES, ITEMS(p), VALUE_DEPTH, Epilogue,
// load_q(), load_k() and load_v(), multiply() for the scores and add_product() for the values.
constexpr int QUERY_BLOCKS = 1, KEY_TILES = TILE_N / 8, VALUE_TILES = SLABS * ROW_BYTES / 16;
constexpr int TILE_M = 64 * WARPGROUPS, THREADS = 128 * WARPGROUPS + 32;
constexpr int QUERY_SLAB = TILE_M * ROW_BYTES, KEY_SLAB = (TILE_N * ROW_BYTES + 1023) / 1024 * 1024;

#include "attention_results.cuh"
#include "ring.cuh"

struct Shared {
  unsigned base;

  ING_DEVICE unsigned queries(int stage) const { return base + stage * SLABS * QUERY_SLAB; }
  ING_DEVICE unsigned keys(int stage) const { return queries(QUERY_STAGES) + stage * 2 * SLABS * KEY_SLAB; }
  ING_DEVICE unsigned values(int stage) const { return keys(stage) + SLABS * KEY_SLAB; }
  // Each stage has a barrier that says it is full, and 8 bytes on one that says it is empty.
  ING_DEVICE unsigned queries_barrier(int stage) const { return keys(STAGES) + 16 * stage; }
  ING_DEVICE unsigned keys_barrier(int stage) const { return queries_barrier(QUERY_STAGES + stage); }
  ING_DEVICE unsigned values_barrier(int stage) const { return keys_barrier(STAGES + stage); }
};

ING_DEVICE unsigned query_tiles(const Params &p) { return (QUERIES(p) + TILE_M - 1) / TILE_M; }

ING_DEVICE index_t item_of(const Params &p, unsigned unit) {
  return BACKWARDS(p) ? ITEMS(p) - 1 - unit / query_tiles(p) : unit / query_tiles(p);
}

// The units of work, each a tile of one item's queries, that are this block's. With KEEPS_KEYS, all of an item's keys
// fit one stage, which stays while the block stays with that item; so its units are neighbours.
struct Units {
  unsigned first, end, stride;

  ING_DEVICE explicit Units(const Params &p) : first(blockIdx.x), end(ITEMS(p) * query_tiles(p)), stride(gridDim.x) {
    if (!KEEPS_KEYS) return;
    const unsigned each = end / stride, extra = end % stride;
    first = blockIdx.x * each + min(blockIdx.x, extra);
    end = first + each + (blockIdx.x < extra), stride = 1;
  }
  ING_DEVICE bool opens_keys(const Params &p, unsigned unit) const {
    return !KEEPS_KEYS || unit == first || unit % query_tiles(p) == 0;
  }
};

template <class Load>
ING_DEVICE void fill(unsigned barrier, int parity, unsigned to, int rows, int slab_bytes, Load load) {
  barrier_wait(barrier + 8, parity ^ 1);
  barrier_expect(barrier, SLABS * rows * ROW_BYTES);
#pragma unroll
  for (int slab = 0; slab < SLABS; slab++) load(to + slab * slab_bytes, barrier, slab * ROW_BYTES / 2);
}

ING_DEVICE void release(unsigned barrier) {
  if (threadIdx.x % 32 == 0) barrier_arrive(barrier + 8);
}

ING_DEVICE void produce(const Params &p, Shared shared) {
  const Units units(p);
  RingCursor<QUERY_STAGES> q;
  RingCursor<STAGES> k;
  prefetch_maps(p);
  ing_wait_for_inputs();
  for (unsigned unit = units.first; unit < units.end; unit += units.stride, q.advance()) {
    const index_t item = item_of(p, unit);
    fill(shared.queries_barrier(q.stage), q.parity, shared.queries(q.stage), TILE_M, QUERY_SLAB,
         [&](unsigned to, unsigned barrier, int column) {
           load_q(p, to, barrier, item, unit % query_tiles(p) * TILE_M, column);
         });
    for (int key = 0; units.opens_keys(p, unit) && key < KEYS(p); key += TILE_N, k.advance()) {
      fill(shared.keys_barrier(k.stage), k.parity, shared.keys(k.stage), TILE_N, KEY_SLAB,
           [&](unsigned to, unsigned barrier, int column) { load_k(p, to, barrier, item, key, column); });
      fill(shared.values_barrier(k.stage), k.parity, shared.values(k.stage), TILE_N, KEY_SLAB,
           [&](unsigned to, unsigned barrier, int column) { load_v(p, to, barrier, item, key, column); });
    }
  }
}

template <bool LAST>
ING_DEVICE void attend(const Params &p, Shared shared, Softmax &softmax, unsigned queries, unsigned queries_barrier,
                       RingCursor<STAGES> &k, index_t first_key, bool has_rows, bool closes_keys) {
  softmax.read_masks(p, first_key);
  barrier_wait(shared.keys_barrier(k.stage), k.parity);
  const Descriptor a = operand_descriptor(queries, ROW_BYTES, 8 * ROW_BYTES);
  const Descriptor b = operand_descriptor(shared.keys(k.stage), ROW_BYTES, 8 * ROW_BYTES);
  wgmma_begin();
#pragma unroll
  for (int i = 0; i < SLABS * ROW_BYTES / 32; i++) {
    const int slab = i / (ROW_BYTES / 32), along = i % (ROW_BYTES / 32) * 32;
    if (i == 0) {
      first_multiply(softmax.scores[0], a, b);
    } else {
      multiply(softmax.scores[0], a + (slab * QUERY_SLAB + along), b + (slab * KEY_SLAB + along), true);
    }
  }
  wgmma_commit();
  wgmma_wait<0>();
  pin_registers(softmax.scores[0]);
  if (closes_keys) release(shared.keys_barrier(k.stage));
  if (first_key + TILE_N >= KEYS(p)) release(queries_barrier);

  if (has_rows) softmax.weigh<LAST>(p, first_key);
  unsigned weights[TILE_N / 16][4];
#pragma unroll
  for (int step = 0; step < TILE_N / 16; step++) softmax.pack_weights(0, step, weights[step]);
  barrier_wait(shared.values_barrier(k.stage), k.parity);
  const Descriptor values = operand_descriptor(shared.values(k.stage), ROW_BYTES, 8 * ROW_BYTES, KEY_SLAB);
  pin_registers(softmax.results[0]);
  wgmma_begin();
#pragma unroll
  for (int step = 0; step < TILE_N / 16; step++)
    add_product(softmax.results[0], weights[step], values + 16 * step * ROW_BYTES);
  wgmma_commit();
  wgmma_wait<0>();
  pin_registers(softmax.results[0]);
  if (!closes_keys) return;
  release(shared.values_barrier(k.stage));
  k.advance();
}

ING_DEVICE void consume(const Params &p, Shared shared, int warp) {
  const Units units(p);
  RingCursor<QUERY_STAGES> q;
  RingCursor<STAGES> k;
  ing_wait_for_inputs();
  ing_release_next();
#pragma unroll 1
  for (unsigned unit = units.first; unit < units.end; unit += units.stride, q.advance()) {
    const index_t item = item_of(p, unit), first_row = unit % query_tiles(p) * TILE_M + 16 * warp;
    const bool has_rows = first_row < QUERIES(p), closes_keys = units.opens_keys(p, unit + 1);
    const unsigned queries = shared.queries(q.stage) + warp / 4 * 64 * ROW_BYTES,
                   barrier = shared.queries_barrier(q.stage);
    Softmax softmax(p, item, first_row);
    barrier_wait(barrier, q.parity);
    const index_t whole = KEYS(p) / TILE_N * TILE_N;
#pragma unroll 1
    for (index_t key = 0; key < whole; key += TILE_N)
      attend<false>(p, shared, softmax, queries, barrier, k, key, has_rows, closes_keys);
    if (whole < KEYS(p)) attend<true>(p, shared, softmax, queries, barrier, k, whole, has_rows, closes_keys);
    if (has_rows) write_results<Epilogue, VALUE_DEPTH>(p, softmax, item, first_row);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) ing_kernel(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) char memory[];
  const Shared shared = {shared_address(memory)};
  if (threadIdx.x < QUERY_STAGES + 2 * STAGES) {
    barrier_init(shared.queries_barrier(threadIdx.x), 1);
    barrier_init(shared.queries_barrier(threadIdx.x) + 8, 4 * WARPGROUPS);
    barrier_publish();
  }
  __syncthreads();
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp < 4 * WARPGROUPS) {
    consume(p, shared, warp);
  } else if (threadIdx.x % 32 == 0) {
    produce(p, shared);
  }
}
