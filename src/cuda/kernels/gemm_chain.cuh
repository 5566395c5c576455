// Two matmuls in a row on Hopper, such as a narrow MLP, with the hidden tensor passed on in registers.
//
// Blocks are persistent. Each of WARPGROUPS takes 64 rows at a time, keeps them in shared memory, and works through
// the hidden columns CHUNK at a time: the first product, its epilogue, and then that chunk's share of the second. The
// warpgroups take turns, so one multiplies while another runs an epilogue. One thread streams the weights of
// both products through a ring of STAGES, or loads them once if they all fit.
//
// The second weights take their depth in the order in which accumulators hold it (gemm_fragment.cuh).
//
// The emitter also defines ROWS(p), DEPTH, HIDDEN, COLUMNS(p), TILE_N, MAP_A, FIRST_B(p), B_SLAB, the epilogues Hidden
// and Epilogue, WRITES_HIDDEN, multiply() and add_product(). With REDUCTIONS, the rows are normalised first by the
// epilogue Normalised, and also written if WRITES_NORMALISED.
#include "gemm_fragment.cuh"
#include "ring.cuh"
#ifdef REDUCTIONS
#include "gemm_reduce.cuh"
#endif

constexpr int CHUNKS = HIDDEN / CHUNK, A_SLABS = (DEPTH + 63) / 64, A_SLAB_BYTES = 64 * ROW_BYTES;
constexpr int FIRST_BYTES = A_SLABS * CHUNK * ROW_BYTES, SECOND_BYTES = CHUNK / 64 * TILE_N * ROW_BYTES;
constexpr int STAGE_BYTES = FIRST_BYTES > SECOND_BYTES ? FIRST_BYTES : SECOND_BYTES;
constexpr int TURN = 1 + WARPGROUPS;  // the first of the named barriers that give a turn
constexpr bool RESIDENT = STAGES == 2 * CHUNKS;

struct Shared {
  unsigned base;

  ING_DEVICE unsigned a(int warpgroup) const { return base + warpgroup * A_SLABS * A_SLAB_BYTES; }
  ING_DEVICE unsigned b(int stage) const { return a(WARPGROUPS) + stage * STAGE_BYTES; }
  ING_DEVICE unsigned full(int stage) const { return b(STAGES) + 8 * stage; }
  ING_DEVICE unsigned empty(int stage) const { return full(STAGES + stage); }
  ING_DEVICE unsigned a_full(int warpgroup) const { return full(2 * STAGES + warpgroup); }
};

using Cursor = RingCursor<STAGES>;

ING_DEVICE unsigned tile_count(const Params &p) { return (ROWS(p) + 64 * WARPGROUPS - 1) / (64 * WARPGROUPS); }

ING_DEVICE void load_weights(const Params &p, Shared shared) {
  Cursor cursor;
  for (unsigned tile = blockIdx.x; tile < tile_count(p); tile += gridDim.x) {
#pragma unroll 1
    for (int turn = 0; turn < 2 * CHUNKS; turn++, cursor.advance()) {
      const bool is_first = turn % 2 == 0;
      const int chunk = turn / 2, slab_bytes = (is_first ? CHUNK : TILE_N) * ROW_BYTES;
      const int slabs = is_first ? A_SLABS : CHUNK / 64;
      const char *from = is_first ? FIRST_B(p) + chunk * slab_bytes : B_SLAB(p, 0, chunk * slabs);
      barrier_wait(shared.empty(cursor.stage), cursor.parity ^ 1);
      barrier_expect(shared.full(cursor.stage), slabs * slab_bytes);
#pragma unroll 1
      for (int slab = 0; slab < slabs; slab++, from += (is_first ? HIDDEN : TILE_N) * ROW_BYTES) {
        copy_bulk(shared.b(cursor.stage) + slab * slab_bytes, from, slab_bytes, shared.full(cursor.stage));
      }
    }
    if (RESIDENT) return;
  }
}

// One warpgroup's work.
struct Chain {
  const Params &p;
  Shared shared;
  int warpgroup;
  Cursor cursor;

  ING_DEVICE index_t first_row(unsigned tile) const {
    return ((index_t)(BACKWARDS(p) ? tile_count(p) - 1 - tile : tile) * WARPGROUPS + warpgroup) * 64;
  }
  static ING_DEVICE int local_row(int slot) { return threadIdx.x % 128 / 32 * 16 + slot * 8 + threadIdx.x % 32 / 4; }

  template <class Writer>
  ING_DEVICE void set_rows(Writer &writer, unsigned tile) const {
#pragma unroll
    for (int slot = 0; slot < 2; slot++) {
      const index_t row = first_row(tile) + local_row(slot);
      writer.set_row(p, slot, row < ROWS(p) ? row : -1);
    }
  }

  ING_DEVICE void load_a(unsigned tile) const {
    if (threadIdx.x % 128 > 0 || tile >= tile_count(p)) return;
    barrier_expect(shared.a_full(warpgroup), A_SLABS * A_SLAB_BYTES);
#pragma unroll
    for (int slab = 0; slab < A_SLABS; slab++) {
      copy_box(shared.a(warpgroup) + slab * A_SLAB_BYTES, MAP_A(p), shared.a_full(warpgroup), 64 * slab,
               first_row(tile));
    }
  }

#ifdef REDUCTIONS
  static constexpr int A_GROUPS = (DEPTH + 31) / 32;
  using Normaliser = FragmentWriter<Normalised, 1, A_GROUPS, 16>;

  ING_DEVICE unsigned place(int slot, int group) const {
    return shared.a(warpgroup) + group / 2 * A_SLAB_BYTES +
           swizzled<ROW_BYTES>(local_row(slot), group % 2 * 4 + threadIdx.x % 4);
  }

  template <int J>
  ING_DEVICE void reduce(Fragment<1, A_GROUPS> &rows, float (&totals)[2][REDUCTIONS]) const {
#pragma unroll
    for (int slot = 0; slot < 2; slot++) totals[slot][J] = reduce_row<J>(p, rows, slot, DEPTH, totals[slot]);
    if constexpr (J + 1 < REDUCTIONS) reduce<J + 1>(rows, totals);
  }

  ING_DEVICE void normalise(Normaliser &writer) const {
    Fragment<1, A_GROUPS> rows;
#pragma unroll
    for (int i = 0; i < 2 * A_GROUPS; i++) {
      float vector[8];
      unpack_chunk(load_shared(place(i % 2, i / 2)), vector);
      rows.set(i % 2, i / 2, vector);
    }
    float totals[2][REDUCTIONS];
    reduce<0>(rows, totals);
    OverflowWatch watch;
    writer.visit(p, rows, [&](int slot, int group, const auto &lent, const auto &got, float(&vector)[8]) {
      run_epilogue<Normalised, WRITES_NORMALISED>(p, writer, slot, group, lent, got, vector, watch, totals[slot]);
      if (32 * group + threadIdx.x % 4 * 8 < DEPTH) store_shared(place(slot, group), pack_chunk(vector));
    });
    Normalised::report(p, watch);
    publish_to_tensor_cores();
    named_barrier_wait(1 + warpgroup, 128);
  }
#endif

  ING_DEVICE void await_a(unsigned tile, int parity) const {
#ifdef REDUCTIONS
    Normaliser writer;
    writer.set_columns(p, 0, DEPTH);
    set_rows(writer, tile);
    writer.read_ahead(p);
    barrier_wait(shared.a_full(warpgroup), parity);
    normalise(writer);
#else
    barrier_wait(shared.a_full(warpgroup), parity);
#endif
  }

  // Waits for the next stage of weights.
  ING_DEVICE int take(Descriptor &b) {
    const int stage = cursor.stage;
    b = operand_descriptor(shared.b(stage), ROW_BYTES, 8 * ROW_BYTES);
    barrier_wait(shared.full(stage), RESIDENT ? 0 : cursor.parity);
    cursor.advance();
    return stage;
  }

  ING_DEVICE void release(int stage) const {
    if (!RESIDENT && threadIdx.x % 32 == 0) barrier_arrive(shared.empty(stage));
  }

  ING_DEVICE int start_first(Fragment<1, CHUNK / 32> &hidden) {
    const Descriptor a = operand_descriptor(shared.a(warpgroup), ROW_BYTES, 8 * ROW_BYTES);
    Descriptor b;
    const int stage = take(b);
    wgmma_begin();
    first_multiply(hidden.sums[0], a, b);
#pragma unroll
    for (int i = 1; i < (DEPTH + 15) / 16; i++) {
      multiply(hidden.sums[0], a + (i / 4 * A_SLAB_BYTES + i % 4 * 32), b + (i / 4 * CHUNK * ROW_BYTES + i % 4 * 32),
               true);
    }
    wgmma_commit();
    return stage;
  }

  ING_DEVICE int start_second(Fragment<1, TILE_N / 32> &result, const unsigned (&left)[CHUNK / 16][4]) {
    Descriptor b;
    const int stage = take(b);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < CHUNK / 16; i++)
      add_chained(result.sums[0], left[i], b + (i / 4 * TILE_N * ROW_BYTES + i % 4 * 32));
    wgmma_commit();
    return stage;
  }

  ING_DEVICE void pass_turn() const {
    if (WARPGROUPS > 1) named_barrier_arrive(TURN + (warpgroup + 1) % WARPGROUPS, 256);
  }

  using HiddenWriter = FragmentWriter<Hidden, 1, CHUNK / 32, READ_BUDGET>;

  ING_DEVICE void finish_chunk(HiddenWriter &writer, Fragment<1, CHUNK / 32> &hidden, unsigned (&left)[CHUNK / 16][4],
                               OverflowWatch &watch) const {
    writer.visit(p, hidden, [&](int slot, int group, const auto &lent, const auto &got, float(&vector)[8]) {
      run_epilogue<Hidden, WRITES_HIDDEN>(p, writer, slot, group, lent, got, vector, watch);
#pragma unroll
      for (int i = 0; i < 4; i++) left[2 * group + i / 2][i % 2 * 2 + slot] = pack_word(vector + 2 * i);
    });
  }

  ING_DEVICE void run_tile(unsigned tile, int parity) {
    HiddenWriter hidden_writer;
    const auto prepare = [&](int chunk) {
      hidden_writer.set_columns(p, chunk * CHUNK, HIDDEN);
      hidden_writer.read_ahead(p);
    };
    set_rows(hidden_writer, tile);
    prepare(0);
    await_a(tile, parity);

    Fragment<1, CHUNK / 32> hidden;
    Fragment<1, TILE_N / 32> result;
    unsigned left[CHUNK / 16][4];
    OverflowWatch watch;
    result.clear();
    const int opening = start_first(hidden);
    wait_for_sums(hidden);
    release(opening);
#pragma unroll 1
    for (int chunk = 1; chunk < CHUNKS; chunk++) {
      finish_chunk(hidden_writer, hidden, left, watch);
      prepare(chunk);
      if (WARPGROUPS > 1) named_barrier_wait(TURN + warpgroup, 256);
      const int second = start_second(result, left), first = start_first(hidden);
      if (chunk + 1 < CHUNKS || warpgroup + 1 < WARPGROUPS || tile + gridDim.x < tile_count(p)) pass_turn();
      wgmma_wait<1>();
      release(second);
      wait_for_sums(hidden);
      pin_registers(result.sums[0]);
      release(first);
    }
    named_barrier_wait(1 + warpgroup, 128);
    load_a(tile + gridDim.x);
    __syncwarp();
    FragmentWriter<Epilogue, 1, TILE_N / 32, READ_BUDGET + CHUNK / 2> writer;
    constexpr bool READS_EARLY = sizeof writer.reads + sizeof hidden_writer.reads <= 4 * (READ_BUDGET + CHUNK / 8);
    set_rows(writer, tile);
    if (READS_EARLY) writer.set_columns(p, 0, COLUMNS(p)), writer.read_ahead(p);
    finish_chunk(hidden_writer, hidden, left, watch);
    Hidden::report(p, watch);
    if (!READS_EARLY) writer.set_columns(p, 0, COLUMNS(p)), writer.read_ahead(p);
    const int closing = start_second(result, left);
    wait_for_sums(result);
    release(closing);
    writer.write(p, result);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) ing_kernel(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) char memory[];
  const Shared shared = {shared_address(memory)};
  if (threadIdx.x < 2 * STAGES + WARPGROUPS) {
    barrier_init(shared.full(threadIdx.x), threadIdx.x / STAGES == 1 ? 4 * WARPGROUPS : 1);
    barrier_publish();
  }
  __syncthreads();
  const int warpgroup = __shfl_sync(~0u, threadIdx.x / 128, 0);
  if (warpgroup < WARPGROUPS) {
    if (CONSUMER_REGISTERS) take_registers<CONSUMER_REGISTERS ? CONSUMER_REGISTERS : 24>();
    Chain chain = {p, shared, warpgroup, Cursor()};
    prefetch_map(MAP_A(p));
    ing_wait_for_inputs();
    ing_release_next();
    chain.load_a(blockIdx.x);
    __syncwarp();
    if (CHUNKS > 1 && warpgroup == WARPGROUPS - 1) chain.pass_turn();
    int parity = 0;
#pragma unroll 1
    for (unsigned tile = blockIdx.x; tile < tile_count(p); tile += gridDim.x, parity ^= 1) chain.run_tile(tile, parity);
  } else {
    if (CONSUMER_REGISTERS) give_up_registers<32>();
    if (threadIdx.x == 128 * WARPGROUPS) load_weights(p, shared);
  }
}
