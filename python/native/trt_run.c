// ingot_trt.h's execution contexts.
#include "native.h"

typedef struct trt_context {
  ingot_trt_context *context;
  unsigned generation;
} trt_context;

static void trt_context_destroy(trt_context *self) {
  ingot_trt_context_destroy(self->context);
  PyMem_Free(self);
}

DEFINE_HANDLE(trt_context, trt_context, trt_context_destroy)

static int to_context(PyObject *object, void *out) {
  trt_context *self = NULL;
  if (!to_trt_context(object, (void *)&self)) return 0;
  if (self->generation != fork_generation() && !succeeded(ingot_trt_after_fork(self->context))) return 0;
  self->generation = fork_generation();
  *(ingot_trt_context **)out = self->context;
  return 1;
}

FUNCTION(context_create) {
  ingot_trt_engine *engine = NULL;
  if (!PyArg_ParseTuple(args, "O&", to_trt_engine, &engine)) return NULL;
  trt_context *self = PyMem_Malloc(sizeof(*self));
  if (!self) return PyErr_NoMemory();
  self->generation = fork_generation();
  if (succeeded(ingot_trt_context_create(engine, &self->context))) return from_trt_context(self);
  PyMem_Free(self);
  return NULL;
}

FUNCTION(context_set_profile) {
  ingot_trt_context *context = NULL;
  int profile = 0;
  if (!PyArg_ParseTuple(args, "O&i", to_context, &context, &profile)) return NULL;
  return none_or_raise(ingot_trt_set_profile(context, profile));
}

FUNCTION(context_set_shape) {
  ingot_trt_context *context = NULL;
  int binding = 0;
  ingot_shape shape;
  int of_values = 0;
  if (!PyArg_ParseTuple(args, "O&iO&p", to_context, &context, &binding, to_shape, &shape, &of_values)) return NULL;
  return none_or_raise((of_values ? ingot_trt_set_values : ingot_trt_set_shape)(context, binding, &shape));
}

FUNCTION(context_set_address) {
  ingot_trt_context *context = NULL;
  int binding = 0;
  void *address = NULL;
  if (!PyArg_ParseTuple(args, "O&iO&", to_context, &context, &binding, to_address, &address)) return NULL;
  return none_or_raise(ingot_trt_set_address(context, binding, address));
}

static void *reallocate(void *allocator, const char *name, void *current, uint64_t bytes, uint64_t alignment,
                        void *stream) {
  void *memory = NULL;
  call_back(allocator, "reallocate", to_address, (void *)&memory, "(O&O&KKO&)", build_text, name, PyLong_FromVoidPtr,
            current, (unsigned long long)bytes, (unsigned long long)alignment, PyLong_FromVoidPtr, stream);
  return memory;
}

static void notify_shape(void *allocator, const char *name, const ingot_shape *shape) {
  call_back(allocator, "notify_shape", NULL, NULL, "(O&O&)", build_text, name, build_shape, shape);
}

// The caller keeps the allocator alive.
FUNCTION(context_set_allocator) {
  ingot_trt_context *context = NULL;
  int binding = 0;
  ingot_trt_output_allocator allocator = {reallocate, notify_shape};
  if (!PyArg_ParseTuple(args, "O&iO", to_context, &context, &binding, &allocator.user)) return NULL;
  return none_or_raise(ingot_trt_set_allocator(context, binding, allocator.user == Py_None ? NULL : &allocator));
}

FUNCTION(context_set_scratch) {
  ingot_trt_context *context = NULL;
  void *memory = NULL;
  unsigned long long bytes = 0;
  if (!PyArg_ParseTuple(args, "O&O&K", to_context, &context, to_address, &memory, &bytes)) return NULL;
  return none_or_raise(ingot_trt_set_scratch(context, memory, bytes));
}

// Gives whether the input is specified, and the tensor's address.
FUNCTION(context_state) {
  ingot_trt_context *context = NULL;
  int binding = 0;
  if (!PyArg_ParseTuple(args, "O&i", to_context, &context, &binding)) return NULL;
  return Py_BuildValue("NN", PyBool_FromLong(ingot_trt_is_specified(context, binding)),
                       PyLong_FromVoidPtr(ingot_trt_address(context, binding)));
}

FUNCTION(context_shape) {
  ingot_trt_context *context = NULL;
  int binding = 0;
  int as_strides = 0;
  if (!PyArg_ParseTuple(args, "O&ip", to_context, &context, &binding, &as_strides)) return NULL;
  ingot_shape shape;
  ingot_error *error = (as_strides ? ingot_trt_strides : ingot_trt_shape)(context, binding, &shape);
  return error ? raise_error(error) : from_shape(&shape);
}

FUNCTION(context_max_bytes) {
  ingot_trt_context *context = NULL;
  int binding = 0;
  if (!PyArg_ParseTuple(args, "O&i", to_context, &context, &binding)) return NULL;
  int64_t bytes = 0;
  ingot_error *error = ingot_trt_max_bytes(context, binding, &bytes);
  return error ? raise_error(error) : PyLong_FromLongLong(bytes);
}

static void report_time(void *profiler, const char *name, float ms) {
  call_back(profiler, "report_time", NULL, NULL, "(O&d)", build_text, name, (double)ms);
}

static void **read_bindings(PyObject *sequence, int *out_count) {
  const Py_ssize_t count = PySequence_Size(sequence);
  if (count < 0) return NULL;
  void **addresses = (void **)PyMem_Calloc((size_t)count + 1, sizeof(void *));
  bool ok = addresses || PyErr_NoMemory();
  for (Py_ssize_t i = 0; ok && i < count; i++) {
    PyObject *item = PySequence_GetItem(sequence, i);
    ok = item && to_address(item, (void *)&addresses[i]);
    Py_XDECREF(item);
  }
  if (!ok) PyMem_Free((void *)addresses);
  *out_count = (int)count;
  return ok ? addresses : NULL;
}

// context_execute(context, stream, bindings or None, waits, event, profiler or None)
FUNCTION(context_execute) {
  ingot_trt_context *context = NULL;
  PyObject *bindings = NULL;
  ingot_trt_run run = {.keep_going = check_signals};
  if (!PyArg_ParseTuple(args, "O&O&OO&O&O", to_context, &context, to_address, &run.stream, &bindings, to_bool,
                        &run.waits, to_address, &run.input_consumed, &run.user)) {
    return NULL;
  }
  if (run.user != Py_None) run.report_time = report_time;
  void **addresses = bindings == Py_None ? NULL : read_bindings(bindings, &run.binding_count);
  if (PyErr_Occurred()) return NULL;
  run.bindings = addresses;
  ingot_error *error = NULL;
  WITHOUT_GIL_EXCLUSIVELY(error = ingot_trt_execute(context, &run));
  PyMem_Free((void *)addresses);
  return none_or_raise(error);
}

PyMethodDef trt_run_functions[] = {
    ENTRY(context_create),
    ENTRY(context_set_profile),
    ENTRY(context_set_shape),
    ENTRY(context_set_address),
    ENTRY(context_set_allocator),
    ENTRY(context_set_scratch),
    ENTRY(context_state),
    ENTRY(context_shape),
    ENTRY(context_max_bytes),
    ENTRY(context_execute),
    {0},
};
