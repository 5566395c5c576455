// The walk of a product over AMX tiles: blocks of 2 by 2 tiles of sums, from two tiles of rows and two of weights.
//
// The file that includes this defines the tile instructions, as the macros CONFIGURE_TILES, RELEASE_TILES, ZERO_TILE,
// LOAD_TILE, STORE_TILE, DOT_BYTE_TILES and DOT_BF16_TILES. So a model of them can stand in where there is no AMX.
//
// Each call configures the tiles and releases them. Threads then need no set-up, other users of AMX on the same thread
// are left alone, and no tile state has to be saved while Ingot is idle.
#pragma once

#include "cpu/kernels/vector.h"
#include "cpu/narrow.h"

#define SIDE ING_CPU_TILE_SIDE
#define TILE_PITCH (SIDE * 4)
#define SUMS_PITCH (4 * TILE_PITCH)  // a panel is at most four tiles wide

typedef struct tile_configuration {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} tile_configuration;

#define EIGHT(x) \
  { x, x, x, x, x, x, x, x }
static const _Alignas(64) tile_configuration square_tiles = {1, .row_bytes = EIGHT(TILE_PITCH), .rows = EIGHT(SIDE)};

typedef struct tile_walk {
  int64_t a_pitch, b_pitch, steps;
  const char *ahead;  // the next weights to fetch
  int64_t lines;      // of them, at each step
} tile_walk;

// Tiles 0 to 3 hold sums, 4 and 5 rows, and 6 and 7 weights. Integer sums start from `first`, which goes by column.
INLINE void multiply_block(tile_walk *walk, const char *a, const char *b, const char *first, char *sums, bool is_tall,
                           bool is_wide, bool of_bytes) {
#define START(tile, col)                          \
  if (of_bytes) {                                 \
    LOAD_TILE(tile, first + (col)*TILE_PITCH, 0); \
  } else {                                        \
    ZERO_TILE(tile);                              \
  }
#define DOT(tile, rows, weights)         \
  if (of_bytes) {                        \
    DOT_BYTE_TILES(tile, rows, weights); \
  } else {                               \
    DOT_BF16_TILES(tile, rows, weights); \
  }
  const int64_t a_pitch = walk->a_pitch, b_pitch = walk->b_pitch, lines = walk->lines;
  const char *ahead = walk->ahead;
  START(0, 0)
  START(1, is_wide)
  START(2, 0)
  START(3, is_wide)
  for (int64_t left = walk->steps; left > 0; left--, a += TILE_PITCH, b += SIDE * b_pitch) {
    LOAD_TILE(4, a, a_pitch);
    LOAD_TILE(6, b, b_pitch);
    DOT(0, 4, 6)
    if (is_wide) {
      LOAD_TILE(7, b + TILE_PITCH, b_pitch);
      DOT(1, 4, 7)
    }
    if (is_tall) {
      LOAD_TILE(5, a + SIDE * a_pitch, a_pitch);
      DOT(2, 5, 6)
    }
    if (is_tall && is_wide) {
      DOT(3, 5, 7)
    }
    for (int64_t line = 0; line < lines; line++, ahead += 64) {
      __builtin_prefetch(ahead, 0, 2);
    }
  }
  walk->ahead = ahead;
  STORE_TILE(0, sums, SUMS_PITCH);
  if (is_wide) {
    STORE_TILE(1, sums + TILE_PITCH, SUMS_PITCH);
  }
  if (is_tall) {
    STORE_TILE(2, sums + SIDE * SUMS_PITCH, SUMS_PITCH);
  }
  if (is_tall && is_wide) {
    STORE_TILE(3, sums + SIDE * SUMS_PITCH + TILE_PITCH, SUMS_PITCH);
  }
}

typedef void sums_taker(const ing_cpu_gemm *gemm, ing_cpu_block sums, int64_t row, int64_t rows);

// The rows are one segment, evenly spaced. Whole tiles of them can be read, and the depth is whole tiles.
INLINE void walk_blocks(const ing_cpu_gemm *gemm, const char *first, bool of_bytes, sums_taker *take) {
  _Alignas(64) char sums[2 * SIDE * SUMS_PITCH];
  const int64_t across = (gemm->cols + SIDE - 1) / SIDE, down = (gemm->rows + SIDE - 1) / SIDE;
  tile_walk walk = {gemm->row_offsets[1], across * TILE_PITCH, gemm->depth / SIDE, gemm->upcoming};
  const int64_t turns = walk.steps * ((across + 1) / 2) * ((down + 1) / 2);
  walk.lines = turns > 0 && gemm->upcoming_bytes > 0 ? (gemm->upcoming_bytes / 64 + turns - 1) / turns : 0;
  CONFIGURE_TILES(&square_tiles);
  for (int64_t row = 0; row < gemm->rows; row += 2 * SIDE) {
    ing_cpu_take_turn(gemm->fetcher);
    for (int64_t tile = 0; tile < across; tile += 2) {
      multiply_block(&walk, gemm->a + row * walk.a_pitch, gemm->b + tile * TILE_PITCH,
                     of_bytes ? first + tile * TILE_PITCH : NULL, sums + tile * TILE_PITCH, gemm->rows - row > SIDE,
                     across - tile > 1, of_bytes);
    }
    take(gemm, (ing_cpu_block){sums, SUMS_PITCH, 4}, row, smaller(gemm->rows - row, 2 * SIDE));
  }
  RELEASE_TILES();
}
