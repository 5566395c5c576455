// The square tiles into which Winograd's methods cut their images. They are numbered by item, then row by row.
#pragma once

#include "base/integers.h"

typedef struct ing_cpu_tiling {
  int64_t side, down, across, count;
} ing_cpu_tiling;

static inline ing_cpu_tiling ing_cpu_cut_tiles(int64_t side, int64_t items, int64_t height, int64_t width) {
  const int64_t down = ing_divide_up(height, side), across = ing_divide_up(width, side);
  return (ing_cpu_tiling){side, down, across, items * down * across};
}

// Tiles that lie side by side.
typedef struct ing_cpu_tile_run {
  int64_t item, top, left, count;
} ing_cpu_tile_run;

// The longest run from `tile` on that stops before `end`.
static inline ing_cpu_tile_run ing_cpu_find_run(const ing_cpu_tiling *tiles, int64_t tile, int64_t end) {
  const int64_t row = tile / tiles->across, col = tile % tiles->across;
  return (ing_cpu_tile_run){row / tiles->down, row % tiles->down * tiles->side, col * tiles->side,
                            ing_min(end - tile, tiles->across - col)};
}
