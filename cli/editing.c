// Opens editors, and names the tensors that the tools work on.
#include "editing.h"

#include <string.h>

static void destroy_editor(void *editor) { ingot_editor_destroy(editor); }

ingot_editor *open_editor(ingot_model *model) {
  ingot_editor *editor = NULL;
  check(ingot_editor_create(model, &(ingot_callbacks){.message = log_from_library}, &editor));
  ing_arena_defer(arena, destroy_editor, editor);
  return editor;
}

const ingot_graph_info *describe_graph(ingot_editor *editor) {
  const ingot_graph_info *graph = NULL;
  check(ingot_editor_describe(editor, &graph));
  return graph;
}

ingot_model *edited_model(ingot_editor *editor) {
  ingot_model *model = NULL;
  check(ingot_editor_to_model(editor, &model));
  return own_model(model);
}

ingot_tensor_info tensor_named(const char *name) { return (ingot_tensor_info){.name = name, .shape = {.rank = -1}}; }
ingot_tensor_list as_list(tensor_infos infos) { return (ingot_tensor_list){infos.items, infos.count}; }

strings names_of(ingot_tensor_list list) {
  strings names = {0};
  for (int i = 0; i < list.count; i++) PUSH(names, list.items[i].name);
  return names;
}

static bool reads_any(ingot_names names, const ing_table *set) {
  for (int i = 0; i < names.count; i++) {
    if (ing_find_name(set, names.items[i])) return true;
  }
  return false;
}

strings computed_tensors(const ingot_graph_info *graph) {
  ing_table varying = name_set(names_of(graph->inputs));
  strings names = {0};
  for (const ingot_node_info *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
    if (!reads_any(node->inputs, &varying) && !reads_any(node->captures, &varying)) continue;
    for (int i = 0; i < node->outputs.count; i++) {
      if (!*node->outputs.items[i]) continue;
      *ing_name_slot(&varying, node->outputs.items[i]) = &varying;
      PUSH(names, node->outputs.items[i]);
    }
  }
  return names;
}

pairs parse_input_shapes(const char *what, strings items, strings input_names) {
  pairs shapes = {0};
  for (int i = 0; i < items.count; i++) {
    const bool is_bare = input_names.count == 1 && !strchr(items.items[i], ':');
    PUSH(shapes, is_bare ? (pair){input_names.items[0], items.items[i]} : parse_pair(what, items.items[i]));
  }
  require_known(what, shapes, "input", input_names);
  return shapes;
}

void set_input_shapes(ingot_editor *editor, const char *what, strings items) {
  if (items.count == 0) return;
  const strings names = names_of(describe_graph(editor)->inputs);
  const pairs shapes = parse_input_shapes(what, items, names);
  for (int i = 0; i < names.count; i++) {
    const char *dims = find_value(shapes, names.items[i]);
    if (!dims) continue;
    const ingot_shape shape = parse_shape(what, dims);
    check(ingot_editor_set_input_shape(editor, names.items[i], &shape));
  }
}

const char *only_file(const char *tool_name, strings words) {
  if (words.count == 1) return words.items[0];
  fail(FORMAT("name one file, before any flag that takes a list; see 'ingot %s --help'", tool_name), "%s",
       words.count ? FORMAT("there is one argument too many: '%s'", words.items[1]) : "no model is named");
}

ingot_model *open_if_model(const char *path) {
  ingot_model *model = NULL;
  ingot_error *error = ingot_model_open(path, &model);
  if (!error) return own_model(model);
  if (has_suffix(path, ".onnx") || ingot_error_code(error) != INGOT_INVALID_MODEL) check(error);
  ingot_error_free(error);
  return NULL;
}

void save_model(ingot_editor *editor, const char *path, bool external_data) {
  if (was_interrupted()) fail(NULL, "interrupted");
  check(ingot_editor_save(editor, path, external_data));
  log_info("Wrote %s", path);
}
