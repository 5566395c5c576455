// Walks the fields of a protocol buffer in place. Malformed bytes raise ING_INVALID_MODEL.
#pragma once

#include <pb_decode.h>

#include "onnx/model.h"

typedef struct ing_wire_reader {
  ing_arena *arena;
  ing_onnx_bytes file;
  const ing_onnx_external *external;
  ing_table external_files;  // location -> ing_onnx_bytes
  int depth;
  int node_count;
} ing_wire_reader;

// A message, and the field of it that was read last.
typedef struct ing_wire {
  ing_wire_reader *reader;
  ing_onnx_bytes rest;
  uint32_t field;
  pb_wire_type_t type;
  uint64_t number;       // of a varint or a fixed-width field
  ing_onnx_bytes bytes;  // of a length-delimited field
} ing_wire;

_Noreturn void ing_wire_fail(ing_wire_reader *reader, const char *format, ...) ING_PRINTF(2, 3);

ing_wire ing_wire_open(ing_wire_reader *reader, ing_onnx_bytes message);
bool ing_wire_next(ing_wire *wire);  // false at the end

// The current field, which must have a wire type that fits.
int64_t ing_wire_int(const ing_wire *wire);
ing_onnx_bytes ing_wire_bytes(const ing_wire *wire);
ing_onnx_bytes ing_wire_text(const ing_wire *wire);  // a copy, followed by a zero byte
const char *ing_wire_name(const ing_wire *wire);     // likewise, and it must hold no other zero byte
ing_wire ing_wire_message(const ing_wire *wire);
ing_onnx_property ing_wire_property(const ing_wire *wire);
void ing_wire_add_note(const ing_wire *wire, ing_onnx_notes *notes);

// All values of a repeated numeric field of `message`, packed or not, each cut to its low `size` bytes.
void *ing_wire_numbers(ing_wire message, uint32_t field, pb_wire_type_t type, size_t size, int64_t *out_count);
