// Fuzzes a model's configuration, as the JSON that Triton hands the backend.
#include <stdlib.h>
#include <string.h>

#include "backend.h"
#include "fuzz.h"
#include "host.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static ingot_engine *engine;
  if (!engine && !succeeds(ingot_build(device_called("cpu"), fixed_model(), NULL, &engine))) report("no engine");
  char *text = strndup((const char *)data, size);
  triton_model handle = {.config = text};
  served_model model = {.name = "model"};
  triton_error *error = read_config(&handle, &model.config);
  log_failure(error ? error : settle_config(&handle, &model, engine));
  json_decref(model.config);
  free(text);
  return 0;
}
