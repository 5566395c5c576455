// Walks the fields of a protocol buffer in place, with nanopb's wire-level calls.
#include "onnx/wire.h"

#include <string.h>

void ing_wire_fail(ing_wire_reader *reader, const char *format, ...) {
  va_list args;
  va_start(args, format);
  ing_status status = ing_verror(ING_INVALID_MODEL, format, args);
  va_end(args);
  ing_raise(reader->arena, ing_with_remedy(status, "export the model again, or check it with onnx.checker"));
}

static _Noreturn void fail_malformed(const ing_wire *wire) {
  ing_status status = ing_error(ING_INVALID_MODEL, "not an ONNX file, or a damaged one: bad data near byte %zu",
                                (size_t)(wire->rest.data - wire->reader->file.data));
  ing_raise(wire->reader->arena, ing_with_remedy(status, "check that the file is an ONNX export, and copy it again"));
}

static _Noreturn void fail_short(const ing_wire *wire, uint64_t missing) {
  const ing_onnx_bytes file = wire->reader->file;
  if (wire->rest.data + wire->rest.size != file.data + file.size) {
    fail_malformed(wire);
  }
  ing_status status = ing_error(ING_INVALID_MODEL,
                                "the file is truncated, or is not an ONNX file: it has %zu bytes, and its last field "
                                "needs %llu more",
                                file.size, (unsigned long long)missing);
  ing_raise(wire->reader->arena, ing_with_remedy(status, "download or copy the file again"));
}

static pb_istream_t stream_of(ing_onnx_bytes bytes) {
  return pb_istream_from_buffer((const pb_byte_t *)bytes.data, bytes.size);
}

static bool decode_number(pb_istream_t *stream, pb_wire_type_t type, uint64_t *out_number) {
  *out_number = 0;
  switch (type) {
    case PB_WT_VARINT:
    case PB_WT_STRING: return pb_decode_varint(stream, out_number);
    case PB_WT_64BIT: return pb_decode_fixed64(stream, out_number);
    case PB_WT_32BIT: return pb_decode_fixed32(stream, out_number);
    default: return false;
  }
}

ing_wire ing_wire_open(ing_wire_reader *reader, ing_onnx_bytes message) {
  return (ing_wire){.reader = reader, .rest = message};
}

bool ing_wire_next(ing_wire *wire) {
  if (wire->rest.size == 0) {
    return false;
  }
  pb_istream_t stream = stream_of(wire->rest);
  bool at_end = false;
  if (!pb_decode_tag(&stream, &wire->type, &wire->field, &at_end) || wire->field == 0 ||
      !decode_number(&stream, wire->type, &wire->number)) {
    if (stream.bytes_left == 0) {
      fail_short(wire, 1);
    }
    fail_malformed(wire);
  }
  const uint64_t length = wire->type == PB_WT_STRING ? wire->number : 0;
  if (length > stream.bytes_left) {
    fail_short(wire, length - stream.bytes_left);
  }
  wire->bytes = (ing_onnx_bytes){wire->rest.data + (wire->rest.size - stream.bytes_left), length};
  wire->rest = (ing_onnx_bytes){wire->bytes.data + length, stream.bytes_left - length};
  return true;
}

static void expect_type(const ing_wire *wire, pb_wire_type_t type) {
  if (wire->type != type) {
    fail_malformed(wire);
  }
}

int64_t ing_wire_int(const ing_wire *wire) {
  expect_type(wire, PB_WT_VARINT);
  return (int64_t)wire->number;
}

ing_onnx_bytes ing_wire_bytes(const ing_wire *wire) {
  expect_type(wire, PB_WT_STRING);
  return wire->bytes;
}

ing_onnx_bytes ing_wire_text(const ing_wire *wire) {
  const ing_onnx_bytes bytes = ing_wire_bytes(wire);
  char *copy = ING_NEW(wire->reader->arena, char, bytes.size + 1);
  memcpy(copy, bytes.data, bytes.size);
  return (ing_onnx_bytes){copy, bytes.size};
}

const char *ing_wire_name(const ing_wire *wire) {
  const ing_onnx_bytes text = ing_wire_text(wire);
  if (strlen(text.data) != text.size) {
    fail_malformed(wire);
  }
  return text.data;
}

ing_wire ing_wire_message(const ing_wire *wire) { return ing_wire_open(wire->reader, ing_wire_bytes(wire)); }

void ing_wire_add_note(const ing_wire *wire, ing_onnx_notes *notes) {
  if (wire->type == PB_WT_STRING) {
    ING_PUSH(wire->reader->arena, *notes, (ing_onnx_note){(int)wire->field, wire->bytes});
  }
}

ing_onnx_property ing_wire_property(const ing_wire *wire) {
  ing_onnx_property property = {"", ""};
  for (ing_wire entry = ing_wire_message(wire); ing_wire_next(&entry);) {
    if (entry.field == 1) {
      property.key = ing_wire_text(&entry).data;
    } else if (entry.field == 2) {
      property.value = ing_wire_text(&entry).data;
    }
  }
  return property;
}

// Counts the values, and stores them if `values` is not NULL.
static int64_t scan_numbers(ing_wire wire, uint32_t field, pb_wire_type_t type, size_t size, char *values) {
  int64_t count = 0;
  while (ing_wire_next(&wire)) {
    if (wire.field != field) {
      continue;
    }
    const bool packed = wire.type != type;
    pb_istream_t stream = stream_of(packed ? ing_wire_bytes(&wire) : wire.bytes);
    for (bool single = !packed; single || stream.bytes_left > 0; single = false, count++) {
      if (packed && !decode_number(&stream, type, &wire.number)) {
        fail_malformed(&wire);
      }
      if (values) {
        memcpy(values + (size_t)count * size, &wire.number, size);
      }
    }
  }
  return count;
}

void *ing_wire_numbers(ing_wire message, uint32_t field, pb_wire_type_t type, size_t size, int64_t *out_count) {
  *out_count = scan_numbers(message, field, type, size, NULL);
  char *values = ing_arena_alloc(message.reader->arena, (size_t)*out_count + 1, size);
  scan_numbers(message, field, type, size, values);
  return values;
}
