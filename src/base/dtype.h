// Element types, numbered as in ONNX. Types narrower than a byte take one byte an element.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum ing_dtype {
  ING_NO_TYPE = 0,
  ING_F32 = 1,
  ING_U8 = 2,
  ING_I8 = 3,
  ING_U16 = 4,
  ING_I16 = 5,
  ING_I32 = 6,
  ING_I64 = 7,
  ING_STRING = 8,  // a 64-bit handle to interned text, so strings move and compare as integers do; 0 is ""
  ING_BOOL = 9,
  ING_F16 = 10,
  ING_F64 = 11,
  ING_U32 = 12,
  ING_U64 = 13,
  ING_BF16 = 16,
  ING_F8E4M3 = 17,
  ING_F8E4M3FNUZ = 18,
  ING_F8E5M2 = 19,
  ING_F8E5M2FNUZ = 20,
  ING_U4 = 21,  // the narrow types hold their bit pattern in the low bits of the byte
  ING_I4 = 22,
  ING_F4E2M1 = 23,
  ING_F8E8M0 = 24,
  ING_U2 = 25,
  ING_I2 = 26,
  ING_F6E2M3 = 27,
  ING_F6E3M2 = 28,
  ING_DTYPE_COUNT,
} ing_dtype;

bool ing_dtype_is_valid(int code);
size_t ing_dtype_size(ing_dtype dtype);
int ing_dtype_bits(ing_dtype dtype);
bool ing_dtype_is_float(ing_dtype dtype);
bool ing_dtype_is_signed(ing_dtype dtype);
const char *ing_dtype_name(ing_dtype dtype);    // "float32", for messages
const char *ing_dtype_suffix(ing_dtype dtype);  // "f32": the enumerator in lower case, for dumps and source text

// The type that arithmetic on this type is done in: ING_F32, ING_F64, ING_I32 (also for bool and narrower integers),
// ING_I64 (also for ING_U32 and ING_STRING) or ING_U64.
ing_dtype ing_compute_type(ing_dtype dtype);
