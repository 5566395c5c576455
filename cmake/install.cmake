# What `make install` puts in place. Every path in it is relative, so the whole prefix may be moved.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ingot)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
ingot_set_library_path(ingot_cli "$ORIGIN;$ORIGIN/${bin_to_lib}")

install(TARGETS ingot EXPORT ingot)
install(TARGETS ingot_cli)
# In a folder of their own, since some have the names of TensorRT's headers.
install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ingot)
install(FILES LICENSE CHANGELOG.md TYPE DOC)
ingot_install_dependencies(bundle ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_DOCDIR}/licenses)

install(EXPORT ingot NAMESPACE ingot:: FILE ingot-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(ingot-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/ingot-config-version.cmake DESTINATION ${package_dir})

configure_file(cmake/ingot.pc.in ingot.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ingot.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
