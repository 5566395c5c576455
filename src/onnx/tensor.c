// Reads TensorProto and SparseTensorProto, wherever and however their elements are stored.
#include "onnx/tensor.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/sparse_copy.h"

// Field numbers of TensorProto.
enum {
  DIMS = 1,
  DATA_TYPE = 2,
  FLOAT_DATA = 4,
  INT32_DATA = 5,
  STRING_DATA = 6,
  INT64_DATA = 7,
  NAME = 8,
  RAW_DATA = 9,
  DOUBLE_DATA = 10,
  UINT64_DATA = 11,
  DOC_STRING = 12,
  EXTERNAL_DATA = 13,
  DATA_LOCATION = 14,
  METADATA = 16,
};

#define MAX_RANK 64                    // only bounds the reader's work; the compiler's limit is lower
#define MAX_ELEMENTS (INT64_MAX / 64)  // so that a count of bits cannot overflow
#define MAX_SPARSE_BYTES (1LL << 31)   // once dense

ing_dtype ing_onnx_read_dtype(ing_wire_reader *reader, int64_t code, const char *owner) {
  if (code == 0 || (code > 0 && code < ING_DTYPE_COUNT && ing_dtype_is_valid((int)code))) {
    return (ing_dtype)code;
  }
  const bool is_complex = code == 14 || code == 15;
  ing_status status = ing_error(ING_UNSUPPORTED, "'%s' has element type %" PRId64 "%s, which is not supported", owner,
                                code, is_complex ? " (complex)" : "");
  ing_raise(reader->arena, ing_with_remedy(status, "%s",
                                           is_complex ? "keep real and imaginary parts along a last axis of size 2"
                                                      : "export the model with standard element types"));
}

static void read_dims(ing_wire message, uint32_t field, ing_onnx_tensor *tensor) {
  int64_t rank = 0;
  tensor->dims = ing_wire_numbers(message, field, PB_WT_VARINT, sizeof(int64_t), &rank);
  if (rank > MAX_RANK) {
    ing_wire_fail(message.reader, "tensor '%s' has rank %" PRId64, tensor->name, rank);
  }
  tensor->rank = (int)rank;
  tensor->count = 1;
  for (int i = 0; i < tensor->rank; i++) {
    if (tensor->dims[i] < 0 || __builtin_mul_overflow(tensor->count, tensor->dims[i], &tensor->count) ||
        tensor->count > MAX_ELEMENTS) {
      ing_wire_fail(message.reader, "tensor '%s' has the impossible dimension %" PRId64, tensor->name, tensor->dims[i]);
    }
  }
}

static int packed_bits(ing_dtype dtype) { return dtype == ING_BOOL ? 8 : ing_dtype_bits(dtype); }

static size_t packed_size(const ing_onnx_tensor *tensor, int bits) { return (size_t)(tensor->count * bits + 7) / 8; }

// Narrow elements form one stream of bits, lowest first.
static const void *unpack(ing_arena *arena, const uint8_t *packed, int64_t count, int bits) {
  uint8_t *elements = ING_NEW(arena, uint8_t, (size_t)count + 1);
  for (int64_t i = 0; i < count; i++) {
    const int64_t byte = i * bits / 8;
    const int shift = (int)(i * bits % 8);
    const unsigned pair = packed[byte] | (shift + bits > 8 ? (unsigned)packed[byte + 1] << 8 : 0);
    elements[i] = (uint8_t)((pair >> shift) & ((1U << bits) - 1));
  }
  return elements;
}

static const void *normalize_bools(ing_arena *arena, const uint8_t *bytes, int64_t count) {
  uint8_t *elements = ING_NEW(arena, uint8_t, (size_t)count + 1);
  for (int64_t i = 0; i < count; i++) {
    elements[i] = bytes[i] != 0;
  }
  return elements;
}

// External data that is converted here may be shared with a tensor that is not.
static void need_bytes(const ing_wire_reader *reader, const void *bytes, size_t size) {
  if (reader->external) ing_raise_if(reader->arena, ing_sparse_need(reader->external->sparse, bytes, size));
}

static void set_data(ing_wire_reader *reader, ing_onnx_tensor *tensor, ing_onnx_bytes bytes, int bits) {
  if (bytes.size != packed_size(tensor, bits)) {
    ing_wire_fail(reader, "tensor '%s' holds %zu bytes, but its %" PRId64 " elements of type %s take %zu", tensor->name,
                  bytes.size, tensor->count, ing_dtype_name(tensor->dtype), packed_size(tensor, bits));
  }
  if (tensor->dtype == ING_BOOL || bits < 8) need_bytes(reader, bytes.data, bytes.size);
  if (tensor->dtype == ING_BOOL) {
    tensor->data = normalize_bools(reader->arena, (const uint8_t *)bytes.data, tensor->count);
  } else {
    tensor->data = bits < 8 ? unpack(reader->arena, (const uint8_t *)bytes.data, tensor->count, bits) : bytes.data;
  }
}

static void read_typed_data(ing_wire message, ing_onnx_tensor *tensor) {
  uint32_t field = INT32_DATA;
  pb_wire_type_t type = PB_WT_VARINT;
  if (tensor->dtype == ING_F32) {
    field = FLOAT_DATA;
    type = PB_WT_32BIT;
  } else if (tensor->dtype == ING_F64) {
    field = DOUBLE_DATA;
    type = PB_WT_64BIT;
  } else if (tensor->dtype == ING_I64) {
    field = INT64_DATA;
  } else if (tensor->dtype == ING_U32 || tensor->dtype == ING_U64) {
    field = UINT64_DATA;
  }
  const size_t size = ing_dtype_size(tensor->dtype);
  int64_t count = 0;
  const char *values = ing_wire_numbers(message, field, type, size, &count);
  // Here six-bit elements take an entry each, while narrower ones share it.
  const int bits = packed_bits(tensor->dtype) == 6 ? 8 : packed_bits(tensor->dtype);
  set_data(message.reader, tensor, (ing_onnx_bytes){values, (size_t)count * size}, bits);
}

static void read_strings(ing_wire wire, ing_onnx_tensor *tensor) {
  ING_LIST(ing_onnx_bytes) strings = {0};
  while (ing_wire_next(&wire)) {
    if (wire.field == STRING_DATA) {
      ING_PUSH(wire.reader->arena, strings, ing_wire_text(&wire));
    }
  }
  if (strings.count != tensor->count) {
    ing_wire_fail(wire.reader, "tensor '%s' holds %d strings, but its shape has %" PRId64 " elements", tensor->name,
                  strings.count, tensor->count);
  }
  tensor->strings = strings.items;
}

static ing_onnx_bytes open_external(ing_wire_reader *reader, const char *location, const char *owner) {
  if (!reader->external) {
    ing_status status =
        ing_error(ING_INVALID_ARGUMENT, "tensor '%s' is stored in the separate file '%s'", owner, location);
    ing_raise(reader->arena, ing_with_remedy(status, "give the model's path, so that its data can be found"));
  }
  ing_onnx_bytes *bytes = ing_find_name(&reader->external_files, location);
  if (!bytes) {
    bytes = ING_NEW(reader->arena, ing_onnx_bytes, 1);
    ing_status status = reader->external->open(reader->external->user, location, bytes);
    ing_raise_if(reader->arena, ing_with_context(status, "the data of tensor '%s'", owner));
    *ing_name_slot(&reader->external_files, location) = bytes;
  }
  return *bytes;
}

static size_t parse_size(ing_wire_reader *reader, ing_onnx_property property, const char *owner) {
  char *end = NULL;
  errno = 0;
  const long long value = strtoll(property.value, &end, 10);
  if (errno || end == property.value || *end || value < 0) {
    ing_wire_fail(reader, "tensor '%s' gives '%s' as the %s of its data", owner, property.value, property.key);
  }
  return (size_t)value;
}

static ing_onnx_bytes read_external(ing_wire wire, const ing_onnx_tensor *tensor) {
  const char *location = "";
  size_t offset = 0;
  size_t length = 0;
  while (ing_wire_next(&wire)) {
    if (wire.field != EXTERNAL_DATA) {
      continue;
    }
    const ing_onnx_property property = ing_wire_property(&wire);
    if (strcmp(property.key, "location") == 0) {
      location = property.value;
    } else if (strcmp(property.key, "offset") == 0) {
      offset = parse_size(wire.reader, property, tensor->name);
    } else if (strcmp(property.key, "length") == 0) {
      length = parse_size(wire.reader, property, tensor->name);
    }
  }
  if (!*location) {
    ing_wire_fail(wire.reader, "tensor '%s' has external data but no location", tensor->name);
  }
  length = length ? length : packed_size(tensor, packed_bits(tensor->dtype));
  const ing_onnx_bytes file = open_external(wire.reader, location, tensor->name);
  if (offset > file.size || length > file.size - offset) {
    ing_status status = ing_error(ING_INVALID_MODEL, "'%s' has %zu bytes, but tensor '%s' needs %zu at offset %zu",
                                  location, file.size, tensor->name, length, offset);
    ing_raise(wire.reader->arena,
              ing_with_remedy(status, "the data file is truncated or belongs to another export; copy both again"));
  }
  return (ing_onnx_bytes){file.data + offset, length};
}

ing_onnx_tensor ing_onnx_read_tensor(ing_wire message) {
  ing_onnx_tensor tensor = {.name = ""};
  ing_onnx_bytes raw = {0};
  int64_t code = 0;
  bool is_external = false;
  for (ing_wire wire = message; ing_wire_next(&wire);) {
    switch (wire.field) {
      case DATA_TYPE: code = ing_wire_int(&wire); break;
      case NAME: tensor.name = ing_wire_name(&wire); break;
      case RAW_DATA: raw = ing_wire_bytes(&wire); break;
      case DOC_STRING:
      case METADATA: ing_wire_add_note(&wire, &tensor.notes); break;
      case DATA_LOCATION: is_external = ing_wire_int(&wire) == 1; break;
      default: break;
    }
  }
  tensor.dtype = ing_onnx_read_dtype(message.reader, code, tensor.name);
  if (tensor.dtype == ING_NO_TYPE) {
    ing_wire_fail(message.reader, "tensor '%s' has no element type", tensor.name);
  }
  read_dims(message, DIMS, &tensor);
  if (tensor.dtype == ING_STRING) {
    read_strings(message, &tensor);
  } else if (is_external || raw.size > 0) {
    set_data(message.reader, &tensor, is_external ? read_external(message, &tensor) : raw, packed_bits(tensor.dtype));
  } else {
    read_typed_data(message, &tensor);
  }
  return tensor;
}

// Indices are either positions in row-major order, or one coordinate an axis.
static int64_t sparse_position(ing_wire_reader *reader, const ing_onnx_tensor *dense, const ing_onnx_tensor *indices,
                               int64_t entry) {
  const int width = indices->rank == 2 ? dense->rank : 1;
  int64_t position = 0;
  for (int k = 0; k < width; k++) {
    const int64_t extent = indices->rank == 2 ? dense->dims[k] : dense->count;
    int64_t index = 0;
    memcpy(&index, (const char *)indices->data + (entry * width + k) * 8, sizeof index);
    if (index < 0 || index >= extent) {
      ing_wire_fail(reader, "sparse tensor '%s' has the index %" PRId64 " where the size is %" PRId64, dense->name,
                    index, extent);
    }
    position = position * extent + index;
  }
  return position;
}

ing_onnx_tensor ing_onnx_read_sparse_tensor(ing_wire message) {
  ing_onnx_tensor values = {.name = ""};
  ing_onnx_tensor indices = {.dtype = ING_I64};
  for (ing_wire wire = message; ing_wire_next(&wire);) {
    if (wire.field == 1) {
      values = ing_onnx_read_tensor(ing_wire_message(&wire));
    } else if (wire.field == 2) {
      indices = ing_onnx_read_tensor(ing_wire_message(&wire));
    }
  }
  ing_onnx_tensor dense = {.name = values.name, .dtype = values.dtype};
  read_dims(message, 3, &dense);
  if (!values.data || indices.dtype != ING_I64 ||
      indices.count != values.count * (indices.rank == 2 ? dense.rank : 1)) {
    ing_wire_fail(message.reader, "sparse tensor '%s' needs numeric values with an int64 index for each", dense.name);
  }
  const int64_t size = (int64_t)ing_dtype_size(dense.dtype);
  if (dense.count * size > MAX_SPARSE_BYTES) {
    ing_raise(message.reader->arena,
              ing_error(ING_LIMIT, "sparse tensor '%s' would take over 2 GiB, the limit, when dense", dense.name));
  }
  need_bytes(message.reader, values.data, (size_t)(values.count * size));
  need_bytes(message.reader, indices.data, (size_t)indices.count * 8);
  char *data = ing_arena_alloc(message.reader->arena, (size_t)dense.count + 1, (size_t)size);
  for (int64_t i = 0; i < values.count; i++) {
    memcpy(data + sparse_position(message.reader, &dense, &indices, i) * size, (const char *)values.data + i * size,
           (size_t)size);
  }
  dense.data = data;
  return dense;
}

ing_onnx_tensor *ing_onnx_parse_tensor(ing_arena *arena, ing_onnx_bytes bytes) {
  ing_wire_reader reader = {.arena = arena, .file = bytes};
  const ing_onnx_tensor tensor = ing_onnx_read_tensor(ing_wire_open(&reader, bytes));
  return ing_arena_copy(arena, &tensor, 1, sizeof tensor);
}
