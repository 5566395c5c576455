# The copy of the hash for processors that have AVX2.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  ingot_add_objects(ingot_hash_avx2 ${CMAKE_CURRENT_LIST_DIR}/kernels/hash.c)
  target_compile_options(ingot_hash_avx2 PRIVATE -mavx2)
  target_link_libraries(ingot_hash_avx2 PRIVATE ingot_dependencies)
endif()
