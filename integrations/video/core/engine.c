// Builds a model's engine, and caches it beside the model with a stamp of what it was built from.
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/stages.h"
#include "ingot_precision.h"

enum { STAMP_SIZE = 256 };

bool vid_input_shape(const vid_settings *s, const ingot_tensor_info *input, ingot_shape *out_shape, vid_error *error) {
  static const char *const names[] = {"channels", "height", "width"};
  const int64_t wanted[] = {vid_channels(s), s->height, s->width};
  *out_shape = input->shape;
  if (out_shape->rank != 4) {
    return vid_fail(error, "input '%s' has %d dimensions, but a batch of pictures has 4", input->name, out_shape->rank);
  }
  for (int i = 0; i < 3; i++) {
    int64_t *dim = &out_shape->dims[1 + (s->channels_last ? (i + 2) % 3 : i)];
    if (*dim < 0 && !wanted[i])
      return vid_fail(error, "input '%s' has no fixed %s; set infer-dims", input->name, names[i]);
    if (*dim < 0) *dim = wanted[i];
    if (wanted[i] && *dim != wanted[i]) {
      return vid_fail(error,
                      "input '%s' has %s %" PRId64 ", but the config needs %" PRId64
                      "; check infer-dims, network-input-order and model-color-format",
                      input->name, names[i], *dim, wanted[i]);
    }
  }
  if (out_shape->dims[0] < 0) out_shape->dims[0] = s->batch_size;
  return true;
}

bool vid_visit_model_files(const vid_settings *s, bool (*visit)(void *state, const char *path, vid_error *error),
                           void *state, vid_error *error) {
  ingot_model *model = NULL;
  bool ok = visit(state, s->onnx_path, error) && vid_check(error, ingot_model_open(s->onnx_path, &model));
  const char *slash = strrchr(s->onnx_path, '/');
  for (int i = 0; ok && ingot_model_external_file(model, i); i++) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - s->onnx_path) : 0, s->onnx_path,
             ingot_model_external_file(model, i));
    ok = visit(state, path, error);
  }
  ingot_model_destroy(model);
  return ok;
}

static bool hash_file(void *state, const char *path, vid_error *error) {
  uint64_t *hash = state;
  FILE *file = fopen(path, "rb");
  if (!file) return vid_fail(error, "cannot read %s: %s", path, strerror(errno));
  char block[1 << 16];
  for (size_t size; (size = fread(block, 1, sizeof block, file));) *hash = XXH3_64bits_withSeed(block, size, *hash);
  fclose(file);
  return true;
}

static bool make_stamp(const vid_settings *s, char *stamp, vid_error *error) {
  uint64_t hash = s->calibration ? XXH3_64bits(s->calibration, s->calibration_size) : 0;
  if (!vid_visit_model_files(s, hash_file, &hash, error)) return false;
  snprintf(stamp, STAMP_SIZE, "%016" PRIx64 " %dx%dx%d order %d ingot %s\n", hash, vid_channels(s), s->height, s->width,
           s->channels_last, ingot_version());
  return true;
}

static bool has_stamp(const char *path, const char *stamp) {
  char found[STAMP_SIZE];
  FILE *file = fopen(path, "r");
  if (!file) return false;
  const bool same = fgets(found, sizeof found, file) && !strcmp(found, stamp);
  fclose(file);
  return same;
}

static bool write_stamp(const char *path, const char *stamp, vid_error *error) {
  FILE *file = fopen(path, "w");
  if (file) fputs(stamp, file);
  return (file && !fclose(file)) || vid_fail(error, "cannot write %s: %s", path, strerror(errno));
}

static bool configure(const vid_settings *s, const ingot_model *model, ingot_options *options, vid_error *error) {
  if (ingot_model_input_count(model) != 1) {
    return vid_fail(error, "%s has %d inputs, but a video model has one", s->onnx_path, ingot_model_input_count(model));
  }
  const ingot_tensor_info *input = ingot_model_tensor(model, 0);
  ingot_shape most;
  if (!vid_input_shape(s, input, &most, error)) return false;
  ingot_shape least = most;
  if (input->shape.dims[0] < 0) least.dims[0] = 1;
  return vid_check(error, ingot_options_set(options, INGOT_OPTION_FP16, s->fp16)) &&
         vid_check(error, ingot_options_set_shapes(options, 0, input->name, &least, &most, &most)) &&
         vid_check(error, ingot_options_set_input_format(options, input->name, INGOT_FLOAT32, INGOT_CHW));
}

// As in nvinfer, scales that cannot be used leave the model in FP16.
static bool use_int8(const vid_settings *s, ingot_options *options) {
  if (!s->calibration) return false;
  ingot_model *model = NULL;
  vid_error error;
  const bool ok =
      vid_check(&error, ingot_model_open(s->onnx_path, &model)) &&
      vid_check(&error, ingot_options_read_calibration(options, model, s->calibration, s->calibration_size)) &&
      vid_check(&error, ingot_options_set(options, INGOT_OPTION_INT8, true));
  ingot_model_destroy(model);
  if (!ok) vid_say(s, INGOT_WARNING, "FP16 is used: %s: %s", s->calibration_path, error.text);
  return ok;
}

static ingot_engine *build(const vid_settings *s, ingot_device *device, ingot_options *options, vid_error *error) {
  ingot_model *model = NULL;
  ingot_engine *engine = NULL;
  vid_say(s, INGOT_INFO, "Trying to create engine from model files");
  if (vid_check(error, ingot_model_open(s->onnx_path, &model)) && configure(s, model, options, error)) {
    vid_check(error, ingot_build(device, model, options, &engine));
  }
  ingot_model_destroy(model);
  return engine;
}

static ingot_engine *load(const vid_settings *s, ingot_device *device, const char *path, ingot_options *options,
                          vid_error *error) {
  ingot_engine *engine = NULL;
  if (!vid_check(error, ingot_engine_load(device, path, options, &engine))) return NULL;
  vid_say(s, INGOT_INFO, "Use deserialized engine model: %s", path);
  return engine;
}

static ingot_engine *load_or_build(const vid_settings *s, ingot_device *device, ingot_options *options,
                                   vid_error *error) {
  char stamp[STAMP_SIZE], path[PATH_MAX + 64], stamp_path[sizeof path + 8];
  if (!make_stamp(s, stamp, error)) return NULL;
  const char *precision = use_int8(s, options) ? "int8" : s->fp16 ? "fp16" : "fp32";
  snprintf(path, sizeof path, "%s_b%d_gpu%d_%s.ingot.engine", s->onnx_path, s->batch_size, s->gpu_id, precision);
  snprintf(stamp_path, sizeof stamp_path, "%s.stamp", path);
  vid_error ignored;
  ingot_engine *engine = has_stamp(stamp_path, stamp) ? load(s, device, path, options, &ignored) : NULL;
  if (engine) return engine;
  engine = build(s, device, options, error);
  if (!engine) return NULL;
  remove(stamp_path);  // a crash must not leave the old stamp on the new engine
  if (vid_check(&ignored, ingot_engine_save(engine, path)) && write_stamp(stamp_path, stamp, &ignored)) {
    vid_say(s, INGOT_INFO, "serialize engine to file: %s successfully", path);
  } else {
    vid_say(s, INGOT_WARNING, "the engine is not cached: %s", ignored.text);
  }
  return engine;
}

static void pass_on_warning(void *settings, int severity, const char *text) {
  if (severity == INGOT_WARNING) vid_say(settings, severity, "%s", text);
}

ingot_engine *vid_engine_open(const vid_settings *s, ingot_device *device, vid_error *error) {
  ingot_options *options = NULL;
  if (!vid_check(error, ingot_options_create(&options))) return NULL;
  ingot_options_set_callbacks(options, &(ingot_callbacks){.message = pass_on_warning, .user = (void *)s});
  ingot_engine *engine =
      s->onnx_path ? load_or_build(s, device, options, error) : load(s, device, s->engine_path, options, error);
  ingot_options_destroy(options);
  return engine;
}
