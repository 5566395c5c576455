// Exact products of 8-bit and 16-bit integers. The weights are signed, and four or two make one 32-bit element.
//
// Without an instruction that multiplies bytes into 32-bit sums, both operands are widened to 16 bits: the rows once,
// as they are copied, and the weights as they are loaded. No sum saturates.
#include "cpu/kernels/requantize.h"
#include "cpu/kernels/tiles.h"

INLINE void multiply_widened(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, vf sums[][PANEL_VECTORS],
                             int height, int vectors) {
  const char *a[MAX_TILE_ROWS], *b = gemm->b, *ahead = upcoming->at;
  UNROLL for (int i = 0; i < height; i++) { a[i] = gemm->a + gemm->row_offsets[row + i]; }
  const int64_t step = upcoming->step;
  for (int64_t segment = 0; segment < gemm->segments; segment++) {
    for (int64_t k = gemm->segment_offsets[segment], end = k + gemm->depth * 8; k < end; ahead += step) {
      __builtin_prefetch(ahead, 0, 2);
      UNROLL for (int run = 0; run < 2; run++, k += 4, b += vectors * VECTOR_BYTES / 2) {
        vf weights[PANEL_VECTORS];
        EACH_VECTOR { weights[j] = load_halves(b + j * VECTOR_BYTES / 2, true); }
        EACH_SUM { sums[i][j] = dot_halves(load_splat(a[i] + k), weights[j], sums[i][j]); }
      }
    }
  }
  upcoming->at = ahead;
}

typedef void tile_multiplier(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, vf sums[][PANEL_VECTORS],
                             int height, int vectors);

// A tile of any shape, with any ending. Its sums start from the column terms.
INLINE void byte_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors,
                      tile_multiplier *multiply) {
  vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
  if (gemm->resumes) {
    resume_tile(gemm, row, sums, height, vectors);
    EACH_SUM { sums[i][j] = (vf)((vu)sums[i][j] + (vu)load(gemm->col_terms + j * LANES)); }
  } else {
    EACH_SUM { sums[i][j] = load(gemm->col_terms + j * LANES); }
  }
  multiply(gemm, row, upcoming, sums, height, vectors);
  hand_over(gemm->requantizing, (ing_cpu_block){gemm->out.data, gemm->out.pitch}, sums, height, vectors, row,
            gemm->cols);
}

// Does the first `rows`, which are whole tiles, with a common ending in registers. In a shallow product the ending
// takes as long as the multiplying, and so would a call for each tile.
INLINE void run_common_tiles(const ing_cpu_gemm *gemm, int64_t rows, prefetch *upcoming, unsigned steps, int vectors,
                             tile_multiplier *multiply) {
  const int height = (const int[]){USUAL_HEIGHTS}[vectors];
  for (int64_t row = 0; row < rows; row += height) {
    vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
    ing_cpu_take_turn(gemm->fetcher);
    if (vectors == PANEL_VECTORS && gemm->requantizing->is_shared) {
      claim_rows(gemm->requantizing, steps, smaller(row + 2 * height, gemm->rows - height), height, gemm->cols);
    }
    EACH_SUM { sums[i][j] = load(gemm->col_terms + j * LANES); }
    multiply(gemm, row, upcoming, sums, height, vectors);
    gemm = read_afresh(gemm);
    COPY_REQUANTIZING(job, gemm->requantizing)
    requantize_tile(job.how, &job, steps, sums, height, vectors, row, gemm->cols);
  }
}

// Likewise for sums that are stored as they are.
INLINE void run_stored_tiles(const ing_cpu_gemm *gemm, int64_t rows, prefetch *upcoming, int vectors,
                             tile_multiplier *multiply) {
  const int height = (const int[]){USUAL_HEIGHTS}[vectors];
  for (int64_t row = 0; row < rows; row += height) {
    vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
    ing_cpu_take_turn(gemm->fetcher);
    EACH_SUM { sums[i][j] = load(gemm->col_terms + j * LANES); }
    multiply(gemm, row, upcoming, sums, height, vectors);
    gemm = read_afresh(gemm);
    hand_over(NULL, (ing_cpu_block){gemm->out.data, gemm->out.pitch}, sums, height, vectors, row, gemm->cols);
  }
}

// Likewise with no column terms, in one segment and whole vectors: the many short products of a Winograd convolution.
INLINE void run_plain_tiles(const ing_cpu_gemm *gemm, int64_t rows, prefetch *upcoming, int vectors,
                            tile_multiplier *multiply) {
  const int height = (const int[]){USUAL_HEIGHTS}[vectors];
  const ing_cpu_gemm lean = {gemm->a,       gemm->row_offsets,    (const int64_t[]){0},
                             .segments = 1, .depth = gemm->depth, .b = gemm->b};
  const int64_t pitch = gemm->out.pitch;
  char *to = gemm->out.data;
  for (int64_t row = 0; row < rows; row += height, to += height * pitch) {
    vf sums[MAX_TILE_ROWS][PANEL_VECTORS];
    EACH_SUM { sums[i][j] = splat(0); }
    multiply(&lean, row, upcoming, sums, height, vectors);
    EACH_SUM { store(to + i * pitch + j * VECTOR_BYTES, sums[i][j]); }
  }
}

INLINE void multiply_panel(const ing_cpu_gemm *given, tile_table tiles, int64_t turns, int vectors,
                           tile_multiplier *multiply) {
  const ing_cpu_requantizing *job = given->requantizing;
  const int64_t height = (const int[]){USUAL_HEIGHTS}[vectors], rest = given->rows % height;
  const int64_t whole = given->rows - rest - (rest > 0 && rest < 3 && given->rows > height ? height : 0);
  prefetch upcoming = pace_prefetch(given, height, turns);
  int64_t done = 0;
  if (!given->col_terms) {
    run_plain_tiles(given, done = whole, &upcoming, vectors, multiply);
    if (done == given->rows) {
      return;
    }
  }
  vf first[PANEL_VECTORS];
  find_first_sums(given->resumes ? NULL : (const char *)given->col_terms, job, vectors, given->cols, first);
  ing_cpu_gemm gemm = *given;
  gemm.col_terms = (const float *)first;
  if (!gemm.resumes && done == 0) {
    done = whole;
    if (!job) {
      run_stored_tiles(&gemm, done, &upcoming, vectors, multiply);
    } else if (job->how->steps == 0) {
      run_common_tiles(&gemm, done, &upcoming, 0, vectors, multiply);
    } else if (PANEL_VECTORS == 4 && adds_unsigned_residual(job->how)) {
      run_common_tiles(&gemm, done, &upcoming, RESIDUAL_STEPS, vectors, multiply);
    } else {
      done = 0;
    }
  }
  walk_tiles_from(&gemm, done, tiles[vectors], height, &upcoming);
  if (job) {
    KERNEL(look_up_codes)(job, gemm.rows, gemm.cols);
  }
}

#define BYTE_GEMM(name, multiply, depths_a_turn)                                                                \
  INLINE void name##_tile(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, int height, int vectors) { \
    byte_tile(gemm, row, upcoming, height, vectors, multiply);                                                  \
  }                                                                                                             \
  DEFINE_TILES(name##_tile, USUAL_SHAPES)                                                                       \
  static void name##_gemm(const ing_cpu_gemm *gemm) {                                                           \
    const int64_t turns = gemm->segments * gemm->depth / (depths_a_turn);                                       \
    WITH_VECTORS(gemm->cols, multiply_panel(gemm, name##_tiles, turns, vectors, multiply))                      \
  }
BYTE_GEMM(widened, multiply_widened, 1)

// Copies an image of at most four planes, where the rows are adjacent and the columns are not. `bits` are of a result.
INLINE void join_planes(ing_cpu_block to, ing_cpu_block from, int64_t rows, int64_t cols, int bits, bool is_signed,
                        uint32_t flip) {
  for (int64_t row = 0; row < rows; row += LANES) {
    const int64_t count = smaller(rows - row, LANES);
    vu x[4] = {0};
    UNROLL for (int col = 0; col < 4; col++) {
      if (col < cols) {
        x[col] = (vu)load_bytes(from.data + col * from.step + row, count, is_signed) & ((1U << bits) - 1);
      }
    }
    char *y = to.data + row * to.pitch;
    if (bits == 8) {
      store_part(y, (vf)((x[0] | x[1] << 8 | x[2] << 16 | x[3] << 24) ^ flip), count);
      continue;
    }
    const vf low = (vf)(x[0] | x[1] << 16), high = (vf)(x[2] | x[3] << 16);
    store_part(y, zip_low(low, high), smaller(2 * count, LANES));
    if (2 * count > LANES) {
      store_part(y + VECTOR_BYTES, zip_high(low, high), 2 * count - LANES);
    }
  }
}

// Makes rows of `bits` each from bytes. They are widened as `is_signed` says, or have their top bits changed by `flip`.
INLINE void convert(const ing_cpu_block *blocks, int64_t rows, int64_t cols, int bits, bool is_signed, uint32_t flip) {
  const ing_cpu_block to = blocks[0], from = blocks[1];
  if (cols <= 4 && from.pitch == 1 && to.pitch == bits / 2) {
    join_planes(to, from, rows, cols, bits, is_signed, flip);
    return;
  }
  const int64_t size = bits / 8, width = VECTOR_BYTES / size;
  for (int64_t row = 0; row < rows; row++) {
    const char *x = from.data + row * from.pitch;
    char *y = to.data + row * to.pitch;
    for (int64_t at = 0; from.step == 1 && cols >= width && at < cols; at += width) {
      const int64_t col = smaller(at, cols - width);
      store(y + col * size, bits == 8 ? (vf)((vu)load(x + col) ^ flip) : load_halves(x + col, is_signed));
    }
    for (int64_t col = 0; (from.step != 1 || cols < width) && col < cols; col++) {
      const uint8_t byte = (uint8_t)(x[col * from.step] ^ flip);
      const int16_t half = (int16_t)(is_signed ? (int8_t)byte : byte);
      memcpy(y + col * size, bits == 8 ? (const void *)&byte : &half, (size_t)size);
    }
  }
}

#define CONVERTER(name, ...)                                                  \
  static void name(const ing_cpu_block *blocks, int64_t rows, int64_t cols) { \
    convert(blocks, rows, cols, __VA_ARGS__);                                 \
  }
CONVERTER(widen_unsigned, 16, false, 0)
CONVERTER(widen_signed, 16, true, 0)

#if CAN_DOT
CONVERTER(copy_bytes, 8, false, 0)
CONVERTER(flip_bytes, 8, false, 0x80808080U)

INLINE void multiply_dots(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, vf sums[][PANEL_VECTORS],
                          int height, int vectors) {
  multiply_tile(gemm, row, upcoming, sums, height, vectors, dot_bytes);
}
BYTE_GEMM(dot, multiply_dots, DEPTHS_A_TURN)
#endif

#ifdef __x86_64__
INLINE void multiply_halves(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, vf sums[][PANEL_VECTORS],
                            int height, int vectors) {
  multiply_tile(gemm, row, upcoming, sums, height, vectors, dot_halves);
}
BYTE_GEMM(halves, multiply_halves, DEPTHS_A_TURN)

#if CAN_DOT
INLINE void multiply_halves_at_once(const ing_cpu_gemm *gemm, int64_t row, prefetch *upcoming, vf sums[][PANEL_VECTORS],
                                    int height, int vectors) {
  multiply_tile(gemm, row, upcoming, sums, height, vectors, dot_halves_at_once);
}
BYTE_GEMM(halves_dot, multiply_halves_at_once, DEPTHS_A_TURN)
#endif

static void copy_halves(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  KERNEL(find_copy)(ING_I16, ING_I16)(blocks, rows, cols);
}

INLINE vu widen_halves(const char *from) {
#if LANES == 16
  return (vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
#elif LANES == 8
  return (vu)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));
#else
  return (vu)_mm_unpacklo_epi16(_mm_loadl_epi64((const __m128i *)from), _mm_setzero_si128());
#endif
}

// Where a column's depths are adjacent, whole pairs only have to be moved.
static void pack_halves(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  const ing_cpu_block to = blocks[0], from = blocks[1];
  const int64_t moved = from.pitch == 2 ? rows / 2 : 0;
  if (moved > 0) {
    KERNEL(find_copy)(ING_I32, ING_I32)((ing_cpu_block[]){to, {from.data, 4, from.step}}, moved, cols);
  }
  for (int64_t row = 2 * moved; row < rows; row += 2) {
    const char *x = from.data + row * from.pitch;
    char *y = to.data + row / 2 * to.pitch;
    int64_t col = 0;
    for (; from.step == 2 && row + 1 < rows && col + LANES <= cols; col += LANES) {
      store(y + col * 4, (vf)(widen_halves(x + col * 2) | widen_halves(x + from.pitch + col * 2) << 16));
    }
    for (; col < cols; col++) {
      static const char zero[2];
      memcpy(y + col * 4, x + col * from.step, 2);
      memcpy(y + col * 4 + 2, row + 1 < rows ? x + from.pitch + col * from.step : zero, 2);
    }
  }
}
#endif

const ing_cpu_multiplier *KERNEL(find_halves_multiplier)(unsigned extensions) {
  (void)extensions;
#ifdef __x86_64__
#if CAN_DOT
  static const ing_cpu_multiplier by_dots = {"i16", ING_I16,     ING_I16,         2,
                                             0,     copy_halves, halves_dot_gemm, .pack = pack_halves};
  if (extensions & ING_CPU_DOT) {
    return &by_dots;
  }
#endif
  static const ing_cpu_multiplier plain = {"i16", ING_I16,     ING_I16,     2,
                                           0,     copy_halves, halves_gemm, .pack = pack_halves};
  return &plain;
#else
  return NULL;
#endif
}

// Each pair is for rows that are stored as the kernel wants them, or as unsigned bytes; then for the other kind.
const ing_cpu_multiplier *KERNEL(find_byte_multiplier)(unsigned extensions, ing_dtype stored) {
#if LANES == 16
  static const ing_cpu_multiplier by_tiles[] = {
      {"i8_tiles", ING_U8, ING_I8, 4, 0, copy_bytes, KERNEL(amx_byte_gemm), KERNEL(join_segments)},
      {"i8_tiles", ING_U8, ING_I8, 4, 128, flip_bytes, KERNEL(amx_byte_gemm), KERNEL(join_segments)}};
  if (extensions & ING_CPU_TILES) {
    return &by_tiles[stored != ING_U8];
  }
#endif
#if CAN_DOT
  static const ing_cpu_multiplier by_dots[] = {{"i8", DOT_ROWS, ING_I8, 4, 0, copy_bytes, dot_gemm},
                                               {"i8", DOT_ROWS, ING_I8, 4, FLIP_OFFSET, flip_bytes, dot_gemm}};
  if (extensions & ING_CPU_DOT) {
    return &by_dots[stored != DOT_ROWS];
  }
#endif
  (void)extensions;
  static const ing_cpu_multiplier widened[] = {{"i8", ING_I16, ING_I8, 2, 0, widen_unsigned, widened_gemm},
                                               {"i8", ING_I16, ING_I8, 2, 0, widen_signed, widened_gemm}};
  return &widened[stored != ING_U8];
}
