// Questions that every back end asks of a task and its accesses.
//
// The scheduler has already dropped axes of extent 1 and merged those that can be, wherever the task's kind allows.
#pragma once

#include "base/store.h"
#include "schedule/schedule.h"

// An axis of extent 1 is both dense and uniform.
bool ing_access_is_dense(const ing_access *access, int axis);    // its stride is 1
bool ing_access_is_uniform(const ing_access *access, int axis);  // its stride is 0
// The stride of axes first..end-1 counted through as one axis, or NULL if no single stride does that.
ing_dim ing_access_merged_stride(const ing_access *access, int first, int end);
// The largest power of two, at most 256, known to divide the offset and each stride but that of `axis` (-1 for none).
// It is in elements, from the start of the buffer.
int ing_access_alignment(const ing_access *access, int axis);
bool ing_access_equal(const ing_access *a, const ing_access *b);

// An access for given values of the symbols.
typedef struct ing_strided {
  int rank;
  int64_t offset;
  int64_t shape[ING_MAX_RANK], strides[ING_MAX_RANK];
} ing_strided;
// With no symbols, these give the typical values. They allocate nothing, from any thread.
int64_t ing_dim_at(ing_dim dim, const int64_t *symbols);
ing_strided ing_access_eval(const ing_access *access, const int64_t *symbols);

// All of a task's accesses: its operands, then its reads, then its writes.
int ing_task_access_count(const ing_task *task);
const ing_access *ing_task_access(const ing_task *task, int index);

// The distinct subexpressions of a task's score, reductions and writes, in that order, operands first.
ing_expr_list ing_task_exprs(ing_arena *arena, const ing_task *task);

// What some expressions depend on, a bit for each slot or axis. A task has at most 64 reads.
typedef struct ing_expr_uses {
  uint64_t args, loads, results;
  uint32_t indices;
} ing_expr_uses;
ing_expr_uses ing_x_uses(ing_arena *arena, int root_count, const ing_expr *const *roots);

// Equal for tasks that do the same work at the typical shapes, whatever their names, buffers and fault numbers.
ing_key ing_task_key(const ing_schedule *schedule, const ing_task *task);
