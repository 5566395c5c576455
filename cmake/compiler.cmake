# Compiler settings for every target.
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# Assertions guard Ingot's own invariants, and stay on in a release.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release or Debug" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wno-missing-field-initializers -fno-math-errno
                    -fno-semantic-interposition -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>"
                    "$<$<COMPILE_LANGUAGE:C>:-Werror=implicit-function-declaration;-Werror=int-conversion>"
                    "$<$<COMPILE_LANGUAGE:C>:-Werror=incompatible-pointer-types>")
if(INGOT_WERROR)
  add_compile_options(-Werror)
endif()
if(INGOT_SANITIZE)
  # The end of an empty list is NULL + 0, which Clang's check of pointer arithmetic refuses.
  add_compile_options(-fsanitize=${INGOT_SANITIZE} -fno-sanitize=pointer-overflow -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  set(CMAKE_C_FLAGS_RELEASE "-O1 -g1")
  add_link_options(-fsanitize=${INGOT_SANITIZE})
endif()

# Where a target that gets installed finds its libraries, there and in the build. With a path for each, CMake would pad
# the build's with empty entries, which the loader takes for the current folder.
function(ingot_set_library_path target path)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${path}")
  if(NOT SKBUILD)
    set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endfunction()

# With paths made relative to the checkout, several checkouts share ccache's hits.
find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_C_COMPILER_LAUNCHER)
  set(CMAKE_C_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_C_COMPILER_LAUNCHER})
endif()
