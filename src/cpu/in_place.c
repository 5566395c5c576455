// A scatter's result takes over the memory of its data, if nothing reads that afterwards.
#include "cpu/in_place.h"

static bool lie_alike(const ing_access *a, const ing_access *b) {
  bool is_same = a->dtype == b->dtype && a->offset == b->offset && a->rank == b->rank;
  for (int axis = 0; is_same && axis < a->rank; axis++) {
    is_same = a->shape[axis] == b->shape[axis] && a->strides[axis] == b->strides[axis];
  }
  return is_same;
}

static void share_with_data(ing_schedule *schedule, int index, int *homes) {
  const ing_task *task = &schedule->tasks.items[index];
  const ing_access *from = &task->operands.items[0], *to = &task->writes.items[0].to;
  const int home = homes[from->buffer];
  ing_buffer *data = &schedule->buffers.items[home], *result = &schedule->buffers.items[to->buffer];
  if (data->kind != ING_BUFFER_TEMPORARY || result->kind != ING_BUFFER_TEMPORARY || data->last_task != index ||
      result->first_task != index || data->dtype != result->dtype || data->count != result->count ||
      !lie_alike(from, to)) {
    return;
  }
  for (int i = 1; i < task->operands.count; i++) {
    if (homes[task->operands.items[i].buffer] == home) {
      return;
    }
  }
  homes[to->buffer] = home;
  data->last_task = result->last_task;
  result->first_task = result->last_task = -1;
}

const int *ing_cpu_share_buffers(ing_schedule *schedule) {
  int *homes = ING_NEW(schedule->graph->arena, int, schedule->buffers.count);
  for (int i = 0; i < schedule->buffers.count; i++) {
    homes[i] = i;
  }
  for (int s = 0; s < schedule->segments.count; s++) {
    const ing_segment *segment = &schedule->segments.items[s];
    for (int task = segment->first_task; task < segment->end_task; task++) {
      if (schedule->tasks.items[task].kind == ING_TASK_SCATTER) {
        share_with_data(schedule, task, homes);
      }
    }
    for (int i = 0; i < segment->readbacks.count; i++) {
      segment->readbacks.items[i].buffer = homes[segment->readbacks.items[i].buffer];
    }
  }
  return homes;
}
