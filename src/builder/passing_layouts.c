// Lets images pass from one stage to another with their channels last, as the kernels on both sides want them. In the
// model's own order, each would be copied twice.
#include <string.h>

#include "builder/flow.h"

// What the readers of a slot say about it.
enum { IS_IMAGE = 1, NEEDS_OWN_ORDER = 2 };

static bool is_among(const char *op_type, const char *const *names) {
  while (*names && strcmp(*names, op_type) != 0) names++;
  return *names;
}

// Lowering never asks for the values of these inputs, which would have to be in the model's order.
static int judge_read(const ing_operation *op, int input) {
  static const char *const windows[] = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", NULL};
  static const char *const of_first[] = {"Shape", "Resize", "GridSample", "GlobalAveragePool", NULL};
  static const char *const of_any[] = {"Add", "Mul", "Concat", NULL};
  if (op->kind != ING_OP_LOWERED || *op->node->domain) return NEEDS_OWN_ORDER;
  const char *op_type = op->node->op_type;
  if (is_among(op_type, of_any) || (input == 0 && is_among(op_type, of_first))) return 0;
  const ing_onnx_attr *kernel = ing_onnx_find_attr(op->node, "kernel_shape");
  const bool is_planar =
      strcmp(op_type, "RoiAlign") == 0 || (is_among(op_type, windows) && kernel && kernel->count == 2);
  return input == 0 && is_planar ? IS_IMAGE : NEEDS_OWN_ORDER;
}

static void judge_block(const ing_block *block, char *verdicts) {
  for (int i = 0; i < block->ops.count; i++) {
    const ing_operation *op = &block->ops.items[i];
    for (int k = 0; k < op->inputs.count; k++) {
      if (op->inputs.items[k] >= 0) verdicts[op->inputs.items[k]] |= (char)judge_read(op, k);
    }
    for (int k = 0; k < ING_COUNT_OF(op->bodies); k++) {
      if (op->bodies[k]) judge_block(op->bodies[k], verdicts);
    }
  }
  for (int i = 0; i < block->outputs.count; i++) verdicts[block->outputs.items[i]] |= NEEDS_OWN_ORDER;
}

void ing_pass_images_channels_last(ing_arena *arena, ing_flow *flow) {
  char *verdicts = ING_NEW(arena, char, flow->slots.count);
  judge_block(flow->main, verdicts);
  for (int i = 0; i < flow->slots.count; i++) {
    ing_slot *slot = &flow->slots.items[i];
    if (verdicts[i] != IS_IMAGE || ing_slot_is_constant(slot) || slot->producer < 0) continue;
    if (slot->block->ops.items[slot->producer].kind == ING_OP_LOWERED) slot->layout = INGOT_HWC;
  }
}
