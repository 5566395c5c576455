# What a wheel holds besides the Python sources: the extension, the library and all that it loads, the command, and
# the headers.

# A wheel cannot hold links, so the library has one name. The old kind of search path (RPATH) also serves the
# libraries' own dependencies, which saves patching them.
set_property(TARGET ingot PROPERTY VERSION)
set_property(TARGET ingot PROPERTY SOVERSION)
set_target_properties(ingotrt PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
set_target_properties(ingot PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(ingot_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
foreach(target ingotrt ingot ingot_cli)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

install(TARGETS ingotrt LIBRARY DESTINATION ingotrt COMPONENT wheel)
install(TARGETS ingot ingot_cli LIBRARY DESTINATION ingotrt/lib COMPONENT wheel
                                RUNTIME DESTINATION ingotrt/bin COMPONENT wheel)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ingotrt COMPONENT wheel)
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES "$<TARGET_FILE:ingot>" EXECUTABLES "$<TARGET_FILE:ingot_cli>"
       RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|rt|pthread|gcc_s|ingot)\\.so")
  foreach(library ${libraries})
    cmake_path(GET library FILENAME name)
    file(COPY_FILE ${library} "${CMAKE_INSTALL_PREFIX}/ingotrt/lib/${name}")
  endforeach()

  # Their licences, and that of nanopb, which is linked in, where the system's packages can tell.
  foreach(library ${libraries} libprotobuf-nanopb.a)
    cmake_path(GET library FILENAME name)
    execute_process(COMMAND dpkg -S "*/${name}" OUTPUT_VARIABLE owner ERROR_QUIET)
    string(REGEX MATCH "^[^:]+" package "${owner}")
    if(package AND EXISTS /usr/share/doc/${package}/copyright)
      configure_file(/usr/share/doc/${package}/copyright "${CMAKE_INSTALL_PREFIX}/ingotrt/licenses/${package}" COPYONLY)
    endif()
  endforeach()
]] COMPONENT wheel)
