// Calibration: runs a model with its inner tensors as outputs, and writes their scales as a cache.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "ir/scalar.h"
#include "measure/channels.h"
#include "measure/histogram.h"
#include "measure/measure.h"
#include "passes/passes.h"

enum { CHUNK = 1024, THREAD_SHARE = 1 << 18 };

// What reads a tensor that may be INT8; and what may hand one on unchanged, so that it goes by the earlier name.
static const char reader_types[] =
    " Conv ConvTranspose Gemm MatMul Add Concat MaxPool AveragePool GlobalAveragePool Pad Resize "
    "Identity Dropout Cast Reshape Flatten Transpose Squeeze Unsqueeze Slice Split ";

struct ingot_calibrator {
  ing_arena *arena;
  ingot_context *context;
  ing_onnx_names tensors;      // the outputs of the context
  ing_histogram **histograms;  // for each; NULL unless it has held floats
  ing_channels **channels;     // for each; NULL unless a build could use the scales or the means of its channels
  ing_table rows, images;      // the names of what matmuls read, and convolutions
  ing_table maps;              // and of the results of ReLUs that follow a convolution
  int64_t sample_count;
};

// What layers of some types read with constant weights, and what nodes of `passing_types` make that from.
static ing_table find_operands(ing_arena *arena, const ing_onnx_graph *graph, const ing_table *activations,
                               const char *layer_types, const char *passing_types) {
  ing_table operands = {.arena = arena};
  for (int n = graph->nodes.count - 1; n >= 0; n--) {
    const ing_onnx_node *node = &graph->nodes.items[n];
    if (node->inputs.count == 0 || node->outputs.count == 0) continue;
    const bool is_layer = ing_is_one_of(node, layer_types) && node->inputs.count > 1 &&
                          !ing_find_name(activations, node->inputs.items[1]);
    const bool hands_on = ing_is_one_of(node, passing_types) && ing_find_name(&operands, node->outputs.items[0]);
    if (is_layer || hands_on) ing_add_name(&operands, node->inputs.items[0]);
  }
  return operands;
}

static ing_table find_feature_maps(ing_arena *arena, const ing_onnx_graph *graph) {
  ing_table sums = {.arena = arena};
  ing_table maps = {.arena = arena};
  for (int n = 0; n < graph->nodes.count; n++) {
    const ing_onnx_node *node = &graph->nodes.items[n];
    if (node->inputs.count == 0 || node->outputs.count == 0) continue;
    const bool reads_sums = ing_find_name(&sums, node->inputs.items[0]);
    if (ing_is_one_of(node, reads_sums ? " Conv BatchNormalization " : " Conv "))
      ing_add_name(&sums, node->outputs.items[0]);
    if (reads_sums && ing_is_one_of(node, " Relu ")) ing_add_name(&maps, node->outputs.items[0]);
  }
  return maps;
}

static void expose_tensors(void *user, ing_arena *arena, ing_onnx_graph *graph) {
  ingot_calibrator *c = user;
  const ing_table activations = ing_find_activations(arena, graph);
  ing_table exposed = {.arena = arena};
  const ing_onnx_values outputs = graph->outputs;
  graph->outputs = (ing_onnx_values){0};
  for (int n = 0; n < graph->nodes.count; n++) {
    const ing_onnx_node *node = &graph->nodes.items[n];
    for (int i = 0; i < node->inputs.count && ing_is_one_of(node, reader_types); i++) {
      const char *name = node->inputs.items[i];
      if (ing_find_name(&activations, name) && ing_add_name(&exposed, name))
        ING_PUSH(arena, graph->outputs, (ing_onnx_value){name, {.rank = -1}});
    }
  }
  for (int i = 0; i < outputs.count; i++) {
    if (ing_add_name(&exposed, outputs.items[i].name)) ING_PUSH(arena, graph->outputs, outputs.items[i]);
  }
  c->rows = find_operands(arena, graph, &activations, " Gemm MatMul ",
                          " Identity Dropout Cast Reshape Flatten Squeeze Unsqueeze ");
  c->images = find_operands(arena, graph, &activations, " Conv ", " Identity Dropout Cast Pad ");
  c->maps = find_feature_maps(arena, graph);
  c->channels = ING_NEW(arena, ing_channels *, graph->outputs.count);
  for (int i = 0; i < graph->outputs.count; i++) {
    const char *name = graph->outputs.items[i].name;
    ING_PUSH(arena, c->tensors, name);
    const ing_channels channels = {.is_image = !ing_find_name(&c->rows, name)};
    if (!channels.is_image || ing_find_name(&c->images, name) || ing_find_name(&c->maps, name)) {
      c->channels[i] = ing_arena_copy(arena, &channels, 1, sizeof channels);
    }
  }
}

typedef struct creation {
  ing_arena *arena;
  ingot_model *model;
  const ingot_options *options;
  ingot_calibrator *calibrator;
} creation;

static void create(void *state) {
  creation *job = state;
  ingot_calibrator *c = job->calibrator = ING_NEW(job->arena, ingot_calibrator, 1);
  c->arena = job->arena;
  c->context = ing_open_observer(c->arena, job->model, job->options, &(ing_model_edit){expose_tensors, c});
  c->histograms = ING_NEW(c->arena, ing_histogram *, c->tensors.count);
}

ingot_error *ingot_calibrator_create(ingot_model *model, const ingot_options *options,
                                     ingot_calibrator **out_calibrator) {
  creation job = {NULL, model, options};
  ing_status status = ing_in_new_arena(&job.arena, create, &job);
  *out_calibrator = status ? NULL : job.calibrator;
  return status;
}

void ingot_calibrator_destroy(ingot_calibrator *calibrator) {
  if (calibrator) ing_arena_destroy(calibrator->arena);
}

typedef struct sample {
  ingot_calibrator *calibrator;
  const ingot_value *outputs;
} sample;

static ing_status gather_tensor(void *state, int t) {
  const sample *s = state;
  const ingot_calibrator *c = s->calibrator;
  const ingot_value *tensor = &s->outputs[t];
  const int64_t count = ing_holds_floats(tensor) ? ingot_shape_count(&tensor->shape) : 0;
  for (int64_t first = 0; first < count; first += CHUNK) {
    double values[CHUNK];
    const int run = (int)ing_min(count - first, CHUNK);
    ing_read_doubles(tensor, first, run, values);
    // Larger values belong to masks, which no scale could serve.
    for (int i = 0; i < run; i++) values[i] = fabs(values[i]) < 0x1p100 ? values[i] : 0;
    if (c->channels[t]) ing_channels_add(c->channels[t], first, values, run);
    ing_histogram_add(c->histograms[t], values, run);
  }
  return ING_OK;
}

static void gather(void *state) {
  const sample *s = state;
  ingot_calibrator *c = s->calibrator;
  size_t elements = 0;
  for (int t = 0; t < c->tensors.count; t++) {
    if (!ing_holds_floats(&s->outputs[t])) continue;
    if (!c->histograms[t]) c->histograms[t] = ING_NEW(c->arena, ing_histogram, 1);
    if (c->channels[t]) ing_channels_expect(c->arena, c->channels[t], &s->outputs[t].shape);
    elements += (size_t)ingot_shape_count(&s->outputs[t].shape);
  }
  ing_raise_if(c->arena,
               ing_parallel_for(ing_threads_for(elements, THREAD_SHARE), c->tensors.count, gather_tensor, state));
  c->sample_count++;
}

ingot_error *ingot_calibrator_add(ingot_calibrator *calibrator, const ingot_value *inputs) {
  sample s = {calibrator};
  ING_TRY(ingot_context_run(calibrator->context, inputs, &s.outputs));
  return ing_catch(calibrator->arena, gather, &s);
}

typedef struct writing {
  ing_arena *arena;
  const ingot_calibrator *calibrator;
  ingot_calibration method;
  double percentile;
  char *cache;
} writing;

static unsigned scale_bits(double range) { return ing_f32_bits((float)(range / 127)); }

static void write_channels(ing_text *text, const char *tensor, const ing_channels *channels) {
  const double common = ing_common_range(text->arena, channels);
  if (common == 0) return;
  ing_text_add(text, "%s[*]: %08x\n", tensor, scale_bits(common));
  for (int64_t channel = 0; channel < channels->count; channel++) {
    const double range = ing_channel_range(channels, channel);
    if (range > common) ing_text_add(text, "%s[%" PRId64 "]: %08x\n", tensor, channel, scale_bits(range));
  }
}

// They stand in the name, so that the line is still a name and a scale to other readers of the format.
static void write_means(ing_text *text, const char *tensor, const ing_channels *channels) {
  double largest = 0;
  for (int64_t c = 0; c < channels->count; c++) largest = fmax(largest, fabs(ing_channel_mean(channels, c)));
  const float unit = (float)(largest / INT16_MAX);
  if (!isnormal(unit)) return;
  ing_text_add(text, "%s" ING_MEANS_MARK, tensor);
  for (int64_t c = 0; c < channels->count; c++) {
    ing_text_add(text, "%0*x", ING_MEAN_DIGITS, (uint16_t)lrint(ing_channel_mean(channels, c) / unit));
  }
  ing_text_add(text, "]: %08x\n", ing_f32_bits(unit));
}

static void write_cache(void *state) {
  writing *w = state;
  const ingot_calibrator *c = w->calibrator;
  ing_text text = {.arena = w->arena};
  // TensorRT takes a cache only under the name of its own calibrator; the scales mean the same whatever chose them.
  ing_text_add(&text, "TRT-8602-%s\n",
               w->method == INGOT_CALIBRATE_MIN_MAX ? "MinMaxCalibration" : "EntropyCalibration2");
  for (int t = 0; t < c->tensors.count; t++) {
    const char *name = c->tensors.items[t];
    if (!c->histograms[t] || strpbrk(name, "\r\n")) continue;
    const double range = ing_histogram_range(c->histograms[t], w->method, w->percentile);
    ing_text_add(&text, "%s: %08x\n", name, scale_bits(range));
    const bool is_rows = ing_find_name(&c->rows, name);
    if (is_rows || ing_find_name(&c->maps, name)) write_channels(&text, name, c->channels[t]);
    if (is_rows || ing_find_name(&c->images, name)) write_means(&text, name, c->channels[t]);
  }
  w->cache = ing_heap_format("%s", ing_text_string(&text));
  if (!w->cache) ing_raise(w->arena, ing_out_of_memory());
}

ingot_error *ingot_calibrator_write(ingot_calibrator *calibrator, ingot_calibration method, double percentile,
                                    char **out_cache, size_t *out_size) {
  *out_cache = NULL;
  *out_size = 0;
  if ((unsigned)method > INGOT_CALIBRATE_PERCENTILE)
    return ing_error(ING_INVALID_ARGUMENT, "there is no calibration method %d", method);
  if (method == INGOT_CALIBRATE_PERCENTILE && !(percentile > 0 && percentile <= 100)) {
    return ing_error(ING_INVALID_ARGUMENT, "a percentile must be above 0 and at most 100, not %g", percentile);
  }
  if (calibrator->sample_count == 0) {
    return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "there are no samples to calibrate on"),
                           "add some typical inputs first");
  }
  writing w = {NULL, calibrator, method, percentile};
  ING_TRY(ing_in_scratch_arena(&w.arena, write_cache, &w));
  *out_cache = w.cache;
  *out_size = strlen(w.cache);
  return ING_OK;
}
