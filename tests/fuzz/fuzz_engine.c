// Fuzzes engine files through loading, running and saving again, on the CPU and on the hollow GPU.
#include "fuzz.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  return mutate_container(data, size, most, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint64_t state = ing_key_add((ing_key){0}, data, size).low;
  ingot_options *options = impatient_options();
  if (!draw(&state, 8)) ingot_options_set_model(options, fixed_model());
  ingot_engine *engine = NULL;
  if (succeeds(
          ingot_engine_deserialize(device_called(draw(&state, 2) ? "gpu" : "cpu"), data, size, options, &engine))) {
    exercise(engine, NULL, state);
    void *saved = NULL;
    succeeds(ingot_engine_serialize(engine, &saved, &size));
    ingot_bytes_free(saved);
  }
  ingot_engine_destroy(engine);
  ingot_options_destroy(options);
  return 0;
}
