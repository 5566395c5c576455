// Reads and writes NumPy's .npy files.
#include <string.h>

#include "tensors.h"

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof magic - 1 };

static const char *const type_codes[] = {
    [INGOT_FLOAT16] = "f2", [INGOT_FLOAT32] = "f4", [INGOT_FLOAT64] = "f8", [INGOT_BOOL] = "b1",
    [INGOT_INT8] = "i1",    [INGOT_INT16] = "i2",   [INGOT_INT32] = "i4",   [INGOT_INT64] = "i8",
    [INGOT_UINT8] = "u1",   [INGOT_UINT16] = "u2",  [INGOT_UINT32] = "u4",  [INGOT_UINT64] = "u8",
};

_Noreturn static void refuse(const char *path, const char *cause) {
  fail("write the file with numpy.save, from an array of numbers", "'%s' %s", path, cause);
}

// In the header's dictionary, the text after `key` from the first of `openers` up to one of `closers`.
static const char *field(const char *path, const char *header, const char *key, const char *openers,
                         const char *closers) {
  const char *start = strstr(header, key);
  if (start) start = strchr(start, ':');
  if (start) start = strpbrk(start, openers);
  if (!start) refuse(path, FORMAT("has no '%s' in its header", key));
  return FORMAT("%.*s", (int)strcspn(start + 1, closers), start + 1);
}

static ingot_dtype dtype_of(const char *path, const char *descr) {
  for (int i = 0; i < ING_COUNT_OF(type_codes); i++) {
    if (type_codes[i] && *descr && strcmp(descr + 1, type_codes[i]) == 0) return (ingot_dtype)i;
  }
  refuse(path, FORMAT("holds elements of type '%s', which are not plain numbers", descr));
}

// Copies the elements into row-major, little-endian order.
static void copy_elements(const ingot_value *value, const char *from, bool column_major, bool big_endian) {
  const size_t size = ingot_dtype_size(value->dtype);
  const size_t count = value_count(value);
  char *to = (char *)value->data;
  if (!column_major && !big_endian) {
    memcpy(to, from, count * size);
    return;
  }
  for (size_t i = 0; i < count; i++) {
    size_t source = column_major ? 0 : i;
    size_t rest = i;
    for (int axis = value->shape.rank - 1; column_major && axis >= 0; axis--) {
      const size_t dim = (size_t)value->shape.dims[axis];
      source = source * dim + rest % dim;
      rest /= dim;
    }
    for (size_t byte = 0; byte < size; byte++) *to++ = from[source * size + (big_endian ? size - 1 - byte : byte)];
  }
}

ingot_value parse_npy(const char *path, ing_file file) {
  const char *bytes = file.bytes;
  if (file.size < MAGIC_SIZE + 6 || memcmp(bytes, magic, MAGIC_SIZE) != 0) refuse(path, "is not a .npy file");
  const size_t length_size = bytes[MAGIC_SIZE] == 1 ? 2 : 4;
  const size_t header_start = MAGIC_SIZE + 2 + length_size;
  uint32_t header_size = 0;
  memcpy(&header_size, bytes + MAGIC_SIZE + 2, length_size);
  if (header_size > file.size - header_start) refuse(path, "ends inside its header");
  const char *header = memcpy(NEW(char, (size_t)header_size + 1), bytes + header_start, header_size);

  const char *descr = field(path, header, "descr", "'\"[", "'\"]");
  const ingot_dtype dtype = dtype_of(path, descr);
  const ingot_shape shape = parse_shape(path, join(split(field(path, header, "shape", "(", ")"), ','), ","));
  const size_t data_size = file.size - header_start - header_size;
  if (ingot_tensor_bytes(&(ingot_tensor_info){.dtype = dtype}, &shape) != data_size) {
    refuse(path, FORMAT("has %zu bytes of data, which do not match its shape %s", data_size, shape_text(&shape, "x")));
  }
  const ingot_value value = new_value(dtype, &shape);
  const bool column_major = strstr(field(path, header, "fortran_order", ":", ",}"), "True") != NULL;
  copy_elements(&value, bytes + header_start + header_size, column_major, descr[0] == '>');
  return value;
}

// NumPy's byte strings: all of one width, and padded with zeros.
static const void *padded_strings(const ingot_value *value, size_t *out_width) {
  const ingot_string *items = value->data;
  const size_t count = value_count(value);
  size_t width = 1;
  for (size_t i = 0; i < count; i++) width = items[i].size > width ? items[i].size : width;
  char *padded = ing_arena_alloc(arena, count, width);
  for (size_t i = 0; i < count; i++) {
    if (items[i].size) memcpy(padded + i * width, items[i].chars, items[i].size);
  }
  *out_width = width;
  return padded;
}

void write_npy(const char *path, const ingot_value *value) {
  const bool is_text = value->dtype == INGOT_STRING;
  const bool is_native = is_text || ((int)value->dtype < ING_COUNT_OF(type_codes) && type_codes[value->dtype]);
  const ingot_value stored =
      is_native ? *value : convert_value(value, is_float(value->dtype) ? INGOT_FLOAT32 : INGOT_INT8);
  size_t width = ingot_dtype_size(stored.dtype);
  const void *data = is_text ? padded_strings(value, &width) : stored.data;

  const char *dictionary = FORMAT("{'descr': '<%s', 'fortran_order': False, 'shape': (%s%s), }",
                                  is_text ? FORMAT("S%zu", width) : type_codes[stored.dtype],
                                  shape_text(&stored.shape, ", "), stored.shape.rank == 1 ? "," : "");
  // The data starts at a multiple of 64 bytes.
  enum { PREAMBLE_SIZE = MAGIC_SIZE + 4 };
  const int header_size = (PREAMBLE_SIZE + (int)strlen(dictionary) + 64) / 64 * 64 - PREAMBLE_SIZE;
  const char *head =
      FORMAT("%s%c%c%c%c%-*s\n", magic, 1, 0, header_size & 255, header_size >> 8, header_size - 1, dictionary);

  ing_file_writer *writer = NULL;
  check_status(ing_file_writer_open(path, &writer));
  ing_file_writer_add(writer, head, PREAMBLE_SIZE + (size_t)header_size);
  ing_file_writer_add(writer, data, value_count(&stored) * width);
  check_status(ing_file_writer_commit(writer));
}
