# A stand-in for Triton, with which tests/python/test_triton_host.py hands the backend buffers in any memory.
if(INGOT_TESTS AND NOT SKBUILD)
  add_library(triton_host MODULE tests/triton_host/host.c)
  target_include_directories(triton_host PRIVATE integrations/triton)
  set_target_properties(triton_host PROPERTIES LIBRARY_OUTPUT_DIRECTORY tests)
endif()
