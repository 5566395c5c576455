// The main command and the model tools.
#pragma once

#include "flags.h"

typedef struct tool {
  const char *name;
  const char *usage;  // what follows the name
  const char *summary;
  const flag *flags;
  // Gets the arguments after the tool's name. Returns false if the check that it makes has failed.
  bool (*run)(int argc, char **argv);
} tool;

extern const tool inspect_tool, sanitize_tool, extract_tool, compare_tool, reduce_tool;

// Builds or loads an engine, runs it and reports, as trtexec does. Gets the whole command line.
// `stage_failure` is kept at the line that trtexec would log if the stage under way failed.
void build_and_run(int argc, char **argv, const char **stage_failure);
