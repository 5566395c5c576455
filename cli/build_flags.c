// Translates the flags for shapes, formats, precision and memory into build options.
#include <string.h>

#include "editing.h"

strings input_names(const ingot_model *model) {
  strings names = {0};
  for (int i = 0; i < ingot_model_input_count(model); i++) PUSH(names, ingot_model_tensor(model, i)->name);
  return names;
}

// For a small integer vector, numbers that cannot be its shape are its values.
static bool gives_values(const ingot_tensor_info *input, const ingot_shape *numbers) {
  return (input->dtype == INGOT_INT32 || input->dtype == INGOT_INT64) && input->shape.rank <= 1 &&
         ingot_shape_count(&input->shape) == numbers->rank && !shapes_equal(&input->shape, numbers);
}

static void apply_profile(const ingot_model *model, ingot_options *options, int profile, profile_flags flags) {
  enum { MIN, OPT, MAX, BOUND_COUNT };
  static const char *const flag_names[BOUND_COUNT] = {"--minShapes", "--optShapes", "--maxShapes"};
  const char *const texts[BOUND_COUNT] = {flags.min, flags.opt, flags.max};
  const strings names = input_names(model);
  pairs lists[BOUND_COUNT];
  for (int b = 0; b < BOUND_COUNT; b++) {
    lists[b] = parse_shapes(flag_names[b], texts[b]);
    require_known(flag_names[b], lists[b], "input", names);
  }
  for (int i = 0; i < names.count; i++) {
    ingot_shape shapes[BOUND_COUNT];
    const ingot_shape *given[BOUND_COUNT] = {0};
    int count = 0;
    bool are_values = false;
    for (int b = 0; b < BOUND_COUNT; b++) {
      const char *dims = find_value(lists[b], names.items[i]);
      if (!dims) continue;
      shapes[b] = parse_shape(flag_names[b], dims);
      given[b] = &shapes[b];
      are_values |= gives_values(ingot_model_tensor(model, i), given[b]);
      count++;
    }
    if (count == 0) continue;
    if (count == 2 || !given[OPT]) {
      log_warning("Input %s lacks some of --minShapes, --optShapes and --maxShapes: they are copied from the rest.",
                  names.items[i]);
    }
    check((are_values ? ingot_options_set_values : ingot_options_set_shapes)(options, profile, names.items[i],
                                                                             given[MIN], given[OPT], given[MAX]));
  }
}

static void apply_shapes(const settings *s, const ingot_model *model, ingot_options *options) {
  require_known("--shapes", parse_shapes("--shapes", s->shapes), "input", input_names(model));
  if (s->profiles.count == 0 && s->shapes) apply_profile(model, options, 0, (profile_flags){.opt = s->shapes});
  for (int i = 0; i < s->profiles.count; i++) {
    const profile_flags flags = s->profiles.items[i];
    if (!flags.min && !flags.opt && !flags.max)
      fail("number the profiles from 0, without gaps", "profile %d has no shapes", i);
    apply_profile(model, options, i, flags);
  }
}

static void apply_formats(const ingot_model *model, ingot_options *options, bool of_inputs, const char *text) {
  const char *what = of_inputs ? "--inputIOFormats" : "--outputIOFormats";
  const int first = of_inputs ? 0 : ingot_model_input_count(model);
  const int count = (of_inputs ? ingot_model_input_count(model) : ingot_model_tensor_count(model)) - first;
  require_form(what, text, "fp16:chw");
  const pairs formats = parse_pairs(what, text);
  if (formats.count > 1 && formats.count != count) {
    fail("give one format for all, or one for each in the model's order", "%s has %d formats for %d tensors", what,
         formats.count, count);
  }
  for (int i = 0; i < formats.count; i++) {
    const ingot_dtype dtype = parse_dtype(what, formats.items[i].name);
    // Of the layouts that a + offers, the first is taken.
    const strings offered = split(formats.items[i].value, '+');
    ingot_layout layout = INGOT_CHW;
    for (int j = offered.count - 1; j >= 0; j--) layout = parse_layout(what, offered.items[j]);
    const char *name = formats.count == 1 ? "*" : ingot_model_tensor(model, first + i)->name;
    check((of_inputs ? ingot_options_set_input_format : ingot_options_set_output_format)(options, name, dtype, layout));
  }
}

// The widest of the types that a + joins.
static ingot_dtype widest_type(const char *what, const char *text) {
  const strings names = split(text, '+');
  ingot_dtype widest = parse_dtype(what, names.count ? names.items[0] : text);
  for (int i = 1; i < names.count; i++) {
    const ingot_dtype dtype = parse_dtype(what, names.items[i]);
    if (ingot_dtype_size(dtype) > ingot_dtype_size(widest)) widest = dtype;
  }
  return widest;
}

// The nodes inside subgraphs are not listed, so a model that has any is taken on trust.
static void require_nodes(const char *what, pairs types, ingot_model *model) {
  const ingot_graph_info *graph = describe_graph(open_editor(model));
  strings names = {0};
  int total = 0;
  for (int i = 0; i < graph->node_count; i++) PUSH(names, graph->nodes[i].name);
  for (int i = 0; i < graph->operator_count; i++) total += graph->operators[i].count;
  if (total == names.count) require_known(what, types, "node", names);
}

static void apply_node_types(const settings *s, ingot_model *model, ingot_options *options, bool of_outputs) {
  const char *what = of_outputs ? "--layerOutputTypes" : "--layerPrecisions";
  const pairs types = parse_pairs(what, of_outputs ? s->layer_output_types : s->layer_precisions);
  const bool must_obey = s->precision_constraints && strcasecmp(s->precision_constraints, "obey") == 0;
  check(ingot_options_set(options, INGOT_OPTION_OBEY_PRECISION, must_obey));
  if (must_obey && types.count) require_nodes(what, types, model);
  for (const pair *item = types.items; item < types.items + types.count; item++) {
    const ingot_dtype dtype = widest_type(what, item->value);
    if (dtype == INGOT_INT8 ? s->int8 : dtype == INGOT_FLOAT8_E4M3 ? s->fp8 : is_float(dtype)) {
      check((of_outputs ? ingot_options_set_node_output_type : ingot_options_set_node_precision)(options, item->name,
                                                                                                 dtype));
      continue;
    }
    const char *why = dtype == INGOT_INT8          ? "int8 needs --int8, and scales from --calib or --calibData"
                      : dtype == INGOT_FLOAT8_E4M3 ? "fp8 needs --fp8, and scales from --calib or --calibData"
                                                   : "integer nodes always keep their types, so leave them out";
    if (must_obey) fail(why, "%s: '%s' cannot be made %s", what, item->name, item->value);
    log_warning("%s: '%s' is not made %s: %s.", what, item->name, item->value, why);
  }
}

static void apply_memory(const settings *s, ingot_options *options) {
  const double mib = 1024 * 1024;
  require_form("--memPoolSize", s->mem_pool_size, "workspace:2G");
  const pairs pools = parse_pairs("--memPoolSize", s->mem_pool_size);
  int64_t workspace = s->workspace ? parse_size("--workspace", s->workspace, mib) : 0;
  for (const pair *pool = pools.items; pool < pools.items + pools.count; pool++) {
    const int64_t bytes = parse_size("--memPoolSize", pool->value, mib);
    if (strcmp(pool->name, "workspace") == 0) {
      workspace = bytes ? bytes : 1;  // to the library, 0 means no limit
    } else if (strncmp(pool->name, "dla", 3) == 0 || strcmp(pool->name, "tacticSharedMem") == 0) {
      log_warning("--memPoolSize=%s has no effect.", pool->name);
    } else {
      fail("write --memPoolSize=workspace:SIZE", "there is no memory pool called '%s'", pool->name);
    }
  }
  check(ingot_options_set(options, INGOT_OPTION_WORKSPACE_BYTES, workspace));
}

static void apply_tactic_sources(const settings *s, ingot_options *options) {
  static const struct {
    const char *name;
    int bit;
  } sources[] = {{"cublasLt", INGOT_TACTIC_CUBLAS_LT}, {"cublas_lt", INGOT_TACTIC_CUBLAS_LT},
                 {"cudnn", INGOT_TACTIC_CUDNN},        {"cublas"},
                 {"edge_mask_convolutions"},           {"jit_convolutions"}};
  const strings items = split(s->tactic_sources ? s->tactic_sources : "", ',');
  int bits = 0;
  for (int i = 0; i < items.count; i++) {
    const char *item = items.items[i];
    if (*item != '+' && *item != '-') fail("write +cublasLt or -cudnn", "--tacticSources: '%s' has no sign", item);
    int k = 0;
    while (k < ING_COUNT_OF(sources) && strcasecmp(item + 1, sources[k].name) != 0) k++;
    if (k == ING_COUNT_OF(sources))
      fail("Ingot can use cublasLt and cudnn", "--tacticSources: there is no '%s'", item + 1);
    if (*item == '+' && !sources[k].bit) log_warning("--tacticSources=%s has no effect.", item);
    bits = *item == '+' ? bits | sources[k].bit : bits & ~sources[k].bit;
  }
  check(ingot_options_set(options, INGOT_OPTION_TACTIC_SOURCES, bits));
}

static void apply_marks(const settings *s, ingot_model *model, ingot_options *options) {
  const strings names = s->mark_all_debug ? computed_tensors(describe_graph(open_editor(model))) : s->marked;
  ing_table outputs = {.arena = arena};
  for (int i = ingot_model_input_count(model); i < ingot_model_tensor_count(model); i++) {
    *ing_name_slot(&outputs, ingot_model_tensor(model, i)->name) = model;
  }
  for (int i = 0; i < names.count; i++) {
    if (!ing_find_name(&outputs, names.items[i])) check(ingot_options_add_output(options, names.items[i]));
  }
}

void apply_build_flags(const settings *s, ingot_model *model, ingot_options *options) {
  check(ingot_options_set(options, INGOT_OPTION_FP16, s->fp16));
  check(ingot_options_set(options, INGOT_OPTION_BF16, s->bf16));
  check(ingot_options_set(options, INGOT_OPTION_FP8, s->fp8));
  check(ingot_options_set(options, INGOT_OPTION_INT8, s->int8));
  check(ingot_options_set(options, INGOT_OPTION_PROBE, !s->no_probe));
  check(ingot_options_set(options, INGOT_OPTION_TF32, !s->no_tf32));
  check(ingot_options_set(options, INGOT_OPTION_OPTIMIZATION_LEVEL, s->optimization_level));
  check(ingot_options_set(options, INGOT_OPTION_STRIP_WEIGHTS, s->strip_weights));
  apply_marks(s, model, options);
  apply_memory(s, options);
  apply_tactic_sources(s, options);
  apply_shapes(s, model, options);
  apply_formats(model, options, true, s->input_formats);
  apply_formats(model, options, false, s->output_formats);
  apply_node_types(s, model, options, false);
  apply_node_types(s, model, options, true);
}
