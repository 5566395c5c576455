// What the files of ingotrt._native share. The module turns Python values into the C API's and back, and no more.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <ingot_plugin.h>
#include <ingot_precision.h>
#include <ingot_trt.h>
#include <string.h>

// Takes ownership of `pointer`, also when it fails or an exception is already set.
PyObject *wrap_handle(void *pointer, const char *kind, void (*destroy)(void *));

// NULL, with an exception, if the handle is of another kind, or is lent to a call that has released the GIL.
void *open_handle(PyObject *handle, const char *kind);
void set_lent(PyObject *handle, bool is_lent);

// Objects of the C API travel as capsules, named after their type so that a mix-up is an exception. For each, this
// defines from_NAME, which owns the object, and the converter to_NAME.
#define DEFINE_HANDLE(name, type, destructor)                                                                \
  static inline void destroy_##name(void *pointer) { destructor(pointer); }                                  \
  static inline PyObject *from_##name(void *pointer) { return wrap_handle(pointer, #type, destroy_##name); } \
  static inline int to_##name(PyObject *object, void *out) {                                                 \
    return (*(void **)out = open_handle(object, #type)) != NULL;                                             \
  }

DEFINE_HANDLE(device, ingot_device, ingot_device_close)
DEFINE_HANDLE(model, ingot_model, ingot_model_destroy)
DEFINE_HANDLE(options, ingot_options, ingot_options_destroy)
DEFINE_HANDLE(cache, ingot_timing_cache, ingot_timing_cache_destroy)
DEFINE_HANDLE(engine, ingot_engine, ingot_engine_destroy)
DEFINE_HANDLE(network, ingot_network, ingot_network_destroy)
DEFINE_HANDLE(trt_engine, ingot_trt_engine, ingot_trt_engine_destroy)

// Runs a statement with the GIL released.
#define WITHOUT_GIL(statement)                      \
  do {                                              \
    PyThreadState *suspended = PyEval_SaveThread(); \
    statement;                                      \
    PyEval_RestoreThread(suspended);                \
  } while (0)

// Likewise, where the function's first argument is an object that only one thread may use.
#define WITHOUT_GIL_EXCLUSIVELY(statement)     \
  do {                                         \
    set_lent(PyTuple_GetItem(args, 0), true);  \
    WITHOUT_GIL(statement);                    \
    set_lent(PyTuple_GetItem(args, 0), false); \
  } while (0)

// Begins a function of the module, and lists it in a table.
#define FUNCTION(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *args)
#define ENTRY(name) \
  { #name, name, METH_VARARGS, NULL }

// Converters for PyArg_ParseTuple's "O&".
int to_shape(PyObject *object, void *out);    // any sequence of integers, as an ingot_shape
int to_address(PyObject *object, void *out);  // None, or anything with __index__ or __int__, as a void *

PyObject *from_text(const char *text);           // None for NULL
PyObject *from_shape(const ingot_shape *shape);  // a tuple; None if the rank is not known
PyObject *from_tensor_info(const ingot_tensor_info *tensor);
PyObject *from_step(const ingot_step *step);
PyObject *from_serialized(void *bytes, size_t size);  // frees the bytes
int append_new(PyObject *list, PyObject *item);       // consumes `item`, which may be NULL; 0 is success

// Has the library write an engine straight into a new `bytes`, or else into the empty bytearray `target`.
typedef ingot_error *serializer(void *engine, void *buffer, size_t capacity, size_t *out_size);
PyObject *serialize_in_place(serializer *write, void *engine, PyObject *target);

// Frees the error and returns NULL. An exception that a callback left behind wins, since it is the cause.
PyObject *raise_error(ingot_error *error);
PyObject *none_or_raise(ingot_error *error);

// Calls a method from a callback, which need not hold the GIL. `format` builds a tuple, as in Py_BuildValue. The
// result goes through the converter `read`, unless that is NULL. Returns false if an exception is set, now or from
// before: it stays set, which silences later callbacks and cancels the work at its next step.
bool call_back(PyObject *object, const char *method, int (*read)(PyObject *, void *), void *out, const char *format,
               ...);
int to_bool(PyObject *object, void *out);
PyObject *build_text(void *text);    // for Py_BuildValue's "O&", as from_text
PyObject *build_shape(void *shape);  // and from_shape

bool succeeded(ingot_error *error);

// Counts the forks that led to this process. Threads and CUDA state made under another count are not there.
unsigned fork_generation(void);
void raise_forked_gpu(void);

// Lets Ctrl-C through while the GIL is released. Returns false, with the exception set, if the work should stop.
bool check_signals(void *unused);

// Callbacks for a build or a load, which call the methods `message`, `progress` and `dump` of `observer`.
ingot_callbacks observer_callbacks(PyObject *observer);

// Host values. `keep` is a list that holds whatever the value points into.
void *allocate_kept(PyObject *keep, size_t count, size_t size);  // cleared
bool read_host_value(PyObject *object, const ingot_tensor_info *tensor, PyObject *keep, ingot_value *out);
PyObject *write_host_value(const ingot_value *value, PyObject *empty);
bool read_numbers(PyObject *array, ingot_dtype dtype, const char *name, ingot_value *out);
// Calls empty(shape, dtype), which gives an array, or a GPU's tensor paired with its address.
PyObject *new_tensor(PyObject *empty, const ingot_shape *shape, ingot_dtype dtype, void **out_data);

extern PyMethodDef options_functions[], precision_functions[], engine_functions[], dlpack_functions[],
    runner_functions[], network_functions[], trt_build_functions[], trt_run_functions[];
