// ingot_trt.h, as far as engines: building, loading, describing and refitting.
//
// Callbacks go to the methods of one Python object, which passes them on to the user's logger, monitor and calibrator.
#include "native.h"

static void log_message(void *callbacks, int severity, const char *text) {
  call_back(callbacks, "log", NULL, NULL, "(iO&)", severity, build_text, text);
}

static void phase_start(void *callbacks, const char *phase, const char *parent, int step_count) {
  call_back(callbacks, "phase_start", NULL, NULL, "(O&O&i)", build_text, phase, build_text, parent, step_count);
}

static bool step_complete(void *callbacks, const char *phase, int step) {
  bool keep_going = false;
  return call_back(callbacks, "step_complete", to_bool, &keep_going, "(O&i)", build_text, phase, step) && keep_going;
}

static void phase_finish(void *callbacks, const char *phase) {
  call_back(callbacks, "phase_finish", NULL, NULL, "(O&)", build_text, phase);
}

typedef struct span {
  void *items;
  Py_ssize_t count;
} span;

// The callbacks' object keeps the bytes alive.
static int to_bytes(PyObject *object, void *out) {
  span *bytes = out;
  return object == Py_None || PyBytes_AsStringAndSize(object, (char **)&bytes->items, &bytes->count) == 0;
}

static const void *read_cache(void *callbacks, size_t *out_size) {
  span bytes = {0};
  call_back(callbacks, "read_cache", to_bytes, &bytes, "()");
  *out_size = (size_t)bytes.count;
  return bytes.items;
}

static PyObject *build_names(void *names) {
  const span *given = names;
  PyObject *list = PyList_New(0);
  for (Py_ssize_t i = 0; list && i < given->count; i++) {
    if (append_new(list, from_text(((const char **)given->items)[i]))) Py_CLEAR(list);
  }
  return list;
}

// An empty list ends the data. Any other has the right length.
static int to_batch(PyObject *list, void *out) {
  const span *addresses = out;
  if (PyList_Size(list) != addresses->count) return 0;
  for (Py_ssize_t i = 0; i < addresses->count; i++) {
    if (!to_address(PyList_GetItem(list, i), &((void **)addresses->items)[i])) return 0;
  }
  return 1;
}

static bool get_batch(void *callbacks, const char *const *names, void **out_addresses, int count) {
  return call_back(callbacks, "get_batch", to_batch, &(span){(void *)out_addresses, count}, "(O&)", build_names,
                   &(span){(void *)names, count});
}

static void write_cache(void *callbacks, const void *bytes, size_t size) {
  call_back(callbacks, "write_cache", NULL, NULL, "(y#)", bytes, (Py_ssize_t)size);
}

static int to_range(PyObject *object, void *out) {
  ingot_trt_range *given = out;
  return PyArg_ParseTuple(object, "sO&O&O&O&", &given->name, to_bool, &given->of_values, to_shape, &given->range.min,
                          to_shape, &given->range.opt, to_shape, &given->range.max);
}

// `profiles` is a tuple of tuples of ranges. The result is one block, which points into them.
static ingot_trt_profile *read_profiles(PyObject *profiles) {
  const Py_ssize_t count = PyTuple_Size(profiles);
  size_t range_count = 0;
  for (Py_ssize_t i = 0; i < count; i++) range_count += (size_t)PyTuple_Size(PyTuple_GetItem(profiles, i));
  if (PyErr_Occurred()) return NULL;
  ingot_trt_profile *result = PyMem_Malloc(((size_t)count * sizeof(*result)) + (range_count * sizeof(ingot_trt_range)));
  if (!result) return (ingot_trt_profile *)PyErr_NoMemory();
  ingot_trt_range *next = (ingot_trt_range *)(result + count);
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject *ranges = PyTuple_GetItem(profiles, i);
    result[i] = (ingot_trt_profile){next, (int)PyTuple_Size(ranges)};
    for (int k = 0; k < result[i].count; k++) {
      if (to_range(PyTuple_GetItem(ranges, k), next++)) continue;
      PyMem_Free(result);
      return NULL;
    }
  }
  return result;
}

FUNCTION(trt_check_range) {
  ingot_trt_range range;
  return PyArg_ParseTuple(args, "O&", to_range, &range) ? none_or_raise(ingot_trt_check_range(&range)) : NULL;
}

// The last of the profiles is for calibration, and may be empty. An algorithm of -1 means that there is no calibrator.
FUNCTION(trt_build) {
  ingot_network *network = NULL;
  PyObject *callbacks = NULL;
  PyObject *given_profiles = NULL;
  PyObject *cache = NULL;
  unsigned long long workspace = 0;
  ingot_trt_config config = {.keep_going = check_signals};
  ingot_trt_calibrator calibrator = {0, read_cache, get_batch, write_cache};
  if (!PyArg_ParseTuple(args, "O&O(IO&O&O&O&iiKHH)O!Oi", to_network, &network, &callbacks, &config.flags, to_bool,
                        &config.is_strongly_typed, to_bool, &config.int32_io, to_bool, &config.wants_dla, to_bool,
                        &config.wants_safety, &config.optimization_level, &config.threads, &workspace,
                        &config.tactic_sources, &config.timing_runs, &PyTuple_Type, &given_profiles, &cache,
                        &calibrator.algorithm) ||
      (cache != Py_None && !to_cache(cache, (void *)&config.timing_cache))) {
    return NULL;
  }
  ingot_trt_profile *profiles = read_profiles(given_profiles);
  if (!profiles) return NULL;
  calibrator.user = callbacks;
  config.workspace_bytes = workspace;
  config.profiles = profiles;
  config.profile_count = (int)PyTuple_Size(given_profiles) - 1;
  config.calibration_profile = profiles[config.profile_count].count ? &profiles[config.profile_count] : NULL;
  config.calibrator = calibrator.algorithm < 0 ? NULL : &calibrator;
  config.monitor = &(ingot_trt_monitor){phase_start, step_complete, phase_finish, callbacks};
  config.logger = (ingot_trt_logger){log_message, callbacks};
  ingot_trt_engine *engine = NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL_EXCLUSIVELY(error = ingot_trt_build(network, &config, &engine));
  PyMem_Free(profiles);
  return error ? raise_error(error) : from_trt_engine(engine);
}

FUNCTION(trt_deserialize) {
  Py_buffer bytes;
  ingot_trt_config config = {.keep_going = check_signals, .logger.log = log_message};
  if (!PyArg_ParseTuple(args, "y*Oi", &bytes, &config.logger.user, &config.threads)) return NULL;
  ingot_trt_engine *engine = NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_trt_deserialize(bytes.buf, (size_t)bytes.len, &config, &engine));
  PyBuffer_Release(&bytes);
  return error ? raise_error(error) : from_trt_engine(engine);
}

FUNCTION(trt_create_timing_cache) {
  Py_buffer bytes;
  ingot_trt_logger logger = {log_message};
  if (!PyArg_ParseTuple(args, "y*O", &bytes, &logger.user)) return NULL;
  ingot_timing_cache *cache = NULL;
  ingot_error *error = ingot_trt_create_timing_cache(bytes.buf, (size_t)bytes.len, &logger, &cache);
  PyBuffer_Release(&bytes);
  return error ? raise_error(error) : from_cache(cache);
}

static ingot_error *write_engine(void *engine, void *buffer, size_t capacity, size_t *out_size) {
  return ingot_trt_serialize_into(engine, buffer, capacity, out_size);
}

FUNCTION(trt_serialize) {
  ingot_trt_engine *engine = NULL;
  PyObject *target = NULL;
  if (!PyArg_ParseTuple(args, "O&O!", to_trt_engine, &engine, &PyByteArray_Type, &target)) return NULL;
  return serialize_in_place(write_engine, engine, target);
}

// Each binding comes with the axis that its layout groups, and the size of a group.
FUNCTION(trt_describe) {
  ingot_trt_engine *engine = NULL;
  if (!PyArg_ParseTuple(args, "O&", to_trt_engine, &engine)) return NULL;
  PyObject *bindings = PyList_New(0);
  const ingot_tensor_info *tensor = NULL;
  for (int i = 0; bindings && (tensor = ingot_trt_tensor(engine, i)); i++) {
    int axis = 0;
    int components = 0;
    ingot_trt_vectorization(tensor, &axis, &components);
    if (append_new(bindings, Py_BuildValue("Nii", from_tensor_info(tensor), axis, components))) Py_CLEAR(bindings);
  }
  const ingot_engine_info *info = ingot_trt_describe(engine);
  return Py_BuildValue("NNiiiiK", bindings, from_text(info->name), info->tensor_count, info->input_count,
                       info->profile_count, info->step_count, (unsigned long long)info->scratch_bytes);
}

FUNCTION(trt_find) {
  ingot_trt_engine *engine = NULL;
  const char *name = NULL;
  if (!PyArg_ParseTuple(args, "O&s", to_trt_engine, &engine, &name)) return NULL;
  int binding = 0;
  ingot_error *error = ingot_trt_find(engine, name, &binding);
  return error ? raise_error(error) : PyLong_FromLong(binding);
}

FUNCTION(trt_profile_range) {
  ingot_trt_engine *engine = NULL;
  int profile = 0;
  int binding = 0;
  int of_values = 0;
  if (!PyArg_ParseTuple(args, "O&iip", to_trt_engine, &engine, &profile, &binding, &of_values)) return NULL;
  ingot_range range;
  ingot_error *error = ingot_trt_profile_range(engine, profile, binding, of_values, &range);
  if (error) return raise_error(error);
  return Py_BuildValue("NNN", from_shape(&range.min), from_shape(&range.opt), from_shape(&range.max));
}

FUNCTION(trt_inspect) {
  ingot_trt_engine *engine = NULL;
  int step = 0;
  int as_json = 0;
  if (!PyArg_ParseTuple(args, "O&ip", to_trt_engine, &engine, &step, &as_json)) return NULL;
  char *text = NULL;
  ingot_error *error = ingot_trt_inspect(engine, step, as_json, &text);
  if (error) return raise_error(error);
  PyObject *result = from_text(text);
  ingot_bytes_free(text);
  return result;
}

FUNCTION(trt_refit_begin) {
  ingot_trt_engine *engine = NULL;
  if (!PyArg_ParseTuple(args, "O&", to_trt_engine, &engine)) return NULL;
  ingot_network *network = NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_trt_refit_begin(engine, &network));
  return error ? raise_error(error) : from_network(network);
}

FUNCTION(trt_find_weights) {
  ingot_network *network = NULL;
  const char *layer = NULL;
  int role = 0;
  if (!PyArg_ParseTuple(args, "O&si", to_network, &network, &layer, &role)) return NULL;
  const char *name = NULL;
  ingot_error *error = ingot_trt_find_weights(network, layer, role, &name);
  return error ? raise_error(error) : from_text(name);
}

FUNCTION(trt_refit) {
  ingot_network *network = NULL;
  ingot_trt_engine *engine = NULL;
  if (!PyArg_ParseTuple(args, "O&O&", to_network, &network, to_trt_engine, &engine)) return NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL_EXCLUSIVELY(error = ingot_trt_refit(engine, network));
  return none_or_raise(error);
}

#define TRANSLATION(name, type)                                                                       \
  FUNCTION(name) {                                                                                    \
    int number = 0;                                                                                   \
    return PyArg_ParseTuple(args, "i", &number) ? PyLong_FromLong(ingot_##name((type)number)) : NULL; \
  }

TRANSLATION(trt_from_dtype, ingot_dtype)
TRANSLATION(trt_to_dtype, int)
TRANSLATION(trt_choose_layout, uint32_t)
TRANSLATION(trt_parser_code, ingot_code)

PyMethodDef trt_build_functions[] = {
    ENTRY(trt_check_range),
    ENTRY(trt_build),
    ENTRY(trt_deserialize),
    ENTRY(trt_create_timing_cache),
    ENTRY(trt_serialize),
    ENTRY(trt_describe),
    ENTRY(trt_find),
    ENTRY(trt_profile_range),
    ENTRY(trt_inspect),
    ENTRY(trt_refit_begin),
    ENTRY(trt_refit),
    ENTRY(trt_from_dtype),
    ENTRY(trt_to_dtype),
    ENTRY(trt_choose_layout),
    ENTRY(trt_parser_code),
    ENTRY(trt_find_weights),
    {0},
};
