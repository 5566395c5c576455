// What is known of each element type.
#include "base/dtype.h"

enum { FLOAT = 1, SIGNED = 2 };

typedef struct dtype_facts {
  const char *name, *suffix;
  int bits;
  ing_dtype compute;
  unsigned flags;
} dtype_facts;

static const dtype_facts table[ING_DTYPE_COUNT] = {
    [ING_NO_TYPE] = {"undefined", "no_type", 0, ING_NO_TYPE, 0},
    [ING_F32] = {"float32", "f32", 32, ING_F32, FLOAT | SIGNED},
    [ING_U8] = {"uint8", "u8", 8, ING_I32, 0},
    [ING_I8] = {"int8", "i8", 8, ING_I32, SIGNED},
    [ING_U16] = {"uint16", "u16", 16, ING_I32, 0},
    [ING_I16] = {"int16", "i16", 16, ING_I32, SIGNED},
    [ING_I32] = {"int32", "i32", 32, ING_I32, SIGNED},
    [ING_I64] = {"int64", "i64", 64, ING_I64, SIGNED},
    [ING_STRING] = {"string", "string", 64, ING_I64, 0},
    [ING_BOOL] = {"bool", "bool", 8, ING_I32, 0},
    [ING_F16] = {"float16", "f16", 16, ING_F32, FLOAT | SIGNED},
    [ING_F64] = {"float64", "f64", 64, ING_F64, FLOAT | SIGNED},
    [ING_U32] = {"uint32", "u32", 32, ING_I64, 0},
    [ING_U64] = {"uint64", "u64", 64, ING_U64, 0},
    [ING_BF16] = {"bfloat16", "bf16", 16, ING_F32, FLOAT | SIGNED},
    [ING_F8E4M3] = {"float8e4m3fn", "f8e4m3", 8, ING_F32, FLOAT | SIGNED},
    [ING_F8E4M3FNUZ] = {"float8e4m3fnuz", "f8e4m3fnuz", 8, ING_F32, FLOAT | SIGNED},
    [ING_F8E5M2] = {"float8e5m2", "f8e5m2", 8, ING_F32, FLOAT | SIGNED},
    [ING_F8E5M2FNUZ] = {"float8e5m2fnuz", "f8e5m2fnuz", 8, ING_F32, FLOAT | SIGNED},
    [ING_U4] = {"uint4", "u4", 4, ING_I32, 0},
    [ING_I4] = {"int4", "i4", 4, ING_I32, SIGNED},
    [ING_F4E2M1] = {"float4e2m1", "f4e2m1", 4, ING_F32, FLOAT | SIGNED},
    [ING_F8E8M0] = {"float8e8m0", "f8e8m0", 8, ING_F32, FLOAT},
    [ING_U2] = {"uint2", "u2", 2, ING_I32, 0},
    [ING_I2] = {"int2", "i2", 2, ING_I32, SIGNED},
    [ING_F6E2M3] = {"float6e2m3", "f6e2m3", 6, ING_F32, FLOAT | SIGNED},
    [ING_F6E3M2] = {"float6e3m2", "f6e3m2", 6, ING_F32, FLOAT | SIGNED},
};

bool ing_dtype_is_valid(int code) { return code > 0 && code < ING_DTYPE_COUNT && table[code].name; }

static const dtype_facts *facts(ing_dtype dtype) {
  return &table[ing_dtype_is_valid((int)dtype) ? dtype : ING_NO_TYPE];
}

size_t ing_dtype_size(ing_dtype dtype) { return (size_t)(facts(dtype)->bits + 7) / 8; }
int ing_dtype_bits(ing_dtype dtype) { return facts(dtype)->bits; }
bool ing_dtype_is_float(ing_dtype dtype) { return facts(dtype)->flags & FLOAT; }
bool ing_dtype_is_signed(ing_dtype dtype) { return facts(dtype)->flags & SIGNED; }
const char *ing_dtype_name(ing_dtype dtype) { return facts(dtype)->name; }
const char *ing_dtype_suffix(ing_dtype dtype) { return facts(dtype)->suffix; }
ing_dtype ing_compute_type(ing_dtype dtype) { return facts(dtype)->compute; }
