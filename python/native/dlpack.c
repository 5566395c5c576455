// Reads the description of a DLPack tensor.
#include <dlpack/dlpack.h>

#include "native.h"

// Type codes of DLPack 1.1, which the headers that distributions ship do not all have.
enum { CODE_BOOL = 6, CODE_E4M3 = 10, CODE_E4M3_FNUZ = 11, CODE_E5M2 = 12, CODE_E5M2_FNUZ = 13, CODE_E8M0 = 14 };

static ingot_dtype dtype_of(DLDataType type) {
  static const struct {
    int code;
    ingot_dtype dtype;
  } known[] = {
      {kDLFloat, INGOT_FLOAT16},      {kDLFloat, INGOT_FLOAT32},
      {kDLFloat, INGOT_FLOAT64},      {kDLBfloat, INGOT_BFLOAT16},
      {kDLInt, INGOT_INT8},           {kDLInt, INGOT_INT16},
      {kDLInt, INGOT_INT32},          {kDLInt, INGOT_INT64},
      {kDLUInt, INGOT_UINT8},         {kDLUInt, INGOT_UINT16},
      {kDLUInt, INGOT_UINT32},        {kDLUInt, INGOT_UINT64},
      {CODE_BOOL, INGOT_BOOL},        {CODE_E8M0, INGOT_FLOAT8_E8M0},
      {CODE_E4M3, INGOT_FLOAT8_E4M3}, {CODE_E4M3_FNUZ, INGOT_FLOAT8_E4M3_FNUZ},
      {CODE_E5M2, INGOT_FLOAT8_E5M2}, {CODE_E5M2_FNUZ, INGOT_FLOAT8_E5M2_FNUZ},
  };
  for (size_t i = 0; type.lanes == 1 && i < sizeof(known) / sizeof(known[0]); i++) {
    if (known[i].code == type.code && ingot_dtype_size(known[i].dtype) * 8 == type.bits) return known[i].dtype;
  }
  return INGOT_NO_TYPE;
}

// Gives (address, dtype, shape, strides in elements or None if dense). The capsule is only borrowed: it still owns
// the tensor, and the address is good for as long as it lives.
FUNCTION(dlpack_describe) {
  PyObject *capsule = NULL;
  if (!PyArg_ParseTuple(args, "O", &capsule)) return NULL;
  const DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
  if (!managed) return NULL;
  const DLTensor *tensor = &managed->dl_tensor;
  if (tensor->ndim > INGOT_MAX_RANK) {
    return PyErr_Format(PyExc_ValueError, "a tensor has at most %d dimensions, not %d", INGOT_MAX_RANK, tensor->ndim);
  }
  ingot_shape shape = {.rank = tensor->ndim};
  ingot_shape strides = {.rank = tensor->ndim};
  bool is_dense = true;
  int64_t count = 1;
  for (int axis = shape.rank - 1; axis >= 0; axis--) {
    shape.dims[axis] = tensor->shape[axis];
    strides.dims[axis] = tensor->strides ? tensor->strides[axis] : count;
    if (shape.dims[axis] != 1 && strides.dims[axis] != count) is_dense = false;
    count *= shape.dims[axis];
  }
  if (is_dense || count == 0) strides.rank = -1;
  return Py_BuildValue("KiNN", (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                       (int)dtype_of(tensor->dtype), from_shape(&shape), from_shape(&strides));
}

PyMethodDef dlpack_functions[] = {ENTRY(dlpack_describe), {0}};
