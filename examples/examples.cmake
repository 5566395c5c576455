# The C examples, built as a user would build them: against the public interface alone.
add_executable(classify examples/classify.c)
target_link_libraries(classify PRIVATE ingot)
set_target_properties(classify PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples)

add_library(threshold_plugin MODULE examples/threshold_plugin.c)
target_include_directories(threshold_plugin PRIVATE include)
set_target_properties(threshold_plugin PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY examples)
