// TensorRT's element types and formats, in terms of Ingot's.
#include "engine/types.h"

#include "trt/trt.h"

static const ingot_dtype data_types[] = {
    INGOT_FLOAT32,     INGOT_FLOAT16,  INGOT_INT8,  INGOT_INT32, INGOT_BOOL,        INGOT_UINT8,
    INGOT_FLOAT8_E4M3, INGOT_BFLOAT16, INGOT_INT64, INGOT_INT4,  INGOT_FLOAT4_E2M1, INGOT_FLOAT8_E8M0,
};

int ingot_trt_from_dtype(ingot_dtype dtype) {
  for (int i = 0; i < ING_COUNT_OF(data_types); i++) {
    if (data_types[i] == dtype) return i;
  }
  return -1;
}

ingot_dtype ingot_trt_to_dtype(int data_type) {
  return data_type >= 0 && data_type < ING_COUNT_OF(data_types) ? data_types[data_type] : INGOT_NO_TYPE;
}

ingot_dtype ing_trt_nearest_dtype(ingot_dtype dtype, bool int32_io) {
  if (dtype && dtype != INGOT_STRING && ingot_trt_from_dtype(dtype) < 0) {
    const ingot_dtype integer = ingot_dtype_size(dtype) < sizeof(int32_t) ? INGOT_INT32 : INGOT_INT64;
    dtype = ing_dtype_is_float((ing_dtype)dtype) ? INGOT_FLOAT32 : integer;
  }
  return int32_io && dtype == INGOT_INT64 ? INGOT_INT32 : dtype;
}

ingot_error *ingot_trt_tensor_dtype(ingot_network *network, int tensor, bool int32_io, ingot_dtype *out_dtype) {
  ingot_tensor_info info;
  ING_TRY(ingot_network_infer(network, tensor, &info));
  const ingot_dtype asked = ingot_network_tensor(network, tensor)->io_dtype;
  *out_dtype = ing_trt_nearest_dtype(asked ? asked : info.dtype, int32_io);
  return ING_OK;
}

ingot_layout ingot_trt_choose_layout(uint32_t allowed_formats) {
  return allowed_formats ? (ingot_layout)__builtin_ctz(allowed_formats) : INGOT_CHW;
}

void ingot_trt_vectorization(const ingot_tensor_info *tensor, int *out_axis, int *out_components) {
  const ing_layout_info *layout = ing_layout_describe(tensor->layout);
  *out_components = layout->block ? layout->block : layout->multiple;
  *out_axis = *out_components > 1 ? tensor->shape.rank - layout->spatial_rank - 1 : -1;
}
