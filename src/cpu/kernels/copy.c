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
COPY(move_8, uint8_t, uint8_t, +)
COPY(move_16, uint16_t, uint16_t, +)
COPY(move_64, uint64_t, uint64_t, +)
COPY(scatter_32, uint32_t, uint32_t, +)

// Line i of `to` receives element i of each of the `lines` lines of `from`.
static void transpose_32(char *to, int64_t to_pitch, const char *from, int64_t from_pitch, int64_t lines,
                         int64_t length) {
  for (int64_t line = 0; line < lines; line += LANES) {
    const int64_t height = smaller(lines - line, LANES);
    for (int64_t at = 0; at < length; at += LANES) {
      const int64_t width = smaller(length - at, LANES);
      vf square[LANES];
      UNROLL for (int i = 0; i < LANES; i++) {
        square[i] = i < height ? load_part(from + (line + i) * from_pitch + at * 4, width) : splat(0);
      }
      transpose(square);
      UNROLL for (int i = 0; i < LANES; i++) {
        if (i < width) {
          store_part(to + (at + i) * to_pitch + line * 4, square[i], height);
        }
      }
    }
  }
}

static void move_32(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  const ing_cpu_block to = blocks[0], from = blocks[1];
  const bool is_square_enough = rows >= LANES / 2 && cols >= LANES / 2;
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
  } else if (is_square_enough && to.step == 4 && from.pitch == 4) {
    transpose_32(to.data, to.pitch, from.data, from.step, cols, rows);
  } else if (is_square_enough && to.pitch == 4 && from.step == 4) {
    transpose_32(to.data, to.step, from.data, from.pitch, rows, cols);
  } else {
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

ing_cpu_op *KERNEL(find_copy)(ing_dtype to, ing_dtype from) {
  static ing_cpu_op *const moves[] = {[1] = move_8, [2] = move_16, [4] = move_32, [8] = move_64};
  static ing_cpu_op *const loads[ING_DTYPE_COUNT] = {
      [ING_U8] = load_u8,     [ING_I8] = load_i8,   [ING_I16] = load_i16,
      [ING_BOOL] = load_bool, [ING_F16] = load_f16, [ING_BF16] = load_bf16};
  static ing_cpu_op *const stores[ING_DTYPE_COUNT] = {
      [ING_U8] = store_u8,     [ING_I8] = store_i8,   [ING_I16] = store_i16,
      [ING_BOOL] = store_bool, [ING_F16] = store_f16, [ING_BF16] = store_bf16};
  if (to == ING_F32 && (from == ING_U8 || from == ING_I8)) {
    return from == ING_U8 ? float_of_u8 : float_of_i8;
  }
  if (to == from) {
    return moves[ing_dtype_size(to)];
  }
  return to == ing_compute_type(from) ? loads[from] : stores[to];
}
