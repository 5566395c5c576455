// Before a model is built for float16, runs it once on made-up inputs to find the tensors that float16 cannot hold.
//
// What makes those large, such as a transformer's residual stream, lies in the weights more than in the inputs. The
// findings join the build options, so an engine is rebuilt on another device without a second probe. A model that
// will not run on made-up inputs is built without one: an overflow is then a fault at run time, as it always is.
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "ir/eval.h"
#include "measure/measure.h"
#include "measure/probe_cache.h"
#include "passes/passes.h"

#define NEAR_OVERFLOW 32000.0

enum { SPARE_EXTENT = 32, SOUND_EXTENT = 4000, ID_COUNT = 97 };

// These give numbers whatever they are given, and can make them larger or smaller than any of their inputs.
static const char watched_types[] =
    " Add Sub Mul Div Exp Sum Sqrt Reciprocal Neg Abs Relu LeakyRelu PRelu Elu Selu Gelu Swish HardSwish Mish "
    "Softplus Conv ConvTranspose Gemm MatMul Einsum Attention MaxPool AveragePool GlobalAveragePool Resize ReduceSum "
    "ReduceMean BatchNormalization InstanceNormalization GroupNormalization LayerNormalization RMSNormalization ";

typedef struct probe {
  ing_arena *arena;
  ingot_model *model;
  ingot_options *options;
  ing_onnx_names tensors;  // one for each output
} probe;

static const char *add_node(ing_arena *arena, ing_onnx_graph *graph, const char *op_type, const char *input) {
  const char *output = ing_arena_format(arena, "\1probe %d", graph->nodes.count);
  ing_onnx_node node = {.name = "", .op_type = op_type, .overload = "", .domain = "", .opset = 13};
  ING_PUSH(arena, node.inputs, input);
  ING_PUSH(arena, node.outputs, output);
  ING_PUSH(arena, graph->nodes, node);
  return output;
}

// Replaces the model's outputs by the largest magnitude of each watched tensor. They are in the order in which the
// tensors are made, so each is reduced at once and its memory is reused.
static void watch_tensors(void *user, ing_arena *arena, ing_onnx_graph *graph) {
  probe *p = user;
  const ing_table activations = ing_find_activations(arena, graph);
  const ing_onnx_graph original = *graph;
  graph->outputs.count = graph->nodes.count = graph->nodes.capacity = 0;
  for (int n = 0; n < original.nodes.count; n++) {
    const ing_onnx_node *node = &original.nodes.items[n];
    ING_PUSH(arena, graph->nodes, *node);
    const char *name = node->outputs.count ? node->outputs.items[0] : "";
    if (!ing_is_one_of(node, watched_types) || !ing_find_name(&activations, name)) continue;
    const char *largest = add_node(arena, graph, "ReduceMax", add_node(arena, graph, "Abs", name));
    ING_PUSH(arena, graph->outputs, (ing_onnx_value){largest, {.rank = -1}});
    ING_PUSH(arena, p->tensors, name);  // the engine's arena, which lasts as long as the probe's
  }
}

// For an axis that may have any size. Beside token ids, floats of four axes are a cache, which starts empty; and floats
// of two axes are the samples of a sound, which a model wants many of.
static int64_t free_extent(const probe *p, const ingot_tensor_info *input) {
  if (!ing_dtype_is_float((ing_dtype)input->dtype)) return SPARE_EXTENT;
  const ingot_dtype first = p->model->signature.tensors[0].dtype;
  if (input->shape.rank == 4 && (first == INGOT_INT64 || first == INGOT_INT32)) return 0;
  return input->shape.rank == 2 && p->model->signature.input_count == 1 ? SOUND_EXTENT : SPARE_EXTENT;
}

// With `small`, a batch of one, and otherwise the shape to tune for.
static ingot_shape choose_shape(const probe *p, const ingot_tensor_info *input, bool small) {
  const ing_rule *rule = ing_find_rule(p->options, ING_RULE_SHAPES, 0, input->name);
  ingot_shape shape = rule ? rule->range.opt : input->shape;
  shape.rank = shape.rank > 0 ? shape.rank : 0;
  for (int k = 0; k < shape.rank; k++) {
    if (shape.dims[k] < 0) shape.dims[k] = small && k > 0 ? free_extent(p, input) : 1;
  }
  if (small && shape.rank > 1 && input->shape.rank > 1 && input->shape.dims[0] < 0) shape.dims[0] = 1;
  return shape;
}

// A value in 0..1 that changes slowly along the last two axes, with a little noise, as a picture or a sound does. White
// noise excites a network far more than its real inputs.
static double make_up_signal(const ingot_shape *shape, int64_t index) {
  const int64_t width = shape->rank > 0 ? shape->dims[shape->rank - 1] : 1;
  const int64_t row = index / width;
  const double noise = (uint32_t)((uint64_t)(index * index + index) * 2654435761U >> 11) % 1024 / 1024.0;
  return 0.45 + 0.3 * sin((double)(index % width) / 23) * cos((double)row / 31) + 0.1 * noise;
}

// With `has_ids`, integers count through some tokens; otherwise they are 1, as a mask would be.
static ingot_value make_up_input(const probe *p, const ingot_tensor_info *input, bool small, bool has_ids) {
  const ing_dtype dtype = (ing_dtype)input->dtype;
  const ing_rule *values = ing_find_rule(p->options, ING_RULE_VALUES, 0, input->name);
  ingot_value value = {input->kind, input->dtype, choose_shape(p, input, small)};
  const int64_t count = ingot_shape_count(&value.shape);
  void *data = ing_arena_alloc(p->arena, count, ingot_dtype_size(input->dtype));
  for (int64_t i = 0; i < count && dtype != ING_STRING; i++) {
    ing_scalar element = {.i = has_ids ? 1 + i % ID_COUNT : 1};
    if (ing_dtype_is_float(dtype)) element.f = make_up_signal(&value.shape, i);
    if (dtype == ING_U8) element.i = (int64_t)(255 * make_up_signal(&value.shape, i));
    if (values && i < values->range.opt.rank) element.i = values->range.opt.dims[i];
    ing_write_element(dtype, data, i, element);
  }
  value.data = data;
  return value;
}

static ing_status run_once(const probe *p, ingot_context *context, bool small, const ingot_value **out_outputs) {
  const ing_signature *signature = &p->model->signature;
  ingot_value *inputs = ING_NEW(p->arena, ingot_value, signature->input_count);
  for (int i = 0; i < signature->input_count; i++) {
    const ingot_tensor_info *input = &signature->tensors[i];
    const bool has_ids = small && i == 0 && input->shape.rank > 1 && !strstr(input->name, "mask");
    inputs[i] = make_up_input(p, input, small, has_ids);
  }
  return ingot_context_run(context, inputs, out_outputs);
}

// Made-up inputs can drive a sound model higher than real ones do, so large values count only if some of them come
// near overflowing. Then the model is of the kind that does, and whatever lacks a good margin stays wide.
static void record_findings(const probe *p, const ingot_value *outputs) {
  double *sizes = ING_NEW(p->arena, double, p->tensors.count);
  bool overflows = false;
  for (int i = 0; i < p->tensors.count; i++) {
    if (ing_holds_floats(&outputs[i])) ing_read_doubles(&outputs[i], 0, 1, &sizes[i]);
    sizes[i] = isfinite(sizes[i]) ? sizes[i] : 0;
    overflows |= sizes[i] > NEAR_OVERFLOW;
  }

  for (int i = 0; i < p->tensors.count; i++) {
    const bool is_tiny = sizes[i] > 0 && sizes[i] < ING_FLOAT16_LEAST_NORMAL;
    if (!is_tiny && !(overflows && sizes[i] > ING_FLOAT16_ROOM)) continue;
    ing_raise_if(p->arena, ing_add_number(p->options, ING_RULE_MAGNITUDE, p->tensors.items[i], (float)sizes[i]));
  }
}

static void report_findings(const ingot_options *options, int first_rule) {
  for (int i = first_rule; i < options->rule_count; i++) {
    const ing_rule *rule = &options->rules[i];
    ing_log_message(&options->log, ING_LOG_VERBOSE, "'%s' reached %g in a probe run", rule->name, rule->number);
  }
  if (options->rule_count > first_rule) {
    ing_log_message(&options->log, ING_LOG_INFO, "%d tensors are beyond float16's safe range, and stay wider",
                    options->rule_count - first_rule);
  }
}

static void run_probe(probe *p) {
  ingot_context *context = ing_open_observer(p->arena, p->model, p->options, &(ing_model_edit){watch_tensors, p});
  const ingot_value *outputs = NULL;
  ing_status status = run_once(p, context, true, &outputs);
  if (status) {
    ing_status_free(status);
    ing_raise_if(p->arena, run_once(p, context, false, &outputs));
  }
  record_findings(p, outputs);
}

static void recall_or_run_probe(void *state) {
  probe *p = state;
  const ing_probe_cache cache = ing_open_probe_cache(p->arena, p->model, p->options);
  if (!ing_recall_probe(p->arena, &cache, p->options)) {
    const double start = ing_seconds();
    run_probe(p);
    ing_log_message(&p->options->log, ING_LOG_VERBOSE, "probed for float16 in %.2f s", ing_seconds() - start);
    ing_remember_probe(p->arena, &cache, p->options);
  }
  report_findings(p->options, cache.first_rule);
}

// A model whose weights are in 16 bits already has no float32 tensors to narrow.
static bool has_float32_weights(ing_arena *arena, const ingot_model *model) {
  const ing_onnx_graph *graph = &ing_source_parse(arena, &model->source)->graph;
  int64_t balance = 0;
  for (int i = 0; i < graph->initializers.count; i++) {
    const ing_onnx_tensor *weights = &graph->initializers.items[i];
    balance += weights->dtype == ING_F32                                 ? weights->count
               : weights->dtype == ING_F16 || weights->dtype == ING_BF16 ? -weights->count
                                                                         : 0;
  }
  return balance >= 0;
}

void ing_probe_ranges(ing_arena *arena, ingot_model *model, ingot_options *options) {
  if (!options->values[INGOT_OPTION_FP16] || !options->values[INGOT_OPTION_PROBE] || !has_float32_weights(arena, model))
    return;
  probe p = {.model = model, .options = options};
  ing_status status = ing_in_scratch_arena(&p.arena, recall_or_run_probe, &p);
  if (status && ing_status_code(status) == ING_CANCELLED) ing_raise(arena, status);
  if (status)
    ing_log_message(&options->log, ING_LOG_VERBOSE, "no probe run for float16: %s", ing_status_message(status));
  ing_status_free(status);
}
