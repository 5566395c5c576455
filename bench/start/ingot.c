// Starts Ingot from an engine.
#include <err.h>
#include <ingot.h>
#include <string.h>

#include "start.h"

static void check(ingot_error *error) {
  if (error) errx(1, "%s", ingot_error_message(error));
}

start_result load_and_run(const char *saved, int threads, const start_input *inputs, int input_count) {
  ingot_device *device = NULL;
  ingot_engine *engine = NULL;
  ingot_context *context = NULL;
  check(ingot_device_open("cpu", threads, &device));
  check(ingot_engine_load(device, saved, NULL, &engine));
  check(ingot_context_create(engine, &context));

  ingot_value values[MOST_INPUTS];
  for (int i = 0; i < input_count; i++) {
    const int index = ingot_engine_find(engine, inputs[i].name);
    if (index < 0 || index >= MOST_INPUTS) errx(1, "no input is called %s", inputs[i].name);
    values[index] = (ingot_value){INGOT_TENSOR, (ingot_dtype)inputs[i].dtype, {inputs[i].rank}, inputs[i].data};
    memcpy(values[index].shape.dims, inputs[i].dims, sizeof inputs[i].dims);
  }
  const ingot_value *outputs = NULL;
  check(ingot_context_run(context, values, &outputs));
  return (start_result){outputs[0].data, (size_t)ingot_shape_count(&outputs[0].shape)};
}
