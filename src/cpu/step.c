// What all the steps' planners and binders share.
#include "cpu/step.h"

#define CYCLES_WORTH_A_JOB 16000  // handing a job and its data to another core costs about a fifth of this
#define JOBS_A_THREAD 4           // so that a slow core can leave some of its share to the others
#define LONG_SHARE_CYCLES 400000  // a shorter share gains more from fewer jobs

int64_t ing_cpu_product(const int64_t *extents, int count) {
  uint64_t product = 1;  // may wrap on the way to an extent of 0
  for (int i = 0; i < count; i++) {
    product *= (uint64_t)extents[i];
  }
  return (int64_t)product;
}

int64_t ing_cpu_offset(int64_t index, const int64_t *extents, const int64_t *strides, int count) {
  int64_t offset = 0;
  for (int axis = count - 1; axis > 0; axis--) {
    offset += index % extents[axis] * strides[axis];
    index /= extents[axis];
  }
  return count > 0 ? offset + index * strides[0] : 0;
}

void ing_cpu_use_operands(ing_cpu_planner *planner, const ing_task *task) {
  for (int i = 0; i < task->operands.count; i++) {
    ing_cpu_use(planner, &task->operands.items[i]);
  }
}

bool ing_cpu_view_constant(const ing_cpu_planner *planner, const ing_access *access, int repeatable_axes,
                           ing_cpu_view *out_view) {
  const ing_buffer *buffer = &planner->schedule->buffers.items[access->buffer];
  if (buffer->kind != ING_BUFFER_CONSTANT || !ing_dim_is_const(access->offset)) {
    return false;
  }
  const int64_t size = (int64_t)ing_dtype_size(access->dtype);
  *out_view = (ing_cpu_view){NULL,         access->buffer, access->dtype,
                             access->rank, size,           .offset = ing_dim_value(access->offset) * size};
  for (int axis = 0; axis < access->rank; axis++) {
    const bool repeats = axis < repeatable_axes && ing_dim_is(access->strides[axis], 0);
    if (!ing_dim_is_const(access->strides[axis]) || !(repeats || ing_dim_is_const(access->shape[axis]))) {
      return false;
    }
    out_view->shape[axis] = repeats ? 1 : ing_dim_value(access->shape[axis]);
    out_view->strides[axis] = ing_dim_value(access->strides[axis]) * size;
  }
  return true;
}

ing_cpu_step ing_cpu_make_step(ing_cpu_planner *planner, void (*bind)(ing_cpu_binder *, const void *), const void *plan,
                               const char *kernel) {
  return (ing_cpu_step){bind, plan, ing_arena_format(planner->arena, "%s__%s", kernel, planner->kernels->name), 1};
}

ing_cpu_view ing_cpu_bind_view(const ing_cpu_binder *binder, const ing_access *access) {
  const int64_t size = (int64_t)ing_dtype_size(access->dtype);
  ing_cpu_view view = {binder->constants[access->buffer],
                       binder->homes[access->buffer],
                       access->dtype,
                       access->rank,
                       size,
                       .offset = ing_dim_eval(access->offset, binder->symbols) * size};
  for (int axis = 0; axis < access->rank; axis++) {
    view.shape[axis] = ing_dim_eval(access->shape[axis], binder->symbols);
    view.strides[axis] = view.shape[axis] > 1 ? ing_dim_eval(access->strides[axis], binder->symbols) * size : 0;
  }
  return view;
}

int64_t ing_cpu_bind_shape(const ing_cpu_binder *binder, const ing_shape *shape, int64_t *extents) {
  for (int axis = 0; axis < shape->rank; axis++) {
    extents[axis] = ing_dim_eval(shape->dims[axis], binder->symbols);
  }
  return ing_cpu_product(extents, shape->rank);
}

int64_t ing_cpu_job_target(const ing_cpu_binder *binder, double cycles) {
  const int64_t threads = binder->threads;
  const int64_t most = threads * (cycles >= (double)(threads * LONG_SHARE_CYCLES) ? JOBS_A_THREAD : JOBS_A_THREAD / 2);
  if (threads == 1 || cycles >= (double)(most * CYCLES_WORTH_A_JOB)) {
    return threads == 1 ? 1 : most;
  }
  const int64_t jobs = (int64_t)(cycles / CYCLES_WORTH_A_JOB);
  return jobs > threads ? jobs / threads * threads : ing_max(jobs, 1);
}

void ing_cpu_add_phase(ing_cpu_binder *binder, ing_cpu_phase phase, double cycles) {
  if (phase.jobs > 0) {
    ING_PUSH(binder->arena, binder->phases, phase);
    binder->shared_cycles += phase.jobs > 1 ? cycles : 0;
  }
}

int64_t ing_cpu_reserve(ing_cpu_binder *binder, int64_t *used, int64_t bytes) {
  const int64_t offset = *used;
  *used += ing_round_up(bytes, 64);
  binder->scratch_bytes = ing_max(binder->scratch_bytes, *used);
  return offset;
}
