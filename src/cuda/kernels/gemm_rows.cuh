// The finisher of a matmul whose rows are normalised next, as by LayerNorm or softmax. The results stay in the
// accumulators while each reduction is taken over them. Where a row spans ABREAST tiles, those belong to the blocks of
// one cluster, and each warp trades its parts with the warps that hold the same rows in the others.
//
// The emitter defines the epilogue Normalised, and WRITES_RESULT if other tasks need
// the matmul's own result.
#pragma once

#include "gemm_reduce.cuh"

struct Finisher : DirectFinisher {
  static constexpr int SLOTS = 2 * BLOCKS, PARTS_BYTES = 8 * 16;  // a warp's parts: one vector from each four lanes
  static constexpr int MAILBOX_BYTES = ABREAST * PARTS_BYTES + 16;
  static_assert(SLOTS <= 4);

  FragmentWriter<Normalised, BLOCKS, GROUPS, 16> normalised;
  float totals[SLOTS][REDUCTIONS];
  index_t first_row, first_column;

  // There is one for each reduction and warp, with its barrier at the end.
  static ING_DEVICE unsigned mailbox(unsigned staging, int index) { return staging + index * MAILBOX_BYTES; }

  static ING_DEVICE void open(unsigned staging) {
    if (ABREAST > 1 && threadIdx.x < REDUCTIONS * CONSUMERS / 32) {
      barrier_init(mailbox(staging, threadIdx.x) + ABREAST * PARTS_BYTES, 1);
      barrier_publish();
    }
  }

  ING_DEVICE void prepare(const Params &p, const Tile &tile, index_t first, int rank) {
    DirectFinisher::prepare(p, tile, first, rank);
    first_row = tile.first_row, first_column = first;
    if (READ_BUDGET >= 64) normalised.set_columns(p, first_column, COLUMNS(p));
  }

  template <int J>
  static ING_DEVICE void trade(float (&parts)[4], unsigned staging, int rank) {
    const unsigned warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // so the compiler knows that lanes wait alike
    const unsigned box = mailbox(staging, warp * REDUCTIONS + J), barrier = box + ABREAST * PARTS_BYTES;
    const unsigned place = box + threadIdx.x % 32 / 4 * 16;
    if (threadIdx.x % 32 == 0) barrier_expect(barrier, ABREAST * PARTS_BYTES);
#pragma unroll
    for (int first = 0; first < ABREAST; first += 4) {
      const int block = first + threadIdx.x % 4;
      if (first + 4 <= ABREAST || block < ABREAST) {
        send_to_block(address_in_block(place + rank * PARTS_BYTES, block), bits_of_four(parts),
                      address_in_block(barrier, block));
      }
    }
    barrier_wait(barrier, 0);
#pragma unroll
    for (int block = 0; block < ABREAST; block++) {
      const uint4 got = load_shared(place + block * PARTS_BYTES);
      const unsigned words[4] = {got.x, got.y, got.z, got.w};
#pragma unroll
      for (int slot = 0; slot < SLOTS; slot++) {
        const float part = __uint_as_float(words[slot]);
        parts[slot] = block ? Reductions::combine<J>(parts[slot], part) : part;
      }
    }
  }

  template <int J>
  ING_DEVICE void reduce(const Params &p, Fragment<BLOCKS, GROUPS> &fragment, unsigned staging, int rank) {
    float parts[4] = {};
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
      parts[slot] =
          reduce_row<J>(p, fragment, slot, COLUMNS(p) % TILE_N ? COLUMNS(p) - first_column : TILE_N, totals[slot]);
    }
    if (ABREAST > 1) trade<J>(parts, staging, rank);
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) totals[slot][J] = parts[slot];
    if constexpr (J + 1 < REDUCTIONS) reduce<J + 1>(p, fragment, staging, rank);
  }

  ING_DEVICE void keep_results(const Params &p, Fragment<BLOCKS, GROUPS> &fragment) {
    OverflowWatch watch;
    writer.visit(p, fragment, [&](int slot, int group, const auto &lent, const auto &got, Sum(&vector)[8]) {
      SumOrFloat cells[8];
#pragma unroll
      for (int i = 0; i < 8; i++) cells[i].bits = vector[i];
      run_epilogue<Epilogue, WRITES_RESULT>(p, writer, slot, group, lent, got, cells, watch);
#pragma unroll
      for (int i = 0; i < 8; i++) fragment.at(slot, group, i) = cells[i].bits;
    });
    if (WRITES_RESULT) Epilogue::report(p, watch);
  }

  ING_DEVICE void finish(const Params &p, Fragment<BLOCKS, GROUPS> &fragment, unsigned staging, unsigned, int rank) {
    keep_results(p, fragment);
    if (READ_BUDGET < 64) normalised.set_columns(p, first_column, COLUMNS(p));
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
      normalised.set_row(p, slot, writer.live[slot] ? first_row + tile_row(slot) : -1);
    }
    normalised.read_ahead(p);
    reduce<0>(p, fragment, staging, rank);
    OverflowWatch watch;
    normalised.visit(p, fragment, [&](int slot, int group, const auto &lent, const auto &got, Sum(&)[8]) {
      float vector[8];
      fragment.get_floats(slot, group, vector);
      run_epilogue<Normalised, true>(p, normalised, slot, group, lent, got, vector, watch, totals[slot]);
    });
    Normalised::report(p, watch);
  }
};
