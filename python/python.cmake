# The Python package ingotrt. In a checkout it is put together in build/python; `pip install` puts it in a wheel.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
find_path(DLPACK_INCLUDE dlpack/dlpack.h)
if(NOT Python_FOUND OR NOT DLPACK_INCLUDE)
  set(severity STATUS)
  if(SKBUILD)
    set(severity FATAL_ERROR)
  endif()
  message(${severity} "The Python package needs python3-dev and libdlpack-dev. Run scripts/setup.sh, or install them.")
  return()
endif()

set(package_dir ${PROJECT_BINARY_DIR}/python/ingotrt)
file(GLOB native_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/native/*.c)
add_library(ingotrt MODULE ${native_sources})
target_include_directories(ingotrt SYSTEM PRIVATE ${DLPACK_INCLUDE})
target_link_libraries(ingotrt PRIVATE ingot Python::Module Threads::Threads)
set_target_properties(ingotrt PROPERTIES OUTPUT_NAME _native PREFIX "" C_VISIBILITY_PRESET hidden
                                         LIBRARY_OUTPUT_DIRECTORY ${package_dir})
# The buffer protocol joined the stable ABI in 3.11.
if(Python_VERSION VERSION_GREATER_EQUAL 3.11)
  target_compile_definitions(ingotrt PRIVATE Py_LIMITED_API=0x030B0000)
  set_target_properties(ingotrt PROPERTIES SUFFIX .abi3.so)
endif()

if(SKBUILD)
  include(${CMAKE_CURRENT_LIST_DIR}/wheel.cmake)
  return()
endif()

file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_LIST_DIR}/ingotrt
     ${CMAKE_CURRENT_LIST_DIR}/ingotrt/*)
list(FILTER package_files EXCLUDE REGEX __pycache__)
foreach(file ${package_files})
  set(source ${CMAKE_CURRENT_LIST_DIR}/ingotrt/${file})
  add_custom_command(OUTPUT ${package_dir}/${file} DEPENDS ${source} COMMENT "Copying ingotrt/${file}"
                     COMMAND ${CMAKE_COMMAND} -E copy ${source} ${package_dir}/${file})
  list(APPEND package_copies ${package_dir}/${file})
endforeach()
add_custom_target(ingotrt_sources ALL DEPENDS ${package_copies})
add_dependencies(ingotrt ingotrt_sources)
