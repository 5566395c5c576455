// The float8 conversions of machine.cuh, for GPUs that have no instruction for them.
#pragma once

ING_DEVICE unsigned ing_saturate_f8(float x) {
  return ing_store_f8e4m3(ing_min_f32(ing_max_f32(x, -ING_F8E4M3_LARGEST), ING_F8E4M3_LARGEST));
}

ING_DEVICE unsigned ing_pack_f8(float low, float high) { return ing_saturate_f8(low) | ing_saturate_f8(high) << 8; }

ING_DEVICE unsigned ing_widen_f8(unsigned pair) {
  return ing_pack_f16(ing_load_f8e4m3((unsigned char)pair), ing_load_f8e4m3((unsigned char)(pair >> 8)));
}
