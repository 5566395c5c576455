// ingot_precision.h: calibration, and keeping the error within a bound.
#include "native.h"

DEFINE_HANDLE(calibrator, ingot_calibrator, ingot_calibrator_destroy)

// `list` holds the model's inputs for one sample after another. The result lives as long as `keep`.
static ingot_value *read_samples(ingot_model *model, PyObject *list, PyObject *keep, size_t *out_count) {
  const Py_ssize_t count = PyList_Size(list);
  const int input_count = ingot_model_input_count(model);
  *out_count = input_count ? (size_t)count / (size_t)input_count : 0;
  ingot_value *values = allocate_kept(keep, (size_t)count + (size_t)input_count, sizeof(*values));
  for (Py_ssize_t i = 0; values && input_count && i < count; i++) {
    const ingot_tensor_info *tensor = ingot_model_tensor(model, (int)(i % input_count));
    if (!read_host_value(PyList_GetItem(list, i), tensor, keep, &values[i])) return NULL;
  }
  return values;
}

FUNCTION(calibrator_create) {
  ingot_model *model = NULL;
  if (!PyArg_ParseTuple(args, "O&", to_model, &model)) return NULL;
  ingot_calibrator *calibrator = NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_calibrator_create(model, NULL, &calibrator));
  return error ? raise_error(error) : from_calibrator(calibrator);
}

FUNCTION(calibrator_add) {
  ingot_calibrator *calibrator = NULL;
  ingot_model *model = NULL;
  PyObject *list = NULL;
  if (!PyArg_ParseTuple(args, "O&O&O!", to_calibrator, &calibrator, to_model, &model, &PyList_Type, &list)) return NULL;
  PyObject *keep = PyList_New(0);
  size_t count = 0;
  const ingot_value *values = keep ? read_samples(model, list, keep, &count) : NULL;
  ingot_error *error = NULL;
  if (values) WITHOUT_GIL(error = ingot_calibrator_add(calibrator, values));
  Py_XDECREF(keep);
  return none_or_raise(error);
}

FUNCTION(calibrator_write) {
  ingot_calibrator *calibrator = NULL;
  int method = 0;
  double percentile = 0;
  if (!PyArg_ParseTuple(args, "O&id", to_calibrator, &calibrator, &method, &percentile)) return NULL;
  char *cache = NULL;
  size_t size = 0;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_calibrator_write(calibrator, (ingot_calibration)method, percentile, &cache, &size));
  return error ? raise_error(error) : from_serialized(cache, size);
}

FUNCTION(options_read_calibration) {
  ingot_options *options = NULL;
  ingot_model *model = NULL;
  Py_buffer cache;
  if (!PyArg_ParseTuple(args, "O&O&y*", to_options, &options, to_model, &model, &cache)) return NULL;
  ingot_error *error = ingot_options_read_calibration(options, model, cache.buf, (size_t)cache.len);
  PyBuffer_Release(&cache);
  return none_or_raise(error);
}

FUNCTION(options_limit_error) {
  ingot_options *options = NULL;
  ingot_device *device = NULL;
  ingot_model *model = NULL;
  PyObject *observer = NULL;
  PyObject *list = NULL;
  double max_error = 0;
  if (!PyArg_ParseTuple(args, "O&O&O&OO!d", to_options, &options, to_device, &device, to_model, &model, &observer,
                        &PyList_Type, &list, &max_error)) {
    return NULL;
  }
  const ingot_callbacks callbacks = observer_callbacks(observer);
  ingot_options_set_callbacks(options, &callbacks);
  PyObject *keep = PyList_New(0);
  size_t count = 0;
  const ingot_value *values = keep ? read_samples(model, list, keep, &count) : NULL;
  char *choice = NULL;
  ingot_error *error = NULL;
  if (values) WITHOUT_GIL(error = ingot_options_limit_error(options, device, model, values, count, max_error, &choice));
  Py_XDECREF(keep);
  PyObject *result = succeeded(error) ? from_text(choice) : NULL;
  ingot_bytes_free(choice);
  return result;
}

PyMethodDef precision_functions[] = {
    ENTRY(calibrator_create),        ENTRY(calibrator_add),      ENTRY(calibrator_write),
    ENTRY(options_read_calibration), ENTRY(options_limit_error), {0},
};
