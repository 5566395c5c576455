// ingot sanitize: folds and tidies a model. It takes the command lines of both `polygraphy surgeon sanitize` and
// onnxsim.
#include <string.h>

#include "editing.h"
#include "inputs.h"
#include "lane.h"

typedef struct sanitize_settings {
  const char *output, *largest_fold;
  strings shapes, test_shapes, outputs, unused_outputs, input_files;
  bool fold, no_fold, no_fold_shapes, no_large, no_shapes, no_fusion, no_batch_norm, cleanup, external_data, verbose,
      always_so;
} sanitize_settings;

#define AT(field) offsetof(sanitize_settings, field)

static void skip_fusion(void *target, const char *name, const char *value) {
  (void)name, (void)value;
  ((sanitize_settings *)target)->no_fusion = true;
}

static const flag sanitize_flags[] = {
    FLAGS_HEADING("Options"),
    {"-o --output", "FILE", FLAG_PATH, AT(output), "Where to write the model. It may be the input's path."},
    {"--fold-constants", NULL, FLAG_SWITCH, AT(fold),
     "Fold constants and shape arithmetic, drop nodes that do nothing or repeat another, and merge pairs such as Conv "
     "and BatchNormalization. Implied by the second form."},
    {"--override-input-shapes --override-inputs --overwrite-input-shape --input-shape", "NAME:[DIMS] ...", FLAG_LIST,
     AT(shapes), "Replace the shapes of inputs; -1 is dynamic."},
    {"--outputs", "NAME ...", FLAG_LIST, AT(outputs), "Make these tensors the outputs."},
    {"--unused-output", "NAME ...", FLAG_LIST, AT(unused_outputs), "Remove these outputs."},
    {"--cleanup", NULL, FLAG_SWITCH, AT(cleanup), "Remove what no output depends on. Folding does that too."},
    {"--toposort", NULL, FLAG_SWITCH, AT(always_so), "Accepted: nodes are always sorted."},
    {"--skip-constant-folding", NULL, FLAG_SWITCH, AT(no_fold), "Do not fold."},
    {"--no-fold-shapes", NULL, FLAG_SWITCH, AT(no_fold_shapes), "Leave shape arithmetic as it is."},
    {"--fold-size-threshold", "BYTES", FLAG_TEXT, AT(largest_fold),
     "Make no constant that is larger than both this (default 16M) and its sources."},
    {"--no-large-tensor", NULL, FLAG_SWITCH, AT(no_large), "The same as --fold-size-threshold 1K."},
    {"--skip-optimization", "[PASS ...]", FLAG_CALL, 0, "Merge no nodes.", .call = skip_fusion},
    {"--skip-fuse-bn", NULL, FLAG_SWITCH, AT(no_batch_norm), "Keep BatchNormalization nodes."},
    {"--no-shape-inference --skip-shape-inference", NULL, FLAG_SWITCH, AT(no_shapes),
     "Do not record the shapes of inner tensors."},
    {"--save-external-data --save-as-external-data", NULL, FLAG_SWITCH, AT(external_data),
     "Put large weights in a second file, as happens anyway past 2 GiB."},
    {"--test-input-shape", "NAME:DIMS ...", FLAG_LIST, AT(test_shapes), "The input shapes for the CHECKS random runs."},
    {"--input-data-path", "NAME:FILE ...", FLAG_LIST, AT(input_files), "Input values for those runs, as .npy files."},
    {"--num-passes --num-const-fold-passes", "N", FLAG_IGNORED, 0, "One pass folds all that can be folded."},
    {"--dynamic-input-shape --enable-fuse-bn", NULL, FLAG_IGNORED, 0, "That is the default."},
    {"--verbose -v", NULL, FLAG_SWITCH, AT(verbose), "Say why a node could not be analysed."},
    {0},
};

static void choose_outputs(const sanitize_settings *s, ingot_editor *editor) {
  if (!s->outputs.count && !s->unused_outputs.count) return;
  const strings names = s->outputs.count ? s->outputs : names_of(describe_graph(editor)->outputs);
  pairs unwanted = {0};
  for (int i = 0; i < s->unused_outputs.count; i++) PUSH(unwanted, (pair){s->unused_outputs.items[i], ""});
  require_known("--unused-output", unwanted, "output", names);
  tensor_infos outputs = {0};
  for (int i = 0; i < names.count; i++) {
    if (!find_value(unwanted, names.items[i])) PUSH(outputs, tensor_named(names.items[i]));
  }
  if (!outputs.count) fail("keep at least one", "--unused-output removes every output");
  check(ingot_editor_cut(editor, (ingot_tensor_list){0}, as_list(outputs)));
}

static void simplify(const sanitize_settings *s, ingot_editor *editor) {
  unsigned steps =
      INGOT_REFUSE_INVALID | (s->no_shapes ? 0 : INGOT_RECORD_SHAPES) | (s->cleanup ? INGOT_REMOVE_UNUSED : 0);
  if (s->fold && !s->no_fold) steps |= INGOT_FOLD_CONSTANTS | (s->no_fold_shapes ? 0 : INGOT_FOLD_SHAPES);
  if (s->fold && !s->no_fusion) steps |= INGOT_FUSE | (s->no_batch_norm ? 0 : INGOT_FUSE_BATCH_NORM);
  const size_t largest = s->largest_fold ? (size_t)parse_size("--fold-size-threshold", s->largest_fold, 1)
                         : s->no_large   ? 1024
                                         : DEFAULT_LARGEST_FOLD;
  check(ingot_editor_simplify(editor, steps, largest));
}

// Both lists are sorted by name.
static void print_counts(const ingot_graph_info *before, const ingot_graph_info *after) {
  log_info("%-28s%10s%10s", "Operator", "Before", "After");
  int totals[2] = {0};
  for (int i = 0, k = 0; i < before->operator_count || k < after->operator_count;) {
    const int order = i == before->operator_count  ? 1
                      : k == after->operator_count ? -1
                                                   : strcmp(before->operators[i].name, after->operators[k].name);
    const char *name = order <= 0 ? before->operators[i].name : after->operators[k].name;
    const int was = order <= 0 ? before->operators[i++].count : 0;
    const int is = order >= 0 ? after->operators[k++].count : 0;
    log_info("%-28s%10d%10d", name, was, is);
    totals[0] += was;
    totals[1] += is;
  }
  log_info("%-28s%10d%10d", "Total", totals[0], totals[1]);
}

static void check_results(const sanitize_settings *s, ingot_model *original, ingot_model *simplified, int runs) {
  const double tolerance = 1e-4;
  settings *build = default_settings(0, NULL);
  build->device = "cpu";
  ingot_device *device = open_device(build);
  ingot_engine *expected_from = build_engine(build, device, original);
  ingot_engine *got_from = build_engine(build, device, simplified);
  const pairs shapes = parse_input_shapes("--test-input-shape", s->test_shapes, input_names(simplified));
  const char *files = s->input_files.count ? join(s->input_files, ",") : NULL;
  for (int run = 0; run < runs; run++) {
    const tensors inputs =
        make_inputs(got_from, &(input_request){.files = files, .shapes = shapes, .seed = (uint64_t)run, .high = 1});
    const tensors expected = run_once(expected_from, 0, inputs);
    const tensors got = run_once(got_from, 0, inputs);
    for (int i = 0; i < got.count && i < expected.count; i++) {
      if (got.items[i].value.dtype == INGOT_STRING) continue;
      ingot_difference difference;
      check(ingot_compare(&got.items[i].value, &expected.items[i].value, 0, 0, &difference));
      if (difference.relative <= tolerance && !difference.not_finite) continue;
      fail("nothing was written; try --skip-optimization", "output '%s' changed, by a relative error of %.2g",
           got.items[i].name, difference.relative);
    }
  }
  log_info("The results agree in %d runs.", runs);
}

static bool sanitize(int argc, char **argv) {
  sanitize_settings s = {0};
  strings words = parse_tool_flags((flag_table[]){{sanitize_flags, &s}, {0}}, argc, argv);
  log_configure(false, s.verbose);
  int checks = 0;
  if (!s.output && (words.count == 2 || words.count == 3)) {
    s.output = words.items[1];
    s.fold = true;
    if (words.count == 3) checks = (int)parse_integer("the number of checks", words.items[2], 0, 1000);
    words.count = 1;
  }
  const char *path = only_file("sanitize", words);
  if (!s.output) fail("add -o FILE", "no output file is named");

  ingot_model *model = open_model(path);
  require_other_than_weights(model, path, s.output);
  ingot_editor *editor = open_editor(model);
  const ingot_graph_info *before = describe_graph(editor);
  set_input_shapes(editor, "--override-input-shapes", s.shapes);
  choose_outputs(&s, editor);
  ingot_model *original = checks ? edited_model(editor) : NULL;
  simplify(&s, editor);
  print_counts(before, describe_graph(editor));
  if (checks) check_results(&s, original, edited_model(editor), checks);
  save_model(editor, s.output, s.external_data);
  return true;
}

const tool sanitize_tool = {"sanitize", "MODEL -o FILE [OPTION ...]    or    MODEL FILE [CHECKS] [OPTION ...]",
                            "Fold constants and shapes, fix input shapes, and clean a model up.", sanitize_flags,
                            sanitize};
