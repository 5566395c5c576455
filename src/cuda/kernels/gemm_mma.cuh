// Matmul and convolution by mma.sync, for every GPU and any strides; true FP32 uses fused multiply-adds instead.
//
// A block computes one TILE_M x TILE_N tile. All threads fill a ring of STAGES slabs of k, and warps then take
// WARP_M x WARP_N each. With WARPS_K > 1, warps also share out each slab, and add their sums in a fixed order.
//
// The emitter defines those, ROW_BYTES, ROWS(p), COLUMNS(p), SLABS(p), Epilogue, and:
//   COPY_A       a lies in memory as aligned chunks of operands; otherwise it is converted through registers. At 2, the
//                copies pass through L1, where the next kernel position finds most of them
//   WHOLE_SLABS  the depth fills its slabs, without padding
//   EARLY_B      b is constant
//   B_SLAB(p, item, slab)            the address of a packed slab of b
//   FIRST_ROW(p, item), FIRST_COLUMN(p, item)   where a batch item or a group begins in the output
//   Source       locates the elements of a
#include "gemm_fragment.cuh"

constexpr int WARPS_M = TILE_M / WARP_M, WARPS_N = TILE_N / WARP_N;
constexpr int THREADS = 32 * WARPS_M * WARPS_N * WARPS_K;
constexpr int BLOCKS = WARP_M / 16, GROUPS = WARP_N / 32;
constexpr int ROW_CHUNKS = ROW_BYTES / 16, ROWS_A_PASS = THREADS / ROW_CHUNKS;
constexpr int A_BYTES = TILE_M * ROW_BYTES, B_BYTES = TILE_N * ROW_BYTES, STAGE_BYTES = A_BYTES + B_BYTES;
constexpr int A_PASSES = (TILE_M + ROWS_A_PASS - 1) / ROWS_A_PASS;

// Each thread fills the same chunk of a few rows in every slab.
struct LoaderA {
  Source::Row rows[A_PASSES];

  ING_DEVICE LoaderA(const Params &p, index_t item, index_t first_row) {
#pragma unroll
    for (int pass = 0; pass < A_PASSES; pass++) {
      // Rows past the end repeat the last one; nothing is written for them.
      rows[pass] = Source::row(p, item, min(first_row + tile_row(pass), (index_t)ROWS(p) - 1));
    }
  }

  static ING_DEVICE int tile_row(int pass) { return pass * ROWS_A_PASS + threadIdx.x / ROW_CHUNKS; }

  // Loads one of PARTS shares of a slab.
  template <int PARTS>
  ING_DEVICE void load(const Params &p, unsigned tile, int slab, int part, bool wanted) const {
    const int chunk = threadIdx.x % ROW_CHUNKS, k = (slab * ROW_CHUNKS + chunk) * CHUNK_ELEMENTS;
#if COPY_A
    const Source::Depth depth = Source::depth(p, k);
    const int bytes = WHOLE_SLABS ? 16 : min(max(depth.left, 0), CHUNK_ELEMENTS) * OPERAND_BYTES;
#pragma unroll
    for (int pass = part; pass < A_PASSES; pass += PARTS) {
      const bool inside = bytes > 0 && Source::inside(p, rows[pass], depth);
      copy_async<COPY_A == 2>(tile + swizzled<ROW_BYTES>(tile_row(pass), chunk),
                              Source::base(p) + (inside ? rows[pass].offset + depth.offset : 0), inside ? bytes : 0,
                              wanted && (TILE_M % ROWS_A_PASS == 0 || tile_row(pass) < TILE_M));
    }
#else
    if (part > 0 || !wanted) return;
    float values[A_PASSES][CHUNK_ELEMENTS];
#pragma unroll
    for (int i = 0; i < CHUNK_ELEMENTS; i++) {
      const Source::Depth depth = Source::depth(p, k + i);
#pragma unroll
      for (int pass = 0; pass < A_PASSES; pass++) {
        const bool inside = depth.left > 0 && Source::inside(p, rows[pass], depth);
        values[pass][i] = inside ? Source::load(p, rows[pass].offset + depth.offset) : 0.f;
      }
    }
#pragma unroll
    for (int pass = 0; pass < A_PASSES; pass++) {
      if (TILE_M % ROWS_A_PASS && tile_row(pass) >= TILE_M) break;
      if (chunk_overflows(values[pass])) ON_OVERFLOW(p);
      store_shared(tile + swizzled<ROW_BYTES>(tile_row(pass), chunk), pack_chunk(values[pass]));
    }
#endif
  }
};

template <int PARTS>
ING_DEVICE void load_b(const Params &p, unsigned tile, index_t item, int slab, index_t first_column, int part,
                       bool wanted) {
  const char *from = B_SLAB(p, item, slab) + (size_t)first_column * ROW_BYTES;
#pragma unroll
  for (int pass = part; pass < (B_BYTES + 16 * THREADS - 1) / (16 * THREADS); pass += PARTS) {
    const int offset = (pass * THREADS + threadIdx.x) * 16;
    copy_async(tile + offset, from + offset, 16, wanted && (B_BYTES % (16 * THREADS) == 0 || offset < B_BYTES));
  }
}

// A Multiplier takes a slab in STEPS, and calls meanwhile(step) for each.
#ifdef OPERAND_F32

struct Multiplier {
  static constexpr int STEPS = 1;

  template <class Meanwhile>
  ING_DEVICE void take_slab(Fragment<BLOCKS, GROUPS> &fragment, unsigned a, unsigned b, int warp_k,
                            Meanwhile meanwhile) {
    const int lane = threadIdx.x % 32;
    meanwhile(0);
#pragma unroll 2
    for (int chunk = warp_k; chunk < ROW_CHUNKS; chunk += WARPS_K) {
      uint4 left[2 * BLOCKS];
#pragma unroll
      for (int slot = 0; slot < 2 * BLOCKS; slot++)
        left[slot] = load_shared(a + swizzled<ROW_BYTES>(8 * slot + lane / 4, chunk));
#pragma unroll
      for (int i = 0; i < 8 * GROUPS; i++) {
        const uint4 right = load_shared(b + swizzled<ROW_BYTES>(i / 2 * 8 + lane % 4 * 2 + i % 2, chunk));
#pragma unroll
        for (int slot = 0; slot < 2 * BLOCKS; slot++) {
          float &sum = fragment.at(slot, i / 8, i % 8);
          sum = fmaf(__uint_as_float(left[slot].x), __uint_as_float(right.x), sum);
          sum = fmaf(__uint_as_float(left[slot].y), __uint_as_float(right.y), sum);
          sum = fmaf(__uint_as_float(left[slot].z), __uint_as_float(right.z), sum);
          sum = fmaf(__uint_as_float(left[slot].w), __uint_as_float(right.w), sum);
        }
      }
    }
  }

  ING_DEVICE void finish(Fragment<BLOCKS, GROUPS> &) {}
};

#else

// A warp's operands for 32 bytes of k.
struct Operands {
  unsigned left[BLOCKS][4], right[2 * GROUPS][4];

  ING_DEVICE void load(unsigned a, unsigned b, int chunk) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int block = 0; block < BLOCKS; block++) {
      load_matrices(left[block], a + block * 16 * ROW_BYTES + swizzled<ROW_BYTES>(lane % 16, chunk + lane / 16));
    }
#pragma unroll
    for (int pair = 0; pair < 2 * GROUPS; pair++) {
      load_matrices(right[pair],
                    b + pair * 16 * ROW_BYTES + swizzled<ROW_BYTES>(lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2));
    }
  }

  ING_DEVICE void multiply(Fragment<BLOCKS, GROUPS> &fragment) {
#pragma unroll
    for (int block = 0; block < BLOCKS; block++) {
      if (COPY_A) round_copied(left[block]);
#pragma unroll
      for (int tile = 0; tile < 4 * GROUPS; tile++) {
        multiply_16x8(&fragment.sums[block][4 * tile], left[block], right[tile / 2][tile % 2 * 2],
                      right[tile / 2][tile % 2 * 2 + 1]);
      }
    }
  }
};

// It multiplies one step behind its loads, even from one slab to the next, so the barrier between slabs leaves no gap.
struct Multiplier {
  static constexpr int STEPS = ROW_CHUNKS / 2 / WARPS_K;
  Operands held = {};

  template <class Meanwhile>
  ING_DEVICE void take_slab(Fragment<BLOCKS, GROUPS> &fragment, unsigned a, unsigned b, int warp_k,
                            Meanwhile meanwhile) {
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      Operands next;
      next.load(a, b, 2 * (step * WARPS_K + warp_k));
      meanwhile(step);
      held.multiply(fragment);
      held = next;
    }
  }

  ING_DEVICE void finish(Fragment<BLOCKS, GROUPS> &fragment) { held.multiply(fragment); }
};

#endif

// Leaves the whole sum with the warps whose warp_k is 0.
ING_DEVICE void add_across_warps(Fragment<BLOCKS, GROUPS> &fragment, Sum *exchange, int warp_k) {
  constexpr int SUMS = BLOCKS * GROUPS * 16, LANES = THREADS / WARPS_K;
  Sum *sums = &fragment.sums[0][0], *mine = exchange + threadIdx.x % LANES;
  __syncthreads();
  if (warp_k > 0) {
#pragma unroll
    for (int i = 0; i < SUMS; i++) mine[((warp_k - 1) * SUMS + i) * LANES] = sums[i];
  }
  __syncthreads();
  if (warp_k == 0) {
#pragma unroll
    for (int i = 0; i < (WARPS_K - 1) * SUMS; i++) sums[i % SUMS] += mine[i * LANES];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) char shared[];
  const unsigned ring = shared_address(shared);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int warp_n = warp % WARPS_N, warp_m = warp / WARPS_N % WARPS_M, warp_k = warp / (WARPS_N * WARPS_M);
  const unsigned tiles_n = (COLUMNS(p) + TILE_N - 1) / TILE_N, tiles_m = (ROWS(p) + TILE_M - 1) / TILE_M;
  const index_t first_column = blockIdx.x % tiles_n * TILE_N;
  const index_t first_row = (index_t)(blockIdx.x / tiles_n % tiles_m) * TILE_M, item = blockIdx.x / tiles_n / tiles_m;
  const int slabs = SLABS(p);

  if (!EARLY_B) ing_wait_for_inputs();
  for (int slab = 0; slab < STAGES - 1 && slab < slabs; slab++) {
    load_b<1>(p, ring + slab * STAGE_BYTES + A_BYTES, item, slab, first_column, 0, true);
  }
  const LoaderA loader(p, item, first_row);
  FragmentWriter<Epilogue, BLOCKS, GROUPS, 32> writer;
  writer.set_columns(p, FIRST_COLUMN(p, item) + first_column + warp_n * WARP_N, FIRST_COLUMN(p, item) + COLUMNS(p));
#pragma unroll
  for (int slot = 0; slot < 2 * BLOCKS; slot++) {
    const index_t row = first_row + warp_m * WARP_M + 8 * slot + lane / 4;
    writer.set_row(p, slot, row < ROWS(p) && warp_k == 0 ? FIRST_ROW(p, item) + row : -1);
  }
  if (EARLY_B) ing_wait_for_inputs();
  ing_release_next();
#pragma unroll 1
  for (int slab = 0; slab < STAGES - 1; slab++) {
    loader.load<1>(p, ring + slab * STAGE_BYTES, slab, 0, slab < slabs);
    copy_commit();
  }
  constexpr bool READ_EARLY = BLOCKS * GROUPS <= 4;
  if (READ_EARLY) writer.read_ahead(p);

  Fragment<BLOCKS, GROUPS> fragment;
  fragment.clear();
  Multiplier multiplier;
  // With two stages a slab is needed as soon as the one before it is done, so its copies cannot be spread out.
  constexpr int PARTS = STAGES > 2 ? Multiplier::STEPS : 1;
  unsigned stage = ring, spare = ring + (STAGES - 1) * STAGE_BYTES;
#pragma unroll 1
  for (int next = STAGES - 1; next < slabs + STAGES - 1; next++) {
    copy_wait<STAGES - 2>();
    __syncthreads();
    const auto copy_part = [&](int part) {
      if (part >= PARTS) return;
      load_b<PARTS>(p, spare + A_BYTES, item, next, first_column, part, next < slabs);
      loader.load<PARTS>(p, spare, next, part, next < slabs);
    };
    multiplier.take_slab(fragment, stage + warp_m * WARP_M * ROW_BYTES, stage + A_BYTES + warp_n * WARP_N * ROW_BYTES,
                         warp_k, copy_part);
    copy_commit();
    spare = stage;
    stage = stage == ring + (STAGES - 1) * STAGE_BYTES ? ring : stage + STAGE_BYTES;
  }
  multiplier.finish(fragment);
  if (!READ_EARLY) writer.read_ahead(p);
  if (WARPS_K > 1) add_across_warps(fragment, (Sum *)shared, warp_k);
  writer.write(p, fragment);
}
