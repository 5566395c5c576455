// Engine.run: lends each call a context of its own, so that threads share an engine, and binds its tensors.
//
// Everything here but the library's calls holds the GIL, which is what guards the pool.
#include "native.h"

#define MAX_IDLE_CONTEXTS 16

typedef struct lease {
  ingot_context *context;
  bool is_busy_on_stream;  // its last run was not waited for, so only that stream may use its scratch memory next
  void *stream;
} lease;

typedef struct runner {
  ingot_engine *engine;
  ingot_device *device;
  int input_count, tensor_count;
  bool is_plain;  // every input and output is a row-major tensor of numbers, which can be bound by address
  unsigned generation;
  lease idle[MAX_IDLE_CONTEXTS];
  int idle_count;
  PyObject *output_names;  // a tuple
  PyObject *retired;       // a list of contexts that left the pool, but whose memory a captured CUDA graph uses
} runner;

// One call of Engine.run.
typedef struct run {
  runner *runner;
  lease lease;
  PyObject *inputs;   // a list: host values, or (address, shape, owner) for tensors on the GPU
  PyObject *outputs;  // a list, filled in as outputs are made
  PyObject *empty;    // makes an output
  PyObject *keep;     // holds temporary memory
  void *stream;
  bool writes_in_place;  // `empty` gives memory on the engine's device
  void **uploads;        // for each input, the device copy of a host tensor; NULL until there is one
} run;

static void runner_destroy(runner *self) {
  for (int i = 0; i < self->idle_count; i++) ingot_context_destroy(self->idle[i].context);
  Py_XDECREF(self->output_names);
  Py_XDECREF(self->retired);
  PyMem_Free(self);
}

DEFINE_HANDLE(runner, runner, runner_destroy)
DEFINE_HANDLE(context, ingot_context, ingot_context_destroy)

// The caller keeps the engine alive for as long as it uses the runner.
FUNCTION(runner_create) {
  ingot_engine *engine = NULL;
  PyObject *output_names = NULL;
  if (!PyArg_ParseTuple(args, "O&O!", to_engine, &engine, &PyTuple_Type, &output_names)) return NULL;
  runner *self = PyMem_Malloc(sizeof(*self));
  if (!self) return PyErr_NoMemory();
  const ingot_engine_info *info = ingot_engine_describe(engine);
  *self = (runner){.engine = engine,
                   .device = ingot_engine_device(engine),
                   .input_count = info->input_count,
                   .tensor_count = info->tensor_count,
                   .is_plain = true,
                   .output_names = Py_NewRef(output_names),
                   .generation = fork_generation()};
  for (int i = 0; i < self->tensor_count; i++) {
    const ingot_tensor_info *tensor = ingot_engine_tensor(engine, i);
    self->is_plain &= tensor->kind == INGOT_TENSOR && !tensor->is_optional && tensor->dtype != INGOT_STRING &&
                      tensor->dtype != INGOT_NO_TYPE && tensor->layout == INGOT_CHW;
  }
  self->retired = PyList_New(0);
  return from_runner(self);
}

// A run on host values has a stream of its own, so it passes no `stream`.
static bool borrow_context(runner *self, void *const *stream, lease *out) {
  if (self->generation != fork_generation()) {
    if (!ingot_device_describe(self->device)->is_host) {
      raise_forked_gpu();
      return false;
    }
    self->idle_count = 0;  // their worker threads stayed in the parent
    self->generation = fork_generation();
  }
  for (int i = self->idle_count - 1; i >= 0; i--) {
    if (self->idle[i].is_busy_on_stream && (!stream || self->idle[i].stream != *stream)) continue;
    *out = self->idle[i];
    self->idle_count--;
    memmove(&self->idle[i], &self->idle[i + 1], (size_t)(self->idle_count - i) * sizeof(lease));
    return true;
  }
  *out = (lease){0};
  if (!succeeded(ingot_context_create(self->engine, &out->context))) return false;
  ingot_context_set_poll(out->context, check_signals, NULL);
  return true;
}

static void return_context(runner *self, lease used) {
  if (self->idle_count == MAX_IDLE_CONTEXTS) {
    ingot_context *oldest = self->idle[0].context;
    if (!ingot_context_was_captured(oldest)) {
      ingot_context_destroy(oldest);
    } else if (!PyErr_Occurred()) {
      append_new(self->retired, from_context(oldest));
    }
    memmove(&self->idle[0], &self->idle[1], (size_t)--self->idle_count * sizeof(lease));
  }
  self->idle[self->idle_count++] = used;
}

static bool run_on_values(run *call) {
  const runner *self = call->runner;
  ingot_value *inputs = PyMem_Calloc((size_t)self->input_count + 1, sizeof(*inputs));
  bool ok = inputs || PyErr_NoMemory();
  for (int i = 0; ok && i < self->input_count; i++) {
    ok = read_host_value(PyList_GetItem(call->inputs, i), ingot_engine_tensor(self->engine, i), call->keep, &inputs[i]);
  }
  const ingot_value *outputs = NULL;
  if (ok) {
    ingot_error *error = NULL;
    WITHOUT_GIL(error = ingot_context_run(call->lease.context, inputs, &outputs));
    ok = succeeded(error);
  }
  for (int i = 0; ok && i < self->tensor_count - self->input_count; i++) {
    PyObject *output = write_host_value(&outputs[i], call->empty);
    ok = output && PyList_SetItem(call->outputs, i, output) == 0;
  }
  PyMem_Free(inputs);
  return ok;
}

static bool upload(run *call, int index, void **address, size_t bytes) {
  ingot_device *device = call->runner->device;
  if (!call->uploads) call->uploads = (void **)PyMem_Calloc((size_t)call->runner->input_count, sizeof(void *));
  if (!call->uploads) return PyErr_NoMemory() != NULL;
  const void *source = *address;
  if (!succeeded(ingot_allocate(device, INGOT_DEVICE_MEMORY, bytes, &call->uploads[index]))) return false;
  *address = call->uploads[index];
  return succeeded(ingot_copy(device, INGOT_TO_DEVICE, *address, source, bytes, call->stream));
}

static bool read_place(PyObject *place, void **out_address, ingot_shape *out_shape) {
  PyObject *shape = PyTuple_GetItem(place, 1);
  return shape && to_shape(shape, out_shape) && to_address(PyTuple_GetItem(place, 0), (void *)out_address);
}

static bool bind_input(run *call, int index) {
  const ingot_tensor_info *tensor = ingot_engine_tensor(call->runner->engine, index);
  PyObject *input = PyList_GetItem(call->inputs, index);
  const bool is_on_host = !PyTuple_Check(input);
  ingot_value value;
  void *address = NULL;
  if (is_on_host ? !read_host_value(input, tensor, call->keep, &value) : !read_place(input, &address, &value.shape)) {
    return false;
  }
  if (is_on_host) address = (void *)value.data;
  if (!succeeded(ingot_context_set_shape(call->lease.context, index, &value.shape))) return false;
  const size_t bytes = ingot_tensor_bytes(tensor, &value.shape);
  const bool needs_upload =
      is_on_host && bytes && !tensor->is_shape_tensor && !ingot_device_describe(call->runner->device)->is_host;
  if (needs_upload && !upload(call, index, &address, bytes)) return false;
  return succeeded(ingot_context_set_address(call->lease.context, index, address, bytes));
}

static bool make_output(run *call, int index, const ingot_shape *shape, void **out_address) {
  PyObject *output =
      new_tensor(call->empty, shape, ingot_engine_tensor(call->runner->engine, index)->dtype, out_address);
  return output && PyList_SetItem(call->outputs, index - call->runner->input_count, output) == 0;
}

// An output whose shape depends on data stays in the context's memory, and is fetched after the run.
static bool bind_output(run *call, int index) {
  ingot_shape shape;
  if (!succeeded(ingot_context_shape(call->lease.context, index, &shape))) return false;
  void *address = NULL;
  const size_t bytes = ingot_tensor_bytes(ingot_engine_tensor(call->runner->engine, index), &shape);
  if (call->writes_in_place && bytes != SIZE_MAX && !make_output(call, index, &shape, &address)) return false;
  return succeeded(ingot_context_set_address(call->lease.context, index, address, address ? bytes : 0));
}

static bool fetch_output(run *call, int index) {
  ingot_shape shape;
  void *address = NULL;
  if (!succeeded(ingot_context_shape(call->lease.context, index, &shape))) return false;
  if (!make_output(call, index, &shape, &address)) return false;
  const size_t bytes = ingot_tensor_bytes(ingot_engine_tensor(call->runner->engine, index), &shape);
  if (!bytes) return true;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_copy(call->runner->device, call->writes_in_place ? INGOT_ON_DEVICE : INGOT_TO_HOST, address,
                                 ingot_context_address(call->lease.context, index), bytes, call->stream));
  return succeeded(error);
}

static bool run_in_place(run *call) {
  const runner *self = call->runner;
  ingot_context *context = call->lease.context;
  for (int i = 0; i < self->tensor_count; i++) {
    if (!(i < self->input_count ? bind_input : bind_output)(call, i)) return false;
  }
  const bool is_host = ingot_device_describe(self->device)->is_host;
  call->lease.is_busy_on_stream = !is_host;
  call->lease.stream = call->stream;
  ingot_error *error = NULL;
  WITHOUT_GIL(error = ingot_context_enqueue(context, call->stream));
  if (!succeeded(error)) return false;
  for (int i = self->input_count; i < self->tensor_count; i++) {
    if (PyList_GetItem(call->outputs, i - self->input_count) == Py_None && !fetch_output(call, i)) return false;
  }
  if (is_host) return succeeded(ingot_context_wait(context, call->stream));
  if (call->writes_in_place && !call->uploads) return true;
  WITHOUT_GIL(error = ingot_context_wait(context, call->stream));
  call->lease.is_busy_on_stream = false;
  return succeeded(error);
}

static PyObject *name_outputs(const run *call) {
  PyObject *named = PyDict_New();
  for (Py_ssize_t i = 0; named && i < PyList_Size(call->outputs); i++) {
    PyObject *name = PyTuple_GetItem(call->runner->output_names, i);
    if (!name || PyDict_SetItem(named, name, PyList_GetItem(call->outputs, i))) Py_CLEAR(named);
  }
  return named;
}

// runner_run(runner, inputs, empty, profile, stream, has_gpu_inputs, has_gpu_outputs) gives the outputs by name.
FUNCTION(runner_run) {
  run call = {0};
  int profile = 0;
  int has_gpu_inputs = 0;
  int has_gpu_outputs = 0;
  if (!PyArg_ParseTuple(args, "O&O!OiO&pp", to_runner, &call.runner, &PyList_Type, &call.inputs, &call.empty, &profile,
                        to_address, &call.stream, &has_gpu_inputs, &has_gpu_outputs)) {
    return NULL;
  }
  runner *self = call.runner;
  if (PyList_Size(call.inputs) != self->input_count) return PyErr_Format(PyExc_ValueError, "wrong number of inputs");
  const bool is_host = ingot_device_describe(self->device)->is_host;
  const bool binds_addresses = self->is_plain && (is_host || has_gpu_inputs);
  if (!borrow_context(self, binds_addresses ? &call.stream : NULL, &call.lease)) return NULL;
  call.writes_in_place = is_host || has_gpu_outputs;
  call.keep = PyList_New(0);
  call.outputs = call.keep ? PyList_New(self->tensor_count - self->input_count) : NULL;
  bool ok = call.outputs && succeeded(ingot_context_set_profile(call.lease.context, profile));
  for (int i = 0; ok && i < self->tensor_count - self->input_count; i++) {
    PyList_SetItem(call.outputs, i, Py_NewRef(Py_None));
  }
  ok = ok && (binds_addresses ? run_in_place : run_on_values)(&call);
  for (int i = 0; call.uploads && i < self->input_count; i++) {
    if (call.uploads[i]) ingot_release(self->device, INGOT_DEVICE_MEMORY, call.uploads[i]);
  }
  PyMem_Free((void *)call.uploads);
  return_context(self, call.lease);
  Py_XDECREF(call.keep);
  PyObject *named = ok && !PyErr_Occurred() ? name_outputs(&call) : NULL;
  Py_XDECREF(call.outputs);
  return named;
}

PyMethodDef runner_functions[] = {ENTRY(runner_create), ENTRY(runner_run), {0}};
