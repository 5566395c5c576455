# One libFuzzer program for each tests/fuzz/fuzz_*.c. scripts/fuzz.sh builds and runs them; in any other build they are
# only listed for the linter.
if(NOT INGOT_TESTS OR SKBUILD)
  return()
endif()

add_custom_target(fuzzers)
add_library(fuzz_helpers STATIC EXCLUDE_FROM_ALL tests/fuzz/exercise.c tests/fuzz/mutate_container.c
            tests/fuzz/mutate_model.c)
target_link_libraries(fuzz_helpers PUBLIC ingot_static simulated_gpu)
target_include_directories(fuzz_helpers PUBLIC tests/heap)

function(ingot_add_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL tests/fuzz/fuzz_${name}.c ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE watched_heap fuzz_helpers)
  target_include_directories(fuzz_${name} PRIVATE cli integrations/triton integrations/video tests/triton_host)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY fuzz)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

list(FILTER cli_sources EXCLUDE REGEX "/main.c$")
add_library(cli_parts STATIC EXCLUDE_FROM_ALL ${cli_sources})
target_link_libraries(cli_parts PUBLIC ingot_static)

foreach(name onnx engine timing_cache calibration npy flags)
  ingot_add_fuzzer(${name})
endforeach()
target_link_libraries(fuzz_npy PRIVATE cli_parts)
target_link_libraries(fuzz_flags PRIVATE cli_parts)
ingot_add_fuzzer(triton_config integrations/triton/config.c integrations/triton/errors.c tests/triton_host/host.c)
if(gstreamer_FOUND)
  ingot_add_fuzzer(video_config integrations/video/config/config.c integrations/video/config/settings.c
                   integrations/video/core/basics.c)
  target_link_libraries(fuzz_video_config PRIVATE PkgConfig::gstreamer)
endif()
