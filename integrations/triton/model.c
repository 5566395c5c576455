// Loads a model: finds its file, and builds or loads one engine for each device that runs it.
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "backend.h"

static const struct {
  const char *name;
  ingot_option option;
} build_parameters[] = {
    {"fp16", INGOT_OPTION_FP16},
    {"bf16", INGOT_OPTION_BF16},
    {"tf32", INGOT_OPTION_TF32},
    {"optimization_level", INGOT_OPTION_OPTIMIZATION_LEVEL},
};

// Leaves `value` alone if the parameter is not given.
static triton_error *read_parameter(const served_model *model, const char *name, int64_t *value) {
  const json_t *parameter = json_object_get(json_object_get(model->config, "parameters"), name);
  const char *text = json_string_value(json_object_get(parameter, "string_value"));
  if (!text) return NULL;
  if (!strcasecmp(text, "true") || !strcasecmp(text, "false")) {
    *value = !strcasecmp(text, "true");
    return NULL;
  }
  char *end = NULL;
  *value = strtoll(text, &end, 10);
  if (end > text && !end[strspn(end, " \t")] && *value >= 0 && *value <= INT_MAX) return NULL;
  return fail(TRITON_INVALID_ARG, "parameter '%s' is '%s', but must be true, false or a whole number", name, text);
}

static void warn_of_unused_parameters(const served_model *model) {
  const char *name = NULL;
  json_t *value = NULL;
  json_object_foreach(json_object_get(model->config, "parameters"), name, value) {
    bool is_used = !strcmp(name, "cpu_threads");
    for (size_t i = 0; i < COUNT_OF(build_parameters); i++) {
      is_used |= model->is_onnx && !strcmp(name, build_parameters[i].name);
    }
    if (!is_used) log_line(TRITON_WARN, "%s: parameter '%s' has no effect on this model", model->name, name);
  }
}

// The model's CPU instances divide among them the cores that the process may use, which a container's quota limits.
static triton_error *default_threads(const served_model *model, int64_t *out_threads) {
  const json_t *groups = json_object_get(model->config, "instance_group");
  int64_t instances = 0;
  for (size_t i = 0; i < json_array_size(groups); i++) {
    const json_t *group = json_array_get(groups, i);
    const int64_t count = config_integer(json_object_get(group, "count"));
    if (!config_is(group, "kind", "KIND_GPU")) instances += count > 0 ? count : 1;
  }
  if (instances < 2) return NULL;
  ingot_device *cpu = NULL;
  TRY_INGOT(ingot_device_open("cpu", 0, &cpu));
  const int cores = ingot_device_describe(cpu)->cpu_cores;
  ingot_device_close(cpu);
  *out_threads = cores > instances ? cores / instances : 1;
  return NULL;
}

static void log_build_message(void *user, int severity, const char *text) {
  const served_model *model = user;
  log_line(severity == INGOT_WARNING ? TRITON_WARN
           : severity == INGOT_INFO  ? TRITON_INFO
                                     : TRITON_VERBOSE,
           "%s: %s", model->name, text);
}

static triton_error *make_engine(served_model *model, ingot_device *device, ingot_options *options,
                                 ingot_engine **out_engine) {
  ingot_options_set_callbacks(options, &(ingot_callbacks){log_build_message, .user = model});
  if (!model->is_onnx) return from_ingot(ingot_engine_load(device, model->path, options, out_engine));
  for (size_t i = 0; i < COUNT_OF(build_parameters); i++) {
    int64_t value = ingot_options_get(options, build_parameters[i].option);
    TRY(read_parameter(model, build_parameters[i].name, &value));
    TRY_INGOT(ingot_options_set(options, build_parameters[i].option, value));
  }
  return from_ingot(ingot_build_file(device, model->path, options, out_engine));
}

static triton_error *add_engine(served_model *model, const char *device_name) {
  int64_t threads = 0;
  TRY(default_threads(model, &threads));
  TRY(read_parameter(model, "cpu_threads", &threads));
  placed_engine *placed = calloc(1, sizeof *placed);
  if (!placed) return out_of_memory();
  ingot_device *device = NULL;
  ingot_options *options = NULL;
  triton_error *error = from_ingot(ingot_device_open(device_name, (int)threads, &device));
  if (!error) error = from_ingot(ingot_options_create(&options));
  if (!error) error = make_engine(model, device, options, &placed->engine);
  if (error) {
    free(placed);
  } else {
    log_line(TRITON_INFO, "%s: loaded on %s", model->name, ingot_device_describe(device)->name);
    placed->next = model->engines;
    model->engines = placed;
  }
  ingot_options_destroy(options);
  ingot_device_close(device);
  return error;
}

static triton_error *add_engine_on(served_model *model, int gpu) {
  char name[16] = "cpu";
  if (gpu != ON_CPU) snprintf(name, sizeof name, "%d", gpu);
  return add_engine(model, name);
}

triton_error *find_engine(served_model *model, int gpu, ingot_engine **out_engine) {
  pthread_mutex_lock(&model->lock);
  const placed_engine *placed = model->engines;
  while (placed && ingot_device_describe(ingot_engine_device(placed->engine))->gpu_index != gpu) placed = placed->next;
  triton_error *error = placed ? NULL : add_engine_on(model, gpu);
  if (!error) *out_engine = (placed ? placed : model->engines)->engine;
  pthread_mutex_unlock(&model->lock);
  return error;
}

// The configuration is completed from an engine before any instance exists, so it goes where the first will be.
static triton_error *add_first_engine(served_model *model) {
  const json_t *group = json_array_get(json_object_get(model->config, "instance_group"), 0);
  if (config_is(group, "kind", "KIND_CPU")) return add_engine_on(model, ON_CPU);
  const json_t *gpu = json_array_get(json_object_get(group, "gpus"), 0);
  return gpu ? add_engine_on(model, (int)config_integer(gpu)) : add_engine(model, NULL);
}

static triton_error *find_file(triton_model *handle, served_model *model) {
  triton_artifact artifact = TRITON_FILESYSTEM;
  const char *folder = NULL;
  uint64_t version = 0;
  TRY(TRITONBACKEND_ModelRepository(handle, &artifact, &folder));
  TRY(TRITONBACKEND_ModelVersion(handle, &version));
  const char *given = json_string_value(json_object_get(model->config, "default_model_filename"));
  const char *names[] = {given ? given : "", "model.plan", "model.engine", "model.ingot", "model.onnx"};
  // Triton itself fills in model.plan for the platform tensorrt_plan, so that name rules out no other.
  const bool is_chosen = *names[0] && strcmp(names[0], "model.plan") != 0;
  for (size_t i = !is_chosen; i < (is_chosen ? 1 : COUNT_OF(names)); i++) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%" PRIu64 "/%s", folder, version, names[i]) >= (int)sizeof path) continue;
    model->path = realpath(path, NULL);  // a link's external data lies beside its target
    const char *extension = strrchr(names[i], '.');
    model->is_onnx = extension && !strcasecmp(extension, ".onnx");
    if (model->path) return NULL;
  }
  return fail(TRITON_NOT_FOUND, "%s/%" PRIu64 " has no %s", folder, version,
              is_chosen ? given : "model.plan, model.engine, model.ingot or model.onnx");
}

static triton_error *load_model(triton_model *handle, served_model *model) {
  TRY(TRITONBACKEND_ModelName(handle, &model->name));
  TRY(read_config(handle, &model->config));
  TRY(find_file(handle, model));
  warn_of_unused_parameters(model);
  TRY(add_first_engine(model));
  TRY(settle_config(handle, model, model->engines->engine));
  return TRITONBACKEND_ModelSetState(handle, model);
}

static void destroy_model(served_model *model) {
  if (!model) return;
  for (placed_engine *placed = model->engines, *next = NULL; placed; placed = next) {
    next = placed->next;
    ingot_engine_destroy(placed->engine);
    free(placed);
  }
  pthread_mutex_destroy(&model->lock);
  json_decref(model->config);
  free(model->path);
  free(model);
}

triton_error *TRITONBACKEND_Initialize(triton_backend *backend) {
  (void)backend;
  uint32_t major = 0, minor = 0;
  TRY(TRITONBACKEND_ApiVersion(&major, &minor));
  if (major == TRITON_API_MAJOR && minor >= TRITON_API_MINOR) return NULL;
  return fail(TRITON_UNSUPPORTED, "this Triton has backend API %u.%u, but Ingot needs %d.%d or a later %d.x", major,
              minor, TRITON_API_MAJOR, TRITON_API_MINOR, TRITON_API_MAJOR);
}

triton_error *TRITONBACKEND_ModelInitialize(triton_model *handle) {
  served_model *model = calloc(1, sizeof *model);
  if (!model) return out_of_memory();
  pthread_mutex_init(&model->lock, NULL);
  triton_error *error = load_model(handle, model);
  if (error) destroy_model(model);
  return error;
}

triton_error *TRITONBACKEND_ModelFinalize(triton_model *handle) {
  void *model = NULL;
  TRY(TRITONBACKEND_ModelState(handle, &model));
  destroy_model(model);
  return NULL;
}
