// A task's result takes over the memory of a tensor that nothing reads afterwards.
#include "cpu/in_place.h"

#include "schedule/access.h"

static bool lie_alike(const ing_access *a, const ing_access *b) {
  bool is_same = a->dtype == b->dtype && a->offset == b->offset && a->rank == b->rank;
  for (int axis = 0; is_same && axis < a->rank; axis++) {
    is_same = a->shape[axis] == b->shape[axis] && a->strides[axis] == b->strides[axis];
  }
  return is_same;
}

static void share_with(ing_schedule *schedule, int index, const ing_access *from, int *homes) {
  const ing_task *task = &schedule->tasks.items[index];
  const ing_access *to = &task->writes.items[0].to;
  const int home = homes[from->buffer];
  ing_buffer *data = &schedule->buffers.items[home], *result = &schedule->buffers.items[to->buffer];
  if (data->kind != ING_BUFFER_TEMPORARY || result->kind != ING_BUFFER_TEMPORARY || data->last_task != index ||
      result->first_task != index || data->dtype != result->dtype || data->count != result->count ||
      !lie_alike(from, to)) {
    return;
  }
  for (int i = 0; i < ing_task_access_count(task); i++) {
    if (ing_task_access(task, i) != from && homes[ing_task_access(task, i)->buffer] == home) {
      return;
    }
  }
  homes[to->buffer] = home;
  data->last_task = result->last_task;
  result->first_task = result->last_task = -1;
}

// Integer sums wait in registers or in scratch memory, so each element of the result is written once, after the same
// element of a residual has been read.
static bool may_replace_residual(const ing_task *task) {
  return (task->kind == ING_TASK_MATMUL || task->kind == ING_TASK_CONV) && task->writes.count == 1 &&
         !ing_dtype_is_float(task->operands.items[0].dtype) && !ing_x_has(task->writes.items[0].value, ING_X_LOAD);
}

static void share(ing_schedule *schedule, int index, int *homes) {
  const ing_task *task = &schedule->tasks.items[index];
  if (task->kind == ING_TASK_SCATTER) {
    share_with(schedule, index, &task->operands.items[0], homes);
  }
  for (int i = 0; may_replace_residual(task) && i < task->reads.count; i++) {
    share_with(schedule, index, &task->reads.items[i], homes);
  }
}

const int *ing_cpu_share_buffers(ing_schedule *schedule) {
  int *homes = ING_NEW(schedule->graph->arena, int, schedule->buffers.count);
  for (int i = 0; i < schedule->buffers.count; i++) {
    homes[i] = i;
  }
  for (int s = 0; s < schedule->segments.count; s++) {
    const ing_segment *segment = &schedule->segments.items[s];
    for (int task = segment->first_task; task < segment->end_task; task++) {
      share(schedule, task, homes);
    }
    for (int i = 0; i < segment->readbacks.count; i++) {
      segment->readbacks.items[i].buffer = homes[segment->readbacks.items[i].buffer];
    }
  }
  return homes;
}
