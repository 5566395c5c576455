// Chooses between the main command and a tool, and turns how it ended into the last line and the exit status.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "settings.h"

static const tool *const tools[] = {&inspect_tool, &sanitize_tool, &extract_tool, &compare_tool, &reduce_tool, NULL};

typedef struct invocation {
  int argc;
  char **argv;
  bool has_status_line, has_passed;
  const char *stage_failure;
} invocation;

static void print_status_line(const char *word, const invocation *call) {
  printf("&&&& %s ingot [Ingot v%s] #", word, ingot_version());
  for (int i = 0; i < call->argc; i++) printf(" %s", call->argv[i]);
  printf("\n");
  fflush(stdout);
}

static void print_help(void) {
  printf(
      "Ingot compiles an ONNX model into an engine, and runs it on an NVIDIA GPU or the CPU. It takes trtexec's "
      "flags.\n\n"
      "  ingot --onnx=model.onnx --fp16 --saveEngine=model.engine\n"
      "  ingot --loadEngine=model.engine --loadInputs=image:photo.npy --saveOutputs=results\n\n"
      "Tools, each with its own --help:\n");
  for (const tool *const *t = tools; *t; t++) printf("  ingot %-26s%s\n", (*t)->name, (*t)->summary);
  print_flags(trtexec_flags);
}

static void print_reference(void) {
  printf("# Flag reference\n\n`ingot --help=markdown` prints this page.\n\n## ingot\n");
  print_flags_as_markdown(trtexec_flags);
  for (const tool *const *t = tools; *t; t++) {
    printf("\n## ingot %s\n\n%s\n\n    ingot %s %s\n", (*t)->name, (*t)->summary, (*t)->name, (*t)->usage);
    print_flags_as_markdown((*t)->flags);
  }
}

static bool run_tool(int argc, char **argv) {
  // Polygraphy's own prefixes, and its name for compare, may stay in a command that is moved over.
  if (argc > 1 && (strcmp(argv[0], "surgeon") == 0 || strcmp(argv[0], "debug") == 0)) argc--, argv++;
  const char *name = strcmp(argv[0], "run") == 0 ? compare_tool.name : argv[0];
  strings names = {0};
  for (const tool *const *t = tools; *t; t++) {
    PUSH(names, (*t)->name);
    if (strcmp(name, (*t)->name) != 0) continue;
    if (!asks_for_help(argc, argv)) return (*t)->run(argc - 1, argv + 1);
    printf("%s\n\n  ingot %s %s\n", (*t)->summary, (*t)->name, (*t)->usage);
    print_flags((*t)->flags);
    return true;
  }
  const char *guess = closest(argv[0], names);
  fail(guess ? FORMAT("did you mean 'ingot %s'?", guess)
             : FORMAT("to build a model, write --onnx=%s. The tools are: %s", argv[0], join(names, ", ")),
       "there is no tool called '%s'", argv[0]);
}

static void dispatch(void *state) {
  invocation *call = state;
  const char *first = call->argc > 1 ? call->argv[1] : "--help";
  call->has_passed = true;
  if (first[0] != '-') {
    call->has_passed = run_tool(call->argc - 1, call->argv + 1);
  } else if (strcmp(first, "--version") == 0) {
    printf("ingot %s\n", ingot_version());
  } else if (strcmp(first, "--help=markdown") == 0) {
    print_reference();
  } else if (call->argc == 1 || asks_for_help(call->argc, call->argv)) {
    print_help();
  } else {
    call->has_status_line = true;
    print_status_line("RUNNING", call);
    log_configure(true, false);
    build_and_run(call->argc, call->argv, &call->stage_failure);
  }
}

int main(int argc, char **argv) {
  setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
  catch_interrupts();
  invocation call = {.argc = argc, .argv = argv};
  ing_status status = ing_arena_create(&arena);
  if (!status) status = ing_catch(arena, dispatch, &call);
  if (status) {
    log_failure(status);
    if (call.stage_failure) log_error("%s", call.stage_failure);
    call.has_passed = false;
  }
  ing_status_free(status);
  ing_arena_destroy(arena);
  if (call.has_status_line) print_status_line(call.has_passed ? "PASSED" : "FAILED", &call);
  if (fflush(stdout) != 0 || ferror(stdout)) {
    log_error("some of the output could not be written");
    return EXIT_FAILURE;
  }
  return call.has_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
