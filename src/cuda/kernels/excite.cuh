// A sum over pixels and two small matrix products in one kernel: the gate of a squeeze-and-excite block.
//
// A cluster of BLOCKS blocks takes ROWS images. Each block pools its own slice of the channels and multiplies that by
// its part of the first matrix; the blocks swap those partial results; each then makes its own slice of the output.
// Both matrices reach shared memory while the kernel before still runs. They are packed as [column][depth].
//
// The emitter defines those, the epilogues Pool, Hidden and Out, the element type Weight, THREADS, CHANNELS, HIDDEN,
// OUTPUTS, SLICE, OUT_SLICE, the *_LANES, row_count(p), part_count(p), parts(p) with its strides and its type Part,
// first_weights(p) and second_weights(p).
#pragma once

constexpr int WIDTH = 16 / sizeof(Weight::Stored);
constexpr int HIDDEN_PITCH = (HIDDEN + 7) / 8 * 8;
typedef Vector<Weight, WIDTH> Weights;

constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }

// COLUMNS dot products of DEPTH terms, by LANES threads each. A thread reads only the weights that it fetched itself.
template <int COLUMNS, int DEPTH, int LANES>
struct Layer {
  static constexpr int PASSES = divide_up(COLUMNS * LANES, THREADS), STEPS = divide_up(DEPTH, LANES *WIDTH);
  Weights held[STEPS][COLUMNS * LANES];

  static ING_DEVICE int lane() { return threadIdx.x % LANES; }
  static ING_DEVICE int column(int pass) { return (pass * THREADS + threadIdx.x) / LANES; }
  static ING_DEVICE int depth(int step) { return (step * LANES + lane()) * WIDTH; }

  ING_DEVICE void fetch(const Weight::Stored *from, int pitch) {
#pragma unroll
    for (int k = 0; k < PASSES * STEPS; k++) {
      const int pass = k / STEPS, step = k % STEPS;
      if (column(pass) < COLUMNS && depth(step) < DEPTH) {
        ing_fetch(&held[step][pass * THREADS + threadIdx.x], from + column(pass) * pitch + depth(step));
      }
    }
  }

  // Every lane gets the sums.
  ING_DEVICE void multiply(int pass, const float (&x)[ROWS][DEPTH], float (&sums)[ROWS]) const {
    float halves[ROWS][2] = {};
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      if (column(pass) < COLUMNS && depth(step) < DEPTH) {
        const Weights w = held[step][pass * THREADS + threadIdx.x];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
          Lanes<Type_f32, WIDTH, 4, WIDTH> values;
          values.load(&x[r][depth(step)], 1, WIDTH);
#pragma unroll
          for (int i = 0; i < WIDTH; i++) {
            halves[r][i % 2] += values[i] * w[i];
          }
        }
      }
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      sums[r] = ing_reduce_lanes<Sum<float>, 1, LANES>(halves[r][0] + halves[r][1]);
    }
  }
};

typedef Layer<HIDDEN, SLICE, FIRST_LANES> First;
typedef Layer<OUT_SLICE, HIDDEN_PITCH, SECOND_LANES> Second;

struct Shared {
  First first;
  Second second;
  float means[ROWS][SLICE], hidden[ROWS][HIDDEN_PITCH];
  Gathering<float[ROWS][HIDDEN_PITCH], BLOCKS> partials;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// Applies an epilogue to one value. What lies outside the tensor is 0.
template <class Epilogue>
ING_DEVICE float finish(const Params &p, index_t row, int column, int columns,
                        const typename Epilogue::Columns &constants, float value, bool stores) {
  if (row >= row_count(p) || column >= columns) {
    return 0;
  }
  const typename Epilogue::Row at = Epilogue::row(p, row);
  const typename Epilogue::Reads reads = Epilogue::reads(p, at, column);
  float result[1] = {value};
  stores ? Epilogue::write(p, at, column, constants, reads, result)
         : Epilogue::compute(p, at, column, constants, reads, result);
  return result[0];
}

ING_DEVICE void finish_pool(const Params &p, index_t row, int channel, float (&sums)[Pool::WIDTH], float *means) {
  const bool exists = row < row_count(p) && channel < CHANNELS;
  if (exists) {
    const Pool::Row at = Pool::row(p, row);
    Pool::write(p, at, channel, Pool::columns<false>(p, channel), Pool::reads(p, at, channel), sums);
  }
#pragma unroll
  for (int i = 0; i < Pool::WIDTH; i++) {
    means[i] = exists && channel + i < CHANNELS ? sums[i] : 0;
  }
}

ING_DEVICE void pool(const Params &p, Shared &shared, index_t first_row, int rank) {
  constexpr int VECTORS = SLICE / Pool::WIDTH;
  constexpr int PASSES = divide_up(ROWS * VECTORS * POOL_LANES, THREADS);
  constexpr int BATCH = PASSES > 4 ? 2 : PASSES > 2 ? 4 : 8;
  const int lane = threadIdx.x % POOL_LANES;
  const auto item = [](int pass) { return (int)(pass * THREADS + threadIdx.x) / POOL_LANES; };
  float sums[PASSES][Pool::WIDTH] = {};
#pragma unroll 1
  for (index_t first = 0; first < part_count(p); first += BATCH * POOL_LANES) {
#pragma unroll
    for (int k = 0; k < PASSES * BATCH; k++) {
      const int pass = k / BATCH, channel = rank * SLICE + item(pass) % VECTORS * Pool::WIDTH;
      const index_t row = first_row + item(pass) / VECTORS, part = first + k % BATCH * POOL_LANES + lane;
      const bool exists = item(pass) < ROWS * VECTORS && row < row_count(p) && part < part_count(p);
      Part values;
      values.load(parts(p) + (row * image_stride(p) + part * part_stride(p) + channel * channel_stride(p)),
                  channel_stride(p), exists ? CHANNELS - channel : 0);
#pragma unroll
      for (int i = 0; i < Pool::WIDTH; i++) {
        sums[pass][i] += values[i];
      }
    }
  }
#pragma unroll
  for (int pass = 0; pass < PASSES; pass++) {
#pragma unroll
    for (float &sum : sums[pass]) {
      sum = ing_reduce_lanes<Sum<float>, 1, POOL_LANES>(sum);
    }
    const int r = item(pass) / VECTORS, c = item(pass) % VECTORS * Pool::WIDTH;
    if (lane == 0 && r < ROWS) {
      finish_pool(p, first_row + r, rank * SLICE + c, sums[pass], &shared.means[r][c]);
    }
  }
}

ING_DEVICE void swap_partials(Shared &shared, int rank) {
#pragma unroll
  for (int pass = 0; pass < First::PASSES; pass++) {
    float sums[ROWS];
    shared.first.multiply(pass, shared.means, sums);
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      if (First::lane() == 0 && First::column(pass) < HIDDEN) {
        shared.partials.own.part[r][First::column(pass)] = sums[r];
      }
    }
  }
  shared.partials.gather<THREADS>(rank);
}

extern "C" __global__ void __launch_bounds__(THREADS) ing_kernel(const __grid_constant__ Params p) {
  constexpr int HIDDEN_PASSES = divide_up(ROWS * HIDDEN_PITCH, THREADS);
  ing_release_next();

  Shared &shared = ing_shared<Shared>();
  const int rank = blockIdx.x % BLOCKS;
  const index_t first_row = blockIdx.x / BLOCKS * ROWS;
  shared.partials.open();
  shared.first.fetch(first_weights(p) + rank * SLICE, BLOCKS * SLICE);
  shared.second.fetch(second_weights(p) + rank * OUT_SLICE * HIDDEN_PITCH, HIDDEN_PITCH);
  Hidden::Columns hidden_constants[HIDDEN_PASSES];
  Out::Columns constants[Second::PASSES];
#pragma unroll
  for (int pass = 0; pass < HIDDEN_PASSES; pass++) {
    hidden_constants[pass] = Hidden::columns(p, (pass * THREADS + threadIdx.x) % HIDDEN_PITCH);
  }
#pragma unroll
  for (int pass = 0; pass < Second::PASSES; pass++) {
    constants[pass] = Out::columns(p, rank * OUT_SLICE + Second::column(pass));
  }
  if constexpr (BLOCKS > 1) {
    Mailbox::meet();
  }
  ing_wait_for_inputs();
  pool(p, shared, first_row, rank);
  ing_finish_fetches();
  __syncthreads();
  swap_partials(shared, rank);
#pragma unroll
  for (int pass = 0; pass < HIDDEN_PASSES; pass++) {
    const int r = (pass * THREADS + threadIdx.x) / HIDDEN_PITCH, j = (pass * THREADS + threadIdx.x) % HIDDEN_PITCH;
    if (r < ROWS) {
      float sum = 0;
#pragma unroll
      for (int block = 0; block < BLOCKS; block++) {
        sum += shared.partials.of(block)[r][j];
      }
      shared.hidden[r][j] = finish<Hidden>(p, first_row + r, j, HIDDEN, hidden_constants[pass], sum, rank == 0);
    }
  }
  __syncthreads();
#pragma unroll
  for (int pass = 0; pass < Second::PASSES; pass++) {
    float sums[ROWS];
    shared.second.multiply(pass, shared.hidden, sums);
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      if (Second::lane() == 0 && Second::column(pass) < OUT_SLICE) {
        finish<Out>(p, first_row + r, rank * OUT_SLICE + Second::column(pass), OUTPUTS, constants[pass], sums[r], true);
      }
    }
  }
}
