// Map tasks.
#include "cpu/border.h"
#include "cpu/vm.h"

#define SMALL_TILE (ING_CPU_TILE / 4)

typedef struct bound_map {
  const ing_cpu_vm *vm;
  int64_t rows, cols;
  int64_t job_rows, job_cols, jobs_across;
} bound_map;

static void run_map(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_map *map = state;
  const int64_t row = job / map->jobs_across * map->job_rows, col = job % map->jobs_across * map->job_cols;
  const ing_cpu_region region = {row, ing_min(map->rows - row, map->job_rows), col,
                                 ing_min(map->cols - col, map->job_cols)};
  ing_cpu_run_region(map->vm, worker, region, (ing_cpu_block){0});
}

// Columns should fill vectors. Rows go along an axis where some tensor is adjacent, so that a transpose reads and
// writes whole cache lines.
static void arrange_axes(const ing_cpu_binder *binder, const ing_cpu_code *code, ing_cpu_axes *axes) {
  const int last = axes->rank - 1;
  ing_cpu_move_axis(axes, ing_cpu_find_lane_axis(binder, code, axes), last);
  if (axes->extents[last] < ING_CPU_FEWEST_LANES && axes->extents[last - 1] > axes->extents[last]) {
    ing_cpu_move_axis(axes, last - 1, last);
    return;
  }
  for (int axis = last - 2; axis >= 0; axis--) {
    if (ing_cpu_count_adjacent(binder, code, axes, axis) > 0) {
      ing_cpu_move_axis(axes, axis, last - 1);
      return;
    }
  }
  // Failing that, tiles should not be tiny.
  for (int axis = last - 2; axis >= 0 && axes->extents[last - 1] < ING_CPU_FEWEST_LANES; axis--) {
    if (axes->extents[axis] >= ING_CPU_FEWEST_LANES && axes->extents[last - 1] * axes->extents[last] < SMALL_TILE) {
      ing_cpu_move_axis(axes, axis, last - 1);
    }
  }
}

static void bind_map(ing_cpu_binder *binder, const void *plan) {
  const ing_cpu_code *code = plan;
  int64_t extents[ING_MAX_RANK];
  const int64_t count = ing_cpu_bind_shape(binder, &code->task->space, extents);
  if (count == 0 || ing_cpu_bind_border(binder, code->task, extents)) {
    return;
  }
  ing_cpu_axes axes = {.rank = 1, .source = {-1}, .extents = {1}};
  ing_cpu_add_axes(binder, code, extents, 0, code->task->space.rank, &axes);
  arrange_axes(binder, code, &axes);

  const double cycles = (double)count * ing_cpu_code_cycles(code);
  const int64_t jobs = ing_cpu_job_target(binder, cycles);
  bound_map *map = ING_NEW(binder->arena, bound_map, 1);
  map->vm = ing_cpu_bind_vm(binder, code, &axes, (ing_cpu_vm_options){0});
  map->cols = axes.extents[axes.rank - 1];
  map->rows = count / map->cols;
  map->job_rows = ing_divide_up(map->rows, jobs);
  const int64_t jobs_down = ing_divide_up(map->rows, map->job_rows);
  map->job_cols = ing_round_up(ing_divide_up(map->cols, jobs / jobs_down), 64);
  map->jobs_across = ing_divide_up(map->cols, map->job_cols);
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_map, map, jobs_down * map->jobs_across}, cycles);
}

ing_cpu_step ing_cpu_plan_map(ing_cpu_planner *planner, const ing_task *task) {
  if (task->kind != ING_TASK_MAP) {
    return (ing_cpu_step){0};
  }
  return ing_cpu_make_step(planner, bind_map, ing_cpu_plan_code(planner, task), "map");
}
