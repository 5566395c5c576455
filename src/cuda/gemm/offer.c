// Describes a matmul or convolution task as a GEMM, and asks each multiply loop for candidates.
#include "cuda/gemm/neighbours.h"
#include "schedule/access.h"

const ing_access *ing_private_result(const ing_offer *offer) {
  const ing_task *task = offer->task;
  if (!ing_later_task(offer, 1) || !ing_is_passed_on(offer, task)) return NULL;
  const ing_access *result = &task->writes.items[0].to;
  for (int i = 0; i < task[1].reads.count; i++) {
    if (task[1].reads.items[i].buffer == result->buffer) return NULL;
  }
  return result;
}

static bool is_float(const ing_access *access) { return ing_compute_type(access->dtype) == ING_F32; }

static bool describe_convolution(ing_graph *graph, ing_gemm *gemm) {
  const ing_task *task = gemm->task;
  const int last = task->space.rank - 1;
  gemm->spatial_rank = task->window.rank;
  gemm->items = ing_dim_const(graph, task->groups);
  gemm->rows = ing_dim_product(graph, last, task->space.dims);
  gemm->columns = ing_dim_divi(task->space.dims[last], task->groups);
  gemm->channels = gemm->b->shape[last];
  for (int axis = 0; axis < gemm->spatial_rank; axis++) gemm->taps *= task->window.kernel[axis];
  // The epilogue's vectors must not straddle groups, and narrower groups would leave the tensor cores idle.
  return task->groups == 1 || (ing_dim_divisor(gemm->columns) % 8 == 0 && ing_dim_lower(gemm->channels) >= 8);
}

static void describe_matmul(ing_graph *graph, ing_gemm *gemm) {
  const int batch_rank = gemm->task->batch_rank;
  gemm->items = ing_dim_product(graph, batch_rank, gemm->task->space.dims);
  gemm->rows = gemm->a->shape[batch_rank];
  gemm->channels = gemm->a->shape[batch_rank + 1];
  gemm->columns = gemm->b->shape[batch_rank + 1];
}

static bool is_known_at_build(const ing_schedule *schedule, const ing_access *access) {
  bool known = schedule->buffers.items[access->buffer].kind == ING_BUFFER_CONSTANT && ing_dim_is_const(access->offset);
  for (int axis = 0; axis < access->rank; axis++) {
    known = known && ing_dim_is_const(access->shape[axis]) && ing_dim_is_const(access->strides[axis]);
  }
  return known;
}

static double instructions_of(const ing_expr *x) {
  switch (x->op) {
    case ING_X_CONST:
    case ING_X_RESULT: return 0;
    case ING_X_GELU:
    case ING_X_ERF: return 9;
    case ING_X_SILU:
    case ING_X_SIGMOID:
    case ING_X_TANH:
    case ING_X_EXP:
    case ING_X_DIV: return 5;
    default: return 1;
  }
}

static void describe_epilogue(const ing_offer *offer, ing_gemm *gemm) {
  const ing_task *task = gemm->task;
  const ing_expr_list exprs = ing_task_exprs(offer->arena, task);
  gemm->epilogue_ops = 2;
  for (int i = 0; i < exprs.count; i++) gemm->epilogue_ops += instructions_of(exprs.items[i]);
  for (int i = 0; i < task->reads.count; i++) {
    const ing_access *read = &task->reads.items[i];
    if (offer->schedule->buffers.items[read->buffer].kind != ING_BUFFER_CONSTANT) {
      gemm->read_bytes += (int)ing_dtype_size(read->dtype);
    }
  }
  for (int i = 0; i < task->writes.count; i++) gemm->write_bytes += (int)ing_dtype_size(task->writes.items[i].to.dtype);
}

ing_gemm *ing_describe_gemm(const ing_offer *offer, const ing_task *task) {
  ing_gemm *gemm = ING_NEW(offer->arena, ing_gemm, 1);
  *gemm = (ing_gemm){.task = task, .a = &task->operands.items[0], .b = &task->operands.items[1], .taps = 1};
  const bool bytes = (gemm->a->dtype == ING_I8 || gemm->a->dtype == ING_U8) && gemm->b->dtype == ING_I8;
  if (!bytes && (!is_float(gemm->a) || !(is_float(gemm->b) || task->weight_block))) return NULL;
  if (task->weight_block && !ing_is_worth_expanding(task)) return NULL;
  if (task->kind == ING_TASK_MATMUL) {
    describe_matmul(offer->schedule->graph, gemm);
  } else if (!describe_convolution(offer->schedule->graph, gemm)) {
    return NULL;
  }
  gemm->operand = ing_choose_operand(offer, task);
  gemm->operand_bytes = (int)ing_dtype_size(ing_operand_storage(gemm->operand));
  gemm->constant_b = !task->weight_block && is_known_at_build(offer->schedule, gemm->b) &&
                     (gemm->spatial_rank || task->batch_rank == 0);
  if ((bytes || gemm->operand_bytes == 1) && !gemm->constant_b) return NULL;
  describe_epilogue(offer, gemm);
  return gemm;
}

void ing_offer_gemm(ing_offer *offer) {
  const bool is_prologue = offer->task->kind == ING_TASK_MAP;
  const ing_task *task = ing_later_task(offer, is_prologue);
  if (!task || !(task->kind == ING_TASK_MATMUL || (task->kind == ING_TASK_CONV && !is_prologue))) return;
  ing_gemm *gemm = ing_describe_gemm(offer, task);
  if (!gemm || (is_prologue && (gemm->operand_bytes == 1 || !ing_absorb_prologue(offer, gemm)))) return;
  if (offer->gpu->has_wgmma) ing_offer_gemm_wgmma(offer, gemm);
  if (!is_prologue) ing_offer_gemm_mma(offer, gemm);
}
