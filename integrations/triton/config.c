// Completes a model's configuration from its engine, and checks that the two agree.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backend.h"

#define DEFAULT_MAX_BATCH 32  // where no profile bounds the batch

static const struct {
  ingot_dtype dtype;
  const char *name;
} dtypes[] = {
    [TRITON_INVALID] = {INGOT_NO_TYPE, "TYPE_INVALID"}, [TRITON_BOOL] = {INGOT_BOOL, "TYPE_BOOL"},
    [TRITON_UINT8] = {INGOT_UINT8, "TYPE_UINT8"},       [TRITON_UINT16] = {INGOT_UINT16, "TYPE_UINT16"},
    [TRITON_UINT32] = {INGOT_UINT32, "TYPE_UINT32"},    [TRITON_UINT64] = {INGOT_UINT64, "TYPE_UINT64"},
    [TRITON_INT8] = {INGOT_INT8, "TYPE_INT8"},          [TRITON_INT16] = {INGOT_INT16, "TYPE_INT16"},
    [TRITON_INT32] = {INGOT_INT32, "TYPE_INT32"},       [TRITON_INT64] = {INGOT_INT64, "TYPE_INT64"},
    [TRITON_FP16] = {INGOT_FLOAT16, "TYPE_FP16"},       [TRITON_FP32] = {INGOT_FLOAT32, "TYPE_FP32"},
    [TRITON_FP64] = {INGOT_FLOAT64, "TYPE_FP64"},       [TRITON_BF16] = {INGOT_BFLOAT16, "TYPE_BF16"},
};

triton_dtype to_triton_dtype(ingot_dtype dtype) {
  for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
    if (dtypes[i].dtype == dtype) return (triton_dtype)i;
  }
  return TRITON_INVALID;
}

// Protobuf's JSON may hold a 64-bit integer as a string.
int64_t config_integer(const json_t *value) {
  return json_is_string(value) ? strtoll(json_string_value(value), NULL, 10) : json_integer_value(value);
}

bool config_is(const json_t *object, const char *key, const char *text) {
  const char *value = json_string_value(json_object_get(object, key));
  return value && !strcmp(value, text);
}

static triton_error *refuse_keys(const json_t *object, const char *const *keys) {
  for (; *keys; keys++) {
    const json_t *value = json_object_get(object, *keys);
    if (json_is_true(value) || json_array_size(value) || json_object_size(value)) {
      return fail(TRITON_UNSUPPORTED, "Ingot does not support '%s'; remove it from config.pbtxt", *keys);
    }
  }
  return NULL;
}

triton_error *read_config(triton_model *handle, json_t **out_config) {
  triton_message *message = NULL;
  const char *text = NULL;
  size_t size = 0;
  json_error_t reason;
  TRY(TRITONBACKEND_ModelConfig(handle, TRITON_CONFIG_VERSION, &message));
  triton_error *error = TRITONSERVER_MessageSerializeToJson(message, &text, &size);
  if (!error) *out_config = json_loadb(text, size, 0, &reason);
  if (!error && !*out_config) error = fail(TRITON_INVALID_ARG, "cannot read the configuration: %s", reason.text);
  log_failure(TRITONSERVER_MessageDelete(message));
  if (error) return error;
  return refuse_keys(*out_config,
                     (const char *[]){"batch_input", "batch_output", "sequence_batching", "cc_model_filenames", NULL});
}

static triton_error *write_config(triton_model *handle, const json_t *config) {
  char *text = json_dumps(config, JSON_COMPACT);
  if (!text) return out_of_memory();
  triton_message *message = NULL;
  triton_error *error = TRITONSERVER_MessageNewFromSerializedJson(&message, text, strlen(text));
  if (!error) error = TRITONBACKEND_ModelSetConfig(handle, TRITON_CONFIG_VERSION, message);
  if (message) log_failure(TRITONSERVER_MessageDelete(message));
  free(text);
  return error;
}

static triton_error *check_servable(const ingot_tensor_info *tensor) {
  const char *problem = NULL;
  if (tensor->shape.rank < 0) problem = "has no fixed rank";
  if (!to_triton_dtype(tensor->dtype)) problem = "has a type other than Triton's numbers and booleans";
  if (tensor->layout != INGOT_CHW) problem = "has a layout other than chw";
  if (tensor->is_shape_tensor) problem = "is a shape tensor";
  if (tensor->kind != INGOT_TENSOR || tensor->is_optional) problem = "is a sequence or an optional";
  return problem ? fail(TRITON_UNSUPPORTED, "'%s' %s, so it cannot be served", tensor->name, problem) : NULL;
}

static const char *side(const ingot_tensor_info *tensor) { return tensor->is_input ? "input" : "output"; }

static json_t *find_entry(const json_t *config, const ingot_tensor_info *tensor) {
  const json_t *entries = json_object_get(config, side(tensor));
  for (size_t i = 0; i < json_array_size(entries); i++) {
    if (config_is(json_array_get(entries, i), "name", tensor->name)) return json_array_get(entries, i);
  }
  return NULL;
}

// The dimensions that the engine sees, apart from the batch; NULL if the entry gives none.
static const json_t *entry_dims(const json_t *entry) {
  const json_t *reshape = json_object_get(entry, "reshape"), *dims = json_object_get(entry, "dims");
  return reshape ? json_object_get(reshape, "shape") : json_array_size(dims) ? dims : NULL;
}

// The most rows that some profile takes; INT64_MAX if there is no bound.
static triton_error *most_rows(const ingot_engine *engine, int64_t *out_rows) {
  const ingot_engine_info *info = ingot_engine_describe(engine);
  *out_rows = 0;
  for (int p = 0; p < info->profile_count; p++) {
    int64_t rows = INT64_MAX;
    for (int i = 0; i < info->input_count; i++) {
      ingot_range range;
      TRY_INGOT(ingot_engine_range(engine, p, i, &range));
      const int64_t most = range.max.rank > 0 ? range.max.dims[0] : 0;
      if (most >= 0 && most < rows) rows = most;
    }
    if (rows > *out_rows) *out_rows = rows;
  }
  return NULL;
}

static bool lists_whole_shapes(const json_t *config, const ingot_engine *engine) {
  const ingot_tensor_info *tensor = NULL;
  for (int i = 0; (tensor = ingot_engine_tensor(engine, i)); i++) {
    const json_t *dims = entry_dims(find_entry(config, tensor));
    if (dims && (int)json_array_size(dims) == tensor->shape.rank) return true;
  }
  return false;
}

static triton_error *settle_batching(served_model *model, const ingot_engine *engine, bool may_complete) {
  json_t *config = model->config;
  int64_t rows = config_integer(json_object_get(config, "max_batch_size")), most = 0;
  TRY(most_rows(engine, &most));
  if (rows > most) {
    return fail(TRITON_INVALID_ARG, "max_batch_size is %" PRId64 ", but the engine takes at most %" PRId64 " rows",
                rows, most);
  }
  model->has_batch = rows > 0;
  if (!rows && (!may_complete || lists_whole_shapes(config, engine))) return NULL;

  ingot_error *doubt = ingot_engine_check_rows(engine);
  if (doubt) {
    const bool is_asked = rows > 1 && json_object_get(config, "dynamic_batching");
    log_line(is_asked ? TRITON_WARN : TRITON_INFO, "%s: %s: %s", model->name,
             is_asked ? "requests are joined as configured, but may affect each other" : "requests are run singly",
             ingot_error_message(doubt));
    ingot_error_free(doubt);
    return NULL;
  }
  if (!may_complete) return NULL;
  if (!rows) rows = most == INT64_MAX ? DEFAULT_MAX_BATCH : most < INT32_MAX ? most : INT32_MAX;
  model->has_batch = true;
  int failed = json_object_set_new(config, "max_batch_size", json_integer(rows));
  if (rows > 1 && !json_object_get(config, "dynamic_batching")) {
    failed |= json_object_set_new(config, "dynamic_batching", json_object());
  }
  return failed ? out_of_memory() : NULL;
}

// Triton has no empty `dims`, so a scalar, or a scalar for each row, travels as one element.
static bool complete_entry(json_t *entry, const ingot_tensor_info *tensor, bool has_batch) {
  int failed = 0;
  if (!json_object_get(entry, "data_type") || config_is(entry, "data_type", "TYPE_INVALID")) {
    failed |= json_object_set_new(entry, "data_type", json_string(dtypes[to_triton_dtype(tensor->dtype)].name));
  }
  if (entry_dims(entry)) return !failed;
  json_t *dims = json_array();
  for (int k = has_batch; k < tensor->shape.rank; k++) {
    failed |= json_array_append_new(dims, json_integer(tensor->shape.dims[k]));
  }
  if (!json_array_size(dims)) {
    failed |= json_array_append_new(dims, json_integer(1));
    if (has_batch) failed |= json_object_set_new(entry, "reshape", json_pack("{s:[]}", "shape"));
  }
  return !(failed | json_object_set_new(entry, "dims", dims));
}

// A configuration that lists some outputs hides the others.
static triton_error *complete_tensors(const served_model *model, const ingot_engine *engine) {
  const bool lists_outputs = json_array_size(json_object_get(model->config, "output"));
  const ingot_tensor_info *tensor = NULL;
  for (int i = 0; (tensor = ingot_engine_tensor(engine, i)); i++) {
    json_t *entry = find_entry(model->config, tensor);
    if (!entry && !tensor->is_input && lists_outputs) continue;
    if (!entry) {
      entry = json_pack("{s:s}", "name", tensor->name);
      if (json_array_append_new(json_object_get(model->config, side(tensor)), entry)) {
        return fail(TRITON_INVALID_ARG, "cannot list '%s' in the configuration; its name must be UTF-8", tensor->name);
      }
    }
    if (!complete_entry(entry, tensor, model->has_batch)) return out_of_memory();
  }
  return NULL;
}

static triton_error *check_entry(const json_t *entry, const ingot_tensor_info *tensor, bool has_batch) {
  TRY(refuse_keys(
      entry, (const char *[]){"is_shape_tensor", "is_non_linear_format_io", "allow_ragged_batch", "optional", NULL}));
  const char *type = dtypes[to_triton_dtype(tensor->dtype)].name;
  if (!config_is(entry, "data_type", type)) {
    return fail(TRITON_INVALID_ARG, "the data_type of %s '%s' must be %s", side(tensor), tensor->name, type);
  }
  const ingot_shape *shape = tensor->shape.rank || has_batch ? &tensor->shape : &(ingot_shape){1, {1}};
  const json_t *dims = entry_dims(entry);
  if ((int)json_array_size(dims) + has_batch != shape->rank) {
    return fail(TRITON_INVALID_ARG, "%s '%s' has %d axes, but the configuration gives it %zu%s", side(tensor),
                tensor->name, shape->rank, json_array_size(dims), has_batch ? " and the batch" : "");
  }
  for (int k = has_batch; k < shape->rank; k++) {
    const int64_t given = config_integer(json_array_get(dims, k - has_batch));
    if (given < 0 || shape->dims[k] < 0 || given == shape->dims[k]) continue;
    return fail(TRITON_INVALID_ARG, "axis %d of %s '%s' is %" PRId64 ", but the configuration says %" PRId64, k,
                side(tensor), tensor->name, shape->dims[k], given);
  }
  return NULL;
}

static triton_error *check_names(const json_t *config, const char *key, const ingot_engine *engine) {
  const json_t *entries = json_object_get(config, key);
  for (size_t i = 0; i < json_array_size(entries); i++) {
    const char *name = json_string_value(json_object_get(json_array_get(entries, i), "name"));
    const ingot_tensor_info *tensor = ingot_engine_tensor(engine, ingot_engine_find(engine, name));
    if (tensor && !strcmp(side(tensor), key)) continue;
    return fail(TRITON_INVALID_ARG, "the model has no %s called '%s'; 'ingot inspect' lists them", key,
                name ? name : "");
  }
  return NULL;
}

triton_error *settle_config(triton_model *handle, served_model *model, const ingot_engine *engine) {
  const ingot_tensor_info *tensor = NULL;
  for (int i = 0; (tensor = ingot_engine_tensor(engine, i)); i++) TRY(check_servable(tensor));
  bool may_complete = false;
  TRY(TRITONBACKEND_ModelAutoCompleteConfig(handle, &may_complete));
  TRY(settle_batching(model, engine, may_complete));
  if (may_complete) TRY(complete_tensors(model, engine));
  TRY(check_names(model->config, "input", engine));
  TRY(check_names(model->config, "output", engine));
  for (int i = 0; (tensor = ingot_engine_tensor(engine, i)); i++) {
    const json_t *entry = find_entry(model->config, tensor);
    if (entry) TRY(check_entry(entry, tensor, model->has_batch));
    if (!entry && tensor->is_input) return fail(TRITON_INVALID_ARG, "the configuration lacks input '%s'", tensor->name);
  }
  return may_complete ? write_config(handle, model->config) : NULL;
}
