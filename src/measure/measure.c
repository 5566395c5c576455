// Engines that exist only to be measured, and questions about the tensors in them.
#include "measure/measure.h"

#include <string.h>

#include "base/memory.h"
#include "ir/apply.h"

static void close_device(void *device) { ingot_device_close(device); }
static void destroy_engine(void *engine) { ingot_engine_destroy(engine); }
static void destroy_context(void *context) { ingot_context_destroy(context); }

ingot_options *ing_copy_options(ing_arena *arena, const ingot_options *options) {
  ing_text encoded = {.arena = arena};
  ing_options_encode(options, &encoded);
  ingot_options *copy = ing_options_decode(arena, (ing_blob){encoded.chars, encoded.length});
  if (options) {
    memcpy(copy->values, options->values, sizeof copy->values);
    copy->log = options->log;
    copy->plugins = options->plugins;
    ingot_options_set_timing_cache(copy, options->timing_cache);
  }
  return copy;
}

void ing_drop_rules(ingot_options *options, ing_rule_kind first, ing_rule_kind last) {
  int kept = 0;
  for (int i = 0; i < options->rule_count; i++) {
    if (options->rules[i].kind >= first && options->rules[i].kind <= last) {
      ing_free(options->rules[i].name);
    } else {
      options->rules[kept++] = options->rules[i];
    }
  }
  options->rule_count = kept;
}

ingot_context *ing_open_context(ing_arena *arena, ingot_device *device, ingot_model *model,
                                const ingot_options *options, const ing_model_edit *edit) {
  ingot_engine *engine = NULL;
  ing_raise_if(arena, ing_build_engine(device, model, options, edit, &engine));
  ing_arena_defer(arena, destroy_engine, engine);
  ingot_context *context = NULL;
  ing_raise_if(arena, ingot_context_create(engine, &context));
  ing_arena_defer(arena, destroy_context, context);
  return context;
}

ingot_context *ing_open_observer(ing_arena *arena, ingot_model *model, const ingot_options *options,
                                 const ing_model_edit *edit) {
  ingot_device *cpu = NULL;
  ing_raise_if(arena, ingot_device_open("cpu", 0, &cpu));
  ing_arena_defer(arena, close_device, cpu);
  ingot_options *plain = ing_copy_options(arena, NULL);
  plain->values[INGOT_OPTION_OPTIMIZATION_LEVEL] = 0;
  plain->values[INGOT_OPTION_DISK_CACHE] = 0;
  if (options) {
    plain->log = (ing_log){.progress = options->log.progress, .user = options->log.user};
    plain->plugins = options->plugins;
  }
  return ing_open_context(arena, cpu, model, plain, edit);
}

bool ing_add_name(ing_table *names, const char *name) {
  void **slot = ing_name_slot(names, name);
  const bool is_new = !*slot;
  *slot = names->arena;
  return is_new;
}

bool ing_is_one_of(const ing_onnx_node *node, const char *types) {
  const size_t length = strlen(node->op_type);
  for (const char *word = types; word[1]; word = strchr(word + 1, ' ')) {
    if (strncmp(word + 1, node->op_type, length) == 0 && word[length + 1] == ' ') return true;
  }
  return false;
}

static bool has_any(const ing_table *set, const ing_onnx_names *names) {
  for (int i = 0; i < names->count; i++) {
    if (ing_find_name(set, names->items[i])) return true;
  }
  return false;
}

ing_table ing_find_activations(ing_arena *arena, const ing_onnx_graph *graph) {
  ing_table weights = {.arena = arena};
  ing_table found = {.arena = arena};
  for (int i = 0; i < graph->initializers.count; i++) ing_add_name(&weights, graph->initializers.items[i].name);
  for (int i = 0; i < graph->inputs.count; i++) {
    if (!ing_find_name(&weights, graph->inputs.items[i].name)) ing_add_name(&found, graph->inputs.items[i].name);
  }
  for (int n = 0; n < graph->nodes.count; n++) {
    const ing_onnx_node *node = &graph->nodes.items[n];
    if (ing_is_one_of(node, " Shape Size ") || !(has_any(&found, &node->inputs) || has_any(&found, &node->captures)))
      continue;
    for (int i = 0; i < node->outputs.count; i++) {
      if (*node->outputs.items[i]) ing_add_name(&found, node->outputs.items[i]);
    }
  }
  return found;
}

bool ing_holds_floats(const ingot_value *value) {
  return value->kind == INGOT_TENSOR && ing_dtype_is_float((ing_dtype)value->dtype);
}

void ing_read_doubles(const ingot_value *value, int64_t first, int64_t count, double *out) {
  const ing_dtype dtype = (ing_dtype)value->dtype;
  ing_read_elements(dtype, (const char *)value->data + first * ing_dtype_size(dtype), 1, (ing_scalar *)out, count);
}
