// ingot reduce: shrinks a model for as long as a command still fails on it, as `polygraphy debug reduce` does.
//
// The nodes are in order, so a candidate is a range of them. One search moves its end, and a second one its start.
#include <errno.h>
#include <regex.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "editing.h"

typedef struct reduce_settings {
  const char *output, *min_good, *mode, *candidate;
  strings check, shapes, patterns, codes;
  bool keep_inputs, keep_outputs, show_output, verbose;
} reduce_settings;

#define AT(field) offsetof(reduce_settings, field)

static const flag reduce_flags[] = {
    FLAGS_HEADING("Options"),
    {"-o --output", "FILE", FLAG_PATH, AT(output), "Where to write the smallest model that still fails."},
    {"--check", "COMMAND ...", FLAG_REST, AT(check),
     "The rest of the line is run on each candidate, and a status other than 0 means that it fails (default: ingot "
     "compare)."},
    {"--iter-artifact", "FILE", FLAG_PATH, AT(candidate),
     "Where each candidate is written for the command (default polygraphy_debug.onnx)."},
    {"--fail-regex", "PATTERN ...", FLAG_LIST, AT(patterns),
     "Count a run as failing only if its output matches one of these."},
    {"--fail-code --fail-returncode", "STATUS ...", FLAG_LIST, AT(codes),
     "Count a run as failing only if it ends with one of these."},
    {"--mode", "bisect|linear", FLAG_TEXT, AT(mode), "Halve the range (the default), or take off one node at a time."},
    {"--model-input-shapes", "NAME:[DIMS] ...", FLAG_LIST, AT(shapes),
     "Fix the input shapes and fold shape arithmetic first."},
    {"--no-reduce-inputs", NULL, FLAG_SWITCH, AT(keep_inputs), "Keep the start of the model."},
    {"--no-reduce-outputs", NULL, FLAG_SWITCH, AT(keep_outputs), "Keep the end of the model."},
    {"--min-good", "FILE", FLAG_PATH, AT(min_good),
     "Also write the last candidate that passed, which is close to the result."},
    {"--show-output", NULL, FLAG_SWITCH, AT(show_output), "Print what the command prints."},
    {"--verbose -v", NULL, FLAG_SWITCH, AT(verbose), "Say why a candidate was passed over."},
    {0},
};

typedef struct part {
  tensor_infos inputs, outputs;  // an empty list stands for the model's own
} part;

typedef struct reduction {
  reduce_settings settings;
  ingot_model *model;
  part failing, passing;
  bool has_passing;
} reduction;

static bool matches_any(strings patterns, const char *text) {
  bool found = false;
  for (int i = 0; i < patterns.count; i++) {
    regex_t compiled;
    if (regcomp(&compiled, patterns.items[i], REG_EXTENDED | REG_NOSUB | REG_NEWLINE) != 0) {
      fail("write a POSIX extended regular expression", "--fail-regex cannot be '%s'", patterns.items[i]);
    }
    found |= regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
  }
  return found;
}

// Returns the exit status as a shell gives it.
static int run_command(strings command, ing_text *output) {
  strings argv = {0};
  for (int i = 0; i <= command.count; i++) PUSH(argv, i < command.count ? command.items[i] : NULL);
  const int capture = memfd_create("output", MFD_CLOEXEC);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, capture, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, capture, STDERR_FILENO);
  pid_t child = 0;
  int status = 0;
  const int error =
      capture < 0 ? errno : posix_spawnp(&child, argv.items[0], &actions, NULL, (char *const *)argv.items, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error) fail("check the first word after --check", "cannot run '%s': %s", argv.items[0], strerror(error));
  waitpid(child, &status, 0);
  char block[4096];
  for (ssize_t got; (got = pread(capture, block, sizeof block, (off_t)output->length)) > 0;)
    ing_text_append(output, block, (size_t)got);
  close(capture);
  if (was_interrupted()) fail(NULL, "interrupted");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static bool check_fails(const reduce_settings *s) {
  ing_text output = {.arena = arena};
  const int status = run_command(s->check, &output);
  if (s->show_output) log_info("%s", ing_text_string(&output));
  bool has_code = s->codes.count == 0;
  for (int i = 0; i < s->codes.count; i++)
    has_code |= parse_integer("--fail-code", s->codes.items[i], 0, 255) == status;
  if (!s->codes.count && !s->patterns.count) return status != 0;
  return has_code && (!s->patterns.count || matches_any(s->patterns, ing_text_string(&output)));
}

// Returns the number of nodes, or -1 if the model cannot be cut there.
static int write_part(const reduction *r, part p, const char *path) {
  ingot_editor *editor = NULL;
  const ingot_graph_info *graph = NULL;
  check(ingot_editor_create(r->model, NULL, &editor));
  ingot_error *refusal = ingot_editor_cut(editor, as_list(p.inputs), as_list(p.outputs));
  ingot_error *error = refusal ? NULL : ingot_editor_describe(editor, &graph);
  if (graph) error = ingot_editor_save(editor, path, false);
  const int count = graph ? graph->node_count : -1;
  if (refusal) log_verbose("A candidate is passed over: %s", ingot_error_message(refusal));
  ingot_error_free(refusal);
  ingot_editor_destroy(editor);
  check(error);
  return count;
}

static bool still_fails(reduction *r, part candidate) {
  const int count = write_part(r, candidate, r->settings.candidate);
  if (count < 0) return false;
  const bool fails = check_fails(&r->settings);
  log_info("%6d nodes: %s", count, fails ? "fails" : "passes");
  *(fails ? &r->failing : &r->passing) = candidate;
  r->has_passing |= !fails;
  return fails;
}

static void mark(ing_table *set, ingot_names names) {
  for (int i = 0; i < names.count; i++) *ing_name_slot(set, names.items[i]) = set;
}

// The tensors that are made before node `at`, and needed from there on. Constants are never cut off.
static tensor_infos crossing(const ingot_graph_info *graph, int at, bool with_inputs) {
  ing_table needed = name_set(names_of(graph->outputs));
  ing_table made = with_inputs ? name_set(names_of(graph->inputs)) : (ing_table){.arena = arena};
  for (int i = 0; i < graph->node_count; i++) {
    mark(i < at ? &made : &needed, i < at ? graph->nodes[i].outputs : graph->nodes[i].inputs);
    if (i >= at) mark(&needed, graph->nodes[i].captures);
  }
  const strings lists[] = {names_of(graph->inputs), computed_tensors(graph)};
  tensor_infos tensors_found = {0};
  for (int k = 0; k < ING_COUNT_OF(lists); k++) {
    for (int i = 0; i < lists[k].count; i++) {
      const char *name = lists[k].items[i];
      if (ing_find_name(&made, name) && ing_find_name(&needed, name)) PUSH(tensors_found, tensor_named(name));
    }
  }
  return tensors_found;
}

// Moves one edge of the range from where the model `fails` towards where it `passes`, and returns where it stopped.
static int search(reduction *r, const ingot_graph_info *graph, int fails, int passes, bool moves_start) {
  const bool is_linear = r->settings.mode && strcasecmp(r->settings.mode, "linear") == 0;
  const int step = moves_start ? 1 : -1;
  while (fails + step != passes && fails != passes) {
    const int at = is_linear ? fails + step : (fails + passes) / 2;
    part candidate = r->failing;
    tensor_infos *side = moves_start ? &candidate.inputs : &candidate.outputs;
    *side = crossing(graph, at, moves_start);
    *(side->count && still_fails(r, candidate) ? &fails : &passes) = at;
  }
  return fails;
}

static void reduce_outputs(reduction *r) {
  const ingot_graph_info *graph = describe_graph(open_editor(r->model));
  const int end = search(r, graph, graph->node_count, 0, false);
  if (end == 0) return;
  // The last node is to blame, so the branches beside it can probably go.
  part alone = {0};
  const ingot_names outputs = graph->nodes[end - 1].outputs;
  for (int i = 0; i < outputs.count; i++) {
    if (*outputs.items[i]) PUSH(alone.outputs, tensor_named(outputs.items[i]));
  }
  still_fails(r, alone);
}

static void reduce_inputs(reduction *r) {
  ingot_editor *editor = open_editor(r->model);
  check(ingot_editor_cut(editor, (ingot_tensor_list){0}, as_list(r->failing.outputs)));
  const ingot_graph_info *graph = describe_graph(editor);
  search(r, graph, 0, graph->node_count, true);
}

static void remove_file(void *path) { unlink(path); }

static bool reduce(int argc, char **argv) {
  reduction r = {.settings = {.candidate = "polygraphy_debug.onnx"}};
  reduce_settings *s = &r.settings;
  const char *path = only_file("reduce", parse_tool_flags((flag_table[]){{reduce_flags, s}, {0}}, argc, argv));
  log_configure(false, s->verbose);
  if (!s->output) fail("add -o FILE", "no output file is named");
  require_other_file(path, s->output);
  require_other_file(path, s->min_good);
  require_separate_files(s->min_good, s->output);
  require_writable(s->output);
  require_writable(s->min_good);
  if (access(s->candidate, F_OK) == 0)
    fail("remove it, or choose another name with --iter-artifact", "'%s' is in the way", s->candidate);
  if (!s->check.count)
    s->check = (strings){
        ing_arena_copy(arena, (const char *[]){"/proc/self/exe", "compare", s->candidate}, 3, sizeof(char *)), 3};
  r.model = open_model(path);
  require_other_than_weights(r.model, path, s->output);
  require_other_than_weights(r.model, path, s->min_good);
  if (s->shapes.count) {
    ingot_editor *editor = open_editor(r.model);
    set_input_shapes(editor, "--model-input-shapes", s->shapes);
    check(ingot_editor_simplify(editor, INGOT_FOLD_CONSTANTS | INGOT_FOLD_SHAPES, DEFAULT_LARGEST_FOLD));
    r.model = edited_model(editor);
  }
  char *leftover = FORMAT("%s", s->candidate);
  ing_arena_defer(arena, remove_file, leftover);
  if (!still_fails(&r, (part){0}))
    fail(FORMAT("the command must read %s; --show-output prints what it says", s->candidate),
         "the whole model does not fail");
  if (!s->keep_outputs) reduce_outputs(&r);
  if (!s->keep_inputs) reduce_inputs(&r);
  unlink(leftover);
  *leftover = '\0';  // the result may take that name
  log_info("Wrote %s, which has %d nodes", s->output, write_part(&r, r.failing, s->output));
  if (s->min_good && r.has_passing)
    log_info("Wrote %s, which has %d nodes", s->min_good, write_part(&r, r.passing, s->min_good));
  if (s->min_good && !r.has_passing) log_warning("no candidate passed, so %s is not written", s->min_good);
  return true;
}

const tool reduce_tool = {"reduce", "MODEL -o FILE [OPTION ...] [--check COMMAND ...]",
                          "Shrink a model to the few nodes on which a command still fails.", reduce_flags, reduce};
