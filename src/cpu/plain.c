// The plain kernels: every scalar operation and conversion as a loop over the definitions in ir/scalar.h.
#include <string.h>

#include "cpu/kernels.h"
#include "ir/scalar.h"

// Declares `name` as the current element of block `index`.
#define OPERAND(type, name, index) \
  type name;                       \
  memcpy(&name, blocks[index].data + r * blocks[index].pitch + c * blocks[index].step, sizeof name);

#define KERNEL(name, type, operands, result)                                                     \
  static void name(const ing_cpu_block *blocks, int64_t rows, int64_t cols) {                    \
    for (int64_t r = 0; r < rows; r++) {                                                         \
      for (int64_t c = 0; c < cols; c++) {                                                       \
        operands const type value = result;                                                      \
        memcpy(blocks[0].data + r * blocks[0].pitch + c * blocks[0].step, &value, sizeof value); \
      }                                                                                          \
    }                                                                                            \
  }

// EACH_domain(X, ...) calls X(enumerator of a compute type, its suffix, ...) for the types of a domain.
#define EACH_FLOAT(X, ...) X(F32, f32, __VA_ARGS__) X(F64, f64, __VA_ARGS__)
#define EACH_INT(X, ...) X(I32, i32, __VA_ARGS__) X(I64, i64, __VA_ARGS__) X(U64, u64, __VA_ARGS__)
#define EACH_ANY(X, ...) EACH_FLOAT(X, __VA_ARGS__) EACH_INT(X, __VA_ARGS__)
#define EACH_TEST EACH_ANY

#define RESULT_FLOAT(C) ing_##C
#define RESULT_INT(C) ing_##C
#define RESULT_ANY(C) ing_##C
#define RESULT_TEST(C) ing_i32

#define OP_OF_1(T, C, name, domain) KERNEL(name##_##C, ing_##C, OPERAND(ing_##C, x, 1), ing_##name##_##C(x))
#define OP_OF_2(T, C, name, domain) \
  KERNEL(name##_##C, RESULT_##domain(C), OPERAND(ing_##C, a, 1) OPERAND(ing_##C, b, 2), ing_##name##_##C(a, b))
#define DEFINE_OP(upper, name, operands, domain) EACH_##domain(OP_OF_##operands, name, domain)
ING_SCALAR_OPS(DEFINE_OP)

#define DEFINE_SELECT(T, C, name) \
  KERNEL(name##_##C, ing_##C, OPERAND(ing_i32, test, 1) OPERAND(ing_##C, a, 2) OPERAND(ing_##C, b, 3), test ? a : b)
EACH_ANY(DEFINE_SELECT, select)

ing_cpu_op *ing_cpu_plain_op(ing_expr_op op, ing_dtype dtype) {
#define ENTRY(T, C, name) [ING_##T] = name##_##C,
#define ROW(upper, name, operands, domain) [ING_X_##upper] = {EACH_##domain(ENTRY, name)},
  static ing_cpu_op *const ops[ING_X_COUNT][ING_U64 + 1] = {ING_SCALAR_OPS(ROW) ROW(SELECT, select, 3, ANY)};
  return ops[op][dtype];
}

// A macro argument that is pasted is not expanded first, which keeps `bool` a suffix.
#define DEFINE_CAST(T, from, name, function, C) \
  KERNEL(name##from, ing_##C, OPERAND(ing_##from, x, 1), function##from(x))
#define DEFINE_CONVERSIONS(upper, S, storage, C, ...)                \
  EACH_ANY(DEFINE_CAST, cast_##S##_, ing_cast_##S##_, C)             \
  KERNEL(load_##S, ing_##C, OPERAND(storage, x, 1), ing_load_##S(x)) \
  KERNEL(store_##S, storage, OPERAND(ing_##C, x, 1), ing_store_##S(x))
ING_ALL_TYPES(DEFINE_CONVERSIONS)

ing_cpu_op *ing_cpu_plain_cast(ing_dtype target, ing_dtype source) {
#define CASTS(upper, S, ...) [ING_##upper] = {EACH_ANY(ENTRY, cast_##S)},
  static ing_cpu_op *const casts[ING_DTYPE_COUNT][ING_U64 + 1] = {ING_ALL_TYPES(CASTS)};
  return casts[target][source];
}

KERNEL(move_1, uint8_t, OPERAND(uint8_t, x, 1), x)
KERNEL(move_2, uint16_t, OPERAND(uint16_t, x, 1), x)

ing_cpu_op *ing_cpu_plain_copy(ing_dtype to, ing_dtype from) {
#define LOAD(upper, S, ...) [ING_##upper] = load_##S,
#define STORE(upper, S, ...) [ING_##upper] = store_##S,
  static ing_cpu_op *const loads[ING_DTYPE_COUNT] = {ING_ALL_TYPES(LOAD)};
  static ing_cpu_op *const stores[ING_DTYPE_COUNT] = {ING_ALL_TYPES(STORE)};
  static ing_cpu_op *const moves[] = {[1] = move_1, [2] = move_2, [4] = load_i32, [8] = load_i64};
  if (to == from) {
    return moves[ing_dtype_size(to)];
  }
  return to == ing_compute_type(from) ? loads[from] : stores[to];
}

ing_expr_op ing_cpu_reducer_op(ing_reducer reducer) {
  switch (reducer) {
    case ING_REDUCE_PRODUCT: return ING_X_MUL;
    case ING_REDUCE_MAX:
    case ING_REDUCE_ARGMAX: return ING_X_MAX;
    case ING_REDUCE_MIN:
    case ING_REDUCE_ARGMIN: return ING_X_MIN;
    default: return ING_X_ADD;
  }
}

void ing_cpu_fill_identity(ing_reducer reducer, ing_dtype dtype, void *data, int64_t count) {
  if (reducer == ING_REDUCE_SUM) {
    memset(data, 0, (size_t)count * ing_dtype_size(dtype));
    return;
  }
  // A cast saturates, so infinities become the integer types' bounds.
  const ing_expr_op op = ing_cpu_reducer_op(reducer);
  double identity = op == ING_X_MAX ? -INFINITY : op == ING_X_MIN ? INFINITY : 1.0;
  const ing_cpu_block blocks[] = {{data, 0, (int64_t)ing_dtype_size(dtype)}, {(char *)&identity, 0, 0}};
  ing_cpu_plain_cast(dtype, ING_F64)(blocks, 1, count);
}
