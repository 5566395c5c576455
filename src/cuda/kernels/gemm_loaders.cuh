// The ways in which gemm_wgmma.cuh brings a into shared memory. The emitter picks one; each defines Tile and Loader.
//
//   LOADER_MATRIX  rows of a matrix, by TMA
//   LOADER_IM2COL  the pixels that one kernel position meets, by TMA; each pixel is loaded once for each position
//   LOADER_HALO    a patch of the image with its border, by TMA; kernel positions are shifted views of it
//   LOADER_CELLS   the same for an image of a few channels, in any layout and type, through registers. A cell of 16
//                  bytes holds STRIDE_X pixels, so consecutive outputs begin at consecutive cells
//
// A tile is made of blocks of 64 rows; in a patch, a block is 8 x 8 pixels. A step of the multiply loop takes one
// stage of a and STEP_SLABS slabs of b.
#pragma once

#include "operand.cuh"

constexpr int ROW_ELEMENTS = ROW_BYTES / OPERAND_BYTES;

#if defined(LOADER_MATRIX) || defined(LOADER_IM2COL)

struct Tile {
  index_t index, first_row;

#ifdef HEADS
  ING_DEVICE Tile(const Params &p, unsigned item) : index(item), first_row(index * QUERIES(p)) {}
#else
  ING_DEVICE Tile(const Params &p, unsigned place) : index(place), first_row(index * TILE_M) {}
#endif
  ING_DEVICE index_t output_row(const Params &p, int row) const {
    return first_row + row < ROWS(p) ? first_row + row : -1;
  }

  static ING_DEVICE Descriptor descriptor(unsigned stage, int block) {
    return operand_descriptor(stage + block * 64 * ROW_BYTES, ROW_BYTES, 8 * ROW_BYTES);
  }
  static constexpr int BLOCK_PITCH = 64 * ROW_BYTES;
  static constexpr ING_DEVICE int slab_offset(int slab) { return slab * TILE_M * ROW_BYTES; }
};

#else

// Blocks are numbered down the patch first, so that those of one warpgroup lie at a fixed pitch.
struct Tile {
  static constexpr int BLOCKS_Y = TILE_M / 64 / BLOCKS_X;
#ifdef LOADER_HALO
  static constexpr int PIXEL_BYTES = ROW_BYTES;
#else
  static constexpr int PIXEL_BYTES = 16;
#endif
  static constexpr int LINE_BYTES = PATCH_X * PIXEL_BYTES, BLOCK_PITCH = 8 * STRIDE_Y * LINE_BYTES;
  int image, y, x;  // of the first output

  ING_DEVICE Tile(const Params &p, unsigned index) {
    const unsigned across = TILES_X(p), down = TILES_Y(p);
    x = (int)(index % across) * TILE_STEP_X - TILE_SHIFT_X;
    y = (int)(index / across % down) * TILE_STEP_Y - TILE_SHIFT_Y;
    image = index / across / down;
  }

  static ING_DEVICE int local_y(int row) { return row / 8 % (8 * BLOCKS_Y); }
  static ING_DEVICE int local_x(int row) { return row / (64 * BLOCKS_Y) * 8 + row % 8; }

  ING_DEVICE index_t output_row(const Params &p, int row) const {
    const int out_y = y + local_y(row), out_x = x + local_x(row);
    const bool inside =
        image < IMAGES(p) && (unsigned)out_y < (unsigned)OUT_Y(p) && (unsigned)out_x < (unsigned)OUT_X(p);
    return inside ? ((index_t)image * OUT_Y(p) + out_y) * OUT_X(p) + out_x : -1;
  }

  static ING_DEVICE Descriptor descriptor(unsigned stage, int block) {
    return operand_descriptor(stage + block % BLOCKS_Y * BLOCK_PITCH + block / BLOCKS_Y * 8 * PIXEL_BYTES, PIXEL_BYTES,
                              STRIDE_Y * LINE_BYTES);
  }

  static constexpr ING_DEVICE int slab_offset(int slab) {
#ifdef LOADER_HALO
    // Columns are dealt out to STRIDE_X planes, since a group of 8 rows has to be contiguous.
    return slab / KERNEL_X * DILATION_Y * LINE_BYTES + slab % KERNEL_X * DILATION_X % STRIDE_X * PLANE_BYTES +
           slab % KERNEL_X * DILATION_X / STRIDE_X * PIXEL_BYTES;
#else
    return slab / (STEP_SLABS / KERNEL_Y) * DILATION_Y * LINE_BYTES + slab % (STEP_SLABS / KERNEL_Y) * 32;
#endif
  }
};

#endif

#if defined(LOADER_MATRIX)

struct Loader {
  static constexpr int LANES = 1;
  int first_row;

  ING_DEVICE Loader(const Params &p, const Tile &tile) : first_row(tile.first_row) {}
  ING_DEVICE void load(const Params &p, unsigned stage, unsigned barrier, int step) const {
    barrier_expect(barrier, STEP_SLABS * TILE_M * ROW_BYTES);
#pragma unroll
    for (int slab = 0; slab < STEP_SLABS; slab++) {
      copy_box(stage + Tile::slab_offset(slab), MAP_A(p), barrier, (step * STEP_SLABS + slab) * ROW_ELEMENTS,
               first_row);
    }
  }
};

#elif defined(LOADER_IM2COL)

struct Loader {
  static constexpr int LANES = 1;
  int image, y, x;  // of the first output's window

  ING_DEVICE Loader(const Params &p, const Tile &tile) {
    const unsigned first = tile.first_row < ROWS(p) ? tile.first_row : 0, across = OUT_X(p), down = OUT_Y(p);
    x = (int)(first % across) * STRIDE_X - PAD_X(p);
    y = (int)(first / across % down) * STRIDE_Y - PAD_Y(p);
    image = first / across / down;
  }

  ING_DEVICE void load(const Params &p, unsigned stage, unsigned barrier, int step) const {
    barrier_expect(barrier, STEP_SLABS * TILE_M * ROW_BYTES);
#pragma unroll
    for (int slab = 0; slab < STEP_SLABS; slab++) {
      const unsigned index = step * STEP_SLABS + slab, tap = index / CHANNEL_BLOCKS;
      copy_pixels(stage + Tile::slab_offset(slab), MAP_A(p), barrier, index % CHANNEL_BLOCKS * ROW_ELEMENTS, x, y,
                  image, tap % KERNEL_X * DILATION_X, tap / KERNEL_X * DILATION_Y);
    }
  }
};

#elif defined(LOADER_HALO)

struct Loader {
  static constexpr int LANES = 1;
  int image, y, x;

  ING_DEVICE Loader(const Params &p, const Tile &tile)
      : image(tile.image), y(tile.y * STRIDE_Y - PAD_Y(p)), x(tile.x * STRIDE_X - PAD_X(p)) {}

  ING_DEVICE void load(const Params &p, unsigned stage, unsigned barrier, int step) const {
    barrier_expect(barrier, STRIDE_X * PATCH_Y * Tile::LINE_BYTES);
#pragma unroll
    for (int plane = 0; plane < STRIDE_X; plane++) {
      copy_box(stage + plane * PLANE_BYTES, MAP_A(p), barrier, step * ROW_ELEMENTS, x + plane, y, image);
    }
  }
};

#else

// The emitter defines load_pixel(p, image, y, x, values), which gives CHANNELS values.
struct Loader {
  static constexpr int LANES = 128, CELLS = PATCH_Y * PATCH_X, PASSES = (CELLS + LANES - 1) / LANES;
  static constexpr int PIXEL_ELEMENTS = CHUNK_ELEMENTS / STRIDE_X;
  float values[PASSES][CHUNK_ELEMENTS];

  // The loads are issued here, so that they are under way while the thread waits for a free stage.
  ING_DEVICE Loader(const Params &p, const Tile &tile) {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      const int cell = pass * LANES + threadIdx.x % LANES;
      const int y = tile.y * STRIDE_Y - PAD_Y(p) + cell / PATCH_X, x = (tile.x + cell % PATCH_X) * STRIDE_X - PAD_X(p);
#pragma unroll
      for (int i = 0; i < CHUNK_ELEMENTS; i++) values[pass][i] = 0;
#pragma unroll
      for (int i = 0; i < STRIDE_X; i++) {
        if (cell < CELLS && (unsigned)y < (unsigned)IN_Y(p) && (unsigned)(x + i) < (unsigned)IN_X(p)) {
          load_pixel(p, tile.image, y, x + i, &values[pass][i * PIXEL_ELEMENTS]);
        }
      }
    }
  }

  ING_DEVICE void load(const Params &p, unsigned stage, unsigned barrier, int step) const {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      const int cell = pass * LANES + threadIdx.x % LANES;
      if (chunk_overflows(values[pass])) ON_OVERFLOW(p);
      if (cell < CELLS) store_shared(stage + cell * 16, pack_chunk(values[pass]));
    }
    publish_to_tensor_cores();
    barrier_arrive(barrier);
  }
};

#endif
