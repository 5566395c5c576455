// Fuzzes the tensor files that the command reads: .npy, and ONNX's .pb.
#include <string.h>

#include "fuzz.h"
#include "tensors.h"

static void print_elements(const ingot_value *value) {
  if (value_count(value) <= 1024) add_elements(&(ing_text){.arena = arena}, value, true);
}

static void destroy_value(void *value) { ingot_value_destroy(value); }

static void read_both_ways(void *state) {
  const ing_file *file = state;
  ingot_value *parsed = NULL;
  if (succeeds(ingot_value_parse(file->bytes, file->size, &parsed))) {
    ing_arena_defer(arena, destroy_value, parsed);
    print_elements(parsed);
  }
  const ingot_value value = parse_npy("input.npy", *file);
  print_elements(&value);
  convert_value(&value, INGOT_FLOAT16);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (succeeds(ing_arena_create(&arena))) succeeds(ing_catch(arena, read_both_ways, &(ing_file){data, size}));
  ing_arena_destroy(arena);
  return 0;
}
