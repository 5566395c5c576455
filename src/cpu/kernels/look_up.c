// Takes bytes through a table, by shuffles.
#include "cpu/kernels/narrow_parts.h"

#define PARTS (ING_CPU_CODES / 16)

// `table` is what `find` wants it to be.
INLINE void look_up_rows(const vf *table, ing_cpu_block to, ing_cpu_block from, int64_t rows, int64_t cols,
                         vf (*find)(const vf *, vf)) {
  if (to.pitch == cols && from.pitch == cols) {
    cols *= rows;
    rows = 1;
  }
  for (int64_t row = 0; row < rows; row++, to.data += to.pitch, from.data += from.pitch) {
    int64_t col = 0;
    for (; col + VECTOR_BYTES <= cols; col += VECTOR_BYTES) {
      store(to.data + col, find(table, load(from.data + col)));
    }
    if (col < cols) {
      store_run(to.data + col, find(table, load_run(from.data + col, cols - col)), cols - col);
    }
  }
}

#if LANES > 4
#if LANES == 16
#define SHUFFLE(table, x) (vu) _mm512_shuffle_epi8((__m512i)(table), (__m512i)(x))
#define REPEAT(sixteen) (vu) _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)(sixteen)))
#define LOWER(x) (vu) _mm512_subs_epi8((__m512i)(x), _mm512_set1_epi8(16))
#else
#define SHUFFLE(table, x) (vu) _mm256_shuffle_epi8((__m256i)(table), (__m256i)(x))
#define REPEAT(sixteen) (vu) _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(sixteen)))
#define LOWER(x) (vu) _mm256_subs_epi8((__m256i)(x), _mm256_set1_epi8(16))
#endif

// A shuffle takes 16 entries, and gives 0 for a negative index. So within each half of the table, an index picks from
// every part up to its own, and each part holds its difference from the one before.
INLINE vf find_in_parts(const vf *differences, vf x) {
  vu low = (vu)x, high = (vu)x ^ 0x80808080U, found = {0};
  UNROLL for (int part = 0; part < PARTS / 2; part++) {
    found ^= SHUFFLE(differences[part], low) ^ SHUFFLE(differences[PARTS / 2 + part], high);
    low = LOWER(low);
    high = LOWER(high);
  }
  return (vf)found;
}

static void look_up(const uint8_t *table, ing_cpu_block to, ing_cpu_block from, int64_t rows, int64_t cols) {
  vf differences[PARTS];
  UNROLL for (int part = 0; part < PARTS; part++) {
    differences[part] =
        (vf)(REPEAT(table + 16 * part) ^ (part % (PARTS / 2) ? REPEAT(table + 16 * (part - 1)) : (vu){0}));
  }
#if LANES == 8
  // A panel's row fills half a vector.
  for (; cols == 16 && rows >= 2; rows -= 2, to.data += 2 * to.pitch, from.data += 2 * from.pitch) {
    const vf x = _mm256_loadu2_m128((const float *)(from.data + from.pitch), (const float *)from.data);
    _mm256_storeu2_m128((float *)(to.data + to.pitch), (float *)to.data, find_in_parts(differences, x));
  }
#endif
  look_up_rows(differences, to, from, rows, cols, find_in_parts);
}
#elif defined(__aarch64__)
INLINE vf find_in_quarters(const vf *table, vf x) {
  uint8x16_t found = {0};
  UNROLL for (int quarter = 0; quarter < 4; quarter++) {
    found =
        vqtbx4q_u8(found, vld1q_u8_x4((const uint8_t *)table + 64 * quarter), (uint8x16_t)x - (uint8_t)(64 * quarter));
  }
  return (vf)found;
}

static void look_up(const uint8_t *table, ing_cpu_block to, ing_cpu_block from, int64_t rows, int64_t cols) {
  vf parts[PARTS];
  memcpy(parts, table, sizeof parts);
  look_up_rows(parts, to, from, rows, cols, find_in_quarters);
}
#else
static void look_up(const uint8_t *table, ing_cpu_block to, ing_cpu_block from, int64_t rows, int64_t cols) {
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t col = 0; col < cols; col++) {
      to.data[row * to.pitch + col] = (char)table[(uint8_t)from.data[row * from.pitch + col]];
    }
  }
}
#endif

#if LANES == 16
INLINE vf find_in_halves(const vf *quarters, vf x) {
  vf low = x, high = x;
  __asm__("vpermi2b %2, %1, %0" : "+v"(low) : "v"(quarters[0]), "v"(quarters[1]));
  __asm__("vpermi2b %2, %1, %0" : "+v"(high) : "v"(quarters[2]), "v"(quarters[3]));
  return (vf)_mm512_mask_blend_epi8(_mm512_movepi8_mask((__m512i)x), (__m512i)low, (__m512i)high);
}

static void look_up_by_permutes(const uint8_t *table, ing_cpu_block to, ing_cpu_block from, int64_t rows,
                                int64_t cols) {
  const vf quarters[] = {load(table), load(table + 64), load(table + 128), load(table + 192)};
  look_up_rows(quarters, to, from, rows, cols, find_in_halves);
}
#endif

ing_cpu_look_up *KERNEL(find_look_up)(unsigned extensions) {
#if LANES == 16
  if (extensions & ING_CPU_BYTE_PERMUTES) {
    return look_up_by_permutes;
  }
#endif
  (void)extensions;
  return look_up;
}
