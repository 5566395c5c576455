// Depthwise convolutions and pools: a window slides along a row, with one vector of channels in each register.

#include "cpu/kernels/parts.h"

#define WIDTH ING_CPU_SLIDE_WIDTH
#define MAX_UNROLLED_TAPS 7

typedef enum slide_kind { WEIGHTED, SUM, MAXIMUM } slide_kind;

// With the taps and the stride known, each input is loaded once and goes to every sum that wants it.
INLINE void add_unrolled_row(vf sums[WIDTH], const char *x, const char *w, int64_t pitch, int taps, int stride) {
  vf weights[MAX_UNROLLED_TAPS];
  UNROLL for (int tap = 0; tap < taps; tap++) { weights[tap] = load(w + tap * pitch); }
  UNROLL for (int at = 0; at < (WIDTH - 1) * stride + taps; at++) {
    const vf input = load(x);
    x += pitch;
    UNROLL for (int tap = 0; tap < taps; tap++) {
      if (at >= tap && (at - tap) % stride == 0 && (at - tap) / stride < WIDTH) {
        sums[(at - tap) / stride] = fused(input, weights[tap], sums[(at - tap) / stride]);
      }
    }
  }
}

INLINE void add_any_row(vf sums[WIDTH], const char *x, const char *w, const ing_cpu_slide *slide, slide_kind kind) {
  const int64_t pitch = slide->pitch, distance = slide->stride * pitch;
  for (int64_t tap = 0; tap < slide->width; tap++, x += slide->dilation * pitch) {
    const vf weight = kind == WEIGHTED ? load(w + tap * pitch) : splat(0);
    UNROLL for (int i = 0; i < WIDTH; i++) {
      const vf input = load(x + i * distance);
      sums[i] = kind == WEIGHTED ? fused(input, weight, sums[i])
                : kind == SUM    ? sums[i] + input
                                 : maximum(input, sums[i]);
    }
  }
}

// `taps` is 0 where it is not known at compile time.
INLINE void slide_row(const ing_cpu_slide *slide, slide_kind kind, int taps, int stride) {
  const ing_cpu_output out = slide->out;
  const int64_t pitch = slide->pitch;
  vf totals[PANEL_VECTORS] = {{0}};
  for (int64_t at = 0; at < slide->positions; at += WIDTH) {
    const int64_t positions = smaller(slide->positions - at, WIDTH);
    for (int64_t channel = 0; channel < slide->channels; channel += LANES) {
      ing_cpu_take_turn(slide->fetcher);
      for (int64_t i = 0; slide->next_line && i < positions; i++) {
        __builtin_prefetch(out.data + slide->next_line + (at + i) * out.pitch + channel * 4, 1);
      }
      vf sums[WIDTH];
      UNROLL for (int i = 0; i < WIDTH; i++) { sums[i] = splat(kind == MAXIMUM ? slide->padding : 0); }
      for (int64_t y = 0; y < slide->height; y++) {
        const char *x = slide->rows[y] + at * slide->stride * pitch + channel * 4;
        const char *w = kind == WEIGHTED ? slide->weights + y * slide->width * pitch + channel * 4 : NULL;
        if (taps) {
          add_unrolled_row(sums, x, w, pitch, taps, stride);
        } else {
          add_any_row(sums, x, w, slide, kind);
        }
      }
      if (slide->gives_integers) {
        UNROLL for (int i = 0; i < WIDTH; i++) { sums[i] = (vf) __builtin_convertvector(sums[i], vi); }
      }
      finish(&out, sums, WIDTH, positions, at, channel, smaller(slide->channels - channel, LANES));
      if (slide->totals) {
        vf total = sums[0];
        UNROLL for (int i = 1; i < WIDTH; i++) { total = i < positions ? total + sums[i] : total; }
        totals[channel / LANES] += total;
      }
    }
  }
  for (int64_t channel = 0; slide->totals && channel < slide->channels; channel += LANES) {
    store_part(slide->totals + channel, totals[channel / LANES], smaller(slide->channels - channel, LANES));
  }
}

void KERNEL(slide)(const ing_cpu_slide *slide) {
#define UNROLLED(taps, step)                                                       \
  if (slide->width == (taps) && slide->stride == (step) && slide->dilation == 1) { \
    slide_row(slide, WEIGHTED, taps, step);                                        \
    return;                                                                        \
  }
  if (slide->weights) {
    UNROLLED(3, 1)
    UNROLLED(3, 2)
    UNROLLED(5, 1)
    UNROLLED(5, 2)
    UNROLLED(7, 1)
    slide_row(slide, WEIGHTED, 0, 0);
  } else if (slide->takes_maximum) {
    slide_row(slide, MAXIMUM, 0, 0);
  } else {
    slide_row(slide, SUM, 0, 0);
  }
}
