# The system libraries that Ingot uses, gathered in the target ingot_dependencies.
find_package(Threads REQUIRED)
add_library(ingot_dependencies INTERFACE)
target_link_libraries(ingot_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS} m)

# Sets <name>_LIBRARY. `package` is the name on Debian and Ubuntu.
function(ingot_require name header package)
  find_path(${name}_INCLUDE ${header} PATH_SUFFIXES nanopb)
  find_library(${name}_LIBRARY ${name})
  if(NOT ${name}_INCLUDE OR NOT ${name}_LIBRARY)
    message(FATAL_ERROR "The library ${name} is missing. Run scripts/setup.sh, or install the package ${package}.")
  endif()
  target_include_directories(ingot_dependencies SYSTEM INTERFACE ${${name}_INCLUDE})
  target_link_libraries(ingot_dependencies INTERFACE ${${name}_LIBRARY})
endfunction()

ingot_require(protobuf-nanopb pb_decode.h libnanopb-dev)
ingot_require(pthreadpool pthreadpool.h libpthreadpool-dev)
ingot_require(jansson jansson.h libjansson-dev)
ingot_require(xxhash xxhash.h libxxhash-dev)
ingot_require(stb stb/stb_image.h libstb-dev)
ingot_require(pcre2-8 pcre2.h libpcre2-dev)
add_link_options(LINKER:--as-needed)
