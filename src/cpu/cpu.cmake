# The kernels are compiled once for each instruction set that the target's processors may have.
file(GLOB cpu_kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.c)

# Jobs clear and copy small structs all the time. GCC would use `rep stos`, which first waits for every earlier store.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  file(GLOB cpu_step_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
  set_source_files_properties(${cpu_step_sources} ${cpu_kernel_sources} PROPERTIES COMPILE_OPTIONS -mstringop-strategy=libcall)
endif()

function(ingot_add_cpu_kernels isa)
  ingot_add_objects(ingot_cpu_${isa} ${cpu_kernel_sources})
  target_compile_definitions(ingot_cpu_${isa} PRIVATE ING_ISA=${isa})
  # Kernels say where they want a fused multiply-add, so every copy of a loop rounds alike.
  target_compile_options(ingot_cpu_${isa} PRIVATE -O3 -g1 -ffp-contract=off -fno-math-errno -fno-trapping-math ${ARGN})
  if(INGOT_SANITIZE)  # once unrolled, loops with checks in them take minutes to compile
    target_compile_options(ingot_cpu_${isa} PRIVATE -O0)
  endif()
endfunction()

ingot_add_cpu_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mprfchw -mfma -mf16c -mbmi2)
  ingot_add_cpu_kernels(avx2 ${avx2_flags})
  ingot_add_cpu_kernels(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
endif()

# Engine files hold packed weights, which only the code that made them can use.
file(GLOB_RECURSE packing_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cpu/*.[ch] ${PROJECT_SOURCE_DIR}/src/ir/*.[ch])
set(digest_source ${PROJECT_BINARY_DIR}/generated/cpu_sources_digest.c)
configure_file(${CMAKE_CURRENT_LIST_DIR}/sources_digest.cmake.in sources_digest.cmake @ONLY)
add_custom_command(OUTPUT ${digest_source} COMMAND ${CMAKE_COMMAND} -P sources_digest.cmake
                   DEPENDS ${packing_sources})
target_sources(ingot_objects PRIVATE ${digest_source})
