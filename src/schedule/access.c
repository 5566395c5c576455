// Questions that every back end asks of a task and its accesses.
#include "schedule/access.h"

#include <math.h>

enum { MAX_ALIGNMENT = 256 };

bool ing_access_is_dense(const ing_access *access, int axis) {
  return ing_dim_is(access->strides[axis], 1) || ing_dim_is(access->shape[axis], 1);
}

bool ing_access_is_uniform(const ing_access *access, int axis) {
  return ing_dim_is(access->strides[axis], 0) || ing_dim_is(access->shape[axis], 1);
}

ing_dim ing_access_merged_stride(const ing_access *access, int first, int end) {
  ing_dim stride = NULL;
  ing_dim next = NULL;
  for (int axis = end - 1; axis >= first; axis--) {
    if (ing_dim_is(access->shape[axis], 1)) continue;
    if (stride && access->strides[axis] != next) return NULL;
    if (!stride) stride = access->strides[axis];
    next = ing_dim_mul(access->strides[axis], access->shape[axis]);
  }
  return stride ? stride : ing_dim_const(ing_dim_graph(access->offset), 0);
}

int ing_access_alignment(const ing_access *access, int axis) {
  uint64_t bits = MAX_ALIGNMENT | (uint64_t)ing_dim_divisor(access->offset);
  for (int k = 0; k < access->rank; k++) {
    if (k != axis && !ing_dim_is(access->shape[k], 1)) bits |= (uint64_t)ing_dim_divisor(access->strides[k]);
  }
  return (int)(bits & -bits);
}

bool ing_access_equal(const ing_access *a, const ing_access *b) {
  if (a->buffer != b->buffer || a->rank != b->rank || a->offset != b->offset) return false;
  for (int k = 0; k < a->rank; k++) {
    if (a->shape[k] != b->shape[k] || a->strides[k] != b->strides[k]) return false;
  }
  return true;
}

int64_t ing_dim_at(ing_dim dim, const int64_t *symbols) {
  return symbols ? ing_dim_eval(dim, symbols) : ing_dim_typical(dim);
}

ing_strided ing_access_eval(const ing_access *access, const int64_t *symbols) {
  ing_strided result = {.rank = access->rank, .offset = ing_dim_at(access->offset, symbols)};
  for (int k = 0; k < access->rank; k++) {
    result.shape[k] = ing_dim_at(access->shape[k], symbols);
    result.strides[k] = ing_dim_at(access->strides[k], symbols);
  }
  return result;
}

int ing_task_access_count(const ing_task *task) {
  return task->operands.count + task->reads.count + task->writes.count;
}

const ing_access *ing_task_access(const ing_task *task, int index) {
  if (index < task->operands.count) return &task->operands.items[index];
  index -= task->operands.count;
  if (index < task->reads.count) return &task->reads.items[index];
  return &task->writes.items[index - task->reads.count].to;
}

ing_expr_list ing_task_exprs(ing_arena *arena, const ing_task *task) {
  ing_expr_list roots = {0};
  if (task->score) ING_PUSH(arena, roots, task->score);
  for (int i = 0; i < task->reductions.count; i++) ING_PUSH(arena, roots, task->reductions.items[i].value);
  for (int i = 0; i < task->writes.count; i++) ING_PUSH(arena, roots, task->writes.items[i].value);
  return ing_x_flatten(arena, roots.count, roots.items);
}

ing_expr_uses ing_x_uses(ing_arena *arena, int root_count, const ing_expr *const *roots) {
  const ing_expr_list all = ing_x_flatten(arena, root_count, roots);
  ing_expr_uses uses = {0};
  for (int i = 0; i < all.count; i++) {
    const ing_expr *x = all.items[i];
    if (x->op == ING_X_ARG) uses.args |= UINT64_C(1) << x->slot;
    if (x->op == ING_X_LOAD) uses.loads |= UINT64_C(1) << x->slot;
    if (x->op == ING_X_RESULT) uses.results |= UINT64_C(1) << x->slot;
    if (x->op == ING_X_INDEX) uses.indices |= 1U << x->slot;
  }
  return uses;
}

static ing_key key_number(ing_key key, int64_t number) { return ing_key_add(key, &number, sizeof number); }

static ing_key key_dim(ing_key key, ing_dim dim) {
  const int64_t facts[] = {ing_dim_typical(dim), ing_dim_divisor(dim), ing_dim_is_const(dim)};
  return ing_key_add(key, facts, sizeof facts);
}

static ing_key key_access(ing_key key, const ing_schedule *schedule, const ing_access *access) {
  const bool is_constant = schedule->buffers.items[access->buffer].kind == ING_BUFFER_CONSTANT;
  const int facts[] = {(int)access->dtype, access->rank, is_constant, ing_access_alignment(access, access->rank - 1)};
  key = ing_key_add(key, facts, sizeof facts);
  for (int k = 0; k < access->rank; k++) key = key_dim(key_dim(key, access->shape[k]), access->strides[k]);
  return key;
}

static ing_key key_expr(ing_key key, const ing_expr_list *all, const ing_expr *x) {
  const int facts[] = {(int)x->op, (int)x->dtype, (int)x->source, (int)x->target, x->op == ING_X_CHECK ? 0 : x->slot};
  key = ing_key_add(key, facts, sizeof facts);
  if (x->op == ING_X_CONST) key = key_number(key, x->constant.i);
  if (x->op == ING_X_DIM) key = key_dim(key, x->dim);
  for (int i = 0; i < x->arg_count; i++) key = key_number(key, ing_x_position(all, x->args[i]));
  return key;
}

ing_key ing_task_key(const ing_schedule *schedule, const ing_task *task) {
  const int64_t facts[] = {task->kind,         task->operands.count, task->reads.count,   task->writes.count,
                           task->reduced_rank, task->batch_rank,     task->multiply_type, task->overflow_fault >= 0,
                           task->groups,       task->reducer,        task->descending,    task->zero_if_masked};
  ing_key key = ing_key_add((ing_key){0}, facts, sizeof facts);
  if (task->weight_block) key = key_number(key, task->weight_block);
  for (int k = 0; k < task->window.rank; k++) {
    const int64_t window[] = {task->window.kernel[k], task->window.strides[k], task->window.dilations[k]};
    key = key_dim(ing_key_add(key, window, sizeof window), task->window.pad_before[k]);
  }
  for (int i = 0; i < ing_task_access_count(task); i++) key = key_access(key, schedule, ing_task_access(task, i));

  const ing_expr_list all = ing_task_exprs(schedule->graph->arena, task);
  for (int i = 0; i < all.count; i++) key = key_expr(key, &all, all.items[i]);
  for (int i = 0; i < task->reductions.count; i++) {
    const ing_reduction *reduction = &task->reductions.items[i];
    key = key_number(key_number(key, reduction->reducer), ing_x_position(&all, reduction->value));
  }
  for (int i = 0; i < task->writes.count; i++) {
    const ing_write *write = &task->writes.items[i];
    const int write_facts[] = {ing_x_position(&all, write->value), write->per_row, write->overflow_fault >= 0};
    key = ing_key_add(key, write_facts, sizeof write_facts);
  }
  return key;
}

static double distinct_elements(const ing_access *access, const int64_t *symbols) {
  const ing_strided at = ing_access_eval(access, symbols);
  double count = 1;
  for (int k = 0; k < at.rank; k++) {
    if (at.strides[k] != 0 || at.shape[k] == 0) count *= (double)at.shape[k];
  }
  return count;
}

static double extent_from_end(const ing_access *access, int place, const int64_t *symbols) {
  return (double)ing_dim_at(access->shape[access->rank - place], symbols);
}

static double flops_per_position(const ing_task *task, const int64_t *symbols) {
  const ing_access *operands = task->operands.items;
  double taps = 1;
  for (int k = 0; k < task->window.rank; k++) taps *= (double)task->window.kernel[k];
  switch (task->kind) {
    case ING_TASK_MATMUL: return 2 * extent_from_end(&operands[0], 1, symbols);
    case ING_TASK_CONV: return 2 * taps * extent_from_end(&operands[1], 1, symbols);
    case ING_TASK_WINDOW: return taps;
    case ING_TASK_ATTENTION: {
      const double depth_ratio =
          extent_from_end(&operands[1], 1, symbols) / fmax(1, extent_from_end(&operands[2], 1, symbols));
      return 2 * extent_from_end(&operands[1], 2, symbols) * (1 + depth_ratio);
    }
    default: return task->reductions.count + task->writes.count;
  }
}

static double positions_of(const ing_task *task, const int64_t *symbols) {
  double positions = 1;
  for (int k = 0; k < task->space.rank; k++) positions *= (double)ing_dim_at(task->space.dims[k], symbols);
  return positions;
}

static double access_bytes(const ing_schedule *schedule, const ing_task *task, int i, const int64_t *symbols) {
  const ing_access *access = ing_task_access(task, i);
  const double whole = (double)ing_dim_at(schedule->buffers.items[access->buffer].count, symbols);
  double count = fmin(whole, distinct_elements(access, symbols));
  // A gather touches no more of its table than it has positions.
  if (i >= task->operands.count && task->kind != ING_TASK_ATTENTION) count = fmin(count, positions_of(task, symbols));
  return count *
         (task->weight_block && i == 1 ? ing_dtype_bits(access->dtype) / 8.0 : (double)ing_dtype_size(access->dtype));
}

ing_task_cost ing_task_estimate(const ing_schedule *schedule, const ing_task *task, const int64_t *symbols) {
  ing_task_cost cost = {.flops = positions_of(task, symbols) * flops_per_position(task, symbols)};
  for (int i = 0; i < ing_task_access_count(task); i++) cost.bytes += access_bytes(schedule, task, i, symbols);
  return cost;
}

static bool is_written_by(const ing_task *first, const ing_task *end, int buffer) {
  for (const ing_task *task = first; task < end; task++) {
    for (int i = 0; i < task->writes.count; i++) {
      if (task->writes.items[i].to.buffer == buffer) return true;
    }
  }
  return false;
}

ing_task_cost ing_step_estimate(const ing_schedule *schedule, int first, int end, const int64_t *symbols) {
  const ing_task *tasks = schedule->tasks.items;
  ing_task_cost cost = {0};
  for (const ing_task *task = tasks + first; task < tasks + end; task++) {
    cost.flops += ing_task_estimate(schedule, task, symbols).flops;
    const int count = ing_task_access_count(task);
    for (int i = 0; i < count; i++) {
      const ing_access *access = ing_task_access(task, i);
      const ing_buffer *buffer = &schedule->buffers.items[access->buffer];
      const bool stays_within = i < count - task->writes.count ? is_written_by(tasks + first, task, access->buffer)
                                                               : buffer->kind == ING_BUFFER_TEMPORARY &&
                                                                     buffer->last_task < end && task + 1 < tasks + end;
      const bool is_packed_narrower = buffer->kind == ING_BUFFER_CONSTANT && i == 1 && access->dtype == ING_F32 &&
                                      (task->kind == ING_TASK_MATMUL || task->kind == ING_TASK_CONV) &&
                                      ing_dtype_size(task->multiply_type) == 2;
      cost.bytes += stays_within ? 0 : access_bytes(schedule, task, i, symbols) / (1 + is_packed_narrower);
    }
  }
  return cost;
}
