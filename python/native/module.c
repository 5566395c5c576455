// The module ingotrt._native: its start, its errors, and the conversions that all of its functions need.
#include <pthread.h>
#include <time.h>

#include "native.h"

#define SIGNAL_CHECK_NS 50000000

static unsigned forks;

static void count_fork(void) { forks++; }

unsigned fork_generation(void) { return forks; }

void raise_forked_gpu(void) {
  PyErr_SetString(PyExc_RuntimeError,
                  "a GPU engine cannot run in a forked process, since CUDA does not survive a fork; "
                  "start processes with multiprocessing.get_context('spawn')");
}

bool check_signals(void *unused) {
  (void)unused;
  // Taking the GIL can mean waiting for another thread, which a Loop must not do on each turn.
  static _Thread_local int64_t last_check;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  const int64_t ns = ((int64_t)now.tv_sec * 1000000000) + now.tv_nsec;
  if (ns - last_check < SIGNAL_CHECK_NS) return true;
  last_check = ns;
  const PyGILState_STATE gil = PyGILState_Ensure();
  const bool keep_going = !PyErr_Occurred() && PyErr_CheckSignals() == 0;
  PyGILState_Release(gil);
  return keep_going;
}

PyObject *raise_error(ingot_error *error) {
  PyObject *errors = PyErr_Occurred() ? NULL : PyImport_ImportModule("ingotrt._errors");
  if (errors) {
    PyObject *exception =
        PyObject_CallMethod(errors, "from_code", "iNN", (int)ingot_error_code(error),
                            from_text(ingot_error_message(error)), from_text(ingot_error_remedy(error)));
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_DECREF(errors);
  }
  ingot_error_free(error);
  return NULL;
}

PyObject *none_or_raise(ingot_error *error) {
  if (error) return raise_error(error);
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

bool succeeded(ingot_error *error) {
  if (error) raise_error(error);
  return !error && !PyErr_Occurred();
}

typedef struct handle_owner {
  void (*destroy)(void *);
  unsigned generation;
  bool is_lent;
} handle_owner;

static void destroy_handle(PyObject *capsule) {
  handle_owner *owner = PyCapsule_GetContext(capsule);
  // A forked child has neither the threads nor the CUDA context that a destructor would wait for.
  if (owner->generation == forks) owner->destroy(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
  PyMem_Free(owner);
}

PyObject *wrap_handle(void *pointer, const char *kind, void (*destroy)(void *)) {
  handle_owner *owner = PyErr_Occurred() ? NULL : PyMem_Malloc(sizeof(*owner));
  PyObject *capsule = owner ? PyCapsule_New(pointer, kind, destroy_handle) : NULL;
  if (!capsule) {
    destroy(pointer);
    PyMem_Free(owner);
    return PyErr_Occurred() ? NULL : PyErr_NoMemory();
  }
  *owner = (handle_owner){destroy, forks};
  PyCapsule_SetContext(capsule, owner);
  return capsule;
}

void *open_handle(PyObject *handle, const char *kind) {
  void *pointer = PyCapsule_GetPointer(handle, kind);
  if (!pointer || !((handle_owner *)PyCapsule_GetContext(handle))->is_lent) return pointer;
  PyErr_SetString(PyExc_RuntimeError, "this object is busy: a network or a context serves one call at a time");
  return NULL;
}

void set_lent(PyObject *handle, bool is_lent) { ((handle_owner *)PyCapsule_GetContext(handle))->is_lent = is_lent; }

bool call_back(PyObject *object, const char *method, int (*read)(PyObject *, void *), void *out, const char *format,
               ...) {
  const PyGILState_STATE gil = PyGILState_Ensure();
  va_list values;
  va_start(values, format);
  PyObject *arguments = PyErr_Occurred() || PyErr_CheckSignals() ? NULL : Py_VaBuildValue(format, values);
  va_end(values);
  PyObject *function = arguments ? PyObject_GetAttrString(object, method) : NULL;
  PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
  const bool ok = result && (!read || read(result, out));
  Py_XDECREF(result);
  Py_XDECREF(function);
  Py_XDECREF(arguments);
  PyGILState_Release(gil);
  return ok;
}

int to_bool(PyObject *object, void *out) {
  const int truth = PyObject_IsTrue(object);
  *(bool *)out = truth > 0;
  return truth >= 0;
}

PyObject *build_text(void *text) { return from_text(text); }

PyObject *build_shape(void *shape) { return from_shape(shape); }

int to_shape(PyObject *object, void *out) {
  ingot_shape *shape = out;
  const Py_ssize_t rank = PySequence_Size(object);
  if (rank < 0) return 0;
  if (rank > INGOT_MAX_RANK) {
    PyErr_Format(PyExc_ValueError, "a shape has at most %d dimensions, not %zd", INGOT_MAX_RANK, rank);
    return 0;
  }
  shape->rank = (int)rank;
  for (int axis = 0; axis < shape->rank; axis++) {
    PyObject *extent = PySequence_GetItem(object, axis);
    shape->dims[axis] = extent ? PyLong_AsLongLong(extent) : -1;
    Py_XDECREF(extent);
    if (shape->dims[axis] == -1 && PyErr_Occurred()) return 0;
  }
  return 1;
}

int to_address(PyObject *object, void *out) {
  *(void **)out = NULL;
  if (object == Py_None) return 1;
  if (PyLong_CheckExact(object)) return (*(void **)out = PyLong_AsVoidPtr(object)) || !PyErr_Occurred();
  if (!PyNumber_Check(object) || PyFloat_Check(object) || PySequence_Check(object)) {
    PyErr_Format(PyExc_TypeError, "expected an address or a stream as an int, such as tensor.data_ptr(), not %S",
                 Py_TYPE(object));
    return 0;
  }
  PyObject *number = PyNumber_Long(object);
  if (!number) return 0;
  *(void **)out = PyLong_AsVoidPtr(number);
  Py_DECREF(number);
  return !PyErr_Occurred();
}

PyObject *from_text(const char *text) {
  return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace") : Py_NewRef(Py_None);
}

PyObject *from_shape(const ingot_shape *shape) {
  if (shape->rank < 0) return Py_NewRef(Py_None);
  PyObject *tuple = PyTuple_New(shape->rank);
  for (int axis = 0; tuple && axis < shape->rank; axis++) {
    PyObject *extent = PyLong_FromLongLong(shape->dims[axis]);
    if (!extent || PyTuple_SetItem(tuple, axis, extent)) Py_CLEAR(tuple);
  }
  return tuple;
}

PyObject *from_serialized(void *bytes, size_t size) {
  PyObject *copy = PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
  ingot_bytes_free(bytes);
  return copy;
}

int append_new(PyObject *list, PyObject *item) {
  const int failed = item ? PyList_Append(list, item) : -1;
  Py_XDECREF(item);
  return failed;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "ingotrt._native", .m_size = -1};
  PyMethodDef *const tables[] = {options_functions,   precision_functions, engine_functions,
                                 dlpack_functions,    runner_functions,    network_functions,
                                 trt_build_functions, trt_run_functions,   NULL};
  if (pthread_atfork(NULL, NULL, count_fork)) return PyErr_NoMemory();
  PyObject *module = PyModule_Create(&definition);
  if (module && PyModule_AddStringConstant(module, "VERSION", ingot_version())) Py_CLEAR(module);
  for (int i = 0; module && tables[i]; i++) {
    if (PyModule_AddFunctions(module, tables[i])) Py_CLEAR(module);
  }
  return module;
}
