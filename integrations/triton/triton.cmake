# The backend for Triton Inference Server. Triton's own functions stay undefined: the server that loads it has them.
if(SKBUILD)
  return()
endif()

file(GLOB triton_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
add_library(triton_ingot MODULE ${triton_sources})
target_link_libraries(triton_ingot PRIVATE ingot ingot_dependencies)
set_target_properties(triton_ingot PROPERTIES C_VISIBILITY_PRESET hidden)
ingot_set_library_path(triton_ingot "$ORIGIN;$ORIGIN/../..")

# triton-backends is a folder for Triton's --backend-directory, in the build as in an installation.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/triton-backends/ingot)
file(CREATE_LINK ../../libtriton_ingot.so ${PROJECT_BINARY_DIR}/triton-backends/ingot/libtriton_ingot.so SYMBOLIC)
install(TARGETS triton_ingot DESTINATION ${CMAKE_INSTALL_LIBDIR}/triton-backends/ingot)
