// Converts between the types that an ONNX file states and the compiler's symbolic shapes.
#include "engine/model.h"
#include "tools/rewrite.h"

// It may be 0, so nothing is folded that holds only for tensors that are not empty.
static ing_dim any_size(ing_graph *ir, const char *name) {
  return ing_dim_symbol(ir, (ing_symbol){.kind = ING_SYMBOL_GIVEN, .name = name, .max = ING_UNBOUNDED, .typical = 1});
}

static const char unnamed[] = "?";

ing_node *ing_node_of_type(ing_graph *ir, ing_table *symbols, const ing_onnx_type *type) {
  if (type->kind != ING_ONNX_TENSOR || !type->dtype || type->rank < 0 || type->rank > ING_MAX_RANK) return NULL;
  ing_shape shape = {type->rank};
  for (int axis = 0; axis < type->rank; axis++) {
    const ing_onnx_dim dim = type->dims[axis];
    if (dim.value >= 0) {
      shape.dims[axis] = ing_dim_const(ir, dim.value);
    } else if (symbols && ing_is_dim_name(dim.name)) {
      void **slot = ing_name_slot(symbols, dim.name);
      if (!*slot) *slot = (void *)any_size(ir, dim.name);
      shape.dims[axis] = *slot;
    } else {
      shape.dims[axis] = any_size(ir, unnamed);
    }
  }
  return ing_input(ir, type->dtype, &shape, unnamed);
}

ing_node *ing_node_like_both(ing_node *a, ing_node *b) {
  if (!a || !b || a->dtype != b->dtype || a->shape.rank != b->shape.rank) return NULL;
  ing_shape shape = a->shape;
  for (int axis = 0; axis < shape.rank; axis++) {
    if (shape.dims[axis] != b->shape.dims[axis]) shape.dims[axis] = any_size(a->graph, unnamed);
  }
  return ing_input(a->graph, a->dtype, &shape, unnamed);
}

ing_onnx_type ing_with_unknown_sizes(ing_arena *arena, ing_onnx_type type) {
  if (type.kind != ING_ONNX_TENSOR || type.rank <= 0) return type;
  ing_onnx_dim *dims = ing_arena_copy(arena, type.dims, (size_t)type.rank, sizeof *dims);
  for (int axis = 0; axis < type.rank; axis++) dims[axis].value = -1;
  type.dims = dims;
  return type;
}

ing_onnx_type ing_type_of_node(const ing_node *node) {
  const ing_graph *ir = node->graph;
  ing_onnx_dim *dims = ING_NEW(ir->arena, ing_onnx_dim, node->shape.rank);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    const ing_dim dim = node->shape.dims[axis];
    const int index = ing_dim_symbol_index(dim);
    const ing_symbol *symbol = index >= 0 ? &ir->symbols.items[index] : NULL;
    const bool is_named = symbol && symbol->kind == ING_SYMBOL_GIVEN && ing_is_dim_name(symbol->name);
    dims[axis] = (ing_onnx_dim){ing_dim_is_const(dim) ? ing_dim_value(dim) : -1, is_named ? symbol->name : ""};
  }
  return (ing_onnx_type){.kind = ING_ONNX_TENSOR, .dtype = node->dtype, .rank = node->shape.rank, .dims = dims};
}

ing_onnx_type ing_type_of_weight(ing_arena *arena, const ing_onnx_tensor *weight) {
  ing_onnx_dim *dims = ING_NEW(arena, ing_onnx_dim, weight->rank);
  for (int axis = 0; axis < weight->rank; axis++) dims[axis] = (ing_onnx_dim){weight->dims[axis], ""};
  return (ing_onnx_type){.kind = ING_ONNX_TENSOR, .dtype = weight->dtype, .rank = weight->rank, .dims = dims};
}
