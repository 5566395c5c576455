// The version of TensorRT whose API these headers offer: 10, or 8.6 if INGOT_TENSORRT_8 is defined.
#pragma once

#ifdef INGOT_TENSORRT_8
#define NV_TENSORRT_MAJOR 8
#define NV_TENSORRT_MINOR 6
#define NV_TENSORRT_PATCH 1
#define NV_TENSORRT_VERSION 8601
#else
#define NV_TENSORRT_MAJOR 10
#define NV_TENSORRT_MINOR 16
#define NV_TENSORRT_PATCH 0
#define NV_TENSORRT_VERSION 101600
#endif
#define NV_TENSORRT_BUILD 0
