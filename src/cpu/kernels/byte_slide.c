// Depthwise convolutions of bytes. Neighbouring positions of a channel share a 32-bit element, so that one instruction
// multiplies up to four taps.
#include "cpu/kernels/requantize.h"

#define HEIGHT (REGISTERS / 2 / PANEL_VECTORS)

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

INLINE void slide_tile(const ing_cpu_byte_slide *slide, const vf *first, int64_t at, int height, int vectors,
                       vf (*dot)(vf, vf, vf)) {
  vf sums[HEIGHT][PANEL_VECTORS];
  UNROLL for (int i = 0; i < height; i++) EACH_VECTOR { sums[i][j] = first[j]; }
  const int64_t distance = slide->distance;
  for (int64_t tap = 0; tap < slide->tap_count; tap++) {
    const char *x = slide->taps[tap] + at * distance;
    EACH_VECTOR {
      const vf weights = load(slide->weights + (tap * vectors + j) * VECTOR_BYTES);
      UNROLL for (int i = 0; i < height; i++) {
        sums[i][j] = dot(load(x + i * distance + j * VECTOR_BYTES), weights, sums[i][j]);
      }
    }
  }
  if (slide->requantizing && slide->requantizing->how->steps == 0) {
    requantize_tile(slide->requantizing, 0, sums, height, vectors, at, slide->channels);
  } else {
    finish_integers(slide->requantizing, slide->out, sums, height, vectors, at, slide->channels, false);
  }
}

INLINE void slide_row(const ing_cpu_byte_slide *slide, int vectors, vf (*dot)(vf, vf, vf)) {
  vf first[PANEL_VECTORS] = {0};
  find_first_sums(slide->weights + slide->tap_count * vectors * VECTOR_BYTES, slide->requantizing, slide->channels,
                  first);
  int64_t at = 0;
  for (; at + HEIGHT <= slide->positions; at += HEIGHT) {
    slide_tile(slide, first, at, HEIGHT, vectors, dot);
  }
  switch (slide->positions - at) {
    case 1: slide_tile(slide, first, at, 1, vectors, dot); break;
    case 2: slide_tile(slide, first, at, 2, vectors, dot); break;
    case 3: slide_tile(slide, first, at, 3, vectors, dot); break;
    default: break;
  }
  if (slide->requantizing) {
    KERNEL(look_up_codes)(slide->requantizing, slide->positions, slide->channels);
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
