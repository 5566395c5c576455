# Embeds the headers that NVRTC reads in the library. Run as a script, this file writes the C source that holds them.
if(CMAKE_SCRIPT_MODE_FILE)
  set(arrays "")
  set(rows "")
  set(digests "")
  foreach(path ${headers})
    cmake_path(GET path FILENAME name)
    string(MAKE_C_IDENTIFIER ${name} identifier)
    file(READ ${path} bytes HEX)
    string(APPEND digests ${name} ${bytes})
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
    string(APPEND arrays "static const unsigned char ${identifier}[] = {${bytes}0};\n")
    string(APPEND rows "  {\"${name}\", (const char *)${identifier}},\n")
  endforeach()
  string(SHA256 digest "${digests}")
  list(LENGTH headers count)
  file(WRITE ${output} "#include \"cuda/nvrtc.h\"\n${arrays}const ing_header ing_kernel_headers[] = {\n${rows}};\n"
                       "const int ing_kernel_header_count = ${count};\n"
                       "const char ing_kernel_header_digest[] = \"${digest}\";\n")
  return()
endif()

file(GLOB cuda_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/kernels/*.cuh)
list(APPEND cuda_headers ${PROJECT_SOURCE_DIR}/src/ir/scalar.h)
set(cuda_embedded ${PROJECT_BINARY_DIR}/generated/cuda_headers.c)
add_custom_command(OUTPUT ${cuda_embedded}
                   COMMAND ${CMAKE_COMMAND} "-Dheaders=${cuda_headers}" -Doutput=${cuda_embedded}
                           -P ${CMAKE_CURRENT_LIST_FILE}
                   DEPENDS ${cuda_headers} ${CMAKE_CURRENT_LIST_FILE} VERBATIM)
target_sources(ingot_objects PRIVATE ${cuda_embedded})

# The program that runs NVRTC for the library, which looks for it in its own folder.
add_executable(ingot-nvrtc ${CMAKE_CURRENT_LIST_DIR}/worker/main.c)
target_link_libraries(ingot-nvrtc PRIVATE ingot_static)
target_link_options(ingot-nvrtc PRIVATE LINKER:--as-needed)
ingot_set_library_path(ingot-nvrtc "$ORIGIN")
if(SKBUILD)
  install(TARGETS ingot-nvrtc RUNTIME DESTINATION ingotrt/lib COMPONENT wheel)
else()
  install(TARGETS ingot-nvrtc RUNTIME DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
