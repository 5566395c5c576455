// Converts between a run's values and the public API's, and so between handles and the text that they stand for.
#include <string.h>

#include "engine/types.h"
#include "ir/eval.h"
#include "runtime/runner.h"

static const ing_onnx_bytes *find_text(const ingot_context *context, int64_t handle) {
  static const ing_onnx_bytes empty = {""};
  if (handle == 0) return &empty;
  const ing_onnx_bytes *text = ing_table_find(&context->engine->flow->texts, &handle, sizeof handle);
  return text ? text : ing_table_find(&context->texts.table, &handle, sizeof handle);
}

typedef struct interning {
  ingot_context *context;
  const ingot_string *strings;
  int64_t count, *handles;
} interning;

static void intern_strings(void *state) {
  const interning *job = state;
  ing_texts *texts = &job->context->texts;
  for (int64_t i = 0; i < job->count; i++) {
    const ingot_string string = job->strings[i];
    const int64_t handle = job->handles[i] = ing_text_handle(string.chars, string.size);
    const ing_onnx_bytes *known = find_text(job->context, handle);
    if (!known) {
      const ing_onnx_bytes copy = {ing_arena_copy(texts->arena, string.chars, string.size, 1), string.size};
      void *kept = ing_arena_copy(texts->arena, &copy, 1, sizeof copy);
      *ing_table_slot(&texts->table, &handle, sizeof handle) = kept;
    } else if (known->size != string.size || (string.size && memcmp(known->data, string.chars, string.size) != 0)) {
      ing_raise(texts->arena, ing_error(ING_LIMIT, "two different strings have the same 64-bit hash"));
    }
  }
}

static ing_status fill_tensor(ingot_context *context, const ingot_value *host, bool copy, ing_value *value) {
  if (value->bytes && !host->data) return ing_error(ING_INVALID_ARGUMENT, "its data is NULL");
  if (!copy && value->dtype != ING_STRING) {
    value->host = host->data;
    value->is_borrowed = true;
    return ING_OK;
  }
  void *memory = NULL;
  ING_TRY(ing_value_add_host_memory(&context->pool, value, value->bytes, &memory));
  value->host = memory;
  if (value->dtype != ING_STRING) {
    if (value->bytes) memcpy(memory, host->data, value->bytes);
    return ING_OK;
  }
  ing_texts *texts = &context->texts;
  if (!texts->arena) ING_TRY(ing_arena_create(&texts->arena));
  texts->table.arena = texts->arena;
  return ing_catch(texts->arena, intern_strings,
                   &(interning){context, host->data, ingot_shape_count(&host->shape), memory});
}

static ing_status fill_sequence(ingot_context *context, const ingot_value *host, bool copy, ing_value *sequence) {
  for (size_t i = 0; i < host->item_count; i++) {
    ing_value *item = NULL;
    ING_TRY(ing_value_from_host(context, &host->items[i], INGOT_CHW, copy, &item));
    ing_status status = ing_value_append(&context->pool, sequence, item);
    ing_value_release(&context->pool, item);
    ING_TRY(status);
  }
  return ING_OK;
}

ing_status ing_value_from_host(ingot_context *context, const ingot_value *host, ingot_layout layout, bool copy,
                               ing_value **out_value) {
  ing_value *value = NULL;
  ING_TRY(ing_value_new(&context->pool, host->kind, (ing_dtype)host->dtype, &host->shape, layout, &value));
  ing_status status = ING_OK;
  if (host->kind == INGOT_TENSOR) status = fill_tensor(context, host, copy, value);
  if (host->kind == INGOT_SEQUENCE) status = fill_sequence(context, host, copy, value);
  if (status) ing_value_release(&context->pool, value);
  *out_value = status ? NULL : value;
  return status;
}

static ing_status view_strings(ingot_context *context, ing_value *value, ingot_value *host) {
  const int64_t count = ingot_shape_count(&value->shape);
  void *memory = NULL;
  ING_TRY(ing_value_add_host_memory(&context->pool, value, count * sizeof(ingot_string), &memory));
  for (int64_t i = 0; i < count; i++) {
    const ing_onnx_bytes *text = find_text(context, ing_read_element(ING_I64, value->host, i).i);
    if (!text) return ing_error(ING_INVALID_MODEL, "an operator on numbers was applied to strings");
    ((ingot_string *)memory)[i] = (ingot_string){text->data, text->size};
  }
  host->data = memory;
  return ING_OK;
}

ing_status ing_value_view(ingot_context *context, ing_value *value, ingot_value *out_host) {
  *out_host = (ingot_value){value->kind, (ingot_dtype)value->dtype, value->shape, .item_count = value->item_count};
  if (value->kind == INGOT_SEQUENCE) {
    void *memory = NULL;
    ING_TRY(ing_value_add_host_memory(&context->pool, value, value->item_count * sizeof(ingot_value), &memory));
    ingot_value *items = memory;
    out_host->items = items;
    for (int i = 0; i < value->item_count; i++) ING_TRY(ing_value_view(context, ing_value_items(value)[i], &items[i]));
  }
  if (value->kind != INGOT_TENSOR) return ING_OK;
  ING_TRY(ing_value_to_host(&context->pool, value));
  ING_TRY(ing_check_fault(context));
  out_host->data = value->host;
  return value->dtype == ING_STRING ? view_strings(context, value, out_host) : ING_OK;
}

ing_status ing_value_number(ingot_context *context, const ing_operation *op, const char *what, ing_value *value,
                            int64_t *out_number) {
  if (value->kind != INGOT_TENSOR) return ing_operation_error(op, ING_INVALID_MODEL, "its %s must be a tensor", what);
  if (ing_dtype_is_float(value->dtype) || ingot_shape_count(&value->shape) != 1) {
    return ing_operation_error(op, ING_INVALID_MODEL, "its %s must be one integer or boolean, not %s%s", what,
                               ing_dtype_name(value->dtype), ing_label_shape(&value->shape).chars);
  }
  if (!value->host) {
    ING_TRY(ing_value_to_host(&context->pool, value));
    ING_TRY(ing_check_fault(context));
  }
  *out_number = ing_read_element(value->dtype, value->host, 0).i;
  return ING_OK;
}
