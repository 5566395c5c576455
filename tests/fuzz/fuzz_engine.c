// Fuzzes engine files through loading, running and saving again, on the CPU and on the hollow GPU.
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "builder/engine_file.h"
#include "fuzz.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  return mutate_container(data, size, most, seed);
}

// As a large engine is loaded: its model stays in the file, which may be emptied afterwards.
static ingot_error *load_from_file(ingot_device *device, ing_blob bytes, const ingot_options *options, bool empties,
                                   ingot_engine **out_engine) {
  const int file = memfd_create("engine", 0);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  if (write(file, bytes.bytes, bytes.size) != (ssize_t)bytes.size) __builtin_trap();
  ingot_error *error = ing_load_engine(device, path, options, 0, out_engine);
  if (empties && ftruncate(file, 0) != 0) __builtin_trap();
  close(file);
  return error;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint64_t state = ing_key_add((ing_key){0}, data, size).low;
  ingot_options *options = impatient_options();
  if (!draw(&state, 8)) ingot_options_set_model(options, fixed_model());
  ingot_engine *engine = NULL;
  ingot_device *device = device_called(draw(&state, 2) ? "gpu" : "cpu");
  if (succeeds(draw(&state, 2) ? ingot_engine_deserialize(device, data, size, options, &engine)
                               : load_from_file(device, (ing_blob){data, size}, options, !draw(&state, 4), &engine))) {
    exercise(engine, NULL, state);
    void *saved = NULL;
    succeeds(ingot_engine_serialize(engine, &saved, &size));
    ingot_bytes_free(saved);
  }
  ingot_engine_destroy(engine);
  ingot_options_destroy(options);
  return 0;
}
