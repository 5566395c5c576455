// What a build starts from: devices, models, timing caches and options.
#include "native.h"

FUNCTION(device_open) {
  const char *name = NULL;
  int threads = 0;
  if (!PyArg_ParseTuple(args, "zi", &name, &threads)) return NULL;
  ingot_device *device = NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_device_open(name, threads, &device));
  return error ? raise_error(error) : from_device(device);
}

FUNCTION(device_describe) {
  ingot_device *device = NULL;
  if (!PyArg_ParseTuple(args, "O&", to_device, &device)) return NULL;
  const ingot_device_info *info = ingot_device_describe(device);
  return Py_BuildValue("NNNiK", from_text(info->name), PyBool_FromLong(info->is_host), PyBool_FromLong(info->can_run),
                       info->gpu_index, (unsigned long long)info->memory_bytes);
}

FUNCTION(model_open) {
  const char *path = NULL;
  if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
  ingot_model *model = NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_model_open(path, &model));
  return error ? raise_error(error) : from_model(model);
}

FUNCTION(model_parse) {
  Py_buffer bytes;
  const char *path = NULL;
  if (!PyArg_ParseTuple(args, "y*|y", &bytes, &path)) return NULL;
  ingot_model *model = NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_model_parse(bytes.buf, (size_t)bytes.len, path, &model));
  PyBuffer_Release(&bytes);
  return error ? raise_error(error) : from_model(model);
}

FUNCTION(model_inputs) {
  ingot_model *model = NULL;
  if (!PyArg_ParseTuple(args, "O&", to_model, &model)) return NULL;
  PyObject *inputs = PyList_New(0);
  for (int i = 0; inputs && i < ingot_model_input_count(model); i++) {
    if (append_new(inputs, from_tensor_info(ingot_model_tensor(model, i)))) Py_CLEAR(inputs);
  }
  return inputs;
}

FUNCTION(cache_create) {
  (void)args;
  ingot_timing_cache *cache = NULL;
  ingot_error *error = ingot_timing_cache_create(&cache);
  return error ? raise_error(error) : from_cache(cache);
}

FUNCTION(cache_load) {
  ingot_timing_cache *cache = NULL;
  const char *path = NULL;
  if (!PyArg_ParseTuple(args, "O&y", to_cache, &cache, &path)) return NULL;
  return none_or_raise(ingot_timing_cache_load(cache, path));
}

FUNCTION(cache_save) {
  ingot_timing_cache *cache = NULL;
  const char *path = NULL;
  if (!PyArg_ParseTuple(args, "O&y", to_cache, &cache, &path)) return NULL;
  return none_or_raise(ingot_timing_cache_save(cache, path));
}

FUNCTION(cache_merge) {
  ingot_timing_cache *cache = NULL;
  Py_buffer bytes;
  if (!PyArg_ParseTuple(args, "O&y*", to_cache, &cache, &bytes)) return NULL;
  ingot_error *error = ingot_timing_cache_merge(cache, bytes.buf, (size_t)bytes.len);
  PyBuffer_Release(&bytes);
  return none_or_raise(error);
}

FUNCTION(cache_serialize) {
  ingot_timing_cache *cache = NULL;
  if (!PyArg_ParseTuple(args, "O&", to_cache, &cache)) return NULL;
  void *bytes = NULL;
  size_t size = 0;
  ingot_error *error = ingot_timing_cache_serialize(cache, &bytes, &size);
  return error ? raise_error(error) : from_serialized(bytes, size);
}

FUNCTION(options_create) {
  (void)args;
  ingot_options *options = NULL;
  ingot_error *error = ingot_options_create(&options);
  return error ? raise_error(error) : from_options(options);
}

FUNCTION(options_set) {
  static const char *const names[INGOT_OPTION_COUNT] = {
      [INGOT_OPTION_FP16] = "fp16",
      [INGOT_OPTION_BF16] = "bf16",
      [INGOT_OPTION_TF32] = "tf32",
      [INGOT_OPTION_INT8] = "int8",
      [INGOT_OPTION_FP8] = "fp8",
      [INGOT_OPTION_OPTIMIZATION_LEVEL] = "optimization_level",
      [INGOT_OPTION_WORKSPACE_BYTES] = "workspace",
      [INGOT_OPTION_DISK_CACHE] = "disk_cache",
      [INGOT_OPTION_TACTIC_SOURCES] = "tactic_sources",
  };
  ingot_options *options = NULL;
  const char *name = NULL;
  long long value = 0;
  if (!PyArg_ParseTuple(args, "O&sL", to_options, &options, &name, &value)) return NULL;
  for (int option = 0; option < INGOT_OPTION_COUNT; option++) {
    if (names[option] && strcmp(names[option], name) == 0) {
      return none_or_raise(ingot_options_set(options, (ingot_option)option, value));
    }
  }
  return PyErr_Format(PyExc_TypeError, "there is no option '%s'", name);
}

FUNCTION(options_set_cache) {
  ingot_options *options = NULL;
  ingot_timing_cache *cache = NULL;
  if (!PyArg_ParseTuple(args, "O&O&", to_options, &options, to_cache, &cache)) return NULL;
  ingot_options_set_timing_cache(options, cache);
  Py_RETURN_NONE;
}

FUNCTION(options_load_plugin) {
  ingot_options *options = NULL;
  const char *path = NULL;
  if (!PyArg_ParseTuple(args, "O&y", to_options, &options, &path)) return NULL;
  return none_or_raise(ingot_options_load_plugin(options, path));
}

FUNCTION(options_set_range) {
  ingot_options *options = NULL;
  int profile = 0;
  const char *name = NULL;
  int of_values = 0;
  ingot_range range;
  if (!PyArg_ParseTuple(args, "O&ispO&O&O&", to_options, &options, &profile, &name, &of_values, to_shape, &range.min,
                        to_shape, &range.opt, to_shape, &range.max)) {
    return NULL;
  }
  return none_or_raise((of_values ? ingot_options_set_values : ingot_options_set_shapes)(
      options, profile, name, &range.min, &range.opt, &range.max));
}

FUNCTION(options_set_type) {
  ingot_options *options = NULL;
  const char *role = NULL;
  const char *name = NULL;
  int dtype = 0;
  if (!PyArg_ParseTuple(args, "O&ssi", to_options, &options, &role, &name, &dtype)) return NULL;
  if (strcmp(role, "node") == 0) return none_or_raise(ingot_options_set_node_precision(options, name, dtype));
  return none_or_raise((strcmp(role, "input") == 0 ? ingot_options_set_input_format : ingot_options_set_output_format)(
      options, name, (ingot_dtype)dtype, INGOT_CHW));
}

static void observe_message(void *observer, int severity, const char *text) {
  call_back(observer, "message", NULL, NULL, "(iO&)", severity, build_text, text);
}

static bool observe_progress(void *observer, const char *phase, int done, int total) {
  bool keep_going = false;
  return call_back(observer, "progress", to_bool, &keep_going, "(O&ii)", build_text, phase, done, total) && keep_going;
}

static void observe_dump(void *observer, const char *name, const char *text) {
  call_back(observer, "dump", NULL, NULL, "(O&O&)", build_text, name, build_text, text);
}

ingot_callbacks observer_callbacks(PyObject *observer) {
  // Printing the IR costs time, so the library must be able to see that nobody wants it.
  PyObject *dump = PyObject_GetAttrString(observer, "dump");
  const bool wants_dumps = dump && dump != Py_None;
  Py_XDECREF(dump);
  return (ingot_callbacks){observe_message, observe_progress, wants_dumps ? observe_dump : NULL, observer};
}

PyMethodDef options_functions[] = {
    ENTRY(device_open),
    ENTRY(device_describe),
    ENTRY(model_open),
    ENTRY(model_parse),
    ENTRY(model_inputs),
    ENTRY(cache_create),
    ENTRY(cache_load),
    ENTRY(cache_save),
    ENTRY(cache_merge),
    ENTRY(cache_serialize),
    ENTRY(options_create),
    ENTRY(options_set),
    ENTRY(options_set_cache),
    ENTRY(options_load_plugin),
    ENTRY(options_set_range),
    ENTRY(options_set_type),
    {0},
};
