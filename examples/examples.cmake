# The C example, built as a user would build it: against the shared library alone.
add_executable(classify examples/classify.c)
target_link_libraries(classify PRIVATE ingot)
set_target_properties(classify PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples)
