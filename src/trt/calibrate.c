// Drives a TensorRT calibrator: its cache if it has one, or else its batches.
#include <string.h>

#include "trt/trt.h"

enum { LEGACY_CALIBRATION = 0, MINMAX_CALIBRATION = 3 };

#define LEGACY_PERCENTILE 99.99

typedef struct calibration {
  ing_arena *arena;
  ingot_device *device;
  ingot_model *model;
  const ingot_trt_config *config;
  ingot_options *options;

  const char **names;
  void **addresses;
  ingot_value *given, *converted;  // a batch on the host: in TensorRT's types, and in the model's
  bool *is_on_host;
} calibration;

static const ingot_trt_range *find_range(const ingot_trt_config *config, const char *name, bool of_values) {
  const ingot_trt_profile *profile = config->calibration_profile;
  if (!profile && config->profile_count) profile = &config->profiles[0];
  for (int i = 0; profile && i < profile->count; i++) {
    const ingot_trt_range *range = &profile->ranges[i];
    if (range->of_values == of_values && strcmp(range->name, name) == 0) return range;
  }
  return NULL;
}

static ingot_value host_tensor(ing_arena *arena, ingot_dtype dtype, const ingot_shape *shape) {
  void *data = ing_arena_alloc(arena, (size_t)ingot_shape_count(shape) + 1, ingot_dtype_size(dtype));
  return (ingot_value){INGOT_TENSOR, dtype, *shape, data};
}

static void prepare_input(calibration *job, int index) {
  const ingot_tensor_info *input = ingot_model_tensor(job->model, index);
  const ingot_trt_range *range = find_range(job->config, input->name, false);
  const ingot_shape *shape = range ? &range->range.opt : &input->shape;
  if (ingot_shape_count(shape) < 0 || input->dtype == INGOT_STRING) {
    ing_status status =
        ing_error(ING_INVALID_ARGUMENT, "the size of a calibration batch for '%s' is not known", input->name);
    ing_raise(job->arena, ing_with_remedy(status, "add a profile whose opt shape is that of the batches"));
  }
  job->names[index] = input->name;
  job->is_on_host[index] = find_range(job->config, input->name, true) != NULL;
  job->given[index] = host_tensor(job->arena, ing_trt_nearest_dtype(input->dtype, job->config->int32_io), shape);
  job->converted[index] = host_tensor(job->arena, input->dtype, shape);
}

// A program may hand over a tensor that it has already freed to its allocator, so nothing else happens before this.
static ing_status fetch_input(const calibration *job, int index) {
  const ingot_value *given = &job->given[index];
  const size_t count = (size_t)ingot_shape_count(&given->shape);
  const size_t bytes = count * ingot_dtype_size(given->dtype);
  size_t available = 0;
  ING_TRY(ingot_check_address(job->is_on_host[index] ? NULL : job->device, job->addresses[index], &available));
  if (available < bytes) return ing_error(ING_INVALID_ARGUMENT, "it needs %zu bytes, but has %zu", bytes, available);
  if (job->is_on_host[index]) {
    memcpy((void *)given->data, job->addresses[index], bytes);
  } else {
    ING_TRY(ingot_copy(job->device, INGOT_TO_HOST, (void *)given->data, job->addresses[index], bytes, NULL));
    ING_TRY(ingot_stream_wait(job->device, NULL));
  }
  return ingot_convert(job->converted[index].dtype, (void *)job->converted[index].data, given->dtype, given->data,
                       count);
}

static void destroy_calibrator(void *calibrator) { ingot_calibrator_destroy(calibrator); }

static void run_batches(void *state) {
  calibration *job = state;
  ing_arena *arena = job->arena;
  const ingot_trt_calibrator *source = job->config->calibrator;
  const int count = ingot_model_input_count(job->model);
  job->names = ING_NEW(arena, const char *, count);
  job->addresses = ING_NEW(arena, void *, count);
  job->given = ING_NEW(arena, ingot_value, count);
  job->converted = ING_NEW(arena, ingot_value, count);
  job->is_on_host = ING_NEW(arena, bool, count);
  for (int i = 0; i < count; i++) prepare_input(job, i);

  ingot_calibrator *calibrator = NULL;
  ing_raise_if(arena, ingot_calibrator_create(job->model, job->options, &calibrator));
  ing_arena_defer(arena, destroy_calibrator, calibrator);
  while (source->get_batch(source->user, job->names, job->addresses, count)) {
    for (int i = 0; i < count; i++) {
      ing_raise_if(arena, ing_with_context(fetch_input(job, i), "the calibration batch for '%s'", job->names[i]));
    }
    ing_raise_if(arena, ingot_calibrator_add(calibrator, job->converted));
  }

  ingot_calibration method = INGOT_CALIBRATE_ENTROPY;
  if (source->algorithm == LEGACY_CALIBRATION) method = INGOT_CALIBRATE_PERCENTILE;
  if (source->algorithm == MINMAX_CALIBRATION) method = INGOT_CALIBRATE_MIN_MAX;
  char *cache = NULL;
  size_t size = 0;
  ing_raise_if(arena, ingot_calibrator_write(calibrator, method, LEGACY_PERCENTILE, &cache, &size));
  ing_arena_defer(arena, ingot_bytes_free, cache);
  source->write_cache(source->user, cache, size);
  ing_raise_if(arena, ingot_options_read_calibration(job->options, job->model, cache, size));
}

ing_status ing_trt_calibrate(ingot_device *device, ingot_model *model, const ingot_trt_config *config,
                             ingot_options *options) {
  size_t size = 0;
  const void *cache = config->calibrator->read_cache(config->calibrator->user, &size);
  if (cache && size) {
    return ing_with_context(ingot_options_read_calibration(options, model, cache, size), "the calibration cache");
  }
  calibration job = {NULL, device, model, config, options};
  return ing_in_scratch_arena(&job.arena, run_batches, &job);
}
