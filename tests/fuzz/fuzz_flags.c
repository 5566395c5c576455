// Fuzzes command lines, an argument a line, through parsing to a built engine and its inputs. No flag that names a
// file, a plugin or a device is acted on.
#include <string.h>

#include "building.h"
#include "commands.h"
#include "fuzz.h"
#include "inputs.h"
#include "results.h"

static void destroy_options(void *options) { ingot_options_destroy(options); }

static void follow_main_flags(int argc, char **argv) {
  settings *s = default_settings(argc, argv);
  parse_flags((flag_table){trtexec_flags, s}, argc, argv);
  s->onnx = "model.onnx";
  resolve_settings(s);
  parse_percentiles(s->percentiles);
  ingot_options *options = impatient_options();
  ing_arena_defer(arena, destroy_options, options);
  s->optimization_level = 0;
  s->no_probe = true;
  apply_build_flags(s, fixed_model(), options);
  ingot_engine *engine = NULL;
  check(ingot_build(device_called(argc % 2 ? "cpu" : "gpu"), fixed_model(), options, &engine));
  exercise(own_engine(engine), NULL, argc);
  make_inputs(engine, &(input_request){.shapes = parse_pairs("--shapes", s->shapes), .profile = s->use_profile});
}

static void follow(void *state) {
  static const tool *const tools[] = {&inspect_tool, &sanitize_tool, &extract_tool, &compare_tool, &reduce_tool};
  enum { SETTINGS_BYTES = 8192 };  // more than any tool's
  const strings words = split(state, '\n');
  char **argv = (char **)words.items;
  for (int i = 0; words.count && i < ING_COUNT_OF(tools); i++) {
    if (strcmp(argv[0], tools[i]->name) != 0) continue;
    parse_tool_flags((flag_table[]){{tools[i]->flags, NEW(char, SETTINGS_BYTES)}, {0}}, words.count - 1, argv + 1);
    return;
  }
  follow_main_flags(words.count, argv);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char text[4096] = "";
  if (size >= sizeof text) return 0;
  memcpy(text, data, size);
  if (succeeds(ing_arena_create(&arena))) succeeds(ing_catch(arena, follow, text));
  ing_arena_destroy(arena);
  return 0;
}
