// Plugins: operators of your own, in C or CUDA. A plugin library needs only this header, and does not link to Ingot.
//
// Ingot loads a plugin only when its user names it; nothing in a model or an engine can. A plugin's functions may be
// called from several threads at once.
#ifndef INGOT_PLUGIN_H
#define INGOT_PLUGIN_H

#include <string.h>

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

#define INGOT_PLUGIN_ABI 1
#define INGOT_PLUGIN_MAX_TENSORS 32  // of a node's inputs, and of its outputs

// One of the three lists is set. A single number or string is a list of one; other kinds of attribute are left out.
typedef struct ingot_attribute {
  const char *name;
  int count;
  const float *floats;
  const int64_t *ints;
  const char *const *strings;
} ingot_attribute;

typedef struct ingot_plugin_tensor {
  ingot_dtype dtype;  // INGOT_NO_TYPE for an input that is left out
  ingot_shape shape;
  void *data;  // dense and row-major; NULL during `infer`. An input's must not be written
} ingot_plugin_tensor;

typedef struct ingot_plugin_call {
  const ingot_attribute *attributes;
  const ingot_plugin_tensor *inputs;
  ingot_plugin_tensor *outputs;
  int attribute_count, input_count, output_count;
  size_t workspace_bytes;  // 0, unless `infer` sets it
  void *workspace;
  void *stream;  // a CUstream, for `run_cuda`
} ingot_plugin_call;

// Each function returns NULL, or a constant text that says what is wrong.
typedef struct ingot_plugin_op {
  const char *domain;  // NULL stands for any, as in TensorRT
  const char *op_type;
  // Checks the inputs, and sets each output's type and shape. It is called while building, and before each run.
  const char *(*infer)(ingot_plugin_call *call);
  const char *(*run_cpu)(const ingot_plugin_call *call);
  // Queues the work on the stream, with the engine's CUDA context current. If it is NULL, an engine on a GPU copies the
  // tensors to the host and back for `run_cpu`.
  const char *(*run_cuda)(const ingot_plugin_call *call);
} ingot_plugin_op;

typedef struct ingot_plugin {
  int abi;  // INGOT_PLUGIN_ABI
  const ingot_plugin_op *ops;
  int op_count;
} ingot_plugin;

// What a plugin library defines.
INGOT_API const ingot_plugin *ingot_plugin_entry(void);

static inline const ingot_attribute *ingot_find_attribute(const ingot_plugin_call *call, const char *name) {
  for (int i = 0; i < call->attribute_count; i++) {
    if (strcmp(call->attributes[i].name, name) == 0) return &call->attributes[i];
  }
  return NULL;
}

// For programs: each makes a plugin's operators known to the builds and loads that get these options. They take the
// place of Ingot's own of the same name, and of an earlier plugin's. An engine file does not hold its plugins.

// The plugin must outlive the engines that use it.
INGOT_API ingot_error *ingot_options_add_plugin(ingot_options *options, const ingot_plugin *plugin);
// Runs the library's code, and keeps it loaded. INGOT_UNSUPPORTED means that the file is not a plugin of Ingot's.
INGOT_API ingot_error *ingot_options_load_plugin(ingot_options *options, const char *path);

#ifdef __cplusplus
}
#endif

#endif
