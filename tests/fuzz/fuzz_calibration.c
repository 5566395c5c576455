// Fuzzes calibration caches, and builds and runs an INT8 engine with the scales of one that is accepted.
#include "fuzz.h"
#include "ingot_precision.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ingot_options *options = impatient_options();
  ingot_engine *engine = NULL;
  succeeds(ingot_options_set(options, INGOT_OPTION_INT8, true));
  if (succeeds(ingot_options_read_calibration(options, fixed_model(), data, size)) &&
      succeeds(ingot_build(device_called(size % 2 ? "cpu" : "gpu"), fixed_model(), options, &engine))) {
    exercise(engine, NULL, size);
  }
  ingot_engine_destroy(engine);
  ingot_options_destroy(options);
  return 0;
}
