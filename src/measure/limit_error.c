// Finds few layers to widen, so that a low-precision engine stays within an error bound.
//
// The search starts with every layer wide, and narrows a run of them wherever the bound still holds; a run that breaks
// it is halved. So k sensitive layers among n cost about 2 k log n builds, and the result has always been measured.
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "measure/measure.h"

enum { CHUNK = 1024 };

static const char layer_types[] = " Conv ConvTranspose Gemm MatMul Einsum Attention ";

typedef struct search {
  ing_arena *arena;
  ingot_options *caller_options;
  ingot_device *device;
  ingot_model *model;
  const ingot_value *samples;
  size_t sample_count;
  double max_error;
  char **out_choice;

  ingot_options *options;  // for trials
  ingot_value *expected;   // the outputs of one sample after another
  ing_onnx_names layers;
  bool *is_wide;
  ingot_dtype wide_type;
  int settled;  // layers
} search;

typedef struct trial {
  ing_arena *arena;
  search *search;
  bool is_reference;
  double error;
} trial;

static double relative_error(const ingot_value *got, const ingot_value *want) {
  const int64_t count = ingot_shape_count(&want->shape);
  if (!ing_holds_floats(got) || ingot_shape_count(&got->shape) != count) return INFINITY;
  double difference = 0;
  double size = 0;
  for (int64_t first = 0; first < count; first += CHUNK) {
    double a[CHUNK];
    double b[CHUNK];
    const int64_t run = count - first < CHUNK ? count - first : CHUNK;
    ing_read_doubles(got, first, run, a);
    ing_read_doubles(want, first, run, b);
    for (int64_t i = 0; i < run; i++) {
      if (!isfinite(b[i])) continue;
      difference += isfinite(a[i]) ? (a[i] - b[i]) * (a[i] - b[i]) : INFINITY;
      size += b[i] * b[i];
    }
  }
  return difference > 0 ? sqrt(difference / size) : 0;
}

static void widen_layers(const search *s, ing_arena *arena, ingot_options *options) {
  for (int i = 0; i < s->layers.count; i++) {
    if (s->is_wide[i]) ing_raise_if(arena, ingot_options_set_node_precision(options, s->layers.items[i], s->wide_type));
  }
}

static void run_trial(void *state) {
  trial *t = state;
  const search *s = t->search;
  ingot_options *options = ing_copy_options(t->arena, s->options);
  if (t->is_reference) {
    ing_drop_rules(options, ING_RULE_NODE_PRECISION, ING_RULE_NODE_OUTPUT_TYPE);
    options->values[INGOT_OPTION_FP16] = options->values[INGOT_OPTION_BF16] = 0;
    options->values[INGOT_OPTION_INT8] = options->values[INGOT_OPTION_FP8] = options->values[INGOT_OPTION_TF32] = 0;
  }
  widen_layers(s, t->arena, options);
  ingot_context *context = ing_open_context(t->arena, s->device, s->model, options, NULL);
  const int input_count = s->model->signature.input_count;
  const int output_count = s->model->signature.count - input_count;
  for (size_t n = 0; n < s->sample_count; n++) {
    const ingot_value *outputs = NULL;
    ing_raise_if(t->arena, ingot_context_run(context, s->samples + n * input_count, &outputs));
    for (int i = 0; i < output_count; i++) {
      ingot_value *want = &s->expected[n * output_count + i];
      if (!t->is_reference) {
        if (ing_holds_floats(want)) t->error = fmax(t->error, relative_error(&outputs[i], want));
      } else if (ing_holds_floats(&outputs[i])) {
        *want = outputs[i];
        want->data =
            ing_arena_copy(s->arena, want->data, ingot_shape_count(&want->shape), ingot_dtype_size(want->dtype));
      }
    }
  }
}

// The reference's results are copied into the search's arena, so that one may raise too.
static void catch_trial(void *state) {
  trial *t = state;
  ing_raise_if(t->arena, ing_catch(t->search->arena, run_trial, t));
}

// An overflow is an error beyond any bound.
static double measure(search *s, bool is_reference) {
  ing_raise_if(s->arena, ing_log_progress(&s->caller_options->log, "choosing precisions", s->settled, s->layers.count));
  trial t = {NULL, s, is_reference, 0};
  ing_status status = ing_in_scratch_arena(&t.arena, catch_trial, &t);
  if (!status) return t.error;
  if (is_reference || ing_status_code(status) != ING_FAULT) ing_raise(s->arena, status);
  ing_status_free(status);
  return INFINITY;
}

static void set_wide(search *s, int first, int end, bool is_wide) {
  for (int i = first; i < end; i++) s->is_wide[i] = is_wide;
}

// Returns whether all of them became narrow. With `is_hopeless`, that is known to break the bound.
static bool narrow(search *s, int first, int end, bool is_hopeless) {
  set_wide(s, first, end, false);
  const bool holds = !is_hopeless && measure(s, false) <= s->max_error;
  if (!holds) set_wide(s, first, end, true);
  if (holds || end - first < 2) {
    s->settled = end;
    return holds;
  }
  const int middle = (first + end) / 2;
  narrow(s, middle, end, narrow(s, first, middle, false));
  return false;
}

// Finds a type that meets the bound when all the layers have it, or else has every node widened.
static void choose_wide_type(search *s) {
  const int64_t *values = s->options->values;
  set_wide(s, 0, s->layers.count, true);
  s->wide_type = INGOT_FLOAT16;
  if ((values[INGOT_OPTION_INT8] || values[INGOT_OPTION_FP8]) && values[INGOT_OPTION_FP16] &&
      measure(s, false) <= s->max_error)
    return;
  s->wide_type = INGOT_FLOAT32;
  if (measure(s, false) <= s->max_error) return;
  s->layers.items[0] = "*";
  s->layers.count = 1;
  s->is_wide[0] = true;
  const double least = measure(s, false);
  if (least > s->max_error) {
    ing_status status = ing_error(ING_INVALID_ARGUMENT,
                                  "the error is %.3g even with every node in float32, so it cannot be kept within %g",
                                  least, s->max_error);
    ing_raise(s->arena, ing_with_remedy(status, "allow a larger error, or turn TF32 off"));
  }
}

static void list_layers(search *s) {
  ing_onnx_model *model = ing_source_parse(s->arena, &s->model->source);
  ing_onnx_prepare(s->arena, model);
  s->layers.items = ING_NEW(s->arena, const char *, model->graph.nodes.count + 1);
  s->is_wide = ING_NEW(s->arena, bool, model->graph.nodes.count + 1);
  for (int i = 0; i < model->graph.nodes.count; i++) {
    const ing_onnx_node *node = &model->graph.nodes.items[i];
    if (ing_is_one_of(node, layer_types)) s->layers.items[s->layers.count++] = ing_onnx_node_label(node);
  }
}

static void run_search(void *state) {
  search *s = state;
  s->options = ing_copy_options(s->arena, s->caller_options);
  ing_probe_ranges(s->arena, s->model, s->options);
  // Trials take the samples as they are, whatever shapes and formats the final engine is for.
  ing_drop_rules(s->options, ING_RULE_SHAPES, ING_RULE_OUTPUT_FORMAT);
  s->options->values[INGOT_OPTION_INT32_IO] = 0;
  s->options->log = (ing_log){0};
  s->options->values[INGOT_OPTION_OPTIMIZATION_LEVEL] = 0;
  const ing_signature *signature = &s->model->signature;
  s->expected = ING_NEW(s->arena, ingot_value, s->sample_count * (signature->count - signature->input_count));
  list_layers(s);
  measure(s, true);
  if (measure(s, false) > s->max_error) {
    choose_wide_type(s);
    narrow(s, 0, s->layers.count, true);
  }
  widen_layers(s, s->arena, s->caller_options);
  ing_text choice = {.arena = s->arena};
  for (int i = 0; i < s->layers.count; i++) {
    if (s->is_wide[i])
      ing_text_add(&choice, "%s%s:%s", choice.length ? "," : "", s->layers.items[i],
                   s->wide_type == INGOT_FLOAT16 ? "fp16" : "fp32");
  }
  *s->out_choice = ing_heap_format("%s", ing_text_string(&choice));
  if (!*s->out_choice) ing_raise(s->arena, ing_out_of_memory());
}

ingot_error *ingot_options_limit_error(ingot_options *options, ingot_device *device, ingot_model *model,
                                       const ingot_value *samples, size_t sample_count, double max_error,
                                       char **out_choice) {
  *out_choice = NULL;
  if (!(max_error > 0)) return ing_error(ING_INVALID_ARGUMENT, "the largest error must be above 0, not %g", max_error);
  if (sample_count == 0) return ing_error(ING_INVALID_ARGUMENT, "there are no samples to measure the error on");
  search s = {NULL, options, device, model, samples, sample_count, max_error, out_choice};
  return ing_in_scratch_arena(&s.arena, run_search, &s);
}
