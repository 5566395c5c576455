// Matmul and convolution on Hopper: wgmma, fed through a ring of STAGES by warps that do nothing else.
//
// Blocks are persistent, and walk over TILE_M x TILE_N tiles. TEAMS teams of TEAM_GROUPS warpgroups take the tiles in
// turn, so that one multiplies while another runs its epilogue. One thread loads b; for weights it does not wait for
// the previous kernel. With RESIDENT_B a block keeps to one column of tiles, and loads its b once. With PAIR = 2, the
// two blocks of a cluster take tiles that share b, and each loads half of it for both. The ABREAST blocks of
// a cluster take one row of tiles, for gemm_rows.cuh.
//
// The emitter also defines ROW_BYTES, STEP_SLABS, STEPS(p), TILES_M(p), COLUMNS(p), B_SLAB(p, item, slab), EARLY_B,
// Epilogue, multiply(), the layout of shared memory, and what the files below ask for.
constexpr int TEAM_THREADS = 128 * TEAM_GROUPS, CONSUMERS = TEAMS * TEAM_THREADS;
constexpr int BLOCKS = TILE_M / 64 / TEAM_GROUPS, GROUPS = TILE_N / 32;
constexpr int SLAB_BYTES = TILE_N * ROW_BYTES, B_STEP_BYTES = STEP_SLABS * SLAB_BYTES;
constexpr int CLUSTER = SPLIT * PAIR * ABREAST;

#include "gemm_loaders.cuh"
// These use Tile.
#include "gemm_finishers.cuh"
#include "gemm_prologue.cuh"
#include "ring.cuh"
#ifdef LOADER_CELLS
#include "gemm_cells_mend.cuh"
#endif

// Where things lie in shared memory, and which tiles and steps are this block's.
struct Work {
  unsigned shared, tiles_n, tiles, first_tile, tile_stride;
  int rank, first_step, steps;

  ING_DEVICE Work(const Params &p, unsigned shared_base) : shared(shared_base) {
    rank = blockIdx.x % CLUSTER;
    tiles_n = (COLUMNS(p) + TILE_N - 1) / TILE_N;
    tiles = (TILES_M(p) + PAIR - 1) / PAIR * tiles_n;
    first_tile = blockIdx.x / (SPLIT * PAIR), tile_stride = gridDim.x / (SPLIT * PAIR);
    first_step = SPLIT > 1 ? rank * STEPS(p) / SPLIT : 0;
    steps = (SPLIT > 1 ? (rank + 1) * STEPS(p) / SPLIT : STEPS(p)) - first_step;
  }

  ING_DEVICE Tile tile(const Params &p, unsigned index) const {
    const unsigned row = (BACKWARDS(p) ? tiles - 1 - index : index) / tiles_n;
    return Tile(p, row * PAIR + rank % PAIR);
  }
  ING_DEVICE index_t first_column(unsigned index) const { return index % tiles_n * TILE_N; }
  ING_DEVICE unsigned a(int stage) const { return shared + stage * A_STAGE_BYTES; }
  ING_DEVICE unsigned b(int stage) const { return shared + B_OFFSET + stage * B_STEP_BYTES; }
  ING_DEVICE unsigned full(int stage) const { return shared + BARRIER_OFFSET + 8 * stage; }
  ING_DEVICE unsigned empty(int stage) const { return full(STAGES + stage); }
  ING_DEVICE unsigned b_resident() const { return full(2 * STAGES); }
  ING_DEVICE unsigned delivered() const { return full(2 * STAGES + 1); }
};

using Cursor = RingCursor<STAGES>;

ING_DEVICE void load_all_a(const Params &p, const Work &work) {
#ifdef MAP_A
  prefetch_map(MAP_A(p));
#endif
  ing_wait_for_inputs();
  Cursor cursor;
  for (unsigned index = work.first_tile; index < work.tiles; index += work.tile_stride) {
    const Loader loader(p, work.tile(p, index));
    for (int step = 0; step < work.steps; step++, cursor.advance()) {
      barrier_wait(work.empty(cursor.stage), cursor.parity ^ 1);
      loader.load(p, work.a(cursor.stage), work.full(cursor.stage), work.first_step + step);
    }
  }
}

ING_DEVICE const char *b_slab(const Params &p, const Work &work, unsigned index, int slab) {
  return B_SLAB(p, 0, work.first_step * STEP_SLABS + slab) + (size_t)work.first_column(index) * ROW_BYTES;
}

ING_DEVICE void load_all_b(const Params &p, const Work &work) {
  if (!EARLY_B) ing_wait_for_inputs();
  if (RESIDENT_B) {
    barrier_expect(work.b_resident(), work.steps * B_STEP_BYTES);
    for (int slab = 0; slab < work.steps * STEP_SLABS; slab++) {
      copy_bulk(work.b(0) + slab * SLAB_BYTES, b_slab(p, work, work.first_tile, slab), SLAB_BYTES, work.b_resident());
    }
    return;
  }
  Cursor cursor;
  for (unsigned index = work.first_tile; index < work.tiles; index += work.tile_stride) {
    for (int step = 0; step < work.steps; step++, cursor.advance()) {
      if (EARLY_B && step == STAGES && index == work.first_tile && index < work.tiles_n && work.rank % PAIR == 0) {
        // The ring is full, and stays so until the previous kernel ends. Meanwhile the rest can come as far as L2.
        for (int slab = step * STEP_SLABS; slab < work.steps * STEP_SLABS; slab++) {
          prefetch_bulk(b_slab(p, work, index, slab), SLAB_BYTES);
        }
      }
      barrier_wait(work.empty(cursor.stage), cursor.parity ^ 1);
      barrier_expect(work.full(cursor.stage), B_STEP_BYTES);
#pragma unroll
      for (int slab = 0; slab < STEP_SLABS; slab++) {
        const unsigned to = work.b(cursor.stage) + slab * SLAB_BYTES;
        const char *from = b_slab(p, work, index, step * STEP_SLABS + slab);
        if (PAIR == 1) {
          copy_bulk(to, from, SLAB_BYTES, work.full(cursor.stage));
        } else {
          const int share = work.rank * (SLAB_BYTES / PAIR);
          copy_bulk_to_blocks(to + share, from + share, SLAB_BYTES / PAIR, work.full(cursor.stage), (1 << PAIR) - 1);
        }
      }
    }
  }
  // The GPU faults ("CTA not present") if a block exits while the other's arrivals are on their way to it. A relaxed
  // meeting of the cluster can overtake them, so this waits for the arrivals themselves.
  for (int stage = 0; PAIR > 1 && stage < STAGES; stage++, cursor.advance()) {
    barrier_wait(work.empty(cursor.stage), cursor.parity ^ 1);
  }
}

ING_DEVICE void release_stage(const Work &work, int stage) {
  const int lane = threadIdx.x % 32;
  if (PAIR == 1) {
    if (lane == 0) barrier_arrive(work.empty(stage));
  } else if (lane < PAIR) {
    barrier_arrive_remote(address_in_block(work.empty(stage), lane));
  }
}

// Tensor cores add FP8 products with few bits, so every CARRY_STEPS steps the sums are moved to true FP32.
struct Carry {
  Sum sums[CARRY_STEPS ? BLOCKS * GROUPS * 16 : 1] = {};

  static ING_DEVICE bool is_due(int step) { return CARRY_STEPS && step % (CARRY_STEPS + !CARRY_STEPS) == 0; }

  template <bool BACK>
  ING_DEVICE void move(Fragment<BLOCKS, GROUPS> &fragment) {
#pragma unroll
    for (int i = 0; CARRY_STEPS && i < BLOCKS * GROUPS * 16; i++) {
      Sum &sum = fragment.sums[i / (GROUPS * 16)][i % (GROUPS * 16)];
      (BACK ? sum : sums[i]) = sum + sums[i];
    }
  }
};

// The FIRST step is code of its own. Were it a predicate that tells it to ignore the sums, the assembler would keep
// their registers from any other use, and the epilogue would be starved of them.
template <bool FIRST>
ING_DEVICE void multiply_step(const Params &p, const Work &work, Cursor cursor, int step, int first_block,
                              Prologue &prologue, Fragment<BLOCKS, GROUPS> &fragment) {
  const Descriptor a = Tile::descriptor(work.a(cursor.stage), first_block);
  const Descriptor b = operand_descriptor(work.b(RESIDENT_B ? step : cursor.stage), ROW_BYTES, 8 * ROW_BYTES);
  barrier_wait(work.full(cursor.stage), cursor.parity);
  prologue.before_multiply(p, work.a(cursor.stage), work.first_step + step);
  wgmma_begin();
#pragma unroll
  for (int i = 0; i < STEP_SLABS * ROW_BYTES / 32; i++) {
    const int slab = i / (ROW_BYTES / 32), along = i % (ROW_BYTES / 32) * 32;
#pragma unroll
    for (int block = 0; block < BLOCKS; block++) {
      const Descriptor left = a + (block * Tile::BLOCK_PITCH + Tile::slab_offset(slab) + along),
                       right = b + (slab * SLAB_BYTES + along);
      if (FIRST && i == 0) {
        first_multiply(fragment.sums[block], left, right);
      } else {
        multiply(fragment.sums[block], left, right, FIRST || i > 0 || !Carry::is_due(step));
      }
    }
  }
  wgmma_commit();
}

// Issues a tile's multiplications, and returns the stage that the last of them still reads.
ING_DEVICE int multiply_tile(const Params &p, const Work &work, Cursor cursor, int first_block, Prologue &prologue,
                             Fragment<BLOCKS, GROUPS> &fragment, Carry &carry) {
  multiply_step<true>(p, work, cursor, 0, first_block, prologue, fragment);
#pragma unroll 1
  for (int step = 1; step < work.steps; step++) {
    const int previous = cursor.stage;
    cursor.advance();
    if (Carry::is_due(step)) {
      wait_for_sums(fragment);
      carry.move<false>(fragment);
    }
    multiply_step<false>(p, work, cursor, step, first_block, prologue, fragment);
    wgmma_wait<1>();
    release_stage(work, previous);
  }
  return cursor.stage;
}

ING_DEVICE void consume(const Params &p, const Work &work, int warpgroup) {
  const int team = warpgroup / TEAM_GROUPS;
  unsigned turn = team;
#ifdef HEADS
  if (team == TEAMS - 1) Finisher::hand_on_place(team);
#endif
  for (unsigned index = work.first_tile + team * work.tile_stride; index < work.tiles;
       index += TEAMS * work.tile_stride, turn += TEAMS) {
    Finisher finisher;
    finisher.prepare(p, work.tile(p, index), work.first_column(index), work.rank);
    Prologue prologue(p, work.tile(p, index), work.first_column(index));
    if (turn == team) {
      ing_wait_for_inputs();
      ing_release_next();
    }
    prologue.read_ahead(p, work.first_step);
    finisher.read_ahead(p);
    if (RESIDENT_B && turn == team) barrier_wait(work.b_resident(), 0);
    Fragment<BLOCKS, GROUPS> fragment;

    // A barrier's parity tells only this lap from the last, so a team must not look at the ring before its turn.
    if (TEAMS > 1 && turn > 0) named_barrier_wait(1 + team, 2 * TEAM_THREADS);
    Carry carry;
    const int last =
        multiply_tile(p, work, Cursor(turn * work.steps), warpgroup % TEAM_GROUPS * BLOCKS, prologue, fragment, carry);
    if (TEAMS > 1 && index + work.tile_stride < work.tiles)
      named_barrier_arrive(1 + (team + 1) % TEAMS, 2 * TEAM_THREADS);
    wait_for_sums(fragment);
#ifdef LOADER_CELLS
    mend_sums(fragment, work.a(last), work.b(0), warpgroup % TEAM_GROUPS * BLOCKS);
#endif
    release_stage(work, last);
    carry.move<true>(fragment);
    prologue.after_multiply(p, fragment);
#ifdef HEADS
    finisher.is_last = index + work.tile_stride >= work.tiles;
#endif
    finisher.finish(p, fragment, work.shared + STAGING_OFFSET, work.delivered(), work.rank);
    if (SPLIT * ABREAST > 1) break;
  }
#ifdef HEADS
  const unsigned last_turn = (work.tiles - 1 - work.first_tile) / work.tile_stride,
                 last = work.first_tile + last_turn * work.tile_stride;
  if (Finisher::SHARES_LAST && last_turn % TEAMS != team) {
    Finisher helper;
    helper.prepare(p, work.tile(p, last), work.first_column(last), work.rank);
    helper.is_last = true;
    ing_wait_for_inputs();
    helper.help(p, work.shared + STAGING_OFFSET);
  }
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) ing_kernel(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) char shared[];
  const Work work(p, shared_address(shared));
  if (threadIdx.x < STAGES) {
    barrier_init(work.full(threadIdx.x), Loader::LANES + !RESIDENT_B);
    barrier_init(work.empty(threadIdx.x), 4 * TEAM_GROUPS * PAIR);
    if (threadIdx.x == 0) {
      barrier_init(work.b_resident(), 1);
      barrier_init(work.delivered(), 1);
    }
    barrier_publish();
  }
#ifdef REDUCTIONS
  Finisher::open(work.shared + STAGING_OFFSET);
#endif
  __syncthreads();
  if (CLUSTER > 1) cluster_meet();
  if (SPLIT > 1 && threadIdx.x == 0) barrier_expect(work.delivered(), TILE_M * TILE_N * 4);

  // The shuffle tells the compiler that this is the same across a warp.
  const int warpgroup = __shfl_sync(~0u, threadIdx.x / 128, 0);
  if (warpgroup < TEAMS * TEAM_GROUPS) {
    if (CONSUMER_REGISTERS) take_registers<CONSUMER_REGISTERS ? CONSUMER_REGISTERS : 24>();
    consume(p, work, warpgroup);
  } else {
    if (CONSUMER_REGISTERS) give_up_registers<40>();
    if (threadIdx.x == CONSUMERS + 32) load_all_b(p, work);
    if (threadIdx.x < CONSUMERS + Loader::LANES) load_all_a(p, work);
#if WRITES_NORM
    if (threadIdx.x >= CONSUMERS + 64) write_normalised_rows(p, (threadIdx.x - CONSUMERS - 64) / 32, 2);
#endif
  }
}
