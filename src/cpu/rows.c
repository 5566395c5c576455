// Rows tasks: reductions, softmax and normalisations.
//
// A tile lies on the last kept axis and the last reduced one, with its columns along whichever is adjacent in memory.
// Where one tile holds all that is reduced, one program does everything, and no value is computed twice. Otherwise
// there is a pass for each reduction and one for the writes. Tiles do not depend on the threads, so neither do sums.
#include <string.h>

#include "cpu/vm.h"

#define LONGEST_SINGLE_PASS 16384
#define KEPT_COLUMNS 64

typedef struct pass {
  const ing_cpu_vm *vm;
  bool covers_reduced;  // else it runs once for each kept position
} pass;

typedef struct bound_rows {
  const ing_task *task;
  ing_cpu_axes axes;  // the outer kept ones, the outer reduced ones, and the tile's two
  int kept_axis, reduced_axis, outer_kept_rank;
  int64_t outer_reduced;                      // positions on those axes
  int64_t tile_kept, tile_reduced;            // a tile's extents
  int64_t strips_across, strips, job_strips;  // a strip is the tiles over the same kept positions
  ING_LIST(pass) passes;
  int64_t totals;  // in scratch
} bound_rows;

static void set_position(const bound_rows *rows, int first, int end, int64_t index, ing_cpu_tile *tile) {
  for (int axis = end - 1; axis >= first; index /= rows->axes.extents[axis--]) {
    tile->position[axis] = index % rows->axes.extents[axis];
  }
}

static void start_reductions(const bound_rows *rows, char *totals, ing_cpu_block *results, ing_cpu_block *best) {
  const bool is_by_col = rows->kept_axis > rows->reduced_axis;
  for (int j = 0; j < rows->task->reductions.count; j++, totals += rows->tile_kept * 16) {
    const ing_reduction *reduction = &rows->task->reductions.items[j];
    const int64_t size = (int64_t)ing_dtype_size(reduction->value->dtype);
    ing_cpu_fill_identity(reduction->reducer, reduction->value->dtype, totals, rows->tile_kept);
    best[j] = results[j] = (ing_cpu_block){totals, is_by_col ? 0 : size, is_by_col ? size : 0};
    if (reduction->reducer == ING_REDUCE_ARGMAX || reduction->reducer == ING_REDUCE_ARGMIN) {
      results[j] = (ing_cpu_block){totals + rows->tile_kept * 8, is_by_col ? 0 : 8, is_by_col ? 8 : 0};
      memset(results[j].data, 0, (size_t)rows->tile_kept * 8);
    }
  }
}

static void run_strip(const bound_rows *rows, ing_cpu_worker *worker, int64_t strip) {
  ing_cpu_block *results = (ing_cpu_block *)worker->scratch, *best = results + rows->task->reductions.count;
  start_reductions(rows, worker->scratch + rows->totals, results, best);
  ing_cpu_tile tile = {.results = results, .best = best};
  const bool is_by_col = rows->kept_axis > rows->reduced_axis;
  int64_t *kept = is_by_col ? &tile.cols : &tile.rows, *reduced = is_by_col ? &tile.rows : &tile.cols;
  set_position(rows, 0, rows->outer_kept_rank, strip / rows->strips_across, &tile);
  tile.position[rows->kept_axis] = strip % rows->strips_across * rows->tile_kept;
  *kept = ing_cpu_min(rows->axes.extents[rows->kept_axis] - tile.position[rows->kept_axis], rows->tile_kept);

  for (int i = 0; i < rows->passes.count; i++) {
    const pass *current = &rows->passes.items[i];
    const int64_t length = current->covers_reduced ? rows->axes.extents[rows->reduced_axis] : 1;
    tile.folded = 0;
    for (int64_t outer = 0; outer < (current->covers_reduced ? rows->outer_reduced : 1); outer++) {
      set_position(rows, rows->outer_kept_rank, rows->axes.rank - 2, outer, &tile);
      for (int64_t at = 0; at < length; at += *reduced, tile.folded += *reduced) {
        tile.position[rows->reduced_axis] = at;
        *reduced = ing_cpu_min(length - at, rows->tile_reduced);
        ing_cpu_run_tile(current->vm, worker, &tile);
      }
    }
  }
}

static void run_rows(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_rows *rows = state;
  for (int64_t strip = job * rows->job_strips; strip < ing_cpu_min((job + 1) * rows->job_strips, rows->strips);
       strip++) {
    run_strip(rows, worker, strip);
  }
}

static void arrange_tiles(const ing_cpu_binder *binder, const ing_cpu_code *code, const int64_t *extents,
                          bound_rows *rows) {
  ing_cpu_axes *axes = &rows->axes;
  const int rank = code->task->space.rank, kept_rank = rank - code->task->reduced_rank;
  const bool is_empty = ing_cpu_product(extents, rank) == 0;
  ing_cpu_add_axes(binder, code, extents, 0, kept_rank, axes);
  rows->outer_kept_rank = axes->rank - 1;
  ing_cpu_move_axis(axes, ing_cpu_find_lane_axis(binder, code, axes), axes->rank - 1);
  ing_cpu_add_axes(binder, code, extents, kept_rank, is_empty ? kept_rank : rank, axes);
  const int last = axes->rank - 1;
  const int64_t kept = axes->extents[rows->outer_kept_rank], reduced = axes->extents[last];
  // Judged on the reduced axis alone, so that the batch's size cannot change the order of a sum.
  const bool is_by_col =
      reduced < ING_CPU_FEWEST_LANES || (ing_cpu_count_adjacent(binder, code, axes, last) == 0 &&
                                         ing_cpu_count_adjacent(binder, code, axes, rows->outer_kept_rank) > 0);
  rows->kept_axis = is_by_col ? last : last - 1;
  rows->reduced_axis = is_by_col ? last - 1 : last;
  ing_cpu_move_axis(axes, rows->outer_kept_rank, rows->kept_axis);
  rows->outer_reduced = ing_cpu_product(axes->extents + rows->outer_kept_rank, last - 1 - rows->outer_kept_rank);

  const int64_t fewest_kept = is_by_col ? ing_cpu_min(kept, KEPT_COLUMNS) : 1;
  const bool fits = reduced * fewest_kept <= LONGEST_SINGLE_PASS;
  rows->tile_reduced = fits ? reduced : (is_by_col ? 2 : 1) * ING_CPU_TILE / fewest_kept;
  rows->tile_kept = ing_cpu_clamp(ING_CPU_TILE / rows->tile_reduced / fewest_kept * fewest_kept, fewest_kept, kept);
  rows->strips_across = ing_cpu_ceil_div(kept, rows->tile_kept);
  rows->strips = rows->strips_across * ing_cpu_product(axes->extents, rows->outer_kept_rank);
}

static void add_pass(ing_cpu_binder *binder, const ing_cpu_code *code, bound_rows *rows, const bool *wanted,
                     bool covers_reduced) {
  const ing_cpu_vm_options options = {rows->kept_axis > rows->reduced_axis ? ING_CPU_BY_COL : ING_CPU_BY_ROW, wanted,
                                      rows->tile_kept * rows->tile_reduced};
  ING_PUSH(binder->arena, rows->passes, (pass){ing_cpu_bind_vm(binder, code, &rows->axes, options), covers_reduced});
}

static void add_passes(ing_cpu_binder *binder, const ing_cpu_code *code, bound_rows *rows, bool is_empty) {
  const ing_task *task = code->task;
  if (!is_empty && rows->outer_reduced == 1 && rows->tile_reduced == rows->axes.extents[rows->reduced_axis]) {
    add_pass(binder, code, rows, NULL, true);
    return;
  }
  bool *wanted = ING_NEW(binder->arena, bool, code->roots.count);
  for (int j = 0; j < task->reductions.count && !is_empty; j++) {
    wanted[j] = true;
    add_pass(binder, code, rows, wanted, true);
    wanted[j] = false;
  }
  for (int per_row = is_empty; per_row < 2; per_row++) {
    bool any = false;
    for (int i = 0; i < task->writes.count; i++) {
      any |= wanted[task->reductions.count + i] = task->writes.items[i].per_row == per_row;
    }
    if (any) {
      add_pass(binder, code, rows, wanted, !per_row);
    }
  }
}

static void bind_rows(ing_cpu_binder *binder, const void *plan) {
  const ing_cpu_code *code = plan;
  const ing_task *task = code->task;
  int64_t extents[ING_MAX_RANK];
  ing_cpu_bind_shape(binder, &task->space, extents);
  if (ing_cpu_product(extents, task->space.rank - task->reduced_rank) == 0) {
    return;
  }
  const int64_t count = ing_cpu_product(extents, task->space.rank);
  bound_rows *rows = ING_NEW(binder->arena, bound_rows, 1);
  rows->task = task;
  arrange_tiles(binder, code, extents, rows);
  add_passes(binder, code, rows, count == 0);

  int64_t used = 0;
  ing_cpu_reserve(binder, &used, 2 * task->reductions.count * (int64_t)sizeof(ing_cpu_block));
  rows->totals = ing_cpu_reserve(binder, &used, task->reductions.count * rows->tile_kept * 16);
  const double cycles = (double)count * ing_cpu_code_cycles(code);
  rows->job_strips = ing_cpu_ceil_div(rows->strips, ing_cpu_job_target(binder, cycles));
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_rows, rows, ing_cpu_ceil_div(rows->strips, rows->job_strips)}, cycles);
}

ing_cpu_step ing_cpu_plan_rows(ing_cpu_planner *planner, const ing_task *task) {
  if (task->kind != ING_TASK_ROWS) {
    return (ing_cpu_step){0};
  }
  return ing_cpu_make_step(planner, bind_rows, ing_cpu_plan_code(planner, task), "rows");
}
