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

// Whether the task is one sum of its one read, with results that depend on nothing else that varies.
static bool is_plain_sum(const ing_task *task) {
  if (task->kind != ING_TASK_ROWS || task->reduced_rank != 1 || task->reductions.count != 1 || task->reads.count != 1) {
    return false;
  }
  bool is_plain =
      task->reductions.items[0].reducer == ING_REDUCE_SUM && task->reductions.items[0].value->op == ING_X_ARG;
  for (int i = 0; i < task->writes.count; i++) {
    const ing_write *write = &task->writes.items[i];
    is_plain &= write->per_row && !ing_x_has(write->value, ING_X_ARG) && !ing_x_has(write->value, ING_X_LOAD);
  }
  return is_plain;
}

const ing_access *ing_cpu_offer_totals(ing_cpu_planner *planner, const ing_task *first, const ing_task *task,
                                       ing_dim lines) {
  ing_schedule *schedule = planner->schedule;
  const int number = (int)(task - schedule->tasks.items);
  const ing_access *to = &task->writes.items[0].to;
  if (task->writes.count != 1 || ends_segment(schedule, number) || !is_plain_sum(&task[1]) || to->dtype != ING_F32 ||
      !count_dense(to)) {
    return NULL;
  }
  ing_task *next = &schedule->tasks.items[number + 1];
  ing_access *from = &next->reads.items[0];
  const int last = from->rank - 1;
  const ing_dim images = to->shape[0], pixels = ing_dim_mul(to->shape[1], to->shape[2]), channels = to->shape[3];
  const bool has_images = last == 2 && from->shape[0] == images && from->strides[0] == ing_dim_mul(pixels, channels);
  if (from->buffer != to->buffer || !ing_dim_is(from->offset, 0) ||
      !(has_images || (last == 1 && ing_dim_is(images, 1))) || from->shape[last - 1] != channels ||
      !ing_dim_is(from->strides[last - 1], 1) || from->shape[last] != pixels || from->strides[last] != channels ||
      ing_dim_lower(pixels) < 1) {
    return NULL;
  }
  const ing_dim image_stride = ing_dim_mul(lines, channels);
  from->buffer = ing_schedule_add_scratch(schedule, ING_F32, ing_dim_mul(images, image_stride),
                                          (int)(first - schedule->tasks.items), number + 1);
  from->shape[last] = next->space.dims[last] = lines;
  from->strides[0] = has_images ? image_stride : from->strides[0];
  return from;
}
