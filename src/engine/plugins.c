// Loads plugins, and asks their rules for types and shapes.
#include "engine/plugins.h"

#include <dlfcn.h>

#include "base/memory.h"
#include "engine/options.h"

ingot_error *ingot_options_add_plugin(ingot_options *options, const ingot_plugin *plugin) {
  if (!plugin || plugin->abi != INGOT_PLUGIN_ABI) {
    return ing_with_remedy(
        ing_error(ING_INVALID_ARGUMENT, "the plugin is not for version %d of the interface", INGOT_PLUGIN_ABI),
        "compile it against this release's ingot_plugin.h");
  }
  for (int i = 0; i < plugin->op_count; i++) {
    const ingot_plugin_op *op = &plugin->ops[i];
    if (op->op_type && op->infer && (op->run_cpu || op->run_cuda)) continue;
    return ing_error(ING_INVALID_ARGUMENT, "the plugin's operator %d lacks a name, a shape rule or a way to run", i);
  }
  if (options->plugins.count == ING_MOST_PLUGINS)
    return ing_error(ING_LIMIT, "the limit is %d plugins", ING_MOST_PLUGINS);
  options->plugins.items[options->plugins.count++] = plugin;
  return ING_OK;
}

ingot_error *ingot_options_load_plugin(ingot_options *options, const char *path) {
  // Given a bare name, dlopen would search the system's folders instead of the current one.
  char *explicit_path = ing_heap_format("%s%s", strchr(path, '/') ? "" : "./", path);
  if (!explicit_path) return ing_out_of_memory();
  void *library = dlopen(explicit_path, RTLD_NOW | RTLD_LOCAL);
  ing_free(explicit_path);
  const char *cause = library ? "it does not define ingot_plugin_entry" : dlerror();
  if (!library && !strstr(cause, "libnvinfer"))
    return ing_error(ING_FILE_ERROR, "cannot load the plugin '%s': %s", path, cause);
  const ingot_plugin *(*entry)(void) =
      library ? (const ingot_plugin *(*)(void))dlsym(library, "ingot_plugin_entry") : NULL;
  if (entry) return ing_with_context(ingot_options_add_plugin(options, entry()), "'%s'", path);
  return ing_with_remedy(ing_error(ING_UNSUPPORTED, "'%s' is not a plugin of Ingot's: %s", path, cause),
                         "TensorRT's common plugins are built in; port any other to ingot_plugin.h");
}

const ingot_plugin_op *ing_find_plugin_op(const ing_plugins *plugins, const ing_onnx_node *node) {
  for (int i = plugins->count - 1; i >= 0; i--) {
    for (int k = 0; k < plugins->items[i]->op_count; k++) {
      const ingot_plugin_op *op = &plugins->items[i]->ops[k];
      if (strcmp(op->op_type, node->op_type) == 0 && (!op->domain || strcmp(op->domain, node->domain) == 0)) return op;
    }
  }
  return NULL;
}

const ing_plugin_node *ing_bind_plugin(ing_arena *arena, const ingot_plugin_op *op, const ing_onnx_node *node) {
  ING_LIST(ingot_attribute) attributes = {0};
  for (int i = 0; i < node->attrs.count; i++) {
    const ing_onnx_attr *attr = &node->attrs.items[i];
    ingot_attribute given = {attr->name, attr->count};
    if (attr->kind == ING_ATTR_FLOAT || attr->kind == ING_ATTR_FLOATS) {
      given.floats = attr->floats;
    } else if (attr->kind == ING_ATTR_INT || attr->kind == ING_ATTR_INTS) {
      given.ints = attr->ints;
    } else if (attr->kind == ING_ATTR_STRING || attr->kind == ING_ATTR_STRINGS) {
      const char **strings = ING_NEW(arena, const char *, attr->count);
      for (int k = 0; k < attr->count; k++) strings[k] = attr->strings[k].data;
      given.strings = strings;
    } else {
      continue;
    }
    ING_PUSH(arena, attributes, given);
  }
  const ing_plugin_node bound = {op,
                                 {.attributes = attributes.items,
                                  .attribute_count = attributes.count,
                                  .input_count = node->inputs.count,
                                  .output_count = node->outputs.count}};
  return ing_arena_copy(arena, &bound, 1, sizeof bound);
}

ing_status ing_plugin_infer(const ing_plugin_node *node, ing_plugin_frame *frame) {
  frame->call = node->call;
  frame->call.inputs = frame->inputs;
  frame->call.outputs = memset(frame->outputs, 0, (size_t)node->call.output_count * sizeof *frame->outputs);
  const char *complaint = node->op->infer(&frame->call);
  if (complaint) return ing_error(ING_INVALID_MODEL, "its plugin refuses it: %s", complaint);
  for (int i = 0; i < node->call.output_count; i++) {
    const ingot_plugin_tensor *output = &frame->outputs[i];
    const bool has_type = ing_dtype_is_valid(output->dtype) && output->dtype != INGOT_STRING;
    if (has_type && output->shape.rank <= INGOT_MAX_RANK && ingot_shape_count(&output->shape) >= 0) continue;
    return ing_error(ING_INVALID_ARGUMENT, "its plugin gives output %d no valid type and shape", i);
  }
  return ING_OK;
}
