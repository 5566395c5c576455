// The tasks that work through lines of elements in order: scans, scatters, sorts and suppression.
#include <math.h>
#include <string.h>

#include "cpu/step.h"
#include "ir/scalar.h"

#define CHUNK 1024
#define STRIP 256

typedef struct bound_lines bound_lines;
typedef void line_work(const bound_lines *lines, ing_cpu_worker *worker, int64_t line);

struct bound_lines {
  const ing_task *task;
  const ing_cpu_kernels *kernels;
  ing_cpu_view operands[4], out;
  ing_dtype dtype;  // the first operand's compute type
  int64_t size;     // of that
  line_work *work;
  int64_t count, job_lines;
};

static void run_lines(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_lines *lines = state;
  for (int64_t line = job * lines->job_lines; line < ing_min((job + 1) * lines->job_lines, lines->count); line++) {
    lines->work(lines, worker, line);
  }
}

// Returns NULL if there is nothing to write.
static bound_lines *bind_lines(ing_cpu_binder *binder, const ing_task *task) {
  bound_lines *lines = ING_NEW(binder->arena, bound_lines, 1);
  *lines = (bound_lines){task, binder->kernels, .out = ing_cpu_bind_view(binder, &task->writes.items[0].to)};
  for (int i = 0; i < task->operands.count; i++) {
    lines->operands[i] = ing_cpu_bind_view(binder, &task->operands.items[i]);
  }
  lines->dtype = ing_compute_type(lines->operands[0].dtype);
  lines->size = (int64_t)ing_dtype_size(lines->dtype);
  lines->count = ing_cpu_product(lines->out.shape, lines->out.rank - 1);
  return ing_cpu_product(lines->out.shape, lines->out.rank) > 0 ? lines : NULL;
}

static void add_lines(ing_cpu_binder *binder, bound_lines *lines, line_work *work, double line_cycles,
                      int64_t scratch) {
  int64_t used = 0;
  ing_cpu_reserve(binder, &used, scratch);
  const double cycles = line_cycles * (double)lines->count;
  lines->work = work;
  lines->job_lines = ing_divide_up(lines->count, ing_cpu_job_target(binder, cycles));
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_lines, lines, ing_divide_up(lines->count, lines->job_lines)}, cycles);
}

static int64_t line_length(const ing_cpu_view *view) { return view->shape[view->rank - 1]; }

static ing_cpu_block find_line(const ing_cpu_worker *worker, const ing_cpu_view *view, int64_t line, int64_t first) {
  const int64_t step = view->strides[view->rank - 1];
  const int64_t offset = ing_cpu_offset(line, view->shape, view->strides, view->rank - 1) + first * step;
  return (ing_cpu_block){ing_cpu_address(worker, view) + offset, 0, step};
}

// These two move part of a line between a tensor and dense values of its compute type.
static void read_line(const bound_lines *lines, const ing_cpu_worker *worker, const ing_cpu_view *view, int64_t line,
                      int64_t first, int64_t count, void *values) {
  const ing_dtype dtype = ing_compute_type(view->dtype);
  ing_cpu_copy(ing_cpu_find_copy(lines->kernels, dtype, view->dtype),
               (ing_cpu_block){values, 0, (int64_t)ing_dtype_size(dtype)}, find_line(worker, view, line, first), 1,
               count);
}

static void write_line(const bound_lines *lines, const ing_cpu_worker *worker, int64_t line, int64_t first,
                       int64_t count, void *values) {
  const ing_dtype dtype = ing_compute_type(lines->out.dtype);
  ing_cpu_copy(ing_cpu_find_copy(lines->kernels, lines->out.dtype, dtype), find_line(worker, &lines->out, line, first),
               (ing_cpu_block){values, 0, (int64_t)ing_dtype_size(dtype)}, 1, count);
}

// Running sums in place, from the value before the first. Unlike a plain kernel, these keep the total in a register.
#define ACCUMULATE(C)                                                                   \
  static void accumulate_##C(const ing_cpu_block *blocks, int64_t rows, int64_t cols) { \
    (void)rows;                                                                         \
    ing_##C *values = (ing_##C *)blocks[0].data, total = values[-1];                    \
    for (int64_t i = 0; i < cols; i++) {                                                \
      values[i] = total = ing_add_##C(total, values[i]);                                \
    }                                                                                   \
  }
ACCUMULATE(f32)
ACCUMULATE(f64)
ACCUMULATE(i32)
ACCUMULATE(i64)

static void scan_line(const bound_lines *lines, ing_cpu_worker *worker, int64_t line) {
  const int64_t length = line_length(&lines->out), size = lines->size;
  const ing_cpu_block before = {worker->scratch, 0, size}, values = {worker->scratch + size, 0, size};
  static ing_cpu_op *const sums[ING_DTYPE_COUNT] = {[ING_F32] = accumulate_f32,
                                                    [ING_F64] = accumulate_f64,
                                                    [ING_I32] = accumulate_i32,
                                                    [ING_I64] = accumulate_i64,
                                                    [ING_U64] = accumulate_i64};
  ing_cpu_op *combine = lines->task->reducer == ING_REDUCE_SUM
                            ? sums[lines->dtype]
                            : ing_cpu_plain_op(ing_cpu_reducer_op(lines->task->reducer), lines->dtype);
  ing_cpu_fill_identity(lines->task->reducer, lines->dtype, before.data, 1);
  for (int64_t first = 0; first < length; first += CHUNK) {
    const int64_t count = ing_min(length - first, CHUNK);
    read_line(lines, worker, &lines->operands[0], line, first, count, values.data);
    combine((ing_cpu_block[]){values, before, values}, 1, count);
    write_line(lines, worker, line, first, count, values.data);
    memcpy(before.data, before.data + count * size, (size_t)size);
  }
}

// Scans many lines at once, where they lie side by side in memory.
static void scan_strip(const bound_lines *lines, ing_cpu_worker *worker, int64_t strip) {
  const ing_cpu_view *x = &lines->operands[0], *y = &lines->out;
  const int axis = y->rank - 2;
  const int64_t strips = ing_divide_up(y->shape[axis], STRIP), first = strip % strips * STRIP;
  const int64_t count = ing_min(y->shape[axis] - first, STRIP), line = strip / strips * y->shape[axis] + first;
  ing_cpu_op *read = ing_cpu_find_copy(lines->kernels, lines->dtype, x->dtype);
  ing_cpu_op *write = ing_cpu_find_copy(lines->kernels, y->dtype, lines->dtype);
  ing_cpu_op *combine = ing_cpu_find_op(lines->kernels, ing_cpu_reducer_op(lines->task->reducer), lines->dtype);
  const ing_cpu_block totals = {worker->scratch, 0, lines->size},
                      values = {worker->scratch + STRIP * 8, 0, lines->size};
  const ing_cpu_block from = find_line(worker, x, line, 0), to = find_line(worker, y, line, 0);
  ing_cpu_fill_identity(lines->task->reducer, lines->dtype, totals.data, count);
  if (x->dtype == lines->dtype && y->dtype == lines->dtype && y->strides[axis] == lines->size) {
    // Each row of results is made from the one before it, where that lies.
    const ing_cpu_block out = {to.data, to.step, lines->size}, in = {from.data, from.step, lines->size};
    combine((ing_cpu_block[]){out, totals, in}, 1, count);
    combine(
        (ing_cpu_block[]){{out.data + out.pitch, out.pitch, out.step}, out, {in.data + in.pitch, in.pitch, in.step}},
        line_length(y) - 1, count);
    return;
  }
  for (int64_t i = 0; i < line_length(y); i++) {
    ing_cpu_copy(read, values, (ing_cpu_block){from.data + i * from.step, 0, x->strides[axis]}, 1, count);
    combine((ing_cpu_block[]){totals, totals, values}, 1, count);
    ing_cpu_copy(write, (ing_cpu_block){to.data + i * to.step, 0, y->strides[axis]}, totals, 1, count);
  }
}

static void bind_scan(ing_cpu_binder *binder, const void *task) {
  bound_lines *lines = bind_lines(binder, task);
  if (!lines) {
    return;
  }
  const int axis = lines->out.rank - 2;
  const double length = (double)line_length(&lines->out);
  if (axis >= 0 && lines->out.shape[axis] >= 16 && lines->operands[0].strides[axis] == lines->operands[0].size) {
    lines->count = lines->count / lines->out.shape[axis] * ing_divide_up(lines->out.shape[axis], STRIP);
    add_lines(binder, lines, scan_strip, length * STRIP / 2, 2 * STRIP * 8);
  } else {
    add_lines(binder, lines, scan_line, 100 + 8 * length, (CHUNK + 1) * 8);
  }
}

// Updates that are single elements. Those for no row go to a spare place, which saves a branch that cannot be foreseen.
#define SCATTER(name, type, result)                                                                               \
  static void name(ing_cpu_block out, int64_t extent, ing_cpu_block rows, ing_cpu_block updates, int64_t count) { \
    type spare = 0;                                                                                               \
    for (int64_t u = 0; u < count; u++) {                                                                         \
      const uint64_t row = *(const uint64_t *)(rows.data + u * rows.step);                                        \
      const uintptr_t places[] = {(uintptr_t)&spare, (uintptr_t)out.data + row * (uint64_t)out.pitch};            \
      type *y = (type *)places[row < (uint64_t)extent]; /* NOLINT(performance-no-int-to-ptr) */                   \
      const type x = *(const type *)(updates.data + u * updates.pitch);                                           \
      *y = result;                                                                                                \
    }                                                                                                             \
  }
SCATTER(replace_32, uint32_t, x)
SCATTER(replace_64, uint64_t, x)
SCATTER(add_to_f32, float, *y + x)
SCATTER(add_to_i64, uint64_t, *y + x)

static bool scatter_elements(const bound_lines *lines, ing_cpu_block out, ing_cpu_block rows, ing_cpu_block updates) {
  const bool replaces = lines->task->reducer == ING_REDUCE_REPLACE, adds = lines->task->reducer == ING_REDUCE_SUM;
  const int64_t extent = lines->out.shape[0], count = lines->operands[2].shape[0];
  updates.pitch = lines->operands[2].strides[0];
  if (replaces && lines->out.size >= 4) {
    (lines->out.size == 4 ? replace_32 : replace_64)(out, extent, rows, updates, count);
  } else if (adds && (lines->out.dtype == ING_F32 || lines->out.dtype == ING_I64)) {
    (lines->out.size == 4 ? add_to_f32 : add_to_i64)(out, extent, rows, updates, count);
  } else {
    return false;
  }
  return true;
}

// A scatter's lines are strips of columns, since rows must take their updates in order.
static void scatter_strip(const bound_lines *lines, ing_cpu_worker *worker, int64_t strip) {
  const ing_cpu_view *data = &lines->operands[0], *updates = &lines->operands[2], *out = &lines->out;
  const int64_t first = strip * CHUNK, count = ing_min(out->shape[1] - first, CHUNK);
  ing_cpu_op *move = ing_cpu_find_copy(lines->kernels, out->dtype, out->dtype);
  ing_cpu_op *combine = ing_cpu_find_op(lines->kernels, ing_cpu_reducer_op(lines->task->reducer), lines->dtype);
  ing_cpu_block to = find_line(worker, out, 0, first), from = find_line(worker, data, 0, first);
  to.pitch = out->strides[0];
  from.pitch = data->strides[0];
  const bool is_one_line = to.pitch == count * out->size && from.pitch == to.pitch && to.step == from.step &&
                           (count == 1 || to.step == out->size);
  to.step = is_one_line ? out->size : to.step;
  from.step = is_one_line ? out->size : from.step;
  if (data->buffer != out->buffer || to.data != from.data) {
    ing_cpu_copy(move, to, from, is_one_line ? 1 : out->shape[0], count * (is_one_line ? out->shape[0] : 1));
  }

  const ing_cpu_block first_update = find_line(worker, updates, 0, first),
                      rows = find_line(worker, &lines->operands[1], 0, 0);
  const ing_cpu_block total = {worker->scratch, 0, lines->size}, update = {worker->scratch + CHUNK * 8, 0, lines->size};
  if (count == 1 && updates->dtype == out->dtype && scatter_elements(lines, to, rows, first_update)) {
    return;
  }
  // For single elements, a plain kernel starts soonest.
  ing_cpu_op *in_place = count == 1 && out->dtype == lines->dtype
                             ? ing_cpu_plain_op(ing_cpu_reducer_op(lines->task->reducer), lines->dtype)
                             : NULL;
  move = count == 1 ? ing_cpu_plain_copy(out->dtype, out->dtype) : move;
  for (int64_t u = 0; u < updates->shape[0]; u++) {
    const int64_t row = *(const int64_t *)(rows.data + u * rows.step);
    if (row < 0 || row >= out->shape[0]) {
      continue;
    }
    const ing_cpu_block target = {to.data + row * to.pitch, 0, out->strides[1]};
    const ing_cpu_block source = {first_update.data + u * updates->strides[0], 0, first_update.step};
    if (lines->task->reducer == ING_REDUCE_REPLACE) {
      ing_cpu_copy(move, target, source, 1, count);
      continue;
    }
    if (in_place) {
      in_place((ing_cpu_block[]){target, target, source}, 1, 1);
      continue;
    }
    read_line(lines, worker, out, row, first, count, total.data);
    read_line(lines, worker, updates, u, first, count, update.data);
    combine((ing_cpu_block[]){total, total, update}, 1, count);
    write_line(lines, worker, row, first, count, total.data);
  }
}

static void bind_scatter(ing_cpu_binder *binder, const void *task) {
  bound_lines *lines = bind_lines(binder, task);
  if (lines) {
    const int64_t *shape = lines->out.shape;
    lines->count = ing_divide_up(shape[1], CHUNK);
    add_lines(binder, lines, scatter_strip, (double)(shape[0] + lines->operands[2].shape[0]) * CHUNK / 2,
              2 * CHUNK * 8);
  }
}

typedef struct entry {
  uint64_t key;  // ordered as the values are wanted
  int64_t position;
} entry;

static uint64_t find_key(ing_dtype dtype, const void *values, int64_t i) {
  const uint64_t sign = (uint64_t)1 << 63;
  switch (dtype) {
    case ING_I32: return (uint64_t)((const int32_t *)values)[i] ^ sign;
    case ING_I64: return ((const uint64_t *)values)[i] ^ sign;
    case ING_U64: return ((const uint64_t *)values)[i];
    default: {
      const double x = dtype == ING_F32 ? ((const float *)values)[i] : ((const double *)values)[i];
      const uint64_t bits = ing_f64_bits(x == 0 ? 0 : x);
      return isnan(x) ? UINT64_MAX : bits & sign ? ~bits : bits | sign;
    }
  }
}

// A stable merge sort. `spare` has as much room as `entries`.
static void sort_entries(entry *entries, entry *spare, int64_t count) {
  entry *from = entries, *to = spare;
  for (int64_t run = 1; run < count; run *= 2) {
    for (int64_t start = 0; start < count; start += 2 * run) {
      const int64_t middle = ing_min(start + run, count), end = ing_min(start + 2 * run, count);
      int64_t left = start, right = middle, at = start;
      while (left < middle && right < end) {
        const bool takes_right = from[right].key < from[left].key;
        to[at++] = from[takes_right ? right : left];
        right += takes_right;
        left += !takes_right;
      }
      while (at < end) {
        to[at++] = from[left < middle ? left++ : right++];
      }
    }
    entry *sorted = to;
    to = from;
    from = sorted;
  }
  if (from != entries) {
    memcpy(entries, from, (size_t)count * sizeof *entries);
  }
}

static int64_t sort_capacity(const bound_lines *lines) {
  return ing_min(2 * line_length(&lines->out) + 32, line_length(&lines->operands[0]) + 1);
}

// The entries that are in the running, and the bar that another has to reach.
typedef struct candidates {
  entry *entries, *spare;
  int64_t count;
  uint64_t flip;  // makes the wanted keys the smallest
  uint64_t bar;
  float bar_value;  // of ING_F32 keys; NaN lets all through
} candidates;

static float value_at(const bound_lines *lines, const ing_cpu_worker *worker, int64_t line, int64_t position) {
  float value = 0;
  read_line(lines, worker, &lines->operands[0], line, position, 1, &value);
  return value;
}

// Sees a long line of ING_F32 as a table, and takes the best of each column, which vectors do quickly. The worst that
// is wanted of those sets a bar that few others reach.
static void guess_bar(const bound_lines *lines, ing_cpu_worker *worker, int64_t line, candidates *best) {
  const int64_t wanted = line_length(&lines->out), width = 2 * ing_round_up(wanted, 8);
  const int64_t height = line_length(&lines->operands[0]) / width;
  const ing_cpu_block table = find_line(worker, &lines->operands[0], line, 0);
  if (lines->operands[0].dtype != ING_F32 || table.step != 4 || height < 2) {
    return;
  }
  const ing_reducer reducer = lines->task->descending ? ING_REDUCE_MAX : ING_REDUCE_MIN;
  float *columns = (float *)worker->scratch;
  ing_cpu_fill_identity(reducer, ING_F32, columns, width);
  lines->kernels->find_fold(reducer, ING_F32)((ing_cpu_block[]){{worker->scratch, 0, 4}, {table.data, width * 4, 4}},
                                              height, width);
  for (int64_t i = 0; i < width; i++) {
    best->entries[i] = (entry){find_key(ING_F32, columns, i) ^ best->flip, i};
  }
  sort_entries(best->entries, best->spare, width);
  best->bar = best->entries[wanted - 1].key;
  best->bar_value = columns[best->entries[wanted - 1].position];
}

static int64_t sort_values_bytes(const bound_lines *lines) {
  return ing_max(CHUNK * 8, ing_round_up(sort_capacity(lines) * 4, 64));
}

// Candidates gather until there are twice as many as are wanted. The better half then sets the bar for the rest.
static void sort_line(const bound_lines *lines, ing_cpu_worker *worker, int64_t line) {
  const int64_t length = line_length(&lines->operands[0]), wanted = line_length(&lines->out);
  const int64_t capacity = sort_capacity(lines);
  entry *entries = (entry *)(worker->scratch + sort_values_bytes(lines));
  candidates best = {entries, entries + capacity, 0, lines->task->descending ? UINT64_MAX : 0, UINT64_MAX, NAN};
  guess_bar(lines, worker, line, &best);
  for (int64_t first = 0; first < length; first += CHUNK) {
    int32_t sifted[CHUNK];
    int64_t count = ing_min(length - first, CHUNK);
    read_line(lines, worker, &lines->operands[0], line, first, count, worker->scratch);
    if (lines->dtype == ING_F32) {
      count = lines->kernels->sift(worker->scratch, count, best.bar_value, lines->task->descending, sifted);
    }
    for (int64_t i = 0; i < count; i++) {
      const int64_t at = lines->dtype == ING_F32 ? sifted[i] : i;
      const uint64_t key = find_key(lines->dtype, worker->scratch, at) ^ best.flip;
      entries[best.count] = (entry){key, first + at};
      best.count += key <= best.bar;
      if (best.count == capacity) {
        sort_entries(entries, best.spare, best.count);
        best.count = wanted;
        best.bar = entries[wanted - 1].key - (entries[wanted - 1].key > 0);  // an equal that comes later loses
        best.bar_value = lines->dtype == ING_F32 ? value_at(lines, worker, line, entries[wanted - 1].position) : NAN;
      }
    }
  }
  sort_entries(entries, best.spare, best.count);
  const ing_cpu_block out = find_line(worker, &lines->out, line, 0);
  for (int64_t i = 0; i < wanted; i++) {
    *(int64_t *)(out.data + i * out.step) = i < best.count ? entries[i].position : 0;
  }
}

static void bind_sort(ing_cpu_binder *binder, const void *task) {
  bound_lines *lines = bind_lines(binder, task);
  if (lines) {
    const double cycles = 5 * (double)line_length(&lines->operands[0]) + 200 * (double)line_length(&lines->out);
    add_lines(binder, lines, sort_line, cycles,
              sort_values_bytes(lines) + 2 * sort_capacity(lines) * (int64_t)sizeof(entry));
  }
}

static void suppress_group(const bound_lines *lines, ing_cpu_worker *worker, int64_t group) {
  const int64_t length = line_length(&lines->out);
  const ing_cpu_block eligible = find_line(worker, &lines->operands[1], group, 0);
  const ing_cpu_block marks = find_line(worker, &lines->out, group, 0);
  const float overlap = *(const float *)ing_cpu_address(worker, &lines->operands[2]);
  const int64_t limit = *(const int64_t *)ing_cpu_address(worker, &lines->operands[3]);
  const ing_cpu_block boxes = find_line(worker, &lines->operands[0], group * length, 0);
  float *kept = (float *)worker->scratch;  // a row for each side
  for (int64_t i = 0, count = 0; i < length; i++) {
    bool is_kept = count < limit && eligible.data[i * eligible.step];
    float box[4];
    for (int k = 0; is_kept && k < 4; k++) {
      memcpy(&box[k], boxes.data + i * lines->operands[0].strides[1] + k * boxes.step, sizeof box[k]);
      kept[k * length + count] = box[k];
    }
    is_kept = is_kept && !lines->kernels->overlaps(kept, length, count, box, overlap);
    marks.data[i * marks.step] = (char)is_kept;
    count += is_kept;
  }
}

static void bind_nms(ing_cpu_binder *binder, const void *task) {
  bound_lines *lines = bind_lines(binder, task);
  if (lines) {
    const int64_t length = line_length(&lines->out);
    add_lines(binder, lines, suppress_group, 200 * (double)length, length * 4 * (int64_t)sizeof(float));
  }
}

ing_cpu_step ing_cpu_plan_lines(ing_cpu_planner *planner, const ing_task *task) {
  if (task->kind < ING_TASK_SCAN) {
    return (ing_cpu_step){0};
  }
  ing_cpu_use_operands(planner, task);
  switch (task->kind) {
    case ING_TASK_SCAN: return ing_cpu_make_step(planner, bind_scan, task, "scan");
    case ING_TASK_SCATTER: return ing_cpu_make_step(planner, bind_scatter, task, "scatter");
    case ING_TASK_SORT: return ing_cpu_make_step(planner, bind_sort, task, "sort");
    default: return ing_cpu_make_step(planner, bind_nms, task, "nms");
  }
}
