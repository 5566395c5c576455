// Operators on text and on files' bytes. They work on host values, allocate in the arena, and raise.
#pragma once

#include "builder/flow.h"

#define ING_HOST_OP_VALUES 4  // the most inputs, and the most outputs, that any of them has

typedef struct ing_host_op {
  ing_arena *arena;
  const ing_operation *op;
  const ingot_value *inputs;
  ingot_value *outputs;
} ing_host_op;

void ing_run_host_op(const ing_host_op *call);

// For the operators themselves.
_Noreturn void ing_host_op_fail(const ing_host_op *call, ing_code code, const char *format, ...) ING_PRINTF(3, 4);
const ingot_string *ing_host_op_strings(const ing_host_op *call, int input);  // raises unless it holds strings
void *ing_host_op_output(const ing_host_op *call, int output, ingot_dtype dtype, const ingot_shape *shape);  // cleared
const char *ing_host_op_text(const ing_host_op *call, const char *attribute, const char *otherwise);

void ing_run_string_concat(const ing_host_op *call);
void ing_run_string_normalizer(const ing_host_op *call);
void ing_run_string_split(const ing_host_op *call);
void ing_run_string_cast(const ing_host_op *call);
void ing_run_string_unique(const ing_host_op *call);
void ing_run_regex_full_match(const ing_host_op *call);
void ing_run_tfidf(const ing_host_op *call);
void ing_run_image_decoder(const ing_host_op *call);
