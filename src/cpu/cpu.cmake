# The kernels are compiled once for each instruction set that the target's processors may have.
file(GLOB cpu_kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.c)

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
