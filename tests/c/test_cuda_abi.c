// Ingot declares the CUDA driver and NVRTC for itself. Where the toolkit is installed, this checks those declarations.
#include "cuda/driver.h"
#include "cuda/nvrtc.h"
#include "cuda/vendor/interfaces.h"
#include "unit.h"

#ifdef CUDA_FOLDER
#include <cuda.h>
#include <dlfcn.h>

TEST(constants_have_the_toolkits_values) {
#define CHECK(name, value, theirs) assert_int_equal(name, theirs);
  ING_CU_CONSTANTS(CHECK)
#undef CHECK
}

#define SAME_PLACE(ours, our_member, theirs, their_member) \
  assert_int_equal(sizeof(ours), sizeof(theirs));          \
  assert_int_equal(offsetof(ours, our_member), offsetof(theirs, their_member))

TEST(structs_have_the_toolkits_layout) {
  SAME_PLACE(ing_cu_kernel_node, grid, CUDA_KERNEL_NODE_PARAMS_v1, gridDimX);
  SAME_PLACE(ing_cu_kernel_node, block, CUDA_KERNEL_NODE_PARAMS_v1, blockDimX);
  SAME_PLACE(ing_cu_kernel_node, shared_bytes, CUDA_KERNEL_NODE_PARAMS_v1, sharedMemBytes);
  SAME_PLACE(ing_cu_kernel_node, parameters, CUDA_KERNEL_NODE_PARAMS_v1, kernelParams);
  SAME_PLACE(ing_cu_attribute, value, CUlaunchAttribute, value);
  SAME_PLACE(ing_cu_launch, shared_bytes, CUlaunchConfig, sharedMemBytes);
  SAME_PLACE(ing_cu_launch, stream, CUlaunchConfig, hStream);
  SAME_PLACE(ing_cu_launch, attributes, CUlaunchConfig, attrs);
  SAME_PLACE(ing_cu_launch, attribute_count, CUlaunchConfig, numAttrs);
  SAME_PLACE(ing_cu_copy_2d, from.device, CUDA_MEMCPY2D, srcDevice);
  SAME_PLACE(ing_cu_copy_2d, to.memory_type, CUDA_MEMCPY2D, dstMemoryType);
  SAME_PLACE(ing_cu_copy_2d, to.pitch, CUDA_MEMCPY2D, dstPitch);
  SAME_PLACE(ing_cu_copy_2d, rows, CUDA_MEMCPY2D, Height);
  SAME_PLACE(ing_cu_edge, from_port, CUgraphEdgeData, from_port);
  SAME_PLACE(ing_cu_edge, type, CUgraphEdgeData, type);
}

TEST(the_libraries_export_every_name) {
  void *driver = dlopen(CUDA_FOLDER "/lib64/stubs/libcuda.so", RTLD_LAZY);
  void *nvrtc = dlopen(CUDA_FOLDER "/lib64/libnvrtc.so", RTLD_LAZY);
  assert_non_null(driver);
  assert_non_null(nvrtc);
#define CHECK(member, symbol, ...) assert_non_null(dlsym(driver, #symbol));
  ING_CU_FUNCTIONS(CHECK)
#undef CHECK
#define CHECK(member, symbol, ...) assert_non_null(dlsym(nvrtc, #symbol));
  ING_NVRTC_FUNCTIONS(CHECK)
#undef CHECK
}
#endif

#ifdef HAS_VENDOR_HEADERS
#include <cublasLt.h>
#include <cudnn.h>

TEST(the_vendors_libraries_are_as_declared) {
#define CHECK(name, value, theirs) assert_int_equal(name, theirs);
  ING_LT_CONSTANTS(CHECK)
  ING_DNN_CONSTANTS(CHECK)
#undef CHECK
  SAME_PLACE(ing_lt_algorithm, workspace_bytes, cublasLtMatmulHeuristicResult_t, workspaceSize);
  SAME_PLACE(ing_lt_algorithm, state, cublasLtMatmulHeuristicResult_t, state);
#define CHECK(member, symbol, ...) assert_int_equal(sizeof(&symbol), sizeof(void *));
  ING_LT_FUNCTIONS(CHECK)
  ING_DNN_FUNCTIONS(CHECK)
#undef CHECK
}
#endif

TEST(the_kernel_headers_are_embedded) {
  int found = 0;
  for (int i = 0; i < ing_kernel_header_count; i++) {
    found += strcmp(ing_kernel_headers[i].name, "scalar.h") == 0 && strstr(ing_kernel_headers[i].text, "ING_SCALAR");
  }
  assert_int_equal(found, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_kernel_headers_are_embedded),
#ifdef CUDA_FOLDER
      cmocka_unit_test(constants_have_the_toolkits_values),    cmocka_unit_test(structs_have_the_toolkits_layout),
      cmocka_unit_test(the_libraries_export_every_name),
#endif
#ifdef HAS_VENDOR_HEADERS
      cmocka_unit_test(the_vendors_libraries_are_as_declared),
#endif
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
