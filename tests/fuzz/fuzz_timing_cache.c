// Fuzzes timing caches: one that is accepted must let the model build, whatever choices it holds.
#include "fuzz.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  return mutate_container(data, size, most, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ingot_timing_cache *cache = NULL;
  if (!succeeds(ingot_timing_cache_create(&cache))) return 0;
  if (succeeds(ingot_timing_cache_merge(cache, data, size))) {
    ingot_options *options = impatient_options();
    succeeds(ingot_options_set(options, INGOT_OPTION_OPTIMIZATION_LEVEL, 1));
    ingot_options_set_timing_cache(options, cache);
    ingot_engine *engine = NULL;
    ingot_error *error = ingot_build(device_called("gpu"), fixed_model(), options, &engine);
    if (error) report("the cache broke the build: %s", ingot_error_message(error));
    exercise(engine, NULL, size);
    void *saved = NULL;
    succeeds(ingot_timing_cache_serialize(cache, &saved, &size));
    ingot_bytes_free(saved);
    ingot_engine_destroy(engine);
    ingot_options_destroy(options);
  }
  ingot_timing_cache_destroy(cache);
  return 0;
}
