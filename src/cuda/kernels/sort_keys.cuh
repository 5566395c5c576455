// What both sorts read and write. The emitter defines Out, Key, DESCENDING, IS_BOUNDED, bound(p) and element(p, row,
// i).
#pragma once

// Keys compare as unsigned integers. All NaNs are equal and largest, and the two zeros are equal.
ING_DEVICE unsigned key_of(ing_i32 x) { return (unsigned)x ^ 0x80000000U; }
ING_DEVICE ing_u64 key_of(ing_i64 x) { return (ing_u64)x ^ 1ULL << 63; }
ING_DEVICE ing_u64 key_of(ing_u64 x) { return x; }
ING_DEVICE unsigned key_of(float x) { return x != x ? ~0U : x < 0 ? ~ing_f32_bits(x) : ing_f32_bits(x) | 1U << 31; }
ING_DEVICE ing_u64 key_of(double x) { return x != x ? ~0ULL : x < 0 ? ~ing_f64_bits(x) : ing_f64_bits(x) | 1ULL << 63; }

ING_DEVICE Key key_at(const Params &p, index_t row, index_t position) {
  const auto x = element(p, row, position);
  if constexpr (IS_BOUNDED) {
    return ing_is_below((ing_i64)x, (ing_i64)bound(p)) ? (Key)x : (Key)bound(p);
  } else {
    return DESCENDING ? ~key_of(x) : key_of(x);
  }
}

ING_DEVICE void write_position(const Params &p, index_t row, index_t rank, index_t position) {
  const Out::Row at = Out::row(p, row);
  ing_i64 result[1] = {position};
  Out::write(p, at, rank, Out::columns(p, rank), Out::reads(p, at, rank), result);
}
