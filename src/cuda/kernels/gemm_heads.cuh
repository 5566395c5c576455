// The finisher of the matmul that makes queries, keys and values, for sequences that fit one tile: it goes on to do the
// attention. A tile is one head of one item, since the packed weights have each head's three parts side by side.
//
// The emitter defines HEAD_DEPTH, HEADS, true_column(), what attention_softmax.cuh asks for, the epilogue Attended,
// and the products in the namespace `heads`.
#pragma once

constexpr int QUERY_BLOCKS = 1, KEY_TILES = TILE_KEYS / 8, VALUE_TILES = HEAD_DEPTH / 8;

#include "attention_results.cuh"

struct Finisher {
  static constexpr int HEAD_BYTES = 2 * HEAD_DEPTH, PART_BYTES = TILE_M * HEAD_BYTES, PART_GROUPS = HEAD_DEPTH / 32;
  static_assert(TILE_N == 3 * HEAD_DEPTH);
  // Teams with the larger tiles hand one place for the parts round, by these named barriers.
  static constexpr bool SHARES_PLACE = TEAMS > 1 && BLOCKS > 1;
  static constexpr int PLACE_IS_FREE = 1 + 2 * TEAMS;
  // Of two such teams, the one that has run out of tiles takes half of the last tile's queries, after this barrier.
  static constexpr bool SHARES_LAST = SHARES_PLACE && TEAMS == 2;
  static constexpr int LAST_IS_READY = PLACE_IS_FREE + TEAMS;

  static ING_DEVICE void hand_on_place(int team) {
    if (SHARES_PLACE) named_barrier_arrive(PLACE_IS_FREE + (team + 1) % TEAMS, 2 * TEAM_THREADS);
  }

  Epilogue::Columns columns;  // held and lent as FragmentWriter does it
  index_t first_row, first_column, item;
  bool is_last;

  ING_DEVICE void prepare(const Params &p, const Tile &tile, index_t first, int) {
    first_row = tile.first_row, first_column = first;
    item = tile.index * HEADS + first / TILE_N;
    columns = Epilogue::columns(p, true_column(first + threadIdx.x % 32 % (4 * GROUPS) * 8));
  }
  ING_DEVICE void read_ahead(const Params &) {}

  // Rows past the item's end are the next item's. They become 0, since even an infinite value must weigh nothing.
  ING_DEVICE void keep_parts(const Params &p, Fragment<BLOCKS, GROUPS> &fragment, unsigned parts) const {
    OverflowWatch watch;
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
      const Epilogue::Columns lent = from_lane(columns, 4 * group + threadIdx.x % 4);
      const index_t column = true_column(first_column + 32 * group) + threadIdx.x % 4 * 8;
#pragma unroll
      for (int slot = 0; slot < 2 * BLOCKS; slot++) {
        const bool live = QUERIES(p) == TILE_M || tile_row(slot) < QUERIES(p);
        const Epilogue::Row row = Epilogue::row(p, first_row + (live ? tile_row(slot) : 0));
        SumOrFloat vector[8];
#pragma unroll
        for (int i = 0; i < 8; i++) vector[i].bits = fragment.at(slot, group, i);
        Epilogue::compute(p, row, column, lent, Epilogue::reads(p, row, column), vector, &watch, live);
        unsigned words[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const float two[2] = {ing_bit_cast<float>(vector[2 * i].bits), ing_bit_cast<float>(vector[2 * i + 1].bits)};
          words[i] = live ? pack_word(two) : 0;
        }
        store_shared(parts + group / PART_GROUPS * PART_BYTES +
                         swizzled<HEAD_BYTES>(tile_row(slot), group % PART_GROUPS * 4 + threadIdx.x % 4),
                     bits_of_four(words));
      }
    }
    Epilogue::report(p, watch);
  }

  ING_DEVICE void attend(const Params &p, Softmax &softmax, unsigned parts, int block) const {
    const Descriptor queries = operand_descriptor(parts + block * 64 * HEAD_BYTES, HEAD_BYTES, 8 * HEAD_BYTES);
    const Descriptor keys = operand_descriptor(parts + PART_BYTES, HEAD_BYTES, 8 * HEAD_BYTES);
    wgmma_begin();
    heads::first_multiply(softmax.scores[0], queries, keys);
#pragma unroll
    for (int along = 32; along < HEAD_BYTES; along += 32)
      heads::multiply(softmax.scores[0], queries + along, keys + along, true);
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers(softmax.scores[0]);

    softmax.weigh<true>(p, 0);
    unsigned weights[TILE_KEYS / 16][4];
#pragma unroll
    for (int step = 0; step < TILE_KEYS / 16; step++) softmax.pack_weights(0, step, weights[step]);
    const Descriptor values = operand_descriptor(parts + 2 * PART_BYTES, HEAD_BYTES, 8 * HEAD_BYTES, PART_BYTES);
    pin_registers(softmax.results[0]);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < TILE_KEYS / 16; step++)
      heads::add_product(softmax.results[0], weights[step], values + 16 * step * HEAD_BYTES);
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers(softmax.results[0]);
  }

  // The parts are ready after `barrier`.
  ING_DEVICE void attend_blocks(const Params &p, unsigned parts, int first, int end, int barrier, int threads) const {
#pragma unroll 1
    for (int i = first; i < end; i++) {
      const int block = threadIdx.x % TEAM_THREADS / 128 * BLOCKS + i,
                first_query = 64 * block + threadIdx.x % 128 / 32 * 16;
      Softmax softmax(p, item, first_query);
      softmax.read_masks(p, 0);
      if (i == first) named_barrier_wait(barrier, threads);
      attend(p, softmax, parts, block);
      if (i == BLOCKS - 1 && !is_last) hand_on_place(threadIdx.x / TEAM_THREADS);
      write_results<Attended, HEAD_DEPTH>(p, softmax, item, first_query);
    }
  }

  ING_DEVICE void finish(const Params &p, Fragment<BLOCKS, GROUPS> &fragment, unsigned staging, unsigned, int) {
    const int team = threadIdx.x / TEAM_THREADS, barrier = 1 + TEAMS + team;
    const unsigned parts = staging + (SHARES_PLACE ? 0 : team * 3 * PART_BYTES);
    if (SHARES_PLACE) {
      named_barrier_wait(PLACE_IS_FREE + team, 2 * TEAM_THREADS);
    } else {
      named_barrier_wait(barrier, TEAM_THREADS);
    }
    keep_parts(p, fragment, parts);
    publish_to_tensor_cores();
    const bool is_shared = SHARES_LAST && is_last;
    if (is_shared) named_barrier_arrive(LAST_IS_READY, 2 * TEAM_THREADS);
    attend_blocks(p, parts, 0, is_shared ? 1 : BLOCKS, barrier, TEAM_THREADS);
  }

  // For the other team, once it has been prepared for the last tile.
  ING_DEVICE void help(const Params &p, unsigned staging) const {
    attend_blocks(p, staging, 1, BLOCKS, LAST_IS_READY, 2 * TEAM_THREADS);
  }
};
