// What the product kernels share. A tile of sums stays in registers while one panel of weights streams past.
//
// Each sum adds its products in order, so its bits do not depend on the tile that it falls in.
#pragma once

#include "cpu/kernels/parts.h"

#define MAX_TILE_ROWS 12
#define DEPTHS_A_TURN (LANES == 16 ? 1 : 2)

typedef struct prefetch {
  const char *at;
  int64_t step;  // for each turn of a tile's loop
} prefetch;

INLINE void store_tile(const ing_cpu_gemm *gemm, int64_t row, vf sums[][PANEL_VECTORS], int height, int vectors) {
  const ing_cpu_output out = gemm->out;
  const int64_t last = gemm->cols - (int64_t)(vectors - 1) * LANES;
#define EACH_SUM UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < vectors; j++)
#define COUNT (j == vectors - 1 ? last : LANES)
  if (out.scale) {
    EACH_SUM {
      sums[i][j] = fused(sums[i][j], load_part(out.scale + j * LANES, COUNT), load_part(out.bias + j * LANES, COUNT));
    }
  } else if (out.bias) {
    EACH_SUM { sums[i][j] += load_part(out.bias + j * LANES, COUNT); }
  }
  if (out.residual) {
    EACH_SUM { sums[i][j] += load_part(out.residual + (row + i) * out.residual_pitch + j * VECTOR_BYTES, COUNT); }
  }
  if (out.twin) {
    EACH_SUM { store_part(out.data + out.twin + (row + i) * out.pitch + j * VECTOR_BYTES, sums[i][j], COUNT); }
  }
  if (out.clamps) {
    EACH_SUM { sums[i][j] = at_most(at_least(sums[i][j], splat(out.low)), splat(out.high)); }
  }
  // Nothing is read back from the output, whose lines may still be on their way from another core.
  if (out.activation == ING_CPU_HARD_SWISH) {
    EACH_SUM { sums[i][j] = hard_swish(sums[i][j], out.slope); }
  } else if (out.activation == ING_CPU_LEAKY) {
    EACH_SUM { sums[i][j] = leaky(sums[i][j], out.slope); }
  } else if (out.activation) {
    vf spilt[MAX_TILE_ROWS * PANEL_VECTORS];
    EACH_SUM { spilt[i * vectors + j] = sums[i][j]; }
    KERNEL(store_activated)(&gemm->out, spilt, row, height, gemm->cols);
    return;
  }
  EACH_SUM { store_part(out.data + (row + i) * out.pitch + j * VECTOR_BYTES, sums[i][j], COUNT); }
}

INLINE void resume_tile(const ing_cpu_gemm *gemm, int64_t row, vf sums[][PANEL_VECTORS], int height, int vectors) {
  const int64_t last = gemm->cols - (int64_t)(vectors - 1) * LANES;
  EACH_SUM { sums[i][j] = load_part(gemm->out.data + (row + i) * gemm->out.pitch + j * VECTOR_BYTES, COUNT); }
}

INLINE void multiply_once(const char *const *a, int64_t k, const char *b, vf sums[][PANEL_VECTORS], int height,
                          int vectors, vf (*multiply_add)(vf, vf, vf)) {
  vf weights[PANEL_VECTORS];
  UNROLL for (int j = 0; j < vectors; j++) { weights[j] = load(b + j * VECTOR_BYTES); }
  UNROLL for (int i = 0; i < height; i++) {
    const vf x = load_splat(a[i] + k);
    UNROLL for (int j = 0; j < vectors; j++) { sums[i][j] = multiply_add(x, weights[j], sums[i][j]); }
  }
}

// Adds the products to the sums. An element of either operand is 32 bits, whatever `multiply_add` takes them for.
INLINE void multiply_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, vf sums[][PANEL_VECTORS],
                          int height, int vectors, vf (*multiply_add)(vf, vf, vf)) {
  const char *a[MAX_TILE_ROWS];
  UNROLL for (int i = 0; i < height; i++) { a[i] = gemm->a + gemm->row_offsets[row + i]; }
  const char *b = gemm->b, *ahead = upcoming->at;
  const int64_t step = upcoming->step;
  int64_t segment = 0;
  // The rows of a first layer's window are too short for a loop of their own.
  for (; gemm->depth == 3 && segment < gemm->segments; segment++) {
    const int64_t first = gemm->segment_offsets[segment];
    UNROLL for (int i = 0; i < 3; i++, b += vectors * VECTOR_BYTES) {
      multiply_once(a, first + 4 * i, b, sums, height, vectors, multiply_add);
    }
  }
  for (; segment < gemm->segments; segment++) {
    const int64_t first = gemm->segment_offsets[segment], end = first + gemm->depth * 4;
    int64_t k = first;
    // With narrow vectors, a core would spend too many of its instructions on the loop itself.
    for (; DEPTHS_A_TURN > 1 && k + 4 * DEPTHS_A_TURN <= end; ahead += step) {
      __builtin_prefetch(ahead, 0, 2);
      UNROLL for (int i = 0; i < DEPTHS_A_TURN; i++, k += 4, b += vectors * VECTOR_BYTES) {
        multiply_once(a, k, b, sums, height, vectors, multiply_add);
      }
    }
    for (; k < end; k += 4, b += vectors * VECTOR_BYTES) {
      if (DEPTHS_A_TURN == 1) {
        __builtin_prefetch(ahead, 0, 2);
        ahead += step;
      }
      multiply_once(a, k, b, sums, height, vectors, multiply_add);
    }
  }
  upcoming->at = ahead;
}

// A whole tile of ING_F32 sums.
INLINE void real_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors,
                      vf (*multiply_add)(vf, vf, vf)) {
  vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
  if (gemm->resumes) {
    resume_tile(gemm, row, sums, height, vectors);
  } else {
    EACH_SUM { sums[i][j] = splat(0); }
  }
  multiply_tile(gemm, row, upcoming, sums, height, vectors, multiply_add);
  store_tile(gemm, row, sums, height, vectors);
}

typedef void tile_kernel(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming);
typedef tile_kernel *const tile_table[PANEL_VECTORS + 1][MAX_TILE_ROWS + 1];  // by vectors, then height

// Makes a table of kernels from an inline function and a list of shapes.
#define DEFINE_TILE(function, height, vectors)                                                             \
  static void function##_##height##x##vectors(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming) { \
    function(gemm, row, upcoming, height, vectors);                                                        \
  }
#define TILE_ENTRY(function, height, vectors) [vectors][height] = function##_##height##x##vectors,
#define DEFINE_TILES(function, SHAPES) \
  SHAPES(DEFINE_TILE, function) static tile_table function##s = {SHAPES(TILE_ENTRY, function)};

#define UP_TO_6(X, f, vectors) \
  X(f, 1, vectors) X(f, 2, vectors) X(f, 3, vectors) X(f, 4, vectors) X(f, 5, vectors) X(f, 6, vectors)
#if PANEL_VECTORS == 4
#define USUAL_SHAPES(X, f) \
  UP_TO_6(X, f, 1) X(f, 8, 1) X(f, 10, 1) UP_TO_6(X, f, 2) X(f, 8, 2) UP_TO_6(X, f, 3) X(f, 8, 3) UP_TO_6(X, f, 4)
#define USUAL_HEIGHTS 0, 10, 8, 8, 6
#else
#define USUAL_SHAPES(X, f) UP_TO_6(X, f, 1) X(f, 8, 1) X(f, 10, 1) UP_TO_6(X, f, 2)
#define USUAL_HEIGHTS 0, 10, 6
#endif

// `turns` is how often a tile's loop runs.
INLINE prefetch pace_prefetch(const ing_cpu_gemm *gemm, int64_t most, int64_t turns) {
  prefetch upcoming = {gemm->b, 0};
  if (gemm->upcoming_bytes > 0 && turns > 0) {
    turns *= (gemm->rows + most - 1) / most;
    upcoming = (prefetch){gemm->upcoming, smaller((gemm->upcoming_bytes + turns - 1) / turns, 64)};
  }
  return upcoming;
}

INLINE void walk_tiles_from(const ing_cpu_gemm *gemm, int64_t row, tile_kernel *const *by_height, int64_t most,
                            prefetch *upcoming) {
  for (int64_t height = 0; row < gemm->rows; row += height) {
    // A very short tile would wait on its loads, so the last two share their rows.
    const int64_t left = gemm->rows - row;
    height = left <= most ? left : left < most + 4 ? (left + 1) / 2 : most;
    height -= !by_height[height];
    ing_cpu_take_turn(gemm->fetcher);
    by_height[height](gemm, row, upcoming);
  }
}

INLINE void walk_tiles(const ing_cpu_gemm *gemm, tile_kernel *const *by_height, int64_t most, int64_t turns) {
  prefetch upcoming = pace_prefetch(gemm, most, turns);
  walk_tiles_from(gemm, 0, by_height, most, &upcoming);
}

INLINE void walk_usual_tiles(const ing_cpu_gemm *gemm, tile_table table) {
  const int64_t vectors = (gemm->cols + LANES - 1) / LANES;
  walk_tiles(gemm, table[vectors], KERNEL(tile_heights)[vectors], gemm->segments * gemm->depth / DEPTHS_A_TURN);
}
