// ingot inspect: prints what a model or an engine takes, gives and holds.
#include <string.h>

#include "editing.h"
#include "results.h"

typedef struct inspect_settings {
  strings show, plugins;
  const char *display_as, *device;
  bool infer_shapes, verbose;
} inspect_settings;

#define AT(field) offsetof(inspect_settings, field)

static const flag inspect_flags[] = {
    FLAGS_HEADING("Options"),
    {"--show", "PART ...", FLAG_LIST, AT(show), "Also list any of: layers, attrs, weights."},
    {"--shape-inference", NULL, FLAG_SWITCH, AT(infer_shapes), "Work out the type and shape of each tensor."},
    {"--display-as", "onnx|trt|engine", FLAG_TEXT, AT(display_as),
     "With trt or engine, show a model's layers as they are after fusion."},
    {"--device", "DEVICE", FLAG_TEXT, AT(device), "The device to build or load for."},
    {"--plugins", "FILE ...", FLAG_LIST, AT(plugins), "The plugin libraries that it needs."},
    {"--model-type", "TYPE", FLAG_IGNORED, 0, "The file itself tells."},
    {"--verbose -v", NULL, FLAG_SWITCH, AT(verbose), "Say more."},
    {0},
};

static bool shows(const inspect_settings *s, const char *part) {
  const ing_table parts = name_set(s->show);
  return ing_find_name(&parts, part) != NULL;
}

static void print_tensors(const char *title, ingot_tensor_list list) {
  int width = 0;
  for (int i = 0; i < list.count; i++) {
    if ((int)strnlen(list.items[i].name, 40) > width) width = (int)strnlen(list.items[i].name, 40);
  }
  log_info("\n%s:", title);
  for (int i = 0; i < list.count; i++)
    log_info("  %-*s  %s", width, list.items[i].name, tensor_type_text(&list.items[i]));
}

static const char *listed(ingot_names names, const ing_table *types) {
  strings items = {0};
  for (int i = 0; i < names.count; i++) {
    const ingot_tensor_info *type = types ? ing_find_name(types, names.items[i]) : NULL;
    PUSH(items, type ? FORMAT("%s: %s", names.items[i], tensor_type_text(type)) : names.items[i]);
  }
  return join(items, ", ");
}

static void print_nodes(const ingot_graph_info *graph, bool with_attributes) {
  ing_table types = {.arena = arena};
  const ingot_tensor_list lists[] = {graph->inner, graph->weights, graph->inputs, graph->outputs};
  for (int i = 0; i < ING_COUNT_OF(lists); i++) {
    for (int k = 0; k < lists[i].count; k++)
      *ing_name_slot(&types, lists[i].items[k].name) = (void *)&lists[i].items[k];
  }
  log_info("\nNodes:");
  for (const ingot_node_info *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
    log_info("  %s (%s)", node->name, node->op_type);
    if (node->inputs.count) log_info("      in   %s", listed(node->inputs, &types));
    log_info("      out  %s", listed(node->outputs, &types));
    if (with_attributes && node->attributes.count) log_info("      with %s", listed(node->attributes, NULL));
  }
}

static void print_graph(const inspect_settings *s, const ingot_graph_info *graph) {
  log_info("ONNX model '%s', made by %s", graph->name, *graph->producer ? graph->producer : "an unnamed program");
  log_info("IR version %d; opsets: %s", graph->ir_version, listed(graph->opsets, NULL));
  log_info("%d nodes; %d weights, which take %s", graph->node_count, graph->weights.count,
           size_text((double)graph->weight_bytes));
  for (int i = 0; i < graph->metadata.count; i++)
    log_info("%s  %.200s", i ? "" : "\nMetadata:\n", graph->metadata.items[i]);
  print_tensors("Inputs", graph->inputs);
  print_tensors("Outputs", graph->outputs);
  log_info("\nOperators:");
  for (int i = 0; i < graph->operator_count; i++)
    log_info("  %6d  %s", graph->operators[i].count, graph->operators[i].name);
  if (shows(s, "weights")) print_tensors("Weights", graph->weights);
  if (shows(s, "layers") || shows(s, "attrs")) print_nodes(graph, shows(s, "attrs"));
}

static void print_engine(const ingot_engine *engine, bool with_layers) {
  const ingot_engine_info *about = ingot_engine_describe(engine);
  const ingot_options *options = ingot_engine_options(engine);
  log_info("Engine '%s', built by Ingot %s", about->name, about->built_by);
  log_info("%s for %s", about->was_rebuilt ? "Rebuilt while loading" : "Planned",
           ingot_device_describe(ingot_engine_device(engine))->name);
  log_info("Precision: FP32%s%s%s%s%s", ingot_options_get(options, INGOT_OPTION_TF32) ? "+TF32" : "",
           ingot_options_get(options, INGOT_OPTION_FP16) ? "+FP16" : "",
           ingot_options_get(options, INGOT_OPTION_BF16) ? "+BF16" : "",
           ingot_options_get(options, INGOT_OPTION_INT8) ? "+INT8" : "",
           ingot_options_get(options, INGOT_OPTION_FP8) ? "+FP8" : "");
  log_info("%d layers; a context takes %s of scratch memory", about->step_count,
           size_text((double)about->scratch_bytes));
  tensor_infos sides[2] = {0};
  for (int i = 0; i < about->tensor_count; i++) PUSH(sides[i >= about->input_count], *ingot_engine_tensor(engine, i));
  print_tensors("Inputs", as_list(sides[0]));
  print_tensors("Outputs", as_list(sides[1]));
  log_info("\nShape ranges (-1 has no bound):");
  log_ranges(engine);
  if (!with_layers) return;
  log_info("\nLayers:");
  const ingot_step *step = NULL;
  for (int i = 0; (step = ingot_engine_step(engine, i)); i++) {
    log_info("  %s (%s)\n      in   %s\n      out  %s", step->name, step->kernel, step->inputs, step->outputs);
  }
}

// Every device takes the same models, and the reference one is the quickest to ask.
static void print_verdict(settings *build, ingot_model *model) {
  if (!build->device) build->device = "reference";
  ingot_engine *engine = NULL;
  ingot_error *error = ingot_build(open_device(build), model, make_options(build, model), &engine);
  clear_progress();
  log_info("\n%s", error ? FORMAT("Ingot cannot build this model: %s", ingot_error_message(error))
                         : "Ingot can build this model.");
  if (error && ingot_error_remedy(error)) log_info("  fix: %s", ingot_error_remedy(error));
  ingot_error_free(error);
  ingot_engine_destroy(engine);
}

static bool inspect(int argc, char **argv) {
  inspect_settings s = {0};
  // Polygraphy says "inspect model FILE".
  const int skipped = argc > 1 && strcmp(argv[0], "model") == 0;
  const char *path =
      only_file("inspect", parse_tool_flags((flag_table[]){{inspect_flags, &s}, {0}}, argc - skipped, argv + skipped));
  log_configure(false, s.verbose);
  for (int i = 0; i < s.show.count; i++) require_choice("--show", s.show.items[i], "layers|attrs|weights");
  settings *build = default_settings(0, NULL);
  build->device = s.device;
  build->plugins = s.plugins;
  build->optimization_level = 0;

  ingot_model *model = open_if_model(path);
  if (!model) {
    build->load_engine = path;
    print_engine(load_engine(build, open_device(build), NULL), shows(&s, "layers"));
  } else if (s.display_as && strcasecmp(s.display_as, "onnx") != 0) {
    print_engine(build_engine(build, open_device(build), model), true);
  } else {
    ingot_editor *editor = open_editor(model);
    if (s.infer_shapes) check(ingot_editor_simplify(editor, INGOT_RECORD_SHAPES, 0));
    print_graph(&s, describe_graph(editor));
    print_verdict(build, model);
  }
  return true;
}

const tool inspect_tool = {"inspect", "FILE [OPTION ...]",
                           "Describe a model or an engine, and say whether Ingot can build the model.", inspect_flags,
                           inspect};
