# One cmocka program for each tests/c/test_*.c. The other sources in that folder are helpers that any of them may call.
# A program with "simulated" in its name runs on the simulated GPU.
if(NOT INGOT_TESTS OR SKBUILD)
  return()
endif()

add_library(watched_heap OBJECT EXCLUDE_FROM_ALL tests/heap/heap.c)
target_include_directories(watched_heap PUBLIC tests/heap PRIVATE src)
target_link_options(watched_heap INTERFACE
                    LINKER:--wrap=ing_calloc,--wrap=ing_realloc,--wrap=ing_aligned_alloc,--wrap=ing_free
                    LINKER:--wrap=ing_arena_alloc)

# Puts the simulated driver in a program, where the library then finds it, and names the simulated NVRTC.
add_library(simulated_gpu INTERFACE)
target_link_libraries(simulated_gpu INTERFACE simulated_cuda)
target_include_directories(simulated_gpu INTERFACE tests/cuda_simulator)
target_compile_definitions(simulated_gpu INTERFACE SIMULATED_NVRTC="$<TARGET_FILE:simulated_nvrtc>")
add_dependencies(simulated_gpu simulated_nvrtc)

find_library(cmocka_LIBRARY cmocka)
if(NOT cmocka_LIBRARY)
  return()
endif()
enable_testing()

file(GLOB test_sources CONFIGURE_DEPENDS tests/c/test_*.c)
file(GLOB test_helpers CONFIGURE_DEPENDS tests/c/*.c)
list(REMOVE_ITEM test_helpers ${test_sources})
set(test_libraries ingot_static ${cmocka_LIBRARY})
if(test_helpers)
  add_library(test_helpers STATIC EXCLUDE_FROM_ALL ${test_helpers})
  target_link_libraries(test_helpers PUBLIC ${test_libraries})
  target_include_directories(test_helpers PRIVATE tests/heap)
  set(test_libraries test_helpers)
endif()

add_custom_target(c_tests)
foreach(source ${test_sources})
  cmake_path(GET source STEM name)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE watched_heap ${test_libraries})
  if(name MATCHES simulated)
    target_link_libraries(${name} PRIVATE simulated_gpu)
  endif()
  target_compile_definitions(${name} PRIVATE INGOT_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  add_test(NAME ${name} COMMAND ${name})
  add_dependencies(c_tests ${name})
endforeach()
