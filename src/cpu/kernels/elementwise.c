// The scalar operations and casts that are worth having as vector loops.
#include "cpu/kernels/functions.h"
#include "cpu/kernels/loops.h"
#include "ir/scalar.h"

UNARY(neg, -x)
UNARY(abs, magnitude(x))
UNARY(exp, vector_exp(x))
UNARY(log, vector_log(x))
UNARY(expm1, vector_expm1(x))
UNARY(log1p, vector_log1p(x))
UNARY(tanh, vector_tanh(x))
UNARY(erf, vector_erf(x))
UNARY(sigmoid, vector_sigmoid(x))
UNARY(silu, vector_silu(x))
UNARY(gelu, vector_gelu(x))

void KERNEL(store_activated)(const ing_cpu_output *out, const vf *sums, int64_t row, int64_t rows, int64_t cols) {
  const int64_t pitch = out->pitch, vectors = (cols + LANES - 1) / LANES, last = cols - (vectors - 1) * LANES;
  char *to = out->data + row * pitch;
#define STORE_ALL(function)                                                 \
  for (int64_t i = 0; i < rows; i++, to += pitch) {                         \
    for (int64_t j = 0; j < vectors - 1; j++) {                             \
      store(to + j * VECTOR_BYTES, function(*sums++));                      \
    }                                                                       \
    store_part(to + (vectors - 1) * VECTOR_BYTES, function(*sums++), last); \
  }
  switch (out->activation) {
    case ING_CPU_SILU: STORE_ALL(vector_silu) break;
    case ING_CPU_GELU: STORE_ALL(vector_gelu) break;
    default: STORE_ALL(vector_sigmoid) break;
  }
}

INLINE void map_binary(const ing_cpu_block *blocks, int64_t rows, int64_t cols, vf (*function)(vf, vf), bool a_varies,
                       bool b_varies) {
  const ing_cpu_block out = blocks[0], left = blocks[1], right = blocks[2];
  for (int64_t r = 0; r < rows; r++) {
    char *y = out.data + r * out.pitch;
    const char *a = left.data + r * left.pitch, *b = right.data + r * right.pitch;
    int64_t c = 0;
    for (; c + 4 * LANES <= cols; c += 4 * LANES) {
      vf values[4];
      UNROLL for (int i = 0; i < 4; i++) {
        values[i] = function(operand(a, a_varies, c + i * LANES, LANES), operand(b, b_varies, c + i * LANES, LANES));
      }
      UNROLL for (int i = 0; i < 4; i++) { store(y + (c + i * LANES) * 4, values[i]); }
    }
    for (; c + LANES <= cols; c += LANES) {
      store(y + c * 4, function(operand(a, a_varies, c, LANES), operand(b, b_varies, c, LANES)));
    }
    if (c < cols) {
      store_part(y + c * 4, function(operand(a, a_varies, c, cols - c), operand(b, b_varies, c, cols - c)), cols - c);
    }
  }
}

#define BINARY(name, result)                                                  \
  INLINE vf name##_of(vf a, vf b) { return (vf)(result); }                    \
  static void name(const ing_cpu_block *blocks, int64_t rows, int64_t cols) { \
    if (blocks[1].step && blocks[2].step) {                                   \
      map_binary(blocks, rows, cols, name##_of, true, true);                  \
    } else if (blocks[1].step) {                                              \
      map_binary(blocks, rows, cols, name##_of, true, false);                 \
    } else {                                                                  \
      map_binary(blocks, rows, cols, name##_of, false, blocks[2].step);       \
    }                                                                         \
  }
// clang-format off
BINARY(add_f32, a + b)                   BINARY(sub_f32, a - b)                  BINARY(mul_f32, a * b)
BINARY(div_f32, a / b)                   BINARY(min_f32, minimum(a, b))          BINARY(max_f32, maximum(a, b))
BINARY(eq_f32, (a == b) & 1)             BINARY(lt_f32, (a < b) & 1)             BINARY(le_f32, (a <= b) & 1)
BINARY(add_i32, (vu)a + (vu)b)           BINARY(sub_i32, (vu)a - (vu)b)          BINARY(mul_i32, (vu)a * (vu)b)
BINARY(and_i32, (vi)a & (vi)b)           BINARY(or_i32, (vi)a | (vi)b)           BINARY(xor_i32, (vi)a ^ (vi)b)
BINARY(eq_i32, ((vi)a == (vi)b) & 1)     BINARY(lt_i32, ((vi)a < (vi)b) & 1)     BINARY(le_i32, ((vi)a <= (vi)b) & 1)
BINARY(min_i32, blend((vi)a < (vi)b, a, b))                                BINARY(max_i32, blend((vi)a > (vi)b, a, b))

    // clang-format on

    INLINE
    void select_32_with(const ing_cpu_block *blocks, int64_t rows, int64_t cols, bool yes_varies, bool no_varies) {
  const ing_cpu_block out = blocks[0], test = blocks[1], yes = blocks[2], no = blocks[3];
  for (int64_t r = 0; r < rows; r++) {
#define SELECT(count)                                                      \
  blend((vi)operand(test.data + r * test.pitch, test.step, c, count) != 0, \
        operand(yes.data + r * yes.pitch, yes_varies, c, count), operand(no.data + r * no.pitch, no_varies, c, count))
    int64_t c = 0;
    for (; c + LANES <= cols; c += LANES) {
      store(out.data + r * out.pitch + c * 4, SELECT(LANES));
    }
    if (c < cols) {
      store_part(out.data + r * out.pitch + c * 4, SELECT(cols - c), cols - c);
    }
  }
}

static void select_32(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  if (blocks[2].step && blocks[3].step) {
    select_32_with(blocks, rows, cols, true, true);
  } else if (blocks[2].step) {
    select_32_with(blocks, rows, cols, true, false);
  } else {
    select_32_with(blocks, rows, cols, false, blocks[3].step);
  }
}

#if LANES > 4
UNARY(cast_f16, from_halves(to_halves(x)))
#endif

// The compiler turns the loops below into vector code by itself.
#define ROW(type, index) ((type *)(blocks[index].data + r * blocks[index].pitch))
#define EACH_COLUMN for (int64_t c = 0; c < cols; c++)

#define LOOP_1(name, to, from)                                                \
  static void name(const ing_cpu_block *blocks, int64_t rows, int64_t cols) { \
    for (int64_t r = 0; r < rows; r++) {                                      \
      ing_##to *y = ROW(ing_##to, 0);                                         \
      const ing_##from *x = ROW(ing_##from, 1);                               \
      EACH_COLUMN { y[c] = ing_##name(x[c]); }                                \
    }                                                                         \
  }

#define LOOP_2(name, to, from)                                                \
  static void name(const ing_cpu_block *blocks, int64_t rows, int64_t cols) { \
    for (int64_t r = 0; r < rows; r++) {                                      \
      ing_##to *y = ROW(ing_##to, 0);                                         \
      const ing_##from *a = ROW(ing_##from, 1), *b = ROW(ing_##from, 2);      \
      const ing_##from first_a = a[0], first_b = b[0];                        \
      if (!blocks[1].step) {                                                  \
        EACH_COLUMN { y[c] = ing_##name(first_a, b[c]); }                     \
      } else if (!blocks[2].step) {                                           \
        EACH_COLUMN { y[c] = ing_##name(a[c], first_b); }                     \
      } else {                                                                \
        EACH_COLUMN { y[c] = ing_##name(a[c], b[c]); }                        \
      }                                                                       \
    }                                                                         \
  }

// Indices are nearly always small and not negative. Their quotients are then exact in doubles, which have vectors.
INLINE void divide(const ing_cpu_block *blocks, int64_t rows, int64_t cols, ing_expr_op op) {
  for (int64_t r = 0; r < rows; r++) {
    int64_t *y = ROW(int64_t, 0);
    const int64_t *a = ROW(int64_t, 1), divisor = *ROW(int64_t, 2);
    int64_t bits = blocks[1].step && !blocks[2].step && divisor ? divisor : -1;
    if (bits > 0) {
      EACH_COLUMN { bits |= a[c]; }
    }
    if (bits >> 31) {
      const ing_cpu_block row[] = {
          {(char *)y, 0, 8}, {(char *)a, 0, blocks[1].step}, {ROW(char, 2), 0, blocks[2].step}};
      ing_cpu_plain_op(op, ING_I64)(row, 1, cols);
      continue;
    }
    EACH_COLUMN {
      const int32_t x = (int32_t)a[c], quotient = (int32_t)((double)x / (double)divisor);
      y[c] = op == ING_X_DIV ? quotient : x - quotient * (int32_t)divisor;
    }
  }
}

static void div_i64(const ing_cpu_block *blocks, int64_t rows, int64_t cols) { divide(blocks, rows, cols, ING_X_DIV); }
static void rem_i64(const ing_cpu_block *blocks, int64_t rows, int64_t cols) { divide(blocks, rows, cols, ING_X_REM); }

INLINE void select_64_with(const ing_cpu_block *blocks, int64_t rows, int64_t cols, bool yes_varies, bool no_varies) {
  for (int64_t r = 0; r < rows; r++) {
    int64_t *y = ROW(int64_t, 0);
    const int32_t *test = ROW(int32_t, 1);
    const int64_t *yes = ROW(int64_t, 2), *no = ROW(int64_t, 3), first_yes = yes[0], first_no = no[0];
    EACH_COLUMN {
      const int64_t a = yes_varies ? yes[c] : first_yes, b = no_varies ? no[c] : first_no;
      y[c] = test[c] ? a : b;
    }
  }
}

static void select_64(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {
  const bool yes_varies = blocks[2].step, no_varies = blocks[3].step;
  if (!blocks[1].step || !(yes_varies || no_varies)) {
    ing_cpu_plain_op(ING_X_SELECT, ING_I64)(blocks, rows, cols);
  } else if (yes_varies && no_varies) {
    select_64_with(blocks, rows, cols, true, true);
  } else if (yes_varies) {
    select_64_with(blocks, rows, cols, true, false);
  } else {
    select_64_with(blocks, rows, cols, false, true);
  }
}

// clang-format off
LOOP_1(floor_f32, f32, f32)     LOOP_1(ceil_f32, f32, f32)      LOOP_1(round_f32, f32, f32)
LOOP_1(sqrt_f32, f32, f32)
LOOP_2(add_i64, i64, i64)       LOOP_2(sub_i64, i64, i64)       LOOP_2(mul_i64, i64, i64)
LOOP_2(min_i64, i64, i64)       LOOP_2(max_i64, i64, i64)       LOOP_2(eq_i64, i32, i64)
LOOP_2(lt_i64, i32, i64)        LOOP_2(le_i64, i32, i64)
LOOP_2(and_i64, i64, i64)       LOOP_2(xor_i64, i64, i64)       LOOP_2(shr_u64, u64, u64)
LOOP_2(div_f64, f64, f64)       LOOP_1(cast_f64_f32, f64, f32)  LOOP_1(cast_f32_f64, f32, f64)
LOOP_2(add_f64, f64, f64)       LOOP_2(sub_f64, f64, f64)       LOOP_2(mul_f64, f64, f64)
LOOP_1(cast_f32_i32, f32, i32)  LOOP_1(cast_f32_i64, f32, i64)  LOOP_1(cast_i32_f32, i32, f32)
LOOP_1(cast_i64_f32, i64, f32)  LOOP_1(cast_i64_i32, i64, i32)  LOOP_1(cast_i32_i64, i32, i64)
LOOP_1(cast_u8_f32, i32, f32)   LOOP_1(cast_i8_f32, i32, f32)   LOOP_1(cast_u8_i32, i32, i32)
LOOP_1(cast_i8_i32, i32, i32)   LOOP_1(cast_i16_i32, i32, i32)  LOOP_1(cast_bf16_f32, f32, f32)
#if LANES == 4
LOOP_1(cast_f16_f32, f32, f32)
#endif

ing_cpu_op *KERNEL(find_op)(ing_expr_op op, ing_dtype dtype) {
  static ing_cpu_op *const f32[ING_X_COUNT] = {
      [ING_X_NEG] = neg_f32,   [ING_X_ABS] = abs_f32,     [ING_X_FLOOR] = floor_f32,     [ING_X_CEIL] = ceil_f32,
      [ING_X_EXP] = exp_f32,   [ING_X_LOG] = log_f32,     [ING_X_ROUND] = round_f32,     [ING_X_SQRT] = sqrt_f32,
      [ING_X_ERF] = erf_f32,   [ING_X_TANH] = tanh_f32,   [ING_X_SIGMOID] = sigmoid_f32, [ING_X_SILU] = silu_f32,
      [ING_X_GELU] = gelu_f32, [ING_X_ADD] = add_f32,     [ING_X_SUB] = sub_f32,         [ING_X_MUL] = mul_f32,
      [ING_X_DIV] = div_f32,   [ING_X_MIN] = min_f32,     [ING_X_MAX] = max_f32,         [ING_X_EQ] = eq_f32,
      [ING_X_LT] = lt_f32,     [ING_X_LE] = le_f32,       [ING_X_EXPM1] = expm1_f32,     [ING_X_LOG1P] = log1p_f32,
      [ING_X_SELECT] = select_32};
  static ing_cpu_op *const i32[ING_X_COUNT] = {
      [ING_X_ADD] = add_i32,   [ING_X_SUB] = sub_i32,     [ING_X_MUL] = mul_i32,         [ING_X_MIN] = min_i32,
      [ING_X_MAX] = max_i32,   [ING_X_AND] = and_i32,     [ING_X_OR] = or_i32,           [ING_X_XOR] = xor_i32,
      [ING_X_EQ] = eq_i32,     [ING_X_LT] = lt_i32,       [ING_X_LE] = le_i32,           [ING_X_SELECT] = select_32};
  static ing_cpu_op *const i64[ING_X_COUNT] = {
      [ING_X_ADD] = add_i64,   [ING_X_SUB] = sub_i64,     [ING_X_MUL] = mul_i64,         [ING_X_MIN] = min_i64,
      [ING_X_MAX] = max_i64,   [ING_X_EQ] = eq_i64,       [ING_X_LT] = lt_i64,           [ING_X_LE] = le_i64,
      [ING_X_DIV] = div_i64,   [ING_X_REM] = rem_i64,     [ING_X_AND] = and_i64,         [ING_X_XOR] = xor_i64,
      [ING_X_SELECT] = select_64};
  static ing_cpu_op *const u64[ING_X_COUNT] = {
      [ING_X_ADD] = add_i64,   [ING_X_MUL] = mul_i64,     [ING_X_AND] = and_i64,         [ING_X_XOR] = xor_i64,
      [ING_X_SHR] = shr_u64};
  static ing_cpu_op *const f64[ING_X_COUNT] = {
      [ING_X_ADD] = add_f64,   [ING_X_SUB] = sub_f64,     [ING_X_MUL] = mul_f64,         [ING_X_DIV] = div_f64,
      [ING_X_SELECT] = select_64};
  // clang-format on
  switch (dtype) {
    case ING_F32: return f32[op] ? f32[op] : KERNEL(find_transcendental)(op);
    case ING_I32: return i32[op];
    case ING_I64: return i64[op];
    case ING_U64: return u64[op];
    case ING_F64: return f64[op];
    default: return NULL;
  }
}

ing_cpu_op *KERNEL(find_cast)(ing_dtype target, ing_dtype source) {
  static ing_cpu_op *const from_f32[ING_DTYPE_COUNT] = {
      [ING_I32] = cast_i32_f32, [ING_I64] = cast_i64_f32,   [ING_U8] = cast_u8_f32,  [ING_I8] = cast_i8_f32,
      [ING_F16] = cast_f16_f32, [ING_BF16] = cast_bf16_f32, [ING_F64] = cast_f64_f32};
  static ing_cpu_op *const from_i32[ING_DTYPE_COUNT] = {[ING_F32] = cast_f32_i32,
                                                        [ING_I64] = cast_i64_i32,
                                                        [ING_U8] = cast_u8_i32,
                                                        [ING_I8] = cast_i8_i32,
                                                        [ING_I16] = cast_i16_i32};
  static ing_cpu_op *const from_i64[ING_DTYPE_COUNT] = {[ING_F32] = cast_f32_i64, [ING_I32] = cast_i32_i64};
  switch (source) {
    case ING_F32: return from_f32[target];
    case ING_I32: return from_i32[target];
    case ING_I64: return from_i64[target];
    case ING_U64: return target == ING_I32 ? cast_i32_i64 : NULL;
    case ING_F64: return target == ING_F32 ? cast_f32_f64 : NULL;
    default: return NULL;
  }
}
