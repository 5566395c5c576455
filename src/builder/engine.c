// Builds an engine, and answers the public API's questions about one.
#include "builder/engine.h"

#include <string.h>

#include "base/clock.h"
#include "engine/timing_cache.h"
#include "engine/types.h"

static void close_device(void *device) { ingot_device_close(device); }
static void destroy_store(void *store) { ing_store_destroy(store); }
static void destroy_model(void *model) { ingot_model_destroy(model); }
static void release_stage(void *stage) { ing_stage_release(stage); }

ingot_engine *ing_engine_begin(ing_arena *arena, ingot_device *device, const ingot_options *caller_options) {
  ingot_engine *engine = ING_NEW(arena, ingot_engine, 1);
  engine->arena = engine->packed.items.arena = engine->used_keys.arena = arena;
  engine->info.built_by = ingot_version();
  ing_raise_if(arena, ing_device_share(device, &engine->device));
  ing_arena_defer(arena, close_device, engine->device);
  const ingot_timing_cache *timings = caller_options ? caller_options->timing_cache : NULL;
  const bool use_disk = ingot_options_get(caller_options, INGOT_OPTION_DISK_CACHE);
  ing_raise_if(arena, ing_store_create(timings ? timings->store : NULL, use_disk, &engine->store));
  ing_arena_defer(arena, destroy_store, engine->store);
  return engine;
}

void ing_engine_take_model(ingot_engine *engine, ingot_model *model) {
  ing_retain(&model->references);
  ing_arena_defer(engine->arena, destroy_model, model);
  engine->model = model;
  engine->source = model->source;
}

void ing_engine_keep_stage(ingot_engine *engine, ing_stage *stage) {
  ing_arena_defer(engine->arena, release_stage, stage);
  for (int i = 0; i < stage->packed.count; i++) {
    ing_packed *item = &stage->packed.items[i];
    void **used = ing_table_slot(&engine->used_keys, &item->key, sizeof item->key);
    if (*used) continue;
    *used = item;
    ING_PUSH(engine->arena, engine->used_packed, *item);
    void **known = ing_table_slot(&engine->packed.items, &item->key, sizeof item->key);
    engine->newly_packed_bytes += *known ? 0 : item->content.size;
    *known = item;
  }
}

static bool has_node(const ing_onnx_graph *graph, const char *pattern) {
  for (int i = 0; i < graph->nodes.count; i++) {
    const ing_onnx_node *node = &graph->nodes.items[i];
    if (ing_name_matches(pattern, ing_onnx_node_label(node))) return true;
    for (int a = 0; a < node->attrs.count; a++) {
      if (node->attrs.items[a].graph && has_node(node->attrs.items[a].graph, pattern)) return true;
    }
  }
  return false;
}

static void warn_of_unused_rules(const ingot_engine *engine, const ing_onnx_graph *graph, const ing_log *log) {
  for (int i = 0; i < engine->options->rule_count; i++) {
    const ing_rule *rule = &engine->options->rules[i];
    const bool names_nodes = rule->kind == ING_RULE_NODE_PRECISION || rule->kind == ING_RULE_NODE_OUTPUT_TYPE;
    if (!names_nodes || has_node(graph, rule->name)) continue;
    ing_log_message(log, ING_LOG_WARNING, "no node is called '%s', so its precision changes nothing", rule->name);
  }
}

// What lowering found replaces what the model declares, which exporters often get wrong or leave out.
static void refine_output(ingot_engine *engine, int index) {
  ingot_tensor_info *tensor = &engine->signature.tensors[engine->signature.input_count + index];
  ingot_shape shape = {0};
  for (int p = 0; p < engine->info.profile_count; p++) {
    const ing_forecast *value = engine->profiles[p].outputs[index];
    if (!value || value->kind == INGOT_NOTHING) return;
    tensor->kind = value->kind;
    if (value->kind == INGOT_TENSOR || !tensor->dtype) tensor->dtype = (ingot_dtype)value->dtype;
    if (value->kind != INGOT_TENSOR || value->is_guess || (p > 0 && value->rank != shape.rank)) return;
    shape.rank = value->rank;
    for (int k = 0; k < shape.rank; k++) {
      const ing_quantity *dim = value->dims[k];
      shape.dims[k] = dim->min == dim->max && (p == 0 || dim->min == shape.dims[k]) ? dim->min : -1;
    }
  }
  if (shape.rank != tensor->shape.rank) memset((void *)tensor->dim_names, 0, sizeof tensor->dim_names);
  tensor->shape = shape;
}

// Sizes that depend on data count at their typical values, since their bounds are rarely met.
static size_t scratch_bytes(const ingot_engine *engine, const ing_stage *stage, const ing_log *log) {
  if (!stage || !stage->schedule) return 0;
  const ing_graph *graph = stage->graph;
  int64_t *symbols = ING_NEW(engine->arena, int64_t, graph->symbols.count);
  for (int i = 0; i < graph->symbols.count; i++) {
    const ing_symbol *symbol = &graph->symbols.items[i];
    symbols[i] = symbol->kind == ING_SYMBOL_GIVEN && symbol->max != ING_UNBOUNDED ? symbol->max : symbol->typical;
    if (symbol->kind == ING_SYMBOL_COMPUTED) symbols[i] = ing_x_eval(symbol->expr, symbols).i;
  }
  size_t *offsets = ING_NEW(engine->arena, size_t, stage->schedule->buffers.count), total = 0;
  for (int i = 0; i < stage->schedule->segments.count; i++) {
    size_t bytes = 0;
    ing_status status = ing_plan_memory(stage->schedule, i, symbols, offsets, &bytes);
    if (status && ing_status_code(status) == ING_OUT_OF_MEMORY) ing_raise(engine->arena, status);
    total += status ? 0 : bytes;
    ing_status_free(status);
  }
  ing_log_message(log, ING_LOG_VERBOSE, "activations take %zu bytes, and the most that are live at once take %.0f",
                  total, ing_most_live_bytes(stage->schedule, symbols, engine->arena));
  return total;
}

static void describe(ingot_engine *engine, const char *name, const ing_log *log) {
  const ing_signature *signature = &engine->signature;
  ingot_engine_info *info = &engine->info;
  info->name = name;
  info->tensor_count = signature->count;
  info->input_count = signature->input_count;
  info->step_count = engine->profiles[0].first_stage ? engine->profiles[0].first_stage->step_count : 0;
  for (int p = 0; p < info->profile_count; p++) {
    const size_t bytes = scratch_bytes(engine, engine->profiles[p].first_stage, log);
    if (bytes > info->scratch_bytes) info->scratch_bytes = bytes;
  }
  for (int i = signature->input_count; i < signature->count; i++) refine_output(engine, i - signature->input_count);
  engine->indices.arena = engine->arena;
  for (int i = signature->count - 1; i >= 0; i--) {
    ingot_tensor_info *tensor = &signature->tensors[i];
    *ing_name_slot(&engine->indices, tensor->name) = tensor;
    const bool is_optional_input = tensor->is_optional && tensor->is_input;
    if (tensor->kind != INGOT_TENSOR || tensor->dtype == INGOT_STRING || is_optional_input)
      engine->host_only_tensor = tensor;
  }
}

void ing_engine_compile(ingot_engine *engine, const ingot_options *caller_options, const ing_log *log) {
  ing_arena *arena = engine->arena;
  engine->options = ing_options_decode(arena, engine->encoded_options);
  ing_take_call_options(engine->options, caller_options);

  ing_onnx_model *model = ing_source_parse(arena, &engine->source);
  ing_onnx_prepare(arena, model);
  if (engine->edit.apply) engine->edit.apply(engine->edit.user, arena, &model->graph);
  ing_add_outputs(engine, &model->graph);
  const ing_signature declared = ing_describe_graph(arena, &model->graph);
  ing_apply_formats(engine, &declared);
  ing_flow *flow = ing_build_flow(arena, model, &declared, &engine->signature,
                                  caller_options ? &caller_options->plugins : &(ing_plugins){0});
  flow->source = engine->source.sparse;
  if (engine->device->info.is_host && !engine->device->is_reference) ing_pass_images_channels_last(arena, flow);
  engine->flow = flow;
  warn_of_unused_rules(engine, &model->graph, log);
  ing_make_profiles(engine);
  engine->cache = ing_stage_cache_create(arena, engine->flow->position_count);
  for (int p = 0; p < engine->info.profile_count; p++) {
    engine->profiles[p].started = ing_seconds();
    ing_compile_profile(engine, &engine->profiles[p], log);
    ing_rehearse(engine, &engine->profiles[p], log);
  }
  describe(engine, model->graph.name, log);

  ing_store_detach(engine->store);
  if (caller_options && caller_options->timing_cache) {
    ing_raise_if(arena, ing_store_share(engine->store, caller_options->timing_cache->store));
  }
}

typedef struct build_job {
  ing_arena *arena;
  ingot_device *device;
  ingot_model *model;
  const ingot_options *options;
  const ing_model_edit *edit;
  ingot_engine *engine;
} build_job;

static void build(void *state) {
  build_job *job = state;
  ingot_engine *engine = job->engine = ing_engine_begin(job->arena, job->device, job->options);
  if (job->edit) engine->edit = *job->edit;
  ing_engine_take_model(engine, job->model);
  ing_text encoded = {.arena = job->arena};
  ing_options_encode(job->options, &encoded);
  engine->encoded_options = (ing_blob){encoded.chars, encoded.length};
  ing_engine_compile(engine, job->options, job->options ? &job->options->log : &(ing_log){0});
}

ing_status ing_build_engine(ingot_device *device, ingot_model *model, const ingot_options *options,
                            const ing_model_edit *edit, ingot_engine **out_engine) {
  build_job job = {NULL, device, model, options, edit};
  ing_status status = ing_in_new_arena(&job.arena, build, &job);
  *out_engine = status ? NULL : job.engine;
  return status;
}

void ingot_engine_destroy(ingot_engine *engine) {
  if (engine && ing_release(&engine->references)) ing_arena_destroy(engine->arena);
}

const ingot_engine_info *ingot_engine_describe(const ingot_engine *engine) { return &engine->info; }
ingot_device *ingot_engine_device(const ingot_engine *engine) { return engine->device; }
const ingot_options *ingot_engine_options(const ingot_engine *engine) { return engine->options; }

const ingot_tensor_info *ingot_engine_tensor(const ingot_engine *engine, int index) {
  return index >= 0 && index < engine->signature.count ? &engine->signature.tensors[index] : NULL;
}

int ingot_engine_find(const ingot_engine *engine, const char *name) {
  const ingot_tensor_info *tensor = name ? ing_find_name(&engine->indices, name) : NULL;
  return tensor ? (int)(tensor - engine->signature.tensors) : -1;
}

ing_status ing_check_profile(const ingot_engine *engine, int profile) {
  if (profile >= 0 && profile < engine->info.profile_count) return ING_OK;
  return ing_error(ING_INVALID_ARGUMENT, "there is no profile %d: the engine has %d", profile,
                   engine->info.profile_count);
}

ing_status ing_check_index(const ingot_engine *engine, int index, bool of_input) {
  const int count = of_input ? engine->signature.input_count : engine->signature.count;
  if (index >= 0 && index < count) return ING_OK;
  const ingot_tensor_info *tensor = ingot_engine_tensor(engine, index);
  if (tensor) return ing_error(ING_INVALID_ARGUMENT, "'%s' is an output, not an input", tensor->name);
  return ing_error(ING_INVALID_ARGUMENT, "there is no tensor %d: the engine has %d", index, engine->signature.count);
}

ingot_error *ingot_engine_range(const ingot_engine *engine, int profile, int index, ingot_range *out_range) {
  ING_TRY(ing_check_profile(engine, profile));
  ING_TRY(ing_check_index(engine, index, true));
  const ing_input_limits *limits = &engine->profiles[profile].inputs[index];
  *out_range = engine->signature.tensors[index].is_shape_tensor ? limits->values : limits->shapes;
  return ING_OK;
}

const ingot_step *ingot_engine_step(const ingot_engine *engine, int index) {
  return index >= 0 && index < engine->info.step_count ? &engine->profiles[0].first_stage->steps[index] : NULL;
}
