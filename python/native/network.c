// ingot_network.h, call for call.
#include "native.h"

static PyObject *from_ids(const int *ids, int count) {
  PyObject *list = PyList_New(0);
  for (int i = 0; list && i < count; i++) {
    if (append_new(list, PyLong_FromLong(ids[i]))) Py_CLEAR(list);
  }
  return list;
}

static PyObject *id_or_raise(ingot_error *error, const int *id) {
  return error ? raise_error(error) : PyLong_FromLong(*id);
}

FUNCTION(network_create) {
  (void)args;
  ingot_network *network = NULL;
  ingot_error *error = ingot_network_create(&network);
  return error ? raise_error(error) : from_network(network);
}

FUNCTION(network_import) {
  ingot_network *network = NULL;
  ingot_model *model = NULL;
  int only_weights = 0;
  if (!PyArg_ParseTuple(args, "O&O&p", to_network, &network, to_model, &model, &only_weights)) return NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL_EXCLUSIVELY(error = (only_weights ? ingot_trt_refit_from_model : ingot_network_import)(network, model));
  return none_or_raise(error);
}

FUNCTION(network_supports) {
  const char *op_type = NULL;
  return PyArg_ParseTuple(args, "s", &op_type) ? PyBool_FromLong(ingot_network_supports(op_type)) : NULL;
}

FUNCTION(network_add_input) {
  ingot_network *network = NULL;
  const char *name = NULL;
  int dtype = 0;
  ingot_shape shape;
  if (!PyArg_ParseTuple(args, "O&siO&", to_network, &network, &name, &dtype, to_shape, &shape)) return NULL;
  int tensor = 0;
  return id_or_raise(ingot_network_add_input(network, name, (ingot_dtype)dtype, &shape, &tensor), &tensor);
}

FUNCTION(network_add_layer) {
  ingot_network *network = NULL;
  int type = 0;
  PyObject *list = NULL;
  if (!PyArg_ParseTuple(args, "O&iO!", to_network, &network, &type, &PyList_Type, &list)) return NULL;
  const int count = (int)PyList_Size(list);
  int *inputs = PyMem_Calloc((size_t)count + 1, sizeof(int));
  bool ok = inputs || PyErr_NoMemory();
  for (int i = 0; ok && i < count; i++) ok = PyArg_Parse(PyList_GetItem(list, i), "i", &inputs[i]);
  int layer = 0;
  PyObject *result = ok ? id_or_raise(ingot_network_add_layer(network, type, inputs, count, &layer), &layer) : NULL;
  PyMem_Free(inputs);
  return result;
}

FUNCTION(network_mark_output) {
  ingot_network *network = NULL;
  int tensor = 0;
  int is_output = 0;
  if (!PyArg_ParseTuple(args, "O&ip", to_network, &network, &tensor, &is_output)) return NULL;
  return none_or_raise(ingot_network_mark_output(network, tensor, is_output));
}

FUNCTION(network_describe) {
  ingot_network *network = NULL;
  if (!PyArg_ParseTuple(args, "O&", to_network, &network)) return NULL;
  const ingot_network_info info = ingot_network_describe(network);
  return Py_BuildValue("iii", info.layer_count, info.input_count, info.output_count);
}

// Gives the network's input or output tensor at an index, or -1.
FUNCTION(network_port) {
  ingot_network *network = NULL;
  int is_output = 0;
  int index = 0;
  if (!PyArg_ParseTuple(args, "O&pi", to_network, &network, &is_output, &index)) return NULL;
  const ingot_network_info info = ingot_network_describe(network);
  const bool exists = index >= 0 && index < (is_output ? info.output_count : info.input_count);
  return PyLong_FromLong(exists ? (is_output ? info.outputs : info.inputs)[index] : -1);
}

FUNCTION(network_tensor) {
  ingot_network *network = NULL;
  int tensor = 0;
  if (!PyArg_ParseTuple(args, "O&i", to_network, &network, &tensor)) return NULL;
  const ingot_tensor_settings *settings = ingot_network_tensor(network, tensor);
  if (!settings) return PyErr_Format(PyExc_IndexError, "the network has no tensor %d", tensor);
  return Py_BuildValue("Niif", from_text(settings->name), (int)settings->io_dtype, (int)settings->layout,
                       (double)settings->range);
}

FUNCTION(network_set_tensor) {
  ingot_network *network = NULL;
  int tensor = 0;
  int dtype = 0;
  int layout = 0;
  ingot_tensor_settings settings = {0};
  if (!PyArg_ParseTuple(args, "O&i(siif)", to_network, &network, &tensor, &settings.name, &dtype, &layout,
                        &settings.range)) {
    return NULL;
  }
  settings.io_dtype = (ingot_dtype)dtype;
  settings.layout = (ingot_layout)layout;
  return none_or_raise(ingot_network_set_tensor(network, tensor, &settings));
}

FUNCTION(network_set_input_shape) {
  ingot_network *network = NULL;
  int tensor = 0;
  ingot_shape shape;
  if (!PyArg_ParseTuple(args, "O&iO&", to_network, &network, &tensor, to_shape, &shape)) return NULL;
  return none_or_raise(ingot_network_set_input_shape(network, tensor, &shape));
}

// The description has the type that TensorRT would show.
FUNCTION(network_infer) {
  ingot_network *network = NULL;
  int tensor = 0;
  int int32_io = 0;
  if (!PyArg_ParseTuple(args, "O&ip", to_network, &network, &tensor, &int32_io)) return NULL;
  ingot_tensor_info info;
  ingot_error *error = ingot_network_infer(network, tensor, &info);
  if (!error) error = ingot_trt_tensor_dtype(network, tensor, int32_io, &info.dtype);
  return error ? raise_error(error) : from_tensor_info(&info);
}

FUNCTION(network_layer) {
  ingot_network *network = NULL;
  int layer = 0;
  if (!PyArg_ParseTuple(args, "O&i", to_network, &network, &layer)) return NULL;
  const ingot_layer_info *info = ingot_network_layer(network, layer);
  if (!info) return PyErr_Format(PyExc_IndexError, "the network has no layer %d", layer);
  return Py_BuildValue("(Nii)iNN", from_text(info->settings.name), (int)info->settings.precision,
                       (int)info->settings.output_dtype, (int)info->type, from_ids(info->inputs, info->input_count),
                       from_ids(info->outputs, info->output_count));
}

FUNCTION(network_set_layer) {
  ingot_network *network = NULL;
  int layer = 0;
  const char *name = NULL;
  int precision = 0;
  int output_dtype = 0;
  if (!PyArg_ParseTuple(args, "O&i(sii)", to_network, &network, &layer, &name, &precision, &output_dtype)) return NULL;
  const ingot_layer_settings settings = {name, (ingot_dtype)precision, (ingot_dtype)output_dtype};
  return none_or_raise(ingot_network_set_layer(network, layer, &settings));
}

FUNCTION(network_set_input) {
  ingot_network *network = NULL;
  int layer = 0;
  int index = 0;
  int tensor = 0;
  if (!PyArg_ParseTuple(args, "O&iii", to_network, &network, &layer, &index, &tensor)) return NULL;
  return none_or_raise(ingot_network_set_input(network, layer, index, tensor));
}

// Sets a layer's parameter or, for layer -1, the weights of that name.
FUNCTION(network_set_value) {
  ingot_network *network = NULL;
  int layer = 0;
  const char *name = NULL;
  PyObject *array = NULL;
  int dtype = 0;
  ingot_value value;
  if (!PyArg_ParseTuple(args, "O&isOi", to_network, &network, &layer, &name, &array, &dtype) ||
      !read_numbers(array, (ingot_dtype)dtype, name, &value)) {
    return NULL;
  }
  return none_or_raise(layer < 0 ? ingot_network_set_weights(network, name, &value)
                                 : ingot_network_set_parameter(network, layer, name, &value));
}

FUNCTION(network_parameter) {
  ingot_network *network = NULL;
  int layer = 0;
  const char *name = NULL;
  PyObject *empty = NULL;
  if (!PyArg_ParseTuple(args, "O&isO", to_network, &network, &layer, &name, &empty)) return NULL;
  ingot_value value;
  ingot_error *error = ingot_network_parameter(network, layer, name, &value);
  return error ? raise_error(error) : write_host_value(&value, empty);
}

FUNCTION(network_list_weights) {
  ingot_network *network = NULL;
  if (!PyArg_ParseTuple(args, "O&", to_network, &network)) return NULL;
  PyObject *list = PyList_New(0);
  const ingot_weights_info *info = NULL;
  for (int i = 0; list && (info = ingot_network_weights(network, i)); i++) {
    if (append_new(list, Py_BuildValue("NNi", from_text(info->name), from_text(info->layer), info->role)))
      Py_CLEAR(list);
  }
  return list;
}

FUNCTION(network_weights) {
  ingot_network *network = NULL;
  int index = 0;
  PyObject *empty = NULL;
  if (!PyArg_ParseTuple(args, "O&iO", to_network, &network, &index, &empty)) return NULL;
  const ingot_weights_info *info = ingot_network_weights(network, index);
  return info ? write_host_value(&info->value, empty) : PyErr_Format(PyExc_IndexError, "no weights %d", index);
}

PyMethodDef network_functions[] = {
    ENTRY(network_create),    ENTRY(network_import),       ENTRY(network_supports),        ENTRY(network_add_input),
    ENTRY(network_add_layer), ENTRY(network_mark_output),  ENTRY(network_describe),        ENTRY(network_port),
    ENTRY(network_tensor),    ENTRY(network_set_tensor),   ENTRY(network_set_input_shape), ENTRY(network_infer),
    ENTRY(network_layer),     ENTRY(network_set_layer),    ENTRY(network_set_input),       ENTRY(network_set_value),
    ENTRY(network_parameter), ENTRY(network_list_weights), ENTRY(network_weights),         {0},
};
