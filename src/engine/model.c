// Reads models and lone tensors for the public API, and says what a model takes and gives.
#include "engine/model.h"

#include <string.h>

#include "base/file.h"

static ing_status open_stored(void *user, const char *location, ing_onnx_bytes *out_bytes) {
  const ing_external_file *file = ing_table_find(user, location, strlen(location));
  if (!file) return ing_error(ING_DAMAGED, "the external data '%s' is missing", location);
  *out_bytes = (ing_onnx_bytes){file->content.bytes, file->content.size};
  return ING_OK;
}

ing_onnx_model *ing_source_parse(ing_arena *arena, const ing_source *source) {
  ing_table files = {.arena = arena};
  for (int i = 0; i < source->externals.count; i++) {
    ing_external_file *file = &source->externals.items[i];
    *ing_table_slot(&files, file->location, strlen(file->location)) = file;
  }
  const ing_onnx_bytes bytes = {source->model.bytes, source->model.size};
  return ing_onnx_parse(arena, bytes, &(ing_onnx_external){open_stored, &files, source->sparse});
}

bool ing_is_dim_name(const char *name) {
  return *name && strcmp(name, "?") != 0 && strcmp(name, "-1") != 0 && strcmp(name, "None") != 0;
}

static ingot_tensor_info describe_value(ing_arena *arena, const ing_onnx_value *value, bool is_input) {
  ingot_tensor_info info = {.name = ing_arena_format(arena, "%s", value->name), .is_input = is_input, .shape = {-1}};
  const ing_onnx_type *type = &value->type;
  info.is_optional = type->kind == ING_ONNX_OPTIONAL;
  if (info.is_optional) type = type->element;
  info.kind = type->kind == ING_ONNX_SEQUENCE ? INGOT_SEQUENCE : INGOT_TENSOR;
  if (info.kind == INGOT_SEQUENCE) type = type->element;
  if (type->kind == ING_ONNX_UNTYPED) return info;
  if (type->kind != ING_ONNX_TENSOR) {
    ing_raise(arena, ing_error(ING_UNSUPPORTED, "'%s' is not a tensor, a sequence of tensors or an optional of either",
                               value->name));
  }
  if (type->rank > INGOT_MAX_RANK) {
    ing_raise(arena,
              ing_error(ING_LIMIT, "'%s' has rank %d; the limit is %d", value->name, type->rank, INGOT_MAX_RANK));
  }
  info.dtype = (ingot_dtype)type->dtype;
  info.shape.rank = type->rank;
  for (int i = 0; i < type->rank; i++) {
    const ing_onnx_dim dim = type->dims[i];
    info.shape.dims[i] = dim.value < 0 ? -1 : dim.value;
    if (dim.value < 0 && ing_is_dim_name(dim.name)) info.dim_names[i] = ing_arena_format(arena, "%s", dim.name);
  }
  return info;
}

ing_signature ing_describe_graph(ing_arena *arena, const ing_onnx_graph *graph) {
  ing_table weights = {.arena = arena};
  for (int i = 0; i < graph->initializers.count; i++) {
    ing_onnx_tensor *weight = &graph->initializers.items[i];
    *ing_table_slot(&weights, weight->name, strlen(weight->name)) = weight;
  }
  ING_LIST(ingot_tensor_info) tensors = {0};
  for (int i = 0; i < graph->inputs.count; i++) {
    const ing_onnx_value *input = &graph->inputs.items[i];
    if (ing_table_find(&weights, input->name, strlen(input->name))) continue;
    ING_PUSH(arena, tensors, describe_value(arena, input, true));
  }
  const int input_count = tensors.count;
  for (int i = 0; i < graph->outputs.count; i++) {
    ING_PUSH(arena, tensors, describe_value(arena, &graph->outputs.items[i], false));
  }
  return (ing_signature){tensors.items, tensors.count, input_count};
}

typedef struct reading {
  ing_arena *arena;    // the model's
  ing_arena *scratch;  // holds the parsed graph and the mappings of external files, until the reading ends
  const char *path;
  ing_blob bytes;            // NULL bytes: read the file
  const ing_source *source;  // instead of those two
  ing_onnx_external beside;
  ing_external_file opened;
  const ing_onnx_model *parsed;
  ingot_model *model;
} reading;

ing_blob ing_copy_blob(ing_arena *arena, ing_blob blob) {
  void *bytes = ing_arena_alloc_data(arena, blob.size, 1);
  return (ing_blob){blob.size ? memcpy(bytes, blob.bytes, blob.size) : bytes, blob.size};
}

static void keep_external(void *state) {
  reading *job = state;
  ing_external_file *file = &job->opened;
  file->location = ing_arena_format(job->arena, "%s", file->location);
  file->content = ing_copy_blob(job->arena, file->content);
  ING_PUSH(job->arena, job->model->source.externals, *file);
}

static ing_status open_and_keep(void *user, const char *location, ing_onnx_bytes *out_bytes) {
  reading *job = user;
  ING_TRY(job->beside.open(job->beside.user, location, out_bytes));
  job->opened = (ing_external_file){location, {out_bytes->data, out_bytes->size}};
  return ing_catch(job->arena, keep_external, job);
}

static void parse_model(void *state) {
  reading *job = state;
  if (job->path) job->beside = ing_onnx_external_beside(job->scratch, job->path);
  const ing_onnx_bytes bytes = {job->model->source.model.bytes, job->model->source.model.size};
  job->parsed = ing_onnx_parse(job->scratch, bytes, job->path ? &(ing_onnx_external){open_and_keep, job} : NULL);
}

static void read_model(void *state) {
  reading *job = state;
  ingot_model *model = job->model = ING_NEW(job->arena, ingot_model, 1);
  model->arena = job->arena;
  if (job->bytes.bytes) {
    model->source.model = ing_copy_blob(job->arena, job->bytes);
  } else {
    const ing_file file = ing_arena_read_file(job->arena, job->path);
    model->source.model = (ing_blob){file.bytes, file.size};
  }
  ing_status status = ing_in_new_arena(&job->scratch, parse_model, job);
  ing_raise_if(job->arena, job->path ? ing_with_context(status, "'%s'", job->path) : status);
  model->signature = ing_describe_graph(job->arena, &job->parsed->graph);
}

static ing_status make_model(void (*body)(void *state), reading job, ingot_model **out_model) {
  ing_status status = ing_in_new_arena(&job.arena, body, &job);
  ing_arena_destroy(job.scratch);
  *out_model = status ? NULL : job.model;
  return status;
}

ingot_error *ingot_model_open(const char *path, ingot_model **out_model) {
  return make_model(read_model, (reading){.path = path ? path : ""}, out_model);
}

ingot_error *ingot_model_parse(const void *bytes, size_t size, const char *path, ingot_model **out_model) {
  return make_model(read_model, (reading){.path = path, .bytes = bytes ? (ing_blob){bytes, size} : (ing_blob){""}},
                    out_model);
}

static void parse_source(void *state) {
  reading *job = state;
  job->parsed = ing_source_parse(job->scratch, &job->model->source);
}

static void copy_source(void *state) {
  reading *job = state;
  const ing_source *source = job->source;
  ingot_model *model = job->model = ING_NEW(job->arena, ingot_model, 1);
  model->arena = job->arena;
  model->source.model = ing_copy_blob(job->arena, source->model);
  for (int i = 0; i < source->externals.count; i++) {
    job->opened = source->externals.items[i];
    keep_external(job);
  }
  ing_raise_if(job->arena, ing_in_new_arena(&job->scratch, parse_source, job));
  model->signature = ing_describe_graph(job->arena, &job->parsed->graph);
}

ing_status ing_model_from_source(const ing_source *source, ingot_model **out_model) {
  return make_model(copy_source, (reading){.source = source}, out_model);
}

void ingot_model_destroy(ingot_model *model) {
  if (model && ing_release(&model->references)) ing_arena_destroy(model->arena);
}

int ingot_model_tensor_count(const ingot_model *model) { return model->signature.count; }
int ingot_model_input_count(const ingot_model *model) { return model->signature.input_count; }

const ingot_tensor_info *ingot_model_tensor(const ingot_model *model, int index) {
  return index >= 0 && index < model->signature.count ? &model->signature.tensors[index] : NULL;
}

const char *ingot_model_external_file(const ingot_model *model, int index) {
  return index >= 0 && index < model->source.externals.count ? model->source.externals.items[index].location : NULL;
}

typedef struct parsed_value {
  ingot_value value;
  ing_arena *arena;
} parsed_value;

typedef struct value_job {
  ing_arena *arena;
  ing_onnx_bytes bytes;
  parsed_value *result;
} value_job;

static const void *copy_elements(ing_arena *arena, const ing_onnx_tensor *tensor) {
  if (tensor->dtype != ING_STRING) {
    return ing_arena_copy(arena, tensor->data, tensor->count, ing_dtype_size(tensor->dtype));
  }
  ingot_string *strings = ING_NEW(arena, ingot_string, tensor->count);
  for (int64_t i = 0; i < tensor->count; i++) {
    const ing_onnx_bytes text = tensor->strings[i];
    strings[i] = (ingot_string){ing_arena_copy(arena, text.data, text.size, 1), text.size};
  }
  return strings;
}

static void parse_value(void *state) {
  value_job *job = state;
  const ing_onnx_tensor *tensor = ing_onnx_parse_tensor(job->arena, job->bytes);
  if (tensor->rank > INGOT_MAX_RANK) {
    ing_raise(job->arena,
              ing_error(ING_LIMIT, "the tensor has rank %d; the limit is %d", tensor->rank, INGOT_MAX_RANK));
  }
  job->result = ING_NEW(job->arena, parsed_value, 1);
  job->result->arena = job->arena;
  ingot_value *value = &job->result->value;
  *value = (ingot_value){INGOT_TENSOR, (ingot_dtype)tensor->dtype, {tensor->rank}, copy_elements(job->arena, tensor)};
  for (int i = 0; i < tensor->rank; i++) value->shape.dims[i] = tensor->dims[i];
}

ingot_error *ingot_value_parse(const void *bytes, size_t size, ingot_value **out_value) {
  value_job job = {.bytes = {bytes, size}};
  ing_status status = ing_in_new_arena(&job.arena, parse_value, &job);
  *out_value = status ? NULL : &job.result->value;
  return status;
}

void ingot_value_destroy(ingot_value *value) {
  if (value) ing_arena_destroy(((parsed_value *)value)->arena);
}
