// Rows tasks: reductions, softmax and normalisations.
//
// A tile's columns go along the axis that is adjacent in memory, kept or reduced. Where one tile holds all that is
// reduced, one program does everything, and no value is computed twice. Otherwise there is a pass for each reduction
// and one for the writes. Tiles do not depend on the threads, so neither do sums.
#include <string.h>

#include "cpu/vm.h"
#define LONGEST_SINGLE_PASS 16384
#define KEPT_COLUMNS 64
#define SHORT_LINE 256
#define LONG_CODE 48

typedef struct pass {
  const ing_cpu_vm *vm;
  bool covers_reduced;  // else it runs once for each kept position
  int reduction;        // the one that it ends, or -1
  int64_t width;        // of its tiles
} pass;

typedef struct bound_rows {
  const ing_task *task;
  ing_cpu_axes axes;
  bool is_kept[ING_MAX_RANK + 2];
  int64_t steps[ING_MAX_RANK + 2];  // a tile's extent on each axis
  ing_cpu_form form;                // of the results
  // In a group normalisation, the columns go through the groups and their channels at once. Each column is then
  // reduced by itself, and the results are combined in groups of this many.
  int64_t group;
  int64_t strips, job_strips;  // a strip is the tiles over the same kept positions
  int64_t totals, totals_at;   // how many each reduction has in a strip, and where they lie in scratch
  ING_LIST(pass) passes;
} bound_rows;

static bool is_search(ing_reducer reducer) { return reducer == ING_REDUCE_ARGMAX || reducer == ING_REDUCE_ARGMIN; }

static ing_cpu_block lay_out_totals(const bound_rows *rows, char *data, int64_t size) {
  const int64_t step = rows->form & ING_CPU_BY_COL ? size : 0;
  const int64_t pitch = step ? rows->steps[rows->axes.rank - 1] * size : size;
  return (ing_cpu_block){data, rows->form & ING_CPU_BY_ROW ? pitch : 0, step};
}

static void start_reductions(const bound_rows *rows, char *totals, ing_cpu_block *results, ing_cpu_block *best) {
  for (int j = 0; j < rows->task->reductions.count; j++, totals += rows->totals * 16) {
    const ing_reduction *reduction = &rows->task->reductions.items[j];
    ing_cpu_fill_identity(reduction->reducer, reduction->value->dtype, totals, rows->totals);
    best[j] = results[j] = lay_out_totals(rows, totals, (int64_t)ing_dtype_size(reduction->value->dtype));
    if (is_search(reduction->reducer)) {
      results[j] = lay_out_totals(rows, memset(totals + rows->totals * 8, 0, (size_t)rows->totals * 8), 8);
    }
  }
}

static void combine_groups(const bound_rows *rows, const ing_reduction *reduction, ing_cpu_block totals, int64_t cols) {
  const ing_dtype dtype = reduction->value->dtype;
  const ing_cpu_block first = {totals.data, rows->group * totals.step, 0};
  const ing_cpu_block rest = {totals.data + totals.step, first.pitch, totals.step};
  ing_cpu_plain_op(ing_cpu_reducer_op(reduction->reducer), dtype)((ing_cpu_block[]){first, first, rest},
                                                                  cols / rows->group, rows->group - 1);
  ing_cpu_copy(ing_cpu_plain_copy(dtype, dtype), rest, first, cols / rows->group, rows->group - 1);
}

static int64_t step_along(const bound_rows *rows, const pass *current, int axis) {
  return axis == rows->axes.rank - 1 ? current->width : rows->steps[axis];
}

// Moves to the next tile on the reduced axes. After the last it returns false, and is back at the first.
static bool advance(const bound_rows *rows, const pass *current, ing_cpu_tile *tile) {
  for (int axis = rows->axes.rank - 1; axis >= 0; axis--) {
    if (!rows->is_kept[axis]) {
      tile->position[axis] += step_along(rows, current, axis);
      if (tile->position[axis] < rows->axes.extents[axis]) {
        return true;
      }
      tile->position[axis] = 0;
    }
  }
  return false;
}

static int64_t tile_extent(const bound_rows *rows, const pass *current, const ing_cpu_tile *tile, int axis) {
  const int64_t extent = ing_min(rows->axes.extents[axis] - tile->position[axis], step_along(rows, current, axis));
  return rows->is_kept[axis] || current->covers_reduced ? extent : 1;
}

static void run_strip(const bound_rows *rows, ing_cpu_worker *worker, int64_t strip) {
  ing_cpu_block *results = (ing_cpu_block *)worker->scratch, *best = results + rows->task->reductions.count;
  start_reductions(rows, worker->scratch + rows->totals_at, results, best);
  ing_cpu_tile tile = {.results = results, .best = best};
  const int last = rows->axes.rank - 1;
  for (int axis = last; axis >= 0; axis--) {
    if (rows->is_kept[axis]) {
      const int64_t count = ing_divide_up(rows->axes.extents[axis], rows->steps[axis]);
      tile.position[axis] = strip % count * rows->steps[axis];
      strip /= count;
    }
  }
  for (int i = 0; i < rows->passes.count; i++) {
    const pass *current = &rows->passes.items[i];
    tile.folded = 0;
    do {
      tile.rows = tile_extent(rows, current, &tile, last - 1);
      tile.cols = tile_extent(rows, current, &tile, last);
      ing_cpu_run_tile(current->vm, worker, &tile);
      tile.folded += (rows->is_kept[last - 1] ? 1 : tile.rows) * (rows->is_kept[last] ? 1 : tile.cols);
    } while (current->covers_reduced && advance(rows, current, &tile));
    if (rows->group > 1 && current->reduction >= 0) {
      combine_groups(rows, &rows->task->reductions.items[current->reduction], results[current->reduction], tile.cols);
    }
  }
}

static void run_rows(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_rows *rows = state;
  const int64_t end = ing_min((job + 1) * rows->job_strips, rows->strips);
  for (int64_t strip = job * rows->job_strips; strip < end; strip++) {
    run_strip(rows, worker, strip);
  }
}

static bool has_search(const ing_task *task) {
  bool found = false;
  for (int j = 0; j < task->reductions.count; j++) {
    found |= is_search(task->reductions.items[j].reducer);
  }
  return found;
}

// Puts the tile's two axes last, and sets the form. The axes come with the `kept` kept ones first.
static void choose_tile_axes(const ing_cpu_binder *binder, const ing_cpu_code *code, int kept, bound_rows *rows) {
  ing_cpu_axes *axes = &rows->axes;
  int last = axes->rank - 1;
  const int64_t length = axes->extents[last];
  const bool is_adjacent = ing_cpu_count_adjacent(binder, code, axes, last) > 0;
  const bool has_short_lines = last > kept && length < SHORT_LINE && !has_search(code->task);
  if (has_short_lines && is_adjacent && axes->extents[kept - 1] > 1 &&
      ing_cpu_can_merge(binder, code, axes->source[kept - 1], axes->source[last], length)) {
    rows->group = length;
    axes->source[kept - 1] = axes->source[last];
    axes->extents[kept - 1] *= length;
    last = --axes->rank - 1;
    rows->form = ING_CPU_BY_COL;
  } else if (length < ING_CPU_FEWEST_LANES ||
             (!is_adjacent && ing_cpu_count_adjacent(binder, code, axes, kept - 1) > 0)) {
    const bool has_kept_rows = length < ING_CPU_FEWEST_LANES && kept > 1 && axes->extents[kept - 1] < ING_CPU_TILE / 2;
    rows->form = has_kept_rows ? ING_CPU_FULL : ING_CPU_BY_COL;
  } else {
    rows->form = has_short_lines ? ING_CPU_UNIFORM : ING_CPU_BY_ROW;
  }
  rows->is_kept[last] = rows->form & ING_CPU_BY_COL;
  rows->is_kept[last - 1] = rows->form & ING_CPU_BY_ROW;
  for (int axis = last; axis >= last - 1; axis--) {
    if (rows->is_kept[axis]) {
      ing_cpu_move_axis(axes, --kept, axis);
    }
  }
  for (int axis = 0; axis < kept; axis++) {
    rows->is_kept[axis] = true;
  }
}

static void size_tiles(const ing_cpu_code *code, bound_rows *rows) {
  const int last = rows->axes.rank - 1;
  const int64_t height = rows->axes.extents[last - 1], width = rows->axes.extents[last];
  int64_t cols = ing_min(width, ING_CPU_TILE), tallest = ING_CPU_TILE;
  if (rows->form == ING_CPU_BY_COL) {
    // Narrow strips are slower to read, but let one pass do, and give threads something to share.
    const bool fits = rows->group == 1 && height * ing_min(width, 32) <= LONGEST_SINGLE_PASS;
    const int64_t widest = fits ? ing_max(ING_CPU_TILE / height / 32 * 32, 32) : KEPT_COLUMNS;
    cols = ing_min(width, ing_round_up(widest, rows->group));
    tallest = fits ? LONGEST_SINGLE_PASS : 2 * ING_CPU_TILE;
  } else if (rows->form == ING_CPU_FULL && code->nodes.count > LONG_CODE) {
    // Such code mostly works out where to load each row from, which takes as long for a few rows as for many.
    tallest = LONGEST_SINGLE_PASS;
  } else if (rows->form == ING_CPU_BY_ROW && width <= LONGEST_SINGLE_PASS) {
    cols = width;
  }
  rows->strips = 1;
  for (int axis = 0; axis <= last; axis++) {
    rows->steps[axis] = axis == last ? cols : axis == last - 1 ? ing_cpu_clamp(tallest / cols, 1, height) : 1;
    rows->strips *= rows->is_kept[axis] ? ing_divide_up(rows->axes.extents[axis], rows->steps[axis]) : 1;
  }
  rows->totals = (rows->is_kept[last - 1] ? rows->steps[last - 1] : 1) * (rows->is_kept[last] ? cols : 1);
}

static void add_pass(ing_cpu_binder *binder, const ing_cpu_code *code, bound_rows *rows, const bool *wanted,
                     pass added) {
  const int64_t *steps = rows->steps + rows->axes.rank - 2;
  added.width = added.width ? added.width : steps[1];
  added.vm =
      ing_cpu_bind_vm(binder, code, &rows->axes, (ing_cpu_vm_options){rows->form, wanted, steps[0] * added.width});
  ING_PUSH(binder->arena, rows->passes, added);
}

// Quantising to the range that was just found starts each tile with many scalar operations, so its tiles are long.
static int64_t find_writing_width(const bound_rows *rows) {
  const int last = rows->axes.rank - 1;
  bool is_quantizing = rows->form == ING_CPU_BY_ROW && rows->steps[last - 1] == 1;
  for (int i = 0; i < rows->task->writes.count; i++) {
    const ing_write *write = &rows->task->writes.items[i];
    is_quantizing &= write->per_row || write->to.dtype == ING_U8 || write->to.dtype == ING_I8;
  }
  return is_quantizing ? ing_min(rows->axes.extents[last], LONGEST_SINGLE_PASS) : rows->steps[last];
}

static void add_passes(ing_cpu_binder *binder, const ing_cpu_code *code, bound_rows *rows, bool is_empty) {
  const ing_task *task = code->task;
  bool fits = !is_empty && rows->group == 1;
  for (int axis = 0; axis < rows->axes.rank; axis++) {
    fits &= rows->is_kept[axis] || rows->steps[axis] == rows->axes.extents[axis];
  }
  if (fits) {
    add_pass(binder, code, rows, NULL, (pass){.covers_reduced = true, .reduction = -1});
    return;
  }
  bool *wanted = ING_NEW(binder->arena, bool, code->roots.count);
  for (int j = 0; j < task->reductions.count && !is_empty; j++) {
    wanted[j] = true;
    // Reductions that need no earlier result share a pass.
    if (rows->group > 1 || j + 1 == task->reductions.count ||
        ing_x_has(task->reductions.items[j + 1].value, ING_X_RESULT)) {
      add_pass(binder, code, rows, wanted, (pass){.covers_reduced = true, .reduction = j});
      memset(wanted, 0, (size_t)j + 1);
    }
  }
  for (int per_row = is_empty; per_row < 2; per_row++) {
    bool any = false;
    for (int i = 0; i < task->writes.count; i++) {
      any |= wanted[task->reductions.count + i] = task->writes.items[i].per_row == per_row;
    }
    if (any) {
      add_pass(binder, code, rows, wanted,
               (pass){.covers_reduced = !per_row, .reduction = -1, .width = per_row ? 0 : find_writing_width(rows)});
    }
  }
}

static void bind_rows(ing_cpu_binder *binder, const void *plan) {
  const ing_cpu_code *code = plan;
  const ing_task *task = code->task;
  const int rank = task->space.rank, kept_rank = rank - task->reduced_rank;
  int64_t extents[ING_MAX_RANK];
  ing_cpu_bind_shape(binder, &task->space, extents);
  if (ing_cpu_product(extents, kept_rank) == 0) {
    return;
  }
  const int64_t count = ing_cpu_product(extents, rank);
  bound_rows *rows = ING_NEW(binder->arena, bound_rows, 1);
  *rows = (bound_rows){task, .group = 1};
  ing_cpu_add_axes(binder, code, extents, 0, kept_rank, &rows->axes);
  const int kept = rows->axes.rank;
  ing_cpu_move_axis(&rows->axes, ing_cpu_find_lane_axis(binder, code, &rows->axes), kept - 1);
  ing_cpu_add_axes(binder, code, extents, kept_rank, count == 0 ? kept_rank : rank, &rows->axes);
  choose_tile_axes(binder, code, kept, rows);
  size_tiles(code, rows);
  add_passes(binder, code, rows, count == 0);

  int64_t used = 0;
  ing_cpu_reserve(binder, &used, 2 * task->reductions.count * (int64_t)sizeof(ing_cpu_block));
  rows->totals_at = ing_cpu_reserve(binder, &used, task->reductions.count * rows->totals * 16);
  const double cycles = (double)count * ing_cpu_code_cycles(code);
  rows->job_strips = ing_divide_up(rows->strips, ing_cpu_job_target(binder, cycles));
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_rows, rows, ing_divide_up(rows->strips, rows->job_strips)}, cycles);
}

ing_cpu_step ing_cpu_plan_rows(ing_cpu_planner *planner, const ing_task *task) {
  if (task->kind != ING_TASK_ROWS) {
    return (ing_cpu_step){0};
  }
  return ing_cpu_make_step(planner, bind_rows, ing_cpu_plan_code(planner, task), "rows");
}
