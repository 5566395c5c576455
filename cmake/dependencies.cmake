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
  set(ingot_libraries ${ingot_libraries} ${${name}_LIBRARY} PARENT_SCOPE)
  set(ingot_packages ${ingot_packages} ${package} PARENT_SCOPE)
endfunction()

# Installs copies of the shared libraries, each under the name that the loader asks for, and their licences where the
# system's packages have them. Only an installation that names `component` gets them.
function(ingot_install_dependencies component library_folder licence_folder)
  set(only_there COMPONENT ${component} EXCLUDE_FROM_ALL)
  foreach(library package IN ZIP_LISTS ingot_libraries ingot_packages)
    execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${library} OUTPUT_VARIABLE headers)
    if(headers MATCHES "SONAME +([^\n]+)")
      file(REAL_PATH ${library} file)
      install(FILES ${file} DESTINATION ${library_folder} RENAME ${CMAKE_MATCH_1} ${only_there})
    endif()
    file(REAL_PATH ${CMAKE_FIND_ROOT_PATH}/usr/share/doc/${package}/copyright licence)
    install(FILES ${licence} DESTINATION ${licence_folder} RENAME ${package} OPTIONAL ${only_there})
  endforeach()
endfunction()

ingot_require(protobuf-nanopb pb_decode.h libnanopb-dev)
ingot_require(jansson jansson.h libjansson-dev)
ingot_require(xxhash xxhash.h libxxhash-dev)
ingot_require(stb stb/stb_image.h libstb-dev)
ingot_require(pcre2-8 pcre2.h libpcre2-dev)
add_link_options(LINKER:--as-needed)
