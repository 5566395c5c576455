# Stand-ins for the NVIDIA driver, NVRTC and cuBLASLt, which run the plain CUDA kernels on the host. They are built into
# a folder of their own, which tests/python/test_cuda_simulated.py puts on the loader's path.
if(NOT INGOT_TESTS OR SKBUILD)
  return()
endif()

set(simulator ${PROJECT_SOURCE_DIR}/tests/cuda_simulator)
add_library(simulated_cuda SHARED ${simulator}/driver.c ${simulator}/threads.c)
add_library(simulated_nvrtc SHARED ${simulator}/nvrtc.c)
target_compile_definitions(simulated_nvrtc PRIVATE SIMULATOR_FOLDER="${simulator}")
set_target_properties(simulated_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(simulated_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13)
add_library(simulated_cublaslt SHARED ${simulator}/cublaslt.c)
target_link_libraries(simulated_cublaslt PRIVATE simulated_cuda m)
set_target_properties(simulated_cublaslt PROPERTIES OUTPUT_NAME cublasLt SOVERSION 13)
set_target_properties(simulated_cuda simulated_nvrtc simulated_cublaslt PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY tests/cuda_simulator INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)

# A toolkit that is new enough to declare all that Ingot calls lets test_cuda_abi check Ingot's own declarations.
set(toolkit /usr/local/cuda)
if(EXISTS ${toolkit}/include/cuda.h AND EXISTS ${toolkit}/lib64/stubs/libcuda.so)
  file(STRINGS ${toolkit}/include/cuda.h has_edge_data REGEX "CUgraphEdgeData;")
  if(has_edge_data)
    set_source_files_properties(tests/c/test_cuda_abi.c PROPERTIES COMPILE_DEFINITIONS CUDA_FOLDER="${toolkit}"
                                                                   COMPILE_OPTIONS "-isystem;${toolkit}/include")
    if(EXISTS ${toolkit}/include/cublasLt.h AND EXISTS ${toolkit}/include/cudnn.h)
      set_property(SOURCE tests/c/test_cuda_abi.c APPEND PROPERTY COMPILE_DEFINITIONS HAS_VENDOR_HEADERS)
    endif()
  endif()
endif()
