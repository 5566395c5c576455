// Attention on tensor cores in one pass, with a running softmax: the scores never leave registers.
//
// A block takes TILE_M queries of one item, and walks over the keys TILE_N at a time. A warp has WARP_M of the queries
// and WARP_N of each tile's keys; warps that shared out the keys join their results at the end.
//
// Where there are too few queries to fill the GPU, SPLIT blocks share out the keys too. They leave their results at
// PARTS(p), and a second launch, with JOINS, joins those in the same way.
//
// The emitter defines those, STAGES, the head sizes DEPTH and VALUE_DEPTH, Epilogue, ON_OVERFLOW(p), and the structs
// Q, K and V, with Type, CHUNKED, base(p, item), row_stride(p) and column_stride(p).
#include "operand.cuh"

constexpr int WARPS_M = TILE_M / WARP_M, WARPS_N = TILE_N / WARP_N, THREADS = 32 * WARPS_M * WARPS_N;
constexpr int BLOCKS = WARP_M / 16, KEY_TILES = WARP_N / 8;
constexpr int KEY_STEPS = (DEPTH * OPERAND_BYTES + 31) / 32, VALUE_TILES = (VALUE_DEPTH + 15) / 16 * 2;
// A pitch that is an odd number of chunks keeps the 8 rows of a matrix in different banks.
constexpr int KEY_PITCH = KEY_STEPS * 32 + 16, VALUE_PITCH = VALUE_TILES * 8 * OPERAND_BYTES + 16;
constexpr int STAGE_BYTES = TILE_N * (KEY_PITCH + VALUE_PITCH);
constexpr int RESULT_PITCH = VALUE_TILES * 8 + 8;  // in floats; the first two of the padding hold the softmax's state

constexpr int VECTORS = (VALUE_DEPTH + 7) / 8;
constexpr int QUERY_BLOCKS = BLOCKS;

#include "attention_softmax.cuh"

// Fills ROWS rows of PITCH - 16 bytes, with zeros beyond the matrix.
template <class Matrix, int ROWS, int WIDTH, int PITCH>
ING_DEVICE void load_rows(const Params &p, unsigned to, index_t item, index_t first, index_t end) {
  constexpr int CHUNKS = PITCH / 16 - 1, PASSES = (ROWS * CHUNKS + THREADS - 1) / THREADS;
  const auto base = Matrix::base(p, item);
#pragma unroll
  for (int pass = 0; pass < PASSES; pass++) {
    const unsigned i = pass * THREADS + threadIdx.x;
    if (ROWS * CHUNKS % THREADS && i >= ROWS * CHUNKS) break;
    const int row = i / CHUNKS, column = i % CHUNKS * CHUNK_ELEMENTS;
    const int count = first + row < end ? min(max(WIDTH - column, 0), CHUNK_ELEMENTS) : 0;
    const index_t offset = (first + row) * Matrix::row_stride(p) + column * Matrix::column_stride(p);
    const unsigned address = to + row * PITCH + column * OPERAND_BYTES;
    if constexpr (Matrix::CHUNKED) {
      copy_async(address, base + (count ? offset : 0), count * OPERAND_BYTES);
    } else {
      float values[CHUNK_ELEMENTS];
#pragma unroll
      for (int j = 0; j < CHUNK_ELEMENTS; j++) {
        values[j] = j < count ? Matrix::Type::load(base[offset + j * Matrix::column_stride(p)]) : 0.f;
      }
      if (chunk_overflows(values)) ON_OVERFLOW(p);
      store_shared(address, pack_chunk(values));
    }
  }
}

ING_DEVICE void load_stage(const Params &p, unsigned ring, index_t item, int step, int end_step) {
  const unsigned stage = ring + step % STAGES * STAGE_BYTES;
  if (step < end_step) {
    load_rows<K, TILE_N, DEPTH, KEY_PITCH>(p, stage, item, step * TILE_N, KEYS(p));
    load_rows<V, TILE_N, VALUE_DEPTH, VALUE_PITCH>(p, stage + TILE_N * KEY_PITCH, item, step * TILE_N, KEYS(p));
  }
  copy_commit();
}

// One warp's queries.
struct Queries : Softmax {
  using Softmax::Softmax;
  unsigned operands[BLOCKS][KEY_STEPS][4];

  ING_DEVICE void take(unsigned tile) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < BLOCKS * KEY_STEPS; i++) {
      const int block = i / KEY_STEPS, step = i % KEY_STEPS;
      load_matrices(operands[block][step], tile + (16 * block + lane % 16) * KEY_PITCH + step * 32 + lane / 16 * 16);
      round_copied(operands[block][step]);
    }
  }

  // In the last step, groups of keys past the end are skipped.
  template <bool LAST>
  ING_DEVICE void find_scores(const Params &p, unsigned keys, index_t first_key) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < BLOCKS * KEY_TILES * 4; i++) (&scores[0][0])[i] = 0;
#pragma unroll
    for (int pair = 0; pair < KEY_TILES / 2; pair++) {
      if (LAST && first_key + 16 * pair >= KEYS(p)) break;
#pragma unroll
      for (int step = 0; step < KEY_STEPS; step++) {
        unsigned right[4];
        load_matrices(right, keys + (16 * pair + lane % 8 + lane / 16 * 8) * KEY_PITCH + step * 32 + lane / 8 % 2 * 16);
        round_copied(right);
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
          multiply_16x8(&scores[block][8 * pair], operands[block][step], right[0], right[1]);
          multiply_16x8(&scores[block][8 * pair + 4], operands[block][step], right[2], right[3]);
        }
      }
    }
  }

  template <bool LAST>
  ING_DEVICE void add_values(const Params &p, unsigned values, index_t first_key) {
    const int lane = threadIdx.x % 32;
    constexpr int KEYS_A_STEP = 32 / OPERAND_BYTES;
#pragma unroll
    for (int step = 0; step < WARP_N / KEYS_A_STEP; step++) {
      if (LAST && first_key + KEYS_A_STEP * step >= KEYS(p)) break;
      unsigned left[BLOCKS][4];
#pragma unroll
      for (int block = 0; block < BLOCKS; block++) pack_weights(block, step, left[block]);
#pragma unroll
      for (int pair = 0; pair < VALUE_TILES / 2; pair++) {
        unsigned right[4];
        if (OPERAND_BYTES == 2) {
          load_matrices_transposed(right, values + (16 * step + lane % 16) * VALUE_PITCH + pair * 32 + lane / 16 * 16);
        } else {
#pragma unroll
          for (int i = 0; i < 4; i++) {
            right[i] = load_shared_word(values + (8 * step + lane % 4 * 2 + i % 2) * VALUE_PITCH +
                                        (16 * pair + i / 2 * 8 + lane / 4) * 4);
          }
          round_copied(right);
        }
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
          multiply_16x8(&results[block][8 * pair], left[block], right[0], right[1]);
          multiply_16x8(&results[block][8 * pair + 4], left[block], right[2], right[3]);
        }
      }
    }
  }

  template <bool LAST>
  ING_DEVICE void attend(const Params &p, unsigned stage, int warp_n, index_t first_key) {
    find_scores<LAST>(p, stage + warp_n * WARP_N * KEY_PITCH, first_key);
    weigh<LAST>(p, first_key);
    add_values<LAST>(p, stage + TILE_N * KEY_PITCH + warp_n * WARP_N * VALUE_PITCH, first_key);
  }

  ING_DEVICE void hand_over(float *rows) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int slot = 0; slot < 2 * BLOCKS; slot++) {
      float *row = rows + (8 * slot + lane / 4) * RESULT_PITCH;
      const float sum = row_total(slot);
      if (lane % 4 == 0) *(float2 *)(row + 8 * VALUE_TILES) = make_float2(largest[slot], sum);
#pragma unroll
      for (int tile = 0; tile < VALUE_TILES; tile++) {
        *(float2 *)(row + 8 * tile + lane % 4 * 2) = make_float2(result(slot, 2 * tile), result(slot, 2 * tile + 1));
      }
    }
  }
};

// Joins COUNT results for 8 neighbouring columns of one row, which are `pitch` apart. Returns the softmax's state.
template <int COUNT>
ING_DEVICE float2 join(const float *row, int pitch, int column, float (&vector)[8]) {
  float2 states[COUNT];
  float most = MINUS_INFINITY, total = 0;
#pragma unroll
  for (int part = 0; part < COUNT; part++) {
    states[part] = *(const float2 *)(row + part * pitch + 8 * VALUE_TILES);
    most = fmaxf(most, states[part].x);
  }
#pragma unroll
  for (int part = 0; part < COUNT; part++) {
    const float fade =
        COUNT == 1 || states[part].x == most ? 1 : ing_approximate_exp2((states[part].x - most) * TO_EXPONENT);
    const float4 *from = (const float4 *)(row + part * pitch + column);
    const float4 low = from[0], high = from[1];
    const float values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    total += fade * states[part].y;
#pragma unroll
    for (int i = 0; i < 8; i++) vector[i] = part ? fmaf(fade, values[i], vector[i]) : fade * values[i];
  }
  return make_float2(most, total);
}

ING_DEVICE void write_vector(const Params &p, index_t query, int column, float total, float (&vector)[8]) {
  const float scale = normaliser(p, total);
#pragma unroll
  for (int i = 0; i < 8; i++) vector[i] *= scale;
  const Epilogue::Row row = Epilogue::row(p, query);
  Epilogue::write(p, row, column, Epilogue::columns(p, column), Epilogue::reads(p, row, column), vector);
}

ING_DEVICE float *part_of(const Params &p, index_t query, int part) {
  return PARTS(p) + ((size_t)query * SPLIT + part) * RESULT_PITCH;
}

#if JOINS

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  const index_t i = (index_t)blockIdx.x * THREADS + threadIdx.x, query = i / VECTORS;
  ing_wait_for_inputs();
  if (query >= ALL_QUERIES(p)) return;
  float vector[8];
  const float2 state = join<SPLIT>(part_of(p, query, 0), RESULT_PITCH, i % VECTORS * 8, vector);
  write_vector(p, query, i % VECTORS * 8, state.y, vector);
}

#else

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) char shared[];
  const unsigned query_tile = shared_address(shared), ring = query_tile + TILE_M * KEY_PITCH;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), warp_m = warp / WARPS_N, warp_n = warp % WARPS_N;
  const unsigned tiles = (QUERIES(p) + TILE_M - 1) / TILE_M;
  const unsigned block = blockIdx.x / SPLIT, part = blockIdx.x % SPLIT;
  const index_t item = block / tiles, first_row = (index_t)(block % tiles) * TILE_M;
  const bool has_rows = first_row + warp_m * WARP_M < QUERIES(p);
  const int steps = (KEYS(p) + TILE_N - 1) / TILE_N, each = (steps + SPLIT - 1) / SPLIT;
  const int first_step = min((int)part * each, steps), end_step = min(first_step + each, steps);
  Queries queries(p, item, first_row + warp_m * WARP_M);

  ing_wait_for_inputs();
  ing_release_next();
  load_rows<Q, TILE_M, DEPTH, KEY_PITCH>(p, query_tile, item, first_row, QUERIES(p));
  // With one stage, the block's keys are known to fit it.
  constexpr int AHEAD = STAGES > 1 ? STAGES - 1 : 1;
#pragma unroll 1
  for (int step = 0; step < AHEAD; step++) load_stage(p, ring, item, first_step + step, end_step);
  const auto begin_step = [&](int step) {
    queries.read_masks(p, step * TILE_N + warp_n * WARP_N);
    copy_wait<AHEAD - 1>();
    __syncthreads();
    if (STAGES > 1) load_stage(p, ring, item, step + AHEAD, end_step);
    if (step == first_step) queries.take(query_tile + warp_m * WARP_M * KEY_PITCH);
    return ring + step % STAGES * STAGE_BYTES;
  };
#pragma unroll 1
  for (int step = first_step; step < min(end_step, (int)(KEYS(p) / TILE_N)); step++) {
    const unsigned stage = begin_step(step);
    if (has_rows) queries.attend<false>(p, stage, warp_n, step * TILE_N + warp_n * WARP_N);
  }
  if (KEYS(p) % TILE_N && first_step < steps && end_step == steps) {
    const unsigned stage = begin_step(steps - 1);
    if (has_rows) queries.attend<true>(p, stage, warp_n, (steps - 1) * TILE_N + warp_n * WARP_N);
  }

  copy_wait<0>();
  __syncthreads();
  queries.hand_over((float *)shared + (warp_n * TILE_M + warp_m * WARP_M) * RESULT_PITCH);
  __syncthreads();
#pragma unroll 2
  for (unsigned i = threadIdx.x; i < TILE_M * VECTORS && first_row + i / VECTORS < QUERIES(p); i += THREADS) {
    const index_t query = item * QUERIES(p) + first_row + i / VECTORS;
    const int column = i % VECTORS * 8;
    float vector[8];
    const float2 state =
        join<WARPS_N>((float *)shared + i / VECTORS * RESULT_PITCH, TILE_M * RESULT_PITCH, column, vector);
    if constexpr (SPLIT == 1) {
      write_vector(p, query, column, state.y, vector);
    } else {
      float *row = part_of(p, query, part);
      *(uint4 *)(row + column) = bits_of_four(vector);
      *(uint4 *)(row + column + 4) = bits_of_four(vector + 4);
      if (column == 0) *(float2 *)(row + 8 * VALUE_TILES) = state;
    }
  }
}

#endif
