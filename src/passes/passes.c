// The order of the passes.
#include "passes/pass.h"

static void drop_dead_nodes(ing_graph *graph) { ing_graph_rewrite(graph, NULL, NULL); }

static const struct {
  const char *name;
  void (*run)(ing_graph *graph);
} rewrites[] = {
    {"imported", drop_dead_nodes},
    {"fold-pads", ing_fold_pads},
    {"recast-products", ing_recast_products},
    {"shrink-maps", ing_shrink_maps},
    {"fuse-maps", ing_fuse_maps},
    {"simplify-maps", ing_simplify_maps},
    {"find-attention", ing_find_attention},
    {"merge-matmuls", ing_merge_matmuls},
    {"fold-scales", ing_fold_scales},
    {"fold-constants", ing_fold_constants},
};

static void dump(ing_graph *graph, const ing_log *log, const char *name) {
  if (!log || !log->dump) return;
  ing_text text = {.arena = graph->arena};
  ing_graph_print(&text, graph);
  log->dump(log->user, name, ing_text_string(&text));
}

void ing_run_passes(ing_graph *graph, const ing_pass_options *options) {
  for (int i = 0; i < ING_COUNT_OF(rewrites); i++) {
    rewrites[i].run(graph);
    dump(graph, options->log, rewrites[i].name);
  }
  ing_graph_verify(graph);
  ing_choose_precision(graph, options);
  dump(graph, options->log, "precision");
}
