// Replaces what depends on constants alone by its value.
//
// Only values that something else reads are kept, not the steps towards them. A view stays a view, since back ends
// pack weights straight from strides; and a small constant never grows into a large one. For a back end
// that saves its packed weights, the work is deferred: a load that finds them never needs the value.
#include "ir/eval.h"
#include "passes/pass.h"

#define MAX_GROWN_BYTES ((int64_t)16 << 20)

typedef struct folder {
  const bool *is_read;  // by something that is not folded
  bool defers;
} folder;

static bool is_worth_folding(const ing_node *node) {
  if (!ing_is_constant(node) || node->prim == ING_CONSTANT || node->prim == ING_VIEW || ing_uniform_value(node))
    return false;
  const int64_t count = ing_dim_value(ing_shape_count(node->graph, &node->shape));
  return count / 2 <= node->constant_sources || count * (int64_t)ing_dtype_size(node->dtype) <= MAX_GROWN_BYTES;
}

static ing_node *fold(void *state, ing_node *node, const ing_node *old) {
  const folder *f = state;
  if (!f->is_read[old->id] || !is_worth_folding(node)) return node;
  if (f->defers && ing_is_constant(old)) return ing_deferred_constant((ing_node *)old, &node->shape);
  return ing_constant(node->graph, node->dtype, &node->shape, old->folded ? old->folded : ing_node_data(node));
}

void ing_fold_constants(ing_graph *graph, const ing_pass_options *options) {
  bool *is_read = ING_NEW(graph->arena, bool, graph->nodes.count);
  ing_node_list wanted = {0};
  bool any = false;
  for (int i = 0; i < graph->outputs.count; i++) is_read[graph->outputs.items[i]->id] = true;
  for (int id = graph->nodes.count - 1; id >= 0; id--) {
    ing_node *node = graph->nodes.items[id];
    const bool folds = is_worth_folding(node);
    any |= folds;
    if (folds && is_read[id]) ING_PUSH(graph->arena, wanted, node);
    if (folds || (ing_is_constant(node) && !is_read[id])) continue;
    for (int i = 0; i < node->input_count; i++) is_read[node->inputs[i]->id] = true;
  }
  if (!options->defers_folding) ing_fold_large_nodes(graph->arena, &wanted);
  if (any) ing_graph_rewrite(graph, fold, &(folder){is_read, options->defers_folding});
}
