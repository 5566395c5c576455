// Chooses a host operator by name, and holds what they have in common.
#include "runtime/host_ops.h"

#include <string.h>

#include "engine/types.h"

void ing_run_host_op(const ing_host_op *call) {
  static const struct {
    const char *op_type;
    void (*run)(const ing_host_op *call);
  } operators[] = {
      {"Cast", ing_run_string_cast},           {"CastLike", ing_run_string_cast},
      {"StringConcat", ing_run_string_concat}, {"StringNormalizer", ing_run_string_normalizer},
      {"StringSplit", ing_run_string_split},   {"RegexFullMatch", ing_run_regex_full_match},
      {"TfIdfVectorizer", ing_run_tfidf},      {"ImageDecoder", ing_run_image_decoder},
      {"Unique", ing_run_string_unique},
  };
  for (int i = 0; i < ING_COUNT_OF(operators); i++) {
    if (strcmp(operators[i].op_type, call->op->node->op_type) != 0) continue;
    operators[i].run(call);
    return;
  }
  ing_host_op_fail(call, ING_INTERNAL, "the host has no such operator");
}

_Noreturn void ing_host_op_fail(const ing_host_op *call, ing_code code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  ing_status status = ing_verror(code, format, args);
  va_end(args);
  ing_raise(call->arena, ing_at_node(call->op->node, status));
}

const ingot_string *ing_host_op_strings(const ing_host_op *call, int input) {
  const ingot_value *value = &call->inputs[input];
  if (value->dtype != INGOT_STRING) {
    ing_host_op_fail(call, ING_INVALID_MODEL, "input %d must hold strings, not %s", input,
                     ingot_dtype_name(value->dtype));
  }
  return value->data;
}

void *ing_host_op_output(const ing_host_op *call, int output, ingot_dtype dtype, const ingot_shape *shape) {
  const int64_t count = ingot_shape_count(shape);
  if (count < 0) ing_host_op_fail(call, ING_LIMIT, "a result of shape %s is too large", ing_label_shape(shape).chars);
  void *data = ing_arena_alloc(call->arena, count, ingot_dtype_size(dtype));
  call->outputs[output] = (ingot_value){INGOT_TENSOR, dtype, *shape, data};
  return data;
}

const char *ing_host_op_text(const ing_host_op *call, const char *attribute, const char *otherwise) {
  const ing_onnx_attr *attr = ing_onnx_find_attr(call->op->node, attribute);
  return attr && attr->strings && attr->count ? attr->strings[0].data : otherwise;
}
