// Runs a model on frames, or on the objects in them, a batch of crops at a time.
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/stages.h"

struct vid_model {
  vid_settings settings;  // with the size that the engine takes
  ingot_device *device;
  void *stream, *library;
  ingot_engine *engine;
  ingot_context *context;
  vid_preprocessor *preprocessor;
  ingot_video_parser *parser;
  ingot_shape shape;  // of the largest batch
  int least_batch;
  char *input;
  size_t picture_bytes;
  vid_crop *crops;
  int crop_count, output_count, to_skip;
  vid_history history;
  ingot_video_output *outputs;
  float **values;  // each output's whole batch, on the host
};

static bool find_parser(vid_model *m, vid_error *error) {
  const vid_settings *s = &m->settings;
  if (s->type != VID_DETECTOR || (m->parser = vid_builtin_parser(s->parser_name))) return true;
  if (!s->parser_library)
    return vid_fail(error, "the parser '%s' is not built in; set custom-lib-path", s->parser_name);
  if (!(m->library = dlopen(s->parser_library, RTLD_NOW))) return vid_fail(error, "%s", dlerror());
  char symbol[256];
  snprintf(symbol, sizeof symbol, "ingot_parser_%s", s->parser_name);
  m->parser = (ingot_video_parser *)dlsym(m->library, symbol);
  return m->parser ||
         vid_fail(error, "%s has no parser '%s'; declare it with INGOT_BOX_PARSER from ingot_video_parser.h",
                  s->parser_library, s->parser_name);
}

static bool open_device(vid_model *m, vid_error *error) {
  char gpu[16];
  snprintf(gpu, sizeof gpu, "%d", m->settings.gpu_id);
  const char *name = m->settings.device ? m->settings.device : m->settings.gpu_id ? gpu : NULL;
  if (!vid_check(error, ingot_device_open(name, 0, &m->device))) return false;
  vid_say(&m->settings, INGOT_INFO, "Model %d runs on %s", m->settings.gie, ingot_device_describe(m->device)->name);
  return vid_check(error, ingot_stream_create(m->device, &m->stream));
}

static bool measure_input(vid_model *m, vid_error *error) {
  vid_settings *s = &m->settings;
  const ingot_tensor_info *input = ingot_engine_tensor(m->engine, 0);
  if (ingot_engine_describe(m->engine)->input_count != 1 || input->dtype != INGOT_FLOAT32 ||
      input->layout != INGOT_CHW) {
    return vid_fail(error, "the engine must have one input, of row-major float32; set onnx-file to build such a one");
  }
  ingot_range range;
  if (!vid_input_shape(s, input, &m->shape, error) || !vid_check(error, ingot_engine_range(m->engine, 0, 0, &range)))
    return false;
  m->least_batch = range.min.dims[0];
  if (range.max.dims[0] > 0 && m->shape.dims[0] > range.max.dims[0]) m->shape.dims[0] = range.max.dims[0];
  if (m->shape.dims[0] < m->least_batch) m->shape.dims[0] = m->least_batch;
  s->height = m->shape.dims[s->channels_last ? 1 : 2];
  s->width = m->shape.dims[s->channels_last ? 2 : 3];
  m->picture_bytes = sizeof(float) * vid_channels(s) * s->height * s->width;
  return true;
}

static bool allocate(vid_model *m, vid_error *error) {
  m->output_count = ingot_engine_describe(m->engine)->tensor_count - 1;
  m->crops = vid_resize(NULL, m->shape.dims[0], sizeof *m->crops);
  m->outputs = vid_resize(NULL, m->output_count, sizeof *m->outputs);
  m->values = vid_resize(NULL, m->output_count, sizeof *m->values);
  memset(m->values, 0, m->output_count * sizeof *m->values);
  const size_t bytes = m->picture_bytes * m->shape.dims[0];
  // Rows that only fill up a batch must still hold numbers.
  void *zeros = memset(vid_resize(NULL, bytes, 1), 0, bytes);
  const bool ok = vid_check(error, ingot_allocate(m->device, INGOT_DEVICE_MEMORY, bytes, (void **)&m->input)) &&
                  vid_check(error, ingot_copy(m->device, INGOT_TO_DEVICE, m->input, zeros, bytes, m->stream)) &&
                  vid_check(error, ingot_stream_wait(m->device, m->stream));
  free(zeros);
  return ok && vid_check(error, ingot_context_create(m->engine, &m->context)) &&
         vid_check(error, ingot_context_set_address(m->context, 0, m->input, bytes));
}

vid_model *vid_model_open(const vid_settings *settings, vid_error *error) {
  vid_model *m = vid_resize(NULL, 1, sizeof *m);
  *m = (vid_model){*settings};
  if (find_parser(m, error) && open_device(m, error)) m->engine = vid_engine_open(settings, m->device, error);
  if (m->engine && measure_input(m, error) && allocate(m, error)) {
    m->preprocessor = vid_preprocessor_create(&m->settings, m->device, m->stream, error);
  }
  if (m->preprocessor) return m;
  vid_model_close(m);
  return NULL;
}

void vid_model_close(vid_model *m) {
  if (!m) return;
  vid_preprocessor_destroy(m->preprocessor);
  ingot_context_destroy(m->context);
  ingot_engine_destroy(m->engine);
  if (m->input) ingot_release(m->device, INGOT_DEVICE_MEMORY, m->input);
  if (m->stream) ingot_stream_destroy(m->device, m->stream);
  ingot_device_close(m->device);
  if (m->library) dlclose(m->library);
  for (int i = 0; i < m->output_count; i++) free(m->values[i]);
  free(m->values);
  free(m->outputs);
  free(m->crops);
  free(m->history.items);
  free(m);
}

static bool fetch_output(vid_model *m, int index, int64_t batch, vid_error *error) {
  const ingot_tensor_info *info = ingot_engine_tensor(m->engine, 1 + index);
  ingot_shape shape;
  if (!vid_check(error, ingot_context_shape(m->context, 1 + index, &shape))) return false;
  if (shape.rank < 1 || shape.dims[0] != batch || info->layout != INGOT_CHW || info->dtype == INGOT_STRING) {
    return vid_fail(error, "output '%s' must be row-major numbers, with the batch as its first dimension", info->name);
  }
  const size_t count = ingot_shape_count(&shape), bytes = count * ingot_dtype_size(info->dtype);
  m->values[index] = vid_resize(m->values[index], count, sizeof(float));
  m->outputs[index] = (ingot_video_output){info->name, {shape.rank - 1}};
  memcpy(m->outputs[index].shape.dims, shape.dims + 1, (shape.rank - 1) * sizeof *shape.dims);
  if (!count) return true;
  void *raw = info->dtype == INGOT_FLOAT32 ? m->values[index] : vid_resize(NULL, bytes, 1);
  bool ok = vid_check(error, ingot_copy(m->device, INGOT_TO_HOST, raw, ingot_context_address(m->context, 1 + index),
                                        bytes, m->stream)) &&
            vid_check(error, ingot_stream_wait(m->device, m->stream));
  if (raw == m->values[index]) return ok;
  ok = ok && vid_check(error, ingot_convert(INGOT_FLOAT32, m->values[index], info->dtype, raw, count));
  free(raw);
  return ok;
}

static bool parse(vid_model *m, int row, vid_error *error) {
  const vid_settings *s = &m->settings;
  for (int i = 0; i < m->output_count; i++)
    m->outputs[i].data = m->values[i] + row * ingot_shape_count(&m->outputs[i].shape);
  if (s->type == VID_DETECTOR)
    return vid_add_detections(s, m->parser, &m->crops[row], m->outputs, m->output_count, error);
  if (s->type == VID_SEGMENTER) return vid_add_mask(s, &m->crops[row], m->outputs, error);
  const vid_crop *crop = &m->crops[row];
  const vid_object *object = s->is_secondary ? &crop->frame->objects[crop->object] : NULL;
  const int first_label = object ? object->label_count : 0;
  vid_add_labels(s, crop, m->outputs, m->output_count);
  if (object) vid_history_note(&m->history, object, first_label);
  return true;
}

static bool run_batch(vid_model *m, vid_error *error) {
  const int count = m->crop_count;
  m->crop_count = 0;
  if (!count) return true;
  ingot_shape shape = m->shape;
  shape.dims[0] = count > m->least_batch ? count : m->least_batch;
  bool ok = vid_check(error, ingot_context_set_shape(m->context, 0, &shape)) &&
            vid_check(error, ingot_context_enqueue(m->context, m->stream)) &&
            vid_check(error, ingot_context_wait(m->context, m->stream)) &&
            vid_preprocessor_wait(m->preprocessor, error);
  for (int i = 0; ok && i < m->output_count; i++) ok = fetch_output(m, i, shape.dims[0], error);
  for (int row = 0; ok && row < count; row++) ok = parse(m, row, error);
  return ok;
}

static vid_rect place(const vid_settings *s, vid_rect source) {
  vid_rect target = {0, 0, s->width, s->height};
  if (!s->keep_aspect) return target;
  const double height = (double)s->width * source.height / source.width;
  if (height <= s->height) {
    target.height = fmax(floor(height), 1);
  } else {
    target.width = fmax(floor((double)s->height * source.width / source.height), 1);
  }
  if (s->center) {
    target.left = floorf((s->width - target.width) / 2);
    target.top = floorf((s->height - target.height) / 2);
  }
  return target;
}

static bool add_crop(vid_model *m, vid_frame *frame, int object, vid_rect source, vid_error *error) {
  vid_crop *crop = &m->crops[m->crop_count];
  *crop = (vid_crop){frame, object, source, place(&m->settings, source)};
  if (!vid_preprocessor_run(m->preprocessor, crop, m->input + m->crop_count++ * m->picture_bytes, error)) return false;
  return m->crop_count < m->shape.dims[0] || run_batch(m, error);
}

static bool is_wanted(const vid_settings *s, const vid_object *object) {
  const vid_rect box = object->box;
  if (object->gie == s->gie || (s->on_gie >= 0 && object->gie != s->on_gie)) return false;
  if (box.width < fmaxf(s->min_width, 2) || box.height < fmaxf(s->min_height, 2)) return false;
  if ((s->max_width && box.width > s->max_width) || (s->max_height && box.height > s->max_height)) return false;
  for (int i = 0; i < s->on_class_count; i++) {
    if (s->on_classes[i] == object->class_id) return true;
  }
  return !s->on_class_count;
}

// nvinfer crops at even pixels.
static vid_rect evened(vid_rect box) {
  return (vid_rect){((int)box.left + 1) & ~1, ((int)box.top + 1) & ~1, (int)box.width & ~1, (int)box.height & ~1};
}

static bool add_crops(vid_model *m, vid_frame *frame, vid_error *error) {
  if (!m->settings.is_secondary) {
    return vid_preprocessor_load(m->preprocessor, frame, error) &&
           add_crop(m, frame, VID_NONE, (vid_rect){0, 0, frame->view_width, frame->view_height}, error);
  }
  bool is_loaded = false;
  for (int i = 0, count = frame->object_count; i < count; i++) {
    if (!is_wanted(&m->settings, &frame->objects[i])) continue;
    if (vid_history_recall(&m->history, m->settings.reinfer_interval, &frame->objects[i])) continue;
    is_loaded = is_loaded || vid_preprocessor_load(m->preprocessor, frame, error);
    if (!is_loaded || !add_crop(m, frame, i, evened(frame->objects[i].box), error)) return false;
  }
  return true;
}

bool vid_model_run(vid_model *m, vid_frame *frames, int count, vid_error *error) {
  if (m->to_skip) {
    m->to_skip--;
    for (int i = 0; i < count; i++) frames[i].was_skipped = true;
    return true;
  }
  m->to_skip = m->settings.is_secondary ? 0 : m->settings.interval;
  m->crop_count = 0;
  bool ok = true;
  for (int i = 0; ok && i < count; i++) ok = add_crops(m, &frames[i], error);
  ok = ok && run_batch(m, error);
  vid_history_end_run(&m->history);
  return ok;
}
