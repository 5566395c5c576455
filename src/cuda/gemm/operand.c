#include "cuda/gemm/operand.h"

#include "schedule/access.h"

static const struct {
  const char *name, *macro;
  ing_dtype storage;
} operands[] = {
    [ING_OPERAND_F16] = {"f16", "OPERAND_F16", ING_F16},
    [ING_OPERAND_BF16] = {"bf16", "OPERAND_BF16", ING_BF16},
    [ING_OPERAND_TF32] = {"tf32", "OPERAND_TF32", ING_F32},
    [ING_OPERAND_F32] = {"f32", "OPERAND_F32", ING_F32},
};

ing_operand ing_choose_operand(const ing_offer *offer, const ing_task *task) {
  const bool ampere = offer->gpu->sm >= 80;
  if (task->multiply_type == ING_F16) return ING_OPERAND_F16;
  if (task->multiply_type == ING_BF16 && ampere) return ING_OPERAND_BF16;
  return offer->options->allow_tf32 && ampere ? ING_OPERAND_TF32 : ING_OPERAND_F32;
}

ing_dtype ing_operand_storage(ing_operand operand) { return operands[operand].storage; }
const char *ing_operand_name(ing_operand operand) { return operands[operand].name; }

void ing_emit_operand(ing_launch *launch, ing_operand operand) {
  ing_emit(launch, "#define %s\n", operands[operand].macro);
}

bool ing_is_chunked(const ing_access *access, ing_operand operand) {
  const int last = access->rank - 1;
  return access->dtype == operands[operand].storage && ing_access_is_dense(access, last) &&
         ing_access_alignment(access, last) * ing_dtype_size(access->dtype) >= 16;
}

void ing_define_dim(ing_launch *launch, const char *name, ing_dim dim) {
  ing_emit(launch, "#define %s(p) (%s)\n", name, ing_emit_dim(launch, dim));
}

void ing_define_fault(ing_launch *launch, const char *name, int fault) {
  ing_emit(launch, "#define %s(p) %s\n", name, fault < 0 ? "(void)0" : ing_emit_fault(launch, fault));
}
