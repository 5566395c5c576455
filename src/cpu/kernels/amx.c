// Products of bytes and of bfloat16 on Intel's matrix unit, AMX.
#include "cpu/kernels/requantize.h"

#if LANES == 16
#define CONFIGURE_TILES(configuration) __asm__ volatile("ldtilecfg %0" : : "m"(*(configuration)))
#define RELEASE_TILES() __asm__ volatile("tilerelease")
#define ZERO_TILE(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define LOAD_TILE(tile, from, pitch) \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(from), "r"((int64_t)(pitch)) : "memory")
#define STORE_TILE(tile, to, pitch) \
  __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"((int64_t)(pitch)) : "memory")
#define DOT_BYTE_TILES(sums, rows, weights) \
  __asm__ volatile("tdpbusd %%tmm" #weights ", %%tmm" #rows ", %%tmm" #sums : :)
#define DOT_BF16_TILES(sums, rows, weights) \
  __asm__ volatile("tdpbf16ps %%tmm" #weights ", %%tmm" #rows ", %%tmm" #sums : :)

#include "cpu/kernels/amx.h"

static void take_sums(const ing_cpu_gemm *gemm, ing_cpu_block sums, int64_t row, int64_t rows) {
  enum { HEIGHT = 8 };
  if (gemm->requantizing) {
    KERNEL(requantize_rows)(gemm->requantizing, NULL, sums, row, rows, gemm->cols);
    return;
  }
  const ing_cpu_output out = gemm->out;
  for (int64_t top = 0; top < rows; top += HEIGHT) {
    for (int64_t col = 0; col < gemm->cols; col += LANES) {
      vf x[HEIGHT];
      UNROLL for (int i = 0; i < HEIGHT; i++) { x[i] = load(sums.data + (top + i) * sums.pitch + col * 4); }
      finish(&out, x, HEIGHT, rows - top, row + top, col, smaller(gemm->cols - col, LANES));
    }
  }
}

void KERNEL(amx_byte_gemm)(const ing_cpu_gemm *gemm) {
  vf first[PANEL_VECTORS];
  WITH_VECTORS(gemm->cols,
               find_first_sums((const char *)gemm->col_terms, gemm->requantizing, vectors, gemm->cols, first))
  walk_blocks(gemm, (const char *)first, true, take_sums);
  if (gemm->requantizing) {
    KERNEL(look_up_codes)(gemm->requantizing, gemm->rows, gemm->cols);
  }
}

void KERNEL(amx_bf16_gemm)(const ing_cpu_gemm *gemm) { walk_blocks(gemm, NULL, false, take_sums); }

// Each store is a whole vector, so zeros follow the last segment up to a whole tile. A row has a vector to spare.
void KERNEL(join_segments)(const ing_cpu_gemm *from, ing_cpu_block to) {
  const ing_cpu_gemm rows = *from;
  const int64_t whole = rows.depth / LANES * VECTOR_BYTES, rest = rows.depth % LANES;
  for (int64_t row = 0; row < rows.rows; row++) {
    char *y = to.data + row * to.pitch;
    for (int64_t segment = 0; segment < rows.segments; segment++, y += rows.depth * 4) {
      const char *x = rows.a + rows.row_offsets[row] + rows.segment_offsets[segment];
      for (int64_t at = 0; at < whole; at += VECTOR_BYTES) {
        store(y + at, load(x + at));
      }
      if (rest) {
        store(y + whole, load_part(x + whole, rest));
      }
    }
    if (rows.segments > 1 && rest) {
      store(y, splat(0));
    }
  }
}
#endif
