// Convolution over two axes whose groups have one input channel, or a few (GROUP), and GROUP_OUTPUTS. A thread keeps
// the weights of WIDTH channels in registers, and slides down a tile of TILE_H x TILE_W pixels. It loads each row of
// the input once, AHEAD rows before it needs it, and writes each row of the output as soon as that is complete.
//
// A block is SLOTS threads along the channels by TILES tiles of one image, ROUNDS times over. With POOLS it also leaves
// the sum of what it wrote, for each channel, at sums(p)[block of the image's tiles][channel].
//
// The emitter defines those, Out, Input and Weights (instances of Lanes), KERNEL_*, STRIDE_*, DILATION_*, THREADS,
// and the functions of `p` that are used here.
#pragma once

constexpr int WIDTH = Out::WIDTH;
constexpr int PATCH_H = (TILE_H - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H + 1;
constexpr int PATCH_W = (TILE_W - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1;
typedef Weights::Value Value;

struct Filter {
  Weights taps[KERNEL_H][KERNEL_W][GROUP];
  Out::Columns constants;
};

struct Tile {
  index_t image, top, left, column;  // in the output
  OverflowWatch watch;
  Input patch[PATCH_H][PATCH_W];
  Value sums[TILE_H][TILE_W][WIDTH];

  ING_DEVICE void load_row(const Params &p, int r) {
    const index_t y = top * STRIDE_H - pad_top(p), x = left * STRIDE_W - pad_left(p);
    const index_t channel = (int)((unsigned)column / GROUP_OUTPUTS * GROUP);
    const auto *corner =
        input(p) + (image * image_stride(p) + y * row_stride(p) + x * pixel_stride(p) + channel * channel_stride(p));
    const bool row_exists = ing_is_below(y + r, input_height(p));
#pragma unroll
    for (int c = 0; c < PATCH_W; c++) {
      const bool exists = row_exists && ing_is_below(x + c, input_width(p));
      patch[r][c].load(corner + ((ing_i64)r * row_stride(p) + (ing_i64)c * pixel_stride(p)), channel_stride(p),
                       !exists            ? 0
                       : CHANNELS % WIDTH ? CHANNELS / GROUP_OUTPUTS * GROUP - channel
                                          : INPUT_WIDTH);
    }
  }

  ING_DEVICE void add_row(const Filter &filter, int r, int ty, int ky) {
#pragma unroll
    for (int kx = 0; kx < KERNEL_W; kx++) {
#pragma unroll
      for (int tx = 0; tx < TILE_W; tx++) {
#pragma unroll
        for (int k = 0; k < WIDTH * GROUP; k++) {
          const int i = k % WIDTH, g = k / WIDTH;
          const Value product =
              patch[r][tx * STRIDE_W + kx * DILATION_W][i / GROUP_OUTPUTS * GROUP + g] * filter.taps[ky][kx][g][i];
          sums[ty][tx][i] = ky + kx + g == 0 ? product : sums[ty][tx][i] + product;
        }
      }
    }
  }

  ING_DEVICE void write_row(const Params &p, const Filter &filter, int ty, Value (&pooled)[WIDTH]) {
    const index_t first = (image * output_height(p) + top + ty) * output_width(p) + left;
    __builtin_assume(first >= 0);
#pragma unroll
    for (int tx = 0; tx < TILE_W; tx++) {
      if ((WHOLE_H || top + ty < output_height(p)) && (WHOLE_W || left + tx < output_width(p))) {
        const Out::Row row = Out::row(p, first + tx);
        Out::write(p, row, column, filter.constants, Out::reads(p, row, column), sums[ty][tx], &watch);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
          pooled[i] += sums[ty][tx][i];
        }
      }
    }
  }

  ING_DEVICE void run(const Params &p, const Filter &filter, Value (&pooled)[WIDTH]) {
#pragma unroll
    for (int r = -AHEAD; r < PATCH_H; r++) {
      if (r + AHEAD < PATCH_H) {
        load_row(p, r + AHEAD);
      }
#pragma unroll
      for (int ky = KERNEL_H - 1; ky >= 0; ky--) {
        const int below_top = r - ky * DILATION_H;
        if (below_top >= 0 && below_top % STRIDE_H == 0 && below_top / STRIDE_H < TILE_H) {
          add_row(filter, r, below_top / STRIDE_H, ky);
        }
      }
      const int finished = r - (KERNEL_H - 1) * DILATION_H;
      if (finished >= 0 && finished % STRIDE_H == 0) {
        write_row(p, filter, finished / STRIDE_H, pooled);
      }
    }
  }
};

ING_DEVICE void store_sums(const Params &p, const Value (&pooled)[WIDTH], index_t tile_block, index_t first_column) {
  __shared__ __align__(16) Value parts[THREADS * WIDTH];
#pragma unroll
  for (int i = 0; i < WIDTH; i++) {
    parts[threadIdx.x * WIDTH + i] = pooled[i];
  }
  __syncthreads();
  for (int c = threadIdx.x; c < SLOTS * WIDTH && first_column + c < CHANNELS; c += THREADS) {
    Value sum = 0;
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
      sum += parts[tile * SLOTS * WIDTH + c];
    }
    sums(p)[tile_block * CHANNELS + first_column + c] = sum;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  const index_t tile_block = block_index(p) / CHUNKS;
  const index_t first_column = block_index(p) % CHUNKS * (SLOTS * WIDTH);
  const index_t column = first_column + threadIdx.x % SLOTS * WIDTH;
  const bool works = threadIdx.x < SLOTS * TILES && column < CHANNELS;
  Tile tile;
  tile.image = per_image(p, tile_block);
  tile.column = (unsigned)column < CHANNELS ? column : 0;
  Filter filter;
  filter.constants = Out::columns(p, tile.column);
#pragma unroll
  for (int k = 0; k < KERNEL_H * KERNEL_W * GROUP; k++) {
    filter.taps[k / GROUP / KERNEL_W][k / GROUP % KERNEL_W][k % GROUP].load<true>(
        weights(p) + tile.column + k * WEIGHT_PITCH, 1, WIDTH);
  }
  const index_t first = (tile_block - tile.image * parts_per_image(p)) * (TILES * ROUNDS) + threadIdx.x / SLOTS;
  Value pooled[WIDTH] = {};
  ing_wait_for_inputs();
#pragma unroll 1
  for (int round = 0; round < ROUNDS && works && first + round * TILES < tiles_per_image(p); round++) {
    const index_t tile_row = per_tile_row(p, first + round * TILES);
    tile.top = tile_row * TILE_H;
    tile.left = (first + round * TILES - tile_row * tiles_per_row(p)) * TILE_W;
    tile.run(p, filter, pooled);
  }
  Out::report(p, tile.watch);
  if constexpr (POOLS) {
    store_sums(p, pooled, tile_block, first_column);
  }
}
