// Serializes a model. A message's length comes before its fields, so the file is written from its end to its start,
// and each function here names its fields last first. One walk measures the file, and a second one fills it in.
#include "onnx/write.h"

#include <pb_encode.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

#define MAX_VARINT_BYTES 10
#define SMALLEST_EXTERNAL 1024  // bytes; readers expect shapes and other small tensors inside the model
#define EXTERNAL_ALIGNMENT 64
#define SMALLEST_HOLE 65536

// Bytes that go to the file from where they lie, and leave a hole in the buffer whose pages are never touched.
typedef struct hole {
  const char *place;
  const void *bytes;
  size_t size;
} hole;

typedef struct writer {
  hole *holes;  // NULL if everything is copied
  size_t hole_count;
  char *end;                  // of the file; NULL while measuring
  size_t size;                // of what has been written
  const char *data_location;  // the file for large tensors, or NULL to keep them inside
  ing_file_writer *data;      // that file; NULL while measuring
  size_t data_size;
  const char *lost_attribute;  // one of a kind that the parser does not keep
} writer;

static void put_graph(writer *out, int field, const ing_onnx_graph *graph);

static char *reserve(writer *out, size_t size) {
  out->size += size;
  return out->end ? out->end - out->size : NULL;
}

static void put_raw(writer *out, const void *bytes, size_t size) {
  char *place = reserve(out, size);
  if (out->holes && size >= SMALLEST_HOLE) {
    out->holes[out->hole_count++] = (hole){place, bytes, size};
  } else if (place && size) {
    memcpy(place, bytes, size);
  }
}

static void put_varint(writer *out, uint64_t value) {
  pb_byte_t bytes[MAX_VARINT_BYTES];
  pb_ostream_t stream = pb_ostream_from_buffer(bytes, sizeof(bytes));
  pb_encode_varint(&stream, value);
  put_raw(out, bytes, stream.bytes_written);
}

static void put_tag(writer *out, int field, pb_wire_type_t type) { put_varint(out, ((uint64_t)field << 3) | type); }

static void put_int(writer *out, int field, int64_t value) {
  put_varint(out, (uint64_t)value);
  put_tag(out, field, PB_WT_VARINT);
}

// Makes a field of all that has been written since the size was `mark`.
static void close_field(writer *out, int field, size_t mark) {
  put_varint(out, out->size - mark);
  put_tag(out, field, PB_WT_STRING);
}

static void put_bytes(writer *out, int field, const void *bytes, size_t size) {
  put_raw(out, bytes, size);
  close_field(out, field, out->size - size);
}

static void put_text(writer *out, int field, const char *text) {
  if (text && *text) put_bytes(out, field, text, strlen(text));
}

static void put_name(writer *out, int field, const char *name) { put_bytes(out, field, name, strlen(name)); }

static void put_notes(writer *out, const ing_onnx_notes *notes) {
  for (int i = notes->count - 1; i >= 0; i--) {
    put_bytes(out, notes->items[i].field, notes->items[i].bytes.data, notes->items[i].bytes.size);
  }
}

// Narrow elements form one stream of bits, lowest first.
static void put_packed(writer *out, const uint8_t *elements, int64_t count, int bits) {
  uint8_t *packed = (uint8_t *)reserve(out, (size_t)((count * bits) + 7) / 8);
  for (int64_t i = 0; packed && i < count; i++) {
    const unsigned shifted = (elements[i] & ((1U << bits) - 1)) << (i * bits % 8);
    packed[i * bits / 8] |= (uint8_t)shifted;
    if (shifted >> 8) packed[(i * bits / 8) + 1] |= (uint8_t)(shifted >> 8);
  }
}

static void put_property(writer *out, int field, const char *key, const char *value) {
  const size_t mark = out->size;
  put_name(out, 2, value);
  put_name(out, 1, key);
  close_field(out, field, mark);
}

static void put_number_property(writer *out, int field, const char *key, size_t number) {
  char digits[24];
  snprintf(digits, sizeof digits, "%zu", number);
  put_property(out, field, key, digits);
}

static void put_external(writer *out, const void *bytes, size_t size) {
  static const char zeros[EXTERNAL_ALIGNMENT];
  const size_t padding = -out->data_size % EXTERNAL_ALIGNMENT;
  if (out->data) {
    ing_file_writer_add(out->data, zeros, padding);
    ing_file_writer_add(out->data, bytes, size);
  }
  put_int(out, 14, 1);
  put_number_property(out, 13, "length", size);
  put_number_property(out, 13, "offset", out->data_size + padding);
  put_property(out, 13, "location", out->data_location);
  out->data_size += padding + size;
}

static void put_tensor(writer *out, int field, const ing_onnx_tensor *tensor) {
  const size_t mark = out->size;
  const int bits = ing_dtype_bits(tensor->dtype);
  const size_t size = (size_t)tensor->count * ing_dtype_size(tensor->dtype);
  put_notes(out, &tensor->notes);
  if (tensor->dtype == ING_STRING) {
    for (int64_t i = tensor->count - 1; i >= 0; i--)
      put_bytes(out, 6, tensor->strings[i].data, tensor->strings[i].size);
  } else if (bits < 8 && tensor->dtype != ING_BOOL) {
    const size_t data_mark = out->size;
    put_packed(out, tensor->data, tensor->count, bits);
    close_field(out, 9, data_mark);
  } else if (out->data_location && size >= SMALLEST_EXTERNAL) {
    put_external(out, tensor->data, size);
  } else {
    put_bytes(out, 9, tensor->data, size);
  }
  put_text(out, 8, tensor->name);
  put_int(out, 2, tensor->dtype);
  for (int i = tensor->rank - 1; i >= 0; i--) put_int(out, 1, tensor->dims[i]);
  close_field(out, field, mark);
}

static void put_shape(writer *out, int field, const ing_onnx_type *type) {
  const size_t mark = out->size;
  for (int i = type->rank - 1; i >= 0; i--) {
    const size_t dim_mark = out->size;
    if (type->dims[i].value >= 0) {
      put_int(out, 1, type->dims[i].value);
    } else {
      put_text(out, 2, type->dims[i].name);
    }
    close_field(out, 1, dim_mark);
  }
  close_field(out, field, mark);
}

static void put_type(writer *out, int field, const ing_onnx_type *type) {
  const size_t mark = out->size;
  if (type->kind == ING_ONNX_TENSOR) {
    if (type->rank >= 0) put_shape(out, 2, type);
    put_int(out, 1, type->dtype);
    close_field(out, 1, mark);
  } else if (type->kind == ING_ONNX_SEQUENCE || type->kind == ING_ONNX_OPTIONAL) {
    put_type(out, 1, type->element);
    close_field(out, type->kind == ING_ONNX_SEQUENCE ? 4 : 9, mark);
  } else {
    return;
  }
  close_field(out, field, mark);
}

static void put_values(writer *out, int field, const ing_onnx_values *values) {
  for (int i = values->count - 1; i >= 0; i--) {
    const size_t mark = out->size;
    put_notes(out, &values->items[i].notes);
    put_type(out, 2, &values->items[i].type);
    put_name(out, 1, values->items[i].name);
    close_field(out, field, mark);
  }
}

static void put_attr_value(writer *out, const ing_onnx_attr *attr) {
  const bool is_list = attr->kind >= ING_ATTR_FLOATS;
  for (int i = attr->count - 1; i >= 0; i--) {
    if (attr->kind == ING_ATTR_FLOAT || attr->kind == ING_ATTR_FLOATS) {
      put_raw(out, &attr->floats[i], sizeof(float));
      put_tag(out, is_list ? 7 : 2, PB_WT_32BIT);
    } else if (attr->kind == ING_ATTR_INT || attr->kind == ING_ATTR_INTS) {
      put_int(out, is_list ? 8 : 3, attr->ints[i]);
    } else if (attr->kind == ING_ATTR_STRING || attr->kind == ING_ATTR_STRINGS) {
      put_bytes(out, is_list ? 9 : 4, attr->strings[i].data, attr->strings[i].size);
    }
  }
  if (attr->kind == ING_ATTR_NONE) out->lost_attribute = attr->name;
  if (attr->kind == ING_ATTR_TENSOR) put_tensor(out, 5, attr->tensor);
  if (attr->kind == ING_ATTR_GRAPH) put_graph(out, 6, attr->graph);
  if (attr->kind == ING_ATTR_TYPE) put_type(out, 14, attr->type);
}

static void put_attrs(writer *out, int field, const ing_onnx_attrs *attrs) {
  for (int i = attrs->count - 1; i >= 0; i--) {
    const ing_onnx_attr *attr = &attrs->items[i];
    const size_t mark = out->size;
    put_text(out, 21, attr->reference);
    put_int(out, 20, attr->kind);
    if (!attr->reference) put_attr_value(out, attr);
    put_name(out, 1, attr->name);
    close_field(out, field, mark);
  }
}

static void put_nodes(writer *out, int field, const ing_onnx_graph *graph) {
  for (int n = graph->nodes.count - 1; n >= 0; n--) {
    const ing_onnx_node *node = &graph->nodes.items[n];
    const size_t mark = out->size;
    put_notes(out, &node->notes);
    put_text(out, 8, node->overload);
    put_text(out, 7, node->domain);
    put_attrs(out, 5, &node->attrs);
    put_text(out, 4, node->op_type);
    put_text(out, 3, node->name);
    for (int i = node->outputs.count - 1; i >= 0; i--) put_name(out, 2, node->outputs.items[i]);
    for (int i = node->inputs.count - 1; i >= 0; i--) put_name(out, 1, node->inputs.items[i]);
    close_field(out, field, mark);
  }
}

static void put_graph(writer *out, int field, const ing_onnx_graph *graph) {
  const size_t mark = out->size;
  put_notes(out, &graph->notes);
  put_values(out, 13, &graph->value_infos);
  put_values(out, 12, &graph->outputs);
  put_values(out, 11, &graph->inputs);
  for (int i = graph->initializers.count - 1; i >= 0; i--) put_tensor(out, 5, &graph->initializers.items[i]);
  put_text(out, 2, graph->name);
  put_nodes(out, 1, graph);
  close_field(out, field, mark);
}

static void put_opsets(writer *out, int field, const ing_onnx_opsets *opsets) {
  for (int i = opsets->count - 1; i >= 0; i--) {
    const size_t mark = out->size;
    put_int(out, 2, opsets->items[i].version);
    put_name(out, 1, opsets->items[i].domain);
    close_field(out, field, mark);
  }
}

static void put_function(writer *out, int field, const ing_onnx_function *function) {
  const ing_onnx_graph *body = &function->body;
  const size_t mark = out->size;
  put_text(out, 13, function->overload);
  put_attrs(out, 11, &function->defaults);
  put_text(out, 10, function->domain);
  put_opsets(out, 9, &function->opsets);
  put_nodes(out, 7, body);
  for (int i = body->outputs.count - 1; i >= 0; i--) put_name(out, 5, body->outputs.items[i].name);
  for (int i = body->inputs.count - 1; i >= 0; i--) put_name(out, 4, body->inputs.items[i].name);
  put_text(out, 1, function->name);
  close_field(out, field, mark);
}

static void put_model(writer *out, const ing_onnx_model *model) {
  for (int i = model->functions.count - 1; i >= 0; i--) put_function(out, 25, &model->functions.items[i]);
  for (int i = model->metadata.count - 1; i >= 0; i--) {
    put_property(out, 14, model->metadata.items[i].key, model->metadata.items[i].value);
  }
  put_opsets(out, 8, &model->opsets);
  put_graph(out, 7, &model->graph);
  put_text(out, 6, model->doc);
  if (model->model_version) put_int(out, 5, model->model_version);
  put_text(out, 4, model->domain);
  put_text(out, 3, model->producer_version);
  put_text(out, 2, model->producer_name);
  put_int(out, 1, model->ir_version);
}

static writer measure(const ing_onnx_model *model, const char *data_location) {
  writer measured = {.data_location = data_location};
  put_model(&measured, model);
  return measured;
}

ing_onnx_bytes ing_onnx_write(ing_arena *arena, const ing_onnx_model *model) {
  const size_t size = measure(model, NULL).size;
  char *bytes = ING_NEW(arena, char, size);
  put_model(&(writer){.end = bytes + size}, model);
  return (ing_onnx_bytes){bytes, size};
}

// A file that exists may hold the weights of the model that is being replaced, or of another one.
static const char *unused_data_path(ing_arena *arena, const char *model_path) {
  const char *path = ing_arena_format(arena, "%s.data", model_path);
  for (int i = 1; access(path, F_OK) == 0; i++) path = ing_arena_format(arena, "%s.%d.data", model_path, i);
  return path;
}

static ing_status write_file(const char *path, const writer *filled) {
  ing_file_writer *file = NULL;
  ING_TRY(ing_file_writer_open(path, &file));
  const char *next = filled->end - filled->size;
  for (size_t i = filled->hole_count; i-- > 0;) {
    const hole *gap = &filled->holes[i];
    ing_file_writer_add(file, next, (size_t)(gap->place - next));
    ing_file_writer_add(file, gap->bytes, gap->size);
    next = gap->place + gap->size;
  }
  ing_file_writer_add(file, next, (size_t)(filled->end - next));
  return ing_file_writer_commit(file);
}

void ing_onnx_save(ing_arena *arena, const ing_onnx_model *model, const char *path, bool external_data) {
  writer out = measure(model, NULL);
  if (out.lost_attribute) {
    ing_raise(arena, ing_error(ING_UNSUPPORTED, "the attribute '%s' is of a kind that Ingot cannot write",
                               out.lost_attribute));
  }
  const char *data_path = unused_data_path(arena, path);
  if (external_data || out.size > INT32_MAX) out = measure(model, basename(data_path));
  char *bytes = ING_NEW(arena, char, out.size);
  writer filled = {.holes = ING_NEW(arena, hole, out.size / SMALLEST_HOLE),
                   .end = bytes + out.size,
                   .data_location = out.data_location};
  if (out.data_size) ing_raise_if(arena, ing_file_writer_open(data_path, &filled.data));
  put_model(&filled, model);
  if (out.data_size) ing_raise_if(arena, ing_file_writer_commit(filled.data));
  ing_status status = write_file(path, &filled);
  if (status && out.data_size) unlink(data_path);
  ing_raise_if(arena, status);
}
