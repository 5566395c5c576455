// The engine inspector's text.
#include <jansson.h>

#include "base/memory.h"
#include "base/text.h"
#include "trt/trt.h"

typedef struct inspection {
  ing_arena *arena;
  const ingot_trt_engine *engine;
  int step;
  char *text;
} inspection;

// Names come from the model, and need not be UTF-8.
static json_t *json_text(const char *text) {
  json_t *string = json_string(text);
  return string ? string : json_string("(not UTF-8)");
}

// Readers search this text for TensorRT's name of the type.
static const char *type_label(ingot_dtype dtype) {
  return dtype == INGOT_FLOAT32 ? "Float" : dtype == INGOT_FLOAT16 ? "Half" : ingot_dtype_name(dtype);
}

static json_t *tensors_as_json(const ingot_step *step, bool inputs) {
  json_t *list = json_array();
  for (const ingot_tensor_info *tensor = step->tensors; tensor != step->tensors + step->tensor_count; tensor++) {
    if (tensor->is_input != inputs) continue;
    json_t *dims = json_array();
    for (int i = 0; i < tensor->shape.rank; i++) json_array_append_new(dims, json_integer(tensor->shape.dims[i]));
    json_array_append_new(list, json_pack("{so ss so ss}", "Name", json_text(tensor->name), "Location", "Device",
                                          "Dimensions", dims, "Format/Datatype", type_label(tensor->dtype)));
  }
  return list;
}

static json_t *step_as_json(const ingot_step *step) {
  return json_pack("{so so so so so}", "Name", json_text(step->name), "LayerType", json_text(step->kind), "Inputs",
                   tensors_as_json(step, true), "Outputs", tensors_as_json(step, false), "TacticName",
                   json_text(step->kernel));
}

static json_t *engine_as_json(const ingot_trt_engine *engine) {
  json_t *layers = json_array();
  json_t *bindings = json_array();
  const ingot_step *step = NULL;
  for (int i = 0; (step = ingot_engine_step(engine->current, i)); i++)
    json_array_append_new(layers, step_as_json(step));
  for (int i = 0; i < engine->info.tensor_count; i++) {
    json_array_append_new(bindings, json_text(engine->bindings[i].name));
  }
  return json_pack("{so so}", "Layers", layers, "Bindings", bindings);
}

static char *write_json(const ingot_trt_engine *engine, int step) {
  json_t *root = step < 0 ? engine_as_json(engine) : step_as_json(ingot_engine_step(engine->current, step));
  const size_t size = root ? json_dumpb(root, NULL, 0, JSON_INDENT(2)) : 0;
  char *text = size ? ing_calloc(size + 1, 1) : NULL;
  if (text) json_dumpb(root, text, size, JSON_INDENT(2));
  json_decref(root);
  return text;
}

static void write_lines(void *state) {
  inspection *job = state;
  ing_text text = {.arena = job->arena};
  const ingot_step *step = NULL;
  for (int i = 0; (step = ingot_engine_step(job->engine->current, i)); i++) {
    if (job->step >= 0 && job->step != i) continue;
    ing_text_add(&text, "Name: %s, LayerType: %s, Inputs: [%s], Outputs: [%s], TacticName: %s\n", step->name,
                 step->kind, step->inputs, step->outputs, step->kernel);
  }
  job->text = ing_heap_format("%s", ing_text_string(&text));
}

ingot_error *ingot_trt_inspect(ingot_trt_engine *engine, int step, bool as_json, char **out_text) {
  inspection job = {.engine = engine, .step = step};
  ing_status status = ING_OK;
  pthread_mutex_lock(&engine->lock);
  if (step != -1 && !ingot_engine_step(engine->current, step)) {
    status = ing_error(ING_INVALID_ARGUMENT, "there is no layer %d: the engine has %d", step, engine->info.step_count);
  } else if (as_json) {
    job.text = write_json(engine, step);
  } else {
    status = ing_in_scratch_arena(&job.arena, write_lines, &job);
  }
  pthread_mutex_unlock(&engine->lock);
  *out_text = job.text;
  return status || job.text ? status : ing_out_of_memory();
}
