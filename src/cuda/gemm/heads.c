// Finds attention that the matmul before it can finish with, and writes what kernels/gemm_heads.cuh needs of it.
#include <inttypes.h>

#include "cuda/gemm/neighbours.h"
#include "schedule/access.h"

enum { LONGEST = 128 };

// Whether q, k or v is [items, heads, positions, depth] within the rows of `result`. Notes where its columns lie.
static bool find_part(const ing_access *part, const ing_access *result, int index, ing_heads *heads) {
  const int head_axis = part->rank - 3;
  const ing_dim row_stride = ing_access_merged_stride(result, 0, result->rank - 1);
  const ing_dim first = ing_dim_sub(part->offset, result->offset), length = heads->attention->queries;
  if (part->buffer != result->buffer || part->dtype != result->dtype || !row_stride || !ing_dim_is_const(first) ||
      !ing_access_is_dense(part, part->rank - 1) || !ing_dim_is(part->shape[part->rank - 1], heads->depth) ||
      part->shape[head_axis + 1] != length || part->strides[head_axis + 1] != row_stride ||
      !ing_dim_is(part->shape[head_axis], heads->count) || !ing_dim_is(part->strides[head_axis], heads->stride) ||
      (head_axis > 0 && part->strides[0] != ing_dim_mul(row_stride, length))) {
    return false;
  }
  heads->firsts[index] = ing_dim_value(first);
  return heads->firsts[index] >= 0 && heads->firsts[index] % 32 == 0 &&
         heads->firsts[index] + (heads->count - 1) * heads->stride + heads->depth <= 3 * heads->count * heads->depth;
}

const ing_heads *ing_heads_after(const ing_offer *offer, const ing_gemm *gemm) {
  const ing_task *task = ing_later_task(offer, 1);
  if (gemm->task != offer->task || gemm->task->kind != ING_TASK_MATMUL || !gemm->constant_b || !task ||
      task->kind != ING_TASK_ATTENTION || task->batch_rank < 1 || task->batch_rank > 2 || !ing_private_result(offer)) {
    return NULL;
  }
  const ing_access *result = ing_private_result(offer), *q = &task->operands.items[0];
  const ing_attention_problem *attention = ing_describe_attention(offer, task);
  const ing_dim count = q->shape[task->batch_rank - 1], stride = q->strides[task->batch_rank - 1];
  const ing_operand narrow = gemm->operand_bytes == 1 ? ING_OPERAND_F16 : gemm->operand;
  if (attention->operand != narrow || gemm->operand_bytes > 2 || result->dtype != ing_operand_storage(narrow) ||
      !ing_access_is_dense(result, result->rank - 1) || !ing_dim_is_const(count) || !ing_dim_is_const(stride) ||
      !(ing_dim_is(attention->depth, 32) || ing_dim_is(attention->depth, 64)) ||
      ing_dim_upper(attention->queries) > LONGEST || ing_dim_lower(attention->queries) < 1) {
    return NULL;
  }
  ing_heads heads = {.attention = attention,
                     .items = task->batch_rank > 1 ? q->shape[0] : ing_dim_const(offer->schedule->graph, 1),
                     .count = ing_dim_value(count),
                     .depth = ing_dim_value(attention->depth),
                     .stride = ing_dim_value(stride)};
  bool fits = heads.stride > 0 && heads.stride % 32 == 0 && ing_dim_is(gemm->columns, 3 * heads.count * heads.depth) &&
              gemm->rows == ing_dim_mul(heads.items, attention->queries);
  for (int i = 0; i < 3; i++) fits = fits && find_part(&task->operands.items[i], result, i, &heads);
  return fits ? ing_arena_copy(offer->arena, &heads, 1, sizeof heads) : NULL;
}

int64_t ing_true_column(const ing_heads *heads, int64_t column) {
  return heads->firsts[column / heads->depth % 3] + column / (3 * heads->depth) * heads->stride + column % heads->depth;
}

void ing_emit_heads(ing_launch *launch, const ing_heads *heads) {
  const int keys = (int)ing_round_up(ing_dim_upper(heads->attention->keys), 16);
  ing_emit(launch,
           "#define HEADS %" PRId64 "\n#define HEAD_DEPTH %" PRId64
           "\n#define TILE_KEYS %d\n"
           "ING_DEVICE int true_column(unsigned column) {\n  const int part = column / HEAD_DEPTH %% 3;\n"
           "  return (part == 0 ? %" PRId64 " : part == 1 ? %" PRId64 " : %" PRId64
           ") + column / (3 * HEAD_DEPTH) * %" PRId64 " + column %% HEAD_DEPTH;\n}\n",
           heads->count, heads->depth, keys, heads->firsts[0], heads->firsts[1], heads->firsts[2], heads->stride);
  ing_emit_softmax(launch, heads->attention, "Attended");
  ing_emit(launch, "namespace heads {\n");
  ing_emit_wgmma(launch, heads->attention->operand, keys, ING_WGMMA_FIRST);
  ing_emit_wgmma(launch, heads->attention->operand, keys, ING_WGMMA_SHARED);
  ing_emit_wgmma(launch, heads->attention->operand, (int)heads->depth, ING_WGMMA_REGISTERS);
  ing_emit(launch, "}\n");
}
