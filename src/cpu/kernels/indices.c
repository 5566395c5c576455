// Makes and checks runs of indices, and loads the 32-bit elements that they point at.
#include "cpu/kernels/parts.h"

void KERNEL(spread)(ing_cpu_block out, ing_cpu_block start, int64_t slope, int64_t rows, int64_t cols) {
  for (int64_t r = 0; r < rows; r++) {
    uint64_t *y = (uint64_t *)(out.data + r * out.pitch), value = *(const uint64_t *)(start.data + r * start.pitch);
    for (int64_t c = 0; c < cols; c++, value += (uint64_t)slope) {
      y[c] = value;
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

void KERNEL(gather)(char *to, const char *from, const int32_t *offsets, int64_t count) {
#if LANES == 16
  for (int64_t i = 0; i < count; i += LANES) {
    const int64_t lanes = smaller(count - i, LANES);
    const __mmask16 wanted = (__mmask16)_bzhi_u32(0xffff, (unsigned)lanes);
    const vi at = (vi)load_part(offsets + i, lanes);
    const __m512i distances = (__m512i)(at - offsets[i]);
    vf x;
    // An enlarged image takes all its lanes from one short run, which is much quicker to load and shuffle.
    const int32_t reach = offsets[i + lanes - 1] - offsets[i];
    if (offsets[i] >= 0 && reach >= 0 && reach < LANES &&
        !_mm512_mask_cmpgt_epu32_mask(wanted, distances, _mm512_set1_epi32(reach))) {
      x = _mm512_permutexvar_ps(distances, load_part(from + (int64_t)offsets[i] * 4, reach + 1));
    } else {
      x = _mm512_mask_i32gather_ps(splat(0), wanted & ~_mm512_movepi32_mask((__m512i)at), (__m512i)at, from, 4);
    }
    store_part(to + i * 4, x, lanes);
  }
#else
  static const char zero[4];
  for (int64_t i = 0; i < count; i++) {
    memcpy(to + i * 4, offsets[i] < 0 ? zero : from + (int64_t)offsets[i] * 4, 4);
  }
#endif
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
