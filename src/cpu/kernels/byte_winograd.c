// Winograd's F(4 x 4, 3 x 3) for bytes, exactly, at the points 0, 1, -1, 2, -2 and infinity.
//
// Transformed inputs and weights fit 16 bits once the fractions are multiplied out, and the sums wrap. So the output
// transform gives 576 times the result modulo 2^32. Since 576 is 9 times 64, and 9 has an inverse, that leaves the
// result modulo 2^26.
#include "cpu/kernels/requantize.h"

#ifdef __x86_64__
#define SIDE ING_CPU_BYTE_WINOGRAD_SIDE
#define SPAN (SIDE + 2)
#define INVERSE_OF_9 0x38e38e39U

INLINE void transform_input(const vi16 *x, vi16 *y) {
  const vi16 odd = x[3] - x[1], even = x[4] - x[2];
  const vi16 near_odd = x[3] - x[1] * 4, near_even = x[4] - x[2] * 4;
  y[0] = (x[0] - x[2]) * 4 + even;
  y[1] = near_even + near_odd;
  y[2] = near_even - near_odd;
  y[3] = even + (odd + odd);
  y[4] = even - (odd + odd);
  y[5] = x[5] - x[3] - odd * 4;
}

// The weights at infinity are a quarter of what they should be, or they would not fit.
INLINE void transform_output(const vu *x, vu *y) {
  const vu near_sum = x[1] + x[2], near_difference = x[1] - x[2], far_sum = x[3] + x[4], far_difference = x[3] - x[4];
  const vu twice = far_difference + far_difference;
  y[0] = x[0] + near_sum + far_sum;
  y[1] = near_difference + twice;
  y[2] = near_sum + far_sum * 4;
  y[3] = near_difference + (twice + x[5]) * 4;
}

INLINE vi16 read_position(const char *from, int64_t count, bool is_signed) {
  if (count == 2 * LANES) {
    return (vi16)load_halves(from, is_signed);
  }
  const vf bytes = load_run(from, count);
  return (vi16)load_halves((const char *)&bytes, is_signed);
}

// Two vectors' worth of channels. `is_inside` says that the tile touches no padding.
INLINE void spread_channels(const ing_cpu_byte_tile *tile, int64_t channel, int64_t count, bool is_signed,
                            bool is_inside) {
  vi16 half[SPAN][SPAN], x[SPAN], y[SPAN];
  const char *from = tile->image + tile->top * tile->row_stride + tile->left * tile->col_stride + channel;
  UNROLL for (int row = 0; row < SPAN; row++, from += tile->row_stride) {
    const bool has_row = is_inside || (uint64_t)(tile->top + row) < (uint64_t)tile->height;
    UNROLL for (int col = 0; col < SPAN; col++) {
      const bool has_value = is_inside || (has_row && (uint64_t)(tile->left + col) < (uint64_t)tile->width);
      x[col] = has_value ? read_position(from + col * tile->col_stride, count, is_signed) : (vi16){0} + tile->padding;
    }
    transform_input(x, half[row]);
  }
  char *to = tile->points + channel * 2;
  UNROLL for (int col = 0; col < SPAN; col++) {
    UNROLL for (int row = 0; row < SPAN; row++) { x[row] = half[row][col]; }
    transform_input(x, y);
    UNROLL for (int row = 0; row < SPAN; row++, to += tile->point_stride) { store(to, (vf)y[row]); }
  }
}

INLINE void spread_tile(const ing_cpu_byte_tile *given, bool is_signed) {
  const ing_cpu_byte_tile tile = *given;
  const bool is_inside =
      tile.top >= 0 && tile.top + SPAN <= tile.height && tile.left >= 0 && tile.left + SPAN <= tile.width;
  for (int64_t at = 0; at < tile.channels; at += 2 * LANES) {
    // The last channels overlap those before them, if that keeps the pairs together.
    const int64_t channel =
        tile.channels >= 2 * LANES && tile.channels % 2 == 0 ? smaller(at, tile.channels - 2 * LANES) : at;
    const int64_t count = smaller(tile.channels - channel, 2 * LANES);
    if (count < 2 * LANES) {
      spread_channels(&tile, channel, count, is_signed, false);
    } else if (is_inside) {
      spread_channels(&tile, channel, 2 * LANES, is_signed, true);
    } else {
      spread_channels(&tile, channel, 2 * LANES, is_signed, false);
    }
  }
}

static void spread_unsigned(const ing_cpu_byte_tile *tile) { spread_tile(tile, false); }
static void spread_signed(const ing_cpu_byte_tile *tile) { spread_tile(tile, true); }

INLINE void gather_tile(const char *points, int64_t point_stride, ing_cpu_block to, int64_t line, int64_t cols) {
  for (int64_t at = 0; at < cols * 4; at += VECTOR_BYTES) {
    const char *from = points + at;
    vu half[SPAN][SIDE], x[SPAN], y[SIDE];
    UNROLL for (int col = 0; col < SPAN; col++) {
      UNROLL for (int row = 0; row < SPAN; row++, from += point_stride) { x[row] = (vu)load(from); }
      transform_output(x, half[col]);
    }
    UNROLL for (int row = 0; row < SIDE; row++) {
      UNROLL for (int col = 0; col < SPAN; col++) { x[col] = half[col][row]; }
      transform_output(x, y);
      UNROLL for (int col = 0; col < SIDE; col++) {
        store(to.data + (row * line + col) * to.pitch + at, (vf)((vi)(y[col] * INVERSE_OF_9) >> 6));
      }
    }
  }
}

// `steps` are those that are done in registers, if they are all that the requantizer has.
INLINE void gather_codes(const ing_cpu_byte_sums *run, unsigned steps, int vectors) {
  COPY_REQUANTIZING(job, run->requantizing)
  vf first[PANEL_VECTORS], tile[SIDE][SIDE][PANEL_VECTORS];
  find_first_sums(NULL, &job, vectors, run->cols, first);
  const char *points = run->points.data;
  for (int64_t left = 0; left < run->width; left += SIDE, points += run->points.step) {
    gather_tile(points, run->points.pitch, (ing_cpu_block){(char *)tile, sizeof tile[0][0]}, SIDE, run->cols);
    const int64_t width = smaller(run->width - left, SIDE);
    for (int64_t y = 0; y < run->height; y++) {
      if (job.how->steps != steps || width < SIDE) {
        KERNEL(requantize_rows)
        (run->requantizing, job.offsets, (ing_cpu_block){(char *)tile[y], sizeof tile[0][0]}, y * run->line + left,
         width, run->cols);
        continue;
      }
      vf sums[SIDE][PANEL_VECTORS];
      UNROLL for (int i = 0; i < SIDE; i++) {
        EACH_VECTOR { sums[i][j] = (vf)((vu)tile[y][i][j] + (vu)first[j]); }
      }
      requantize_tile(job.how, &job, steps, sums, SIDE, vectors, y * run->line + left, run->cols);
    }
  }
  for (int64_t y = 0; y < run->height && (job.how->table || job.how->second_table); y++) {
    ing_cpu_requantizing line = *run->requantizing;
    ing_cpu_skip_rows(&line, y * run->line);
    KERNEL(look_up_codes)(&line, run->width, run->cols);
  }
}

static void gather_run(const ing_cpu_byte_sums *given) {
  const ing_cpu_byte_sums run = *given;
  if (run.requantizing && adds_unsigned_residual(run.requantizing->how)) {
    WITH_VECTORS(run.cols, gather_codes(&run, RESIDUAL_STEPS, vectors))
    return;
  }
  if (run.requantizing) {
    WITH_VECTORS(run.cols, gather_codes(&run, 0, vectors))
    return;
  }
  for (int64_t tile = 0; tile * SIDE < run.width; tile++) {
    gather_tile(run.points.data + tile * run.points.step, run.points.pitch,
                (ing_cpu_block){run.out.data + tile * SIDE * run.out.pitch, run.out.pitch}, run.line, run.cols);
  }
}
#endif

ing_cpu_byte_winograd KERNEL(find_byte_winograd)(ing_dtype stored) {
#ifdef __x86_64__
  return (ing_cpu_byte_winograd){stored == ING_I8 ? spread_signed : spread_unsigned, gather_run};
#else
  (void)stored;
  return (ing_cpu_byte_winograd){0};
#endif
}
