// Depthwise convolutions and maximum pools of bytes. In the former, neighbouring positions of a channel share a 32-bit
// element, so that one instruction multiplies up to four taps.
#include "cpu/kernels/requantize.h"

#define HEIGHT 4

// `bits` are of one position in an element.
INLINE void spread_row(const ing_cpu_byte_row *given, int vectors, int bits) {
  const ing_cpu_byte_row row = *given;
  const int64_t pitch = vectors * VECTOR_BYTES;
  const uint32_t flip = row.flip, padding = row.padding ^ flip;
  for (int64_t start = 0; start < row.dilation; start++) {
    vu x[PANEL_VECTORS] = {0};
    int64_t at = start;
#define SPREAD(end, value)                                     \
  for (; at < (end); at += row.dilation) {                     \
    EACH_VECTOR {                                              \
      x[j] = x[j] << bits | (value);                           \
      store(row.to + at * pitch + j * VECTOR_BYTES, (vf)x[j]); \
    }                                                          \
  }
    SPREAD(row.low, padding)
    for (; at < row.high; at += row.dilation) {
      const char *from = row.from + (at - row.low) * row.distance;
      __builtin_prefetch(from + row.ahead + row.channels - 1);
      EACH_VECTOR {
        x[j] = x[j] << bits | ((vu)load_bytes(from + j * LANES, LANES_OF(j, row.channels), false) ^ flip);
        store(row.to + at * pitch + j * VECTOR_BYTES, (vf)x[j]);
      }
    }
    SPREAD(row.length, padding)
  }
}

// `job` is NULL unless its requantizer has no steps, and is done in registers.
INLINE void slide_tile(const ing_cpu_byte_slide *slide, const ing_cpu_requantizing *job, const vf *first, int64_t at,
                       int height, int vectors, vf (*dot)(vf, vf, vf)) {
  vf sums[HEIGHT][PANEL_VECTORS];
  UNROLL for (int i = 0; i < height; i++) {
    EACH_VECTOR { sums[i][j] = first[j]; }
  }
  for (int64_t tap = 0; tap < slide->tap_count; tap++) {
    const char *x = slide->taps[tap] + at * slide->distance;
    EACH_VECTOR {
      const vf weights = load(slide->weights + (tap * vectors + j) * VECTOR_BYTES);
      UNROLL for (int i = 0; i < height; i++) {
        sums[i][j] = dot(load(x + i * slide->distance + j * VECTOR_BYTES), weights, sums[i][j]);
      }
    }
  }
  if (job) {
    requantize_tile(job->how, job, 0, sums, height, vectors, at, slide->channels);
  } else {
    hand_over(slide->requantizing, slide->out, sums, height, vectors, at, slide->channels);
  }
}

INLINE void slide_tiles(const ing_cpu_byte_slide *slide, const ing_cpu_requantizing *job, int vectors,
                        vf (*dot)(vf, vf, vf)) {
  vf first[PANEL_VECTORS];
  find_first_sums(slide->weights + slide->tap_count * vectors * VECTOR_BYTES, slide->requantizing, vectors,
                  slide->channels, first);
  int64_t at = 0;
  for (; at + HEIGHT <= slide->positions; at += HEIGHT) {
    slide_tile(slide, job, first, at, HEIGHT, vectors, dot);
  }
  if (slide->positions & 2) {
    slide_tile(slide, job, first, at, 2, vectors, dot);
  }
  if (slide->positions & 1) {
    slide_tile(slide, job, first, slide->positions - 1, 1, vectors, dot);
  }
}

INLINE void slide_row(const ing_cpu_byte_slide *given, int vectors, vf (*dot)(vf, vf, vf)) {
  const ing_cpu_byte_slide slide = *given;
  if (slide.requantizing && slide.requantizing->how->steps == 0) {
    COPY_REQUANTIZING(job, slide.requantizing)
    slide_tiles(&slide, &job, vectors, dot);
  } else {
    slide_tiles(&slide, NULL, vectors, dot);
  }
  if (slide.requantizing) {
    KERNEL(look_up_codes)(slide.requantizing, slide.positions, slide.channels);
  }
}

#define SLIDER(name, bits, dot)                                   \
  static void spread_##name(const ing_cpu_byte_row *row) {        \
    WITH_VECTORS(row->channels, spread_row(row, vectors, bits))   \
  }                                                               \
  static void slide_##name(const ing_cpu_byte_slide *slide) {     \
    WITH_VECTORS(slide->channels, slide_row(slide, vectors, dot)) \
  }
SLIDER(halves, 16, dot_halves)
#if CAN_DOT
SLIDER(bytes, 8, dot_bytes)
#endif

const ing_cpu_byte_slider *KERNEL(find_slider)(unsigned extensions) {
#if CAN_DOT
  static const ing_cpu_byte_slider by_dots = {DOT_ROWS, spread_bytes, slide_bytes};
  if (extensions & ING_CPU_DOT) {
    return &by_dots;
  }
#endif
  (void)extensions;
  static const ing_cpu_byte_slider widened = {ING_I16, spread_halves, slide_halves};
  return &widened;
}

INLINE vf larger_bytes(vf a, vf b) {
#if LANES == 16
  return (vf)_mm512_max_epu8((__m512i)a, (__m512i)b);
#elif LANES == 8
  return (vf)_mm256_max_epu8((__m256i)a, (__m256i)b);
#elif defined(__x86_64__)
  return (vf)_mm_max_epu8((__m128i)a, (__m128i)b);
#else
  typedef uint8_t bytes __attribute__((vector_size(LANES * 4)));
  return blend((vi)((bytes)a > (bytes)b), a, b);
#endif
}

INLINE void pool_positions(const ing_cpu_byte_slide *pool, int64_t at, int height, uint32_t flip) {
  for (int64_t channel = 0; channel < pool->channels; channel += VECTOR_BYTES) {
    const int64_t count = smaller(pool->channels - channel, VECTOR_BYTES);
    vf largest[HEIGHT] = {{0}};
    for (int64_t tap = 0; tap < pool->tap_count; tap++) {
      UNROLL for (int i = 0; i < height; i++) {
        const vf x = load_run(pool->taps[tap] + (at + i) * pool->distance + channel, count);
        largest[i] = larger_bytes(largest[i], (vf)((vu)x ^ flip));
      }
    }
    UNROLL for (int i = 0; i < height; i++) {
      store_run(pool->out.data + (at + i) * pool->out.pitch + channel, (vf)((vu)largest[i] ^ flip), count);
    }
  }
}

void KERNEL(pool_bytes)(const ing_cpu_byte_slide *given, bool is_signed) {
  const ing_cpu_byte_slide pool = *given;
  const uint32_t flip = is_signed ? 0x80808080U : 0;
  int64_t at = 0;
  for (; at + HEIGHT <= pool.positions; at += HEIGHT) {
    pool_positions(&pool, at, HEIGHT, flip);
  }
  for (; at < pool.positions; at++) {
    pool_positions(&pool, at, 1, flip);
  }
}
