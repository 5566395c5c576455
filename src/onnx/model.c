// Small operations on a parsed model.
#include <string.h>

#include "onnx/prepare.h"

void ing_onnx_prepare(ing_arena *arena, ing_onnx_model *model) {
  if (model->functions.count > 0) {
    ing_onnx_expand_functions(arena, model);
  }
  ing_onnx_order_graph(arena, &model->graph);
}

const ing_onnx_attr *ing_onnx_find_attr(const ing_onnx_node *node, const char *name) {
  for (int i = 0; i < node->attrs.count; i++) {
    if (strcmp(node->attrs.items[i].name, name) == 0) {
      return &node->attrs.items[i];
    }
  }
  return NULL;
}

const char *ing_onnx_node_label(const ing_onnx_node *node) {
  const char *label = node->name;
  for (int i = 0; !*label && i < node->outputs.count; i++) {
    label = node->outputs.items[i];
  }
  return label;
}
