// The flags that measure a model on samples before it is built: --calib, --calibData, --saveCalib and --maxError.
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "building.h"
#include "ingot_precision.h"
#include "inputs.h"

static void destroy_calibrator(void *calibrator) { ingot_calibrator_destroy(calibrator); }
static bool is_random(const settings *s) { return strcmp(s->calib_data, "random") == 0; }

// Files and folders in the order of their names. A folder that holds input_0 is itself the one sample.
static strings list_samples(const settings *s) {
  strings samples = {0};
  if (is_random(s) || is_tensor_file(s->calib_data) || find_numbered_file(s->calib_data, "input", 0)) {
    PUSH(samples, s->calib_data);
    return samples;
  }
  struct dirent **entries = NULL;
  const int count = scandir(s->calib_data, &entries, NULL, alphasort);
  if (count < 0) fail("name a folder of samples", "--calibData: cannot read '%s': %s", s->calib_data, strerror(errno));
  for (int i = 0; i < count; i++) {
    const char *path = FORMAT("%s/%s", s->calib_data, entries[i]->d_name);
    if (entries[i]->d_name[0] != '.' && (is_tensor_file(path) || is_folder(path))) PUSH(samples, path);
    free(entries[i]);
  }
  free(entries);
  if (samples.count == 0) {
    fail("put a .npy file in it for each sample, or a folder with input_0.npy, input_1.npy, ...",
         "--calibData: '%s' holds no samples", s->calib_data);
  }
  return samples;
}

static ingot_value random_input(const settings *s, const ingot_tensor_info *info, uint64_t *seed) {
  const char *given = s->shapes || s->profiles.count == 0 ? s->shapes : s->profiles.items[0].opt;
  const char *dims = find_value(parse_shapes("--shapes", given), info->name);
  ingot_shape shape = dims ? parse_shape("--shapes", dims) : info->shape;
  if (shape.rank < 0) fail("give it with --shapes", "the model does not state the rank of input '%s'", info->name);
  for (int k = 0; k < shape.rank; k++) {
    if (shape.dims[k] < 0 || (k == 0 && shape.rank > 1 && info->shape.dims[0] < 0)) shape.dims[k] = 1;
  }
  return random_value(info->dtype, &shape, seed, -1, 1);
}

static ingot_value read_input(const ingot_model *model, const char *sample, int index) {
  const ingot_tensor_info *info = ingot_model_tensor(model, index);
  const bool is_single = !is_folder(sample) && ingot_model_input_count(model) == 1;
  const char *path = is_single ? sample : find_numbered_file(sample, "input", index);
  if (!path) {
    fail("make each sample a folder, with a numbered file for each input",
         "the sample '%s' has no input_%d.npy for input '%s'", sample, index, info->name);
  }
  const ingot_value value = read_tensor_file(path);
  return fit_input_type(info, &value, path);
}

static void read_sample(const settings *s, const ingot_model *model, const char *sample, ingot_value *out_inputs) {
  uint64_t seed = 1;
  for (int i = 0; i < ingot_model_input_count(model); i++) {
    out_inputs[i] = is_random(s) ? random_input(s, ingot_model_tensor(model, i), &seed) : read_input(model, sample, i);
  }
}

static ingot_calibration parse_method(const char *text, double *out_percentile) {
  static const char *const names[] = {[INGOT_CALIBRATE_LEAST_SQUARES] = "mse",
                                      [INGOT_CALIBRATE_ENTROPY] = "entropy",
                                      [INGOT_CALIBRATE_MIN_MAX] = "minmax",
                                      [INGOT_CALIBRATE_PERCENTILE] = "percentile"};
  *out_percentile = 99.99;
  for (int i = 0; i < ING_COUNT_OF(names); i++) {
    if (!text || strcasecmp(text, names[i]) == 0) return (ingot_calibration)i;
  }
  char *end = NULL;
  if (strncasecmp(text, "percentile:", 11) == 0) *out_percentile = strtod(text + 11, &end);
  if (!end || *end || !(*out_percentile > 0 && *out_percentile <= 100)) {
    fail("choose mse, entropy, minmax, percentile, or one such as percentile:99.999",
         "--calibMethod: '%s' is not a method", text);
  }
  return INGOT_CALIBRATE_PERCENTILE;
}

typedef struct sample_job {
  const settings *settings;
  const ingot_model *model;
  const char *sample;
  ingot_calibrator *calibrator;
} sample_job;

static tensors add_sample(void *state) {
  const sample_job *job = state;
  ingot_value *inputs = NEW(ingot_value, ingot_model_input_count(job->model));
  read_sample(job->settings, job->model, job->sample, inputs);
  check_status(ing_with_context(adopt(ingot_calibrator_add(job->calibrator, inputs)), "sample '%s'", job->sample));
  return (tensors){0};
}

static ing_file calibrate(const settings *s, ingot_model *model, const ingot_options *options) {
  double percentile = 0;
  const ingot_calibration method = parse_method(s->calib_method, &percentile);
  const strings samples = list_samples(s);
  ingot_calibrator *calibrator = NULL;
  check(ingot_calibrator_create(model, options, &calibrator));
  ing_arena_defer(arena, destroy_calibrator, calibrator);
  for (int i = 0; i < samples.count; i++) {
    if (!show_progress(NULL, "calibrating", i, samples.count)) fail(NULL, "interrupted");
    // Each sample is read into an arena of its own, so that a large set need not fit in memory.
    keep_only_results(add_sample, &(sample_job){s, model, samples.items[i], calibrator});
  }
  clear_progress();
  log_info("Calibrated on %d sample%s.", samples.count, samples.count == 1 ? "" : "s");
  char *cache = NULL;
  size_t size = 0;
  check(ingot_calibrator_write(calibrator, method, percentile, &cache, &size));
  ing_arena_defer(arena, ingot_bytes_free, cache);
  return (ing_file){cache, size};
}

static void limit_error(const settings *s, ingot_device *device, ingot_model *model, ingot_options *options) {
  const strings samples = list_samples(s);
  const int input_count = ingot_model_input_count(model);
  ingot_value *inputs = NEW(ingot_value, (size_t)samples.count * input_count);
  for (int i = 0; i < samples.count; i++) read_sample(s, model, samples.items[i], inputs + (size_t)i * input_count);
  char *choice = NULL;
  check(ingot_options_limit_error(options, device, model, inputs, samples.count, s->max_error, &choice));
  ing_arena_defer(arena, ingot_bytes_free, choice);
  clear_progress();
  if (*choice) {
    log_info("To stay within --maxError=%g: --layerPrecisions=%s", s->max_error, choice);
  } else {
    log_info("No layer has to be widened to stay within --maxError=%g.", s->max_error);
  }
}

static void check_flags(const settings *s) {
  if (s->max_error != 0 && !s->calib_data)
    fail("give them with --calibData=DIR", "--maxError needs samples to measure on");
  if (s->save_calib && !s->calib_data && !s->calib)
    fail("give them with --calibData=DIR", "--saveCalib needs samples to calibrate on");
  if (s->calib_data && is_random(s) && (s->save_calib || s->save_engine)) {
    fail("calibrate on real samples, with --calibData=DIR",
         "--calibData=random is only for timing, so its results cannot be saved");
  }
  if (!s->int8 && !s->fp8 && !s->save_calib && (s->calib || (s->calib_data && s->max_error == 0))) {
    log_warning("Calibration changes no layer without --int8 or --fp8.");
  }
}

void apply_calibration(const settings *s, ingot_device *device, ingot_model *model, ingot_options *options) {
  check_flags(s);
  const bool calibrates = s->calib_data && !s->calib && (s->int8 || s->fp8 || s->save_calib);
  if (s->calib && s->calib_data && s->max_error == 0)
    log_warning("--calib gives the scales, so --calibData is not used.");
  if (s->calib || calibrates) {
    if (!s->scales->bytes)
      *s->scales = calibrates ? calibrate(s, model, options) : ing_arena_read_file(arena, s->calib);
    const ing_file cache = *s->scales;
    check_status(ing_with_context(adopt(ingot_options_read_calibration(options, model, cache.bytes, cache.size)),
                                  "'%s'", calibrates ? s->calib_data : s->calib));
    if (s->save_calib) check_status(ing_file_write(s->save_calib, cache.bytes, cache.size));
  }
  if (s->max_error != 0) limit_error(s, device, model, options);
}
