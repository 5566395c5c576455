// Names a constant by what it is made from, so that its packed form can be found without working it out or reading it.
#include "base/sparse_copy.h"
#include "ir/eval.h"
#include "ir/node.h"

static ing_key expr_key(ing_arena *arena, const ing_expr *root) {
  const ing_expr_list parts = ing_x_flatten(arena, 1, &root);
  ing_key key = {0};
  for (int i = 0; i < parts.count; i++) {
    const ing_expr *x = parts.items[i];
    int64_t words[6 + ING_MAX_RANK] = {x->op, x->dtype, x->source, x->target, x->slot, x->constant.i};
    for (int k = 0; k < x->arg_count; k++) words[6 + k] = ing_x_position(&parts, x->args[k]);
    key = ing_key_add(key, words, (6 + x->arg_count) * sizeof *words);
  }
  return key;
}

static const ing_key *known_key(const ing_node *node) {
  return ing_table_find(&node->graph->identities, &node->serial, sizeof node->serial);
}

// The keys of its sources are known.
static ing_key work_out_key(ing_node *node) {
  ing_graph *graph = node->graph;
  if (node->prim == ING_CONSTANT && node->recipe) return *known_key(node->recipe);
  ing_key key = ing_key_of_attributes(node);
  if (node->prim == ING_CONSTANT) {
    const ing_key sum = ing_sparse_checksum(graph->arena, graph->source, (ing_blob){node->data, ing_node_bytes(node)});
    return ing_key_add(key, &sum, sizeof sum);
  }
  if (node->expr) {
    const ing_key expr = expr_key(graph->arena, node->expr);
    key = ing_key_add(key, &expr, sizeof expr);
  }
  for (int i = 0; i < node->input_count; i++) key = ing_key_add(key, known_key(node->inputs[i]), sizeof key);
  return key;
}

ing_key ing_node_identity(ing_node *root) {
  ing_graph *graph = root->graph;
  ing_node_list pending = {0};
  ING_PUSH(graph->arena, pending, root);
  while (pending.count > 0) {
    const int count = pending.count;
    ing_node *node = pending.items[count - 1];
    for (int i = 0; !known_key(node) && i < ing_source_count(node); i++) {
      if (!known_key(ing_source_node(node, i))) ING_PUSH(graph->arena, pending, ing_source_node(node, i));
    }
    if (pending.count > count) continue;
    pending.count--;
    if (known_key(node)) continue;
    const ing_key key = work_out_key(node);
    void *kept = ing_arena_copy(graph->arena, &key, 1, sizeof key);
    *ing_table_slot(&graph->identities, &node->serial, sizeof node->serial) = kept;
  }
  return *known_key(root);
}
