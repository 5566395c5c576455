# What a wheel holds besides the Python sources: the extension, the library and all that it loads, the command, and
# the headers.

# A wheel cannot hold links, so the library has one name. The old kind of search path (RPATH) also serves the
# libraries' own dependencies, which saves patching them.
set_property(TARGET ingot PROPERTY VERSION)
set_property(TARGET ingot PROPERTY SOVERSION)
set_target_properties(ingotrt PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
set_target_properties(ingot_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
foreach(target ingotrt ingot ingot_cli)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

install(TARGETS ingotrt LIBRARY DESTINATION ingotrt COMPONENT wheel)
install(TARGETS ingot ingot_cli LIBRARY DESTINATION ingotrt/lib COMPONENT wheel
                                RUNTIME DESTINATION ingotrt/bin COMPONENT wheel)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ingotrt COMPONENT wheel)
ingot_install_dependencies(wheel ingotrt/lib ingotrt/licenses)
