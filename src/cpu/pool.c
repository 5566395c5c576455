// Pools of any type and rank, a vector of channels at a time.
#include "cpu/boxes.h"
#include "cpu/epilogue.h"
#include "ir/apply.h"
#include "ir/eval.h"

#define BLOCK_CHANNELS 256
#define BLOCK_POSITIONS 16

typedef struct bound_pool {
  ing_cpu_view x;
  ing_cpu_epilogue epilogue;
  ing_dtype dtype;
  int64_t padding;  // holds a value of that type: what a window gives if it misses the input
  ing_cpu_op *fill, *read, *combine;
  int rank;
  ing_cpu_sweep sweeps[ING_MAX_RANK];
  int64_t positions, channels, job_positions;
  int64_t totals_at;  // in scratch, after one line of the input
} bound_pool;

typedef struct window_walk {
  const bound_pool *pool;
  int64_t starts[ING_MAX_RANK];
  ing_cpu_block line, total;
  int64_t channels;
} window_walk;

static void fold_window(const window_walk *walk, int axis, const char *x) {
  const bound_pool *pool = walk->pool;
  if (axis == pool->rank) {
    ing_cpu_copy(pool->read, walk->line, (ing_cpu_block){(char *)x, 0, pool->x.strides[axis]}, 1, walk->channels);
    pool->combine((ing_cpu_block[]){walk->total, walk->total, walk->line}, 1, walk->channels);
    return;
  }
  const ing_cpu_sweep *sweep = &pool->sweeps[axis];
  const int64_t start = walk->starts[axis];
  for (int64_t tap = start < 0 ? ing_divide_up(-start, sweep->dilation) : 0;
       tap < sweep->taps && start + tap * sweep->dilation < sweep->inputs; tap++) {
    fold_window(walk, axis + 1, x + (start + tap * sweep->dilation) * sweep->distance);
  }
}

static void pool_region(const bound_pool *pool, ing_cpu_worker *worker, ing_cpu_region region) {
  const int64_t size = pool->epilogue.size;
  const ing_cpu_output out = {worker->scratch + pool->totals_at, region.cols * size};
  ing_cpu_copy(pool->fill, (ing_cpu_block){out.data, 0, size}, (ing_cpu_block){(char *)&pool->padding}, 1,
               region.rows * region.cols);
  window_walk walk = {pool, .line = {worker->scratch, 0, size}, .channels = region.cols};
  for (int64_t row = 0; row < region.rows; row++) {
    for (int64_t axis = pool->rank - 1, rest = region.row + row; axis >= 0; rest /= pool->sweeps[axis--].outputs) {
      const ing_cpu_sweep *sweep = &pool->sweeps[axis];
      walk.starts[axis] = rest % sweep->outputs * sweep->stride - sweep->padding;
    }
    walk.total = (ing_cpu_block){out.data + row * out.pitch, 0, size};
    fold_window(&walk, 0, ing_cpu_address(worker, &pool->x) + region.col * pool->x.strides[pool->rank]);
  }
  ing_cpu_close_output(&pool->epilogue, worker, &out, region);
}

static void run_pool(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_pool *pool = state;
  const int64_t end = ing_min((job + 1) * pool->job_positions, pool->positions);
  for (int64_t row = job * pool->job_positions; row < end; row += BLOCK_POSITIONS) {
    for (int64_t col = 0; col < pool->channels; col += BLOCK_CHANNELS) {
      pool_region(pool, worker,
                  (ing_cpu_region){row, ing_min(end - row, BLOCK_POSITIONS), col,
                                   ing_min(pool->channels - col, BLOCK_CHANNELS)});
    }
  }
}

static void bind_pool(ing_cpu_binder *binder, const void *state) {
  const ing_cpu_epilogue_plan *plan = state;
  const ing_task *task = plan->code->task;
  int64_t extents[ING_MAX_RANK];
  ing_cpu_bind_shape(binder, &task->space, extents);
  if (ing_cpu_product(extents, task->space.rank) == 0) {
    return;
  }
  bound_pool *pool = ING_NEW(binder->arena, bound_pool, 1);
  pool->x = ing_cpu_bind_view(binder, &task->operands.items[0]);
  pool->dtype = ing_compute_type(pool->x.dtype);
  pool->epilogue = ing_cpu_bind_epilogue(binder, plan, pool->dtype);
  ing_cpu_fill_identity(task->reducer, pool->dtype, &pool->padding, 1);
  if (task->reducer == ING_REDUCE_MAX && !ing_dtype_is_float(pool->dtype)) {
    ing_write_element(pool->dtype, &pool->padding, 0, ing_lowest_value(pool->x.dtype));
  }
  pool->fill = ing_cpu_find_copy(binder->kernels, pool->dtype, pool->dtype);
  pool->read = ing_cpu_find_copy(binder->kernels, pool->dtype, pool->x.dtype);
  pool->combine = ing_cpu_find_op(binder->kernels, ing_cpu_reducer_op(task->reducer), pool->dtype);
  pool->rank = ing_cpu_find_sweeps(binder, task, &pool->x, pool->sweeps);
  pool->positions = ing_cpu_product(extents, pool->rank);
  pool->channels = extents[pool->rank];

  int64_t used = 0;
  ing_cpu_reserve(binder, &used, BLOCK_CHANNELS * 8);
  pool->totals_at = ing_cpu_reserve(binder, &used, BLOCK_POSITIONS * BLOCK_CHANNELS * 8);
  const double cycles = (double)pool->positions * (double)ing_cpu_product(task->window.kernel, task->window.rank) *
                        (30 + (double)pool->channels / 4);
  pool->job_positions = ing_divide_up(pool->positions, ing_cpu_job_target(binder, cycles));
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_pool, pool, ing_divide_up(pool->positions, pool->job_positions)},
                    cycles);
}

ing_cpu_step ing_cpu_plan_pool(ing_cpu_planner *planner, const ing_task *task) {
  if (task->kind != ING_TASK_WINDOW) {
    return (ing_cpu_step){0};
  }
  ing_cpu_epilogue_plan *plan = ING_NEW(planner->arena, ing_cpu_epilogue_plan, 1);
  *plan = ing_cpu_plan_epilogue(planner, task, false);
  ing_cpu_use_operands(planner, task);
  return ing_cpu_make_step(planner, bind_pool, plan, "pool");
}
