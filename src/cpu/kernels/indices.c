// Makes and checks runs of indices, and loads the 32-bit elements that they point at.
#include "cpu/kernels/parts.h"

void KERNEL(spread)(const ing_cpu_block *blocks, int64_t slope, int64_t rows, int64_t cols) {
  const ing_cpu_block out = blocks[0], start = blocks[1];
  for (int64_t r = 0; r < rows; r++) {
    uint64_t *y = (uint64_t *)(out.data + r * out.pitch), value = *(const uint64_t *)(start.data + r * start.pitch);
    for (int64_t c = 0; c < cols; c++, value += (uint64_t)slope) {
      y[c] = value;
    }
  }
}

void KERNEL(compare_runs)(const ing_cpu_block *blocks, int gain, bool or_equal, int64_t rows, int64_t cols) {
  enum { FAR = 1 << 30 };  // beyond the width of any tile
  const ing_cpu_block out = blocks[0], left = blocks[1], right = blocks[2];
  const vi first_gains = lane_numbers() * gain;
  for (int64_t r = 0; r < rows; r++) {
    const int64_t a = *(const int64_t *)(left.data + r * left.pitch),
                  b = *(const int64_t *)(right.data + r * right.pitch);
    const uint64_t distance = a < b ? (uint64_t)b - (uint64_t)a : (uint64_t)a - (uint64_t)b;
    const int32_t lead = (int32_t)(distance < FAR ? distance : FAR) * (a < b ? 1 : -1) + or_equal;
    vi gains = first_gains;
    for (int64_t c = 0; c < cols; c += LANES, gains += gain * LANES) {
      store_part(out.data + r * out.pitch + c * 4, (vf)((gains < lead) & 1), smaller(cols - c, LANES));
    }
  }
}

bool KERNEL(any_outside)(const int64_t *indices, int64_t count, int64_t extent) {
  uint64_t signs = 0;
  for (int64_t i = 0; i < count; i++) {
    signs |= (uint64_t)indices[i] | ((uint64_t)extent - 1 - (uint64_t)indices[i]);
  }
  return signs >> 63;
}

void KERNEL(locate)(int32_t *offsets, const int64_t *indices, int64_t count, int64_t extent, int32_t stride) {
  for (int64_t i = 0; i < count; i++) {
    const int32_t outside = -(int32_t)((uint64_t)indices[i] >= (uint64_t)extent) | (offsets[i] >> 31);
    offsets[i] = (int32_t)((uint32_t)offsets[i] + (uint32_t)indices[i] * (uint32_t)stride) | outside;
  }
}

// This is quicker than the instruction for it.
INLINE void gather_lanes(char *to, const char *from, const int32_t *offsets, int64_t count) {
  static const char zero[4];
  for (int64_t i = 0; i < count; i++) {
    memcpy(to + i * 4, offsets[i] < 0 ? zero : from + (int64_t)offsets[i] * 4, 4);
  }
}

void KERNEL(gather)(char *to, int64_t pitch, const char *const *from, int64_t rows, const int32_t *offsets,
                    int64_t cols) {
  for (int64_t c = 0; c < cols; c += LANES) {
    const int64_t count = smaller(cols - c, LANES), first = offsets[c], reach = offsets[c + count - 1] - first;
    const vi is_wanted = first_lanes(count),
             places = (vi)((vu)load_part(offsets + c, count) - (uint32_t)first) & is_wanted;
    // A resized image takes all its lanes from one short run, which is much quicker to load and shuffle.
    const bool is_run =
        LANES > 4 && (uint64_t)reach < 2 * LANES && first >= 0 && !lane_bits((vu)places > (uint32_t)reach);
    for (int64_t r = 0; r < rows; r++) {
      char *y = to + r * pitch + c * 4;
      if (!from[r]) {
        store_part(y, splat(0), count);
      } else if (!is_run) {
        gather_lanes(y, from[r], offsets + c, count);
      } else if (reach < LANES) {
        store_part(y, permute(load_part(from[r] + first * 4, reach + 1), places), count);
      } else {
        const vf low = load(from[r] + first * 4), high = load_part(from[r] + (first + LANES) * 4, reach + 1 - LANES);
        store_part(y, blend(places < LANES, permute(low, places & (LANES - 1)), permute(high, places & (LANES - 1))),
                   count);
      }
    }
  }
}

void KERNEL(gather_rows)(ing_cpu_block to, const char *const *from, int64_t rows, int64_t cols, int64_t low,
                         int64_t high) {
  const int64_t length = high - low, whole = length / LANES * LANES;
  for (int64_t r = 0; r < rows; r++) {
    char *y = to.data + r * to.pitch;
    const char *x = from[r];
    for (int64_t c = 0; (!x || length < cols) && c < cols; c += LANES) {
      store_part(y + c * 4, splat(0), smaller(cols - c, LANES));
    }
    for (int64_t c = 0; x && c < whole; c += LANES) {
      store(y + (low + c) * 4, load(x + c * 4));
    }
    if (x && whole < length) {
      store_part(y + (low + whole) * 4, load_part(x + whole * 4, length - whole), length - whole);
    }
  }
}
