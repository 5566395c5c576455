// Building, loading, saving and describing engines.
#include "native.h"
// Python.h comes first, since it chooses the features of the system's headers.
#include <sys/mman.h>

PyObject *from_tensor_info(const ingot_tensor_info *tensor) {
  PyObject *dim_names = PyList_New(0);
  for (int axis = 0; dim_names && axis < tensor->shape.rank; axis++) {
    if (append_new(dim_names, from_text(tensor->dim_names[axis]))) Py_CLEAR(dim_names);
  }
  return Py_BuildValue("NiNNNNNi", from_text(tensor->name), (int)tensor->dtype, from_shape(&tensor->shape), dim_names,
                       PyBool_FromLong(tensor->kind == INGOT_SEQUENCE), PyBool_FromLong(tensor->is_optional),
                       PyBool_FromLong(tensor->is_shape_tensor), (int)tensor->layout);
}

PyObject *from_step(const ingot_step *step) {
  return Py_BuildValue("NNNNNddd", from_text(step->name), from_text(step->kind), from_text(step->kernel),
                       from_text(step->inputs), from_text(step->outputs), step->flops, step->bytes, (double)step->ms);
}

// What each way of making an engine takes first. `source` is what it makes the engine from.
typedef struct engine_request {
  ingot_device *device;
  ingot_options *options;
  PyObject *source;
  ingot_engine *engine;
} engine_request;

static bool begin_request(PyObject *args, engine_request *request) {
  PyObject *observer = NULL;
  if (!PyArg_ParseTuple(args, "O&O&OO", to_device, &request->device, to_options, &request->options, &observer,
                        &request->source)) {
    return false;
  }
  const ingot_callbacks callbacks = observer_callbacks(observer);
  ingot_options_set_callbacks(request->options, &callbacks);
  return !PyErr_Occurred();
}

FUNCTION(engine_build) {
  engine_request request = {0};
  ingot_model *model = NULL;
  if (!begin_request(args, &request) || !to_model(request.source, (void *)&model)) return NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_build(request.device, model, request.options, &request.engine));
  return error ? raise_error(error) : from_engine(request.engine);
}

FUNCTION(engine_load) {
  engine_request request = {0};
  const char *path = NULL;
  if (!begin_request(args, &request) || !PyArg_Parse(request.source, "y", &path)) return NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_engine_load(request.device, path, request.options, &request.engine));
  return error ? raise_error(error) : from_engine(request.engine);
}

FUNCTION(engine_deserialize) {
  engine_request request = {0};
  Py_buffer bytes;
  if (!begin_request(args, &request) || !PyArg_Parse(request.source, "y*", &bytes)) return NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL(
      error = ingot_engine_deserialize(request.device, bytes.buf, (size_t)bytes.len, request.options, &request.engine));
  PyBuffer_Release(&bytes);
  return error ? raise_error(error) : from_engine(request.engine);
}

FUNCTION(engine_save) {
  ingot_engine *engine = NULL;
  const char *path = NULL;
  if (!PyArg_ParseTuple(args, "O&y", to_engine, &engine, &path)) return NULL;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_engine_save(engine, path));
  return none_or_raise(error);
}

// Filling a large block of fresh memory is otherwise mostly page faults.
static void prefer_huge_pages(char *block, size_t size) {
  const size_t huge_page = (size_t)2 << 20;
  const size_t lead = -(uintptr_t)block % huge_page;
  if (size >= lead + huge_page) madvise(block + lead, (size - lead) / huge_page * huge_page, MADV_HUGEPAGE);
}

static PyObject *new_buffer(PyObject *target, size_t size, char **out_data) {
  if (target && PyByteArray_Resize(target, (Py_ssize_t)size)) return NULL;
  PyObject *buffer = target ? Py_NewRef(target) : PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
  if (!buffer) return NULL;
  *out_data = target ? PyByteArray_AsString(buffer) : PyBytes_AsString(buffer);
  prefer_huge_pages(*out_data, size);
  return buffer;
}

// The first turn only asks for the size, which another thread may change before the second.
PyObject *serialize_in_place(serializer *write, void *engine, PyObject *target) {
  PyObject *buffer = NULL;
  char *data = NULL;
  for (size_t capacity = 0, size = 0;; capacity = size) {
    ingot_error *error = NULL;
    WITHOUT_GIL(error = write(engine, data, capacity, &size));
    if (!error && size == capacity) return buffer;
    Py_XDECREF(buffer);
    buffer = error ? raise_error(error) : new_buffer(target, size, &data);
    if (!buffer) return NULL;
  }
}

static ingot_error *write_engine(void *engine, void *buffer, size_t capacity, size_t *out_size) {
  return ingot_engine_serialize_into(engine, buffer, capacity, out_size);
}

FUNCTION(engine_serialize) {
  ingot_engine *engine = NULL;
  return PyArg_ParseTuple(args, "O&", to_engine, &engine) ? serialize_in_place(write_engine, engine, NULL) : NULL;
}

FUNCTION(engine_describe) {
  ingot_engine *engine = NULL;
  if (!PyArg_ParseTuple(args, "O&", to_engine, &engine)) return NULL;
  const ingot_engine_info *info = ingot_engine_describe(engine);
  PyObject *tensors = PyList_New(0);
  for (int i = 0; tensors && i < info->tensor_count; i++) {
    if (append_new(tensors, from_tensor_info(ingot_engine_tensor(engine, i)))) Py_CLEAR(tensors);
  }
  return Py_BuildValue("NNNNiiiK", from_text(info->name), from_text(info->built_by), PyBool_FromLong(info->was_rebuilt),
                       tensors, info->input_count, info->profile_count, info->step_count,
                       (unsigned long long)info->scratch_bytes);
}

FUNCTION(engine_steps) {
  ingot_engine *engine = NULL;
  if (!PyArg_ParseTuple(args, "O&", to_engine, &engine)) return NULL;
  PyObject *steps = PyList_New(0);
  for (int i = 0; steps && ingot_engine_step(engine, i); i++) {
    if (append_new(steps, from_step(ingot_engine_step(engine, i)))) Py_CLEAR(steps);
  }
  return steps;
}

FUNCTION(engine_range) {
  ingot_engine *engine = NULL;
  int profile = 0;
  int index = 0;
  if (!PyArg_ParseTuple(args, "O&ii", to_engine, &engine, &profile, &index)) return NULL;
  ingot_range range;
  ingot_error *error = ingot_engine_range(engine, profile, index, &range);
  if (error) return raise_error(error);
  return Py_BuildValue("NNN", from_shape(&range.min), from_shape(&range.opt), from_shape(&range.max));
}

PyMethodDef engine_functions[] = {
    ENTRY(engine_build), ENTRY(engine_load),      ENTRY(engine_deserialize),
    ENTRY(engine_save),  ENTRY(engine_serialize), ENTRY(engine_describe),
    ENTRY(engine_steps), ENTRY(engine_range),     {0},
};
