// Counts the reads of each tensor, and removes what no output depends on.
#include "tools/rewrite.h"

void ing_count_read(const char *name, ing_table *counts) {
  if (!*name) return;
  void **slot = ing_name_slot(counts, name);
  if (!*slot) *slot = ING_NEW(counts->arena, int, 1);
  ++*(int *)*slot;
}

void ing_count_reads(const ing_onnx_node *node, ing_table *counts) {
  for (int i = 0; i < node->inputs.count; i++) ing_count_read(node->inputs.items[i], counts);
  for (int i = 0; i < node->attrs.count; i++) {
    const ing_onnx_graph *graph = node->attrs.items[i].graph;
    for (int k = 0; graph && k < graph->nodes.count; k++) ing_count_reads(&graph->nodes.items[k], counts);
    for (int k = 0; graph && k < graph->outputs.count; k++) ing_count_read(graph->outputs.items[k].name, counts);
  }
}

#define KEEP_IF_READ(list, reads)                                                               \
  do {                                                                                          \
    int kept = 0;                                                                               \
    for (int at = 0; at < (list).count; at++) {                                                 \
      if (ing_find_name(reads, (list).items[at].name)) (list).items[kept++] = (list).items[at]; \
    }                                                                                           \
    (list).count = kept;                                                                        \
  } while (0)

void ing_remove_unused(ing_arena *arena, ing_onnx_graph *graph) {
  ing_table reads = {.arena = arena};
  for (int i = 0; i < graph->outputs.count; i++) ing_count_read(graph->outputs.items[i].name, &reads);
  int first_kept = graph->nodes.count;
  for (int i = graph->nodes.count - 1; i >= 0; i--) {
    const ing_onnx_node *node = &graph->nodes.items[i];
    bool is_used = false;
    for (int k = 0; k < node->outputs.count; k++) is_used |= ing_find_name(&reads, node->outputs.items[k]) != NULL;
    if (!is_used) continue;
    for (int k = 0; k < node->attrs.count; k++) {
      if (node->attrs.items[k].graph) ing_remove_unused(arena, node->attrs.items[k].graph);
    }
    ing_count_reads(node, &reads);
    graph->nodes.items[--first_kept] = *node;
  }
  if (first_kept) graph->nodes.items += first_kept;
  graph->nodes.count = graph->nodes.capacity = graph->nodes.count - first_kept;
  KEEP_IF_READ(graph->initializers, &reads);
  KEEP_IF_READ(graph->value_infos, &reads);
}
