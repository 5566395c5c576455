// The order of the passes.
#include "passes/passes.h"

static void dump(ing_graph *graph, const ing_log *log, const char *name) {
  if (log && log->dump) {
    ing_text text = {.arena = graph->arena};
    ing_graph_print(&text, graph);
    log->dump(log->user, name, ing_text_string(&text));
  }
}

void ing_run_passes(ing_graph *graph, const ing_pass_options *options) {
  ing_graph_rewrite(graph, NULL, NULL);
  ing_graph_verify(graph);
  dump(graph, options->log, "imported");
}
