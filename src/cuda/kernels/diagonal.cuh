// Depthwise float16 convolution on the tensor cores, with or without the 1x1 convolution that makes its input.
//
// One tap, for 16 pixels and 8 channels, is a product with a diagonal matrix. Seven eighths of that is wasted, and it
// is still several times as fast as converting to float32 and multiplying, in a tenth of the instructions.
//
// A block takes a tile of one image, and CHUNKS chunks of 32 channels in turn. A Source puts a chunk of the tile's
// patch in shared memory; where the patch hangs over the image, it stays zero. The tile is STRIPS strips of STRIP_H
// rows, and a warp slides down 16 of their columns at a time, for 16 channels. Those are stored as two groups, with
// channels 4t and 4t + 1 in word t of the first and 4t + 2 and 4t + 3 in the second, so a thread gets 4 neighbours.
// With a stride of 2, even columns are stored before odd ones, which keeps a tap's 8 rows in different banks.
//
// An infinity or a NaN times the zeros off the diagonal spoils all 8 channels. A warp that sees one does its share of
// the chunk again, channel by channel.
//
// The emitter defines those, Out, TILE_*, the window's constants, CHANNELS, THREADS, POOLS, the clipped size of a patch
// as INSIDE_H and INSIDE_W, DEPTH (0 if there is no 1x1 convolution, whose epilogue is Expanded), and functions of `p`.
#pragma once

#include "ptx.cuh"

constexpr int STRIPS = TILE_H / STRIP_H;
constexpr int STRIP_ROWS = (STRIP_H - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H + 1;
constexpr int PATCH_H = (TILE_H - STRIP_H) * STRIDE_H + STRIP_ROWS;
constexpr int PATCH_W = (TILE_W - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1;
constexpr int PHASE_W = (PATCH_W + STRIDE_W - 1) / STRIDE_W;
constexpr int PIXEL_BYTES = 80, ROW_BYTES = PHASE_W * STRIDE_W * PIXEL_BYTES;
constexpr int UNUSED_PIXEL = PATCH_H * ROW_BYTES;  // takes what falls outside the patch
constexpr int INSIDE = INSIDE_H * INSIDE_W;
constexpr int WARPS = THREADS / 32, TEAMS = WARPS / 2;
constexpr int PAIRED = KERNEL_W / 2 * 2, TAP_VECTORS = (KERNEL_H * KERNEL_W + 3) / 4;
constexpr int CHUNK_COUNT = (CHANNELS + 31) / 32, BLOCKS_PER_TILE = (CHUNK_COUNT + CHUNKS - 1) / CHUNKS;
constexpr int INPUT_BYTES = DEPTH / 8 % 2 ? DEPTH * 2 : DEPTH * 2 + 16;  // of a pixel: an odd number of vectors

struct Shared {
  Words<16> patch[(UNUSED_PIXEL + PIXEL_BYTES) / 16];
  float sums[TEAMS][32];
  Words<16> input[DEPTH ? (INSIDE + 15) / 16 * INPUT_BYTES : 1];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);
static_assert(INSIDE + THREADS <= 0xfff && INSIDE_W < 256, "pixels are divided by a short multiplication");

constexpr int column_offset(unsigned x) { return (x % STRIDE_W * PHASE_W + x / STRIDE_W) * PIXEL_BYTES; }
ING_DEVICE int lane() { return threadIdx.x % 32; }
ING_DEVICE char *patch() { return reinterpret_cast<char *>(ing_shared<Shared>().patch); }

// One pixel of the part of the patch that lies in the image. One that does not exist stands for the corner.
struct Pixel {
  unsigned y, x;  // from that part's corner
  int offset;     // in the patch
};

struct Tile {
  index_t index, image, top, left;             // in the output
  index_t first_y, first_x;                    // of the part of the patch that lies in the image
  int height, width, skipped_x, first_offset;  // of that part; and where it starts in the patch
  int first_chunk;

  ING_DEVICE Tile(const Params &p) {
    index = block_index(p) / BLOCKS_PER_TILE;
    first_chunk = block_index(p) % BLOCKS_PER_TILE * CHUNKS;
    image = per_image(p, index);
    const index_t row = per_tile_row(p, index - image * tiles_per_image(p));
    top = row * TILE_H;
    left = (index - image * tiles_per_image(p) - row * tiles_per_row(p)) * TILE_W;
    const index_t y = top * STRIDE_H - pad_top(p), x = left * STRIDE_W - pad_left(p);
    first_y = ing_min(ing_max(y, index_t()), input_height(p) - 1);
    first_x = ing_min(ing_max(x, index_t()), input_width(p) - 1);
    height = y > first_y ? 0 : ing_max(ing_min(y + PATCH_H, input_height(p)) - first_y, index_t());
    width = x > first_x ? 0 : ing_max(ing_min(x + PATCH_W, input_width(p)) - first_x, index_t());
    skipped_x = first_x - x;
    first_offset = (first_y - y) * ROW_BYTES;
  }

  ING_DEVICE Pixel pixel(unsigned i) const {
    const unsigned y = (i & 0xfff) * ((1 << 20) / INSIDE_W + 1) >> 20, x = i - y * INSIDE_W;
    const bool exists = (int)y < height && (int)x < width;
    return {exists ? y : 0, exists ? x : 0,
            exists ? first_offset + (int)y * ROW_BYTES + column_offset(x + skipped_x) : UNUSED_PIXEL};
  }

  ING_DEVICE index_t input_offset(const Params &p, const Pixel &at) const {
    return (image * image_stride(p) + first_y * row_stride(p) + first_x * pixel_stride(p)) +
           ((int)at.y * row_stride(p) + (int)at.x * pixel_stride(p));
  }
};

#if DEPTH == 0

// Copies through registers, which is what lets it reorder the channels.
struct Source {
  static constexpr int COUNT = (4 * INSIDE + THREADS - 1) / THREADS;
  index_t from[COUNT];
  int to[COUNT];
  Words<16> held[COUNT];

  ING_DEVICE void prepare(const Params &p, const Tile &tile) {
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
      const Pixel at = tile.pixel((k * THREADS + threadIdx.x) / 4);
      from[k] = tile.input_offset(p, at);
      to[k] = at.offset + threadIdx.x % 4 / 2 * 32 + threadIdx.x % 2 * 8;
    }
  }

  ING_DEVICE void start(const Params &p, const Tile &tile) { prefetch(p, tile.first_chunk); }

  ING_DEVICE void prefetch(const Params &p, int chunk) {
    const int channel = ing_min(chunk * 32 + (int)threadIdx.x % 4 * 8, CHANNELS - 8);
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
      held[k] = *reinterpret_cast<const Words<16> *>(input(p) + (from[k] + channel));
    }
  }

  ING_DEVICE void fill_patch(const Params &, const Tile &, int chunk) {
    // A channel past the end shares its products with real ones, so it must be finite.
    const unsigned kept = CHANNELS % 16 == 0 || chunk * 32 + threadIdx.x % 4 * 8 < CHANNELS ? ~0U : 0;
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
      *reinterpret_cast<Words<8> *>(patch() + to[k]) = {{held[k].word[0] & kept, held[k].word[2] & kept}};
      *reinterpret_cast<Words<8> *>(patch() + to[k] + 16) = {{held[k].word[1] & kept, held[k].word[3] & kept}};
    }
  }

  ING_DEVICE void finish(const Params &) {}
};

#else

// Keeps the 1x1 convolution's input in shared memory, and multiplies it by one chunk of its weights at a time. Those
// are packed so that a thread's results are one group of 8 channels, in the order that the patch holds them.
struct Source {
  static constexpr int VECTORS = DEPTH / 8, SETS = (INSIDE + 15) / 16, COUNT = (SETS + WARPS - 1) / WARPS;
  static constexpr int COPIERS = VECTORS > 4 ? 4 : VECTORS > 1 ? 2 : 1;  // of one pixel
  int to[COUNT][2];
  Words<16> weights[VECTORS];
  Expanded::Columns constants[4];
  OverflowWatch watch;

  // Rows of a product are pixels 0, 4, 1, 5..., so that neighbouring rows are stored in different banks.
  static ING_DEVICE unsigned pixel_of(int k, int row) {
    return (k * WARPS + threadIdx.x / 32) * 16 + (row & 8) + row % 8 / 2 + row % 2 * 4;
  }
  static ING_DEVICE int channel_of(int chunk, int word) {
    return chunk * 32 + lane() % 4 / 2 * 16 + word * 4 + lane() % 2 * 2;
  }
  static ING_DEVICE int column_of(int chunk, int word) {
    return CHANNELS % 32 ? ing_min(channel_of(chunk, word), CHANNELS - 2) : channel_of(chunk, word);
  }

  ING_DEVICE void prepare(const Params &p, const Tile &tile) {
    prefetch(p, tile.first_chunk);
#pragma unroll
    for (int k = 0; k < 2 * COUNT; k++) {
      to[k / 2][k % 2] = tile.pixel(pixel_of(k / 2, lane() / 4 + k % 2 * 8)).offset + lane() % 4 * 16;
    }
  }

  ING_DEVICE void start(const Params &p, const Tile &tile) {
#pragma unroll 2
    for (unsigned i = threadIdx.x / COPIERS; i < SETS * 16; i += THREADS / COPIERS) {
      const int first = threadIdx.x % COPIERS;
      const auto *from = input(p) + (tile.input_offset(p, tile.pixel(i)) + first * 8);
#pragma unroll
      for (int v = 0; v < VECTORS; v += COPIERS) {
        if (v + first < VECTORS) {
          ing_fetch(&ing_shared<Shared>().input[i * (INPUT_BYTES / 16) + first + v], from + v * 8);
        }
      }
    }
    ing_finish_fetches();
    __syncthreads();
  }

  ING_DEVICE void prefetch(const Params &p, int chunk) {
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
      ing_load_early(weights[v].word, expanding_weights(p) + (chunk * VECTORS + v) * 32 + lane());
    }
#pragma unroll
    for (int word = 0; word < 4; word++) {
      constants[word] = Expanded::columns(p, column_of(chunk, word));
    }
  }

  ING_DEVICE void multiply(int k, float (&sums)[4][4]) const {
    const unsigned row = shared_address(ing_shared<Shared>().input) + pixel_of(k, lane() % 16) * INPUT_BYTES;
#pragma unroll
    for (int v = 0; v < VECTORS; v += 2) {
      unsigned a[4];
      load_matrices(a, row + v * 16 + (v + 1 < VECTORS ? lane() / 16 * 16 : 0));
#pragma unroll
      for (int word = 0; word < 4; word++) {
        if (v + 1 < VECTORS) {
          const unsigned *b = &weights[v + word / 2].word[word % 2 * 2];
          ing_multiply_16(sums[word], a, b[0], b[1]);
        } else {
          ing_multiply_8(sums[word], a[0], a[1], weights[v].word[word]);
        }
      }
    }
  }

  ING_DEVICE void fill_patch(const Params &p, const Tile &tile, int chunk) {
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
      if ((k + 1) * WARPS > SETS && k * WARPS + threadIdx.x / 32 >= SETS) {
        break;
      }
      float sums[4][4] = {};
      multiply(k, sums);
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const Pixel at = tile.pixel(pixel_of(k, lane() / 4 + half * 8));
        const Expanded::Row row = Expanded::row(
            p, (tile.image * input_height(p) + tile.first_y + at.y) * input_width(p) + tile.first_x + at.x);
        Words<16> group;
#pragma unroll
        for (int word = 0; word < 4; word++) {
          const int column = column_of(chunk, word);
          float pair[2] = {sums[word][2 * half], sums[word][2 * half + 1]};
          Expanded::compute(p, row, column, constants[word], Expanded::reads(p, row, column), pair, &watch);
          group.word[word] = ing_pack_f16(pair[0], pair[1]);
        }
        *reinterpret_cast<Words<16> *>(patch() + to[k][half]) = group;
      }
    }
  }

  ING_DEVICE void finish(const Params &p) { Expanded::report(p, watch); }
};

#endif

// What one warp does with a chunk.
struct Slider {
  Words<16> taps[2][TAP_VECTORS] = {};  // pairs of neighbouring taps first, and then each row's odd one
  Out::Columns constants;
  int column;
  float pooled[4];
  float telltale;  // is not finite once any sum has not been
  OverflowWatch watch;

  static ING_DEVICE int half() { return threadIdx.x / 32 % 2; }
  static ING_DEVICE int tap_index(int ky, int kx) { return kx < PAIRED ? ky * PAIRED + kx : KERNEL_H * PAIRED + ky; }
  static ING_DEVICE const Words<16> *diagonal(const Params &p, int chunk, int vector, int row) {
    return diagonals(p) + ((chunk * 2 + half()) * 2 * TAP_VECTORS + vector) * 8 + row;
  }
  // Where in the patch the windows of one of the tile's columns begin.
  static ING_DEVICE unsigned corner_of(int item) {
    const unsigned real = ing_min(item, STRIPS * TILE_W - 1);
    return real / TILE_W * (STRIP_H * STRIDE_H * ROW_BYTES) + real % TILE_W * PIXEL_BYTES + half() * 32;
  }

  ING_DEVICE unsigned tap(int group, int ky, int kx) const {
    const int index = tap_index(ky, kx);
    return taps[group][index / 4].word[index % 4];
  }

  // Only 8 lanes hold part of a diagonal.
  ING_DEVICE void load(const Params &p, int chunk) {
    column = chunk * 32 + half() * 16 + lane() % 4 * 4;
    constants = Out::columns(p, column);
#pragma unroll
    for (int k = 0; k < 2 * TAP_VECTORS; k++) {
      if (lane() / 8 == lane() % 4) {
        ing_load_early(taps[k / TAP_VECTORS][k % TAP_VECTORS].word, diagonal(p, chunk, k, lane() / 4));
      }
    }
  }

  // Adds taps kx and kx + 1, or the last one alone, of input row r to each output row that uses it.
  ING_DEVICE void add_taps(float (&sums)[STRIP_H][2][4], unsigned corner, int r, int kx) const {
    const unsigned at = corner + r * ROW_BYTES + column_offset(kx * DILATION_W);
    unsigned a[2][4];
    if (kx < PAIRED) {
      load_matrices(a[0], at + lane() / 16 * column_offset(DILATION_W));
      load_matrices(a[1], at + lane() / 16 * column_offset(DILATION_W) + 16);
    } else {
      load_matrices(a[0], at + lane() / 16 * 16);
    }
#pragma unroll
    for (int k = 0; k < 2 * KERNEL_H; k++) {
      const int group = k % 2, ky = KERNEL_H - 1 - k / 2, y = r - ky * DILATION_H;
      if (y < 0 || y % STRIDE_H != 0 || y / STRIDE_H >= STRIP_H) {
        continue;
      }
      if (kx < PAIRED) {
        ing_multiply_16(sums[y / STRIDE_H][group], a[group], tap(group, ky, kx), tap(group, ky, kx + 1));
      } else {
        ing_multiply_8(sums[y / STRIDE_H][group], a[0][2 * group], a[0][2 * group + 1], tap(group, ky, kx));
      }
    }
  }

  ING_DEVICE void write_row(const Params &p, const Tile &tile, unsigned first, int y, const float (&sums)[2][4]) {
#pragma unroll
    for (int side = 0; side < 2; side++) {
      const unsigned item = first + side * 8 + lane() / 4;
      const index_t top = tile.top + (int)(item / TILE_W * STRIP_H), x = tile.left + (int)(item % TILE_W);
      if ((STRIPS * TILE_W % 16 == 0 || item < STRIPS * TILE_W) && (WHOLE_H || top + y < output_height(p)) &&
          (WHOLE_W || x < output_width(p)) && (CHANNELS % 16 == 0 || column < CHANNELS)) {
        __builtin_assume(column < CHANNELS);
        const Out::Row row =
            Out::row(p, (tile.image * output_height(p) + top) * output_width(p) + x + y * output_width(p));
        float values[4] = {sums[0][2 * side], sums[0][2 * side + 1], sums[1][2 * side], sums[1][2 * side + 1]};
        telltale = fmaf(values[0], values[2], telltale);
        Out::write(p, row, column, constants, Out::reads(p, row, column), values, &watch);
#pragma unroll
        for (int i = 0; i < 4; i++) {
          pooled[i] += values[i];
        }
      }
    }
  }

  ING_DEVICE void slide(const Params &p, const Tile &tile, unsigned first) {
    const unsigned corner = shared_address(patch()) + corner_of((int)first + lane() % 16);
    float sums[STRIP_H][2][4] = {};
#pragma unroll
    for (int r = 0; r <= STRIP_ROWS; r++) {
#pragma unroll
      for (int kx = 0; kx < KERNEL_W && r < STRIP_ROWS; kx += 2) {
        add_taps(sums, corner, r, kx);
      }
      // A row is written one step late, while the tensor cores work on the next.
      const int finished = r - 1 - (KERNEL_H - 1) * DILATION_H;
      if (finished >= 0 && finished % STRIDE_H == 0) {
        write_row(p, tile, first, finished / STRIDE_H, sums[finished / STRIDE_H]);
      }
    }
  }

  ING_DEVICE void slide_by_channel(const Params &p, const Tile &tile, int chunk, unsigned first) {
#pragma unroll 1
    for (int y = 0; y < STRIP_H; y++) {
      float sums[2][4] = {};
#pragma unroll 1
      for (int k = 0; k < KERNEL_H * KERNEL_W; k++) {
        const int ky = k / KERNEL_W, kx = k % KERNEL_W, index = tap_index(ky, kx);
        const char *at = patch() + (y * STRIDE_H + ky * DILATION_H) * ROW_BYTES + column_offset(kx * DILATION_W);
#pragma unroll
        for (int i = 0; i < 8; i++) {
          const int group = i / 4, side = i / 2 % 2, row = lane() % 4 * 2 + i % 2;
          const char *pixel = at + corner_of((int)first + side * 8 + lane() / 4) + group * 16;
          const unsigned weight = diagonal(p, chunk, group * TAP_VECTORS + index / 4, row)->word[index % 4];
          sums[group][i % 4] += ing_load_f16(((const ing_storage_f16 *)pixel)[row]) * ing_unpack_f16(weight, i % 2);
        }
      }
      write_row(p, tile, first, y, sums);
    }
  }

  template <class Slide>
  ING_DEVICE void cover_tile(int chunk, Slide slide_from) {
    pooled[0] = pooled[1] = pooled[2] = pooled[3] = telltale = 0;
    if (CHANNELS % 32 == 0 || chunk * 32 + half() * 16 < CHANNELS) {
#pragma unroll 1
      for (unsigned first = threadIdx.x / 64 * 16; first < STRIPS * TILE_W; first += TEAMS * 16) {
        slide_from(first);
      }
    }
  }

  ING_DEVICE void run(const Params &p, const Tile &tile, int chunk) {
    cover_tile(chunk, [&](unsigned first) { slide(p, tile, first); });
    if (__builtin_expect(__ballot_sync(~0U, telltale - telltale != 0) != 0, 0)) {
      cover_tile(chunk, [&](unsigned first) { slide_by_channel(p, tile, chunk, first); });
    }
#pragma unroll
    for (int i = 0; i < 4 && POOLS; i++) {
      const float sum = ing_reduce_lanes<Sum<float>, 4, 32>(pooled[i]);
      if (lane() < 4) {
        ing_shared<Shared>().sums[threadIdx.x / 64][half() * 16 + lane() * 4 + i] = sum;
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) ing_kernel(const __grid_constant__ Params p) {
  ing_release_next();
  Shared &shared = ing_shared<Shared>();
  const Tile tile(p);
  Source source;
  Slider slider;
  slider.load(p, tile.first_chunk);
  source.prepare(p, tile);
  if (tile.height < PATCH_H || tile.width < PATCH_W) {
#pragma unroll 4
    for (int i = threadIdx.x; i < UNUSED_PIXEL / 16; i += THREADS) {
      shared.patch[i] = {};
    }
    __syncthreads();
  }
  ing_wait_for_inputs();
  source.start(p, tile);
#pragma unroll 1
  for (int chunk = tile.first_chunk;; chunk++) {
    const bool is_last = CHUNKS == 1 || chunk + 1 == ing_min(tile.first_chunk + CHUNKS, CHUNK_COUNT);
    source.fill_patch(p, tile, chunk);
    if (!is_last) {
      source.prefetch(p, chunk + 1);
    }
    __syncthreads();
    slider.run(p, tile, chunk);
    if (!is_last) {
      slider.load(p, chunk + 1);
    }
    if (POOLS || !is_last) {
      __syncthreads();
    }
    if (const int channel = chunk * 32 + threadIdx.x; POOLS && threadIdx.x < 32 && channel < CHANNELS) {
      float sum = 0;
#pragma unroll
      for (int team = 0; team < TEAMS; team++) {
        sum += shared.sums[team][threadIdx.x];
      }
      sums(p)[tile.index * CHANNELS + channel] = sum;
    }
    if (is_last) {
      break;
    }
  }
  source.finish(p);
  Out::report(p, slider.watch);
}
