// Finds the task before a matmul that the matmul's kernel can absorb: a map, or a normalisation of its rows.
#include "cuda/gemm/neighbours.h"
#include "schedule/access.h"

const ing_access *ing_read_as_matrix(ing_arena *arena, const ing_access *read, const ing_access *a) {
  const ing_dim row_stride = ing_access_merged_stride(read, 0, read->rank - 1);
  if (read->dtype != a->dtype || !ing_access_is_dense(read, read->rank - 1) || !row_stride ||
      ing_dim_is(row_stride, 0)) {
    return NULL;
  }
  ing_access *matrix = ing_arena_copy(arena, a, 1, sizeof *a);
  matrix->buffer = read->buffer;
  matrix->offset = read->offset;
  matrix->strides[0] = row_stride;
  return matrix;
}

static bool absorb_map(ing_offer *offer, ing_gemm *gemm) {
  const ing_task *map = offer->task;
  if (!ing_private_result(offer)) return false;
  const uint64_t args = ing_x_uses(offer->arena, 1, &map->writes.items[0].value).args;
  for (int slot = 0; slot < map->reads.count; slot++) {
    const ing_access *source =
        args >> slot & 1 ? ing_read_as_matrix(offer->arena, &map->reads.items[slot], gemm->a) : NULL;
    if (!source) continue;
    gemm->map = ing_task_taking_result(offer->arena, map, slot);
    gemm->a = source;
    return true;
  }
  return false;
}

static bool is_per_row(const ing_expr *x) {
  return !ing_x_has(x, ING_X_ARG) && !ing_x_has(x, ING_X_LOAD) && !ing_x_has(x, ING_X_INDEX);
}

// The constant that x reads, if it varies along the channels alone; else NULL.
static const ing_access *per_channel(const ing_offer *offer, const ing_expr *x) {
  if (x->op != ING_X_ARG) return NULL;
  const ing_access *read = &offer->task->reads.items[x->slot];
  const int last = read->rank - 1;
  bool fits = offer->schedule->buffers.items[read->buffer].kind == ING_BUFFER_CONSTANT &&
              ing_dim_is_const(read->offset) && ing_dim_is_const(read->strides[last]);
  for (int axis = 0; axis < last; axis++) fits = fits && ing_access_is_uniform(read, axis);
  return fits ? read : NULL;
}

// Matches x as `centred` times at most one gain and any factors that are the same along a row, and collects those.
static bool match_product(const ing_offer *offer, const ing_expr *x, const ing_expr *centred, ing_row_norm *norm) {
  norm->scale = ing_x_like(centred, 1);
  while (x != centred) {
    if (x->op != ING_X_MUL && x->op != ING_X_DIV) return false;
    const int side = x->op == ING_X_DIV || is_per_row(x->args[1]) || per_channel(offer, x->args[1]);
    const ing_expr *factor = x->args[side];
    if (is_per_row(factor)) {
      norm->scale = ing_x_binary(x->op, norm->scale, factor);
    } else if (x->op == ING_X_MUL && !norm->gain && per_channel(offer, factor)) {
      norm->gain = per_channel(offer, factor);
    } else {
      return false;
    }
    x = x->args[!side];
  }
  return true;
}

// Matches the reductions as an optional sum of x, then a sum of the squares of x less its centre.
static const ing_expr *match_moments(const ing_task *rows, ing_row_norm *norm, const ing_expr **out_x) {
  const int count = rows->reductions.count;
  if (count < 1 || count > 2) return NULL;
  const ing_reduction *first = &rows->reductions.items[0], *last = &rows->reductions.items[count - 1];
  if (first->reducer != ING_REDUCE_SUM || last->reducer != ING_REDUCE_SUM || last->value->op != ING_X_MUL ||
      last->value->args[0] != last->value->args[1]) {
    return NULL;
  }
  const ing_expr *centred = *out_x = last->value->args[0];
  norm->centre = ing_x_like(centred, 0);
  if (count == 2) {
    if (centred->op != ING_X_SUB || centred->args[0] != first->value || !is_per_row(centred->args[1])) return NULL;
    *out_x = first->value;
    norm->centre = centred->args[1];
  }
  return (*out_x)->op == ING_X_ARG ? centred : NULL;
}

static bool absorb_norm(ing_offer *offer, ing_gemm *gemm) {
  const ing_task *rows = offer->task;
  ing_row_norm norm = {.task = rows, .is_written = !ing_private_result(offer)};
  const ing_expr *x = NULL, *centred = match_moments(rows, &norm, &x), *value = rows->writes.items[0].value;
  if (!centred || rows->reduced_rank != 1 || rows->writes.items[0].per_row || !gemm->constant_b ||
      gemm->operand_bytes != 2) {
    return false;
  }
  if (value->op == ING_X_CAST && value->target == gemm->a->dtype) value = value->args[0];
  if (value->op == ING_X_ADD) {
    const int side = per_channel(offer, value->args[1]) != NULL;
    norm.bias = per_channel(offer, value->args[side]);
    if (!norm.bias) return false;
    value = value->args[!side];
  }
  const ing_access *source = ing_read_as_matrix(offer->arena, &rows->reads.items[x->slot], gemm->a);
  if (!source || !match_product(offer, value, centred, &norm)) return false;
  gemm->norm = ing_arena_copy(offer->arena, &norm, 1, sizeof norm);
  gemm->a = source;
  return true;
}

bool ing_absorb_prologue(ing_offer *offer, ing_gemm *gemm) {
  const ing_task *task = offer->task, *matmul = gemm->task;
  if (task->writes.count != 1 || matmul->batch_rank || !ing_is_same_matrix(&task->writes.items[0].to, gemm->a) ||
      ing_dim_divisor(gemm->channels) % 8 || gemm->b->buffer == gemm->a->buffer) {
    return false;
  }
  for (int i = 0; i < matmul->reads.count; i++) {
    if (matmul->reads.items[i].buffer == gemm->a->buffer) return false;
  }
  return task->kind == ING_TASK_MAP ? absorb_map(offer, gemm) : absorb_norm(offer, gemm);
}
