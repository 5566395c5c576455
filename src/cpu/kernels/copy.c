// Copies between blocks of any steps and alignment: moves, transposes, and conversions to and from compute types.
#include "cpu/kernels/parts.h"
#include "ir/scalar.h"

// Defines name(blocks, rows, cols). The compiler makes vector code of the loop with known steps.
#define COPY(name, to_type, from_type, convert)                                                            \
  INLINE void name##_line(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count) { \
    for (int64_t i = 0; i < count; i++) {                                                                  \
      from_type x;                                                                                         \
      memcpy(&x, from + i * from_step, sizeof x);                                                          \
      const to_type y = convert(x);                                                                        \
      memcpy(to + i * to_step, &y, sizeof y);                                                              \
    }                                                                                                      \
  }                                                                                                        \
  static void name(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {                              \
    const ing_cpu_block to = blocks[0], from = blocks[1];                                                  \
    const bool by_column = cols < 8 && rows > cols;                                                        \
    for (int64_t c = 0; by_column && c < cols; c++) {                                                      \
      name##_line(to.data + c * to.step, to.pitch, from.data + c * from.step, from.pitch, rows);           \
    }                                                                                                      \
    for (int64_t r = 0; !by_column && r < rows; r++) {                                                     \
      char *y = to.data + r * to.pitch;                                                                    \
      const char *x = from.data + r * from.pitch;                                                          \
      if (to.step == sizeof(to_type) && from.step == sizeof(from_type)) {                                  \
        name##_line(y, sizeof(to_type), x, sizeof(from_type), cols);                                       \
      } else {                                                                                             \
        name##_line(y, to.step, x, from.step, cols);                                                       \
      }                                                                                                    \
    }                                                                                                      \
  }

#define CONVERSIONS(S, C)                                \
  COPY(load_##S, ing_##C, ing_storage_##S, ing_load_##S) \
  COPY(store_##S, ing_storage_##S, ing_##C, ing_store_##S)
CONVERSIONS(u8, i32)
CONVERSIONS(i8, i32)
CONVERSIONS(i16, i32)
CONVERSIONS(bool, i32)
CONVERSIONS(f16, f32)
CONVERSIONS(bf16, f32)
COPY(scatter_u8, float, uint8_t, (float))
COPY(scatter_i8, float, int8_t, (float))
COPY(scatter_8, uint8_t, uint8_t, +)
COPY(move_16, uint16_t, uint16_t, +)
COPY(move_64, uint64_t, uint64_t, +)
COPY(scatter_32, uint32_t, uint32_t, +)

// Line i of `to` receives element i of each of the `lines` lines of `from`. Elements are of 1 or 4 bytes.
INLINE void transpose_lines(char *to, int64_t to_pitch, const char *from, int64_t from_pitch, int64_t lines,
                            int64_t length, int size) {
  for (int64_t line = 0; line < lines; line += LANES) {
    const int64_t height = smaller(lines - line, LANES);
    for (int64_t at = 0; at < length; at += LANES) {
      const int64_t width = smaller(length - at, LANES);
      vf square[LANES];
      UNROLL for (int i = 0; i < LANES; i++) {
        const char *x = from + (line + i) * from_pitch + at * size;
        square[i] = i >= height ? splat(0) : size == 1 ? load_bytes(x, width, false) : load_part(x, width);
      }
      transpose(square);
      UNROLL for (int i = 0; i < LANES; i++) {
        char *y = to + (at + i) * to_pitch + line * size;
        if (i < width) {
          size == 1 ? store_bytes(y, square[i], height) : store_part(y, square[i], height);
        }
      }
    }
  }
}

// Does the copy if it is a transpose that fills vectors well enough.
INLINE bool transpose_blocks(ing_cpu_block to, ing_cpu_block from, int64_t rows, int64_t cols, int size) {
  const bool reads_down = to.step == size && from.pitch == size, writes_down = to.pitch == size && from.step == size;
  if (rows < LANES / 3 || cols < LANES / 3 || rows == 1 || cols == 1 || !(reads_down || writes_down)) {
    return false;
  }
  transpose_lines(to.data, reads_down ? to.pitch : to.step, from.data, reads_down ? from.step : from.pitch,
                  reads_down ? cols : rows, reads_down ? rows : cols, size);
  return true;
}

// Takes bytes that are up to four apart, such as one colour of an image. A lane's word is the one that its byte is in.
static void pick_bytes(char *to, const char *from, int32_t step, int64_t count) {
  const vi places = lane_numbers() * step;
  int64_t i = 0;
  for (; i * step + VECTOR_BYTES <= (count - 1) * step + 1; i += LANES) {
    store_bytes(to + i, (vf)((vu)permute(load(from + i * step), places >> 2) >> (vu)(places & 3) * 8), LANES);
  }
  scatter_8_line(to + i, 1, from + i * step, step, count - i);
}

static void move_8(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  const ing_cpu_block to = blocks[0], from = blocks[1];
  if (LANES > 4 && to.step == 1 && from.step > 1 && from.step <= 4) {
    for (int64_t r = 0; r < rows; r++) {
      pick_bytes(to.data + r * to.pitch, from.data + r * from.pitch, (int32_t)from.step, cols);
    }
  } else if (LANES == 4 || !transpose_blocks(to, from, rows, cols, 1)) {
    scatter_8(blocks, rows, cols);
  }
}

static void move_32(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  const ing_cpu_block to = blocks[0], from = blocks[1];

  if (to.step == 4 && (from.step == 4 || from.step == 0)) {
    for (int64_t r = 0; r < rows; r++) {
      char *y = to.data + r * to.pitch;
      const char *x = from.data + r * from.pitch;
      const vf repeated = load_splat(x);
      int64_t c = 0;
      for (; c + LANES <= cols; c += LANES) {
        store(y + c * 4, from.step ? load(x + c * 4) : repeated);
      }
      if (c < cols) {
        store_part(y + c * 4, from.step ? load_part(x + c * 4, cols - c) : repeated, cols - c);
      }
    }
  } else if (!transpose_blocks(to, from, rows, cols, 4)) {
    scatter_32(blocks, rows, cols);
  }
}

INLINE void widen_bytes(const ing_cpu_block *blocks, int64_t rows, int64_t cols, bool is_signed) {
  const ing_cpu_block to = blocks[0], from = blocks[1];
  if (to.step != 4 || from.step != 1) {
    (is_signed ? scatter_i8 : scatter_u8)(blocks, rows, cols);
    return;
  }
  for (int64_t c = 0; c < cols; c += LANES) {
    const int64_t count = smaller(cols - c, LANES);
    for (int64_t r = 0; r < rows; r++) {
      const vi x = (vi)load_bytes(from.data + r * from.pitch + c, count, is_signed);
      store_part(to.data + r * to.pitch + c * 4, __builtin_convertvector(x, vf), count);
    }
  }
}

static void float_of_u8(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  widen_bytes(blocks, rows, cols, false);
}
static void float_of_i8(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  widen_bytes(blocks, rows, cols, true);
}

INLINE void convert_f16(const ing_cpu_block *blocks, int64_t rows, int64_t cols, bool widens) {
  ing_cpu_block to = blocks[0], from = blocks[1];
#if LANES > 4
  const int64_t whole = to.step == (widens ? 4 : 2) && from.step == (widens ? 2 : 4) ? cols / LANES * LANES : 0;
  for (int64_t r = 0; r < rows; r++) {
    for (int64_t c = 0; c < whole; c += LANES) {
      vh halves;
      if (widens) {
        memcpy(&halves, from.data + r * from.pitch + c * 2, sizeof halves);
        store(to.data + r * to.pitch + c * 4, from_halves(halves));
      } else {
        halves = to_halves(load(from.data + r * from.pitch + c * 4));
        memcpy(to.data + r * to.pitch + c * 2, &halves, sizeof halves);
      }
    }
  }
  to.data += whole * to.step;
  from.data += whole * from.step;
  cols -= whole;
#endif
  (widens ? load_f16 : store_f16)((ing_cpu_block[]){to, from}, rows, cols);
}

static void widen_f16(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  convert_f16(blocks, rows, cols, true);
}
static void narrow_f16(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  convert_f16(blocks, rows, cols, false);
}

ing_cpu_op *KERNEL(find_copy)(ing_dtype to, ing_dtype from) {
  static ing_cpu_op *const moves[] = {[1] = move_8, [2] = move_16, [4] = move_32, [8] = move_64};
  static ing_cpu_op *const loads[ING_DTYPE_COUNT] = {
      [ING_U8] = load_u8,     [ING_I8] = load_i8,    [ING_I16] = load_i16,
      [ING_BOOL] = load_bool, [ING_F16] = widen_f16, [ING_BF16] = load_bf16};
  static ing_cpu_op *const stores[ING_DTYPE_COUNT] = {
      [ING_U8] = store_u8,     [ING_I8] = store_i8,    [ING_I16] = store_i16,
      [ING_BOOL] = store_bool, [ING_F16] = narrow_f16, [ING_BF16] = store_bf16};
  if (to == ING_F32 && (from == ING_U8 || from == ING_I8)) {
    return from == ING_U8 ? float_of_u8 : float_of_i8;
  }
  if (to == from) {
    return moves[ing_dtype_size(to)];
  }
  return to == ing_compute_type(from) ? loads[from] : stores[to];
}
