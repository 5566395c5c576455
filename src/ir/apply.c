// Scalar operations and conversions over arrays of ing_scalar.
#include "ir/apply.h"

#include <string.h>

#include "ir/eval.h"
#include "ir/scalar.h"

#define GET_f32(x) ((ing_f32)(x).f)
#define GET_f64(x) ((x).f)
#define GET_i32(x) ((ing_i32)(x).i)
#define GET_i64(x) ((x).i)
#define GET_u64(x) ((ing_u64)(x).i)
#define PUT_f32(x) ((ing_scalar){.f = (x)})
#define PUT_f64(x) ((ing_scalar){.f = (x)})
#define PUT_i32(x) ((ing_scalar){.i = (x)})
#define PUT_i64(x) ((ing_scalar){.i = (x)})
#define PUT_u64(x) ((ing_scalar){.i = (int64_t)(x)})

typedef void operation(const ing_scalar *a, const ing_scalar *b, ing_scalar *out, int64_t count);

#define DEFINE_LOOP(name, value)                                                               \
  static void name(const ing_scalar *a, const ing_scalar *b, ing_scalar *out, int64_t count) { \
    (void)b;                                                                                   \
    for (int64_t i = 0; i < count; i++) {                                                      \
      out[i] = value;                                                                          \
    }                                                                                          \
  }

// Each calls X(enumerator of a compute type, its suffix, the result's suffix, ...) for the types of a domain.
#define FOR_FLOAT(X, ...) X(F32, f32, f32, __VA_ARGS__) X(F64, f64, f64, __VA_ARGS__)
#define FOR_INT(X, ...) X(I32, i32, i32, __VA_ARGS__) X(I64, i64, i64, __VA_ARGS__) X(U64, u64, u64, __VA_ARGS__)
#define FOR_ANY(X, ...) FOR_FLOAT(X, __VA_ARGS__) FOR_INT(X, __VA_ARGS__)
#define FOR_TEST(X, ...)        \
  X(F32, f32, i32, __VA_ARGS__) \
  X(F64, f64, i32, __VA_ARGS__) \
  X(I32, i32, i32, __VA_ARGS__) X(I64, i64, i32, __VA_ARGS__) X(U64, u64, i32, __VA_ARGS__)

#define OPERANDS_1(C) GET_##C(a[i])
#define OPERANDS_2(C) GET_##C(a[i]), GET_##C(b[i])
#define DEFINE_OPERATION(type, C, R, name, operands) \
  DEFINE_LOOP(apply_##name##_##C, PUT_##R(ing_##name##_##C(OPERANDS_##operands(C))))
#define DEFINE_OPERATIONS(upper, name, operands, domain) FOR_##domain(DEFINE_OPERATION, name, operands)
ING_SCALAR_OPS(DEFINE_OPERATIONS)

#define LIST_OPERATION(type, C, R, name) [ING_##type] = apply_##name##_##C,
#define LIST_OPERATIONS(upper, name, operands, domain) [ING_X_##upper] = {FOR_##domain(LIST_OPERATION, name)},
static operation *const operations[ING_X_COUNT][ING_U64 + 1] = {ING_SCALAR_OPS(LIST_OPERATIONS)};

// The suffix travels with "cast_" before it, since that of ING_BOOL is a macro too.
#define DEFINE_CAST(type, C, unused, cast, R) DEFINE_LOOP(apply_##cast##_##C, PUT_##R(ing_##cast##_##C(GET_##C(a[i]))))
#define DEFINE_CONVERSIONS(upper, S, storage, C, lowest, highest)                          \
  FOR_ANY(DEFINE_CAST, cast_##S, C)                                                        \
  static void read_##S(const char *data, int64_t stride, ing_scalar *out, int64_t count) { \
    for (int64_t i = 0; i < count; i++) {                                                  \
      storage bits;                                                                        \
      memcpy(&bits, data + i * stride * (int64_t)sizeof(bits), sizeof(bits));              \
      out[i] = PUT_##C(ing_load_##S(bits));                                                \
    }                                                                                      \
  }                                                                                        \
  static void write_##S(char *data, const ing_scalar *values, int64_t count) {             \
    for (int64_t i = 0; i < count; i++) {                                                  \
      const storage bits = ing_store_##S(GET_##C(values[i]));                              \
      memcpy(data + i * (int64_t)sizeof(bits), &bits, sizeof(bits));                       \
    }                                                                                      \
  }
ING_ALL_TYPES(DEFINE_CONVERSIONS)

#define LIST_CONVERSIONS(upper, S, ...) [ING_##upper] = {read_##S, write_##S, {FOR_ANY(LIST_OPERATION, cast_##S)}},
static const struct {
  void (*read)(const char *data, int64_t stride, ing_scalar *out, int64_t count);
  void (*write)(char *data, const ing_scalar *values, int64_t count);
  operation *cast_from[ING_U64 + 1];
} conversions[ING_DTYPE_COUNT] = {ING_ALL_TYPES(LIST_CONVERSIONS)};

void ing_apply_op(ing_expr_op op, ing_dtype dtype, const ing_scalar *a, const ing_scalar *b, ing_scalar *out,
                  int64_t count) {
  operations[op][dtype](a, b, out, count);
}

void ing_apply(const ing_expr *x, const ing_scalar *const *args, ing_scalar *out, int64_t count) {
  if (x->op == ING_X_CAST) {
    conversions[x->target].cast_from[x->args[0]->dtype](args[0], NULL, out, count);
  } else if (x->op == ING_X_BITCAST) {
    for (int64_t i = 0; i < count; i++) {
      uint64_t bits = 0;
      ing_write_elements(x->source, &bits, &args[0][i], 1);
      ing_read_elements(x->target, &bits, 1, &out[i], 1);
    }
  } else if (x->op == ING_X_SELECT) {
    for (int64_t i = 0; i < count; i++) {
      out[i] = args[0][i].i ? args[1][i] : args[2][i];
    }
  } else {
    ing_apply_op(x->op, x->args[0]->dtype, args[0], args[x->arg_count - 1], out, count);
  }
}

void ing_read_elements(ing_dtype dtype, const void *data, int64_t stride, ing_scalar *out, int64_t count) {
  conversions[dtype].read(data, stride, out, count);
}

void ing_write_elements(ing_dtype dtype, void *data, const ing_scalar *values, int64_t count) {
  conversions[dtype].write(data, values, count);
}

ing_scalar ing_read_element(ing_dtype dtype, const void *data, int64_t index) {
  ing_scalar value;
  ing_read_elements(dtype, (const char *)data + index * (int64_t)ing_dtype_size(dtype), 1, &value, 1);
  return value;
}

void ing_write_element(ing_dtype dtype, void *data, int64_t index, ing_scalar value) {
  ing_write_elements(dtype, (char *)data + index * (int64_t)ing_dtype_size(dtype), &value, 1);
}

#define LIST_LIMITS(upper, S, storage, C, lowest, highest) [ING_##upper] = {lowest, (int64_t)(highest)},
static const int64_t integer_limits[ING_DTYPE_COUNT][2] = {ING_ALL_TYPES(LIST_LIMITS)};

ing_scalar ing_lowest_value(ing_dtype dtype) {
  return ing_dtype_is_float(dtype) ? PUT_f64(-INFINITY) : PUT_i64(integer_limits[dtype][0]);
}

ing_scalar ing_highest_value(ing_dtype dtype) {
  return ing_dtype_is_float(dtype) ? PUT_f64(INFINITY) : PUT_i64(integer_limits[dtype][1]);
}
