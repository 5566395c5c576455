// ingot extract: cuts a part out of a model, as `polygraphy surgeon extract` does.
#include <string.h>

#include "editing.h"

typedef struct extract_settings {
  const char *output;
  strings inputs, outputs;
  bool external_data, verbose;
} extract_settings;

#define AT(field) offsetof(extract_settings, field)

static const flag extract_flags[] = {
    FLAGS_HEADING("Options"),
    {"-o --output", "FILE", FLAG_PATH, AT(output), "Where to write the part."},
    {"--inputs", "NAME[:SHAPE:TYPE] ...", FLAG_LIST, AT(inputs),
     "The part's inputs (default: the model's), as in x:[1,64,56,56]:float32. What is left out or auto is worked out."},
    {"--outputs", "NAME[:TYPE] ...", FLAG_LIST, AT(outputs), "The part's outputs (default: the model's)."},
    {"--save-external-data", NULL, FLAG_SWITCH, AT(external_data), "Put large weights in a second file."},
    {"--verbose -v", NULL, FLAG_SWITCH, AT(verbose), "Say why a node could not be analysed."},
    {0},
};

static strings all_tensors(const ingot_graph_info *graph) {
  strings names = names_of(graph->inputs);
  for (int i = 0; i < graph->weights.count; i++) PUSH(names, graph->weights.items[i].name);
  for (const ingot_node_info *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
    for (int i = 0; i < node->outputs.count; i++) PUSH(names, node->outputs.items[i]);
  }
  return names;
}

// Names may hold colons, so fields are taken off the end only until the rest is a name.
static ingot_tensor_info parse_tensor(const char *what, const char *text, strings names, const ing_table *known) {
  pair fields[2];
  int count = 0;
  const char *name = text;
  for (; !ing_find_name(known, name) && count < 2 && strchr(name + !!*name, ':'); count++) {
    fields[count] = parse_pair(what, name);
    name = fields[count].name;
  }
  require_known(what, (pairs){&(pair){name}, 1}, "tensor", names);
  ingot_tensor_info info = tensor_named(name);
  for (int i = 0; i < count; i++) {
    const char *field = fields[i].value;
    if (strcmp(field, "auto") == 0) continue;
    if (strchr("[-0123456789", field[0])) {
      info.shape = parse_shape(what, field);
    } else {
      info.dtype = parse_dtype(what, field);
    }
  }
  return info;
}

static ingot_tensor_list parse_tensors(const char *what, strings items, strings names) {
  const ing_table known = name_set(names);
  tensor_infos infos = {0};
  for (int i = 0; i < items.count; i++) PUSH(infos, parse_tensor(what, items.items[i], names, &known));
  return as_list(infos);
}

static void describe_side(const char *side, ingot_tensor_list list) {
  for (const ingot_tensor_info *t = list.items; t < list.items + list.count; t++) {
    log_info("%s %s: %s", side, t->name, tensor_type_text(t));
    if (t->dtype == INGOT_NO_TYPE || t->shape.rank < 0) {
      log_warning("the type or rank of '%s' is not known, and some programs insist on both: write %s:SHAPE:TYPE",
                  t->name, t->name);
    }
  }
}

static bool extract(int argc, char **argv) {
  extract_settings s = {0};
  const char *path = only_file("extract", parse_tool_flags((flag_table[]){{extract_flags, &s}, {0}}, argc, argv));
  log_configure(false, s.verbose);
  if (!s.output) fail("add -o FILE", "no output file is named");
  require_other_file(path, s.output);
  ingot_model *model = open_model(path);
  require_other_than_weights(model, path, s.output);
  ingot_editor *editor = open_editor(model);
  const ingot_graph_info *whole = describe_graph(editor);
  const strings names = all_tensors(whole);
  check(ingot_editor_cut(editor, parse_tensors("--inputs", s.inputs, names),
                         parse_tensors("--outputs", s.outputs, names)));
  const ingot_graph_info *part = describe_graph(editor);
  describe_side("Input", part->inputs);
  describe_side("Output", part->outputs);
  log_info("Kept %d of %d nodes", part->node_count, whole->node_count);
  save_model(editor, s.output, s.external_data);
  return true;
}

const tool extract_tool = {"extract", "MODEL -o FILE [--inputs TENSOR ...] [--outputs TENSOR ...]",
                           "Cut out the part of a model between chosen tensors.", extract_flags, extract};
