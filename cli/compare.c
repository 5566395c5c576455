// ingot compare: checks an engine's results, and finds the first layer at which they go wrong.
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "destinations.h"
#include "editing.h"
#include "inputs.h"
#include "results.h"

typedef struct compare_settings {
  const char *saved_outputs, *reference, *range;
  double tolerance, absolute, relative;  // negative if not given
  int seed;
  bool validate, always_so;
  settings tested;  // the main command's flags
} compare_settings;

static void append_item(const char **list, const char *item) { *list = *list ? FORMAT("%s,%s", *list, item) : item; }

static void translate_shapes(void *target, const char *name, const char *value) {
  settings *s = &((compare_settings *)target)->tested;
  const pair item = parse_pair(name, value);
  const ingot_shape shape = parse_shape(name, item.value);
  const char *text = FORMAT("%s:%s", item.name, shape_text(&shape, "x"));
  if (strstr(name, "input")) {
    append_item(&s->shapes, text);
  } else {
    add_profile_shapes(s, name, text);
  }
}

static void translate_list(void *target, const char *name, const char *value) {
  settings *s = &((compare_settings *)target)->tested;
  const pair item = parse_pair(name, value);
  if (strstr(name, "pool")) {
    append_item(&s->mem_pool_size, FORMAT("%s:%lldB", item.name, (long long)parse_size(name, item.value, 1)));
  } else {
    append_item(&s->layer_precisions, value);
  }
}

// From --save-engine to --saveEngine.
static void translate_name(void *target, const char *name, const char *value) {
  ing_text text = {.arena = arena};
  for (const char *at = strstr(name, "calibration") ? "calib" : name + 2; *at; at++)
    ing_text_add(&text, "%c", *at == '-' ? toupper((unsigned char)*++at) : *at);
  char *argument = FORMAT("--%s=%s", ing_text_string(&text), value ? value : "");
  parse_flags((flag_table){trtexec_flags, &((compare_settings *)target)->tested}, 1, &argument);
}

#define AT(field) offsetof(compare_settings, field)

static const flag compare_flags[] = {
    FLAGS_HEADING("Options, besides the main command's flags for building and for inputs"),
    {"--load-outputs --loadOutputs", "DIR", FLAG_PATH, AT(saved_outputs),
     "Compare with output_0, output_1, ... (.npy or .pb) instead of Ingot's FP32 result."},
    {"--reference", "DEVICE", FLAG_TEXT, AT(reference),
     "The device for the FP32 result (default: cpu, or portable when the CPU is under test). The device called "
     "reference is slow, but shares no optimisation."},
    {"--tolerance", "ERROR", FLAG_REAL, AT(tolerance),
     "The largest relative L2 error of a tensor (default: 1e-4; 5e-3 with TF32, 1e-2 with FP16, 5e-2 with BF16, 0.2 "
     "with INT8).",
     0, INFINITY},
    {"--atol", "ERROR", FLAG_REAL, AT(absolute),
     "Judge each element instead: it fails if it is past both this absolute error and --rtol (each 1e-5 by default).",
     0, INFINITY},
    {"--rtol", "ERROR", FLAG_REAL, AT(relative), "The relative error for that.", 0, INFINITY},
    {"--validate", NULL, FLAG_SWITCH, AT(validate), "Also fail on a NaN or an infinity that both sides have."},
    {"--val-range", "LOW,HIGH", FLAG_TEXT, AT(range), "The range of random floating-point inputs (default [0,1])."},
    {"--seed", "N", FLAG_INTEGER, AT(seed), "The seed of random inputs (default 1).", 0, INT32_MAX},

    FLAGS_HEADING("For commands moved over from `polygraphy run`"),
    {"--input-shapes --trt-min-shapes --trt-opt-shapes --trt-max-shapes", "NAME:[DIMS] ...", FLAG_CALL, 0,
     "The same as --shapes, --minShapes, --optShapes and --maxShapes.", .call = translate_shapes},
    {"--layer-precisions --pool-limit", "NAME:VALUE ...", FLAG_CALL, 0,
     "The same as --layerPrecisions and --memPoolSize, but a bare size is in bytes.", .call = translate_list},
    {"--save-engine --calibration-cache --precision-constraints --builder-optimization-level", "VALUE", FLAG_CALL, 0,
     "The same as --saveEngine, --calib, --precisionConstraints and --builderOptimizationLevel.",
     .call = translate_name},
    {"--strongly-typed", NULL, FLAG_CALL, 0, "The same as --stronglyTyped.", .call = translate_name},
    {"--trt --onnxrt --tf32 --fail-fast", NULL, FLAG_SWITCH, AT(always_so), "Accepted."},
    {"--trt-outputs --onnx-outputs", "NAME ...", FLAG_IGNORED, 0,
     "Every inner tensor is compared if an output differs; --markDebug adds outputs."},
    {"--model-type", "TYPE", FLAG_IGNORED, 0, "The file itself tells."},
    {"--load-inputs", "FILE", FLAG_REFUSED, 0,
     "Ingot does not read Polygraphy's JSON: give .npy files with --loadInputs."},
    {0},
};

typedef struct comparison {
  compare_settings own;
  settings *tested, *plain;  // how to build the engine under test, and the one that is believed
  ingot_device *device, *plain_device;
  ingot_model *model;  // NULL if an engine is compared with saved outputs
  tensors inputs;
} comparison;

typedef struct verdict {
  bool is_right;
  const char *figures;
} verdict;

static bool has_non_finite(const ingot_value *value) {
  const ingot_value zeros = new_value(INGOT_UINT8, &value->shape);
  ingot_difference difference;
  check(ingot_compare(value, &zeros, 0, 0, &difference));
  return difference.not_finite > 0;
}

static const char *elements_text(const ingot_value *value) {
  ing_text text = {.arena = arena};
  add_elements(&text, value, false);
  return ing_text_string(&text);
}

static verdict judge(const compare_settings *s, const ingot_value *got, const ingot_value *expected) {
  if (!shapes_equal(&got->shape, &expected->shape)) {
    return (verdict){
        false, FORMAT("shape [%s] instead of [%s]", shape_text(&got->shape, ", "), shape_text(&expected->shape, ", "))};
  }
  if (got->dtype == INGOT_STRING || expected->dtype == INGOT_STRING) {
    const bool are_equal = strcmp(elements_text(got), elements_text(expected)) == 0;
    return (verdict){are_equal, are_equal ? "equal" : "the strings differ"};
  }
  const bool by_element = s->absolute >= 0 || s->relative >= 0;
  ingot_difference d;
  check(ingot_compare(got, expected, s->absolute >= 0 ? s->absolute : 1e-5, s->relative >= 0 ? s->relative : 1e-5, &d));
  const char *figures = FORMAT("relative error %.2g, largest %.2g, cosine %.6f", d.relative, d.largest, d.cosine);
  if (by_element) figures = FORMAT("%s, %zu of %zu past the tolerances", figures, d.outside, value_count(got));
  if (d.not_finite) return (verdict){false, FORMAT("%zu NaN or infinite; elsewhere %s", d.not_finite, figures)};
  if (s->validate && has_non_finite(got)) return (verdict){false, FORMAT("NaN or infinite on both sides; %s", figures)};
  return (verdict){by_element ? d.outside == 0 : d.relative <= s->tolerance, figures};
}

static tensors read_saved_outputs(const char *folder, int count) {
  tensors saved = {0};
  for (int i = 0; i < count; i++) {
    const char *path = find_numbered_file(folder, "output", i);
    if (!path) fail("--saveOutputs writes such a folder", "'%s' has no output_%d.npy or output_%d.pb", folder, i, i);
    PUSH(saved, (tensor){path, read_tensor_file(path)});
  }
  return saved;
}

static bool check_outputs(const comparison *c, tensors got, tensors expected) {
  if (got.count != expected.count) log_info("There are %d outputs instead of %d.", got.count, expected.count);
  bool all_right = got.count == expected.count;
  for (int i = 0; i < got.count && i < expected.count; i++) {
    const verdict v = judge(&c->own, &got.items[i].value, &expected.items[i].value);
    log_info("%-7s %s: %s", v.is_right ? "ok" : "DIFFERS", got.items[i].name, v.figures);
    all_right &= v.is_right;
  }
  return all_right;
}

// The batch size to try: the present one, or 2 where that is 1 and may grow. 0 if the inputs share no first axis.
static int64_t batch_to_try(const comparison *c, const ingot_engine *engine) {
  int64_t batch = 0;
  for (int i = 0; i < c->inputs.count; i++) {
    const ingot_value *value = &c->inputs.items[i].value;
    if (value->kind != INGOT_TENSOR || value->shape.rank < 1 || ingot_engine_tensor(engine, i)->is_shape_tensor)
      return 0;
    ingot_range range;
    check(ingot_engine_range(engine, c->tested->use_profile, i, &range));
    const int64_t size = value->shape.dims[0] == 1 && range.max.dims[0] != 1 ? 2 : value->shape.dims[0];
    if (size < 2 || (batch && size != batch)) return 0;
    batch = size;
  }
  return batch;
}

static ingot_value item_of(const ingot_value *batch, int64_t index) {
  ingot_value item = *batch;
  item.shape.dims[0] = 1;
  item.data = (const char *)batch->data + (size_t)index * value_bytes(&item);
  return item;
}

static tensors repeat_first_items(tensors inputs, int64_t batch) {
  tensors repeated = {0};
  for (int i = 0; i < inputs.count; i++) {
    const ingot_value item = item_of(&inputs.items[i].value, 0);
    ingot_shape shape = item.shape;
    shape.dims[0] = batch;
    const ingot_value value = new_value(item.dtype, &shape);
    for (int64_t k = 0; k < batch; k++) memcpy((void *)item_of(&value, k).data, item.data, value_bytes(&item));
    PUSH(repeated, (tensor){inputs.items[i].name, value});
  }
  return repeated;
}

// The first item that is not the same as item 0, or 0.
static int64_t first_odd_item(const ingot_value *value, int64_t batch, double tolerance,
                              ingot_difference *out_difference) {
  const ingot_value first = item_of(value, 0);
  for (int64_t k = 1; k < batch; k++) {
    const ingot_value item = item_of(value, k);
    check(ingot_compare(&item, &first, 0, 0, out_difference));
    if (out_difference->not_finite || out_difference->relative > tolerance) return k;
  }
  return 0;
}

typedef struct batch_run {
  ingot_engine *engine;
  tensors inputs, outputs;
} batch_run;

static void run_batch(void *state) {
  batch_run *run = state;
  run->outputs = run_once(run->engine, 0, run->inputs);
}

// The first axis need not be a batch, so an output counts only if its items agree in the FP32 result.
static bool check_batch_items(const comparison *c, ingot_engine *engine, ingot_engine *plain) {
  const int64_t batch = batch_to_try(c, engine);
  if (!batch) return true;
  batch_run believed = {plain, repeat_first_items(c->inputs, batch)};
  ing_status status = ing_catch(arena, run_batch, &believed);
  if (status) log_verbose("Batch items are not compared: %s", ing_status_message(status));
  ing_status_free(status);
  if (!believed.outputs.count) return true;
  const tensors got = run_once(engine, c->tested->use_profile, believed.inputs);
  bool all_agree = true;
  for (int i = 0; i < got.count && i < believed.outputs.count; i++) {
    const ingot_value *value = &got.items[i].value;
    const ingot_value *expected = &believed.outputs.items[i].value;
    if (value->dtype == INGOT_STRING || !value->shape.rank || value->shape.dims[0] != batch ||
        !shapes_equal(&value->shape, &expected->shape))
      continue;
    ingot_difference d;
    if (first_odd_item(expected, batch, 1e-5, &d)) continue;
    const long long odd = first_odd_item(value, batch, 0, &d);
    log_info("%-7s %s: %s", odd ? "DIFFERS" : "ok", got.items[i].name,
             odd ? FORMAT("for equal inputs, batch item %lld is off item 0 by %.2g", odd, d.largest)
                 : FORMAT("%lld equal batch items give equal results", (long long)batch));
    all_agree &= !odd;
  }
  return all_agree;
}

typedef struct exposed_run {
  const comparison *comparison;
  const settings *how;
  ingot_device *device;
  strings names;
} exposed_run;

static tensors build_and_run_exposed(void *state) {
  const exposed_run *run = state;
  settings *how = ing_arena_copy(arena, run->how, 1, sizeof *how);
  how->marked = run->names;
  ingot_engine *engine = build_engine(how, run->device, run->comparison->model);
  return run_once(engine, how->use_profile, run->comparison->inputs);
}

// Runs the model with these tensors as further outputs, and gives all its outputs by name.
static ing_table trace_tensors(const comparison *c, const settings *how, ingot_device *device, strings names) {
  const tensors outputs = keep_only_results(build_and_run_exposed, &(exposed_run){c, how, device, names});
  ing_table values = {.arena = arena};
  for (int i = 0; i < outputs.count; i++) *ing_name_slot(&values, outputs.items[i].name) = &outputs.items[i].value;
  return values;
}

static verdict judge_tensor(const comparison *c, const char *name, const ing_table *got, const ing_table *expected) {
  const ingot_value *a = ing_find_name(got, name);
  const ingot_value *b = ing_find_name(expected, name);
  return a && b ? judge(&c->own, a, b) : (verdict){true, "not a tensor"};
}

static const ingot_node_info *maker_of(const ingot_graph_info *graph, const char *tensor_name) {
  for (const ingot_node_info *node = graph->nodes;; node++) {
    for (int i = 0; i < node->outputs.count; i++) {
      if (strcmp(node->outputs.items[i], tensor_name) == 0) return node;
    }
  }
}

static void name_layer(const comparison *c, const ingot_node_info *node, const char *name, const ing_table *got,
                       const ing_table *expected) {
  log_info("The first layer that departs is '%s' (%s):", node->name, node->op_type);
  for (int i = 0; i < node->inputs.count; i++) {
    const char *input = node->inputs.items[i];
    if (ing_find_name(got, input)) log_info("  in   %s: %s", input, judge_tensor(c, input, got, expected).figures);
  }
  log_info("  out  %s: %s", name, judge_tensor(c, name, got, expected).figures);
}

// An output is stored whole and wide. So if making one of the node's inputs an output cures the node, that input's
// maker is to blame. Returns that input, or NULL.
static const char *find_curing_input(const comparison *c, const ingot_node_info *node, const char *name,
                                     strings candidates, const ing_table *expected) {
  const ing_table computed = name_set(candidates);
  for (int i = 0; i < node->inputs.count; i++) {
    const char *both[] = {node->inputs.items[i], name};
    if (!ing_find_name(&computed, both[0])) continue;
    const ing_table got = trace_tensors(c, c->tested, c->device, (strings){both, 2});
    if (judge_tensor(c, name, &got, expected).is_right) return both[0];
  }
  return NULL;
}

// Exposes one tensor at a time, which disturbs the engine least.
static void search_fused_layers(const comparison *c, const ingot_graph_info *graph, strings names,
                                const ing_table *expected) {
  int right = -1, wrong = names.count;
  ing_table wrong_values = {0};
  while (wrong - right > 1) {
    const int middle = right + (wrong - right) / 2;
    const ing_table got = trace_tensors(c, c->tested, c->device, (strings){&names.items[middle], 1});
    const bool is_right = judge_tensor(c, names.items[middle], &got, expected).is_right;
    *(is_right ? &right : &wrong) = middle;
    if (!is_right) wrong_values = got;
  }
  if (wrong == names.count) {
    log_info("No layer departs from Ingot's FP32 result.");
    return;
  }
  const char *name = names.items[wrong];
  const char *cure = find_curing_input(c, maker_of(graph, name), name, names, expected);
  name_layer(c, maker_of(graph, cure ? cure : name), name, &wrong_values, expected);
  if (cure) log_info("That is the next layer's result. It comes right when '%s' is stored whole, as an output.", cure);
}

// Making every tensor an output takes one build, but undoes fusion and keeps tensors wide, which may hide the fault.
static void find_first_wrong_layer(comparison *c) {
  log_info("\nComparing layer by layer with the FP32 result...");
  c->tested->output_formats = NULL;
  const ingot_graph_info *graph = describe_graph(open_editor(c->model));
  const strings names = computed_tensors(graph);
  const ing_table expected = trace_tensors(c, c->plain, c->plain_device, names);
  const ing_table all = trace_tensors(c, c->tested, c->device, names);
  for (int i = 0; i < names.count; i++) {
    const verdict v = judge_tensor(c, names.items[i], &all, &expected);
    log_verbose("%s: %s", names.items[i], v.figures);
    if (v.is_right) continue;
    name_layer(c, maker_of(graph, names.items[i]), names.items[i], &all, &expected);
    return;
  }
  search_fused_layers(c, graph, names, &expected);
}

static double usual_tolerance(const ingot_engine *engine) {
  const ingot_options *options = ingot_engine_options(engine);
  if (ingot_options_get(options, INGOT_OPTION_INT8) || ingot_options_get(options, INGOT_OPTION_FP8)) return 0.2;
  if (ingot_options_get(options, INGOT_OPTION_BF16)) return 5e-2;
  bool has_halves = ingot_options_get(options, INGOT_OPTION_FP16);
  for (int i = 0; ingot_engine_tensor(engine, i); i++)
    has_halves |= ingot_engine_tensor(engine, i)->dtype == INGOT_FLOAT16;
  if (has_halves) return 1e-2;
  return ingot_options_get(options, INGOT_OPTION_TF32) && !ingot_device_describe(ingot_engine_device(engine))->is_host
             ? 5e-3
             : 1e-4;
}

static void refuse_reports(const settings *s) {
  if (s->export_times || s->export_profile || s->export_layer_info || s->export_report || s->export_trace ||
      s->dump_raw || s->save_debug || s->save_all_debug) {
    fail("save the engine, and run it with the main command",
         "compare writes only the files of --saveEngine, --saveCalib, --saveOutputs and --exportOutput");
  }
}

static void read_arguments(comparison *c, int argc, char **argv) {
  c->own = (compare_settings){
      .tolerance = -1, .absolute = -1, .relative = -1, .seed = 1, .tested = *default_settings(0, NULL)};
  settings *s = c->tested = &c->own.tested;
  const strings words = parse_tool_flags((flag_table[]){{compare_flags, &c->own}, {trtexec_flags, s}, {0}}, argc, argv);
  log_configure(false, s->verbose);
  const char *path = words.count || (!s->onnx && !s->load_engine) ? only_file("compare", words) : NULL;
  if (path && (c->model = open_if_model(path))) s->onnx = path;
  if (path && !c->model) s->load_engine = path;
  resolve_settings(s);
  refuse_reports(s);
  check_destinations(s);
  if (s->save_outputs && c->own.saved_outputs) require_other_file(c->own.saved_outputs, s->save_outputs);
  if (!c->model && s->onnx) c->model = open_model(s->onnx);
  if (c->model) check_destinations_against(s, c->model, s->onnx);
}

// Integers that stand for floats would need their scales, which an engine does not tell.
static void require_comparable(const ingot_engine *engine, const ingot_model *model) {
  for (int i = 0; i < ingot_model_tensor_count(model); i++) {
    const ingot_tensor_info *own = ingot_model_tensor(model, i);
    const ingot_tensor_info *given = ingot_engine_tensor(engine, i);
    if (!given || given->dtype != INGOT_INT8 || !is_float(own->dtype)) continue;
    fail("build it without int8 in --inputIOFormats and --outputIOFormats",
         "'%s' is int8 in the engine and %s in the model, so they cannot be compared", own->name,
         ingot_dtype_name(own->dtype));
  }
}

static tensors choose_inputs(const comparison *c, const ingot_engine *engine) {
  const char *range = c->own.range ? c->own.range : "[0,1]";
  const strings ends = split(FORMAT("%.*s", (int)strcspn(range + (*range == '['), "]"), range + (*range == '[')), ',');
  if (ends.count != 2) fail("write --val-range [LOW,HIGH]", "--val-range cannot be '%s'", range);
  const double low = parse_real("--val-range", ends.items[0], -1e30, 1e30);
  return make_inputs(engine, &(input_request){c->tested->load_inputs, parse_shapes("--shapes", c->tested->shapes),
                                              c->tested->use_profile, (uint64_t)c->own.seed, low,
                                              parse_real("--val-range", ends.items[1], low, 1e30)});
}

static ingot_engine *build_plain(comparison *c) {
  c->plain = default_settings(0, NULL);
  c->plain->device = c->own.reference                            ? c->own.reference
                     : ingot_device_describe(c->device)->is_host ? "portable"
                                                                 : "cpu";
  c->plain->no_tf32 = true;
  c->plain->optimization_level = 0;
  c->plain->plugins = c->tested->plugins;
  c->plain->marked = c->tested->marked;
  c->plain->mark_all_debug = c->tested->mark_all_debug;
  c->plain_device = open_device(c->plain);
  return build_engine(c->plain, c->plain_device, c->model);
}

static bool compare(int argc, char **argv) {
  comparison c = {0};
  read_arguments(&c, argc, argv);
  c.device = open_device(c.tested);
  ingot_engine *engine = c.tested->load_engine
                             ? load_engine(c.tested, c.device, open_source_model(c.tested, c.tested->refit_from))
                             : build_engine(c.tested, c.device, c.model);
  if (!c.model && !c.own.saved_outputs) c.model = model_inside(engine);
  if (c.model) require_comparable(engine, c.model);
  if (c.tested->save_engine) check(ingot_engine_save(engine, c.tested->save_engine));
  if (c.own.tolerance < 0) c.own.tolerance = usual_tolerance(engine);
  c.inputs = choose_inputs(&c, engine);
  const tensors got = run_once(engine, c.tested->use_profile, c.inputs);
  if (c.tested->save_outputs) save_outputs(c.tested->save_outputs, got);
  if (c.tested->export_output) export_outputs(c.tested->export_output, got);

  ingot_engine *plain = c.model ? build_plain(&c) : NULL;
  const char *saved = c.own.saved_outputs;
  log_info("%s against %s", ingot_device_describe(c.device)->name,
           saved ? saved : FORMAT("FP32 on the device '%s'", c.plain->device));
  if (c.own.absolute < 0 && c.own.relative < 0) log_info("The largest relative error allowed is %g", c.own.tolerance);
  const bool is_right =
      check_outputs(&c, got, saved ? read_saved_outputs(saved, got.count) : run_once(plain, 0, c.inputs));
  const bool items_agree = !plain || check_batch_items(&c, engine, plain);
  if (!is_right && c.tested->load_engine)
    log_info("\nTo find the layer, compare the model itself, with the engine's build flags.");
  if (!is_right && !c.tested->load_engine) find_first_wrong_layer(&c);
  log_info("%s", is_right && items_agree ? "PASSED" : "FAILED");
  return is_right && items_agree;
}

const tool compare_tool = {"compare", "MODEL_OR_ENGINE [OPTION ...]",
                           "Check an engine's results, and name the first layer that is wrong.", compare_flags,
                           compare};
