// Finds the tensors that only pass from one task to the next.
#include "cpu/neighbours.h"

#include "schedule/access.h"

// The number of elements, if they lie in row-major order from the buffer's start.
static ing_dim count_dense(const ing_access *access) {
  ing_dim count = ing_dim_const(ing_dim_graph(access->offset), 1);
  for (int axis = access->rank - 1; axis >= 0; axis--) {
    if (access->strides[axis] != count && !ing_dim_is(access->shape[axis], 1)) {
      return NULL;
    }
    count = ing_dim_mul(count, access->shape[axis]);
  }
  return ing_dim_is(access->offset, 0) ? count : NULL;
}

static bool ends_segment(const ing_schedule *schedule, int task) {
  int low = 0, high = schedule->segments.count - 1;
  while (low < high) {
    const int middle = (low + high) / 2;
    if (schedule->segments.items[middle].end_task <= task) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return schedule->segments.items[low].end_task == task + 1;
}

const ing_task *ing_cpu_sole_consumer(const ing_cpu_planner *planner, const ing_task *task) {
  const ing_schedule *schedule = planner->schedule;
  const int number = (int)(task - schedule->tasks.items);
  if (task->writes.count != 1 || ends_segment(schedule, number) || task[1].operands.count == 0) {
    return NULL;
  }
  const ing_access *to = &task->writes.items[0].to, *from = &task[1].operands.items[0];
  const ing_buffer *buffer = &schedule->buffers.items[to->buffer];
  if (buffer->kind != ING_BUFFER_TEMPORARY || buffer->first_task != number || buffer->last_task != number + 1 ||
      to->dtype != ING_F32 || from->dtype != ING_F32 || from->buffer != to->buffer) {
    return NULL;
  }
  for (int i = 1; i < ing_task_access_count(&task[1]); i++) {
    if (ing_task_access(&task[1], i)->buffer == to->buffer) {
      return NULL;
    }
  }
  const bool is_whole = count_dense(to) && count_dense(to) == count_dense(from);
  return is_whole && to->shape[to->rank - 1] == from->shape[from->rank - 1] ? &task[1] : NULL;
}

ing_cpu_step ing_cpu_absorb(ing_cpu_planner *planner, const ing_task *task, ing_cpu_step step) {
  ing_schedule *schedule = planner->schedule;
  const int number = (int)(task - schedule->tasks.items);
  ing_schedule_join(schedule, number, number + step.task_count);
  schedule->buffers.items[task->writes.items[0].to.buffer].count = ing_dim_const(schedule->graph, 0);
  step.task_count++;
  return step;
}
