// Builds a network under a TensorRT builder config, and loads engines.
#include <stdlib.h>

#include "engine/types.h"
#include "trt/trt.h"

enum {
  FLAG_FP16 = 0,
  FLAG_INT8 = 1,
  FLAG_GPU_FALLBACK = 3,
  FLAG_DISABLE_TIMING_CACHE = 5,
  FLAG_TF32 = 6,
  FLAG_SAFETY_SCOPE = 8,
  FLAG_OBEY_PRECISION_CONSTRAINTS = 9,
  FLAG_PREFER_PRECISION_CONSTRAINTS = 10,
  FLAG_ERROR_ON_TIMING_CACHE_MISS = 16,
  FLAG_BF16 = 17,
};

#define MAX_OPTIMIZATION_LEVEL 5
#define MAX_TIMING_RUNS 1000

static bool has_flag(const ingot_trt_config *config, int flag) { return (config->flags >> flag) & 1; }

ingot_error *ingot_trt_open_device(int cpu_threads, ingot_device **out_device) {
  const char *name = getenv("INGOT_DEVICE");
  ing_status status = ingot_device_open(name, cpu_threads, out_device);
  return name ? ing_with_context(status, "INGOT_DEVICE") : status;
}

ingot_error *ingot_trt_check_range(const ingot_trt_range *range) {
  const ingot_shape *min = &range->range.min;
  const ingot_shape *opt = &range->range.opt;
  const ingot_shape *max = &range->range.max;
  bool is_ordered = min->rank == opt->rank && opt->rank == max->rank;
  for (int i = 0; is_ordered && i < min->rank; i++) {
    is_ordered =
        (range->of_values || min->dims[i] >= 0) && min->dims[i] <= opt->dims[i] && opt->dims[i] <= max->dims[i];
  }
  if (is_ordered) return ING_OK;
  return ing_error(ING_INVALID_ARGUMENT,
                   "input '%s' has min %s, opt %s and max %s; they need equal ranks, and 0 <= min <= opt <= max",
                   range->name, ing_label_shape(min).chars, ing_label_shape(opt).chars, ing_label_shape(max).chars);
}

ingot_error *ingot_trt_create_timing_cache(const void *bytes, size_t size, const ingot_trt_logger *logger,
                                           ingot_timing_cache **out_cache) {
  ING_TRY(ingot_timing_cache_create(out_cache));
  ing_status status =
      ing_with_context(ingot_timing_cache_merge(*out_cache, bytes, size), "starting a new timing cache");
  if (status) ing_trt_log(logger, ING_TRT_WARNING, ing_status_message(status));
  ing_status_free(status);
  return ING_OK;
}

static ing_status check_config(const ingot_trt_config *config) {
  if (config->wants_safety || has_flag(config, FLAG_SAFETY_SCOPE)) {
    return ing_with_remedy(ing_error(ING_UNSUPPORTED, "Ingot has no safety-certified runtime"),
                           "build with EngineCapability STANDARD, and without SAFETY_SCOPE");
  }
  if (config->wants_dla && !has_flag(config, FLAG_GPU_FALLBACK)) {
    return ing_with_remedy(ing_error(ING_UNSUPPORTED, "Ingot has no DLA back end"),
                           "set the builder flag GPU_FALLBACK, or leave the default device type as GPU");
  }
  if (config->wants_dla)
    ing_trt_log(&config->logger, ING_TRT_WARNING, "Ingot has no DLA back end: no layer runs on it");
  return ING_OK;
}

// A network with Q/DQ nodes asks for int8 by itself.
static bool is_quantized(const ingot_network *network) {
  const ingot_layer_info *layer = NULL;
  for (int i = 0; (layer = ingot_network_layer(network, i)); i++) {
    if (layer->type == INGOT_LAYER_QUANTIZE) return true;
  }
  return false;
}

static bool may_quantize(const ingot_trt_config *config) {
  return !config->is_strongly_typed && has_flag(config, FLAG_INT8);
}

static ing_status set_numbers(const ingot_network *network, const ingot_trt_config *config, ingot_options *options) {
  const bool may_narrow = !config->is_strongly_typed;
  const int level = config->optimization_level;
  const int runs = config->timing_runs < MAX_TIMING_RUNS ? config->timing_runs : MAX_TIMING_RUNS;
  const struct {
    ingot_option option;
    int64_t value;
  } numbers[] = {
      {INGOT_OPTION_FP16, may_narrow && has_flag(config, FLAG_FP16)},
      {INGOT_OPTION_BF16, may_narrow && has_flag(config, FLAG_BF16)},
      {INGOT_OPTION_INT8, may_quantize(config) || is_quantized(network)},
      {INGOT_OPTION_TF32, has_flag(config, FLAG_TF32)},
      {INGOT_OPTION_DISK_CACHE, !has_flag(config, FLAG_DISABLE_TIMING_CACHE)},
      {INGOT_OPTION_OPTIMIZATION_LEVEL, level < MAX_OPTIMIZATION_LEVEL ? level : MAX_OPTIMIZATION_LEVEL},
      {INGOT_OPTION_WORKSPACE_BYTES, config->workspace_bytes > INT64_MAX ? 0 : (int64_t)config->workspace_bytes},
      {INGOT_OPTION_OBEY_PRECISION, has_flag(config, FLAG_OBEY_PRECISION_CONSTRAINTS)},
      {INGOT_OPTION_INT32_IO, config->int32_io},
      {INGOT_OPTION_TACTIC_SOURCES, config->tactic_sources & (INGOT_TACTIC_CUBLAS_LT | INGOT_TACTIC_CUDNN)},
      {INGOT_OPTION_TIMING_RUNS, runs > 1 ? runs : ingot_options_get(NULL, INGOT_OPTION_TIMING_RUNS)},
      {INGOT_OPTION_REQUIRE_TIMINGS, has_flag(config, FLAG_ERROR_ON_TIMING_CACHE_MISS)},
  };
  for (int i = 0; i < ING_COUNT_OF(numbers); i++) {
    ING_TRY(ingot_options_set(options, numbers[i].option, numbers[i].value));
  }
  return ING_OK;
}

static ing_status set_profiles(const ingot_trt_config *config, ingot_options *options) {
  for (int profile = 0; profile < config->profile_count; profile++) {
    for (int i = 0; i < config->profiles[profile].count; i++) {
      const ingot_trt_range *given = &config->profiles[profile].ranges[i];
      ING_TRY((given->of_values ? ingot_options_set_values : ingot_options_set_shapes)(
          options, profile, given->name, &given->range.min, &given->range.opt, &given->range.max));
    }
  }
  return ING_OK;
}

static ing_status set_formats(ingot_network *network, const ingot_trt_config *config, ingot_options *options) {
  const ingot_network_info info = ingot_network_describe(network);
  for (int i = 0; i < info.input_count + info.output_count; i++) {
    const bool is_input = i < info.input_count;
    const int id = is_input ? info.inputs[i] : info.outputs[i - info.input_count];
    ingot_tensor_info own;
    ingot_dtype shown = INGOT_NO_TYPE;
    ING_TRY(ingot_network_infer(network, id, &own));
    ING_TRY(ingot_trt_tensor_dtype(network, id, config->int32_io, &shown));
    if (shown == own.dtype && own.layout == INGOT_CHW) continue;
    ING_TRY((is_input ? ingot_options_set_input_format : ingot_options_set_output_format)(options, own.name, shown,
                                                                                          own.layout));
  }
  return ING_OK;
}

// Integer layers are exact anyway, and a result is int8 only where its readers are.
static ing_status set_precisions(const ingot_network *network, ingot_options *options) {
  const ingot_layer_info *layer = NULL;
  for (int i = 0; (layer = ingot_network_layer(network, i)); i++) {
    const ingot_layer_settings *asked = &layer->settings;
    if (asked->precision == INGOT_INT8 || (asked->precision && ing_dtype_is_float((ing_dtype)asked->precision))) {
      ING_TRY(ingot_options_set_node_precision(options, asked->name, asked->precision));
    }
    if (asked->output_dtype && ing_dtype_is_float((ing_dtype)asked->output_dtype)) {
      ING_TRY(ingot_options_set_node_output_type(options, asked->name, asked->output_dtype));
    }
  }
  return ING_OK;
}

static ing_status set_scales(const ingot_network *network, ingot_options *options) {
  const ingot_tensor_settings *tensor = NULL;
  for (int i = 0; (tensor = ingot_network_tensor(network, i)); i++) {
    if (tensor->range > 0) ING_TRY(ingot_options_set_scale(options, tensor->name, tensor->range / INT8_MAX));
  }
  return ING_OK;
}

typedef struct job {
  ing_trt_observer observer;
  ingot_device *device;
  ingot_options *options;
  ingot_model *model;
  ingot_engine *engine;
} job;

static ing_status begin(job *work) {
  ING_TRY(ingot_trt_open_device(work->observer.config->threads, &work->device));
  ING_TRY(ingot_options_create(&work->options));
  const ingot_callbacks callbacks = ing_trt_observe(&work->observer);
  ingot_options_set_callbacks(work->options, &callbacks);
  return ING_OK;
}

static ing_status finish(job *work, ing_status status, ingot_trt_engine **out_engine) {
  ingot_model_destroy(work->model);
  ingot_options_destroy(work->options);
  ingot_device_close(work->device);
  return status ? status : ing_trt_wrap(work->engine, out_engine);
}

static ing_status build(job *work, ingot_network *network) {
  const ingot_trt_config *config = work->observer.config;
  ING_TRY(check_config(config));
  ING_TRY(ingot_network_export(network, &work->model));
  ING_TRY(begin(work));
  ING_TRY(set_numbers(network, config, work->options));
  ING_TRY(set_profiles(config, work->options));
  ING_TRY(set_formats(network, config, work->options));
  if (has_flag(config, FLAG_OBEY_PRECISION_CONSTRAINTS) || has_flag(config, FLAG_PREFER_PRECISION_CONSTRAINTS)) {
    ING_TRY(set_precisions(network, work->options));
  }
  if (config->calibrator && may_quantize(config) && !is_quantized(network)) {
    ING_TRY(ing_trt_calibrate(work->device, work->model, config, work->options));
  }
  ING_TRY(set_scales(network, work->options));
  if (config->timing_cache) ingot_options_set_timing_cache(work->options, config->timing_cache);
  return ingot_build(work->device, work->model, work->options, &work->engine);
}

ingot_error *ingot_trt_build(ingot_network *network, const ingot_trt_config *config, ingot_trt_engine **out_engine) {
  const ingot_trt_monitor *monitor = config->monitor;
  job work = {{config}};
  if (monitor) monitor->phase_start(monitor->user, ING_TRT_TOP_PHASE, NULL, 1);
  ing_status status = build(&work, network);
  if (monitor) {
    ing_trt_end_phase(&work.observer);
    if (!status && !monitor->step_complete(monitor->user, ING_TRT_TOP_PHASE, 0)) {
      ingot_engine_destroy(work.engine);
      status = ing_error(ING_CANCELLED, "the progress monitor cancelled the build");
    }
    monitor->phase_finish(monitor->user, ING_TRT_TOP_PHASE);
  }
  return finish(&work, status, out_engine);
}

ingot_error *ingot_trt_deserialize(const void *bytes, size_t size, const ingot_trt_config *config,
                                   ingot_trt_engine **out_engine) {
  job work = {
      {&(ingot_trt_config){.threads = config->threads, .keep_going = config->keep_going, .logger = config->logger}}};
  ing_status status = begin(&work);
  if (!status) status = ingot_engine_deserialize(work.device, bytes, size, work.options, &work.engine);
  return finish(&work, status, out_engine);
}
