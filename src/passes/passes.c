// The order of the passes.
#include "passes/quantized.h"

typedef struct pass {
  const char *name;
  void (*run)(ing_graph *graph);
  void (*run_with)(ing_graph *graph, const ing_pass_options *options);
} pass;

static void drop_dead_nodes(ing_graph *graph) { ing_graph_rewrite(graph, NULL, NULL); }

static const pass preparation[] = {
    {"imported", .run = drop_dead_nodes},    {"fold-pads", .run = ing_fold_pads},
    {"find-rolls", .run = ing_find_rolls},   {"recast-products", .run = ing_recast_products},
    {"shrink-maps", .run = ing_shrink_maps}, {"prune-sorts", .run_with = ing_prune_sorts},
};
// These need quantisers that are still maps of their own.
static const pass quantization[] = {
    {"hoist-quantizers", .run = ing_hoist_quantizers},
    {"integer-products", .run_with = ing_make_integer_products},
    {"fold-byte-pads", .run = ing_fold_pads},
};
static const pass fusion[] = {
    {"fuse-maps", .run_with = ing_fuse_maps},      {"simplify-maps", .run_with = ing_simplify_maps},
    {"find-attention", .run = ing_find_attention}, {"merge-matmuls", .run = ing_merge_matmuls},
    {"push-slices", .run = ing_push_slices},       {"cheapen-rows", .run_with = ing_cheapen_rows},
    {"fold-scales", .run = ing_fold_scales},       {"merge-sums", .run_with = ing_merge_sums},
};
static const pass calibration[] = {
    {"even-out-channels", .run_with = ing_even_out_channels},
    {"apply-scales", .run_with = ing_apply_scales},
    {"hoist-scales", .run = ing_hoist_quantizers},
    {"scaled-products", .run_with = ing_make_integer_products},
    {"fuse-scales", .run_with = ing_fuse_maps},
};
static const pass completion[] = {
    {"fold-requantizers", .run_with = ing_fold_requantizers},
    {"keep-weights-packed", .run_with = ing_keep_weights_packed},
    {"fold-constants", .run_with = ing_fold_constants},
    {"precision", .run_with = ing_choose_precision},
};

static void run_all(ing_graph *graph, const ing_pass_options *options, const pass *passes, int count) {
  const ing_log *log = options->log;
  for (const pass *p = passes; p < passes + count; p++) {
    if (p->run) {
      p->run(graph);
    } else {
      p->run_with(graph, options);
    }
    if (log && log->dump) {
      ing_text text = {.arena = graph->arena};
      ing_graph_print(&text, graph);
      log->dump(log->user, p->name, ing_text_string(&text));
    }
  }
}

static bool has_bytes(const ing_graph *graph) {
  for (int id = 0; id < graph->nodes.count; id++) {
    if (ing_is_code(graph->nodes.items[id]->dtype)) return true;
  }
  return false;
}

void ing_run_passes(ing_graph *graph, const ing_pass_options *options) {
  run_all(graph, options, preparation, ING_COUNT_OF(preparation));
  const bool is_quantized = has_bytes(graph);
  if (is_quantized) run_all(graph, options, quantization, ING_COUNT_OF(quantization));
  run_all(graph, options, fusion, ING_COUNT_OF(fusion));
  // A model that brings its own scales has decided which layers stay in floating point.
  if (options->scales && (options->scales->count > 0 || !is_quantized)) {
    run_all(graph, options, calibration, ING_COUNT_OF(calibration));
  }
  run_all(graph, options, completion, ING_COUNT_OF(completion));
  ing_graph_verify(graph);
}
