// What the attention kernels have in common.
#pragma once

#include "cuda/gemm/operand.h"

typedef struct ing_attention_problem {
  const ing_task *task;
  const ing_access *operands;  // q, k and v
  ing_operand operand;
  ing_dim items, queries, keys, depth, value_depth;
  double scale;        // the positive constant that the score multiplies the product by, if that is all it does; else 0
  bool score_varies;   // from one query of an item to the next
  int mask_registers;  // that a lane needs for what the score reads, for each 8 keys and 16 queries
} ing_attention_problem;

const ing_attention_problem *ing_describe_attention(const ing_offer *offer, const ing_task *task);

// Defines what kernels/attention_softmax.cuh asks for, and the epilogue under this name.
void ing_emit_softmax(ing_launch *launch, const ing_attention_problem *problem, const char *epilogue);
// Starts a launch with those, the epilogue as Epilogue, and the operand type.
ing_launch *ing_attention_begin(ing_offer *offer, const ing_attention_problem *problem);
// Defines the structs Q, K and V of kernels/attention_mma.cuh.
void ing_emit_attention_operands(ing_launch *launch, const ing_attention_problem *problem);

// Both need head sizes that are constant.
void ing_offer_attention_mma(ing_offer *offer, const ing_attention_problem *problem);
void ing_offer_attention_wgmma(ing_offer *offer, const ing_attention_problem *problem);
