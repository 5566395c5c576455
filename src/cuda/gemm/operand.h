// What the tensor-core families share: the type that they multiply in, and small pieces of source.
#pragma once

#include "cuda/plain/plain.h"

typedef enum ing_operand {
  ING_OPERAND_F16,
  ING_OPERAND_BF16,
  ING_OPERAND_TF32,
  ING_OPERAND_F32,
  ING_OPERAND_I8,
  ING_OPERAND_U8,  // times a signed b
  ING_OPERAND_E4M3,
} ing_operand;

// The type that a task's products are taken in on this GPU.
ing_operand ing_choose_operand(const ing_offer *offer, const ing_task *task);
ing_dtype ing_operand_storage(ing_operand operand);
const char *ing_operand_name(ing_operand operand);  // "f16"
void ing_emit_operand(ing_launch *launch, ing_operand operand);
// Whether the last axis of an access can be copied as aligned 16-byte chunks of operands.
bool ing_is_chunked(const ing_access *access, ing_operand operand);
// Whether TMA can read it as operands. Its first `repeating_rank` axes may be broadcast.
bool ing_suits_tma(const ing_offer *offer, const ing_access *access, ing_operand operand, int repeating_rank);
// A tensor map of `rank` axes over it, with a box of one element. Broadcast axes, and any added, have extent 1.
ing_tensor_map ing_describe_tensor(const ing_access *access, int rank);
// The most registers that a thread may have, if this many threads are to share a multiprocessor.
int ing_register_limit(int threads);

// A wgmma instruction names each accumulator, so it is written out for each width, as one of these functions.
typedef enum ing_wgmma_form {
  ING_WGMMA_SHARED,     // multiply(sums, a's descriptor, b's descriptor, whether to add to the sums)
  ING_WGMMA_FIRST,      // first_multiply(sums, a, b): the same without adding, so the sums need no registers before it
  ING_WGMMA_REGISTERS,  // add_product(sums, a's registers, the descriptor of a b whose rows run along n)
  ING_WGMMA_CHAINED,    // add_chained(sums, a, b): the same for a b whose rows run along k
} ing_wgmma_form;
void ing_emit_wgmma(ing_launch *launch, ing_operand operand, int width, ing_wgmma_form form);

// Defines NAME(p) as a dimension.
void ing_define_dim(ing_launch *launch, const char *name, ing_dim dim);
// Defines NAME(p) as raising a fault, or as nothing for -1.
void ing_define_fault(ing_launch *launch, const char *name, int fault);

static inline int64_t ing_typical_size(ing_dim dim) { return ing_dim_typical(dim) > 1 ? ing_dim_typical(dim) : 1; }
