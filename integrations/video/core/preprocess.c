// Cropping, scaling, colour conversion and normalisation, as a small network that Ingot compiles.
//
// The network gathers samples from a frame's 8-bit planes at offsets row[y] + column[x]. Those two tables carry the
// crop, the resolution and the pixel format, so one engine serves every frame and nothing is compiled mid-stream.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/stages.h"
#include "ingot_network.h"

enum { OFFSETS = 3, NUMBERS, OUTPUT };  // the engine's tensors; the three planes come first
enum { ADD, MULTIPLY, MAXIMUM, MINIMUM, SUBTRACT };
enum { ROWS, COLUMNS, CHANNELS };

// OFFSETS holds, for each component, the near and then the far samples' lines. A line has an entry for each row, then
// one for each column. NUMBERS holds these, then a line that is 0 in the padding, then each component's far shares.
enum { MATRIX = 0, BIAS = 9, MEAN = 12, SCALE = 15, DARKEST, BRIGHTEST, LINES };

struct vid_preprocessor {
  const vid_settings *settings;
  ingot_device *device;
  void *stream;
  ingot_context *context;
  int line;
  int32_t *offsets;
  float *numbers;
  void *on_device[OUTPUT];
  size_t capacity[OUTPUT];
};

// The network. The first failure sticks, and makes later calls do nothing.

typedef struct builder {
  const vid_settings *settings;
  int line;
  ingot_network *network;
  ingot_error *error;
  int layer;
} builder;

static int add_layer(builder *b, ingot_layer_type type, int input_count, int x, int y) {
  if (!b->error) b->error = ingot_network_add_layer(b->network, type, (int[]){x, y}, input_count, &b->layer);
  return b->error ? INGOT_NO_TENSOR : ingot_network_layer(b->network, b->layer)->outputs[0];
}

static void set_list(builder *b, const char *name, int count, const int64_t *values) {
  const ingot_value value = {.dtype = INGOT_INT64, .shape = {1, {count}}, .data = values};
  if (!b->error) b->error = ingot_network_set_parameter(b->network, b->layer, name, &value);
}

static void set(builder *b, const char *name, int64_t value) { set_list(b, name, 1, &value); }

static int apply(builder *b, int op, int x, int y) {
  const int result = add_layer(b, INGOT_LAYER_ELEMENTWISE, 2, x, y);
  set(b, "op", op);
  return result;
}

// `count` entries of a table, laid along one axis of the picture.
static int entries(builder *b, int table, int start, int count, int axis) {
  const int slice = add_layer(b, INGOT_LAYER_SLICE, 1, table, 0);
  set(b, "start", start);
  set(b, "shape", count);
  set(b, "stride", 1);
  int64_t dims[] = {1, 1, 1};
  dims[b->settings->channels_last ? axis : (axis + 1) % 3] = count;
  const int result = add_layer(b, INGOT_LAYER_SHUFFLE, 1, slice, 0);
  set_list(b, "reshape_dims", 3, dims);
  return result;
}

static int along(builder *b, int table, int start, int axis) {
  const vid_settings *s = b->settings;
  if (axis == COLUMNS) return entries(b, table, start + s->height, s->width, axis);
  return entries(b, table, start, axis == ROWS ? s->height : vid_channels(s), axis);
}

static int sample(builder *b, int component, int far_row, int far_column) {
  const int row = along(b, OFFSETS, (2 * component + far_row) * b->line, ROWS);
  const int column = along(b, OFFSETS, (2 * component + far_column) * b->line, COLUMNS);
  const int bytes = add_layer(b, INGOT_LAYER_GATHER, 2, component, apply(b, ADD, row, column));
  set(b, "axis", 0);
  const int result = add_layer(b, INGOT_LAYER_CAST, 1, bytes, 0);
  set(b, "to_type", INGOT_FLOAT32);
  return result;
}

static int blend(builder *b, int component, int axis, int near, int far) {
  const int share = along(b, NUMBERS, LINES + (1 + component) * b->line, axis);
  return apply(b, ADD, near, apply(b, MULTIPLY, apply(b, SUBTRACT, far, near), share));
}

static int scaled(builder *b, int c) {
  if (!b->settings->bilinear) return sample(b, c, 0, 0);
  const int upper = blend(b, c, COLUMNS, sample(b, c, 0, 0), sample(b, c, 0, 1));
  const int lower = blend(b, c, COLUMNS, sample(b, c, 1, 0), sample(b, c, 1, 1));
  return blend(b, c, ROWS, upper, lower);
}

static void add_layers(builder *b) {
  static const char *const names[] = {"plane0", "plane1", "plane2", "offsets", "numbers"};
  for (int i = 0, tensor; i < OUTPUT && !b->error; i++) {
    const ingot_dtype dtype = i == NUMBERS ? INGOT_FLOAT32 : i == OFFSETS ? INGOT_INT32 : INGOT_UINT8;
    const ingot_shape shape = {1, {i == NUMBERS ? LINES + 4 * b->line : i == OFFSETS ? 6 * b->line : -1}};
    b->error = ingot_network_add_input(b->network, names[i], dtype, &shape, &tensor);
  }
  int y = along(b, NUMBERS, BIAS, CHANNELS);
  for (int c = 0; c < 3; c++) {
    y = apply(b, ADD, y, apply(b, MULTIPLY, scaled(b, c), along(b, NUMBERS, MATRIX + 3 * c, CHANNELS)));
  }
  y = apply(b, MAXIMUM, y, entries(b, NUMBERS, DARKEST, 1, ROWS));
  y = apply(b, MINIMUM, y, entries(b, NUMBERS, BRIGHTEST, 1, ROWS));
  if (b->settings->keep_aspect) {
    y = apply(b, MULTIPLY, y, along(b, NUMBERS, LINES, ROWS));
    y = apply(b, MULTIPLY, y, along(b, NUMBERS, LINES, COLUMNS));
  }
  y = apply(b, SUBTRACT, y, along(b, NUMBERS, MEAN, CHANNELS));
  y = apply(b, MULTIPLY, y, entries(b, NUMBERS, SCALE, 1, ROWS));
  if (!b->error) b->error = ingot_network_mark_output(b->network, y, true);
}

static ingot_error *compile(vid_preprocessor *p) {
  builder b = {p->settings, p->line};
  ingot_model *model = NULL;
  ingot_engine *engine = NULL;
  b.error = ingot_network_create(&b.network);
  add_layers(&b);
  if (!b.error) b.error = ingot_network_export(b.network, &model);
  if (!b.error) b.error = ingot_build(p->device, model, NULL, &engine);
  if (!b.error) b.error = ingot_context_create(engine, &p->context);
  ingot_engine_destroy(engine);
  ingot_model_destroy(model);
  ingot_network_destroy(b.network);
  return b.error;
}

vid_preprocessor *vid_preprocessor_create(const vid_settings *s, ingot_device *device, void *stream, vid_error *error) {
  vid_preprocessor *p = vid_resize(NULL, 1, sizeof *p);
  *p = (vid_preprocessor){s, device, stream, .line = s->height + s->width};
  p->offsets = vid_resize(NULL, 6 * p->line, sizeof *p->offsets);
  p->numbers = vid_resize(NULL, LINES + 4 * p->line, sizeof *p->numbers);
  memcpy(p->numbers + MEAN, s->offsets, sizeof s->offsets);
  p->numbers[SCALE] = s->scale;
  p->numbers[DARKEST] = 0;
  p->numbers[BRIGHTEST] = 255;
  if (vid_check(error, compile(p))) return p;
  vid_preprocessor_destroy(p);
  return NULL;
}

void vid_preprocessor_destroy(vid_preprocessor *p) {
  if (!p) return;
  ingot_context_destroy(p->context);
  for (int i = 0; i < OUTPUT; i++) ingot_release(p->device, INGOT_DEVICE_MEMORY, p->on_device[i]);
  free(p->offsets);
  free(p->numbers);
  free(p);
}

// Running

// The CPU reads the data where it lies. A GPU gets a copy; CUDA has read pageable memory when that call returns.
static ingot_error *bind(vid_preprocessor *p, int input, const void *data, size_t bytes) {
  if (ingot_device_describe(p->device)->is_host)
    return ingot_context_set_address(p->context, input, (void *)data, bytes);
  ingot_error *error = NULL;
  if (bytes > p->capacity[input]) {
    error = ingot_stream_wait(p->device, p->stream);
    ingot_release(p->device, INGOT_DEVICE_MEMORY, p->on_device[input]);
    p->on_device[input] = NULL;
    if (!error) error = ingot_allocate(p->device, INGOT_DEVICE_MEMORY, bytes, &p->on_device[input]);
    p->capacity[input] = error ? 0 : bytes;
  }
  if (!error) error = ingot_copy(p->device, INGOT_TO_DEVICE, p->on_device[input], data, bytes, p->stream);
  return error ? error : ingot_context_set_address(p->context, input, p->on_device[input], bytes);
}

static void fill_matrix(vid_preprocessor *p, const vid_frame *f) {
  double rgb[3][4] = {{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}};  // each row: three factors and a bias
  if (f->is_yuv) {
    const double luma = f->is_full_range ? 1 : 255.0 / 219, chroma = f->is_full_range ? 1 : 255.0 / 224;
    const double red = 2 * (1 - f->kr), blue = 2 * (1 - f->kb), kg = 1 - f->kr - f->kb;
    const double uv[3][2] = {{0, red}, {-blue * f->kb / kg, -red * f->kr / kg}, {blue, 0}};
    for (int i = 0; i < 3; i++) {
      rgb[i][0] = luma;
      rgb[i][1] = chroma * uv[i][0];
      rgb[i][2] = chroma * uv[i][1];
      rgb[i][3] = (f->is_full_range ? 0 : -16 * luma) - 128 * (rgb[i][1] + rgb[i][2]);
    }
  }
  const vid_color color = p->settings->color;
  for (int term = 0; term < 4; term++) {
    const double gray = 0.299 * rgb[0][term] + 0.587 * rgb[1][term] + 0.114 * rgb[2][term];
    for (int i = 0; i < 3; i++) {
      p->numbers[MATRIX + 3 * term + i] = color == VID_GRAY ? gray : rgb[color == VID_BGR ? 2 - i : i][term];
    }
  }
}

bool vid_preprocessor_load(vid_preprocessor *p, const vid_frame *frame, vid_error *error) {
  fill_matrix(p, frame);
  for (int c = 0; c < 3; c++) {
    const vid_component *part = &frame->components[c];
    if (part->plane_bytes > INT32_MAX) return vid_fail(error, "a frame's plane may have at most 2 GiB");
    if (!vid_check(error, ingot_context_set_shape(p->context, c, &(ingot_shape){1, {(int64_t)part->plane_bytes}})))
      return false;
    const bool is_shared = c > 0 && part->plane == part[-1].plane;
    ingot_error *failure = is_shared ? ingot_context_set_address(
                                           p->context, c, ingot_context_address(p->context, c - 1), part->plane_bytes)
                                     : bind(p, c, part->plane, part->plane_bytes);
    if (!vid_check(error, failure)) return false;
  }
  return true;
}

static void fill_axis(vid_preprocessor *p, const vid_crop *crop, int axis) {
  const vid_frame *f = crop->frame;
  const bool rows = axis == ROWS;
  const int size = rows ? f->height : f->width, first = rows ? 0 : p->settings->height;
  const double zoom = (double)size / (rows ? f->view_height : f->view_width);
  const double start = zoom * (rows ? crop->source.top : crop->source.left);
  const double extent = zoom * (rows ? crop->source.height : crop->source.width);
  const int pad = rows ? crop->target.top : crop->target.left, used = rows ? crop->target.height : crop->target.width;
  for (int i = 0; i < (rows ? p->settings->height : p->settings->width); i++) {
    p->numbers[LINES + first + i] = i >= pad && i < pad + used;
    const double center = start + (i - pad + 0.5) * extent / used;
    const double at = fmin(fmax(p->settings->bilinear ? center - 0.5 : center, 0), size - 1);
    const int near = (int)at, far = near + (near + 1 < size);
    for (int c = 0; c < 3; c++) {
      const vid_component *part = &f->components[c];
      const int shift = rows ? part->y_shift : part->x_shift, step = rows ? part->row_step : part->pixel_step;
      int32_t *offset = &p->offsets[2 * c * p->line + first + i];
      offset[0] = (near >> shift) * step + (rows ? part->offset : 0);
      offset[p->line] = (far >> shift) * step + (rows ? part->offset : 0);
      p->numbers[LINES + (1 + c) * p->line + first + i] = at - near;
    }
  }
}

bool vid_preprocessor_run(vid_preprocessor *p, const vid_crop *crop, void *to, vid_error *error) {
  fill_axis(p, crop, ROWS);
  fill_axis(p, crop, COLUMNS);
  return vid_check(error, bind(p, OFFSETS, p->offsets, 6 * sizeof *p->offsets * p->line)) &&
         vid_check(error, bind(p, NUMBERS, p->numbers, sizeof *p->numbers * (LINES + 4 * p->line))) &&
         vid_check(error, ingot_context_set_address(p->context, OUTPUT, to, SIZE_MAX)) &&
         vid_check(error, ingot_context_enqueue(p->context, p->stream));
}

bool vid_preprocessor_wait(vid_preprocessor *p, vid_error *error) {
  return vid_check(error, ingot_context_wait(p->context, p->stream));
}
