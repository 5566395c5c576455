// Triton's side of the backend interface, over plain structures that a test fills in. A request has one input and
// one output. Errors and messages are just text.
#include "host.h"

#include <stdlib.h>
#include <string.h>

typedef struct piece {
  void *data;
  uint64_t bytes;
  triton_memory memory;
} piece;

struct TRITONBACKEND_ModelInstance {
  triton_model *model;
  triton_kind kind;
  int runs;
  void *state;
};

// It also serves as its own input, response and output.
struct TRITONBACKEND_Request {
  triton_dtype dtype;
  uint32_t rank;
  int64_t dims[4];
  piece input[2], output;
  const char *output_name;
  int64_t output_rows;
  int responses, releases;
  char error[512];
};

#define GIVE(pointer, value) return *(pointer) = (value), NULL

// NOLINTBEGIN(misc-unused-parameters): the signatures are Triton's
#pragma GCC diagnostic ignored "-Wunused-parameter"

triton_error *TRITONSERVER_ErrorNew(triton_code code, const char *text) { return (triton_error *)strdup(text); }
void TRITONSERVER_ErrorDelete(triton_error *error) { free(error); }
const char *TRITONSERVER_ErrorMessage(triton_error *error) { return (const char *)error; }
triton_error *TRITONSERVER_LogMessage(triton_level level, const char *file, int line, const char *text) { return NULL; }
triton_error *TRITONSERVER_MessageNewFromSerializedJson(triton_message **message, const char *text, size_t size) {
  GIVE(message, (triton_message *)strndup(text, size));
}
triton_error *TRITONSERVER_MessageSerializeToJson(triton_message *message, const char **text, size_t *size) {
  *text = (const char *)message;
  GIVE(size, strlen(*text));
}
triton_error *TRITONSERVER_MessageDelete(triton_message *message) {
  free(message);
  return NULL;
}

triton_error *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor) {
  *major = TRITON_API_MAJOR;
  GIVE(minor, TRITON_API_MINOR);
}
triton_error *TRITONBACKEND_ModelName(triton_model *model, const char **name) { GIVE(name, "model"); }
triton_error *TRITONBACKEND_ModelVersion(triton_model *model, uint64_t *version) { GIVE(version, 1); }
triton_error *TRITONBACKEND_ModelRepository(triton_model *model, triton_artifact *artifact, const char **folder) {
  GIVE(folder, model->folder);
}
triton_error *TRITONBACKEND_ModelConfig(triton_model *model, uint32_t version, triton_message **config) {
  GIVE(config, (triton_message *)strdup(model->config));
}
triton_error *TRITONBACKEND_ModelAutoCompleteConfig(triton_model *model, bool *may_complete) {
  GIVE(may_complete, true);
}
triton_error *TRITONBACKEND_ModelSetConfig(triton_model *model, uint32_t version, triton_message *config) {
  return NULL;
}
triton_error *TRITONBACKEND_ModelState(triton_model *model, void **state) { GIVE(state, model->state); }
triton_error *TRITONBACKEND_ModelSetState(triton_model *model, void *state) { GIVE(&model->state, state); }

triton_error *TRITONBACKEND_ModelInstanceModel(triton_instance *instance, triton_model **model) {
  GIVE(model, instance->model);
}
triton_error *TRITONBACKEND_ModelInstanceKind(triton_instance *instance, triton_kind *kind) {
  GIVE(kind, instance->kind);
}
triton_error *TRITONBACKEND_ModelInstanceDeviceId(triton_instance *instance, int32_t *gpu) { GIVE(gpu, 0); }
triton_error *TRITONBACKEND_ModelInstanceProfileCount(triton_instance *instance, uint32_t *count) { GIVE(count, 0); }
triton_error *TRITONBACKEND_ModelInstanceProfileName(triton_instance *instance, uint32_t index, const char **name) {
  return TRITONSERVER_ErrorNew(TRITON_NOT_FOUND, "the instance names no profile");
}
triton_error *TRITONBACKEND_ModelInstanceState(triton_instance *instance, void **state) {
  GIVE(state, instance->state);
}
triton_error *TRITONBACKEND_ModelInstanceSetState(triton_instance *instance, void *state) {
  GIVE(&instance->state, state);
}
triton_error *TRITONBACKEND_ModelInstanceReportStatistics(triton_instance *instance, triton_request *request,
                                                          bool success, uint64_t start, uint64_t compute_start,
                                                          uint64_t compute_end, uint64_t end) {
  return NULL;
}
triton_error *TRITONBACKEND_ModelInstanceReportBatchStatistics(triton_instance *instance, uint64_t rows, uint64_t start,
                                                               uint64_t compute_start, uint64_t compute_end,
                                                               uint64_t end) {
  GIVE(&instance->runs, instance->runs + 1);
}

triton_error *TRITONBACKEND_RequestInput(triton_request *request, const char *name, triton_input **input) {
  GIVE(input, (triton_input *)request);
}
triton_error *TRITONBACKEND_RequestOutputCount(triton_request *request, uint32_t *count) { GIVE(count, 1); }
triton_error *TRITONBACKEND_RequestOutputName(triton_request *request, uint32_t index, const char **name) {
  GIVE(name, request->output_name);
}
triton_error *TRITONBACKEND_RequestRelease(triton_request *request, uint32_t flags) {
  GIVE(&request->releases, request->releases + 1);
}

triton_error *TRITONBACKEND_InputProperties(triton_input *input, const char **name, triton_dtype *dtype,
                                            const int64_t **dims, uint32_t *rank, uint64_t *bytes,
                                            uint32_t *piece_count) {
  const triton_request *request = (triton_request *)input;
  if (dtype) *dtype = request->dtype;
  if (dims) *dims = request->dims;
  if (rank) *rank = request->rank;
  if (bytes) *bytes = request->input[0].bytes + request->input[1].bytes;
  if (piece_count) *piece_count = request->input[1].bytes ? 2 : 1;
  return NULL;
}

triton_error *TRITONBACKEND_InputBuffer(triton_input *input, uint32_t index, const void **data, uint64_t *bytes,
                                        triton_memory *memory, int64_t *gpu) {
  const piece *part = &((triton_request *)input)->input[index];
  *data = part->data;
  *bytes = part->bytes;
  *memory = part->memory;
  GIVE(gpu, 0);
}

triton_error *TRITONBACKEND_ResponseNew(triton_response **response, triton_request *request) {
  GIVE(response, (triton_response *)request);
}

triton_error *TRITONBACKEND_ResponseOutput(triton_response *response, triton_output **output, const char *name,
                                           triton_dtype dtype, const int64_t *dims, uint32_t rank) {
  ((triton_request *)response)->output_rows = dims[0];
  GIVE(output, (triton_output *)response);
}

triton_error *TRITONBACKEND_OutputBuffer(triton_output *output, void **data, uint64_t bytes, triton_memory *memory,
                                         int64_t *gpu) {
  const piece *part = &((triton_request *)output)->output;
  if (bytes != part->bytes) return TRITONSERVER_ErrorNew(TRITON_INTERNAL, "the output has an unexpected size");
  *data = part->data;
  *memory = part->memory;
  GIVE(gpu, 0);
}

triton_error *TRITONBACKEND_ResponseSend(triton_response *response, uint32_t flags, triton_error *error) {
  triton_request *request = (triton_request *)response;
  if (error) strncpy(request->error, (const char *)error, sizeof request->error - 1);
  GIVE(&request->responses, request->responses + 1);
}
// NOLINTEND(misc-unused-parameters)
