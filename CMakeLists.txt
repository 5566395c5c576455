cmake_minimum_required(VERSION 3.22)
project(ingot VERSION 0.1.0 DESCRIPTION "ONNX inference compiler and runtime" LANGUAGES C)

option(INGOT_TESTS "Build the C tests, where cmocka is installed" ON)
option(INGOT_WERROR "Treat warnings as errors" OFF)
set(INGOT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

# The library's code, compiled once for both forms below. A back end builds its own kernels/ folder.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/[a-z]+/(kernels|worker)/")
add_library(ingot_objects OBJECT ${library_sources})
target_include_directories(ingot_objects PUBLIC include src)
target_compile_definitions(ingot_objects PUBLIC INGOT_BUILD_VERSION="${PROJECT_VERSION}")
target_link_libraries(ingot_objects PUBLIC ingot_dependencies)

# What users link: it exports the public API and nothing else.
add_library(ingot SHARED)
target_link_libraries(ingot PRIVATE ingot_objects)
target_include_directories(ingot PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/ingot>)
target_link_options(ingot PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(ingot PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
ingot_set_library_path(ingot "$ORIGIN")  # where scripts/setup.sh puts NVRTC

# What tests link, to reach the internals.
add_library(ingot_static STATIC EXCLUDE_FROM_ALL)
target_link_libraries(ingot_static PUBLIC ingot_objects)

# Adds code that needs compiler flags of its own to the library, as an object library called `name`.
function(ingot_add_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_sources(ingot PRIVATE $<TARGET_OBJECTS:${name}>)
  target_sources(ingot_static PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

# Globbed, so that a part is picked up as soon as its file exists.
file(GLOB parts CONFIGURE_DEPENDS src/*/*.cmake cli/*.cmake python/python.cmake integrations/*/*.cmake
     tests/*.cmake examples/*.cmake)
foreach(part ${parts})
  include(${part})
endforeach()

if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
