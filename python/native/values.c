// Host values: arrays, arrays of strings, lists of them and None, as ingot_value and back.
#include "native.h"

void *allocate_kept(PyObject *keep, size_t count, size_t size) {
  void *block = PyMem_Calloc(count ? count : 1, size);
  if (!block) return PyErr_NoMemory();
  return append_new(keep, wrap_handle(block, "block", PyMem_Free)) ? NULL : block;
}

static bool read_string(PyObject *item, const ingot_tensor_info *tensor, ingot_string *out) {
  Py_ssize_t size = 0;
  if (PyBytes_Check(item)) {
    *out = (ingot_string){PyBytes_AsString(item), (size_t)PyBytes_Size(item)};
  } else if (PyUnicode_Check(item)) {
    out->chars = PyUnicode_AsUTF8AndSize(item, &size);
    out->size = (size_t)size;
  } else {
    PyErr_Format(PyExc_TypeError, "input '%s' holds strings, but one element is a %S", tensor->name, Py_TYPE(item));
  }
  return out->chars != NULL;
}

static bool read_strings(PyObject *array, const ingot_tensor_info *tensor, PyObject *keep, ingot_value *out) {
  PyObject *shape = PyObject_GetAttrString(array, "shape");
  PyObject *flat = shape && to_shape(shape, &out->shape) ? PyObject_GetAttrString(array, "flat") : NULL;
  PyObject *items = flat ? PySequence_List(flat) : NULL;
  Py_XDECREF(shape);
  Py_XDECREF(flat);
  if (append_new(keep, items)) return false;
  const int64_t count = ingot_shape_count(&out->shape);
  ingot_string *strings = allocate_kept(keep, (size_t)count, sizeof(*strings));
  for (int64_t i = 0; strings && i < count; i++) {
    PyObject *item = PyList_GetItem(items, i);
    if (!item || !read_string(item, tensor, &strings[i])) return false;
  }
  out->data = strings;
  return strings != NULL;
}

// The caller has checked the element type. No format is asked for, since the buffer protocol has none for bfloat16.
bool read_numbers(PyObject *array, ingot_dtype dtype, const char *name, ingot_value *out) {
  *out = (ingot_value){.kind = INGOT_TENSOR, .dtype = dtype};
  Py_buffer view;
  if (PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)) return false;
  const bool fits = view.ndim <= INGOT_MAX_RANK && (size_t)view.itemsize == ingot_dtype_size(dtype);
  if (fits) {
    out->data = view.buf;
    out->shape.rank = view.ndim;
    for (int axis = 0; axis < view.ndim; axis++) out->shape.dims[axis] = view.shape[axis];
  } else {
    PyErr_Format(PyExc_ValueError, "'%s' must be an array of %s with at most %d dimensions", name,
                 ingot_dtype_name(dtype), INGOT_MAX_RANK);
  }
  // NumPy does not resize an array that has other references, and the caller holds one until the run ends.
  PyBuffer_Release(&view);
  return fits;
}

static bool read_tensor(PyObject *array, const ingot_tensor_info *tensor, PyObject *keep, ingot_value *out) {
  *out = (ingot_value){.kind = INGOT_TENSOR, .dtype = tensor->dtype};
  return tensor->dtype == INGOT_STRING ? read_strings(array, tensor, keep, out)
                                       : read_numbers(array, tensor->dtype, tensor->name, out);
}

bool read_host_value(PyObject *object, const ingot_tensor_info *tensor, PyObject *keep, ingot_value *out) {
  *out = (ingot_value){.kind = INGOT_NOTHING, .dtype = tensor->dtype};
  if (object == Py_None) return true;
  if (!PyList_Check(object)) return read_tensor(object, tensor, keep, out);
  out->kind = INGOT_SEQUENCE;
  out->item_count = (size_t)PyList_Size(object);
  ingot_value *items = allocate_kept(keep, out->item_count, sizeof(*items));
  out->items = items;
  for (size_t i = 0; items && i < out->item_count; i++) {
    if (!read_tensor(PyList_GetItem(object, (Py_ssize_t)i), tensor, keep, &items[i])) return false;
  }
  return items != NULL;
}

PyObject *new_tensor(PyObject *empty, const ingot_shape *shape, ingot_dtype dtype, void **out_data) {
  PyObject *made = PyObject_CallFunction(empty, "Ni", from_shape(shape), (int)dtype);
  if (!made) return NULL;
  PyObject *tensor = NULL;
  Py_buffer view;
  if (PyTuple_Check(made)) {
    PyObject *address = PyTuple_GetItem(made, 1);
    tensor = address && to_address(address, (void *)out_data) ? Py_NewRef(PyTuple_GetItem(made, 0)) : NULL;
  } else if (PyObject_GetBuffer(made, &view, PyBUF_WRITABLE) == 0) {
    *out_data = view.buf;
    PyBuffer_Release(&view);
    tensor = Py_NewRef(made);
  }
  Py_DECREF(made);
  return tensor;
}

static bool write_strings(PyObject *array, const ingot_string *strings, int64_t count) {
  PyObject *flat = PyObject_CallMethod(array, "reshape", "i", -1);
  bool written = flat != NULL;
  for (int64_t i = 0; written && i < count; i++) {
    PyObject *text = PyUnicode_DecodeUTF8(strings[i].chars, (Py_ssize_t)strings[i].size, "surrogateescape");
    written = text && PySequence_SetItem(flat, i, text) == 0;
    Py_XDECREF(text);
  }
  Py_XDECREF(flat);
  return written;
}

static PyObject *write_tensor(const ingot_value *value, PyObject *empty) {
  void *data = NULL;
  PyObject *array = new_tensor(empty, &value->shape, value->dtype, &data);
  const int64_t count = ingot_shape_count(&value->shape);
  if (!array || count <= 0) return array;
  if (value->dtype != INGOT_STRING) {
    memcpy(data, value->data, (size_t)count * ingot_dtype_size(value->dtype));
  } else if (!write_strings(array, value->data, count)) {
    Py_CLEAR(array);
  }
  return array;
}

PyObject *write_host_value(const ingot_value *value, PyObject *empty) {
  if (value->kind == INGOT_NOTHING) Py_RETURN_NONE;
  if (value->kind == INGOT_TENSOR) return write_tensor(value, empty);
  PyObject *items = PyList_New(0);
  for (size_t i = 0; items && i < value->item_count; i++) {
    if (append_new(items, write_tensor(&value->items[i], empty))) Py_CLEAR(items);
  }
  return items;
}
