# The ingot command. It reaches the compiler through the public API only, and has its own copy of the base utilities.
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
set(cli_utilities arena file match memory parallel status table text)
list(TRANSFORM cli_utilities REPLACE ".+" "src/base/\\0.c")
add_executable(ingot_cli ${cli_sources} ${cli_utilities})
target_include_directories(ingot_cli PRIVATE src)
target_link_libraries(ingot_cli PRIVATE ingot ingot_dependencies)
set_target_properties(ingot_cli PROPERTIES OUTPUT_NAME ingot)
set(report_page ${CMAKE_CURRENT_LIST_DIR}/report.html)
set_source_files_properties(cli/report.c PROPERTIES COMPILE_DEFINITIONS REPORT_PAGE="${report_page}"
                                                    OBJECT_DEPENDS ${report_page})
