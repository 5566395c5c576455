// The part of Triton's backend interface that Ingot uses. The types have short names here; the functions have Triton's.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TRITON_API_MAJOR 1
#define TRITON_API_MINOR 10
#define TRITON_CONFIG_VERSION 1
#define TRITON_RESPONSE_FINAL 1
#define TRITON_RELEASE_ALL 1

typedef struct TRITONSERVER_Error triton_error;
typedef struct TRITONSERVER_Message triton_message;
typedef struct TRITONBACKEND_Backend triton_backend;
typedef struct TRITONBACKEND_Model triton_model;
typedef struct TRITONBACKEND_ModelInstance triton_instance;
typedef struct TRITONBACKEND_Request triton_request;
typedef struct TRITONBACKEND_Response triton_response;
typedef struct TRITONBACKEND_Input triton_input;
typedef struct TRITONBACKEND_Output triton_output;

typedef enum triton_dtype {
  TRITON_INVALID,
  TRITON_BOOL,
  TRITON_UINT8,
  TRITON_UINT16,
  TRITON_UINT32,
  TRITON_UINT64,
  TRITON_INT8,
  TRITON_INT16,
  TRITON_INT32,
  TRITON_INT64,
  TRITON_FP16,
  TRITON_FP32,
  TRITON_FP64,
  TRITON_BYTES,
  TRITON_BF16,
} triton_dtype;

typedef enum triton_code {
  TRITON_UNKNOWN,
  TRITON_INTERNAL,
  TRITON_NOT_FOUND,
  TRITON_INVALID_ARG,
  TRITON_UNAVAILABLE,
  TRITON_UNSUPPORTED,
} triton_code;

typedef enum triton_memory { TRITON_CPU_MEMORY, TRITON_PINNED_MEMORY, TRITON_GPU_MEMORY } triton_memory;
typedef enum triton_kind { TRITON_KIND_AUTO, TRITON_KIND_CPU, TRITON_KIND_GPU, TRITON_KIND_MODEL } triton_kind;
typedef enum triton_level { TRITON_INFO, TRITON_WARN, TRITON_ERROR, TRITON_VERBOSE } triton_level;
typedef enum triton_artifact { TRITON_FILESYSTEM } triton_artifact;

#pragma GCC visibility push(default)

// What the backend defines.
triton_error *TRITONBACKEND_Initialize(triton_backend *backend);
triton_error *TRITONBACKEND_ModelInitialize(triton_model *handle);
triton_error *TRITONBACKEND_ModelFinalize(triton_model *handle);
triton_error *TRITONBACKEND_ModelInstanceInitialize(triton_instance *handle);
triton_error *TRITONBACKEND_ModelInstanceFinalize(triton_instance *handle);
triton_error *TRITONBACKEND_ModelInstanceExecute(triton_instance *handle, triton_request **requests, uint32_t count);

// What the server defines.
triton_error *TRITONSERVER_ErrorNew(triton_code code, const char *text);
void TRITONSERVER_ErrorDelete(triton_error *error);
const char *TRITONSERVER_ErrorMessage(triton_error *error);
triton_error *TRITONSERVER_LogMessage(triton_level level, const char *file, int line, const char *text);
triton_error *TRITONSERVER_MessageNewFromSerializedJson(triton_message **message, const char *text, size_t size);
triton_error *TRITONSERVER_MessageSerializeToJson(triton_message *message, const char **text, size_t *size);
triton_error *TRITONSERVER_MessageDelete(triton_message *message);

triton_error *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor);
triton_error *TRITONBACKEND_ModelName(triton_model *model, const char **name);
triton_error *TRITONBACKEND_ModelVersion(triton_model *model, uint64_t *version);
triton_error *TRITONBACKEND_ModelRepository(triton_model *model, triton_artifact *artifact, const char **folder);
triton_error *TRITONBACKEND_ModelConfig(triton_model *model, uint32_t version, triton_message **config);
triton_error *TRITONBACKEND_ModelAutoCompleteConfig(triton_model *model, bool *may_complete);
triton_error *TRITONBACKEND_ModelSetConfig(triton_model *model, uint32_t version, triton_message *config);
triton_error *TRITONBACKEND_ModelState(triton_model *model, void **state);
triton_error *TRITONBACKEND_ModelSetState(triton_model *model, void *state);

triton_error *TRITONBACKEND_ModelInstanceModel(triton_instance *instance, triton_model **model);
triton_error *TRITONBACKEND_ModelInstanceKind(triton_instance *instance, triton_kind *kind);
triton_error *TRITONBACKEND_ModelInstanceDeviceId(triton_instance *instance, int32_t *gpu);
triton_error *TRITONBACKEND_ModelInstanceProfileCount(triton_instance *instance, uint32_t *count);
triton_error *TRITONBACKEND_ModelInstanceProfileName(triton_instance *instance, uint32_t index, const char **name);
triton_error *TRITONBACKEND_ModelInstanceState(triton_instance *instance, void **state);
triton_error *TRITONBACKEND_ModelInstanceSetState(triton_instance *instance, void *state);
triton_error *TRITONBACKEND_ModelInstanceReportStatistics(triton_instance *instance, triton_request *request,
                                                          bool success, uint64_t start, uint64_t compute_start,
                                                          uint64_t compute_end, uint64_t end);
triton_error *TRITONBACKEND_ModelInstanceReportBatchStatistics(triton_instance *instance, uint64_t rows, uint64_t start,
                                                               uint64_t compute_start, uint64_t compute_end,
                                                               uint64_t end);

triton_error *TRITONBACKEND_RequestInput(triton_request *request, const char *name, triton_input **input);
triton_error *TRITONBACKEND_RequestOutputCount(triton_request *request, uint32_t *count);
triton_error *TRITONBACKEND_RequestOutputName(triton_request *request, uint32_t index, const char **name);
triton_error *TRITONBACKEND_RequestRelease(triton_request *request, uint32_t flags);
triton_error *TRITONBACKEND_InputProperties(triton_input *input, const char **name, triton_dtype *dtype,
                                            const int64_t **dims, uint32_t *rank, uint64_t *bytes,
                                            uint32_t *piece_count);
// In this call and in OutputBuffer, `memory` and `gpu` go in as a wish and come back as the truth.
triton_error *TRITONBACKEND_InputBuffer(triton_input *input, uint32_t index, const void **data, uint64_t *bytes,
                                        triton_memory *memory, int64_t *gpu);

triton_error *TRITONBACKEND_ResponseNew(triton_response **response, triton_request *request);
triton_error *TRITONBACKEND_ResponseOutput(triton_response *response, triton_output **output, const char *name,
                                           triton_dtype dtype, const int64_t *dims, uint32_t rank);
triton_error *TRITONBACKEND_OutputBuffer(triton_output *output, void **data, uint64_t bytes, triton_memory *memory,
                                         int64_t *gpu);
triton_error *TRITONBACKEND_ResponseSend(triton_response *response, uint32_t flags, triton_error *error);

#pragma GCC visibility pop
