// Applies the options that name inputs and outputs: their formats, and the ranges of their shapes and values.
#include <string.h>

#include "builder/engine.h"
#include "engine/types.h"

ING_PRINTF(3, 4)
static _Noreturn void refuse(const ingot_engine *engine, const char *remedy, const char *format, ...) {
  va_list args;
  va_start(args, format);
  ing_status status = ing_verror(ING_INVALID_ARGUMENT, format, args);
  va_end(args);
  ing_raise(engine->arena, ing_with_remedy(status, "%s", remedy));
}

static void check_names(const ingot_engine *engine, const ing_signature *signature) {
  for (int r = 0; r < engine->options->rule_count; r++) {
    const ing_rule *rule = &engine->options->rules[r];
    if (rule->kind > ING_RULE_OUTPUT_FORMAT) continue;
    const bool is_input = rule->kind != ING_RULE_OUTPUT_FORMAT;
    const int first = is_input ? 0 : signature->input_count, end = is_input ? signature->input_count : signature->count;
    bool matched = false;
    for (int i = first; i < end && !matched; i++) matched = ing_name_matches(rule->name, signature->tensors[i].name);
    if (matched) continue;
    ing_text names = {.arena = engine->arena};
    ing_text_add(&names, "the model's %s are:", is_input ? "inputs" : "outputs");
    for (int i = first; i < end; i++) ing_text_add(&names, "%s '%s'", i > first ? "," : "", signature->tensors[i].name);
    refuse(engine, ing_text_string(&names), "the model has no %s called '%s'", is_input ? "input" : "output",
           rule->name);
  }
}

static void note_node_outputs(ing_table *made, ing_onnx_graph *graph) {
  for (int i = 0; i < graph->nodes.count; i++) {
    const ing_onnx_names *outputs = &graph->nodes.items[i].outputs;
    for (int j = 0; j < outputs->count; j++) {
      if (*outputs->items[j]) *ing_name_slot(made, outputs->items[j]) = graph;
    }
  }
}

void ing_add_outputs(ingot_engine *engine, ing_onnx_graph *graph) {
  ing_table made = {.arena = engine->arena}, listed = made;
  for (int i = 0; i < graph->outputs.count; i++) *ing_name_slot(&listed, graph->outputs.items[i].name) = graph;
  for (int i = 0; i < engine->options->rule_count; i++) {
    const ing_rule *rule = &engine->options->rules[i];
    if (rule->kind != ING_RULE_EXTRA_OUTPUT || ing_find_name(&listed, rule->name)) continue;
    if (!made.count) note_node_outputs(&made, graph);
    *ing_name_slot(&listed, rule->name) = graph;
    if (!ing_find_name(&made, rule->name)) {
      refuse(engine, "'ingot inspect' lists the tensors", "no node of the main graph makes a tensor called '%s'",
             rule->name);
    }
    ING_PUSH(engine->arena, graph->outputs, (ing_onnx_value){rule->name, {.rank = -1}});
  }
}

static bool is_float(ingot_dtype dtype) { return dtype && ing_dtype_is_float((ing_dtype)dtype); }

static void apply_format(const ingot_engine *engine, ingot_tensor_info *tensor) {
  const bool is_plain =
      tensor->kind == INGOT_TENSOR && !tensor->is_optional && tensor->dtype && tensor->dtype != INGOT_STRING;
  if (is_plain && tensor->dtype == INGOT_INT64 && engine->options->values[INGOT_OPTION_INT32_IO]) {
    tensor->dtype = INGOT_INT32;
  }
  const ing_rule_kind kind = tensor->is_input ? ING_RULE_INPUT_FORMAT : ING_RULE_OUTPUT_FORMAT;
  const ing_rule *rule = ing_find_rule(engine->options, kind, 0, tensor->name);
  if (!rule) return;
  if (ing_rule_is_pattern(rule) && (!is_plain || (is_float(rule->dtype) && !is_float(tensor->dtype)))) return;
  if (!is_plain || rule->dtype == INGOT_STRING) {
    refuse(engine, "leave its format as the model has it", "only a tensor of numbers can have a format, not '%s'",
           tensor->name);
  }
  const ing_rule *scale = ing_find_rule(engine->options, ING_RULE_SCALE, 0, tensor->name);
  if (is_float(tensor->dtype) && rule->dtype == INGOT_INT8 && !(scale && scale->number > 0)) {
    refuse(engine, "use float32 or float16, or give a calibration cache that has an entry for it",
           "'%s' is %s, and there is no scale with which to make it int8", tensor->name,
           ingot_dtype_name(tensor->dtype));
  }
  if (rule->dtype) tensor->dtype = rule->dtype;
  tensor->layout = rule->layout;
}

void ing_apply_formats(ingot_engine *engine, const ing_signature *declared) {
  check_names(engine, declared);
  engine->signature = *declared;
  engine->signature.tensors =
      ing_arena_copy(engine->arena, declared->tensors, declared->count, sizeof *declared->tensors);
  for (int i = 0; i < declared->count; i++) apply_format(engine, &engine->signature.tensors[i]);
}

static ingot_range declared_range(const ingot_shape *shape) {
  ingot_range range = {*shape, *shape, *shape};
  for (int k = 0; k < shape->rank; k++) {
    if (shape->dims[k] >= 0) continue;
    range.min.dims[k] = 0;
    range.opt.dims[k] = 1;
  }
  return range;
}

static void check_fit(const ingot_engine *engine, const ingot_tensor_info *tensor, const ingot_range *range) {
  const ingot_shape *misfit = tensor->shape.rank >= 0 && tensor->shape.rank != range->opt.rank ? &range->opt : NULL;
  for (int k = 0; !misfit && k < tensor->shape.rank; k++) {
    if (tensor->shape.dims[k] >= 0 && range->min.dims[k] != tensor->shape.dims[k]) misfit = &range->min;
    if (tensor->shape.dims[k] >= 0 && range->max.dims[k] != tensor->shape.dims[k]) misfit = &range->max;
  }
  if (misfit) {
    refuse(engine, "give every dimension, and change only those that the model leaves dynamic",
           "input '%s' has shape %s in the model, which %s does not fit", tensor->name,
           ing_label_shape(&tensor->shape).chars, ing_label_shape(misfit).chars);
  }
  if (ing_layout_bytes(INGOT_CHW, ING_U8, &range->max) == SIZE_MAX) {
    ing_raise(engine->arena,
              ing_error(ING_LIMIT, "input '%s' is too large at %s", tensor->name, ing_label_shape(&range->max).chars));
  }
}

static void make_shape_tensor(const ingot_engine *engine, ingot_tensor_info *tensor, ing_input_limits *limits,
                              const ing_rule *rule) {
  const bool is_integer = tensor->dtype == INGOT_INT64 || tensor->dtype == INGOT_INT32 || tensor->dtype == INGOT_BOOL;
  const ingot_shape flat = {1, {rule->range.opt.rank}};
  const ingot_shape *shape = ingot_shape_count(&tensor->shape) >= 0 ? &tensor->shape : &flat;
  if (!is_integer || tensor->kind != INGOT_TENSOR || tensor->layout != INGOT_CHW ||
      ingot_shape_count(shape) != flat.dims[0]) {
    refuse(engine, "give values only for a small integer input, one for each element",
           "input '%s' is %s%s, so it cannot be a shape tensor with the values %s", tensor->name,
           ingot_dtype_name(tensor->dtype), ing_label_shape(&tensor->shape).chars,
           ing_label_shape(&rule->range.opt).chars);
  }
  limits->shapes = declared_range(shape);
  check_fit(engine, tensor, &limits->shapes);
  limits->values = rule->range;
  tensor->is_shape_tensor = true;
}

static bool has_range(const ing_input_limits *limits, int axis) { return limits->shapes.max.dims[axis] >= 0; }

static void copy_range(ingot_range *to, int to_axis, const ingot_range *from, int from_axis) {
  to->min.dims[to_axis] = from->min.dims[from_axis];
  to->opt.dims[to_axis] = from->opt.dims[from_axis];
  to->max.dims[to_axis] = from->max.dims[from_axis];
}

// Dimensions of one name are one symbol, with whichever range was given. Different ranges say that they differ.
static void join_named_axis(ingot_engine *engine, ing_input_limits *inputs, ing_table *firsts, int input, int axis) {
  const char *name = engine->signature.tensors[input].dim_names[axis];
  ing_input_limits *limits = &inputs[input];
  void **first = ing_name_slot(firsts, name);
  if (!*first) *first = &limits->same_as[axis];
  const int place = *(int *)*first, first_axis = place % INGOT_MAX_RANK;
  ing_input_limits *other = &inputs[place / INGOT_MAX_RANK];
  if (!has_range(other, first_axis)) copy_range(&other->shapes, first_axis, &limits->shapes, axis);
  if (!has_range(limits, axis) || (limits->shapes.min.dims[axis] == other->shapes.min.dims[first_axis] &&
                                   limits->shapes.max.dims[axis] == other->shapes.max.dims[first_axis])) {
    limits->same_as[axis] = place;
  }
}

static ing_input_limits *limit_inputs(ingot_engine *engine, int profile) {
  const int count = engine->signature.input_count;
  ing_input_limits *inputs = ING_NEW(engine->arena, ing_input_limits, count);
  ing_table firsts = {.arena = engine->arena};
  for (int i = 0; i < count; i++) {
    ingot_tensor_info *tensor = &engine->signature.tensors[i];
    const ing_rule *shapes = ing_find_rule(engine->options, ING_RULE_SHAPES, profile, tensor->name);
    const ing_rule *values = ing_find_rule(engine->options, ING_RULE_VALUES, profile, tensor->name);
    inputs[i] = (ing_input_limits){shapes ? shapes->range : declared_range(&tensor->shape), .values.opt.rank = -1};
    if (shapes) check_fit(engine, tensor, &shapes->range);
    if (profile > 0 && tensor->is_shape_tensor != (values != NULL)) {
      refuse(engine, "give its values in every profile", "input '%s' has values in only some profiles", tensor->name);
    }
    if (values) make_shape_tensor(engine, tensor, &inputs[i], values);
    for (int k = 0; k < inputs[i].shapes.opt.rank; k++) {
      inputs[i].same_as[k] = i * INGOT_MAX_RANK + k;
      if (tensor->dim_names[k] && tensor->kind == INGOT_TENSOR && !tensor->is_optional) {
        join_named_axis(engine, inputs, &firsts, i, k);
      }
    }
  }
  for (int i = 0; i < count; i++) {
    for (int k = 0; k < inputs[i].shapes.opt.rank; k++) {
      const int place = inputs[i].same_as[k];
      copy_range(&inputs[i].shapes, k, &inputs[place / INGOT_MAX_RANK].shapes, place % INGOT_MAX_RANK);
    }
  }
  return inputs;
}

// A dimension that every profile fixes at one size is no longer dynamic.
static void narrow_input(ingot_engine *engine, int input) {
  ingot_shape *shape = &engine->signature.tensors[input].shape;
  *shape = engine->profiles[0].inputs[input].shapes.max;
  for (int p = 0; p < engine->info.profile_count; p++) {
    const ingot_range *range = &engine->profiles[p].inputs[input].shapes;
    if (range->max.rank != shape->rank) shape->rank = -1;
    for (int k = 0; k < shape->rank; k++) {
      if (range->min.dims[k] != shape->dims[k] || range->max.dims[k] != shape->dims[k]) shape->dims[k] = -1;
    }
  }
}

void ing_make_profiles(ingot_engine *engine) {
  const int count = engine->info.profile_count = ing_count_profiles(engine->options);
  engine->profiles = ING_NEW(engine->arena, ing_profile, count);
  for (int p = 0; p < count; p++) engine->profiles[p].inputs = limit_inputs(engine, p);
  for (int i = 0; i < engine->signature.input_count; i++) narrow_input(engine, i);
}

typedef struct profile_importer {
  const ingot_engine *engine;
  const ing_profile *profile;
  ing_graph *graph;
  ing_dim *dims;  // by input and axis
  int next_input;
} profile_importer;

static void begin_imports(void *user, ing_graph *graph) {
  profile_importer *importer = user;
  importer->graph = graph;
  importer->dims = ING_NEW(graph->arena, ing_dim, (size_t)importer->engine->signature.input_count * INGOT_MAX_RANK);
  importer->next_input = 0;
}

static ing_dim given_symbol(ing_graph *graph, const char *name, const ingot_range *range, int k, bool is_data) {
  return ing_dim_symbol(graph, (ing_symbol){ING_SYMBOL_GIVEN, name, range->min.dims[k], range->max.dims[k],
                                            range->opt.dims[k], .is_data = is_data});
}

// Layouts and kernels are chosen for a guess: a batch of one, and a sentence or an image rather than a single element.
static ing_dim unbounded_symbol(ing_graph *graph, const char *name, const ing_input_limits *limits, int axis) {
  int free_axes = 0;
  for (int k = 1; k < limits->shapes.opt.rank; k++) free_axes += !has_range(limits, k);
  const int64_t typical = axis == 0 ? 1 : free_axes <= 2 ? 128 : free_axes <= 4 ? 16 : 2;
  return ing_dim_symbol(graph, (ing_symbol){ING_SYMBOL_GIVEN, name, 0, ING_UNBOUNDED, typical});
}

static void describe_input(void *user, ing_import *import, ing_need need, bool as_data) {
  (void)need, (void)as_data;
  profile_importer *importer = user;
  ing_graph *graph = importer->graph;
  const int input = importer->next_input++;
  const ingot_tensor_info *tensor = &importer->engine->signature.tensors[input];
  const ing_input_limits *limits = &importer->profile->inputs[input];
  import->dtype = (ing_dtype)tensor->dtype;
  import->shape.rank = limits->shapes.opt.rank;
  for (int k = 0; k < import->shape.rank; k++) {
    ing_dim *dim = &importer->dims[limits->same_as[k]];
    if (!*dim) {
      const char *name =
          tensor->dim_names[k] ? tensor->dim_names[k] : ing_arena_format(graph->arena, "%s[%d]", tensor->name, k);
      *dim = has_range(limits, k) ? given_symbol(graph, name, &limits->shapes, k, false)
                                  : unbounded_symbol(graph, name, limits, k);
    }
    import->shape.dims[k] = *dim;
  }
  if (!tensor->is_shape_tensor) return;
  ing_dim *elements = ING_NEW(graph->arena, ing_dim, limits->values.opt.rank);
  for (int k = 0; k < limits->values.opt.rank; k++) {
    const char *name = ing_arena_format(graph->arena, "%s(%d)", tensor->name, k);
    elements[k] = given_symbol(graph, name, &limits->values, k, true);
  }
  import->elements = elements;
}

void ing_compile_profile(ingot_engine *engine, ing_profile *profile, const ing_log *log) {
  for (int i = 0; i < engine->signature.input_count; i++) {
    const ingot_tensor_info *tensor = &engine->signature.tensors[i];
    if (!tensor->dtype) {
      ing_raise(engine->arena, ing_error(ING_INVALID_MODEL, "input '%s' has no element type", tensor->name));
    }
    if (tensor->kind != INGOT_TENSOR || tensor->is_optional || profile->inputs[i].shapes.opt.rank < 0) return;
  }
  profile_importer importer = {engine, profile};
  const ing_stage_request request = {engine->flow,
                                     engine->flow->main,
                                     0,
                                     {begin_imports, describe_input, &importer, .takes_all_inputs = true},
                                     engine->device,
                                     engine->options,
                                     engine->store,
                                     log,
                                     .started = profile->started,
                                     .packed = &engine->packed};
  ing_raise_if(engine->arena, ing_compile_stage(&request, &profile->first_stage));
  ing_engine_keep_stage(engine, profile->first_stage);
}
